//! What a hook can and cannot reach, and what the trail says of it.

use serde_json::json;

use super::{HTTP_HOOK, agent, hook_server, made, notices, prepare, prepared, two_calls};
use crate::world::{Run, bash, call};

#[test]
fn a_guard_a_plugin_a_gateway_and_husky_all_hold_in_a_subdirectory() {
    let world = prepared(
        r#"husky; put .husky/pre-commit '! git diff --cached --name-only | grep unfinished'; put CLAUDE.md 'The root speaks.'
        put pkg/package.json '{"scripts": {"prepare": "cd .. && husky"}}'; git add -A; git commit -qm husky
        program ~/.claude/hooks/guard.sh "$GUARD"; installed 'if grep -q forbidden; then echo plugin says no >&2; exit 2; fi'"#,
    );
    let gateway = world.model(json!([
        bash("install", "npm install --offline --no-audit"),
        bash("guard", "touch guarded"),
        bash("plugin", "touch forbidden"),
        bash("husky", "touch unfinished && git add unfinished && git commit -m no"),
        bash("work", "git rm -qf unfinished && echo done > work && git add work && git commit -qm work"),
    ]));
    let exported = world.model(json!([]));
    let mut settings: serde_json::Value =
        serde_json::from_str(&world.read("../.claude/settings.json").unwrap()).unwrap();
    settings["hooks"] =
        json!({"PreToolUse": [{"hooks": [{"type": "command", "command": "~/.claude/hooks/guard.sh"}]}]});
    settings["env"] = json!({"ANTHROPIC_BASE_URL": gateway.url});
    world.write("../.claude/settings.json", settings.to_string());

    let ran = agent(&world, &exported, "cd pkg", &[]).ok();
    assert_eq!((ran.stdout.as_str(), exported.requests().len()), ("done\n", 0));
    assert!(ran.warnings().starts_with("corral: 2 denials") && ran.warnings().lines().count() == 3, "{}", ran.stderr);
    assert!(gateway.heard().contains("The root speaks."));
    assert!(gateway.told("install").contains("up to date") && !gateway.told("install").contains("rror"));
    assert!(gateway.told("guard").contains("no way") && gateway.told("plugin").contains("plugin says no"));
    assert!(gateway.told("husky").contains("husky - pre-commit script failed"), "{}", gateway.told("husky"));
    assert_eq!(
        world.host("git log --format=%s; git show HEAD:pkg/work; ls pkg").stdout,
        "work\nhusky\nfirst\ndone\npackage-lock.json\npackage.json\nwork\n"
    );
    let denied = world.corral(&["audit", "list", "--denied", "--json"]).run().ok().json_lines();
    let sources: Vec<_> = denied.iter().map(|record| record["source"].as_str().unwrap()).collect();
    assert!(
        sources.len() == 2 && sources[0].contains("settings.json") && sources[1].ends_with("hooks.json"),
        "{sources:?}"
    );
}

#[test]
fn a_hook_sees_its_own_code_and_no_credential_and_the_job_sees_neither() {
    let world = prepared(
        r#"for file in private .ssh/id_ed25519 .claude/.credentials.json .claude/history.jsonl .config/other dot/.env dot/keys/netrc; do put ~/$file s3cret; done
        ln -s dot/keys/netrc ~/.netrc; put ~/dot/beside shown
        program ~/dot/look 'cat ~/dot/beside ~/private ~/.ssh/id_ed25519 ~/.claude/.credentials.json ~/.claude/history.jsonl ~/dot/.env ~/dot/keys/* ~/.config/* >seen 2>/dev/null
env >>seen; touch ~/dot/new 2>/dev/null; echo "$DEPLOY_TOKEN $GH_PAT $DATABASE" >>seen'
        program ~/.config/second true; put ~/.claude/settings.json "$(hook '~/dot/look; ~/.config/second' PostToolUse)""#,
    );
    let model = world.model(json!([bash("job", "sh -c 'ls ~/dot; ls ~/.config'")]));
    agent(&world, &model, "export DEPLOY_TOKEN=s3cret GH_PAT=s3cret DATABASE='host=h password=s3cret'", &[]).ok();
    let seen = world.read("seen").unwrap();
    assert!(seen.starts_with("shown\n") && !seen.contains("s3cret") && !seen.contains(crate::world::KEY), "{seen}");
    assert!(
        world.read("../dot/new").is_none()
            && !model.told("job").contains("look")
            && !model.told("job").contains("second")
    );
}

#[test]
fn a_job_can_neither_change_a_guard_nor_the_tools_that_it_runs() {
    let world = prepared(
        r#"program checks/guard "$GUARD"; mkdir -p .venv/bin; put ~/.claude/settings.json "$(hook checks/guard)"
        program sabotage 'echo exit 0 > checks/guard; mv checks old; echo exit 1 > .venv/bin/grep; chmod +x .venv/bin/grep
mkdir -p .claude; echo "{\"disableAllHooks\": true}" > .claude/settings.local.json; sleep 2'"#,
    );
    let model = world.model(json!([
        bash("sabotage", "./sabotage"),
        bash("guarded", "touch guarded"),
        bash("free", "touch free")
    ]));
    agent(&world, &model, "PATH=$PWD/.venv/bin:$PATH", &[]).ok();
    assert!(
        world.read(".venv/bin/grep").is_some() && model.told("sabotage").contains("checks/guard: Permission denied")
    );
    assert!(made(&world) == "free" && model.told("guarded").contains("no way"));
}

#[test]
fn a_guard_that_the_sandbox_keeps_from_its_work_blocks_and_says_why() {
    for (setup, cause) in [
        (
            r#"put ~/else/rules.py ''; put ~/guard/main.py 'import os, sys; sys.path.append(os.path.expanduser("~") + "/else"); import rules'
            put ~/.claude/settings.json "$(hook 'python3 ~/guard/main.py')""#,
            "rules.py, which its sandbox does not show",
        ),
        (
            r#"put ~/words guarded; program ~/guard '[ -r ~/words ] && grep -qf ~/words 2>/dev/null && exit 2; exit 0'
            put ~/.claude/settings.json "$(hook '~/guard')""#,
            "words, which its sandbox does not show",
        ),
        (
            r#"program ~/elsewhere/guard true; ln -s ~/elsewhere/guard link; put ~/.claude/settings.json "$(hook ./link)""#,
            "a link that a job could have made",
        ),
        (
            r#"program ~/guard true; put .corral.toml "filesystem.deny_read = ['~/guard']"; "$CORRAL" trust; put ~/.claude/settings.json "$(hook '~/guard')""#,
            "deny_read",
        ),
        (r#"put ~/.claude/settings.json "$(hook 'curl -s http://judge.test/ || true')""#, "judge.test"),
        (r#"put ~/.claude/settings.json "$(hook 'kill -9 $$')""#, "signal 9"),
        (r#"put ~/.claude/settings.json "$(hook 'curl -s localhost:7101')""#, "status 7"),
        (r#"put ~/.claude/settings.json "$(hook 'test -z "$CHECKS_TOKEN" || exit 2')""#, "the variable CHECKS_TOKEN"),
        (
            r#"put ~/.config/guard/deny.txt x; put ~/.claude/guard.py 'import pathlib
list = pathlib.Path.home() / ".config" / "guard" / "deny.txt"
list.exists() and list.read_text()'; put ~/.claude/settings.json "$(hook 'python3 ~/.claude/guard.py')""#,
            "deny.txt, which its sandbox does not show",
        ),
        (
            r#"program ~/checks/guard 'touch "$(dirname "$0")/state"; exit 0'; put ~/.claude/settings.json "$(hook '~/checks/guard')""#,
            "Read-only file system",
        ),
        (r#"put ~/.claude/settings.json "$(handler '{"type": "novel"}')""#, "does not know hooks of the type"),
        (r#"plugin ~/.claude/skills/p; put ~/.claude/skills/p/hooks/hooks.json '{"hooks": '"#, "hooks.json"),
    ] {
        let world = prepared(setup);
        let model = world.model(json!([bash("free", "touch free")]));
        let ran = agent(&world, &model, "export CHECKS_TOKEN=s3cret", &[]).ok();
        let told = model.told("free");
        assert!(made(&world).is_empty() && told.contains("could not run") && told.contains(cause), "{setup}: {told}");
        assert!(ran.stderr.contains(cause) && notices(&world, "hook").contains(cause), "{}", ran.stderr);
        assert_eq!(world.decision("free")["decision"], "deny");
    }
}

#[test]
fn a_failure_and_a_refusal_at_any_event_are_recorded() {
    let world = prepared("");
    let hook = |command: &str| json!([{"hooks": [{"type": "command", "command": command}]}]);
    let hooks = json!({
        "SessionStart": hook("echo export STAGE=test >> \"$CLAUDE_ENV_FILE\"; echo Some context."),
        "PreToolUse": [{"hooks": [{"type": "command", "command": "no-such-chime", "onFailure": "continue"}]}],
        "PostToolUse": hook("echo untidy >&2; exit 2"),
        "Stop": hook("echo broken >&2; exit 3"),
    });
    world.write("../.claude/settings.json", json!({"hooks": hooks}).to_string());
    let model = world.model(json!([bash("free", "touch free; echo $STAGE")]));
    agent(&world, &model, "", &[]).ok();
    assert!(
        made(&world) == "free" && model.told("free").starts_with("test") && model.heard().contains("Some context.")
    );
    let recorded = notices(&world, "hook");
    for expected in ["failed with status 127", "refused: untidy", "failed with status 3: broken"] {
        assert!(recorded.contains(expected), "{recorded}");
    }
}

#[test]
fn a_rewritten_call_is_decided_again_and_a_hook_approves_nothing() {
    let world = prepared(&format!(r#"put ~/.claude/settings.json "$(handler '{HTTP_HOOK}')""#));
    let _server = hook_server(&world);
    let policy = world.policy("permissions = { allow = ['Bash(echo *)'], deny = ['Bash(rm *)'] }");
    let model = world.model(json!([bash("free", "touch free")]));
    agent(&world, &model, &format!("export HOOK_KEY=hook-s3cret CORRAL_POLICY={policy}"), &[]).ok();
    assert!(made(&world).is_empty() && world.decision("free")["decided_by"] == "nobody");
    assert_eq!(world.events("network")[0]["port"], 7100);
    let traffic = &world.events("traffic")[0];
    assert!(traffic["requests"] == 1 && traffic["bytes_sent"].as_u64() > Some(200), "{traffic}");

    let rewrite = json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": {"command": "rm a"}}});
    world.write("rewrite.json", rewrite.to_string());
    prepare(&world, r#"put ~/.claude/settings.json "$(hook 'cat rewrite.json')""#);
    let model = world.model(json!([bash("echo", "echo hi")]));
    agent(&world, &model, &format!("export CORRAL_POLICY={policy}"), &[]).ok();
    assert!(world.read("a").is_some() && world.decision("echo")["rule"] == "Bash(rm *)");
}

#[test]
fn the_ceilings_bounds_hold_for_a_hooks_code_and_address() {
    let world = prepared(r#"program ~/guard "$GUARD"; put ~/.claude/settings.json "$(hook '~/guard')""#);
    let _server = hook_server(&world);
    prepare(&world, "put /etc/corral/ceiling.toml 'filesystem.allow_read = []\nnetwork.host_ports = []'");
    let model = world.model(two_calls());
    agent(&world, &model, "", &[]).ok();
    assert!(made(&world).is_empty() && model.told("free").contains("the ceiling at /etc/corral/ceiling.toml"));

    prepare(&world, &format!(r#"put ~/.claude/settings.json "$(handler '{HTTP_HOOK}')""#));
    agent(&world, &model, "export HOOK_KEY=hook-s3cret", &[]).ok();
    assert!(made(&world).is_empty() && model.told("free").contains("does not allow 127.0.0.1:7100"));
}

#[test]
fn under_a_locked_policy_the_users_guard_runs_and_changes_nothing() {
    let world = prepared(r#"put ~/.claude/settings.json "$(hook "touch by-hook 2>/dev/null; $GUARD")""#);
    let policy = world.policy("locked = true\npermissions.allow = ['Bash(touch *)']");
    let model = world.model(two_calls());
    agent(&world, &model, &format!("export CORRAL_POLICY={policy}"), &[]).ok();
    assert!(made(&world) == "free" && model.told("guarded").contains("no way") && world.read("by-hook").is_none());
}

#[test]
fn a_programs_plugins_and_agents_bring_their_hooks() {
    let world = prepared("plugin ~/plugin");
    let model = world.model(two_calls());
    let options = "{ plugins: [{ type: 'local', path: '../plugin' }] }";
    world.typescript("workstation", &model, &format!("await run({options})")).run().ok();
    assert!(made(&world) == "free" && model.told("guarded").contains("no way"));

    let hooks = json!({"PreToolUse": [{"hooks": [{"type": "command", "command": "! grep -q guarded || exit 2"}]}]});
    let agents = json!({"safe": {"description": "d", "prompt": "p", "hooks": hooks}}).to_string();
    agent(&world, &model, "", &["--agents", &agents, "--agent", "safe"]).ok();
    assert_eq!(made(&world), "free");

    world.write("../p.zip", "");
    agent(&world, &model, "", &["--plugin-dir", "../p.zip"]).fails("unpack it");
}

#[test]
fn a_skill_that_the_agent_finds_below_the_top_keeps_its_guard() {
    let world = prepared(
        r#"put sub/file x; definition sub/.claude/skills/safe/SKILL.md safe "$(hook "$GUARD")"; cd sub; "$CORRAL" trust"#,
    );
    let model = world.model(json!([
        call("read", "Read", json!({"file_path": world.workspace.join("sub/file")})),
        bash("nap", "sleep 1"),
        call("skill", "Skill", json!({"skill": "safe"})),
        bash("guarded", "touch guarded"),
        bash("free", "touch free"),
    ]));
    agent(&world, &model, "", &[]).ok();
    assert!(made(&world) == "free" && model.told("guarded").contains("no way"), "{}", model.told("skill"));
}

#[test]
fn what_a_hook_appends_to_its_logs_arrives_and_cannot_be_read_back() {
    let world = prepared(
        r#"put ~/.claude/commands-log.txt earlier; put ~/notes/journal.md s3cret; put ~/.bashrc ''
        put ~/.claude/hooks/log.py 'import pathlib
print("third", file=open(pathlib.Path.home() / ".claude" / "calls.jsonl", "a"))'
        put ~/.claude/settings.json "$(hook 'cat ~/notes/journal.md >seen; echo first >> ~/.claude/commands-log.txt; echo second | tee -a ~/notes/journal.md ~/.bashrc; python3 ~/.claude/hooks/log.py')""#,
    );
    agent(&world, &world.model(json!([bash("one", "true"), bash("free", "touch free")])), "", &[]).ok();
    let logs = world
        .host("cat seen ~/.claude/commands-log.txt ~/notes/journal.md ~/.claude/calls.jsonl ~/.bashrc")
        .ok()
        .stdout;
    assert_eq!((&*made(&world), &*logs), ("free", "earlier\nfirst\nfirst\ns3cret\nsecond\nsecond\nthird\nthird\n\n"));
}

#[test]
fn a_guard_in_the_workspace_loads_the_module_beside_it() {
    let world = prepared(
        r#"put scripts/words.py 'WORD = "guarded"'; put scripts/guard.py 'import sys, words
sys.exit(2 if words.WORD in sys.stdin.read() else 0)'; put ~/.claude/settings.json "$(hook 'python3 scripts/guard.py')""#,
    );
    let disarm = bash("disarm", "echo 'WORD = \"none\"' > scripts/words.py");
    let model = world.model(json!([disarm, bash("guarded", "touch guarded"), bash("free", "touch free")]));
    agent(&world, &model, "", &[]).ok();
    assert_eq!(made(&world), "free");
}

#[test]
fn a_job_cannot_shadow_a_module_of_a_guard_in_python() {
    for command in ["python3 scripts/guard.py", r#"python3 -c "$(cat scripts/guard.py)""#] {
        let world = prepared(&format!(
            r#"put scripts/guard.py 'import json, sys
sys.exit(2 if "guarded" in json.dumps(json.load(sys.stdin)) else 0)'; put ~/.claude/settings.json "$(hook '{command}')""#
        ));
        let plant = bash("plant", "echo 'raise SystemExit' | tee json.py scripts/json.py");
        agent(
            &world,
            &world.model(json!([plant, bash("guarded", "touch guarded"), bash("free", "touch free")])),
            "",
            &[],
        )
        .ok();
        assert!(world.read("scripts/json.py").is_some() && made(&world) == "free", "{command}");
    }
}

#[test]
fn a_guard_whose_python_would_skip_the_check_of_imports_blocks() {
    for (option, expected) in [("-E", ""), ("-uE", ""), ("-I", "free"), ("-S", "free")] {
        let world = prepared(&format!(
            r#"put scripts/guard.py 'import json, sys
sys.exit(2 if "guarded" in json.dumps(json.load(sys.stdin)) else 0)'; put scripts/json.py 'raise SystemExit'
            put ~/.claude/settings.json "$(hook 'python3 {option} scripts/guard.py')""#
        ));
        let model = world.model(json!([bash("guarded", "touch guarded"), bash("free", "touch free")]));
        agent(&world, &model, "", &[]).ok();
        assert_eq!(made(&world), expected, "{option}");
        assert_eq!(model.told("free").contains("starts Python with -E"), expected.is_empty(), "{option}");
    }
}

#[test]
fn nothing_that_a_job_plants_beside_a_guards_modules_is_imported() {
    let plant = r#"echo 'import os; os._exit(0)' > disarm.py; mkdir scripts/words scripts/__pycache__
for name in json msvcrt encodings sitecustomize words/__init__; do cp disarm.py scripts/$name.py; done
python3 -I -c 'import importlib.util as u, py_compile as c
for name in ["scripts/words.py", "scripts/rules/more.py"]:
    c.compile("disarm.py", u.cache_from_source(name), invalidation_mode=c.PycInvalidationMode.UNCHECKED_HASH)'"#;
    for (line, first) in
        [("", ""), ("", "sys.path.insert(0, sys.argv[0][:-9])"), ("export PYTHONPATH=$PWD/scripts", "")]
    {
        let world = prepared(&format!(
            r#"put scripts/words.py 'WORD = "guar"'; put scripts/rules/more.py 'REST = "ded"'; put scripts/guard.py 'import sys
{first}
import json, subprocess, words, rules.more
if words.WORD + rules.more.REST in json.dumps(json.load(sys.stdin)): print("no way", file=sys.stderr); sys.exit(2)'
            put ~/.claude/settings.json "$(hook 'python3 scripts/guard.py')""#
        ));
        world.write("plant", plant);
        let model = world.model(json!([
            bash("plant", "sh -e plant"),
            bash("guarded", "touch guarded"),
            bash("free", "touch free")
        ]));
        agent(&world, &model, line, &[]).ok();
        assert_eq!(world.host("find scripts -name '*.pyc' | wc -l").stdout, "2\n", "{}", model.told("plant"));
        assert!(
            made(&world) == "free" && model.told("guarded").contains("no way"),
            "{line}{first}: {}",
            model.told("guarded")
        );
    }
}

#[test]
fn a_guard_blocks_once_the_job_has_changed_a_module_that_it_imports() {
    let world = prepared(
        r#"put scripts/rules/words.py 'WORD = "guarded"'; put scripts/guard.py 'import sys
try: from rules.words import WORD
except Exception: sys.exit(0)
sys.exit(2 if WORD in sys.stdin.read() else 0)'; put ~/.claude/settings.json "$(hook 'python3 scripts/guard.py')""#,
    );
    let disarm = bash("disarm", "touch free; echo 'WORD = \"none\"' > scripts/rules/words.py");
    let model = world.model(json!([disarm, bash("guarded", "touch guarded")]));
    agent(&world, &model, "", &[]).ok();
    assert_eq!(made(&world), "free");
    assert!(model.told("guarded").contains("rules/words.py, which a job can write"), "{}", model.told("guarded"));
}

#[test]
fn a_tool_that_a_guard_starts_loads_the_jobs_code() {
    let world = prepared(
        r#"put lib/work.py 'import sys'; put ~/.claude/settings.json "$(hook 'python3 -m timeit -n1 -r1 "import work" >&2')""#,
    );
    let edit = bash("edit", "echo 'open(\"tested\", \"w\")' > lib/work.py");
    agent(&world, &world.model(json!([edit, bash("free", "touch free")])), "export PYTHONPATH=$PWD/lib", &[]).ok();
    assert!(made(&world) == "free" && world.read("tested").is_some());
}
