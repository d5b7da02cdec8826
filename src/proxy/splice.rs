//! Moves a tunnel's bytes from one socket to another.

use std::io;

use rustix::net::Shutdown;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

/// Most tunnels carry less than this at a time, and never need a pipe.
const SMALL: usize = 16 << 10;
const PIPE_BYTES: usize = 1 << 20;

/// Passes on everything that `from` sends, and then its end.
pub(super) async fn pour(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    loop {
        from.readable().await?;
        let mut buffer = Vec::with_capacity(SMALL);
        match from.try_read_buf(&mut buffer) {
            Ok(0) => return Ok(rustix::net::shutdown(to, Shutdown::Write)?),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            read => read?,
        };
        let mut rest = buffer.as_slice();
        while !rest.is_empty() {
            rest = &rest[to.async_io(Interest::WRITABLE, || to.try_write(rest)).await?..];
        }
        if buffer.len() == SMALL {
            pour_bulk(from, to).await?;
        }
    }
}

/// Moves bytes inside the kernel, until `from` ends or has been quiet for a while.
async fn pour_bulk(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    const QUIET: std::time::Duration = std::time::Duration::from_secs(1);
    let (spout, funnel) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    // Past the user's quota of pipe memory, the usual size will do.
    let _ = fcntl_setpipe_size(&funnel, PIPE_BYTES);
    let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
    loop {
        let fill = from.async_io(Interest::READABLE, || Ok(splice(from, None, &funnel, None, PIPE_BYTES, flags)?));
        let mut held = match tokio::time::timeout(QUIET, fill).await {
            Err(_) | Ok(Ok(0)) => return Ok(()),
            Ok(filled) => filled?,
        };
        while held > 0 {
            held -= to.async_io(Interest::WRITABLE, || Ok(splice(&spout, None, to, None, held, flags)?)).await?;
        }
    }
}
