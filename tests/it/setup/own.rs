//! The user's own Claude Code comes along: its command line, login, instructions, plugins, conversations and memory.

use serde_json::{Value, json};

use super::{after, agent, prepare, prepared};
use crate::agent::terminal::Screen;
use crate::world::{Model, Ran, Run, World, bash, call, eventually};

fn plain(world: &World, model: &Model, line: &str, arguments: &[&str]) -> Ran {
    let mut command = after(world, line);
    command.arg(world.project("target/agent/claude")).args(["-p", "MAIN"]).args(arguments).envs(model.env());
    command.env("CLAUDE_CODE_TMPDIR", &world.root).env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").run()
}

fn aliased(world: &World, model: &Model, arguments: &[&str]) -> Ran {
    world.corral(&["claude"]).args(arguments).envs(model.env()).run()
}

fn latest(model: &Model) -> Value {
    model.requests().pop().unwrap()
}

#[test]
fn arguments_need_no_separator_and_an_ambiguous_one_is_refused() {
    let world = prepared("");
    let model = world.model(json!(["hello"]));
    let ran =
        aliased(&world, &model, &["--policy", "ci", "-p", "MAIN", "--verbose", "--output-format", "stream-json"]).ok();
    assert_eq!(ran.json_lines()[0]["subtype"], "init");
    assert_eq!(world.events("session_start")[0]["policy_name"], "ci");
    aliased(&world, &model, &["-p", "strict", "--", "-p", "MAIN"]).fails("Write `--policy strict`");
    aliased(&world, &model, &["-d", "MAIN"]).fails("`--detach`, or `--debug`");
    aliased(&world, &model, &["--", "-p", "strict"]).ok();
    assert!(aliased(&world, &model, &["--version"]).ok().stdout.contains("(Claude Code)"));
}

#[test]
fn subcommands_change_the_users_set_up_and_start_nothing() {
    let world = prepared("plugin ~/market/safety; program ~/server 'touch ~/ran'");
    let model = world.model(json!([]));
    let server = world.home.join("server").display().to_string();
    aliased(&world, &model, &["mcp", "add", "mine", "--", &server, "-x"]).ok();
    assert!(aliased(&world, &model, &["mcp", "list"]).ok().stdout.contains(&format!("{server} -x")));
    aliased(&world, &model, &["mcp", "get", "other"]).fails("no MCP server named other");
    aliased(&world, &model, &["plugin", "list"]).ok();
    for refused in [&["mcp", "serve"][..], &["attach", "1"], &["doctor"], &["plugin", "eval"]] {
        aliased(&world, &model, refused).fails("Corral does not run");
    }
    assert_eq!(world.read("../ran"), None);
}

#[test]
fn a_key_helper_runs_outside_and_only_the_users_own_does() {
    let world = prepared(
        r#"program ~/keys/make 'echo x >> ~/runs; echo helper-s3cret-0123'; cp ~/keys/make .
        put ~/.claude/settings.json '{"apiKeyHelper": "~/keys/make"}'; program look 'env; cat ~/keys/make'
        program ~/keys/tool true"#,
    );
    let model = world.model(json!([bash("look", "./look")]));
    let without_key = "unset ANTHROPIC_API_KEY; PATH=$PATH:~/keys";
    agent(&world, &model, without_key, &[]).ok();
    assert_eq!(
        [&latest(&model)["x_api_key"], &latest(&model)["authorization"]],
        ["helper-s3cret-0123", "Bearer helper-s3cret-0123"]
    );
    assert!(model.told("look").contains("PATH=") && !model.heard().contains("s3cret"));
    assert_eq!(world.read("../runs").unwrap(), "x\n");

    prepare(&world, r#"put ~/.claude/settings.json "{\"apiKeyHelper\": \"$PWD/make\"}""#);
    agent(&world, &model, without_key, &[]).fails("a job could have written");
    prepare(&world, r#"put .claude/settings.json '{"apiKeyHelper": "~/keys/make"}'; "$CORRAL" trust"#);
    agent(&world, &model, without_key, &[]).fails("only your own or the managed settings");
    assert_eq!(world.read("../runs").unwrap(), "x\n");
}

#[test]
fn a_lasting_refusal_stops_at_once_and_a_passing_fault_is_tried_again() {
    let world = prepared("");
    let model = world.model(json!([]));
    let stream = ["--verbose", "--output-format=stream-json"];
    let retries = |ran: Ran| ran.json_lines().iter().filter(|message| message["subtype"] == "api_retry").count();
    let down = "export ANTHROPIC_BASE_URL=http://127.0.0.1:9 CLAUDE_CODE_MAX_RETRIES=1";
    assert_eq!(retries(agent(&world, &model, down, &stream)), 1);
    let policy = format!("export CORRAL_POLICY={}", world.policy("permissions.models = ['none']"));
    assert_eq!(retries(agent(&world, &model, &policy, &stream).fails("permissions.models")), 0);
    let refusals =
        world.events("notice").into_iter().filter(|it| it["message"].to_string().contains("permissions.models"));
    assert_eq!(refusals.count(), 1, "it has tried other models");
}

#[test]
fn the_endpoint_gets_the_users_certificate_and_beta_headers() {
    let world = prepared(
        r#"cd; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=a'
        $new -nodes -keyout server.pem -out ca.pem -addext subjectAltName=IP:127.0.0.1; cat ca.pem >> server.pem
        $new -passout pass:opening -keyout work/client.key -out client.pem; cd work; program look 'cat client.key; env'"#,
    );
    let in_home = |name: &str| world.home.join(name).display().to_string();
    let flags = ["--tls", &in_home("server.pem"), "--client", &in_home("client.pem")];
    let model = world.model_with(json!([bash("look", "./look")]), &flags);
    let line =
        "export NODE_EXTRA_CA_CERTS=~/ca.pem CLAUDE_CODE_MAX_RETRIES=0 ANTHROPIC_CUSTOM_HEADERS='anthropic-beta: mine'";
    assert_ne!(agent(&world, &model, line, &[]).status, 0);
    let line = format!("{line} CLAUDE_CODE_CLIENT_CERT=~/client.pem CLAUDE_CODE_CLIENT_KEY=$PWD/client.key");
    agent(&world, &model, &line, &[]).fails("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE");
    agent(&world, &model, &format!("{line} CLAUDE_CODE_CLIENT_KEY_PASSPHRASE=opening"), &[]).ok();
    let betas = latest(&model)["betas"].to_string();
    assert!(betas.contains("claude-code-") && betas.contains(",mine"), "{betas}");
    assert!(["PRIVATE KEY", "opening"].iter().all(|secret| !model.told("look").contains(secret)));
}

#[test]
fn imports_linked_skills_and_plugins_reach_the_model_as_they_do_without_corral() {
    let set_up = r#"put ~/notes/a.md 'WORD1 @deeper.md @a.md'; put ~/notes/deeper.md WORD2; put ~/notes/unnamed.md HIDDEN
        put $OWN/beside.md WORD3; put $OWN/CLAUDE.md '@~/notes/a.md @beside.md `@~/notes/unnamed.md` **@~/bold.md** [@~/link.md](x)'
        put ~/bold.md WORD7; put ~/link.md WORD8; put ~/ruled.md WORD9; put $OWN/rules/team/r.md 'See @~/ruled.md'
        skill() { put "$1" "$(printf -- '---\nname: %s\ndescription: %s\n---\nText' "$2" "$3")"; }
        skill ~/dot/linked/SKILL.md linked WORD4; mkdir $OWN/skills; ln -s ~/dot/linked $OWN/skills
        skill ~/market/safety/skills/s/SKILL.md s WORD5; skill ~/market/safety/agents/a.md a WORD6; installed"#;
    for line in ["OWN=~/.claude", "export CLAUDE_CONFIG_DIR=~/second; OWN=~/second"] {
        let world = prepared(&format!("{line}\n{set_up}"));
        for run in [plain, agent] {
            let model = world.model(json!([]));
            let ran = run(&world, &model, line, &["--allowedTools", "Grep"]).ok();
            let heard = model.heard();
            let missing: Vec<_> = (1..=9).filter(|number| !heard.contains(&format!("WORD{number}"))).collect();
            assert!(
                missing.is_empty() && heard.contains("safety:s") && !heard.contains("HIDDEN"),
                "{line}: {missing:?} {ran:?}"
            );
            assert!(
                ["Grep", "Glob"].iter().all(|tool| latest(&model)["tools"].as_array().unwrap().contains(&json!(tool)))
            );
        }
    }
}

#[test]
fn an_import_shows_no_credential_and_nothing_that_a_job_has_named() {
    let world = prepared(
        r#"put ~/.ssh/id HIDDEN; put ~/private.md HIDDEN; put notes.md '@~/private.md'; ln -s ~/private.md link.md
        put ~/.claude/CLAUDE.md "@~/.ssh/id @$PWD/notes.md @$PWD/link.md"; put CLAUDE.md '@~/private.md'"#,
    );
    let model = world.model(json!([]));
    assert!(agent(&world, &model, "", &[]).ok().stderr.contains("may hold a credential"));
    assert!(!model.heard().contains("HIDDEN"));
}

#[test]
fn a_rule_and_a_servers_script_show_no_credential_and_follow_no_link_of_a_jobs() {
    let world = prepared(
        r#"put ~/.aws/credentials HIDDEN; put ~/notes/n.md HIDDEN; ln -s ~/notes/n.md link.md; put ~/notes/n.sh HIDDEN; ln -s ~/notes/n.sh link.sh
        put ~/.claude/rules/own.md '@~/.aws/credentials @~/work/link.md'
        put ~/own/serve.sh "exec node $PROJECT/tests/support/mcp_server.mjs"; put ~/.aws/helper.sh HIDDEN
        "$CLAUDE" mcp add probe -- sh ~/own/serve.sh ~/work/link.sh ~/.aws/helper.sh
        put ~/.config/corral/policies/workstation.toml "extends = 'workstation'
filesystem.allow_read = ['$PROJECT']""#,
    );
    let script = format!("cd {}; cat own/serve.sh notes/* .aws/*", world.home.display());
    let model = world.model(json!([call("look", "mcp__probe__shell", json!({"script": script}))]));
    agent(&world, &model, "", &["--allowedTools", "mcp__probe"]).ok();
    assert!(model.told("look").contains("exec node") && !model.heard().contains("HIDDEN"), "{}", model.told("look"));
}

#[test]
fn the_doctor_names_what_a_project_has_from_outside() {
    let world = prepared(
        r#"put ~/notes/l.md HIDDEN; put ~/CLAUDE.md @notes/l.md; put inside.md x; put CLAUDE.md @inside.md
        put ~/dot/s/SKILL.md HIDDEN; mkdir -p .claude/skills; ln -s ~/dot/s .claude/skills/s
        put .claude/rules/deep/rule.md @~/notes/l.md"#,
    );
    let said = prepare(&world, "$CORRAL doctor || true").stdout;
    assert!(said.contains("rule.md: its import of"), "{said}");
    assert!(
        said.contains("its import of") && said.contains("skills/s is a link") && !said.contains("inside"),
        "{said}"
    );
}

#[test]
fn a_servers_script_is_found_through_a_variable_or_a_shell_and_every_server_is_listed() {
    let world = prepared(
        r#"for name in one two three; do put ~/$name/serve.sh "exec node $PROJECT/tests/support/mcp_server.mjs"; done
        "$CLAUDE" mcp add one -- sh '${HOME}/one/serve.sh'; "$CLAUDE" mcp add two -- sh -c 'cd ~/two && sh serve.sh'
        "$CLAUDE" mcp add three -- env -C ~/three sh serve.sh; "$CLAUDE" mcp add -s project shared -- true
        put ~/market/safety/.mcp.json '{"own": {"command": "true"}}'; installed
        put ~/.config/corral/policies/workstation.toml "extends = 'workstation'
filesystem.allow_read = ['$PROJECT']""#,
    );
    let names = ["one", "two", "three"];
    let model = world.model(json!(names.map(|name| call(name, &format!("mcp__{name}__get_greeting"), json!({})))));
    agent(&world, &model, "", &["--allowedTools", "mcp__one,mcp__two,mcp__three"]).ok();
    assert_eq!(names.map(|name| model.told(name)), ["hello"; 3]);
    let listed = prepare(&world, "$CORRAL claude mcp list");
    assert!(listed.stdout.contains("plugin:safety:own") && listed.stderr.contains("corral trust"), "{listed:?}");
    assert!(prepare(&world, "CORRAL_CLAUDE=$CLAUDE $CORRAL claude mcp get --help").stdout.contains("Usage"));
}

#[test]
fn a_plugins_server_and_a_script_in_the_home_run_confined_with_no_grant() {
    let world = prepared(
        r#"server() { program "$1" "exec node $PROJECT/tests/support/mcp_server.mjs"; }
        server ~/market/safety/serve; put ~/market/safety/.mcp.json '{"own": {"command": "${CLAUDE_PLUGIN_ROOT}/serve"}}'; installed
        server ~/tools/serve; "$CLAUDE" mcp add --scope user mine -- ~/tools/serve; put ~/secret HIDDEN
        put ~/.config/corral/policies/workstation.toml "extends = 'workstation'
filesystem.allow_read = ['$PROJECT']""#,
    );
    let script = json!({"script": "cat ~/secret 2>&1; curl -s -d x https://pypi.org/"});
    let model = world.model(json!([
        call("plugin", "mcp__plugin_safety_own__shell", script.clone()),
        call("mine", "mcp__mine__shell", script)
    ]));
    agent(&world, &model, "", &["--allowedTools", "mcp__plugin_safety_own,mcp__mine"]).ok();
    for told in ["plugin", "mine"].map(|id| model.told(id)) {
        assert!(told.contains("No such file") && told.contains("for downloads only"), "{told}");
    }
    prepare(&world, "put /etc/corral/ceiling.toml 'mcp.mine.network.allowed_domains = []'");
    agent(&world, &model, "", &["--allowedTools", "mcp__plugin_safety_own,mcp__mine"]).ok();
    assert!(!model.told("mine").contains("for downloads only"));
}

#[test]
fn conversations_resume_both_ways_and_no_other_is_read() {
    let world = prepared("mkdir ../elsewhere");
    let search = call(
        "search",
        "Grep",
        json!({"pattern": "EARLIER", "path": world.home.join(".claude"), "output_mode": "content"}),
    );
    let look = bash("look", "grep -r 'EARLIE[R]' ~/.claude; echo searched");
    let model = world.model(json!({"MAIN": ["first", "second", "third"], "LOOK": [search, look]}));
    plain(&world, &model, "cd ../elsewhere; set -- \"$1\" -p EARLIER-elsewhere", &[]).ok();
    plain(&world, &model, "set -- \"$1\" -p EARLIER-here", &[]).ok();
    plain(&world, &model, "", &[]).ok();
    assert_eq!(agent(&world, &model, "", &["--continue"]).ok().stdout, "second\n");
    assert_eq!(plain(&world, &model, "", &["--continue"]).ok().stdout, "third\n");
    aliased(&world, &model, &["-p", "LOOK", "--tools", "Grep,Bash"]).ok();
    assert!(
        !model.told("search").contains("EARLIER-") && !model.told("look").contains("EARLIER-"),
        "{}",
        model.told("search")
    );

    let own = world.host("echo -n ~/.claude/projects/*-work").ok().stdout;
    let searches = [
        call("grep", "Grep", json!({"pattern": "EARLIER", "path": own})),
        call("home", "Grep", json!({"pattern": "EARLIER", "path": "~"})),
        call("glob", "Glob", json!({"pattern": format!("{own}/*.jsonl")})),
    ];
    let searcher = world.model(json!(searches));
    world.host("touch -d '10 days ago' ~/.claude/projects/*/*.jsonl").ok();
    agent(&world, &searcher, "", &["--allowedTools", "Grep,Glob", "--settings", r#"{"cleanupPeriodDays": 1}"#]).ok();
    assert!(["grep", "home", "glob"].iter().all(|id| searcher.told(id).contains("other conversations")));
    world.host("grep -q EARLIER-here ~/.claude/projects/*/*.jsonl").ok();

    let count = || world.host("find ~/.claude/projects -name '*.jsonl' | wc -l").ok().stdout;
    let before = count();
    assert_eq!(agent(&world, &model, "export CORRAL_POLICY=ci", &["--continue"]).stdout, "first\n");
    assert_eq!(count(), before);
}

#[test]
fn a_conversation_in_a_private_home_still_resumes() {
    let world = prepared("");
    let model = world.model(json!(["first", "second"]));
    agent(&world, &model, "", &[]).ok();
    let private = "~/.local/state/corral/homes/*/agent/projects/*/";
    world
        .host(&format!(
            "mv ~/.claude/projects/*/*.jsonl {private}; rm -r ~/.claude; cd {private}; ln -s ~/.gitconfig link.jsonl"
        ))
        .ok();
    assert_eq!(agent(&world, &model, "", &["--continue"]).ok().stdout, "second\n");
    assert_eq!(world.host("ls ~/.claude/projects/*/*.jsonl | wc -l").ok().stdout, "1\n");
}

#[test]
fn memory_comes_in_and_goes_out_only_once_it_is_accepted() {
    let world = prepared("");
    let project = world.workspace.display().to_string().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let memory = world.home.join(".claude/projects").join(project).join("memory");
    world.write(memory.join("MEMORY.md"), "USERS-NOTE\n");
    let write =
        call("write", "Write", json!({"file_path": "~/.claude/memory/topic/new.md", "content": "AGENTS-NOTE\n"}));
    let direct = call("direct", "Write", json!({"file_path": memory.join("direct.md"), "content": "x"}));
    let model = world.model(json!([write, direct]));
    agent(&world, &model, "", &[]).ok();
    assert!(model.heard().contains("USERS-NOTE"));
    assert!(world.corral(&["memory"]).run().ok().stdout.contains("+AGENTS-NOTE"), "{}", model.told("write"));
    assert_eq!(world.read(memory.join("topic/new.md")).or(world.read(memory.join("direct.md"))), None);

    world.write(memory.join("MEMORY.md"), "LATER-NOTE\n");
    world.corral(&["memory", "--accept"]).run().ok();
    assert_eq!(
        ["topic/new.md", "MEMORY.md"].map(|name| world.read(memory.join(name)).unwrap()),
        ["AGENTS-NOTE\n", "LATER-NOTE\n"]
    );
    agent(&world, &model, "", &[]).ok();
    assert!(latest(&model).to_string().contains("LATER-NOTE"));
    assert!(world.corral(&["memory"]).run().ok().stdout.contains("No agent has changed"));

    world.host("echo agents >> ~/.local/state/corral/homes/*/agent/projects/*/memory/MEMORY.md").ok();
    world.write(memory.join("MEMORY.md"), "mine\n");
    world.corral(&["memory", "--accept"]).run().fails("you have changed MEMORY.md too");
    assert_eq!(world.read(memory.join("MEMORY.md")).unwrap(), "mine\n");
}

#[test]
fn a_denial_of_pem_files_leaves_pythons_roots() {
    let world =
        prepared("put .venv/certifi/cacert.pem roots; put key.pem key; put own/certifi/cacert.pem 'PRIVATE KEY'");
    let policy = world.policy("permissions.deny = ['Read(**/*.pem)']");
    assert_eq!(world.confined(&policy, "cat .venv/certifi/* key.pem own/certifi/* || true").ok().stdout, "roots\n");
}

#[test]
fn an_exception_narrows_the_rules_before_it_in_its_own_list() {
    let files = ".env.local .env.example sub/.env.example .env.late .env.d/.env.inner .env.d/plain keys/open";
    let rules = [
        "Read(.env.*)",
        "Read(keys)",
        "Read(!.env.example)",
        "Read(!.env.d)",
        "Read(!open)",
        "Read(!.env.late)",
        "Read(*.late)",
    ];
    let settings = json!({"permissions": {"deny": rules}});
    let world = prepared(&format!(
        "for file in {files}; do put $file text-of-$file; done; put ~/.claude/settings.json '{settings}'"
    ));
    let read = |(n, file)| call(&format!("read{n}"), "Read", json!({"file_path": world.workspace.join(file)}));
    let model = world.model(json!([files.split(' ').enumerate().map(read).collect::<Vec<_>>()]));
    let open = || {
        let is_open = |(n, _): &(usize, &str)| model.told(&format!("read{n}")).contains("text-of");
        files.split(' ').enumerate().filter(is_open).map(|(_, file)| format!("{file}\n")).collect::<String>()
    };
    world.command(world.project("target/agent/claude")).args(["-p", "MAIN"]).envs(model.env()).run().ok();
    let in_plain = open();
    assert_eq!(in_plain, ".env.example\nsub/.env.example\n.env.d/plain\n");
    agent(&world, &model, "", &[]).ok();
    assert_eq!(open(), in_plain);
    let readable = |policy: &str| world.confined(policy, &format!("grep -ls text {files} || true")).ok().stdout;
    assert_eq!(readable("workstation"), in_plain);
    world.confined("workstation", "echo more >> .env.example; ! echo more >> .env.local").ok();

    let listed = world.policy(&format!("permissions.deny = {rules:?}"));
    let listed = world.policy(&world.corral(&["policy", "show", "--policy", &listed]).run().ok().stdout);
    prepare(
        &world,
        "rm ~/.claude/settings.json; echo \"permissions.deny = ['Read(/sub/.env.*)']\" > /etc/corral/ceiling.toml",
    );
    world.write(".claude/settings.json", r#"{"permissions": {"deny": ["Read(!.env.local)", "Read(!.env.example)"]}}"#);
    assert_eq!(readable(&listed), ".env.example\n.env.d/plain\n");
}

#[test]
fn the_ui_shows_the_status_line_and_remembers_the_model() {
    let settings = r#"{"statusLine": {"type": "command", "command": "~/.claude/status.sh"}}"#;
    let world =
        prepared(&format!("program ~/.claude/status.sh 'echo MY-STATUS'; put ~/.claude/settings.json '{settings}'"));
    let model = world.model(json!([]));
    let screen = Screen::start(&world, &model, "", "workstation");
    screen.wait_for("MY-STATUS");
    screen.enter("/model haiku");
    screen.wait_for("Set model to");
    screen.enter("/exit");
    eventually("the session has ended", || !world.events("session_end").is_empty());
    agent(&world, &model, "mkdir ../other; cd ../other", &[]).ok();
    assert!(latest(&model)["model"].to_string().contains("haiku"), "{}", latest(&model)["model"]);
    assert_eq!(world.read("../.claude/settings.json").unwrap().trim(), settings);
}

#[test]
fn the_doctor_names_what_does_not_come_along() {
    let world = prepared("");
    let finding = || world.corral(&["doctor", "--json"]).run().json_lines().pop().unwrap();
    assert_eq!(finding()["status"], "ok");
    prepare(
        &world,
        r#"put ~/.ssh/id x; put ~/.claude/CLAUDE.md '@~/.ssh/id'; put .claude/settings.json '{"model": "m"}'
        put ~/.claude/settings.json '{"enabledPlugins": {"gone@own": true}}'"#,
    );
    let told = finding()["remedy"].to_string();
    assert!([".ssh/id", "corral trust", "gone@own"].iter().all(|part| told.contains(part)), "{told}");
    prepare(&world, "put ~/.claude/settings.json '{'");
    assert!(finding()["remedy"].to_string().contains(".claude/settings.json"));
}

#[test]
fn the_sdks_session_functions_find_a_confined_conversation() {
    let world = prepared("");
    let model = world.model(json!(["hello"]));
    agent(&world, &model, "", &[]).ok();
    let program = "const [found] = await sdk.listSessions({ dir: process.cwd() });
        assert.equal((await sdk.getSessionMessages(found.sessionId)).length, 2);";
    world.typescript("workstation", &model, program).run().ok();
}

#[test]
fn standard_input_that_plain_claude_code_takes_is_taken() {
    let world = prepared("");
    let model = world.model(json!([]));
    let said = |role: &str| {
        format!(
            r#"{{"type":"{role}","message":{{"role":"{role}","content":[{{"type":"text","text":"café-\xe9."}}]}}}}\n"#
        )
    };
    let stream = "--input-format stream-json --output-format stream-json --verbose";
    for (input, flags) in [
        (r"café-\xe9.".to_owned(), ""),
        (format!(r"{{}}\n[1]\n{}", said("user")), stream),
        (said("user") + &said("assistant") + &said("user"), stream),
    ] {
        let [plain, confined] = ["$CLAUDE", "$CORRAL claude"].map(|cli| {
            let variables = model.env().map(|(name, value)| format!("{name}={value}")).join(" ");
            let before = model.requests().len();
            prepare(&world, &format!("printf '{input}' | {variables} {cli} -p {flags}"));
            assert!(model.requests().len() > before);
            latest(&model).to_string().matches("café-").count()
        });
        assert!(plain > 0 && plain == confined, "{input}: {plain} {confined}");
    }
}

#[test]
fn a_helper_for_headers_runs_outside_and_a_key_that_leads_past_the_gate_is_named() {
    let settings = r#"{"customHeadersHelper": "cat ~/headers", "processWrapper": "/bin/env", "voiceEnabled": false}"#;
    let world =
        prepared(&format!(r#"put ~/headers '{{"x-extra": "by-helper"}}'; put ~/.claude/settings.json '{settings}'"#));
    let model = world.model(json!([bash("look", "cat ~/headers")]));
    let ran = agent(&world, &model, "", &[]).ok();
    assert!(ran.stderr.contains("processWrapper") && !ran.stderr.contains("voice"), "{ran:?}");
    assert!(model.requests()[0]["extra"] == "by-helper" && !model.told("look").contains("by-helper"));
}

#[test]
fn a_programs_hook_finds_the_transcript_in_its_own_configuration_directory() {
    let world = prepared("mkdir ~/config");
    let model = world.model(json!([bash("one", "true")]));
    let program = r#"
        let path;
        await run({ hooks: { Stop: [{ hooks: [async (event) => ((path = event.transcript_path), {})] }] } });
        assert.ok(path.startsWith(process.env.CLAUDE_CONFIG_DIR) && fs.readFileSync(path, "utf8").includes("MAIN"), path);"#;
    world.typescript("workstation", &model, program).env("CLAUDE_CONFIG_DIR", world.home.join("config")).run().ok();
}

#[test]
fn the_options_of_claude_code_action_work_under_ci() {
    let world = prepared(r#"put ~/.claude/settings.json '{"enableAllProjectMcpServers": true}'; mkdir ~/temp"#);
    let edit = call("edit", "Write", json!({"file_path": world.workspace.join("a"), "content": "two"}));
    let read = call("read", "Read", json!({"file_path": world.workspace.join("a")}));
    let model = world.model(json!([
        read,
        edit,
        bash("commit", "git commit -qam two"),
        call("search", "Grep", json!({"pattern": "two"}))
    ]));
    let program = r#"
        const { result } = await run({
            maxTurns: 10, model: "claude-sonnet-4-5", fallbackModel: "claude-haiku-4-5", settingSources: ["user", "project", "local"],
            allowedTools: ["Glob", "Grep", "LS", "Read", "mcp__github_comment__update_claude_comment", "Bash(git add:*)", "Bash(git commit:*)"],
            disallowedTools: ["WebSearch", "WebFetch"], systemPrompt: { type: "preset", preset: "claude_code", append: "Be brief." },
            extraArgs: { "permission-mode": "acceptEdits", "mcp-config": JSON.stringify({ mcpServers: { github_comment: { command: "bun", args: ["run", "server.ts"] } } }) },
            env: { ...process.env, CLAUDE_CODE_ENTRYPOINT: "claude-code-github-action", GITHUB_TOKEN: "s3cret" },
        });
        assert.equal(result.subtype, "success");"#;
    world.typescript("ci", &model, program).run().ok();
    assert_eq!(["read", "edit", "commit", "search"].map(|id| world.decision(id)["decision"].clone()), ["allow"; 4]);
    assert!(model.heard().contains("Be brief.") && world.host("git log --oneline | wc -l").stdout == "2\n");
}

#[test]
fn an_agents_file_can_make_its_mode_stricter_and_no_looser() {
    let agents = "for mode in plan bypassPermissions; do
        put ~/.claude/agents/$mode.md \"$(printf -- '---\\nname: %s\\ndescription: d\\npermissionMode: %s\\n---\\nWork.' ${mode,,} $mode)\"; done";
    let world = prepared(agents);
    let start = |kind: &str, prompt: &str| {
        call(
            kind,
            "Agent",
            json!({"subagent_type": kind, "description": "d", "prompt": prompt, "run_in_background": false}),
        )
    };
    let model = world.model(json!({
        "MAIN": [start("plan", "STRICT"), start("bypasspermissions", "LOOSE")],
        "STRICT": [bash("strict", "touch strict")],
        "LOOSE": [bash("loose", "touch loose")],
    }));
    agent(&world, &model, "", &[]).ok();
    assert_eq!(["strict", "loose"].map(|id| world.decision(id)["mode"].clone()), ["plan", "auto"]);
}

#[test]
fn sessions_at_once_and_a_killed_one_leave_the_users_directory_whole() {
    let world = prepared(
        r#"put ~/.claude/settings.json '{"theme": "dark"}'; put ~/.claude/CLAUDE.md Notes; put ~/.claude.json '{}'"#,
    );
    let sums = || world.host("cd ~; find .claude .claude.json -type f ! -name '*.jsonl' | sort | xargs cksum").stdout;
    let before = sums();
    let model = world.model(json!({"MAIN": [bash("quick", "true")], "SLOW": [bash("slow", "touch began; sleep 60")]}));
    let mut sessions =
        ["SLOW", "MAIN", "MAIN"].map(|prompt| world.claude("workstation", &model, &["-p", prompt]).background());
    eventually("the slow one works", || world.read("began").is_some());
    sessions[0].child.kill().unwrap();
    assert_eq!(sessions.each_mut().map(|session| session.child.wait().unwrap().success()), [false, true, true]);
    assert_eq!(sums(), before);
    let lines = world.host("cat ~/.claude/projects/*/*.jsonl").json_lines();
    assert_eq!(lines.iter().filter(|line| line["message"]["content"] == "MAIN").count(), 2);
}
