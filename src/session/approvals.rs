//! Puts a question to whoever the policy lets answer it.

use std::cell::RefCell;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::audit::Decider;
use crate::policy::Approver;

/// Something that the policy leaves to a person. Its text comes from an agent.
#[derive(Clone, Debug)]
pub struct Question {
    pub tool_name: String,
    pub input: Value,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Allow,
    Deny,
}

/// Where an approver's questions arrive. Dropping a reply's sender passes the question on to the next approver.
pub type Desk = mpsc::UnboundedReceiver<(Question, oneshot::Sender<Answer>)>;

/// The approvers that this session can reach.
#[derive(Default)]
pub struct Approvals {
    desks: RefCell<Vec<(Approver, mpsc::UnboundedSender<(Question, oneshot::Sender<Answer>)>)>>,
}

impl Approvals {
    /// Makes `approver` reachable, for as long as its desk is kept.
    pub fn open(&self, approver: Approver) -> Desk {
        let (sender, desk) = mpsc::unbounded_channel();
        self.desks.borrow_mut().push((approver, sender));
        desk
    }

    /// Asks the first of `permitted` who is there. With nobody, the answer is no.
    pub async fn ask(&self, permitted: &[Approver], question: &Question) -> (Answer, Decider) {
        for &approver in permitted {
            let Some((_, desk)) = self.desks.borrow().iter().find(|(at, _)| *at == approver).cloned() else { continue };
            let (reply, answer) = oneshot::channel();
            if desk.send((question.clone(), reply)).is_ok()
                && let Ok(answer) = answer.await
            {
                return (answer, decider(approver));
            }
        }
        (Answer::Deny, Decider::Nobody)
    }
}

fn decider(approver: Approver) -> Decider {
    match approver {
        Approver::Client => Decider::Client,
        Approver::Terminal => Decider::Terminal,
        Approver::Bus => Decider::Bus,
    }
}
