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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What a client that sent `bytes` is taken to want, what it is told, and what is left for the tunnel.
    fn read(bytes: &[u8]) -> (Option<(String, u16)>, Vec<u8>, Vec<u8>) {
        let mut stream = tokio::io::join(bytes, Vec::new());
        let request = futures_lite::future::block_on(read_request(&mut stream)).ok();
        let (rest, told) = stream.into_inner();
        (request, told, rest.to_vec())
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]
        #[test]
        fn a_request_is_read_to_its_end_and_no_further(
            name in "[a-z.]{0,255}", port: u16, methods in prop::collection::vec(any::<u8>(), 0..9), rest: Vec<u8>, cut: prop::sample::Index,
        ) {
            let greeting = [&[5, methods.len() as u8 + 1], &methods[..], &[0]].concat();
            let request = [&greeting[..], &[5, 1, 0, 3, name.len() as u8], name.as_bytes(), &port.to_be_bytes()].concat();
            prop_assert_eq!(read(&[&request[..], &rest].concat()), (Some((name, port)), vec![5, 0], rest));
            prop_assert_eq!(read(&request[..cut.index(request.len())]).0, None);
        }

        #[test]
        fn only_a_connect_is_served(head in prop::array::uniform4(0..6_u8), tail in prop::collection::vec(any::<u8>(), 260)) {
            let (request, ..) = read(&[&[5, 1, 0], &head[..], &tail].concat());
            prop_assert_eq!(request.is_some(), matches!(head, [5, 1, _, 1 | 3 | 4]));
        }
    }
}
