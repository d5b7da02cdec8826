//! Reads a system call's arguments, once, out of the caller's registers and memory.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, ResolveFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use crate::access::LARGEST_ATTRIBUTE;

const CWD: u64 = libc::AT_FDCWD as u64;
const NO_FOLLOW: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;

/// A path, and the descriptor that it starts at if it is relative.
#[derive(Clone)]
pub struct Location {
    pub directory: i32,
    pub path: PathBuf,
}

/// A file that exists.
pub enum Subject {
    Path {
        at: Location,
        follow: bool,
    },
    /// `needs_open` if a descriptor made with `O_PATH` will not do.
    Descriptor {
        number: i32,
        needs_open: bool,
    },
}

#[derive(Clone)]
pub struct Open {
    pub at: Location,
    pub flags: OFlags,
    pub mode: Mode,
    pub resolve: ResolveFlags,
}

pub enum Metadata {
    Mode(Mode),
    /// Either may be `u32::MAX`, for no change.
    Owner(u32, u32),
    Times(Timestamps),
    SetAttribute {
        name: OsString,
        value: Vec<u8>,
        flags: XattrFlags,
    },
    RemoveAttribute(OsString),
}

/// What a call makes at a path where nothing is.
pub enum NewEntry {
    Directory(Mode),
    /// With its type and mode.
    Node(u32),
    Symlink(PathBuf),
    /// With the number of its descriptor.
    Socket(i32),
}

pub enum Call {
    Open(Open),
    Make(Location, NewEntry),
    Link(Subject, Location),
    Remove(Location, AtFlags),
    Rename(Location, Location, RenameFlags),
    Truncate(Location, u64),
    Metadata(Subject, Metadata),
    Close(i32),
    Stat(i32),
    /// It changes no file.
    Other,
}

/// Whether Landlock would refuse the call in a brokered tree, so that leaving it to the kernel is safe.
pub fn is_held_by_landlock(name: &str) -> bool {
    !["chmod", "chown", "utime", "xattr", "truncate"].iter().any(|part| name.contains(part))
}

/// Fails for an `open` that could empty a file without opening it for writing, which an old Landlock would let pass.
/// The flags of `openat2` can change after they are read, so programs are told to do without it.
pub fn check_truncation(name: &str, arguments: [u64; 6]) -> Result<()> {
    let flags = match name {
        "open" => arguments[1] as i32,
        "openat" => arguments[2] as i32,
        "openat2" => return Err(Errno::NOSYS),
        _ => return Ok(()),
    };
    let writes = [libc::O_WRONLY, libc::O_RDWR].contains(&(flags & libc::O_ACCMODE));
    if flags & libc::O_TRUNC != 0 && !writes { Err(Errno::ACCESS) } else { Ok(()) }
}

impl Call {
    pub fn read(caller: Caller, name: &str, arguments: [u64; 6]) -> Result<Self> {
        let [a, b, c, d, e, _] = arguments;
        let reader = Reader(caller);
        Ok(match name {
            "open" => reader.open(CWD, a, b, c, 0)?,
            "openat" => reader.open(a, b, c, d, 0)?,
            "creat" => reader.open(CWD, a, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64, b, 0)?,
            "openat2" if d >= 24 => {
                let [flags, mode, resolve] = caller.words(c)?.map(i64::cast_unsigned);
                reader.open(a, b, flags, mode, resolve)?
            }
            "mkdir" => Self::Make(reader.at(CWD, a)?, NewEntry::Directory(mode(b))),
            "mkdirat" => Self::Make(reader.at(a, b)?, NewEntry::Directory(mode(c))),
            "mknod" => Self::Make(reader.at(CWD, a)?, NewEntry::Node(b as u32)),
            "mknodat" => Self::Make(reader.at(a, b)?, NewEntry::Node(c as u32)),
            "symlink" => Self::Make(reader.at(CWD, b)?, NewEntry::Symlink(caller.path(a)?)),
            "symlinkat" => Self::Make(reader.at(b, c)?, NewEntry::Symlink(caller.path(a)?)),
            "bind" => reader.bind(a as i32, b, c as u32 as usize)?,
            "link" => Self::Link(reader.subject(CWD, a, NO_FOLLOW)?, reader.at(CWD, b)?),
            "linkat" => {
                let follow = libc::AT_SYMLINK_FOLLOW as u64;
                let flags = if e & follow == 0 { e ^ NO_FOLLOW } else { e ^ follow };
                Self::Link(reader.subject(a, b, flags)?, reader.at(c, d)?)
            }
            "unlink" => Self::Remove(reader.at(CWD, a)?, AtFlags::empty()),
            "rmdir" => Self::Remove(reader.at(CWD, a)?, AtFlags::REMOVEDIR),
            "unlinkat" => Self::Remove(reader.at(a, b)?, AtFlags::from_bits_retain(c as u32)),
            "rename" => Self::Rename(reader.at(CWD, a)?, reader.at(CWD, b)?, RenameFlags::empty()),
            "renameat" => Self::Rename(reader.at(a, b)?, reader.at(c, d)?, RenameFlags::empty()),
            "renameat2" => Self::Rename(reader.at(a, b)?, reader.at(c, d)?, RenameFlags::from_bits_retain(e as u32)),
            "truncate" => Self::Truncate(reader.at(CWD, a)?, b),
            "close" => Self::Close(a as i32),
            "fstat" | "newfstatat" | "fstatat" => Self::Stat(a as i32),
            _ if is_held_by_landlock(name) => Self::Other,
            _ => Self::Metadata(reader.metadata_subject(name, arguments)?, reader.metadata(name, arguments)?),
        })
    }
}

fn mode(argument: u64) -> Mode {
    Mode::from_raw_mode(argument as u32)
}

struct Reader(Caller);

impl Reader {
    fn at(&self, directory: u64, path: u64) -> Result<Location> {
        Ok(Location { directory: directory as i32, path: self.0.path(path)? })
    }

    fn subject(&self, directory: u64, path: u64, flags: u64) -> Result<Subject> {
        let flags = flags as i32;
        if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL);
        }
        let mut at = self.at(directory, path)?;
        if at.path.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            if at.directory != libc::AT_FDCWD {
                return Ok(Subject::Descriptor { number: at.directory, needs_open: false });
            }
            at.path.push(".");
        }
        Ok(Subject::Path { at, follow: flags & libc::AT_SYMLINK_NOFOLLOW == 0 })
    }

    fn open(&self, directory: u64, path: u64, flags: u64, permissions: u64, resolve: u64) -> Result<Call> {
        Ok(Call::Open(Open {
            at: self.at(directory, path)?,
            flags: OFlags::from_bits_retain(flags as u32),
            mode: mode(permissions),
            resolve: ResolveFlags::from_bits_retain(resolve),
        }))
    }

    fn bind(&self, socket: i32, address: u64, length: usize) -> Result<Call> {
        if length > size_of::<libc::sockaddr_un>() {
            return Ok(Call::Other);
        }
        let address = self.0.bytes(address, length)?;
        let Some(path) = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()) else { return Ok(Call::Other) };
        let path = OsStr::from_bytes(path.split(|byte| *byte == 0).next().unwrap_or_default());
        // An abstract address is no file.
        if path.is_empty() {
            return Ok(Call::Other);
        }
        Ok(Call::Make(Location { directory: libc::AT_FDCWD, path: path.into() }, NewEntry::Socket(socket)))
    }

    fn metadata_subject(&self, name: &str, [a, b, _, d, e, _]: [u64; 6]) -> Result<Subject> {
        let descriptor = Subject::Descriptor { number: a as i32, needs_open: true };
        match name {
            "fchmod" | "fchown" | "fsetxattr" | "fremovexattr" => Ok(descriptor),
            "futimesat" | "utimensat" if b == 0 && a as i32 != libc::AT_FDCWD => Ok(descriptor),
            "lchown" | "lsetxattr" | "lremovexattr" => self.subject(CWD, a, NO_FOLLOW),
            "fchmodat" | "futimesat" => self.subject(a, b, 0),
            "fchmodat2" | "utimensat" => self.subject(a, b, d),
            "fchownat" => self.subject(a, b, e),
            _ => self.subject(CWD, a, 0),
        }
    }

    fn metadata(&self, name: &str, [_, b, c, d, e, _]: [u64; 6]) -> Result<Metadata> {
        let attribute = || self.0.path(b).map(PathBuf::into_os_string);
        Ok(match name {
            "chmod" | "fchmod" => Metadata::Mode(mode(b)),
            "fchmodat" | "fchmodat2" => Metadata::Mode(mode(c)),
            "chown" | "lchown" | "fchown" => Metadata::Owner(b as u32, c as u32),
            "fchownat" => Metadata::Owner(c as u32, d as u32),
            "utime" if b != 0 => {
                let [accessed, modified] = self.0.words(b)?;
                times([accessed, 0, modified, 0])
            }
            "utime" | "utimes" => self.times(b, 1000)?,
            "futimesat" => self.times(c, 1000)?,
            "utimensat" => self.times(c, 1)?,
            "removexattr" | "lremovexattr" | "fremovexattr" => Metadata::RemoveAttribute(attribute()?),
            _ if d > LARGEST_ATTRIBUTE as u64 => return Err(Errno::TOOBIG),
            _ => Metadata::SetAttribute {
                name: attribute()?,
                value: self.0.bytes(c, d as usize)?,
                flags: XattrFlags::from_bits_retain(e as u32),
            },
        })
    }

    /// Two pairs of seconds and fractions, each of which is `unit` nanoseconds. A null pointer means now.
    fn times(&self, address: u64, unit: i64) -> Result<Metadata> {
        if address == 0 {
            return Ok(times([0, libc::UTIME_NOW, 0, libc::UTIME_NOW]));
        }
        let [accessed, accessed_fraction, modified, modified_fraction] = self.0.words(address)?;
        Ok(times([accessed, accessed_fraction.saturating_mul(unit), modified, modified_fraction.saturating_mul(unit)]))
    }
}

fn times([accessed, accessed_nanoseconds, modified, modified_nanoseconds]: [i64; 4]) -> Metadata {
    Metadata::Times(Timestamps {
        last_access: Timespec { tv_sec: accessed, tv_nsec: accessed_nanoseconds },
        last_modification: Timespec { tv_sec: modified, tv_nsec: modified_nanoseconds },
    })
}
