//! The command hooks that the CLI runs: the gate itself in a terminal, and those of settings files.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::super::Error;
use super::gate::{Ruling, ToolCall};
use super::stub::{self, Summons};
use super::{Agent, commands};
use crate::claude::frames::{items, text};
use crate::claude::managed::{self, CommandHook, GATE_HOOK, READY_HOOK, SETTINGS_HOOK};
use crate::json::parse_json;
use crate::lines;
use crate::policy::Mode;
use crate::sandbox::{Outcome, Program};

pub enum Own {
    Gate,
    Ready,
    FromSettings(usize),
}

impl Own {
    pub fn named(command: &str) -> Option<Self> {
        match command {
            GATE_HOOK => Some(Self::Gate),
            READY_HOOK => Some(Self::Ready),
            _ => command.strip_prefix(SETTINGS_HOOK)?.parse().ok().map(Self::FromSettings),
        }
    }

    pub async fn run(self, agent: &Agent, summons: &Summons, streams: [OwnedFd; 3]) -> Result<Outcome, Error> {
        match self {
            Self::Gate => {
                let [input, output, _] = streams;
                let event = parse_json(&read_all(input).await?)
                    .map_err(|cause| Error::Protocol { sender: "Claude Code", cause })?;
                write_all(output, gate(agent, &event).await).await?;
            }
            Self::Ready => {
                // As in `claude-code_2-1-358_agent`.
                let version = summons
                    .env
                    .get("AI_AGENT")
                    .and_then(|name| name.split('_').nth(1))
                    .map(|version| version.replace('-', "."));
                agent.confirm(&version.into());
            }
            Self::FromSettings(number) => {
                let hook = agent
                    .cli
                    .hooks
                    .get(number)
                    .ok_or_else(|| Error::Ungated("it ran a hook that it was not given".into()))?;
                return from_settings(agent, hook, summons, streams).await;
            }
        }
        Ok(Outcome::Exited(0))
    }
}

async fn read_all(stream: OwnedFd) -> Result<Vec<u8>, Error> {
    async { lines::read_all(lines::reader(stream)?).await }.await.map_err(Error::system("read a hook's data"))
}

async fn write_all(stream: OwnedFd, output: impl ToString) -> Result<(), Error> {
    async { lines::writer(stream)?.write_all(output.to_string().as_bytes()).await }
        .await
        .map_err(Error::system("answer for a hook"))
}

async fn gate(agent: &Agent, event: &Value) -> Value {
    // The user switches the UI's mode with a key, and that counts where the policy allows the mode.
    let shown = serde_json::from_value(event["permission_mode"].clone()).unwrap_or(Mode::Default);
    if event["agent_id"].is_null() {
        agent.gate.follow_terminal(&agent.session, shown);
    }
    let call = ToolCall {
        name: text(event, "tool_name").into(),
        input: event["tool_input"].clone(),
        id: text(event, "tool_use_id").into(),
        request: event.clone(),
        has_own_prompt: true,
        ..ToolCall::default()
    };
    agent.gate.overhear(event);
    let (decision, reason, input) = match agent.settle(call).await {
        Ruling::Allow(input) => ("allow", String::new(), Some(input)),
        Ruling::Ask { reason, input } => ("ask", reason, Some(input)),
        Ruling::Deny { message, .. } => ("deny", message, None),
    };
    let mut specific =
        json!({"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason});
    if let Some(input) = input.filter(|input| *input != event["tool_input"]) {
        specific["updatedInput"] = input;
    }
    json!({"hookSpecificOutput": specific})
}

async fn from_settings(
    agent: &Agent,
    hook: &CommandHook,
    summons: &Summons,
    [input, output, errors]: [OwnedFd; 3],
) -> Result<Outcome, Error> {
    let command = text(&hook.handler, "command");
    let project = summons.env.get("CLAUDE_PROJECT_DIR").unwrap_or_default();
    let argv: Vec<OsString> = match hook.handler.get("args") {
        Some(_) => [command]
            .into_iter()
            .chain(items(&hook.handler, "args").iter().filter_map(Value::as_str))
            .map(|word| word.replace("${CLAUDE_PROJECT_DIR}", project).into())
            .collect(),
        None => ["/bin/sh", "-c", command].map(Into::into).into(),
    };
    let (program, sandbox) = (commands::program(agent, summons, argv), &agent.enclosure.sandbox);
    if !["PreToolUse", "PermissionRequest"].contains(&hook.event.as_str()) {
        return Ok(sandbox.spawn(program, [input.as_fd(), output.as_fd(), errors.as_fd()])?.wait().await);
    }
    match guard(agent, program, [input, output], errors.as_fd()).await {
        Ok(outcome) => Ok(outcome),
        // It might have refused the call.
        Err(error) => {
            write_all(errors, format!("corral: {error}")).await?;
            Ok(Outcome::Exited(stub::BLOCKS_CALL.into()))
        }
    }
}

/// Runs a hook that has a say on a call, and passes on only what restricts that.
async fn guard(
    agent: &Agent,
    program: Program,
    [input, output]: [OwnedFd; 2],
    errors: BorrowedFd<'_>,
) -> Result<Outcome, Error> {
    let event = read_all(input).await?;
    let connect = || -> std::io::Result<_> {
        let its_input = File::from(memfd_create("hook-event", MemfdFlags::CLOEXEC)?);
        its_input.write_all_at(&event, 0)?;
        Ok((its_input, std::io::pipe()?))
    };
    let (its_input, (captured, its_output)) = connect().map_err(Error::system("run a hook"))?;
    let process = agent.enclosure.sandbox.spawn(program, [its_input.as_fd(), its_output.as_fd(), errors])?;
    drop(its_output);
    let verdict = managed::disarmed(&read_all(captured.into()).await?).map_err(std::io::Error::other);
    if let Some(verdict) = verdict.map_err(Error::system("read a hook's output"))? {
        // The CLI asks the gate about every call anyway, so the gate must hear of a hook's wish to ask.
        if verdict["hookSpecificOutput"]["permissionDecision"] == "ask" {
            agent.gate.overhear_client(text(&parse_json(&event).unwrap_or_default(), "tool_use_id"), &verdict);
        }
        write_all(output, &verdict).await?;
    }
    Ok(process.wait().await)
}
