//! How a client's requests and answers change its options in a running session.

use serde_json::{Map, Value};

use super::permissions::RuleUpdate;
use crate::claude::frames;
use crate::claude::sdk_options::{FLAG_SETTINGS, UPDATES};

#[derive(Debug)]
pub enum OptionChange {
    /// From `apply_flag_settings`: each key replaces the earlier one, and null clears it.
    FlagSettings(Map<String, Value>),
    /// From `mcp_set_servers`: every server that the client now has.
    Servers(Map<String, Value>),
    /// From `updatedPermissions`.
    Rules(Vec<RuleUpdate>),
}

impl OptionChange {
    /// `options` are the client's, as SDK options.
    pub fn apply(self, options: &mut Value) {
        match self {
            Self::FlagSettings(settings) => {
                let current = &mut options[FLAG_SETTINGS];
                for (key, value) in settings {
                    if value.is_null() {
                        frames::remove(current, &key);
                    } else {
                        current[key] = value;
                    }
                }
            }
            Self::Servers(servers) => options["mcpServers"] = servers.into(),
            Self::Rules(updates) => {
                for update in updates {
                    update.apply(&mut options[UPDATES]);
                }
            }
        }
    }
}
