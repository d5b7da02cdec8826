//! Lets the supervisor call a server's tools over the CLI's connection to it, as a hook of the type `mcp_tool` needs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::claude::frames::text;

const ID_PREFIX: &str = "corral-hook-";
/// How long a call waits for the CLI to connect to the server.
const CONNECTING: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct SideCalls {
    /// The way to the server once the CLI has shaken hands, and the `_meta` that its requests carry.
    connection: RefCell<Option<(mpsc::WeakSender<Value>, Value)>>,
    waiting: RefCell<HashMap<String, oneshot::Sender<Value>>>,
    next_id: Cell<u64>,
}

impl SideCalls {
    /// Takes note of a message from the CLI.
    pub(super) fn overhear(&self, message: &Value, to_server: &mpsc::Sender<Value>) {
        if message["method"] == "tools/list" {
            self.connection.replace(Some((to_server.downgrade(), message["params"]["_meta"].clone())));
        }
    }

    /// Delivers an answer to one of our calls, and returns any other message.
    pub(super) fn take_own(&self, message: Value) -> Option<Value> {
        if !text(&message, "id").starts_with(ID_PREFIX) || !message["method"].is_null() {
            return Some(message);
        }
        let _ = self.waiting.borrow_mut().remove(text(&message, "id"))?.send(message);
        None
    }

    /// The result of a tool.
    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value, String> {
        let deadline = tokio::time::Instant::now() + CONNECTING;
        while self.connection.borrow().is_none() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let (server, meta) = self.connection.borrow().clone().ok_or("its server is not connected")?;
        let id = format!("{ID_PREFIX}{}", self.next_id.replace(self.next_id.get() + 1));
        let mut request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
        if !meta.is_null() {
            request["params"]["_meta"] = meta;
        }
        let (reply, answer) = oneshot::channel();
        self.waiting.borrow_mut().retain(|_, earlier| !earlier.is_closed());
        self.waiting.borrow_mut().insert(id, reply);

        const GONE: &str = "its server has ended";
        server.upgrade().ok_or(GONE)?.send(request).await.map_err(|_| GONE)?;
        let mut answer = answer.await.map_err(|_| GONE)?;
        match answer.get("error") {
            Some(error) => Err(format!("its server answered: {}", text(error, "message"))),
            None => Ok(answer["result"].take()),
        }
    }

    /// Fails the calls that wait.
    pub fn disconnect(&self) {
        self.waiting.take();
    }
}
