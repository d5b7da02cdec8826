//! The Agent SDK's options.

use super::{Direction, Error, MODES, Mapper, Node, NoteKind, add};

/// The options that settings files lack, by which an imported file is known to hold options.
const DISTINCTIVE: &[&str] = &[
    "permissionMode",
    "allowDangerouslySkipPermissions",
    "tools",
    "allowedTools",
    "disallowedTools",
    "additionalDirectories",
    "settings",
    "managedSettings",
    "settingSources",
    "maxTurns",
    "maxBudgetUsd",
];

pub(super) fn is_distinctive(name: &str) -> bool {
    DISTINCTIVE.contains(&name)
}

impl Mapper<'_> {
    pub(super) fn options(&mut self, options: &Node<'_>) -> Result<(), Error> {
        let mut members = self.members(options)?;
        // An option outranks the same thing said in settings.
        members.sort_by_key(|(name, _)| !matches!(name.as_str(), "settings" | "managedSettings"));
        for (name, node) in &members {
            self.option(name, node)?;
        }
        Ok(())
    }

    pub(super) fn option(&mut self, name: &str, node: &Node<'_>) -> Result<(), Error> {
        match name {
            "settings" | "managedSettings" | "mcpServers" if node.get::<String>().is_some() => {
                self.note(NoteKind::Dropped, node, "it is text or a path; import what it names separately");
            }
            "settings" | "managedSettings" => self.settings(node)?,
            "sandbox" => self.sandbox(node)?,
            "mcpServers" => self.servers(node)?,
            "permissionMode" => self.document().permissions.mode = Some(self.value(node, MODES)?),
            "allowDangerouslySkipPermissions" => self.document().permissions.allow_bypass = Some(self.flag(node)?),
            "tools"
                if node.member("preset").is_some() || node.get::<String>().is_some_and(|name| name == "default") => {}
            "tools" => self.document().permissions.tools = Some(self.value(node, "a list of tool names")?),
            "allowedTools" => {
                let rules = self.rules(node, Direction::Grants)?;
                add(&mut self.document().permissions.allow, rules);
            }
            "disallowedTools" => {
                let rules = self.rules(node, Direction::Denies)?;
                add(&mut self.document().permissions.disallowed_tools, rules);
            }
            "additionalDirectories" => self.additional_directories(node)?,
            "settingSources" => {
                self.document().permissions.setting_sources =
                    Some(self.value(node, "a list of user, project and local")?);
            }
            "maxTurns" => self.document().limits.max_turns = Some(self.value(node, "a whole number above zero")?),
            "maxBudgetUsd" => self.document().limits.max_budget_usd = Some(self.value(node, "a number above zero")?),
            "env" => {
                self.note(NoteKind::Info, node, "a client's variables reach the agent only if `env.pass` lists them")
            }
            _ => self.note(NoteKind::Info, node, "not a matter of policy, so it stays with the client"),
        }
        Ok(())
    }
}
