//! Chooses whether a connection passes unread or is opened, and ends TLS for those that are.

use std::convert::Infallible;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use bytes::Bytes;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;

use super::dial::{Stream, with_timeout};
use super::egress::{self, Connection, Failure, Leave};
use super::egress_policy::Extent;
use super::framing::{LONGEST_HEAD, Received};
use super::requests::{Claim, Lender, Requests, refuse_unread};
use super::rulings::ruling;
use super::server::{OnThisThread, Server};
use super::splice::Unsent;
use super::unread::Unread;
use super::upstream::Site;
use crate::audit::Outcome;
use crate::rule::Host;

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 22;

/// Leave to pass a connection on unread, or `None` if its requests are to be read and decided one by one.
pub(super) async fn admit(
    lender: &impl Lender,
    client: BorrowedFd<'_>,
    host: &Host,
    port: u16,
) -> Result<Option<Leave>, Failure> {
    let rules = lender.rules();
    let event = ruling(&rules, host, Some(port));
    let is_denied = rules.network.denied_domains.iter().any(|entry| entry.value.matches(host, port));
    let claim = if is_denied { Claim::None } else { lender.claim(host, port) };
    if claim == Claim::Repository && event.decision != Outcome::Allow {
        return Ok(None);
    }
    let leave = egress::admit(lender, client, (host, port), event, Extent::first_for(port)).await?;
    let is_read = leave.event.download || claim != Claim::None || rules.restricts_requests(host, port);
    Ok(if is_read { None } else { Some(leave) })
}

/// What becomes of a connection that has been admitted.
pub(super) enum Route {
    Tunnel(Box<Connection>),
    Opened(Host, u16),
    Subscription(Unread),
}

impl Route {
    pub async fn choose(lender: &impl Lender, client: BorrowedFd<'_>, host: &Host, port: u16) -> Result<Self, Failure> {
        if let Some((site, leave)) = lender.subscription_site(host, port) {
            return Unread::open(lender, &site, leave).await.map(Self::Subscription);
        }
        Ok(match admit(lender, client, host, port).await? {
            Some(leave) => Self::Tunnel(egress::dial(lender, (host, port), leave, false).await?.into()),
            None => Self::Opened(host.clone(), port),
        })
    }

    /// `early` is what has been read of the client's stream already.
    pub async fn follow(self, lender: &Rc<impl Lender>, inside: TcpStream, early: Bytes, unsent: Unsent) -> Option<()> {
        match self {
            Self::Tunnel(connection) => {
                egress::join(&**lender, inside, &early, *connection, unsent).await;
                Some(())
            }
            Self::Opened(host, port) => {
                // A client waits for the reply to a request, so nothing is lost with the sandbox.
                drop(unsent);
                open(lender, inside, early, host, port).await
            }
            Self::Subscription(connection) => {
                drop(unsent);
                connection.carry(inside, &early).await
            }
        }
    }
}

async fn open(lender: &Rc<impl Lender>, inside: TcpStream, early: Bytes, host: Host, port: u16) -> Option<()> {
    let socket = inside.as_fd().try_clone_to_owned().ok()?;
    let mut first = [early.first().copied().unwrap_or_default()];
    if early.is_empty() {
        match with_timeout(inside.peek(&mut first)).await {
            Ok(1) => {}
            // A browser opens connections to the web's ports that it may never use.
            Err(_) if ![80, 443].contains(&port) => {
                refuse_unread(&**lender, &host, port, "this client sends none. Write the web's port in the rule");
                return None;
            }
            _ => return None,
        }
    }
    let (reader, writer) = inside.into_split();
    let stream = tokio::io::join(std::io::Cursor::new(early).chain(reader), writer);
    let site = Site { encrypted: first == [HANDSHAKE], host, port };
    let (stream, is_http2): (Box<dyn Stream>, _) =
        if site.encrypted { end_tls(&**lender, stream, &site).await? } else { (Box::new(stream), false) };

    let received = Received::default();
    let requests = Rc::new(Requests { socket, server: Server::new(is_http2), received: received.clone() });
    let service = service_fn(|request| {
        let (requests, lender, site) = (requests.clone(), lender.clone(), site.clone());
        async move { Ok::<_, Infallible>(requests.respond(requests.answer(&*lender, site, request).await)) }
    });
    let served = if is_http2 {
        http2::Builder::new(OnThisThread).serve_connection(TokioIo::new(stream), service).await
    } else {
        http1_server().serve_connection(TokioIo::new(received.watch(stream)), service).with_upgrades().await
    };
    if let Err(error) = served
        && error.is_parse()
    {
        refuse_unread(&**lender, &site.host, port, format_args!("this one is malformed: {error}"));
    }
    Some(())
}

pub(super) fn http1_server() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).half_close(true).auto_date_header(false).max_buf_size(LONGEST_HEAD);
    builder
}

/// Also returns whether the client speaks HTTP/2 alone.
async fn end_tls(lender: &impl Lender, stream: impl Stream + 'static, site: &Site) -> Option<(Box<dyn Stream>, bool)> {
    let Site { host, port, .. } = site;
    let refuse = |cause: &dyn std::fmt::Display| drop(refuse_unread(lender, host, *port, cause));
    let start = with_timeout(LazyConfigAcceptor::new(Default::default(), stream)).await.ok()?;
    let hello = start.client_hello();
    if let Some(name) = hello.server_name()
        && Host::parse(name).as_ref() != Ok(host)
    {
        refuse(&format_args!("the client's handshake names {name}"));
        return None;
    }
    let offers = |wanted: &[u8]| hello.alpn().is_some_and(|mut offered| offered.any(|name| name == wanted));
    let is_http2 = offers(b"h2") && !offers(b"http/1.1");
    let config = lender.authority().server(host, is_http2).map_err(|cause| refuse(&cause)).ok()?;
    match with_timeout(start.into_stream(config)).await {
        Ok(stream) => Some((Box::new(stream), is_http2)),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            lender.note_distrust(host, *port);
            refuse(&format_args!(
                "the client does not accept the session's certificate ({error}). Have it read $SSL_CERT_FILE, or list the host in network.allowed_domains"
            ));
            None
        }
        Err(_) => None,
    }
}
