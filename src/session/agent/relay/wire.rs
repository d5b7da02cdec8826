//! One direction of a stream-json connection, with the requests that await a reply on it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use super::super::super::terminal::Filter;
use super::backlog::Share;
use crate::claude::frames::{self, text};

enum Item {
    Bytes(Vec<u8>),
    Mark(oneshot::Sender<()>),
    Release(Share),
}

pub struct Wire {
    queue: RefCell<Option<mpsc::UnboundedSender<Item>>>,
    /// `None` once the other side can no longer reply.
    awaited: RefCell<Option<HashMap<String, oneshot::Sender<Value>>>>,
}

impl Wire {
    /// `filter` is for a stream that is a terminal.
    pub fn new(mut stream: impl AsyncWrite + Unpin + 'static, mut filter: Option<Filter>) -> Rc<Self> {
        let (queue, mut items) = mpsc::unbounded_channel();
        tokio::task::spawn_local(async move {
            while let Some(item) = items.recv().await {
                match item {
                    Item::Bytes(mut bytes) => {
                        if let Some(filter) = &mut filter {
                            bytes = filter.apply(&bytes);
                        }
                        stream.write_all(&bytes).await.and(stream.flush().await).ok()?;
                    }
                    Item::Mark(reached) => drop(reached.send(())),
                    Item::Release(share) => drop(share),
                }
            }
            stream.shutdown().await.ok()
        });
        Rc::new(Self { queue: Some(queue).into(), awaited: Some(HashMap::new()).into() })
    }

    /// What is sent after the other side has gone is dropped.
    pub fn send(&self, text: String) {
        let _ = self.queue.borrow().as_ref().map(|queue| queue.send(Item::Bytes(text.into_bytes())));
    }

    pub fn send_line(&self, line: impl std::fmt::Display) {
        self.send(format!("{line}\n"));
    }

    /// Returns when everything so far has been written, which is how a slow reader holds its peer back. Returns
    /// whether anybody still reads.
    pub async fn flushed(&self) -> bool {
        let (mark, reached) = oneshot::channel();
        self.queue.borrow().iter().zip([mark]).for_each(|(queue, mark)| drop(queue.send(Item::Mark(mark))));
        reached.await.is_ok()
    }

    /// What has been sent for a message still counts as that message, until it is written.
    pub fn keep_until_written(&self, share: Option<Share>) {
        self.queue.borrow().iter().zip(share).for_each(|(queue, share)| drop(queue.send(Item::Release(share))));
    }

    /// Sends a `control_request` now. The future gives its `control_response`, and cancels it if it is dropped.
    pub fn request(self: &Rc<Self>, frame: &Value) -> impl Future<Output = Option<Value>> + use<> {
        let (id, (reply, replied)) = (text(frame, "request_id").to_owned(), oneshot::channel());
        if let Some(awaited) = self.awaited.borrow_mut().as_mut() {
            awaited.insert(id.clone(), reply);
            self.send_line(frame);
        }
        let pending = Pending(self.clone(), id);
        async move {
            let _pending = pending;
            replied.await.ok()
        }
    }

    /// Hands a `control_response` to whoever awaits it. Any other is dropped.
    pub fn deliver(&self, frame: Value) {
        let awaiting = self
            .awaited
            .borrow_mut()
            .as_mut()
            .and_then(|awaited| awaited.remove(text(&frame["response"], "request_id")));
        let _ = awaiting.map(|reply| reply.send(frame));
    }

    pub fn awaits_reply(&self) -> bool {
        self.awaited.borrow().as_ref().is_some_and(|awaited| !awaited.is_empty())
    }

    /// No reply will come any more.
    pub fn give_up(&self) {
        self.awaited.take();
    }

    /// Ends the stream, after what is queued.
    pub fn close(&self) {
        self.queue.take();
    }
}

struct Pending(Rc<Wire>, String);

impl Drop for Pending {
    fn drop(&mut self) {
        if self.0.awaited.borrow_mut().as_mut().and_then(|awaited| awaited.remove(&self.1)).is_some() {
            self.0.send_line(frames::cancellation(&self.1));
        }
    }
}
