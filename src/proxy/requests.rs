//! Takes each request of a connection that is read: checks that it means one thing and carries no secret, has it decided
//! and sent, and takes the user's secrets out of the reply.

use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use hyper::body::{Body, Incoming};
use hyper::header::HOST;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;

use super::bodies::{OnSecret, Searched};
use super::client::{self, AnyBody, collect, whole};
use super::downloads::carries_credential;
use super::egress::{self, Failure};
use super::egress_policy::{EgressPolicy, Rules};
use super::exchange::Exchange;
use super::framing::Received;
use super::secrets::{self, Secrets};
use super::server::Server;
use super::tally::Counted;
use super::upstream::Site;
use crate::audit::{self, Outcome};
use crate::rule::{Host, RequestPath};

/// A body up to this length is searched before the server hears anything.
const SHORT_BODY: u64 = 256 << 10;
/// With these, a server takes a request for another than the one that was decided.
const OVERRIDES: [&str; 5] =
    ["x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"];

/// Why the session wants to read the requests to a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    None,
    /// It has a credential for the host, if the lists let the job reach that.
    Credential,
    /// One of the user's repositories is there, which needs no entry in the lists.
    Repository,
}

/// The session, as it lends the user's credentials.
pub trait Lender: EgressPolicy + Sized {
    fn claim(&self, host: &Host, port: u16) -> Claim;
    /// The secrets that no request may carry. Those that the job was given count only with `given`.
    fn secrets(&self, given: bool) -> Rc<Secrets>;
    /// Those that no reply may show.
    fn lent_secrets(&self) -> Rc<Secrets>;
    /// Gets a permit for the request, adds what is lent for it, and sends it.
    fn answer(&self, exchange: &mut Exchange<'_, Self>) -> impl Future<Output = Result<Response<AnyBody>, Failure>>;
}

/// What the requests on one client's connection share.
pub(super) struct Requests {
    /// A second descriptor of the client's socket, which tells whether the client still waits.
    pub socket: OwnedFd,
    pub server: Server,
    pub received: Received,
}

/// Records the denial of what could not be read as a request to `host`.
pub(super) fn refuse_unread(lender: &impl Lender, host: &Host, port: u16, cause: impl std::fmt::Display) -> Failure {
    let reason = format!("The requests to {host}:{port} must be read, and {cause}.");
    egress::refuse(lender, Rules::event(host, Some(port), Outcome::Deny, reason, "request".into()))
}

/// What is needed to refuse a request once that has been taken apart.
struct Refuser<'a, L> {
    lender: &'a L,
    denial: audit::Network,
}

impl<'a, L: Lender> Refuser<'a, L> {
    fn new<B>(lender: &'a L, site: &Site, request: &Request<B>) -> Self {
        let event = Rules::event(&site.host, Some(site.port), Outcome::Deny, String::new(), "request".into());
        let mut path = crate::printing::abridged(request.uri().path(), 512).into_bytes();
        lender.secrets(true).mask(&mut path);
        let path = Some(String::from_utf8_lossy(&path).into_owned());
        Self { lender, denial: audit::Network { method: Some(request.method().to_string()), path, ..event } }
    }

    fn refuse(&self, cause: &str) -> Failure {
        let reason = format!("A request to {} is refused: {cause}.", self.denial.host);
        egress::refuse(self.lender, audit::Network { reason, ..self.denial.clone() })
    }

    fn refuse_secret(&self) -> Failure {
        self.refuse(secrets::FOUND)
    }
}

/// Why a server could take the request for another than we do.
fn ambiguity<B>(request: &Request<B>, site: &Site) -> Option<&'static str> {
    let names_site = |authority: &str| {
        let scheme = if site.encrypted { "https" } else { "http" };
        let named = format!("{scheme}://{authority}/").parse().ok().and_then(|url| Site::of(&url));
        !authority.contains(['@', '/'])
            && named
                .is_some_and(|named| named.host == site.host && (named.port == site.port || !authority.contains(':')))
    };
    let mut authorities: Vec<_> =
        request.headers().get_all(HOST).iter().map(|value| value.to_str().unwrap_or_default()).collect();
    authorities.extend(request.uri().authority().map(|authority| authority.as_str()));
    if request.method() == Method::CONNECT {
        Some("it asks for a tunnel")
    } else if !authorities.iter().all(|authority| names_site(authority)) {
        Some("its Host differs from the host that it was sent to")
    } else if OVERRIDES.iter().any(|name| request.headers().contains_key(*name)) {
        Some("a header of it overrides its method or its path")
    } else {
        None
    }
}

fn barred_secrets(lender: &impl Lender, site: &Site) -> Rc<Secrets> {
    lender.secrets(!lender.rules().is_whole(&site.host, site.port))
}

impl Requests {
    /// Ends the work on a request, however that went.
    pub fn respond(&self, served: Result<Response<AnyBody>, Failure>) -> Response<AnyBody> {
        self.received.forget();
        served.unwrap_or_else(|failure| {
            let status =
                if matches!(failure, Failure::Refused(_)) { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
            client::answer(status, "text/plain; charset=utf-8", format!("corral: {failure}\n"))
        })
    }

    /// Refuses a request that has two lengths or a secret, and has `send` deal with any other.
    pub async fn guard<L: Lender>(
        &self,
        lender: &L,
        site: &Site,
        request: Request<Incoming>,
        send: impl AsyncFnOnce(Request<AnyBody>) -> Result<Response<AnyBody>, Failure>,
    ) -> Result<Response<AnyBody>, Failure> {
        let refuser = Refuser::new(lender, site, &request);
        if self.received.has_two_lengths(&request) {
            return Err(refuser.refuse("it has two lengths"));
        }
        // What the job was given is its own to use, as a login anywhere, and in any way where it may send anything.
        let of_logins = lender.secrets(false);
        let secrets = barred_secrets(lender, site);
        let url = request.uri().to_string();
        let is_in_head = secrets.are_in(url.as_bytes())
            || secrets.are_in(&percent_encoding::percent_decode_str(&url).collect::<Vec<_>>())
            || request.headers().iter().any(|(name, value)| {
                if carries_credential(name) { &of_logins } else { &secrets }.are_in(value.as_bytes())
            });
        if is_in_head {
            return Err(refuser.refuse_secret());
        }
        let has_secret = Rc::new(Cell::new(false));
        let (head, body) = request.into_parts();
        let length = body.size_hint().exact();
        let mut body = client::boxed(body);
        if !secrets.is_empty() && length.is_some_and(|length| length <= SHORT_BODY) {
            let bytes = collect(body, "its body", usize::MAX).await.map_err(|cause| refuser.refuse(&cause))?;
            if secrets.are_in(&bytes) {
                return Err(refuser.refuse_secret());
            }
            body = whole(bytes);
        } else {
            body = Searched::body(body, secrets, OnSecret::Fail(has_secret.clone()));
        }
        let served = send(Request::from_parts(head, body)).await;
        if has_secret.get() && !matches!(served, Err(Failure::Refused(_))) {
            Err(refuser.refuse_secret())
        } else {
            served
        }
    }

    pub async fn answer(
        &self,
        lender: &impl Lender,
        site: Site,
        mut request: Request<Incoming>,
    ) -> Result<Response<AnyBody>, Failure> {
        let path = match ambiguity(&request, &site) {
            Some(cause) => Err(cause),
            None => RequestPath::parse(request.uri().path()),
        };
        let path = path.map_err(|cause| Refuser::new(lender, &site, &request).refuse(cause))?;
        let clients_end = hyper::upgrade::on(&mut request);
        let send = async |request| {
            let mut exchange = Exchange::new(
                (lender, self.socket.as_fd(), &self.server),
                site.clone(),
                path,
                request,
                barred_secrets(lender, &site),
            );
            exchange.obey_restrictions().await?;
            let mut response = lender.answer(&mut exchange).await?;
            if exchange.is_masked {
                let secrets = lender.lent_secrets();
                secrets.mask_headers(response.headers_mut());
                // The server's own words for the status are in there.
                response.extensions_mut().clear();
                response = response.map(|body| Searched::body(body, secrets, OnSecret::Mask));
            }
            Ok(response)
        };
        let mut response = self.guard(lender, &site, request, send).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let servers_end = hyper::upgrade::on(&mut response);
            let tally = lender.tally(&site.host);
            tokio::task::spawn_local(async move {
                let (inside, outside) = tokio::try_join!(clients_end, servers_end).ok()?;
                let mut inside = Counted { stream: TokioIo::new(inside), tally: &tally };
                tokio::io::copy_bidirectional(&mut inside, &mut TokioIo::new(outside)).await.ok()
            });
        }
        Ok(response)
    }
}
