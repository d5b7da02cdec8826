//! Puts a question to whoever the policy lets answer it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::Session;
use crate::audit::{Decider, Event, Record};
use crate::authority::{ApprovalRequest, Choice, Report, Verdict};
use crate::channel::{Channel, exactly};
use crate::policy::Approver;
use crate::wire::waiting::Receive;

const USUAL_PATIENCE: Duration = Duration::from_secs(300);

/// Something that the policy leaves to a person. Its text comes from an agent.
#[derive(Clone, Debug, Default)]
pub struct Question {
    pub tool_name: String,
    pub input: Value,
    pub reason: String,
    /// The session's owner may not allow it.
    pub needs_other: bool,
    /// The policy's answer is no. A person who happens to be there may overrule it.
    pub optional: bool,
    /// The agent CLI's own request, if the question is about one.
    pub request: Value,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub choice: Choice,
    pub decided_by: Decider,
    pub approver: Option<String>,
    /// A client's whole `PermissionResult`.
    pub details: Value,
}

impl Answer {
    pub fn new(choice: Choice, decided_by: Decider) -> Self {
        Self { choice, decided_by, approver: None, details: Value::Null }
    }
}

type Errand = (Question, oneshot::Sender<Answer>);

/// Where an approver's questions arrive. Dropping a reply's sender passes the question on to the next approver.
pub type PendingApprovals = mpsc::UnboundedReceiver<Errand>;

/// The approvers that this session can reach by itself.
#[derive(Default)]
pub struct Approvals {
    desks: RefCell<Vec<(Approver, mpsc::UnboundedSender<Errand>)>>,
    silent: Cell<bool>,
    /// For each open question, by its number, the denial to record if it gets no answer.
    unanswered: RefCell<BTreeMap<u64, Record>>,
    asked: Cell<u64>,
}

/// Records a question's denial when it is dropped, unless that has been taken away.
struct OpenQuestion<'a> {
    session: &'a Session,
    number: u64,
}

impl OpenQuestion<'_> {
    fn take_denial(&self) -> Option<Record> {
        self.session.approvals.unanswered.borrow_mut().remove(&self.number)
    }
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        if let Some(denial) = self.take_denial() {
            self.session.note_prepared(denial);
        }
    }
}

impl Approvals {
    /// Makes `approver` reachable, for as long as its receiver is kept.
    pub fn open(&self, approver: Approver) -> PendingApprovals {
        let (sender, approvals) = mpsc::unbounded_channel();
        self.desks.borrow_mut().retain(|(at, _)| *at != approver);
        self.desks.borrow_mut().push((approver, sender));
        approvals
    }

    /// Whether every question is a denial, as in `dontAsk`.
    pub fn is_silent(&self) -> bool {
        self.silent.get()
    }

    pub fn set_silent(&self, silent: bool) {
        self.silent.set(silent);
    }

    async fn ask(&self, approver: Approver, question: &Question) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        self.desks.borrow().iter().find(|(at, _)| *at == approver)?.1.send((question.clone(), reply)).ok()?;
        answer.await.ok()
    }
}

impl Session {
    /// Waits for `answer`. `denial` is recorded if this future is dropped first, or the session ends.
    pub(super) async fn await_answer<T>(&self, denial: &Event, answer: impl Future<Output = T>) -> T {
        let number = self.approvals.asked.replace(self.approvals.asked.get() + 1);
        self.approvals.unanswered.borrow_mut().insert(number, self.redactor.prepare(denial));
        let question = OpenQuestion { session: self, number };
        let answer = answer.await;
        question.take_denial();
        answer
    }

    /// The tasks that wait for these would be dropped only after the log has been closed.
    pub(super) fn deny_open_questions(&self) {
        for denial in self.approvals.unanswered.take().into_values() {
            self.note_prepared(denial);
        }
    }

    /// Asks the first of the policy's approvers who is there. With nobody, or in silence, the answer is no.
    pub(super) async fn ask_approvers(&self, question: &Question) -> Answer {
        let policy = self.policy();
        let limit = policy.limits.approval_time.as_ref().map(|limit| limit.value);
        for &approver in policy.permissions.approvers.value.iter().filter(|_| !self.approvals.is_silent()) {
            // A client has its own idea of how long its user may take.
            let patience = limit.unwrap_or(if approver == Approver::Client { Duration::MAX } else { USUAL_PATIENCE });
            let answer = async {
                match approver {
                    Approver::Bus => self.ask_on_bus(question, patience).await,
                    _ if question.needs_other => None,
                    _ => self.approvals.ask(approver, question).await,
                }
            };
            match tokio::time::timeout(patience, answer).await {
                Ok(Some(answer)) => return answer,
                Ok(None) => {}
                Err(_) => break,
            }
        }
        Answer::new(Choice::Deny, Decider::Nobody)
    }

    async fn ask_on_bus(&self, question: &Question, patience: Duration) -> Option<Answer> {
        self.authority.is_remote().then_some(())?;
        let approval_request = ApprovalRequest {
            tool_name: question.tool_name.clone(),
            tool_input: self.redactor.for_approver(&question.input),
            reason: self.redactor.text(&question.reason),
            needs_other: question.needs_other,
            optional: question.optional,
            milliseconds: patience.as_millis().try_into().ok()?,
        };
        let [reply] = exactly(self.authority.report(&Report::Ask(approval_request)).ok()?).ok()?;
        let (Verdict { choice, approver }, _) = Channel::from(reply).next().await.ok()??;
        Some(Answer { approver: Some(approver), ..Answer::new(choice, Decider::Bus) })
    }
}
