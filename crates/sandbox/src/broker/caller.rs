//! The thread whose call waits: its memory, its descriptors and what `/proc` says of it.
//!
//! The broker's working directory is the `/proc` in which threads have the numbers that it knows.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{IoSliceMut, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::io::{Errno, Result};
use rustix::process::{PidfdFlags, PidfdGetfdFlags};

use super::protocol::Program;

const PATH_MAX: usize = libc::PATH_MAX as usize;
/// Most paths are shorter, and no page is.
const FIRST_READ: u64 = 256;

/// The path that leads to one of the broker's own descriptors.
pub fn own(descriptor: &impl AsFd) -> String {
    format!("self/fd/{}", descriptor.as_fd().as_raw_fd())
}

pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn read_memory(thread: Pid, address: u64, into: &mut [u8]) -> Result<()> {
    let len = into.len();
    match process_vm_readv(thread, &mut [IoSliceMut::new(into)], &[RemoteIoVec { base: address as usize, len }]) {
        Ok(read) if read == len => Ok(()),
        Ok(_) => Err(Errno::FAULT),
        Err(errno) => Err(Errno::from_raw_os_error(errno as i32)),
    }
}

/// Copies a C string out of a thread's memory.
pub fn read_path(thread: Pid, address: u64) -> Result<PathBuf> {
    let mut bytes = Vec::new();
    while bytes.len() < PATH_MAX {
        let start = bytes.len();
        let at = address.checked_add(start as u64).ok_or(Errno::FAULT)?;
        // No read crosses into another page, which may not be mapped.
        bytes.resize(start + FIRST_READ.min(4096 - at % 4096) as usize, 0);
        read_memory(thread, at, &mut bytes[start..])?;
        if let Some(length) = bytes.iter().take(PATH_MAX).position(|byte| *byte == 0) {
            bytes.truncate(length);
            return Ok(OsString::from_vec(bytes).into());
        }
    }
    Err(Errno::NAMETOOLONG)
}

#[derive(Clone, Copy)]
pub struct Caller {
    /// Of its notification.
    pub id: u64,
    pub thread: u32,
}

/// The text of `/proc/PID/status`.
pub struct Status(String);

impl Status {
    pub fn of(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into_owned())
    }

    /// The last word of a field. For `NStgid` and `NSpid`, that is the number inside the sandbox.
    pub fn field(&self, name: &str) -> Result<&str> {
        let line = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        line.and_then(|line| line.split_whitespace().next_back()).ok_or(Errno::SRCH)
    }

    pub fn number(&self, name: &str, radix: u32) -> Result<u64> {
        u64::from_str_radix(self.field(name)?, radix).map_err(|_| Errno::SRCH)
    }
}

impl Caller {
    fn pid(self) -> Pid {
        Pid::from_raw(self.thread.cast_signed())
    }

    pub fn path(self, address: u64) -> Result<PathBuf> {
        read_path(self.pid(), address)
    }

    pub fn bytes(self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        read_memory(self.pid(), address, &mut bytes)?;
        Ok(bytes)
    }

    pub fn words<const N: usize>(self, address: u64) -> Result<[i64; N]> {
        let bytes = self.bytes(address, 8 * N)?;
        Ok(std::array::from_fn(|index| i64::from_ne_bytes(bytes.as_chunks().0[index])))
    }

    pub fn status_file(self) -> Result<File> {
        File::open(format!("{}/status", self.thread)).map_err(errno)
    }

    pub fn status(self) -> Result<Status> {
        // One read returns all of it, unless the thread has hundreds of groups.
        let mut text = [0; 8192];
        let length = self.status_file()?.read(&mut text).map_err(errno)?;
        Ok(Status::of(&text[..length]))
    }

    /// Whether a signal waits for this thread. The kernel offers a process's signals to its first thread.
    pub fn has_signal(self) -> Result<bool> {
        let status = self.status()?;
        let is_first = status.number("Tgid", 10)? == u64::from(self.thread);
        let shared = if is_first { status.number("ShdPnd", 16)? } else { 0 };
        Ok((status.number("SigPnd", 16)? | shared) & !status.number("SigBlk", 16)? != 0)
    }

    /// A duplicate of one of its descriptors.
    pub fn descriptor(self, number: i32) -> Result<OwnedFd> {
        let open = |pid: u64| {
            rustix::process::pidfd_open(
                rustix::process::Pid::from_raw(pid as i32).ok_or(Errno::SRCH)?,
                PidfdFlags::empty(),
            )
        };
        let process = open(self.thread.into()).or_else(|_| open(self.status()?.number("Tgid", 10)?))?;
        rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())
    }

    /// The numbers of its descriptors.
    pub fn descriptors(self) -> Vec<i32> {
        let entries = fs::read_dir(format!("{}/fd", self.thread)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// The path at which the kernel last saw one of its descriptors, or its working directory.
    pub fn path_of(self, number: i32) -> Result<PathBuf> {
        if number == libc::AT_FDCWD {
            return fs::read_link(format!("{}/cwd", self.thread)).map_err(errno);
        }
        // The directory `fd` is closed if the process is not dumpable.
        fs::read_link(format!("{}/fd/{number}", self.thread))
            .or_else(|_| fs::read_link(own(&self.descriptor(number)?)).map_err(errno))
    }

    pub fn working_directory(self) -> Result<OwnedFd> {
        let flags = rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC;
        rustix::fs::open(format!("{}/cwd", self.thread), flags, rustix::fs::Mode::empty())
    }

    pub fn program(self) -> Program {
        let name = fs::read_link(format!("{}/exe", self.thread)).unwrap_or_default();
        Program { thread: self.thread, name: name.to_string_lossy().into_owned() }
    }
}
