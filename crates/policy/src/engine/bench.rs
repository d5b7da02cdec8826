//! The benchmark's way into the engine. It is not a stable interface.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::{Call, Engine, Facts, Verdict, read_script};
use crate::paths::resolve;
use crate::policy::{Anchors, Source, Sources, Stack};

/// Decides calls as a session does, resolving their paths on this machine.
pub struct Decider(Engine);

impl Decider {
    /// Loads the policy that `text` holds.
    pub fn new(text: String, workspace: PathBuf, home: PathBuf) -> Result<Self, Box<dyn Error>> {
        let name = "bench".to_owned();
        let chain = vec![Source { name: name.clone(), path: None, text }];
        let sources = Sources { name, chain, ..Sources::default() };
        let policy = Stack::new(&sources, Anchors { workspace, home })?.resolve()?.policy;
        Ok(Self(Engine::new(Arc::new(policy))))
    }

    /// Whether the policy allows the call in its own mode.
    pub fn allows(&self, tool_name: &str, input: &Value) -> bool {
        let policy = &self.0.policy;
        let mode = policy.permissions.mode.value;
        let facts =
            Facts { mode, cwd: &policy.anchors.workspace, mcp_override: None, resolve: &resolve, read: &read_script };
        self.0.decide(Call { tool_name, input, mcp_server: None }, facts).verdict == Verdict::Allow
    }
}
