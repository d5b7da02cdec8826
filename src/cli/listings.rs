//! The daemon's sessions and questions, as `ps`, `approvals`, `watch` and `notify` show them.

use serde_json::Value;

use super::table;
use crate::audit::call_subject;
use crate::daemon::rows::{ApprovalRow, SessionRow};
use crate::printing::{abridged, printable};

pub fn session_table<'a>(sessions: impl Iterator<Item = &'a SessionRow>) -> String {
    let cells = |session: &SessionRow| {
        [
            session.id.chars().take(8).collect(),
            session.user.clone(),
            session.exit_status.map_or_else(|| session.state.clone(), |status| format!("ended ({status})")),
            abridged(&session.policy, 24),
            if session.is_agent() { session.mode.clone() } else { "-".into() },
            session.denied.to_string(),
            if session.cost_usd > 0.0 { format!("${:.2}", session.cost_usd) } else { "-".into() },
            abridged(&session.workspace, 40),
            if session.is_agent() { "claude".into() } else { abridged(&session.command, 40) },
        ]
    };
    table(["ID", "USER", "STATE", "POLICY", "MODE", "DENIED", "COST", "WORKSPACE", "COMMAND"], sessions.map(cells))
}

pub fn approval_table<'a>(approvals: impl Iterator<Item = &'a ApprovalRow>) -> String {
    let cells = |approval: &ApprovalRow| {
        [
            approval.id.clone(),
            approval.session.chars().take(8).collect(),
            approval.user.clone(),
            format!("{}s", approval.seconds_left),
            call_subject(&approval.tool_name, &approval.tool_input),
            approval.reason.clone(),
        ]
    };
    table(["ID", "SESSION", "USER", "LEFT", "WHAT", "WHY"], approvals.map(cells))
}

/// The answers that the daemon would take from this user.
pub fn choices(approval: &ApprovalRow) -> &'static [&'static str] {
    match (approval.needs_other, approval.uid == rustix::process::geteuid().as_raw()) {
        (false, _) => &["allow", "allow-session", "deny"],
        (true, false) => &["allow", "deny"],
        (true, true) => &["deny"],
    }
}

/// Everything that a question would allow, a field to a line, safe for a terminal.
pub fn question_lines(approval: &ApprovalRow) -> Vec<String> {
    let unquoted = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match &approval.tool_input {
        Value::Object(input) => {
            input.iter().map(|(name, value)| printable(&format!("{name}: {}", unquoted(value)))).collect()
        }
        whole => vec![printable(&unquoted(whole))],
    }
}
