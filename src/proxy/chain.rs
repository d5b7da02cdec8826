//! The proxy that the caller's own environment names, through which the supervisor goes out.

use std::io;
use std::net::IpAddr;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::dial::{self, Link, Stream};
use super::tls::Tls;
use crate::planner::Environment;
use crate::rule::{Host, HostPattern};

const LONGEST_REPLY: usize = 16 * 1024;

pub(super) struct Chain {
    matcher: Matcher,
    exempt: Vec<HostPattern>,
    /// A variable that names no proxy we can use. Going out directly instead might break the site's rules.
    unusable: Option<&'static str>,
}

/// A name in `NO_PROXY` stands for those below it too, with or without a leading dot or star.
fn exempted_by(entry: &str) -> impl Iterator<Item = HostPattern> {
    let name = entry.trim_start_matches("*.").trim_start_matches('.');
    let forms = (!name.is_empty()).then(|| [name.to_owned(), format!("*.{name}")]);
    forms.into_iter().flatten().filter_map(|text| HostPattern::parse(&text).ok())
}

impl Chain {
    pub fn from_env(env: &Environment) -> Self {
        let read = |name: &str| env.get(&name.to_lowercase()).or_else(|| env.get(name)).unwrap_or_default();
        let usable = |url: &str| {
            let proxy = Matcher::builder().all(url).build().intercept(&Uri::from_static("http://host"));
            proxy.is_some_and(|proxy| !proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks4")))
        };
        let matcher = Matcher::builder().all(read("ALL_PROXY")).http(read("HTTP_PROXY")).https(read("HTTPS_PROXY"));
        Self {
            matcher: matcher.build(),
            exempt: read("NO_PROXY").split([',', ' ', '\t']).flat_map(exempted_by).collect(),
            unusable: ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"]
                .into_iter()
                .find(|name| !read(name).is_empty() && !usable(read(name))),
        }
    }

    /// The proxy for `host`, if any. `scheme` chooses between `HTTP_PROXY` and `HTTPS_PROXY`.
    pub fn proxy_for(&self, scheme: &str, host: &Host, port: u16) -> io::Result<Option<Proxy>> {
        if host.is_loopback() || self.exempt.iter().any(|pattern| pattern.matches(host, port)) {
            return Ok(None);
        }
        if let Some(name) = self.unusable {
            return Err(io::Error::other(format!("{name} is not an http, https or socks5 URL")));
        }
        let destination = format!("{scheme}://{host}").parse().map_err(io::Error::other)?;
        Ok(self.matcher.intercept(&destination).map(Proxy))
    }
}

pub(super) struct Proxy(Intercept);

impl Proxy {
    /// Where it is, without its credentials.
    pub fn address(&self) -> &str {
        self.0.uri().authority().map_or("", |authority| authority.as_str())
    }

    /// Whether it takes plain HTTP requests, with whole URLs.
    pub fn speaks_http(&self) -> bool {
        self.0.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("http"))
    }

    pub fn credentials(&self) -> Option<&HeaderValue> {
        self.0.basic_auth()
    }

    /// Connects to the proxy itself.
    pub async fn open(&self, tls: &Tls) -> io::Result<Link> {
        let uri = self.0.uri();
        let host = Host::parse(uri.host().unwrap_or_default()).map_err(io::Error::other)?;
        let (usual_port, encrypted) = match uri.scheme_str() {
            Some("http") => (80, false),
            Some("https") => (443, true),
            _ => (1080, false),
        };
        let link = Link::Tcp(dial::trusted(&host, uri.port_u16().unwrap_or(usual_port)).await?);
        if encrypted { tls.encrypt(link, &host).await } else { Ok(link) }
    }

    /// Connects to `host` through the proxy.
    pub async fn tunnel(&self, tls: &Tls, host: &Host, port: u16) -> io::Result<Link> {
        let mut link = self.open(tls).await?;
        if self.speaks_http() {
            dial::with_timeout(self.ask_by_connect(link.stream(), host, port)).await?;
        } else {
            dial::with_timeout(self.ask_by_socks(link.stream(), host, port)).await?;
        }
        Ok(link)
    }

    async fn ask_by_connect(&self, stream: &mut dyn Stream, host: &Host, port: u16) -> io::Result<()> {
        let credentials = self.credentials().and_then(|value| value.to_str().ok());
        let credentials = credentials.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
        let request = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{credentials}\r\n");
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        // A byte at a time, because what follows the reply belongs to the tunnel.
        let mut reply = Vec::new();
        while !reply.ends_with(b"\r\n\r\n") {
            if reply.len() == LONGEST_REPLY {
                return Err(io::Error::other("its reply is not HTTP"));
            }
            reply.push(stream.read_u8().await?);
        }
        let reply = String::from_utf8_lossy(&reply);
        let status = reply.lines().next().and_then(|line| line.split_once(' ')).map_or("", |(_, status)| status);
        if status.starts_with('2') {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "it answered {}",
            crate::printing::printable(&crate::printing::abridged(status, 80))
        )))
    }

    /// RFC 1928, with the passwords of RFC 1929.
    async fn ask_by_socks(&self, stream: &mut dyn Stream, host: &Host, port: u16) -> io::Result<()> {
        let counted = |text: &str| -> io::Result<Vec<u8>> {
            Ok([&[u8::try_from(text.len()).map_err(io::Error::other)?], text.as_bytes()].concat())
        };
        let mut exchange = async |message: &[u8]| -> io::Result<u8> {
            stream.write_all(message).await?;
            Ok(stream.read_u16().await?.to_be_bytes()[1])
        };
        let greeting: &[u8] = if self.0.raw_auth().is_some() { &[5, 2, 0, 2] } else { &[5, 1, 0] };
        let welcome = match (exchange(greeting).await?, self.0.raw_auth()) {
            (2, Some((user, password))) => exchange(&[vec![1], counted(user)?, counted(password)?].concat()).await?,
            (method, _) => method,
        };
        if welcome != 0 {
            return Err(io::Error::other("it wants other credentials"));
        }
        let (kind, address) = match host {
            Host::Ip(IpAddr::V4(address)) => (1, address.octets().to_vec()),
            Host::Name(name) => (3, counted(name)?),
            Host::Ip(IpAddr::V6(address)) => (4, address.octets().to_vec()),
        };
        match exchange(&[&[5, 1, 0, kind], &address[..], &port.to_be_bytes()].concat()).await? {
            0 => stream.read_u8().await?,
            code => return Err(io::Error::other(format!("it refused with SOCKS code {code}"))),
        };
        super::socks::read_address(stream).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_usual_form_of_no_proxy_counts() {
        let is_direct = |list: &str, host: &str| {
            let mut env = Environment::default();
            env.set("HTTPS_PROXY", "http://proxy.test");
            env.set("NO_PROXY", list);
            Chain::from_env(&env).proxy_for("https", &Host::parse(host).unwrap(), 443).unwrap().is_none()
        };
        for list in ["*", "x.test", ".x.test", "*.x.test", "b.test, X.test", "b.test a.x.test", "a.x.test:443"] {
            assert!(is_direct(list, "a.x.test"), "{list}");
        }
        assert!(is_direct("10.0.0.0/8", "10.1.2.3") && is_direct("fd00::1", "[fd00::1]"));
        for list in ["", ",", ".", "test.x", "ax.test", "a.x.test:80", "10.0.0.0/8"] {
            assert!(!is_direct(list, "a.x.test"), "{list}");
        }
    }
}
