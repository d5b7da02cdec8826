//! The `initialize` request, with which a client gives its options and hooks.

use serde_json::{Value, json};

use super::control::Request;
use crate::claude::frames::{self, items, text};
use crate::claude::hooks::NamedPlugin;
use crate::claude::managed::{GATE_TIMEOUT, merge};
use crate::claude::requests::{OPTIONS_IN_INITIALIZE, PASSED_FIELDS, is_among};

/// The id of our own callback, which listens, and has the CLI ask about each call.
pub(super) const OWN_HOOK: &str = "corral-overhear";

/// Some of a client's callbacks, and the tools that they are for.
#[derive(Clone, Debug)]
pub struct HookMatcher {
    pub matcher: String,
    pub callback_ids: Vec<Value>,
}

/// Its `request` is always an object.
#[derive(Debug)]
pub struct Initialize(Request);

impl Initialize {
    /// For a session whose client has sent none.
    pub fn empty(id: &str) -> Self {
        Self(Request::new(id, json!({"subtype": "initialize"})))
    }

    /// Gives `frame` back if it is another message.
    pub fn parse(frame: Value) -> Result<Self, Value> {
        if frame["type"] == "control_request" && frame["request"]["subtype"] == "initialize" {
            Ok(Self(Request { id: text(&frame, "request_id").to_owned(), frame }))
        } else {
            Err(frame)
        }
    }

    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn into_frame(self) -> Value {
        self.0.frame
    }

    fn body_mut(&mut self) -> &mut Value {
        &mut self.0.frame["request"]
    }

    /// Takes out one of [`OPTIONS_IN_INITIALIZE`].
    pub fn take_option(&mut self, name: &str) -> Option<Value> {
        frames::remove(self.body_mut(), name)
    }

    /// Takes out the policies for the tools of in-process servers, each with its server's name.
    pub fn take_tool_policies(&mut self) -> Vec<(String, Value)> {
        let configs = self.body_mut().get_mut("sdkMcpServerConfigs").and_then(Value::as_object_mut);
        let mut policies = Vec::new();
        for (name, config) in configs.into_iter().flatten() {
            if let Some(tools) = frames::remove(config, "tools") {
                policies.push((name.clone(), tools));
            }
        }
        policies
    }

    pub fn plugins(&self) -> impl Iterator<Item = NamedPlugin> {
        items(&self.0.frame["request"], "plugins").iter().filter_map(|plugin| {
            Some(NamedPlugin {
                path: plugin["path"].as_str()?.into(),
                brings_servers: plugin["skipMcpDiscovery"] != true,
            })
        })
    }

    /// The definitions of agents, by name.
    pub fn agents_mut(&mut self) -> Option<&mut Value> {
        self.body_mut().get_mut("agents")
    }

    /// Each in-process server's name, with its list of tools.
    pub fn tool_lists_mut(&mut self) -> impl Iterator<Item = (&str, Option<&mut Value>)> {
        let manifests = self.body_mut().get_mut("sdkMcpServerManifests").and_then(Value::as_object_mut);
        manifests.into_iter().flatten().map(|(server, manifest)| (server.as_str(), manifest.get_mut("toolsListResult")))
    }

    pub fn remove_options_and_agents(&mut self) {
        for (name, _) in OPTIONS_IN_INITIALIZE {
            self.take_option(name);
        }
        frames::remove(self.body_mut(), "agents");
    }

    /// Leaves the fields that the CLI may have. Returns the names of the others, unless they were null.
    pub fn remove_unknown_fields(&mut self) -> Vec<String> {
        let mut removed = Vec::new();
        if let Some(fields) = self.body_mut().as_object_mut() {
            fields.retain(|name, value| {
                let is_passed = is_among(PASSED_FIELDS, name);
                if !is_passed && !value.is_null() {
                    removed.push(name.clone());
                }
                is_passed
            });
        }
        removed
    }

    /// Gives it an empty set of hooks, if it has none.
    pub fn ensure_hooks(&mut self) {
        let hooks = &mut self.body_mut()["hooks"];
        if !hooks.is_object() {
            *hooks = json!({});
        }
    }

    /// A request that has hooks replaces them all. Such a one gets our own, and its `PermissionRequest` hooks are taken
    /// out and returned.
    pub fn add_own_hooks(&mut self) -> Option<Vec<HookMatcher>> {
        let hooks = self.body_mut().get_mut("hooks").filter(|hooks| hooks.is_object())?;
        let mut permission_hooks = Vec::new();
        for entry in items(hooks, "PermissionRequest") {
            permission_hooks.push(HookMatcher {
                matcher: text(entry, "matcher").to_owned(),
                callback_ids: items(entry, "hookCallbackIds").to_vec(),
            });
        }
        frames::remove(hooks, "PermissionRequest");
        // A command may have changed the directory in which the next prompt's mentions are looked up.
        let after_commands = json!([{"matcher": "Bash", "hookCallbackIds": [OWN_HOOK]}]);
        merge(hooks, json!({"PostToolUse": after_commands, "PostToolUseFailure": after_commands}));
        let before_calls = json!([{"hookCallbackIds": [OWN_HOOK], "timeout": GATE_TIMEOUT, "onFailure": "block"}]);
        merge(hooks, json!({"PreToolUse": before_calls}));
        Some(permission_hooks)
    }
}
