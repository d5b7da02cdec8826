//! Keeps signals from failing the calls that wait for the file broker.
//!
//! Until the broker has received a call, a signal interrupts it. If the handler lacks `SA_RESTART`, as Python's do, the
//! call fails with `EINTR`, which no program expects of `mkdir`. So the keeper traces the sandbox's processes, sees each
//! signal before it is delivered, and has such a call made again. They stop for nothing else but a fork.
//!
//! A thread can have one tracer, so the keeper lets go of one that a job's debugger wants.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::process::WaitOptions;
use syscalls::Sysno;

use crate::broker::{Status, Thread, read_path};
use crate::channel::Channel;
use crate::seccomp;
use crate::sys::trace;

pub struct Tracer {
    /// The `/proc` in which threads have the numbers that the keeper knows.
    proc: OwnedFd,
    init: Pid,
    /// Takes the name of each program that the seccomp filter kills.
    kills: Channel,
    traced: HashSet<Pid>,
    /// Those that are let go at their next stop.
    leaving: HashSet<Pid>,
}

impl Tracer {
    /// Where tracing is forbidden, the broker cannot run either. Under a debugger, signals may interrupt calls.
    pub fn start(proc: OwnedFd, init: Pid, kills: Channel) -> Self {
        if cfg!(target_arch = "x86_64") {
            let _ = trace::seize(init);
        }
        Self { proc, init, kills, traced: HashSet::new(), leaving: HashSet::new() }
    }

    pub fn open_in_proc(&self, name: &str) -> io::Result<OwnedFd> {
        Ok(rustix::fs::openat(&self.proc, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)
    }

    fn status(&self, thread: Pid) -> Option<Status> {
        let mut text = Vec::new();
        File::from(self.open_in_proc(&format!("{thread}/status")).ok()?).read_to_end(&mut text).ok()?;
        Some(Status::of(&text))
    }

    /// Resumes stopped threads until one has ended, and returns that with whether it succeeded.
    pub fn next_end(&mut self, options: WaitOptions) -> Option<(Pid, bool)> {
        loop {
            self.report_kill();
            let (thread, status) = rustix::process::wait(options).ok()??;
            let thread = Pid::from_raw(thread.as_raw_nonzero().get());
            let is_leaving = self.leaving.remove(&thread);
            let Some(signal) = status.stopping_signal() else {
                self.traced.remove(&thread);
                return Some((thread, status.exit_status() == Some(0)));
            };
            let event = status.as_raw() >> 16;
            // These fail only if the thread has been killed.
            if is_leaving {
                self.traced.remove(&thread);
                let _ = trace::detach(thread, if event == 0 { signal } else { 0 });
            } else {
                self.traced.insert(thread);
                let _ = self.resume(thread, signal, event);
            }
        }
    }

    /// Once it has been waited for, a process has no name.
    fn report_kill(&self) {
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        if let Ok(WaitStatus::Signaled(thread, Signal::SIGSYS, _)) = waitid(Id::All, peek)
            && let Some(status) = self.status(thread)
        {
            let _ = self.kills.send(&status.field("Name").unwrap_or_default(), &[]);
        }
    }

    /// Begins to let go of a thread other than init. Returns whether it is still traced.
    pub fn release(&mut self, thread: Thread) -> bool {
        let is_numbered =
            |traced: Pid, number: u64| self.status(traced).is_some_and(|it| it.number("NSpid", 10) == Ok(number));
        let found = match thread {
            Thread::Outside(number) => Some(Pid::from_raw(number.cast_signed())),
            Thread::Inside(number) => self.traced.iter().copied().find(|traced| is_numbered(*traced, number)),
        };
        let Some(thread) = found.filter(|thread| *thread != self.init && trace::interrupt(*thread).is_ok()) else {
            return false;
        };
        self.leaving.insert(thread);
        true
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
