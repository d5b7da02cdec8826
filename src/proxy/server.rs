//! The connection to a server over which one client's requests go on.

use std::cell::RefCell;
use std::rc::Rc;

use hyper::client::conn::http2;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

use super::client::{AnyBody, Client};
use super::egress::{self, Connection, Failure, Leave};
use super::egress_policy::{EgressPolicy, Rules};
use super::tally::Direction;
use super::upstream::{Error, Site};
use crate::audit;

/// Runs HTTP/2's tasks on the supervisor's one thread.
#[derive(Clone, Copy)]
pub(super) struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

enum Sender {
    One(Client),
    Two(http2::SendRequest<AnyBody>),
}

struct Kept {
    site: Site,
    /// What admitted its address.
    rules: Rc<Rules>,
    is_users_own: bool,
    address: String,
    sender: Sender,
}

#[derive(Default)]
pub(super) struct Server {
    /// The client speaks nothing else, so the server is likely to want it too.
    is_http2: bool,
    kept: RefCell<Option<Kept>>,
}

impl Server {
    pub fn new(is_http2: bool) -> Self {
        Self { is_http2, kept: RefCell::default() }
    }

    /// Sends a request that has a whole URL. A new connection is recorded, and so is each request that was read.
    pub async fn send(
        &self,
        egress_policy: &impl EgressPolicy,
        site: &Site,
        leave: Leave,
        request: Request<AnyBody>,
    ) -> Result<Response<AnyBody>, Failure> {
        let mut kept = match self.take_usable(site, &egress_policy.rules(), &leave).await {
            Some(kept) if leave.event.method.is_none() => kept,
            Some(kept) => {
                let event = audit::Network { address: Some(kept.address.clone()), ..leave.event };
                egress_policy.record(event).map_err(Error::connect(&site.host, site.port))?;
                kept
            }
            None => self.connect(egress_policy, site, leave).await?,
        };
        let failed = Error::exchange(&site.host, site.port);
        let tally = egress_policy.count_request(&site.host);
        tally.add_head(&request);
        let request = request.map(|body| tally.clone().body(Direction::Out, body));
        let response = match &mut kept.sender {
            Sender::One(client) => {
                let response = client.send(request).await.map_err(failed)?;
                self.kept.replace(Some(kept));
                response
            }
            Sender::Two(sender) => {
                let response = sender.send_request(request);
                self.kept.replace(Some(kept));
                response.await.map_err(failed)?
            }
        };
        Ok(response.map(|body| tally.body(Direction::In, body)))
    }

    async fn take_usable(&self, site: &Site, rules: &Rc<Rules>, leave: &Leave) -> Option<Kept> {
        let mut kept = self.kept.take()?;
        if kept.site != *site || !Rc::ptr_eq(&kept.rules, rules) || (kept.is_users_own && !leave.is_users_own) {
            return None;
        }
        match &mut kept.sender {
            Sender::One(client) => client.sender.ready().await.ok()?,
            Sender::Two(sender) => sender.ready().await.ok()?,
        }
        Some(kept)
    }

    async fn connect(&self, egress_policy: &impl EgressPolicy, site: &Site, leave: Leave) -> Result<Kept, Failure> {
        let Site { encrypted, ref host, port } = *site;
        let rules = egress_policy.rules();
        let is_users_own = leave.is_users_own;
        let Connection { mut link, proxy, address, .. } =
            egress::dial(egress_policy, (host, port), leave, !encrypted).await?;
        if encrypted {
            let protocols = if self.is_http2 { vec![b"h2".to_vec()] } else { Vec::new() };
            link = egress_policy
                .upstream()
                .tls
                .encrypt_for(link, host, protocols)
                .await
                .map_err(Error::tls(host, port))?;
        }
        let sender = if self.is_http2 {
            let started = http2::handshake(OnThisThread, TokioIo::new(link.boxed())).await;
            let (sender, connection) = started.map_err(Error::exchange(host, port))?;
            tokio::task::spawn_local(connection);
            Sender::Two(sender)
        } else {
            Sender::One(Client::start(link, proxy).await.map_err(Error::exchange(host, port))?)
        };
        Ok(Kept { site: site.clone(), rules, is_users_own, address, sender })
    }
}
