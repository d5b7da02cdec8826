//! Finds entries that never take effect, because another one overrides them, or because they match nothing.

use std::collections::HashSet;

use super::index::Index;
use super::items::Item;
use super::model::*;
use super::{Note, NoteKind};
use crate::printing::abridged;
use crate::rule::{Effect, PathPattern, Tool};

/// Entries that start with a wildcard are compared with every other, so the search stops at this many of each list.
const MOST_COMPARED: usize = 2000;

impl Policy {
    /// Warnings about shadowed entries. The search can be quadratic, so it is for `validate` and not for a launch.
    pub fn shadowed(&self) -> Vec<Note> {
        let Policy { permissions, filesystem, network, .. } = self;
        let mut found = Shadows::default();
        let denied = [&permissions.deny[..], &permissions.disallowed_tools].concat();
        let beats = |stronger, weaker| {
            move |wider: &RuleEntry, entry: &RuleEntry| wider.rule.covers(stronger, &entry.rule, weaker)
        };
        found.search(&permissions.allow, &denied, "is denied by", beats(Effect::Deny, Effect::Allow));
        found.search(&permissions.ask, &denied, "is denied by", beats(Effect::Deny, Effect::Ask));
        found.search(
            &permissions.allow,
            &permissions.ask,
            "is asked about because of",
            beats(Effect::Ask, Effect::Allow),
        );
        found.search(&permissions.allow, &permissions.allow, "adds nothing to", |wider, entry| {
            wider.includes(entry) && !entry.includes(wider)
        });
        let hides =
            |denial: &Sourced<PathPattern>, grant: &Sourced<std::path::PathBuf>| denial.value.matches(&grant.value);
        found.search(&filesystem.allow_read, &filesystem.deny_read, "is hidden by", hides);
        found.search(&filesystem.allow_write, &filesystem.deny_read, "is hidden by", hides);
        found.search(&filesystem.allow_write, &filesystem.deny_write, "is kept read-only by", hides);
        found.search(&network.allowed_domains, &network.denied_domains, "is denied by", Item::includes);
        found.search(&network.fetch_domains, &network.denied_domains, "is denied by", Item::includes);
        found.search(&network.allow_requests, &network.deny_requests, "is denied by", Item::includes);
        found.opened_downloads(network);
        if let Some(tools) = &permissions.tools {
            found.tools(tools, &permissions.allow);
        }
        found.notes
    }

    /// Warnings about deny and ask rules that cannot match what they name. The search is linear.
    pub fn dead_restrictions(&self) -> Vec<Note> {
        let Permissions { deny, disallowed_tools, ask, ask_other, .. } = &self.permissions;
        let mut found = Shadows::default();
        for (entries, effect) in
            [(deny, Effect::Deny), (disallowed_tools, Effect::Deny), (ask, Effect::Ask), (ask_other, Effect::Ask)]
        {
            for entry in entries {
                // Where the remedy is to add a second rule, the first one works, and the warning would never go.
                if let Some(lint) = entry.rule.lint(effect)
                    && lint.kind != crate::rule::LintKind::MissesHome
                {
                    let rule = abridged(&entry.rule.to_string(), 120);
                    found.warn(&entry.origin, format!("`{rule}`: {}; {}", lint.cause, lint.remedy));
                }
            }
        }
        found.notes
    }
}

#[derive(Default)]
struct Shadows {
    notes: Vec<Note>,
    seen: HashSet<String>,
}

impl Shadows {
    fn search<T: Item, U: Item>(
        &mut self,
        entries: &[T],
        others: &[U],
        verb: &str,
        overrides: impl Fn(&U, &T) -> bool,
    ) {
        let index = Index::new(&others[..others.len().min(MOST_COMPARED)], U::words);
        for entry in entries.iter().take(MOST_COMPARED) {
            if let Some(other) = index.find(entry.words(), |other| overrides(other, entry)) {
                let [ours, theirs] = [entry.label(), other.label()].map(|label| abridged(&label, 120));
                self.warn(
                    entry.origin(),
                    format!("`{ours}` {verb} `{theirs}` ({}); remove or narrow one of them", other.origin()),
                );
            }
        }
        if let Some(first) = entries.get(MOST_COMPARED)
            && !others.is_empty()
        {
            self.warn(
                first.origin(),
                format!("only the first {MOST_COMPARED} entries of this list were checked for shadowing"),
            );
        }
    }

    /// To list a host by its name in both is deliberate, and so is to allow every host.
    fn opened_downloads(&mut self, network: &Network) {
        for wide in
            network.allowed_domains.iter().take(MOST_COMPARED).filter(|it| !it.value.is_exact() && it.label() != "*")
        {
            let mut downloads = network.fetch_domains.iter().take(MOST_COMPARED);
            if let Some(opened) = downloads.find(|it| it.label() != wide.label() && wide.includes(it)) {
                let [wide_label, host] = [wide.label(), opened.label()].map(|label| abridged(&label, 120));
                let message = format!(
                    "`{wide_label}` lets jobs send to `{host}` too, which {} has for downloads only",
                    opened.origin
                );
                self.warn(&wide.origin, format!("{message}; narrow it, or move it to `fetch_domains`"));
            }
        }
    }

    fn tools(&mut self, tools: &Sourced<Vec<String>>, allow: &[RuleEntry]) {
        for name in tools.value.iter().filter(|name| Tool::named(name).is_none()) {
            self.warn(&tools.origin, format!("`{name}` in `tools` is not a known built-in tool; check its spelling"));
        }
        let is_absent = |entry: &&RuleEntry| {
            Tool::named(entry.rule.tool()).is_some() && !tools.value.iter().any(|tool| entry.rule.applies_to(tool))
        };
        for entry in allow.iter().filter(is_absent) {
            self.warn(
                &entry.origin,
                format!("`{}` is about a tool that `tools` ({}) leaves out", entry.rule, tools.origin),
            );
        }
    }

    fn warn(&mut self, origin: &Origin, message: String) {
        if self.seen.insert(format!("{origin}: {message}")) {
            self.notes.push(Note { kind: NoteKind::Warning, origin: origin.clone(), message });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warnings(text: &str) -> Vec<String> {
        Policy::example(text).shadowed().iter().map(|note| note.message.clone()).collect()
    }

    #[test]
    fn an_entry_under_a_stronger_or_wider_one_is_named_with_it() {
        for (text, expected) in [
            (
                "permissions = { allow = ['Bash(git push)'], deny = ['Bash(git *)'] }",
                "`Bash(git push)` is denied by `Bash(git *)` (policy.toml:1)",
            ),
            ("permissions = { allow = ['Edit(src/**)'], ask = ['Edit'] }", "is asked about because of `Edit`"),
            ("permissions.allow = ['Bash(make *)', 'Bash(make test)']", "`Bash(make test)` adds nothing to"),
            ("filesystem = { allow_read = ['~/.ssh/config'], deny_read = ['~/.ssh'] }", "is hidden by `/home/u/.ssh`"),
            ("network = { allowed_domains = ['a.b.test'], denied_domains = ['*.b.test'] }", "is denied by `*.b.test`"),
            ("network = { allowed_domains = ['*.b.test'], fetch_domains = ['a.b.test'] }", "send to `a.b.test` too"),
            ("permissions = { tools = ['Read'], allow = ['Bash(ls)'] }", "leaves out"),
            ("permissions.tools = ['bash']", "not a known built-in tool"),
        ] {
            assert!(matches!(&warnings(text)[..], [only] if only.contains(expected)), "{:?}", warnings(text));
        }
    }

    #[test]
    fn a_narrow_denial_inside_a_wide_grant_is_ordinary() {
        assert_eq!(
            warnings(
                "permissions = { allow = ['Bash(git *)'], ask = ['Bash(git push *)'], deny = ['Bash(git push -f *)'] }"
            ),
            [""; 0]
        );
    }
}
