//! What people have said of unlisted hosts. Each host and port is asked about until somebody answers.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tokio::sync::OnceCell;

use crate::audit::Decider;
use crate::proxy::{Extent, HostDecision};
use crate::rule::Host;

const MOST_QUESTIONS: usize = 256;

#[derive(Default)]
pub struct Answers {
    given: RefCell<HashMap<(Host, u16, Extent), Answer>>,
    /// Where a client has refused the session's certificate.
    distrusted: RefCell<HashSet<(Host, u16)>>,
}

/// Empty while the question is open.
type Answer = Rc<OnceCell<HostDecision>>;

impl Answers {
    pub fn set(&self, host: Host, port: u16, consent: HostDecision) {
        self.given.borrow_mut().insert((host, port, Extent::first_for(port)), Rc::new(consent.into()));
    }

    pub(super) fn note_distrust(&self, host: &Host, port: u16) {
        if self.is_granted(host, port, Extent::Downloads) {
            self.distrusted.borrow_mut().insert((host.clone(), port));
        }
    }

    fn is_granted(&self, host: &Host, port: u16, extent: Extent) -> bool {
        let given = self.given.borrow();
        given.get(&(host.clone(), port, extent)).and_then(|answer| answer.get()).is_some_and(|it| it.granted.is_some())
    }

    /// The question that stands for one about `wanted`.
    pub(super) fn extent(&self, host: &Host, port: u16, wanted: Extent) -> Extent {
        let is_refused =
            |answer: &Answer| answer.get().is_some_and(|it| it.granted.is_none() && it.decided_by != Decider::Nobody);
        let is_whole_refused = self.given.borrow().get(&(host.clone(), port, Extent::Whole)).is_some_and(is_refused);
        let is_distrusted = self.distrusted.borrow().contains(&(host.clone(), port)) && !is_whole_refused;
        if is_distrusted || self.is_granted(host, port, Extent::Whole) { Extent::Whole } else { wanted }
    }

    /// Silence is no answer, and is forgotten here. `None` if too many hosts have been asked about.
    pub(super) fn entry(&self, host: &Host, port: u16, extent: Extent) -> Option<Answer> {
        let mut answers = self.given.borrow_mut();
        let key = (host.clone(), port, extent);
        if answers.len() >= MOST_QUESTIONS && !answers.contains_key(&key) {
            return None;
        }
        let answer = answers.entry(key).or_default();
        if answer.get().is_some_and(|consent| consent.decided_by == Decider::Nobody) {
            *answer = Answer::default();
        }
        Some(answer.clone())
    }
}
