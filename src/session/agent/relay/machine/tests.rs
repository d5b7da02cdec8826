//! Replays conversations through the relay. Each event gives the lines of a transcript.

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::claude::protocol::{CliMessage, HookDecision, Initialize, Size};
use crate::policy::scratch::Scratch;
use crate::policy::{Mode, word};
use crate::session::agent::gate::tests::{effect_lines, policy_of};
use crate::session::approvals::Question;

const NOTHING: [&str; 0] = [];

/// Stands in for the driver. Writes are flushed at once, and what is reported at once is given by the fields.
struct Replay {
    scratch: Scratch,
    policy: Arc<Policy>,
    gate: GateState,
    machine: Machine,
    /// The latest frame that went to either side.
    sent: Value,
    /// The latest call that went to the gate.
    deciding: Option<(TaskId, ToolCall)>,
    mcp_refusal: Option<Value>,
    revision: Result<(), String>,
}

fn request(id: &str, body: Value) -> Value {
    Request::new(id, body).frame
}

fn success(id: &str, payload: Value) -> Value {
    Response::new(id, Ok(payload)).frame
}

fn can_use_tool(id: &str) -> Value {
    request(
        id,
        json!({"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ls"}, "tool_use_id": "t1"}),
    )
}

fn hook_callback(id: &str, event: &str) -> Value {
    let input = json!({"hook_event_name": event, "tool_use_id": "t1", "permission_mode": "default"});
    request(id, json!({"subtype": "hook_callback", "callback_id": "theirs", "input": input}))
}

fn prompt() -> Value {
    json!({"type": "user", "message": {"content": "hello"}, "client_composed": true})
}

fn state(state: &str) -> Value {
    json!({"type": "system", "subtype": "session_state_changed", "state": state, "sdk_host_only": true})
}

fn block(message_type: &str, block: Value) -> Value {
    json!({"type": message_type, "message": {"content": [block]}})
}

fn managed_settings() -> Value {
    let settings =
        json!({"permissions": {"ask": ["*"]}, "allowManagedHooksOnly": true, "allowManagedPermissionRulesOnly": true});
    json!({"sources": [{"source": "policySettings", "settings": settings}]})
}

fn summary(frame: &Value) -> String {
    let word = |pointer: &str| frame.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    match word("/type") {
        "control_request" => format!("{} {}", word("/request/subtype"), word("/request_id")),
        "control_response" => format!("{} {}", word("/response/subtype"), word("/response/request_id")),
        "control_cancel_request" => format!("cancel {}", word("/request_id")),
        other => other.into(),
    }
}

impl Replay {
    /// The client has sent `initialize` with `hooks`, and the CLI has answered nothing.
    fn starting(policy: &str, hooks: Value) -> Self {
        let scratch = Scratch::new();
        let policy = policy_of(&scratch, policy);
        let settings = Settings { has_client: true, client_answers: true, ..Settings::default() };
        let mut replay = Self {
            gate: GateState::new(policy.clone(), Vec::new(), false),
            machine: Machine::new(settings),
            scratch,
            policy,
            sent: Value::Null,
            deciding: None,
            mcp_refusal: None,
            revision: Ok(()),
        };
        let initialize = Initialize::parse(request("init", json!({"subtype": "initialize", "hooks": hooks}))).unwrap();
        let lines = replay.report(Event::Started { initialize, first: None });
        assert_eq!(lines, ["to cli: initialize init", "to cli: get_settings corral-0"]);
        replay
    }

    fn with_hooks(policy: &str, hooks: Value) -> Self {
        let mut replay = Self::starting(policy, hooks);
        replay.cli(success("init", json!({})));
        assert_eq!(replay.cli(success("corral-0", managed_settings())), ["confirm", "to client: success init"]);
        replay
    }

    fn ready(policy: &str) -> Self {
        Self::with_hooks(policy, Value::Null)
    }

    fn cli(&mut self, frame: Value) -> Vec<String> {
        self.report(Event::FromCli(CliMessage::parse(frame)))
    }

    fn client(&mut self, frame: Value) -> Vec<String> {
        let size = Size::of(&frame);
        self.report(Event::FromClient(ClientMessage::parse(frame), size))
    }

    fn rule(&mut self, ruling: Ruling) -> Vec<String> {
        let task = self.deciding.as_ref().unwrap().0;
        self.report(Event::Decided { task, ruling })
    }

    fn ask(&mut self) -> (TaskId, Vec<String>) {
        let task = self.machine.new_task();
        let request = json!({"tool_use_id": "t1", "matched_ask_rule": "*", "of_tomorrow": 1});
        let question = Question { tool_name: "Bash".into(), input: json!({}), request, ..Question::default() };
        (task, self.report(Event::QuestionOpened { task, question }))
    }

    fn payload(&self) -> &Value {
        &self.sent["response"]["response"]
    }

    fn send(&mut self, side: &str, frame: Value) -> String {
        self.sent = frame;
        format!("{side}: {}", summary(&self.sent))
    }

    fn report(&mut self, event: Event) -> Vec<String> {
        let actions = self.machine.handle(&mut self.gate, &self.policy, event).unwrap();
        let mut lines = effect_lines(&mut self.gate);
        for action in actions {
            lines.extend(self.perform(action));
        }
        lines
    }

    fn perform(&mut self, action: Action) -> Vec<String> {
        vec![match action {
            Action::FlushCli => return self.report(Event::CliFlushed),
            Action::CheckMcpMessage { request, share } => {
                return self.report(Event::McpMessageChecked { request, share, refusal: self.mcp_refusal.clone() });
            }
            Action::RevisePolicy { revision, .. } => {
                let later = self.report(Event::PolicyRevised { revision, outcome: self.revision.clone() });
                return [vec!["revise policy".into()], later].concat();
            }
            Action::SendToCli(frame) => self.send("to cli", frame),
            Action::InitializeCli(initialize) => self.send("to cli", initialize.into_frame()),
            Action::AnswerCli { response, .. } => self.send("to cli", response.frame),
            Action::SendToClient(frame) => self.send("to client", frame),
            Action::AnswerClient { response, .. } => self.send("to client", response.frame),
            Action::Print(message) => self.send("print", message.frame),
            Action::PrintMode { mode, .. } => format!("print mode {}", word(&mode)),
            Action::CloseCli => "close cli".into(),
            Action::AnswerDaemon { reply, .. } => format!("to daemon: {}", reply.unwrap_or_else(Value::from)),
            Action::AnswerQuestion { answer: Some(answer), .. } => format!("answer {}", word(&answer.choice)),
            Action::AnswerQuestion { answer: None, .. } => "next approver".into(),
            Action::Decide { task, call } => format!("decide {}", self.deciding.insert((task, *call)).1.name),
            Action::AbortDecision(_) => "abort decision".into(),
            Action::CheckMentions(text) => format!("check {text}"),
            Action::Confirm { .. } => "confirm".into(),
            Action::LogResult(result) => format!("log result {}", result.subtype),
            Action::LogUnasked { error, .. } => format!("log unasked: {error}"),
            Action::Notice(_) => "notice".into(),
            Action::FailUngated(problem) => format!("fail: {problem}"),
        }]
    }
}

#[test]
fn nothing_is_passed_on_until_the_settings_are_checked_in_whichever_order_the_cli_replies() {
    let replies = [success("init", json!({})), success("corral-0", managed_settings())];
    for [first, second] in [[0, 1], [1, 0]] {
        let mut replay = Replay::starting("", Value::Null);
        assert_eq!(replay.client(prompt()), NOTHING);
        assert_eq!(replay.cli(replies[first].clone()), NOTHING);
        assert_eq!(replay.client(request("r1", json!({"subtype": "interrupt"}))), NOTHING);
        assert_eq!(
            replay.cli(replies[second].clone()),
            ["confirm", "to client: success init", "to cli: user", "to cli: interrupt r1"]
        );
    }
}

#[test]
fn a_change_of_mode_that_waited_for_the_handshake_is_logged_after_the_confirmation() {
    let mut replay = Replay::starting("", Value::Null);
    assert_eq!(replay.client(request("r1", json!({"subtype": "set_permission_mode", "mode": "plan"}))), NOTHING);
    replay.cli(success("init", json!({})));
    assert_eq!(
        replay.cli(success("corral-0", managed_settings())),
        ["confirm", "to client: success init", "log mode plan", "to cli: set_permission_mode r1"]
    );
}

#[test]
fn a_failed_handshake_never_passes_a_prompt_on() {
    for (initialized, settings, problem) in [
        (success("init", json!({})), json!({}), "it has not loaded the managed settings"),
        (success("init", json!({"hooks_applied": false})), managed_settings(), "it did not take the gate's hook"),
        (Response::new("init", Err("no".into())).frame, managed_settings(), "it refused to start: no"),
    ] {
        let mut replay = Replay::starting("", Value::Null);
        replay.client(prompt());
        replay.cli(initialized);
        assert_eq!(replay.cli(success("corral-0", settings)), [format!("fail: {problem}")]);
        assert_eq!(replay.cli(success("corral-0", managed_settings())), NOTHING);
        assert_eq!(replay.client(prompt()), NOTHING);
        assert!(!replay.machine.takes_prompts());
    }
}

#[test]
fn a_cli_that_ends_during_the_handshake_is_not_confirmed() {
    let mut replay = Replay::starting("", Value::Null);
    assert_eq!(replay.report(Event::CliEnded), NOTHING);
    let mut replay = Replay::starting("", Value::Null);
    replay.cli(success("init", json!({})));
    assert_eq!(replay.report(Event::CliEnded), ["fail: it has not loaded the managed settings"]);
}

#[test]
fn the_client_can_answer_the_cli_during_the_handshake_but_not_for_it() {
    let mut replay = Replay::starting("", Value::Null);
    assert_eq!(replay.cli(request("c1", json!({"subtype": "mcp_message"}))), ["to client: mcp_message c1"]);
    assert_eq!(replay.client(success("c1", json!({}))), ["to cli: success c1"]);
    replay.cli(success("init", json!({})));
    assert_eq!(replay.client(success("corral-0", managed_settings())), NOTHING);
}

#[test]
fn unknown_fields_travel_unchanged_and_in_their_order() {
    let mut replay = Replay::ready("");
    let from_cli = [
        r#"{"z":null,"type":"assistant","message":{"content":[{"y":1,"type":"tool_use"}]},"a":[]}"#,
        r#"{"z":null,"type":"of_tomorrow","a":1.5}"#,
        r#"{"z":null,"request":{"y":1,"subtype":"dialog"},"type":"control_request","request_id":"c1"}"#,
    ];
    for line in from_cli {
        replay.cli(serde_json::from_str(line).unwrap());
        assert_eq!(replay.sent.to_string(), line);
    }
    let from_client = [
        r#"{"z":null,"response":{"y":1,"request_id":"c1","subtype":"success"},"type":"control_response"}"#,
        r#"{"z":null,"client_composed":true,"type":"user","message":{"y":1}}"#,
        r#"{"type":"control_request","request_id":"r1","request":{"z":null,"subtype":"set_model"}}"#,
    ];
    for line in from_client {
        replay.client(serde_json::from_str(line).unwrap());
        assert_eq!(replay.sent.to_string(), line);
    }
}

#[test]
fn the_cli_hears_the_gates_ruling_once_and_only_an_approval_allows() {
    let mut replay = Replay::ready("");
    for (ruling, result) in [
        (Ruling::Allow(json!({"a": 1})), json!({"behavior": "allow", "updatedInput": {"a": 1}})),
        (Ruling::Ask { reason: "Ask.".into(), input: json!({}) }, json!({"behavior": "deny", "message": "Ask."})),
        (
            Ruling::Deny { message: "No.".into(), interrupt: true },
            json!({"behavior": "deny", "message": "No.", "interrupt": true}),
        ),
    ] {
        assert_eq!(replay.cli(can_use_tool("c1")), ["decide Bash"]);
        assert_eq!(replay.client(success("c1", json!({"behavior": "allow"}))), NOTHING);
        assert_eq!(replay.rule(ruling), ["to cli: success c1"]);
        assert_eq!(*replay.payload(), result);
        assert_eq!(replay.rule(Ruling::Allow(json!({}))), NOTHING);
    }
}

#[test]
fn a_cancel_withdraws_the_question_and_a_late_answer_is_dropped() {
    let mut replay = Replay::ready("");
    replay.cli(can_use_tool("c1"));
    let (question, lines) = replay.ask();
    assert_eq!(lines, ["to client: can_use_tool corral-1"]);
    assert_eq!(replay.cli(cancellation("c1")), ["abort decision"]);
    assert_eq!(replay.report(Event::QuestionWithdrawn(question)), ["to client: cancel corral-1"]);
    assert_eq!(replay.client(success("corral-1", json!({"behavior": "allow"}))), NOTHING);
}

#[test]
fn a_cancel_that_crosses_an_answer_gives_the_cli_at_most_one_response() {
    let mut replay = Replay::ready("");
    replay.cli(can_use_tool("c1"));
    let (question, _) = replay.ask();
    assert_eq!(replay.client(success("corral-1", json!({"behavior": "allow"}))), ["answer allow"]);
    assert_eq!(replay.cli(cancellation("c1")), ["abort decision"]);
    assert_eq!(replay.report(Event::QuestionWithdrawn(question)), NOTHING);
    assert_eq!(replay.rule(Ruling::Allow(json!({}))), NOTHING);

    replay.cli(can_use_tool("c2"));
    assert_eq!(replay.rule(Ruling::Allow(json!({}))), ["to cli: success c2"]);
    assert_eq!(replay.cli(cancellation("c2")), NOTHING);

    replay.cli(hook_callback("c3", "PreToolUse"));
    assert_eq!(replay.cli(cancellation("c3")), ["to client: cancel c3"]);
    assert_eq!(replay.client(success("c3", json!({"decision": "approve"}))), NOTHING);
    assert_eq!(replay.gate.update_call("t1", |call| call.hook_decision), None);
}

#[test]
fn neither_side_can_cancel_or_answer_what_is_not_its_own() {
    let mut replay = Replay::ready("");
    replay.ask();
    assert_eq!(replay.cli(cancellation("corral-1")), NOTHING);
    assert_eq!(replay.cli(success("corral-1", json!({"behavior": "allow"}))), NOTHING);
    assert_eq!(replay.client(cancellation("corral-1")), NOTHING);
    assert_eq!(replay.client(success("unknown", json!({"behavior": "allow"}))), NOTHING);
    let reserved = request("corral-7", json!({"subtype": "interrupt"}));
    assert_eq!(replay.client(reserved), ["notice", "to client: error corral-7"]);
    assert_eq!(replay.client(cancellation("r1")), ["to cli: cancel r1"]);
    assert_eq!(replay.client(success("corral-1", json!({"behavior": "deny"}))), ["answer deny"]);
    assert_eq!(replay.client(success("corral-1", json!({"behavior": "allow"}))), NOTHING);
}

#[test]
fn two_open_requests_with_one_id_both_fail() {
    let mut replay = Replay::ready("");
    let status = request("r1", json!({"subtype": "get_status"}));
    replay.client(status.clone());
    assert_eq!(
        replay.client(status),
        ["to cli: get_status r1", "to cli: cancel r1", "to client: error r1", "to client: error r1"]
    );
    assert_eq!(replay.cli(success("r1", json!({}))), NOTHING);

    // The answer to a request of the CLI's must not be taken for the answer to our question.
    replay.ask();
    assert_eq!(
        replay.cli(hook_callback("corral-1", "Stop")),
        ["to client: hook_callback corral-1", "to client: cancel corral-1", "next approver", "to cli: error corral-1"]
    );
    assert_eq!(replay.client(success("corral-1", json!({"behavior": "allow"}))), NOTHING);
}

#[test]
fn two_calls_with_one_id_are_each_decided_and_cancelled_together() {
    let mut replay = Replay::ready("");
    assert_eq!(replay.cli(can_use_tool("c1")), ["decide Bash"]);
    assert_eq!(replay.cli(can_use_tool("c1")), ["decide Bash"]);
    assert_eq!(replay.cli(cancellation("c1")), ["abort decision", "abort decision"]);
}

#[test]
fn a_client_that_has_ended_approves_nothing() {
    let mut replay = Replay::ready("");
    replay.client(prompt());
    replay.cli(hook_callback("c1", "PreToolUse"));
    replay.ask();
    assert_eq!(replay.report(Event::ClientEnded), ["to cli: success c1", "next approver"]);
    assert_eq!(HookDecision::parse(replay.payload()), Some(HookDecision::Deny));
    assert_eq!(replay.client(success("corral-1", json!({"behavior": "allow"}))), NOTHING);
    assert_eq!(replay.ask().1, ["next approver"]);
    assert_eq!(replay.cli(hook_callback("c2", "PreToolUse")), ["to cli: success c2"]);
    assert_eq!(HookDecision::parse(replay.payload()), Some(HookDecision::Deny));
    assert_eq!(replay.cli(hook_callback("c3", "Stop")), ["to cli: error c3"]);
}

#[test]
fn a_question_goes_to_the_matching_hooks_and_then_to_can_use_tool() {
    let matchers =
        json!([{"matcher": "Edit", "hookCallbackIds": ["edit"]}, {"matcher": "Bash", "hookCallbackIds": ["a", "b"]}]);
    let mut replay = Replay::with_hooks("", json!({"PermissionRequest": matchers}));
    assert_eq!(replay.ask().1, ["to client: hook_callback corral-1"]);
    assert_eq!(replay.sent["request"]["callback_id"], "a");
    // The next callback sees a mode that has changed meanwhile.
    replay.client(request("r1", json!({"subtype": "set_permission_mode", "mode": "acceptEdits"})));
    assert_eq!(replay.client(success("corral-1", json!({}))), ["to client: hook_callback corral-2"]);
    assert_eq!(replay.sent["request"]["input"]["permission_mode"], "acceptEdits");
    let failure = |id| Response::new(id, Err("it threw".into())).frame;
    assert_eq!(replay.client(failure("corral-2")), ["to client: can_use_tool corral-3"]);
    assert_eq!(replay.sent["request"]["of_tomorrow"], 1);
    assert!(replay.sent["request"].get("matched_ask_rule").is_none());
    assert_eq!(replay.client(failure("corral-3")), ["answer deny"]);

    replay.ask();
    let decision = json!({"hookSpecificOutput": {"decision": {"behavior": "allow"}}});
    assert_eq!(replay.client(success("corral-4", decision)), ["answer allow"]);
}

#[test]
fn a_clients_hook_sees_the_gates_mode_and_the_gate_hears_its_answer() {
    let mut replay = Replay::ready("permissions.mode = 'auto'");
    replay.cli(hook_callback("c1", "PreToolUse"));
    assert_eq!(replay.sent["request"]["input"]["permission_mode"], "auto");
    assert_eq!(replay.client(success("c1", json!({"decision": "block"}))), ["to cli: success c1"]);
    assert_eq!(replay.gate.update_call("t1", |call| call.hook_decision), Some(HookDecision::Deny));
}

#[test]
fn a_change_of_mode_is_logged_before_anybody_hears_of_it() {
    let mut replay = Replay::ready("permissions.allowed_modes = ['default', 'acceptEdits']");
    let set_mode = |mode| request("r1", json!({"subtype": "set_permission_mode", "mode": mode}));
    for refused in ["auto", "nonsense"] {
        assert_eq!(replay.client(set_mode(refused)), ["notice", "to client: error r1"]);
    }
    assert_eq!(
        replay.client(set_mode("acceptEdits")),
        ["log mode acceptEdits", "print mode acceptEdits", "to cli: set_permission_mode r1"]
    );
    assert_eq!(replay.sent["request"]["mode"], "default");
    replay.cli(success("r1", json!({"mode": "default"})));
    assert_eq!(replay.payload()["mode"], "acceptEdits");
}

#[test]
fn a_cli_is_told_of_plan_mode_before_it_hears_the_ruling() {
    let mut replay = Replay::ready("");
    replay.cli(can_use_tool("c1"));
    replay.gate.set_mode(&replay.policy, Mode::Plan).unwrap();
    assert_eq!(
        replay.rule(Ruling::Allow(json!({}))),
        ["log mode plan", "to cli: set_permission_mode corral-1", "to cli: success c1"]
    );
    assert_eq!(replay.cli(success("corral-1", json!({}))), NOTHING);
}

#[test]
fn a_request_does_not_overtake_a_prompt_whose_mentions_are_being_decided() {
    for may_expand in [true, false] {
        let mut replay = Replay::ready("");
        assert_eq!(replay.client(Prompt::new("see @a").into_frame()), ["check see @a"]);
        assert_eq!(replay.report(Event::MentionsChecked { may_expand }), ["to cli: user"]);
        assert_eq!(replay.sent["client_composed"] == true, !may_expand);

        replay.client(Prompt::new("see @b").into_frame());
        assert_eq!(replay.client(request("r1", json!({"subtype": "interrupt"}))), NOTHING);
        assert_eq!(replay.report(Event::MentionsChecked { may_expand }), ["to cli: user", "to cli: interrupt r1"]);
    }
}

#[test]
fn settings_reach_the_cli_only_after_the_policy_and_without_its_keys() {
    let mut replay = Replay::ready("permissions.models = ['*sonnet*']");
    let apply = |id, settings| request(id, json!({"subtype": "apply_flag_settings", "settings": settings}));
    let settings = json!({"permissions": {"allow": ["Bash"]}, "language": "de"});
    assert_eq!(replay.client(apply("r1", settings.clone())), ["revise policy", "to cli: apply_flag_settings r1"]);
    assert_eq!(replay.sent["request"]["settings"], json!({"language": "de"}));
    assert_eq!(replay.client(apply("r2", json!({"model": "claude-opus-4-6"}))), ["notice", "to client: error r2"]);
    replay.revision = Err("it is no rule".into());
    assert_eq!(replay.client(apply("r3", settings)), ["revise policy", "notice", "to client: error r3"]);
}

#[test]
fn a_server_that_the_policy_lacks_is_kept_from_the_cli() {
    let mut replay = Replay::ready("");
    let servers = json!({"own": {"type": "sdk"}, "db": {"command": "db"}});
    replay.client(request("r1", json!({"subtype": "mcp_set_servers", "servers": servers})));
    assert_eq!(replay.sent["request"]["servers"], json!({"own": {"type": "sdk", "name": "own"}}));
    replay.cli(success("r1", json!({})));
    assert_eq!(*replay.payload(), json!({"errors": {"db": "Corral's policy does not permit this server"}}));
}

#[test]
fn a_clients_own_read_is_passed_on_only_as_it_was_allowed() {
    let mut replay = Replay::ready("");
    let path = replay.scratch.places.cwd.join("notes");
    for (ruling, line) in [
        (Ruling::Deny { message: "No.".into(), interrupt: false }, "to client: error r1"),
        (Ruling::Allow(json!({"file_path": "/etc/passwd"})), "to client: error r1"),
        (Ruling::Allow(json!({"file_path": path})), "to cli: read_file r1"),
    ] {
        assert_eq!(replay.client(request("r1", json!({"subtype": "read_file", "path": "notes"}))), ["decide Read"]);
        assert!(replay.deciding.as_ref().unwrap().1.by_client);
        assert_eq!(replay.rule(ruling), [line]);
    }
    assert_eq!(replay.sent["request"]["path"], json!(path));
}

#[test]
fn a_refused_mcp_message_never_reaches_the_client() {
    let mut replay = Replay::ready("");
    replay.mcp_refusal = Some(json!({"error": "not approved"}));
    assert_eq!(replay.cli(request("c1", json!({"subtype": "mcp_message"}))), ["to cli: success c1"]);
    assert_eq!(*replay.payload(), json!({"mcp_response": {"error": "not approved"}}));
}

#[test]
fn a_call_that_ran_without_asking_ends_the_session() {
    let mut replay = Replay::ready("");
    let tool_use = |id| block("assistant", json!({"type": "tool_use", "id": id, "name": "Bash"}));
    let result = |id, is_error| {
        block("user", json!({"type": "tool_result", "tool_use_id": id, "is_error": is_error, "content": "said"}))
    };
    // A subagent's message may come after its question.
    replay.cli(can_use_tool("c1"));
    replay.cli(tool_use("t1"));
    assert_eq!(replay.cli(result("t1", false)), ["print: user"]);
    replay.cli(tool_use("t2"));
    assert_eq!(replay.cli(result("t2", true)), ["log unasked: said", "print: user"]);
    replay.cli(tool_use("t3"));
    assert_eq!(replay.cli(result("t3", false)), ["fail: it ran Bash without asking", "print: user"]);
}

#[test]
fn the_clis_input_stays_open_until_it_is_idle_and_has_caught_up() {
    let mut replay = Replay::ready("");
    replay.client(prompt());
    assert_eq!(replay.report(Event::ClientEnded), NOTHING);
    assert_eq!(replay.cli(state("running")), NOTHING);
    assert_eq!(replay.cli(json!({"type": "result", "subtype": "success"})), ["log result success", "print: result"]);
    assert_eq!(replay.cli(state("idle")), ["to cli: get_binary_version corral-1"]);
    assert_eq!(replay.cli(state("idle")), NOTHING);
    // It had not begun on the last prompt.
    replay.cli(state("running"));
    assert_eq!(replay.cli(success("corral-1", json!({}))), NOTHING);
    assert!(replay.machine.takes_prompts());
    assert_eq!(replay.cli(state("idle")), ["to cli: get_binary_version corral-2"]);
    assert_eq!(replay.cli(success("corral-2", json!({}))), ["close cli"]);
    assert!(!replay.machine.takes_prompts());
}

#[test]
fn open_requests_fail_when_the_cli_ends() {
    let mut replay = Replay::ready("");
    let task = replay.machine.new_task();
    let lines = replay.report(Event::DaemonRequest { task, request: json!({"subtype": "get_status"}) });
    assert_eq!(lines, ["to cli: get_status bus-corral-1"]);
    replay.client(request("r1", json!({"subtype": "get_status"})));
    assert_eq!(replay.report(Event::CliEnded), [r#"to daemon: "Claude Code has ended""#, "to client: error r1"]);
    assert_eq!(replay.client(request("r2", json!({"subtype": "get_status"}))), ["to client: error r2"]);
}

#[test]
fn only_a_result_makes_an_ending_good() {
    let mut replay = Replay::ready("");
    let status =
        |replay: &Replay| replay.machine.explain_ending(Ending { status: 0, reason: String::new() }, true).status;
    for (result, expected) in [
        (json!({"type": "result", "subtype": "success"}), 0),
        (json!({"type": "result", "subtype": "success", "is_error": true}), 1),
        (json!({"type": "result", "subtype": "error_max_turns"}), 3),
    ] {
        replay.client(prompt());
        assert_eq!(status(&replay), 1);
        replay.cli(result);
        assert_eq!(status(&replay), expected);
    }
}

#[test]
fn a_flood_of_requests_is_refused_until_some_are_over() {
    let mut replay = Replay::ready("");
    for number in 0..4096 {
        replay.cli(can_use_tool(&format!("c{number}")));
    }
    let one_more = Event::FromCli(CliMessage::parse(can_use_tool("more")));
    assert!(matches!(replay.machine.handle(&mut replay.gate, &replay.policy, one_more), Err(Error::Backlog { .. })));
    replay.cli(cancellation("c0"));
    assert_eq!(replay.cli(can_use_tool("more")), ["decide Bash"]);
}
