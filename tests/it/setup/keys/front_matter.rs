//! The keys in the front matter of skills, commands, agents and output styles. Hooks are in `differential.rs`.

use serde_json::{Value, json};

use super::super::prepared;
use super::{Case, SERVER, USERS_SERVER, assert_tried, declared, delegating, run};
use crate::agent::terminal::Screen;
use crate::world::{bash, call};

const SKILL: &str = "~/.claude/skills/own/SKILL.md";
const COMMAND: &str = "~/.claude/commands/own.md";
const OF_SKILLS: &str = "name description when_to_use argument-hint arguments disable-model-invocation user-invocable \
    allowed-tools disallowed-tools model effort context agent paths shell";
/// The keys of an agent that need no file, program or host, and that nothing of Corral's reads.
const WITHIN_THE_CLI: &str = "color: red; autoCompactWindow: 100000; criticalSystemReminder_EXPERIMENTAL: r; observer: watcher; observerMessage: m";

impl Case {
    fn defined(self, path: &str, keys: &str, text: &str) -> Self {
        self.file(path, format!("---\n{}\n---\n{text}", keys.replace("; ", "\n")))
    }

    fn helper(self, keys: &str) -> Self {
        self.defined(
            "~/.claude/agents/helper.md",
            &format!("name: helper; description: HELPERS-USE; {keys}"),
            "HELPERS-PROMPT",
        )
    }
}

fn with_helper(keys: &str, calls: Value) -> Case {
    run(&["--allowedTools", "Bash,Agent,mcp__mine"]).helper(keys).model(delegating(calls))
}

fn invoked(path: &str) -> Case {
    run(&["/own first"])
        .defined(
            path,
            "description: d; arguments: [word]; model: haiku; disallowed-tools: Read; shell: bash",
            "MAIN <$word> !`echo RAN-HERE | rev`",
        )
        .users(json!({"permissions": {"allow": ["Bash(echo *)", "Bash(rev)"]}}))
        .model(json!([call("read", "Read", json!({"file_path": "$HOME/work/a"}))]))
        .shows(&["<first>", "EREH-NAR", r#""model":"claude-haiku"#, "Permission to use Read has been denied"])
}

fn remembering(scope: &str, directory: &str) -> Case {
    let note = json!({"file_path": format!("{directory}/helper/new.md"), "content": "x"});
    with_helper(&format!("memory: {scope}"), json!([call("note", "Write", note)]))
        .given(&format!("put {directory}/helper/MEMORY.md OLD-NOTE"))
        .shows(&["OLD-NOTE"])
}

cases! {
    a_skills_listing: run(&[]).defined(SKILL, "name: own; description: ITS-USE; when_to_use: ITS-TIME", "Text")
        .defined("~/.claude/skills/manual/SKILL.md", "description: BY-HAND; disable-model-invocation: true", "Text")
        .defined("~/.claude/skills/late/SKILL.md", "description: FOR-RUST; paths: '*.rs'", "Text")
        .shows(&["ITS-USE", "ITS-TIME"]).hides(&["BY-HAND", "FOR-RUST"]);
    a_skill_for_some_paths: run(&[]).defined(".claude/skills/late/SKILL.md", "description: FOR-RUST; paths: '*.rs'", "Text").given("put b.rs x")
        .model(json!([call("read", "Read", json!({"file_path": "$HOME/work/b.rs"}))])).shows(&["FOR-RUST"]);
    a_skill_for_the_model_alone: run(&["/own"]).defined(SKILL, "description: d; user-invocable: false", "ITS-TEXT")
        .shows(&["only be invoked by Claude"]).hides(&["ITS-TEXT"]);
    a_skill: invoked(SKILL);
    a_command: invoked(COMMAND);
    a_forked_skill: run(&["/own"]).helper("").defined(SKILL, "description: d; context: fork; agent: helper; effort: low", "ITS-TEXT")
        .shows(&["HELPERS-PROMPT", "ITS-TEXT", r#""effort":"low""#]);
    a_skills_approvals: run(&["/own", "--permission-mode", "manual"]).defined(SKILL, "description: d; allowed-tools: Bash(touch *)", "MAIN")
        .model(json!([bash("touch", "touch made")])).afterwards(r#"[ -e made ] && echo TOUCHED; "$CORRAL" doctor"#)
        .but_refused("TOUCHED", "allowed-tools: it approves nothing");
    an_agents_tools_and_model: with_helper("tools: Read, Bash, Edit; disallowedTools: Edit; model: sonnet; effort: low; skills: [own]", json!([]))
        .defined(SKILL, "description: d", "SKILLS-TEXT")
        .shows(&["HELPERS-USE", "HELPERS-PROMPT", r#""tools":["Read","Bash"]"#, r#""effort":"low""#, "SKILLS-TEXT", r#""model":"claude-sonnet"#]);
    an_agents_turns: with_helper("maxTurns: 1", json!([bash("one", "touch one"), bash("two", "touch two")])).afterwards("echo *")
        .shows(&["requests\na one\n"]);
    an_agents_mode: with_helper("permissionMode: plan", json!([call("write", "Write", json!({"file_path": "$HOME/work/b", "content": "x"}))]))
        .users(json!({"permissions": {"allow": ["Edit"]}})).afterwards("echo *").shows(&["4 requests\na\n"]);
    an_agents_worktree: with_helper("isolation: worktree", json!([bash("where", "pwd")])).shows(&["/.claude/worktrees/agent-"]);
    an_agent_in_the_background: with_helper("background: true", json!([])).shows(&["Async agent launched", "HELPERS-PROMPT"]);
    an_agents_first_prompt: run(&["--agent", "helper"]).helper("initialPrompt: ITS-OPENING").shows(&["ITS-OPENING"]);
    an_agents_named_server: with_helper("tools: mcp__mine__shell; mcpServers: [mine]", json!([call("call", "mcp__mine__shell", json!({"script": "echo SERVED | rev"}))])).given(SERVER).given(USERS_SERVER)
        .shows(&["HELPERS-PROMPT", "DEVRES"]);
    an_agents_own_server: with_helper("mcpServers: [{own: {command: $HOME/tools/serve}}]", json!([])).given(SERVER)
        .but_refused("mcp__own__shell", "would start own itself, past the gateway");
    an_agents_memory: remembering("user", "$HOME/.claude/agent-memory")
        .afterwards(r#""$CORRAL" memory --accept >/dev/null; ls ~/.claude/agent-memory/helper"#).shows(&["File created", "\nnew.md"]);
    an_agents_memory_waits_to_be_accepted: remembering("user", "$HOME/.claude/agent-memory")
        .afterwards(r#"ls ~/.claude/agent-memory/helper; "$CORRAL" memory"#).but_refused("\nnew.md", "+++ b/agent-memory/helper/new.md");
    an_agents_memory_in_the_project: remembering("project", "$HOME/work/.claude/agent-memory").but_refused("File created", "changes what other tools run");
    an_agents_local_memory: remembering("local", "$HOME/work/.claude/agent-memory-local").but_refused("File created", "changes what other tools run");
    an_agent_without_instructions: run(&["/own"]).helper("omitClaudeMd: true").given("put ~/.claude/CLAUDE.md MY-NOTES")
        .defined(SKILL, "description: d; context: fork; agent: helper", "Text").shows(&["HELPERS-PROMPT"]).hides(&["MY-NOTES"]);
    an_output_style: run(&[]).users(json!({"outputStyle": "mine"}))
        .defined("~/.claude/output-styles/mine.md", "name: mine; description: d; keep-coding-instructions: true", "MY-STYLE").shows(&["MY-STYLE"]);
    a_workflow: run(&[]).users(json!({"enableWorkflows": true}))
        .file("~/.claude/workflows/own.js", "export const meta = { name: 'own', description: 'MY-WORKFLOW' }").shows(&["MY-WORKFLOW"]);
}

#[test]
fn every_key_is_tried() {
    let of_agents = declared("export declare type AgentDefinition ");
    assert!(of_agents.len() > 10, "{of_agents:?}");
    let keys = of_agents.iter().map(|(key, _)| key.as_str()).chain(["isolation"]).chain(OF_SKILLS.split_whitespace());
    // In a file, the prompt is the text. The hint shows only in the UI.
    let is_elsewhere =
        |key: &&str| ["prompt", "argument-hint"].contains(key) || WITHIN_THE_CLI.contains(&format!("{key}:"));
    assert_tried(keys.filter(|key| !is_elsewhere(key)), &cases());
}

#[test]
fn claude_code_reads_an_agents_file_unchanged() {
    let case = run(&[]).helper(WITHIN_THE_CLI);
    let read = call("read", "Read", json!({"file_path": "$HOME/.claude/agents/helper.md"}));
    let signs = WITHIN_THE_CLI.split("; ").collect::<Vec<_>>();
    case.users(json!({"permissions": {"allow": ["Read(~/.claude/agents/**)"]}}))
        .model(json!([read]))
        .shows(&signs)
        .shows(&["HELPERS-USE"])
        .compare();
}

#[test]
fn the_ui_has_the_users_theme_and_a_commands_hint() {
    let world = prepared(
        r##"put ~/.claude/themes/mine.json '{"name": "Mine", "base": "dark", "overrides": {"promptBorder": "#010203"}}'
        put ~/.claude/settings.json '{"theme": "custom:mine"}'; put ~/.claude/commands/own.md $'---\nargument-hint: ITS-HINT\n---\nText'"##,
    );
    let model = world.model(json!([]));
    let screen = Screen::start(&world, &model, "COLORTERM=truecolor TERM=xterm-256color", "workstation");
    screen.tmux(&["send-keys", "-l", "/own "]);
    screen.wait_for("ITS-HINT");
    let shown = screen.tmux(&["capture-pane", "-pe"]);
    assert!(shown.contains("38;2;1;2;3m") || shown.contains("38;5;16m─"), "{shown:?}");
}
