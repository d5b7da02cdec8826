//! Reads records back, one line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use serde_json::{Map, Value};

use super::{Error, FORMAT, Store};

/// Far above what redaction leaves of any event.
const LONGEST_LINE: u64 = 4 << 20;

/// A record as it was stored, with any fields that a later version added.
pub type Record = Map<String, Value>;

/// Every record in a store, session by session, oldest session first.
pub fn records(store: &dyn Store) -> Result<impl Iterator<Item = Result<Record, Error>>, Error> {
    let mut logs = store.names().map_err(|cause| Error::Read { path: store.path(""), cause })?;
    logs.retain(|name| name.ends_with(".jsonl"));
    logs.sort_by_cached_key(|name| Some(Log::new(store, name).next()?.ok()?.get("time")?.as_str()?.to_owned()));
    Ok(logs.into_iter().flat_map(|name| Log::new(store, &name)))
}

/// The records of one file. A malformed line is an error, and reading goes on after it.
struct Log {
    path: PathBuf,
    file: Option<io::Result<BufReader<File>>>,
    line: u64,
}

impl Log {
    fn new(store: &dyn Store, name: &str) -> Self {
        Self { file: Some(store.open(name).map(BufReader::new)), path: store.path(name), line: 0 }
    }

    /// A last line without its end is still being written, or was never acknowledged.
    fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some(mut file) = self.file.take().transpose()? else { return Ok(None) };
        let mut line = Vec::new();
        if file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64 == LONGEST_LINE {
            return Err(io::Error::other("a line is longer than 4 MiB, so Corral did not write it"));
        }
        self.file = Some(Ok(file));
        self.line += 1;
        Ok(line.ends_with(b"\n").then_some(line))
    }
}

impl Iterator for Log {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let line = self.next_line().map_err(|cause| Error::Read { path: self.path.clone(), cause }).transpose()?;
        let malformed = |cause: String| Error::Malformed { path: self.path.clone(), line: self.line, cause };
        Some(line.and_then(|line| {
            let record: Record = serde_json::from_slice(&line).map_err(|cause| malformed(cause.to_string()))?;
            match record.get("v").and_then(Value::as_u64) {
                Some(version) if version <= FORMAT.into() => Ok(record),
                Some(version) => Err(malformed(format!("format {version} needs a newer Corral"))),
                None => Err(malformed("it has no format version".into())),
            }
        }))
    }
}
