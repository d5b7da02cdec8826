//! Puts a question to whoever the policy lets answer it.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::log::Log;
use crate::audit::Decider;
use crate::authority::{ApprovalRequest, Choice, Report, Verdict};
use crate::channel::{Channel, exactly};
use crate::policy::{Approver, Policy};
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
    /// It is about a protected file. A person must see all of the input, and no client program may answer.
    pub is_protected_write: bool,
    /// It would widen the sandbox, so no client program may answer.
    pub is_for_person: bool,
    /// An approval may be for the session, or for the project.
    pub has_lifetimes: bool,
    /// A terminal shows all of the input, and not just its start.
    pub is_shown_whole: bool,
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

    /// Who gave it, for a record.
    pub fn how(&self) -> String {
        let place = crate::policy::word(&self.decided_by);
        format!("by an answer ({})", self.approver.as_ref().map_or(place.clone(), |name| format!("{place}, {name}")))
    }
}

type QueuedQuestion = (Question, oneshot::Sender<Answer>);

/// Where an approver's questions arrive. Dropping a reply's sender passes the question on to the next approver.
pub type QuestionQueue = mpsc::UnboundedReceiver<QueuedQuestion>;

/// The approvers that this session can reach by itself.
#[derive(Default)]
pub struct Approvals {
    queues: RefCell<Vec<(Approver, mpsc::UnboundedSender<QueuedQuestion>)>>,
    silent: Cell<bool>,
}

impl Approvals {
    /// Makes `approver` reachable, for as long as its receiver is kept.
    pub fn open(&self, approver: Approver) -> QuestionQueue {
        let (sender, queue) = mpsc::unbounded_channel();
        self.queues.borrow_mut().retain(|(at, _)| *at != approver);
        self.queues.borrow_mut().push((approver, sender));
        queue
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
        self.queues.borrow().iter().find(|(at, _)| *at == approver)?.1.send((question.clone(), reply)).ok()?;
        answer.await.ok()
    }

    /// Asks the first of the policy's approvers who is there. With nobody, or in silence, the answer is no.
    pub async fn ask_approvers(&self, question: &Question, policy: &Policy, log: &Log) -> Answer {
        let limit = policy.limits.approval_time.as_ref().map(|limit| limit.value);
        for &approver in &policy.permissions.approvers.value {
            // The mode may have changed while an earlier approver was asked.
            if self.is_silent() {
                break;
            }
            // A client has its own idea of how long its user may take.
            let patience = limit.unwrap_or(if approver == Approver::Client { Duration::MAX } else { USUAL_PATIENCE });
            let answer = async {
                match approver {
                    Approver::Bus => ask_on_bus(log, question, patience).await,
                    Approver::Client if question.is_protected_write || question.is_for_person => None,
                    _ if question.needs_other => None,
                    _ => self.ask(approver, question).await,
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
}

async fn ask_on_bus(log: &Log, question: &Question, patience: Duration) -> Option<Answer> {
    if !log.authority.is_remote() {
        return None;
    }
    let approval_request = ApprovalRequest {
        tool_name: question.tool_name.clone(),
        tool_input: log.redactor.for_approver(&question.input),
        reason: log.redactor.text(&question.reason),
        needs_other: question.needs_other,
        optional: question.optional,
        milliseconds: patience.as_millis().try_into().ok()?,
    };
    let [reply] = exactly(log.authority.report(&Report::Ask(approval_request)).ok()?).ok()?;
    let (Verdict { choice, approver }, _) = Channel::from(reply).next().await.ok()??;
    Some(Answer { approver: Some(approver), ..Answer::new(choice, Decider::Bus) })
}
