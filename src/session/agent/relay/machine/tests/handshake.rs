//! The start of a session.

use super::*;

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
