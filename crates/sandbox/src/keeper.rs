//! The keeper: makes a sandbox's namespaces, forks its file broker and its init, and then serves the supervisor.
//!
//! It keeps its capabilities inside the new user namespace. It is outside the sandbox's process namespace, so no job
//! can see or signal it, and it takes requests from the supervisor alone.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Instant;
use std::{fs, io};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, getegid, geteuid};
use rustix::process::WaitOptions;

use super::guards::Renewal;
use super::tracer::Tracer;
use super::wire::{Error, KeeperRequest, NEEDS_USER_NAMESPACES, Step, reply};
use super::{broker, graft, init, mounts, net};
use crate::channel::{Channel, exactly};
use crate::{programs, sys};

/// Runs the keeper, with the supervisor's channel as standard input.
pub fn main() -> ExitCode {
    programs::set_name(programs::SANDBOX);
    let Ok(supervisor) = Channel::from_stdin() else { return ExitCode::FAILURE };
    let forked = match start(&supervisor) {
        Ok(Forked::Keeper(keeper)) => return keeper.run(&supervisor),
        Ok(forked) => forked,
        Err(error) => {
            let message = error.to_string();
            if reply(&supervisor, Err(error)).is_err() {
                eprintln!("corral: {message}");
            }
            return ExitCode::FAILURE;
        }
    };
    // Neither child may keep a line to whoever asks the keeper for things.
    drop(supervisor);
    match forked {
        _ if nix::unistd::dup2_stdin(io::stdout()).is_err() => ExitCode::FAILURE,
        Forked::Init { supervisor, broker } => init::run(&supervisor, broker),
        Forked::Broker(start) => broker::run(start),
        Forked::Keeper(_) => ExitCode::FAILURE,
    }
}

enum Forked {
    Keeper(Keeper),
    Init { supervisor: Channel, broker: Channel },
    Broker(broker::Start),
}

struct Keeper {
    /// `None` once it has ended.
    init: Option<Pid>,
    broker: Option<Pid>,
    tracer: Tracer,
    /// The broker asks here for a thread that a debugger wants. `None` once it has gone.
    from_broker: Option<Channel>,
    child_events: SignalFd,
    mount_table: File,
    renewal: Renewal,
}

fn start(supervisor: &Channel) -> Result<Forked, Error> {
    const STEP: &str = "hear from the supervisor";
    const INIT: &str = "start the sandbox's init";
    const BROKER: &str = "start the file broker";
    programs::check_caller(programs::SANDBOX, std::env::args_os().nth(1)).step("start the sandbox")?;
    // This comes once the process is under its limits.
    let ((), descriptors) = supervisor.receive().step(STEP)?.ok_or("it has gone").step(STEP)?;
    let [inits_channel, brokers_channel, kills] = exactly(descriptors).step(STEP)?;
    sys::withhold_inherited_descriptors()
        .step("close inherited descriptors")
        .map_err(|error| error.remedy("Corral needs Linux 5.19 or later"))?;
    let proc = mounts::open("/proc".as_ref()).step("open /proc")?;
    let host = mounts::open("/".as_ref()).step(BROKER)?;
    enter_namespaces()?;

    let (to_broker, from_init) = Channel::pair().step(BROKER)?;
    let (keeper, from_broker) = Channel::pair().step(BROKER)?;
    let ForkResult::Parent { child: broker } = sys::fork().step(BROKER)? else {
        close_to_debuggers()?;
        let supervisor = brokers_channel.into();
        return Ok(Forked::Broker(broker::Start { supervisor, init: from_init, keeper, proc, host }));
    };
    drop((brokers_channel, from_init, keeper, host));

    unshare(CloneFlags::CLONE_NEWPID).step(INIT).map_err(|error| error.remedy(NEEDS_USER_NAMESPACES))?;
    let mount_table = File::open("/proc/self/mountinfo").step("watch the sandbox's mounts")?;
    let child_event = SigSet::from(Signal::SIGCHLD);
    child_event.thread_block().step(INIT)?;
    let (mut until_traced, tracing) = io::pipe().step(INIT)?;
    let ForkResult::Parent { child: init } = sys::fork().step(INIT)? else {
        drop(tracing);
        until_traced.read(&mut [0]).step(INIT)?;
        close_to_debuggers()?;
        return Ok(Forked::Init { supervisor: inits_channel.into(), broker: to_broker });
    };
    let tracer = Tracer::start(proc, init, Channel::from(kills).impatient().step(INIT)?);
    drop(tracing);
    close_to_debuggers()?;
    let child_events = SignalFd::with_flags(&child_event, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).step(INIT)?;
    Ok(Forked::Keeper(Keeper {
        init: Some(init),
        broker: Some(broker),
        tracer,
        from_broker: Some(from_broker),
        child_events,
        mount_table,
        renewal: Renewal::default(),
    }))
}

/// This is what keeps a job out of init's memory and descriptors.
fn close_to_debuggers() -> Result<(), Error> {
    nix::sys::prctl::set_dumpable(false).step("close the sandbox's own processes to debuggers")
}

/// All but the process namespace, which the broker must stay out of.
fn enter_namespaces() -> Result<(), Error> {
    let uid = geteuid();
    let gid = getegid();
    let all = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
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
    enter().step("create the sandbox's namespaces").map_err(|error| error.remedy(NEEDS_USER_NAMESPACES))
}

impl Keeper {
    fn run(mut self, supervisor: &Channel) -> ExitCode {
        let served = self.serve(supervisor);
        self.kill_init();
        // Init is reaped only after every process in its namespace, and the broker ends after that. So the end of this
        // channel says that all have gone, and that their changes are on record.
        while self.tracer.next_end(WaitOptions::empty()).is_some() {}
        let _ = rustix::net::shutdown(supervisor, rustix::net::Shutdown::Both);
        if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    fn kill_init(&self) {
        if let Some(init) = self.init {
            let _ = kill(init, Signal::SIGKILL);
        }
    }

    fn serve(&mut self, supervisor: &Channel) -> io::Result<()> {
        let raised = sys::raise_loopback().step("bring up the sandbox's loopback interface");
        reply(supervisor, raised.map(|()| Vec::new()))?;
        while let Some((request, mut files)) = self.await_request(supervisor).and_then(|()| supervisor.receive())? {
            let result = match request {
                KeeperRequest::Socket(kind, address) => net::socket(kind, address)
                    .step(format_args!("use {address} in the sandbox"))
                    .map(|socket| vec![socket]),
                KeeperRequest::AddAddress(address) => {
                    net::add_address(address).step(format_args!("use {address} in the sandbox")).map(|()| Vec::new())
                }
                KeeperRequest::Watch(guards) => {
                    self.renewal = Renewal::of(guards);
                    continue;
                }
                KeeperRequest::LendTree(path) => mounts::open(&path)
                    .and_then(mounts::copy)
                    .step(format_args!("share {} with a second sandbox", path.display()))
                    .map(|tree| vec![tree]),
                KeeperRequest::Graft(graft) => {
                    let attached = graft::attach(&graft, files.pop());
                    // A guard that cannot be put in place ends the sandbox.
                    self.renewal.add(graft.guards)?;
                    attached.step(format_args!("mount {} in the sandbox", graft.target.display())).map(|()| Vec::new())
                }
                KeeperRequest::SocketTables => Ok(["self/net/tcp", "self/net/tcp6"]
                    .iter()
                    .flat_map(|name| self.tracer.open_in_proc(name))
                    .collect()),
            };
            reply(supervisor, result)?;
        }
        Ok(())
    }

    /// Returns when the supervisor has something to say. A guard that cannot be renewed ends the sandbox.
    fn await_request(&mut self, supervisor: &Channel) -> io::Result<()> {
        loop {
            let due = self.renewal.due();
            let broker = self.from_broker.as_ref().unwrap_or(supervisor);
            let mut watched = [
                PollFd::new(supervisor.as_fd(), PollFlags::POLLIN),
                PollFd::new(broker.as_fd(), PollFlags::POLLIN),
                PollFd::new(self.child_events.as_fd(), PollFlags::POLLIN),
                PollFd::new(self.mount_table.as_fd(), PollFlags::POLLPRI),
            ];
            let count = if due.is_some() { 4 } else { 3 };
            let wait = due.map(|due| due.saturating_duration_since(Instant::now()).as_millis() as u16 + 1);
            poll(&mut watched[..count], PollTimeout::from(wait))?;
            let [has_request, has_brokers_request, has_child_event, has_new_mounts] =
                watched.map(|fd| fd.any().unwrap_or(true));
            if has_brokers_request {
                self.serve_broker();
            }
            if has_child_event {
                self.child_events.read_signal()?;
                self.follow_children();
            }
            if has_new_mounts || due.is_some_and(|due| due <= Instant::now()) {
                self.renewal.renew()?;
            }
            if has_request {
                return Ok(());
            }
        }
    }

    fn serve_broker(&mut self) {
        let Some(broker) = self.from_broker.take() else { return };
        if let Ok(Some((thread, _))) = broker.receive()
            && broker.send(&self.tracer.release(thread), &[]).is_ok()
        {
            self.from_broker = Some(broker);
        }
    }

    fn follow_children(&mut self) {
        while let Some((ended, has_succeeded)) = self.tracer.next_end(WaitOptions::NOHANG) {
            self.init.take_if(|init| *init == ended);
            // It leaves by itself if the plan has no work for it.
            if self.broker.take_if(|broker| *broker == ended).is_some() && !has_succeeded {
                self.kill_init();
            }
        }
    }
}
