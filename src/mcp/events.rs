//! Splits a `text/event-stream` into events, as the HTML standard describes.

use crate::wire::lines::LONGEST_LINE;

#[derive(Default)]
pub(super) struct Events {
    line: Vec<u8>,
    after_return: bool,
    name: String,
    data: Vec<u8>,
    id: Option<String>,
    /// The id of the latest whole event, after which the stream can be taken up again.
    pub last_id: Option<String>,
    /// How many milliseconds the server wants between two connections.
    pub retry: Option<u64>,
}

impl Events {
    /// Forgets the part of an event that a broken stream has left.
    pub fn restart(&mut self) {
        *self = Self { last_id: self.last_id.take(), retry: self.retry, ..Self::default() };
    }

    /// The names and data of the events that `bytes` completes. `None` if one is past the limit.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<Vec<(String, Vec<u8>)>> {
        let mut events = Vec::new();
        for &byte in bytes {
            match (byte, std::mem::replace(&mut self.after_return, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\n' | b'\r', _) => events.extend(self.end_line()),
                _ => self.line.push(byte),
            }
        }
        (self.line.len() + self.data.len() <= LONGEST_LINE).then_some(events)
    }

    fn end_line(&mut self) -> Option<(String, Vec<u8>)> {
        let line = std::mem::take(&mut self.line);
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let field = |name: &[u8]| line.strip_prefix(name).map(|value| value.strip_prefix(b" ").unwrap_or(value));
        if let Some(name) = field(b"event:") {
            self.name = String::from_utf8_lossy(name).into_owned();
        } else if let Some(data) = field(b"data:") {
            self.data.extend(data.iter().chain(b"\n"));
        } else if let Some(id) = field(b"id:") {
            self.id = Some(String::from_utf8_lossy(id).into_owned());
        } else if let Some(retry) = field(b"retry:") {
            self.retry = String::from_utf8_lossy(retry).parse().ok().or(self.retry);
        } else if line.is_empty() {
            self.last_id = self.id.take().or(self.last_id.take()).filter(|id| !id.is_empty());
            let name = std::mem::take(&mut self.name);
            let mut data = std::mem::take(&mut self.data);
            return data.pop().map(|_| (name, data));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_stream_is_cut() {
        let stream = b": ping\r\n\r\nevent: endpoint\r\ndata: /a\r\n\r\nid: 7\ndata:1\ndata: 2\n\nid: 8\n";
        for cut in 0..stream.len() {
            let mut events = Events::default();
            let found = [events.feed(&stream[..cut]).unwrap(), events.feed(&stream[cut..]).unwrap()].concat();
            assert_eq!(found, [("endpoint".into(), b"/a".to_vec()), (String::new(), b"1\n2".to_vec())]);
            assert_eq!(events.last_id.as_deref(), Some("7"));
        }
    }
}
