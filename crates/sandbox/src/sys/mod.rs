//! The system calls that no dependency wraps safely. This is the only module that may use `unsafe`.
#![expect(unsafe_code, reason = "these calls have no safe wrapper in nix or rustix")]

pub mod notify;
mod spawn;
pub mod trace;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::ForkResult;
use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketType};

pub use self::spawn::Spawn;

// Linking the unwinder in spares each of a launch's processes the loading of libgcc_s.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

/// Forks, unless the process has a second thread.
pub fn fork() -> io::Result<ForkResult> {
    // The kernel accepts this flag only from a process with one thread, and then it changes nothing.
    // SAFETY: `unshare` takes no pointer.
    Errno::result(unsafe { libc::unshare(libc::CLONE_THREAD) })?;
    // SAFETY: with one thread, the child inherits no lock that another thread holds.
    Ok(unsafe { nix::unistd::fork() }?)
}

/// Sets `attributes` on a mount and on every mount below it.
pub fn restrict_mount(mount: impl AsFd, attributes: MountAttrFlags) -> io::Result<()> {
    set_mount_attributes(mount.as_fd(), attributes, MountAttrFlags::empty(), libc::AT_RECURSIVE)
}

/// Makes one mount read-only, and leaves those below it as they are.
pub fn seal_mount(mount: impl AsFd) -> io::Result<()> {
    set_mount_attributes(mount.as_fd(), MountAttrFlags::MOUNT_ATTR_RDONLY, MountAttrFlags::empty(), 0)
}

pub fn unseal_mount(mount: impl AsFd) -> io::Result<()> {
    set_mount_attributes(mount.as_fd(), MountAttrFlags::empty(), MountAttrFlags::MOUNT_ATTR_RDONLY, 0)
}

fn set_mount_attributes(
    mount: BorrowedFd<'_>,
    set: MountAttrFlags,
    clear: MountAttrFlags,
    flags: libc::c_int,
) -> io::Result<()> {
    let attr =
        libc::mount_attr { attr_set: set.bits().into(), attr_clr: clear.bits().into(), propagation: 0, userns_fd: 0 };
    let fd = mount.as_raw_fd();
    let flags = flags | libc::AT_EMPTY_PATH;
    // SAFETY: the kernel only reads the path and `attr`, which outlive the call, and is given the size of `attr`.
    let status =
        unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &raw const attr, size_of_val(&attr)) };
    Errno::result(status).map(drop).map_err(Into::into)
}

/// Keeps every descriptor above standard error from the programs that this process starts.
pub fn withhold_inherited_descriptors() -> io::Result<()> {
    // SAFETY: with this flag nothing is closed, so no owner loses its descriptor.
    let status = unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Errno::result(status).map(drop).map_err(Into::into)
}

/// The kernel's Landlock ABI version.
pub fn landlock_abi() -> io::Result<u32> {
    const LANDLOCK_CREATE_RULESET_VERSION: libc::c_uint = 1;
    // SAFETY: the version query takes a null pointer and a zero size, and creates nothing.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    };
    Ok(Errno::result(abi)? as u32)
}

/// Brings up `lo` in this process's network namespace.
pub fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, and `request` is one.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) };
    Errno::result(status).map(drop).map_err(Into::into)
}

/// Whether this process is set to ignore `signal`.
pub fn is_ignored(signal: Signal) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, the call only writes the current one into `action`, which is valid as zeros too.
    unsafe {
        libc::sigaction(signal as libc::c_int, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Stops this process, or its whole group, with `SIGTSTP`. The kernel skips that where no shell could continue it.
pub fn stop_for_shell(whole_group: bool) {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs none of our code.
    let Ok(handler) = (unsafe { sigaction(Signal::SIGTSTP, &default) }) else { return };
    let whom = if whole_group { nix::unistd::Pid::from_raw(0) } else { nix::unistd::getpid() };
    let _ = nix::sys::signal::kill(whom, Signal::SIGTSTP);
    // SAFETY: this is the action that was in place a moment ago.
    let _ = unsafe { sigaction(Signal::SIGTSTP, &handler) };
}

/// Whether a process has this file open or mapped for writing. `file` is open for reading, and there is no answer where
/// the file system has no leases. The caller must block `SIGIO`, and close `file` at once: that ends the lease.
pub fn has_writer(file: impl AsFd) -> Option<bool> {
    // SAFETY: this command takes a number.
    match Errno::result(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) }) {
        Ok(_) => Some(false),
        Err(Errno::EAGAIN) => Some(true),
        Err(_) => None,
    }
}

/// Makes every other `open` of this file wait until it is closed, and has the first send this process `SIGIO`.
pub fn hold_back_readers(file: impl AsFd) -> io::Result<()> {
    // SAFETY: this command takes a number.
    Errno::result(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) })?;
    Ok(())
}

/// Has `command` start without a terminal to prompt on, and end when this thread does.
pub fn detach(command: &mut std::process::Command) {
    let prepare = || {
        rustix::process::setsid()?;
        Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?)
    };
    // SAFETY: each of the two is one system call, which takes no lock and allocates nothing.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, prepare) };
}
