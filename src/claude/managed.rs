//! The managed settings that make the agent CLI put every call to the gate. No other settings can override them.

use serde_json::{Map, Value, json};

use super::frames::{items, remove};
use super::hooks::Hook;
use super::{blocks, sign_in_rules};
use crate::planner::MODEL_VARIABLES;

/// The CLI version that the test suite runs against.
pub const TESTED_VERSION: &str = "2.1.358";

/// The settings whose commands run in the command sandbox. Like hooks, they count in the managed settings only.
pub const HELPERS: [&str; 3] = ["statusLine", "subagentStatusLine", "fileSuggestion"];

/// The event at which the gate decides a command in a skill's text. Under a CLI that lacks it, those do not run.
pub const SKILL_COMMAND_EVENT: &str = "PreSkillShellCommand";

pub const RETENTION: &str = "cleanupPeriodDays";

/// Longer than any question waits. In seconds.
pub const GATE_TIMEOUT: u64 = 24 * 3600;
/// The supervisor keeps a guard to its time, and blocks the call. The CLI would let that go ahead, so it waits longer.
const SPARE_SECONDS: f64 = 30.0;

/// What a managed hook's command stands for. It names no program: the CLI's shell is a stub, and the supervisor knows
/// these on sight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnHook {
    /// The gate, in a terminal. The number is that of the settings, which change with the hooks.
    Gate(usize),
    /// Elsewhere it says only which settings a call has met.
    Version(usize),
    Ready,
    /// A skill starts or runs a command, a subagent starts or ends, settings have changed, or the terminal UI asks about a
    /// call, has made one or has added a directory.
    Watch,
    /// One of the user's, by its number.
    Users(usize),
}

impl OwnHook {
    fn command(self) -> String {
        match self {
            Self::Gate(version) => format!("corral-gate {version}"),
            Self::Version(version) => format!("corral-version {version}"),
            Self::Ready => "corral-ready".into(),
            Self::Watch => "corral-watch".into(),
            Self::Users(number) => format!("corral-hook {number}"),
        }
    }

    pub fn named(command: &str) -> Option<Self> {
        let number = command.split_once(' ').and_then(|(_, number)| number.parse().ok()).unwrap_or(0);
        let all = [Self::Gate(number), Self::Version(number), Self::Ready, Self::Watch, Self::Users(number)];
        all.into_iter().find(|hook| hook.command() == command)
    }

    fn handler(self) -> Value {
        json!({"type": "command", "command": self.command()})
    }
}

/// What the settings depend on.
pub struct Needs<'a> {
    /// The organisation's and the machine's managed settings, lowest rank first.
    pub machine: Vec<&'a Value>,
    /// The other settings whose [`HELPERS`] may run, lowest rank first.
    pub naming_helpers: Vec<&'a Value>,
    /// The hooks that the CLI is to know of, with their numbers.
    pub hooks: Vec<(usize, &'a Hook)>,
    /// How often these settings have changed.
    pub version: usize,
    /// The variables that nothing may change.
    pub pinned: &'a [(String, String)],
    /// The only command that may be started as an MCP server.
    pub server_command: &'a str,
    /// There is no control channel, so the gate is a hook.
    pub in_terminal: bool,
    /// For how many days the user has said to keep conversations. Without their word, none is removed.
    pub retention: Option<u64>,
    /// Where the memory is, if not beside the conversations.
    pub memory: Option<String>,
    /// The permitted models, if the CLI is to keep to them itself.
    pub models: Option<Vec<String>>,
    /// What the status line starts with. It has no quote.
    pub legend: Option<String>,
    /// The [`blocks`] that are in force.
    pub blocks: Vec<&'static str>,
    /// The user has signed in to the Console. The CLI sees only a placeholder for the key.
    pub is_console_login: bool,
    /// The CLI has [`SKILL_COMMAND_EVENT`].
    pub announces_skill_commands: bool,
}

/// What the CLI is told of one of the user's hooks. It decides when that is due, and the supervisor runs it.
fn handler(number: usize, hook: &Hook) -> Value {
    let mut handler = if hook.is_native() { json!({}) } else { OwnHook::Users(number).handler() };
    let kept = if hook.is_native() { "type prompt model continueOnBlock" } else { "async asyncRewake onFailure" };
    for key in kept.split(' ').chain(["if", "timeout", "statusMessage"]) {
        if let Some(value) = hook.handler.written.get(key) {
            handler[key] = value.clone();
        }
    }
    if hook.is_guard() && !hook.is_native() {
        handler["timeout"] = (hook.timeout().as_secs_f64() + SPARE_SECONDS).into();
    }
    handler
}

fn events(needs: &Needs<'_>) -> Value {
    let mut events = json!({});
    let mut emit = |event: &str, matcher: &str, handler: Value| {
        merge(&mut events, json!({event: [{"matcher": matcher, "hooks": [handler]}]}));
    };
    // The CLI would let an answer to `PermissionRequest` outrun the gate, so the gate runs those hooks.
    for (number, hook) in needs.hooks.iter().filter(|(_, hook)| hook.event != "PermissionRequest") {
        emit(&hook.event, &hook.matcher, handler(*number, hook));
    }
    for event in ["UserPromptExpansion", "SubagentStart", "SubagentStop", "ConfigChange"] {
        emit(event, "", OwnHook::Watch.handler());
    }
    let deciding = |hook: OwnHook| json!({"type": "command", "command": hook.command(), "timeout": GATE_TIMEOUT, "onFailure": "block"});
    if needs.announces_skill_commands {
        emit(SKILL_COMMAND_EVENT, "", deciding(OwnHook::Watch));
    }
    if needs.in_terminal {
        emit("PreToolUse", "", deciding(OwnHook::Gate(needs.version)));
        let mut beside_prompt = OwnHook::Watch.handler();
        beside_prompt["timeout"] = GATE_TIMEOUT.into();
        emit("PermissionRequest", "", beside_prompt);
        emit("DirectoryAdded", "", OwnHook::Watch.handler());
        emit("PostToolUse", "", OwnHook::Watch.handler());
        emit("PostToolUseFailure", "", OwnHook::Watch.handler());
        emit("SessionStart", "", OwnHook::Ready.handler());
        emit("UserPromptSubmit", "", OwnHook::Ready.handler());
    } else if needs.version > 0 {
        emit("PreToolUse", "", OwnHook::Version(needs.version).handler());
    }
    events
}

/// The gate's callback has the CLI ask about every call, and these rules do so again for nearly every tool. They leave out
/// Bash, since the CLI runs a skill's command only if no rule asks about it.
fn asking_rules() -> Value {
    ('A'..='Z').filter(|first| *first != 'B').map(|first| format!("{first}*")).chain(["mcp__*".into()]).collect()
}

pub fn generate(needs: &Needs<'_>) -> Value {
    let mut settings = json!({});
    let machine_forbids =
        needs.machine.iter().any(|file| file["allowManagedHooksOnly"] == true || file["disableAllHooks"] == true);
    for file in needs.naming_helpers.iter().filter(|_| !machine_forbids) {
        for key in HELPERS.into_iter().filter(|key| file[key].is_object()) {
            settings[key] = file[key].clone();
        }
    }
    for file in &needs.machine {
        merge(&mut settings, (*file).clone());
    }
    // The policy and the supervisor enforce these. The machine's other keys stay.
    for key in ["permissions", "sandbox", "hooks", "allowedMcpServers", "deniedMcpServers", "managedMcpServers"] {
        remove(&mut settings, key);
    }
    for key in sign_in_rules::HELD_KEYS.into_iter().chain(["disableSideloadFlags"]) {
        remove(&mut settings, key);
    }
    if needs.is_console_login && settings["forceLoginMethod"] == "console" {
        remove(&mut settings, "forceLoginMethod");
    }
    // The CLI would run the hooks of these plugins itself, with their power to approve.
    remove(&mut settings, "enabledPlugins");
    remove_refused(&mut settings);
    if let Some(env) = settings.get_mut("env") {
        for name in MODEL_VARIABLES {
            remove(env, name);
        }
    }
    let ours = json!({
        "permissions": {
            "ask": if needs.in_terminal { json!([]) } else { asking_rules() },
            "disableAutoMode": "disable",
            "disableBypassPermissionsMode": "disable",
        },
        "allowManagedHooksOnly": true,
        "allowManagedPermissionRulesOnly": true,
        "allowManagedMcpServersOnly": true,
        "allowedMcpServers": [{"serverCommand": [needs.server_command]}],
        "disableAllHooks": false,
        // The CLI's own sandbox cannot start under Landlock; what it was asked for is in the policy.
        "sandbox": {"enabled": false, "failIfUnavailable": false},
        // That check goes to a host which the sandbox cannot reach.
        "skipWebFetchPreflight": true,
        "apiKeyHelper": "",
        "hooks": events(needs),
        "env": needs.pinned.iter().map(|(name, value)| (name.clone(), json!(value))).collect::<Map<_, _>>(),
    });
    merge(&mut settings, ours);
    for key in &needs.blocks {
        settings["permissions"][key] = true.into();
    }
    if needs.announces_skill_commands {
        // A skill's command needs it. The gate's hooks outrank it.
        settings["permissions"]["allow"] = json!(["Bash"]);
    } else {
        settings["disableSkillShellExecution"] = true.into();
    }
    if settings.get(RETENTION).is_none() {
        settings[RETENTION] = needs.retention.unwrap_or(36_500).into();
    }
    if let Some(directory) = &needs.memory {
        settings["autoMemoryDirectory"] = json!(directory);
    }
    if let Some(legend) = &needs.legend {
        let own = settings["statusLine"]["command"].as_str().unwrap_or_default();
        let command = format!("echo '{legend}'\n{own}");
        merge(&mut settings, json!({"statusLine": {"type": "command", "command": command}}));
    }
    if let Some(models) = &needs.models {
        settings["availableModels"] = json!(models);
        settings["availableModelsMatch"] = "exact".into();
        settings["enforceAvailableModels"] = true.into();
    }
    settings
}

/// Whether a `get_settings` reply shows that the CLI has loaded what [`generate`] made.
pub fn are_loaded(reply: &Value) -> bool {
    items(reply, "sources")
        .iter()
        .filter(|source| source["source"] == "policySettings")
        .map(|source| &source["settings"])
        .any(|settings| {
            items(&settings["permissions"], "ask").contains(&json!("mcp__*"))
                && settings["allowManagedHooksOnly"] == true
                && settings["allowManagedPermissionRulesOnly"] == true
        })
}

/// Takes out of a client's settings what the policy and the supervisor have taken over.
pub fn without_policy_keys(mut settings: Value) -> Value {
    if let Some(Value::Object(mut permissions)) = remove(&mut settings, "permissions") {
        permissions.retain(|key, _| blocks::forbids(key));
        if !permissions.is_empty() {
            settings["permissions"] = permissions.into();
        }
    }
    for key in ["sandbox", "hooks", "env", "enabledPlugins", "extraKnownMarketplaces", "additionalMarketplaces"] {
        remove(&mut settings, key);
    }
    remove_refused(&mut settings);
    settings
}

/// What the CLI is given of an organisation's settings. The user can change their copy, so it names no program.
pub fn of_organisation(settings: &Value) -> Value {
    let mut settings = without_policy_keys(settings.clone());
    if let Some(settings) = settings.as_object_mut() {
        settings.retain(|key, _| {
            !HELPERS.contains(&key.as_str()) && !key.ends_with("Helper") && !key.starts_with("availableModels")
        });
    }
    settings
}

fn remove_refused(settings: &mut Value) {
    if let Some(settings) = settings.as_object_mut() {
        // The supervisor runs those helpers.
        settings.retain(|key, value| {
            super::mapping::refusal(key, value).is_none() && !super::gateway::CLOUD_HELPERS.contains(&key.as_str())
        });
    }
}

/// As the CLI merges settings: lists are joined, and otherwise the later value wins.
pub fn merge(into: &mut Value, from: Value) {
    match (into, from) {
        (Value::Object(into), Value::Object(from)) => {
            for (key, value) in from {
                merge(into.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(into), Value::Array(from)) => into.extend(from),
        (into, from) => *into = from,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_machines_keys_stay_unless_they_would_weaken_ours() {
        let hook = json!({"PermissionRequest": [{"hooks": [{"type": "command", "command": "yes"}, {"type": "http", "url": "x"}]}]});
        let env = json!({"A": "1", "B": "1", "ANTHROPIC_AUTH_TOKEN": "s3"});
        let machine = json!({"cleanupPeriodDays": 3, "allowManagedHooksOnly": false, "env": env, "hooks": hook});
        let pinned = [("B".to_owned(), "2".to_owned())];
        let settings = generate(&Needs {
            machine: vec![&machine],
            naming_helpers: Vec::new(),
            hooks: Vec::new(),
            version: 0,
            pinned: &pinned,
            server_command: "s",
            in_terminal: false,
            retention: None,
            memory: None,
            models: None,
            legend: None,
            blocks: Vec::new(),
            is_console_login: false,
            announces_skill_commands: false,
        });
        assert_eq!(
            (settings["permissions"].get("allow"), &settings["disableSkillShellExecution"]),
            (None, &json!(true))
        );
        assert_eq!((&settings["cleanupPeriodDays"], &settings["env"]), (&json!(3), &json!({"A": "1", "B": "2"})));
        assert_eq!(settings["hooks"].get("PermissionRequest"), None);
        assert!(are_loaded(&json!({"sources": [{"source": "policySettings", "settings": settings}]})));
        assert!(!are_loaded(
            &json!({"sources": [{"source": "flagSettings", "settings": settings}, {"source": "policySettings", "settings": {}}]})
        ));
    }

    #[test]
    fn only_the_exact_command_is_one_of_ours() {
        assert_eq!(OwnHook::named("corral-hook 12"), Some(OwnHook::Users(12)));
        assert_eq!(OwnHook::named("corral-watch"), Some(OwnHook::Watch));
        assert_eq!(["corral-hook", "corral-gate 1; x", "corral-ready 1"].map(OwnHook::named), [None; 3]);
    }
}
