//! The key `mode`, which `allowed_modes` and `allow_bypass` govern.

use super::changes::Widenings;
use super::clipping::Clip;
use super::kind::{Compared, Kind};
use super::merging::{Merge, Role};
use crate::policy::choices::Mode;
use crate::policy::error::{Error, NoteKind};
use crate::policy::listing::Listing;
use crate::policy::origin::Sourced;
use crate::policy::values::{At, word};
use crate::rule::Anchors;

/// The mode that a session starts in. Any layer may choose a stricter one, and a request one that is allowed.
pub struct InitialMode;

impl Kind for InitialMode {
    type Written = Option<At<Mode>>;
    type Held = Sourced<Mode>;

    fn initial(&self, _: &Anchors) -> Self::Held {
        Sourced::by_default(Mode::Default)
    }

    fn add_group(&self, ceiling: &mut Self::Written, group: Self::Written) {
        if group.is_some() {
            *ceiling = group;
        }
    }

    fn diff(&self, found: &mut Widenings, key: &str, old: Compared<'_, Self::Held>, new: Compared<'_, Self::Held>) {
        if !new.own.value.is_within(old.own.value) {
            found.replaced(key, word(&old.own.value), word(&new.own.value));
        }
    }

    fn show(&self, listing: &mut Listing, key: &str, held: &Self::Held) {
        listing.value(key, &held.value, &held.origin);
    }
}

impl InitialMode {
    pub fn merge(
        &self,
        merge: &mut Merge<'_>,
        key: &str,
        held: &mut Sourced<Mode>,
        written: &Option<At<Mode>>,
        allowed_modes: &mut Sourced<Vec<Mode>>,
        allow_bypass: &mut Sourced<bool>,
    ) -> Result<(), Error> {
        let Some(written) = written else { return Ok(()) };
        let asked = merge.read.sourced(written);
        let name = word(&asked.value);
        let listed = allowed_modes.value.contains(&asked.value);
        match merge.role {
            Role::Base => *held = asked,
            _ if asked.value == held.value => held.origin = asked.origin,
            role if asked.value.is_within(held.value) => {
                if role == Role::Ceiling {
                    merge.note_clipped(key, &word(&held.value), &held.origin, &asked.origin);
                } else if !listed {
                    allowed_modes.value.push(asked.value);
                }
                *held = asked;
            }
            Role::Ceiling => {}
            Role::Untrusted => merge.refuse(key, &name, asked.origin),
            _ if !listed => {
                let message = format!("{key}: {name}, which `allowed_modes` at {} lacks", allowed_modes.origin);
                merge.note(NoteKind::Dropped, asked.origin, message);
            }
            _ if asked.value == Mode::BypassPermissions && !allow_bypass.value => {
                let message = format!("{key}: {name}, which needs `allow_bypass` (allowDangerouslySkipPermissions)");
                merge.note(NoteKind::Dropped, asked.origin, message);
            }
            _ => *held = asked,
        }
        Ok(())
    }

    /// The merge has taken the ceiling's mode, if that is stricter.
    pub fn clip(
        &self,
        _: &mut Clip<'_>,
        _: &str,
        _: &mut Sourced<Mode>,
        _: &Option<At<Mode>>,
        _: &mut Sourced<Vec<Mode>>,
        _: &mut Sourced<bool>,
    ) -> Result<(), Error> {
        Ok(())
    }
}
