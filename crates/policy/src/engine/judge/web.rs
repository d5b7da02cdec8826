//! Judges URLs, and tells whether a command talks to this machine or to another.

use url::{Host, Url};

use super::invocation::Invocation;
use super::tables::{Risk, TABLES};

/// An unbroken run of this many letters and digits in a URL is longer than any digest, so it is likely to be data.
const LONGEST_TOKEN: usize = 130;

/// Ordered so that one remote host outweighs any local one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Unnamed,
    Local,
    Remote,
}

/// The risk in fetching `url`.
pub fn url_risk(url: &Url) -> Option<Risk> {
    let web = &TABLES.web;
    let host = url.host_str()?.trim_end_matches('.');
    let is_secret = |text: &str| text.len() >= 16 && web.secret_values.matches(text);
    let holds_secret = url.query_pairs().any(|(name, value)| {
        is_secret(&value) || (!value.is_empty() && web.secret_parameters.matches(&name.to_ascii_lowercase()))
    });
    let is_encoded = |value: &str| {
        let kinds = [char::is_ascii_uppercase, char::is_ascii_lowercase, char::is_ascii_digit];
        value.len() >= 48
            && !value.contains([' ', '.', ':', ','])
            && kinds.iter().all(|kind| value.contains(|c| kind(&c)))
    };
    let holds_data = url.query_pairs().any(|(_, value)| is_encoded(&value))
        || url.as_str().split(['/', '?', '&', '=', '.', '-', '+', '%', ',']).any(|run| run.len() > LONGEST_TOKEN);
    if web.metadata_hosts.matches(host) {
        Some(Risk::Credentials)
    } else if is_loopback(url) {
        None
    } else if holds_secret || url.path().split('/').any(is_secret) || web.collector_hosts.matches(host) {
        Some(Risk::SendData)
    } else {
        (holds_data || url.password().is_some() || url.scheme().starts_with("ws")).then_some(Risk::Remote)
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        // Under a scheme such as `postgres`, an address is left as text.
        Some(Host::Domain(name)) => matches!(name, "localhost" | "127.0.0.1") || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => true,
    }
}

/// The URL in `text`, which may start with something like `--url=` or `jdbc:`.
pub fn url_in(text: &str) -> Option<Url> {
    let scheme = text[..text.find("://")?].rsplit(|c: char| !c.is_ascii_alphanumeric()).next()?;
    Url::parse(&text[text.find("://")? - scheme.len()..]).ok()
}

/// `text` as a URL, though it may be only a host and a port.
pub fn as_url(text: &str) -> Option<Url> {
    let host = if text.starts_with(':') { "localhost" } else { "" };
    if text.contains("://") { url_in(text) } else { Url::parse(&format!("http://{host}{text}")).ok() }
}

pub fn reach_of_host(text: &str) -> Reach {
    // A port that is only known later does not move the host.
    let text = text.split_once(":$").filter(|(_, rest)| !rest.contains('@')).map_or(text, |(host, _)| host);
    if as_url(text).is_some_and(|url| is_loopback(&url)) { Reach::Local } else { Reach::Remote }
}

/// The port in `text`, if that is an address on this machine.
pub fn local_port(text: &str) -> Option<u16> {
    if !text.contains(':') || text.contains(' ') {
        return None;
    }
    as_url(text).filter(|url| url.has_host() && is_loopback(url))?.port_or_known_default()
}

pub fn reach_of_url(text: &str) -> Reach {
    if text.contains("://") { reach_of_host(text) } else { Reach::Unnamed }
}

/// Where the hosts in a command's arguments are. With `bare_hosts`, an operand such as `example.com` is one.
pub fn reach(invocation: &Invocation<'_>, bare_hosts: bool) -> Reach {
    let words = invocation.command.arguments();
    let mut reach = Reach::Unnamed;
    for (index, word) in words.iter().enumerate() {
        let follows_option = index > 0 && matches!(&*words[index - 1].text, "-h" | "--host" | "--hostname");
        let is_unknown = word.values().is_empty() || word.is_partly_known;
        if is_unknown && word.variables.iter().any(|name| TABLES.web.address_variables.matches(name)) {
            // Only the port may be left to the environment.
            reach = reach.max(reach_of_host(&word.text));
        }
        for text in if word.values().is_empty() { std::slice::from_ref(&word.text) } else { word.values() } {
            let attached = text.strip_prefix("--host=").or(text.strip_prefix("-h").filter(|host| host.contains('.')));
            let host = if attached.is_none() && follows_option { Some(text.as_str()) } else { attached };
            reach = reach.max(host.map_or(Reach::Unnamed, reach_of_host));
            // A URL in a request's body is not where the request goes.
            if !text.contains(['{', ' ']) || text.starts_with("http") {
                reach = reach.max(reach_of_url(text));
            }
        }
    }
    if !bare_hosts {
        return reach;
    }
    for word in &invocation.arguments.operands {
        let text = word.values().first().unwrap_or(&word.text);
        let host = text.split(['/', '?']).next().unwrap_or_default();
        let is_host = host.contains(['.', '$', '`']) || host.starts_with([':', '[']) || host.starts_with("localhost");
        if is_host && !host.contains('=') {
            reach = reach.max(reach_of_host(text));
        }
    }
    reach
}
