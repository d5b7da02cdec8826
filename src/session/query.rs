//! Answers a daemon's `Check` with the caller's uid, and runs nothing.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Error;
use crate::claude::layers;
use crate::claude::sdk_options::SdkOptions;
use crate::engine::{Call, Decision, Engine, Facts, read_script};
use crate::paths::resolve;
use crate::policy::{Places, Sources, word};
use crate::wire::json::parse_json;

/// Below the 25 seconds for which most D-Bus clients wait.
const PATIENCE: Duration = Duration::from_secs(15);
/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Does work that reads the caller's files, which a pipe or a dead mount could hold up for ever. If it gives up, the
/// work stays behind on a thread until the process exits.
pub(super) fn in_time<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    let (sender, outcome) = mpsc::channel();
    let reader = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || drop(sender.send(work())));
    let reader = reader.map_err(Error::system("start reading the policy"))?;
    let outcome = outcome.recv_timeout(PATIENCE).map_err(|_| Error::PolicyStalled(PATIENCE.as_secs()))?;
    let _ = reader.join();
    outcome
}

/// A tool call to decide.
#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    pub tool_name: String,
    /// It stays text in the daemon, where its values would take everybody's memory.
    pub input: Box<RawValue>,
}

/// What a query comes to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub decision: String,
    pub reason: String,
    pub rule: Option<String>,
    pub source: Option<String>,
    /// The input could not be read, and `reason` says why.
    #[serde(default)]
    pub is_unreadable: bool,
}

impl Query {
    pub(super) fn answer(&self, sources: &Sources, places: &Places) -> Result<Finding, Error> {
        let policy = layers::effective(sources, places, &SdkOptions::default())?.policy;
        let facts = Facts {
            mode: policy.permissions.mode.value,
            cwd: &places.cwd,
            mcp_override: None,
            resolve: &resolve,
            read: &read_script,
        };
        let input = parse_json(self.input.get().as_bytes());
        let is_unreadable = input.is_err();
        let Decision { verdict, reason, rule, source, .. } = match input {
            Ok(input) => Engine::new(Arc::new(policy))
                .decide(Call { tool_name: &self.tool_name, input: &input, mcp_server: None }, facts),
            Err(cause) => Decision::malformed(cause),
        };
        Ok(Finding { decision: word(&verdict), reason, rule, source, is_unreadable })
    }
}
