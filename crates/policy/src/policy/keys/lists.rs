//! Grants and denials: the lists that layers add to.

use std::marker::PhantomData;

use super::changes::Widenings;
use super::clipping::Clip;
use super::kind::{Compared, Independent, Kind};
use super::list_types::ListType;
use super::merging::Merge;
use crate::policy::error::Error;
use crate::policy::items::remove_repeats;
use crate::policy::listing::{Listing, inline};
use crate::policy::values::List;
use crate::rule::Anchors;

/// A list that permits. Only a layer that may grant adds to it, and a ceiling that has the key bounds it.
pub struct Grant<T> {
    pub of: PhantomData<T>,
}

impl<T: ListType> Kind for Grant<T> {
    type Written = List<T::Written>;
    type Held = Vec<T::Item>;

    fn initial(&self, _: &Anchors) -> Self::Held {
        Vec::new()
    }

    fn add_group(&self, ceiling: &mut Self::Written, group: Self::Written) {
        widen(ceiling, group);
    }

    fn diff(&self, found: &mut Widenings, key: &str, old: Compared<'_, Self::Held>, new: Compared<'_, Self::Held>) {
        found.added(key, &old.with_implied(), new.own);
    }

    fn show(&self, listing: &mut Listing, key: &str, held: &Self::Held) {
        listing.list(key, held, |item| inline(&T::shown(item)));
    }

    fn anchor(&self, written: &mut Self::Written, anchors: &Anchors) {
        anchor::<T>(written, anchors);
    }

    fn remove_repeats(&self, held: &mut Self::Held) {
        remove_repeats(held);
    }
}

impl<T: ListType> Independent for Grant<T> {
    fn merge(
        &self,
        merge: &mut Merge<'_>,
        key: &str,
        held: &mut Self::Held,
        written: &Self::Written,
    ) -> Result<(), Error> {
        let asked = T::read(merge.read, written)?;
        merge.grant(key, held, asked);
        Ok(())
    }

    fn clip(
        &self,
        clip: &mut Clip<'_>,
        key: &str,
        held: &mut Self::Held,
        ceiling: &Self::Written,
    ) -> Result<(), Error> {
        if !held.is_empty() {
            let bound = if ceiling.is_some() { Some(T::read(clip.read, ceiling)?) } else { None };
            T::clip(clip, key, held, bound.as_deref());
        }
        Ok(())
    }
}

/// A list that forbids. Every layer adds to it, and none takes from it.
pub struct Denial<T> {
    pub of: PhantomData<T>,
}

impl<T: ListType> Kind for Denial<T> {
    type Written = List<T::Written>;
    type Held = Vec<T::Item>;

    fn initial(&self, _: &Anchors) -> Self::Held {
        Vec::new()
    }

    fn add_group(&self, ceiling: &mut Self::Written, mut group: Self::Written) {
        T::detach(&mut group);
        append(ceiling, group);
    }

    fn diff(&self, found: &mut Widenings, key: &str, old: Compared<'_, Self::Held>, new: Compared<'_, Self::Held>) {
        found.removed(key, old.own, &new.with_implied(), T::covers);
    }

    fn denials(&self, written: &Self::Written) -> Self::Written {
        written.clone()
    }

    fn show(&self, listing: &mut Listing, key: &str, held: &Self::Held) {
        listing.list(key, held, |item| inline(&T::shown(item)));
    }

    fn anchor(&self, written: &mut Self::Written, anchors: &Anchors) {
        anchor::<T>(written, anchors);
    }

    fn remove_repeats(&self, held: &mut Self::Held) {
        remove_repeats(held);
    }
}

impl<T: ListType> Independent for Denial<T> {
    fn merge(
        &self,
        merge: &mut Merge<'_>,
        _: &str,
        held: &mut Self::Held,
        written: &Self::Written,
    ) -> Result<(), Error> {
        held.extend(T::read(merge.read, written)?);
        Ok(())
    }

    /// The merge has added the ceiling's denials.
    fn clip(&self, _: &mut Clip<'_>, _: &str, _: &mut Self::Held, _: &Self::Written) -> Result<(), Error> {
        Ok(())
    }
}

/// Adds to a ceiling's bound. Where the ceiling sets none, there is nothing to add to.
pub fn widen<T>(bound: &mut List<T>, more: List<T>) {
    if let Some(bound) = bound {
        bound.extend(more.into_iter().flatten());
    }
}

pub fn append<T>(denials: &mut List<T>, more: List<T>) {
    denials.get_or_insert_default().extend(more.into_iter().flatten());
}

pub fn anchor<T: ListType>(list: &mut List<T::Written>, anchors: &Anchors) {
    for entry in list.iter_mut().flatten() {
        T::anchor(&mut entry.value, anchors);
    }
}
