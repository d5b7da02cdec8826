//! Git's index.
#![no_main]
#![expect(dead_code, reason = "only the parser is fuzzed")]

#[path = "../../src/git/config.rs"]
pub mod config;
#[path = "../../src/git/hash.rs"]
mod hash;
#[path = "../../src/git/index.rs"]
mod index;

/// What `hash` takes from the root crate to look at a repository. There is none here.
mod git {
    pub use crate::config;

    pub fn read(_: &std::path::Path) -> Option<Vec<u8>> {
        None
    }
}

/// Lower than the root crate's limit, so that an input can reach it.
const LARGEST_FILE: u64 = 1 << 12;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for format in [hash::ObjectFormat::Sha1, hash::ObjectFormat::Sha256] {
        let entries = index::entries(bytes, format).unwrap_or_default();
        if let Some(parsed) = index::Index::parse(bytes, format) {
            assert_eq!(index::entries(&parsed.to_bytes(), format).as_ref(), Some(&entries));
        }
        assert!(entries.iter().all(|entry| entry.id.len() == 2 * format.length() && !entry.path.contains(&0)));
        assert!(entries.iter().map(|entry| entry.path.len() as u64).sum::<u64>() <= LARGEST_FILE);
    }
});
