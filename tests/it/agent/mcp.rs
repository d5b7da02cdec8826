//! MCP servers of every kind, built on the official SDK.

use serde_json::{Value, json};

use crate::world::{Background, Model, Run, World, bash, call};

const SERVER: &str = "tests/support/mcp_server.mjs";

fn mcp(id: &str, tool: &str) -> Value {
    call(id, &format!("mcp__{tool}"), json!({}))
}

/// Returns the server, and its address.
fn remote_server(world: &World) -> (Background, String) {
    let mut server = world.command("node").arg(world.project(SERVER)).arg("http").background();
    let port = server.line();
    (server, format!("127.0.0.1:{port}"))
}

pub fn stdio_table(world: &World, name: &str) -> String {
    format!(
        "[mcp.{name}]\ncommand = 'node'\nargs = [{:?}]\nfilesystem.allow_read = [{:?}, {:?}]\n",
        world.project(SERVER),
        world.project("tests/support"),
        world.project("target/agent")
    )
}

fn offered(model: &Model, tool: &str) -> bool {
    model.heard().contains(&format!("mcp__{tool}"))
}

#[test]
fn a_stdio_server_has_its_own_secrets_files_and_network() {
    let world = World::new();
    let (_remote, address) = remote_server(&world);
    world.write("notes", "workspace-words");
    let look = format!(
        "echo token=$SERVER_TOKEN; cat /proc/*/environ 2>/dev/null | grep -ac server-s3cre[t]; cat {}/notes; curl -s -o /dev/null -w 'status=%{{http_code}}' http://{address}/",
        world.workspace.display()
    );
    let model = world.model(json!([
        call("server", "mcp__own__shell", json!({"script": look.replace("$SERVER_TOKEN", "${#SERVER_TOKEN}")})),
        bash("agent", &look),
        mcp("dotted", "own__get_greeting"),
        mcp("hidden", "own__delete_all"),
    ]));
    let policy = format!(
        "[permissions]\nmode = 'bypassPermissions'\nallow_bypass = true\n{}deny = ['delete_*']\nenv.pass = ['SERVER_TOKEN']\nnetwork.allowed_domains = ['{address}']",
        stdio_table(&world, "own")
    );
    let ran = world
        .claude(&world.policy(&policy), &model, &["-p", "MAIN", "--output-format=json"])
        .env("SERVER_TOKEN", "server-s3cret")
        .run()
        .ok();

    let server = model.told("server");
    let agent = model.told("agent");
    assert!(
        server.contains("token=13") && server.contains("status=401") && !server.contains("workspace-words"),
        "{server}"
    );
    assert!(agent.contains("token=\n0\nworkspace-wordsstatus=000"), "{agent}");
    assert!(model.told("dotted") == "hello" && !model.requests()[0]["body"].to_string().contains("delete_all"));
    assert_eq!(ran.json_lines()[0]["permission_denials"][0]["tool_use_id"], "hidden");
    assert_eq!(world.events("network")[0]["mcp_server"], "own");
}

#[test]
fn remote_servers_get_their_headers_from_the_supervisor() {
    let world = World::new();
    let (_remote, address) = remote_server(&world);
    let model = world.model(json!([
        mcp("http", "new__get_greeting"),
        mcp("sse", "old__get_greeting"),
        mcp("elicit", "new__elicit")
    ]));
    let program = r#"
        const headers = { Authorization: "Bearer remote-s3cret" }, url = (path) => `http://${process.env.ADDRESS}/${path}`;
        const mcpServers = { new: { type: "http", url: url("mcp"), headers }, old: { type: "sse", url: url("sse"), headers }, wrong: { type: "http", url: url("mcp") } };
        await converse({ mcpServers, canUseTool: allow(), onElicitation: async () => ({ action: "accept", content: { name: "Ada" } }) }, async (query, say) => {
            await say("MAIN");
            const status = await query.mcpServerStatus();
            assert.deepEqual(status.map((server) => `${server.name} ${server.status} ${server.config.type}`).sort(), ["new connected http", "old connected sse", "wrong failed http"]);
        });"#;
    world
        .typescript(&world.policy("permissions.deny = ['mcp__old__delete_all']"), &model, program)
        .env("ADDRESS", address)
        .run()
        .ok();
    assert!(model.told("http") == "hello" && model.told("sse") == "hello" && model.told("elicit").contains("Ada"));
    assert!(offered(&model, "new__delete_all") && !offered(&model, "old__delete_all"));
    assert_eq!(world.host("grep -rl remote-s3cret ~ || true").stdout, "");
}

#[test]
fn a_remote_server_may_redirect_hang_up_and_forget_its_session() {
    let world = World::new();
    let (_remote, address) = remote_server(&world);
    let model = world.model(json!([
        mcp("resumed", "moved__hang_up"),
        mcp("grow", "moved__grow"),
        mcp("grown", "moved__grown"),
        mcp("forget", "moved__forget"),
        mcp("renewed", "moved__get_greeting")
    ]));
    let table = |name| {
        format!("[mcp.{name}]\nurl = 'http://{address}/{name}'\nheaders.Authorization = 'Bearer remote-s3cret'\n")
    };
    let policy = format!("permissions.allow = ['mcp__moved']\n{}{}", table("moved"), table("away"));
    world.claude(&world.policy(&policy), &model, &["-p", "MAIN"]).run().ok();
    assert_eq!(["resumed", "forget", "renewed"].map(|id| model.told(id)), ["resumed", "forgotten", "hello"]);
    assert_eq!(model.told("grown"), "new", "the server's own stream was not opened again");
    assert!(!offered(&model, "away__forget"), "the headers followed a redirect to another origin");
}

#[test]
fn each_call_to_a_remote_server_has_its_own_requests_and_bytes() {
    let world = World::new();
    let (_remote, address) = remote_server(&world);
    let shell =
        |id: &str, server: &str, script: String| call(id, &format!("mcp__{server}__shell"), json!({"script": script}));
    let model = world.model(json!([[
        shell("sends", "mcp", format!(": {}", "x".repeat(30_000))),
        shell("gets", "mcp", "printf %20000s x".into()),
        shell("streamed", "sse", "printf %10000s x".into()),
    ]]));
    let table = |name| {
        format!(
            "[mcp.{name}]\nurl = 'http://{address}/{name}'\nsse = {}\nheaders.Authorization = 'Bearer remote-s3cret'\n",
            name == "sse"
        )
    };
    let policy = format!("permissions.allow = ['mcp__mcp', 'mcp__sse']\n{}{}", table("mcp"), table("sse"));
    world.claude(&world.policy(&policy), &model, &["-p", "MAIN"]).run().ok();
    let ends = world.events("call_end");
    let rounded = |end: &Value, key: &str| end[key].as_u64().unwrap() / 10_000;
    let amounts: Vec<_> = ends
        .iter()
        .map(|end| {
            json!([end["tool_use_id"], end["requests"], rounded(end, "bytes_sent"), rounded(end, "bytes_received")])
        })
        .collect();
    assert_eq!(json!(amounts), json!([["sends", 1, 3, 0], ["gets", 1, 0, 2], ["streamed", 1, 0, 1]]));
    assert!(world.events("traffic").iter().all(|record| record["host"] == "127.0.0.1"));
}

#[test]
fn a_server_that_crashes_or_hangs_fails_its_own_calls_only() {
    let world = World::new();
    let model = world.model(json!([
        mcp("crash", "a__crash"),
        mcp("hang", "b__hang"),
        mcp("fine", "b__get_greeting"),
        bash("shell", "echo alive")
    ]));
    let policy = format!(
        "permissions.allow = ['mcp__a', 'mcp__b']\n{}{}[mcp.c]\ncommand = 'no-such-server'",
        stdio_table(&world, "a"),
        stdio_table(&world, "b")
    );
    let ran = world.claude(&world.policy(&policy), &model, &["-p", "MAIN"]).env("MCP_TOOL_TIMEOUT", "3000").run().ok();
    assert!(
        ran.stderr.contains("the MCP server a: it ended with status 1") && ran.stderr.contains("no-such-server"),
        "{}",
        ran.stderr
    );
    assert!(
        model.told("hang").contains("timed out") && model.told("fine") == "hello" && model.told("shell") == "alive"
    );
}

#[test]
fn in_process_servers_overrides_and_direct_calls_pass_the_gate() {
    let world = World::new();
    let model = world.model(json!([
        mcp("free", "own__look"),
        mcp("denied", "own__wipe"),
        "ok",
        mcp("held", "own__look"),
        "ok",
        mcp("cleared", "own__look")
    ]));
    let program = r#"
        const ran = [], asked = [], tool = (name) => sdk.tool(name, "d", {}, async () => (ran.push(name), { content: [{ type: "text", text: name }] }));
        const mcpServers = { own: sdk.createSdkMcpServer({ name: "own", tools: [tool("look"), tool("wipe")] }) };
        await converse({ mcpServers, canUseTool: allow(asked), permissionMode: "bypassPermissions", allowDangerouslySkipPermissions: true }, async (query, say) => {
            await say("MAIN");
            assert.deepEqual(await query.setMcpPermissionModeOverride("own", "default"), {});
            await say("x");
            await query.setMcpPermissionModeOverride("own", null);
            await say("x");
            await rejects(query.request({ subtype: "mcp_call", tool: "mcp__disk__delete_all" }), /denied by the rule/);
            assert.match(JSON.stringify(await query.request({ subtype: "mcp_call", tool: "mcp__disk__get_greeting" })), /hello/);
        });
        assert.deepEqual([ran, asked], [["look", "look", "look"], ["held"]]);"#;
    world
        .typescript(
            &world.policy(&format!("mcp.own.deny = ['wipe']\n{}deny = ['delete_*']", stdio_table(&world, "disk"))),
            &model,
            program,
        )
        .run()
        .ok();
    assert_eq!(
        (&world.decision("held")["mcp_mode"], &world.decision("denied")["decision"]),
        (&json!("default"), &json!("deny"))
    );
}

#[test]
fn servers_from_every_source_are_confined_and_need_the_policys_leave() {
    let world = World::new();
    let definition = json!({"command": "node", "args": [world.project(SERVER)], "env": {"OWN": "value"}});
    world.write(".mcp.json", json!({"mcpServers": {"project": definition}}).to_string());
    world.write(world.home.join(".claude.json"), json!({"mcpServers": {"user": definition}}).to_string());
    let shell = |server: &str| {
        call(
            server,
            &format!("mcp__{server}__shell"),
            json!({"script": "echo $OWN; cat /proc/sys/kernel/hostname; touch f 2>/dev/null"}),
        )
    };
    let model = world.model(json!({
        "MAIN": [shell("option"), shell("added"), shell("project"), shell("user"), call("1", "Agent", json!({"subagent_type": "helper", "description": "d", "prompt": "HELPER", "run_in_background": false}))],
        "HELPER": [shell("subagents")],
    }));
    let program = format!(
        r#"
        const server = {definition};
        await converse({{ mcpServers: {{ option: server }}, canUseTool: allow(), agents: {{ helper: {{ description: "d", prompt: "p", mcpServers: [{{ subagents: server }}] }} }} }}, async (query, say) => {{
            const {{ added, errors }} = await query.setMcpServers({{ added: server }});
            console.log(added.join(), Object.keys(errors).join());
            await say("MAIN");
        }});"#
    );
    let grant = format!("filesystem.allow_read = [{:?}]", world.project(""));

    assert_eq!(
        world.typescript(&world.policy(&format!("locked = true\n{grant}")), &model, &program).run().ok().stdout,
        " added\n"
    );
    assert!(!model.heard().contains("value\\ncorral"));
    world.corral(&["trust"]).run().ok();
    assert_eq!(world.typescript(&world.policy(&grant), &model, &program).run().ok().stdout, "added \n");
    for server in ["option", "added", "project", "user", "subagents"] {
        assert_eq!(model.told(server).trim(), "value\ncorral", "{server}");
    }
    assert!(world.read("f").is_none());
}

#[test]
fn a_servers_secrets_are_not_stored() {
    let world = World::new();
    let model = world.model(json!([]));
    let server = json!({"command": "sh", "args": ["-c", "env >&2; sleep 1", "--password", "s3cret-1"], "env": {"DATABASE": "postgres://u:s3cret-2@db/x", "PAT": "s3cret-3"}});
    let config = json!({"mcpServers": {"db": server}}).to_string();
    world.claude("workstation", &model, &["-p", "x", "--mcp-config", &config]).run().ok();
    let found = world
        .host("cd ~/.local/state/corral; grep -rl DATABASE audit | wc -l; grep -rl s3cret audit homes/*/home || true");
    assert_eq!(found.stdout, "1\n");
}

#[test]
fn a_remote_server_on_a_denied_host_is_not_reached() {
    let world = World::new();
    let (_remote, address) = remote_server(&world);
    let model = world.model(json!([mcp("call", "r__get_greeting")]));
    let server = json!({"type": "http", "url": format!("http://{address}/mcp"), "headers": {"Authorization": "Bearer remote-s3cret"}});
    world.write("servers.json", json!({"mcpServers": {"r": server}}).to_string());
    for (denied, decision) in [("192.0.2.1", "allow"), ("127.0.0.1", "deny")] {
        let policy = world.policy(&format!("permissions.allow = ['mcp__r']\nnetwork.denied_domains = ['{denied}']"));
        world.claude(&policy, &model, &["-p", "MAIN", "--mcp-config", "servers.json"]).run().ok();
        assert_eq!(world.events("network").pop().unwrap()["decision"], decision);
        assert_eq!(model.told("call") == "hello", decision == "allow");
    }
}

#[test]
fn a_remote_servers_login_is_kept_and_renewed_outside_the_sandbox() {
    let world = World::new();
    let mut server = world.command("node").arg(world.project(SERVER)).arg("oauth").background();
    let policy = world.policy(&format!(
        "permissions.allow = ['mcp__a', 'Bash']\nmcp.a.url = 'http://127.0.0.1:{}/mcp'",
        server.line()
    ));
    let look = bash("look", "grep -rs s3cre[t] ~ /tmp /.corral/git /proc/*/environ; echo searched");
    let script = json!([mcp("first", "a__expire"), mcp("renewed", "a__expire"), mcp("again", "a__get_greeting"), look]);
    let is_offered = || {
        let model = world.model(script.clone());
        world.claude(&policy, &model, &["-p", "MAIN"]).run().ok();
        (offered(&model, "a__forget"), model)
    };
    assert!(!is_offered().0);

    let begin = || {
        let mut login = world.corral(&["mcp", "login", "a", "--policy", &policy, "--no-browser"]).background();
        (login.line(), login)
    };
    let (page, mut login) = begin();
    world.host(&format!(r#"curl -s "$(curl -s -o /dev/null -w '%{{redirect_url}}' '{page}' | sed 's/?/?iss=http:%2f%2fother.test\&/')""#)).ok();
    assert!(!login.child.wait().unwrap().success(), "it took a code from another issuer");

    let (page, mut login) = begin();
    let callback =
        url::Url::parse(&page).unwrap().query_pairs().find(|(name, _)| name == "redirect_uri").unwrap().1.into_owned();
    world.host(&format!("curl -s '{callback}?code=forged&state=guess'; curl -sL '{page}'")).ok();
    assert!(login.child.wait().unwrap().success());
    assert_eq!(world.host("stat -c %a ~/.local/state/corral/logins/*").ok().stdout, "600\n");

    let (was_offered, model) = is_offered();
    assert!(was_offered && !model.heard().contains("s3cret-"), "{}", model.told("first"));
    assert_eq!([model.told("again"), model.told("look")], ["hello", "searched"]);
    // The server that renews the login is held to the denials too.
    world.host("sed -i 's#token_endpoint\":\"http://127.0.0.1#token_endpoint\":\"http://login.test#' ~/.local/state/corral/logins/*").ok();
    world.write(".corral.toml", "network.denied_domains = ['login.test']");
    assert!(!is_offered().0);
    assert!(world.events("network").iter().any(|it| it["host"] == "login.test" && it["decision"] == "deny"));
    world.host("rm .corral.toml").ok();
    world.corral(&["mcp", "logout", "a", "--policy", &policy]).run().ok();
    assert!(!is_offered().0);
}

#[test]
fn a_call_that_is_cancelled_while_the_login_is_renewed_does_not_lose_it() {
    let world = World::new();
    let mut server = world.command("node").arg(world.project(SERVER)).arg("oauth").background();
    let url = format!("http://127.0.0.1:{}/mcp", server.line());
    let policy = world.policy(&format!("permissions.allow = ['mcp__a', 'Bash']\nmcp.a.url = '{url}'"));
    let mut login = world.corral(&["mcp", "login", "a", "--policy", &policy, "--no-browser"]).background();
    world.host(&format!("curl -sL '{}'", login.line())).ok();
    assert!(login.child.wait().unwrap().success());

    let model = world.model(json!([
        mcp("expire", "a__expire_for_long"),
        mcp("cancelled", "a__get_greeting"),
        bash("wait", "python3 -c 'import time; time.sleep(3)'"),
        mcp("again", "a__get_greeting")
    ]));
    world.claude(&policy, &model, &["-p", "MAIN"]).env("MCP_TOOL_TIMEOUT", "1500").run().ok();
    assert!(model.told("cancelled").contains("timed out"), "{}", model.told("cancelled"));
    assert_eq!(model.told("again"), "hello");
}

#[test]
fn a_remote_servers_words_about_a_failure_reach_the_agent_without_its_token() {
    let world = World::new();
    let mut server = world.command("node").arg(world.project(SERVER)).arg("http").background();
    let url = format!("http://127.0.0.1:{}/mcp", server.line());
    let policy = world.policy(&format!(
        "permissions.allow = ['mcp__a']\nmcp.a = {{ url = '{url}', headers.Authorization = 'Bearer remote-s3cret' }}"
    ));
    let model = world.model(json!([
        call("over", "mcp__a__shell", json!({"script": "overdraw"})),
        call("coded", "mcp__a__shell", json!({"script": "malformed"}))
    ]));
    world.prompt(&policy, &model);
    assert!(model.told("over").contains("no quota for Bearer ***"), "{}", model.told("over"));
    let coded = model.told("coded");
    assert!(coded.contains("no such shape") && !coded.contains("the server answered"), "{coded}");
}

#[test]
fn a_call_is_repeated_after_an_elicitation_and_one_for_the_user_is_always_asked_about() {
    let world = World::new();
    let tool = |id, name: &str| call(id, &format!("mcp__own__{name}"), json!({}));
    let model = world.model(json!([tool("visit", "visit_first"), tool("yes", "consent"), tool("no", "consent")]));
    let policy = world.policy(&format!("permissions.allow = ['mcp__own']\n{}", stdio_table(&world, "own")));
    let program = r#"
        const canUseTool = async (name, input, { toolUseID }) => (toolUseID == "yes" ? { behavior: "allow", updatedInput: input } : { behavior: "deny", message: "No." });
        await run({ canUseTool, onElicitation: async () => ({ action: "accept" }) });"#;
    world.typescript(&policy, &model, program).run().ok();
    assert_eq!(["visit", "yes", "no"].map(|id| model.told(id)), ["visited", "agreed", "No."]);
    world.prompt(&policy, &model);
    assert_eq!(world.decision("yes")["decided_by"], "nobody");
}

#[test]
fn a_definitions_timeout_holds_and_its_helper_is_refused_by_name() {
    let world = World::new();
    let model = world.model(json!([call("slow", "mcp__own__hang", json!({}))]));
    let policy =
        format!("permissions.allow = ['mcp__own']\n[mcp.own]\nfilesystem.allow_read = [{:?}]", world.project(""));
    let servers = json!({"mcpServers": {"own": {"command": "node", "args": [world.project(SERVER)], "timeout": 1000, "headersHelper": "x"}}});
    let ran =
        world.claude(&world.policy(&policy), &model, &["-p", "MAIN", "--mcp-config", &servers.to_string()]).run().ok();
    assert!(
        model.told("slow").contains("timed out") && ran.stderr.contains("headersHelper"),
        "{ran:?} {}",
        model.told("slow")
    );
}
