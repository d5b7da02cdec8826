//! Moves a tunnel's bytes from one socket to another.

use std::io;
use std::time::Duration;

use rustix::net::Shutdown;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::tally::{Direction, Tally};

/// Most tunnels carry less than this at a time, and never need a pipe.
const SMALL: usize = 16 << 10;
const PIPE_BYTES: usize = 1 << 20;

/// Why one direction of a tunnel ended early.
enum Broken {
    Sender,
    Receiver,
}

/// Held for a connection while the sandbox may have sent bytes on it that have not been passed on.
pub(super) type Unsent = std::rc::Rc<()>;

/// Carries bytes both ways until both directions have ended. A reset on one side is a reset on the other, so that
/// nobody takes a broken transfer for a whole one.
pub(super) async fn join(inside: &TcpStream, outside: &TcpStream, unsent: Unsent, tally: &Tally) {
    let carry = async |from, to, direction| match copy(from, to, &|bytes| tally.add_bytes(direction, bytes)).await {
        Err(Broken::Sender) => Err(()),
        // What the receiver sent before it went is still to be delivered.
        Ok(()) | Err(Broken::Receiver) => Ok(()),
    };
    let outward = async {
        let outcome = carry(inside, outside, Direction::Out).await;
        drop(unsent);
        outcome
    };
    if tokio::try_join!(outward, carry(outside, inside, Direction::In)).is_err() {
        reset_on_close(inside);
        reset_on_close(outside);
    }
}

pub(super) fn reset_on_close(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

/// Passes on everything that `from` sends, and then its end.
async fn copy(from: &TcpStream, to: &TcpStream, count: &dyn Fn(usize)) -> Result<(), Broken> {
    loop {
        from.readable().await.or(Err(Broken::Sender))?;
        let mut buffer = Vec::with_capacity(SMALL);
        match from.try_read_buf(&mut buffer) {
            Ok(0) => return rustix::net::shutdown(to, Shutdown::Write).or(Err(Broken::Receiver)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            read => read.or(Err(Broken::Sender))?,
        };
        count(buffer.len());
        let mut rest = buffer.as_slice();
        while !rest.is_empty() {
            rest = &rest[to.async_io(Interest::WRITABLE, || to.try_write(rest)).await.or(Err(Broken::Receiver))?..];
        }
        if buffer.len() == SMALL {
            splice_bulk(from, to, count).await?;
        }
    }
}

/// Moves bytes inside the kernel, until `from` ends or has been quiet for a while.
async fn splice_bulk(from: &TcpStream, to: &TcpStream, count: &dyn Fn(usize)) -> Result<(), Broken> {
    const QUIET: Duration = Duration::from_secs(1);
    // With no descriptors to spare, the caller goes on copying.
    let Ok((pipe_reader, pipe_writer)) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK) else { return Ok(()) };
    // Past the user's quota of pipe memory, the usual size will do.
    let _ = fcntl_setpipe_size(&pipe_writer, PIPE_BYTES);
    let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
    loop {
        let fill = from.async_io(Interest::READABLE, || Ok(splice(from, None, &pipe_writer, None, PIPE_BYTES, flags)?));
        let mut in_pipe = match tokio::time::timeout(QUIET, fill).await {
            Err(_) | Ok(Ok(0)) => return Ok(()),
            Ok(filled) => filled.or(Err(Broken::Sender))?,
        };
        count(in_pipe);
        while in_pipe > 0 {
            let drain = to.async_io(Interest::WRITABLE, || Ok(splice(&pipe_reader, None, to, None, in_pipe, flags)?));
            in_pipe -= drain.await.or(Err(Broken::Receiver))?;
        }
    }
}
