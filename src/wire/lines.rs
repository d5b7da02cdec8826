//! Reads lines from a peer that might never end one.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt};
use tokio::net::unix::pipe;

/// The longest line of any protocol. The Messages API itself takes requests of up to 32 MB.
pub const LONGEST_LINE: usize = 64 << 20;

/// The next line that is not blank, or `None` at the end. It is not cancel safe.
pub async fn next_line(reader: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    loop {
        let mut line = Vec::new();
        match (&mut *reader).take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line).await {
            Ok(0) => return Ok(None),
            // A socket's peer has gone without reading all that we sent.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
            Err(error) => return Err(error),
            Ok(length) if length > LONGEST_LINE => return Err(too_long("a line")),
            Ok(_) if line.trim_ascii().is_empty() => {}
            Ok(_) => return Ok(Some(line)),
        }
    }
}

/// All that a peer sends, if that is no longer than a line may be.
pub async fn read_all(reader: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = reader.take(LONGEST_LINE as u64 + 1).read_to_end(&mut bytes).await?;
    if length > LONGEST_LINE {
        return Err(too_long("it"));
    }
    Ok(bytes)
}

fn too_long(what: &str) -> io::Error {
    io::Error::other(format!("{what} is longer than the limit of {} MiB", LONGEST_LINE >> 20))
}

/// Reads a pipe or a socket that nobody else reads.
pub fn reader(stream: OwnedFd) -> io::Result<tokio::io::BufReader<pipe::Receiver>> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    pipe::Receiver::from_owned_fd_unchecked(stream).map(tokio::io::BufReader::new)
}

/// Writes a pipe or a socket that nobody else writes.
pub fn writer(stream: OwnedFd) -> io::Result<pipe::Sender> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    pipe::Sender::from_owned_fd_unchecked(stream)
}
