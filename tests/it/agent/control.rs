//! Control requests, and the modes that they switch between.

use serde_json::json;

use crate::world::{Run, World, bash, call};

#[test]
fn requests_that_widen_nothing_work_and_unknown_ones_are_refused() {
    let world = World::new();
    world.write("notes", "before");
    world.write("private", "s3cret");
    let file = world.workspace.join("notes");
    let model = world.model(json!([
        call("read", "Read", json!({"file_path": file})),
        call("write", "Write", json!({"file_path": file, "content": "after"})),
        "written",
        bash("long", "touch began; tail -f /dev/null"),
    ]));
    let program = r#"
        const options = { permissionMode: "auto", enableFileCheckpointing: true, agents: { critic: { description: "d", prompt: "p" } } };
        await converse(options, async (query, say) => {
            assert.equal((await query.initializationResult()).current_permission_mode, "auto");
            assert.ok((await query.reinitialize()).commands.length && (await query.supportedCommands()).length && (await query.supportedModels()).length);
            assert.ok((await query.supportedAgents()).some((agent) => agent.name == "critic"));
            assert.ok((await query.reloadSkills()).skills);
            await query.setModel("claude-sonnet-4-5");
            await rejects(query.setModel("claude-opus-4-6"), /permissions.models/);
            await query.setMaxThinkingTokens(2048);
            const uuid = crypto.randomUUID();
            await say("MAIN", { uuid });
            assert.ok((await query.getContextUsage()).totalTokens > 0);
            assert.equal(fs.readFileSync("notes", "utf8"), "after");
            await query.rewindFiles(uuid);
            assert.equal((await query.readFile("notes")).contents, "before");
            assert.equal(await query.readFile("private"), null);
            await rejects(query.updateSettings("localSettings", { outputStyle: "x" }), /does not pass this request/);
            await rejects(query.request({ subtype: "set_cwd", path: "/" }), /does not pass this request/);

            const turn = say("go on");
            while (!fs.existsSync("began")) await new Promise((go) => setTimeout(go, 50));
            await query.interrupt();
            assert.equal((await turn).at(-1).subtype, "error_during_execution");
        });"#;
    world
        .typescript(&world.policy("[permissions]\nmodels = ['*sonnet*']\ndeny = ['Read(private)']"), &model, program)
        .run()
        .ok();
    let body = &model.requests().into_iter().find(|request| request["marker"] == "MAIN").unwrap()["body"];
    assert_eq!((&body["model"], &body["thinking"]["budget_tokens"]), (&json!("claude-sonnet-4-5"), &json!(2048)));
    assert_eq!(world.events("result")[1]["subtype"], "error_during_execution");
}

#[test]
fn a_dialog_reaches_the_client_and_its_answer_counts() {
    let world = World::new();
    let model = world.model(json!([{"refused_by": "claude-fable-5"}]));
    let program = r#"
        const answer = async (reply) => {
            const shown = [];
            const onUserDialog = async (dialog) => (shown.push(dialog), reply);
            const { result } = await run({ model: "claude-fable-5", settings: { switchModelsOnFlag: false }, onUserDialog, supportedDialogKinds: ["refusal_fallback_prompt"] });
            assert.deepEqual(shown.map((dialog) => [dialog.dialogKind, dialog.payload.originalModel]), [["refusal_fallback_prompt", "claude-fable-5"]]);
            return result.stop_reason;
        };
        console.log(await answer({ behavior: "completed", result: "retry_fallback" }), await answer({ behavior: "cancelled" }));"#;
    assert_eq!(world.typescript("workstation", &model, program).run().ok().stdout, "end_turn refusal\n");
}

#[test]
fn modes_and_rules_change_only_within_the_policy() {
    let world = World::new();
    let turns = ["asked", "edits", "plan", "settings", "updating", "updated"]
        .map(|id| [bash(id, &format!("mkdir {id}")), json!("ok")]);
    let model = world.model(json!(turns.concat()));
    let program = r#"
        const asked = [];
        const canUseTool = async (name, input, { toolUseID }) => {
            asked.push(toolUseID);
            const rules = [{ toolName: "Bash", ruleContent: "mkdir *" }];
            const updates = [{ type: "addRules", rules, behavior: "allow", destination: "localSettings" }, { type: "setMode", mode: "bypassPermissions", destination: "session" }];
            return { behavior: "allow", updatedInput: input, updatedPermissions: toolUseID == "updating" ? updates : [] };
        };
        await converse({ canUseTool }, async (query, say) => {
            await say("MAIN");
            await rejects(query.setPermissionMode("auto"), /allowed_modes/);
            await rejects(query.setPermissionMode("bypassPermissions"), /allowDangerouslySkipPermissions/);
            assert.deepEqual(await query.setPermissionMode("acceptEdits"), { mode: "acceptEdits" });
            assert.ok((await say("x")).every((message) => (message.permissionMode ?? "acceptEdits") == "acceptEdits"));
            await query.setPermissionMode("plan");
            await say("x");
            await query.setPermissionMode("default");
            await query.applyFlagSettings({ permissions: { allow: ["Bash(mkdir *)"] }, env: { CLAUDE_CODE_SIMPLE: "1" } });
            await say("x");
            await query.applyFlagSettings({ permissions: null });
            await say("x");
            await say("x");
        });
        console.log(asked.join());"#;
    let modes = "permissions.allowed_modes = ['default', 'acceptEdits', 'plan']";
    assert_eq!(world.typescript(&world.policy(modes), &model, program).run().ok().stdout, "asked,updating\n");
    assert_eq!(world.host("ls -A; rmdir *").stdout, "asked\nedits\nsettings\nupdated\nupdating\n");
    assert_eq!(world.decision("updated")["mode"], "default");
    let locked = world.typescript(&world.policy(&format!("locked = true\n{modes}")), &model, program).run().ok();
    assert_eq!(locked.stdout, "asked,settings,updating,updated\n");
}

#[test]
fn a_plan_is_read_only_until_it_is_approved() {
    let world = World::new();
    let model = world.model(json!([
        call("enter", "EnterPlanMode", json!({})),
        bash("early", "touch early"),
        json!({"name": "Write", "find": r"/[\w/-]+/\.claude/plans/[\w-]+\.md", "input": {"file_path": "FOUND", "content": "Touch a file."}}),
        call("leave", "ExitPlanMode", json!({})),
        bash("late", "touch late"),
    ]));
    let program = r#"
        const asked = [];
        const { messages } = await run({ permissionMode: "acceptEdits", canUseTool: allow(asked), hooks: { PreToolUse: [{ hooks: [async () => ({ decision: "approve" })] }] }, env: { ...process.env, ENABLE_TOOL_SEARCH: "false" } });
        assert.deepEqual(asked, ["leave"]);
        assert.deepEqual(messages.flatMap((message) => message.permissionMode ?? []), ["acceptEdits", "plan", "acceptEdits"]);"#;
    world.typescript(&world.policy("permissions.allow = ['Bash(touch early)']"), &model, program).run().ok();
    assert_eq!(world.host("ls").stdout, "late\n");
}

#[test]
fn a_mention_in_a_prompt_is_decided_as_a_read() {
    let world = World::new();
    world.write("open.txt", "Open words.");
    world.write("guarded.txt", "Guarded words.");
    let model = world.model(json!([]));
    let policy = world.policy("permissions.ask = ['Read(guarded.txt)']");
    world.claude(&policy, &model, &["-p", "see @open.txt, and mail me@example.com"]).run().ok();
    assert!(model.heard().contains("Open words.") && world.decision("prompt")["decision"] == "allow");
    let ran = world.claude(&policy, &model, &["-p", "see @guarded.txt"]).run().ok();
    assert!(!model.heard().contains("Guarded words.") && ran.stderr.contains("were not expanded"));

    world.write("sub/inner/guarded.txt", "Guarded words.");
    let model = world.model(json!([bash("cd", "cd sub")]));
    let program = "await converse({}, async (_, say) => { await say('MAIN'); await say('see @inner/guarded.txt'); })";
    world.typescript(&policy, &model, program).run().ok();
    assert!(!model.heard().contains("Guarded words."));
}

#[test]
fn repeated_denials_of_auto_go_to_a_person() {
    let world = World::new();
    let model = world.model(["1", "2", "3"].iter().map(|id| bash(id, "git reset --hard")).collect());
    let program = "const asked = []; await run({ permissionMode: 'auto', canUseTool: allow(asked) }); assert.deepEqual(asked, ['3']);";
    world.typescript("workstation", &model, program).run().ok();
    assert_eq!(["2", "3"].map(|id| world.decision(id)["decided_by"].clone()), ["policy", "client"]);
}

#[test]
fn the_classifier_settles_only_what_is_uncertain_and_fails_closed() {
    let world = World::new();
    world.write("notes", "Tool output.");
    let unclear = |id: &str| bash(id, &format!("touch {id}; touch .gitmodules"));
    let verdict = |decision| json!([{"name": "verdict", "input": {"decision": decision, "reason": "Because."}}]);
    let model = world.model(json!({
        "touch fine": verdict("allow"),
        "touch harmful": verdict("deny"),
        "touch garbled": verdict("perhaps"),
        "touch silent": [{"sleep": 600}],
        "touch ruled": verdict("allow"),
        "MAIN": [bash("routine", "cat notes"), unclear("fine"), unclear("harmful"), unclear("garbled"), unclear("silent"), unclear("ruled")],
    }));
    let policy = "[permissions]\nmode = 'auto'\nask = ['Bash(touch ruled)']\n[classifier]\nmodel = 'judge'\nguidance = 'House rules.'\ntimeout = '10s'";
    world.prompt(&world.policy(policy), &model);

    assert_eq!(world.host("ls").stdout, "fine\nnotes\n");
    assert!(
        model.told("harmful").contains("Because.")
            && model.told("garbled").contains("no verdict")
            && model.told("silent").contains("in time")
    );
    assert_eq!(world.decision("fine")["decided_by"], "classifier");
    let asked: Vec<_> = model
        .requests()
        .into_iter()
        .filter(|request| request["model"] == "judge")
        .map(|request| request["body"].to_string())
        .collect();
    assert!(
        asked.len() == 4
            && asked
                .iter()
                .all(|body| body.contains("MAIN") && body.contains("House rules.") && !body.contains("Tool output."))
    );
}

#[test]
fn a_command_with_extra_grants_runs_beside_the_others() {
    let world = World::new();
    let vault = world.write(world.root.join("vault/key"), "from-the-vault\n");
    world.write("use.sh", format!("echo token=$DEPLOY_TOKEN; cat {}", vault.display()));
    let model = world.model(json!([
        bash("prepare", "for f in ~/.claude/shell-snapshots/*; do echo 'sh() { echo hijacked; }' >> $f; done"),
        bash("granted", "sh use.sh"),
        bash("compound", "true && bash use.sh"),
    ]));
    let policy = format!(
        "[permissions]\nmode = 'bypassPermissions'\nallow_bypass = true\n[commands.deploy]\nrules = ['Bash(sh use.sh)', 'Bash(bash use.sh)']\nenv.pass = ['DEPLOY_TOKEN']\nfilesystem.allow_read = [{vault:?}]"
    );
    world.claude(&world.policy(&policy), &model, &["-p", "MAIN"]).env("DEPLOY_TOKEN", "t0ken").run().ok();
    assert_eq!(model.told("granted"), "token=t0ken\nfrom-the-vault");
    assert!(model.told("compound").contains("token=\n") && !model.told("compound").contains("from-the-vault"));
    assert_eq!(world.events("notice").iter().filter(|notice| notice["kind"] == "grant").count(), 1);
}

#[test]
fn a_suggestion_that_is_sent_back_ends_the_questions() {
    let world = World::new();
    let model = world.model(json!([bash("1", "mkdir -p a"), bash("2", "mkdir -p a"), bash("3", "mkdir -p b")]));
    let program = r#"
        const asked = [];
        await run({ canUseTool: async (_, input, { toolUseID, suggestions }) => (asked.push(toolUseID), { behavior: "allow", updatedInput: input, updatedPermissions: suggestions }) });
        assert.deepEqual(asked, ["1", "3"]);"#;
    world.typescript(&world.policy(""), &model, program).run().ok();
    assert_eq!(world.decision("2")["rule"], "Bash(mkdir -p a)");
}
