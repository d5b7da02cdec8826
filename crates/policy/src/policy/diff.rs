//! Finds what one policy permits that another does not.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::index::within;
use super::items::{Item, Value};
use super::model::*;
use super::values::{CpuShare, Size, Span};
use super::word;
use crate::rule::Effect;

/// One way in which a policy is wider than another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    pub edit: Edit,
}

/// What was done to a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    Adds(String),
    Removes(String),
    Replaces { old: String, new: String },
}

impl Change {
    /// The same change, seen from the other side.
    pub fn undone(self) -> Self {
        let edit = match self.edit {
            Edit::Adds(item) => Edit::Removes(item),
            Edit::Removes(item) => Edit::Adds(item),
            Edit::Replaces { old, new } => Edit::Replaces { old: new, new: old },
        };
        Self { key: self.key, edit }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::printing::printable(&match &self.edit {
            Edit::Adds(item) => format!("{}: adds {item}", self.key),
            Edit::Removes(item) => format!("{}: removes {item}", self.key),
            Edit::Replaces { old, new } => format!("{}: {old} becomes {new}", self.key),
        }))
    }
}

impl Policy {
    /// Every way in which this policy may permit more than `old`. What cannot be shown to be within `old` counts.
    pub fn widenings(&self, old: &Self) -> Vec<Change> {
        let mut found = Widenings::default();
        found.switch("locked", old.locked, self.locked, true);
        found.permissions(&old.permissions, &self.permissions);
        found.filesystem(&old.filesystem, &self.filesystem);
        found.network(&old.network, &self.network);
        found.env("env", &old.env, &self.env);
        found.limits(&old.limits, &self.limits);
        found.servers(&old.mcp, &self.mcp);
        for (name, new) in &self.commands {
            let (table, old) = (format!("commands.{name}"), old.commands.get(name).cloned().unwrap_or_default());
            found.grants(&format!("{table}.rules"), &old.rules, &new.rules);
            found.sibling(&table, &old.grants, &new.grants);
        }
        let judge = |policy: &Self| policy.classifier.as_ref().map(|held| (held.model.clone(), held.guidance.clone()));
        if let Some((model, guidance)) = judge(self).filter(|new| Some(new) != judge(old).as_ref()) {
            found.push(
                "classifier",
                Edit::Adds(format!("{model}, told {:?}", crate::printing::abridged(&guidance, 60))),
            );
        }
        found.0
    }
}

#[derive(Default)]
struct Widenings(Vec<Change>);

impl Widenings {
    fn permissions(&mut self, old: &Permissions, new: &Permissions) {
        if !new.mode.value.is_within(old.mode.value) {
            self.replaced("permissions.mode", word(&old.mode.value), word(&new.mode.value));
        }
        self.restriction("permissions.allowed_modes", Some(&old.allowed_modes), Some(&new.allowed_modes));
        self.restriction("permissions.tools", old.tools.as_ref(), new.tools.as_ref());
        self.restriction("permissions.models", old.models.as_ref(), new.models.as_ref());
        self.restriction("permissions.mcp_servers", old.mcp_servers.as_ref(), new.mcp_servers.as_ref());
        self.restriction("permissions.approvers", Some(&old.approvers), Some(&new.approvers));
        self.restriction("permissions.setting_sources", Some(&old.setting_sources), Some(&new.setting_sources));
        self.switch("permissions.allow_bypass", old.allow_bypass.value, new.allow_bypass.value, false);
        self.switch("permissions.auto_allow_bash", old.auto_allow_bash.value, new.auto_allow_bash.value, false);
        self.switch("permissions.settings_hooks", old.settings_hooks.value, new.settings_hooks.value, false);
        self.grants("permissions.allow", &old.allow, &new.allow);
        self.grants("permissions.additional_directories", &old.additional_directories, &new.additional_directories);

        let denied = [&new.deny[..], &new.disallowed_tools].concat();
        self.lifted_rules("permissions.deny", Effect::Deny, &old.deny, &denied);
        self.lifted_rules("permissions.disallowed_tools", Effect::Deny, &old.disallowed_tools, &denied);
        let for_others = [&denied[..], &new.ask_other].concat();
        self.lifted_rules("permissions.ask_other", Effect::Ask, &old.ask_other, &for_others);
        self.lifted_rules("permissions.ask", Effect::Ask, &old.ask, &[&for_others[..], &new.ask].concat());
    }

    fn filesystem(&mut self, old: &Filesystem, new: &Filesystem) {
        self.grants("filesystem.allow_read", &[&old.allow_read[..], &old.allow_write].concat(), &new.allow_read);
        self.grants("filesystem.allow_write", &old.allow_write, &new.allow_write);
        self.grants("filesystem.toolchains", &old.toolchains, &new.toolchains);
        self.denials("filesystem.deny_read", &old.deny_read, &new.deny_read);
        self.denials("filesystem.deny_write", &old.deny_write, &[&new.deny_write[..], &new.deny_read].concat());
        self.denials("filesystem.protect", &old.protected, &new.protected);
        self.switch("filesystem.workspace", old.workspace.value, new.workspace.value, WorkspaceView::Overlay);
        self.switch("filesystem.home", old.home.value, new.home.value, HomeKind::Ephemeral);
        let (before, after) = (old.new_protected_paths.value, new.new_protected_paths.value);
        self.switch("filesystem.new_protected_paths", before, after, NewProtected::Quarantine);
    }

    fn network(&mut self, old: &Network, new: &Network) {
        self.grants("network.allowed_domains", &old.allowed_domains, &new.allowed_domains);
        self.denials("network.denied_domains", &old.denied_domains, &new.denied_domains);
        self.switch("network.unlisted", old.unlisted.value, new.unlisted.value, Unlisted::Deny);
        self.grants("network.host_ports", &old.host_ports, &new.host_ports);
        self.grants("network.publish_ports", &old.publish_ports, &new.publish_ports);
        self.grants("network.unix_sockets", &old.unix_sockets, &new.unix_sockets);
    }

    fn env(&mut self, table: &str, old: &Env, new: &Env) {
        self.grants(&format!("{table}.pass"), &old.pass, &new.pass);
        self.denials(&format!("{table}.deny"), &old.deny, &new.deny);
        for (name, _) in
            new.set.iter().filter(|(name, text)| old.set.get(*name).is_none_or(|old| old.value != text.value))
        {
            self.push(&format!("{table}.set"), Edit::Adds(format!("a value for {name}")));
        }
    }

    fn limits(&mut self, old: &Limits, new: &Limits) {
        self.limit("limits.memory", &old.memory_bytes, &new.memory_bytes, Size);
        self.limit("limits.tasks", &old.tasks, &new.tasks, |count| count);
        self.limit("limits.cpu", &old.cpu_percent, &new.cpu_percent, CpuShare);
        self.limit("limits.wall_time", &old.wall_time, &new.wall_time, Span);
        self.limit("limits.approval_time", &old.approval_time, &new.approval_time, Span);
        self.limit("limits.max_turns", &old.max_turns, &new.max_turns, |count| count);
        self.limit("limits.max_budget_usd", &old.max_budget_usd, &new.max_budget_usd, |dollars| dollars);
    }

    fn servers(&mut self, old: &BTreeMap<String, McpServer>, new: &BTreeMap<String, McpServer>) {
        let names: BTreeMap<_, _> = old.iter().chain(new).collect();
        for (name, either) in names {
            let absent = McpServer::empty(either.origin.clone());
            let (old, new) = (old.get(name).unwrap_or(&absent), new.get(name).unwrap_or(&absent));
            let table = format!("mcp.{name}");
            let transport = |server: &McpServer| server.transport.as_ref().map(|transport| transport.value.clone());
            match transport(new).filter(|new| Some(new) != transport(old).as_ref()) {
                Some(McpTransport::Stdio { command, args }) => {
                    self.push(&table, Edit::Adds(format!("the program {command} {args:?}")))
                }
                Some(McpTransport::Http { url, .. }) => self.push(&table, Edit::Adds(format!("the server at {url}"))),
                None => {}
            }
            let mode = |server: &McpServer| server.mode.as_ref().map(|mode| mode.value);
            if let Some(held) = mode(old).filter(|held| mode(new) != Some(*held) && mode(new) != Some(McpMode::Default))
            {
                self.replaced(
                    &format!("{table}.mode"),
                    word(&held),
                    mode(new).map_or("none".to_owned(), |mode| word(&mode)),
                );
            }
            self.sibling(&table, &old.grants, &new.grants);
        }
    }

    fn sibling(&mut self, table: &str, old: &Grants, new: &Grants) {
        self.env(&format!("{table}.env"), &old.env, &new.env);
        self.grants(&format!("{table}.network.unix_sockets"), &old.unix_sockets, &new.unix_sockets);
        self.grants(&format!("{table}.network.allowed_domains"), &old.allowed_domains, &new.allowed_domains);
        self.grants(&format!("{table}.filesystem.allow_read"), &old.allow_read, &new.allow_read);
        self.grants(&format!("{table}.filesystem.allow_write"), &old.allow_write, &new.allow_write);
    }

    fn grants<T: Item>(&mut self, key: &str, old: &[T], new: &[T]) {
        beyond(new, old, T::includes).for_each(|label| self.push(key, Edit::Adds(label)));
    }

    fn denials<T: Value>(&mut self, key: &str, old: &[Sourced<T>], new: &[Sourced<T>]) {
        beyond(old, new, Item::includes).for_each(|label| self.push(key, Edit::Removes(label)));
    }

    fn lifted_rules(&mut self, key: &str, effect: Effect, old: &[RuleEntry], new: &[RuleEntry]) {
        let covers = |wider: &RuleEntry, entry: &RuleEntry| wider.rule.covers(effect, &entry.rule, effect);
        beyond(old, new, covers).for_each(|label| self.push(key, Edit::Removes(label)));
    }

    fn restriction<T: Value>(&mut self, key: &str, old: Option<&Sourced<Vec<T>>>, new: Option<&Sourced<Vec<T>>>) {
        let Some(old) = old else { return };
        let Some(new) = new else {
            let listed: Vec<_> = old.value.iter().map(Value::label).collect();
            return self.replaced(key, format!("[{}]", listed.join(", ")), "any".to_owned());
        };
        let was_permitted = within(&old.value, T::words, T::includes);
        for added in new.value.iter().filter(|item| !was_permitted(item)) {
            self.push(key, Edit::Adds(added.label()));
        }
    }

    fn switch<T: Copy + PartialEq + Serialize>(&mut self, key: &str, old: T, new: T, strict: T) {
        if old == strict && new != strict {
            self.replaced(key, word(&old), word(&new));
        }
    }

    fn limit<T: Copy + PartialOrd, U: Serialize>(
        &mut self,
        key: &str,
        old: &Option<Sourced<T>>,
        new: &Option<Sourced<T>>,
        written: impl Fn(T) -> U,
    ) {
        let shown = |limit: &Sourced<T>| word(&written(limit.value));
        if let Some(old) = old.as_ref().filter(|old| new.as_ref().is_none_or(|new| new.value > old.value)) {
            self.replaced(key, shown(old), new.as_ref().map_or("no limit".to_owned(), shown));
        }
    }

    fn replaced(&mut self, key: &str, old: String, new: String) {
        self.push(key, Edit::Replaces { old, new });
    }

    fn push(&mut self, key: &str, edit: Edit) {
        self.0.push(Change { key: key.to_owned(), edit });
    }
}

/// The labels of the `items` that are neither among `others` nor covered by one of them.
fn beyond<'a, T: Item>(
    items: &'a [T],
    others: &'a [T],
    covers: impl Fn(&T, &T) -> bool + 'a,
) -> impl Iterator<Item = String> + 'a {
    let same: std::collections::HashSet<_> = others.iter().map(Item::label).collect();
    let is_covered = within(others, T::words, covers);
    items.iter().filter(move |item| !same.contains(&item.label()) && !is_covered(item)).map(Item::label)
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
