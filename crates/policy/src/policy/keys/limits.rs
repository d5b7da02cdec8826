//! Limits: amounts of which the lowest wins.

use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::time::Duration;

use serde::Serialize;

use super::changes::Widenings;
use super::clipping::Clip;
use super::kind::{Compared, Independent, Kind};
use super::merging::{Merge, Role};
use crate::policy::error::{Error, NoteKind};
use crate::policy::listing::Listing;
use crate::policy::origin::Sourced;
use crate::policy::values::{At, Budget, CpuShare, Size, Span, word};
use crate::rule::Anchors;

/// An amount that only the policy's own layers can raise. Until a layer sets it, there is no limit.
pub struct Limit<T> {
    pub of: PhantomData<T>,
}

impl<T: Quantity> Kind for Limit<T> {
    type Written = Option<At<T>>;
    type Held = Option<Sourced<T::Amount>>;

    fn initial(&self, _: &Anchors) -> Self::Held {
        None
    }

    fn add_group(&self, ceiling: &mut Self::Written, group: Self::Written) {
        if group.is_some() {
            *ceiling = group;
        }
    }

    fn diff(&self, found: &mut Widenings, key: &str, old: Compared<'_, Self::Held>, new: Compared<'_, Self::Held>) {
        let shown = |limit: &Sourced<T::Amount>| word(&T::shown(limit.value));
        match (old.own, new.own) {
            (Some(old), Some(new)) if new.value > old.value => found.replaced(key, shown(old), shown(new)),
            (Some(old), None) => found.replaced(key, shown(old), "no limit".to_owned()),
            _ => {}
        }
    }

    fn show(&self, listing: &mut Listing, key: &str, held: &Self::Held) {
        if let Some(held) = held {
            listing.value(key, &T::shown(held.value), &held.origin);
        }
    }
}

impl<T: Quantity> Independent for Limit<T> {
    fn merge(
        &self,
        merge: &mut Merge<'_>,
        key: &str,
        held: &mut Self::Held,
        written: &Self::Written,
    ) -> Result<(), Error> {
        let Some(written) = written else { return Ok(()) };
        let asked = Sourced { value: written.value.amount(), origin: merge.read.origin(written) };
        if merge.role != Role::Base
            && let Some(held) = held
        {
            if asked.value > held.value && merge.role != Role::Ceiling {
                let message =
                    format!("{key}: {}, because the lower limit at {} wins", word(&written.value), held.origin);
                merge.note(NoteKind::Dropped, asked.origin.clone(), message);
            }
            if asked.value >= held.value {
                return Ok(());
            }
            if merge.role == Role::Ceiling {
                merge.note_clipped(key, &format!("all above {}", word(&written.value)), &held.origin, &asked.origin);
            }
        }
        *held = Some(asked);
        Ok(())
    }

    /// The merge has lowered it to the ceiling's.
    fn clip(&self, _: &mut Clip<'_>, _: &str, _: &mut Self::Held, _: &Self::Written) -> Result<(), Error> {
        Ok(())
    }
}

/// A limit as a file writes it.
pub trait Quantity: Copy + Serialize {
    /// The same limit in the effective policy.
    type Amount: Copy + PartialOrd;

    fn amount(self) -> Self::Amount;
    fn shown(amount: Self::Amount) -> impl Serialize;
}

impl Quantity for NonZeroU64 {
    type Amount = u64;

    fn amount(self) -> u64 {
        self.get()
    }

    fn shown(amount: u64) -> impl Serialize {
        amount
    }
}

impl Quantity for Size {
    type Amount = u64;

    fn amount(self) -> u64 {
        self.0
    }

    fn shown(amount: u64) -> impl Serialize {
        Self(amount)
    }
}

impl Quantity for CpuShare {
    type Amount = u32;

    fn amount(self) -> u32 {
        self.0
    }

    fn shown(amount: u32) -> impl Serialize {
        Self(amount)
    }
}

impl Quantity for Span {
    type Amount = Duration;

    fn amount(self) -> Duration {
        self.0
    }

    fn shown(amount: Duration) -> impl Serialize {
        Self(amount)
    }
}

impl Quantity for Budget {
    type Amount = f64;

    fn amount(self) -> f64 {
        self.0
    }

    fn shown(amount: f64) -> impl Serialize {
        amount
    }
}
