//! The HTTP proxy that a sandbox sees: whole requests, and `CONNECT`.

use std::cell::RefCell;
use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::client::{self, AnyBody, Client};
use super::egress::{self, Connection, Failure};
use super::egress_policy::{EgressPolicy, Rules};
use super::splice::Unsent;
use super::upstream::{Error, Site};
use crate::rule::Host;

const LONGEST_HEAD: usize = 256 << 10;

/// What one client's connection has opened.
struct Opened {
    /// A second descriptor of the client's socket, which tells whether the client still waits.
    socket: OwnedFd,
    /// The latest server, and the rules that admitted it.
    server: RefCell<Option<(Site, Rc<Rules>, Client)>>,
    tunnel: RefCell<Option<(hyper::upgrade::OnUpgrade, Connection)>>,
}

/// Where a request wants to go. No header has a say in that.
enum Target {
    Tunnel(Host, u16),
    Site(Site),
}

impl Target {
    fn of(method: &Method, url: &Uri) -> Option<Self> {
        if method == Method::CONNECT {
            Some(Self::Tunnel(Host::parse(url.host()?).ok()?, url.port_u16()?))
        } else {
            Site::of(url).map(Self::Site)
        }
    }
}

pub(super) async fn serve(egress_policy: &impl EgressPolicy, stream: TcpStream, unsent: &Unsent) -> Option<()> {
    let socket = stream.as_fd().try_clone_to_owned().ok()?;
    let opened = Opened { socket, server: RefCell::default(), tunnel: RefCell::default() };
    let service = service_fn(async |request| Ok::<_, Infallible>(respond(egress_policy, &opened, request).await));
    let mut builder = Builder::new();
    builder.preserve_header_case(true).half_close(true).auto_date_header(false).max_buf_size(LONGEST_HEAD);
    builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok()?;

    let (upgrade, mut connection) = opened.tunnel.take()?;
    drop(opened);
    let parts = upgrade.await.ok()?.downcast::<TokioIo<TcpStream>>().ok()?;
    connection.link.stream().write_all(&parts.read_buf).await.ok()?;
    egress::join(egress_policy, parts.io.into_inner(), connection, unsent.clone()).await;
    Some(())
}

async fn respond(
    egress_policy: &impl EgressPolicy,
    opened: &Opened,
    mut request: Request<Incoming>,
) -> Response<AnyBody> {
    let say = |status, text: &dyn std::fmt::Display| {
        client::answer(status, "text/plain; charset=utf-8", format!("corral: {text}\n"))
    };
    let served = match Target::of(request.method(), request.uri()) {
        Some(Target::Tunnel(host, port)) => {
            egress::connect(egress_policy, opened.socket.as_fd(), &host, port, false).await.map(|connection| {
                opened.tunnel.replace(Some((hyper::upgrade::on(&mut request), connection)));
                Response::new(client::boxed(http_body_util::Empty::new()))
            })
        }
        Some(Target::Site(site)) => forward(egress_policy, opened, site, request).await,
        None => {
            return say(StatusCode::BAD_REQUEST, &"this is a proxy: send a whole URL, or CONNECT with a host and port");
        }
    };
    served.unwrap_or_else(|failure| match failure {
        Failure::Refused(_) => say(StatusCode::FORBIDDEN, &failure),
        Failure::Unreachable(_) => say(StatusCode::BAD_GATEWAY, &failure),
    })
}

async fn forward(
    egress_policy: &impl EgressPolicy,
    opened: &Opened,
    site: Site,
    mut request: Request<Incoming>,
) -> Result<Response<AnyBody>, Failure> {
    let host = &site.host;
    let port = site.port;
    let rules = egress_policy.rules();
    let kept = opened
        .server
        .take()
        .filter(|(to, under, client)| *to == site && Rc::ptr_eq(under, &rules) && client.sender.is_ready());
    let mut client = match kept {
        Some((.., client)) => client,
        None => {
            let Connection { mut link, proxy, .. } =
                egress::connect(egress_policy, opened.socket.as_fd(), host, port, !site.encrypted).await?;
            if site.encrypted {
                link = egress_policy.upstream().tls.encrypt(link, host).await.map_err(Error::connect(host, port))?;
            }
            Client::start(link, proxy).await.map_err(Error::exchange(host, port))?
        }
    };
    client::strip_hop_headers(request.headers_mut());
    let response = client.send(request.map(client::boxed)).await.map_err(Error::exchange(host, port))?;
    opened.server.replace(Some((site, rules, client)));
    Ok(client::relayed(response))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn destination(method: &Method, text: &str) -> Option<(Host, u16)> {
        Some(match Target::of(method, &text.parse().ok()?)? {
            Target::Tunnel(host, port) | Target::Site(Site { host, port, .. }) => (host, port),
        })
    }

    #[test]
    fn every_spelling_of_an_address_is_that_address() {
        for spelling in
            ["127.0.0.1", "127.1", "0x7f.1", "2130706433", "0177.0.0.1", "[::ffff:7f00:1]", "a.test@127.0.0.1"]
        {
            let expected = Some((Host::parse("127.0.0.1").unwrap(), 80));
            assert_eq!(destination(&Method::GET, &format!("http://{spelling}/")), expected, "{spelling}");
            assert_eq!(destination(&Method::CONNECT, &format!("{spelling}:80")), expected, "{spelling}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(8000))]
        /// A corporate proxy reads the same URL after us, and must not find another server in it.
        #[test]
        fn a_second_parser_finds_the_same_server(
            pieces in prop::collection::vec(prop::sample::select(vec![
                "a.test", "B", ".", ":", "@", "80", "99999", "0x7f", "[", "]", "::1", "%2e", "\\", "/", "#", "?", "-", "+",
            ]), 1..7),
        ) {
            let text = format!("http://{}/", pieces.concat());
            if let Some(ours) = destination(&Method::GET, &text) {
                let theirs = url::Url::parse(&text).ok();
                let theirs = theirs.and_then(|url| Host::parse(url.host_str()?).ok().zip(url.port_or_known_default()));
                prop_assert_eq!(Some(ours), theirs, "{}", text);
            }
        }

        #[test]
        fn a_tunnels_target_can_be_written_into_another_request(text in "[ -~]{0,12}:[0-9]{0,6}") {
            if let Some((host, port)) = destination(&Method::CONNECT, &text) {
                prop_assert_eq!(destination(&Method::CONNECT, &format!("{host}:{port}")), Some((host, port)));
            }
        }
    }
}
