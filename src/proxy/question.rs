//! Holds a connection or a request while a person is asked about it.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::egress_policy::{Extent, HostDecision};
use crate::audit::{self, Decider, Outcome};

/// How often a client that waits for a person is checked for having left.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Has a person asked about `event`, for as long as the client waits, and puts the answer there. If the client leaves
/// first, the error is the reason for refusing it. `ask` is given the denial to record in that case.
pub(super) async fn ask(
    client: BorrowedFd<'_>,
    event: &mut audit::Network,
    ask: impl AsyncFnOnce(audit::Network) -> HostDecision,
) -> Result<Option<Extent>, String> {
    let reason = format!("{} Nobody had answered when the connection ended.", event.reason);
    let denial = audit::Network {
        decision: Outcome::Deny,
        decided_by: Decider::Nobody,
        reason: reason.clone(),
        ..event.clone()
    };
    let consent = tokio::select! {
        biased;
        consent = ask(denial) => consent,
        () = until_closed(client) => return Err(reason),
    };
    event.decision = if consent.granted.is_some() { Outcome::Allow } else { Outcome::Deny };
    event.decided_by = consent.decided_by;
    event.approver = consent.approver;
    Ok(consent.granted)
}

/// Returns when the client has closed its side. What it has sent stays unread, so readiness says nothing.
async fn until_closed(client: BorrowedFd<'_>) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let mut watched = [PollFd::from_borrowed_fd(client, PollFlags::RDHUP)];
        if poll(&mut watched, Some(&Timespec::default())) == Ok(1) {
            return;
        }
    }
}
