//! Replays what can happen to a call, against the real engine. Each step gives the lines of a transcript.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::audit::{self, Decider};
use crate::authority::Choice;
use crate::claude::layers;
use crate::claude::protocol::{HookDecision, HookEvent};
use crate::claude::sdk_options::SdkOptions;
use crate::policy::scratch::Scratch;
use crate::policy::{Policy, Sources, word};
use crate::session::approvals::Answer;

pub fn policy_of(scratch: &Scratch, text: &str) -> Arc<Policy> {
    let path = scratch.write("policy.toml", text);
    let sources = Sources::load(path.to_str(), &scratch.places).unwrap();
    layers::effective(&sources, &scratch.places, &SdkOptions::parse(&json!({"canUseTool": true})))
        .unwrap()
        .policy
        .into()
}

pub fn effect_lines(gate: &mut GateState) -> Vec<String> {
    let mut lines = Vec::new();
    for effect in gate.take_effects() {
        lines.push(match effect {
            Effect::Log(event) => match *event {
                audit::Event::Decision(record) => format!("log {}", record_line(&record)),
                audit::Event::ModeChange { mode, .. } => format!("log mode {mode}"),
                other => panic!("{other:?}"),
            },
            Effect::Notice(message) => format!("notice {message}"),
            Effect::AllowHost { port, .. } => format!("allow host on {port}"),
            Effect::SetSilent(_) | Effect::SetLatestCall(_) | Effect::RememberRules(_) => continue,
        });
    }
    lines
}

fn record_line(record: &audit::Decision) -> String {
    format!("{} by {}", word(&record.decision), word(&record.decided_by))
}

const DENIED_BY_POLICY: [&str; 2] = ["log deny by policy", "reply deny"];
const DENIED_BY_NOBODY: [&str; 2] = ["log deny by nobody", "reply deny"];
const RANDOM_ID: &str = "0123456789abcdef0123456789abcdef";

struct Replay {
    scratch: Scratch,
    policy: Arc<Policy>,
    gate: GateState,
    /// The latest reply.
    ruling: Option<Ruling>,
}

impl Replay {
    fn new(policy: &str) -> Self {
        let scratch = Scratch::new();
        let policy = policy_of(&scratch, policy);
        let gate = GateState::new(policy.clone(), vec![("planner".into(), Mode::Plan)], false);
        Self { scratch, policy, gate, ruling: None }
    }

    fn change_policy(&mut self, text: &str) {
        self.policy = policy_of(&self.scratch, text);
    }

    fn step(&mut self, pending: &mut PendingCall, event: Event) -> Vec<String> {
        let context = Context {
            policy: self.policy.clone(),
            resolve: &|_, path: &Path| path.to_owned(),
            read: &|_| None,
            random_id: &|| Some(RANDOM_ID.into()),
        };
        let action = pending.handle(&mut self.gate, &context, event);
        let mut lines = effect_lines(&mut self.gate);
        lines.push(match action {
            Action::UpdateHooks => "update hooks".into(),
            Action::Classify { .. } => "classify".into(),
            Action::RunPermissionHooks(_) => "run permission hooks".into(),
            Action::Ask { question, unanswered } => {
                assert_eq!(record_line(&unanswered), "deny by nobody");
                if question.optional { "ask to overrule".into() } else { "ask".into() }
            }
            Action::Record(record) => format!("record {}", record_line(&record)),
            Action::PrepareHooks => "prepare hooks".into(),
            Action::RevisePolicy(_) => "revise policy".into(),
            Action::Reply(ruling) => match self.ruling.insert(ruling) {
                Ruling::Allow(_) => "reply allow".into(),
                Ruling::Ask { .. } => "reply ask".into(),
                Ruling::Deny { .. } => "reply deny".into(),
            },
        });
        lines
    }

    fn judge(&mut self, call: ToolCall) -> (PendingCall, Vec<String>) {
        let (mut pending, first) = PendingCall::start(call);
        assert!(matches!(first, Action::UpdateHooks));
        let lines = self.step(&mut pending, Event::HooksUpdated { missed: false });
        (pending, lines)
    }

    /// Takes a call that the policy leaves to a person past the user's hooks.
    fn pass_hooks(&mut self, call: ToolCall) -> (PendingCall, Vec<String>) {
        let (mut pending, lines) = self.judge(call);
        assert_eq!(lines, ["run permission hooks"]);
        let lines = self.step(&mut pending, Event::PermissionHooksRan { refusal: None });
        (pending, lines)
    }

    fn open_question(&mut self, call: ToolCall) -> PendingCall {
        let (pending, lines) = self.pass_hooks(call);
        assert_eq!(lines, ["ask"]);
        pending
    }

    /// Takes a call on from its record.
    fn go_ahead(&mut self, pending: &mut PendingCall) -> Vec<String> {
        assert_eq!(self.step(pending, Event::Recorded(Ok(()))), ["prepare hooks"]);
        self.step(pending, Event::HooksPrepared)
    }

    fn denial(&self) -> &str {
        let Some(Ruling::Deny { message, .. }) = &self.ruling else { panic!("{:?}", self.ruling) };
        message
    }
}

fn call(name: &str, input: Value) -> ToolCall {
    ToolCall { name: name.into(), input, id: "t1".into(), ..ToolCall::default() }
}

fn bash(command: &str) -> ToolCall {
    call("Bash", json!({"command": command}))
}

fn client_allows(details: Value) -> Event {
    Event::Answered(Answer { details, ..Answer::new(Choice::Allow, Decider::Client) })
}

#[test]
fn an_approval_takes_effect_only_once_it_is_in_the_log() {
    let mut replay = Replay::new("permissions.allow = ['mcp__db__query']");
    let input = json!({"sql": "select 1"});
    let (mut pending, lines) = replay.judge(call("mcp__db__query", input.clone()));
    assert_eq!(lines, ["record allow by policy"]);
    assert!(!replay.gate.redeem_call("db", None, "mcp__db__query", &input));
    assert_eq!(replay.go_ahead(&mut pending), ["reply allow"]);
    assert!(!replay.gate.redeem_call("db", None, "mcp__db__query", &json!({"sql": "drop table a"})));
    assert!(replay.gate.redeem_call("db", None, "mcp__db__query", &input));
    assert!(!replay.gate.redeem_call("db", None, "mcp__db__query", &input));

    let (mut pending, _) = replay.judge(call("mcp__db__query", input.clone()));
    assert_eq!(replay.step(&mut pending, Event::Recorded(Err("the disk is full".into()))), DENIED_BY_POLICY);
    assert!(replay.denial().contains("could not be recorded: the disk is full"));
    assert!(!replay.gate.redeem_call("db", None, "mcp__db__query", &input));
}

#[test]
fn an_event_out_of_turn_denies_the_call() {
    let mut replay = Replay::new("");
    for event in [Event::Recorded(Ok(())), Event::HooksPrepared, Event::PolicyRevised(Ok(()))] {
        let mut pending = replay.open_question(bash("mkdir a"));
        assert_eq!(replay.step(&mut pending, event), ["reply deny"]);
        assert_eq!(replay.step(&mut pending, client_allows(json!({}))), ["reply deny"]);
    }
}

#[test]
fn a_rewritten_input_is_decided_again() {
    let mut replay = Replay::new("permissions.deny = ['Bash(rm *)']");
    let mut pending = replay.open_question(bash("mkdir a"));
    assert_eq!(
        replay.step(&mut pending, client_allows(json!({"updatedInput": {"command": "rm a"}}))),
        DENIED_BY_POLICY
    );
    assert_eq!(replay.gate.take_denials()[0].tool_input, json!({"command": "rm a"}));

    let mut pending = replay.open_question(bash("mkdir a"));
    let answer = client_allows(json!({"updatedInput": {"command": "mkdir b"}}));
    assert_eq!(replay.step(&mut pending, answer), ["record allow by client"]);
    replay.go_ahead(&mut pending);
    assert_eq!(replay.ruling, Some(Ruling::Allow(json!({"command": "mkdir b"}))));
}

#[test]
fn a_policy_that_changes_under_an_open_question_has_the_last_word() {
    for (policy, expected) in [
        ("permissions.deny = ['Bash(mkdir *)']", &DENIED_BY_POLICY[..]),
        ("permissions.ask_other = ['Bash(mkdir *)']", &DENIED_BY_POLICY),
        (
            "permissions = { mode = 'plan', allowed_modes = ['plan'] }",
            &["log mode plan", "log deny by policy", "reply deny"],
        ),
        ("permissions.deny = ['Bash(rm *)']", &["record allow by client"]),
    ] {
        let mut replay = Replay::new("");
        let mut pending = replay.open_question(call("Bash", json!({"command": "mkdir a"})));
        replay.change_policy(policy);
        assert_eq!(replay.step(&mut pending, client_allows(json!({}))), expected, "{policy}");
    }
}

#[test]
fn a_mode_that_changes_under_an_open_question_has_the_last_word() {
    for (mode, expected) in [
        (Mode::Plan, &DENIED_BY_POLICY[..]),
        (Mode::DontAsk, &DENIED_BY_POLICY),
        (Mode::AcceptEdits, &["record allow by client"]),
    ] {
        let mut replay = Replay::new("");
        let file = replay.scratch.places.cwd.join("a");
        let mut pending = replay.open_question(call("Write", json!({"file_path": file, "content": ""})));
        replay.gate.set_mode(&replay.policy, mode).unwrap();
        assert_eq!(effect_lines(&mut replay.gate), [format!("log mode {}", word(&mode))]);
        assert_eq!(replay.step(&mut pending, client_allows(json!({}))), expected, "{mode:?}");
    }
}

#[test]
fn a_refusal_keeps_its_words_and_changes_no_permissions() {
    let mut replay = Replay::new("");
    let mut pending = replay.open_question(bash("mkdir a"));
    let details =
        json!({"message": "No.", "interrupt": true, "updatedPermissions": [{"type": "setMode", "mode": "auto"}]});
    let answer = Answer { details, ..Answer::new(Choice::Deny, Decider::Client) };
    assert_eq!(replay.step(&mut pending, Event::Answered(answer)), ["log deny by client", "reply deny"]);
    assert_eq!(replay.ruling, Some(Ruling::Deny { message: "No.".into(), interrupt: true }));
    assert_eq!(replay.gate.mode(), Mode::Default);
}

#[test]
fn updated_permissions_follow_the_record_and_keep_to_the_revised_policy() {
    let mut replay = Replay::new("");
    let mut pending = replay.open_question(bash("mkdir a"));
    let updates = json!([
        {"type": "setMode", "mode": "auto"},
        {"type": "setMode", "mode": "acceptEdits"},
        {"type": "addRules", "behavior": "allow", "rules": [{"toolName": "Bash"}]},
    ]);
    let answer = client_allows(json!({"updatedPermissions": updates}));
    assert_eq!(replay.step(&mut pending, answer), ["record allow by client"]);
    assert_eq!(replay.go_ahead(&mut pending), ["revise policy"]);
    replay.change_policy("permissions.allowed_modes = ['default', 'acceptEdits']");
    let lines = replay.step(&mut pending, Event::PolicyRevised(Ok(())));
    assert!(lines[0].starts_with("notice updatedPermissions: the policy does not allow the mode auto"), "{lines:?}");
    assert_eq!(lines[1..], ["log mode acceptEdits", "reply allow"]);
}

#[test]
fn an_approval_for_the_session_ends_with_its_policy() {
    let mut replay = Replay::new("");
    let mut pending = replay.open_question(bash("mkdir a"));
    replay.step(&mut pending, Event::Answered(Answer::new(Choice::AllowSession, Decider::Bus)));
    assert_eq!(replay.pass_hooks(bash("mkdir a")).1, ["record allow by bus"]);
    assert_eq!(replay.pass_hooks(bash("mkdir b")).1, ["ask"]);
    replay.change_policy("");
    assert_eq!(replay.pass_hooks(bash("mkdir a")).1, ["ask"]);
}

#[test]
fn the_users_hooks_can_refuse_a_call_and_none_can_be_missed() {
    let mut replay = Replay::new("permissions.allow = ['Bash(make)']");
    let (mut pending, _) = PendingCall::start(bash("make"));
    assert_eq!(replay.step(&mut pending, Event::HooksUpdated { missed: true }), DENIED_BY_POLICY);
    assert!(replay.denial().contains("Hooks were added"));

    // A hook's refusal is in the log already.
    let (mut pending, _) = replay.judge(bash("mkdir a"));
    assert_eq!(replay.step(&mut pending, Event::PermissionHooksRan { refusal: Some("No.".into()) }), ["reply deny"]);
    assert_eq!(replay.judge(bash("make")).1, ["record allow by policy"]);
    replay.gate.update_call("t1", |call| call.hooks.refusal = Some("Not now.".into()));
    assert_eq!(replay.judge(bash("make")).1, ["reply deny"]);
    assert_eq!(replay.denial(), "Not now.");
}

#[test]
fn a_clients_hook_answers_only_what_no_rule_asks_and_its_strictest_answer_counts() {
    let mut replay = Replay::new("permissions = { allow = ['Bash(make)'], ask = ['Bash(touch *)'] }");
    replay.gate.note_hook_decision("t1", Some(HookDecision::Allow));
    assert_eq!(replay.pass_hooks(bash("mkdir a")).1, ["record allow by client"]);
    assert_eq!(replay.pass_hooks(bash("touch a")).1, ["ask"]);
    for later in [Some(HookDecision::Ask), Some(HookDecision::Allow), None] {
        replay.gate.note_hook_decision("t1", later);
        assert_eq!(replay.pass_hooks(bash("make")).1, ["ask"]);
    }
}

#[test]
fn only_the_policys_approvers_answer_without_a_question() {
    let by_client = || ToolCall { by_client: true, ..bash("mkdir a") };
    let in_terminal = || ToolCall { has_own_prompt: true, ..bash("mkdir a") };
    let mut replay = Replay::new("");
    assert_eq!(replay.pass_hooks(by_client()).1, ["record allow by client"]);
    let (mut pending, lines) = replay.pass_hooks(in_terminal());
    assert_eq!(lines, ["record ask by policy"]);
    assert_eq!(replay.go_ahead(&mut pending), ["reply ask"]);
    for policy in ["permissions.approvers = ['bus']", "permissions.ask_other = ['Bash(mkdir *)']"] {
        replay.change_policy(policy);
        assert_eq!(replay.pass_hooks(by_client()).1, ["ask"]);
        assert_eq!(replay.pass_hooks(in_terminal()).1, ["ask"]);
    }
    replay.gate = GateState::new(replay.policy.clone(), Vec::new(), true);
    assert_eq!(replay.pass_hooks(bash("mkdir a")).1, DENIED_BY_NOBODY);
}

#[test]
fn the_judges_third_denial_in_a_row_may_be_overruled_for_the_same_input_only() {
    let mut replay = Replay::new("permissions.mode = 'auto'");
    for (answer, expected) in [
        (json!({"updatedInput": {"command": "terraform apply"}}), &DENIED_BY_POLICY[..]),
        (json!({}), &["record allow by client"]),
    ] {
        for _ in 0..2 {
            assert_eq!(replay.judge(bash("git reset --hard")).1, DENIED_BY_POLICY);
        }
        let (mut pending, lines) = replay.pass_hooks(ToolCall { by_client: true, ..bash("git reset --hard") });
        assert_eq!(lines, ["ask to overrule"]);
        assert_eq!(replay.step(&mut pending, client_allows(answer)), expected);
    }
}

#[test]
fn a_classifier_without_a_verdict_leaves_the_call_to_a_person() {
    let mut replay = Replay::new("permissions.mode = 'auto'\nclassifier.model = 'judge'");
    let verdict = |allows| Ok(Classification { allows, reason: "Because.".into() });
    for (classification, expected) in [
        (verdict(true), &["record allow by classifier"][..]),
        (verdict(false), &["log deny by classifier", "reply deny"]),
        (Err("it did not answer in time".into()), &["run permission hooks"]),
    ] {
        let (mut pending, lines) = replay.judge(bash("touch .gitmodules"));
        assert_eq!(lines, ["classify"]);
        assert_eq!(replay.step(&mut pending, Event::Classified(classification)), expected);
    }
}

#[test]
fn an_approved_plan_brings_back_the_mode_before_it() {
    let mut replay = Replay::new("permissions.mode = 'acceptEdits'");
    let (mut pending, _) = replay.judge(call("EnterPlanMode", json!({})));
    assert_eq!(replay.go_ahead(&mut pending), ["log mode plan", "reply allow"]);
    replay.gate.note_hook_decision("t1", Some(HookDecision::Allow));
    let mut pending = replay.open_question(call("ExitPlanMode", json!({})));
    assert_eq!(replay.step(&mut pending, client_allows(json!({}))), ["record allow by client"]);
    assert_eq!(replay.gate.mode(), Mode::Plan);
    assert_eq!(replay.go_ahead(&mut pending), ["log mode acceptEdits", "reply allow"]);
}

#[test]
fn a_subagent_keeps_to_its_stricter_mode_and_does_not_move_the_session() {
    let mut replay = Replay::new("permissions.mode = 'acceptEdits'");
    let workspace = replay.scratch.places.cwd.clone();
    let write = || call("Write", json!({"file_path": workspace.join("a"), "content": ""}));
    assert_eq!(replay.judge(write()).1, ["record allow by policy"]);
    let event = json!({"tool_use_id": "t1", "agent_id": "a1", "agent_type": "planner", "cwd": workspace.join("sub")});
    replay.gate.note_hook_event(&HookEvent::parse(&event));
    assert_eq!(replay.judge(write()).1, DENIED_BY_POLICY);
    assert_eq!(replay.gate.locate("a", Path::new("/")), workspace.join("a"));
}

#[test]
fn a_grants_mark_works_once_and_ends_when_another_call_shows_it() {
    let mut replay = Replay::new(
        "permissions.allow = ['Bash(make deploy)']\n[commands.deploy]\nrules = ['Bash(make deploy)']\nenv.pass = ['TOKEN']",
    );
    let marked = format!("make deploy # corral-grant-{RANDOM_ID}");
    let script = format!("eval '{marked}' < /dev/null && pwd -P");
    let approve = |replay: &mut Replay| {
        let (mut pending, _) = replay.judge(bash("make deploy"));
        replay.go_ahead(&mut pending);
        assert_eq!(replay.ruling, Some(Ruling::Allow(json!({"command": marked}))));
    };
    approve(&mut replay);
    assert_eq!(replay.gate.redeem_command(&script).unwrap().table, "deploy");
    assert!(replay.gate.redeem_command(&script).is_none());
    approve(&mut replay);
    replay.judge(bash(&format!("echo {RANDOM_ID}")));
    assert!(replay.gate.redeem_command(&script).is_none());
}
