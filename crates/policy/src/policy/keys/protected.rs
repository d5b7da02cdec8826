//! The protected list: built-in entries, which `protect` adds to and `unprotect` takes from.

use super::changes::Widenings;
use super::clipping::Clip;
use super::kind::{Compared, Independent, Kind};
use super::list_types::Patterns;
use super::lists::{anchor, append, widen};
use super::merging::Merge;
use crate::policy::error::{Error, NoteKind};
use crate::policy::items::{Item, remove_repeats};
use crate::policy::listing::{Listing, inline};
use crate::policy::origin::{Origin, Sourced};
use crate::policy::values::List;
use crate::rule::{Anchors, PathPattern};

/// Files that a program outside the sandbox later obeys.
///
/// Agents and direnv read theirs in whichever directory they are started, so those count at any depth. An editor's
/// count at the top only, because installed packages often carry their authors'.
const PROTECTED: &[&str] = &[
    "**/.corral.toml",
    "**/.claude/settings.json",
    "**/.claude/settings.local.json",
    "**/.claude/hooks",
    "./.claude/agents",
    "./.claude/commands",
    "./.claude/skills",
    "**/.mcp.json",
    "**/.envrc",
    "**/.git/config",
    "**/.git/hooks",
    "./.vscode/launch.json",
    "./.vscode/mcp.json",
    "./.vscode/settings.json",
    "./.vscode/tasks.json",
    "./.idea",
    "./.zed",
    "./.cursor/hooks.json",
    "./.cursor/mcp.json",
    "./.codex/config.toml",
    "./.gemini/settings.json",
    "./.devcontainer/devcontainer.json",
    "./.devcontainer.json",
];

type Entries = Vec<Sourced<PathPattern>>;

/// A denial that starts with the built-in entries.
pub struct Protect;

impl Kind for Protect {
    type Written = List<String>;
    type Held = Entries;

    fn initial(&self, anchors: &Anchors) -> Entries {
        PROTECTED.iter().map(|text| Sourced::by_default(PathPattern::from_plain(text, anchors))).collect()
    }

    fn add_group(&self, ceiling: &mut Self::Written, group: Self::Written) {
        append(ceiling, group);
    }

    fn diff(&self, found: &mut Widenings, key: &str, old: Compared<'_, Self::Held>, new: Compared<'_, Self::Held>) {
        found.removed(key, old.own, &new.with_implied(), Item::includes);
    }

    fn show(&self, listing: &mut Listing, key: &str, held: &Self::Held) {
        listing.list(key, held, |entry| inline(&entry.label()));
    }

    fn denials(&self, written: &Self::Written) -> Self::Written {
        written.clone()
    }

    fn anchor(&self, written: &mut Self::Written, anchors: &Anchors) {
        anchor::<Patterns>(written, anchors);
    }

    fn remove_repeats(&self, held: &mut Entries) {
        remove_repeats(held);
    }
}

impl Independent for Protect {
    fn merge(
        &self,
        merge: &mut Merge<'_>,
        _: &str,
        held: &mut Self::Held,
        written: &Self::Written,
    ) -> Result<(), Error> {
        let added = merge.read.patterns(written)?;
        // An entry that a file spells out is searched for in every directory, so it must not pass for a built-in one.
        held.retain(|old| !old.origin.is_default() || added.iter().all(|new| new.value != old.value));
        held.extend(added);
        Ok(())
    }

    /// The merge has added the ceiling's entries.
    fn clip(&self, _: &mut Clip<'_>, _: &str, _: &mut Self::Held, _: &Self::Written) -> Result<(), Error> {
        Ok(())
    }
}

/// A grant that takes entries off the protected list. It holds them, so that a ceiling can put them back.
pub struct Unprotect;

impl Kind for Unprotect {
    type Written = List<String>;
    type Held = Entries;

    fn initial(&self, _: &Anchors) -> Self::Held {
        Vec::new()
    }

    fn add_group(&self, ceiling: &mut Self::Written, group: Self::Written) {
        widen(ceiling, group);
    }

    /// What it took off is a change to the protected list.
    fn diff(&self, _: &mut Widenings, _: &str, _: Compared<'_, Entries>, _: Compared<'_, Entries>) {}

    /// The protected list is shown whole, so the listing clears it first, and means the same when it is read back.
    fn show(&self, listing: &mut Listing, key: &str, _: &Entries) {
        listing.line(&format!(r#"{key} = ["/"]"#), None);
    }

    fn anchor(&self, written: &mut Self::Written, anchors: &Anchors) {
        anchor::<Patterns>(written, anchors);
    }
}

impl Unprotect {
    pub fn merge(
        &self,
        merge: &mut Merge<'_>,
        key: &str,
        unprotected: &mut Entries,
        written: &List<String>,
        protected: &mut Entries,
    ) -> Result<(), Error> {
        let asked = merge.read.patterns(written)?;
        let mut granted = Vec::new();
        merge.grant(key, &mut granted, asked);
        for pattern in granted {
            let before = unprotected.len();
            unprotected.extend(protected.extract_if(.., |entry| pattern.includes(entry)));
            if unprotected.len() == before {
                let message = format!(
                    "{key}: `{}` covers no whole entry of the protected list; `corral policy show` lists them",
                    pattern.value
                );
                merge.note(NoteKind::Warning, pattern.origin, message);
            }
        }
        Ok(())
    }

    pub fn clip(
        &self,
        clip: &mut Clip<'_>,
        key: &str,
        unprotected: &mut Entries,
        ceiling: &List<String>,
        protected: &mut Entries,
    ) -> Result<(), Error> {
        if ceiling.is_none() {
            return Ok(());
        }
        let bound = clip.read.patterns(ceiling)?;
        let written = Origin { file: clip.policy_name.into(), line: None };
        for entry in unprotected.extract_if(.., |entry| !bound.iter().any(|wider| wider.includes(entry))) {
            clip.report(key, &entry.label(), &written);
            protected.push(entry);
        }
        Ok(())
    }
}
