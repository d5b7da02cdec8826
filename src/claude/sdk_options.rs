//! What Corral itself reads of a client's options, which come in TypeScript's spelling.
//!
//! A field that is missing, or of the wrong type, reads as empty. The options that are a matter of policy are checked
//! when they are mapped, where an error can name its place.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::frames::remove;
use crate::policy::{Mode, SettingSource};

/// An option of our own: the settings that a client's `updatedPermissions` have added up to.
pub const UPDATES: &str = "permissionUpdates";

/// Another: the settings that a client has applied while the session ran.
pub const FLAG_SETTINGS: &str = "flagSettings";
/// Marks an in-process server that the CLI hears of through `initialize`.
pub const IN_INITIALIZE: &str = "inInitialize";

/// An option that may be given whole, or as JSON text or a path.
#[derive(Debug)]
pub enum Given {
    Whole(Value),
    TextOrPath(String),
}

#[derive(Debug)]
pub struct SdkOptions {
    pub managed_settings: Option<Given>,
    /// Lowest rank first: those from the start, and what a running session has added.
    pub settings: Vec<Given>,
    /// `mcpServers`, if it is JSON text or a path.
    pub servers_text_or_path: Option<String>,
    /// Every option apart from those above, known or not.
    pub rest: Map<String, Value>,
    pub is_empty: bool,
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
        let is_empty = rest.is_empty();
        let mut take = |name| match rest.remove(name)? {
            Value::Null => None,
            Value::String(text) => Some(Given::TextOrPath(text)),
            whole => Some(Given::Whole(whole)),
        };
        let managed_settings = take("managedSettings");
        let settings = ["settings", FLAG_SETTINGS, UPDATES].into_iter().filter_map(take).collect();
        let servers_text_or_path = options["mcpServers"].as_str().map(str::to_owned);
        if servers_text_or_path.is_some() {
            rest.remove("mcpServers");
        }
        let sources =
            |list: &Vec<Value>| list.iter().filter_map(|name| SettingSource::deserialize(name).ok()).collect();
        Self {
            managed_settings,
            settings,
            servers_text_or_path,
            rest,
            is_empty,
            is_for_agent: options.get("canUseTool").is_some(),
            has_callback: options["canUseTool"] == true || options["permissionPromptToolName"].is_string(),
            has_allowed_tools: !options["allowedTools"].is_null(),
            has_strict_mcp_config: options["strictMcpConfig"] == true,
            setting_sources: options["settingSources"].as_array().map(sources),
        }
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
