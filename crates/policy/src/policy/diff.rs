//! Finds what one policy permits that another does not.

use std::collections::BTreeMap;

use super::document::*;
use super::keys::{Change, Edit, Section, Widenings};
use super::model::*;
use super::word;
use crate::printing::abridged;

impl Policy {
    /// Every way in which this policy may permit more than `old`. What cannot be shown to be within `old` counts.
    pub fn widenings(&self, old: &Self) -> Vec<Change> {
        let mut found = Widenings::default();
        if old.locked && !self.locked {
            found.replaced("locked", word(&old.locked), word(&self.locked));
        }
        PermissionKeys::diff(&old.permissions, &self.permissions, "permissions", &mut found);
        FilesystemKeys::diff(&old.filesystem, &self.filesystem, "filesystem", &mut found);
        NetworkKeys::diff(&old.network, &self.network, "network", &mut found);
        GitKeys::diff(&old.git, &self.git, "git", &mut found);
        for (name, new) in &self.credentials {
            let same = old.credentials.get(name).filter(|old| old.terms == new.terms);
            found.added(&format!("credentials.{name}.hosts"), same.map_or(&[], |old| &old.hosts), &new.hosts);
        }
        EnvKeys::diff(&old.env, &self.env, "env", &mut found);
        LimitKeys::diff(&old.limits, &self.limits, "limits", &mut found);
        let servers: BTreeMap<_, _> = old.mcp.iter().chain(&self.mcp).collect();
        for (name, either) in servers {
            let absent = McpServer::empty(either.origin.clone());
            found.server(
                &format!("mcp.{name}"),
                old.mcp.get(name).unwrap_or(&absent),
                self.mcp.get(name).unwrap_or(&absent),
            );
        }
        for (name, new) in &self.commands {
            let table = format!("commands.{name}");
            let old = old.commands.get(name).cloned().unwrap_or_default();
            found.added(&format!("{table}.rules"), &old.rules, &new.rules);
            found.sibling(&table, &old.grants, &new.grants);
        }
        if let Some(Classifier { model, guidance, .. }) = &self.classifier
            && old.classifier.as_ref().is_none_or(|old| old.model != *model || old.guidance != *guidance)
        {
            found.push("classifier", Edit::Adds(format!("{model}, told {:?}", abridged(guidance, 60))));
        }
        found.changes
    }
}

impl Widenings {
    fn server(&mut self, table: &str, old: &McpServer, new: &McpServer) {
        if let Some(transport) = &new.transport
            && old.transport.as_ref().is_none_or(|old| old.value != transport.value)
        {
            let added = match &transport.value {
                McpTransport::Stdio { command, args } => format!("the program {command} {args:?}"),
                McpTransport::Http { url, .. } => format!("the server at {url}"),
            };
            self.push(table, Edit::Adds(added));
        }
        let new_mode = new.mode.as_ref().map(|mode| mode.value);
        if let Some(old_mode) = &old.mode
            && new_mode != Some(old_mode.value)
            && new_mode != Some(McpMode::Default)
        {
            let shown = new_mode.map_or("none".to_owned(), |mode| word(&mode));
            self.replaced(&format!("{table}.mode"), word(&old_mode.value), shown);
        }
        self.sibling(table, &old.grants, &new.grants);
    }

    fn sibling(&mut self, table: &str, old: &Grants, new: &Grants) {
        EnvKeys::diff(&old.env, &new.env, &format!("{table}.env"), self);
        SiblingNetworkKeys::diff(old, new, &format!("{table}.network"), self);
        SiblingFilesystemKeys::diff(old, new, &format!("{table}.filesystem"), self);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn widened(old: &str, new: &str) -> Vec<String> {
        Policy::example(new).widenings(&Policy::example(old)).iter().map(Change::to_string).collect()
    }

    #[test]
    fn each_kind_of_key_widens_in_its_own_direction_only() {
        for (narrow, wide, change) in [
            (
                "locked = true\npermissions = { settings_hooks = true, allowed_modes = ['plan', 'dontAsk', 'default', 'acceptEdits', 'auto'] }",
                "",
                "locked: true becomes false",
            ),
            ("", "permissions.mode = 'auto'", "permissions.mode: default becomes auto"),
            (
                "permissions.allow = ['Bash(git log *)']",
                "permissions.allow = ['Bash(git *)']",
                "permissions.allow: adds Bash(git *)",
            ),
            (
                "permissions.deny = ['Bash(rm *)']",
                "permissions.ask = ['Bash(rm *)']",
                "permissions.deny: removes Bash(rm *)",
            ),
            (
                "permissions.ask = ['Bash', 'Read(C:/x)']",
                "permissions.ask = ['Bash(rm *)', 'Read(C:/x)']",
                "permissions.ask: removes Bash",
            ),
            ("permissions.tools = ['Read']", "", "permissions.tools: [Read] becomes any"),
            ("filesystem.allow_read = ['/a']", "filesystem.allow_write = ['/a']", "filesystem.allow_write: adds /a"),
            ("", "filesystem.unprotect = ['**/.envrc']", "filesystem.protect: removes /ws/**/.envrc"),
            (
                "network.denied_domains = ['*.a.test']",
                "network.denied_domains = ['b.a.test']",
                "network.denied_domains: removes *.a.test",
            ),
            ("limits.memory = '1G'", "limits.memory = '2G'", "limits.memory: 1G becomes 2G"),
            ("limits.max_turns = 3", "", "limits.max_turns: 3 becomes no limit"),
            ("", "env.set.TOKEN = 'secret'", "env.set: adds a value for TOKEN"),
            ("mcp.s.mode = 'default'", "mcp.s.mode = 'auto'", "mcp.s.mode: default becomes auto"),
            ("", "mcp.s.command = 'x'", "mcp.s: adds the program x []"),
        ] {
            assert_eq!(widened(narrow, wide), [change]);
            assert_eq!(widened(wide, narrow), [""; 0], "{change}");
        }
    }
}
