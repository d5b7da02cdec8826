//! Decides whether a sandbox may reach a host, and makes the connection. The address that is checked is the one dialled.

use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use tokio::net::TcpStream;

use super::addresses::{self, Scope};
use super::chain::Proxy;
use super::dial::{self, Link};
use super::egress_policy::{EgressPolicy, Rules};
use super::question;
use super::splice::{self, Unsent};
use super::upstream::Error;
use crate::audit::{self, Decider, Outcome};
use crate::policy::{Origin, Sourced, Unlisted};
use crate::rule::{Host, HostPattern};

/// Why there is no connection.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Unreachable(#[from] Error),
}

/// What the lists say of a host, on one port or, for a lookup, on any. `Ask` leaves it to a person.
pub fn ruling(rules: &Rules, host: &Host, port: Option<u16>) -> audit::Network {
    let network = &rules.network;
    let shown = port.map_or_else(|| host.to_string(), |port| format!("{host}:{port}"));
    let event = |decision, reason: String, rule: String, origin: &Origin| audit::Network {
        host: host.to_string(),
        port,
        address: None,
        decision,
        decided_by: Decider::Policy,
        approver: None,
        reason,
        rule: Some(rule),
        source: Some(origin.to_string()),
        tool_use_id: None,
        mcp_server: None,
        mcp_remote: false,
    };
    let fits =
        |entry: &&Sourced<HostPattern>| port.map_or(entry.value.names(host), |port| entry.value.matches(host, port));
    if let Some(entry) =
        network.denied_domains.iter().filter(fits).find(|entry| port.is_some() || entry.value.port().is_none())
    {
        let reason = format!("{shown} is blocked by {} in network.denied_domains ({}).", entry.value, entry.origin);
        return event(Outcome::Deny, reason, entry.value.to_string(), &entry.origin);
    }
    if let Some(entry) = network.host_ports.iter().find(|entry| host.is_loopback() && port == Some(entry.value)) {
        return event(
            Outcome::Allow,
            "The port is in network.host_ports.".into(),
            "network.host_ports".into(),
            &entry.origin,
        );
    }
    if let Some(entry) = network.allowed_domains.iter().filter(fits).max_by_key(|entry| entry.value.is_exact()) {
        let reason = format!("{shown} is allowed by {} in {}.", entry.value, rules.key);
        return event(Outcome::Allow, reason, entry.value.to_string(), &entry.origin);
    }
    let asks = network.unlisted.value == Unlisted::Ask && !host.is_loopback();
    let key = if host.is_loopback() { "network.host_ports" } else { &rules.key };
    let reason = format!("{shown} is not in {key}. The policy's owner can add it there.");
    event(if asks { Outcome::Ask } else { Outcome::Deny }, reason, key.to_owned(), &network.unlisted.origin)
}

/// Why `host`, which is allowed, may not be reached at `address`.
pub fn objection(rules: &Rules, host: &Host, port: u16, address: IpAddr) -> Option<(String, String)> {
    let network = &rules.network;
    let literal = Host::from(address);
    if let Some(entry) =
        network.denied_domains.iter().find(|entry| entry.value.is_exact() && entry.value.matches(&literal, port))
    {
        let reason = format!(
            "{host} leads to {literal}, which is blocked by {} in network.denied_domains ({}).",
            entry.value, entry.origin
        );
        return Some((reason, entry.value.to_string()));
    }
    let lists = |host: &Host| {
        network.allowed_domains.iter().any(|entry| entry.value.is_exact() && entry.value.matches(host, port))
    };
    let is_host_port = host.is_loopback() && network.host_ports.iter().any(|entry| entry.value == port);
    let reach = if lists(host) || is_host_port { addresses::reach_of_listed(host) } else { Scope::Public };
    if addresses::scope(address) <= reach || lists(&literal) {
        return None;
    }
    let subject = if *host == literal { host.to_string() } else { format!("{host} leads to {literal}, which") };
    let reason =
        format!("{subject} is a local or private address. To allow that, list the address itself in {}.", rules.key);
    Some((reason, rules.key.clone()))
}

/// A connection that the rules have admitted.
pub(super) struct Connection {
    pub link: Link,
    /// The link leads to this proxy, which reads the requests.
    pub proxy: Option<Proxy>,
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
    /// The denial, if `rules` would no longer admit the connection.
    fn denial(&self, rules: &Rules) -> Option<audit::Network> {
        let mut event = ruling(rules, &self.host, Some(self.port));
        let is_admitted = event.decision == Outcome::Allow || (event.decision == Outcome::Ask && !self.was_listed);
        if is_admitted {
            let (reason, rule) = objection(rules, &self.host, self.port, self.address?)?;
            event.reason = reason;
            event.rule = Some(rule);
        }
        event.decision = Outcome::Deny;
        event.reason += " The open connection was closed.";
        Some(event)
    }
}

/// Connects `client` to `host` if the rules allow it. `plain_http` says that whole requests will be sent.
pub(super) async fn connect(
    egress_policy: &impl EgressPolicy,
    client: BorrowedFd<'_>,
    host: &Host,
    port: u16,
    plain_http: bool,
) -> Result<Connection, Failure> {
    let rules = egress_policy.rules();
    let mut event = ruling(&rules, host, Some(port));
    let was_listed = event.decision == Outcome::Allow;
    // Nobody is asked about an address that would be refused whatever they said.
    let is_refused_address = matches!(host, Host::Ip(address) if objection(&rules, host, port, *address).is_some());
    if event.decision == Outcome::Ask && is_refused_address {
        event.decision = Outcome::Deny;
    } else if event.decision == Outcome::Ask {
        question::ask(egress_policy, client, host, port, &mut event).await.map_err(Failure::Refused)?;
    }
    let refuse = |event: audit::Network| {
        let reason = event.reason.clone();
        let _ = egress_policy.record(audit::Network { decision: Outcome::Deny, ..event });
        Failure::Refused(reason)
    };
    if event.decision == Outcome::Deny {
        return Err(refuse(event));
    }
    // The rules may have changed while a person thought.
    let rules = egress_policy.rules();
    let current = ruling(&rules, host, Some(port));
    if current.decision == Outcome::Deny {
        return Err(refuse(current));
    }

    let upstream = egress_policy.upstream();
    let proxy = upstream
        .chain
        .proxy_for(if plain_http { "http" } else { "https" }, host)
        .map_err(Error::connect(host, port))?;
    let mut addresses = match dial::resolve(host).await {
        // Behind a proxy, outside names often resolve there alone.
        Err(_) if proxy.is_some() => Vec::new(),
        resolved => resolved.map_err(Error::connect(host, port))?,
    };
    let objected = addresses.iter().find_map(|&address| Some((address, objection(&rules, host, port, address)?)));
    addresses.retain(|&address| objection(&rules, host, port, address).is_none());
    // A proxy chooses among the addresses itself, so there each one must pass.
    if let Some((address, (reason, rule))) = objected
        && (addresses.is_empty() || proxy.is_some())
    {
        let address = Some(address.to_string());
        return Err(refuse(audit::Network { address, reason, rule: Some(rule), decided_by: Decider::Policy, ..event }));
    }
    let record = |address: String| egress_policy.record(audit::Network { address: Some(address), ..event.clone() });
    let mut admission = Admission { host: host.clone(), port, address: None, was_listed };
    let Some(proxy) = proxy else {
        let stream = dial::connect(&addresses, port, |address| record(address.to_string())).await;
        let stream = stream.map_err(Error::connect(host, port))?;
        admission.address = stream.peer_addr().ok().map(|peer| peer.ip());
        return Ok(Connection { link: Link::Tcp(stream), proxy: None, admission });
    };
    record(format!("proxy {}", proxy.address())).map_err(Error::connect(host, port))?;
    let failed = Error::proxy(host, port, &proxy);
    if plain_http && proxy.speaks_http() {
        let link = proxy.open(&upstream.tls).await.map_err(failed)?;
        return Ok(Connection { link, proxy: Some(proxy), admission });
    }
    let link = proxy.tunnel(&upstream.tls, host, port).await.map_err(failed)?;
    Ok(Connection { link, proxy: None, admission })
}

/// Carries bytes both ways until both directions have ended, or new rules deny the host.
pub(super) async fn join(
    egress_policy: &impl EgressPolicy,
    mut inside: TcpStream,
    outside: Connection,
    unsent: Unsent,
) {
    let Connection { mut link, admission, .. } = outside;
    let carried = async {
        match &mut link {
            Link::Tcp(outside) => splice::join(&inside, outside, unsent).await,
            Link::Wrapped(outside) => {
                let _ = tokio::io::copy_bidirectional(&mut inside, outside).await;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;

    fn rules(text: &str) -> Rules {
        Rules { network: Policy::example(text).network, key: "network.allowed_domains".into() }
    }

    #[test]
    fn a_denial_wins_and_a_port_counts() {
        let rules = rules(
            "[network]\nallowed_domains = ['*.a.test', 'db.test:5432']\ndenied_domains = ['x.a.test', 'y.a.test:22']",
        );
        let rule = |host, port| ruling(&rules, &Host::parse(host).unwrap(), port).decision;
        assert_eq!([rule("y.a.test", Some(443)), rule("y.a.test", None), rule("db.test", None)], [Outcome::Allow; 3]);
        assert_eq!([rule("x.a.test", None), rule("y.a.test", Some(22)), rule("db.test", Some(80))], [Outcome::Deny; 3]);
    }

    #[test]
    fn only_a_listing_opens_an_address_that_is_not_public() {
        let rules = rules(
            "[network]\nallowed_domains = ['*', 'a.example', 'git.corp', '10.9.0.0/16']\ndenied_domains = ['192.0.2.7']",
        );
        let passes = |host, address: &str| {
            objection(&rules, &Host::parse(host).unwrap(), 443, address.parse().unwrap()).is_none()
        };
        assert!(passes("b.example", "192.0.2.1") && passes("git.corp", "10.0.0.1") && passes("b.example", "10.9.0.1"));
        for (host, address) in [
            ("b.example", "10.0.0.1"),
            ("a.example", "127.0.0.1"),
            ("git.corp", "169.254.0.9"),
            ("wiki.corp", "10.0.0.1"),
            ("a.example", "192.0.2.7"),
            ("localhost", "127.0.0.1"),
        ] {
            assert!(!passes(host, address), "{host} {address}");
        }
    }
}
