//! The relay to the model. The agent CLI holds a placeholder; the real credential is added here.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};

use super::client::{self, AnyBody, Client};
use super::dial::Link;
use super::upstream::{self, Site, Upstream};
use crate::claude::providers::{DEFAULT_URL, Route};
use crate::planner::Environment;

/// Where the agent CLI reaches the model, in its own sandbox.
pub const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 881));
const BETAS: HeaderName = HeaderName::from_static("anthropic-beta");
const KEY_HEADER: &str = "x-api-key";
/// What one connection holds of a request as it streams, and so the longest head.
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the model's address is not an http or https URL without a query; check ANTHROPIC_BASE_URL, or that of your provider"
    )]
    Url,
    #[error("{0} holds a character that an HTTP header cannot; check it for stray line breaks")]
    Header(&'static str),
}

/// How a credential is sent, which the CLI must know because its requests differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Key,
    Bearer,
}

impl Kind {
    /// The variable that holds such a credential.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Key => "ANTHROPIC_API_KEY",
            Self::Bearer => "ANTHROPIC_AUTH_TOKEN",
        }
    }
}

pub fn site_of(url: &str) -> Result<Site, Error> {
    url.parse().ok().and_then(|url| Site::of(&url)).filter(|_| !url.contains(['?', '#'])).ok_or(Error::Url)
}

/// Where the model is, and what proves our right to it.
pub struct Endpoint {
    pub kind: Kind,
    pub url: String,
    headers: HeaderMap,
}

impl Endpoint {
    pub fn new(url: &str, kind: Kind, secret: &str) -> Result<Self, Error> {
        let mut endpoint = Self { kind, ..Self::open(url, &Environment::default())? };
        endpoint.add(kind, secret)?;
        Ok(endpoint)
    }

    /// One with the caller's own headers, and no credential yet.
    pub fn open(url: &str, env: &Environment) -> Result<Self, Error> {
        const CUSTOM: &str = "ANTHROPIC_CUSTOM_HEADERS";
        site_of(url)?;
        let mut headers = HeaderMap::new();
        for line in env.get(CUSTOM).unwrap_or_default().lines().filter(|line| !line.trim().is_empty()) {
            let header = line
                .split_once(':')
                .and_then(|(name, value)| Some((name.trim().parse::<HeaderName>().ok()?, value.trim().parse().ok()?)));
            let (name, value) = header.ok_or(Error::Header(CUSTOM))?;
            headers.insert(name, value);
        }
        Ok(Self { kind: Kind::Key, url: url.trim_end_matches('/').to_owned(), headers })
    }

    /// The caller's own endpoint, if a variable holds a key for one.
    pub fn from_env(env: &Environment) -> Result<Option<Self>, Error> {
        let mut given =
            [Kind::Bearer, Kind::Key].into_iter().filter_map(|kind| Some((kind, env.get(kind.variable())?)));
        let Some((kind, secret)) = given.next() else { return Ok(None) };
        let mut endpoint = Self::new(env.get("ANTHROPIC_BASE_URL").unwrap_or(DEFAULT_URL), kind, secret)?;
        // A gateway may want a token of its own beside the key.
        for (kind, secret) in given {
            endpoint.add(kind, secret)?;
        }
        endpoint.headers.extend(Self::open(&endpoint.url, env)?.headers);
        Ok(Some(endpoint))
    }

    /// The same, with what an `apiKeyHelper` has printed. That goes in both headers.
    pub fn with_key(&self, key: &str) -> Result<Self, Error> {
        let mut endpoint = Self { kind: self.kind, url: self.url.clone(), headers: self.headers.clone() };
        endpoint.add(Kind::Key, key)?;
        endpoint.add(Kind::Bearer, key)?;
        Ok(endpoint)
    }

    pub fn add(&mut self, kind: Kind, secret: &str) -> Result<(), Error> {
        let (name, value) = match kind {
            Kind::Key => (HeaderName::from_static(KEY_HEADER), secret.trim().to_owned()),
            Kind::Bearer => (AUTHORIZATION, format!("Bearer {}", secret.trim())),
        };
        self.headers.insert(name, HeaderValue::try_from(value).map_err(|_| Error::Header(kind.variable()))?);
        Ok(())
    }

    /// Sends a request, whose URL is a path, with our credential in place of any other.
    pub async fn send(&self, upstream: &Upstream, request: Request<AnyBody>) -> Result<Response<AnyBody>, Refusal> {
        Self::deliver(upstream, self.address(request)?).await
    }

    /// The request as it is sent.
    pub fn address<B>(&self, mut request: Request<B>) -> Result<Request<B>, Refusal> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() =
            format!("{}{path}", self.url).parse().map_err(|_| Refusal::lasting(upstream::Error::Url))?;
        let headers = request.headers_mut();
        client::strip_hop_headers(headers);
        headers.remove(KEY_HEADER);
        headers.remove(AUTHORIZATION);
        let betas = headers.get(BETAS).zip(self.headers.get(BETAS));
        let betas = betas
            .and_then(|(own, added)| HeaderValue::from_bytes(&[own.as_bytes(), added.as_bytes()].join(&b',')).ok());
        headers.extend(self.headers.clone());
        if let Some(both) = betas {
            headers.insert(BETAS, both);
        }
        Ok(request)
    }

    pub async fn deliver(upstream: &Upstream, request: Request<AnyBody>) -> Result<Response<AnyBody>, Refusal> {
        upstream.send(request).await.map(client::relayed).map_err(|error| match error {
            upstream::Error::Url => Refusal::lasting(error),
            // That is how rustls reports what it will not accept, as against a connection that broke.
            upstream::Error::Tls { ref cause, .. } if cause.kind() == io::ErrorKind::InvalidData => {
                Refusal::lasting(error)
            }
            _ => Refusal::passing(error),
        })
    }
}

/// Sends a request to a relay that a daemon serves on `socket`.
pub async fn send_through(socket: OwnedFd, mut request: Request<Bytes>) -> Result<Response<AnyBody>, Refusal> {
    let connect = || -> io::Result<_> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        tokio::net::UnixStream::from_std(socket.into())
    };
    let link = Link::Wrapped(Box::new(connect().map_err(Refusal::passing)?));
    client::strip_hop_headers(request.headers_mut());
    let mut client = Client::start(link, None).await.map_err(Refusal::passing)?;
    client.send(request.map(client::whole)).await.map(client::relayed).map_err(Refusal::passing)
}

/// Why a request did not reach the model.
#[derive(Debug)]
pub struct Refusal {
    pub message: String,
    /// Asking again will not help.
    pub lasting: bool,
}

impl Refusal {
    pub fn lasting(cause: impl ToString) -> Self {
        Self { message: cause.to_string(), lasting: true }
    }

    pub fn passing(cause: impl ToString) -> Self {
        Self { message: cause.to_string(), lasting: false }
    }

    /// In the API's own form, so that the CLI shows the message.
    fn into_response(self) -> Response<AnyBody> {
        let (status, kind) = if self.lasting {
            // After a 400 or a 403, the CLI would try older models.
            (StatusCode::CONFLICT, "invalid_request_error")
        } else {
            (StatusCode::BAD_GATEWAY, "api_error")
        };
        let body = json!({"type": "error", "error": {"type": kind, "message": format!("corral: {}", self.message)}});
        let mut response = client::answer(status, "application/json", body.to_string());
        response
            .headers_mut()
            .insert("x-should-retry", HeaderValue::from_static(if self.lasting { "false" } else { "true" }));
        response
    }
}

/// Serves one connection. Only requests for messages, token counts and the list of models get as far as `send`.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    send: impl AsyncFn(Route, Request<Incoming>) -> Result<Response<AnyBody>, Refusal>,
) {
    let relay = async |request: Request<Incoming>| {
        let route = Route::of(request.method(), request.uri().path());
        send(route.ok_or_else(|| Refusal::lasting("only the Messages API is relayed"))?, request).await
    };
    let service =
        service_fn(async |request| Ok::<_, Infallible>(relay(request).await.unwrap_or_else(Refusal::into_response)));
    // Whatever went wrong, the client has seen its connection end.
    let _ = Builder::new().max_buf_size(BUFFER_BYTES).serve_connection(TokioIo::new(stream), service).await;
}
