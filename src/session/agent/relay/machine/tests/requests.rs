//! What either side may ask of the other, and in which order.

use super::*;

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

#[test]
fn a_client_is_held_back_while_the_cli_owes_it_too_many_answers() {
    let mut replay = Replay::ready("");
    let mut sent = 0;
    while !replay.machine.holds_client_back() && sent < 5000 {
        replay.client(request(&format!("r{sent}"), json!({"subtype": "interrupt"})));
        sent += 1;
    }
    assert_eq!(sent, 4096);
    replay.cli(success("r7", json!({})));
    assert!(!replay.machine.holds_client_back());
}
