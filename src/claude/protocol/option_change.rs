//! How a client's requests and answers change its options in a running session.

use serde_json::{Map, Value};

use super::permissions::RuleUpdate;
use crate::claude::sdk_options::SdkOptions;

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
    pub fn apply(self, options: &mut SdkOptions) {
        match self {
            Self::FlagSettings(settings) => {
                let current = options.flag_settings.get_or_insert_default();
                for (key, value) in settings {
                    if value.is_null() {
                        current.shift_remove(&key);
                    } else {
                        current.insert(key, value);
                    }
                }
            }
            Self::Servers(servers) => options.set_servers(servers),
            Self::Rules(updates) => {
                for update in updates {
                    update.apply(options.permission_updates.get_or_insert_default());
                }
            }
        }
    }
}
