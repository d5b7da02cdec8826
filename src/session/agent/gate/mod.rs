//! Decides tool calls, and remembers modes and approvals between them.
//!
//! [`GateState`] and [`PendingCall`] hold the logic, and do no I/O. [`Gate`] shares the state between a session's tasks
//! and carries out its effects.

mod engines;
mod pending;
mod recent;
mod state;
#[cfg(test)]
pub mod tests;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

pub use self::pending::{Action, Classification, Event, PendingCall, Ruling};
pub use self::state::{Context, Effect, GateState, Granted, HookProgress, SandboxKind};
use crate::audit::NoticeKind;
pub use crate::claude::protocol::ToolCall;
use crate::engine::{Decision, Engine};
use crate::policy::Mode;
use crate::session::Session;

pub struct Gate {
    state: RefCell<GateState>,
}

impl Gate {
    /// `agent_modes` are those that agent definitions ask for. With `unattended`, nobody is ever asked.
    pub fn new(session: &Session, agent_modes: Vec<(String, Mode)>, unattended: bool) -> Self {
        let state = GateState::new(session.policy(), agent_modes, unattended);
        session.approvals.set_silent(state.is_silent());
        Self { state: state.into() }
    }

    /// Changes the state. Its effects have been carried out when this returns, so they come before whatever the caller
    /// does with the outcome.
    pub fn update<T>(&self, session: &Session, change: impl FnOnce(&mut GateState) -> T) -> T {
        let outcome = change(&mut self.state.borrow_mut());
        let effects = self.state.borrow_mut().take_effects();
        for effect in effects {
            match effect {
                Effect::Log(event) => session.log.note(&event),
                Effect::Notice(message) => session.log.notice(NoticeKind::Policy, message),
                Effect::SetSilent(is_silent) => session.approvals.set_silent(is_silent),
                Effect::SetLatestCall(id) => {
                    session.log.set_latest_call(id);
                }
                Effect::RememberRules(rules) => {
                    if let Err(error) = session.remember_rules(&rules) {
                        session.log.notice(NoticeKind::Policy, error.to_string());
                    }
                }
                Effect::AllowHost { host, port, consent } => session.network.answers.set(host, port, consent),
            }
        }
        outcome
    }

    /// The engine for the policy in force now.
    pub fn engine(&self, session: &Session) -> Rc<Engine> {
        self.update(session, |state| state.engine(&session.policy()))
    }

    pub fn mode(&self) -> Mode {
        self.state.borrow().mode()
    }

    pub fn origin_of(&self, id: &str) -> (String, PathBuf) {
        self.state.borrow_mut().origin_of(id)
    }

    pub fn transcript(&self) -> Option<PathBuf> {
        self.state.borrow().transcript()
    }

    pub fn hooks_of<T>(&self, id: &str, act: impl FnOnce(&mut HookProgress) -> T) -> T {
        self.state.borrow_mut().update_call(id, |call| act(&mut call.hooks))
    }

    /// The file that the CLI would take `name` for.
    pub fn locate(&self, session: &Session, name: &str) -> PathBuf {
        self.state.borrow().locate(name, &session.places().home)
    }

    /// Whether a deny rule, and not a mode, is behind `decision`.
    pub fn is_by_denial(&self, session: &Session, decision: &Decision) -> bool {
        let permissions = &session.policy().permissions;
        let mut denials = permissions.deny.iter().chain(&permissions.disallowed_tools);
        denials.any(|entry| Some(entry.rule.to_string()) == decision.rule)
    }

    pub fn redeem_command(&self, script: &str) -> Option<Granted> {
        self.state.borrow_mut().redeem_command(script)
    }
}
