//! Tries a policy on what goes ahead without a decision: the model's requests, and a session's turns, cost and time.

use std::collections::HashSet;
use std::time::Duration;

use super::super::agent::model_rules;
use super::super::lifetime::GRACE;
use crate::audit::{Event, TurnResult, Usage};
use crate::policy::{Limits, Policy};

/// What one session has used so far.
#[derive(Default)]
pub struct Admitted {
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
    /// `age` is that of the session. An error says why the record cannot be tried.
    pub fn objections(
        &mut self,
        policy: &Policy,
        event: &Event,
        age: Option<Duration>,
    ) -> Result<Vec<Objection>, String> {
        let mut all = match event {
            Event::Usage(reply) => self.count_request(policy, reply),
            Event::Result(result) => self.at_end_of_prompt(policy, result)?,
            Event::SessionEnd { reason, .. } => {
                // One that ran out of its own time has had some more to end in.
                let overtime = if reason.contains("limits.wall_time") { 2 * GRACE } else { Duration::ZERO };
                age.and_then(|age| to_time(&policy.limits, age.saturating_sub(overtime))).into_iter().collect()
            }
            _ => Vec::new(),
        };
        all.retain(|objection| self.made.insert(objection.reason.clone()));
        Ok(all)
    }

    fn count_request(&mut self, policy: &Policy, reply: &Usage) -> Vec<Objection> {
        let at_endpoint = reply.url.as_ref().and_then(|url| model_rules::check_endpoint(policy, url).err());
        let all = [
            to_model(policy, reply.asked_model.as_ref().unwrap_or(&reply.model)),
            at_endpoint.map(|refusal| Objection { what: reply.model.clone(), reason: refusal.to_string() }),
            to_cost(&policy.limits, self.cost_usd),
            reply.turn.and_then(|turn| to_turns(&policy.limits, turn)),
        ];
        self.cost_usd += reply.cost_usd;
        self.has_replies = true;
        all.into_iter().flatten().collect()
    }

    /// Where the session's own limit stopped the CLI, only an earlier stop is a difference.
    fn at_end_of_prompt(&self, policy: &Policy, result: &TurnResult) -> Result<Vec<Objection>, String> {
        let limits = &policy.limits;
        if limits.max_turns.is_some() && result.num_turns.is_none() {
            return Err("Its turns were not recorded.".into());
        }
        let turns = result.num_turns.map(|turns| turns.saturating_sub((result.subtype == "error_max_turns").into()));
        let cost = result.total_cost_usd.filter(|_| result.subtype != "error_max_budget_usd");
        let mut all =
            vec![turns.and_then(|turns| to_turns(limits, turns)), cost.and_then(|cost| to_cost(limits, cost))];
        if !self.has_replies {
            all.extend(result.models.iter().map(|model| to_model(policy, model.trim_end_matches("[1m]"))));
        }
        Ok(all.into_iter().flatten().collect())
    }
}

fn to_model(policy: &Policy, model: &str) -> Option<Objection> {
    let refusal = model_rules::check(policy, model).err()?;
    Some(Objection { what: model.into(), reason: refusal.to_string() })
}

fn to_cost(limits: &Limits, spent: f64) -> Option<Objection> {
    let budget = limits.max_budget_usd.as_ref().filter(|budget| spent >= budget.value)?;
    let reason = format!("The session would have spent its ${} ({}).", budget.value, budget.origin);
    Some(Objection { what: "limits.max_budget_usd".into(), reason })
}

fn to_turns(limits: &Limits, turns: u64) -> Option<Objection> {
    let most = limits.max_turns.as_ref().filter(|most| turns > most.value)?;
    let reason = format!("The agent would have been stopped after turn {} of a prompt ({}).", most.value, most.origin);
    Some(Objection { what: "limits.max_turns".into(), reason })
}

fn to_time(limits: &Limits, age: Duration) -> Option<Objection> {
    let limit = limits.wall_time.as_ref().filter(|limit| age > limit.value)?;
    let reason = format!("The session would have run out of time ({}).", limit.origin);
    Some(Objection { what: "limits.wall_time".into(), reason })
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
