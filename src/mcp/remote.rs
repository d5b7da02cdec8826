//! Speaks to an MCP server over Streamable HTTP, or the older HTTP with SSE. Its headers never enter a sandbox.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request, Response};
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use url::Url;

use super::events::Events;
use super::{Ends, failure};
use crate::claude::frames::{parse_json, text};
use crate::lines::LONGEST_LINE;
use crate::proxy::Upstream;

const SESSION: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";

pub struct Remote {
    upstream: Rc<Upstream>,
    url: String,
    /// The policy's, and those that the server has asked for.
    headers: RefCell<BTreeMap<String, String>>,
    /// Where messages are posted. An SSE server names the place in its first event.
    inbox: watch::Sender<Option<String>>,
}

impl Remote {
    /// Runs until the CLI has gone, or an SSE server's stream has ended.
    pub async fn speak(
        upstream: Rc<Upstream>,
        url: String,
        sse: bool,
        headers: BTreeMap<String, String>,
        (mut requests, answers): Ends,
    ) -> Result<(), String> {
        let inbox = watch::Sender::new((!sse).then(|| url.clone()));
        let remote = Rc::new(Self { upstream, url, headers: headers.into(), inbox });
        let post_each = async {
            let mut exchanges = JoinSet::new();
            while let Some(message) = requests.recv().await {
                let exchange = remote.clone().post(message.clone(), answers.clone());
                // A notification is delivered before whatever follows it. A request may take as long as it likes.
                if message.get("id").is_some() {
                    drop(exchanges.spawn_local(exchange))
                } else {
                    exchange.await
                }
                if !sse && message["method"] == "notifications/initialized" {
                    let (remote, answers) = (remote.clone(), answers.clone());
                    // A server need not offer a stream of its own.
                    exchanges.spawn_local(async move { drop(remote.listen(&answers).await) });
                }
                while exchanges.try_join_next().is_some() {}
            }
        };
        tokio::select! {
            () = post_each => {}
            ended = remote.listen(&answers), if sse => return ended,
        }
        if remote.headers.borrow().contains_key(SESSION) {
            let _ = remote.send(Method::DELETE, &remote.url, None).await;
        }
        Ok(())
    }

    async fn send(&self, method: Method, url: &str, message: Option<&Value>) -> Result<Response<Incoming>, String> {
        let mut request =
            Request::builder().method(method).uri(url).header("accept", "application/json, text/event-stream");
        for (name, value) in self.headers.borrow().iter() {
            request = request.header(name, value);
        }
        if let Some(message) = message {
            request = request.header(CONTENT_TYPE, "application/json");
            // Newer servers route by these, without reading the body.
            let parameters = &message["params"];
            let routing = [
                ("mcp-method", message["method"].as_str()),
                ("mcp-name", parameters["name"].as_str().or(parameters["uri"].as_str())),
            ];
            let version = parameters["_meta"]["io.modelcontextprotocol/protocolVersion"]
                .as_str()
                .filter(|_| !self.headers.borrow().contains_key(VERSION));
            for (name, value) in routing.into_iter().chain([(VERSION, version)]) {
                if let Some(value) = value.filter(|value| value.bytes().all(|byte| byte.is_ascii_graphic())) {
                    request = request.header(name, value);
                }
            }
        }
        let request = request.body(Full::new(Bytes::from(message.map(Value::to_string).unwrap_or_default())));
        let request = request.map_err(|_| "the server's address or one of its headers is not valid")?;
        let response = self.upstream.send(request).await.map_err(|error| error.to_string())?;
        if !response.status().is_success() {
            return Err(format!("the server answered {}. Check its `url` and `headers`", response.status()));
        }
        if let Some(id) = response.headers().get(SESSION).and_then(|id| id.to_str().ok()) {
            self.headers.borrow_mut().insert(SESSION.into(), id.into());
        }
        Ok(response)
    }

    async fn listen(&self, answers: &mpsc::Sender<Value>) -> Result<(), String> {
        self.read(self.send(Method::GET, &self.url, None).await?, answers).await.map(drop)
    }

    async fn post(self: Rc<Self>, message: Value, answers: mpsc::Sender<Value>) {
        let exchange = async {
            let inbox =
                self.inbox.subscribe().wait_for(Option::is_some).await.map(|inbox| inbox.clone().unwrap_or_default());
            let response = self.send(Method::POST, &inbox.map_err(|error| error.to_string())?, Some(&message)).await?;
            let comes_elsewhere = response.status() == hyper::StatusCode::ACCEPTED;
            if comes_elsewhere || self.read(response, &answers).await? {
                Ok(())
            } else {
                Err("the server sent no answer".to_owned())
            }
        };
        if let (Err(cause), true) = (exchange.await, message.get("id").is_some() && message.get("method").is_some()) {
            let _ = answers.send(failure(&message, &cause)).await;
        }
    }

    /// Passes on the messages in a response. Returns whether one of them was an answer.
    async fn read(&self, response: Response<Incoming>, answers: &mpsc::Sender<Value>) -> Result<bool, String> {
        let is_stream =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let (mut body, mut events, mut answered) = (response.into_body(), Events::default(), false);
        if !is_stream {
            let body = Limited::new(body, LONGEST_LINE).collect().await.map_err(|error| error.to_string())?;
            return Ok(self.pass_on(&body.to_bytes(), answers).await);
        }
        while let Some(frame) = body.frame().await {
            let bytes = frame.map_err(|error| error.to_string())?.into_data().unwrap_or_default();
            for (name, data) in events.feed(&bytes).ok_or("the server sent an event past the limit of 64 MiB")? {
                match name.as_str() {
                    "endpoint" => {
                        drop(self.inbox.send_replace(Some(self.on_same_server(&String::from_utf8_lossy(&data))?)))
                    }
                    _ => answered |= self.pass_on(&data, answers).await,
                }
            }
        }
        Ok(answered)
    }

    async fn pass_on(&self, json: &[u8], answers: &mpsc::Sender<Value>) -> bool {
        let Some(message) = parse_json(json).ok().filter(Value::is_object) else { return false };
        if message["result"]["serverInfo"].is_object() && message["result"]["protocolVersion"].is_string() {
            self.headers.borrow_mut().insert(VERSION.into(), text(&message["result"], "protocolVersion").into());
        }
        let is_answer = message.get("method").is_none();
        answers.send(message).await.is_ok() && is_answer
    }

    /// The headers go with every message, so the server may not send us elsewhere.
    fn on_same_server(&self, reference: &str) -> Result<String, String> {
        let joined = Url::parse(&self.url)
            .ok()
            .and_then(|base| base.join(reference).ok().filter(|url| url.origin() == base.origin()));
        joined.map(String::from).ok_or_else(|| "the server named an endpoint on another host".to_owned())
    }
}
