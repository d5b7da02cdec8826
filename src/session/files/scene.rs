//! What a decision about a change looks at, and what it comes to.

use std::fs::{File, FileTimes, Metadata};
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::MemfdFlags;

use crate::git;
use crate::planner::{Protection, Restriction, Rule};
use crate::sandbox::broker::protocol::{Answer, Program};
use crate::session::{SandboxRole, Session};

/// The files as a job has them.
#[derive(Clone)]
pub struct View {
    /// A handle on the root of its sandbox.
    pub root: Rc<OwnedFd>,
    /// Its workspace is the host's own, and no overlay.
    pub is_live: bool,
}

impl View {
    /// The path by which the supervisor reaches `path`.
    pub fn at(&self, path: &Path) -> PathBuf {
        if self.is_live { path.to_owned() } else { self.inside(path) }
    }

    /// The same, for what the sandbox itself has there.
    pub fn inside(&self, path: &Path) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.root.as_raw_fd())).join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn metadata(&self, path: &Path) -> Option<Metadata> {
        self.at(path).symlink_metadata().ok()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.metadata(path).is_some()
    }

    /// The bytes of a regular file that is no link.
    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        if self.metadata(path)?.is_file() { git::read(&self.at(path)) } else { None }
    }

    pub fn entries(&self, directory: &Path) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.at(directory)).into_iter().flatten().flatten();
        entries.map(|entry| directory.join(entry.file_name())).collect()
    }

    /// A file in memory with `bytes`, and with the mode and time of `model`.
    pub fn copy_with(&self, model: &Path, bytes: &[u8]) -> io::Result<File> {
        let model = self.at(model).symlink_metadata()?;
        let mut copy = File::from(rustix::fs::memfd_create("corral-checked", MemfdFlags::CLOEXEC)?);
        copy.write_all(bytes)?;
        copy.rewind()?;
        copy.set_permissions(model.permissions())?;
        copy.set_times(FileTimes::new().set_modified(model.modified()?))?;
        Ok(copy)
    }
}

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub session: &'a Session,
    pub role: &'a SandboxRole,
    pub view: &'a View,
    pub protection: &'a Protection,
    pub caller: &'a Program,
}

impl Scene<'_> {
    /// The top of the work tree that the workspace is in, or the workspace.
    pub fn top(&self) -> &Path {
        let policy = &self.protection.scope.policy;
        policy.setup.repository.as_ref().unwrap_or(&policy.anchors.workspace)
    }
}

pub enum Permit {
    Answer(Answer),
    /// These bytes, which have been checked, take the place of the file that the job offers.
    Install(File),
}

pub const ALLOW: Ruling = Ok(Permit::Answer(Answer::Allow));

pub type Ruling = Result<Permit, Refusal>;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub path: PathBuf,
    pub reason: String,
    pub rule: Option<String>,
    pub source: Option<String>,
}

impl Refusal {
    pub fn new(path: &Path, rule: &str, reason: impl Into<String>) -> Self {
        Self { path: path.to_owned(), reason: reason.into(), rule: Some(rule.into()), source: None }
    }

    /// Under the protected list's entries for git's own files.
    pub fn of_git(path: &Path, reason: impl std::fmt::Display) -> Self {
        Self::new(path, "filesystem.protect", format!("It is protected by filesystem.protect: {reason}."))
    }

    pub fn by_rule(path: &Path, rule: &Rule) -> Self {
        let Rule { pattern, origin, .. } = rule;
        let reason = match rule.restriction {
            Restriction::Protected => {
                format!("It could later run outside the sandbox, so it is protected by filesystem.protect ({pattern}).")
            }
            Restriction::Unwritable => format!("It is read-only under filesystem.deny_write ({pattern})."),
            Restriction::Hidden => format!("It is hidden by filesystem.deny_read ({pattern})."),
        };
        let source = origin.as_ref().filter(|origin| !origin.is_default()).map(ToString::to_string);
        Self { source, ..Self::new(path, rule.key(), reason) }
    }

    pub fn failed(path: &Path, step: &str, cause: impl std::fmt::Display) -> Self {
        Self { path: path.to_owned(), reason: format!("Corral could not {step}: {cause}."), rule: None, source: None }
    }

    /// Adds a sentence.
    pub fn and(self, more: &str) -> Self {
        Self { reason: format!("{} {more}", self.reason), ..self }
    }
}

/// Has `bytes` installed at `path`, with the mode and time of `source`, from which they were read.
pub fn install(view: &View, path: &Path, source: &Path, bytes: &[u8]) -> Ruling {
    view.copy_with(source, bytes).map(Permit::Install).map_err(|error| Refusal::failed(path, "copy it", error))
}
