//! The listener of a seccomp filter, on which a job's calls wait for an answer. See seccomp_unotify(2).

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

/// A call that waits.
#[derive(Clone, Copy, Debug)]
pub struct Notification {
    pub id: u64,
    /// As this process numbers it.
    pub thread: u32,
    pub number: i32,
    pub arguments: [u64; 6],
}

pub struct Listener(OwnedFd);

impl Listener {
    /// Filters the calling thread. A call that has been received is then interrupted by fatal signals only.
    pub fn install(program: &[seccompiler::sock_filter]) -> io::Result<Self> {
        let len = u16::try_from(program.len()).map_err(io::Error::other)?;
        let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the kernel only reads `program` and its instructions, which have the C layout and outlive the call.
        let fd = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
        // SAFETY: the call has returned a new descriptor, which nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(Errno::result(fd)? as RawFd) }))
    }

    /// Has the caller and this process hand the processor to each other. Linux 6.6 can, and others are only slower.
    pub fn wake_on_one_processor(&self) {
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
    }

    /// # Safety
    /// `T` must be the type that `request` reads or writes.
    unsafe fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> nix::Result<libc::c_int> {
        // SAFETY: the caller vouches for the type, and the reference for the memory.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
    }

    /// `None` if the call was interrupted before it could be received.
    pub fn receive(&self) -> io::Result<Option<Notification>> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: this request fills a `seccomp_notif`.
        match unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } {
            Ok(_) => Ok(Some(Notification {
                id: call.id,
                thread: call.pid,
                number: call.data.nr,
                arguments: call.data.args,
            })),
            Err(Errno::ENOENT | Errno::EINTR) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Whether the call still waits. If so, its thread's number has not gone to another.
    pub fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: this request reads a `u64`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    /// Ends the call with a value, or with an error's number.
    pub fn answer(&self, id: u64, result: Result<i64, i32>) {
        self.send(libc::seccomp_notif_resp {
            id,
            val: result.unwrap_or(0),
            error: -result.err().unwrap_or(0),
            flags: 0,
        });
    }

    /// Lets the kernel make the call, with whatever its arguments hold by then.
    pub fn leave_to_kernel(&self, id: u64) {
        self.send(libc::seccomp_notif_resp {
            id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        });
    }

    /// This fails only if the caller has been killed.
    fn send(&self, mut response: libc::seccomp_notif_resp) {
        // SAFETY: this request reads a `seccomp_notif_resp`.
        let _ = unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// Gives the caller a descriptor of `file`, and returns its number.
    pub fn give(&self, id: u64, file: BorrowedFd<'_>, how: Giving, close_on_exec: bool) -> Result<i32, i32> {
        let (flags, newfd) = match how {
            Giving::AsAnswer => (libc::SECCOMP_ADDFD_FLAG_SEND, 0),
            Giving::LowestFree => (0, 0),
            Giving::InPlaceOf(number) => (libc::SECCOMP_ADDFD_FLAG_SETFD, number.cast_unsigned()),
        };
        let newfd_flags = if close_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 };
        let srcfd = file.as_raw_fd().cast_unsigned();
        let mut request = libc::seccomp_notif_addfd { id, flags: flags as u32, srcfd, newfd, newfd_flags };
        // SAFETY: this request reads a `seccomp_notif_addfd`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }.map_err(|errno| errno as i32)
    }
}

/// Which number a descriptor gets, and whether that ends the call.
#[derive(Clone, Copy)]
pub enum Giving {
    AsAnswer,
    LowestFree,
    InPlaceOf(i32),
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Listener {
    fn from(listener: OwnedFd) -> Self {
        Self(listener)
    }
}
