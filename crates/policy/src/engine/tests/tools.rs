//! The web, MCP, subagents, skills and the remaining tools.

use super::*;
use crate::engine::hidden_tools;
use crate::policy::McpMode;

#[test]
fn a_host_is_the_same_however_the_url_spells_it() {
    let rules = r#"deny = ["WebFetch(domain:bad.test)", "WebFetch(domain:192.0.2.1)"]
        allow = ["WebFetch(domain:*)"]"#;
    gate(Mode::Default, rules)
        .fetches(
            Deny,
            &["https://BAD.test.:8443/", "https://good.test@bad.test/", "http://bad%2etest", "https:bad.test"],
        )
        .fetches(Deny, &["http://0xc0000201/", "http://[::ffff:192.0.2.1]/", "https://bad.test\\@good.test/"])
        .fetches(Deny, &["file:///etc/passwd", "bad.test", ""])
        .fetches(Allow, &["https://bad.test@good.test/", "https://good.test/bad.test"]);
}

#[test]
fn a_fetch_that_the_proxy_would_refuse_is_denied() {
    let network = "[network]\nallowed_domains = [\"*.a.test\", \"b.test:443\"]\ndenied_domains = [\"x.a.test\"]";
    gate(Mode::Default, &format!("{network}\nhost_ports = [3000]"))
        .fetches(Ask, &["https://y.a.test/", "http://b.test/", "http://localhost:3000/"])
        .fetches(Deny, &["https://x.a.test/", "https://c.test/", "https://b.test:8443/", "http://localhost:3001/"]);
    gate(Mode::Default, &format!("{network}\nunlisted = \"ask\""))
        .fetches(Ask, &["https://c.test/"])
        .fetches(Deny, &["https://x.a.test/"]);
}

#[test]
fn a_websocket_obeys_host_denials_and_needs_its_own_approval() {
    let socket = |url| json!({ "ws": { "url": url } });
    let rules = "deny = [\"WebFetch(domain:bad.test)\"]\nallow = [\"Bash\", \"WebFetch(domain:*.test)\"";
    gate(Mode::Default, &format!("{rules}]")).expect(Ask, "Monitor", &socket("wss://good.test"));
    gate(Mode::Default, &format!("{rules}, \"Monitor\"]"))
        .expect(Allow, "Monitor", &socket("wss://good.test"))
        .expect(Deny, "Monitor", &socket("wss://bad.test"))
        .expect(Deny, "Monitor", &json!({ "command": "ls", "ws": { "url": "wss://bad.test" } }));
}

#[test]
fn an_mcp_override_only_tightens_in_every_mode() {
    let input = json!({});
    for mode in MODES {
        let gate = gate(mode, r#"allow = ["mcp__db__get_*"]"#);
        for tool_name in ["mcp__db__get_row", "mcp__db__list_rows", "mcp__db__drop_table", "mcp__db__frob"] {
            let call = Call { tool_name, input: &input, mcp_server: Some("db") };
            let under = |mcp_override| gate.engine.decide(call, Facts { mcp_override, ..gate.facts() });
            let plain = under(None);
            let pinned = under(Some(McpMode::Default));
            assert!(pinned.verdict >= plain.verdict && under(Some(McpMode::Auto)).verdict >= plain.verdict);
            assert_eq!(pinned.verdict == Allow, tool_name == "mcp__db__get_row" && mode != Mode::Plan, "{mode:?}");
            assert_ne!(pinned.basis, Basis::Uncertain, "a classifier could lift the override");
        }
    }
}

#[test]
fn a_policys_override_holds_its_own_server_only() {
    let gate = gate(Mode::BypassPermissions, "[mcp.my-db]\nmode = \"default\"");
    assert_eq!(gate.decide("mcp__my-db__query", &json!({})).rule.as_deref(), Some("mcp.my-db.mode"));
    gate.expect(Ask, "mcp__my-db__query", &json!({})).expect(Allow, "mcp__other__query", &json!({}));
}

#[test]
fn a_server_cannot_borrow_anothers_approval_through_its_name() {
    let gate = gate(Mode::Default, r#"allow = ["mcp__git"]"#);
    let input = json!({});
    let from = |server| Call { tool_name: "mcp__git__x__y", input: &input, mcp_server: Some(server) };
    assert_eq!(gate.engine.decide(from("git"), gate.facts()).verdict, Allow);
    assert_eq!(gate.engine.decide(from("git__x"), gate.facts()).verdict, Ask);
}

#[test]
fn denying_a_server_denies_its_resources() {
    gate(Mode::Default, r#"deny = ["mcp__db", "mcp__docs__delete"]"#)
        .each(Deny, "ReadMcpResourceTool", "server", &["db"])
        .each(Allow, "ReadMcpResourceTool", "server", &["docs"]);
}

#[test]
fn subagents_and_skills_are_matched_by_name() {
    gate(Mode::Default, "deny = [\"Task(Explore)\", \"Agent(model:opus)\"]\nask = [\"Agent(general-purpose)\"]")
        .each(Deny, "Agent", "subagent_type", &["Explore", "explore"])
        .each(Allow, "Task", "subagent_type", &["Plan"])
        .each(Deny, "Agent", "model", &["opus"])
        .each(Deny, "Agent", "isolation", &["remote"])
        .expect(Ask, "Agent", &json!({}));
    gate(Mode::Default, "allow = [\"Skill(review)\", \"Skill(kit:*)\"]\ndeny = [\"Skill(review --post *)\"]")
        .each(Allow, "Skill", "skill", &["review", "/review", "kit:plan"])
        .each(Ask, "Skill", "skill", &["reviewer"])
        .expect(Deny, "Skill", &json!({ "skill": "review", "args": "--post 12" }));
}

#[test]
fn no_mode_or_wildcard_allows_an_unknown_tool() {
    for mode in MODES {
        let decision =
            gate(mode, r#"allow = ["*", "Bash", "Power*"]"#).decide("PowerShell", &json!({ "command": "ls" }));
        assert!(decision.verdict != Allow && decision.basis != Basis::Uncertain, "{mode:?}");
    }
    gate(Mode::Default, r#"allow = ["Novel"]"#).expect(Allow, "Novel", &json!({}));
}

#[test]
fn bookkeeping_runs_and_questions_reach_a_person_in_every_mode() {
    for mode in MODES {
        let question = if mode == Mode::DontAsk { Deny } else { Ask };
        gate(mode, r#"allow = ["ExitPlanMode"]"#)
            .expect(Allow, "StructuredOutput", &json!({}))
            .expect(Allow, "TodoWrite", &json!({}))
            .expect(question, "ExitPlanMode", &json!({}))
            .expect(question, "AskUserQuestion", &json!({}));
    }
}

#[test]
fn orchestration_is_refused_in_plan_and_where_it_loses_work() {
    gate(Mode::Plan, r#"allow = ["EnterWorktree"]"#).expect(Deny, "EnterWorktree", &json!({}));
    gate(Mode::Auto, r#"deny = ["Read(/private/**)"]"#)
        .expect(Allow, "ExitWorktree", &json!({ "discard_changes": false }))
        .expect(Deny, "ExitWorktree", &json!({ "discard_changes": true }))
        .expect(Deny, "CronCreate", &json!({ "durable": true }))
        .each(Deny, "Workflow", "scriptPath", &["private/x.js"]);
}

#[test]
fn tools_and_disallowed_tools_remove_exactly_what_they_name() {
    gate(
        Mode::BypassPermissions,
        "tools = [\"Read\", \"Write\", \"Task\"]\ndisallowed_tools = [\"Edit\", \"mcp__db\"]",
    )
    .runs(Deny, &["ls"])
    .writes(Allow, &["/ws/a"])
    .expect(Allow, "Agent", &json!({}))
    .expect(Allow, "StructuredOutput", &json!({}))
    .expect(Allow, "mcp__docs__get", &json!({}))
    .expect(Deny, "mcp__db__get", &json!({}));
    let policy = "[permissions]\ndeny = [\"Bash\", \"Read(.env)\"]\ndisallowed_tools = [\"Edit\", \"mcp__db\"]";
    assert_eq!(hidden_tools(&Policy::example(policy)), ["Bash", "Edit", "Monitor", "mcp__db__*"]);
}

#[test]
fn a_field_of_the_wrong_type_is_refused_where_it_is_needed_and_ignored_elsewhere() {
    let gate = gate(Mode::BypassPermissions, "");
    let refused = [
        ("Bash", json!({}), "`command`"),
        ("Bash", json!({"command": ["ls"]}), "`command`"),
        ("Monitor", json!({"command": "ls", "ws": "wss://example.com"}), "`url`"),
        ("Read", json!({}), "`file_path`"),
        ("Write", json!({"file_path": 1}), "`file_path`"),
        ("Grep", json!({"path": 1}), "`path`"),
        ("Glob", json!({"pattern": "a\0"}), "`pattern`"),
        ("WebFetch", json!({"url": {}}), "`url`"),
        ("Workflow", json!({"scriptPath": ""}), "`scriptPath`"),
    ];
    for (tool, input, field) in refused {
        let decision = gate.decide(tool, &input);
        assert_eq!((decision.verdict, decision.basis), (Deny, Basis::Input), "{tool} {input}");
        assert!(decision.reason.contains(field), "{tool} {input}: {}", decision.reason);
    }
    let allowed = [
        ("Bash", json!({"command": "ls", "ws": 1})),
        ("Monitor", json!({"command": "ls", "ws": null})),
        ("Grep", json!({"path": null, "glob": 1})),
        ("Glob", json!({"path": "", "pattern": ""})),
        ("Agent", json!({"isolation": 1, "subagent_type": []})),
        ("ReadMcpResourceTool", json!({"server": 1})),
        ("Workflow", json!({"scriptPath": 1})),
    ];
    for (tool, input) in allowed {
        gate.expect(Allow, tool, &input);
    }
}
