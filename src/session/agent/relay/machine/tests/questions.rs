//! Calls that go to the gate, and questions that go to the client.

use super::*;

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
