//! What git's client and server send, and the address of a remote.
#![no_main]

use corral_audit::printing;
use corral_policy::rule;

#[expect(dead_code, reason = "only the parser is fuzzed")]
#[path = "../../src/git/address.rs"]
mod address;
#[expect(dead_code, reason = "only the parsers are fuzzed")]
#[path = "../../src/git/wire.rs"]
mod wire;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = wire::default_branch(bytes);
    if let Some(Ok(push)) = wire::Push::parse_start(bytes) {
        push.rejection("no");
        assert!(push.updates.is_empty() || !wire::is_fetch_request(bytes));
        // Whatever part has arrived, the push is unfinished or is the same.
        if let Some(early) = wire::Push::parse_start(&bytes[..bytes.len() / 2]) {
            assert_eq!(early.map(|early| early.updates), Ok(push.updates));
        }
    }
    let text = String::from_utf8_lossy(bytes);
    let (base, relative) = text.split_once('\n').unwrap_or((&text, ""));
    if let Some(address) = address::Address::parse(base) {
        assert!(!address.destination.starts_with('-'));
        address.repository();
        address.join(relative);
    }
});
