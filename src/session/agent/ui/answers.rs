//! Learns what the user has answered to the UI's own prompts, which tell nobody, and offers not to ask again.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use serde_json::{Value, json};

use super::super::Agent;
use crate::audit::NoticeKind;
use crate::claude::frames::items;
use crate::claude::protocol::{HookInput, rule_for};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How much of a transcript's end is searched.
const TAIL: u64 = 256 << 10;

/// The rule that Ctrl+Y would add for a call.
pub fn offer(agent: &Agent, tool: &str, input: &Value) -> Option<String> {
    let rule = rule_for(tool, input)?;
    (agent.preview(tool, input).basis != crate::engine::Basis::Rule && agent.session.can_remember(&rule))
        .then_some(rule)
}

/// Runs beside a prompt, until the UI ends it. Returns the hook's output, if the user has pressed Ctrl+Y.
pub async fn beside_prompt(agent: &Agent, input: &HookInput) -> Option<Value> {
    let call = input.call();
    let asked = agent.gate.update(&agent.session, |gate| gate.note_own_prompt(&call));
    // A subagent's prompt may wait for this hook.
    let id = asked.filter(|_| !input.event.is_in_subagent)?;
    let rule = offer(agent, &call.name, &call.input)?;
    let presses = agent.ui.terminal.borrow().upgrade()?.presses()?;
    loop {
        if !presses.is_always_next().await {
            return None;
        }
        // With several, it is not known which one is shown.
        let open = agent.gate.update(&agent.session, |gate| gate.open_terminal_questions());
        if matches!(&open[..], [(only, _)] if *only == id) {
            break;
        }
    }
    agent.gate.update(&agent.session, |gate| gate.log_terminal_approval(|record| record.tool_use_id == id));
    if let Err(error) = agent.session.remember_rules(&[rule]) {
        agent.session.log.notice(NoticeKind::Policy, error.to_string());
    }
    Some(json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}))
}

pub async fn follow_refusals(agent: &Agent) -> Infallible {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        note_refusals(agent);
    }
}

/// No hook tells of a refusal, but the transcript has it.
pub fn note_refusals(agent: &Agent) {
    let Some(main) = agent.gate.transcript() else { return };
    for (id, subagent) in agent.gate.update(&agent.session, |gate| gate.open_terminal_questions()) {
        let of_subagent = |name| main.with_extension("").join(format!("subagents/agent-{name}.jsonl"));
        let transcript: PathBuf = subagent.map_or_else(|| main.clone(), of_subagent);
        let tail = read_tail(agent, &transcript).unwrap_or_default();
        let is_refusal = |entry: Value| {
            entry["toolDenialKind"] == "user-rejected"
                && items(&entry["message"], "content").iter().any(|block| block["tool_use_id"] == id.as_str())
        };
        if tail.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).any(is_refusal) {
            agent.gate.update(&agent.session, |gate| gate.log_terminal_refusal(&id));
            agent.session.effects.forget_call(&id);
            agent.session.end_grants_of_call(&id);
        }
    }
}

fn read_tail(agent: &Agent, path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let way = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let mut file = File::from(rustix::fs::openat2(&agent.cli.state, path, flags, Mode::empty(), way)?);
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    let mut tail = Vec::new();
    file.take(TAIL).read_to_end(&mut tail)?;
    Ok(tail)
}
