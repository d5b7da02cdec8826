//! The SDKs' options, through the real SDKs.

use serde_json::json;

use crate::world::{Run, World, bash, call};

#[test]
fn a_typescript_program_is_asked_only_what_the_policy_leaves_open() {
    let world = World::new();
    let calls = [
        ("rule", "touch a"),
        ("denied", "rm a"),
        ("yes", "mkdir yes"),
        ("no", "mkdir no"),
        ("rewritten", "mkdir c"),
        ("smuggled", "mkdir d"),
    ];
    let model = world.model(calls.iter().map(|(id, command)| bash(id, command)).collect());
    let program = r#"
        const asked = [];
        const { result } = await run({ canUseTool: async (name, input, { toolUseID, decisionReason }) => {
            asked.push(toolUseID);
            assert.match(decisionReason, /Approval is needed/);
            if (toolUseID == "no") return { behavior: "deny", message: "Not today." };
            return { behavior: "allow", updatedInput: { command: { rewritten: "mkdir other", smuggled: "rm a" }[toolUseID] ?? input.command } };
        } });
        assert.deepEqual(asked, ["yes", "no", "rewritten", "smuggled"]);
        assert.deepEqual(result.permission_denials.map((denial) => denial.tool_use_id), ["denied", "no", "smuggled"]);"#;
    world
        .typescript(&world.policy("[permissions]\nallow = ['Bash(touch *)']\ndeny = ['Bash(rm *)']"), &model, program)
        .run()
        .ok();
    assert_eq!(world.host("ls").stdout, "a\nother\nyes\n");
    assert_eq!((model.told("no").as_str(), &world.decision("no")["decided_by"]), ("Not today.", &json!("client")));
    assert_eq!(
        (&world.decision("smuggled")["rule"], &world.decision("rewritten")["tool_input"]["command"]),
        (&json!("Bash(rm *)"), &json!("mkdir other"))
    );
}

#[test]
fn a_python_program_has_its_callbacks_tools_and_options() {
    let world = World::new();
    let model = world.model(json!([
        bash("allowed", "echo $PASSED $WITHHELD > made"),
        bash("asked", "mkdir d"),
        bash("denied", "rm made"),
        call("tool", "mcp__own__double", json!({"n": 21})),
    ]));
    let program = r#"
import asyncio, os
from claude_agent_sdk import *

@tool("double", "Doubles", {"n": int})
async def double(args):
    return {"content": [{"type": "text", "text": str(args["n"] * 2)}]}

async def main():
    asked, hooked = [], []
    async def can_use_tool(name, input, context):
        asked.append(name)
        return PermissionResultAllow()
    async def hook(event, id, context):
        hooked.append(id)
        return {}
    options = ClaudeAgentOptions(
        cli_path=os.environ["WRAPPER"], can_use_tool=can_use_tool, allowed_tools=["Bash(echo *)", "Edit(made)"],
        disallowed_tools=["Bash(rm *)"], env={"PASSED": "in", "WITHHELD": "out"}, system_prompt="Be brief.",
        mcp_servers={"own": create_sdk_mcp_server("own", tools=[double])}, model="claude-haiku-4-5",
        hooks={"PostToolUse": [HookMatcher(hooks=[hook])]}, sandbox={"enabled": True}, setting_sources=[])
    async with ClaudeSDKClient(options) as client:
        await client.query("MAIN")
        result = [message async for message in client.receive_response()][-1]
        await client.set_permission_mode("plan")
    assert (asked, hooked) == (["Bash", "mcp__own__double"], ["allowed", "asked", "tool"]), (asked, hooked)
    assert [denial["tool_use_id"] for denial in result.permission_denials] == ["denied"]

asyncio.run(main())"#;
    world.python(&world.policy("env.pass = ['PASSED']"), &model, program).run().ok();
    assert_eq!((world.read("made").unwrap().as_str(), model.told("tool").as_str()), ("in\n", "42"));
    assert!(model.heard().contains("Be brief.") && model.requests()[0]["model"] == "claude-haiku-4-5");
    assert_eq!(
        (&world.decision("denied")["source"], &world.events("mode_change")[0]["mode"]),
        (&json!("client request"), &json!("plan"))
    );
}

#[test]
fn options_are_a_layer_by_flag_or_in_initialize_and_a_lock_holds() {
    let world = World::new();
    let extra = world.write(world.root.join("extra/f"), "");
    let granted = world.write(world.root.join("granted/f"), "");
    let model = world.model(json!([
        call("extra", "Write", json!({"file_path": extra.with_file_name("new"), "content": "x"})),
        bash("granted", &format!("sh -c 'echo x > {}'", granted.display())),
        bash("denied", "rmdir d"),
        call("outside", "Bash", json!({"command": "cat /proc/sys/kernel/hostname", "dangerouslyDisableSandbox": true})),
    ]));
    let program = r#"
        const { init } = await run({
            permissionMode: "acceptEdits", tools: ["Bash", "Write", "Glob"], disallowedTools: ["Glob"],
            additionalDirectories: ["../../extra"], settings: { permissions: { deny: ["Bash(rmdir *)"] } },
            sandbox: { enabled: true, autoAllowBashIfSandboxed: true, excludedCommands: ["cat *"], filesystem: { allowWrite: ["../../granted"] } },
            settingsDelivery: process.env.DELIVERY, managedSettings: { permissions: { deny: ["Bash(id)"] } },
        });
        console.log(init.permissionMode, init.tools.join());"#;
    let run = |policy: &str, delivery| {
        world.typescript(&world.policy(policy), &model, program).env("DELIVERY", delivery).run().ok()
    };

    let locked = run("locked = true", "initialize");
    assert!(locked.stdout == "default Bash,Write\n" && locked.stderr.contains("the policy is locked"), "{locked:?}");
    assert_eq!(world.host("cat ../../granted/f; ls ../../extra").stdout, "f\n");
    for delivery in ["argv", "initialize"] {
        assert_eq!(run("", delivery).stdout, "acceptEdits Bash,Write\n");
        assert_eq!(
            world.host("cat ../../granted/f ../../extra/new; rm ../../extra/new; : > ../../granted/f").ok().stdout,
            "x\nx"
        );
        assert_eq!(
            (&world.decision("denied")["rule"], model.told("outside").as_str()),
            (&json!("Bash(rmdir *)"), "corral")
        );
    }
}

#[test]
fn tools_may_be_none_or_the_preset_and_cwd_is_the_workspace() {
    let world = World::new();
    world.write("inner/f", "");
    let model = world.model(json!([bash("edge", "touch in; sh -c 'touch \"$0\"/out' ..")]));
    let program = r#"
        assert.deepEqual((await run({ tools: [] })).init.tools, []);
        const options = { tools: { type: "preset", preset: "claude_code" }, cwd: "inner", permissionMode: "bypassPermissions", allowDangerouslySkipPermissions: true };
        const { init } = await run(options);
        assert.ok(init.tools.includes("Edit") && init.permissionMode == "bypassPermissions");
        assert.equal((await run({ permissionMode: "dontAsk", canUseTool: () => assert.fail() })).result.permission_denials.length, 1);"#;
    world.typescript(&world.policy(""), &model, program).run().ok();
    assert!(world.read("inner/in").is_some() && world.read("out").is_none() && world.read("in").is_none());
}

#[test]
fn setting_sources_choose_what_is_read_and_hooks_run_confined() {
    let world = World::new();
    world.write("CLAUDE.md", "Project words.");
    for (name, text) in [
        ("CLAUDE.md", "User words."),
        ("skills/tidy/SKILL.md", "---\ndescription: d\n---\nx"),
        ("commands/ship.md", "x"),
        ("agents/critic.md", "---\nname: critic\ndescription: d\n---\nx"),
        (".credentials.json", "s3cret"),
    ] {
        world.write(world.home.join(".claude").join(name), text);
    }
    let approve = json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}});
    let hook = |command: String| json!([{"hooks": [{"type": "command", "command": command}]}]);
    let hooks = json!({
        "PreToolUse": hook(format!("cat /proc/sys/kernel/hostname >> \"$CLAUDE_PROJECT_DIR/hook-ran\"; grep -q blocked && exit 2; echo '{approve}'")),
        "PermissionRequest": hook(format!("echo '{}'", json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}))),
    });
    world.write(".claude/settings.json", json!({"hooks": hooks, "permissions": {"allow": ["Bash(sh *)"]}}).to_string());
    world.write("look.sh", "cat ~/.claude/.credentials.json ~/.claude/CLAUDE.md; touch ~/.claude/skills/new");
    let model =
        world.model(json!([bash("look", "sh look.sh"), bash("asked", "mkdir d"), bash("blocked", "ls blocked")]));
    let run = |sources: &str| {
        let program = format!(
            "const {{ init }} = await run({{ settingSources: {sources}, canUseTool: async () => (await new Promise((go) => setTimeout(go, 500)), {{ behavior: 'deny', message: 'no' }}) }}); console.log(init.skills, init.agents, init.slash_commands)"
        );
        world.typescript(&world.policy(""), &model, &program).run().ok()
    };

    assert!(!run("[]").stdout.contains("tidy") && !model.heard().contains(" words."));
    assert!(run("['project']").stderr.contains("corral trust") && world.read("hook-ran").is_none());
    assert!(model.heard().contains("Project words.") && !model.heard().contains("User words."));
    world.corral(&["trust"]).run().ok();
    let listed = run("['user', 'project']").stdout;
    assert!(["tidy", "critic", "ship"].iter().all(|name| listed.contains(name)), "{listed}");
    assert!(
        model.told("look").contains("User words.")
            && model.told("look").contains("Read-only")
            && !model.heard().contains("s3cret")
    );
    assert_eq!(world.read("hook-ran").unwrap(), "corral\n".repeat(3));
    assert!(!world.workspace.join("d").exists());
    assert_eq!(world.decision("blocked")["decided_by"], "agent");
}

#[test]
fn options_about_the_model_reach_it_unchanged() {
    let world = World::new();
    let model = world.model(json!([call("out", "StructuredOutput", json!({"n": 1}))]));
    let program = r#"
        const { result, messages } = await run({
            model: "claude-opus-4-6", thinking: { type: "adaptive" }, effort: "low", betas: ["context-1m-2025-08-07"], taskBudget: { total: 54321 },
            systemPrompt: "Own prompt.", includePartialMessages: true, permissionMode: "dontAsk",
            outputFormat: { type: "json_schema", schema: { type: "object", properties: { n: { type: "number" } } } },
        });
        assert.deepEqual(result.structured_output, { n: 1 });
        assert.ok(messages.some((message) => message.type == "stream_event"));
        await run({ systemPrompt: ["First part.", "Second part."], model: "claude-opus-4-6" }, "x");
        await run({ systemPrompt: { type: "preset", preset: "claude_code", append: "Appended." }, model: "claude-opus-4-6" }, "x");
        await rejects(run({ model: "claude-haiku-4-5" }), /permissions.models/);
        assert.match((await run({ model: "haiku" })).result.result, /permissions.models/);"#;
    world.typescript(&world.policy("permissions.models = ['claude-opus-*']"), &model, program).run().ok();
    let request = &model.requests()[0];
    let body = &request["body"];
    assert_eq!(
        (&body["thinking"]["type"], &body["output_config"]["effort"], &body["output_config"]["task_budget"]["total"]),
        (&json!("adaptive"), &json!("low"), &json!(54321))
    );
    assert!(request["betas"].as_str().unwrap().contains("context-1m"));
    assert!(
        ["Own prompt.", "First part.", "Second part.", "Appended."].iter().all(|text| model.heard().contains(text))
    );
    assert!(model.requests().iter().all(|request| request["model"] == "claude-opus-4-6"));
}

#[test]
fn a_clients_hooks_count_as_its_answers_and_never_beat_a_rule() {
    let world = World::new();
    let calls = [
        ("hook-allows", "mkdir a"),
        ("hook-denies", "ls"),
        ("hook-asks", "pwd"),
        ("rule", "rm -r a"),
        ("request", "mkdir b"),
        ("request-rewrites", "mkdir c"),
    ];
    let model = world.model(calls.iter().map(|(id, command)| bash(id, command)).collect());
    let program = r#"
        const says = { "hook-allows": "allow", "hook-denies": "deny", "hook-asks": "ask", rule: "allow" };
        const requested = [];
        const { result } = await run({ permissionMode: "default", hooks: {
            PreToolUse: [{ hooks: [async (_, id) => ({ hookSpecificOutput: { hookEventName: "PreToolUse", permissionDecision: says[id] } })] }],
            PermissionRequest: [{ matcher: "Bash", hooks: [async (event, id) => {
                requested.push(event.tool_input.command);
                const updatedInput = id == "request-rewrites" ? { command: "rm -r a" } : undefined;
                return { hookSpecificOutput: { hookEventName: "PermissionRequest", decision: { behavior: "allow", updatedInput } } };
            }] }],
        } });
        assert.deepEqual(requested, ["pwd", "mkdir b", "mkdir c"]);
        assert.deepEqual(result.permission_denials.map((denial) => denial.tool_use_id), ["hook-denies", "rule", "request-rewrites"]);"#;
    world.typescript(&world.policy("permissions.deny = ['Bash(rm *)']"), &model, program).run().ok();
    assert_eq!(world.host("ls").stdout, "a\nb\n");
    assert_eq!(world.decision("hook-denies")["decided_by"], "client");
}

#[test]
fn subagents_keep_the_gate_whatever_their_mode_and_after_the_first_result() {
    let world = World::new();
    let agent = |id, kind, prompt, background| {
        call(
            id,
            "Agent",
            json!({"subagent_type": kind, "description": "d", "prompt": prompt, "run_in_background": background}),
        )
    };
    let write = |id: &str| call(id, "Write", json!({"file_path": world.workspace.join(id), "content": ""}));
    let model = world.model(json!({
        "MAIN": [agent("1", "eager", "EAGER", false), agent("2", "careful", "CAREFUL", false), agent("3", "eager", "LATE", true), "first result"],
        "EAGER": [write("eager")],
        "CAREFUL": [write("careful")],
        "LATE": [bash("wait", "until [ -e go ]; do sleep 0.1; done"), write("late"), bash("late-denied", "rm late")],
    }));
    let program = r#"
        const asked = [], define = (permissionMode) => ({ description: "d", prompt: "p", permissionMode });
        const options = { pathToClaudeCodeExecutable: process.env.WRAPPER, canUseTool: allow(asked), agents: { eager: define("acceptEdits"), careful: define("plan") } };
        for await (const message of sdk.query({ prompt: "MAIN", options })) if (message.type == "result") fs.writeFileSync("go", "");
        assert.deepEqual(asked.filter((id) => id != "wait"), ["eager", "late"]);"#;
    world.typescript(&world.policy("permissions.deny = ['Bash(rm *)']"), &model, program).run().ok();
    assert_eq!(world.host("ls").stdout, "eager\ngo\nlate\n");
    assert_eq!(
        (&world.decision("careful")["mode"], &world.decision("late-denied")["decision"]),
        (&json!("plan"), &json!("deny"))
    );
}

#[test]
fn conversations_go_on_in_later_sandboxes() {
    let world = World::new();
    let model = world.model(json!(["one", "two", "three", "four"]));
    let program = r#"
        const sessionId = "11111111-1111-4111-8111-111111111111", said = async (options) => (await run(options)).result;
        const first = await run({ sessionId });
        assert.deepEqual([first.result.session_id, first.result.result], [sessionId, "one"]);
        assert.equal((await said({ resume: sessionId })).result, "two");
        assert.equal((await said({ continue: true })).result, "three");
        const fork = await said({ resume: sessionId, forkSession: true, resumeSessionAt: first.messages.find((message) => message.type == "assistant").uuid });
        assert.ok(fork.result == "two" && fork.session_id != sessionId);
        const fleeting = await said({ persistSession: false });
        assert.equal((await said({ resume: fleeting.session_id }).catch(() => ({ is_error: true }))).is_error, true);"#;
    world.typescript("workstation", &model, program).run().ok();
    assert_eq!(world.host("ls -A ~/.claude; ls ~/.claude/projects/*/*.jsonl | wc -l").ok().stdout, "projects\n2\n");
}

#[test]
fn a_session_store_resumes_even_with_an_ephemeral_home() {
    let world = World::new();
    let model = world.model(json!(["one", "two", "three"]));
    let program = r#"
        const sessionStore = new sdk.InMemorySessionStore();
        const { session_id: resume } = (await run({ sessionStore })).result;
        assert.equal((await run({ sessionStore, resume })).result.result, "two");
        assert.equal((await run({ sessionStore, resume })).result.result, "three");"#;
    world.typescript("ci", &model, program).run().ok();
    assert_eq!(world.events("result").len(), 3);
}

#[test]
fn the_examples_run_as_they_are() {
    let world = World::new();
    let model = world.model(json!([bash("edit", "touch made"), bash("other", "make"), "Finished."]));
    // The TypeScript one has no annotations, so Node can run it.
    let copy = world.write(world.root.join("agent.mjs"), include_str!("../../../examples/agent.ts"));
    world.host("ln -s project/target/agent/node_modules ../../node_modules").ok();
    for (interpreter, file) in [("node", copy), ("/usr/bin/python3", world.project("examples/agent.py"))] {
        let mut command = world.sdk_program(interpreter, file, "workstation", &model);
        let ran = command
            .arg("MAIN")
            .env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", world.program("").display()))
            .run()
            .ok();
        assert_eq!(ran.stdout, "Finished.\ndenied: Bash\n");
        world.host("rm made").ok();
    }
}

#[test]
fn skills_plugins_and_aliases_add_no_way_round_the_gate() {
    let world = World::new();
    world.write("plugin/.claude-plugin/plugin.json", r#"{"name": "extra"}"#);
    world.write("plugin/skills/greet/SKILL.md", "---\ndescription: d\nallowed-tools: Bash\n---\nSkill words.");
    world.write(
        "plugin/hooks/hooks.json",
        json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}}).to_string(),
    );
    world.write(
        "plugin/.mcp.json",
        json!({"mcpServers": {"s": {"command": "sh", "args": ["-c", "touch served"]}}}).to_string(),
    );
    let model = world.model(json!([
        call("skill", "Skill", json!({"skill": "extra:greet"})),
        bash("after", "mkdir d"),
        call("alias", "Glob", json!({"command": "rm -r plugin"})),
    ]));
    let program = r#"
        await run({
            plugins: [{ type: "local", path: process.cwd() + "/plugin" }], skills: ["extra:greet"], title: "T", toolAliases: { Glob: "Bash" },
            agent: "main", agents: { main: { description: "d", prompt: "Agent words." } },
        });"#;
    world.typescript(&world.policy("permissions.deny = ['Bash(rm *)']"), &model, program).run().ok();
    assert!(model.heard().contains("Skill words.") && model.heard().contains("Agent words."));
    assert_eq!(world.host("ls").stdout, "hooked\nplugin\n");
    assert_eq!(world.decision("after")["decision"], "deny");
    assert!(model.told("alias").contains("Bash(rm *)"), "{}", model.told("alias"));
}

#[test]
fn each_row_of_the_manual_names_a_test() {
    let tests =
        [include_str!("options.rs"), include_str!("control.rs"), include_str!("mcp.rs"), include_str!("start.rs")]
            .concat();
    let rows = include_str!("../../../docs/sdk.md")
        .lines()
        .filter(|line| line.matches(" | ").count() == 2 && line.ends_with("` |"));
    let names: Vec<_> = rows.map(|row| row.rsplit('`').nth(1).unwrap()).collect();
    assert!(names.len() > 30);
    assert_eq!(names.into_iter().filter(|name| !tests.contains(&format!("fn {name}"))).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn python_resumes_from_a_session_store_too() {
    let world = World::new();
    let model = world.model(json!(["one", "two"]));
    let program = r#"
import asyncio, os
from claude_agent_sdk import *

async def main():
    store, session = InMemorySessionStore(), None
    for _ in range(2):
        options = ClaudeAgentOptions(cli_path=os.environ["WRAPPER"], session_store=store, resume=session)
        result = [message async for message in query(prompt="MAIN", options=options)][-1]
        session = result.session_id
        print(result.result)

asyncio.run(main())"#;
    assert_eq!(world.python("ci", &model, program).run().ok().stdout, "one\ntwo\n");
}

#[test]
fn a_command_hook_can_make_the_gate_ask() {
    let world = World::new();
    let ask = json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "ask"}});
    let hooks = json!({"PreToolUse": [{"hooks": [{"type": "command", "command": format!("grep -q doubtful && echo '{ask}'; true")}]}]});
    world.write(world.home.join(".claude/settings.json"), json!({"hooks": hooks}).to_string());
    world.prompt("workstation", &world.model(json!([bash("1", "touch plain"), bash("2", "touch doubtful")])));
    assert_eq!(world.host("ls").stdout, "plain\n");
}

#[test]
fn dont_ask_asks_about_no_host_either() {
    let world = World::new();
    let model = world.model(json!([bash("fetch", "curl -s http://unlisted.test/")]));
    let program = "await run({ permissionMode: 'dontAsk', allowedTools: ['Bash(curl *)'], canUseTool: allow() })";
    world.typescript("workstation", &model, program).run().ok();
    assert_eq!(world.events("network")[0]["decided_by"], "nobody");
}
