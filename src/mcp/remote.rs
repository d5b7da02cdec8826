//! Speaks to an MCP server over Streamable HTTP, or the older HTTP with SSE. Its headers never enter a sandbox.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use hyper::{Method, Request, Response, StatusCode};
use serde_json::Value;
use tokio::sync::{Mutex, Notify, mpsc, oneshot, watch};
use tokio::task::{AbortHandle, JoinSet};
use url::Url;

use super::events::Events;
use super::message::{self, Ends, Message, from_server};
use super::oauth::LoginFile;
use super::routing::Routing;
use super::traffic::Traffic;
use crate::proxy::{Direction, Secrets, Tally, Upstream, collect};
use crate::wire::lines::LONGEST_LINE;

const SESSION: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";
const MOST_REDIRECTS: usize = 5;
/// Each may hold a message as long as a line.
const MOST_EXCHANGES: usize = 64;
/// Between two tries to open the server's own stream again.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub struct Remote {
    upstream: Rc<Upstream>,
    url: String,
    /// The older transport, where one stream carries every answer.
    sse: bool,
    /// The policy's, and those that the server has asked for.
    headers: RefCell<BTreeMap<String, String>>,
    /// It counts unless the policy's headers have an authorisation of their own.
    login: Option<LoginFile>,
    /// Locked while a token is fetched, which may replace the stored one.
    fetching_token: Mutex<()>,
    /// Its tokens, which no answer may show.
    tokens: RefCell<Secrets>,
    routing: RefCell<Routing>,
    traffic: Traffic,
    /// Where messages are posted. An SSE server names the place in its first event.
    post_url: watch::Sender<Option<String>>,
    /// The CLI's `initialize`, which is sent again when the server has forgotten the session. Locked meanwhile.
    initialize: Mutex<Value>,
    /// The ids of the requests that are open. Each is taken out by its answer, on whichever stream that comes.
    awaited: RefCell<Vec<(Value, oneshot::Sender<()>)>>,
    /// A session has begun, so the server's own stream can be opened.
    begun: Notify,
}

impl Remote {
    /// Runs until the CLI has gone, or an SSE server's stream has ended.
    pub async fn speak(
        upstream: Rc<Upstream>,
        url: String,
        sse: bool,
        headers: BTreeMap<String, String>,
        login: LoginFile,
        traffic: Traffic,
        (requests, answers): Ends,
    ) -> Result<(), String> {
        let has_own_login = headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        let remote = Rc::new(Self {
            login: (!has_own_login).then_some(login),
            fetching_token: Mutex::default(),
            tokens: RefCell::default(),
            post_url: watch::Sender::new((!sse).then(|| url.clone())),
            upstream,
            url,
            sse,
            headers: headers.into(),
            routing: RefCell::default(),
            traffic,
            initialize: Mutex::default(),
            awaited: RefCell::default(),
            begun: Notify::new(),
        });
        let listen = async {
            if sse {
                remote.read(remote.open_own_stream().await?, &mut Events::default(), &answers).await?;
                return Ok(());
            }
            loop {
                remote.begun.notified().await;
                // A server need not offer a stream of its own.
                let _ = remote.listen(&answers).await;
            }
        };
        tokio::select! {
            () = remote.post_each(requests, &answers) => {}
            ended = listen => return ended,
        }
        if remote.session().is_some() {
            let _ = remote.send_empty(Method::DELETE, Vec::new()).await;
        }
        Ok(())
    }

    async fn post_each(self: &Rc<Self>, mut messages: mpsc::Receiver<Value>, answers: &mpsc::Sender<Value>) {
        let mut exchanges = JoinSet::new();
        let mut open: Vec<(Value, AbortHandle)> = Vec::new();
        while let Some(json) = messages.recv().await {
            let message = Message::parse(&json);
            if message.method == Some(message::Method::Initialize) {
                *self.initialize.lock().await = json.clone();
            }
            while exchanges.try_join_next().is_some() {}
            open.retain(|(_, exchange)| !exchange.is_finished());
            let exchange = self.clone().post(json.clone(), answers.clone());
            match message.id {
                // A request may take as long as it likes.
                Some(id) if open.len() < MOST_EXCHANGES => {
                    open.push((
                        if message.is_request() { id.clone() } else { Value::Null },
                        exchanges.spawn_local(exchange),
                    ));
                }
                Some(_) if message.is_request() => {
                    let cause = format!("the server has {MOST_EXCHANGES} requests unanswered. Wait for those");
                    let _ = answers.send(message.failure(&cause)).await;
                }
                // A notification is delivered before whatever follows it.
                _ => exchange.await,
            }
            match message.method {
                Some(message::Method::Initialized) => self.begun.notify_one(),
                // A server need not answer it any more.
                Some(message::Method::Cancel) => {
                    // It may be renewing the session or the login, which would be lost halfway.
                    let _at_rest = (self.initialize.lock().await, self.fetching_token.lock().await);
                    for (_, exchange) in open.extract_if(.., |(id, _)| id == message.params.request_id) {
                        exchange.abort();
                    }
                }
                _ => {}
            }
        }
    }

    fn session(&self) -> Option<String> {
        self.headers.borrow().get(SESSION).cloned()
    }

    async fn token(&self, refused: Option<&str>) -> Result<Option<String>, String> {
        let Some(login) = &self.login else { return Ok(None) };
        let _fetching = self.fetching_token.lock().await;
        let token = login.token(&self.upstream, refused).await?;
        self.tokens.borrow_mut().add(token.as_deref().unwrap_or_default());
        Ok(token)
    }

    async fn send_empty(&self, method: Method, extra: Vec<(String, String)>) -> Result<Response<Incoming>, String> {
        self.send(method, &self.url, extra, Bytes::new(), &self.traffic.of_connection()).await
    }

    async fn send(
        &self,
        method: Method,
        url: &str,
        extra: Vec<(String, String)>,
        body: Bytes,
        tally: &Tally,
    ) -> Result<Response<Incoming>, String> {
        let mut url = url.to_owned();
        let mut token = self.token(None).await?;
        let mut was_renewed = false;
        for _ in 0..=MOST_REDIRECTS {
            let mut request =
                Request::builder().method(&method).uri(&url).header("accept", "application/json, text/event-stream");
            for (name, value) in self.headers.borrow().iter().chain(extra.iter().map(|(name, value)| (name, value))) {
                request = request.header(name, value);
            }
            if let Some(token) = &token {
                request = request.header(AUTHORIZATION, format!("Bearer {token}"));
            }
            let request = request.body(Full::new(body.clone()));
            let request = request.map_err(|_| "the server's address or one of its headers is not valid")?;
            tally.add_request();
            tally.add_head(&request);
            tally.add_bytes(Direction::Out, body.len());
            let response = self.upstream.send(request).await.map_err(|error| error.to_string())?;
            if response.status() == StatusCode::UNAUTHORIZED && token.is_some() && !was_renewed {
                token = self.token(token.as_deref()).await?;
                was_renewed = true;
                continue;
            }
            let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
            if let (307 | 308, Some(location)) = (response.status().as_u16(), header(LOCATION.as_str())) {
                url = self.on_same_server(location)?;
                continue;
            }
            if response.status().is_success()
                && let Some(id) = header(SESSION)
            {
                self.headers.borrow_mut().insert(SESSION.into(), id.into());
            }
            return Ok(response);
        }
        Err("the server redirects in a circle. Check its `url`".into())
    }

    /// What a server says of a failure is for the agent, without the secrets that it was sent.
    async fn words_of_failure(&self, response: Response<Incoming>) -> Vec<u8> {
        let read = tokio::time::timeout(Duration::from_secs(5), collect(response, "its reply", 64 << 10)).await;
        let mut body = read.ok().and_then(Result::ok).unwrap_or_default().to_vec();
        let mut secrets = self.tokens.borrow().clone();
        let headers = self.headers.borrow();
        let private = headers.iter().filter(|(name, _)| *name != VERSION).flat_map(|(_, value)| value.split(' '));
        for word in private.chain(self.url.split(['/', '?', '&', '='])) {
            secrets.add(word);
        }
        secrets.mask(&mut body);
        body
    }

    async fn succeeded(&self, response: Response<Incoming>) -> Result<Response<Incoming>, String> {
        let status = response.status();
        if status.is_success() { Ok(response) } else { Err(cause_of(status, &self.words_of_failure(response).await)) }
    }

    async fn open_own_stream(&self) -> Result<Response<Incoming>, String> {
        self.succeeded(self.send_empty(Method::GET, Vec::new()).await?).await
    }

    async fn deliver(&self, json: &Value) -> Result<Response<Incoming>, String> {
        let post_url = self
            .post_url
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .map(|post_url| post_url.clone().unwrap_or_default());
        let message = Message::parse(json);
        let mut extra = self.routing.borrow().headers(&message);
        extra.push((CONTENT_TYPE.to_string(), "application/json".into()));
        if !self.headers.borrow().contains_key(VERSION)
            && let Some(version) = message.requested_version()
        {
            extra.push((VERSION.into(), version.into()));
        }
        let post_url = post_url.map_err(|error| error.to_string())?;
        self.send(Method::POST, &post_url, extra, json.to_string().into(), &self.traffic.of_sent(&message)).await
    }

    /// Begins a new session in place of `forgotten`, unless another request has done that. The CLI does not notice.
    async fn renew(&self, forgotten: &str) -> Result<(), String> {
        let initialize = self.initialize.lock().await;
        if self.session().is_some_and(|current| current != forgotten) {
            return Ok(());
        }
        self.headers.borrow_mut().retain(|name, _| name != SESSION && name != VERSION);
        let (discarded, mut answers) = mpsc::channel(1);
        let handshake =
            async { self.answer(self.succeeded(self.deliver(&initialize).await?).await?, &discarded).await };
        let outcome = tokio::select! {
            outcome = handshake => outcome,
            () = async { while answers.recv().await.is_some() {} } => Ok(()),
        };
        if let Err(cause) = outcome {
            // The next request is refused in the same way, and so tries again.
            self.headers.borrow_mut().insert(SESSION.into(), forgotten.into());
            return Err(cause);
        }
        self.succeeded(self.deliver(&message::initialized()).await?).await?;
        self.begun.notify_one();
        Ok(())
    }

    async fn post(self: Rc<Self>, json: Value, answers: mpsc::Sender<Value>) {
        let message = Message::parse(&json);
        let is_request = message.is_request();
        let (waiting, answered) = oneshot::channel();
        self.awaited.borrow_mut().retain(|(_, waiting)| !waiting.is_closed());
        if is_request {
            self.awaited.borrow_mut().push((json["id"].clone(), waiting));
        }
        let exchange = async {
            // Waits until a renewal of the session is over.
            drop(self.initialize.lock().await);
            let session = self.session();
            let mut response = self.deliver(&json).await?;
            if response.status() == StatusCode::NOT_FOUND
                && let Some(forgotten) = session
            {
                self.renew(&forgotten).await?;
                response = self.deliver(&json).await?;
            }
            let status = response.status();
            let comes_elsewhere = status == StatusCode::ACCEPTED || (self.sse && status.is_success());
            if !is_request || comes_elsewhere {
                drop(response);
                if is_request {
                    let _ = answered.await;
                }
                return Ok(());
            }
            if status.is_success() {
                return self.answer(response, &answers).await;
            }
            // Its code and data tell the CLI which versions or methods there are.
            let words = self.words_of_failure(response).await;
            self.traffic.add_received(message.id, words.len());
            let is_answer = |reply: &Value| reply["id"] == json["id"] && reply["error"].is_object();
            match from_server(&words).filter(|reply| is_answer(reply) && status != StatusCode::UNAUTHORIZED) {
                Some(reply) => answers.send(reply).await.map_err(|error| error.to_string()),
                None => Err(cause_of(status, &words)),
            }
        };
        if let Err(cause) = exchange.await
            && is_request
        {
            let _ = answers.send(message.failure(&cause)).await;
        }
    }

    /// Passes on the response to a request. A server may close its stream before the answer, and be asked for the rest.
    async fn answer(&self, mut response: Response<Incoming>, answers: &mpsc::Sender<Value>) -> Result<(), String> {
        let mut events = Events::default();
        while !self.read(response, &mut events, answers).await? {
            events.last_id.as_ref().ok_or("the server sent no answer")?;
            response = self.succeeded(self.reconnect(&mut events).await?).await?;
        }
        Ok(())
    }

    /// Passes on what the server says unasked, until it refuses a connection. One that is down is tried again, ever later.
    async fn listen(&self, answers: &mpsc::Sender<Value>) -> Result<(), String> {
        let mut response = self.open_own_stream().await?;
        let mut events = Events::default();
        while is_stream(&response) {
            self.read(response, &mut events, answers).await?;
            let mut pause = Duration::from_secs(1);
            response = loop {
                match self.reconnect(&mut events).await {
                    Ok(response) if !response.status().is_server_error() => break response,
                    _ if pause > LONGEST_PAUSE => return Ok(()),
                    _ => tokio::time::sleep(pause).await,
                }
                pause *= 2;
            };
        }
        Ok(())
    }

    async fn reconnect(&self, events: &mut Events) -> Result<Response<Incoming>, String> {
        events.restart();
        tokio::time::sleep(Duration::from_millis(events.retry.unwrap_or(1000).max(100))).await;
        let after = events.last_id.clone().map(|id| ("last-event-id".to_owned(), id));
        self.send_empty(Method::GET, after.into_iter().collect()).await
    }

    /// Passes on the messages in a response, until it ends or breaks. Returns whether one of them was an answer.
    async fn read(
        &self,
        response: Response<Incoming>,
        events: &mut Events,
        answers: &mpsc::Sender<Value>,
    ) -> Result<bool, String> {
        if !is_stream(&response) {
            return Ok(self.pass_on(&collect(response, "the server's answer", LONGEST_LINE).await?, answers).await);
        }
        let mut body = response.into_body();
        let mut answered = false;
        while let Some(Ok(frame)) = body.frame().await {
            let bytes = frame.into_data().unwrap_or_default();
            for (name, data) in events.feed(&bytes).ok_or("the server sent an event past the limit of 64 MiB")? {
                match name.as_str() {
                    "endpoint" => {
                        self.post_url.send_replace(Some(self.on_same_server(&String::from_utf8_lossy(&data))?));
                    }
                    _ => answered |= self.pass_on(&data, answers).await,
                }
            }
            // A stream that carries one request has done its work, even if the server keeps it open.
            if answered && !self.sse {
                break;
            }
        }
        Ok(answered)
    }

    async fn pass_on(&self, bytes: &[u8], answers: &mpsc::Sender<Value>) -> bool {
        let mut bytes = bytes.to_vec();
        self.tokens.borrow().mask(&mut bytes);
        let Some(json) = from_server(&bytes) else {
            self.traffic.add_received(None, bytes.len());
            return false;
        };
        let message = Message::parse(&json);
        self.traffic.add_received(message.id.filter(|_| message.method.is_none()), bytes.len());
        if let Some(version) = message.chosen_version() {
            self.headers.borrow_mut().insert(VERSION.into(), version.into());
        }
        self.routing.borrow_mut().learn(&message);
        let is_answer = message.method.is_none();
        self.awaited.borrow_mut().retain(|(id, _)| !is_answer || *id != json["id"]);
        answers.send(json).await.is_ok() && is_answer
    }

    /// The headers go with every message, so the server may not send us elsewhere.
    fn on_same_server(&self, reference: &str) -> Result<String, String> {
        let joined = Url::parse(&self.url)
            .ok()
            .and_then(|base| base.join(reference).ok().filter(|url| url.origin() == base.origin()));
        joined.map(String::from).ok_or_else(|| {
            "the server named an address on another host. If you trust that, make it the `url`".to_owned()
        })
    }
}

fn is_stream(response: &Response<Incoming>) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

fn cause_of(status: StatusCode, words: &[u8]) -> String {
    let words = crate::printing::abridged(String::from_utf8_lossy(words).trim(), 2000);
    match status {
        StatusCode::UNAUTHORIZED => {
            format!("the server answered {status}. Check its `headers`, or run `corral mcp login` with its name")
        }
        _ if words.is_empty() => format!("the server answered {status}. Check its `url` and `headers`"),
        _ => format!("the server answered {status}: {words}"),
    }
}
