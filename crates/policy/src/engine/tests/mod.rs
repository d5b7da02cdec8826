//! The engine's behaviour, in the workspace /ws of a user whose home is /home/u. Expectations are model-labelled.

mod commands;
mod evasion;
mod files;
mod judge;
mod judge_tasks;
mod properties;
mod tools;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::Verdict::{Allow, Ask, Deny};
use super::{Basis, Call, Decision, Engine, Facts, Verdict};
use crate::paths::normalize;
use crate::policy::{Mode, Policy};

const MODES: [Mode; 6] =
    [Mode::Default, Mode::AcceptEdits, Mode::Plan, Mode::DontAsk, Mode::Auto, Mode::BypassPermissions];

/// The symlinks of the imagined machine.
const LINKS: [(&str, &str); 4] =
    [("/ws/notes", "/ws/.env"), ("/ws/src/out", "/home/u/out"), ("/ws/hooks", "/ws/.git/hooks"), ("/ws/data", "/data")];

fn resolve(path: &Path) -> PathBuf {
    let path = normalize(path);
    let through = |(link, target)| Some(normalize(&Path::new(target).join(path.strip_prefix(link).ok()?)));
    LINKS.into_iter().find_map(through).unwrap_or(path)
}

/// An engine in one mode.
struct Gate {
    engine: Engine,
    mode: Mode,
}

/// `text` is a policy's, from within `[permissions]`.
fn gate(mode: Mode, text: &str) -> Gate {
    Gate { engine: Engine::new(Arc::new(Policy::example(&format!("[permissions]\n{text}")))), mode }
}

impl Gate {
    fn facts(&self) -> Facts<'static> {
        Facts { mode: self.mode, cwd: Path::new("/ws"), mcp_override: None, resolve: &resolve, read: &|_| None }
    }

    fn decide(&self, tool_name: &str, input: &Value) -> Decision {
        self.engine.decide(Call { tool_name, input, mcp_server: None }, self.facts())
    }

    #[track_caller]
    fn expect(&self, verdict: Verdict, tool_name: &str, input: &Value) -> &Self {
        let decision = self.decide(tool_name, input);
        assert_eq!(decision.verdict, verdict, "{tool_name} {input} in {:?}: {}", self.mode, decision.reason);
        self
    }

    /// Expects `verdict` for each value of one field of the input.
    #[track_caller]
    fn each(&self, verdict: Verdict, tool_name: &str, field: &str, values: &[&str]) -> &Self {
        let decisions = values.iter().map(|value| (value, self.decide(tool_name, &json!({ field: value }))));
        let wrong: Vec<_> = decisions.filter(|(_, decision)| decision.verdict != verdict).collect();
        assert!(wrong.is_empty(), "expected {verdict:?} for {tool_name} in {:?}: {wrong:#?}", self.mode);
        self
    }

    #[track_caller]
    fn runs(&self, verdict: Verdict, commands: &[&str]) -> &Self {
        self.each(verdict, "Bash", "command", commands)
    }

    #[track_caller]
    fn reads(&self, verdict: Verdict, paths: &[&str]) -> &Self {
        self.each(verdict, "Read", "file_path", paths)
    }

    #[track_caller]
    fn writes(&self, verdict: Verdict, paths: &[&str]) -> &Self {
        self.each(verdict, "Write", "file_path", paths)
    }

    #[track_caller]
    fn fetches(&self, verdict: Verdict, urls: &[&str]) -> &Self {
        self.each(verdict, "WebFetch", "url", urls)
    }
}
