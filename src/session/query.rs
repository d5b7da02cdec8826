//! Answers a daemon's `Check` with the caller's uid, and runs nothing.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Error;
use crate::claude::layers;
use crate::engine::{Call, Engine, Facts};
use crate::paths::resolve;
use crate::policy::{Places, Sources};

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
    pub input: Value,
}

impl Query {
    pub(super) fn answer(&self, sources: &Sources, places: &Places) -> Result<Value, Error> {
        let policy = layers::effective(sources, places, &json!({}))?.policy;
        let facts =
            Facts { mode: policy.permissions.mode.value, cwd: &places.cwd, mcp_override: None, resolve: &resolve };
        let call = Call { tool_name: &self.tool_name, input: &self.input, mcp_server: None };
        let decision = Engine::new(Arc::new(policy)).decide(call, facts);
        Ok(
            json!({"decision": decision.verdict, "reason": decision.reason, "rule": decision.rule, "source": decision.source}),
        )
    }
}
