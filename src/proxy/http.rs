//! The HTTP proxy that a sandbox sees: whole requests, and `CONNECT`.

use std::cell::RefCell;
use std::convert::Infallible;
use std::os::fd::AsFd;
use std::rc::Rc;

use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::client::{self, AnyBody};
use super::egress::{self, Failure};
use super::egress_policy::Rules;
use super::framing::{Received, Watched};
use super::opened::{self, Route};
use super::requests::{Lender, Requests};
use super::server::Server;
use super::splice::Unsent;
use super::upstream::Site;
use crate::audit::Outcome;
use crate::rule::Host;

/// What one client's connection has opened.
struct Opened {
    requests: Requests,
    tunnel: RefCell<Option<(OnUpgrade, Route)>>,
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

pub(super) async fn serve(lender: &Rc<impl Lender>, stream: TcpStream, unsent: &Unsent) -> Option<()> {
    let socket = stream.as_fd().try_clone_to_owned().ok()?;
    let received = Received::default();
    let stream = TokioIo::new(received.watch(stream));
    let opened =
        Opened { requests: Requests { socket, server: Server::default(), received }, tunnel: RefCell::default() };
    let service = service_fn(async |request| Ok::<_, Infallible>(respond(&**lender, &opened, request).await));
    if let Err(error) = opened::http1_server().serve_connection(stream, service).with_upgrades().await {
        if error.is_parse()
            && let Some(Site { host, port, .. }) = opened.requests.received.named_url().and_then(|url| Site::of(&url))
        {
            let reason = format!("A request to {host} is malformed: {error}.");
            egress::refuse(&**lender, Rules::event(&host, Some(port), Outcome::Deny, reason, "request".into()));
        }
        return None;
    }
    let (upgrade, route) = opened.tunnel.take()?;
    drop(opened);
    let parts = upgrade.await.ok()?.downcast::<TokioIo<Watched<TcpStream>>>().ok()?;
    route.follow(lender, parts.io.into_inner().stream, parts.read_buf, unsent.clone()).await
}

async fn respond(lender: &impl Lender, opened: &Opened, mut request: Request<Incoming>) -> Response<AnyBody> {
    opened.requests.respond(match Target::of(request.method(), request.uri()) {
        Some(Target::Tunnel(host, port)) => {
            Route::choose(lender, opened.requests.socket.as_fd(), &host, port).await.map(|route| {
                opened.tunnel.replace(Some((hyper::upgrade::on(&mut request), route)));
                Response::new(client::boxed(http_body_util::Empty::new()))
            })
        }
        Some(Target::Site(site)) => forward(lender, &opened.requests, site, request).await,
        None => {
            let text = "corral: this is a proxy: send a whole URL, or CONNECT with a host and port\n";
            Ok(client::answer(StatusCode::BAD_REQUEST, "text/plain; charset=utf-8", text))
        }
    })
}

async fn forward(
    lender: &impl Lender,
    requests: &Requests,
    site: Site,
    request: Request<Incoming>,
) -> Result<Response<AnyBody>, Failure> {
    let Some(leave) = opened::admit(lender, requests.socket.as_fd(), &site.host, site.port).await? else {
        return requests.answer(lender, site, request).await;
    };
    let send = async |mut request: Request<AnyBody>| {
        client::strip_hop_headers(request.headers_mut());
        Ok(client::relayed(requests.server.send(lender, &site, leave, request).await?))
    };
    requests.guard(lender, &site, request, send).await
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
