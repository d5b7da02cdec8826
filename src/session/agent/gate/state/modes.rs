//! The session's permission mode, and the stricter ones of agents and MCP servers.

use super::{AnnouncedCall, Effect, GateState};
use crate::audit::Event;
use crate::claude::protocol::ToolCall;
use crate::policy::{McpMode, Mode, Policy, word};
use crate::rule::mangled;
use crate::session::agent::cli::mode_for_cli;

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

    pub fn enter_mode(&mut self, mode: Mode) {
        let before = std::mem::replace(&mut self.mode, mode);
        self.add_effect(Effect::SetSilent(self.is_silent()));
        if before != mode {
            self.before_plan = if mode == Mode::Plan { before } else { mode };
            self.log(Event::ModeChange { mode: word(&mode), mcp_server: None });
        }
    }

    pub fn mode_after_plan(&self, policy: &Policy) -> Option<Mode> {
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
    pub(super) fn mode_of_agent(&self, call: &AnnouncedCall) -> Mode {
        let defined = self.agent_modes.iter().find(|(name, _)| *name == call.agent_type).map(|(_, mode)| *mode);
        match defined.or(call.subagents_mode) {
            Some(own @ (Mode::Plan | Mode::DontAsk)) if own.is_within(self.mode) => own,
            _ => self.mode,
        }
    }

    pub(super) fn mcp_mode_of(&self, call: &ToolCall) -> Option<McpMode> {
        if let Some(server) = &call.mcp_server {
            return self.mcp_modes.get(server).copied();
        }
        let is_its_server = |server: &str| call.name.starts_with(&format!("mcp__{}__", mangled(server)));
        self.mcp_modes.iter().find(|(server, _)| is_its_server(server)).map(|(_, mode)| *mode)
    }
}
