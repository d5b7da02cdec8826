//! Cuts a model's reply into its events as it comes: server-sent ones, those in AWS's frames, or one whole message.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::wire::json::parse_json;

/// Of one event. A longer one is passed over.
const LONGEST: usize = 32 << 20;

#[derive(Clone, Copy)]
enum Form {
    Lines,
    Frames,
    Whole,
}

#[derive(Default)]
pub struct ReplyEvents {
    form: Option<Form>,
    held: Vec<u8>,
}

impl ReplyEvents {
    /// Returns the events that these bytes complete.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Value> {
        if self.held.len() > LONGEST {
            self.held.clear();
        }
        self.held.extend(bytes);
        self.form = self.form.or_else(|| match self.held.trim_ascii_start().first()? {
            // A frame starts with its length in four bytes.
            0 => Some(Form::Frames),
            b'{' => Some(Form::Whole),
            _ => Some(Form::Lines),
        });
        let mut events = Vec::new();
        let mut rest = &self.held[..];
        match self.form {
            Some(Form::Lines) if bytes.contains(&b'\n') => {
                while let Some(end) = memchr::memchr(b'\n', rest) {
                    events.extend(rest[..end].strip_prefix(b"data:").and_then(|data| parse_json(data).ok()));
                    rest = &rest[end + 1..];
                }
            }
            Some(Form::Frames) => {
                while let Some(frame) = number_at(rest, 0).and_then(|length| rest.get(..length.max(16))) {
                    events.extend(event_in(frame));
                    rest = &rest[frame.len()..];
                }
            }
            _ => {}
        }
        self.held.drain(..self.held.len() - rest.len());
        events
    }

    /// The message, if the reply was one.
    pub fn finish(&mut self) -> Option<Value> {
        parse_json(&std::mem::take(&mut self.held)).ok().filter(|_| matches!(self.form, Some(Form::Whole)))
    }
}

fn number_at(bytes: &[u8], place: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(place..)?.first_chunk()?) as usize)
}

/// A frame has its length, that of its headers, a checksum, the headers, a payload and another checksum.
fn event_in(frame: &[u8]) -> Option<Value> {
    let payload = parse_json(frame.get(12 + number_at(frame, 4)?..frame.len() - 4)?).ok()?;
    parse_json(&STANDARD.decode(payload["bytes"].as_str()?).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_events_are_the_same_in_each_form_however_the_bytes_are_cut() {
        let events = [json!({"type": "a", "text": "é\n"}), json!({"type": "b"})];
        let lines: String = events.iter().map(|event| format!("event: e\r\ndata: {event}\r\n\r\n")).collect();
        let frame = |event: &Value| {
            let payload = json!({"bytes": STANDARD.encode(event.to_string())}).to_string();
            let lengths = [payload.len() as u32 + 19, 3, 0].map(u32::to_be_bytes).concat();
            [&lengths, &b"hdr"[..], payload.as_bytes(), &[0; 4]].concat()
        };
        for bytes in [lines.into_bytes(), events.iter().flat_map(frame).collect()] {
            for size in 1..=bytes.len() {
                let mut reader = ReplyEvents::default();
                let read: Vec<_> = bytes.chunks(size).flat_map(|part| reader.feed(part)).collect();
                assert_eq!((read, reader.finish()), (events.to_vec(), None));
            }
        }
        assert!(ReplyEvents::default().feed(&[0; 40]).is_empty());
    }
}
