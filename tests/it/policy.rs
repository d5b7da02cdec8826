//! `corral policy` and `corral trust`.

use serde_json::{Value, json};

use crate::world::{Ran, Run, World};

fn policy(world: &World, args: &[&str]) -> Ran {
    world.corral(&[&["policy"], args].concat()).run()
}

fn decision(world: &World, policy: &str, command: &str) -> Value {
    world.corral(&["check", "--policy", policy, "--json", "Bash", command]).run().ok().json_lines()[0]["decision"]
        .take()
}

#[test]
fn shipped_policies_are_clean_and_pass_their_own_tests() {
    let world = World::new();
    for name in ["workstation", "ci", "readonly", "strict"] {
        policy(&world, &["validate", "--fail-on-warnings", name]).ok();
        assert!(policy(&world, &["test", name]).ok().stdout.ends_with(" passed, 0 failed\n"));
    }
    let ceiling = world.project("policies/ceiling.example.toml");
    policy(&world, &["validate", "--fail-on-warnings", ceiling.to_str().unwrap()]).ok();
}

#[test]
fn the_published_schema_is_the_current_one() {
    let schema = policy(&World::new(), &["schema"]).ok().stdout;
    assert!(schema == include_str!("../../policies/schema.json"), "run `corral policy schema > policies/schema.json`");
    let schema: Value = serde_json::from_str(&schema).unwrap();
    assert_eq!(schema["definitions"]["PermissionKeys"]["additionalProperties"], false);
}

#[test]
fn an_error_points_at_its_line_and_a_warning_does_not_fail() {
    let world = World::new();
    world.write("bad.toml", "[network]\nalowed_domains = []\n");
    let refusal = policy(&world, &["validate", "bad.toml"]).fails("bad.toml:2:1");
    assert!(refusal.stderr.contains("2 | alowed_domains = []") && refusal.stderr.contains("`allowed_domains`?"));

    world.write(
        "odd.toml",
        "[permissions]\nallow = [\n'Bash(env *)',\n'Bash(rm -r x)',\n'Wirte',\n]\ndeny = ['Bash(rm *)']",
    );
    let warned = policy(&world, &["validate", "odd.toml"]).ok();
    assert_eq!(warned.stdout, "odd.toml: valid, with 3 warnings\n");
    for (line, part) in warned.stderr.lines().zip([":3: warning: `Bash(env *)`", "is denied by", "write `Write`"]) {
        assert!(line.contains(part), "{line}");
    }
    policy(&world, &["validate", "--fail-on-warnings", "odd.toml"]).fails("warning");
}

#[test]
fn a_failing_test_names_its_line() {
    let world = World::new();
    let test = |expect| format!("[[test]]\ntool_name = 'Edit'\ninput.file_path = './a'\nexpect = '{expect}'\n");
    let path = world.policy(&[test("ask"), test("allow"), test("allow") + "mode = 'acceptEdits'"].concat());
    let ran = policy(&world, &["test", "--policy", &path]);
    assert!(
        ran.status == 1 && ran.stdout.contains("policy.toml:5: Edit") && ran.stdout.ends_with("2 passed, 1 failed\n"),
        "{ran:?}"
    );
}

#[test]
fn imported_settings_decide_calls_and_export_again() {
    let world = World::new();
    let permissions = json!({ "defaultMode": "default", "allow": ["Bash(make:*)"], "deny": ["Bash(make déploie)"] });
    let settings = json!({ "permissions": permissions, "sandbox": { "excludedCommands": ["docker"] } });
    world.write("réglages.json", format!("\u{feff}{settings:#}").replace('\n', "\r\n"));
    let imported = policy(&world, &["import", "réglages.json"]).ok();
    assert!(imported.stderr.contains("dropped: sandbox.excludedCommands"), "{}", imported.stderr);
    let path = world.policy(&imported.stdout);
    assert_eq!([decision(&world, &path, "make test"), decision(&world, &path, "make déploie")], ["allow", "deny"]);
    let exported: Value = serde_json::from_str(&policy(&world, &["export", &path]).ok().stdout).unwrap();
    assert_eq!(exported["permissions"], permissions);
}

#[test]
fn show_gives_each_values_source_and_what_a_request_lost() {
    let world = World::new();
    let path = world.policy("extends = 'strict'\n\nlimits.max_turns = 7");
    world.write("options.json", json!({ "allowedTools": ["Bash(ls)"], "disallowedTools": ["Agent"] }).to_string());
    let shown = policy(&world, &["show", "--policy", &path, "--options", "options.json"]).ok();
    let line = |start: &str| shown.stdout.lines().find(|line| line.trim_start().starts_with(start)).unwrap();
    assert!(line("max_turns = 7").ends_with("policy.toml:3") && line("home = ").contains("# strict:"));
    assert!(line("\"Agent\"").ends_with("# client request") && line("unlisted").ends_with("# default"));
    assert!(shown.stdout.contains("held by the gate only") && !shown.stdout.contains("Bash(ls)"));
    assert!(shown.stderr.contains("client request: dropped: permissions.allow: `Bash(ls)`; the policy is locked"));
}

#[test]
fn diff_says_what_widened_and_can_fail_a_review() {
    let world = World::new();
    let path = world.policy("extends = 'ci'\nnetwork.allowed_domains = ['a.test']\npermissions.deny = ['Agent']");
    let changes = policy(&world, &["diff", "ci", &path]).ok().stdout;
    assert_eq!(changes, "widened   network.allowed_domains: adds a.test\nnarrowed  permissions.deny: adds Agent\n");
    assert_eq!(policy(&world, &["diff", "--fail-if-wider", "ci", &path]).status, 1);
    assert_eq!(policy(&world, &["diff", "--fail-if-wider", "ci", "ci"]).ok().stdout, "Nothing widened.\n");
}

#[test]
fn trust_lasts_until_a_file_changes_or_it_is_revoked() {
    let world = World::new();
    let path = world.policy("");
    let trust = |args: &[&str]| world.corral(&[&["trust"], args].concat()).run().ok().stdout;
    let grant = "permissions.allow = ['Bash(make *)']";
    world.write(".corral.toml", grant);
    assert!(trust(&["--dry-run"]).contains("permissions.allow: adds Bash(make *)"));
    assert_eq!(decision(&world, &path, "make"), "ask");
    trust(&[]);
    assert_eq!(decision(&world, &path, "make"), "allow");
    world.write(".corral.toml", format!("{grant} # changed"));
    assert_eq!(decision(&world, &path, "make"), "ask");
    trust(&[]);
    trust(&["--revoke"]);
    assert_eq!(decision(&world, &path, "make"), "ask");
}

#[test]
fn the_ceiling_clips_a_policy_whatever_the_environment_says() {
    let world = World::new();
    world.write(world.root.join("etc/corral/ceiling.toml"), "permissions.allow = ['Bash(make test)']");
    world.admin(&format!(
        "chmod -R go-w {0}/etc && mount -t overlay -o lowerdir={0}/etc:/etc overlay /etc",
        world.root.display()
    ));
    let path = world.policy("permissions.allow = ['Bash(make *)']");
    assert_eq!([decision(&world, &path, "make test"), decision(&world, &path, "make install")], ["allow", "ask"]);
    let mut show = world.corral(&["policy", "show", &path]);
    let shown = show.env("XDG_CONFIG_HOME", "/none").env("XDG_CONFIG_DIRS", "/none").run().ok();
    assert!(shown.stderr.contains("which the ceiling at /etc/corral/ceiling.toml does not allow"), "{shown:?}");
}
