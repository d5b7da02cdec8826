//! The HTTP proxy that a sandbox sees: whole requests, and `CONNECT`.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;

use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::client::{self, AnyBody, Client};
use super::dial::Link;
use super::egress::{self, Failure, Overseer, Rules};
use super::upstream::{Error, Site};
use crate::rule::Host;

const LONGEST_HEAD: usize = 256 << 10;

/// What one client's connection has opened.
#[derive(Default)]
struct Opened {
    /// The latest server, and the rules that admitted it.
    server: RefCell<Option<(Site, Rc<Rules>, Client)>>,
    tunnel: RefCell<Option<(hyper::upgrade::OnUpgrade, Link)>>,
}

pub(super) async fn serve(overseer: &impl Overseer, stream: TcpStream) -> Option<()> {
    let opened = Opened::default();
    let service = service_fn(async |request| Ok::<_, Infallible>(respond(overseer, &opened, request).await));
    let mut builder = Builder::new();
    builder.preserve_header_case(true).half_close(true).auto_date_header(false).max_buf_size(LONGEST_HEAD);
    builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok()?;

    let (upgrade, mut link) = opened.tunnel.take()?;
    let parts = upgrade.await.ok()?.downcast::<TokioIo<TcpStream>>().ok()?;
    link.stream().write_all(&parts.read_buf).await.ok()?;
    egress::join(parts.io.into_inner(), link).await.ok()
}

async fn respond(overseer: &impl Overseer, opened: &Opened, mut request: Request<Incoming>) -> Response<AnyBody> {
    let say = |status, text: &dyn std::fmt::Display| {
        client::answer(status, "text/plain; charset=utf-8", format!("corral: {text}\n"))
    };
    let url = request.uri();
    let tunnel_to = url.host().and_then(|host| Host::parse(host).ok()).zip(url.port_u16());
    let served = match (request.method() == Method::CONNECT, tunnel_to, Site::of(url)) {
        (true, Some((host, port)), _) => egress::connect(overseer, &host, port, false).await.map(|(link, _)| {
            opened.tunnel.replace(Some((hyper::upgrade::on(&mut request), link)));
            Response::new(client::boxed(http_body_util::Empty::new()))
        }),
        (false, _, Some(site)) => forward(overseer, opened, site, request).await,
        _ => {
            return say(StatusCode::BAD_REQUEST, &"this is a proxy: send a whole URL, or CONNECT with a host and port");
        }
    };
    served.unwrap_or_else(|failure| match failure {
        Failure::Refused(_) => say(StatusCode::FORBIDDEN, &failure),
        Failure::Unreachable(_) => say(StatusCode::BAD_GATEWAY, &failure),
    })
}

async fn forward(
    overseer: &impl Overseer,
    opened: &Opened,
    site: Site,
    mut request: Request<Incoming>,
) -> Result<Response<AnyBody>, Failure> {
    let (host, port, rules) = (&site.host, site.port, overseer.rules());
    let kept = opened
        .server
        .take()
        .filter(|(to, under, client)| *to == site && Rc::ptr_eq(under, &rules) && client.sender.is_ready());
    let mut client = match kept {
        Some((.., client)) => client,
        None => {
            let (mut link, proxy) = egress::connect(overseer, host, port, !site.encrypted).await?;
            if site.encrypted {
                link = overseer.upstream().tls.encrypt(link, host).await.map_err(Error::connect(host, port))?;
            }
            Client::start(link, proxy).await.map_err(Error::exchange(host, port))?
        }
    };
    client::strip_hop_headers(request.headers_mut());
    let response = client.send(request.map(client::boxed)).await.map_err(Error::exchange(host, port))?;
    opened.server.replace(Some((site, rules, client)));
    Ok(client::relayed(response))
}
