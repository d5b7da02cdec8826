//! What goes into the relay's state machine, and what comes out.

use serde_json::Value;

use super::waiting::{Revision, TaskId};
use crate::audit::TurnResult;
use crate::claude::protocol::{
    CliMessage, ClientMessage, Initialize, Message, OptionChange, Reply, RequestForClient, Response, Size, ToolCall,
};
use crate::policy::Mode;
use crate::session::agent::gate::Ruling;
use crate::session::agent::relay::backlog::Share;
use crate::session::approvals::{Answer, Question};

pub enum Event {
    /// The CLI runs. `first` is the client's first message, if that was not `initialize`.
    Started {
        initialize: Initialize,
        first: Option<ClientMessage>,
    },
    FromCli(CliMessage),
    CliEnded,
    /// A prompt from the daemon also comes as this.
    FromClient(ClientMessage, Size),
    ClientEnded,
    DaemonRequest {
        task: TaskId,
        request: Value,
    },
    /// The policy has a question for the client.
    QuestionOpened {
        task: TaskId,
        question: Question,
    },
    QuestionWithdrawn(TaskId),
    CliFlushed,
    Decided {
        task: TaskId,
        ruling: Ruling,
    },
    MentionsChecked {
        may_expand: bool,
    },
    McpMessageChecked {
        request: RequestForClient,
        share: Share,
        refusal: Option<Value>,
    },
    PolicyRevised {
        revision: Revision,
        outcome: Result<(), String>,
    },
}

/// They must be performed in their order. A `share` is kept until its response has been written.
pub enum Action {
    SendToCli(Value),
    /// Send this, without the tools that the policy denies.
    InitializeCli(Initialize),
    /// If there is a `server`, the response is the client's, and its list of tools loses those that the policy denies.
    AnswerCli {
        response: Response,
        server: Option<String>,
        share: Share,
    },
    /// Report [`Event::CliFlushed`] when everything so far has been written.
    FlushCli,
    CloseCli,
    SendToClient(Value),
    AnswerClient {
        response: Response,
        share: Option<Share>,
    },
    /// Pass a message on, in the format that was asked for.
    Print(Message),
    /// The same for a status message of our own.
    PrintMode {
        mode: Mode,
        session_id: Value,
    },
    AnswerDaemon {
        task: TaskId,
        reply: Reply,
    },
    /// Without an answer, the question goes to the next approver.
    AnswerQuestion {
        task: TaskId,
        answer: Option<Answer>,
    },
    /// Put a call to the gate, and report [`Event::Decided`].
    Decide {
        task: TaskId,
        call: Box<ToolCall>,
    },
    AbortDecision(TaskId),
    /// Decide the files that a prompt names, and report [`Event::MentionsChecked`].
    CheckMentions(String),
    /// Report [`Event::McpMessageChecked`] at once.
    CheckMcpMessage {
        request: RequestForClient,
        share: Share,
    },
    /// Report [`Event::PolicyRevised`] at once, so that requests and prompts keep their order.
    RevisePolicy {
        change: OptionChange,
        revision: Revision,
    },
    /// The CLI has shown that it puts calls to the gate.
    Confirm {
        cli_version: Option<String>,
    },
    LogResult(TurnResult),
    /// The CLI has refused a call by itself.
    LogUnasked {
        call: Box<ToolCall>,
        error: String,
    },
    /// Log this about the protocol, and tell the person.
    Notice(String),
    /// End the session, because the CLI cannot be trusted to ask the gate.
    FailUngated(String),
}
