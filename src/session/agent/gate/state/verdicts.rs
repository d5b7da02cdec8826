//! The engine's verdicts, and the records of denials.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::calls::AnnouncedCall;
use super::{Context, GateState, SandboxKind};
use crate::audit::{self, Decider, Event, Outcome};
use crate::claude::protocol::{Denial, HookDecision, ToolCall};
use crate::engine::{Basis, Call, Decision, Facts, Verdict};
use crate::policy::{Mode, Policy, word};
use crate::wire::json::weight;

/// After this many of the judge's denials in a row, or in all, the next one is put to a person.
const REFUSALS_IN_A_ROW: u32 = 3;
const REFUSALS_IN_ALL: u32 = 20;

/// The engine's decision, with the facts that it rested on.
pub struct Judged {
    pub decision: Decision,
    /// The session's owner may not allow the call.
    pub needs_other: bool,
    /// A denial, until something allows the call.
    pub record: audit::Decision,
}

impl GateState {
    pub fn judge(&mut self, context: &Context<'_>, call: &ToolCall, announced: &AnnouncedCall) -> Judged {
        self.engine(&context.policy);
        let sandbox = if call.has_command() { SandboxKind::Commands } else { SandboxKind::Cli };
        let looked_up = RefCell::new(BTreeMap::<PathBuf, PathBuf>::new());
        let resolve = |path: &Path| {
            looked_up.borrow_mut().entry(path.to_owned()).or_insert_with(|| (context.resolve)(sandbox, path)).clone()
        };
        let cwd = announced.cwd.as_ref().unwrap_or(&self.cwd);
        let mcp_override = self.mcp_mode_of(call);
        let facts =
            Facts { mode: self.mode_of_agent(announced), cwd, mcp_override, resolve: &resolve, read: context.read };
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
        if let Some(obstacle) = call.obstacle.as_ref().filter(|_| decision.verdict != Verdict::Deny) {
            decision = obstacle.clone();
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
        let facts = Facts { mode: Mode::Plan, cwd: &self.cwd, mcp_override: None, resolve, read: &|_| None };
        engine.decide(Call { tool_name: &call.name, input: &call.input, mcp_server: None }, facts).verdict
    }

    pub fn log_denial(&mut self, record: audit::Decision) {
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
    pub fn count_refusal(&mut self) -> bool {
        self.refusals_in_a_row += 1;
        self.refusals_in_all += 1;
        let is_due = self.refusals_in_a_row >= REFUSALS_IN_A_ROW || self.refusals_in_all >= REFUSALS_IN_ALL;
        if is_due {
            self.refusals_in_a_row = 0;
            self.refusals_in_all = 0;
        }
        is_due
    }

    pub fn end_run_of_refusals(&mut self) {
        self.refusals_in_a_row = 0;
    }
}
