//! Hosts in one spelling, and patterns over them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::wildcard::Wildcard;

/// The longest name that DNS can carry.
const LONGEST_NAME: usize = 253;

/// Text that is not a host or a host pattern.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a host: {cause}")]
pub struct HostError {
    text: String,
    cause: &'static str,
}

impl HostError {
    fn new(text: &str, cause: &'static str) -> Self {
        Self { text: crate::printing::abridged(text, 80), cause }
    }
}

/// A host, normalised so that two spellings of it are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// Lower-case ASCII, with no final dot.
    Name(String),
    /// An IPv4 address is never held in its IPv6-mapped form.
    Ip(IpAddr),
}

impl Host {
    /// Reads a name or an address in any form that a URL allows. Brackets around IPv6 are optional.
    pub fn parse(text: &str) -> Result<Self, HostError> {
        match Self::parse_with_stars(text)? {
            Self::Name(name) if name.contains('*') => Err(HostError::new(text, "only a pattern may hold `*`")),
            host => Ok(host),
        }
    }

    /// Whether this means the machine itself, whatever any resolver says.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Ip(address) => address.is_loopback(),
        }
    }

    fn parse_with_stars(text: &str) -> Result<Self, HostError> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(address.into());
        }
        let invalid = || HostError::new(text, "write a name such as example.com, or an IP address");
        match url::Host::parse(text).map_err(|_| invalid())? {
            url::Host::Ipv4(address) => Ok(IpAddr::V4(address).into()),
            url::Host::Ipv6(address) => Ok(IpAddr::V6(address).into()),
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let is_label = |label: &str| {
                    !label.is_empty() && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_*".contains(&c))
                };
                let valid = name.len() <= LONGEST_NAME && name.split('.').all(is_label);
                if valid { Ok(Self::Name(name.to_owned())) } else { Err(invalid()) }
            }
        }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Ip(address.to_canonical())
    }
}

/// An IPv6 address is shown in brackets, so that a port can follow.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Ip(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Ip(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// A set of hosts, on one port or on all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Any,
    One(Host),
    Network(IpNet),
    /// A name with stars. A leading `*.` is one label or more; any other star stays within its label.
    Names(String),
}

impl HostPattern {
    /// Reads `*`, `*.example.com`, a host or a CIDR block, each with an optional `:port`.
    pub fn parse(text: &str) -> Result<Self, HostError> {
        if text.contains("://") {
            return Err(HostError::new(text, "leave out the scheme and the path"));
        }
        let (hosts, port) = match text.rsplit_once(':') {
            Some((hosts, "*")) => (hosts, None),
            Some((hosts, port)) if !hosts.contains(':') || hosts.ends_with(']') || hosts.contains('/') => {
                let port = port.parse().ok().filter(|&port| port != 0);
                (hosts, Some(port.ok_or_else(|| HostError::new(text, "a port is a number from 1 to 65535"))?))
            }
            _ => (text, None),
        };
        let hosts = if hosts == "*" {
            Hosts::Any
        } else if hosts.contains('/') {
            let cause = "leave out the path, or write a network such as 10.0.0.0/8";
            Hosts::Network(hosts.parse::<IpNet>().map_err(|_| HostError::new(text, cause))?.trunc())
        } else {
            match Host::parse_with_stars(hosts)? {
                Host::Name(name) if name.contains('*') => Hosts::Names(name),
                host => Hosts::One(host),
            }
        };
        Ok(Self { hosts, port })
    }

    /// Just `host`, on `port` or on every port.
    pub fn exactly(host: Host, port: Option<u16>) -> Self {
        Self { hosts: Hosts::One(host), port }
    }

    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.port.is_none_or(|ours| ours == port) && self.hosts.contains(host)
    }

    /// Like [`Self::matches`], where no port means those of HTTP and HTTPS.
    pub fn matches_web(&self, host: &Host, port: u16) -> bool {
        (self.port.is_some() || [80, 443].contains(&port)) && self.matches(host, port)
    }

    /// Whether this matches `host` on some port.
    pub fn names(&self, host: &Host) -> bool {
        self.hosts.contains(host)
    }

    /// The one port that this is about, if it is not about all.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The one host that this is about, if it is not a wildcard or a block.
    pub fn host(&self) -> Option<&Host> {
        if let Hosts::One(host) = &self.hosts { Some(host) } else { None }
    }

    /// Whether this is about addresses, or `localhost`, rather than names that must be looked up.
    pub fn is_address(&self) -> bool {
        matches!(&self.hosts, Hosts::Network(_) | Hosts::One(Host::Ip(_))) || self.host().is_some_and(Host::is_loopback)
    }

    /// Whether this names one host or a block of addresses, rather than whatever fits a `*`.
    pub fn is_exact(&self) -> bool {
        matches!(self.hosts, Hosts::One(_) | Hosts::Network(_))
    }

    /// Whether this matches everything that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let hosts = match (&self.hosts, &other.hosts) {
            (Hosts::Any, _) => true,
            (ours, Hosts::One(host)) => ours.contains(host),
            (Hosts::Network(ours), Hosts::Network(theirs)) => ours.contains(theirs),
            (Hosts::Names(ours), Hosts::Names(theirs)) => {
                (ours.starts_with("*.") || !theirs.starts_with("*.")) && name_matches(ours, theirs)
            }
            _ => false,
        };
        hosts && (self.port.is_none() || self.port == other.port)
    }
}

impl Hosts {
    fn contains(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Any, _) => true,
            (Self::One(ours), _) => ours == host,
            (Self::Network(network), Host::Ip(address)) => network.contains(address),
            (Self::Names(pattern), Host::Name(name)) => name_matches(pattern, name),
            (Self::Names(pattern), Host::Ip(address)) => name_matches(pattern, &address.to_string()),
            (Self::Network(_), Host::Name(_)) => false,
        }
    }
}

fn name_matches(pattern: &str, name: &str) -> bool {
    let parent = pattern.strip_prefix("*.");
    let mut labels = name.rsplit('.');
    let fits = |ours: &str, label: &str| ours == label || (ours.contains('*') && Wildcard::new(ours).matches(label));
    parent.unwrap_or(pattern).rsplit('.').all(|ours| labels.next().is_some_and(|label| fits(ours, label)))
        && labels.next().is_some() == parent.is_some()
}

impl FromStr for HostPattern {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        Self::parse(text)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Any => f.write_str("*"),
            Hosts::One(host) => write!(f, "{host}"),
            Hosts::Network(network) => write!(f, "{network}"),
            // Names of one label. Without the final dot, it would be read back as every host.
            Hosts::Names(pattern) if pattern == "*" => f.write_str("*."),
            Hosts::Names(pattern) => f.write_str(pattern),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_host_is_the_same_host() {
        for (text, normal) in [
            ("EXAMPLE.com.", "example.com"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("example。com", "example.com"),
            ("0xC0.0.2.1", "192.0.2.1"),
            ("3221225985", "192.0.2.1"),
            ("[::ffff:192.0.2.1]", "192.0.2.1"),
            ("2001:DB8:0::1", "[2001:db8::1]"),
        ] {
            assert_eq!(Host::parse(text).unwrap().to_string(), normal);
        }
        for text in ["", ".", "a..b", "a.b..", "a b", "*.a", "a\0.b", "a@b", "a:80"] {
            assert!(Host::parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn patterns_match_whole_labels_and_ports() {
        for (pattern, host, port, expected) in [
            ("*", "192.0.2.1", 1, true),
            ("*:443", "a.test", 80, false),
            ("*.b.test", "x.y.b.test", 443, true),
            ("*.b.test", "b.test", 443, false),
            ("*.b.test", "ab.test", 443, false),
            ("*.Bücher.test", "a.bücher.test", 443, true),
            ("api-*.test", "api-1.test", 443, true),
            ("a.*", "a.other.test", 443, false),
            ("a.test:5432", "a.test", 5432, true),
            ("a.test:5432", "a.test", 443, false),
            ("192.0.2.0/24", "192.0.2.9", 22, true),
            ("192.0.2.0/24:80", "192.0.2.9", 22, false),
            ("2001:db8::/32", "[2001:db8::1]", 22, true),
            ("[::1]:80", "::1", 80, true),
            ("::1", "[::1]", 80, true),
            ("*.", "intranet", 80, true),
            ("*.:80", "a.test", 80, false),
        ] {
            let parsed = HostPattern::parse(pattern).unwrap();
            assert_eq!(parsed.matches(&Host::parse(host).unwrap(), port), expected, "{pattern} {host}");
            assert_eq!(HostPattern::parse(&parsed.to_string()).unwrap(), parsed);
        }
        for text in ["https://a.test", "a.test/x", "a.test:0", "a.test:http", ""] {
            assert!(HostPattern::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_pattern_covers_only_narrower_ones() {
        let covers = |a, b| HostPattern::parse(a).unwrap().covers(&HostPattern::parse(b).unwrap());
        assert!(
            covers("*.test", "*.a.test:1") && covers("*.a.test", "*.a.test") && covers("10.0.0.0/8", "10.1.0.0/16")
        );
        assert!(!covers("*.a.test", "*.test") && !covers("a.test:1", "a.test") && !covers("*.test", "*"));
    }
}
