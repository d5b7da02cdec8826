//! Tells the addresses that any allowed name may lead to from those that a policy must list.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

use crate::rule::Host;

/// Ordered from the least guarded to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Public,
    Private,
    /// This machine or its link, where cloud metadata services are, and what is no unicast address at all.
    Local,
}

const LOCAL: &str = "0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 192.0.0.0/24 224.0.0.0/3 100.100.100.200/32 \
                     168.63.129.16/32 ::/96 fe80::/10 ff00::/8 fd00:ec2::/32";
const PRIVATE: &str =
    "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 198.18.0.0/15 fc00::/7 fec0::/10 64:ff9b:1::/48";
/// Endings that no public name has.
const INTERNAL_NAMES: &[&str] = &[".internal", ".local", ".lan", ".corp", ".home", ".home.arpa", ".intranet"];

static BLOCKS: LazyLock<Vec<(IpNet, Scope)>> = LazyLock::new(|| {
    let parse = |block: &str| block.parse().expect("the blocks are constant, and tested");
    let of = |blocks: &'static str, scope| blocks.split_whitespace().map(move |block| (parse(block), scope));
    of(LOCAL, Scope::Local).chain(of(PRIVATE, Scope::Private)).collect()
});

pub(super) fn scope(address: IpAddr) -> Scope {
    let address = carried(address.to_canonical());
    BLOCKS.iter().find(|(block, _)| block.contains(&address)).map_or(Scope::Public, |(_, scope)| *scope)
}

/// The IPv4 address that a NAT64 or 6to4 address leads to.
fn carried(address: IpAddr) -> IpAddr {
    let IpAddr::V6(long) = address else { return address };
    match long.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into()
        }
        _ => address,
    }
}

/// How far a name may lead when a policy lists exactly that name. Whoever owns a public one decides where it points.
pub(super) fn reach_of_listed(host: &Host) -> Scope {
    match host {
        _ if host.is_loopback() => Scope::Local,
        Host::Name(name) if !name.contains('.') || INTERNAL_NAMES.iter().any(|ending| name.ends_with(ending)) => {
            Scope::Private
        }
        _ => Scope::Public,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_same_scope_in_every_wrapping() {
        for (addresses, expected) in [
            (
                "127.9.9.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 169.254.1.1 64:ff9b::a9fe:101 fe80::1 255.255.255.255",
                Scope::Local,
            ),
            ("10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 fd12::1 2002:a00:1:: ::ffff:10.0.0.1", Scope::Private),
            ("192.0.2.1 172.32.0.1 2001:db8::1 64:ff9b::c000:201", Scope::Public),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(scope(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
