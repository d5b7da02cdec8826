//! Decides whether a sandbox may reach a host, and makes the connection. The address that is checked is the one dialled.

use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::addresses::{self, Scope};
use super::chain::Proxy;
use super::dial::{self, Link};
use super::egress_policy::{EgressPolicy, Extent, Rules};
use super::question;
use super::rulings::{objection, ruling};
use super::splice::{self, Unsent};
use super::tally::{Counted, Direction};
use super::upstream::Error;
use crate::audit::{self, Decider, Outcome};
use crate::rule::Host;

/// Why there is no connection, or no reply.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// It is on record.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Unreachable(#[from] Error),
}

/// Records `event` as a denial.
pub fn refuse(egress_policy: &impl EgressPolicy, event: audit::Network) -> Failure {
    let reason = event.reason.clone();
    let _ = egress_policy.record(audit::Network { decision: Outcome::Deny, download: false, ..event });
    Failure::Refused(reason)
}

/// Leave to reach a host, with the record that says whose.
#[derive(Clone)]
pub(super) struct Leave {
    pub event: audit::Network,
    /// The user's own set-up names the host, so it may be on their private network.
    pub is_users_own: bool,
}

/// A connection that the rules have admitted.
pub(super) struct Connection {
    pub link: Link,
    /// The link leads to this proxy, which reads the requests.
    pub proxy: Option<Proxy>,
    /// As it was recorded.
    pub address: String,
    admission: Admission,
}

/// Where a connection leads, and what the lists said of that.
struct Admission {
    host: Host,
    port: u16,
    /// Unknown behind a proxy.
    address: Option<IpAddr>,
    was_listed: bool,
}

impl Admission {
    /// The denial, if `rules` would no longer let the connection pass unread.
    fn denial(&self, rules: &Rules) -> Option<audit::Network> {
        let mut event = ruling(rules, &self.host, Some(self.port));
        let is_admitted = rules.is_whole(&self.host, self.port) || (rules.asks_about(&self.host) && !self.was_listed);
        if rules.restricts_requests(&self.host, self.port) {
            event.reason = format!("The requests to {} must now be read.", self.host);
        } else if is_admitted && event.decision != Outcome::Deny {
            let (reason, rule) = objection(rules, &self.host, self.port, self.address?)?;
            event.reason = reason;
            event.rule = Some(rule);
        }
        event.reason += " The open connection was closed.";
        Some(audit::Network { decision: Outcome::Deny, download: false, ..event })
    }
}

/// Follows the lists' `event` for a host, and asks a person for `extent` of it where that leaves it to one.
pub(super) async fn admit(
    egress_policy: &impl EgressPolicy,
    client: BorrowedFd<'_>,
    (host, port): (&Host, u16),
    mut event: audit::Network,
    extent: Extent,
) -> Result<Leave, Failure> {
    let rules = egress_policy.rules();
    // Nobody is asked about an address that would be refused whatever they said.
    let is_refused_address = matches!(host, Host::Ip(address) if objection(&rules, host, port, *address).is_some());
    if event.decision == Outcome::Ask && !is_refused_address {
        let ask = async |denial| egress_policy.ask(host, port, extent, denial).await;
        if let Some(granted) = question::ask(client, &mut event, ask).await.map_err(Failure::Refused)? {
            event.download = granted == Extent::Downloads;
            let what = if event.download { "Downloads from " } else { "" };
            event.reason =
                format!("{what}{host} {} approved for this session.", if event.download { "were" } else { "was" });
            event.rule = Some("network.unlisted".into());
        }
        // The rules may have changed while a person thought.
        let current = ruling(&egress_policy.rules(), host, Some(port));
        if current.decision == Outcome::Deny {
            return Err(refuse(egress_policy, current));
        }
    }
    if event.decision != Outcome::Allow {
        return Err(refuse(egress_policy, event));
    }
    Ok(Leave { event, is_users_own: false })
}

/// Has a person approve the one request in `event`, which is returned with their answer. `client` is where it waits.
pub async fn ask_once(
    egress_policy: &impl EgressPolicy,
    client: BorrowedFd<'_>,
    mut event: audit::Network,
    details: &str,
) -> Result<audit::Network, Failure> {
    let reason = event.reason.clone();
    let ask = async |denial| egress_policy.ask_once(denial, &reason, details).await;
    if question::ask(client, &mut event, ask).await.map_err(Failure::Refused)?.is_none() {
        event.reason +=
            if event.decided_by == Decider::Nobody { " Nobody approved it." } else { " A person refused it." };
        return Err(refuse(egress_policy, event));
    }
    Ok(event)
}

/// Records the connection, and makes it. `plain_http` says that whole requests will be sent.
pub(super) async fn dial(
    egress_policy: &impl EgressPolicy,
    (host, port): (&Host, u16),
    Leave { event, is_users_own }: Leave,
    plain_http: bool,
) -> Result<Connection, Failure> {
    let rules = egress_policy.rules();
    let objection = |address| {
        let is_denied =
            rules.network.denied_domains.iter().any(|entry| entry.value.matches(&Host::from(address), port));
        let is_in_reach = addresses::scope(address) <= Scope::Private || host.is_loopback();
        if is_users_own && is_in_reach && !is_denied { None } else { objection(&rules, host, port, address) }
    };
    let upstream = egress_policy.upstream();
    let proxy = upstream
        .chain
        .proxy_for(if plain_http { "http" } else { "https" }, host, port)
        .map_err(Error::connect(host, port))?;
    let mut addresses = match dial::resolve(host).await {
        // Behind a proxy, outside names often resolve there alone.
        Err(_) if proxy.is_some() => Vec::new(),
        Err(cause) => {
            // The name itself has gone out, to the resolver.
            let reason = format!("{} Its name could not be looked up.", event.reason);
            let _ = egress_policy.record(audit::Network { reason, ..event });
            return Err(Error::connect(host, port)(cause).into());
        }
        Ok(addresses) => addresses,
    };
    let objected = addresses.iter().find_map(|&address| Some((address, objection(address)?)));
    addresses.retain(|&address| objection(address).is_none());
    // A proxy chooses among the addresses itself, so there each one must pass.
    if let Some((address, (reason, rule))) = objected
        && (addresses.is_empty() || proxy.is_some())
    {
        let address = Some(address.to_string());
        let denial = audit::Network { address, reason, rule: Some(rule), decided_by: Decider::Policy, ..event };
        return Err(refuse(egress_policy, denial));
    }
    let record = |address: String| egress_policy.record(audit::Network { address: Some(address), ..event.clone() });
    let was_listed = event.decided_by == Decider::Policy;
    let mut admission = Admission { host: host.clone(), port, address: None, was_listed };
    let Some(proxy) = proxy else {
        let stream = dial::connect(&addresses, port, |address| record(address.to_string())).await;
        let stream = stream.map_err(Error::connect(host, port))?;
        admission.address = stream.peer_addr().ok().map(|peer| peer.ip());
        let address = admission.address.map(|address| address.to_string()).unwrap_or_default();
        return Ok(Connection { link: Link::Tcp(stream), proxy: None, address, admission });
    };
    let address = format!("proxy {}", proxy.address());
    record(address.clone()).map_err(Error::connect(host, port))?;
    let failed = Error::proxy(host, port, &proxy);
    if plain_http && proxy.speaks_http() {
        let link = proxy.open(&upstream.tls).await.map_err(failed)?;
        return Ok(Connection { link, proxy: Some(proxy), address, admission });
    }
    let link = proxy.tunnel(&upstream.tls, host, port).await.map_err(failed)?;
    Ok(Connection { link, proxy: None, address, admission })
}

/// Carries bytes both ways until both directions have ended, or new rules deny the host.
pub(super) async fn join(
    egress_policy: &impl EgressPolicy,
    mut inside: TcpStream,
    early: &[u8],
    outside: Connection,
    unsent: Unsent,
) {
    let Connection { mut link, admission, .. } = outside;
    let tally = egress_policy.count_request(&admission.host);
    let carried = async {
        if link.stream().write_all(early).await.is_err() {
            return;
        }
        tally.add_bytes(Direction::Out, early.len());
        match &mut link {
            Link::Tcp(outside) => splice::join(&inside, outside, unsent, &tally).await,
            Link::Wrapped(outside) => {
                let _ =
                    tokio::io::copy_bidirectional(&mut Counted { stream: &mut inside, tally: &tally }, outside).await;
            }
        }
    };
    let denied = async {
        loop {
            if let Some(denial) = admission.denial(&egress_policy.rules()) {
                return denial;
            }
            egress_policy.rules_changed().await;
        }
    };
    tokio::select! {
        () = carried => {}
        denial = denied => {
            let _ = egress_policy.record(denial);
            splice::reset_on_close(&inside);
        }
    }
}
