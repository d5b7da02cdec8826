//! What holds for every policy and call, tried on seeded random ones.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::*;

#[rustfmt::skip]
const RULES: &[&str] = &[
    "*", "Bash", "Bash(git *)", "Bash(git push *)", "Bash(rm *)", "Bash(* --force)", "Bash(make)", "Bash(sh *)",
    "Bash(cat * | sh)", "Bash(run_in_background:true)", "Read", "Read(.env)", "Read(~/**)", "Read(//etc/**)", "Edit",
    "Edit(src/**)", "Edit(*.rs)", "Write(/src/a.rs)", "WebFetch", "WebFetch(domain:*.test)", "WebFetch(domain:a.test)",
    "mcp__*", "mcp__db", "mcp__db__get_*", "Agent(Explore)", "Skill", "Novel",
];

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "git push", "git status", "rm", "make", "cat", "cd", "sh -c", "xargs", "env", "A=1", "--force", ".env", "src/a.rs",
    "..", "~", "*", "$X", "&&", "|", ";", ">", "<", "$(", ")", "'", "\"", "`", "\\", "\n", "{", "}", "<<EOF", "é", "\0",
];

fn calls() -> impl Strategy<Value = (&'static str, Value)> {
    let command = prop::collection::vec(select(FRAGMENTS), 1..6).prop_map(|words| words.join(" "));
    let path = select(&["/ws/.env", "/ws/notes", "/ws/src/a.rs", "/ws/src/out/a", "/etc/hosts", "~/a", "/opt/a"][..]);
    let other = select(&["mcp__db__get_row", "mcp__db__drop", "Agent", "Skill", "Novel", "ExitPlanMode"][..]);
    prop_oneof![
        4 => command.prop_map(|command| ("Bash", json!({ "command": command }))),
        2 => (select(&["Read", "Write"][..]), path).prop_map(|(tool, path)| (tool, json!({ "file_path": path }))),
        1 => select(&["https://a.test", "https://b.test"][..]).prop_map(|url| ("WebFetch", json!({ "url": url }))),
        1 => other.prop_map(|tool| (tool, json!({ "subagent_type": "Explore" }))),
    ]
}

fn rules() -> impl Strategy<Value = Vec<&'static str>> {
    subsequence(RULES, 0..4)
}

fn gate_with(mode: Mode, allow: &[&str], ask: &[&str], deny: &[&str]) -> Gate {
    gate(mode, &format!("allow = {allow:?}\nask = {ask:?}\ndeny = {deny:?}"))
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn adding_a_deny_rule_never_loosens_a_decision(
        mode in select(&MODES[..]), allow in rules(), ask in rules(), deny in rules(), added in select(RULES),
        calls in prop::collection::vec(calls(), 20),
    ) {
        let before = gate_with(mode, &allow, &ask, &deny);
        let after = gate_with(mode, &allow, &ask, &[&deny[..], &[added]].concat());
        for (tool, input) in calls {
            let before = before.decide(tool, &input);
            let after = after.decide(tool, &input);
            prop_assert!(after.verdict >= before.verdict, "{tool} {input}: {before:?} became {after:?}");
            prop_assert!(after.basis != Basis::Uncertain || before.verdict == Allow || before.basis == Basis::Uncertain);
        }
    }

    #[test]
    fn dont_ask_allows_what_default_allows_and_denies_the_rest(
        allow in rules(), ask in rules(), deny in rules(), calls in prop::collection::vec(calls(), 20),
    ) {
        let [default, dont_ask] = [Mode::Default, Mode::DontAsk].map(|mode| gate_with(mode, &allow, &ask, &deny));
        for (tool, input) in calls {
            let expected = if default.decide(tool, &input).verdict == Allow { Allow } else { Deny };
            prop_assert_eq!(dont_ask.decide(tool, &input).verdict, expected, "{} {}", tool, input);
        }
    }
}
