//! Lists a tree once, breadth first, for the entries that a caller finds interesting. Nothing is cached.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, RawDir};
use rustix::io::Errno;

/// What a walk could not look into.
#[derive(Debug, Default)]
pub(super) struct Gaps {
    /// Their owner can make these readable again at any time.
    pub unreadable: Vec<PathBuf>,
}

/// An entry, as the directory lists it.
pub(super) struct Entry<'a> {
    pub directory: &'a Path,
    pub name: &'a [u8],
    pub inode: u64,
    pub kind: FileType,
}

impl Entry<'_> {
    pub fn path(&self) -> PathBuf {
        self.directory.join(OsStr::from_bytes(self.name))
    }
}

/// Shows `visit` up to `budget` entries, at most `depth` levels below `root`. It says whether to look inside each.
pub(super) fn walk(
    root: &Path,
    depth: usize,
    mut budget: usize,
    gaps: &mut Gaps,
    mut visit: impl FnMut(&Entry<'_>) -> bool,
) {
    let mut pending = VecDeque::from([(root.to_owned(), 1)]);
    // Listing costs by what is fetched, so a small budget gets a small buffer.
    let mut buffer = vec![MaybeUninit::uninit(); budget.saturating_mul(8).clamp(1 << 10, 32 << 10)];
    while let Some((directory, level)) = pending.pop_front() {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let handle = match rustix::fs::open(&directory, flags, Mode::empty()) {
            Ok(handle) => handle,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => continue,
            Err(_) => {
                gaps.unreadable.push(directory);
                continue;
            }
        };
        // Opening a directory costs about as much as listing this many entries.
        budget = budget.saturating_sub(16);
        let mut listing = RawDir::new(&handle, &mut buffer);
        while let Some(listed) = listing.next() {
            let Ok(listed) = listed else {
                gaps.unreadable.push(directory.clone());
                break;
            };
            let mut entry = Entry {
                directory: &directory,
                name: listed.file_name().to_bytes(),
                inode: listed.ino(),
                kind: listed.file_type(),
            };
            if matches!(entry.name, b"." | b"..") {
                continue;
            }
            if budget == 0 {
                return;
            }
            budget -= 1;
            if entry.kind == FileType::Unknown {
                entry.kind =
                    rustix::fs::lstat(entry.path()).map_or(entry.kind, |stat| FileType::from_raw_mode(stat.st_mode));
            }
            if visit(&entry) && level < depth {
                pending.push_back((entry.path(), level + 1));
            }
        }
    }
}
