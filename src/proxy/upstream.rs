//! Corral's own HTTP client, for URLs that it trusts: no policy is checked here.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::{Request, Response, Uri};

use super::certificates::{Authority, TrustFiles};
use super::chain::{Chain, Proxy};
use super::client::{self, BodyError, Client};
use super::dial::{self, Link};
use super::identity::Identity;
use super::tls::{Tls, load_file};
use crate::planner::Environment;
use crate::rule::Host;

/// Firewalls forget a quiet connection without closing it, and a request on one would hang.
const LONGEST_IDLE: Duration = Duration::from_secs(90);

/// None of these shows a URL's path or credentials, which may be secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the URL is not an absolute http or https URL with a valid host")]
    Url,
    #[error("cannot connect to {server}: {cause}. Check the address, and set HTTPS_PROXY if this network needs one")]
    Connect { server: String, cause: io::Error },
    #[error("cannot reach {server} through the proxy {proxy}: {cause}. Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY")]
    Proxy { server: String, proxy: String, cause: io::Error },
    #[error("cannot start TLS with {server}: {cause}. If a private authority signs for it, set NODE_EXTRA_CA_CERTS")]
    Tls { server: String, cause: io::Error },
    #[error("the request to {server} failed: {cause}. Try again")]
    Exchange { server: String, cause: String },
}

impl Error {
    pub(super) fn connect(host: &Host, port: u16) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Connect { server: format!("{host}:{port}"), cause }
    }

    pub(super) fn proxy(host: &Host, port: u16, proxy: &Proxy) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Proxy { server: format!("{host}:{port}"), proxy: proxy.address().into(), cause }
    }

    pub(super) fn tls(host: &Host, port: u16) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Tls { server: format!("{host}:{port}"), cause }
    }

    pub(super) fn exchange(host: &Host, port: u16) -> impl FnOnce(hyper::Error) -> Self {
        move |cause| Self::Exchange { server: format!("{host}:{port}"), cause: client::explain(&cause) }
    }
}

/// The scheme, host and port of a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub encrypted: bool,
    pub host: Host,
    pub port: u16,
}

impl Site {
    pub fn of(url: &Uri) -> Option<Self> {
        let (encrypted, usual_port) = match url.scheme_str()? {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return None,
        };
        // `Uri` takes a port that it cannot read for none at all.
        let port = match url.authority()?.as_str().rsplit('@').next()?.strip_prefix(url.host()?)? {
            "" | ":" => usual_port,
            rest => rest.strip_prefix(':').filter(|digits| !digits.starts_with('+'))?.parse().ok()?,
        };
        Some(Self { encrypted, host: Host::parse(url.host()?).ok()?, port })
    }
}

/// As a URL without a path.
impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.encrypted, self.port) {
            (true, 443) => write!(f, "https://{}", self.host),
            (false, 80) => write!(f, "http://{}", self.host),
            (true, port) => write!(f, "https://{}:{port}", self.host),
            (false, port) => write!(f, "http://{}:{port}", self.host),
        }
    }
}

/// The way out that the caller's environment describes. It needs a `LocalSet`.
pub struct Upstream {
    pub(super) chain: Chain,
    pub(super) tls: Tls,
    /// Connections, busy or idle, with the time of their latest response.
    pool: RefCell<Vec<(Site, Client, Instant)>>,
}

impl Upstream {
    /// Takes note of the proxy and certificate variables. It opens no file and no connection yet.
    pub fn from_env(env: &Environment) -> Self {
        Self { chain: Chain::from_env(env), tls: Tls::from_env(env), pool: RefCell::default() }
    }

    /// Also trusts the certificates in the files that `find` names. It is called when they are first needed.
    pub fn trusting(mut self, find: impl Fn() -> Vec<PathBuf> + 'static) -> Self {
        self.tls.more = Box::new(find);
        self
    }

    /// Shows this to any server that asks for a certificate.
    pub fn identified_by(mut self, identity: Identity) -> Self {
        self.tls.identity = Some(identity);
        self
    }

    /// What a job needs to trust both `authority` and all that is trusted here.
    /// `projects` are files of certificates that jobs are to trust, and the supervisor is not.
    pub fn trust_files(&self, authority: &Authority, projects: &[PathBuf]) -> Result<TrustFiles, String> {
        let projects: Vec<_> = projects.iter().flat_map(|file| load_file(file).certs).collect();
        authority.trust_files(self.tls.roots(), &projects)
    }

    /// Sends a request to its absolute URL, which also sets its `Host`. Both bodies stream.
    pub async fn send<B>(&self, request: Request<B>) -> Result<Response<Incoming>, Error>
    where
        B: Body<Data = Bytes, Error: Into<BodyError>> + 'static,
    {
        let site = Site::of(request.uri()).ok_or(Error::Url)?;
        let mut client = match self.take_idle(&site) {
            Some(client) => client,
            None => self.connect(&site).await?,
        };
        let response = client.send(request.map(client::boxed)).await.map_err(Error::exchange(&site.host, site.port))?;
        self.pool.borrow_mut().push((site, client, Instant::now()));
        Ok(response)
    }

    fn take_idle(&self, site: &Site) -> Option<Client> {
        let mut pool = self.pool.borrow_mut();
        pool.retain(|(_, client, used)| !client.sender.is_closed() && used.elapsed() < LONGEST_IDLE);
        let place = pool.iter().rposition(|(to, client, _)| to == site && client.sender.is_ready())?;
        Some(pool.remove(place).1)
    }

    /// A connection on which the caller does its own TLS, if any.
    pub(super) async fn tunnel(&self, site: &Site) -> Result<Link, Error> {
        let Site { encrypted, ref host, port } = *site;
        let scheme = if encrypted { "https" } else { "http" };
        match self.chain.proxy_for(scheme, host, port).map_err(Error::connect(host, port))? {
            None => dial::trusted(host, port).await.map(Link::Tcp).map_err(Error::connect(host, port)),
            Some(proxy) => proxy.tunnel(&self.tls, host, port).await.map_err(Error::proxy(host, port, &proxy)),
        }
    }

    async fn connect(&self, site: &Site) -> Result<Client, Error> {
        let host = &site.host;
        let port = site.port;
        let scheme = if site.encrypted { "https" } else { "http" };
        let proxy = self.chain.proxy_for(scheme, host, port).map_err(Error::connect(host, port))?;
        let (mut link, reader) = match proxy {
            // Many proxies allow CONNECT to port 443 alone.
            Some(proxy) if !site.encrypted && proxy.speaks_http() => {
                (proxy.open(&self.tls).await.map_err(Error::proxy(host, port, &proxy))?, Some(proxy))
            }
            _ => (self.tunnel(site).await?, None),
        };
        if site.encrypted {
            link = self.tls.encrypt(link, host).await.map_err(Error::tls(host, port))?;
        }
        Client::start(link, reader).await.map_err(Error::exchange(host, port))
    }
}
