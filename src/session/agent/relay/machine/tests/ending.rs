//! The end of a session.

use super::*;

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
