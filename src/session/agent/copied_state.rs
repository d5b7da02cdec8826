//! Copies parts of the CLI's state to a sandbox that may read them and must not see the rest.
//!
//! Their paths hold the conversation's id, which is not known when the sandboxes are mounted. Neither side is trusted,
//! so no link is followed.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::planner::AGENT_STATE;
use crate::sandbox::{Plan, Source};

/// The copies are in memory, so a larger file is left out.
const LARGEST_FILE: u64 = 256 << 20;
const MOST_FILES: usize = 4096;

/// Asks for a handle on the place for the copies, unless a grant has put the user's own directory there.
pub fn prepare(plan: &mut Plan, home: &Path) {
    let state = home.join(AGENT_STATE);
    if plan.mounts.iter().any(|mount| mount.target == state && matches!(mount.source, Source::Memory { .. })) {
        plan.handles.push(state);
    }
}

/// Handles on the state in two sandboxes.
pub struct Copier<'a> {
    pub from: BorrowedFd<'a>,
    pub to: BorrowedFd<'a>,
}

const NO_LINKS: ResolveFlags = ResolveFlags::NO_SYMLINKS.union(ResolveFlags::BENEATH);

fn open(top: BorrowedFd<'_>, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let mode = if flags.contains(OFlags::CREATE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
    // Another mount may be one of the host's.
    Ok(rustix::fs::openat2(
        top,
        path,
        flags | OFlags::NONBLOCK | OFlags::CLOEXEC,
        mode,
        NO_LINKS | ResolveFlags::NO_XDEV,
    )?)
}

/// The user's conversations, and the memory, are mounts of their own.
fn open_original(top: BorrowedFd<'_>, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    if !(path.starts_with("projects") || path.starts_with("memory")) || path.iter().any(|name| name == "..") {
        return open(top, path, flags);
    }
    Ok(rustix::fs::openat2(top, path, flags | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty(), NO_LINKS)?)
}

impl Copier<'_> {
    /// Copies what the gate lets the agent read: the output that the CLI saved, its plans and its memory. `transcript`
    /// is the conversation's, below the state. A copy that fails is missed by whoever reads it.
    pub fn readable_files(&self, transcript: &Path) {
        let outputs = transcript.with_extension("").join("tool-results");
        for directory in [outputs, transcript.with_file_name("memory"), "memory".into(), "plans".into()] {
            let Ok(handle) = open_original(self.from, &directory, OFlags::DIRECTORY) else { continue };
            let entries = fs::read_dir(format!("/proc/self/fd/{}", handle.as_raw_fd())).into_iter().flatten().flatten();
            for entry in entries.take(MOST_FILES) {
                let _ = self.copy(&directory.join(entry.file_name()), false);
            }
        }
    }

    /// Copies what has been added to a transcript.
    pub fn transcript(&self, path: &Path) {
        let _ = self.copy(path, true);
    }

    fn copy(&self, path: &Path, only_grows: bool) -> io::Result<()> {
        let mut original = File::from(open_original(self.from, path, OFlags::RDONLY)?);
        let facts = original.metadata()?;
        if !facts.is_file() || facts.len() > LARGEST_FILE {
            return Ok(());
        }
        self.make_directories(path.parent().unwrap_or(path))?;
        let mut copy = File::from(open(self.to, path, OFlags::WRONLY | OFlags::CREATE)?);
        let held = copy.metadata()?;
        if !held.is_file() || (held.len() == facts.len() && held.modified()? == facts.modified()?) {
            return Ok(());
        }
        let start = if only_grows && held.len() < facts.len() { held.len() } else { 0 };
        copy.set_len(start)?;
        copy.seek(SeekFrom::Start(start))?;
        original.seek(SeekFrom::Start(start))?;
        io::copy(&mut original.take(facts.len() - start), &mut copy)?;
        copy.set_modified(facts.modified()?)
    }

    fn make_directories(&self, path: &Path) -> io::Result<()> {
        let mut made = PathBuf::from(".");
        for name in path {
            let parent = open(self.to, &made, OFlags::DIRECTORY)?;
            let _ = rustix::fs::mkdirat(parent.as_fd(), name, Mode::RWXU);
            made.push(name);
        }
        Ok(())
    }
}
