//! What every kind of key needs while a layer is merged: the layer's role, and notes on what it may not do.

use crate::policy::error::{Note, NoteKind};
use crate::policy::items::{Item, Reader, some_of};
use crate::policy::origin::Origin;

/// What a layer may do to those beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The chosen policy, or one that it extends.
    Base,
    /// A client's request, or a file that the user trusts.
    Request,
    /// A request, under a locked policy.
    Locked,
    /// A file in the workspace that the user has not trusted.
    Untrusted,
    /// It narrows here, and its grants are bounds that clipping applies.
    Ceiling,
}

impl Role {
    pub fn may_grant(self) -> bool {
        matches!(self, Self::Base | Self::Request)
    }

    fn why_not(self) -> &'static str {
        match self {
            Self::Locked => "the policy is locked, so a request can only narrow it",
            Self::Untrusted => "a file in the workspace can only narrow the policy until you run `corral trust`",
            _ => "only the policy itself can widen this",
        }
    }
}

/// One layer on its way into a policy.
pub struct Merge<'a> {
    pub read: Reader<'a>,
    pub role: Role,
    pub notes: &'a mut Vec<Note>,
}

impl Merge<'_> {
    /// Adds `asked` to `held`, if this layer may grant.
    pub fn grant<T: Item>(&mut self, key: &str, held: &mut Vec<T>, asked: Vec<T>) {
        if self.role.may_grant() {
            held.extend(asked);
        } else if self.role != Role::Ceiling
            && let Some(first) = asked.first()
        {
            let labels: Vec<_> = asked.iter().map(Item::label).collect();
            self.refuse(key, &some_of(&labels), first.origin().clone());
        }
    }

    /// Notes that this layer's role does not let it have `what`.
    pub fn refuse(&mut self, key: &str, what: &str, origin: Origin) {
        self.note(NoteKind::Dropped, origin, format!("{key}: {what}; {}", self.role.why_not()));
    }

    /// Notes that a ceiling took `what` away, unless nobody had asked for it.
    pub fn note_clipped(&mut self, key: &str, what: &str, written: &Origin, ceiling: &Origin) {
        if !written.is_default() {
            self.notes.push(Note::clipped(key, what, written, ceiling));
        }
    }

    pub fn note(&mut self, kind: NoteKind, origin: Origin, message: String) {
        self.notes.push(Note { kind, origin, message });
    }
}
