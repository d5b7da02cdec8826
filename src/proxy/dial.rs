//! Looks names up and opens TCP connections, from the supervisor's own network.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::rule::Host;

/// How long a lookup, a connection or a handshake may take.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
/// How long one address gets before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// A connection. A plain TCP one can be spliced.
pub(super) enum Link {
    Tcp(TcpStream),
    Wrapped(Box<dyn Stream>),
}

impl Link {
    pub fn stream(&mut self) -> &mut dyn Stream {
        match self {
            Self::Tcp(stream) => stream,
            Self::Wrapped(stream) => stream,
        }
    }

    pub fn boxed(self) -> Box<dyn Stream> {
        match self {
            Self::Tcp(stream) => Box::new(stream),
            Self::Wrapped(stream) => stream,
        }
    }
}

/// Gives up on `step` after [`TIMEOUT`].
pub(super) async fn with_timeout<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(TIMEOUT, step).await?
}

/// The addresses of `host`, best first.
pub(super) async fn resolve(host: &Host) -> io::Result<Vec<IpAddr>> {
    match host {
        Host::Ip(address) => Ok(vec![*address]),
        Host::Name(name) => {
            let found = with_timeout(tokio::net::lookup_host((name.as_str(), 0))).await?;
            Ok(found.map(|address| address.ip().to_canonical()).collect())
        }
    }
}

/// Connects to the first of `addresses` that answers. `before` hears of each attempt, and can stop them all.
pub(super) async fn connect(
    addresses: &[IpAddr],
    port: u16,
    mut before: impl FnMut(IpAddr) -> io::Result<()>,
) -> io::Result<TcpStream> {
    let mut waiting = addresses.iter();
    let mut attempts = JoinSet::new();
    let mut failure = io::Error::other("it has no address");
    loop {
        let next = waiting.next();
        if let Some(&address) = next {
            before(address)?;
            attempts.spawn_local(with_timeout(TcpStream::connect(SocketAddr::new(address, port))));
        }
        let wait = if next.is_some() { HEAD_START } else { TIMEOUT };
        match timeout(wait, attempts.join_next()).await {
            Ok(Some(attempt)) => match attempt? {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(cause) => failure = cause,
            },
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

/// Connects to a host that needs no check.
pub(super) async fn trusted(host: &Host, port: u16) -> io::Result<TcpStream> {
    connect(&resolve(host).await?, port, |_| Ok(())).await
}
