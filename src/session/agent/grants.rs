//! Asks a person about a file of the host's that a file tool cannot reach, and lets one overrule the judge.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::super::Lifetime;
use super::super::approvals::{Answer, Question};
use super::super::grants::Overruled;
use super::super::hints;
use super::Agent;
use super::gate::ToolCall;
use crate::audit::{Decider, Event, NoticeKind, call_subject};
use crate::authority::Choice;
use crate::engine::{Basis, Decision, Verdict};
use crate::paths::resolve;
use crate::planner::setup::Finder;
use crate::policy::{Allowance, AllowanceKind, Approver, Mode};
use crate::printing::abridged;
use crate::rule::Access;

const QUESTION: &str = "SandboxFileAccess";

/// The file or directory of a file tool's call.
fn subject(agent: &Agent, call: &ToolCall) -> Option<(PathBuf, Access)> {
    let (field, access) = match call.name.as_str() {
        "Read" => ("file_path", Access::Read),
        "Glob" | "Grep" => ("path", Access::Read),
        "Write" | "Edit" => ("file_path", Access::Write),
        "NotebookEdit" => ("notebook_path", Access::Write),
        _ => return None,
    };
    let path = agent.gate.locate(&agent.session, call.input[field].as_str()?);
    (!path.starts_with(&agent.session.places().cwd)).then_some((path, access))
}

/// Returns what is still in the way of the call afterwards, if the engine cannot know that.
pub async fn offer(agent: &Agent, call: &ToolCall) -> Option<Decision> {
    let session = &agent.session;
    let policy = session.policy();
    let (path, access) = subject(agent, call).filter(|_| !policy.locked)?;
    let decision = agent.preview(&call.name, &call.input);
    if decision.verdict == Verdict::Deny && decision.basis != Basis::Sandbox {
        return None;
    }
    // A new file is made in its directory.
    let place = if access == Access::Write && !path.exists() { path.parent()? } else { &path };
    let obstacle = hints::unseen(&agent.gate.engine(session), &agent.enclosure, place, access)?;
    let real = resolve(place);
    let kind = if access == Access::Read { AllowanceKind::Read } else { AllowanceKind::Write };
    let allowance = Allowance::new(kind, real.display());
    let is_askable = (access == Access::Read || agent.gate.mode() != Mode::Plan)
        && (decision.verdict != Verdict::Deny || decision.rule == obstacle.rule)
        && !Finder::new(&policy, session.places(), "").is_credential(&real)
        && session.check_grant(&allowance).is_ok();
    if is_askable && ask(agent, call, &allowance, &real).await { None } else { Some(obstacle) }
}

async fn ask(agent: &Agent, call: &ToolCall, allowance: &Allowance, path: &Path) -> bool {
    let session = &agent.session;
    let question = Question {
        tool_name: QUESTION.into(),
        input: json!({"path": path.to_string_lossy(), "access": allowance.kind}),
        reason: format!("{} wants this, which the sandbox does not show. An approval is for this call.", call.name),
        optional: true,
        is_for_person: true,
        has_lifetimes: true,
        is_shown_whole: true,
        ..Question::default()
    };
    let answer = session.ask_approvers(&question).await;
    let lifetime = match answer.choice {
        Choice::Deny => return false,
        Choice::Allow => Lifetime::Call(call.id.clone()),
        Choice::AllowSession => Lifetime::Session,
        Choice::AllowProject => Lifetime::Project,
    };
    if let Err(error) = session.allow(allowance, lifetime, &answer.how()) {
        session.log.notice(NoticeKind::Policy, error.to_string());
        return false;
    }
    agent.gate.update(session, |gate| gate.approve_ahead(call, Answer { choice: Choice::Allow, ..answer }));
    true
}

impl Overruled for Agent {
    fn overrule(&self, id: Option<&str>) -> Result<String, String> {
        let session = &self.session;
        if !session.policy().permissions.approvers.value.contains(&Approver::Terminal) {
            return Err("permissions.approvers does not let its owner answer".into());
        }
        let call = self.gate.update(session, |gate| gate.take_judged_risky(id));
        let call = call.ok_or("the judge has denied no such call. A rule's denial cannot be overruled")?;
        let subject = abridged(&call_subject(&call.name, &call.input), 400);
        let message = format!("the judge's denial of {} is overruled once, by `corral allow`: {subject}", call.id);
        session.record(&Event::Notice { kind: NoticeKind::Grant, message }).map_err(|error| error.to_string())?;
        self.gate.update(session, |gate| gate.approve_ahead(&call, Answer::new(Choice::Allow, Decider::Terminal)));
        Ok(session.log.redactor.text(&subject))
    }
}
