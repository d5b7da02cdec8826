//! Lets the supervisor call a server's tools over the CLI's connection to it, as a hook of the type `mcp_tool` needs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::message::{Message, Method, result_mut, tool_call};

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
    /// Keeps the way to the server, if this message from the CLI shows that the handshake is over.
    pub(super) fn note_connection(&self, message: &Message<'_>, to_server: &mpsc::Sender<Value>) {
        if message.method == Some(Method::ListTools) {
            self.connection.replace(Some((to_server.downgrade(), message.params.meta.clone())));
        }
    }

    /// Delivers an answer to one of our calls, and returns any other message.
    pub(super) fn take_own(&self, json: Value) -> Option<Value> {
        let message = Message::parse(&json);
        let id = message.id.and_then(Value::as_str).unwrap_or_default();
        let is_answer = matches!(message.method, None | Some(Method::Null));
        if !is_answer || !id.starts_with(ID_PREFIX) {
            return Some(json);
        }
        let caller = self.waiting.borrow_mut().remove(id)?;
        let _ = caller.send(json);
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
        let request = tool_call(&id, tool, arguments, meta);
        let (reply, answer) = oneshot::channel();
        self.waiting.borrow_mut().retain(|_, earlier| !earlier.is_closed());
        self.waiting.borrow_mut().insert(id, reply);

        const GONE: &str = "its server has ended";
        server.upgrade().ok_or(GONE)?.send(request).await.map_err(|_| GONE)?;
        let mut answer = answer.await.map_err(|_| GONE)?;
        if let Some(error) = Message::parse(&answer).error {
            return Err(format!("its server answered: {error}"));
        }
        Ok(result_mut(&mut answer).map(Value::take).unwrap_or_default())
    }

    /// Fails the calls that wait.
    pub fn disconnect(&self) {
        self.waiting.take();
    }
}
