//! An MCP server's event stream. The first byte says into how long parts it is cut, which must make no difference.
#![no_main]

#[expect(dead_code, reason = "only the parser is fuzzed")]
#[path = "../../src/mcp/events.rs"]
mod events;

/// What `events` takes from the root crate.
mod wire {
    pub mod lines {
        pub const LONGEST_LINE: usize = usize::MAX;
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((length, stream)) = bytes.split_first() else { return };
    let mut in_parts = events::Events::default();
    let mut found = Vec::new();
    for part in stream.chunks(usize::from(*length) + 1) {
        found.extend(in_parts.feed(part).expect("there is no limit here"));
    }
    let mut whole = events::Events::default();
    assert_eq!(whole.feed(stream), Some(found));
    assert_eq!(whole.last_id, in_parts.last_id);
    assert_eq!(whole.retry, in_parts.retry);
});
