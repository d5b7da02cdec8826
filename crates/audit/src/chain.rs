//! Links JSON lines by their hashes.
//!
//! A line ends in `,"hash":"HEX"}`, and HEX is the SHA-256 of every byte before that comma. Those bytes include `prev`,
//! the hash of the line before. Checking a chain therefore needs no canonical form of JSON.

use std::fs::File;
use std::io::{self, Write};

use serde::Serialize;
use sha2::{Digest, Sha256};

/// The place of the next line in a chain.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Link {
    pub seq: u64,
    pub prev: String,
}

impl Default for Link {
    fn default() -> Self {
        Self { seq: 0, prev: "0".repeat(64) }
    }
}

pub(super) fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(super) fn decode(hash: &str) -> Option<[u8; 32]> {
    let mut digest = [0; 32];
    hex::decode_to_slice(hash, &mut digest).ok().map(|()| digest)
}

/// Whether `line`, without its line break, ends in `hash` and has that hash.
pub(super) fn is_sealed(line: &[u8], hash: &str) -> bool {
    let body = [r#""}"#, hash, r#","hash":""#].iter().try_fold(line, |rest, end| rest.strip_suffix(end.as_bytes()));
    body.zip(decode(hash)).is_some_and(|(body, digest)| Sha256::digest(body)[..] == digest)
}

/// Appends `object`, which holds `link`, mirrors it, and moves `link` on. A failed write leaves the file as it was.
pub(super) fn append(mut file: &File, link: &mut Link, object: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_string(object)?;
    line.pop();
    let hash = sha256(line.as_bytes());
    line.extend([r#","hash":""#, &hash, "\"}\n"]);
    let length = file.metadata()?.len();
    if let Err(error) = file.write_all(line.as_bytes()) {
        file.set_len(length)?;
        return Err(error);
    }
    *link = Link { seq: link.seq + 1, prev: hash };
    super::journal::mirror(&line);
    Ok(())
}
