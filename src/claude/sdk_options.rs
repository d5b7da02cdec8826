//! What Corral itself reads of a client's options, which come in TypeScript's spelling.
//!
//! A field that is missing, or of the wrong type, reads as empty. The options that are a matter of policy are checked
//! when they are mapped, where an error can name its place.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::frames::remove;
use crate::policy::{Mode, SettingSource};

/// Marks an in-process server that the CLI hears of through `initialize`.
pub const IN_INITIALIZE: &str = "inInitialize";

/// An option that may be given whole, or as JSON text or a path.
#[derive(Clone, Debug)]
pub enum Given {
    Whole(Value),
    TextOrPath(String),
}

/// The default is that of a session without a client.
#[derive(Clone, Debug, Default)]
pub struct SdkOptions {
    pub managed_settings: Option<Given>,
    pub settings: Option<Given>,
    /// The settings that the client has applied while the session ran.
    pub flag_settings: Option<Map<String, Value>>,
    /// The settings that its `updatedPermissions` have added up to.
    pub permission_updates: Option<Value>,
    /// `mcpServers`, if it is JSON text or a path.
    pub servers_text_or_path: Option<String>,
    /// Every option apart from those above, known or not.
    pub rest: Map<String, Value>,
    pub are_given: bool,
    /// They are those of an agent's session, which starts MCP servers.
    pub is_for_agent: bool,
    /// The client answers questions itself.
    pub has_callback: bool,
    pub has_allowed_tools: bool,
    pub has_strict_mcp_config: bool,
    /// Without a list, every source is read.
    pub setting_sources: Option<Vec<SettingSource>>,
}

impl SdkOptions {
    pub fn parse(options: &Value) -> Self {
        let mut rest = options.as_object().cloned().unwrap_or_default();
        let are_given = !rest.is_empty();
        let mut take = |name| match rest.remove(name)? {
            Value::Null => None,
            Value::String(text) => Some(Given::TextOrPath(text)),
            whole => Some(Given::Whole(whole)),
        };
        let managed_settings = take("managedSettings");
        let settings = take("settings");
        let servers_text_or_path = options["mcpServers"].as_str().map(str::to_owned);
        if servers_text_or_path.is_some() {
            rest.remove("mcpServers");
        }
        let sources =
            |list: &Vec<Value>| list.iter().filter_map(|name| SettingSource::deserialize(name).ok()).collect();
        Self {
            managed_settings,
            settings,
            flag_settings: None,
            permission_updates: None,
            servers_text_or_path,
            rest,
            are_given,
            is_for_agent: options.get("canUseTool").is_some(),
            has_callback: options["canUseTool"] == true || options["permissionPromptToolName"].is_string(),
            has_allowed_tools: !options["allowedTools"].is_null(),
            has_strict_mcp_config: options["strictMcpConfig"] == true,
            setting_sources: options["settingSources"].as_array().map(sources),
        }
    }

    /// The client's settings, lowest rank first.
    pub fn all_settings(&self) -> impl Iterator<Item = Given> {
        let added = [self.flag_settings.clone().map(Value::Object), self.permission_updates.clone()];
        self.settings.clone().into_iter().chain(added.into_iter().flatten().map(Given::Whole))
    }

    pub fn set_servers(&mut self, servers: Map<String, Value>) {
        self.servers_text_or_path = None;
        self.rest.insert("mcpServers".into(), servers.into());
    }

    pub fn reads(&self, source: SettingSource) -> bool {
        self.setting_sources.as_ref().is_none_or(|sources| sources.contains(&source))
    }
}

/// Where the MCP server that an option defines runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerKind {
    /// In the client's process, and named by a flag.
    InProcessByFlag,
    InProcessByInitialize,
    /// Corral starts or reaches it.
    External,
}

impl ServerKind {
    pub fn of(definition: &Value) -> Self {
        if definition["type"] != "sdk" {
            Self::External
        } else if definition.get(IN_INITIALIZE).is_some() {
            Self::InProcessByInitialize
        } else {
            Self::InProcessByFlag
        }
    }
}

/// The parts of an agent's definition that are not left to the CLI.
pub struct AgentDefinition<'a> {
    pub mode: Option<Mode>,
    pub hooks: Option<Value>,
    /// Its own MCP servers that are [`ServerKind::External`], where they stand in the definition.
    pub servers: Vec<(&'a String, &'a mut Value)>,
}

impl<'a> AgentDefinition<'a> {
    /// Takes the mode and the hooks out of `definition`. Every other field stays.
    pub fn take(definition: &'a mut Value) -> Self {
        let mode = remove(definition, "permissionMode").and_then(|mode| Mode::deserialize(mode).ok());
        let hooks = remove(definition, "hooks");
        let mut servers = Vec::new();
        if let Some(listed) = definition.get_mut("mcpServers") {
            // In any other form, the CLI would get servers that the policy has not seen.
            if !listed.is_array() {
                *listed = Value::Array(Vec::new());
            }
            servers.extend(listed.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut).flatten());
            servers.retain(|(_, server): &(&String, &mut Value)| ServerKind::of(server) == ServerKind::External);
        }
        Self { mode, hooks, servers }
    }
}

/// Gives a server's stand-in the keys of its `definition` that only the CLI acts on.
pub fn keep_clis_keys(stand_in: &mut Value, definition: &Value) {
    for key in ["timeout", "alwaysLoad"].into_iter().filter(|key| !definition[key].is_null()) {
        stand_in[key] = definition[key].clone();
    }
}
