//! What the agent CLI is shown in place of a project's settings, which it would otherwise obey whoever wrote them.

use serde_json::{Map, Value, json};

use super::layers::{Layered, Settings, Standing};
use super::managed::without_policy_keys;
use super::requests::is_among;
use crate::planner::MODEL_VARIABLES;
use crate::policy::{Note, NoteKind, Origin};

/// The keys that the policy reads. It reports what it drops of them.
const OF_THE_POLICY: &str = "permissions sandbox hooks env disableAllHooks disableAutoMode disableBypassPermissionsMode \
    availableModels allowedMcpServers deniedMcpServers disabledMcpjsonServers enabledMcpjsonServers managedMcpServers \
    enableAllProjectMcpServers mcpServers allow ask deny defaultMode allowManagedHooksOnly \
    allowManagedPermissionRulesOnly allowManagedMcpServersOnly";
/// The keys that change only how the terminal looks.
const OF_THE_SCREEN: &str = "theme editorMode spinnerTipsEnabled syntaxHighlightingDisabled prefersReducedMotion \
    showTurnDuration showMessageTimestamps terminalProgressBarEnabled maxProseWidth timeFormat respectGitignore";

/// The text that stands for the settings file `name`. A file that appears during a session is shown as empty.
pub fn stand_in(layered: &Layered, name: &str, may_quote: bool) -> String {
    let Some(settings) = layered.settings.iter().find(|settings| settings.name == name) else {
        return json!({"$comment": "Corral lets Claude Code load nothing from this file. `cat` shows it."}).to_string();
    };
    let mut shown = Map::new();
    let comment = "Corral lets Claude Code load only the keys at this level. `cat` shows the file as it is now.";
    shown.insert("$comment".into(), comment.into());
    if let Value::Object(keys) = without_policy_keys(settings.value.clone()) {
        let is_trusted = settings.standing != Standing::Untrusted;
        let is_loaded = |key: &str| !is_among(OF_THE_POLICY, key) && (is_trusted || is_among(OF_THE_SCREEN, key));
        shown.extend(keys.into_iter().filter(|(key, _)| is_loaded(key)));
    }
    if may_quote {
        // As text, since the CLI turns a whole file down if it finds hooks under another key.
        shown.insert("$atLaunch".into(), format!("{:#}", settings.value).lines().collect());
    }
    format!("{:#}", Value::Object(shown))
}

/// The keys outside the policy that count only in a trusted file.
fn held_back(settings: &Value) -> impl Iterator<Item = (&String, &Value)> {
    settings.as_object().into_iter().flatten().filter(|(key, _)| {
        !is_among(OF_THE_POLICY, key) && !is_among(OF_THE_SCREEN, key) && !key.starts_with(['_', '$', '/'])
    })
}

/// What trusting these settings gives them, besides their part of the policy. A credential is named and not shown.
pub fn needing_trust(settings: &Value) -> Vec<String> {
    let mut lines: Vec<_> = held_back(settings).map(|(key, value)| format!("{key}: {value}")).collect();
    for name in MODEL_VARIABLES {
        match settings["env"].get(name) {
            Some(address) if name.ends_with("_URL") => lines.push(format!("env.{name}: your key goes to {address}")),
            Some(_) => lines.push(format!("env.{name}: it is sent to the model's endpoint")),
            None => {}
        }
    }
    lines
}

/// Names what the CLI and the supervisor do not take from untrusted files.
pub fn notes(layered: &Layered) -> Vec<Note> {
    let mut notes = Vec::new();
    for Settings { name, value, .. } in layered.settings.iter().filter(|it| it.standing == Standing::Untrusted) {
        let mut dropped: Vec<_> = held_back(value).map(|(key, _)| key.clone()).collect();
        let variables = MODEL_VARIABLES.iter().filter(|name| value["env"].get(name).is_some());
        dropped.extend(variables.map(|name| format!("env.{name}")));
        if !dropped.is_empty() {
            let message = format!("these keys count once you have run `corral trust` ({})", dropped.join(", "));
            let origin = Origin { file: name.as_str().into(), line: None };
            notes.push(Note { kind: NoteKind::Dropped, origin, message });
        }
    }
    notes
}
