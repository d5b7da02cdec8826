//! One HTTP/1 connection to a server, or to a proxy that stands for it.

use std::error::Error as StdError;
use std::pin::Pin;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response, Uri, Version};
use hyper_util::rt::TokioIo;

use super::chain::Proxy;
use super::dial::Link;

pub type BodyError = Box<dyn StdError + Send + Sync>;
pub(super) type AnyBody = Pin<Box<dyn Body<Data = Bytes, Error = BodyError>>>;

pub(super) fn boxed(body: impl Body<Data = Bytes, Error: Into<BodyError>> + 'static) -> AnyBody {
    Box::pin(body.map_err(Into::into))
}

pub(super) struct Client {
    pub sender: SendRequest<AnyBody>,
    /// The proxy at the other end, if it reads the requests.
    proxy: Option<Proxy>,
}

impl Client {
    pub async fn start(link: Link, proxy: Option<Proxy>) -> hyper::Result<Self> {
        let (sender, connection) =
            Builder::new().preserve_header_case(true).handshake(TokioIo::new(link.boxed())).await?;
        tokio::task::spawn_local(connection.with_upgrades());
        Ok(Self { sender, proxy })
    }

    /// Sends a request that has a whole URL. That URL, and no header, says which site it is for.
    pub async fn send(&mut self, mut request: Request<AnyBody>) -> hyper::Result<Response<Incoming>> {
        let url = request.uri().clone();
        let site = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        request.headers_mut().remove(HOST);
        request.headers_mut().extend(site.and_then(|site| Some((HOST, HeaderValue::from_str(site).ok()?))));
        *request.version_mut() = Version::HTTP_11;
        match &self.proxy {
            Some(proxy) => {
                request.headers_mut().extend(proxy.credentials().map(|value| (PROXY_AUTHORIZATION, value.clone())));
            }
            None => *request.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default(),
        }
        self.sender.send_request(request).await
    }
}

/// An error with its causes, which hyper does not show.
pub(super) fn explain(error: &hyper::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn StdError), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
