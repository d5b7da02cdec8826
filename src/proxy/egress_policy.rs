//! What the proxy needs from the session whose sandbox it serves.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use super::certificates::Authority;
use super::socket_table::SocketTable;
use super::tally::Tally;
use super::upstream::{Site, Upstream};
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
    /// What a person allows counts here.
    pub takes_grants: bool,
}

/// Who may connect to a published port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Publication {
    /// Anyone on the machine, since the policy lists it.
    Listed,
    ForUser,
}

/// How much of an unlisted host a person is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    Downloads,
    Whole,
}

impl Extent {
    /// What a connection to this port is first asked for. On another than the web's, it may not be HTTP at all.
    pub fn first_for(port: u16) -> Self {
        if [80, 443].contains(&port) { Self::Downloads } else { Self::Whole }
    }
}

/// A person's word on an unlisted host, or on one request.
#[derive(Clone, Debug)]
pub struct HostDecision {
    /// `None` is a refusal.
    pub granted: Option<Extent>,
    pub decided_by: Decider,
    pub approver: Option<String>,
}

/// The session, as one sandbox's way out sees it.
pub trait EgressPolicy: 'static {
    /// The rules in force now.
    fn rules(&self) -> Rc<Rules>;
    fn upstream(&self) -> &Upstream;
    /// Where a connection goes, if it is the agent CLI's own for a subscription, and whether it may go there now.
    fn subscription_site(&self, host: &Host, port: u16) -> Option<(Site, Result<(), String>)>;
    /// Makes a socket in the sandbox's network namespace.
    fn socket(&self, kind: SocketKind, address: SocketAddr) -> io::Result<OwnedFd>;
    /// Makes an address one of the sandbox's own.
    fn add_address(&self, address: Ipv4Addr) -> io::Result<()>;
    /// Puts an event into the log. A connection that could not be recorded is not made.
    fn record(&self, event: audit::Network) -> io::Result<()>;
    /// Where the traffic that begins now with `host` is added up.
    fn tally(&self, host: &Host) -> Rc<Tally>;
    /// Counts a request or a tunnel, and returns that.
    fn count_request(&self, host: &Host) -> Rc<Tally> {
        let tally = self.tally(host);
        tally.add_request();
        tally
    }
    /// Asks a person. `denial` is recorded if the future is dropped first, or the session ends.
    fn ask(&self, host: &Host, port: u16, extent: Extent, denial: audit::Network)
    -> impl Future<Output = HostDecision>;
    /// Likewise, about the one request that `denial` describes.
    fn ask_once(&self, denial: audit::Network, reason: &str, details: &str) -> impl Future<Output = HostDecision>;
    /// A client has refused the session's certificate for an unlisted host, so only the whole host would serve it.
    fn note_distrust(&self, host: &Host, port: u16);
    fn authority(&self) -> &Authority;
    fn socket_table(&self) -> SocketTable;
    /// Returns when a job may have begun to listen on a port.
    fn await_listener(&self) -> impl Future<Output = ()>;
    /// Whether the ceilings let this port be published.
    fn may_publish(&self, port: u16) -> bool;
    /// Whether the user's settings expect a server of their own at this port of the host's.
    fn is_reserved(&self, port: u16) -> bool;
    /// Records that a port is about to be published, and shows its address.
    fn announce(&self, inside: u16, outside: u16, publication: Publication) -> io::Result<()>;
    /// Records something that the person should know, and tells them.
    fn tell(&self, message: String);
    /// Returns when other rules have come into force.
    fn rules_changed(&self) -> impl Future<Output = ()>;
}
