//! Reads the usage in a model's reply as that passes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use serde_json::{Value, json};

use super::client::{AnyBody, BodyError};
use crate::claude::reply_events::ReplyEvents;

/// For a reply that was cut off before it gave its count.
const BYTES_IN_A_TOKEN: usize = 3;

/// Hears the model that a reply names, which may be empty, and its `usage`.
type Report = Box<dyn FnOnce(&str, &Value)>;

pub struct Meter {
    inner: AnyBody,
    events: ReplyEvents,
    model: String,
    usage: Option<Value>,
    /// Of the output since the latest count.
    uncounted_bytes: usize,
    report: Option<Report>,
}

impl Meter {
    /// `report` is called before the reply's last bytes go on, or when it is dropped. One without usage gives no call.
    pub fn body(inner: AnyBody, report: impl FnOnce(&str, &Value) + 'static) -> AnyBody {
        let report: Option<Report> = Some(Box::new(report));
        let events = ReplyEvents::default();
        Box::pin(Self { inner, events, model: String::new(), usage: None, uncounted_bytes: 0, report })
    }

    fn take_in(&mut self, event: &Value) {
        let message = event.get("message").unwrap_or(event);
        self.model = message["model"].as_str().map_or_else(|| std::mem::take(&mut self.model), str::to_owned);
        if let Some(counts) = message["usage"].as_object() {
            let usage = self.usage.get_or_insert_with(|| json!({}));
            // The counts are running totals.
            for (name, value) in counts.iter().filter(|(_, value)| !value.is_null()) {
                if value.as_u64() >= usage[name].as_u64() {
                    usage[name] = value.clone();
                }
            }
            self.uncounted_bytes = 0;
        }
        let output = ["text", "partial_json", "thinking"].into_iter().filter_map(|kind| event["delta"][kind].as_str());
        self.uncounted_bytes += output.map(str::len).sum::<usize>();
        if event["type"] == "message_stop" {
            self.end();
        }
    }

    fn end(&mut self) {
        if let Some(message) = self.events.finish() {
            self.take_in(&message);
        }
        if let Some((report, mut usage)) = self.report.take().zip(self.usage.take()) {
            let counted = usage["output_tokens"].as_u64().unwrap_or_default();
            usage["output_tokens"] = counted.saturating_add((self.uncounted_bytes / BYTES_IN_A_TOKEN) as u64).into();
            report(&self.model, &usage);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.end();
    }
}

impl Body for Meter {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let frame = ready!(self.inner.as_mut().poll_frame(context));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            for event in self.events.feed(data) {
                self.take_in(&event);
            }
        }
        if frame.is_none() || self.inner.is_end_stream() {
            self.end();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use super::*;
    use crate::proxy::{collect, whole};

    #[test]
    fn a_reply_is_counted_whole_streamed_or_cut_off() {
        let start = json!({"message": {"model": "m", "usage": {"input_tokens": 7, "output_tokens": 1}}});
        let output = json!({"delta": {"text": "x".repeat(30)}});
        let end = json!({"usage": {"input_tokens": 0, "output_tokens": 5}});
        for (reply, tokens) in [
            (start["message"].to_string(), 1),
            (format!("data: {start}\n\ndata: {output}\n\ndata: {end}\n\n"), 5),
            (format!("data: {start}\n\ndata: {output}\n\n"), 11),
        ] {
            let heard = Rc::new(RefCell::new(Value::Null));
            let hearer = heard.clone();
            let body = Meter::body(whole(reply), move |model, usage| _ = hearer.replace(json!([model, usage])));
            futures_lite::future::block_on(collect(body, "it", 1000)).unwrap();
            assert_eq!(heard.take(), json!(["m", {"input_tokens": 7, "output_tokens": tokens}]));
        }
    }
}
