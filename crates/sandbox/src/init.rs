//! Process 1 of a sandbox: builds it, gives up every privilege, then starts, signals and reaps its programs.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::process::WaitOptions;
use rustix::pty::OpenptFlags;

use super::broker::Trees;
use super::lockdown::Lockdown;
use super::plan::{Plan, Program};
use super::tree::Tree;
use super::wire::reply;
use super::wire::{Error, InitRequest, Outcome, Step};
use super::{guards, mounts};
use crate::channel::{Channel, exactly};
use crate::os_text::OsText;
use crate::{paths, processes, sys};

/// Runs init until the supervisor goes.
pub(super) fn run(supervisor: &Channel, broker: Channel) -> ExitCode {
    let built = build(supervisor, broker);
    let ready = built.is_ok();
    if reply(supervisor, built).is_ok() && ready && serve(supervisor).is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Returns the plan's listeners, and then its handles.
fn build(supervisor: &Channel, broker: Channel) -> Result<Vec<OwnedFd>, Error> {
    const STEP: &str = "read the sandbox's plan";
    let prepared = prepare();
    // The plan carries the trees that it borrows, and then the job's streams.
    let (plan, mut borrowed) = supervisor.receive::<Plan>().step(STEP)?.ok_or("the supervisor has gone").step(STEP)?;
    let (tree, lockdown) = prepared?;
    let streams = borrowed.split_off(plan.borrowed().count().min(borrowed.len()));
    let mut descriptors = tree.build(&plan.mounts, borrowed)?;
    guards::apply(&plan.guards)?;
    for path in &plan.handles {
        descriptors.push(mounts::open(path).step(format_args!("open {} in the sandbox", path.display()))?);
    }
    let trees = Trees::of(&plan).step("examine the writable directories")?;
    if let Some(listener) = lockdown.finish(&plan, &trees, &streams)? {
        broker.send(&trees, &[listener.as_fd()]).step("start the file broker")?;
    }
    Ok(descriptors)
}

/// Does what needs no plan, while the supervisor makes that.
fn prepare() -> Result<(Tree, Lockdown), Error> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).step("tie the sandbox to its keeper")?;
    nix::unistd::setsid().step("leave the caller's terminal")?;
    Ok((Tree::begin()?, Lockdown::begin()?))
}

/// The programs that still run, each with the channel of whoever waits for it.
type Running = HashMap<Pid, Channel>;

fn serve(supervisor: &Channel) -> io::Result<()> {
    let child_ended = SigSet::from(Signal::SIGCHLD);
    // A job can send process 1 only the signals that it has handlers for, and Rust installs these two.
    (child_ended | Signal::SIGSEGV | Signal::SIGBUS).thread_block()?;
    let endings = SignalFd::with_flags(&child_ended, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let mut running = Running::new();
    let mut paused = false;
    let mut held = Vec::new();
    loop {
        let watched = [supervisor.as_fd(), endings.as_fd()].into_iter().chain(running.values().map(AsFd::as_fd));
        let mut watched: Vec<_> = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        poll(&mut watched, PollTimeout::NONE)?;
        let ready: Vec<bool> = watched.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        let signalled: Vec<Pid> =
            running.keys().zip(&ready[2..]).filter(|(_, ready)| **ready).map(|(pid, _)| *pid).collect();

        for pid in signalled {
            relay_signal(pid, &mut running);
        }
        if ready[1] {
            while endings.read_signal()?.is_some() {}
            reap(&mut running, paused);
        }
        if ready[0] {
            match supervisor.receive()? {
                Some((InitRequest::Spawn(program), descriptors)) => held.push((program, exactly(descriptors)?)),
                Some((InitRequest::Resolve(path), _)) => {
                    // The supervisor waits for this, and the broker may be waiting for the supervisor.
                    let (real, _) = paths::resolve_name_by_name(&path);
                    supervisor.send(&(OsText(real), path.exists()), &[])?
                }
                Some((InitRequest::OpenTerminal, _)) => reply(supervisor, open_terminal().step("open a terminal"))?,
                Some((InitRequest::Pause(pause), _)) => {
                    paused = pause;
                    let _ = kill(Pid::from_raw(-1), if pause { Signal::SIGSTOP } else { Signal::SIGCONT });
                }
                None => return Ok(()),
            }
            if !paused {
                for (program, descriptors) in held.drain(..) {
                    spawn(program, descriptors, &mut running);
                }
            }
        }
    }
}

fn spawn(program: Program, [channel, stdin, stdout, stderr]: [OwnedFd; 4], running: &mut Running) {
    let channel = Channel::from(channel);
    let name = program.argv.first().cloned().unwrap_or_default();
    let streams = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
    let terminal = program.terminal.and_then(|number| streams.get(usize::from(number)).copied());
    let env: Vec<_> = program.env.iter().map(|(name, value)| [name.as_os_str(), value].join(OsStr::new("="))).collect();
    let files = files_named(&name, program.env.get(OsStr::new("PATH")));
    let spawn = sys::Spawn { files: &files, argv: &program.argv, env: &env, cwd: &program.cwd, streams, terminal };
    let adopted = terminal.map_or(Ok(()), rustix::process::ioctl_tiocsctty);
    match adopted.map_err(io::Error::from).and_then(|()| spawn.start()) {
        Ok(pid) => drop(running.insert(pid, channel)),
        Err(error) => {
            let missing = error.kind() == io::ErrorKind::NotFound;
            let cause = format!("cannot run {} in the sandbox: {error}", name.display());
            let _ = channel.send(&Outcome::NotStarted { missing, cause }, &[]);
        }
    }
}

/// The files that a program's name may stand for, in order.
fn files_named(name: &OsStr, path: Option<&OsString>) -> Vec<PathBuf> {
    if name.is_empty() || name.as_encoded_bytes().contains(&b'/') {
        return vec![name.into()];
    }
    let directories = std::env::split_paths(path.map_or(OsStr::new("/bin:/usr/bin"), OsString::as_os_str));
    directories.map(|directory| Path::new(".").join(directory).join(name)).collect()
}

fn relay_signal(pid: Pid, running: &mut Running) {
    let Some(channel) = running.get(&pid) else { return };
    // A failure to signal means that the process has just ended; `reap` reports that.
    match channel.receive::<i32>() {
        Ok(Some((number, _))) => drop(Signal::try_from(number).and_then(|signal| killpg(pid, signal))),
        Ok(None) | Err(_) => {
            kill_with_descendants(pid);
            running.remove(&pid);
        }
    }
}

/// Kills a program's process group, and those of its descendants that have left the group.
fn kill_with_descendants(leader: Pid) {
    let root = leader.as_raw().cast_unsigned();
    let descendants = processes::Tree::read().unwrap_or_default().take_descendants(&[root]);
    let _ = killpg(leader, Signal::SIGKILL);
    for pid in [root].into_iter().chain(descendants) {
        let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
    }
}

fn reap(running: &mut Running, paused: bool) {
    while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        let pid = Pid::from_raw(pid.as_raw_nonzero().get());
        if status.stopped() {
            if !paused && let Some(channel) = running.get(&pid) {
                let _ = channel.send(&None::<Outcome>, &[]);
            }
            continue;
        }
        let Some(channel) = running.remove(&pid) else { continue };
        let status = ExitStatus::from_raw(status.as_raw());
        let outcome = status.signal().map_or(Outcome::Exited(status.code().unwrap_or(1)), Outcome::Signalled);
        let _ = channel.send(&outcome, &[]);
    }
}

fn open_terminal() -> io::Result<Vec<OwnedFd>> {
    let master = OwnedFd::from(File::options().read(true).write(true).open("/dev/pts/ptmx")?);
    rustix::pty::unlockpt(&master)?;
    let slave =
        rustix::pty::ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    Ok(vec![master, slave])
}
