//! Runs one of the user's hooks, records a refusal or a failure, and works out what the CLI may hear of it.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::super::Agent;
use super::super::gate::ToolCall;
use super::answer::Answer;
use super::{command, remote};
use crate::audit::{self, Event, NoticeKind};
use crate::claude::hook_handler::{OnFailure, Work};
use crate::claude::hooks::output::{self, HookOutput};
use crate::claude::hooks::{self, Hook};
use crate::claude::managed::SKILL_COMMAND_EVENT;
use crate::claude::protocol::{HookDecision, HookInput};
use crate::engine::{Basis, Call, Engine, Facts};
use crate::planner::{AGENT_STATE, Environment};
use crate::policy::{Mode, Policy, RuleEntry};
use crate::printing::abridged;
use crate::rule::Rule;

/// How much of what a hook said goes into the log.
const LONGEST_REASON: usize = 2000;

/// The events whose hooks have their say before the gate decides.
pub const BEFORE_DECISION: [&str; 2] = ["PreToolUse", SKILL_COMMAND_EVENT];

/// Counts a hook as running for a call, until it is dropped.
struct Running<'a> {
    agent: &'a Agent,
    call: &'a str,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.agent.gate.hooks_of(self.call, |hooks| hooks.ended += 1);
    }
}

/// Runs the hook of this number, which the CLI has found to be due.
pub async fn for_cli(agent: &Agent, number: usize, input: &HookInput, stubs_env: &Environment) -> Answer {
    let Some(hook) = agent.hooks.numbered(number) else {
        return Answer::failure(output::BLOCKS, "Claude Code ran a hook that it was not given");
    };
    let call = &input.event.tool_use_id;
    let is_awaited = BEFORE_DECISION.contains(&hook.event.as_str()) && !hook.handler.runs_in_background;
    let _running = if is_awaited {
        agent.gate.hooks_of(call, |hooks| hooks.begun += 1);
        Some(Running { agent, call })
    } else {
        None
    };
    if !agent.hooks.is_in_scope(number, &hook, &input.event) {
        return Answer::default();
    }
    let (mut answer, verdict) = run(agent, number, &hook, input, stubs_env).await;
    if hook.event != "PreToolUse" {
        return answer;
    }
    let Some(mut verdict) = verdict else { return answer };

    // The CLI asks the gate about every call anyway, so the gate must hear of a hook's wish to ask.
    if verdict.asks {
        agent.gate.update(&agent.session, |gate| gate.note_hook_decision(call, Some(HookDecision::Ask)));
    }
    // In a terminal the gate answers beside this hook, so it is the gate that passes a new input on, once it has decided.
    if agent.cli.is_in_terminal()
        && let Some(updated_input) = verdict.take_updated_input()
    {
        let is_late = agent.gate.hooks_of(call, |hooks| {
            hooks.rewritten = Some(updated_input.into());
            hooks.is_decided
        });
        if is_late {
            return blocked(agent, &hook, input, "it changed the call after the gate had decided. Make the call again");
        }
    }
    answer.output = verdict.without_approval().to_string().into();
    answer
}

/// Returns what the hook gave, and the JSON in that.
async fn run(
    agent: &Agent,
    number: usize,
    hook: &Hook,
    input: &HookInput,
    stubs_env: &Environment,
) -> (Answer, Option<HookOutput>) {
    let input = &input.in_mode(agent.gate.mode());
    let work = async {
        match (&hook.obstacle, &hook.handler.work) {
            (Some(obstacle), _) => Err(obstacle.clone()),
            (None, Work::Http(http)) => remote::post(agent, hook, http, &input.json).await,
            (None, Work::McpTool(tool)) => remote::call_tool(agent, tool, &input.json).await,
            (None, _) => command::run(agent, number, hook, input, stubs_env).await,
        }
    };
    let mut cancelled = Cancelled { agent, hook, is_over: false };
    // The CLI keeps any other hook to its time.
    let limit =
        if hook.is_guard() || hook.event == "PermissionRequest" { hook.timeout() } else { std::time::Duration::MAX };
    let outcome = tokio::time::timeout(limit, work).await;
    cancelled.is_over = true;
    let late = |_| {
        Err(format!("it gave no answer in {} seconds. Raise its `timeout` if it needs longer", limit.as_secs_f64()))
    };
    let parsed = outcome.unwrap_or_else(late).and_then(|answer| Ok((HookOutput::parse(&answer.output)?, answer)));
    let (verdict, answer) = match parsed {
        Ok(parsed) => parsed,
        Err(obstacle) => return (blocked(agent, hook, input, &obstacle), None),
    };

    let said = String::from_utf8_lossy(&answer.errors);
    let refusal = verdict
        .as_ref()
        .and_then(|verdict| verdict.refusal.as_deref())
        .filter(|reason| !reason.is_empty() || answer.status != output::BLOCKS);
    let blocks = answer.status == output::BLOCKS && hook.event != "PermissionRequest";
    let has_failed = answer.status != 0 && verdict.is_none();
    if let Some(reason) = refusal.or(blocks.then_some(said.trim())) {
        note_refusal(agent, hook, input, reason);
    } else if has_failed && hook.handler.on_failure == OnFailure::Block {
        note_refusal(agent, hook, input, &format!("It failed with status {}: {}", answer.status, said.trim()));
    } else if has_failed {
        note(agent, hook, &format!("failed with status {}: {}", answer.status, said.trim()));
    } else if hook.handler.runs_once {
        agent.hooks.scopes.borrow_mut().spent.insert(number);
    }
    (answer, verdict)
}

/// Records a hook that the CLI gave up on.
struct Cancelled<'a> {
    agent: &'a Agent,
    hook: &'a Hook,
    is_over: bool,
}

impl Drop for Cancelled<'_> {
    fn drop(&mut self) {
        if !self.is_over {
            note(self.agent, self.hook, "was stopped before its end");
        }
    }
}

fn name(hook: &Hook) -> String {
    format!("the {} hook `{}` ({})", hook.event, hook.subject(), hook.origin)
}

/// Records what became of a hook. The CLI shows that itself.
pub fn note(agent: &Agent, hook: &Hook, what: &str) {
    let message = format!("{} {}", name(hook), abridged(what, LONGEST_REASON));
    agent.session.log.note(&Event::Notice { kind: NoticeKind::Hook, message });
}

pub fn note_refusal(agent: &Agent, hook: &Hook, input: &HookInput, reason: &str) {
    if BEFORE_DECISION.contains(&hook.event.as_str()) || hook.event == "PermissionRequest" {
        let reason = format!("A hook refused this call: {}", abridged(reason, LONGEST_REASON));
        agent.note_hook_refusal(&input.call(), hook, &reason);
    } else {
        note(agent, hook, &format!("refused: {reason}"));
    }
}

/// The answer for a hook that could not run. A guard might have refused, so it blocks.
pub fn blocked(agent: &Agent, hook: &Hook, input: &HookInput, obstacle: &str) -> Answer {
    let obstacle = abridged(obstacle, LONGEST_REASON);
    if !hook.is_guard() {
        let message = format!("{} could not run: {obstacle}", name(hook));
        agent.session.log.notice(NoticeKind::Hook, message.clone());
        return Answer::failure(1, &message);
    }
    let message = format!("{} could not run, so what it guards is blocked: {obstacle}", name(hook));
    agent.session.log.notice(NoticeKind::Hook, message.clone());
    if !input.event.tool_use_id.is_empty() {
        agent.note_hook_refusal(&input.call(), hook, &message);
    }
    Answer::failure(output::BLOCKS, &message)
}

/// Runs the `PermissionRequest` hooks for a call that is about to be asked about. Returns why one of them refuses it.
pub async fn before_question(agent: &Agent, call: &ToolCall, record: &audit::Decision) -> Option<String> {
    let mut due = agent.hooks.published();
    due.retain(|(_, hook)| {
        hook.event == "PermissionRequest"
            && !hook.is_native()
            && is_for(agent, hook, call, record.cwd.as_ref()) != Some(false)
    });
    if due.is_empty() || call.request.is_null() {
        return None;
    }
    let transcript = agent.gate.transcript().unwrap_or_default();
    let mut event = json!({
        "session_id": transcript.file_stem().unwrap_or_default().to_string_lossy(),
        "transcript_path": agent.session.places().home.join(AGENT_STATE).join(&transcript),
        "cwd": record.cwd,
        "permission_mode": record.mode,
        "hook_event_name": "PermissionRequest",
        "tool_name": call.name,
        "tool_input": call.input,
        "tool_use_id": call.id,
    });
    let (agent_type, _) = agent.gate.origin_of(&call.id);
    if !agent_type.is_empty() {
        event["agent_type"] = agent_type.into();
    }
    let input = HookInput::parse(event);
    for (number, hook) in due.iter().filter(|(number, hook)| agent.hooks.is_in_scope(*number, hook, &input.event)) {
        run(agent, *number, hook, &input, &Environment::default()).await;
    }
    agent.gate.hooks_of(&call.id, |hooks| hooks.refusal.clone())
}

/// Whether a hook's `matcher` and `if` fit a call that is made in `cwd`. `None` if that rests on one that cannot be read.
pub fn is_for(agent: &Agent, hook: &Hook, call: &ToolCall, cwd: &Path) -> Option<bool> {
    let by_matcher = hooks::matches(&hook.matcher, &call.name);
    match &hook.handler.condition {
        Some(condition) if by_matcher != Some(false) && !meets(agent, hook, condition, call, cwd)? => Some(false),
        _ => by_matcher,
    }
}

fn meets(agent: &Agent, hook: &Hook, condition: &str, call: &ToolCall, cwd: &Path) -> Option<bool> {
    let anchors = agent.session.places().anchors();
    let rule = Rule::parse(condition, &anchors).ok()?;
    let mut policy = Policy::empty(String::new(), anchors);
    policy.permissions.deny.push(RuleEntry { rule, reason: None, origin: hook.origin.clone() });
    let facts =
        Facts { mode: Mode::Default, cwd, mcp_override: None, resolve: &crate::paths::resolve, read: &|_| None };
    let call = Call { tool_name: &call.name, input: &call.input, mcp_server: call.mcp_server.as_deref() };
    Some(Engine::new(Arc::new(policy)).decide(call, facts).basis == Basis::Rule)
}
