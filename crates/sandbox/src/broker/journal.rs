//! The journal of a session's changes: a line of JSON for each record. Old versions lie beside it.
//!
//! This is a stored format. Add to it, and never change what is there.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, Stat};
use serde::{Deserialize, Serialize};

use crate::os_text::any_path;

pub const JOURNAL: &str = "journal";
/// The directories of old versions. That of build output may be emptied at any time.
pub const FILES: &str = "files";
pub const BUILD_OUTPUT: &str = "build";

/// The bits of a change's id from this one on say which of the session's brokers made it.
pub const BROKERS_PLACE: u32 = 40;

/// What is at a path, as far as a change to it would show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum State {
    #[default]
    Absent,
    File {
        mode: u32,
        size: u64,
        modified: (i64, i64),
    },
    Directory {
        mode: u32,
    },
    Symlink(#[serde(with = "any_path")] PathBuf),
    /// A named pipe or a socket. The mode includes which.
    Special {
        mode: u32,
    },
}

impl State {
    /// `found` describes `name` in `directory`.
    pub fn of(found: Option<&Stat>, directory: impl AsFd, name: &OsStr) -> io::Result<Self> {
        let Some(found) = found else { return Ok(Self::Absent) };
        let mode = found.st_mode & 0o7777;
        Ok(match FileType::from_raw_mode(found.st_mode) {
            FileType::RegularFile => {
                Self::File { mode, size: found.st_size as u64, modified: (found.st_mtime, found.st_mtime_nsec as i64) }
            }
            FileType::Directory => Self::Directory { mode },
            FileType::Symlink => {
                Self::Symlink(OsStr::from_bytes(rustix::fs::readlinkat(directory, name, Vec::new())?.as_bytes()).into())
            }
            _ => Self::Special { mode: found.st_mode },
        })
    }
}

/// Where a file's old content is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// There is none, or the change leaves it as it is.
    #[default]
    Unchanged,
    Kept,
    KeptAsBuildOutput,
    Lost,
}

impl Content {
    /// The path below the journal's directory, for the change with this id.
    pub fn place(self, id: u64) -> Option<PathBuf> {
        match self {
            Self::Kept => Some(Path::new(FILES).join(format!("{id:x}"))),
            Self::KeptAsBuildOutput => Some(Path::new(BUILD_OUTPUT).join(format!("{id:x}"))),
            Self::Unchanged | Self::Lost => None,
        }
    }
}

/// Where the version of git's index that a change left is kept. Git rewrites an index without changing what it says.
pub fn place_of_result(id: u64) -> PathBuf {
    Path::new(FILES).join(format!("{id:x}-result"))
}

/// Where the group and the lists are that a change found, unless they were plain or a link to the file is kept.
pub fn place_of_sharing(id: u64) -> PathBuf {
    Path::new(FILES).join(format!("{id:x}-sharing"))
}

/// Who made a change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    pub call: Option<String>,
    pub thread: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    /// Written before the change is made.
    Before {
        id: u64,
        #[serde(with = "any_path")]
        path: PathBuf,
        state: State,
        content: Content,
        author: Author,
        /// The inode of a file that is written in place, and has other names which change with it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        shared: Option<u64>,
    },
    /// What the change has left. A later record for the same id replaces this one.
    After {
        id: u64,
        state: State,
        /// The file still has a writer, so the broker goes on watching it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_open: bool,
    },
    /// The change has removed the name.
    Removed { id: u64 },
    /// Written before the job opens the file for writing, each time.
    Opened { id: u64 },
    /// How many writers the file has had besides this broker's job, since the broker began to watch it.
    OtherWriters { id: u64, count: u32 },
    /// The file's permissions have changed, and not through this broker.
    OtherMode { id: u64 },
    /// The broker has stopped watching the file at this path. It is no longer there, or still has a writer.
    Unwatched { id: u64 },
    /// The change came to nothing.
    Void { id: u64 },
    /// Written before the move is made.
    Moved {
        id: u64,
        #[serde(with = "any_path")]
        from: PathBuf,
        #[serde(with = "any_path")]
        to: PathBuf,
        is_exchange: bool,
        /// The state of what was moved, if that was a file which nobody was writing.
        file: Option<State>,
        author: Author,
    },
    /// A change is being taken back in place. Until that is done, its file may hold part of either version.
    Rewriting { session: String, id: u64 },
    /// A change of this session, or of another, has been taken back.
    TookBack { session: String, id: u64 },
    /// A file was put back with a new time, and so has another state than the journals know it by.
    Renewed { state: State, was: State },
}

/// Appends to a journal. Several processes may do so at once.
pub struct Journal {
    file: File,
    unwritten: Vec<u8>,
}

impl Journal {
    pub fn open(directory: impl AsFd) -> io::Result<Self> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::CLOEXEC;
        let file = rustix::fs::openat(directory, JOURNAL, flags, Mode::RUSR | Mode::WUSR)?.into();
        Ok(Self { file, unwritten: Vec::new() })
    }

    /// Adds a record to the next write. The line break comes first, so that a write that was cut short spoils no other.
    pub fn add(&mut self, record: &Record) {
        self.unwritten.push(b'\n');
        // Nothing in a record can fail to be written to memory.
        let _ = serde_json::to_writer(&mut self.unwritten, record);
    }

    /// If this fails, `record` is dropped, and those that were added before it wait for the next write.
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        self.write_together(std::slice::from_ref(record))
    }

    pub fn write_together(&mut self, records: &[Record]) -> io::Result<()> {
        let earlier = self.unwritten.len();
        for record in records {
            self.add(record);
        }
        self.flush().inspect_err(|_| self.unwritten.truncate(earlier))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.unwritten)?;
        self.unwritten.clear();
        Ok(())
    }
}
