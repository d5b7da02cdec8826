//! A policy file, through to decisions. The last line is the command, path or URL of each call, and not policy.
#![no_main]

use std::path::Path;
use std::sync::Arc;

use corral_policy::engine::{Call, Engine, Facts, Verdict};
use corral_policy::policy::{Mode, Source, Sources, Stack};
use corral_policy::rule::Anchors;
use serde_json::{Value, json};

const CEILING: &str = "[permissions]\ndeny = ['Bash(rm *)']";

fn load(text: &str) -> Option<Engine> {
    let source = |name: &str, text: &str| Source { name: name.to_owned(), path: None, text: text.to_owned() };
    let sources = Sources {
        name: "policy.toml".to_owned(),
        chain: vec![source("policy.toml", text)],
        ceilings: vec![source("ceiling.toml", CEILING)],
        groups: Vec::new(),
        require_daemon: false,
    };
    match Stack::new(&sources, Anchors::example()).and_then(|stack| stack.resolve()) {
        Ok(effective) => Some(Engine::new(Arc::new(effective.policy))),
        Err(error) => {
            assert!(!error.to_string().is_empty());
            None
        }
    }
}

fn decide(engine: &Engine, mode: Mode, tool_name: &str, input: &Value) -> Verdict {
    let facts = Facts { mode, cwd: Path::new("/ws"), mcp_override: None, resolve: &Path::to_path_buf, read: &|_| None };
    engine.decide(Call { tool_name, input, mcp_server: None }, facts).verdict
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (policy, subject) = text.trim_end().rsplit_once('\n').unwrap_or(("", text));
    let Some(engine) = load(policy) else { return };
    let calls = [
        ("Bash", json!({ "command": subject })),
        ("Read", json!({ "file_path": subject })),
        ("Write", json!({ "file_path": subject, "content": "" })),
        ("WebFetch", json!({ "url": subject })),
        (subject, json!({})),
    ];
    for (tool, input) in &calls {
        decide(&engine, Mode::Auto, tool, input);
        assert_ne!(decide(&engine, Mode::DontAsk, tool, input), Verdict::Ask);
    }
    assert_eq!(decide(&engine, Mode::Default, "Bash", &json!({ "command": "rm x" })), Verdict::Deny);
});
