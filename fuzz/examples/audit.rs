//! An audit trail, through the reader and the verifier. A null byte separates a session's log from the index.
#![no_main]

use std::fs;

use corral_audit::{Checkpoint, Directory, Filter, Reader, verify};

/// The session of the seed.
const LOG: &str = "a09ff0f7dd38c0a1.jsonl";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let scratch = tempfile::tempdir().expect("a scratch directory can be made");
    for (name, content) in [LOG, "index"].into_iter().zip(bytes.splitn(2, |byte| *byte == 0)) {
        fs::write(scratch.path().join(name), content).expect("the scratch directory can be written");
    }
    let store = Directory(scratch.path().to_owned());
    let reader = Reader::new(&store, Filter::default()).expect("the scratch directory can be read");
    // A line gives at most one record or error.
    assert!(reader.count() <= bytes.split(|byte| *byte == b'\n').count());
    verify(&store, Checkpoint::default()).expect("damage is a finding, not an error");
});
