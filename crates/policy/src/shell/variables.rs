//! What the text has assigned to its variables, and for how long each assignment holds.

use std::collections::HashMap;

use super::{Word, WordKind};

/// How many possible values are kept for a variable or a word.
pub const MAX_GUESSES: usize = 32;

/// The values of variables, with the values that they replaced so that a scope can be left.
#[derive(Default)]
pub struct Variables {
    values: HashMap<String, Word>,
    /// Each assignment's name and the value before it, oldest first.
    replaced: Vec<(String, Option<Word>)>,
}

/// A point in the history of assignments.
#[derive(Clone, Copy)]
pub struct Mark(usize);

impl Variables {
    pub fn get(&self, name: &str) -> Option<&Word> {
        self.values.get(name)
    }

    pub fn set(&mut self, name: &str, value: Word) {
        let before = self.values.insert(name.to_owned(), value);
        self.replaced.push((name.to_owned(), before));
    }

    pub fn mark(&self) -> Mark {
        Mark(self.replaced.len())
    }

    /// Takes back the assignments since `mark`, as the end of a subshell does.
    pub fn undo(&mut self, mark: Mark) {
        self.undo_between(mark, self.mark());
    }

    /// Takes back the assignments from `start` to `end`, and keeps later ones to other variables.
    pub fn undo_between(&mut self, start: Mark, end: Mark) {
        for (name, before) in self.replaced.drain(start.0..end.0).rev() {
            match before {
                Some(value) => self.values.insert(name, value),
                None => self.values.remove(&name),
            };
        }
    }

    /// Lets each variable also have the values that it had since `mark`, because the commands in between may have been
    /// skipped. Returns the bytes of work that this took.
    pub fn keep_earlier_values(&mut self, mark: Mark) -> usize {
        let mut work = 0;
        for (name, before) in &self.replaced[mark.0..] {
            work += name.len();
            if let Some(before) = before
                && let Some(value) = self.values.get_mut(name)
            {
                work += before.size() + value.size();
                value.widen(before);
            }
        }
        work
    }
}

impl Word {
    /// Makes this a value that may also be `other`. Known values are kept even if the rest are unknown.
    pub(super) fn widen(&mut self, other: &Self) {
        self.is_partly_known |= self.values().is_empty() || other.values().is_empty();
        self.guesses = self.values().to_vec();
        self.kind = WordKind::Dynamic;
        for value in other.values() {
            if self.guesses.contains(value) {
                continue;
            }
            if self.guesses.len() < MAX_GUESSES {
                self.guesses.push(value.clone());
            } else {
                self.is_partly_known = true;
            }
        }
        self.inherit(other);
        self.variables.sort_unstable();
        self.variables.dedup();
    }
}
