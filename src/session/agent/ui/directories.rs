//! Makes `/add-dir` a grant. The UI looks for the directory before it says a word, so that is shown as the user types.

use std::convert::Infallible;
use std::path::Path;

use super::super::super::Lifetime;
use super::super::super::terminal::Terminal;
use super::super::Agent;
use crate::audit::NoticeKind;
use crate::paths::resolve;
use crate::policy::{Allowance, AllowanceKind};

const COMMAND: &str = "/add-dir";

pub async fn follow_typing(agent: &Agent, terminal: &Terminal) -> Infallible {
    if let Some(mut lines) = terminal.presses().map(|presses| presses.entered_lines()) {
        // Without a path, the command asks for one.
        let mut asks_for_path = false;
        while let Some((line, _held)) = lines.recv().await {
            let (first, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
            // A tab or Enter completes its name.
            let is_command = first.len() >= "/add".len() && COMMAND.starts_with(first);
            if is_command && !rest.is_empty() {
                show(agent, rest.trim());
            } else if asks_for_path && !is_command {
                show(agent, line.trim());
            }
            asks_for_path = is_command && rest.is_empty();
        }
    }
    std::future::pending().await
}

/// The user may still say no, so it can only be read, and not for long.
fn show(agent: &Agent, typed: &str) {
    let places = agent.session.places();
    let typed = Path::new(typed);
    let path = typed.strip_prefix("~").map_or_else(|_| places.cwd.join(typed), |below| places.home.join(below));
    if path.is_dir() && !resolve(&path).starts_with(&places.cwd) {
        grant(agent, AllowanceKind::Read, &crate::paths::normalize(&path), Lifetime::Call(COMMAND.into()));
    }
}

/// Any call ends what was shown for the UI's question.
pub fn end_showing(agent: &Agent) {
    agent.session.end_grants_of_call(COMMAND);
}

/// The UI has added a directory.
pub fn note_added(agent: &Agent, directory: &Path) {
    if agent.ui.on_key_press().is_ok() && directory.is_absolute() {
        grant(agent, AllowanceKind::Directory, directory, Lifetime::Session);
    }
}

fn grant(agent: &Agent, kind: AllowanceKind, path: &Path, lifetime: Lifetime) {
    if let Err(error) = agent.session.allow(&Allowance::new(kind, path.display()), lifetime, "by /add-dir") {
        agent.session.log.notice(NoticeKind::Policy, error.to_string());
    }
}
