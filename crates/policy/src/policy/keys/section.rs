//! Makes a section's two structs from its rows in the table, and runs each step over all of its keys.

use super::changes::Widenings;
use super::clipping::Clip;
use super::merging::Merge;
use crate::policy::error::Error;
use crate::policy::listing::Listing;
use crate::rule::Anchors;

type Outcome = Result<(), Error>;

/// One row of the table: its kind's methods, bound to the key's fields.
pub struct Key<Written, Held> {
    pub name: &'static str,
    pub merge: fn(&mut Merge<'_>, &str, &mut Held, &Written) -> Outcome,
    pub clip: fn(&mut Clip<'_>, &str, &mut Held, &Written) -> Outcome,
    pub diff: fn(&mut Widenings, &str, &Held, &Held),
    pub show: fn(&mut Listing, &str, &Held),
    pub add_group: fn(&mut Written, &Written),
    pub copy_denials: fn(&mut Written, &Written),
    pub anchor: fn(&mut Written, &Anchors),
    pub remove_repeats: fn(&mut Held),
    #[cfg(test)]
    pub laws: super::laws::KeyLaws<Written, Held>,
}

/// The order in which each step takes a section's keys. `..` stands for every key that is not named, as declared.
///
/// It decides the order of notes and of printed lines. That of `show` is part of every stored digest.
pub struct Order {
    pub merge: &'static str,
    pub clip: &'static str,
    pub diff: &'static str,
    pub show: &'static str,
}

impl Order {
    pub const DECLARED: Self = Self { merge: "..", clip: "..", diff: "..", show: ".." };
}

/// A section of a policy file, such as `[network]`. Its `table` is the name that messages give it.
pub trait Section: Default + 'static {
    /// The same section of the effective policy.
    type Held: 'static;
    const KEYS: &'static [Key<Self, Self::Held>];
    const ORDER: Order;

    fn merge_into(&self, held: &mut Self::Held, table: &str, merge: &mut Merge<'_>) -> Outcome {
        for key in sorted(Self::KEYS, Self::ORDER.merge) {
            (key.merge)(merge, &format!("{table}.{}", key.name), held, self)?;
        }
        Ok(())
    }

    /// Clips `held` to this section of a ceiling.
    fn clip(&self, held: &mut Self::Held, table: &str, clip: &mut Clip<'_>) -> Outcome {
        for key in sorted(Self::KEYS, Self::ORDER.clip) {
            (key.clip)(clip, &format!("{table}.{}", key.name), held, self)?;
        }
        Ok(())
    }

    fn diff(old: &Self::Held, new: &Self::Held, table: &str, found: &mut Widenings) {
        for key in sorted(Self::KEYS, Self::ORDER.diff) {
            (key.diff)(found, &format!("{table}.{}", key.name), old, new);
        }
    }

    /// Writes each key with `prefix` before its name.
    fn show(held: &Self::Held, prefix: &str, listing: &mut Listing) {
        for key in sorted(Self::KEYS, Self::ORDER.show) {
            (key.show)(listing, &format!("{prefix}{}", key.name), held);
        }
    }

    /// Adds a group's section to this one of a ceiling.
    fn add_group(&mut self, group: &Self) {
        for key in Self::KEYS {
            (key.add_group)(self, group);
        }
    }

    /// The same section with nothing but its denials.
    fn denials(&self) -> Self {
        let mut denials = Self::default();
        for key in Self::KEYS {
            (key.copy_denials)(&mut denials, self);
        }
        denials
    }

    /// Makes its paths absolute.
    fn anchor_at(&mut self, anchors: &Anchors) {
        for key in Self::KEYS {
            (key.anchor)(self, anchors);
        }
    }

    fn remove_repeats(held: &mut Self::Held) {
        for key in Self::KEYS {
            (key.remove_repeats)(held);
        }
    }
}

/// Every one of `keys`, whatever `order` names or leaves out.
fn sorted<'a, Written, Held>(keys: &'a [Key<Written, Held>], order: &str) -> Vec<&'a Key<Written, Held>> {
    let names: Vec<_> = order.split_ascii_whitespace().collect();
    let position = |wanted: &str| names.iter().position(|name| *name == wanted);
    let mut sorted: Vec<_> = keys.iter().collect();
    sorted.sort_by_cached_key(|key| position(key.name).or_else(|| position("..")));
    sorted
}

/// Declares the struct that a file's section is read into, and makes it a [`Section`] that is merged into `$held`.
macro_rules! written_section {
    (
        $(#[$about:meta])* $written:ident => $held:ident {$(
            $(#[$doc:meta])*
            $field:ident $(as $name:literal)?: $kind:ident $(<$of:ident>)? $({ $($setting:ident: $value:expr),* })?
            $(implied_by($($implying:ident),*))? $(with($($related:ident),*))?;
        )*}
        order: $order:expr
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $written {$(
            $(#[$doc])*
            $(#[serde(rename = $name)])?
            pub $field: <$kind $(<$of>)? as Kind>::Written,
        )*}

        impl Section for $written {
            type Held = $held;
            const ORDER: Order = $order;
            const KEYS: &'static [Key<Self, $held>] = &[$({
                const KIND: $kind $(<$of>)? = $kind { $(of: PhantomData::<$of>,)? $($($setting: $value,)*)? };
                Key::<$written, $held> {
                    name: [$($name,)? stringify!($field)][0],
                    merge: |merge, key, held, written| {
                        KIND.merge(merge, key, &mut held.$field, &written.$field $($(, &mut held.$related)*)?)
                    },
                    clip: |clip, key, held, ceiling| {
                        KIND.clip(clip, key, &mut held.$field, &ceiling.$field $($(, &mut held.$related)*)?)
                    },
                    diff: |found, key, old, new| KIND.diff(
                        found,
                        key,
                        Compared { own: &old.$field, implying: &[$($(&old.$implying),*)?] },
                        Compared { own: &new.$field, implying: &[$($(&new.$implying),*)?] },
                    ),
                    show: |listing, key, held| KIND.show(listing, key, &held.$field),
                    add_group: |ceiling, group| KIND.add_group(&mut ceiling.$field, group.$field.clone()),
                    copy_denials: |to, from| to.$field = KIND.denials(&from.$field),
                    anchor: |written, anchors| KIND.anchor(&mut written.$field, anchors),
                    remove_repeats: |held| KIND.remove_repeats(&mut held.$field),
                    #[cfg(test)]
                    laws: KeyLaws::<$written, $held> {
                        samples: || KIND.samples(),
                        obeys: |read, held, ceiling| KIND.obeys(read, &held.$field, &ceiling.$field),
                        is_no_wider: |before, after| KIND.is_no_wider(&before.$field, &after.$field),
                    },
                }
            }),*];
        }
    };
}

/// Declares the effective policy's struct for the same rows. The fields under `state` are not keys.
macro_rules! held_section {
    (
        $(#[$about:meta])* $held:ident {$(
            $(#[$doc:meta])*
            $field:ident $(as $name:literal)?: $kind:ident $(<$of:ident>)? $({ $($setting:ident: $value:expr),* })?
            $(implied_by($($implying:ident),*))? $(with($($related:ident),*))?;
        )*}
        state { $($state:ident: $state_type:ty),* }
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug)]
        pub struct $held {
            $($(#[$doc])* pub $field: <$kind $(<$of>)? as Kind>::Held,)*
            $(pub $state: $state_type,)*
        }

        impl $held {
            /// What an empty file gives.
            pub(in crate::policy) fn initial(anchors: &Anchors) -> Self {
                Self {
                    $($field: $kind { $(of: PhantomData::<$of>,)? $($($setting: $value,)*)? }.initial(anchors),)*
                    $($state: Default::default(),)*
                }
            }
        }
    };
}

/// Declares both structs of a section.
macro_rules! section {
    (
        $(#[$written_about:meta])* $written:ident => $(#[$held_about:meta])* $held:ident { $($rows:tt)* }
        $(state { $($state:tt)* })?
        order: $order:expr
    ) => {
        written_section! { $(#[$written_about])* $written => $held { $($rows)* } order: $order }
        held_section! { $(#[$held_about])* $held { $($rows)* } state { $($($state)*)? } }
    };
}

pub(super) use {held_section, section, written_section};
