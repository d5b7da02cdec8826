//! Records what came of the calls that were let through: how each ended, the files that it changed, and its traffic.

mod changed;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use self::changed::Changed;
use super::log::Log;
use crate::audit::{self, Amounts, CallEnd, Ended, Event, Outcome, Traffic};
use crate::proxy::Tally;
use crate::rule::Host;

/// What a job that goes on has done is recorded this often.
const RECORD_EVERY: Duration = Duration::from_secs(5);
const MOST_RUNNING: usize = 1024;

/// A call and a host.
type Destination = (Option<String>, String);

#[derive(Default)]
pub struct Effects {
    pub changed: Changed,
    running: RefCell<BTreeMap<String, Running>>,
    tallies: RefCell<BTreeMap<Destination, Rc<Tally>>>,
    recorded_at: Cell<Option<Instant>>,
}

struct Running {
    tool_name: String,
    since: Instant,
    amounts: Amounts,
}

impl Effects {
    pub fn new(workspace: &std::path::Path) -> Self {
        Self { changed: Changed::new(workspace), ..Self::default() }
    }

    pub fn begin_call(&self, call: &audit::Decision) {
        let mut running = self.running.borrow_mut();
        if call.decision != Outcome::Deny && running.len() < MOST_RUNNING {
            let begun =
                Running { tool_name: call.tool_name.clone(), since: Instant::now(), amounts: Amounts::default() };
            running.insert(call.tool_use_id.clone(), begun);
        }
    }

    /// A person has refused it at the agent's own prompt.
    pub fn forget_call(&self, id: &str) {
        self.running.borrow_mut().remove(id);
    }

    /// `error` is what the model is told of a failure. `duration_ms` is the CLI's, which leaves out its own prompt.
    pub fn end_call(&self, log: &Log, id: &str, error: Option<&str>, duration_ms: Option<u64>) {
        let status = |error: &str| error.strip_prefix("Exit code ")?.split_whitespace().next()?.parse().ok();
        let ended = if error.is_some() { Ended::Error } else { Ended::Success };
        self.record(log);
        self.record_end(log, id, (ended, error.and_then(status)), duration_ms);
    }

    fn record_end(&self, log: &Log, id: &str, (ended, exit_status): (Ended, Option<u8>), duration_ms: Option<u64>) {
        let Some(Running { tool_name, since, amounts }) = self.running.borrow_mut().remove(id) else { return };
        let duration_ms = duration_ms.unwrap_or(since.elapsed().as_millis() as u64);
        log.note(&Event::CallEnd(CallEnd {
            tool_name,
            tool_use_id: id.into(),
            ended,
            exit_status,
            duration_ms,
            amounts,
        }));
    }

    /// Where the traffic between `call` and `host` is added up.
    pub fn tally(&self, call: Option<String>, host: &Host) -> Rc<Tally> {
        self.tallies.borrow_mut().entry((call, host.to_string())).or_default().clone()
    }

    pub fn is_running(&self, call: &str) -> bool {
        self.running.borrow().contains_key(call)
    }

    /// Call it often, so that the list of changes stays short.
    pub fn tend(&self, log: &Log) {
        self.changed.take_in();
        if self.recorded_at.get().is_none_or(|time| time.elapsed() >= RECORD_EVERY) {
            self.record(log);
        }
    }

    fn record(&self, log: &Log) {
        self.recorded_at.set(Some(Instant::now()));
        self.changed.record(log);
        for ((tool_use_id, host), tally) in self.tallies.take() {
            let amounts = tally.take();
            if amounts != Amounts::default() {
                if let Some(call) = self.running.borrow_mut().get_mut(tool_use_id.as_deref().unwrap_or_default()) {
                    call.amounts += amounts;
                }
                log.note(&Event::Traffic(Traffic { host: host.clone(), tool_use_id: tool_use_id.clone(), amounts }));
            }
            // Its connection is still open.
            if Rc::strong_count(&tally) > 1 {
                self.tallies.borrow_mut().insert((tool_use_id, host), tally);
            }
        }
    }

    /// The sandboxes must have ended.
    pub fn finish(&self, log: &Log) {
        self.record(log);
        let unfinished: Vec<_> = self.running.borrow().keys().cloned().collect();
        for id in unfinished {
            self.record_end(log, &id, (Ended::Unknown, None), None);
        }
    }
}
