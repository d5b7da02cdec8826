//! Counts the requests and bytes that go to one host.

use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::client::{AnyBody, BodyError, boxed};
use crate::audit::Amounts;

#[derive(Clone, Copy)]
pub enum Direction {
    Out,
    In,
}

#[derive(Default)]
pub struct Tally(Cell<Amounts>);

impl Tally {
    fn add(&self, more: Amounts) {
        let mut sum = self.0.get();
        sum += more;
        self.0.set(sum);
    }

    pub fn add_request(&self) {
        self.add(Amounts { requests: 1, ..Amounts::default() });
    }

    /// Counts a request's query and headers, which can carry data too.
    pub fn add_head<B>(&self, request: &hyper::Request<B>) {
        let headers: usize = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        self.add_bytes(Direction::Out, headers + request.uri().path_and_query().map_or(0, |it| it.as_str().len()));
    }

    pub fn add_bytes(&self, direction: Direction, bytes: usize) {
        self.add(match direction {
            Direction::Out => Amounts { bytes_sent: bytes as u64, ..Amounts::default() },
            Direction::In => Amounts { bytes_received: bytes as u64, ..Amounts::default() },
        });
    }

    /// The same body, counted as it passes.
    pub(super) fn body(
        self: Rc<Self>,
        direction: Direction,
        body: impl Body<Data = bytes::Bytes, Error: Into<BodyError>> + 'static,
    ) -> AnyBody {
        boxed(body.inspect_frame(move |frame| self.add_bytes(direction, frame.data_ref().map_or(0, |data| data.len()))))
    }

    /// What has been counted since the last time.
    pub fn take(&self) -> Amounts {
        self.0.take()
    }
}

/// A connection from a sandbox, whose bytes are counted.
pub struct Counted<'a, S> {
    pub stream: S,
    pub tally: &'a Tally,
}

impl<S: AsyncRead + Unpin> AsyncRead for Counted<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.tally.add_bytes(Direction::Out, buffer.filled().len() - before);
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Counted<'_, S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        self.tally.add_bytes(Direction::In, written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
