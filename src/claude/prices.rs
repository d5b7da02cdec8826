//! What a reply costs, by the list prices that the tested Claude Code has.

use serde::Deserialize;
use serde_json::Value;

use super::providers::plain_name;

/// In US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
}

const fn price(input: f64, output: f64, cache_read: f64) -> Price {
    Price { input, output, cache_read }
}

/// For a model that is not in the table, so that no limit is passed unseen.
const DEAREST: Price = price(15.0, 75.0, 1.5);
const PRICES: [(&str, Price); 11] = [
    ("fable-5 mythos-5", price(10.0, 50.0, 1.0)),
    ("fable-5-1 mythos-5-1", price(10.0, 50.0, 0.25)),
    ("fable-5-2 mythos-5-2", price(8.0, 40.0, 0.2)),
    ("opus-4-5 opus-4-6 opus-4-7 opus-4-8 opus-5", price(5.0, 25.0, 0.5)),
    ("opus-5-5 opus-5-6", price(4.0, 20.0, 0.2)),
    ("3-5-sonnet 3-7-sonnet sonnet-4 sonnet-4-0 sonnet-4-5 sonnet-4-6", price(3.0, 15.0, 0.3)),
    ("sonnet-5", price(2.0, 10.0, 0.2)),
    ("sonnet-5-5 sonnet-5-6", price(2.0, 10.0, 0.1)),
    ("3-5-haiku", price(0.8, 4.0, 0.08)),
    ("haiku-4-5", price(1.0, 5.0, 0.1)),
    ("haiku-5-5", price(0.1, 0.5, 0.01)),
];
const WEB_SEARCH: f64 = 0.01;

fn count(value: &Value) -> f64 {
    value.as_u64().unwrap_or_default() as f64
}

pub fn without_date(model: &str) -> &str {
    let is_date = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit());
    model.rsplit_once('-').filter(|(_, end)| is_date(end)).map_or(model, |(name, _)| name)
}

impl Price {
    /// `usage` is that of a reply. `None` for a model that is not in the table.
    pub fn listed(model: &str, usage: &Value) -> Option<Self> {
        let name = plain_name(model);
        let name = without_date(name.strip_prefix("claude-")?);
        let (_, usual) = PRICES.iter().find(|(names, _)| names.split(' ').any(|listed| listed == name))?;
        let prompt = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
        let factor = match name {
            "haiku-5-5" if prompt.iter().map(|kind| count(&usage[kind])).sum::<f64>() > 100_000.0 => 5.0,
            "opus-4-6" | "opus-4-7" if usage["speed"] == "fast" => 6.0,
            "opus-4-8" | "opus-5" | "opus-5-5" | "opus-5-6" | "fable-5-2" | "mythos-5-2"
                if usage["speed"] == "fast" =>
            {
                2.0
            }
            _ => 1.0,
        };
        Some(price(usual.input * factor, usual.output * factor, usual.cache_read * factor))
    }

    /// That of the first of `models` that is listed.
    pub fn of(models: &[&str], usage: &Value) -> Self {
        models.iter().find_map(|model| Self::listed(model, usage)).unwrap_or(DEAREST)
    }

    pub fn cost(self, usage: &Value) -> f64 {
        // Writing to the cache costs a quarter more than input, or twice as much for an hour.
        let written = 1.25 * count(&usage["cache_creation_input_tokens"])
            + 0.75 * count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]);
        let for_a_million = self.input * (count(&usage["input_tokens"]) + written)
            + self.output * count(&usage["output_tokens"])
            + self.cache_read * count(&usage["cache_read_input_tokens"]);
        for_a_million / 1e6 + WEB_SEARCH * count(&usage["server_tool_use"]["web_search_requests"])
    }
}
