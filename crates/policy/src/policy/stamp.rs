//! Tells whether a file or a directory has changed, without reading it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    device: u64,
    inode: u64,
    size: u64,
    /// The time of change, in seconds and nanoseconds. No program can set it.
    changed: (i64, i64),
}

impl FileStamp {
    /// Follows links. What cannot be examined has none.
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self {
            device: file.dev(),
            inode: file.ino(),
            size: file.size(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }

    pub fn is_older_than(&self, age: Duration) -> bool {
        let then = (SystemTime::now() - age).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.changed.0 < then.as_secs().cast_signed()
    }
}
