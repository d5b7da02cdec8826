//! Holds a connection to an unlisted host while a person is asked about it.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::egress_policy::EgressPolicy;
use crate::audit::{self, Decider, Outcome};
use crate::rule::Host;

/// How often a client that waits for a person is checked for having left.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Asks a person about the host in `event`, for as long as the client waits, and puts the answer there. If the
/// client leaves first, the error is the reason for refusing it.
pub(super) async fn ask(
    egress_policy: &impl EgressPolicy,
    client: BorrowedFd<'_>,
    host: &Host,
    port: u16,
    event: &mut audit::Network,
) -> Result<(), String> {
    let reason = format!("{} Nobody had answered when the connection ended.", event.reason);
    let denial = audit::Network {
        decision: Outcome::Deny,
        decided_by: Decider::Nobody,
        reason: reason.clone(),
        ..event.clone()
    };
    let consent = tokio::select! {
        biased;
        consent = egress_policy.ask(host, port, denial) => consent,
        () = until_closed(client) => return Err(reason),
    };
    event.decision = if consent.allowed { Outcome::Allow } else { Outcome::Deny };
    event.decided_by = consent.decided_by;
    event.approver = consent.approver;
    if consent.allowed {
        event.reason = format!("{host} was approved for this session.");
        event.rule = Some("network.unlisted".into());
    }
    Ok(())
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
