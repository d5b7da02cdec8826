//! What the gate remembers between calls: modes, approvals, and what the CLI has said about each call. It does no I/O.

mod approvals;
mod calls;
mod modes;
mod terminal;
mod verdicts;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use self::approvals::ApprovedMcpCall;
pub use self::approvals::Granted;
pub use self::calls::{AnnouncedCall, HookProgress};
pub use self::verdicts::Judged;
use super::engines::Engines;
use super::recent::Recent;
use crate::audit::{self, Event};
use crate::claude::protocol::{Denial, ToolCall};
use crate::engine::Engine;
use crate::planner::AGENT_STATE;
use crate::policy::{McpMode, Mode, Policy};
use crate::proxy::HostDecision;
use crate::rule::Host;
use crate::session::approvals::Answer;

/// How many calls may be between their approval and their start. Older approvals lapse.
const MOST_PENDING: usize = 256;
const MOST_PROMPTS: usize = 20;

/// Where a call would run: a file tool in the CLI's sandbox, and a command in the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SandboxKind {
    Cli,
    Commands,
}

/// All that the gate sees of the session and the machine.
pub struct Context<'a> {
    /// The policy in force now.
    pub policy: Arc<Policy>,
    /// Resolves the symlinks in a path, as a sandbox shows them.
    pub resolve: &'a dyn Fn(SandboxKind, &Path) -> PathBuf,
    /// Reads a script of the workspace for the judge.
    pub read: &'a dyn Fn(&Path) -> Option<String>,
    /// Gives hexadecimal digits that nobody can guess.
    pub random_id: &'a dyn Fn() -> Option<String>,
}

/// What the session must do about a change of the gate's state.
pub enum Effect {
    Log(Box<Event>),
    /// Log this about the policy, and tell the person.
    Notice(String),
    /// Whether every question is a denial.
    SetSilent(bool),
    SetLatestCall(String),
    /// Keep these allow rules for the project.
    RememberRules(Vec<String>),
    AllowHost {
        host: Host,
        port: u16,
        consent: HostDecision,
    },
}

pub struct GateState {
    engines: Engines,
    mode: Mode,
    /// The mode to go back to when a plan is approved.
    before_plan: Mode,
    agent_modes: Vec<(String, Mode)>,
    /// `--permission-prompts=none`
    unattended: bool,
    mcp_modes: HashMap<String, McpMode>,
    announced: Recent<(String, AnnouncedCall), { 8 * MOST_PENDING }>,
    /// Where the agent's latest call was made.
    cwd: PathBuf,
    /// The conversation's transcript, as the CLI's latest event named it.
    transcript: PathBuf,
    /// The CLI's state, below which that is.
    state_dir: PathBuf,
    /// What a person has allowed for the rest of the session: each tool, with its subject.
    session_approvals: Vec<(String, Value)>,
    /// The calls that the judge has denied, and those that a person has approved before they are made.
    judged_risky: Recent<ToolCall, 16>,
    approved_ahead: Recent<((String, Value), Answer), 16>,
    mcp_calls: Recent<ApprovedMcpCall, MOST_PENDING>,
    /// Those that have reached their server, each with its id there.
    sent_mcp_calls: Recent<(Value, ApprovedMcpCall), 16>,
    /// Approved commands with extra grants, each with its mark.
    commands: Recent<(String, Granted), MOST_PENDING>,
    /// The records of the calls that the terminal UI has been told to go on with, each with the input that it got.
    terminal_calls: Recent<(audit::Decision, Value), MOST_PENDING>,
    /// The user's latest prompts, for the classifier.
    prompts: Recent<String, MOST_PROMPTS>,
    /// The judge's denials: in a row, and since a person was last asked.
    refusals_in_a_row: u32,
    refusals_in_all: u32,
    /// The denials that the next result must list.
    denials: Recent<Denial, MOST_PENDING>,
    effects: Vec<Effect>,
}

impl GateState {
    pub fn new(policy: Arc<Policy>, agent_modes: Vec<(String, Mode)>, unattended: bool) -> Self {
        let mode = policy.permissions.mode.value;
        Self {
            mode,
            before_plan: if mode == Mode::Plan { Mode::Default } else { mode },
            agent_modes,
            unattended,
            mcp_modes: HashMap::new(),
            announced: Recent::default(),
            cwd: policy.anchors.workspace.clone(),
            transcript: PathBuf::new(),
            state_dir: policy.anchors.home.join(AGENT_STATE),
            session_approvals: Vec::new(),
            judged_risky: Recent::default(),
            approved_ahead: Recent::default(),
            mcp_calls: Recent::default(),
            sent_mcp_calls: Recent::default(),
            commands: Recent::default(),
            terminal_calls: Recent::default(),
            prompts: Recent::default(),
            refusals_in_a_row: 0,
            refusals_in_all: 0,
            denials: Recent::default(),
            effects: Vec::new(),
            engines: Engines::new(policy),
        }
    }

    /// What the session must do, in this order, before it acts on anything else that the gate has returned.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn add_effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    fn log(&mut self, event: Event) {
        self.add_effect(Effect::Log(event.into()));
    }

    /// The engine for `policy`. A new policy ends the approvals for the session, and a mode that it does not allow.
    pub fn engine(&mut self, policy: &Arc<Policy>) -> Rc<Engine> {
        if !Arc::ptr_eq(&self.engines.policy, policy) {
            self.engines = Engines::new(policy.clone());
            self.session_approvals.clear();
            if !policy.permissions.allowed_modes.value.contains(&self.mode) {
                let own = policy.permissions.mode.value;
                self.enter_mode(if own.is_within(self.mode) { own } else { Mode::Plan });
            }
        }
        self.engines.engine.clone()
    }
}
