//! Levels: keys whose values are ordered from the strictest to the loosest.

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

/// The policy's own layers choose it, and any other may lower it.
pub struct Level<T> {
    pub of: PhantomData<T>,
    pub default: T,
}

impl<T: Copy + Ord + Serialize> Kind for Level<T> {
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
        if new.own.value > old.own.value {
            found.replaced(key, word(&old.own.value), word(&new.own.value));
        }
    }

    fn show(&self, listing: &mut Listing, key: &str, held: &Self::Held) {
        listing.value(key, &held.value, &held.origin);
    }
}

impl<T: Copy + Ord + Serialize> Independent for Level<T> {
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
            Role::Ceiling if asked.value < held.value => {
                merge.note_clipped(key, &word(&held.value), &held.origin, &asked.origin);
                *held = asked;
            }
            _ if asked.value < held.value => *held = asked,
            role if role == Role::Ceiling || asked.value == held.value => {}
            _ => merge.refuse(key, &word(&asked.value), asked.origin),
        }
        Ok(())
    }

    /// The merge has taken the ceiling's value, if that is lower.
    fn clip(&self, _: &mut Clip<'_>, _: &str, _: &mut Self::Held, _: &Self::Written) -> Result<(), Error> {
        Ok(())
    }
}
