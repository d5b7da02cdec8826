//! The little of DNS (RFC 1035) that answers a sandbox's lookups. No query is ever passed on.

use std::net::Ipv4Addr;

use crate::rule::Host;

const HEADER: usize = 12;
const TYPE_A: [u8; 2] = [0, 1];
const NAME_ERROR: u8 = 3;

/// A query with one question.
pub(super) struct Query<'a> {
    /// The header and the question.
    packet: &'a [u8],
    /// `None` for a name that no host could have.
    pub host: Option<Host>,
}

impl<'a> Query<'a> {
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let (header, mut rest) = packet.split_at_checked(HEADER)?;
        let is_plain_query = header[2] & 0xf8 == 0 && header[4..6] == [0, 1];
        let mut labels = Vec::new();
        while let Some((&length @ 1..64, after)) = rest.split_first() {
            let (label, after) = after.split_at_checked(length.into())?;
            labels.push(String::from_utf8_lossy(label));
            rest = after;
        }
        let [0, _, _, 0, 1, after @ ..] = rest else { return None };
        let name = labels.join(".");
        let is_reverse = name.ends_with(".in-addr.arpa") || name.ends_with(".ip6.arpa");
        let host = Host::parse(&name).ok().filter(|host| matches!(host, Host::Name(_)) && !is_reverse);
        if !is_plain_query {
            return None;
        }
        Some(Self { packet: &packet[..packet.len() - after.len()], host })
    }

    /// The response. With no address, the name does not exist; with one, it has no other kind of record.
    pub fn answer(&self, address: Option<Ipv4Addr>) -> Vec<u8> {
        let mut response = self.packet.to_vec();
        let asks_for_address = response[response.len() - 4..][..2] == TYPE_A;
        let record = if asks_for_address { address } else { None };
        // An authoritative response that keeps the query's wish for recursion, and offers it.
        response[2] = 0x84 | (response[2] & 1);
        response[3] = 0x80 | if address.is_some() { 0 } else { NAME_ERROR };
        response[6..HEADER].copy_from_slice(&[0, record.is_some().into(), 0, 0, 0, 0]);
        if let Some(address) = record {
            // The question's name, type A, class IN, a minute to live, and four bytes.
            response.extend([0xc0, HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
            response.extend(address.octets());
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const QUERY: &[u8] = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x01A\x04test\0\0\x01\0\x01";

    #[test]
    fn an_address_follows_the_question() {
        let query = Query::parse(QUERY).unwrap();
        assert_eq!(query.host, Some(Host::Name("a.test".into())));
        assert!(query.answer(Some(Ipv4Addr::new(127, 1, 0, 2))).ends_with(b"\x04\x7f\x01\0\x02"));
        assert_eq!(query.answer(None)[..8], *b"\x12\x34\x85\x83\0\x01\0\0");
    }

    proptest! {
        #![proptest_config(crate::seeded(4000))]
        #[test]
        fn a_damaged_query_is_dropped_or_answered_in_kind(edits in prop::collection::vec((0..QUERY.len(), any::<u8>()), 0..4), cut in 0..40_usize) {
            let mut packet = QUERY.to_vec();
            for (at, byte) in edits {
                packet[at] = byte;
            }
            packet.truncate(cut);
            if let Some(query) = Query::parse(&packet) {
                let response = query.answer(Some(Ipv4Addr::LOCALHOST));
                prop_assert!(response[..2] == packet[..2] && response.len() <= packet.len() + 16);
                prop_assert!(Query::parse(&response).is_none());
            }
        }
    }
}
