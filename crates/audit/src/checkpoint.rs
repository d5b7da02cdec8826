//! Hashes that are kept out of reach of whoever could rewrite a trail.
//!
//! A checkpoint is JSON Lines, and any record is one: its hash vouches for its chain up to there.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde_json::{Value, json};

use super::lines::{Head, LONGEST_LINE};
use super::{Error, FORMAT, INDEX_EVENTS, chain};

/// What a trail must still hold.
#[derive(Debug, Default)]
pub struct Checkpoint {
    /// The hashes of lines of an index, each with what it said.
    pub(super) entries: BTreeMap<String, String>,
    /// For each session, every number and hash that was given. A later one may be of a log that was rewritten since.
    pub(super) records: BTreeMap<String, Vec<(u64, [u8; 32])>>,
}

impl Checkpoint {
    /// Adds the lines of a file.
    pub fn read(&mut self, path: &Path) -> Result<(), Error> {
        let unreadable = |cause| Error::Read { path: path.to_owned(), cause };
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        let mut text = Vec::new();
        let mut is_empty = true;
        for line in 1.. {
            text.clear();
            if file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut text).map_err(unreadable)? == 0 {
                break;
            }
            let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii();
            if !text.is_empty() {
                let added = Head::parse(text).and_then(|head| self.add(&head));
                added.map_err(|cause| Error::Malformed { path: path.to_owned(), line, cause })?;
                is_empty = false;
            }
        }
        if is_empty { Err(unreadable(io::Error::other("it is empty, so it vouches for nothing"))) } else { Ok(()) }
    }

    fn add(&mut self, head: &Head<'_>) -> Result<(), String> {
        if head.hash.is_empty() || head.session.is_empty() {
            return Err("it needs a session and a hash".into());
        }
        if INDEX_EVENTS.contains(&&*head.event) {
            self.entries.insert(head.hash.to_string(), format!("session {} was {}", head.session, head.event));
            return Ok(());
        }
        let hash = chain::decode(&head.hash).ok_or("its hash is not a SHA-256 in hexadecimal")?;
        self.records.entry(head.session.to_string()).or_default().push((head.seq, hash));
        Ok(())
    }
}

/// A record as a line of a checkpoint, without anything that a job wrote.
pub(super) fn line(head: &Head<'_>) -> Value {
    json!({"v": FORMAT, "session": head.session, "uid": head.uid, "seq": head.seq, "time": head.time, "event": head.event, "hash": head.hash})
}
