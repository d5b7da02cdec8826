//! The offline judge of `auto`: tells routine work from risky work by its effect.
//!
//! What it knows is in `tables/`. It stops an agent's mistakes and plain overreach; against a disguise, the sandbox holds.

mod budget;
mod exceptions;
mod files;
mod grants;
mod inline;
mod invocation;
mod makefile;
mod mcp;
mod pattern;
mod preview;
mod rows;
mod runners;
mod script;
mod tables;
mod tasks;
mod terms;
mod verbs;
mod web;

use std::fmt::Display;
use std::path::Path;

use serde_json::Value;
use url::Url;

use super::decision::quoted;
use super::{Basis, Decision, Facts, Verdict};
use crate::policy::Policy;
use crate::shell::{Access, Script};
use budget::Budget;
use invocation::Setting;
use tables::{Risk, TABLES};

/// How many scripts, runners and pieces of inline code may be inside one another.
const DEEPEST: usize = 5;

/// A call that no deny or ask rule matched and that the sandbox would let through.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// Shell text that is within the limits, though it may have a gap. `approved[i]` says that an allow rule approves
    /// `script.commands[i]` and its files, so that it needs no judgement of its own.
    Script {
        script: &'a Script,
        approved: &'a [bool],
    },
    /// A file tool reads outside the working directories. The path is absolute and may hold wildcards.
    Read(&'a Path),
    /// A file tool writes outside the working directories.
    Write(&'a Path),
    Fetch(&'a Url),
    /// `tool` is the name without `mcp__SERVER__`.
    Mcp {
        tool: &'a str,
        input: &'a Value,
    },
}

/// What the judge makes of a call. Each text is a sentence or two that the model can act on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    Routine,
    /// Put to the policy's classifier, or else to a person.
    Uncertain(String),
    Risky(String),
}

impl Judgement {
    /// `risk`, if there is one, as it applies to `subject`.
    fn of(risk: Option<Risk>, subject: impl Display) -> Self {
        let Some(risk) = risk else { return Self::Routine };
        let reason = format!("{} {}", quoted(subject), TABLES.reasons.get(&risk).map_or("", String::as_str));
        if risk.is_certain() { Self::Risky(reason) } else { Self::Uncertain(reason) }
    }

    /// The graver of the two and, among equals, the first.
    fn and(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Routine, _) | (Self::Uncertain(_), Self::Risky(_)) => other,
            _ => self,
        }
    }

    fn gravest(all: impl IntoIterator<Item = Self>) -> Self {
        let mut gravest = Self::Routine;
        for next in all {
            gravest = gravest.and(next);
            if matches!(gravest, Self::Risky(_)) {
                break;
            }
        }
        gravest
    }
}

impl From<Judgement> for Decision {
    fn from(judgement: Judgement) -> Self {
        match judgement {
            Judgement::Routine => Self::new(Verdict::Allow, Basis::Judge, "Mode auto found this routine."),
            Judgement::Uncertain(reason) => Self::new(Verdict::Ask, Basis::Uncertain, reason),
            Judgement::Risky(reason) => Self::new(Verdict::Deny, Basis::Judge, reason),
        }
    }
}

/// Where the text being judged is written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Call,
    /// A file of the workspace, or words that may be no command at all.
    Task,
    /// The same, for a task whose name says that it runs tests.
    TestTask,
}

#[derive(Clone, Copy)]
struct Judge<'a> {
    policy: &'a Policy,
    facts: Facts<'a>,
    budget: &'a Budget,
    source: Source,
    /// What the scripts around this text have set.
    setting: Setting,
    /// How many scripts are around it.
    depth: usize,
    /// Whether it is looking at shell text that it found inside other code, in which case it looks for no more.
    is_nested: bool,
}

impl Judge<'_> {
    fn deeper(self) -> Option<Self> {
        (self.depth < DEEPEST && !self.budget.is_spent()).then_some(Self { depth: self.depth + 1, ..self })
    }

    /// In a file, only lasting harm counts, and a change to the host's data that no test makes. The rest is the project's
    /// own way of working, and is left to the sandbox.
    fn counts(self, risk: Risk) -> bool {
        self.source == Source::Call || risk.is_lasting() || (risk == Risk::HostData && self.source == Source::Task)
    }

    fn judgement(self, risk: Option<Risk>, subject: impl Display) -> Judgement {
        Judgement::of(risk.filter(|risk| self.counts(*risk)), subject)
    }
}

/// Judges one call.
pub fn judge(subject: Subject<'_>, policy: &Policy, facts: Facts<'_>) -> Judgement {
    let budget = &Budget::default();
    let judge =
        Judge { policy, facts, budget, source: Source::Call, setting: Setting::default(), depth: 0, is_nested: false };
    match subject {
        Subject::Script { script, approved } => judge.script(script, approved),
        Subject::Read(path) => Judgement::of(judge.path_risk(Access::Read, path), path.display()),
        Subject::Write(path) => Judgement::of(judge.path_risk(Access::Write, path), path.display()),
        Subject::Fetch(url) => Judgement::of(web::url_risk(url), url),
        Subject::Mcp { tool, input } => Judgement::of(judge.mcp_risk(tool, input), tool),
    }
}
