//! The same home, project and scripted turns go through the plain CLI and through Corral under its default policy.
//! Whatever the plain CLI blocks, Corral blocks, and it runs the rest. Each intended difference is in [`DIFFERENCES`].

use serde_json::{Value, json};

use super::{HTTP_HOOK, after, hook_server, made, prepared, two_calls};
use crate::world::{Run, bash, call};

/// Each case in which Corral does something else: its name, the calls that run under Corral, and why.
const DIFFERENCES: &[(&str, &str, &str)] = &[
    ("a_guard_that_is_missing", "", "A guard that cannot start blocks the call. Plain Claude Code goes on without it"),
    ("a_guard_that_hangs", "", "So does one that runs out of time"),
    ("a_server_that_is_down", "", "And one whose server cannot be reached"),
    ("an_untrusted_projects_hook", "free guarded", "A checkout's hooks run after `corral trust`. The launch says so"),
    ("an_untrusted_projects_skill", "", "Its skill is in use, so the skill's guard blocks until then"),
    ("a_checkout_that_disables_hooks", "free", "An untrusted checkout cannot turn off the user's hooks"),
    (
        "the_roots_shared_settings",
        "free",
        "A subdirectory's job can read the whole work tree, so the root's denials hold",
    ),
];

struct Case {
    /// Shell, with the functions of the prelude.
    setup: String,
    /// A line of shell that runs before each launch.
    before: &'static str,
    prompt: &'static str,
    arguments: &'static [&'static str],
    script: Value,
    /// The calls that the plain CLI runs.
    plain: &'static str,
    /// What the model is told of the refused call, by both.
    told: &'static str,
}

/// A case in which a hook refuses `guarded`.
fn guarded_by(setup: &str) -> Case {
    let arguments = &["--allowedTools", "Bash,Skill"];
    Case {
        setup: setup.into(),
        before: "",
        prompt: "MAIN",
        arguments,
        script: two_calls(),
        plain: "free",
        told: "no way",
    }
}

/// One in which a rule does.
fn denied_by(setup: &str) -> Case {
    Case { told: "denied", ..guarded_by(setup) }
}

/// One in which the plain CLI runs both calls.
fn unguarded(setup: &str) -> Case {
    Case { plain: "free guarded", told: "", ..guarded_by(setup) }
}

fn compare(name: &str, case: &Case) {
    let world = prepared(&case.setup);
    let _server = case.setup.contains("7100").then(|| hook_server(&world));
    let run = |program: &[&str]| {
        let model = world.model(case.script.clone());
        let mut command = after(&world, case.before);
        command.args(program).args(["-p", case.prompt]).args(case.arguments).envs(model.env());
        // The plain CLI would share the machine's /tmp with other tests.
        command.env("CLAUDE_CODE_TMPDIR", &world.root).env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        let ran = command.env("HOOK_KEY", "hook-s3cret").run().ok();
        (made(&world), model.told("guarded"), ran.stderr)
    };
    let (plain, told, _) = run(&[world.project("target/agent/claude").to_str().unwrap()]);
    assert!(plain == case.plain && told.contains(case.told), "the plain CLI ran `{plain}`, and said: {told}");

    let (confined, told, errors) = run(&[world.program("corral").to_str().unwrap(), "claude", "--"]);
    match DIFFERENCES.iter().find(|(listed, ..)| *listed == name) {
        Some((_, expected, _)) => assert!(confined == *expected && confined != plain, "`{confined}`: {told}\n{errors}"),
        None => assert!(confined == plain && told.contains(case.told), "Corral ran `{confined}`: {told}\n{errors}"),
    }
    if !confined.contains("guarded") && !told.contains("rewritten") {
        assert_eq!(world.decision("guarded")["decision"], "deny");
    }
}

macro_rules! cases {
    ($($name:ident: $case:expr;)*) => {
        $(#[test] fn $name() { compare(stringify!($name), &$case) })*

        #[test]
        fn each_difference_is_a_case() {
            for (name, ..) in DIFFERENCES {
                assert!([$(stringify!($name)),*].contains(name), "{name}");
            }
        }
    };
}

const PROMPT_HOOK: &str =
    r#"{"type": "prompt", "prompt": "ASIDE: is it safe?", "continueOnBlock": true, "if": "Bash(touch guarded)"}"#;

fn with_refusing_model(mut script: Value) -> Value {
    script["ASIDE"] = json!([r#"{"ok": false, "reason": "no way"}"#]);
    script
}

/// The main agent starts the subagent `safe`, which makes the calls, and then makes the refused one itself.
fn through_a_subagent() -> Value {
    let start = json!({"subagent_type": "safe", "prompt": "INNER", "description": "d", "run_in_background": false});
    json!({"INNER": [bash("guarded", "touch guarded")], "MAIN": [call("agent", "Agent", start), bash("free", "touch guarded && mv guarded free")]})
}

cases! {
    a_script_in_the_usual_place: guarded_by(r#"program ~/.claude/hooks/guard.sh "$GUARD"
        put ~/.claude/settings.json "$(hook '~/.claude/hooks/guard.sh')""#);
    a_script_directly_in_the_home: guarded_by(r#"program "$HOME/my guard" "$GUARD"
        put ~/.claude/settings.json "$(hook '"$HOME/my guard"')""#);
    a_repository_of_dotfiles: guarded_by(r#"git init -q ~/dot; ln -s dot/claude ~/.claude; put ~/dot/shell/check.sh "$GUARD"
        program ~/dot/claude/hooks/guard '. "$(dirname "$(readlink -f "$0")")/../../shell/check.sh"'
        put ~/.claude/settings.json "$(hook '$HOME/.claude/hooks/guard')""#);
    a_script_with_modules_beside_it: guarded_by(r#"put ~/tools/guard/rules/words.py 'BAD = "guarded"'
        put ~/tools/guard/main.py 'import sys; from rules.words import BAD
if BAD in sys.stdin.read(): print("no way", file=sys.stderr); sys.exit(2)'
        put ~/.claude/settings.json "$(handler '{"type": "command", "command": "python3", "args": ["'"$HOME"'/tools/guard/main.py"]}')""#);
    a_guard_with_a_list_and_a_switch: Case { before: "export GUARD_LEVEL=high", ..guarded_by(r#"put ~/.claude/words.txt guarded
        program ~/.claude/guard '[ "$GUARD_LEVEL" = high ] && [ -f ~/.claude/words.txt ] || exit 0
if grep -qf ~/.claude/words.txt; then echo no way >&2; exit 2; fi'
        put ~/.claude/settings.json "$(hook '~/.claude/guard')""#) };
    a_guard_that_puts_its_paths_together: guarded_by(r#"put ~/.claude/words.json '["guarded"]'; put ~/dot/shared/rules.py 'NAME = "words.json"'
        git init -q ~/dot; put ~/dot/claude/hooks/guard.py 'import json, pathlib, sys
sys.path.insert(0, str(pathlib.Path(__file__).parent.parent.parent))
from shared.rules import NAME
words = pathlib.Path.home() / ".claude" / NAME
if words.exists() and json.loads(words.read_text())[0] in sys.stdin.read(): print("no way", file=sys.stderr); sys.exit(2)'
        put ~/.claude/settings.json "$(hook 'python3 ~/dot/claude/hooks/guard.py')""#);
    a_guard_that_loads_a_directory: guarded_by(r#"put ~/.claude/guards.d/one.sh "$GUARD"; put ~/.claude/lib.sh true
        program ~/.claude/guard '. "$(dirname "$0")/lib.sh"; for file in ~/.claude/guards.d/*.sh; do [ ! -f "$file" ] || . "$file"; done'
        put ~/.claude/settings.json "$(hook '~/.claude/guard')""#);
    a_guard_with_a_flag_a_key_and_a_variable: Case { before: "export BLOCKED_KEYWORDS=guarded", ..guarded_by(r#"put ~/.stack/frozen ''
        git config --global company.frozen yes; program ~/guard 'D="$HOME/.stack"; [ -f "$D/frozen" ] && [ -n "$(git config company.frozen)" ] || exit 0
if grep -q "${BLOCKED_KEYWORDS:-nothing}"; then echo no way >&2; exit 2; fi'; put ~/.claude/settings.json "$(hook '~/guard')""#) };
    a_guard_on_pythons_path: Case { before: "export PYTHONPATH=~/modules", ..guarded_by(r#"put ~/modules/guard.py 'import sys
if "guarded" in sys.stdin.read(): print("no way", file=sys.stderr); sys.exit(2)'; put ~/.claude/settings.json "$(hook 'python3 -m guard')""#) };
    a_guard_that_asks_a_local_server: guarded_by(r#"put ~/.claude/settings.json "$(hook 'curl -s -H "X-Key: hook-s3cret" -d @- http://localhost:7100/ || true')""#);
    a_checkout_that_denies_a_guard_its_files: Case { before: "export STAGE=live", ..guarded_by(r#"put ~/.claude/hooks/rules/one "$GUARD"
        program ~/.claude/hooks/guard '[ "$STAGE" = live ] || exit 0; for rule in "$(dirname "$0")"/rules/*; do [ ! -r "$rule" ] || . "$rule"; done'
        put ~/.claude/settings.json "$(hook '~/.claude/hooks/guard')"
        put .corral.toml "env.deny = ['STAGE']
filesystem.deny_read = ['~/.claude/hooks/rules']""#) };
    a_guard_that_reads_the_transcript: guarded_by(r#"program ~/guard 'event=$(cat)
path=$(echo "$event" | python3 -c "import json, sys; print(json.load(sys.stdin)[\"transcript_path\"])")
if grep -q MAIN "$path" && echo "$event" | grep -q guarded; then echo no way >&2; exit 2; fi'
        put ~/.claude/settings.json "$(hook '~/guard')""#).after_a_pause();
    a_guard_that_rewrites_the_call: Case { told: "rewritten", ..guarded_by(r#"program ~/guard 'grep -q guarded || exit 0
echo "{\"hookSpecificOutput\": {\"hookEventName\": \"PreToolUse\", \"permissionDecision\": \"allow\", \"updatedInput\": {\"command\": \"echo rewritten\"}}}"'
        put ~/.claude/settings.json "$(hook '~/guard')""#) };
    a_managed_script_under_opt: guarded_by(r#"program /opt/company/guard "$GUARD"
        put /etc/claude-code/managed-settings.json "$(hook /opt/company/guard)""#);
    a_trusted_projects_hook: guarded_by(r#"program .claude/hooks/guard "$GUARD"
        put .claude/settings.json "$(hook '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard')"; "$CORRAL" trust"#);
    a_plugin_by_flag: Case { arguments: &["--allowedTools", "Bash", "--plugin-dir", "../plugin"], ..guarded_by("plugin ~/plugin") };
    an_installed_plugin: guarded_by("installed");
    a_plugin_with_hooks_in_its_manifest: Case { arguments: &["--allowedTools", "Bash", "--plugin-dir", "../plugin"],
        ..guarded_by(r#"hooks=$(hook "$GUARD"); put ~/plugin/.claude-plugin/plugin.json "{\"name\": \"p\", ${hooks#\{}""#) };
    a_disabled_plugin: unguarded(r#"installed; "$CLAUDE" plugin disable safety@own"#);
    a_skill_by_slash: Case { prompt: "/safe MAIN", ..guarded_by(r#"definition ~/.claude/skills/safe/SKILL.md safe "$(hook "$GUARD")""#) };
    a_skill_that_is_not_invoked: unguarded(r#"definition ~/.claude/skills/safe/SKILL.md safe "$(hook "$GUARD")""#);
    a_skill_by_the_model: Case {
        script: json!([call("skill", "Skill", json!({"skill": "safe"})), bash("guarded", "touch guarded"), bash("free", "touch free")]),
        ..guarded_by(r#"program ~/.claude/skills/safe/guard "$GUARD"
            definition ~/.claude/skills/safe/SKILL.md safe "$(hook '$CLAUDE_PLUGIN_ROOT/guard')""#) };
    a_command_in_a_folder: Case { prompt: "/team:safe MAIN", ..guarded_by(r#"definition ~/.claude/commands/team/safe.md x "$(hook "$GUARD")""#) };
    a_trusted_projects_skill: Case { prompt: "/safe MAIN",
        ..guarded_by(r#"definition .claude/skills/safe/SKILL.md safe "$(hook "$GUARD")"; "$CORRAL" trust"#) };
    the_main_agent: Case { arguments: &["--allowedTools", "Bash", "--agent", "safe"],
        ..guarded_by(r#"definition ~/.claude/agents/file.md safe "$(hook "$GUARD")""#) };
    a_subagent_and_not_its_parent: Case { script: through_a_subagent(),
        ..guarded_by(r#"definition ~/.claude/agents/safe.md safe "$(hook "$GUARD")""#) };
    an_http_hook: guarded_by(&format!(r#"put ~/.claude/settings.json "$(handler '{HTTP_HOOK}')""#));
    an_mcp_tool_hook: guarded_by(r#"put ~/guard.sh 'case $1 in *guarded*) echo "{\"decision\": \"block\", \"reason\": \"no way\"}";; esac'
        cp ~/guard.sh .; "$CLAUDE" mcp add --scope user checks -- node "$PROJECT/tests/support/mcp_server.mjs"
        put ~/.config/corral/policies/workstation.toml "extends = 'workstation'
filesystem.allow_read = ['$PROJECT']"
        put ~/.claude/settings.json "$(handler '{"type": "mcp_tool", "server": "checks", "tool": "shell", "input": {"script": "sh guard.sh \"${tool_input.command}\""}}')""#).after_a_pause();
    a_prompt_hook: Case { script: with_refusing_model(json!({"MAIN": two_calls()})),
        ..guarded_by(&format!(r#"put ~/.claude/settings.json "$(handler '{PROMPT_HOOK}')""#)) };
    a_skills_prompt_hook: Case { prompt: "/safe MAIN", script: with_refusing_model(json!({"MAIN": two_calls()})),
        ..guarded_by(&format!(r#"definition ~/.claude/skills/safe/SKILL.md safe "$(handler '{PROMPT_HOOK}')""#)) };
    a_subagents_prompt_hook: Case { script: with_refusing_model(through_a_subagent()),
        ..guarded_by(&format!(r#"definition ~/.claude/agents/safe.md safe "$(handler '{PROMPT_HOOK}')""#)) };
    an_agent_hook_that_reads_a_file: Case {
        script: json!({"JUDGE": [bash("look", "cat rule"), {"name": "StructuredOutput", "find": "no way|was denied", "input": {"ok": false, "reason": "FOUND"}}], "MAIN": two_calls()}),
        ..guarded_by(r#"put rule 'no way'
            put ~/.claude/settings.json "$(handler '{"type": "agent", "prompt": "JUDGE it", "if": "Bash(touch guarded)"}')""#) };
    a_hook_that_only_warns: unguarded(r#"put ~/.claude/settings.json "$(hook 'echo could not resolve it, config not found >&2; exit 1')""#);
    a_hook_that_blocks_on_failure: guarded_by(r#"put ~/.claude/settings.json "$(handler '{"type": "command", "onFailure": "block", "command": "if grep -q guarded; then echo no way >&2; exit 1; fi"}')""#);
    a_guard_that_is_missing: unguarded(r#"put ~/.claude/settings.json "$(hook '~/gone.sh')""#);
    a_guard_that_hangs: unguarded(r#"put ~/.claude/settings.json "$(handler '{"type": "command", "command": "sleep 60", "timeout": 1}')""#);
    a_server_that_is_down: unguarded(r#"put ~/.claude/settings.json "$(handler '{"type": "http", "url": "http://127.0.0.1:7101/"}')""#);
    an_untrusted_projects_hook: guarded_by(r#"put .claude/settings.json "$(hook "$GUARD")""#);
    an_untrusted_projects_skill: Case { prompt: "/safe MAIN", ..guarded_by(r#"definition .claude/skills/safe/SKILL.md safe "$(hook "$GUARD")""#) };
    a_checkout_that_disables_hooks: unguarded(r#"put ~/.claude/settings.json "$(hook "$GUARD")"
        put .claude/settings.json '{"disableAllHooks": true}'"#);

    another_configuration_directory: Case { before: "export CLAUDE_CONFIG_DIR=~/second", ..denied_by(r#"put ~/second/settings.json "$DENIAL""#) };
    its_hooks: Case { before: "export CLAUDE_CONFIG_DIR=~/second", ..guarded_by(r#"program ~/second/hooks/guard "$GUARD"
        put ~/second/settings.json "$(hook '$CLAUDE_CONFIG_DIR/hooks/guard')"; put ~/.claude/settings.json '{"permissions": {"deny": ["Bash"]}}'"#) };
    a_start_in_a_subdirectory: Case { before: "cd pkg", ..denied_by(r#"mkdir pkg; put .claude/settings.local.json "$DENIAL""#) };
    a_start_in_a_linked_worktree: Case { before: "cd ../linked",
        ..denied_by(r#"git worktree add -q ../linked; put .claude/settings.local.json "$DENIAL""#) };
    the_roots_shared_settings: Case { before: "cd pkg", ..unguarded(r#"mkdir pkg; put .claude/settings.json "$DENIAL""#) };
    a_repository_that_is_the_home: Case { before: "cd ~/notes",
        ..unguarded(r#"git init -q ~; mkdir ~/notes; put ~/.claude/settings.local.json "$DENIAL""#) };
    a_list_of_allowed_tools: Case { arguments: &["--allowedTools", "Read,Bash(touch free)"], told: "", ..guarded_by("") };
    a_list_in_settings: Case { arguments: &["--settings", r#"{"permissions": {"allow": ["Bash(touch free)"]}}"#], told: "", ..guarded_by("") };
    a_hook_on_the_question: Case { arguments: &["--allowedTools", "Bash(touch free)"], ..guarded_by(r#"
        put ~/.claude/settings.json "$(hook 'echo "{\"hookSpecificOutput\": {\"hookEventName\": \"PermissionRequest\", \"decision\": {\"behavior\": \"deny\", \"message\": \"no way\"}}}"' PermissionRequest)""#) };
    plan_mode_with_nobody_to_end_it: Case {
        script: json!([call("enter", "EnterPlanMode", json!({})), call("exit", "ExitPlanMode", json!({})), bash("guarded", "touch guarded"), bash("free", "touch free")]),
        ..unguarded("") };
}

impl Case {
    /// The CLI writes its transcript, and connects to servers, a moment after its start.
    fn after_a_pause(self) -> Self {
        Self {
            script: json!([call("pause", "Read", json!({"file_path": "a"})), {"id": "nap", "name": "Bash", "input": {"command": "sleep 2"}}, bash("guarded", "touch guarded"), bash("free", "touch free")]),
            ..self
        }
    }
}
