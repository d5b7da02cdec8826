//! Answers a daemon's `Check` with the caller's uid, and runs nothing.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Error;
use crate::claude::layers;
use crate::engine::{Call, Engine, Facts};
use crate::paths::resolve;
use crate::policy::{Places, Sources};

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
