//! Answers the managed hooks, which reach the supervisor as commands for the CLI's shell.

use std::os::fd::OwnedFd;
use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use super::super::gate::{Ruling, ToolCall};
use super::super::{Agent, ui};
use super::answer::Answer;
use super::run;
use crate::audit::Decision;
use crate::claude::frames::text;
use crate::claude::hooks::output;
use crate::claude::managed::{OwnHook, SKILL_COMMAND_EVENT};
use crate::claude::protocol::{HookDecision, HookEvent, HookInput, hook_output};
use crate::planner::Environment;
use crate::sandbox::Outcome;
use crate::sandbox::stub::ShellRequest;
use crate::wire::json::parse_json;
use crate::wire::lines;

/// How long the gate waits for a hook that the CLI starts at the same moment.
const STARTING: Duration = Duration::from_secs(5);

/// Runs what `hook` stands for, on the streams of its stub.
pub async fn answer(
    agent: &Agent,
    hook: OwnHook,
    shell_request: &ShellRequest,
    [input, output, errors]: [OwnedFd; 3],
) -> Outcome {
    let answer = match read_event(input).await {
        Ok(json) => dispatch(agent, hook, shell_request, &HookInput::parse(json)).await,
        Err(cause) => unread(agent, hook, &cause),
    };
    let write = async |stream, bytes: &[u8]| lines::writer(stream)?.write_all(bytes).await;
    // The CLI reads both at once, and takes its answer as given when it has gone.
    let _ = tokio::join!(write(output, &answer.output), write(errors, &answer.errors));
    Outcome::Exited(answer.status.into())
}

async fn read_event(input: OwnedFd) -> Result<Value, String> {
    let bytes = async { lines::read_all(lines::reader(input)?).await };
    parse_json(&bytes.await.map_err(|error| error.to_string())?)
}

/// Status 2 means "go on" to some events, so only what may guard something gives it.
fn unread(agent: &Agent, hook: OwnHook, cause: &str) -> Answer {
    let blocks = match hook {
        OwnHook::Users(number) => agent.hooks.numbered(number).is_none_or(|hook| hook.is_guard()),
        OwnHook::Ready => false,
        OwnHook::Gate(_) | OwnHook::Version(_) | OwnHook::Watch => true,
    };
    let message = format!("cannot read a hook's event: {cause}");
    agent.session.log.notice(crate::audit::NoticeKind::Hook, message.clone());
    Answer::failure(if blocks { output::BLOCKS } else { 1 }, &message)
}

async fn dispatch(agent: &Agent, hook: OwnHook, shell_request: &ShellRequest, input: &HookInput) -> Answer {
    let event = &input.event;
    let env = Environment::from(shell_request.env.clone());
    match hook {
        OwnHook::Gate(version) => {
            agent.gate.hooks_of(&event.tool_use_id, |hooks| hooks.version = version);
            return Answer::json(&decide(agent, event, input.call()).await);
        }
        OwnHook::Version(version) => agent.gate.hooks_of(&event.tool_use_id, |hooks| hooks.version = version),
        OwnHook::Ready => {
            agent.model.spending.is_prompted.set(true);
            // As in `claude-code_2-1-358_agent`.
            let version = env.get("AI_AGENT").and_then(|name| name.split('_').nth(1));
            agent.confirm(version.map(|version| version.replace('-', ".")).as_deref());
        }
        OwnHook::Watch => return watch(agent, input).await,
        OwnHook::Users(number) => return run::for_cli(agent, number, input, &env).await,
    }
    Answer::default()
}

async fn watch(agent: &Agent, input: &HookInput) -> Answer {
    let event = &input.event;
    let hooks = &agent.hooks;
    match event.name.as_str() {
        "UserPromptExpansion" => hooks.invoke_skill(agent, &event.command_name).await,
        "PermissionRequest" => {
            if let Some(output) = ui::answers::beside_prompt(agent, input).await {
                return Answer::json(&output);
            }
        }
        "PostToolUse" | "PostToolUseFailure" => {
            let is_it = |record: &Decision| record.tool_use_id == event.tool_use_id;
            agent.gate.update(&agent.session, |gate| gate.log_terminal_approval(is_it));
            let error = (event.name == "PostToolUseFailure").then(|| text(&input.json, "error"));
            let session = &agent.session;
            session.effects.end_call(&session.log, &event.tool_use_id, error, input.json["duration_ms"].as_u64());
            session.end_grants_of_call(&event.tool_use_id);
        }
        "DirectoryAdded" => ui::directories::note_added(agent, text(&input.json, "directory").as_ref()),
        SKILL_COMMAND_EVENT => return decide_inline(agent, input).await,
        "SubagentStart" => {
            hooks.meet_agent(event.agent_id.as_deref(), &event.agent_type);
            hooks.find_again(&agent.session);
            hooks.update(agent).await;
        }
        "SubagentStop" => {
            hooks.scopes.borrow_mut().subagents.remove(event.agent_id.as_deref().unwrap_or_default());
            hooks.update(agent).await;
        }
        _ if event.source == "policy_settings" => hooks.noticed_version.set(hooks.version.get()),
        // For a moment the CLI may have seen the project's own file, and not its stand-in.
        _ if matches!(event.source.as_str(), "project_settings" | "local_settings") => {
            return Answer::failure(output::BLOCKS, "Corral follows this file itself");
        }
        _ => {}
    }
    Answer::default()
}

fn take_in(agent: &Agent, event: &HookEvent) {
    agent.gate.update(&agent.session, |gate| {
        // The user switches the UI's mode with a key, and that counts where the policy allows the mode.
        if agent.cli.is_in_terminal() && !event.is_in_subagent {
            gate.follow_terminal(&agent.session.policy(), event.mode);
        }
        gate.note_hook_event(event);
    });
}

/// Decides a command that the text of a skill holds.
async fn decide_inline(agent: &Agent, input: &HookInput) -> Answer {
    take_in(agent, &input.event);
    let call = ToolCall { request: Value::Null, ..input.call() };
    await_users_hooks(agent, &call, SKILL_COMMAND_EVENT).await;
    // The CLI would run the command as it was written, whatever an approver has made of it.
    let written = call.input.clone();
    match agent.resolve_call(call).await {
        Ruling::Allow(allowed) if allowed == written => Answer::default(),
        Ruling::Allow(_) => Answer::failure(output::BLOCKS, "a skill's command cannot be changed, or get extra grants"),
        Ruling::Deny { message, .. } | Ruling::Ask { reason: message, .. } => Answer::failure(output::BLOCKS, &message),
    }
}

/// Decides a call of the terminal UI.
async fn decide(agent: &Agent, event: &HookEvent, mut call: ToolCall) -> Value {
    take_in(agent, event);
    call.has_own_prompt = true;
    await_users_hooks(agent, &call, "PreToolUse").await;
    let original_input = call.input.clone();
    let rewritten = agent.gate.hooks_of(&call.id, |hooks| {
        hooks.is_decided = true;
        hooks.rewritten.take()
    });
    if let Some(input) = rewritten {
        call.input = Value::clone(&input);
    }
    let if_changed = |input: Value| if input == original_input { None } else { Some(input) };
    let name = call.name.clone();
    match agent.resolve_call(call).await {
        Ruling::Allow(input) => hook_output(HookDecision::Allow, "", if_changed(input)),
        Ruling::Ask { mut reason, input } => {
            if !event.is_in_subagent && ui::answers::offer(agent, &name, &input).is_some() {
                reason += " Ctrl+Y allows it, and does not ask again in this project.";
            }
            hook_output(HookDecision::Ask, &reason, if_changed(input))
        }
        Ruling::Deny { message, .. } => hook_output(HookDecision::Deny, &message, None),
    }
}

/// The CLI runs the gate beside the user's hooks. It decides after them, so that it has the input that will run, and so
/// that the log has no `allow` for a call that they refuse.
async fn await_users_hooks(agent: &Agent, call: &ToolCall, event: &str) {
    let (_, cwd) = agent.gate.origin_of(&call.id);
    let mut expected_stubs = 0;
    let mut expected_inquiries = 0;
    // The CLI gives up on a hook that is put to the model without a word to us.
    let mut inquiry_time = Duration::ZERO;
    for (_, hook) in agent.hooks.published() {
        if hook.event != event {
            continue;
        }
        let is_due = usize::from(run::is_for(agent, &hook, call, &cwd) == Some(true));
        if hook.is_native() {
            expected_inquiries += is_due;
            inquiry_time = inquiry_time.max(hook.timeout());
        } else if !hook.handler.runs_in_background {
            expected_stubs += is_due;
        }
    }
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        let is_done = agent.gate.hooks_of(&call.id, |hooks| {
            let have_begun = hooks.begun >= expected_stubs && hooks.inquiries.len() >= expected_inquiries;
            let inquiries_are_over = hooks.inquiries.values().all(|has_ended| *has_ended) || waited > inquiry_time;
            let have_ended = hooks.ended == hooks.begun && inquiries_are_over;
            have_ended && (have_begun || waited > STARTING)
        });
        if is_done {
            return;
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
