//! The sockets through which a sandbox's loopback leads out: the proxy, DNS, and the host's ports.
//!
//! A client that ignores proxy variables looks its host up, is given a loopback address that stands for that name,
//! and connects to us there. An address that the policy lists is put on the loopback as it is.
//!
//! The ports of our own are below 1024, which a job could not use anyway.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinSet;

use super::accepting::accept_each;
use super::dial::with_timeout;
use super::egress::Failure;
use super::opened::Route;
use super::publishing::Publisher;
use super::requests::Lender;
use super::rulings::ruling;
use super::socks::{self, Reply};
use super::splice::{self, Unsent};
use super::{dns, http};
use crate::audit::Outcome;
use crate::rule::{Host, HostPattern};
use crate::sandbox::SocketKind;

const PROXY_PORT: u16 = 880;
const DNS_PORT: u16 = 53;
/// The ports on which a name can be reached without the proxy, besides those that the policy gives for it.
const USUAL_PORTS: [u16; 3] = [22, 80, 443];
/// The address of the first name. Each later one has the next.
const FIRST_NAME_ADDRESS: u32 = Ipv4Addr::new(127, 77, 0, 1).to_bits();
const MOST_NAMES: usize = 4096;
const LONGEST_FLUSH: Duration = Duration::from_secs(2);

/// The variables that lead a sandbox's programs to its proxy.
pub fn proxy_variables() -> impl Iterator<Item = (String, String)> {
    let url = format!("http://127.0.0.1:{PROXY_PORT}");
    let variables = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, url.clone()));
    let variables = variables.into_iter().chain([("NO_PROXY", "localhost,127.0.0.1,::1,0.0.0.0,corral".to_owned())]);
    variables.flat_map(|(name, value)| [(name.to_lowercase(), value.clone()), (name.to_owned(), value)])
}

struct Listeners<O> {
    egress_policy: Rc<O>,
    /// The names that have been given an address.
    names: RefCell<Vec<Host>>,
    listening: RefCell<BTreeSet<SocketAddr>>,
    unsent: Unsent,
}

/// Serves a sandbox's connections, until it is dropped.
pub struct Traffic {
    _tasks: JoinSet<()>,
    unsent: Weak<()>,
}

impl Traffic {
    /// Passes on what a sandbox sent just before it ended, as the kernel would for a program that is not confined.
    pub async fn flush(&self) {
        // A connection may be waiting to be accepted, and then for its task to start. Each takes one turn.
        for _ in 0..3 {
            tokio::task::yield_now().await;
        }
        let deadline = Instant::now() + LONGEST_FLUSH;
        // The listeners hold one themselves.
        while self.unsent.strong_count() > 1 && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

pub fn open_listeners(egress_policy: Rc<impl Lender>) -> io::Result<Traffic> {
    let listeners = Rc::new(Listeners {
        egress_policy,
        names: RefCell::default(),
        listening: RefCell::default(),
        unsent: Unsent::default(),
    });
    let local = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let mut tasks = JoinSet::new();

    let proxy = listeners.egress_policy.socket(SocketKind::Listener, local(PROXY_PORT))?;
    tasks.spawn_local(accept_each(proxy, listeners.clone(), |listeners, stream| async move {
        listeners.proxy(stream).await
    })?);
    let resolver = UdpSocket::from_std(listeners.egress_policy.socket(SocketKind::Datagram, local(DNS_PORT))?.into())?;

    // Where 127.0.0.1 is the only address, the C library fails a lookup that asks for IPv4 alone.
    listeners.egress_policy.add_address(Ipv4Addr::from_bits(FIRST_NAME_ADDRESS))?;

    listeners.listen_for_listed(&mut tasks)?;
    Publisher { egress_policy: listeners.egress_policy.clone(), unsent: Rc::downgrade(&listeners.unsent) }
        .start(&mut tasks)?;
    tasks.spawn_local(listeners.clone().follow_rules());
    let unsent = Rc::downgrade(&listeners.unsent);
    tasks.spawn_local(listeners.resolve(resolver));
    Ok(Traffic { _tasks: tasks, unsent })
}

impl<O: Lender> Listeners<O> {
    async fn proxy(&self, mut stream: TcpStream) -> Option<()> {
        let mut first = [0];
        stream.peek(&mut first).await.ok()?;
        if first != [socks::VERSION] {
            return http::serve(&self.egress_policy, stream, &self.unsent).await;
        }
        let (host, port) = with_timeout(socks::read_request(&mut stream)).await.ok()?;
        let connected = match Host::parse(&host) {
            Ok(host) => Route::choose(&*self.egress_policy, stream.as_fd(), &self.meant_by(host), port).await,
            Err(error) => Err(Failure::Refused(error.to_string())),
        };
        let reply = match &connected {
            Ok(_) => Reply::Connected,
            Err(Failure::Refused(_)) => Reply::NotAllowed,
            Err(Failure::Unreachable(_)) => Reply::Unreachable,
        };
        socks::reply(&mut stream, reply).await.ok()?;
        connected.ok()?.follow(&self.egress_policy, stream, Bytes::new(), self.unsent.clone()).await
    }

    /// The name that an address of ours stands for, or else `host` itself.
    fn meant_by(&self, host: Host) -> Host {
        let Host::Ip(IpAddr::V4(address)) = host else { return host };
        self.names.borrow().get(address.to_bits().wrapping_sub(FIRST_NAME_ADDRESS) as usize).cloned().unwrap_or(host)
    }

    /// Serves a client that connected to a name's address, to a listed address, or to one of the host's ports.
    async fn serve_outbound(&self, stream: TcpStream) -> Option<()> {
        // The client takes itself for connected already.
        let dialled = stream.local_addr().ok()?;
        let unsent = self.unsent.clone();
        let lists = |host: &Host| {
            let network = &self.egress_policy.rules().network;
            network.granted_hosts().any(|hosts| hosts.is_exact() && hosts.matches(host, dialled.port()))
        };
        let host = match self.meant_by(dialled.ip().into()) {
            // The host's server may be on either loopback.
            host if host.is_loopback() && !lists(&host) => Host::Name("localhost".into()),
            host => host,
        };
        match Route::choose(&*self.egress_policy, stream.as_fd(), &host, dialled.port()).await {
            Ok(route) => route.follow(&self.egress_policy, stream, Bytes::new(), unsent).await?,
            Err(_) => {
                drop(unsent);
                // A reset, so that the client does not take the refusal for an empty reply.
                splice::reset_on_close(&stream);
                // Node 20's `fetch` never settles if that comes before it has sent its request.
                if dialled.port() == 80 {
                    with_timeout(stream.peek(&mut [0])).await.ok()?;
                }
            }
        }
        Some(())
    }

    /// Listens at the host's ports and the addresses that the rules list, and for the names that have been looked up.
    fn listen_for_listed(self: &Rc<Self>, tasks: &mut JoinSet<()>) -> io::Result<()> {
        let network = &self.egress_policy.rules().network;
        if let Some(conflict) = network.port_conflict() {
            return Err(io::Error::other(conflict));
        }
        for host in network.granted_hosts().filter_map(HostPattern::host) {
            match *host {
                Host::Ip(IpAddr::V4(address)) if !address.is_loopback() && !address.is_multicast() => {
                    self.egress_policy.add_address(address)?;
                    self.listen_for(host, address, tasks);
                }
                _ => {}
            }
        }
        for (host, address) in self.names.borrow().iter().zip(FIRST_NAME_ADDRESS..) {
            self.listen_for(host, Ipv4Addr::from_bits(address), tasks);
        }
        // One that a job has taken must not keep the others shut.
        let mut outcome = Ok(());
        for port in network.loopback_ports() {
            outcome = outcome.and(self.listen(Ipv4Addr::LOCALHOST, port, tasks));
        }
        outcome
    }

    async fn follow_rules(self: Rc<Self>) {
        let mut tasks = JoinSet::new();
        loop {
            self.egress_policy.rules_changed().await;
            if let Err(error) = self.listen_for_listed(&mut tasks) {
                self.egress_policy.tell(format!("a port of the host's cannot be reached: {error}"));
            }
        }
    }

    fn listen(self: &Rc<Self>, address: Ipv4Addr, port: u16, tasks: &mut JoinSet<()>) -> io::Result<()> {
        // One socket serves a low port for every name. On a high one that would shut out the job's own servers.
        let address = SocketAddr::from((if port < 1024 { Ipv4Addr::UNSPECIFIED } else { address }, port));
        if !self.listening.borrow().contains(&address) {
            let listener = self.egress_policy.socket(SocketKind::Listener, address)?;
            self.listening.borrow_mut().insert(address);
            tasks.spawn_local(accept_each(listener, self.clone(), |listeners, stream| async move {
                listeners.serve_outbound(stream).await
            })?);
        }
        Ok(())
    }

    async fn resolve(self: Rc<Self>, socket: UdpSocket) {
        let mut packet = [0; 512];
        let mut tasks = JoinSet::new();
        let mut refused: Option<(Host, Instant)> = None;
        loop {
            let Ok((length, client)) = socket.recv_from(&mut packet).await else { continue };
            let Some(query) = dns::Query::parse(&packet[..length]) else { continue };
            let address = query.host.as_ref().and_then(|host| {
                let mut event = ruling(&self.egress_policy.rules(), host, None);
                if event.decision != Outcome::Deny {
                    if let Some(address) = self.assign_address(host, &mut tasks) {
                        return Some(address);
                    }
                    let remedy = "Use the proxy variables, which need no lookup";
                    event.reason = format!("This sandbox has looked up {MOST_NAMES} names already. {remedy}.");
                    event.decision = Outcome::Deny;
                    event.rule = None;
                    event.source = None;
                }
                // One lookup is a burst of queries, one for each kind of address.
                if refused.as_ref().is_none_or(|(name, at)| name != host || at.elapsed() > Duration::from_millis(100)) {
                    let _ = self.egress_policy.record(event);
                    refused = Some((host.clone(), Instant::now()));
                }
                None
            });
            let _ = socket.send_to(&query.answer(address), client).await;
        }
    }

    /// Gives `host` an address, if one is left, and listens there.
    fn assign_address(self: &Rc<Self>, host: &Host, tasks: &mut JoinSet<()>) -> Option<Ipv4Addr> {
        let mut names = self.names.borrow_mut();
        let place = names.iter().position(|name| name == host).unwrap_or(names.len());
        if place == names.len() {
            if place >= MOST_NAMES {
                return None;
            }
            names.push(host.clone());
        }
        let address = Ipv4Addr::from_bits(FIRST_NAME_ADDRESS + place as u32);
        self.listen_for(host, address, tasks);
        Some(address)
    }

    fn listen_for(self: &Rc<Self>, host: &Host, address: Ipv4Addr, tasks: &mut JoinSet<()>) {
        let rules = self.egress_policy.rules();
        let listed = rules.network.granted_hosts().filter(|hosts| hosts.names(host));
        for port in listed.filter_map(HostPattern::port).chain(USUAL_PORTS) {
            // It fails where the job has a server of its own on every address, and the client then reaches that.
            let _ = self.listen(address, port, tasks);
        }
    }
}
