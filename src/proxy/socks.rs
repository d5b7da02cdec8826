//! SOCKS5 (RFC 1928).

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::dial::Stream;

/// The first byte of every message, which no HTTP request starts with.
pub(super) const VERSION: u8 = 5;

/// How a request ended.
#[derive(Clone, Copy)]
pub(super) enum Reply {
    Connected = 0,
    NotAllowed = 2,
    Unreachable = 4,
    Unsupported = 7,
}

/// Greets a client, and reads where it wants to connect.
pub(super) async fn read_request(stream: &mut dyn Stream) -> io::Result<(String, u16)> {
    const NO_AUTHENTICATION: u8 = 0;
    const CONNECT: u8 = 1;
    stream.read_u8().await?;
    if !read_counted(stream).await?.contains(&NO_AUTHENTICATION) {
        stream.write_all(&[VERSION, 0xff]).await?;
        return Err(io::Error::other("the client insists on credentials"));
    }
    stream.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    let mut head = [0; 3];
    stream.read_exact(&mut head).await?;
    let destination = read_address(stream).await?;
    if head[..2] != [VERSION, CONNECT] {
        reply(stream, Reply::Unsupported).await?;
        return Err(io::Error::other("only CONNECT is served"));
    }
    Ok(destination)
}

pub(super) async fn reply(stream: &mut dyn Stream, reply: Reply) -> io::Result<()> {
    stream.write_all(&[VERSION, reply as u8, 0, 1, 0, 0, 0, 0, 0, 0]).await
}

/// Reads an address of any kind, as text, and its port.
pub(super) async fn read_address(stream: &mut dyn Stream) -> io::Result<(String, u16)> {
    let host = match stream.read_u8().await? {
        1 => Ipv4Addr::from(stream.read_u32().await?).to_string(),
        3 => String::from_utf8_lossy(&read_counted(stream).await?).into_owned(),
        4 => Ipv6Addr::from(stream.read_u128().await?).to_string(),
        kind => return Err(io::Error::other(format!("SOCKS has no address type {kind}"))),
    };
    Ok((host, stream.read_u16().await?))
}

async fn read_counted(stream: &mut dyn Stream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}
