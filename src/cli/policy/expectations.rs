//! `corral policy test`: decides the calls that a policy lists under `[[test]]`.

use std::io::{self, Write};
use std::sync::Arc;

use serde_json::Value;

use super::{Outcome, status};
use crate::engine::{Call, Engine, Facts, read_script};
use crate::paths::resolve;
use crate::policy::document::TestKeys;
use crate::policy::{Places, Sources, Stack, word};
use crate::printing::{abridged, printable};

/// Runs the tests of the chosen file. Those of a policy that it extends describe that policy, and are left to it.
pub fn run(choice: &str, places: &Places) -> Outcome {
    let sources = Sources::alone(choice, places)?;
    let policy = Stack::new(&sources, places.anchors())?.resolve()?.policy;
    let own_mode = policy.permissions.mode.value;
    let engine = Engine::new(Arc::new(policy));
    let layer = sources.chain.first().ok_or("no policy was read")?.parse()?;

    let mut out = io::stdout().lock();
    let mut failed = 0;
    for test in &layer.document.test {
        let TestKeys { tool_name, mode, expect, .. } = &test.value;
        let facts = Facts {
            mode: mode.unwrap_or(own_mode),
            cwd: &places.cwd,
            mcp_override: None,
            resolve: &resolve,
            read: &read_script,
        };
        let input = anchored_input(&test.value, places);
        let decision = engine.decide(Call { tool_name, input: &input, mcp_server: None }, facts);
        let got = word(&decision.verdict);
        let expected = word(expect);
        if got != expected {
            failed += 1;
            let call = format!("{tool_name} {}", abridged(&input.to_string(), 200));
            let failure =
                format!("{}: {call}: expected {expected}, got {got}: {}", layer.origin(test), decision.reason);
            writeln!(out, "{}", printable(&failure))?;
        }
    }
    match layer.document.test.len() {
        0 => writeln!(out, "{} has no [[test]] entries", printable(choice))?,
        all => writeln!(out, "{} passed, {failed} failed", all - failed)?,
    }
    Ok(status(failed == 0))
}

/// The input as the agent CLI would send it, with absolute paths.
fn anchored_input(test: &TestKeys, places: &Places) -> Value {
    let mut input = test.input.clone();
    if test.tool_name.starts_with("mcp__") {
        return Value::Object(input);
    }
    for field in ["file_path", "notebook_path", "path"] {
        if let Some(Value::String(path)) = input.get_mut(field) {
            let absolute =
                path.strip_prefix("~/").map_or_else(|| places.cwd.join(&*path), |rest| places.home.join(rest));
            *path = absolute.components().collect::<std::path::PathBuf>().display().to_string();
        }
    }
    Value::Object(input)
}
