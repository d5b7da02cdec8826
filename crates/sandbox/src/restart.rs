//! Keeps signals from failing the calls that wait for the file broker.
//!
//! Until the broker has received a call, a signal interrupts it. If the handler lacks `SA_RESTART`, as Python's do, the
//! call fails with `EINTR`, which no program expects of `mkdir`. So the keeper traces the sandbox's processes, sees each
//! signal before it is delivered, and has such a call made again. They stop for nothing else but a fork.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::fs::{AtFlags, FileType};
use rustix::process::WaitOptions;
use syscalls::Sysno;

use crate::broker::read_path;
use crate::seccomp;
use crate::sys::trace;

pub struct Tracer {
    /// The `/proc` in which threads have the numbers that the keeper knows.
    proc: OwnedFd,
    init: Pid,
}

impl Tracer {
    /// Where tracing is forbidden, the broker cannot run either. Under a debugger, signals may interrupt calls.
    pub fn start(proc: OwnedFd, init: Pid) -> Self {
        if cfg!(target_arch = "x86_64") {
            let _ = trace::seize(init);
        }
        Self { proc, init }
    }

    /// Resumes stopped threads until one has ended, and returns that with whether it succeeded.
    pub fn next_end(&self, options: WaitOptions) -> Option<(Pid, bool)> {
        loop {
            let (thread, status) = rustix::process::wait(options).ok()??;
            let thread = Pid::from_raw(thread.as_raw_nonzero().get());
            let Some(signal) = status.stopping_signal() else { return Some((thread, status.exit_status() == Some(0))) };
            // This fails only if the thread has been killed.
            let _ = self.resume(thread, signal, status.as_raw() >> 16);
        }
    }

    fn resume(&self, thread: Pid, signal: i32, event: i32) -> nix::Result<()> {
        match (event, signal) {
            (libc::PTRACE_EVENT_STOP, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) => {
                trace::leave_stopped(thread)
            }
            (1.., _) => trace::resume(thread, 0),
            // Tracing would let a job stop init, and would keep init from dying of a fault.
            (_, libc::SIGSTOP) if thread == self.init => trace::resume(thread, 0),
            (_, libc::SIGSEGV) if thread == self.init => kill(thread, Signal::SIGKILL),
            _ => {
                if self.must_restart(thread) {
                    trace::restart_call(thread)?;
                }
                trace::resume(thread, signal)
            }
        }
    }

    fn must_restart(&self, thread: Pid) -> bool {
        let Some((number, [first, second])) = trace::interrupted_call(thread) else { return false };
        let Some(name) = Sysno::new(number as usize).map(|call| call.name()) else { return false };
        match name {
            "open" | "creat" => !self.is_named_pipe(thread, libc::AT_FDCWD, first),
            "openat" | "openat2" => !self.is_named_pipe(thread, first as i32, second),
            _ => seccomp::may_be_brokered(name),
        }
    }

    /// Opening one waits for its other end, and a signal is meant to interrupt that.
    fn is_named_pipe(&self, thread: Pid, directory: i32, address: u64) -> bool {
        let Ok(path) = read_path(thread, address) else { return false };
        let base =
            if directory == libc::AT_FDCWD { format!("{thread}/cwd") } else { format!("{thread}/fd/{directory}") };
        let found = rustix::fs::statat(&self.proc, Path::new(&base).join(path), AtFlags::empty());
        found.is_ok_and(|found| FileType::from_raw_mode(found.st_mode) == FileType::Fifo)
    }
}
