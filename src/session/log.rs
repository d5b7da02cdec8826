//! What a session says, redacted: to the audit log, and to the person on standard error.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::rc::Rc;

use super::denials::{Denial, Denials};
use super::error::Error;
use super::failure::Failure;
use crate::audit::{Event, NoticeKind, Record, Redactor, Shadow};
use crate::authority::{Authority, Report};
use crate::printing::printable;

/// How many lines are kept while the job has the terminal.
const MOST_DEFERRED: usize = 100;

pub struct Log {
    pub authority: Authority,
    pub redactor: Redactor,
    failure: Rc<Failure>,
    denials: RefCell<Denials>,
    /// The latest tool call that was allowed.
    latest_call: RefCell<Option<String>>,
    /// For each open question, by its number, the denial to record if it gets no answer.
    unanswered: RefCell<BTreeMap<u64, Record>>,
    questions_asked: Cell<u64>,
    /// What to say once the job has let go of the terminal. `None` while it does not hold that.
    deferred: RefCell<Option<Vec<String>>>,
    /// Its last record has been noted.
    has_ended: Cell<bool>,
    shadow: OnceCell<Follower>,
}

/// Says where a candidate policy would differ about an event.
type Follower = Box<dyn Fn(&Event) -> Vec<Shadow>>;

/// Records a question's denial when it is dropped, unless that has been taken away.
struct OpenQuestion<'a> {
    log: &'a Log,
    number: u64,
}

impl OpenQuestion<'_> {
    fn take_denial(&self) -> Option<Record> {
        self.log.unanswered.borrow_mut().remove(&self.number)
    }
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        if let Some(denial) = self.take_denial() {
            self.log.note_prepared(denial);
        }
    }
}

impl Log {
    pub fn new(authority: Authority, redactor: Redactor, failure: Rc<Failure>) -> Self {
        Self {
            authority,
            redactor,
            failure,
            denials: RefCell::default(),
            latest_call: RefCell::default(),
            unanswered: RefCell::default(),
            questions_asked: Cell::new(0),
            deferred: RefCell::default(),
            has_ended: Cell::new(false),
            shadow: OnceCell::new(),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.get()
    }

    /// Returns once the event is in the log.
    pub fn write(&self, event: &Event) -> Result<(), Error> {
        self.authority.report(&Report::Event(self.redactor.prepare(event)))?;
        self.note_differences(event);
        Ok(())
    }

    pub fn follow_with(&self, shadow: impl Fn(&Event) -> Vec<Shadow> + 'static) {
        let _ = self.shadow.set(Box::new(shadow));
    }

    fn note_differences(&self, event: &Event) {
        for difference in self.shadow.get().into_iter().flat_map(|shadow| shadow(event)) {
            self.note_prepared(self.redactor.prepare(&Event::Shadow(difference)));
        }
    }

    /// Records something that has happened already: now, or as soon as the log is back.
    pub fn note(&self, event: &Event) {
        self.note_prepared(self.redactor.prepare(event));
        self.note_differences(event);
    }

    fn note_prepared(&self, prepared: Record) {
        if self.has_ended.get() {
            return;
        }
        self.denials.borrow_mut().count(&prepared);
        if let Err(error) = self.authority.report_eventually(Report::Event(prepared)) {
            self.failure.set(error.into());
        }
    }

    /// Notes the last record.
    pub fn end(&self, status: u8, reason: String) {
        let end = Event::SessionEnd { status, reason };
        self.note_differences(&end);
        self.note_prepared(self.redactor.prepare(&end));
        self.has_ended.set(true);
    }

    /// Records something that the person should know, and tells them.
    pub fn notice(&self, kind: NoticeKind, message: String) {
        self.tell(&message);
        self.note(&Event::Notice { kind, message });
    }

    /// Writes a line to standard error, if anything reads it.
    pub fn tell(&self, message: &str) {
        let line = format!("corral: {}\n", printable(&self.redactor.text(message)));
        match self.deferred.borrow_mut().as_mut() {
            Some(deferred) if deferred.len() < MOST_DEFERRED => deferred.push(line),
            Some(_) => {}
            None => {
                let _ = io::stderr().write_all(line.as_bytes());
            }
        }
    }

    /// Like [`Self::tell`], for what is of no use later. While the job has the terminal, it is told only `among_output`.
    pub fn tell_at_once(&self, message: &str, among_output: bool) {
        if self.deferred.borrow().is_none() {
            self.tell(message);
        } else if among_output {
            let _ = write!(io::stderr(), "\r\ncorral: {}\r\n", printable(message));
        }
    }

    /// Keeps what is told from now on, because the job has the terminal.
    pub fn defer_lines(&self) {
        self.deferred.replace(Some(Vec::new()));
    }

    pub fn tell_deferred_lines(&self) {
        let lines = self.deferred.take().unwrap_or_default();
        let _ = io::stderr().write_all(lines.concat().as_bytes());
    }

    /// Waits for `answer`. `denial` is recorded if this future is dropped first, or the session ends.
    pub async fn await_answer<T>(&self, denial: &Event, answer: impl Future<Output = T>) -> T {
        let number = self.questions_asked.get();
        self.questions_asked.set(number + 1);
        self.unanswered.borrow_mut().insert(number, self.redactor.prepare(denial));
        let question = OpenQuestion { log: self, number };
        let answer = answer.await;
        question.take_denial();
        answer
    }

    /// The tasks that wait for these would be dropped only after the log has been closed.
    pub fn deny_open_questions(&self) {
        for denial in self.unanswered.take().into_values() {
            self.note_prepared(denial);
        }
    }

    pub fn latest_call(&self) -> Option<String> {
        self.latest_call.borrow().clone()
    }

    pub fn set_latest_call(&self, id: String) {
        self.latest_call.replace(Some(id));
    }

    pub fn denial_count(&self) -> u64 {
        self.denials.borrow().total
    }

    /// What the sandbox has refused after the first `earlier` denials.
    pub fn sandbox_denials_since(&self, earlier: u64) -> Vec<Denial> {
        self.denials.borrow().of_sandbox_since(earlier)
    }

    pub fn take_denials(&self) -> Denials {
        self.denials.take()
    }
}
