//! Adds up sessions, denials, tokens and cost.

use std::collections::BTreeMap;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::{Body, Event, Usage};

/// Tells the lines that could count, without parsing them. Most are of calls that were allowed.
pub(super) struct Sieve {
    event: Finder<'static>,
    denial: Finder<'static>,
}

impl Sieve {
    pub fn new() -> Self {
        Self { event: Finder::new(r#""event":""#), denial: Finder::new(r#""decision":"deny""#) }
    }

    pub fn passes(&self, line: &[u8]) -> bool {
        // Whatever has no event is damaged, and the reader says so.
        let Some(place) = self.event.find(line) else { return true };
        let rest = &line[place + self.event.needle().len()..];
        ["session_start\"", "usage\"", "result\"", "notice\""].iter().any(|name| rest.starts_with(name.as_bytes()))
            || self.denial.find(rest).is_some()
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    pub sessions: u64,
    pub denials: u64,
    pub denials_by_category: BTreeMap<&'static str, u64>,
    /// The sum of the four kinds.
    pub tokens: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_creation_input_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub cost_usd: f64,
}

impl Totals {
    fn add_usage(&mut self, usage: &Usage) {
        for (total, count) in [
            (&mut self.input_tokens, usage.input_tokens),
            (&mut self.output_tokens, usage.output_tokens),
            (&mut self.cache_creation_input_tokens, usage.cache_creation_input_tokens),
            (&mut self.cache_read_input_tokens, usage.cache_read_input_tokens),
        ] {
            *total = total.saturating_add(count);
            self.tokens = self.tokens.saturating_add(count);
        }
        self.cost_usd += usage.cost_usd;
    }

    /// Takes in the next record of the session that `so_far` is about.
    pub fn add(&mut self, body: &Body, so_far: &mut SessionSoFar) {
        let fields = body.fields();
        self.sessions += u64::from(!std::mem::replace(&mut so_far.is_counted, true));
        if let Some(category) = fields.category() {
            let times = fields.times.unwrap_or(1);
            self.denials = self.denials.saturating_add(times);
            let of_category = self.denials_by_category.entry(category).or_default();
            *of_category = of_category.saturating_add(times);
        }
        match body {
            Body::Known(Event::Usage(usage)) => {
                so_far.is_metered = true;
                self.add_usage(usage);
            }
            // Without the relay's figures, the CLI's count. Its cost is a running total.
            Body::Known(Event::Result(turn)) if !so_far.is_metered => {
                let usage = turn.usage.as_ref().and_then(|usage| Usage::deserialize(usage).ok()).unwrap_or_default();
                let total = turn.total_cost_usd.unwrap_or_default().max(so_far.cost_usd);
                self.add_usage(&Usage { cost_usd: total - so_far.cost_usd, ..usage });
                so_far.cost_usd = total;
            }
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct SessionSoFar {
    is_counted: bool,
    is_metered: bool,
    cost_usd: f64,
}
