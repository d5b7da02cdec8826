//! Tells whether a request gave both a length and a transfer encoding, of which hyper passes on only the second.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use hyper::Request;
use hyper::header::TRANSFER_ENCODING;
use memchr::memmem;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) const LONGEST_HEAD: usize = 256 << 10;

/// The start of what a client has sent since it was last answered.
#[derive(Clone, Default)]
pub(super) struct Received(Arc<Mutex<Vec<u8>>>);

impl Received {
    pub fn watch<S>(&self, stream: S) -> Watched<S> {
        Watched { stream, received: self.clone() }
    }

    /// A head that was not kept, such as that of a pipelined request, is taken to have had both.
    pub fn has_two_lengths<B>(&self, request: &Request<B>) -> bool {
        if !request.headers().contains_key(TRANSFER_ENCODING) {
            return false;
        }
        let bytes = self.bytes();
        // The URL is no help, since hyper respells it.
        let Some(start) = memmem::find(&bytes, format!("{} ", request.method()).as_bytes()) else { return true };
        let mut head = bytes[start..].split(|byte| *byte == b'\n').take_while(|line| !matches!(line, [] | [b'\r']));
        head.any(|line| line.to_ascii_lowercase().starts_with(b"content-length:"))
    }

    /// The URL in the first line, for the record of a request that could not be read.
    pub fn named_url(&self) -> Option<hyper::Uri> {
        hyper::Uri::try_from(self.bytes().split(|byte| *byte == b' ').nth(1)?).ok()
    }

    pub fn forget(&self) {
        *self.bytes() = Vec::new();
    }

    /// hyper hands over only a stream that could go to another thread.
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Watched<S> {
    pub stream: S,
    received: Received,
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let earlier = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let mut received = self.received.bytes();
        if received.len() < LONGEST_HEAD {
            received.extend(&buffer.filled()[earlier..]);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
