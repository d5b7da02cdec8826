//! The agent CLI's own connections for a subscription. No rule of the policy applies to them, and nothing reads them.

use std::io;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::dial::Link;
use super::egress::Failure;
use super::egress_policy::{EgressPolicy, Rules};
use super::upstream::{Error, Site};
use crate::audit::Outcome;

pub struct Unread(Link);

impl Unread {
    /// Records the connection, and makes it. `leave` says why it may not be made yet, or any more.
    pub async fn open(
        egress_policy: &impl EgressPolicy,
        site: &Site,
        leave: Result<(), String>,
    ) -> Result<Self, Failure> {
        let failed = || Error::connect(&site.host, site.port);
        leave.map_err(io::Error::other).map_err(failed())?;
        let reason = "Claude Code uses your subscription through this connection, which is not read.".into();
        let event = Rules::event(&site.host, Some(site.port), Outcome::Allow, reason, "subscription".into());
        egress_policy.record(event).map_err(failed())?;
        Ok(Self(egress_policy.upstream().tunnel(site).await?))
    }

    /// `early` is what has been read of the client's stream already.
    pub async fn carry(mut self, mut inside: TcpStream, early: &[u8]) -> Option<()> {
        self.0.stream().write_all(early).await.ok()?;
        tokio::io::copy_bidirectional(&mut inside, self.0.stream()).await.ok().map(drop)
    }
}
