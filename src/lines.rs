//! Reads lines from a peer that might never end one.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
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
            Ok(length) if length > LONGEST_LINE => {
                return Err(io::Error::other(format!("a line is longer than the limit of {} MiB", LONGEST_LINE >> 20)));
            }
            Ok(_) if line.trim_ascii().is_empty() => {}
            Ok(_) => return Ok(Some(line)),
        }
    }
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
