//! What a kind of key must say about itself.

use super::changes::Widenings;
use super::clipping::Clip;
use super::merging::Merge;
use crate::policy::error::Error;
use crate::policy::listing::Listing;
use crate::rule::Anchors;

/// A kind of key: a row of the merge table in `docs/policy.md`.
pub trait Kind {
    /// The key's type in a file. Its default is the key left out.
    type Written: Clone + Default;
    /// The key's type in the effective policy.
    type Held;

    /// The value where no layer has the key.
    fn initial(&self, anchors: &Anchors) -> Self::Held;

    /// Adds what a ceiling's `[group.NAME]` says to what the ceiling says.
    fn add_group(&self, ceiling: &mut Self::Written, group: Self::Written);

    /// Records each way in which `new` may permit more than `old`.
    fn diff(&self, found: &mut Widenings, key: &str, old: Compared<'_, Self::Held>, new: Compared<'_, Self::Held>);

    fn show(&self, listing: &mut Listing, key: &str, held: &Self::Held);

    /// The part that counts whoever wrote it, and whenever.
    fn denials(&self, _written: &Self::Written) -> Self::Written {
        Self::Written::default()
    }

    /// Makes its paths absolute.
    fn anchor(&self, _written: &mut Self::Written, _anchors: &Anchors) {}

    fn remove_repeats(&self, _held: &mut Self::Held) {}
}

/// A kind that is merged and clipped without a look at other keys.
///
/// Any other kind has methods of these two names itself, which also take the fields that its row lists in `with(…)`.
pub trait Independent: Kind {
    /// Applies one layer's value, as far as that layer's role permits. A ceiling is merged too, last.
    fn merge(
        &self,
        merge: &mut Merge<'_>,
        key: &str,
        held: &mut Self::Held,
        written: &Self::Written,
    ) -> Result<(), Error>;

    /// Takes away what still exceeds the ceiling once every layer is merged and rules have implied their grants.
    fn clip(&self, clip: &mut Clip<'_>, key: &str, held: &mut Self::Held, ceiling: &Self::Written)
    -> Result<(), Error>;
}

/// A key's value in one of two policies that are compared.
pub struct Compared<'a, T> {
    pub own: &'a T,
    /// The values of the keys that its row lists in `implied_by(…)`.
    pub implying: &'a [&'a T],
}

impl<T: Clone> Compared<'_, Vec<T>> {
    /// The key's own entries, and those that imply one.
    pub fn with_implied(&self) -> Vec<T> {
        self.own.iter().chain(self.implying.iter().copied().flatten()).cloned().collect()
    }
}
