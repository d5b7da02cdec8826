//! Relays stream-json between a client and the agent CLI, and puts the gate between them.
//!
//! Without a client, as with `-p` or `LaunchAgent`, the relay sends the prompt and prints the outcome itself.

mod backlog;
mod control;
mod from_agent;
mod from_client;
mod questions;
mod wire;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, Stdin};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, spawn_local};

use self::backlog::{Backlog, Share};
use self::wire::Wire;
use super::super::lifetime::{self, Ending};
use super::super::terminal::Filter;
use super::super::{Error, orders};
use super::Agent;
use super::gate::ToolCall;
use super::options::ClientOptions;
use crate::claude::arguments::{Format, Invocation};
use crate::claude::frames::{self, Reply, text};
use crate::wire::lines::{self, LONGEST_LINE, next_line};

/// The start of the ids of our own requests and hooks. A client may not use it.
const OURS: &str = "corral-";
/// A transcript is printed at the end, and only if there is a result. One that is longer than this is begun earlier.
const TRANSCRIPT_BYTES: usize = 16 << 20;

/// What comes from the client before the policy is known.
pub struct Opening {
    /// The client's `initialize` request, or one of ours.
    pub initialize: Value,
    /// A first message that was something else.
    first: Option<Value>,
    /// The rest of the client's stream.
    rest: Option<BufReader<Stdin>>,
}

impl Opening {
    pub async fn read(invocation: &Invocation) -> Result<Self, Error> {
        let initialize = frames::request(&format!("{OURS}initialize"), &json!({"subtype": "initialize"}));
        if invocation.input == Format::Text {
            return Ok(Self { initialize, first: Some(frames::prompt(&read_prompt(invocation).await?)), rest: None });
        }
        let mut rest = BufReader::new(tokio::io::stdin());
        let first = next_frame(&mut rest, "the client").await?;
        Ok(match first {
            Some(frame) if frame["type"] == "control_request" && frame["request"]["subtype"] == "initialize" => {
                Self { initialize: frame, first: None, rest: Some(rest) }
            }
            _ => Self { initialize, first, rest: Some(rest) },
        })
    }
}

/// The prompt argument, followed by whatever is piped in.
async fn read_prompt(invocation: &Invocation) -> Result<String, Error> {
    /// A caller that has given a prompt may have left a pipe open that it never writes to.
    const PATIENCE: u16 = 3000;
    let mut stdin = [nix::poll::PollFd::new(rustix::stdio::stdin(), nix::poll::PollFlags::POLLIN)];
    let mut piped = String::new();
    if !io::stdin().is_terminal() && (invocation.prompt.is_none() || nix::poll::poll(&mut stdin, PATIENCE) == Ok(1)) {
        let read = tokio::io::stdin().take(LONGEST_LINE as u64 / 2 + 1).read_to_string(&mut piped).await;
        let checked = read.and_then(|length| {
            if length > LONGEST_LINE / 2 { Err(io::Error::other("it is past the limit of 32 MiB")) } else { Ok(()) }
        });
        checked.map_err(Error::system("read the prompt from standard input"))?;
    }
    let parts = [invocation.prompt.as_deref().unwrap_or_default(), piped.trim_start_matches('\u{feff}')];
    let prompt = parts.into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join("\n");
    if prompt.is_empty() { Err(Error::NoPrompt) } else { Ok(prompt) }
}

async fn next_frame(
    stream: &mut (impl tokio::io::AsyncBufRead + Unpin),
    sender: &'static str,
) -> Result<Option<Value>, Error> {
    let line = next_line(stream).await.map_err(|error| error.to_string());
    line.and_then(|line| line.map(|line| frames::parse(&line)).transpose())
        .map_err(|cause| Error::Protocol { sender, cause })
}

pub struct Relay {
    agent: Rc<Agent>,
    client_options: ClientOptions,
    to_cli: Rc<Wire>,
    to_client: Rc<Wire>,
    /// Prompts and requests, which are handled in order once the gate is confirmed.
    inbox: mpsc::UnboundedSender<(Value, Option<Share>)>,
    clients_backlog: Backlog,
    agents_backlog: Backlog,
    next_id: Cell<u64>,
    /// The work on each of the CLI's requests, which it can cancel.
    tasks: RefCell<HashMap<String, AbortHandle>>,
    /// The calls that the model has made and the gate has not been asked about.
    unasked: RefCell<HashMap<String, (ToolCall, Share)>>,
    /// The client's `PermissionRequest` matchers. The CLI would let them outrun the gate, so we call them.
    permission_hooks: RefCell<Vec<Value>>,
    /// What every hook event says about the session.
    event_basics: RefCell<Value>,
    progress: Progress,
    /// What `--output-format=json --verbose` has yet to print of its array, from the first message on.
    transcript: RefCell<Option<String>>,
}

#[derive(Default)]
struct Progress {
    /// No further prompt will come.
    input_ended: Cell<bool>,
    /// A prompt has been sent, and no result has come since.
    owes_result: Cell<bool>,
    /// The CLI is not idle. Background subagents keep it so after a result.
    working: Cell<bool>,
    /// The CLI has been asked whether it has caught up, and has not replied.
    probing: Cell<bool>,
    result: RefCell<Option<Value>>,
}

pub async fn run(
    agent: &Rc<Agent>,
    opening: Opening,
    client_options: ClientOptions,
    keep_open: bool,
) -> Result<Ending, Error> {
    let session = &agent.session;
    // Sockets, because another process could open a pipe again through /proc.
    let connect = || -> io::Result<_> {
        let ((input, its_input), (output, its_output), (errors, its_errors)) =
            (UnixStream::pair()?, UnixStream::pair()?, UnixStream::pair()?);
        Ok((
            [its_input, its_output, its_errors],
            lines::writer(input.into())?,
            lines::reader(output.into())?,
            lines::reader(errors.into())?,
        ))
    };
    let (its_streams, input, output, errors) = connect().map_err(Error::system("connect the agent"))?;
    let process = agent.cli.sandbox.spawn(agent.cli.program.clone(), its_streams.each_ref().map(AsFd::as_fd))?;
    drop(its_streams);

    let filter_if = |is_terminal: bool| is_terminal.then(|| Filter::new(&session.launch.request.env));
    let (inbox, queued) = mpsc::unbounded_channel();
    let relay = Rc::new(Relay {
        agent: agent.clone(),
        to_cli: Wire::new(input, None),
        to_client: Wire::new(tokio::io::stdout(), filter_if(io::stdout().is_terminal())),
        client_options,
        inbox,
        clients_backlog: Backlog::of("the client"),
        agents_backlog: Backlog::of("Claude Code"),
        next_id: 0.into(),
        tasks: RefCell::default(),
        unasked: RefCell::default(),
        permission_hooks: RefCell::default(),
        event_basics: json!({}).into(),
        progress: Progress::default(),
        transcript: RefCell::default(),
    });
    opening.first.into_iter().for_each(|frame| drop(relay.inbox.send((frame, None))));
    match opening.rest {
        Some(stream) => {
            spawn_local(relay.clone().answer_questions());
            spawn_local(relay.clone().read_client(stream));
        }
        None => {
            relay.to_client.give_up();
            let _ = (!keep_open).then(|| relay.inbox.send((Value::Null, None)));
        }
    }
    spawn_local(relay.clone().work_through(opening.initialize, queued));
    let reader = spawn_local(relay.clone().read_agent(output));
    let diagnostics = spawn_local(pass_on_errors(errors, filter_if(io::stderr().is_terminal())));
    orders::obey(session, Some(super::steering::through(relay.clone())));

    let ending = lifetime::wait(session, &agent.enclosure, &process, None).await;
    session.sandboxes.each(crate::sandbox::Sandbox::end);
    tokio::select! {
        _ = async { (reader.await, diagnostics.await, relay.print_outcome(), relay.to_client.flushed().await) } => {}
        // A client that reads no more must not keep us.
        _ = session.signals.next() => {}
    }
    Ok(relay.judge_ending(ending))
}

/// Copies the CLI's standard error to ours. `filter` is for a terminal.
async fn pass_on_errors(mut errors: impl AsyncRead + Unpin, mut filter: Option<Filter>) -> io::Result<()> {
    let mut stderr = tokio::io::stderr();
    let mut buffer = [0; 8192];
    while let length @ 1.. = errors.read(&mut buffer).await? {
        match &mut filter {
            Some(filter) => stderr.write_all(&filter.apply(&buffer[..length])).await?,
            None => stderr.write_all(&buffer[..length]).await?,
        }
        stderr.flush().await?;
    }
    Ok(())
}

impl Relay {
    fn own_request(&self, request: &Value) -> Value {
        frames::request(&format!("{OURS}{}", self.next_id.replace(self.next_id.get() + 1)), request)
    }

    /// Sends the CLI a request of ours now.
    fn ask_cli(&self, request: &Value) -> impl Future<Output = Reply> + use<> {
        let response = self.to_cli.request(&self.own_request(request));
        async { frames::reply(&response.await.ok_or("Claude Code has ended")?) }
    }

    /// Takes a prompt from the daemon.
    pub fn submit(&self, prompt: &str) -> Result<(), String> {
        let is_open =
            !self.progress.input_ended.get() || self.progress.owes_result.get() || self.progress.working.get();
        let frame = frames::prompt(prompt);
        let share = self.clients_backlog.admit(&frame).map_err(|error| error.to_string())?;
        let sent = is_open.then(|| self.inbox.send((frame, Some(share))).ok());
        sent.flatten().ok_or_else(|| "the agent has finished".into())
    }

    /// Closes the CLI's input when nothing is left to do. Until then it must stay open, for the gate's answers.
    fn close_if_done(self: &Rc<Self>) {
        let is_done =
            |progress: &Progress| progress.input_ended.get() && !progress.owes_result.get() && !progress.working.get();
        if is_done(&self.progress) && !self.progress.probing.replace(true) {
            // The CLI reads in order, so by its reply it has begun on any prompt that was still on the way.
            let (relay, caught_up) = (self.clone(), self.ask_cli(&json!({"subtype": "get_binary_version"})));
            spawn_local(async move {
                let _ = caught_up.await;
                relay.progress.probing.set(false);
                is_done(&relay.progress).then(|| relay.to_cli.close())
            });
        }
    }

    /// Passes a message on, in the format that was asked for.
    fn emit(&self, frame: Value) {
        let invocation = &self.client_options.invocation;
        match invocation.output {
            Format::Stream => self.to_client.send_line(frame),
            Format::Json if invocation.verbose => self.transcribe(&frame),
            _ => {}
        }
    }

    fn transcribe(&self, frame: &Value) {
        let mut transcript = self.transcript.borrow_mut();
        let separator = if transcript.is_some() { ',' } else { '[' };
        let text = transcript.get_or_insert_default();
        text.push(separator);
        text.push_str(&frame.to_string());
        if text.len() > TRANSCRIPT_BYTES {
            self.to_client.send(std::mem::take(text));
        }
    }

    fn print_outcome(&self) {
        let (Some(result), invocation) = (&*self.progress.result.borrow(), &self.client_options.invocation) else {
            return;
        };
        match (invocation.output, result.get("structured_output"), result["result"].as_str()) {
            (Format::Stream, ..) => {}
            (Format::Json, ..) if invocation.verbose => {
                self.to_client.send_line(self.transcript.take().unwrap_or("[".into()) + "]")
            }
            (Format::Json, ..) => self.to_client.send_line(result),
            (Format::Text, Some(structured), _) => self.to_client.send_line(structured),
            (Format::Text, _, Some(answer)) if io::stdout().is_terminal() => {
                self.to_client.send_line(crate::printing::printable_lines(&answer.replace('\t', "    ")))
            }
            (Format::Text, _, Some(answer)) => self.to_client.send_line(answer.trim_end_matches('\n')),
            (Format::Text, ..) => self.agent.session.log.tell(&format!(
                "the agent stopped with {} {}",
                text(result, "subtype"),
                result["errors"]
            )),
        }
    }

    /// Only a result says that a prompt went well.
    fn judge_ending(&self, Ending { status, reason }: Ending) -> Ending {
        let result = self.progress.result.borrow();
        match result.as_ref().filter(|_| status <= 1) {
            _ if self.progress.owes_result.get() || !self.agent.confirmed.get() => {
                Ending { status: status.max(1), reason: format!("{reason}, without a result") }
            }
            Some(result) => {
                let status = match text(result, "subtype") {
                    "success" if result["is_error"] != true => status,
                    "error_max_turns" => 3,
                    "error_max_budget_usd" => 4,
                    "error_max_structured_output_retries" => 5,
                    _ => 1,
                };
                Ending { status, reason: format!("{reason}, after the result {}", text(result, "subtype")) }
            }
            None => Ending { status, reason },
        }
    }
}
