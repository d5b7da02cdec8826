//! The keys of `settings.json` and of managed settings, apart from `sandbox`.

use serde_json::Value;

use super::{Direction, Error, Hook, MODES, Mapper, Node, NoteKind, add, at};
use crate::claude::hook_handler::Handler;
use crate::claude::requests::is_among;
use crate::planner::MODEL_VARIABLES;
use crate::policy::Mode;
use crate::policy::values::{At, granted_path, variable_name};

const OTHER_PERMISSIONS: &[(&str, NoteKind, &str)] = &[
    (
        "blockReadsOutsideWorkingDirectories blockWritesOutsideWorkingDirectories blockReadsExemptPaths \
        workingDirectoriesAsGiven workingDirectoriesExclude",
        NoteKind::Info,
        "it has no key in a policy; a session leaves it to Claude Code",
    ),
    ("webFetchAllowRulesSkipAsk", NoteKind::Dropped, "an ask rule always beats an allow rule"),
    (
        "allowManagedPermissionRulesOnly allowManagedHooksOnly allowManagedMcpServersOnly",
        NoteKind::Dropped,
        "it has no effect here, in Claude Code either; move it out of `permissions`",
    ),
];

/// The keys that the CLI does not get, and why.
const REFUSED: &[(&str, &str)] = &[
    ("processWrapper", "it would start the agent's programs past the gate"),
    ("proxyAuthHelper", "the supervisor reaches your proxy; put the login in HTTPS_PROXY"),
    (
        "remoteControlAtStartup channelsEnabled crossSessionInbound sshConfigs sshHostCommands",
        "nothing outside may steer a session past its policy",
    ),
    (
        "autoUploadSessions syncClaudeAiSkills syncClaudeAiPlugins",
        "the agent's sandbox exchanges no files with claude.ai",
    ),
    ("autoMemoryDirectory", "what an agent notes reaches you through `corral memory` alone"),
    ("autoMode", "Corral's own judge decides in `auto`; give it guidance under `[classifier]`"),
    ("voice voiceEnabled", "no sandbox has the microphone"),
    ("spellcheck teammateMode defaultShell", "Claude Code would start that program itself, past the gate"),
    ("prependPlugins appendPlugins", "they order hooks modules, which would run inside Claude Code, past the gate"),
];

/// The keys that tune what no session has, and why. Only `corral doctor` names them, since nothing waits for them.
const IDLE: &[(&str, &str)] = &[
    (
        "agentPushNotifEnabled inputNeededNotifEnabled allowedChannelPlugins remote daemonColdStart",
        "nothing outside may steer a session, and none leaves its sandbox",
    ),
    ("allowAllClaudeAiMcps allowClaudeInChromeWithManagedMcp", "those servers would be reached past the gateway"),
    (
        "preferredNotifChannel terminalProgressBarEnabled terminalTitleFromRename",
        "a job may ring your terminal's bell, and not command it",
    ),
];

/// Whether this value asks for nothing that a session lacks.
fn is_modest(key: &str, value: &Value) -> bool {
    match (key, value.as_str()) {
        ("crossSessionInbound", Some("refuse"))
        | ("defaultShell", Some("bash"))
        | ("teammateMode", Some("auto" | "in-process"))
        | ("preferredNotifChannel", Some("auto" | "terminal_bell" | "notifications_disabled")) => true,
        ("voice" | "spellcheck", _) => value["enabled"] != true,
        _ => matches!(value, Value::Null | Value::Bool(false)),
    }
}

fn cause_in(table: &[(&str, &'static str)], key: &str, value: &Value) -> Option<&'static str> {
    let (_, cause) = table.iter().find(|(keys, _)| is_among(keys, key))?;
    (!is_modest(key, value)).then_some(cause)
}

/// Why the CLI does not get a key with this value. To switch something off is never refused.
pub fn refusal(key: &str, value: &Value) -> Option<&'static str> {
    cause_in(REFUSED, key, value)
}

/// Why a key with this value has no effect in a session.
pub fn idleness(key: &str, value: &Value) -> Option<&'static str> {
    cause_in(IDLE, key, value)
}

impl Mapper<'_> {
    /// Like [`Self::settings`], for a text that holds nothing else.
    pub(super) fn whole_settings(&mut self, settings: &Node<'_>) -> Result<(), Error> {
        self.settings(settings)?;
        self.mapped.settings = Some(self.value(settings, "settings that are nested less deeply")?.value);
        Ok(())
    }

    pub(super) fn settings(&mut self, settings: &Node<'_>) -> Result<(), Error> {
        for (name, node) in self.members(settings)? {
            self.setting(&name, &node)?;
        }
        Ok(())
    }

    pub(super) fn setting(&mut self, name: &str, node: &Node<'_>) -> Result<(), Error> {
        match name {
            "permissions" => {
                for (name, node) in self.members(node)? {
                    self.permission(&name, &node)?;
                }
            }
            "sandbox" => self.sandbox(node)?,
            "env" => {
                let mut variables = self.variables(node)?;
                // The supervisor reads these from the settings, and no sandbox gets them.
                variables.retain(|(name, _)| !MODEL_VARIABLES.contains(&name.as_str()));
                self.document().env.set.extend(variables);
            }
            "hooks" => self.hooks(node)?,
            "disableAllHooks" if self.flag(node)?.value => {
                self.document().permissions.settings_hooks = Some(at(node, false))
            }
            "disableAutoMode" => self.permission(name, node)?,
            "availableModels" => self.models(node)?,
            "allowedMcpServers" => self.allowed_servers(node)?,
            "deniedMcpServers" | "disabledMcpjsonServers" => self.denied_servers(node)?,
            "managedMcpServers" => self.servers(node)?,
            "allowManagedPermissionRulesOnly" => self.mapped.locks.rules = self.flag(node)?.value,
            "allowManagedHooksOnly" => self.mapped.locks.hooks = self.flag(node)?.value,
            "deny" | "ask" | "disableBypassPermissionsMode" => {
                self.note(NoteKind::Warning, node, "it holds here, but Claude Code reads it only inside `permissions`");
                self.permission(name, node)?;
            }
            "allow" | "defaultMode" => self.unmapped(NoteKind::Dropped, node, "it counts only inside `permissions`"),
            "mcpServers" => {
                self.unmapped(NoteKind::Dropped, node, "settings cannot define servers; move them to .mcp.json")
            }
            "enableAllProjectMcpServers" | "enabledMcpjsonServers" => {
                self.note(
                    NoteKind::Info,
                    node,
                    "a project's servers start once `corral trust` has recorded its .mcp.json",
                );
            }
            "allowManagedMcpServersOnly" => {
                self.note(NoteKind::Info, node, "no layer can add to `permissions.mcp_servers`")
            }
            _ if let Some(cause) = refusal(name, &node.get().unwrap_or_default()) => {
                self.unmapped(NoteKind::Dropped, node, cause);
            }
            _ if name.starts_with(['_', '$', '/']) => self.note(NoteKind::Info, node, "a comment"),
            _ if super::options::is_distinctive(name) => {
                self.unmapped(NoteKind::Dropped, node, "it is an SDK option, which has no effect in settings");
            }
            _ if strsim::damerau_levenshtein(&crate::printing::abridged(name, 20).to_lowercase(), "permissions")
                <= 2 =>
            {
                self.note(NoteKind::Dropped, node, "Corral does not know this key; did you mean `permissions`?");
            }
            _ => self.note(NoteKind::Info, node, "not a matter of policy, so it stays in Claude Code's settings"),
        }
        Ok(())
    }

    fn permission(&mut self, name: &str, node: &Node<'_>) -> Result<(), Error> {
        match name {
            "allow" => {
                let rules = self.rules(node, Direction::Grants)?;
                add(&mut self.document().permissions.allow, rules);
            }
            "ask" | "deny" => {
                let rules = self.rules(node, Direction::Denies)?;
                let permissions = &mut self.document().permissions;
                add(if name == "ask" { &mut permissions.ask } else { &mut permissions.deny }, rules);
            }
            "additionalDirectories" => self.additional_directories(node)?,
            "defaultMode" => self.document().permissions.mode = Some(self.value(node, MODES)?),
            "disableBypassPermissionsMode" => self.disable_mode(node, Mode::BypassPermissions),
            "disableAutoMode" => self.disable_mode(node, Mode::Auto),
            "denyInsteadOfPrompting" => {
                if self.flag(node)?.value {
                    self.document().permissions.approvers = Some(at(node, Vec::new()));
                }
            }
            _ => self.explain(OTHER_PERMISSIONS, name, node),
        }
        Ok(())
    }

    fn disable_mode(&mut self, node: &Node<'_>, mode: Mode) {
        if node.is_off() {
            return self.note(NoteKind::Info, node, "it is off");
        }
        let permissions = &mut self.document().permissions;
        permissions.allowed_modes.get_or_insert(at(node, Mode::ALL.to_vec())).value.retain(|allowed| *allowed != mode);
        if mode == Mode::BypassPermissions {
            permissions.allow_bypass = Some(at(node, false));
        }
    }

    pub(super) fn additional_directories(&mut self, node: &Node<'_>) -> Result<(), Error> {
        let checked = |mapper: &Self, text: &str| granted_path(text, mapper.anchors).map(|_| text.to_owned());
        let directories = self.strings(node, Direction::Grants, checked)?;
        add(&mut self.document().permissions.additional_directories, directories);
        Ok(())
    }

    /// An entry is an alias or a part of an id, such as `opus` or `opus-4-5`, perhaps with a suffix such as `[1m]`.
    fn models(&mut self, node: &Node<'_>) -> Result<(), Error> {
        let names: At<Vec<String>> = self.value(node, "a list of model names")?;
        let mut patterns = Vec::new();
        for name in names.value {
            let pattern = format!("*{}*", name.split('[').next().unwrap_or_default());
            if pattern != "**" && !patterns.contains(&pattern) {
                patterns.push(pattern);
            }
        }
        self.document().permissions.models = Some(at(node, patterns));
        Ok(())
    }

    /// An `env` object, whose values may be written as numbers or booleans.
    pub(super) fn variables(&mut self, env: &Node<'_>) -> Result<Vec<(String, At<String>)>, Error> {
        let mut variables = Vec::new();
        for (name, node) in self.members(env)? {
            let value = match node.get() {
                Some(Value::String(text)) if !text.contains('\0') => Ok(text),
                Some(plain @ (Value::Number(_) | Value::Bool(_))) => Ok(plain.to_string()),
                _ => Err("its value is not text".to_owned()),
            };
            match variable_name(&name).and(value) {
                Ok(value) => variables.push((name, at(&node, value))),
                Err(cause) => self.note(NoteKind::Dropped, &node, cause),
            }
        }
        Ok(variables)
    }

    pub(super) fn hooks(&mut self, hooks: &Node<'_>) -> Result<(), Error> {
        /// Of an event's name and a matcher together. Each of their hooks holds a copy.
        const LONGEST_MATCHER: usize = 4096;
        self.note(NoteKind::Info, hooks, "hooks stay in settings; `permissions.settings_hooks` says whether they run");
        for (event, groups) in self.members(hooks)? {
            for group in groups.items() {
                let matcher = group.member("matcher").and_then(|matcher| matcher.get::<String>());
                if event.len() + matcher.as_ref().map_or(0, String::len) > LONGEST_MATCHER {
                    return Err(self.wrong_type(&group, "an event and a matcher of at most 4 KiB"));
                }
                for handler in group.member("hooks").map_or_else(|| vec![group.clone()], |handlers| handlers.items()) {
                    self.hook(&event, &matcher, &handler);
                }
            }
        }
        Ok(())
    }

    fn hook(&mut self, event: &str, matcher: &Option<String>, node: &Node<'_>) {
        match node.get::<Value>().as_ref().and_then(Handler::parse) {
            Some(handler) => {
                let hook =
                    Hook { event: event.to_owned(), matcher: matcher.clone(), handler, origin: self.origin(node) };
                self.mapped.hooks.push(hook);
            }
            None => self.note(NoteKind::Dropped, node, "a hook needs a `type`, in Claude Code too"),
        }
    }
}
