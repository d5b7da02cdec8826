//! One change that a job made to a path in the workspace.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::Time;

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    File {
        executable: bool,
    },
    Link(PathBuf),
    Directory,
    /// A pipe, a socket or a device.
    Special,
}

/// Why a change is not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It could run outside the sandbox, or the policy denies writing it.
    Protected,
    /// The workspace's own file has changed since the session began.
    Conflict,
    /// It is part of a repository's state, and the user's is kept.
    KeptByUser,
}

/// When a change is made. A repository gets its objects first and its references last, so that it is sound throughout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Objects,
    /// Git takes a pack for complete once its index is there.
    PackIndexes,
    /// Everything that is not one of git's own files.
    Files,
    /// The index, and the records of a merge or rebase.
    Checkout,
    RemovedRefs,
    Logs,
    Refs,
    Head,
}

/// Tells one version of a file from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    written: Time,
    size: u64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), written: (metadata.mtime(), metadata.mtime_nsec()), size: metadata.size() }
    }
}

#[derive(Clone, Debug)]
pub struct Change {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub before: Option<Content>,
    pub after: Option<Content>,
    pub obstacle: Option<Obstacle>,
    pub(super) stage: Stage,
    /// The workspace's file as it was compared.
    pub(super) stamp: Option<Stamp>,
    /// What to write instead of the job's file.
    pub(super) merged: Option<Vec<u8>>,
}
