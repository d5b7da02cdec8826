//! What a sandbox is made of. A plan is finished: its paths are absolute and lead through no symlink.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::os_text::{any_path, any_paths, any_variables, any_words};

/// A read-only directory that every sandbox has, for the files that Corral puts there.
pub const OWN_DIR: &str = "/.corral";

/// A sandbox's files, and what its programs may do with them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Made in order, so a parent comes before what is mounted below it.
    pub mounts: Vec<Mount>,
    /// Applied in order, after the mounts.
    pub guards: Vec<Guard>,
    /// Guards that came with borrowed files. Like the others, they are renewed when the host replaces a file.
    pub inherited_guards: Vec<Guard>,
    /// The Landlock rules. What no grant covers can be listed, but not opened.
    pub grants: Vec<Grant>,
    /// The host's trees that only the file broker may change.
    #[serde(with = "any_paths")]
    pub brokered: Vec<PathBuf>,
    /// Read-only trees, of whose refused changes the supervisor hears all the same.
    #[serde(with = "any_paths")]
    pub observed: Vec<PathBuf>,
    /// The sandbox's own writable trees, below which the host's may be grafted later.
    #[serde(with = "any_paths")]
    pub around_grafts: Vec<PathBuf>,
    pub locker: Option<Locker>,
    /// Its programs may trace each other. That needs a broker.
    pub allows_debuggers: bool,
    /// The supervisor may give git its own copy of an index to read.
    pub replaces_index: bool,
    /// Directories on which the supervisor gets a handle, as the job sees them. It stays valid after the sandbox has ended.
    pub handles: Vec<PathBuf>,
    /// The most processes and threads. The kernel does not apply this to root.
    pub max_tasks: Option<u64>,
    /// The soft limit on open files, where it is not the supervisor's.
    pub open_files: Option<u64>,
}

impl Plan {
    /// The paths that it takes from a base sandbox, in order.
    pub(super) fn borrowed(&self) -> impl Iterator<Item = &PathBuf> {
        self.mounts.iter().filter(|mount| matches!(mount.source, Source::Borrowed(_))).map(|mount| &mount.target)
    }

    pub(super) fn has_broker(&self) -> bool {
        !self.brokered.is_empty() || self.locker.is_some()
    }

    /// Adds a mount after the others.
    pub fn mount(&mut self, target: impl Into<PathBuf>, source: Source) {
        self.mounts.push(Mount { target: target.into(), source });
    }

    pub fn grant(&mut self, path: impl Into<PathBuf>, access: Access, execute: bool) {
        self.grants.push(Grant { path: path.into(), access, execute });
    }
}

/// A mounted directory that no grant covers. The file broker opens and changes a few of its entries, for a program that
/// spells their whole path. The same goes for `PATH.lock` beside it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Locker {
    pub path: PathBuf,
    /// How the names of those entries start.
    pub names: Vec<String>,
}

/// One entry in the sandbox's file tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    #[serde(with = "any_path")]
    pub target: PathBuf,
    pub source: Source,
}

/// What appears at a mount's target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// A file or tree of the host.
    Host(#[serde(with = "any_path")] PathBuf, Access),
    /// What the base sandbox has at the target, guards included. At `/`, it must come first.
    Borrowed(Access),
    /// What is there already, but nothing in it can be run or loaded as code.
    NoExec,
    /// What an earlier mount has put at this other path.
    Inside(#[serde(with = "any_path")] PathBuf),
    /// A writable file with this content, unless there is one already.
    Seed(String),
    /// The same, but executable.
    Script(String),
    /// A copy-on-write view of the host's tree at the target, whose changes go to this directory's `upper`.
    Overlay(#[serde(with = "any_path")] PathBuf),
    /// A copy-on-write view of the host's tree at `lower`. Where that cannot be made, nothing is mounted.
    Cache {
        #[serde(with = "any_path")]
        lower: PathBuf,
        /// Has `upper`, and an empty `work`.
        #[serde(with = "any_path")]
        store: PathBuf,
    },
    /// An empty directory, which is no mount.
    Directory,
    /// An empty, writable directory in memory.
    Memory {
        mode: u32,
    },
    /// The same entries as before, in a directory that later mounts can add names to.
    Mirror {
        without: Option<OsString>,
    },
    Symlink(#[serde(with = "any_path")] PathBuf),
    /// A read-only file with this content, which may be a script.
    Text(String),
    /// A `SOCK_SEQPACKET` socket, which [`super::Sandbox::start`] hands back listening.
    Listener,
    /// `/proc` for this sandbox's processes, read-only.
    Proc,
    /// `/dev/pts` for this sandbox's terminals.
    Terminals,
}

/// What may be done with a path and everything below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    /// Read, write and control a device.
    Device,
    /// Connect to a Unix socket that was made outside.
    Socket,
}

/// A Landlock rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub access: Access,
    pub execute: bool,
}

/// A restriction inside a tree that is otherwise open, which Landlock cannot express.
///
/// A guard on a symlink holds the link, not what it points to. One on a missing path waits for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Guard {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub kind: GuardKind,
}

/// Ordered so that the strictest is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GuardKind {
    /// Cannot be renamed or removed. Without this on its parents, a guarded path could be moved aside and made anew.
    Pinned,
    /// Covered by the file or directory that the plan has at [`link_for`] this number, read-only or as it is there.
    Replaced {
        number: usize,
        writable: bool,
    },
    ReadOnly,
    /// Covered by an empty file or directory that nobody may open.
    Hidden,
}

pub fn link_for(number: usize) -> PathBuf {
    format!("{OWN_DIR}/link-{number}").into()
}

/// A change to the files of a running sandbox. Landlock's rules are fixed, so a granted directory must be above it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Graft {
    #[serde(with = "any_path")]
    pub target: PathBuf,
    /// The mounts below the target that stay as they are.
    #[serde(with = "any_paths")]
    pub kept: Vec<PathBuf>,
    /// Each is a [`Source::Symlink`].
    pub links: Vec<Mount>,
    pub guards: Vec<Guard>,
    pub is_writable: bool,
    pub is_executable: bool,
}

/// A program to start inside a sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    #[serde(with = "any_words")]
    pub argv: Vec<OsString>,
    #[serde(with = "any_variables")]
    pub env: BTreeMap<OsString, OsString>,
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
    /// The standard stream that becomes its controlling terminal. A sandbox has only one.
    pub terminal: Option<u8>,
}
