//! Reads the lines of one file of a trail, and the fields that every kind of reader needs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use serde::Deserialize;

use super::event::or_default;
use super::record::Stamp;
use super::{FORMAT, Store};

/// Far above what redaction leaves of any event.
pub(super) const LONGEST_LINE: u64 = 4 << 20;

/// How far a file has been read.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Position {
    offset: u64,
    pub line: u64,
}

pub(super) struct Lines {
    file: BufReader<File>,
    buffer: Vec<u8>,
    pub position: Position,
}

impl Lines {
    pub fn open(store: &dyn Store, name: &str) -> io::Result<Self> {
        Ok(Self { file: BufReader::new(store.open(name)?), buffer: Vec::new(), position: Position::default() })
    }

    /// For reading all of it, and not its first line alone.
    pub fn widened(self) -> Self {
        Self { file: BufReader::with_capacity(128 << 10, self.file.into_inner()), ..self }
    }

    pub fn go_to(&mut self, position: Position) -> io::Result<()> {
        self.position = position;
        self.file.seek(SeekFrom::Start(position.offset)).map(drop)
    }

    /// The next line with its number. A last line without its end is still being written, or was never acknowledged.
    pub fn next(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        self.buffer.clear();
        let length = self.file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.buffer)? as u64;
        if self.buffer.ends_with(b"\n") {
            self.position = Position { offset: self.position.offset + length, line: self.position.line + 1 };
            return Ok(Some((self.position.line, &self.buffer[..self.buffer.len() - 1])));
        }
        if length == LONGEST_LINE {
            let line = self.position.line + 1;
            return Err(io::Error::other(format!("line {line} is longer than 4 MiB, so Corral did not write it")));
        }
        self.go_to(self.position).map(|()| None)
    }

    /// Whether the end, once reached, was in the middle of a line.
    pub fn is_torn(&self) -> bool {
        !self.buffer.is_empty()
    }
}

/// A record's place and what it is filtered by. Reading only these is several times faster than reading it all.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Head<'a> {
    v: u32,
    pub uid: u32,
    pub seq: u64,
    #[serde(borrow)]
    pub session: Cow<'a, str>,
    #[serde(borrow)]
    pub prev: Cow<'a, str>,
    #[serde(borrow)]
    pub hash: Cow<'a, str>,
    #[serde(borrow)]
    pub time: Cow<'a, str>,
    #[serde(borrow)]
    pub policy_digest: Cow<'a, str>,
    #[serde(borrow)]
    pub event: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
    #[serde(borrow)]
    pub decision: Cow<'a, str>,
    #[serde(borrow)]
    pub tool_name: Cow<'a, str>,
    #[serde(deserialize_with = "or_default")]
    pub host: String,
    pub rule: Option<String>,
    #[serde(deserialize_with = "or_default")]
    redacted: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    cut: BTreeMap<String, String>,
    /// In the index: the length and last hash of a log.
    pub records: u64,
    #[serde(borrow)]
    pub head: Cow<'a, str>,
}

impl<'a> Head<'a> {
    /// An error says why the line is not a record.
    pub fn parse(line: &'a [u8]) -> Result<Self, String> {
        let head: Self = serde_json::from_slice(line).map_err(|cause| cause.to_string())?;
        match head.v {
            0 => Err("it has no format version".into()),
            1..=FORMAT => Ok(head),
            version => Err(format!("format {version} needs a newer Corral")),
        }
    }

    pub fn into_stamp(self) -> Stamp {
        Stamp {
            session: self.session.into_owned(),
            uid: self.uid,
            seq: self.seq,
            time: self.time.into_owned(),
            policy_digest: self.policy_digest.into_owned(),
            hash: self.hash.into_owned(),
            redacted: self.redacted,
            cut: self.cut,
        }
    }
}
