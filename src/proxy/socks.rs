//! SOCKS5 (RFC 1928).

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use tokio::io::AsyncReadExt;

use super::dial::Stream;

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
