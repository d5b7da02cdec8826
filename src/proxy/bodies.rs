//! Bodies that are read on their way, a piece at a time.

use std::cell::Cell;
use std::io::Write;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use hyper::body::{Body, Frame, SizeHint};

use super::client::{AnyBody, BodyError};
use super::secrets::Secrets;

type Polled = Poll<Option<Result<Frame<Bytes>, BodyError>>>;

pub(super) enum OnSecret {
    Mask,
    /// The body fails before any part of the secret has gone on, and this is set.
    Fail(Rc<Cell<bool>>),
}

pub(super) struct Searched {
    inner: AnyBody,
    secrets: Rc<Secrets>,
    on_secret: OnSecret,
    /// The end of what has come, while it could be the start of a secret.
    held: Bytes,
    /// What follows the last of the data: trailers, or nothing.
    ending: Option<Option<Frame<Bytes>>>,
}

impl Searched {
    pub fn body(inner: AnyBody, secrets: Rc<Secrets>, on_secret: OnSecret) -> AnyBody {
        if secrets.is_empty() {
            inner
        } else {
            Box::pin(Self { inner, secrets, on_secret, held: Bytes::new(), ending: None })
        }
    }

    fn search(&mut self, data: Bytes) -> Result<Bytes, BodyError> {
        let mut data = if self.held.is_empty() { data } else { [&self.held[..], &data].concat().into() };
        if self.secrets.are_in(&data) {
            if let OnSecret::Fail(has_failed) = &self.on_secret {
                has_failed.set(true);
                return Err("it carries a secret".into());
            }
            let mut masked = data.to_vec();
            self.secrets.mask(&mut masked);
            data = masked.into();
        }
        self.held = data.split_off(data.len() - self.secrets.started_in(&data));
        Ok(data)
    }
}

impl Body for Searched {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        while self.ending.is_none() {
            match ready!(self.inner.as_mut().poll_frame(context)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    let data = self.search(data)?;
                    if !data.is_empty() {
                        return Poll::Ready(Some(Ok(Frame::data(data))));
                    }
                }
                Some(Err(mut trailers)) => {
                    if let Some(headers) = trailers.trailers_mut() {
                        self.secrets.mask_headers(headers);
                    }
                    self.ending = Some(Some(trailers));
                }
                None => self.ending = Some(None),
            }
        }
        if self.held.is_empty() {
            return Poll::Ready(self.ending.as_mut().and_then(Option::take).map(Ok));
        }
        Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.held)))))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.ending.is_none() && self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        longer(self.inner.size_hint(), &self.held)
    }
}

fn longer(hint: SizeHint, by: &[u8]) -> SizeHint {
    hint.exact().map_or_else(SizeHint::new, |length| SizeHint::with_exact(length + by.len() as u64))
}

/// A body whose start has been read already.
pub(super) struct Resumed {
    pub start: Bytes,
    pub rest: AnyBody,
}

impl Body for Resumed {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        if self.start.is_empty() {
            return self.rest.as_mut().poll_frame(context);
        }
        Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))))
    }

    fn size_hint(&self) -> SizeHint {
        longer(self.rest.size_hint(), &self.start)
    }
}

pub(super) struct Unzipped {
    inner: AnyBody,
    unread: Bytes,
    /// `None` after the end.
    decoder: Option<MultiGzDecoder<Vec<u8>>>,
}

impl Unzipped {
    pub fn body(inner: AnyBody) -> AnyBody {
        Box::pin(Self { inner, unread: Bytes::new(), decoder: Some(MultiGzDecoder::new(Vec::new())) })
    }
}

impl Body for Unzipped {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        /// This much becomes at most 4 MiB.
        const STEP: usize = 4096;
        let Self { inner, unread, decoder } = &mut *self;
        while let Some(open) = decoder {
            let plain = if !unread.is_empty() {
                open.write_all(&unread.split_to(STEP.min(unread.len())))?;
                open.flush()?;
                std::mem::take(open.get_mut())
            } else if let Some(frame) = ready!(inner.as_mut().poll_frame(context)) {
                *unread = frame?.into_data().unwrap_or_default();
                continue;
            } else {
                decoder.take().map(MultiGzDecoder::finish).transpose()?.unwrap_or_default()
            };
            if !plain.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(plain.into()))));
            }
        }
        Poll::Ready(None)
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::block_on;
    use http_body_util::BodyExt;
    use proptest::prelude::*;

    use super::super::client::whole;
    use super::*;

    const SECRET: &str = "abab-secret-ab";

    fn in_pieces(bytes: &[u8], length: usize) -> AnyBody {
        let resume = |rest, piece: &[u8]| -> AnyBody { Box::pin(Resumed { start: piece.to_vec().into(), rest }) };
        bytes.chunks(length).rev().fold(whole(""), resume)
    }

    fn secrets() -> Rc<Secrets> {
        let mut secrets = Secrets::default();
        secrets.add(SECRET);
        secrets.into()
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]
        #[test]
        fn a_secret_is_masked_however_the_body_is_cut_or_packed(before in "[ab x]{0,9}", after in "[ab x]{0,9}", length in 1..40_usize) {
            let text = format!("{before}{SECRET}{after}");
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            packer.write_all(text.as_bytes()).unwrap();
            for body in [in_pieces(text.as_bytes(), length), Unzipped::body(in_pieces(&packer.finish().unwrap(), length))] {
                let masked = block_on(Searched::body(body, secrets(), OnSecret::Mask).collect()).unwrap().to_bytes();
                prop_assert_eq!(masked, format!("{before}{}{after}", "*".repeat(SECRET.len())));
            }
        }

        #[test]
        fn no_part_of_a_secret_is_sent_before_the_failure(length in 1..40_usize) {
            let has_failed = Rc::new(Cell::new(false));
            let body = in_pieces(format!("xx{SECRET}").as_bytes(), length);
            let mut body = Searched::body(body, secrets(), OnSecret::Fail(has_failed.clone()));
            while let Ok(frame) = block_on(body.frame()).unwrap() {
                prop_assert!(frame.into_data().unwrap().iter().all(|byte| *byte == b'x'));
            }
            prop_assert!(has_failed.get());
        }
    }
}
