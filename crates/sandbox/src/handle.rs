//! A supervisor's handles on a sandbox, and on the programs in it.
//!
//! The keeper owns a sandbox's namespaces and stays outside its process tree, as its file broker does. Init is
//! process 1 inside, confined like the programs that it starts. All end when the supervisor's channels close, and
//! the kernel then ends everything in the sandbox.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rustix::net::Shutdown;
use serde::Serialize;
use serde::de::IgnoredAny;

use crate::broker::protocol::Order;
use crate::channel::{Channel, Received, exactly};
use crate::health::Health;
use crate::os_text::OsText;
use crate::plan::{Graft, Guard, Plan, Program};
use crate::programs;
use crate::wire::{Error, InitRequest, KeeperRequest, Outcome, SocketKind, Step};

const START: &str = "start the sandbox";

/// A live sandbox, which ends when it is dropped. Its methods block, briefly, on a reply.
#[derive(Debug)]
pub struct Sandbox {
    keeper: Channel,
    init: Channel,
    broker: Rc<Channel>,
    kills: Channel,
    process: RefCell<Child>,
    /// The guards, while init makes them.
    unwatched: RefCell<Vec<Guard>>,
    /// The keeper's first message has been read, which says whether it could make the namespaces.
    has_network: Cell<bool>,
    paused: Cell<bool>,
    suspended: Cell<bool>,
    health: Health,
}

impl Sandbox {
    /// Starts the processes of an empty sandbox. Called early, it lets them make the namespaces while the plan is made.
    ///
    /// `admit` is given the id of the first process, before that has started any other.
    pub fn new(admit: impl FnOnce(u32) -> io::Result<()>) -> Result<Self, Error> {
        let (keeper, keepers_end) = Channel::pair().step(START)?;
        let (init, inits_end) = Channel::pair().step(START)?;
        let (broker, brokers_end) = Channel::pair().step(START)?;
        let (kills, tracers_end) = Channel::pair().step(START)?;
        let process = programs::sandbox_helper()
            .step(START)?
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(OwnedFd::from(keepers_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .step(START)?;
        let sandbox = Self {
            keeper,
            init,
            broker: broker.into(),
            kills,
            process: process.into(),
            unwatched: RefCell::default(),
            has_network: false.into(),
            paused: false.into(),
            suspended: false.into(),
            health: Health::default(),
        };
        admit(sandbox.process.borrow().id()).step("put the sandbox under its limits")?;
        // A helper of another version may have ended already. Its first message says so.
        let sent = sandbox.keeper.send(&(), &[inits_end.as_fd(), brokers_end.as_fd(), tracers_end.as_fd()]);
        sent.or_else(|error| sandbox.await_network().and(Err(error).step(START)))?;
        Ok(sandbox)
    }

    /// Has it built, without waiting for any of that.
    ///
    /// `base` lends the files that the plan borrows. `streams` are the files that the job will
    /// be given open, and may open again as `/dev/stdout` and the like.
    pub fn begin(&self, plan: Plan, base: Option<&Self>, streams: &[BorrowedFd<'_>]) -> Result<(), Error> {
        let borrow = |path: &PathBuf| base.ok_or("it has no base").step(START)?.lend(path);
        let trees = plan.borrowed().map(borrow).collect::<Result<Vec<_>, _>>()?;
        let descriptors: Vec<_> = trees.iter().map(AsFd::as_fd).chain(streams.iter().copied()).collect();
        let sent = self.init.send(&plan, &descriptors);
        self.unwatched.replace([plan.inherited_guards, plan.guards].concat());
        // If there is no init to send to, the keeper says why.
        sent.or_else(|error| self.await_network().and(Err(error).step(START)))
    }

    /// Waits until its network may be used, which is before [`Self::finish`] would return.
    pub fn await_network(&self) -> Result<(), Error> {
        if self.has_network.replace(true) { Ok(()) } else { ready(&self.keeper).map(drop) }
    }

    /// Waits until it is built, and returns the plan's listeners and then its handles, in order.
    pub fn finish(&self) -> Result<Vec<OwnedFd>, Error> {
        self.await_network()?;
        let descriptors = ready(&self.init)?;
        self.keeper.send(&KeeperRequest::Watch(self.unwatched.take()), &[]).step(START)?;
        Ok(descriptors)
    }

    /// Starts `program` in a process group of its own, with these three streams and no other descriptor.
    pub fn spawn(&self, program: Program, streams: [BorrowedFd<'_>; 3]) -> Result<Process, Error> {
        const STEP: &str = "start a program in the sandbox";
        let (ours, inits_end) = Channel::pair().step(STEP)?;
        let [stdin, stdout, stderr] = streams;
        self.init.send(&InitRequest::Spawn(program), &[inits_end.as_fd(), stdin, stdout, stderr]).step(STEP)?;
        Ok(Process { channel: ours, has_ended: false.into(), sandbox: self.health() })
    }

    /// Resolves the symlinks in `path` as the job would meet them.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, Error> {
        self.look_up(path).map(|(real, _)| real.0.into())
    }

    /// Whether the job would find something at `path`. In doubt, it would.
    pub fn exists(&self, path: &Path) -> bool {
        self.look_up(path).map_or(true, |(_, exists)| exists)
    }

    fn look_up(&self, path: &Path) -> Result<(OsText, bool), Error> {
        Ok(self.init.call(&InitRequest::Resolve(path.to_owned()), &[]).step("look up a path in the sandbox")?.0)
    }

    /// Opens a terminal of the sandbox's own, and returns its master and slave.
    pub fn open_terminal(&self) -> Result<[OwnedFd; 2], Error> {
        ask(&self.init, &InitRequest::OpenTerminal)
    }

    /// Makes a non-blocking socket in the sandbox's network namespace. It may take a port below 1024, as the job cannot.
    pub fn socket(&self, kind: SocketKind, address: SocketAddr) -> Result<OwnedFd, Error> {
        ask(&self.keeper, &KeeperRequest::Socket(kind, address)).map(|[socket]| socket)
    }

    /// Gives the sandbox's loopback interface another address, so that what a job sends there arrives at a listener.
    pub fn add_address(&self, address: Ipv4Addr) -> Result<(), Error> {
        ask(&self.keeper, &KeeperRequest::AddAddress(address)).map(|[]| ())
    }

    /// A directory as the job sees it, for another sandbox to mount.
    fn lend(&self, path: &Path) -> Result<OwnedFd, Error> {
        ask(&self.keeper, &KeeperRequest::LendTree(path.to_owned())).map(|[tree]| tree)
    }

    /// Mounts what another sandbox has at a path. Without that, the target is covered.
    pub fn graft(&self, graft: Graft, source: Option<(&Self, &Path)>) -> Result<(), Error> {
        let tree = source.map(|(other, path)| other.lend(path)).transpose()?;
        let files: Vec<_> = tree.iter().map(AsFd::as_fd).collect();
        self.keeper.call::<Result<(), Error>>(&KeeperRequest::Graft(graft), &files).step("reach the sandbox")?.0
    }

    /// Returns once the broker knows whether it may change one of the host's trees.
    pub fn announce_tree(&self, path: &Path, is_writable: bool) -> Result<(), Error> {
        const STEP: &str = "reach the file broker";
        let (heard, its_end) = Channel::pair().step(STEP)?;
        self.broker.send(&Order::Tree { path: path.to_owned(), is_writable }, &[its_end.as_fd()]).step(STEP)?;
        drop(its_end);
        if heard.has_news_by(Instant::now() + Duration::from_secs(5)) { Ok(()) } else { Err("it is paused").step(STEP) }
    }

    /// The tables of its TCP sockets, as in `/proc/net`.
    pub fn socket_tables(&self) -> Vec<OwnedFd> {
        self.keeper.call::<IgnoredAny>(&KeeperRequest::SocketTables, &[]).map(|(_, tables)| tables).unwrap_or_default()
    }

    /// The names of the programs that the seccomp filter has killed since the last call.
    pub fn take_kills(&self) -> BTreeSet<String> {
        std::iter::from_fn(|| Some(self.kills.try_receive(0).ok()??.0)).collect()
    }

    /// Stops or continues every process inside, if the sandbox still stands.
    pub fn pause(&self, paused: bool) {
        self.paused.set(paused);
        let _ = self.init.send(&InitRequest::Pause(paused || self.suspended.get()), &[]);
    }

    /// Like [`Self::pause`], for a shell's job control. Neither undoes the other.
    pub fn suspend(&self, suspended: bool) {
        self.suspended.set(suspended);
        self.pause(self.paused.get());
    }

    /// The channel on which the file broker asks, and takes orders.
    pub fn broker(&self) -> Rc<Channel> {
        self.broker.clone()
    }

    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// Brings [`Self::health`] up to date. Neither the keeper nor init closes its channel while the sandbox stands.
    pub fn check_health(&self) {
        if self.health.is_standing() && (self.keeper.is_closed() || self.init.is_closed()) {
            self.health.mark_killed();
        }
    }

    /// Ends every process inside, and waits for that.
    pub fn end(&self) {
        self.check_health();
        self.health.mark_ended();
        // Each call fails only if the other side has already gone, which is what we want.
        let _ = rustix::net::shutdown(&self.init, Shutdown::Both);
        let _ = rustix::net::shutdown(&self.keeper, Shutdown::Write);
        while let Ok(Some(_)) = self.keeper.receive::<IgnoredAny>() {}
    }

    /// Like [`Self::end`], and also waits for the keeper, whose exit takes the mounts down.
    pub fn release(&self) {
        self.end();
        let _ = self.process.borrow_mut().wait();
    }
}

fn ready(channel: &Channel) -> Result<Vec<OwnedFd>, Error> {
    match channel.receive::<Result<(), Error>>().step(START)? {
        Some((result, descriptors)) => result.map(|()| descriptors),
        None => Err(Error::new(START, "its first process was killed")),
    }
}

fn ask<const N: usize>(channel: &Channel, request: &impl Serialize) -> Result<[OwnedFd; N], Error> {
    const STEP: &str = "reach the sandbox";
    let (result, descriptors) = channel.call::<Result<(), Error>>(request, &[]).step(STEP)?;
    result.and_then(|()| exactly(descriptors).step(STEP))
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.release();
    }
}

/// A program in a sandbox. Dropping this while it runs kills it, with its descendants.
#[derive(Debug)]
pub struct Process {
    channel: Channel,
    has_ended: Cell<bool>,
    sandbox: Health,
}

impl Process {
    /// Signals the program's process group, if it still runs.
    pub fn signal(&self, signal: Signal) {
        let _ = self.channel.send(&(signal as i32), &[]);
    }

    /// The channel on which init reports. [`Self::interpret`] reads a report.
    pub fn reports(&self) -> &Channel {
        &self.channel
    }

    /// `None` when the program has stopped. One whose sandbox was torn down was killed.
    pub fn interpret(&self, report: io::Result<Option<Received<Option<Outcome>>>>) -> Option<Outcome> {
        match report {
            Ok(Some((outcome, _))) => {
                self.has_ended.set(outcome.is_some());
                return outcome;
            }
            // Init reports every end that it lives to see.
            Ok(None) if !self.has_ended.get() => self.sandbox.mark_killed(),
            Ok(None) | Err(_) => {}
        }
        Some(Outcome::Signalled(Signal::SIGKILL as i32))
    }
}
