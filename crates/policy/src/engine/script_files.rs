//! Which files the judge may look into, and how a caller reads one for it. A job may have made any of them.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

use super::Case;
use super::places::working_directories;
use super::target::Target;
use crate::rule::Access;

/// The largest file that is looked into.
const MOST_BYTES: u64 = 64 * 1024;

/// [`Facts::read`](super::Facts::read) for this machine. It follows no symlink, and waits for nothing.
pub fn read_script(path: &Path) -> Option<String> {
    // A file with another name may be a hidden one.
    let is_plain = |metadata: Metadata| metadata.is_file() && metadata.nlink() == 1 && metadata.len() <= MOST_BYTES;
    if !path.symlink_metadata().is_ok_and(is_plain) {
        return None;
    }
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let file = File::from(openat2(AT_FDCWD, path, how).ok()?);
    if !file.metadata().is_ok_and(is_plain) {
        return None;
    }
    let mut bytes = Vec::new();
    file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    let is_text = !bytes.contains(&0);
    is_text.then(|| String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
}

impl Case<'_> {
    /// The text at `path`, if it is in a working directory and the agent could read it without a question.
    pub(super) fn visible_text(self, path: &Path) -> Option<String> {
        let is_inside = |path: &Path| working_directories(self.policy).any(|directory| path.starts_with(directory));
        if !is_inside(path) {
            return None;
        }
        let target = Target::new(Access::Read, path, self.facts.resolve);
        let is_hidden = self.policy.setup.hides(target.real())
            || self.denial_of_file(&target).is_some()
            || self.path_rule(&target).is_some();
        if is_hidden || !is_inside(target.real()) {
            return None;
        }
        (self.facts.read)(target.real())
    }
}
