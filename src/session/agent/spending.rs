//! Counts what the model's replies cost, and holds the terminal UI to the limits that the CLI keeps only elsewhere.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde_json::Value;

use super::super::Session;
use crate::audit::{Event, NoticeKind, Usage};
use crate::claude::frames::items;
use crate::claude::prices::Price;
use crate::policy::Policy;
use crate::printing::abridged;
use crate::proxy::{AnyBody, Meter};
use crate::wire::json::parse_json;

#[derive(Default)]
pub struct Spending {
    cost_usd: Rc<Cell<f64>>,
    /// The person has sent a prompt that no request has brought yet.
    pub is_prompted: Cell<bool>,
    /// After an unfinished turn, the CLI sends the next prompt in one message with the result of this call.
    prompted_after: RefCell<Option<Value>>,
}

impl Spending {
    /// `request` holds what is known without `reply`.
    pub fn meter(&self, session: &Session, request: Usage, reply: AnyBody) -> AnyBody {
        let asked = request.asked_model.clone().unwrap_or_default();
        let (log, total) = (session.log.clone(), self.cost_usd.clone());
        Meter::new(move |answered, usage| {
            let cost_usd = Price::of(&[answered, &asked], usage).cost(usage);
            total.set(total.get() + cost_usd);
            let count = |name: &str| usage[name].as_u64().unwrap_or_default();
            log.note(&Event::Usage(Usage {
                model: abridged(if answered.is_empty() { &asked } else { answered }, 200),
                asked_model: Some(abridged(&asked, 200)),
                url: request.url.as_deref().map(|url| abridged(url, 1000)),
                turn: request.turn,
                input_tokens: count("input_tokens"),
                output_tokens: count("output_tokens"),
                cache_creation_input_tokens: count("cache_creation_input_tokens"),
                cache_read_input_tokens: count("cache_read_input_tokens"),
                cost_usd,
            }));
        })
        .read(reply)
    }

    /// Refuses a request for a message that is past a limit. Returns which turn it is for.
    pub fn check(&self, policy: &Policy, body: &[u8]) -> Result<u64, String> {
        let limits = &policy.limits;
        if let Some(budget) = limits.max_budget_usd.as_ref().filter(|budget| self.cost_usd.get() >= budget.value) {
            let origin = &budget.origin;
            return Err(format!(
                "this session has spent its ${} (limits.max_budget_usd, {origin}). Start another",
                budget.value
            ));
        }
        let turn = match parse_json(body) {
            Err(_) if limits.max_turns.is_none() => 1,
            request => self.turns_since_prompt(&request?) + 1,
        };
        match &limits.max_turns {
            Some(most) if turn > most.value => Err(format!(
                "the agent has used its turns for this prompt (limits.max_turns = {}, {}). Send another",
                most.value, most.origin
            )),
            _ => Ok(turn),
        }
    }

    fn turns_since_prompt(&self, request: &Value) -> u64 {
        let messages = items(request, "messages");
        let answered_call =
            |message: &Value| items(message, "content").iter().find_map(|it| it.get("tool_use_id").cloned());
        // Those without tools are for titles and the like.
        if !items(request, "tools").is_empty() && self.is_prompted.take() {
            self.prompted_after.replace(messages.iter().rev().find(|it| it["role"] == "user").and_then(answered_call));
        }
        let is_prompt = |message: &&Value| {
            let call = answered_call(message);
            message["role"] == "user" && (call.is_none() || call == *self.prompted_after.borrow())
        };
        let since = messages.iter().rev().take_while(|message| !is_prompt(message));
        since.filter(|message| message["role"] == "assistant").count() as u64
    }
}

/// Says which limits do not hold in the terminal UI, where the traffic is a subscription's.
pub fn name_unheld_limits(session: &Session) {
    let limits = &session.policies.first.limits;
    let turns = limits.max_turns.as_ref().map(|limit| ("max_turns", &limit.origin));
    for (key, origin) in
        turns.into_iter().chain(limits.max_budget_usd.as_ref().map(|it| ("max_budget_usd", &it.origin)))
    {
        let message =
            format!("with a subscription, limits.{key} ({origin}) does not hold in the terminal UI. It does with -p");
        session.log.notice(NoticeKind::Limit, message);
    }
}
