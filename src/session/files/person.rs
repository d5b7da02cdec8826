//! Lets a person approve one change that the policy refuses.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::refusals;
use super::scene::{Refusal, Scene};
use crate::audit::{self, Event, FileChange, Outcome};
use crate::authority::Choice;
use crate::session::approvals::Question;

const QUESTION: &str = "SandboxFileWrite";
/// Nobody reads more than this before answering.
const LONGEST_SHOWN: usize = 32 << 10;

/// The protected file that a denied call of a file tool would write, if a person could see all that it writes.
pub fn approvable_write(call: &audit::Decision) -> Option<PathBuf> {
    let is_protected = call.verdict == Outcome::Deny && call.rule.as_deref() == Some("filesystem.protect");
    let path = Path::new(&call.cwd).join(call.tool_input.get("file_path")?.as_str()?);
    let is_approvable = is_protected
        && ["Write", "Edit"].contains(&call.tool_name.as_str())
        && !path.iter().any(|name| name == ".git")
        && call.tool_input.to_string().len() <= LONGEST_SHOWN;
    is_approvable.then_some(path)
}

/// Asks whether a protected file may get `content`, or be removed if there is none.
pub async fn approve_write(scene: Scene<'_>, refusal: Refusal, content: Option<&[u8]>) -> Result<(), Refusal> {
    let text = match content.map(str::from_utf8) {
        None => None,
        Some(Ok(text)) if text.len() <= LONGEST_SHOWN => Some(text),
        Some(_) => return Err(refusal),
    };
    if !scene.session.policy().lets_people_approve_writes() {
        return Err(refusal);
    }
    let file_path = refusal.path.to_string_lossy().into_owned();
    match text {
        Some(text) => approve(scene, "write", json!({"file_path": file_path, "content": text}), refusal).await,
        None => approve(scene, "remove", json!({"file_path": file_path, "remove": true}), refusal).await,
    }
}

/// An approval is recorded before it takes effect.
pub async fn approve(scene: Scene<'_>, operation: &str, input: Value, refusal: Refusal) -> Result<(), Refusal> {
    let Scene { session, role, caller, .. } = scene;
    let question = Question {
        tool_name: QUESTION.into(),
        input,
        reason: format!("{} {} asks for this. An approval is for this one change.", refusal.reason, caller.name),
        optional: true,
        is_protected_write: true,
        ..Question::default()
    };
    let answer = session.ask_approvers(&question).await;
    if answer.choice == Choice::Deny {
        return Err(if answer.decided_by == audit::Decider::Nobody {
            refusal
        } else {
            refusal.and("A person refused it.")
        });
    }
    let denial = refusals::event(&session.log, role, caller, operation, refusal.clone());
    let approval =
        FileChange { decision: Outcome::Allow, decided_by: answer.decided_by, approver: answer.approver, ..denial };
    session.record(&Event::File(approval)).map_err(|error| Refusal::failed(&refusal.path, "record the approval", error))
}
