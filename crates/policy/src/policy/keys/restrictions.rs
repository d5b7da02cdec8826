//! Restrictions: lists of all that is permitted, which a later layer can only shorten.

use std::marker::PhantomData;

use serde::Serialize;

use super::changes::{Edit, Widenings};
use super::clipping::Clip;
use super::kind::{Compared, Independent, Kind};
use super::merging::{Merge, Role};
use crate::policy::error::{Error, NoteKind};
use crate::policy::index::within;
use crate::policy::items::{Value, some_of};
use crate::policy::listing::Listing;
use crate::policy::origin::Sourced;
use crate::policy::values::At;
use crate::rule::Anchors;

/// A choice among a few words.
pub struct Restriction<T: 'static> {
    pub of: PhantomData<T>,
    pub default: &'static [T],
}

impl<T: Value + Serialize> Kind for Restriction<T> {
    type Written = Option<At<Vec<T>>>;
    type Held = Sourced<Vec<T>>;

    fn initial(&self, _: &Anchors) -> Self::Held {
        Sourced::by_default(self.default.to_vec())
    }

    fn add_group(&self, ceiling: &mut Self::Written, group: Self::Written) {
        relax(ceiling, group);
    }

    fn diff(&self, found: &mut Widenings, key: &str, old: Compared<'_, Self::Held>, new: Compared<'_, Self::Held>) {
        record_additions(found, key, &old.own.value, &new.own.value);
    }

    fn show(&self, listing: &mut Listing, key: &str, held: &Self::Held) {
        listing.value(key, &held.value, &held.origin);
    }
}

impl<T: Value + Serialize> Independent for Restriction<T> {
    fn merge(
        &self,
        merge: &mut Merge<'_>,
        key: &str,
        held: &mut Self::Held,
        written: &Self::Written,
    ) -> Result<(), Error> {
        if let Some(written) = written {
            let asked = merge.read.sourced(written);
            restrict(merge, key, held, asked);
        }
        Ok(())
    }

    /// The merge has intersected it with the ceiling's.
    fn clip(&self, _: &mut Clip<'_>, _: &str, _: &mut Self::Held, _: &Self::Written) -> Result<(), Error> {
        Ok(())
    }
}

/// Names, in which `*` stands for any text. Until a layer lists some, any name is permitted.
pub struct NameRestriction {
    /// Turns a name into the one that it is held by.
    pub spelling: fn(&str) -> &str,
}

pub fn as_written(name: &str) -> &str {
    name
}

impl Kind for NameRestriction {
    type Written = Option<At<Vec<String>>>;
    type Held = Option<Sourced<Vec<String>>>;

    fn initial(&self, _: &Anchors) -> Self::Held {
        None
    }

    fn add_group(&self, ceiling: &mut Self::Written, group: Self::Written) {
        relax(ceiling, group);
    }

    fn diff(&self, found: &mut Widenings, key: &str, old: Compared<'_, Self::Held>, new: Compared<'_, Self::Held>) {
        match (old.own, new.own) {
            (Some(old), Some(new)) => record_additions(found, key, &old.value, &new.value),
            (Some(old), None) => found.replaced(key, format!("[{}]", old.value.join(", ")), "any".to_owned()),
            (None, _) => {}
        }
    }

    fn show(&self, listing: &mut Listing, key: &str, held: &Self::Held) {
        if let Some(held) = held {
            listing.value(key, &held.value, &held.origin);
        }
    }
}

impl Independent for NameRestriction {
    fn merge(
        &self,
        merge: &mut Merge<'_>,
        key: &str,
        held: &mut Self::Held,
        written: &Self::Written,
    ) -> Result<(), Error> {
        let Some(written) = written else { return Ok(()) };
        let names = written.value.iter().map(|name| (self.spelling)(name).to_owned()).collect();
        let asked = Sourced { value: names, origin: merge.read.origin(written) };
        match held {
            Some(held) => restrict(merge, key, held, asked),
            None => *held = Some(asked),
        }
        Ok(())
    }

    /// The merge has intersected it with the ceiling's.
    fn clip(&self, _: &mut Clip<'_>, _: &str, _: &mut Self::Held, _: &Self::Written) -> Result<(), Error> {
        Ok(())
    }
}

/// Replaces `held` for one of the policy's own layers, and intersects it with `asked` for any other.
pub fn restrict<T: Value>(merge: &mut Merge<'_>, key: &str, held: &mut Sourced<Vec<T>>, asked: Sourced<Vec<T>>) {
    if merge.role == Role::Base {
        *held = asked;
        return;
    }
    let split = |list: &[T], bound: &[T]| -> (Vec<T>, Vec<T>) {
        list.iter().cloned().partition(within(bound, T::words, T::includes))
    };
    let labels = |list: &[T]| some_of(&list.iter().map(Value::label).collect::<Vec<_>>());
    let (mut kept, lost) = split(&held.value, &asked.value);
    let (narrower, refused) = split(&asked.value, &held.value);
    if merge.role == Role::Ceiling && !lost.is_empty() {
        merge.note_clipped(key, &labels(&lost), &held.origin, &asked.origin);
    } else if merge.role != Role::Ceiling && !refused.is_empty() {
        let message = format!("{key}: {}, which {} does not list", labels(&refused), held.origin);
        merge.note(NoteKind::Dropped, asked.origin.clone(), message);
    }
    if !lost.is_empty() {
        kept.extend(split(&narrower, &kept).1);
        *held = Sourced { value: kept, origin: asked.origin };
    }
}

/// Adds to a ceiling's list. Where the ceiling has none, there is nothing to add to.
fn relax<T>(bound: &mut Option<At<Vec<T>>>, more: Option<At<Vec<T>>>) {
    if let (Some(bound), Some(more)) = (bound, more) {
        bound.value.extend(more.value);
    }
}

fn record_additions<T: Value>(found: &mut Widenings, key: &str, old: &[T], new: &[T]) {
    let was_permitted = within(old, T::words, T::includes);
    for added in new.iter().filter(|item| !was_permitted(item)) {
        found.push(key, Edit::Adds(added.label()));
    }
}
