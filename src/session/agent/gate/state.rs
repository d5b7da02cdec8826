//! What the gate remembers between calls: modes, approvals, and what the CLI has said about each call. It does no I/O.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::engines::Engines;
use super::recent::Recent;
use crate::audit::{self, Decider, Event, Outcome};
use crate::claude::protocol::{Denial, HookDecision, HookEvent, ToolCall};
use crate::engine::{Basis, Call, Decision, Engine, Facts, Verdict};
use crate::planner::AGENT_STATE;
use crate::policy::{McpMode, Mode, Policy, word};
use crate::printing::abridged;
use crate::proxy::HostDecision;
use crate::rule::agent_paths::as_agent_reads;
use crate::rule::{Host, Tool, mangled};
use crate::session::agent::cli::mode_for_cli;
use crate::wire::json::weight;

/// How many calls may be between their approval and their start. Older approvals lapse.
const MOST_PENDING: usize = 256;
const MOST_PROMPTS: usize = 20;
/// Marks a command that has extra grants. It follows the command as a comment, with a number that works once.
const GRANT_MARK: &str = "corral-grant-";
/// After this many of the judge's denials in a row, or in all, the next one is put to a person.
const REFUSALS_IN_A_ROW: u32 = 3;
const REFUSALS_IN_ALL: u32 = 20;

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
    AllowHost {
        host: Host,
        port: u16,
        consent: HostDecision,
    },
}

/// The state of one call's `PreToolUse` hooks.
#[derive(Clone, Debug, Default)]
pub struct HookProgress {
    pub begun: usize,
    pub ended: usize,
    /// The version of the managed settings whose hooks the CLI has run for it.
    pub version: usize,
    /// Why one of them has refused it. That is in the log.
    pub refusal: Option<String>,
    /// The input that one of them gave in its place.
    pub rewritten: Option<Rc<Value>>,
    /// The gate has stopped waiting for them.
    pub is_decided: bool,
}

/// What the CLI's hooks have said about a call.
#[derive(Clone, Debug, Default)]
pub struct AnnouncedCall {
    cwd: Option<PathBuf>,
    agent_type: String,
    /// The strictest answer of the client's own `PreToolUse` hooks.
    pub hook_decision: Option<HookDecision>,
    /// The CLI has asked the gate.
    was_asked: bool,
    pub hooks: HookProgress,
}

/// An approved command that runs in a sandbox of its own.
#[derive(Clone, Debug)]
pub struct Granted {
    pub table: String,
    pub words: Vec<String>,
}

/// An approved MCP call that has not reached its gateway.
struct ApprovedMcpCall {
    /// Empty if the CLI did not name it.
    server: String,
    tool: String,
    input: Value,
}

/// The engine's decision, with the facts that it rested on.
pub struct Judged {
    pub decision: Decision,
    /// The session's owner may not allow the call.
    pub needs_other: bool,
    /// A denial, until something allows the call.
    pub record: audit::Decision,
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
    mcp_calls: Recent<ApprovedMcpCall, MOST_PENDING>,
    /// Approved commands with extra grants, each with its mark.
    commands: Recent<(String, Granted), MOST_PENDING>,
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
            mcp_calls: Recent::default(),
            commands: Recent::default(),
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

    pub(super) fn add_effect(&mut self, effect: Effect) {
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

/// Modes.
impl GateState {
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Whether every question is a denial.
    pub fn is_silent(&self) -> bool {
        self.unattended || self.mode == Mode::DontAsk
    }

    /// Switches to a mode that the policy allows.
    pub fn set_mode(&mut self, policy: &Policy, mode: Mode) -> Result<(), String> {
        let permissions = &policy.permissions;
        if mode == Mode::BypassPermissions && !permissions.allow_bypass.value {
            return Err("the mode bypassPermissions needs `allowDangerouslySkipPermissions` at launch, and a policy that permits it".into());
        }
        if !permissions.allowed_modes.value.contains(&mode) {
            return Err(format!(
                "the policy does not allow the mode {} (permissions.allowed_modes, {})",
                word(&mode),
                permissions.allowed_modes.origin
            ));
        }
        self.enter_mode(mode);
        Ok(())
    }

    pub(super) fn enter_mode(&mut self, mode: Mode) {
        let before = std::mem::replace(&mut self.mode, mode);
        self.add_effect(Effect::SetSilent(self.is_silent()));
        if before != mode {
            self.before_plan = if mode == Mode::Plan { before } else { mode };
            self.log(Event::ModeChange { mode: word(&mode), mcp_server: None });
        }
    }

    pub(super) fn mode_after_plan(&self, policy: &Policy) -> Option<Mode> {
        let allowed = &policy.permissions.allowed_modes.value;
        let candidates = [self.before_plan, Mode::Default, Mode::DontAsk];
        candidates.into_iter().find(|mode| *mode != Mode::Plan && allowed.contains(mode))
    }

    /// Follows the mode that the terminal UI shows. It has no word for `auto`, `dontAsk` or bypass, and shows `default`.
    pub fn follow_terminal(&mut self, policy: &Policy, shown: Mode) {
        if mode_for_cli(self.mode, true) != shown {
            let own = policy.permissions.mode.value;
            let meant = if mode_for_cli(own, true) == shown { own } else { shown };
            // A looser mode that the policy does not allow changes nothing, whatever the UI says.
            if self.set_mode(policy, meant).is_err() && meant.is_within(self.mode) {
                self.enter_mode(meant);
            }
        }
    }

    pub fn set_mcp_mode(&mut self, server: &str, mode: Option<McpMode>) {
        match mode {
            Some(mode) => self.mcp_modes.insert(server.to_owned(), mode),
            None => self.mcp_modes.remove(server),
        };
        let mode = mode.as_ref().map_or("cleared".into(), word);
        self.log(Event::ModeChange { mode, mcp_server: Some(server.to_owned()) });
    }

    /// An agent's definition can only make the mode stricter.
    fn mode_of_agent(&self, agent_type: &str) -> Mode {
        match self.agent_modes.iter().find(|(name, _)| name == agent_type) {
            Some((_, own @ (Mode::Plan | Mode::DontAsk))) if own.is_within(self.mode) => *own,
            _ => self.mode,
        }
    }

    fn mcp_mode_of(&self, call: &ToolCall) -> Option<McpMode> {
        if let Some(server) = &call.mcp_server {
            return self.mcp_modes.get(server).copied();
        }
        let is_its_server = |server: &str| call.name.starts_with(&format!("mcp__{}__", mangled(server)));
        self.mcp_modes.iter().find(|(server, _)| is_its_server(server)).map(|(_, mode)| *mode)
    }
}

/// What the CLI and the client have said.
impl GateState {
    pub fn update_call<T>(&mut self, id: &str, act: impl FnOnce(&mut AnnouncedCall) -> T) -> T {
        let mut call = self.announced.take(|(known, _)| known == id).map(|(_, call)| call).unwrap_or_default();
        let outcome = act(&mut call);
        let bytes = id.len()
            + call.agent_type.len()
            + call.cwd.as_ref().map_or(0, |cwd| cwd.as_os_str().len())
            + call.hooks.rewritten.as_deref().map_or(0, weight);
        self.announced.push((id.to_owned(), call), bytes);
        outcome
    }

    pub(super) fn announced(&mut self, id: &str) -> AnnouncedCall {
        self.update_call(id, |call| call.clone())
    }

    /// Takes note of a hook's event about a call, which has facts that the permission request lacks.
    pub fn note_hook_event(&mut self, event: &HookEvent) {
        if !event.is_in_subagent
            && let Some(cwd) = &event.cwd
        {
            self.cwd.clone_from(cwd);
            self.transcript.clone_from(&event.transcript);
        }
        self.update_call(&event.tool_use_id, |call| {
            call.cwd.clone_from(&event.cwd);
            call.agent_type.clone_from(&event.agent_type);
        });
    }

    /// Takes note of what a client's `PreToolUse` hook answered. Of several answers, the strictest counts.
    pub fn note_hook_decision(&mut self, id: &str, decision: Option<HookDecision>) {
        self.update_call(id, |call| call.hook_decision = call.hook_decision.max(decision));
    }

    pub fn mark_asked(&mut self, id: &str) {
        self.update_call(id, |call| call.was_asked = true);
    }

    pub fn was_asked(&mut self, id: &str) -> bool {
        self.update_call(id, |call| call.was_asked)
    }

    /// The type of the agent that made a call, and the directory that it was made in.
    pub fn origin_of(&mut self, id: &str) -> (String, PathBuf) {
        let call = self.announced(id);
        (call.agent_type, call.cwd.unwrap_or_else(|| self.cwd.clone()))
    }

    /// The conversation's transcript, below the CLI's state.
    pub fn transcript(&self) -> Option<PathBuf> {
        self.transcript.strip_prefix(&self.state_dir).ok().map(Into::into)
    }

    /// The file that the CLI would take `name` for.
    pub fn locate(&self, name: &str, home: &Path) -> PathBuf {
        as_agent_reads(name, &self.cwd, home)
    }

    pub fn note_prompt(&mut self, prompt: &str) {
        self.prompts.push(abridged(prompt, 4000), 0);
    }

    pub(super) fn prompts(&self) -> Vec<String> {
        self.prompts.iter().cloned().collect()
    }
}

/// The engine's verdicts, and denials.
impl GateState {
    pub(super) fn judge(&mut self, context: &Context<'_>, call: &ToolCall, announced: &AnnouncedCall) -> Judged {
        self.engine(&context.policy);
        let sandbox = if call.has_command() { SandboxKind::Commands } else { SandboxKind::Cli };
        let looked_up = RefCell::new(BTreeMap::<PathBuf, PathBuf>::new());
        let resolve = |path: &Path| {
            looked_up.borrow_mut().entry(path.to_owned()).or_insert_with(|| (context.resolve)(sandbox, path)).clone()
        };
        let cwd = announced.cwd.as_ref().unwrap_or(&self.cwd);
        let mcp_override = self.mcp_mode_of(call);
        let facts = Facts { mode: self.mode_of_agent(&announced.agent_type), cwd, mcp_override, resolve: &resolve };
        let engines_call = Call { tool_name: &call.name, input: &call.input, mcp_server: call.mcp_server.as_deref() };
        let (mut decision, mode) = self.engines.decide(engines_call, facts);
        let verdict = decision.verdict.into();
        let needs_other =
            decision.verdict != Verdict::Allow && self.engines.second_person.is_needed(engines_call, facts);
        if call.name == "ExitPlanMode" && mode == Mode::Plan && self.mode_after_plan(&context.policy).is_none() {
            decision = Decision {
                verdict: Verdict::Deny,
                basis: Basis::Rule,
                reason: "The policy allows no other mode than plan. Give the plan as your answer.".into(),
                rule: Some("permissions.allowed_modes".into()),
                source: None,
            };
        }
        let mut resolved_paths = BTreeMap::new();
        for (path, real) in looked_up.take() {
            if path != real {
                resolved_paths.insert(path.display().to_string(), real.display().to_string());
            }
        }
        let record = audit::Decision {
            tool_name: call.name.clone(),
            tool_use_id: call.id.clone(),
            tool_input: call.input.clone(),
            decision: Outcome::Deny,
            verdict,
            decided_by: Decider::Policy,
            approver: None,
            reason: decision.reason.clone(),
            rule: decision.rule.clone(),
            source: decision.source.clone(),
            mode: word(&mode),
            agent_id: call.agent_id.clone(),
            mcp_server: call.mcp_server.clone(),
            mcp_mode: mcp_override.as_ref().map(word),
            cwd: cwd.display().to_string(),
            resolved_paths,
        };
        Judged { decision, needs_other, record }
    }

    /// What the engine says of a call that is not being made.
    pub fn preview(&mut self, context: &Context<'_>, call: &ToolCall) -> Decision {
        self.judge(context, call, &AnnouncedCall::default()).decision
    }

    /// What the engine says of a call in `plan`, where nothing is allowed that writes.
    pub fn verdict_in_plan(
        &mut self,
        policy: &Arc<Policy>,
        call: &ToolCall,
        resolve: &dyn Fn(&Path) -> PathBuf,
    ) -> Verdict {
        let engine = self.engine(policy);
        let facts = Facts { mode: Mode::Plan, cwd: &self.cwd, mcp_override: None, resolve };
        engine.decide(Call { tool_name: &call.name, input: &call.input, mcp_server: None }, facts).verdict
    }

    pub(super) fn log_denial(&mut self, record: audit::Decision) {
        let bytes = record.tool_name.len() + record.tool_use_id.len() + weight(&record.tool_input);
        let denial = Denial {
            tool_name: record.tool_name.clone(),
            tool_use_id: record.tool_use_id.clone(),
            tool_input: record.tool_input.clone(),
        };
        self.denials.push(denial, bytes);
        self.log(Event::Decision(record.into()));
    }

    /// Logs a call that the CLI refused by itself, if the policy or the client's hook is why.
    pub fn log_unasked(&mut self, context: &Context<'_>, call: &ToolCall, error: &str) {
        let announced = self.announced(&call.id);
        if announced.hooks.refusal.is_some() {
            return;
        }
        let Judged { decision, mut record, .. } = self.judge(context, call, &announced);
        let client_denies = announced.hook_decision == Some(HookDecision::Deny);
        let policy_denies = decision.verdict == Verdict::Deny;
        if client_denies || (!policy_denies && error.contains("PreToolUse")) {
            record.decided_by = if client_denies { Decider::Client } else { Decider::Agent };
            record.reason = error.to_owned();
            record.rule = None;
            record.source = None;
        } else if !policy_denies {
            return;
        }
        self.log_denial(record);
    }

    /// Logs that a hook has refused a call. `rule` names the hook, and `source` its file and line.
    pub fn log_hook_refusal(
        &mut self,
        context: &Context<'_>,
        call: &ToolCall,
        reason: &str,
        rule: String,
        source: String,
    ) {
        let announced = self.announced(&call.id);
        self.update_call(&call.id, |call| call.hooks.refusal = Some(reason.to_owned()));
        let record = self.judge(context, call, &announced).record;
        self.log_denial(audit::Decision {
            decided_by: Decider::Agent,
            reason: reason.to_owned(),
            rule: Some(rule),
            source: Some(source),
            ..record
        });
    }

    /// The denials since the last result.
    pub fn take_denials(&mut self) -> Vec<Denial> {
        let mut denials: Vec<_> = std::mem::take(&mut self.denials).iter().cloned().collect();
        // Several hooks may have refused one call.
        denials.dedup();
        denials
    }

    /// Counts a denial by the judge. Returns whether it is time to put one to a person.
    pub(super) fn count_refusal(&mut self) -> bool {
        self.refusals_in_a_row += 1;
        self.refusals_in_all += 1;
        let is_due = self.refusals_in_a_row >= REFUSALS_IN_A_ROW || self.refusals_in_all >= REFUSALS_IN_ALL;
        if is_due {
            self.refusals_in_a_row = 0;
            self.refusals_in_all = 0;
        }
        is_due
    }

    pub(super) fn end_run_of_refusals(&mut self) {
        self.refusals_in_a_row = 0;
    }
}

/// Approvals that count later.
impl GateState {
    pub(super) fn approve_for_session(&mut self, call: &ToolCall) {
        self.session_approvals.push(tool_and_subject(call));
    }

    pub(super) fn is_approved_for_session(&self, call: &ToolCall) -> bool {
        self.session_approvals.contains(&tool_and_subject(call))
    }

    pub(super) fn approve_mcp_call(&mut self, call: &ToolCall) {
        let server = call.mcp_server.clone().unwrap_or_default();
        let bytes = server.len() + weight(&call.input);
        self.mcp_calls.push(ApprovedMcpCall { server, tool: call.name.clone(), input: call.input.clone() }, bytes);
    }

    /// Uses up the approval of an MCP call. Returns whether there was one.
    pub fn redeem_call(&mut self, server: &str, tool: &str, input: &Value) -> bool {
        let fits = |call: &ApprovedMcpCall| {
            (call.server.is_empty() || call.server == server) && call.tool == tool && call.input == *input
        };
        self.mcp_calls.take(fits).is_some()
    }

    /// Returns the command's text, marked so that [`Self::redeem_command`] knows it again.
    pub(super) fn grant_command(&mut self, text: &str, granted: Granted, random_id: &str) -> String {
        let mark = format!("{GRANT_MARK}{random_id}");
        let marked = format!("{text} # {mark}");
        self.commands.push((mark, granted), text.len());
        marked
    }

    /// The grants of the command that the CLI's `script` runs. The CLI puts that last, so a mark anywhere else in the
    /// script came from somewhere else.
    pub fn redeem_command(&mut self, script: &str) -> Option<Granted> {
        let (before, _) = script.rsplit_once(" && pwd -P")?;
        let command = before.trim_end_matches(" < /dev/null").trim_end_matches(['\'', '"']);
        self.commands.take(|(mark, _)| command.ends_with(mark)).map(|(_, granted)| granted)
    }

    /// A mark is good only for the call that it was made for. That call may have been declined in the terminal, where
    /// the gate does not hear of it, so a new call that shows a mark ends it.
    pub(super) fn revoke_marks_in(&mut self, command: &str) {
        if self.commands.iter().next().is_none() {
            return;
        }
        // A shell may drop quotes and line breaks from the middle of a word.
        let digits = |text: &str| text.chars().filter(char::is_ascii_hexdigit).collect::<String>();
        let shown = digits(command);
        while self.commands.take(|(mark, _)| shown.contains(&digits(mark.trim_start_matches(GRANT_MARK)))).is_some() {}
    }
}

/// What makes a later call the same as one that was allowed for the session: its tool, and its command, path or URL.
fn tool_and_subject(call: &ToolCall) -> (String, Value) {
    let subject = Tool::named(&call.name).map(|tool| call.input.get(tool.subject).unwrap_or(&call.input));
    (call.name.clone(), subject.cloned().unwrap_or_default())
}
