//! What the proxy needs from the session whose sandbox it serves.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use super::upstream::Upstream;
use crate::audit::{self, Decider};
use crate::policy::Network;
use crate::rule::Host;
use crate::sandbox::SocketKind;

/// What one sandbox may reach.
#[derive(Debug)]
pub struct Rules {
    pub network: Network,
    /// The key that would allow another host.
    pub key: String,
}

/// A person's word on an unlisted host.
#[derive(Clone, Debug)]
pub struct HostDecision {
    pub allowed: bool,
    pub decided_by: Decider,
    pub approver: Option<String>,
}

/// The session, as one sandbox's way out sees it.
pub trait EgressPolicy: 'static {
    /// The rules in force now.
    fn rules(&self) -> Rc<Rules>;
    fn upstream(&self) -> &Upstream;
    /// Makes a socket in the sandbox's network namespace.
    fn socket(&self, kind: SocketKind, address: SocketAddr) -> io::Result<OwnedFd>;
    /// Makes an address one of the sandbox's own.
    fn add_address(&self, address: Ipv4Addr) -> io::Result<()>;
    /// Puts an event into the log. A connection that could not be recorded is not made.
    fn record(&self, event: audit::Network) -> io::Result<()>;
    /// Asks a person. `denial` is recorded if the future is dropped first, or the session ends.
    fn ask(&self, host: &Host, port: u16, denial: audit::Network) -> impl Future<Output = HostDecision>;
    /// Returns when other rules have come into force.
    fn rules_changed(&self) -> impl Future<Output = ()>;
}
