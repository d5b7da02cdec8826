//! A process's variables, and the whitelist that a sandbox gets of them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::os_text::any_variables;
use crate::policy::{Env, Places};
use crate::rule::Wildcard;

/// These reach the model. The supervisor uses them, and no `env.pass` lets them into a sandbox.
pub const MODEL_VARIABLES: &[&str] = &[
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_CUSTOM_HEADERS",
    "CLAUDE_CODE_CLIENT_CERT",
    "CLAUDE_CODE_CLIENT_KEY",
    "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE",
    "AWS_BEARER_TOKEN_BEDROCK",
    "ANTHROPIC_AWS_API_KEY",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_FOUNDRY_AUTH_TOKEN",
];

const ALWAYS_PASSED: &[&str] = &["PATH", "TERM", "LANG", "LANGUAGE", "LC_*", "TZ"];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Environment(#[serde(with = "any_variables")] BTreeMap<OsString, OsString>);

impl Environment {
    pub fn current() -> Self {
        Self(std::env::vars_os().collect())
    }

    /// The variables of the caller whose places these are.
    pub fn of(places: &Places) -> Self {
        Self(places.env.clone())
    }

    /// The value of a variable that is set, not empty, and text.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(OsStr::new(name));
    }

    /// Adds the variables of `other`, which win.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Adds the variables of `other` that are not set yet.
    pub fn fill_from(&mut self, other: Self) {
        let own = std::mem::replace(self, other);
        self.extend(own);
    }

    pub fn put_first_in_path(&mut self, directory: &Path) {
        let rest = self.0.get(OsStr::new("PATH")).cloned().unwrap_or_else(|| DEFAULT_PATH.into());
        self.set("PATH", [directory.as_os_str(), &rest].join(OsStr::new(":")));
    }

    /// The variables that are text.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()))
    }

    /// The variables whose names fit one of `patterns`.
    pub fn matching<'a>(&self, patterns: impl Iterator<Item = &'a str>) -> Self {
        let patterns: Vec<_> = patterns.map(Wildcard::new).collect();
        let wanted =
            |name: &str| !MODEL_VARIABLES.contains(&name) && patterns.iter().any(|pattern| pattern.matches(name));
        Self(
            self.0
                .iter()
                .filter(|(name, _)| name.to_str().is_some_and(wanted))
                .map(|(n, v)| (n.clone(), v.clone()))
                .collect(),
        )
    }

    /// What a sandbox gets of these variables under `rules`.
    pub fn whitelisted(&self, rules: &Env, user: &str, home: &Path) -> Self {
        let mut kept =
            self.matching(ALWAYS_PASSED.iter().copied().chain(rules.pass.iter().map(|name| name.value.as_str())));
        kept.0.retain(|name, _| name.to_str().is_some_and(|name| !rules.denies(name)));
        kept.0.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
        kept.set("HOME", home);
        kept.set("USER", user);
        kept.set("TMPDIR", "/tmp");
        for (name, value) in rules.set.iter().filter(|(name, _)| !MODEL_VARIABLES.contains(&name.as_str())) {
            kept.set(name, &value.value);
        }
        kept
    }

    pub fn user_name(&self, uid: u32) -> String {
        super::system::account(uid)
            .map(|user| user.name)
            .or_else(|| self.get("USER").map(str::to_owned))
            .unwrap_or_else(|| format!("user{uid}"))
    }
}

impl From<Environment> for BTreeMap<OsString, OsString> {
    fn from(environment: Environment) -> Self {
        environment.0
    }
}

impl From<BTreeMap<OsString, OsString>> for Environment {
    fn from(variables: BTreeMap<OsString, OsString>) -> Self {
        Self(variables)
    }
}
