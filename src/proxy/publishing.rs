//! Shows the ports on which a job listens on the host's loopback.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::accepting::accept_until;
use super::egress_policy::{EgressPolicy, Publication};
use super::socket_table::SocketTable;
use super::splice;
use crate::sandbox::SocketKind;

/// A server that is gone sooner, as a test's is, does not appear.
const SETTLING_TIME: Duration = Duration::from_millis(200);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Of those that the policy does not list one by one.
const MOST_PORTS: usize = 64;

/// Where the host's programs expect a database, a broker, a proxy, a daemon, a display or a debugger, and would trust it.
#[rustfmt::skip]
const WELL_KNOWN: &[u16] = &[
    1080, 1433, 1521, 1883, 2049, 2181, 2345, 2375, 2376, 2379, 3128, 3306, 3389, 4222, 4317, 4318, 4369, 4713, 5005, 5037,
    5432, 5433, 5672, 5678, 5900, 5901, 5984, 6000, 6001, 6010, 6011, 6379, 6443, 7687, 8118, 8123, 8125, 8200, 8500, 9003,
    9042, 9050, 9092, 9200, 9222, 9229, 9230, 9300, 9411, 11211, 11434, 26257, 27017,
];

pub(super) struct Publisher<O> {
    pub egress_policy: Rc<O>,
    /// Held by each connection.
    pub unsent: Weak<()>,
}

impl<O: EgressPolicy> Publisher<O> {
    /// Publishes each port that the policy lists by itself at once, and any other while the job listens there.
    pub fn start(self, tasks: &mut JoinSet<()>) -> io::Result<()> {
        let network = &self.egress_policy.rules().network;
        let publisher = Rc::new(self);
        for port in network.publish_ports.iter().filter_map(|entry| entry.value.single()) {
            publisher.publish(port, Publication::Listed, std::future::pending(), tasks)?;
        }
        if network.auto_publish.value || network.publish_ports.iter().any(|entry| entry.value.single().is_none()) {
            tasks.spawn_local(publisher.follow_job());
        }
        Ok(())
    }

    async fn follow_job(self: Rc<Self>) {
        // A listener is closed when its sender is dropped. Its connections go on.
        let mut published = BTreeMap::new();
        let mut tasks = JoinSet::new();
        loop {
            let has_any = !published.is_empty();
            tokio::select! {
                () = self.egress_policy.await_listener() => tokio::time::sleep(SETTLING_TIME).await,
                () = tokio::time::sleep(LOOK_EVERY), if has_any => {}
            }
            let listening = self.egress_policy.socket_table().listening_ports();
            published.retain(|port, _| listening.contains(port) && self.publication(*port).is_some());
            for &port in &listening {
                if !published.contains_key(&port)
                    && published.len() < MOST_PORTS
                    && let Some(publication) = self.publication(port)
                {
                    let (sender, closing) = oneshot::channel::<()>();
                    published.insert(port, sender);
                    // If it fails, it is not tried again.
                    let _ = self.publish(port, publication, async { _ = closing.await }, &mut tasks);
                }
            }
            while tasks.try_join_next().is_some() {}
        }
    }

    /// `None` for one of our own listeners, one that is published from the start, and one that may not be.
    fn publication(&self, port: u16) -> Option<Publication> {
        let network = &self.egress_policy.rules().network;
        let is_listed = network.publish_ports.iter().any(|entry| entry.value.single() == Some(port));
        if port < 1024 || is_listed || network.loopback_ports().any(|hosts| hosts == port) {
            return None;
        }
        let is_in_range = network.publish_ports.iter().any(|entry| entry.value.has(port));
        (is_in_range || (network.auto_publish.value && self.egress_policy.may_publish(port)))
            .then_some(Publication::ForUser)
    }

    fn publish(
        self: &Rc<Self>,
        port: u16,
        publication: Publication,
        closing: impl Future<Output = ()> + 'static,
        tasks: &mut JoinSet<()>,
    ) -> io::Result<()> {
        let is_reserved = |port| WELL_KNOWN.contains(&port) || self.egress_policy.is_reserved(port);
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        // A server on the other loopback would lose its clients.
        let is_free = !SocketTable::of_host().listening_ports().contains(&port)
            && (publication == Publication::Listed || !is_reserved(port));
        let listener = match if is_free { bind(port).ok() } else { None } {
            Some(listener) => listener,
            None => {
                let mut others = std::iter::repeat_with(|| bind(0)).take(8).flatten();
                let other = others.find(|other| other.local_addr().is_ok_and(|it| !is_reserved(it.port())));
                other.ok_or_else(|| io::Error::other(format!("no port is free in place of {port}")))?
            }
        };
        self.egress_policy.announce(port, listener.local_addr()?.port(), publication)?;
        listener.set_nonblocking(true)?;
        tasks.spawn_local(accept_until(closing, listener.into(), self.clone(), move |publisher, stream| async move {
            publisher.serve(stream, port, publication).await
        })?);
        Ok(())
    }

    /// Serves a client on the host. A server inside may be on either loopback.
    async fn serve(&self, stream: TcpStream, port: u16, publication: Publication) -> Option<()> {
        let unsent = self.unsent.upgrade()?;
        let ends = stream.peer_addr().ok().zip(stream.local_addr().ok());
        let is_users = || {
            let owner = ends.and_then(|(client, server)| SocketTable::of_host().owner(client, server));
            owner == Some(rustix::process::geteuid().as_raw())
        };
        if publication == Publication::Listed || is_users() {
            for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
                let address = SocketAddr::new(address, port);
                let socket = self.egress_policy.socket(SocketKind::Client, address).ok()?;
                if let Ok(inside) = TcpSocket::from_std_stream(socket.into()).connect(address).await {
                    inside.set_nodelay(true).ok()?;
                    splice::join(&inside, &stream, unsent, &Default::default()).await;
                    return Some(());
                }
            }
        }
        splice::reset_on_close(&stream);
        None
    }
}
