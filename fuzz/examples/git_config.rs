//! Git's configuration files.
#![no_main]

#[expect(dead_code, reason = "only the parser is fuzzed")]
#[path = "../../src/git/config.rs"]
mod config;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(entries) = config::parse(bytes) else { return };
    for entry in &entries {
        // An entry before the first heading cannot be written under one.
        if entry.key.section.is_empty() {
            continue;
        }
        let again = config::parse(entry.written().as_bytes()).expect("what we write can be read");
        assert!(matches!(&again[..], [only] if only.key == entry.key && only.value == entry.value));
    }
});
