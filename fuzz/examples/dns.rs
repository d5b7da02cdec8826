//! A DNS query, and the answer to it.
#![no_main]

#[expect(dead_code, reason = "only the parser is fuzzed")]
#[path = "../../src/proxy/dns.rs"]
mod dns;

use std::net::Ipv4Addr;

use corral_policy::rule;

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    let Some(query) = dns::Query::parse(packet) else { return };
    for address in [None, Some(Ipv4Addr::LOCALHOST)] {
        let response = query.answer(address);
        assert!(response[..2] == packet[..2] && response.len() <= packet.len() + 16);
        assert!(dns::Query::parse(&response).is_none());
    }
});
