//! What the property tests need of each kind of key: values to try, and what it means to stay within another.
//!
//! The checks here compare entry by entry, and call nothing that merges, clips or makes a diff.

use std::num::NonZeroU64;

use serde::Serialize;

use super::kind::Kind;
use super::levels::Level;
use super::limits::{Limit, Quantity};
use super::list_types::*;
use super::lists::{Denial, Grant};
use super::mode::InitialMode;
use super::protected::{Protect, Unprotect};
use super::restrictions::{NameRestriction, Restriction};
use super::switches::Switch;
use super::variables::FixedValues;
use crate::policy::choices::*;
use crate::policy::items::{Item, Reader, Value};
use crate::policy::values::{Budget, CpuShare, Size, Span};

/// Values as TOML writes them.
pub type Words = &'static [&'static str];

/// What a random file may give a key.
#[derive(Clone, Copy)]
pub enum Samples {
    ListOf(Words),
    OneOf(Words),
    /// One of these, which a ceiling would set rather than bound.
    Definitions(Words),
}

/// [`Laws`], bound to one key's fields.
pub struct KeyLaws<Written, Held> {
    pub samples: fn() -> Samples,
    pub obeys: fn(Reader<'_>, &Held, &Written) -> bool,
    pub is_no_wider: fn(&Held, &Held) -> bool,
}

pub trait Laws: Kind {
    fn samples(&self) -> Samples;
    /// Whether `held` is within what a ceiling wrote for the same key.
    fn obeys(&self, read: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool;
    /// Whether `after` permits nothing that `before` does not.
    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool;
}

pub trait Sampled {
    const SAMPLES: Words;
}

macro_rules! samples {
    ($($($name:ty),+ => $samples:expr;)*) => {$($(
        impl Sampled for $name {
            const SAMPLES: Words = $samples;
        }
    )+)*};
}

samples! {
    AllowRules, AskRules, DenyRules => &[
        "'Bash'", "'Bash(git *)'", "'Bash(git log *)'", "'Read(//d/**)'", "'Edit(//d/a)'", "'WebFetch(domain:*.a.test)'",
        "'mcp__s'",
    ];
    Paths => &["'/d'", "'/d/a'", "'/d/b'", "'~/e'", "'./f'", "'/'"];
    Patterns => &["'/d'", "'/d/a'", "'~/e'", "'./f'", "'/'", "'**/.envrc'", "'./'"];
    Hosts => &["'*'", "'*.a.test'", "'x.a.test'", "'x.a.test:443'", "'b.test'", "'10.0.0.5'", "'10.0.0.0/24'"];
    Requests => &["'*.a.test'", "'POST x.a.test/a/*'", "'WRITE x.a.test/**'", "'GET b.test/a'", "'PUT 10.0.0.5/a'"];
    Branches => &["'main'", "'release/*'"];
    Lending => &["'deny'", "'ask'", "'allow'"];
    Ports => &["1", "2", "'2-3'"];
    Variables => &["'*'", "'A*'", "'AB'", "'C'"];
    Toolchains => &["'git'", "'rust'"];
    Mode => &["'plan'", "'dontAsk'", "'default'", "'acceptEdits'", "'auto'", "'bypassPermissions'"];
    Approver => &["'client'", "'bus'"];
    SettingSource => &["'user'", "'local'"];
    bool => &["true", "false"];
    WorkspaceView => &["'live'", "'overlay'"];
    HomeKind => &["'persistent'", "'ephemeral'"];
    NewProtected => &["'report'", "'quarantine'"];
    Unlisted => &["'ask'", "'deny'"];
    NonZeroU64, Budget => &["1", "5", "9"];
    Size => &["'1M'", "'1G'"];
    CpuShare => &["'50%'", "'200%'"];
    Span => &["'1s'", "'1h'"];
}

pub const NAMES: Words = Variables::SAMPLES;

fn all_included<T: Item>(items: &[T], bound: &[T]) -> bool {
    items.iter().all(|item| bound.iter().any(|wider| wider.includes(item)))
}

fn all_present<T: Item>(items: &[T], among: &[T]) -> bool {
    items.iter().all(|item| among.iter().any(|other| other.label() == item.label()))
}

impl<T: ListType + Sampled> Laws for Grant<T> {
    fn samples(&self) -> Samples {
        Samples::ListOf(T::SAMPLES)
    }

    fn obeys(&self, read: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool {
        ceiling.is_none() || all_included(held, &T::read(read, ceiling).unwrap())
    }

    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool {
        all_included(after, before)
    }
}

impl<T: ListType + Sampled> Laws for Denial<T> {
    fn samples(&self) -> Samples {
        Samples::ListOf(T::SAMPLES)
    }

    fn obeys(&self, read: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool {
        all_present(&T::read(read, ceiling).unwrap(), held)
    }

    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool {
        all_present(before, after)
    }
}

impl Laws for Protect {
    fn samples(&self) -> Samples {
        Samples::ListOf(Patterns::SAMPLES)
    }

    fn obeys(&self, read: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool {
        all_present(&read.patterns(ceiling).unwrap(), held)
    }

    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool {
        all_present(before, after)
    }
}

impl Laws for Unprotect {
    fn samples(&self) -> Samples {
        Samples::ListOf(Patterns::SAMPLES)
    }

    fn obeys(&self, read: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool {
        ceiling.is_none() || all_included(held, &read.patterns(ceiling).unwrap())
    }

    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool {
        all_present(after, before)
    }
}

/// An entry of a restriction.
pub trait Restricted: Value {
    fn is_permitted_by(&self, list: &[Self]) -> bool {
        list.iter().any(|listed| listed.includes(self))
    }
}

impl Restricted for String {}
impl Restricted for Approver {}
impl Restricted for SettingSource {}

/// A stricter mode than a listed one is permitted, and the strictest always is.
impl Restricted for Mode {
    fn is_permitted_by(&self, list: &[Self]) -> bool {
        *self == Self::Plan || list.iter().any(|listed| self.is_within(*listed))
    }
}

fn all_permitted<T: Restricted>(items: &[T], list: &[T]) -> bool {
    items.iter().all(|item| item.is_permitted_by(list))
}

impl<T: Restricted + Serialize + Sampled> Laws for Restriction<T> {
    fn samples(&self) -> Samples {
        Samples::ListOf(T::SAMPLES)
    }

    fn obeys(&self, _: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool {
        ceiling.as_ref().is_none_or(|bound| all_permitted(&held.value, &bound.value))
    }

    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool {
        all_permitted(&after.value, &before.value)
    }
}

impl Laws for NameRestriction {
    fn samples(&self) -> Samples {
        Samples::ListOf(&["'*'", "'A*'", "'AB'", "'C'", "'s'", "'Bash'"])
    }

    fn obeys(&self, _: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool {
        ceiling.as_ref().is_none_or(|bound| held.as_ref().is_some_and(|held| all_permitted(&held.value, &bound.value)))
    }

    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool {
        before
            .as_ref()
            .is_none_or(|before| after.as_ref().is_some_and(|after| all_permitted(&after.value, &before.value)))
    }
}

impl<T: Copy + PartialEq + Serialize + Sampled> Laws for Switch<T> {
    fn samples(&self) -> Samples {
        Samples::OneOf(T::SAMPLES)
    }

    fn obeys(&self, _: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool {
        held.value == self.strict || ceiling.as_ref().is_none_or(|bound| bound.value != self.strict)
    }

    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool {
        after.value == self.strict || after.value == before.value
    }
}

impl<T: Copy + Ord + Serialize + Sampled> Laws for Level<T> {
    fn samples(&self) -> Samples {
        Samples::OneOf(T::SAMPLES)
    }

    fn obeys(&self, _: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool {
        ceiling.as_ref().is_none_or(|bound| held.value <= bound.value)
    }

    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool {
        after.value <= before.value
    }
}

impl<T: Quantity + Sampled> Laws for Limit<T> {
    fn samples(&self) -> Samples {
        Samples::OneOf(T::SAMPLES)
    }

    fn obeys(&self, _: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool {
        ceiling.as_ref().is_none_or(|bound| held.as_ref().is_some_and(|held| held.value <= bound.value.amount()))
    }

    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool {
        before.as_ref().is_none_or(|before| after.as_ref().is_some_and(|after| after.value <= before.value))
    }
}

impl Laws for InitialMode {
    fn samples(&self) -> Samples {
        Samples::OneOf(Mode::SAMPLES)
    }

    fn obeys(&self, _: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool {
        ceiling.as_ref().is_none_or(|bound| held.value.is_within(bound.value))
    }

    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool {
        after.value.is_within(before.value)
    }
}

impl Laws for FixedValues {
    fn samples(&self) -> Samples {
        Samples::Definitions(&["{ AB = '1' }", "{ AB = '2' }", "{ C = '1' }"])
    }

    /// A name that is denied has no value at all.
    fn obeys(&self, _: Reader<'_>, held: &Self::Held, ceiling: &Self::Written) -> bool {
        ceiling.iter().all(|(name, fixed)| held.get(name).is_none_or(|held| held.value == fixed.value))
    }

    fn is_no_wider(&self, before: &Self::Held, after: &Self::Held) -> bool {
        after.iter().all(|(name, after)| before.get(name).is_some_and(|before| before.value == after.value))
    }
}
