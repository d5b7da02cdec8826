//! What the gate remembers between calls: modes, approvals, and what the CLI has said about each call.

mod decide;
mod hooked;
mod recent;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

pub use self::decide::{Ruling, ToolCall};
pub use self::hooked::HookProgress;
use self::recent::Recent;
use super::super::{Session, random_id};
use super::cli::mode_for_cli;
use super::options::ClientOptions;
use crate::audit::Event;
use crate::claude::frames::text;
use crate::engine::{Decision, Engine, SecondPerson};
use crate::planner::AGENT_STATE;
use crate::policy::{McpMode, Mode, Policy, word};
use crate::printing::abridged;

/// How many calls may be between their approval and their start. Older approvals lapse.
const MOST_PENDING: usize = 256;
const MOST_PROMPTS: usize = 20;
/// Marks a command that has extra grants. It follows the command as a comment, with a number that works once.
const GRANT_MARK: &str = "corral-grant-";

/// What the CLI's hooks have said about a call.
#[derive(Clone, Debug, Default)]
struct AnnouncedCall {
    cwd: Option<PathBuf>,
    agent_type: String,
    /// What a client's own `PreToolUse` hook answered.
    client_says: String,
    /// The CLI has asked the gate.
    asked: bool,
    hooks: HookProgress,
}

/// An approved command that runs in a sandbox of its own.
#[derive(Clone, Debug)]
pub struct Granted {
    pub table: String,
    pub words: Vec<String>,
}

struct Engines {
    policy: Arc<Policy>,
    engine: Rc<Engine>,
    second_person: Rc<SecondPerson>,
    /// The engine as it would be with every rule that the client listed, and the mode for the calls that only it allows.
    with_list: Option<(Engine, Mode)>,
}

impl Engines {
    fn new(policy: Arc<Policy>) -> Self {
        let with_list = policy.permissions.listed_calls.as_ref().map(|listed| {
            let mut asked_for = Policy::clone(&policy);
            asked_for.permissions.allow.extend(listed.rules.iter().cloned());
            (Engine::new(asked_for.into()), listed.own_mode)
        });
        let (engine, second_person) = (Engine::new(policy.clone()).into(), SecondPerson::new(&policy).into());
        Self { policy, engine, second_person, with_list }
    }
}

pub struct Gate {
    engines: RefCell<Engines>,
    mode: Cell<Mode>,
    /// The mode to go back to when a plan is approved.
    before_plan: Cell<Mode>,
    agent_modes: Vec<(String, Mode)>,
    /// `--permission-prompts=none`
    unattended: bool,
    overrides: RefCell<HashMap<String, McpMode>>,
    announced: RefCell<Recent<(String, AnnouncedCall), { 8 * MOST_PENDING }>>,
    /// Where the agent's latest call was made.
    cwd: RefCell<PathBuf>,
    /// The conversation's transcript, as the CLI's latest event named it.
    transcript: RefCell<PathBuf>,
    /// The CLI's state, below which that is.
    state: PathBuf,
    /// What a person has allowed for the rest of the session.
    remembered: RefCell<Vec<(String, Value)>>,
    /// Approved MCP calls that have not reached their gateway: server, tool and input.
    calls: RefCell<Recent<(String, String, Value), MOST_PENDING>>,
    commands: RefCell<Recent<(String, Granted), MOST_PENDING>>,
    /// The user's latest prompts, for the classifier.
    prompts: RefCell<Recent<String, MOST_PROMPTS>>,
    /// The judge's denials: in a row, and since a person was last asked.
    refusals: Cell<(u32, u32)>,
    /// The denials that the next result must list.
    denied: RefCell<Recent<Value, MOST_PENDING>>,
}

impl Gate {
    pub fn new(session: &Session, client_options: &ClientOptions) -> Self {
        let policy = session.policy();
        session
            .approvals
            .set_silent(client_options.invocation.unattended || policy.permissions.mode.value == Mode::DontAsk);
        Self {
            engines: Engines::new(policy.clone()).into(),
            mode: policy.permissions.mode.value.into(),
            before_plan: Some(policy.permissions.mode.value)
                .filter(|mode| *mode != Mode::Plan)
                .unwrap_or_default()
                .into(),
            agent_modes: client_options.agent_modes.clone(),
            unattended: client_options.invocation.unattended,
            overrides: RefCell::default(),
            announced: RefCell::default(),
            cwd: policy.anchors.workspace.clone().into(),
            transcript: RefCell::default(),
            state: policy.anchors.home.join(AGENT_STATE),
            remembered: RefCell::default(),
            calls: RefCell::default(),
            commands: RefCell::default(),
            prompts: RefCell::default(),
            refusals: Cell::default(),
            denied: RefCell::default(),
        }
    }

    /// The engine for the policy in force now.
    pub fn engine(&self, session: &Session) -> Rc<Engine> {
        let policy = session.policy();
        if !Arc::ptr_eq(&self.engines.borrow().policy, &policy) {
            self.engines.replace(Engines::new(policy.clone()));
            self.remembered.take();
            if !policy.permissions.allowed_modes.value.contains(&self.mode.get()) {
                let own = policy.permissions.mode.value;
                self.enter(session, if own.is_within(self.mode.get()) { own } else { Mode::Plan });
            }
        }
        self.engines.borrow().engine.clone()
    }

    pub fn mode(&self) -> Mode {
        self.mode.get()
    }

    /// Switches to a mode that the policy allows.
    pub fn set_mode(&self, session: &Session, mode: Mode) -> Result<(), String> {
        let permissions = &session.policy().permissions;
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
        self.enter(session, mode);
        Ok(())
    }

    fn enter(&self, session: &Session, mode: Mode) {
        let before = self.mode.replace(mode);
        session.approvals.set_silent(self.unattended || mode == Mode::DontAsk);
        if before != mode {
            self.before_plan.set(if mode == Mode::Plan { before } else { mode });
            session.log.note(&Event::ModeChange { mode: word(&mode), mcp_server: None });
        }
    }

    /// Follows the mode that the terminal UI shows. It has no word for `auto`, `dontAsk` or bypass, and shows `default`.
    pub fn follow_terminal(&self, session: &Session, shown: Mode) {
        if mode_for_cli(self.mode(), true) != shown {
            let own = session.policy().permissions.mode.value;
            let meant = if mode_for_cli(own, true) == shown { own } else { shown };
            // A looser mode that the policy does not allow changes nothing, whatever the UI says.
            if self.set_mode(session, meant).is_err() && meant.is_within(self.mode()) {
                self.enter(session, meant);
            }
        }
    }

    pub fn set_override(&self, session: &Session, server: &str, mode: Option<McpMode>) {
        let mut overrides = self.overrides.borrow_mut();
        overrides.remove(server);
        overrides.extend(mode.map(|mode| (server.to_owned(), mode)));
        session.log.note(&Event::ModeChange {
            mode: mode.as_ref().map_or("cleared".into(), word),
            mcp_server: Some(server.to_owned()),
        });
    }

    /// Takes note of a `PreToolUse` event, which has facts that the permission request lacks.
    pub fn overhear(&self, event: &Value) {
        let cwd = event["cwd"].as_str().map(PathBuf::from).filter(|cwd| cwd.is_absolute());
        if let Some(cwd) = cwd.clone().filter(|_| event["agent_id"].is_null()) {
            self.cwd.replace(cwd);
            self.transcript.replace(text(event, "transcript_path").into());
        }
        self.about(text(event, "tool_use_id"), |call| {
            (call.cwd, call.agent_type) = (cwd, text(event, "agent_type").into())
        });
    }

    /// The type of the agent that made a call, and the directory that it was made in.
    pub fn origin_of(&self, id: &str) -> (String, PathBuf) {
        self.about(id, |call| (call.agent_type.clone(), call.cwd.clone().unwrap_or_else(|| self.cwd.borrow().clone())))
    }

    /// The conversation's transcript, below the CLI's state.
    pub fn transcript(&self) -> Option<PathBuf> {
        self.transcript.borrow().strip_prefix(&self.state).ok().map(Into::into)
    }

    /// Takes note of what a client's `PreToolUse` hook answered. Of several answers, the strictest counts.
    pub fn overhear_client(&self, id: &str, output: &Value) {
        let says =
            output["hookSpecificOutput"]["permissionDecision"].as_str().unwrap_or(match text(output, "decision") {
                "approve" => "allow",
                "block" => "deny",
                _ => "",
            });
        let rank = |word: &str| ["allow", "ask", "deny"].iter().position(|known| *known == word);
        self.about(id, |call| {
            if rank(says) > rank(&call.client_says) {
                call.client_says = says.into();
            }
        });
    }

    pub fn mark_asked(&self, id: &str) {
        self.about(id, |call| call.asked = true);
    }

    pub fn was_asked(&self, id: &str) -> bool {
        self.about(id, |call| call.asked)
    }

    fn about<T>(&self, id: &str, act: impl FnOnce(&mut AnnouncedCall) -> T) -> T {
        let mut announced = self.announced.borrow_mut();
        let (id, mut call) =
            announced.take(|(known, _)| known == id).unwrap_or_else(|| (id.into(), AnnouncedCall::default()));
        let outcome = act(&mut call);
        let bytes = id.len() + call.agent_type.len() + call.cwd.as_ref().map_or(0, |cwd| cwd.as_os_str().len());
        let bytes = bytes + call.hooks.rewritten.as_deref().map_or(0, crate::wire::json::weight);
        announced.push((id, call), bytes);
        outcome
    }

    pub fn hear_prompt(&self, prompt: &str) {
        self.prompts.borrow_mut().push(abridged(prompt, 4000), 0);
    }

    /// The file that the CLI would take `name` for.
    pub fn locate(&self, session: &Session, name: &str) -> PathBuf {
        crate::rule::agent_paths::as_agent_reads(name, &self.cwd.borrow(), &session.places().home)
    }

    /// Whether a deny rule, and not a mode, is behind `decision`.
    pub fn is_by_denial(&self, session: &Session, decision: &Decision) -> bool {
        let permissions = &session.policy().permissions;
        permissions
            .deny
            .iter()
            .chain(&permissions.disallowed_tools)
            .any(|entry| Some(entry.rule.to_string()) == decision.rule)
    }

    pub fn redeem_call(&self, server: &str, tool: &str, input: &Value) -> bool {
        let fits = |call: &(String, String, Value)| {
            (call.0.is_empty() || call.0 == server) && call.1 == tool && call.2 == *input
        };
        self.calls.borrow_mut().take(fits).is_some()
    }

    /// Returns the command's text, marked so that [`Self::redeem_command`] knows it again.
    fn grant_command(&self, text: &str, granted: Granted) -> Option<String> {
        let mark = format!("{GRANT_MARK}{}", random_id::<16>().ok()?);
        self.commands.borrow_mut().push((mark.clone(), granted), text.len());
        Some(format!("{text} # {mark}"))
    }

    /// The grants of the command that the CLI's `script` runs. The CLI puts that last, so a mark anywhere else in the
    /// script came from somewhere else.
    pub fn redeem_command(&self, script: &str) -> Option<Granted> {
        let (before, _) = script.rsplit_once(" && pwd -P")?;
        let command = before.trim_end_matches(" < /dev/null").trim_end_matches(['\'', '"']);
        self.commands.borrow_mut().take(|(mark, _)| command.ends_with(mark)).map(|(_, granted)| granted)
    }

    /// A mark is good only for the call that it was made for. That call may have been declined in the terminal, where
    /// the gate does not hear of it, so a new call that shows a mark ends it.
    fn revoke_marks_in(&self, input: &Value) {
        let mut commands = self.commands.borrow_mut();
        if commands.iter().next().is_none() {
            return;
        }
        // A shell may drop quotes and line breaks from the middle of a word.
        let digits = |text: &str| text.chars().filter(char::is_ascii_hexdigit).collect::<String>();
        let shown = digits(text(input, "command"));
        while commands.take(|(mark, _)| shown.contains(&digits(mark.trim_start_matches(GRANT_MARK)))).is_some() {}
    }

    /// Adds to a result's `permission_denials` those that the CLI leaves out.
    pub fn complete_denials(&self, result: &mut Value) {
        let mut listed = result["permission_denials"].as_array().cloned().unwrap_or_default();
        let mut own: Vec<_> = self.denied.take().iter().cloned().collect();
        // Several hooks may have refused one call.
        own.dedup();
        own.retain(|denial| !listed.iter().any(|known| known["tool_use_id"] == denial["tool_use_id"]));
        listed.extend(own);
        result["permission_denials"] = listed.into();
    }
}
