//! Switches: keys with a strict value and a loose one.

use std::marker::PhantomData;

use serde::Serialize;

use super::changes::Widenings;
use super::clipping::Clip;
use super::kind::{Compared, Independent, Kind};
use super::merging::{Merge, Role};
use crate::policy::error::Error;
use crate::policy::listing::Listing;
use crate::policy::origin::Sourced;
use crate::policy::values::{At, word};
use crate::rule::Anchors;

/// A key with two values. Any layer may choose the strict one, and a ceiling that does so has the last word.
pub struct Switch<T> {
    pub of: PhantomData<T>,
    pub default: T,
    pub strict: T,
    pub loosened_by: LoosenedBy,
}

/// Who may choose a switch's loose value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LoosenedBy {
    /// The policy's own layers only.
    Policy,
    /// A request too, as it may for the switches that the SDK has.
    Requests,
}

impl<T: Copy + PartialEq + Serialize> Kind for Switch<T> {
    type Written = Option<At<T>>;
    type Held = Sourced<T>;

    fn initial(&self, _: &Anchors) -> Self::Held {
        Sourced::by_default(self.default)
    }

    fn add_group(&self, ceiling: &mut Self::Written, group: Self::Written) {
        if group.is_some() {
            *ceiling = group;
        }
    }

    fn diff(&self, found: &mut Widenings, key: &str, old: Compared<'_, Self::Held>, new: Compared<'_, Self::Held>) {
        if old.own.value == self.strict && new.own.value != self.strict {
            found.replaced(key, word(&old.own.value), word(&new.own.value));
        }
    }

    fn show(&self, listing: &mut Listing, key: &str, held: &Self::Held) {
        listing.value(key, &held.value, &held.origin);
    }
}

impl<T: Copy + PartialEq + Serialize> Independent for Switch<T> {
    fn merge(
        &self,
        merge: &mut Merge<'_>,
        key: &str,
        held: &mut Self::Held,
        written: &Self::Written,
    ) -> Result<(), Error> {
        let Some(written) = written else { return Ok(()) };
        let asked = merge.read.sourced(written);
        match merge.role {
            Role::Base => *held = asked,
            _ if asked.value == held.value => {}
            Role::Ceiling if asked.value == self.strict => {
                // Every launch would say so, of a ceiling that does not name the key.
                if written.span.is_some() || key != "permissions.debuggers" {
                    merge.note_clipped(key, &word(&held.value), &held.origin, &asked.origin);
                }
                *held = asked;
            }
            Role::Ceiling => {}
            Role::Request if self.loosened_by == LoosenedBy::Requests => *held = asked,
            _ if asked.value == self.strict => *held = asked,
            _ => merge.refuse(key, &word(&asked.value), asked.origin),
        }
        Ok(())
    }

    /// The merge has taken the ceiling's value, if that is the strict one.
    fn clip(&self, _: &mut Clip<'_>, _: &str, _: &mut Self::Held, _: &Self::Written) -> Result<(), Error> {
        Ok(())
    }
}
