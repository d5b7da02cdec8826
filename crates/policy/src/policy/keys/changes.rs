//! The ways in which one policy can be wider than another.

use std::collections::HashSet;
use std::fmt;

use crate::policy::index::within;
use crate::policy::items::Item;

/// One way in which a policy is wider than another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    pub edit: Edit,
}

/// What was done to a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    Adds(String),
    Removes(String),
    Replaces { old: String, new: String },
}

impl Change {
    /// The same change, seen from the other side.
    pub fn undone(self) -> Self {
        let edit = match self.edit {
            Edit::Adds(item) => Edit::Removes(item),
            Edit::Removes(item) => Edit::Adds(item),
            Edit::Replaces { old, new } => Edit::Replaces { old: new, new: old },
        };
        Self { key: self.key, edit }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::printing::printable(&match &self.edit {
            Edit::Adds(item) => format!("{}: adds {item}", self.key),
            Edit::Removes(item) => format!("{}: removes {item}", self.key),
            Edit::Replaces { old, new } => format!("{}: {old} becomes {new}", self.key),
        }))
    }
}

/// The changes that a comparison has found so far.
#[derive(Default)]
pub struct Widenings {
    pub changes: Vec<Change>,
}

impl Widenings {
    /// Records the grants of `new` that `old` does not include.
    pub fn added<T: Item>(&mut self, key: &str, old: &[T], new: &[T]) {
        for label in beyond(new, old, T::includes) {
            self.push(key, Edit::Adds(label));
        }
    }

    /// Records the denials of `old` that none of `new` covers.
    pub fn removed<T: Item>(&mut self, key: &str, old: &[T], new: &[T], covers: fn(&T, &T) -> bool) {
        for label in beyond(old, new, covers) {
            self.push(key, Edit::Removes(label));
        }
    }

    pub fn replaced(&mut self, key: &str, old: String, new: String) {
        self.push(key, Edit::Replaces { old, new });
    }

    pub fn push(&mut self, key: &str, edit: Edit) {
        self.changes.push(Change { key: key.to_owned(), edit });
    }
}

/// The labels of the `items` that are neither among `others` nor covered by one of them.
fn beyond<T: Item>(items: &[T], others: &[T], covers: fn(&T, &T) -> bool) -> Vec<String> {
    let same: HashSet<_> = others.iter().map(Item::label).collect();
    let is_covered = within(others, T::words, covers);
    items.iter().filter(|item| !same.contains(&item.label()) && !is_covered(item)).map(Item::label).collect()
}
