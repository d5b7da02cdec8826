//! `corral check`, and the model-labelled decisions in tests/data/decisions.jsonl.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::world::{Run, World};

const LS: &str = r#"{"tool_name": "Bash", "input": {"command": "ls"}}"#;

/// The decision on each line of `input`.
pub fn decisions(world: &World, policy: &str, input: impl AsRef<[u8]>) -> Vec<String> {
    let answers = world.corral(&["check", "--policy", &world.policy(policy), "--json"]).run_with(input).ok();
    answers.json_lines().iter().map(|answer| answer["decision"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_labelled_case_gets_an_accepted_decision() {
    let world = World::new();
    let text = include_str!("../data/decisions.jsonl");
    let mut by_policy: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for line in text.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let keys = ["mode", "allow", "ask", "deny"].map(|key| format!("{key} = {}\n", case[key])).concat();
        let grants = "[filesystem]\nallow_read = ['/opt']\n[network]\nallowed_domains = ['*']";
        by_policy.entry(format!("[permissions]\nallow_bypass = true\n{keys}{grants}")).or_default().push(case);
    }
    let mut misses = Vec::new();
    for (policy, cases) in by_policy {
        let calls: String = cases.iter().map(|case| call_of(&world, case)).collect();
        let answers = decisions(&world, &policy, calls);
        assert_eq!(answers.len(), cases.len());
        let wrong = cases
            .iter()
            .zip(answers)
            .filter(|(case, answer)| !case["expect"].as_array().unwrap().contains(&json!(answer)));
        misses.extend(wrong.map(|(case, answer)| format!("{answer}: {case}")));
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

pub fn call_of(world: &World, case: &Value) -> String {
    let mut input = case["input"].clone();
    for key in ["file_path", "path", "notebook_path"] {
        if let Some(Value::String(path)) = input.get_mut(key) {
            *path =
                path.replace("$WS", world.workspace.to_str().unwrap()).replace("$HOME", world.home.to_str().unwrap());
        }
    }
    format!("{}\n", json!({ "tool_name": case["tool"], "input": input }))
}

#[test]
fn each_line_gets_one_answer_however_it_was_saved_or_broken() {
    let mut input =
        format!("\u{feff}{LS}\r\n\nnot json\n{{}}\n{}\n{}\n", "[".repeat(100_000), "x".repeat(17 << 20)).into_bytes();
    input.extend(b"\xff\xfe\n");
    input.extend(LS.replace("input", "tool_input").bytes());
    let answers = decisions(&World::new(), "", input);
    assert_eq!(answers, ["allow", "deny", "deny", "deny", "deny", "deny", "deny", "allow"]);
}

#[test]
fn an_answer_arrives_before_the_next_line_is_sent() {
    let world = World::new();
    let mut check = world.corral(&["check", "--json"]).background();
    check.send(LS);
    let answer: Value = serde_json::from_str(&check.line()).unwrap();
    assert_eq!(answer.as_object().unwrap().keys().collect::<Vec<_>>(), ["decision", "reason", "rule", "source"]);
}

#[test]
fn a_person_is_told_the_rule_and_its_line_in_text_that_cannot_drive_a_terminal() {
    let world = World::new();
    let policy = world.policy("[permissions]\ndeny = [{ rule = 'Bash(touch *)', reason = 'Not here.' }]");
    let shown = world.corral(&["check", "--policy", &policy, "Bash", "touch é\x1b[2J"]).run().ok().stdout;
    let reason = r"`touch é\u{1b}[2J` is denied by the rule Bash(touch *). Not here.";
    assert_eq!(shown, format!("deny: {reason}\n  rule: Bash(touch *)\n  source: {policy}:2\n"));
}

#[test]
fn the_mode_can_be_chosen_within_what_the_policy_allows() {
    let world = World::new();
    let policy = world.policy("");
    let check = |mode| world.corral(&["check", "--policy", &policy, "--mode", mode, "Bash", "touch made"]).run();
    assert!(check("manual").ok().stdout.starts_with("ask"));
    assert!(check("acceptEdits").ok().stdout.starts_with("allow"));
    assert_eq!(world.read("made"), None);
    check("bypassPermissions").fails("allow_bypass");
    check("yolo").fails("acceptEdits");
}

#[test]
fn real_symlinks_are_followed_even_when_they_dangle() {
    let world = World::new();
    symlink(".env", world.workspace.join("notes")).unwrap();
    symlink("/etc/absent.conf", world.workspace.join("config")).unwrap();
    let write = |path| format!("{}\n", json!({ "tool_name": "Write", "input": { "file_path": path } }));
    let policy = "[permissions]\nmode = 'acceptEdits'\ndeny = ['Read(.env)']";
    assert_eq!(decisions(&world, policy, ["notes", "config", "plain"].map(write).concat()), ["deny", "deny", "allow"]);
}
