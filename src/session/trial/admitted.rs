//! Tries a policy on what goes ahead without a decision: the model's requests, and a session's turns, cost and time.

use std::collections::HashSet;
use std::time::Duration;

use super::super::agent::model_rules;
use crate::audit::{Event, SessionStart, TurnResult, Usage};
use crate::policy::{Limits, Policy};

/// What one session has used so far.
pub struct Admitted {
    /// Its own limits. They hold to within a request or some seconds, so only a lower one makes a difference.
    start: SessionStart,
    cost_usd: f64,
    /// The relay has seen its requests, so the CLI's own account of them is not needed.
    has_replies: bool,
    /// Each objection is made once.
    made: HashSet<String>,
}

/// Why a policy would have stopped the session.
pub struct Objection {
    /// A model, or the key of a limit.
    pub what: String,
    pub reason: String,
}

impl Admitted {
    pub fn new(start: &SessionStart) -> Self {
        Self { start: start.clone(), cost_usd: 0.0, has_replies: false, made: HashSet::new() }
    }

    /// `age` is that of the session. An error says why the record cannot be tried.
    pub fn objections(&mut self, policy: &Policy, event: &Event, age: Duration) -> Result<Vec<Objection>, String> {
        let all = match event {
            Event::Usage(reply) => self.count_request(policy, reply),
            Event::Result(result) => self.at_end_of_prompt(policy, result)?,
            Event::SessionEnd { .. } => vec![self.to_time(&policy.limits, age)],
            _ => Vec::new(),
        };
        Ok(all.into_iter().flatten().filter(|objection| self.made.insert(objection.reason.clone())).collect())
    }

    fn count_request(&mut self, policy: &Policy, reply: &Usage) -> Vec<Option<Objection>> {
        let at_endpoint = reply.url.as_ref().and_then(|url| model_rules::check_endpoint(policy, url).err());
        let all = vec![
            to_model(policy, reply.asked_model.as_ref().unwrap_or(&reply.model)),
            at_endpoint.map(|refusal| Objection { what: reply.model.clone(), reason: refusal.to_string() }),
            self.to_cost(&policy.limits, self.cost_usd),
            reply.turn.and_then(|turn| self.to_turns(&policy.limits, turn)),
        ];
        self.cost_usd += reply.cost_usd;
        self.has_replies = true;
        all
    }

    fn at_end_of_prompt(&self, policy: &Policy, result: &TurnResult) -> Result<Vec<Option<Objection>>, String> {
        let limits = &policy.limits;
        if limits.max_turns.is_some() && result.turns.is_none() {
            return Err("Its turns were not recorded.".into());
        }
        let mut all = vec![
            result.turns.and_then(|turns| self.to_turns(limits, turns)),
            result.total_cost_usd.and_then(|cost| self.to_cost(limits, cost)),
        ];
        if !self.has_replies {
            all.extend(result.models.iter().map(|model| to_model(policy, model.trim_end_matches("[1m]"))));
        }
        Ok(all)
    }

    fn to_cost(&self, limits: &Limits, spent: f64) -> Option<Objection> {
        let budget = limits.max_budget_usd.as_ref()?;
        let is_stop = spent >= budget.value && self.start.max_budget_usd.is_none_or(|own| budget.value < own);
        let reason = format!("The session would have spent its ${} ({}).", budget.value, budget.origin);
        is_stop.then(|| Objection { what: "limits.max_budget_usd".into(), reason })
    }

    fn to_turns(&self, limits: &Limits, turns: u64) -> Option<Objection> {
        let most = limits.max_turns.as_ref()?;
        let is_stop = turns > most.value && self.start.max_turns.is_none_or(|own| most.value < own);
        let reason =
            format!("The agent would have been stopped after turn {} of a prompt ({}).", most.value, most.origin);
        is_stop.then(|| Objection { what: "limits.max_turns".into(), reason })
    }

    fn to_time(&self, limits: &Limits, age: Duration) -> Option<Objection> {
        let limit = limits.wall_time.as_ref()?;
        let is_stop =
            age > limit.value && self.start.wall_time_ms.is_none_or(|own| limit.value.as_millis() < own.into());
        let reason = format!("The session would have run out of time ({}).", limit.origin);
        is_stop.then(|| Objection { what: "limits.wall_time".into(), reason })
    }
}

fn to_model(policy: &Policy, model: &str) -> Option<Objection> {
    let refusal = model_rules::check(policy, model).err()?;
    Some(Objection { what: model.into(), reason: refusal.to_string() })
}

/// The limits whose use the trail does not show, each with its value.
pub fn untried_limits(limits: &Limits) -> Vec<(&'static str, u64)> {
    let all = [
        ("limits.memory", limits.memory_bytes.as_ref().map(|limit| limit.value)),
        ("limits.tasks", limits.tasks.as_ref().map(|limit| limit.value)),
        ("limits.cpu", limits.cpu_percent.as_ref().map(|limit| limit.value.into())),
        ("limits.undo_size", limits.undo_bytes.as_ref().map(|limit| limit.value)),
        ("limits.approval_time", limits.approval_time.as_ref().map(|limit| limit.value.as_secs())),
    ];
    all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}
