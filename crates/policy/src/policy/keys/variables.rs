//! Variables with fixed values.

use std::collections::BTreeMap;

use super::changes::{Edit, Widenings};
use super::clipping::Clip;
use super::kind::{Compared, Independent, Kind};
use super::merging::{Merge, Role};
use crate::policy::error::Error;
use crate::policy::items::some_of;
use crate::policy::listing::{self, Listing};
use crate::policy::origin::Sourced;
use crate::policy::values::{At, variable_name};
use crate::rule::Anchors;

/// A table of names and values. A layer that may grant sets them, and so does a ceiling. The later value wins.
pub struct FixedValues;

impl Kind for FixedValues {
    type Written = BTreeMap<String, At<String>>;
    type Held = BTreeMap<String, Sourced<String>>;

    fn initial(&self, _: &Anchors) -> Self::Held {
        BTreeMap::new()
    }

    fn add_group(&self, ceiling: &mut Self::Written, group: Self::Written) {
        ceiling.extend(group);
    }

    fn diff(&self, found: &mut Widenings, key: &str, old: Compared<'_, Self::Held>, new: Compared<'_, Self::Held>) {
        for (name, text) in new.own {
            if old.own.get(name).is_none_or(|old| old.value != text.value) {
                found.push(key, Edit::Adds(format!("a value for {name}")));
            }
        }
    }

    fn show(&self, listing: &mut Listing, key: &str, held: &Self::Held) {
        for (name, text) in held {
            listing.value(&format!("{key}.{}", listing::key(name)), &listing::shown(name, &text.value), &text.origin);
        }
    }
}

impl Independent for FixedValues {
    fn merge(
        &self,
        merge: &mut Merge<'_>,
        key: &str,
        held: &mut Self::Held,
        written: &Self::Written,
    ) -> Result<(), Error> {
        let read = merge.read;
        for (name, at) in written {
            variable_name(name).map_err(|cause| read.error(at, cause))?;
            if at.value.contains('\0') {
                return Err(read.error(at, "a variable cannot hold a NUL character").remedy("remove it"));
            }
        }
        if merge.role.may_grant() || merge.role == Role::Ceiling {
            held.extend(written.iter().map(|(name, at)| (name.clone(), read.sourced(at))));
        } else if let Some(first) = written.values().next() {
            let names: Vec<_> = written.keys().cloned().collect();
            merge.refuse(key, &some_of(&names), read.origin(first));
        }
        Ok(())
    }

    /// The merge has set the ceiling's values. A ceiling keeps other names out with `env.deny`.
    fn clip(&self, _: &mut Clip<'_>, _: &str, _: &mut Self::Held, _: &Self::Written) -> Result<(), Error> {
        Ok(())
    }
}
