//! The engines that are built from one version of the policy.

use std::rc::Rc;
use std::sync::Arc;

use crate::engine::{Call, Decision, Engine, Facts, SecondPerson, Verdict};
use crate::policy::{Mode, Policy};

pub struct Engines {
    pub policy: Arc<Policy>,
    pub engine: Rc<Engine>,
    pub second_person: SecondPerson,
    /// The engine as it would be with every rule that the client listed, and the mode for the calls that only it allows.
    with_list: Option<(Engine, Mode)>,
}

impl Engines {
    pub fn new(policy: Arc<Policy>) -> Self {
        let with_list = policy.permissions.listed_calls.as_ref().map(|listed| {
            let mut asked_for = Policy::clone(&policy);
            asked_for.permissions.allow.extend(listed.rules.iter().cloned());
            (Engine::new(asked_for.into()), listed.own_mode)
        });
        let engine = Engine::new(policy.clone()).into();
        let second_person = SecondPerson::new(&policy);
        Self { policy, engine, second_person, with_list }
    }

    /// The decision, and the mode that it was made in.
    pub fn decide(&self, call: Call<'_>, facts: Facts<'_>) -> (Decision, Mode) {
        let decision = self.engine.decide(call, facts);
        if decision.verdict != Verdict::Allow
            && let Some((with_list, own_mode)) = &self.with_list
            && with_list.decide(call, facts).verdict == Verdict::Allow
        {
            return (self.engine.decide(call, Facts { mode: *own_mode, ..facts }), *own_mode);
        }
        (decision, facts.mode)
    }
}
