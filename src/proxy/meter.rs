//! Reads the usage in a model's reply as that passes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::Response;
use hyper::body::{Body, Frame, SizeHint};
use serde_json::{Value, json};

use super::client::{AnyBody, BodyError};
use crate::claude::frames::items;
use crate::claude::reply_events::ReplyEvents;

/// For a reply that was cut off before it gave its count.
const BYTES_IN_A_TOKEN: usize = 3;

/// Hears the model that a reply names, which may be empty, and its `usage`.
type Report = Box<dyn Fn(&str, &Value)>;

pub struct Meter {
    events: ReplyEvents,
    model: String,
    usage: Option<Value>,
    /// Of the output since the latest count.
    uncounted_bytes: usize,
    /// Those of the request and of the reply, if they are to count where the reply has no usage.
    lengths: Option<[usize; 2]>,
    report: Option<Report>,
}

struct Metered {
    inner: AnyBody,
    meter: Meter,
}

impl Meter {
    /// `report` is called before the reply's last bytes go on, or when it is dropped: once for its usage, and once for each
    /// part that this leaves out.
    pub fn new(report: impl Fn(&str, &Value) + 'static) -> Self {
        let report: Option<Report> = Some(Box::new(report));
        Self {
            events: ReplyEvents::default(),
            model: String::new(),
            usage: None,
            uncounted_bytes: 0,
            lengths: None,
            report,
        }
    }

    pub fn read(self, inner: AnyBody) -> AnyBody {
        Box::pin(Metered { inner, meter: self })
    }

    /// Like [`Self::read`], but a request of this length is not free if its caller leaves before the usage has come.
    pub async fn charge_for<E>(
        mut self,
        length: usize,
        sending: impl Future<Output = Result<Response<AnyBody>, E>>,
    ) -> Result<Response<AnyBody>, E> {
        self.lengths = Some([length, 0]);
        let sent = sending.await;
        self.lengths.take_if(|_| !sent.as_ref().is_ok_and(|response| response.status().is_success()));
        Ok(sent?.map(|body| self.read(body)))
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
        let estimate = |[sent, received]: [usize; 2]| json!({"input_tokens": sent / BYTES_IN_A_TOKEN, "output_tokens": received / BYTES_IN_A_TOKEN});
        let Some((report, mut usage)) = self.report.take().zip(self.usage.take().or(self.lengths.map(estimate))) else {
            return;
        };
        let counted = usage["output_tokens"].as_u64().unwrap_or_default();
        usage["output_tokens"] = counted.saturating_add((self.uncounted_bytes / BYTES_IN_A_TOKEN) as u64).into();
        report(&self.model, &usage);
        for part in items(&usage, "iterations") {
            if part["type"] == "advisor_message" || part["type"] == "compaction" {
                report(part["model"].as_str().unwrap_or(&self.model), part);
            }
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.end();
    }
}

impl Body for Metered {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let frame = ready!(self.inner.as_mut().poll_frame(context));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            if let Some([_, received]) = &mut self.meter.lengths {
                *received += data.len();
            }
            for event in self.meter.events.feed(data) {
                self.meter.take_in(&event);
            }
        }
        if frame.is_none() || self.inner.is_end_stream() {
            self.meter.end();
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

    use futures_lite::future::{block_on, poll_once};

    use super::*;
    use crate::proxy::{collect, whole};

    /// What is reported of a request of 300 bytes that gets this response, or is given up before one.
    fn reports(response: Option<(u16, String)>) -> Value {
        let heard = Rc::new(RefCell::new(Vec::new()));
        let hearer = heard.clone();
        let meter = Meter::new(move |model, usage| {
            hearer.borrow_mut().push(json!([model, usage["input_tokens"], usage["output_tokens"]]));
        });
        let sending = async {
            let Some((status, reply)) = response else { return std::future::pending().await };
            Response::builder().status(status).body(whole(reply))
        };
        block_on(poll_once(async { collect(meter.charge_for(300, sending).await.unwrap(), "it", 1000).await }));
        heard.take().into()
    }

    #[test]
    fn a_reply_is_counted_whole_streamed_or_cut_off() {
        let start = json!({"message": {"model": "m", "usage": {"input_tokens": 7, "output_tokens": 1}}});
        let output = json!({"delta": {"text": "x".repeat(30)}});
        let end = json!({"usage": {"input_tokens": 0, "output_tokens": 5}});
        let advice = json!({"type": "advisor_message", "model": "a", "input_tokens": 8, "output_tokens": 9});
        let advised = json!({"usage": {"iterations": [{"type": "message", "input_tokens": 7}, advice]}});
        for (reply, expected) in [
            (start["message"].to_string(), json!([["m", 7, 1]])),
            (format!("data: {start}\n\ndata: {output}\n\ndata: {end}\n\n"), json!([["m", 7, 5]])),
            (format!("data: {start}\n\ndata: {output}\n\n"), json!([["m", 7, 11]])),
            (format!("data: {start}\n\ndata: {advised}\n\n"), json!([["m", 7, 1], ["a", 8, 9]])),
            (r#"{"content": ["#.into(), json!([["", 100, 4]])),
        ] {
            assert_eq!(reports(Some((200, reply))), expected);
        }
        assert_eq!([reports(None), reports(Some((529, "{}".into())))], [json!([["", 100, 0]]), json!([])]);
    }
}
