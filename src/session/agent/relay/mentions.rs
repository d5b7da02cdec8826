//! The CLI would send the model any file that a prompt names with `@`, so each is decided as a `Read`.

use std::path::Path;

use crate::audit::NoticeKind;
use crate::claude::frames;
use crate::engine::Verdict;
use crate::rule::agent_paths::{is_js_space, screenshot_twin};
use crate::session::agent::Agent;
use crate::session::agent::gate::{Ruling, ToolCall};

/// A prompt with more mentions than this has none expanded.
const MOST_MENTIONS: usize = 256;
const PATH_MAX: usize = libc::PATH_MAX as usize;

pub async fn may_expand(agent: &Agent, prompt: &str) -> bool {
    let Err(cause) = check(agent, prompt).await else { return true };
    let message = format!("the `@` mentions in a prompt were not expanded, because {cause}");
    agent.session.log.notice(NoticeKind::Policy, message);
    false
}

async fn check(agent: &Agent, prompt: &str) -> Result<(), String> {
    let Some(mentions) = frames::mentions(prompt, MOST_MENTIONS) else {
        return Err(format!("there are more than {MOST_MENTIONS}. Name fewer files"));
    };
    let exists = |path: &Path| path.as_os_str().len() < PATH_MAX && (agent.cli.sandbox.exists(path) || path.exists());
    let mut all_are_allowed = true;
    for name in mentions {
        let path = agent.gate.locate(&agent.session, name);
        // The CLI may or may not trim it once more, so there is no telling which file it means.
        if path.to_string_lossy().ends_with(is_js_space) {
            all_are_allowed = false;
        }
        if exists(&path) || screenshot_twin(&path).is_some_and(|twin| exists(&twin)) {
            let call = ToolCall::read("prompt", &path);
            let needs_person = agent.preview(&call.name, &call.input).verdict == Verdict::Ask;
            if needs_person || !matches!(agent.resolve_call(call).await, Ruling::Allow(_)) {
                all_are_allowed = false;
            }
        }
    }
    if all_are_allowed { Ok(()) } else { Err("the policy does not simply allow reading each file".into()) }
}
