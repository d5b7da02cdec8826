//! The file broker: makes a job's changes to the host's files, or refuses them.
//!
//! Landlock gives the job no right to change those files, and seccomp hands each call that would to this process. It
//! finds the path, asks the supervisor if that is a watched one, keeps the old version, and makes the call itself. A
//! job that races it gains nothing, since the job alone can do nothing.
//!
//! It has the sandbox's mounts and the job's ids, and is outside its process namespace. Its one capability lets it
//! read the job's memory, so the kernel checks permissions as it would for the job.

mod call;
mod caller;
mod context;
mod debuggers;
mod entries;
pub mod journal;
mod locker;
mod metadata;
mod opening;
pub mod protocol;
mod resolve;
mod staging;
mod supervisor;
mod trees;
mod umask;
mod versions;
mod watch;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, PidfdGetfdFlags};
use rustix::thread::{CapabilitySet, CapabilitySets};
use syscalls::Sysno;

use self::call::Call;
use self::caller::Caller;
pub(crate) use self::caller::{Status, read_path};
use self::context::{Context, Reply};
pub(crate) use self::debuggers::Thread;
pub(crate) use self::locker::LOCKER_FLAG;
pub(crate) use self::opening::CHANGING_FLAGS;
use self::opening::Openings;
pub(crate) use self::staging::STAGING_NUMBERS;
use self::staging::StagedFiles;
pub use self::staging::{STAGED_PREFIX, install};
pub(crate) use self::trees::Trees;
use self::versions::Versions;
pub use self::watch::Watch;
use crate::channel::{Channel, exactly};
use crate::lockdown::ABI_WITH_TRUNCATION;
use crate::sys::notify::Notification;
use crate::{programs, seccomp, sys};

/// How often an `open` that must wait is tried again.
const RETRY_EVERY: Duration = Duration::from_millis(2);

/// Whether a broker could serve this process's sandboxes. If not, why.
pub fn check() -> Result<(), String> {
    if std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.starts_with(b"3")) {
        return Err("kernel.yama.ptrace_scope is 3, so it could not read a job's calls".into());
    }
    if rustix::thread::secure_computing_mode() == Ok(rustix::thread::SecureComputingMode::Disabled) {
        return Ok(());
    }
    // A filter lasts as long as its thread.
    let trial = std::thread::spawn(|| -> io::Result<()> {
        nix::sys::prctl::set_no_new_privs()?;
        seccomp::try_listener()?;
        let process = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?;
        rustix::process::pidfd_getfd(&process, std::os::fd::AsRawFd::as_raw_fd(&process), PidfdGetfdFlags::empty())?;
        Ok(read_path(nix::unistd::getpid(), c"".as_ptr() as u64).map(drop)?)
    });
    match trial.join() {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) => Err(format!("the seccomp filter of a container, or of WSL, leaves no room for it ({error})")),
        Err(_) => Err("the trial of it failed".into()),
    }
}

/// What the keeper gives it.
pub(crate) struct Start {
    pub supervisor: Channel,
    pub init: Channel,
    pub keeper: Channel,
    /// The host's `/proc` and `/`.
    pub proc: OwnedFd,
    pub host: OwnedFd,
}

/// Serves until the sandbox has ended. A failure ends the sandbox.
pub(crate) fn run(start: Start) -> ExitCode {
    programs::set_name("corral-broker");
    if serve(start).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve(Start { supervisor, init, keeper, proc, host }: Start) -> io::Result<()> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    nix::sys::prctl::set_no_new_privs()?;
    // The first comes when a lease is broken, and the second with a file that is too large.
    (SigSet::from(Signal::SIGIO) | Signal::SIGXFSZ).thread_block()?;
    let ptrace = CapabilitySet::SYS_PTRACE;
    let capabilities = CapabilitySets { effective: ptrace, permitted: ptrace, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, capabilities)?;
    rustix::process::fchdir(&proc)?;
    let Some((trees, descriptors)) = init.receive()? else { return Ok(()) };
    let [listener] = exactly(descriptors)?;
    let context = Context::new(listener.into(), trees, supervisor, proc, host);
    context.listener.wake_on_one_processor();
    let landlock_holds_truncation = sys::landlock_abi()? >= ABI_WITH_TRUNCATION;
    let mut broker = Broker {
        context,
        keeper,
        openings: Openings::default(),
        staged: StagedFiles::default(),
        landlock_holds_truncation,
    };
    let served = broker.serve();
    if let Some(versions) = &mut broker.context.versions {
        versions.settle();
    }
    served
}

struct Broker {
    context: Context,
    keeper: Channel,
    openings: Openings,
    staged: StagedFiles,
    landlock_holds_truncation: bool,
}

impl Broker {
    fn serve(&mut self) -> io::Result<()> {
        loop {
            let context = &mut self.context;
            let until_settling = context.versions.as_mut().and_then(Versions::settle_if_due);
            let wait = self.openings.has_waiting().then_some(RETRY_EVERY).or(until_settling);
            let mut watched = [context.supervisor.as_fd(), context.listener.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let wait = wait.and_then(|wait| Timespec::try_from(wait).ok());
            rustix::io::retry_on_intr(|| poll(&mut watched, wait.as_ref()))?;
            let [orders, calls] = watched.map(|fd| fd.revents());
            if !orders.is_empty() {
                if context.supervisor.hear().is_err() {
                    return Ok(());
                }
            } else if calls.contains(PollFlags::IN) {
                if let Some(notification) = context.listener.receive()? {
                    self.answer(notification);
                }
            } else if calls.contains(PollFlags::HUP) {
                if let Some(versions) = &mut context.versions {
                    versions.settle_at_end();
                }
                return Ok(());
            }
            self.context.follow_orders()?;
            self.openings.retry(&mut self.context, &mut self.staged);
        }
    }

    fn answer(&mut self, Notification { id, thread, number, arguments }: Notification) {
        let caller = Caller { id, thread };
        let name = Sysno::new(number as usize).map_or("", |call| call.name());
        if name == "ptrace" {
            return self.context.reply(caller, debuggers::attach(&self.keeper, caller, arguments));
        }
        if name == "listen" {
            self.context.reply(caller, Ok(Reply::LeaveToKernel));
            return self.context.supervisor.note_listening();
        }
        if !self.landlock_holds_truncation
            && let Err(errno) = call::check_truncation(name, arguments)
        {
            return self.context.reply(caller, Err(errno));
        }
        let reply = match Call::read(caller, name, arguments) {
            Ok(call) => self.perform(caller, call),
            // The kernel then gives the error, or Landlock refuses the call.
            Err(_) if call::is_held_by_landlock(name) => Ok(Reply::LeaveToKernel),
            Err(errno) => Err(errno),
        };
        self.context.reply(caller, reply);
    }

    fn perform(&mut self, caller: Caller, call: Call) -> Result<Reply, Errno> {
        let context = &mut self.context;
        match call {
            Call::Open(open) => self.openings.open(context, &mut self.staged, caller, open),
            Call::Make(at, new) => entries::make(context, caller, &at, new),
            Call::Link(from, to) => entries::link(context, caller, from, &to),
            Call::Remove(at, flags) => entries::remove(context, caller, &at, flags),
            Call::Rename(from, to, flags) => entries::rename(context, caller, &from, &to, flags),
            Call::Truncate(at, length) => metadata::truncate(context, caller, &at, length),
            Call::Metadata(subject, change) => metadata::change(context, caller, subject, &change),
            Call::Close(number) => self.staged.on_close(context, caller, number),
            Call::Stat(number) => self.staged.on_stat(context, caller, number),
            Call::Other => Ok(Reply::LeaveToKernel),
        }
    }
}
