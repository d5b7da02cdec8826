//! The broker's part in a [`Locker`], where Landlock lets the job do nothing.

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::call::Open;
use super::caller::Caller;
use super::context::{Context, Reply};
use super::protocol::Operation;
use super::resolve::Entry;
use crate::plan::Locker;

/// Only a read with this flag reaches the broker. The agent CLI reads whole files with it, and a search does not.
pub const LOCKER_FLAG: libc::c_int = libc::O_NOCTTY;

impl Locker {
    /// Whether the entry is one of those that may be used, and was reached through no link.
    pub(super) fn holds(&self, entry: &Entry) -> bool {
        let name = entry.name().as_encoded_bytes();
        let is_inside = entry.path.parent() == Some(&self.path)
            && self.names.iter().any(|start| name.starts_with(start.as_bytes()));
        !entry.has_links && (is_inside || entry.path == self.path.with_extension("lock"))
    }

    pub(super) fn admits(&self, operation: &Operation, entry: &Entry) -> bool {
        !matches!(operation, Operation::Link(_) | Operation::Symlink(_) | Operation::MakeNode) && self.holds(entry)
    }
}

/// `None` if the call is not meant for the locker.
pub fn open_for_reading(context: &Context, caller: Caller, open: &Open) -> Result<Option<Reply>> {
    let is_inside = context.trees.locker.as_ref().is_some_and(|locker| open.at.path.parent() == Some(&locker.path));
    if !is_inside || open.flags.contains(OFlags::PATH) {
        return Ok(None);
    }
    let Some(entry) = context.entry(caller, &open.at)? else { return Ok(None) };
    match entry.kind() {
        Some(FileType::RegularFile) => {
            Ok(Some(Reply::File(entry.open(open.flags, Mode::empty())?, open.flags.contains(OFlags::CLOEXEC))))
        }
        Some(_) => Err(Errno::ACCESS),
        None => Err(Errno::NOENT),
    }
}
