//! Calls that name a URL: `WebFetch`, and `Monitor` with a WebSocket.

use url::Url;

use super::decision::quoted;
use super::index::RuleSet;
use super::judge::{Judgement, Subject};
use super::{Case, Decision};
use crate::policy::{Allowance, AllowanceKind, Mode, RuleEntry, Unlisted};
use crate::rule::{Effect, Host, HostPattern};

/// Servers refuse far shorter URLs.
const LONGEST_URL: usize = 64 * 1024;

/// Where a URL leads.
struct Endpoint {
    url: Url,
    host: Host,
    /// The port as written, and the one used if the CLI upgrades `http` to `https`.
    ports: [u16; 2],
}

impl Endpoint {
    fn parse(text: Option<&str>, schemes: [&str; 2]) -> Result<Self, Decision> {
        let parse = || {
            let url = Url::parse(text.filter(|text| text.len() <= LONGEST_URL)?).ok()?;
            if !schemes.contains(&url.scheme()) {
                return None;
            }
            let host = Host::parse(url.host_str()?).ok()?;
            let ports = [url.port_or_known_default()?, url.port().unwrap_or(443)];
            Some(Self { url, host, ports })
        };
        let [plain, secure] = schemes;
        parse().ok_or_else(|| {
            Decision::malformed(format!(
                "`url` must be a valid {plain} or {secure} URL of at most {} KiB",
                LONGEST_URL / 1024
            ))
        })
    }

    fn is_in(&self, pattern: &HostPattern) -> bool {
        self.ports.iter().any(|&port| pattern.matches(&self.host, port))
    }

    fn rule_in<'r>(&self, rules: &'r RuleSet) -> Option<&'r RuleEntry> {
        rules.for_tool("WebFetch", None).find(|entry| entry.rule.host().is_some_and(|hosts| self.is_in(hosts)))
    }
}

impl Case<'_> {
    pub(super) fn web_fetch(self, url: Option<&str>) -> Decision {
        let endpoint = match Endpoint::parse(url, ["http", "https"]) {
            Ok(endpoint) => endpoint,
            Err(refusal) => return refusal,
        };
        let host = &endpoint.host;
        self.restriction_on_host(&endpoint)
            .or_else(|| Some(Decision::by_rule(Effect::Allow, endpoint.rule_in(&self.engine.allow)?, host)))
            .or_else(|| self.approval_of_tool())
            .unwrap_or_else(|| {
                self.decide_by_mode(&format!("fetch from {}", quoted(host)), || {
                    self.judge(Subject::Fetch(&endpoint.url))
                })
            })
    }

    /// A socket carries data both ways, so a rule that approves fetching or running commands does not approve it.
    pub(super) fn web_socket(self, url: Option<&str>) -> Decision {
        let endpoint = match Endpoint::parse(url, ["ws", "wss"]) {
            Ok(endpoint) => endpoint,
            Err(refusal) => return refusal,
        };
        let what = format!("open a WebSocket to {}", quoted(&endpoint.host));
        let approval = self.rules_on_tool(&self.engine.allow).find(|entry| entry.rule.tool() == self.call.tool_name);
        let decision = match approval {
            _ if self.facts.mode == Mode::Plan => Decision::not_in_plan(&what),
            Some(entry) => Decision::by_rule(Effect::Allow, entry, &endpoint.host),
            None if endpoint.host.is_loopback() => self.decide_by_mode(&what, || Judgement::Routine),
            None => self.decide_by_mode(&what, || self.judge(Subject::Fetch(&endpoint.url))),
        };
        match self.restriction_on_host(&endpoint) {
            Some(restriction) => restriction.or_stricter(decision),
            None => decision,
        }
    }

    fn restriction_on_host(self, endpoint: &Endpoint) -> Option<Decision> {
        let by_rule = |rules: &RuleSet| Some(Decision::by_rule(rules.effect, endpoint.rule_in(rules)?, &endpoint.host));
        by_rule(&self.engine.deny).or_else(|| self.unreachable(endpoint)).or_else(|| by_rule(&self.engine.ask))
    }

    /// Denies what the proxy would refuse, so that nobody approves a call that then fails.
    fn unreachable(self, endpoint: &Endpoint) -> Option<Decision> {
        let network = &self.policy.network;
        let host = quoted(&endpoint.host);
        if let Some(denied) = network.denied_domains.iter().find(|denied| endpoint.is_in(&denied.value)) {
            let reason = format!("{host} is blocked by {} in network.denied_domains.", denied.value);
            return Some(Decision::by_sandbox(reason).citing("network.denied_domains", Some(&denied.origin)));
        }
        let is_fetch = self.call.tool_name == "WebFetch";
        let listed = network.allowed_domains.iter().any(|allowed| endpoint.is_in(&allowed.value))
            || (is_fetch && network.granted_hosts().any(|hosts| hosts.matches_web(&endpoint.host, endpoint.ports[1])));
        let (allowance, reachable) = if endpoint.host.is_loopback() {
            // A monitor may listen to a server that the session's own commands started.
            let own = self.call.tool_name == "Monitor";
            let is_granted = endpoint.ports.iter().any(|port| network.host_port_entry(*port).is_some());
            (Allowance::new(AllowanceKind::Port, endpoint.ports[0]), own || is_granted)
        } else {
            (Allowance::new(AllowanceKind::Host, &endpoint.host), network.unlisted.value == Unlisted::Ask)
        };
        if listed || reachable {
            return None;
        }
        let reason = format!("The sandbox cannot reach {host}. {}", allowance.remedy_under(self.policy));
        Some(Decision::by_sandbox(reason).citing(allowance.kind.key(), None))
    }
}
