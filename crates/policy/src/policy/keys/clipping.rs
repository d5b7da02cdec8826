//! What every kind of key needs while a ceiling clips a policy.

use crate::policy::error::Note;
use crate::policy::index::within;
use crate::policy::items::{Item, Reader, some_of};
use crate::policy::origin::Origin;

/// One ceiling at work.
pub struct Clip<'a> {
    pub read: Reader<'a>,
    /// The name of the policy that is clipped.
    pub policy_name: &'a str,
    pub notes: &'a mut Vec<Note>,
}

impl Clip<'_> {
    /// Keeps the grants inside `bound`. One that is wider than part of the bound shrinks to that part.
    pub fn list<T: Item>(&mut self, key: &str, grants: &mut Vec<T>, bound: &[T]) {
        let is_kept = within(bound, T::words, T::includes);
        let lost: Vec<T> = grants.extract_if(.., |grant| !is_kept(grant)).collect();
        let was_granted = within(&lost, T::words, T::includes);
        grants.extend(bound.iter().filter(|part| was_granted(part)).cloned());
        for from_one_file in lost.chunk_by(|a, b| a.origin().file == b.origin().file) {
            let labels: Vec<_> = from_one_file.iter().map(Item::label).collect();
            self.report(key, &some_of(&labels), from_one_file[0].origin());
        }
    }

    pub fn report(&mut self, key: &str, what: &str, written: &Origin) {
        self.notes.push(Note::clipped(key, what, written, &self.origin()));
    }

    pub fn origin(&self) -> Origin {
        self.read.text.origin(None)
    }
}
