//! The questions that wait for a person, and who is watching for them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::access::{self, Action, Caller};
use super::hosted::Hosted;
use super::rows::ApprovalRow;
use super::signal::Signal;
use super::{Daemon, Error, lock, say};
use crate::authority::{ApprovalRequest, Choice, Verdict};
use crate::channel::Channel;
use crate::policy::word;
use crate::printing::abridged;
use crate::session::random_id;
use crate::wire::waiting::Receive;

/// How long a question waits while nobody who could answer it is watching.
const UNWATCHED_PATIENCE: Duration = Duration::from_secs(30);
/// A listing must have room for many users' questions.
const LARGEST_INPUT: usize = 256 << 10;

#[derive(Default)]
pub struct PendingApprovals {
    pending: BTreeMap<String, Arc<Pending>>,
    /// By unique bus name: the uid, and whether it may answer for everyone.
    watchers: BTreeMap<String, (u32, bool)>,
}

struct Pending {
    session: Arc<Hosted>,
    /// Its texts are abridged, and its input has moved to `input_json`, which takes far less memory.
    approval_request: ApprovalRequest,
    input_json: String,
    asked: Instant,
    /// The session's question before this one did not go unanswered.
    is_expected: bool,
    reply: Channel,
}

impl PendingApprovals {
    pub fn add_watcher(&mut self, caller: Caller, for_everyone: bool) {
        self.watchers.insert(caller.name, (caller.uid, for_everyone));
    }

    pub fn forget_watcher(&mut self, name: &str) {
        self.watchers.remove(name);
    }

    fn time_left(&self, pending: &Pending) -> Duration {
        let approval_request = &pending.approval_request;
        let owner = pending.session.entry.uid;
        let can_answer = |&(uid, for_everyone): &(u32, bool)| {
            if uid == owner { !approval_request.needs_other } else { for_everyone }
        };
        let full = Duration::from_millis(approval_request.milliseconds);
        let patience = match (self.watchers.values().any(can_answer), approval_request.optional || !pending.is_expected)
        {
            (true, _) => full,
            (false, false) => full.min(UNWATCHED_PATIENCE),
            (false, true) => Duration::ZERO,
        };
        patience.saturating_sub(pending.asked.elapsed())
    }

    /// The rows of `ListApprovals`, oldest first: one user's, or everyone's.
    pub fn describe(&self, only: Option<u32>) -> Vec<ApprovalRow> {
        let mut listed: Vec<_> = self
            .pending
            .iter()
            .filter(|(_, pending)| only.is_none_or(|uid| uid == pending.session.entry.uid))
            .collect();
        listed.sort_by_key(|(_, pending)| pending.asked);
        let describe = |(id, pending): (&String, &Arc<Pending>)| {
            let entry = &pending.session.entry;
            let approval_request = &pending.approval_request;
            ApprovalRow {
                id: id.clone(),
                session: entry.id.clone(),
                uid: entry.uid,
                user: entry.user.clone(),
                workspace: lock(&pending.session.status).workspace.clone(),
                tool_name: approval_request.tool_name.clone(),
                tool_input: pending.input_json.as_str().into(),
                reason: approval_request.reason.clone(),
                needs_other: approval_request.needs_other,
                seconds_left: self.time_left(pending).as_secs(),
            }
        };
        listed.into_iter().map(describe).collect()
    }
}

impl Daemon {
    /// Lists a question. The channel that is returned gets the verdict, or is closed without one.
    pub(super) fn approval_request(
        self: &Arc<Self>,
        session: &Arc<Hosted>,
        approval_request: ApprovalRequest,
    ) -> io::Result<Channel> {
        let input_json = approval_request.tool_input.to_string();
        if input_json.len() > LARGEST_INPUT {
            return Err(io::Error::other("the call is too long to be shown to a person on the bus"));
        }
        let tool_name = abridged(&approval_request.tool_name, 200);
        let reason = abridged(&approval_request.reason, 2000);
        let approval_request = ApprovalRequest { tool_name, tool_input: Value::Null, reason, ..approval_request };
        let (reply, theirs) = Channel::pair()?;
        let pending = Pending {
            session: session.clone(),
            approval_request,
            input_json,
            asked: Instant::now(),
            is_expected: !session.unheeded.load(Relaxed),
            reply: reply.impatient()?,
        };
        let id = random_id::<4>()?;
        let pending = Arc::new(pending);
        let mut approvals = lock(&self.approvals);
        let waiting = approvals.pending.values().filter(|other| other.session.entry.uid == session.entry.uid).count();
        if waiting >= self.loaded().settings.max_approvals {
            return Err(io::Error::other("too many of your questions are waiting (max_approvals in daemon.toml)"));
        }
        if approvals.time_left(&pending).is_zero() || approvals.pending.contains_key(&id) {
            return Ok(theirs);
        }
        approvals.pending.insert(id.clone(), pending.clone());
        self.announce(Signal::ApprovalRequested(session.entry.id.clone(), id.clone()));
        let daemon = self.clone();
        tokio::spawn(async move {
            loop {
                let left = lock(&daemon.approvals).time_left(&pending).min(Duration::from_secs(1));
                // The supervisor closes its end once it has an answer, or no longer wants one.
                let withdrawn = tokio::time::timeout(left, pending.reply.next_within::<()>(0));
                if left.is_zero() || pending.session.is_over() || withdrawn.await.is_ok() {
                    break;
                }
            }
            let is_unanswered = lock(&daemon.approvals).pending.remove(&id).is_some();
            pending.session.unheeded.store(is_unanswered && pending.asked.elapsed() >= UNWATCHED_PATIENCE, Relaxed);
            daemon.announce(Signal::ApprovalClosed(pending.session.entry.id.clone(), id));
        });
        Ok(theirs)
    }

    pub(super) async fn answer(&self, caller: &Caller, id: &str, choice: Choice) -> Result<(), Error> {
        let gone = || Error::NotFound(format!("no question {} is waiting; see `corral approvals`", abridged(id, 40)));
        let pending = lock(&self.approvals).pending.get(id).cloned().ok_or_else(gone)?;
        let entry = &pending.session.entry;
        match (caller.uid == entry.uid, choice) {
            (true, Choice::Deny) => {}
            (true, _) if pending.approval_request.needs_other => {
                return Err(Error::AccessDenied("the policy wants somebody other than the owner to allow this".into()));
            }
            (true, _) => self.require(caller, Action::AnswerOwn).await?,
            (false, _) => self.require(caller, Action::AnswerAny).await?,
        }
        if choice == Choice::AllowSession && pending.approval_request.needs_other {
            return Err(Error::Refused("the policy wants a second person for each such call. Allow it once".into()));
        }
        let approver = access::user_name(caller.uid).await;
        lock(&self.approvals).pending.remove(id).ok_or_else(gone)?;
        pending.reply.send(&Verdict { choice, approver: approver.clone() }, &[]).map_err(|_| gone())?;
        say(format!("{approver} answered {} to question {id} of session {}", word(&choice), entry.id));
        Ok(())
    }
}
