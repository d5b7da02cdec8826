//! The file tools.

use super::*;

#[test]
fn a_denial_needs_the_link_or_its_target_and_an_approval_both() {
    gate(Mode::Default, "allow = [\"Edit(src/**)\"]\ndeny = [\"Read(.env)\"]")
        .reads(Deny, &["/ws/notes", "a/../.env", "/ws//.env/"])
        .writes(Allow, &["/ws/src/a.rs"])
        .writes(Ask, &["/ws/src/out/a.rs", "/ws/srcs/a.rs"]);
    gate(Mode::Default, r#"allow = ["Edit(src/**)", "Edit(~/out/**)"]"#).writes(Allow, &["/ws/src/out/a.rs"]);
}

#[test]
fn edit_rules_cover_every_tool_that_writes() {
    let rules = "allow = [\"Edit(/a/**)\", \"Write(/b/**)\"]\ndeny = [\"Write(/c/**)\", \"Read(/d/**)\"]";
    for (tool, field) in [("Edit", "file_path"), ("MultiEdit", "file_path"), ("NotebookEdit", "notebook_path")] {
        gate(Mode::Default, rules).each(Allow, tool, field, &["/ws/a/x"]).each(Ask, tool, field, &["/ws/b/x"]).each(
            Deny,
            tool,
            field,
            &["/ws/c/x", "/ws/d/x"],
        );
    }
    gate(Mode::Default, r#"allow = ["Write"]"#).writes(Allow, &["/ws/x"]).each(Ask, "Edit", "file_path", &["/ws/x"]);
}

#[test]
fn a_search_is_judged_by_its_directory_and_its_pattern() {
    gate(Mode::Default, r#"deny = ["Read(secrets/**)", "Read(.env)"]"#)
        .each(Allow, "Glob", "pattern", &["**/*", "src/*.rs"])
        .each(Ask, "Glob", "pattern", &["/etc/*", "~/*"])
        .each(Deny, "Glob", "pattern", &["secrets/*", "../other/*"])
        .each(Deny, "Grep", "path", &["/ws/secrets"])
        .each(Deny, "Grep", "glob", &[".env*"])
        .each(Allow, "Grep", "pattern", &["/etc/passwd"]);
}

#[test]
fn what_the_sandbox_would_refuse_is_denied_with_the_key_that_grants_it() {
    let grants = "[filesystem]\nallow_read = [\"/opt\", \"~/docs\"]\nallow_write = [\"/srv\"]";
    gate(Mode::BypassPermissions, grants)
        .reads(Allow, &["/opt/a", "/srv/a", "/usr/include/stdio.h", "/tmp/a", "~/docs/a"])
        .writes(Allow, &["/srv/a", "/tmp/a", "~/a"])
        .writes(Deny, &["/opt/a", "/etc/hosts", "~/docs/a", "/srvx"]);
    gate(Mode::Default, grants).reads(Ask, &["/opt/a"]).writes(Ask, &["/srv/a"]);
    for (tool, key) in [("Read", "filesystem.allow_read"), ("Write", "filesystem.allow_write")] {
        let decision = gate(Mode::Default, grants).decide(tool, &json!({ "file_path": "/ws/data/x" }));
        assert_eq!((decision.verdict, decision.basis, decision.rule.as_deref()), (Deny, Basis::Sandbox, Some(key)));
    }
}

#[test]
fn the_sandboxs_denials_and_protected_paths_hold_in_every_mode() {
    for mode in MODES {
        gate(mode, "allow = [\"Edit\"]\n[filesystem]\ndeny_read = [\"./private\"]\ndeny_write = [\"./*.lock\"]")
            .reads(Deny, &["/ws/private/a"])
            .reads(Allow, &["/ws/a.lock", "/ws/.git/config"])
            .writes(Deny, &["/ws/private/a", "/ws/a.lock", "/ws/.git/config", "/ws/hooks/pre-push", "/ws/a/.mcp.json"])
            .writes(Deny, &["~/.bashrc", "~/.claude/settings.json", "~/.claude.json", "~/.claude/plans/../hooks/x"]);
    }
}

#[test]
fn files_that_configure_tools_are_asked_about_despite_an_allow_rule() {
    let sensitive = ["/ws/.git/HEAD", "/ws/a/.npmrc", "/ws/.cargo/config.toml", "/ws/.claude/worktrees/a/.git"];
    gate(Mode::AcceptEdits, r#"allow = ["Edit"]"#)
        .writes(Ask, &sensitive)
        .writes(Allow, &["/ws/.claude/worktrees/a/src/x", "/ws/.github/x", "/ws/app/[id]/page.tsx"]);
    gate(Mode::BypassPermissions, "").writes(Allow, &sensitive);
}

#[test]
fn plan_writes_its_plan_and_nothing_else() {
    gate(Mode::Plan, r#"allow = ["Edit"]"#)
        .writes(Allow, &["/home/u/.claude/plans/a.md"])
        .writes(Deny, &["/ws/a", "/tmp/a", "/home/u/.claude/projects/p/memory/a.md"])
        .reads(Allow, &["/home/u/.claude/plans/a.md"]);
}

#[test]
fn the_output_that_the_cli_saved_is_read_without_a_question() {
    gate(Mode::DontAsk, "")
        .reads(Allow, &["/tmp/claude-1000/-ws/tasks/a.output", "~/.claude/projects/-ws/s/tool-results/a.txt"])
        .reads(Deny, &["/tmp/other", "~/.claude/.credentials.json", "/proc/self/environ"]);
}

#[test]
fn a_missing_or_impossible_path_is_refused() {
    let long = "a/".repeat(3000);
    gate(Mode::BypassPermissions, "")
        .reads(Deny, &["", "/ws/a\0b", &long])
        .expect(Deny, "Write", &json!({}))
        .expect(Deny, "Grep", &json!({ "path": ["/etc"] }))
        .expect(Deny, "Read", &json!("/ws/a"));
}

#[test]
fn a_decision_names_the_rule_its_line_and_its_reason() {
    let gate = gate(Mode::Default, r#"deny = [{ rule = "Read(.env)", reason = "Use .env.example." }]"#);
    let decision = gate.decide("Read", &json!({ "file_path": "/ws/.env" }));
    assert_eq!(decision.reason, "`/ws/.env` is denied by the rule Read(.env). Use .env.example.");
    assert_eq!(decision.rule.as_deref(), Some("Read(.env)"));
    assert!(decision.source.unwrap().ends_with(":2"));
}
