//! The keeper: makes a sandbox's namespaces, forks its init, and then serves the supervisor.
//!
//! It keeps its capabilities inside the new user namespace. It is outside the sandbox's process namespace, so no job
//! can see or signal it, and it takes requests from the supervisor alone.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::{fs, io};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid, getegid, geteuid};

use super::plan::Guard;
use super::wire::{Error, KeeperRequest, NEEDS_USER_NAMESPACES, Step, reply};
use super::{guards, init, mounts, net};
use crate::channel::{Channel, exactly};
use crate::{programs, sys};

/// Runs the keeper, with the supervisor's channel as standard input.
pub fn main() -> ExitCode {
    programs::set_name(programs::SANDBOX);
    let Ok(supervisor) = Channel::from_stdin() else { return ExitCode::FAILURE };
    let (init, watch) = match start(&supervisor) {
        Ok(Forked::Keeper { init, watch }) => (init, watch),
        Ok(Forked::Init(channel)) => {
            // Init is confined like a job, so it must not keep a line to whoever asks the keeper for things.
            drop(supervisor);
            return if nix::unistd::dup2_stdin(io::stdout()).is_ok() { init::run(&channel) } else { ExitCode::FAILURE };
        }
        Err(error) => {
            let message = error.to_string();
            if reply(&supervisor, Err(error)).is_err() {
                eprintln!("corral: {message}");
            }
            return ExitCode::FAILURE;
        }
    };
    let served = serve(&supervisor, watch);
    // Init is reaped only after every process in its namespace, so the end of this channel says that all have gone.
    let _ = kill(init, Signal::SIGKILL);
    let _ = nix::sys::wait::waitpid(init, None);
    let _ = rustix::net::shutdown(&supervisor, rustix::net::Shutdown::Both);
    if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

enum Forked {
    Keeper { init: Pid, watch: Watch },
    Init(Channel),
}

fn start(supervisor: &Channel) -> Result<Forked, Error> {
    const STEP: &str = "hear from the supervisor";
    programs::check_caller(programs::SANDBOX, std::env::args_os().nth(1)).step("start the sandbox")?;
    // This comes once the process is under its limits.
    let ((), descriptors) = supervisor.receive().step(STEP)?.ok_or("it has gone").step(STEP)?;
    let [inits_channel] = exactly(descriptors).step(STEP)?;
    sys::withhold_inherited_descriptors()
        .step("close inherited descriptors")
        .map_err(|error| error.remedy("Corral needs Linux 5.19 or later"))?;
    enter_namespaces()?;
    let mount_table = File::open("/proc/self/mountinfo").step("watch the sandbox's mounts")?;
    Ok(match sys::fork().step("start the sandbox's init")? {
        ForkResult::Parent { child } => Forked::Keeper {
            init: child,
            watch: Watch { mount_table, guards: Vec::new(), missing: 0, pause: LONGEST_PAUSE },
        },
        ForkResult::Child => Forked::Init(inits_channel.into()),
    })
}

fn enter_namespaces() -> Result<(), Error> {
    let uid = geteuid();
    let gid = getegid();
    let all = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    let enter = || -> io::Result<()> {
        unshare(all)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
        Ok(nix::unistd::sethostname("corral")?)
    };
    enter().step("create the sandbox's namespaces").map_err(|error| error.remedy(NEEDS_USER_NAMESPACES))?;
    // Only now: the files above belong to root once a process is not dumpable. Init inherits this, and it is what
    // keeps a job out of init's memory and descriptors.
    nix::sys::prctl::set_dumpable(false).step("close the sandbox's own processes to debuggers")
}

/// Keeps the guards in place.
///
/// The kernel says when a mount goes, but not when a missing file comes back or a file is moved aside, so the paths are
/// also looked at on a timer. An inotify instance would do that better, but a user may have only 128 of them.
struct Watch {
    mount_table: File,
    /// Empty until init has made them.
    guards: Vec<Guard>,
    /// How many paths were missing at the last look.
    missing: usize,
    /// In milliseconds.
    pause: u16,
}

const LONGEST_PAUSE: u16 = 250;

impl Watch {
    /// Returns when the supervisor has something to say. A guard that cannot be renewed ends the sandbox.
    fn until_request(&mut self, supervisor: &Channel) -> io::Result<()> {
        while !self.guards.is_empty() {
            let mut watched = [
                PollFd::new(supervisor.as_fd(), PollFlags::POLLIN),
                PollFd::new(self.mount_table.as_fd(), PollFlags::POLLPRI),
            ];
            poll(&mut watched, PollTimeout::from(self.pause))?;
            let [has_request, has_changed] = watched.map(|fd| fd.any().unwrap_or(true));
            if has_request && !has_changed {
                break;
            }
            let missing = guards::renew(&self.guards)?;
            // Looking at thousands of paths four times a second would be felt.
            let longest = LONGEST_PAUSE.max(self.guards.len().min(2000) as u16);
            self.pause = if missing > self.missing { 1 } else { self.pause.saturating_mul(2).min(longest) };
            self.missing = missing;
        }
        Ok(())
    }
}

fn serve(supervisor: &Channel, mut watch: Watch) -> io::Result<()> {
    reply(supervisor, sys::raise_loopback().step("bring up the sandbox's loopback interface").map(|()| Vec::new()))?;
    while let Some((request, _)) = watch.until_request(supervisor).and_then(|()| supervisor.receive())? {
        let result = match request {
            KeeperRequest::Socket(kind, address) => {
                net::socket(kind, address).step(format_args!("use {address} in the sandbox")).map(|socket| vec![socket])
            }
            KeeperRequest::AddAddress(address) => {
                net::add_address(address).step(format_args!("use {address} in the sandbox")).map(|()| Vec::new())
            }
            KeeperRequest::Watch(guards) => {
                watch.guards = guards;
                continue;
            }
            KeeperRequest::LendTree(path) => mounts::open(&path)
                .and_then(mounts::copy)
                .step(format_args!("share {} with a second sandbox", path.display()))
                .map(|tree| vec![tree]),
        };
        reply(supervisor, result)?;
    }
    Ok(())
}
