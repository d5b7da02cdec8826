//! Records refused changes. One that repeats is recorded at once, and then only counted until the call ends.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::scene::Refusal;
use crate::audit::{Decider, Event, FileChange, Outcome};
use crate::sandbox::broker::protocol::Program;
use crate::session::SandboxRole;
use crate::session::log::Log;

/// How many paths get a record of their own during one call. Further ones are counted by rule.
const MOST_PATHS: usize = 200;

/// The repeats of each refusal, by its path, operation, program and rule.
#[derive(Default)]
pub struct Refusals(RefCell<BTreeMap<[String; 4], FileChange>>);

pub fn event(log: &Log, role: &SandboxRole, caller: &Program, operation: &str, refusal: Refusal) -> FileChange {
    FileChange {
        path: refusal.path.to_string_lossy().into_owned(),
        operation: operation.into(),
        program: caller.name.clone(),
        decision: Outcome::Deny,
        decided_by: Decider::Policy,
        approver: None,
        reason: refusal.reason,
        rule: refusal.rule,
        source: refusal.source,
        tool_use_id: log.latest_call(),
        mcp_server: if let SandboxRole::Server(name) = role { Some(name.clone()) } else { None },
        times: 1,
    }
}

impl Refusals {
    pub fn record(&self, log: &Log, event: FileChange) {
        let mut repeats = self.0.borrow_mut();
        let rule = event.rule.clone().unwrap_or_default();
        let mut key = [event.path.clone(), event.operation.clone(), event.program.clone(), rule.clone()];
        let mut repeated = FileChange { times: 0, ..event.clone() };
        if repeats.len() >= MOST_PATHS && !repeats.contains_key(&key) {
            key = [String::new(), String::new(), String::new(), rule];
            repeated.reason += " The count includes further paths.";
        }
        if let Some(known) = repeats.get_mut(&key) {
            known.times += 1;
        } else {
            repeats.insert(key, repeated);
            log.note(&Event::File(event));
        }
    }

    pub fn flush(&self, log: &Log) {
        for repeated in self.0.take().into_values().filter(|repeated| repeated.times > 0) {
            log.note(&Event::File(repeated));
        }
    }
}
