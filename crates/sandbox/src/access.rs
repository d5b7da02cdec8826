//! Who may use a file: its group, its mode and its access control list.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::XattrFlags;
use serde::{Deserialize, Serialize};

pub const ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";
/// The largest value of an extended attribute.
pub const LARGEST_ATTRIBUTE: usize = 64 << 10;

/// What a mode does not say of who may use a file or a directory. Only outside a sandbox do all its ids have numbers.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharing {
    group: u32,
    /// Its own list, and that for what is made in it.
    lists: [Option<Vec<u8>>; 2],
}

impl Sharing {
    pub fn of(path: &Path) -> io::Result<Self> {
        let list = |name| {
            let mut value = vec![0; rustix::fs::getxattr_query(path, name).ok()?];
            rustix::fs::getxattr(path, name, &mut value).ok().map(|_| value)
        };
        Ok(Self { group: path.metadata()?.gid(), lists: [ACL, DEFAULT_ACL].map(list) })
    }

    /// This user's own group, and no list.
    pub fn plain() -> Self {
        Self { group: rustix::process::getegid().as_raw(), lists: [None, None] }
    }

    /// The group stays if the user is not in the other. Setting a list sets the mode too.
    pub fn give_to(&self, path: &Path) -> io::Result<()> {
        let _ = std::os::unix::fs::chown(path, None, Some(self.group));
        for (name, list) in [ACL, DEFAULT_ACL].into_iter().zip(&self.lists) {
            match list {
                Some(list) => rustix::fs::setxattr(path, name, list, XattrFlags::empty())?,
                None => drop(rustix::fs::removexattr(path, name)),
            }
        }
        Ok(())
    }
}

/// A file's list, as the kernel stores it. `None` if its mode says all.
pub fn acl_of(file: impl AsFd) -> Option<Vec<u8>> {
    let mut value = vec![0; LARGEST_ATTRIBUTE];
    let length = rustix::fs::fgetxattr(&file, ACL, &mut value).ok()?;
    value.truncate(length);
    Some(value)
}

/// Gives `to` the list of `from`, or none.
pub fn copy_acl(from: &File, to: &File) -> io::Result<()> {
    match acl_of(from) {
        Some(acl) => rustix::fs::fsetxattr(to, ACL, &acl, XattrFlags::empty())?,
        None if acl_of(to).is_some() => rustix::fs::fremovexattr(to, ACL)?,
        None => {}
    }
    Ok(())
}

/// A list without the users and groups that have no id in this user namespace. See acl(5) and `posix_acl_xattr.h`.
pub(crate) fn without_unknown_ids(acl: &[u8]) -> Vec<u8> {
    const NAMED_USER: u8 = 2;
    const NAMED_GROUP: u8 = 8;
    let (version, entries) = acl.split_at(acl.len().min(4));
    let mut known = version.to_vec();
    for entry in entries.chunks(8) {
        if !matches!(entry, [NAMED_USER | NAMED_GROUP, 0, _, _, 0xff, 0xff, 0xff, 0xff]) {
            known.extend(entry);
        }
    }
    known
}
