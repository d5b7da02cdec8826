//! What must be right before an agent starts, how it reaches the model, and how its end is reported.

use serde_json::json;

use crate::world::{KEY, Run, World, bash};

const STREAM: [&str; 3] = ["--input-format=stream-json", "--output-format=stream-json", "--verbose"];

#[test]
fn what_is_missing_or_unknown_is_named_and_nothing_runs() {
    let world = World::new();
    let model = world.model(json!([]));
    let claude = |arguments: &[&str]| world.claude("workstation", &model, arguments);
    let script = world.write("claude", "#!/bin/sh\n");
    for (mut command, variable, message) in [
        (claude(&["-p", "x"]), ("CORRAL_CLAUDE", "/missing"), "CORRAL_CLAUDE"),
        (claude(&["-p", "x"]), ("CORRAL_CLAUDE", script.to_str().unwrap()), "is a script"),
        (claude(&["-p", "x"]), ("ANTHROPIC_API_KEY", ""), "corral claude auth login"),
        (claude(&["-p", "x"]), ("CLAUDE_CODE_USE_VERTEX", "1"), "CLAUDE_CODE_USE_VERTEX"),
        (claude(&["-p", "x"]), ("ANTHROPIC_BASE_URL", "localhost"), "ANTHROPIC_BASE_URL"),
        (claude(&["-p", "x", "--bare"]), ("A", ""), "`--bare`"),
        (claude(&["-p", "x", "--brand-new"]), ("A", ""), "`--brand-new`"),
        (claude(&["-p", "x", "--permission-prompt-tool=mcp__a__b"]), ("A", ""), "`canUseTool`"),
        (claude(&["-p", "x", "--project-config-root=/"]), ("A", ""), "`--project-config-root`"),
        (claude(&["-p"]), ("A", ""), "no prompt"),
    ] {
        assert_eq!(command.env(variable.0, variable.1).run().fails(message).status, 125);
    }
    assert!(model.requests().is_empty());
    assert_eq!(claude(&["--version"]).env("ANTHROPIC_API_KEY", "").run().ok().stdout, "2.1.358 (Claude Code)\n");
}

#[test]
fn a_malformed_or_oversized_line_ends_the_session() {
    let world = World::new();
    let model = world.model(json!([]));
    let initialize = json!({"type": "control_request", "request_id": "1", "request": {"subtype": "initialize"}});
    for (input, message) in
        [(format!("{initialize}\n{{\"type\":\n"), "not stream-json"), ("x".repeat((64 << 20) + 1), "64 MiB")]
    {
        assert_eq!(world.claude("workstation", &model, &STREAM).run_with(input).fails(message).status, 125);
    }
    let prompt = json!({"type": "user", "message": {"role": "user", "content": "héllo"}, "field_of_tomorrow": 1});
    let ran =
        world.claude("workstation", &model, &STREAM).run_with(format!("\u{feff}{initialize}\r\n\r\n{prompt}\r\n")).ok();
    assert_eq!(ran.json_lines().last().unwrap()["result"], "done");
}

/// Stands in for a CLI of another version: it answers requests, with `SETTINGS` as those that it has loaded.
const OTHER_CLI: &str = r#"
#include <stdio.h>
#include <string.h>
int main(void) {
    static char line[1 << 16];
    while (fgets(line, sizeof line, stdin)) {
        char *id = strstr(line, "\"request_id\":\"");
        if (!id) { puts(AFTER_PROMPT); return 0; }
        printf("{\"type\":\"control_response\",\"response\":{\"subtype\":\"success\",\"request_id\":\"%s\",\"response\":"
               "{\"claude_code_version\":\"9.9.9\",\"sources\":[{\"source\":\"policySettings\",\"settings\":%s}]}}}\n", strtok(id + 14, "\""), SETTINGS);
        fflush(stdout);
    }
}"#;

#[test]
fn a_cli_must_confirm_the_gate_keep_to_it_and_give_a_result() {
    let world = World::new();
    let model = world.model(json!([]));
    let run = |settings: serde_json::Value, after_prompt: String| {
        world.write(
            "cli.c",
            format!("#define SETTINGS {:?}\n#define AFTER_PROMPT {after_prompt:?}\n{OTHER_CLI}", settings.to_string()),
        );
        world.host("cc -o ../cli cli.c").ok();
        world.claude("workstation", &model, &["-p", "x"]).env("CORRAL_CLAUDE", world.home.join("cli")).run()
    };
    let loaded = json!({"permissions": {"ask": ["mcp__*"]}, "allowManagedHooksOnly": true, "allowManagedPermissionRulesOnly": true});
    let result = json!({"type": "result", "subtype": "success", "result": "fine"}).to_string();
    let message = |kind, block| json!({"type": kind, "message": {"content": [block]}});
    let unasked = [
        message("assistant", json!({"type": "tool_use", "id": "1", "name": "Bash"})),
        message("user", json!({"type": "tool_result", "tool_use_id": "1"})),
    ];

    assert!(run(loaded.clone(), result.clone()).ok().stderr.contains("Claude Code 9.9.9"));
    assert_eq!(run(json!({}), result.clone()).fails("has not loaded the managed settings").status, 125);
    assert_eq!(
        run(loaded.clone(), format!("{}\n{}\n{result}", unasked[0], unasked[1]))
            .fails("ran Bash without asking")
            .status,
        125
    );
    assert_eq!(run(loaded.clone(), String::new()).status, 1);
    assert!(world.events("session_end")[3]["reason"].as_str().unwrap().ends_with("without a result"));
    assert_eq!(run(loaded, json!({"type": "result", "subtype": "error_during_execution"}).to_string()).status, 1);
}

#[test]
fn the_key_goes_over_tls_to_a_trusted_server_only() {
    let world = World::new();
    let make = "cd ..; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
        $new -subj /CN=authority -keyout ca.key -out ca.pem
        $new -subj /CN=model -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false
        cat cert.pem key.pem > server.pem";
    world.host(make).ok();
    let model = world.model_with(json!(["over TLS"]), &["--tls", world.home.join("server.pem").to_str().unwrap()]);
    world.claude("workstation", &model, &["-p", "MAIN"]).run().fails("NODE_EXTRA_CA_CERTS");
    assert!(model.requests().is_empty());
    let ran = world
        .claude("workstation", &model, &["-p", "MAIN"])
        .env("NODE_EXTRA_CA_CERTS", world.home.join("ca.pem"))
        .run()
        .ok();
    assert_eq!((ran.stdout.as_str(), &model.requests()[0]["x_api_key"]), ("over TLS\n", &json!(KEY)));
}

#[test]
fn print_mode_has_each_format_and_takes_a_piped_prompt() {
    let world = World::new();
    let model = world.model(json!(["the answer"]));
    let print = |flags: &[&str]| {
        world.claude("workstation", &model, &[&["-p", "explain"], flags].concat()).run_with("MAIN").ok()
    };
    assert_eq!(print(&[]).stdout, "the answer\n");
    assert_eq!(print(&["--output-format", "json"]).json_lines()[0]["result"], "the answer");
    let stream = print(&["--output-format", "stream-json", "--verbose"]).json_lines();
    let stream = &stream[stream.iter().position(|frame| frame["subtype"] == "init").unwrap()..];
    assert_eq!(
        stream.iter().map(|frame| frame["type"].as_str().unwrap()).collect::<Vec<_>>(),
        ["system", "assistant", "result"]
    );
    assert_eq!(stream[0]["permissionMode"], "auto");
}

#[test]
fn a_results_subtype_reaches_the_log_and_the_exit_status() {
    let world = World::new();
    let model = world.model(json!([bash("1", "ls"), bash("2", "ls"), bash("3", "ls")]));
    for (limit, flag, subtype, status) in [
        ("max_turns = 1", "--max-turns=9", "error_max_turns", 3),
        ("max_budget_usd = 0.000001", "--max-budget-usd=9", "error_max_budget_usd", 4),
    ] {
        let ran =
            world.claude(&world.policy(&format!("limits.{limit}")), &model, &["-p", "MAIN", flag]).run().fails(subtype);
        assert!(ran.status == status && ran.stderr.contains("the lower limit"), "{ran:?}");
        let result = world.events("result").pop().unwrap();
        assert!(
            result["subtype"] == subtype
                && result["total_cost_usd"].as_f64() > Some(0.0)
                && result["usage"].is_object(),
            "{result}"
        );
    }
    let wrong = |id| json!({"id": id, "name": "StructuredOutput", "input": {"n": "text"}});
    let model = world.model(json!([wrong("1"), wrong("2"), wrong("3")]));
    let schema = r#"--json-schema={"type":"object","properties":{"n":{"type":"number"}}}"#;
    let ran =
        world.claude("workstation", &model, &["-p", "MAIN", schema]).env("MAX_STRUCTURED_OUTPUT_RETRIES", "2").run();
    let result = world.events("result").pop().unwrap();
    assert_eq!((ran.status, result["subtype"].as_str()), (5, Some("error_max_structured_output_retries")));
    assert!(result["terminal_reason"].is_string());
}

#[test]
fn the_machines_own_managed_settings_are_kept() {
    let world = World::new();
    let hook = json!({"PostToolUse": [{"hooks": [{"type": "command", "command": "touch hook-ran"}]}]});
    let settings = json!({"permissions": {"deny": ["Bash(mkdir *)"]}, "allowManagedHooksOnly": false, "hooks": hook});
    world.write(world.root.join("etc/claude-code/managed-settings.json"), settings.to_string());
    world.write(world.root.join("etc/claude-code/CLAUDE.md"), "The company's words.");
    world.admin(&format!(
        "cd {}; cp -a /etc/passwd /etc/ld.so.cache /etc/alternatives etc 2>/dev/null; mount --bind etc /etc",
        world.root.display()
    ));
    let model = world.model(json!([bash("denied", "mkdir d"), bash("allowed", "touch f")]));
    world.prompt("workstation", &model);
    assert!(
        world.read("hook-ran").is_some() && world.read("f").is_some() && model.heard().contains("The company's words.")
    );
    assert_eq!(world.decision("denied")["rule"], "Bash(mkdir *)");
}
