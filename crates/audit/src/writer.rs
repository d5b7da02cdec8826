//! Appends a session's records, and notes its opening and closing in the index.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::chain::{self, Link};
use super::record::{self, Body, Record, Stamp};
use super::{Error, FORMAT};

/// Whose session a log is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    pub session: String,
    pub uid: u32,
}

#[derive(Serialize)]
struct Line<'a, T> {
    v: u32,
    #[serde(flatten)]
    subject: &'a Subject,
    #[serde(flatten)]
    link: Link,
    time: String,
    #[serde(flatten)]
    body: T,
}

impl<'a, T> Line<'a, T> {
    fn new(subject: &'a Subject, link: &Link, body: T) -> Self {
        // A fixed number of digits, so that times sort as text.
        Self { v: FORMAT, subject, link: link.clone(), time: format!("{:.6}", Timestamp::now()), body }
    }
}

#[derive(Serialize)]
struct UnderPolicy<'a> {
    policy_digest: &'a str,
    #[serde(flatten)]
    event: &'a Record,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum IndexEntry<'a> {
    Opened,
    Closed {
        records: u64,
        head: &'a str,
    },
    /// The log was taken out of this trail.
    Pruned {
        records: u64,
        head: &'a str,
    },
    /// The log was brought here from another trail.
    Archived {
        records: u64,
        head: &'a str,
    },
}

/// The open log of one session.
#[derive(Debug)]
pub struct Writer {
    directory: PathBuf,
    path: PathBuf,
    /// `None` until the log has begun.
    file: Option<File>,
    is_in_index: bool,
    subject: Subject,
    link: Link,
    policy_digest: String,
    unsynced: bool,
}

impl Writer {
    /// Makes the trail's directory. The log itself begins with its first use, so a sandbox can be built meanwhile.
    pub fn open(directory: &Path, subject: Subject) -> Result<Self, Error> {
        let path = directory.join(format!("{}.jsonl", subject.session));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory.join("policies"))
            .map_err(cannot_write(&path))?;
        Ok(Self {
            directory: directory.to_owned(),
            path,
            file: None,
            is_in_index: false,
            subject,
            link: Link::default(),
            policy_digest: String::new(),
            unsynced: false,
        })
    }

    /// Makes the log's file and notes it in the index, as far as that has not been done.
    pub fn begin(&mut self) -> Result<(), Error> {
        if self.file.is_none() {
            let made = File::options().append(true).create_new(true).mode(0o600).open(&self.path);
            let file = made.map_err(cannot_write(&self.path))?;
            // This only tells pruning that the session still runs.
            let _ = file.try_lock();
            self.file = Some(file);
        }
        if !self.is_in_index {
            self.index(IndexEntry::Opened)?;
            self.is_in_index = true;
        }
        Ok(())
    }

    /// Goes on with a log that was not closed, and shows `each` its records. `None` if there is no such log.
    ///
    /// A last line that a crash left unfinished was never acknowledged, and is dropped.
    pub fn reopen(
        directory: &Path,
        subject: Subject,
        mut each: impl FnMut(&Stamp, &Body),
    ) -> Result<Option<Self>, Error> {
        let path = directory.join(format!("{}.jsonl", subject.session));
        let file = match File::options().read(true).append(true).open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(cannot_write(&path))?,
        };
        let _ = file.try_lock();
        let mut link = Link::default();
        let mut policy_digest = String::new();
        let mut replay = || -> io::Result<()> {
            let mut reader = io::BufReader::new(&file);
            let mut line = Vec::new();
            let mut length = 0;
            while io::BufRead::read_until(&mut reader, b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                let (stamp, body) = record::parse(&line)?;
                each(&stamp, &body);
                link = Link { seq: link.seq + 1, prev: stamp.hash };
                policy_digest = stamp.policy_digest;
                length += std::mem::take(&mut line).len() as u64;
            }
            file.set_len(length)
        };
        replay().map_err(cannot_write(&path))?;
        Ok(Some(Self {
            directory: directory.to_owned(),
            path,
            file: Some(file),
            is_in_index: true,
            subject,
            link,
            policy_digest,
            unsynced: true,
        }))
    }

    /// Keeps the text of the policy that the following records fall under, named by its digest.
    pub fn set_policy(&mut self, text: &str) -> Result<(), Error> {
        self.begin()?;
        let digest = chain::sha256(text.as_bytes());
        let path = self.directory.join(format!("policies/{digest}.toml"));
        let store = || -> io::Result<()> {
            // Pruning spares a policy that was used lately.
            let _lock = lock(&self.directory)?;
            if let Ok(kept) = File::open(&path) {
                return kept.set_modified(std::time::SystemTime::now());
            }
            let mut file = tempfile::NamedTempFile::new_in(self.directory.join("policies"))?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_data()?;
            file.persist(&path).map(drop).map_err(Into::into)
        };
        store().map_err(cannot_write(&path))?;
        self.policy_digest = digest;
        Ok(())
    }

    /// Appends an event that [`super::Redactor`] has prepared. Once this returns, it survives the death of any process.
    pub fn append(&mut self, event: &Record) -> Result<(), Error> {
        self.begin()?;
        let file = self.file.as_ref().expect("the log has begun");
        let line = Line::new(&self.subject, &self.link, UnderPolicy { policy_digest: &self.policy_digest, event });
        chain::append(file, &mut self.link, &line).map_err(cannot_write(&self.path))?;
        self.unsynced = true;
        Ok(())
    }

    /// Makes what was appended survive a loss of power.
    pub fn sync(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.unsynced)
            && let Some(file) = &self.file
        {
            file.sync_data().map_err(cannot_write(&self.path))?;
        }
        Ok(())
    }

    /// Puts the length and last hash of the log into the index, which shows a tail that is cut later.
    pub fn close(&mut self) -> Result<(), Error> {
        self.begin()?;
        self.sync()?;
        self.index(IndexEntry::Closed { records: self.link.seq, head: &self.link.prev })
    }

    fn index(&self, entry: IndexEntry<'_>) -> Result<(), Error> {
        add_to_index(&self.directory, &self.subject, entry)
    }
}

/// Locks a trail. The lock is on its directory, because any reader that is handed a file could hold that file's lock.
pub(super) fn lock(directory: &Path) -> io::Result<File> {
    let directory = File::open(directory)?;
    directory.lock().map(|()| directory)
}

pub(super) fn add_to_index(directory: &Path, subject: &Subject, entry: IndexEntry<'_>) -> Result<(), Error> {
    let path = directory.join("index");
    let precedes_removal = matches!(entry, IndexEntry::Pruned { .. } | IndexEntry::Archived { .. });
    let append = || {
        let _lock = lock(directory)?;
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(&path)?;
        let mut link = link_after(&file)?;
        let line = Line::new(subject, &link, entry);
        chain::append(&file, &mut link, &line)?;
        if precedes_removal { file.sync_data() } else { Ok(()) }
    };
    append().map_err(cannot_write(&path))
}

pub(super) fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Write { path: path.to_owned(), cause }
}

/// Where the index goes on, after dropping a last line that a crash left unfinished.
fn link_after(index: &File) -> io::Result<Link> {
    /// Room for two lines.
    const TAIL: u64 = 2048;
    #[derive(Deserialize)]
    struct Last {
        seq: u64,
        hash: String,
    }

    let length = index.metadata()?.len();
    let mut tail = vec![0; length.min(TAIL) as usize];
    index.read_exact_at(&mut tail, length - length.min(TAIL))?;
    let mut lines = tail.rsplit(|byte| *byte == b'\n');
    let unfinished = lines.next().map_or(0, <[u8]>::len) as u64;
    let link = match lines.next().map(serde_json::from_slice::<Last>) {
        None if length < TAIL => Link::default(),
        Some(Ok(last)) => Link { seq: last.seq + 1, prev: last.hash },
        _ => return Err(io::Error::other("its last line is damaged; keep the file for review, and move it aside")),
    };
    if unfinished > 0 {
        index.set_len(length - unfinished)?;
    }
    Ok(link)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::*;

    fn session(directory: &Path, name: &str) {
        let mut writer = Writer::open(directory, Subject { session: name.into(), uid: 7 }).unwrap();
        writer.set_policy("version = 1\n").unwrap();
        for n in 0..3 {
            writer.append(json!({"event": "notice", "n": n}).as_object().unwrap()).unwrap();
        }
        writer.close().unwrap();
    }

    fn chained(path: &Path) -> Vec<Value> {
        let mut prev = "0".repeat(64);
        let check = |(seq, line): (usize, &str)| {
            let record: Value = serde_json::from_str(line).unwrap();
            assert_eq!((&record["seq"], &record["prev"]), (&json!(seq), &json!(prev)));
            prev = chain::sha256(line.rsplit_once(r#","hash":"#).unwrap().0.as_bytes());
            assert_eq!(record["hash"], prev);
            record
        };
        fs::read_to_string(path).unwrap().lines().enumerate().map(check).collect()
    }

    #[test]
    fn the_index_ends_on_the_head_of_the_chain() {
        let directory = tempfile::tempdir().unwrap();
        session(directory.path(), "a");
        let log = chained(&directory.path().join("a.jsonl"));
        let index = chained(&directory.path().join("index"));
        assert_eq!((&index[1]["records"], &index[1]["head"]), (&json!(3), &log[2]["hash"]));
        let kept = directory.path().join(format!("policies/{}.toml", log[0]["policy_digest"].as_str().unwrap()));
        assert_eq!(fs::read_to_string(kept).unwrap(), "version = 1\n");
    }

    #[test]
    fn no_record_is_written_until_the_index_has_the_log() {
        let directory = tempfile::tempdir().unwrap();
        let index = directory.path().join("index");
        let event = json!({"event": "notice"});
        fs::write(&index, "damaged\n").unwrap();
        let mut writer = Writer::open(directory.path(), Subject { session: "a".into(), uid: 7 }).unwrap();
        for _ in 0..2 {
            let error = writer.append(event.as_object().unwrap()).unwrap_err();
            assert!(error.to_string().contains("its last line is damaged"), "{error}");
        }
        assert_eq!(chained(&directory.path().join("a.jsonl")).len(), 0);

        fs::remove_file(&index).unwrap();
        writer.append(event.as_object().unwrap()).unwrap();
        assert_eq!(chained(&index).len(), 1);
        assert_eq!(chained(&directory.path().join("a.jsonl")).len(), 1);
    }

    #[test]
    fn the_index_goes_on_after_a_torn_line() {
        let directory = tempfile::tempdir().unwrap();
        let index = directory.path().join("index");
        session(directory.path(), "a");
        File::options().append(true).open(&index).unwrap().write_all(br#"{"v":1,"sess"#).unwrap();
        session(directory.path(), "b");
        assert_eq!(chained(&index).len(), 4);
    }
}
