//! Who may use a file: its group, its mode and its access control list.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::XattrFlags;

pub const ACL: &str = "system.posix_acl_access";
/// The largest value of an extended attribute.
pub const LARGEST_ATTRIBUTE: usize = 64 << 10;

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
