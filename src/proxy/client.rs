//! One HTTP/1 connection to a server, or to a proxy that stands for it.

use std::error::Error as StdError;
use std::pin::Pin;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION, TRANSFER_ENCODING,
};
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;

use super::chain::Proxy;
use super::dial::Link;

pub type BodyError = Box<dyn StdError + Send + Sync>;
pub type AnyBody = Pin<Box<dyn Body<Data = Bytes, Error = BodyError>>>;

pub(super) fn boxed(body: impl Body<Data = Bytes, Error: Into<BodyError>> + 'static) -> AnyBody {
    Box::pin(body.map_err(Into::into))
}

pub fn whole(bytes: impl Into<Bytes>) -> AnyBody {
    boxed(Full::new(bytes.into()))
}

/// The whole of a body, which the error calls `what`.
pub async fn collect(
    body: impl Body<Data = Bytes, Error: Into<BodyError>>,
    what: &str,
    most: usize,
) -> Result<Bytes, String> {
    let too_long = || format!("{what} is longer than the limit of {} MiB", most >> 20);
    if body.size_hint().lower() > most as u64 {
        return Err(too_long());
    }
    let collected = Limited::new(body, most).collect().await;
    let failed = |error: BodyError| if error.is::<LengthLimitError>() { too_long() } else { error.to_string() };
    Ok(collected.map_err(failed)?.to_bytes())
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
        // Left to itself, hyper takes a GET of unknown length to have no body.
        if request.body().size_hint().exact().is_none() {
            request.headers_mut().remove(CONTENT_LENGTH);
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        match &self.proxy {
            Some(proxy) => {
                request.headers_mut().extend(proxy.credentials().map(|value| (PROXY_AUTHORIZATION, value.clone())));
            }
            None => *request.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default(),
        }
        self.sender.send_request(request).await
    }
}

/// Takes out the headers that are about one connection only (RFC 9110, section 7.6.1).
pub(super) fn strip_hop_headers(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<String> = listed.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
    let usual = "connection proxy-connection proxy-authorization keep-alive te transfer-encoding upgrade";
    for name in usual.split(' ').chain(listed.iter().map(String::as_str)) {
        headers.remove(name);
    }
}

/// A server's response, ready to be passed on.
pub(super) fn relayed(
    mut response: Response<impl Body<Data = Bytes, Error: Into<BodyError>> + 'static>,
) -> Response<AnyBody> {
    strip_hop_headers(response.headers_mut());
    response.map(boxed)
}

/// A response of our own.
pub fn answer(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<AnyBody> {
    let mut response = Response::new(whole(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// An error with its causes, which hyper does not show.
pub(super) fn explain(error: &hyper::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn StdError), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
