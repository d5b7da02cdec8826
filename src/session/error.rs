//! Why a session could not start, or could not go on.

use std::io;

use crate::claude::arguments;
use crate::policy::Origin;
use crate::proxy::model;
use crate::{authority, planner, policy, sandbox};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Policy(#[from] policy::Error),
    #[error(transparent)]
    Plan(#[from] planner::Error),
    #[error(transparent)]
    Sandbox(#[from] sandbox::Error),
    #[error(transparent)]
    Authority(#[from] authority::Error),
    #[error(transparent)]
    Arguments(#[from] arguments::Error),
    #[error(transparent)]
    Model(#[from] model::Error),
    #[error(
        "the administrator's ceiling has `require_daemon`, and no system daemon hosts this session. Ask the administrator"
    )]
    DaemonRequired,
    #[error(
        "{origin}: `{key}` cannot be enforced: {cause}. Run under the system daemon or a systemd user session, or remove the key"
    )]
    Unenforceable { key: &'static str, origin: Origin, cause: io::Error },
    #[error(
        "cannot use the Claude Code CLI: {0}. Install its native build, and put it on PATH as `claude` or name it in CORRAL_CLAUDE"
    )]
    NoCli(String),
    #[error(
        "there is no credential for the model. Sign in with `corral claude auth login`, or set ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN"
    )]
    NoCredential,
    #[error("the policy does not permit the model {model} (permissions.models, {origin}). Choose another")]
    ModelRefused { model: String, origin: Origin },
    #[error("{sender} sent a line that is not stream-json: {cause}. Each line must be one JSON object")]
    Protocol { sender: &'static str, cause: String },
    #[error(
        "{sender} has more than {mebibytes} MiB of messages, or {requests} requests, waiting. Send fewer at once, and answer the requests that are open"
    )]
    Backlog { sender: &'static str, mebibytes: usize, requests: usize },
    #[error("Claude Code cannot be trusted to put every call to the gate: {0}. Use the version that docs/sdk.md names")]
    Ungated(String),
    #[error(
        "a sandbox of this session was killed: its `corral-sandbox` or `corral-broker` process got a signal, ran out of memory or could not keep a path protected. What the job has written is kept. Start a new session"
    )]
    SandboxKilled,
    #[error(
        "{origin}: `filesystem.require_broker` is set, and the file broker cannot run: {cause}. Use another machine"
    )]
    NoBroker { cause: String, origin: Origin },
    #[error("the session has ended")]
    Ended,
    #[error("there is no prompt. Give one as an argument or on standard input, or run in a terminal")]
    NoPrompt,
    #[error("the session's last records are lost: it was stopped while the daemon was away. Start corrald again")]
    RecordsLost,
    #[error("the session cannot follow the reloaded policies: {0}. Correct that, and start a new session")]
    LeftBehind(Box<Error>),
    #[error("the policy was not read within {0} seconds. Use regular files, on a file system that answers")]
    PolicyStalled(u64),
    #[error("cannot {step}: {cause}")]
    System { step: String, cause: io::Error },
}

impl Error {
    /// For `map_err`: names the step that a system call belonged to.
    pub fn system<E: Into<io::Error>>(step: impl Into<String>) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { step: step.into(), cause: cause.into() }
    }
}
