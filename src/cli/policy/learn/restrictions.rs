//! The switches, bounds and limits that a draft takes from the sessions' policies. Where these differ, the strictest.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Table, Value};

use super::lookup;
use crate::policy::values::{CpuShare, Size, Span};
use crate::policy::{Mode, inline, key};
use crate::rule::Wildcard;

/// Each is strict when it is not as in an empty policy.
const SWITCHES: [&str; 6] = [
    "locked",
    "permissions.settings_hooks",
    "filesystem.workspace",
    "filesystem.home",
    "filesystem.new_protected_paths",
    "filesystem.require_broker",
];
const MODES: &str = "permissions.allowed_modes";
/// Lists of all that may be used.
const BOUNDS: [&str; 7] = [
    MODES,
    "permissions.approvers",
    "permissions.setting_sources",
    "permissions.tools",
    "permissions.models",
    "permissions.model_endpoints",
    "permissions.mcp_servers",
];

#[derive(Default)]
pub struct Restrictions {
    /// By dotted key.
    values: BTreeMap<String, Value>,
    never_asks: bool,
}

impl Restrictions {
    /// Takes what makes `policy` stricter than an `empty` one.
    pub fn tighten(&mut self, policy: &Table, empty: &Table) -> Result<(), String> {
        self.never_asks |= lookup(policy, "permissions.mode").and_then(Value::as_str) == Some("dontAsk");
        // A client may ask for bypass, unless the list of modes is written out.
        let own = |name| lookup(policy, name).filter(|value| name == MODES || lookup(empty, name) != Some(value));
        self.values.extend(SWITCHES.into_iter().filter_map(|name| Some((name.to_owned(), own(name)?.clone()))));
        for (name, bound) in BOUNDS.into_iter().filter_map(|name| Some((name, own(name)?))) {
            let both = self.values.get(name).map_or_else(|| bound.clone(), |held| intersection(held, bound));
            self.values.insert(name.into(), both);
        }
        let table = |name| policy.get(name).and_then(Value::as_table).into_iter().flatten();
        for (name, limit) in table("limits") {
            let asked =
                amount(name, limit).ok_or_else(|| format!("limits.{name} is damaged; run `corral audit verify`"))?;
            let held = self.values.entry(format!("limits.{name}")).or_insert_with(|| limit.clone());
            if amount(name, held) > Some(asked) {
                *held = limit.clone();
            }
        }
        for (name, server) in table("mcp") {
            if let Some(mode) = server.get("mode") {
                let held = self.values.entry(format!("mcp.{}.mode", key(name))).or_insert_with(|| mode.clone());
                if held != mode {
                    *held = "default".into();
                }
            }
            if let Some(denied) = server.get("env").and_then(|env| env.get("deny")) {
                let name = format!("mcp.{}.env.deny", key(name));
                let mut all: Vec<_> = self.values.get(&name).into_iter().chain([denied]).flat_map(words).collect();
                all.sort_unstable();
                all.dedup();
                self.values.insert(name, Value::from(all));
            }
        }
        Ok(())
    }

    /// Each dotted key with its value as TOML. The mode is `default`, unless the policies held to a stricter one.
    pub fn keys(&self) -> Vec<(String, String)> {
        let listed = self.values.get(MODES).and_then(|modes| Vec::<Mode>::deserialize(modes.clone()).ok());
        let mut modes = listed.unwrap_or_else(|| Mode::ALL.into());
        let is_open = |mode: &Mode| modes.iter().any(|allowed| mode.is_within(*allowed));
        let mut choices = [Mode::Default, Mode::DontAsk].into_iter().skip(self.never_asks.into());
        let mode = choices.find(is_open).unwrap_or(Mode::Plan);
        // Under a lock, a list that is written out would let a client choose a mode that makes the rules moot.
        let loosest = if self.values.contains_key("locked") { mode } else { Mode::Auto };
        modes.retain(|allowed| allowed.is_within(loosest));
        if !modes.contains(&mode) {
            modes.push(mode);
        }
        let others = self.values.iter().filter(|(name, _)| *name != MODES);
        let first = [("permissions.mode".into(), inline(&mode)), (MODES.into(), inline(&modes))];
        first.into_iter().chain(others.map(|(name, value)| (name.clone(), inline(value)))).collect()
    }
}

fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The names or patterns of each list that the other covers.
fn intersection(one: &Value, other: &Value) -> Value {
    let mut both = Vec::new();
    for (list, bound) in [(one, other), (other, one)] {
        for name in words(list).filter(|name| words(bound).any(|pattern| Wildcard::new(pattern).matches(name))) {
            if !both.contains(&name) {
                both.push(name);
            }
        }
    }
    both.into()
}

/// A limit as a number, for comparing.
fn amount(name: &str, limit: &Value) -> Option<f64> {
    let Some(text) = limit.as_str().map(str::to_owned) else { return f64::deserialize(limit.clone()).ok() };
    match name {
        "memory" => Some(Size::try_from(text).ok()?.0 as f64),
        "cpu" => Some(CpuShare::try_from(text).ok()?.0.into()),
        _ => Some(Span::try_from(text).ok()?.0.as_secs_f64()),
    }
}
