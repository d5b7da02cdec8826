//! What the policy's lists say of a host, an address or a request. Nothing here does any I/O.

use std::net::IpAddr;

use super::addresses::{self, Scope};
use super::egress_policy::Rules;
use crate::audit::{self, Decider, Outcome};
use crate::policy::{Allowance, AllowanceKind, Origin, Sourced, Unlisted};
use crate::rule::{Host, HostPattern, RequestLine, RequestPattern};

const SSH_PORT: u16 = 22;

impl Rules {
    /// A record of what the policy says, as far as no sandbox and no address matters.
    pub fn event(host: &Host, port: Option<u16>, decision: Outcome, reason: String, rule: String) -> audit::Network {
        audit::Network {
            host: host.to_string(),
            port,
            address: None,
            decision,
            decided_by: Decider::Policy,
            approver: None,
            reason,
            rule: Some(rule),
            source: None,
            tool_use_id: None,
            mcp_server: None,
            mcp_remote: false,
            for_setup: false,
            method: None,
            path: None,
            download: false,
            credential: None,
        }
    }

    /// Whether anything may be sent there, unless a rule about requests says otherwise.
    pub fn is_whole(&self, host: &Host, port: u16) -> bool {
        self.network.allowed_domains.iter().any(|entry| entry.value.matches(host, port))
            || (host.is_loopback() && self.network.host_port_entry(port).is_some())
    }

    /// Whether a denial or a question could hold for a request there. Unless it names them, a rule is not about ssh's
    /// port or the host's loopback.
    pub(super) fn restricts_requests(&self, host: &Host, port: u16) -> bool {
        let network = &self.network;
        network.deny_requests.iter().chain(&network.ask_requests).map(|entry| entry.value.hosts()).any(|hosts| {
            hosts.matches(host, port)
                && (port != SSH_PORT || hosts.port().is_some())
                && (!host.is_loopback() || hosts.is_exact())
        })
    }

    pub(super) fn asks_about(&self, host: &Host) -> bool {
        self.network.unlisted.value == Unlisted::Ask && !host.is_loopback()
    }

    fn remedy(&self, kind: AllowanceKind, value: impl ToString) -> String {
        if self.takes_grants {
            return Allowance::new(kind, value).remedy(true);
        }
        format!("The policy's owner can add it to {}.", self.key)
    }

    fn fetch_key(&self) -> String {
        self.key.replace("allowed_domains", "fetch_domains")
    }
}

/// What the lists say of a host, on one port or, for a lookup, on any. `Ask` leaves it to a person. `download` is set
/// where only downloads, or certain requests, are allowed.
pub fn ruling(rules: &Rules, host: &Host, port: Option<u16>) -> audit::Network {
    let network = &rules.network;
    let shown = port.map_or_else(|| host.to_string(), |port| format!("{host}:{port}"));
    let event = |decision, reason: String, rule: String, origin: &Origin| audit::Network {
        source: Some(origin.to_string()),
        ..Rules::event(host, port, decision, reason, rule)
    };
    let fits =
        |entry: &&Sourced<HostPattern>| port.map_or(entry.value.names(host), |port| entry.value.matches(host, port));
    let fits_web = |hosts: &HostPattern| port.map_or(hosts.names(host), |port| hosts.matches_web(host, port));
    if let Some(entry) =
        network.denied_domains.iter().filter(fits).find(|entry| port.is_some() || entry.value.port().is_none())
    {
        let reason = format!("{shown} is blocked by {} in network.denied_domains ({}).", entry.value, entry.origin);
        return event(Outcome::Deny, reason, entry.value.to_string(), &entry.origin);
    }
    if let Some(entry) = port.filter(|_| host.is_loopback()).and_then(|port| network.host_port_entry(port)) {
        let reason = "The port is in network.host_ports.".into();
        return event(Outcome::Allow, reason, "network.host_ports".into(), &entry.origin);
    }
    if let Some(entry) = network.allowed_domains.iter().filter(fits).max_by_key(|entry| entry.value.is_exact()) {
        let reason = format!("{shown} is allowed by {} in {}.", entry.value, rules.key);
        return event(Outcome::Allow, reason, entry.value.to_string(), &entry.origin);
    }
    if let Some(entry) =
        network.fetch_domains.iter().filter(|entry| fits_web(&entry.value)).max_by_key(|entry| entry.value.is_exact())
    {
        let reason = format!("{shown} can be downloaded from, by {} in {}.", entry.value, rules.fetch_key());
        return audit::Network {
            download: true,
            ..event(Outcome::Allow, reason, entry.value.to_string(), &entry.origin)
        };
    }
    if let Some(entry) = network.allow_requests.iter().find(|entry| fits_web(entry.value.hosts())) {
        let reason = format!("{shown} takes the requests in network.allow_requests, such as {}.", entry.value);
        return audit::Network {
            download: true,
            ..event(Outcome::Allow, reason, entry.value.to_string(), &entry.origin)
        };
    }
    if let Some(entry) = network.fetch_domains.iter().find(|entry| entry.value.names(host) && !host.is_loopback()) {
        let key = rules.fetch_key();
        let remedy = rules.remedy(AllowanceKind::Host, &shown);
        let reason = format!("{shown} is in {key} for other ports only. {remedy}");
        return event(Outcome::Deny, reason, rules.key.clone(), &entry.origin);
    }
    let key = if host.is_loopback() { "network.host_ports" } else { &rules.key };
    let remedy = match port {
        _ if !rules.takes_grants => "The policy's owner can add it there.".into(),
        Some(port) if host.is_loopback() => rules.remedy(AllowanceKind::Port, port),
        None | Some(80 | 443) => rules.remedy(AllowanceKind::Download, host),
        Some(_) => rules.remedy(AllowanceKind::Host, &shown),
    };
    let reason = format!("{shown} is not in {key}. {remedy}");
    let decision = if rules.asks_about(host) { Outcome::Ask } else { Outcome::Deny };
    event(decision, reason, key.to_owned(), &network.unlisted.origin)
}

fn about_request(request: RequestLine<'_>, event: audit::Network) -> audit::Network {
    audit::Network { method: Some(request.method.into()), path: Some(request.path.as_str().into()), ..event }
}

fn by_entry(
    request: RequestLine<'_>,
    decision: Outcome,
    what: &str,
    entry: &Sourced<RequestPattern>,
) -> audit::Network {
    let RequestLine { method, host, port, path } = request;
    let reason = format!("{method} {host}{} {what}: {} ({}).", path.as_str(), entry.value, entry.origin);
    let event = Rules::event(host, Some(port), decision, reason, entry.value.to_string());
    about_request(request, audit::Network { source: Some(entry.origin.to_string()), ..event })
}

/// The denial or the question that a rule has for a request.
pub(super) fn restriction(rules: &Rules, request: RequestLine<'_>) -> Option<audit::Network> {
    let network = &rules.network;
    if let Some(entry) = network.deny_requests.iter().find(|entry| entry.value.restricts(request)) {
        return Some(by_entry(request, Outcome::Deny, "is blocked by network.deny_requests", entry));
    }
    let entry = network.ask_requests.iter().find(|entry| entry.value.restricts(request))?;
    Some(by_entry(request, Outcome::Ask, "needs a person, by network.ask_requests", entry))
}

/// What the grants say of a request. With `download` set, it may carry nothing of the job's own. `objection` says why
/// it is no download. An `Ask` is about its host.
pub(super) fn grant(rules: &Rules, request: RequestLine<'_>, objection: Option<&str>) -> audit::Network {
    let RequestLine { method, host, port, path } = request;
    let network = &rules.network;
    let mut event = about_request(request, ruling(rules, host, Some(port)));
    if !event.download {
        return event;
    }
    // A question grants as much as it asks about.
    let is_asked =
        |entry: &Sourced<RequestPattern>| network.ask_requests.iter().any(|asked| asked.value == entry.value);
    let allows = |entry: &&Sourced<RequestPattern>| {
        entry.value.allows(request) || (is_asked(entry) && entry.value.restricts(request))
    };
    if let Some(entry) = network.allow_requests.iter().find(allows) {
        return by_entry(request, Outcome::Allow, "is allowed by network.allow_requests", entry);
    }
    let line = format!("{method} {host}{}", path.as_str());
    let mut remedy =
        format!("The policy's owner can add the request to network.allow_requests, or the host to {}.", rules.key);
    if rules.takes_grants {
        remedy += &format!(" `corral allow {}` does the latter.", Allowance::new(AllowanceKind::Host, host));
    }
    match (network.fetch_entry(host, port), objection) {
        (Some(_), None) => return event,
        (Some(_), Some(cause)) => {
            let key = rules.fetch_key();
            event.reason = format!("{line} is refused: {host} is in {key}, for downloads only, and {cause}. {remedy}");
            event.decision = Outcome::Deny;
            event.rule = Some(key);
        }
        (None, _) => {
            event.reason = format!("{line} is not in network.allow_requests. {remedy}");
            event.decision = if rules.asks_about(host) { Outcome::Ask } else { Outcome::Deny };
            event.rule = Some("network.allow_requests".into());
        }
    }
    audit::Network { download: false, ..event }
}

/// What the policy says of a request, before any person is asked.
pub fn request_ruling(rules: &Rules, request: RequestLine<'_>, is_download: bool) -> audit::Network {
    let granted = grant(rules, request, (!is_download).then_some("this is no download"));
    match restriction(rules, request) {
        Some(restriction) if granted.decision != Outcome::Deny => restriction,
        _ => granted,
    }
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
    let lists = |host: &Host| network.granted_hosts().any(|hosts| hosts.is_exact() && hosts.matches(host, port));
    let is_host_port = host.is_loopback() && network.host_port_entry(port).is_some();
    let reach = if lists(host) || is_host_port { addresses::reach_of_listed(host) } else { Scope::Public };
    if addresses::scope(address) <= reach || lists(&literal) {
        return None;
    }
    let subject = if *host == literal { host.to_string() } else { format!("{host} leads to {literal}, which") };
    let reason =
        format!("{subject} is a local or private address. To allow that, list the address itself in {}.", rules.key);
    Some((reason, rules.key.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;

    fn rules(text: &str) -> Rules {
        Rules { network: Policy::example(text).network, key: "network.allowed_domains".into(), takes_grants: true }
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
