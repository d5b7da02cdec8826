//! Writes to one side of a stream-json connection, in order and without making the sender wait.

use std::cell::RefCell;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use super::backlog::Share;
use crate::session::terminal::Filter;

enum Item {
    Bytes(Vec<u8>),
    Mark(oneshot::Sender<()>),
    Release(Share),
}

pub struct Wire {
    /// `None` once it is closed.
    queue: RefCell<Option<mpsc::UnboundedSender<Item>>>,
}

impl Wire {
    /// `filter` is for a stream that is a terminal.
    pub fn new(mut stream: impl AsyncWrite + Unpin + 'static, mut filter: Option<Filter>) -> Self {
        let (queue, mut items) = mpsc::unbounded_channel();
        tokio::task::spawn_local(async move {
            while let Some(item) = items.recv().await {
                match item {
                    Item::Bytes(mut bytes) => {
                        if let Some(filter) = &mut filter {
                            bytes = filter.apply(&bytes);
                        }
                        stream.write_all(&bytes).await?;
                        stream.flush().await?;
                    }
                    Item::Mark(reached) => {
                        let _ = reached.send(());
                    }
                    Item::Release(share) => drop(share),
                }
            }
            stream.shutdown().await
        });
        Self { queue: Some(queue).into() }
    }

    /// What is queued after the other side has gone is dropped.
    fn enqueue(&self, item: Item) {
        if let Some(queue) = &*self.queue.borrow() {
            let _ = queue.send(item);
        }
    }

    pub fn send(&self, text: String) {
        self.enqueue(Item::Bytes(text.into_bytes()));
    }

    pub fn send_line(&self, line: impl std::fmt::Display) {
        self.send(format!("{line}\n"));
    }

    /// Returns when everything so far has been written, which is how a slow reader holds its peer back. Returns
    /// whether anybody still reads.
    pub async fn flushed(&self) -> bool {
        let (mark, reached) = oneshot::channel();
        self.enqueue(Item::Mark(mark));
        reached.await.is_ok()
    }

    /// What has been sent for a message still counts as that message, until it is written.
    pub fn keep_until_written(&self, share: Share) {
        self.enqueue(Item::Release(share));
    }

    /// Ends the stream, after what is queued.
    pub fn close(&self) {
        self.queue.take();
    }
}
