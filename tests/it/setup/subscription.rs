//! The CLI signs in to a subscription by itself, at a stand-in for Anthropic's hosts.

use std::process::Command;

use serde_json::{Value, json};

use super::{prepare, prepared};
use crate::company::candidates::{CANDIDATE, objections};
use crate::world::{Model, Run, World, bash, call};

const BYPASS: &str = "extends = 'workstation'\n[permissions]\nmode = 'bypassPermissions'\nallow_bypass = true\nallowed_modes = ['bypassPermissions']";

/// A world whose user has a login that has just expired.
fn subscriber(plan: &str) -> World {
    let world = prepared(
        "cd ~; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        $new -keyout ca.key -out ca.pem -subj /CN=Company -addext keyUsage=keyCertSign
        $new -keyout key.pem -subj /CN=model -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false \\
            -addext subjectAltName=DNS:api.anthropic.com,DNS:platform.claude.com,DNS:gateway.test > server.pem
        cat key.pem >> server.pem; echo 127.0.0.1 localhost api.anthropic.com platform.claude.com gateway.test > hosts",
    );
    let hosts = world.home.join("hosts").display().to_string();
    world.admin(&format!("mount -n --bind {hosts} /etc/hosts; echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start"));
    let login = json!({"accessToken": "old-s3cret", "refreshToken": "s3cret", "expiresAt": 1000, "subscriptionType": plan,
        "scopes": ["user:inference", "user:profile"]});
    world.write("../.claude/.credentials.json", json!({"claudeAiOauth": login}).to_string());
    world
}

fn anthropic(world: &World, script: Value) -> Model {
    world.model_with(script, &["--port", "443", "--tls", "../server.pem"])
}

fn signed_in(world: &World, mut command: Command) -> Command {
    command.env_remove("ANTHROPIC_API_KEY").env_remove("ANTHROPIC_BASE_URL").env("CLAUDE_CODE_MAX_RETRIES", "1");
    command.env("NODE_EXTRA_CA_CERTS", world.home.join("ca.pem"));
    command
}

fn claude(world: &World, policy: &str, model: &Model) -> Command {
    signed_in(world, world.claude(policy, model, &["-p", "MAIN"]))
}

fn messages(model: &Model) -> Vec<Value> {
    model.requests().into_iter().filter(|request| request["path"] == "/v1/messages?beta=true").collect()
}

#[test]
fn sessions_and_plain_claude_code_share_one_login_which_is_renewed_once() {
    let world = subscriber("max");
    let model = anthropic(&world, json!(["Hello."]));
    let mut plain = world.command(world.project("target/agent/claude"));
    plain.args(["-p", "MAIN"]).env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let mut plain = signed_in(&world, plain);
    let sessions = ["workstation", "readonly"].map(|policy| claude(&world, policy, &model).background());
    for mut session in sessions {
        assert_eq!(session.line(), "Hello.");
        assert!(session.child.wait().unwrap().success());
    }
    assert_eq!(plain.run().ok().stdout, "Hello.\n");

    assert_eq!(model.requests().iter().filter(|request| request["path"] == "/v1/oauth/token").count(), 1);
    let sent = messages(&model);
    let head = |request: &Value| ["host", "authorization", "model"].map(|key| request[key].to_string());
    assert!(sent.len() == 3 && sent.iter().all(|request| head(request) == head(&sent[2])), "{:?}", head(&sent[0]));
    assert_eq!(sent[0]["authorization"], "Bearer access-by-s3cret");
    let left =
        "cd ~/.claude; stat -c %a .credentials.json; ls -d .*lock* .*tmp* 2>&-; grep -rl s3cret ~/.local/state; true";
    assert_eq!(world.host(left).stdout, "600\n");
    let order = world.host("grep -rhoE 'agent_ready|\"host\":\"api' ~/.local/state/corral/audit | head -1").stdout;
    assert_eq!(order, "agent_ready\n");
}

#[test]
fn an_organisations_settings_bind_the_session_and_never_replace_the_gate() {
    let world = subscriber("enterprise");
    let settings = json!({"permissions": {"deny": ["Bash(mkdir *)"]}});
    world.write("../.claude/remote-settings.json", settings.to_string());
    let model = anthropic(
        &world,
        json!({
            "/api/claude_code/settings": [{"uuid": "u", "checksum": "c", "settings": settings}],
            "MAIN": [bash("free", "touch free; sleep 1"), bash("barred", "mkdir barred")],
        }),
    );
    claude(&world, "workstation", &model).run().ok();
    assert_eq!([&world.decision("free")["decision"], &world.decision("barred")["decision"]], ["allow", "deny"]);
    assert!(model.requests().iter().all(|request| request["path"] != "/api/claude_code/settings"));
}

#[test]
fn no_tool_reaches_the_login_or_learns_where_it_is() {
    let world = subscriber("max");
    // The CLI reads a directory's instructions, and what they import, without a call for the gate to decide.
    let plant = "mkdir sub; echo text > sub/file; echo '@../environ @../mounts @../login' > sub/notes
        ln -s /proc/self/environ environ; ln -s /proc/self/mountinfo mounts; ln -s ~/.claude/.credentials.json login
        env; cat login /proc/*/environ /.corral-login/*/.cred*; curl -s https://platform.claude.com/v1/oauth/token
        (while :; do for to in sub/file /proc/self/environ sub/file /proc/2/mountinfo; do ln -sfn $to racing; done; done &>/dev/null &)";
    world.write("plant.sh", plant);
    let path = |name: &str| world.workspace.join(name);
    let mut turns = vec![bash("plant", "bash plant.sh")];
    for name in
        ["environ", "mounts", "login", "sub/file", "/proc/self/environ", "/etc/claude-code/managed-settings.json"]
    {
        turns.push(call(&name.replace(['/', '.'], "_"), "Read", json!({"file_path": path(name)})));
    }
    let search = |n| {
        call(&format!("race{n}"), "Grep", json!({"pattern": ".", "path": path("racing"), "output_mode": "content"}))
    };
    turns.push((0..30).map(search).collect());
    turns.push(call("list", "Glob", json!({"pattern": "**", "path": "/.corral-login"})));
    let model = anthropic(&world, json!(turns));
    let policy = world.policy(&format!("{BYPASS}\nallow = ['Grep', 'Glob']"));
    claude(&world, &policy, &model).arg("--debug").run().ok();
    claude(&world, &policy, &model).env("CLAUDE_CODE_OAUTH_TOKEN", "given-s3cret").run().ok();
    assert_eq!(messages(&model).last().unwrap()["authorization"], "Bearer given-s3cret");
    let heard: String = messages(&model).iter().map(|request| request["body"].to_string()).collect();
    assert!(!heard.contains("s3cret") && !heard.contains("SECURESTORAGE") && model.told("sub_file").contains("text"));
    assert_eq!(world.host("grep -rlE 's3cret|corral-login/[0-9a-f]{32}' ~/.local/state; true").stdout, "");

    prepare(&world, "mkdir ~/.claude/{shell-snapshots,session-env}");
    let granting = |path: &str| world.policy(&format!("filesystem.allow_read = ['{path}']\n{BYPASS}"));
    claude(&world, &granting("~/.claude"), &model).run().fails("a job could read it");
    claude(&world, &granting("~"), &model).run().ok();
    assert!(!model.told("plant").contains("s3cret"));
}

#[test]
fn the_policys_models_hold_without_the_relay() {
    let world = subscriber("max");
    let model = anthropic(&world, json!([]));
    let with = |models: &str| claude(&world, &world.policy(&format!("permissions.models = [{models}]")), &model);
    with("'claude-haiku-*'").env("ANTHROPIC_MODEL", "claude-opus-5-6").run().ok();
    with("'claude-sonnet-4-5'").run().ok();
    let used: Vec<_> = messages(&model).iter().map(|request| request["model"].as_str().unwrap().to_owned()).collect();
    assert!(used.len() == 2 && used[0].starts_with("claude-haiku-") && used[1] == "claude-sonnet-4-5", "{used:?}");
    with("'claude-haiku-*'").env("CLAUDE_CODE_EXTRA_BODY", r#"{"model": "m"}"#).run().fails("permissions.models");
    with("'claude-*-9'").run().fails("can read none of these");

    // Such a hook takes a small model, as the CLI's own chores do.
    let hook = json!({"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "prompt", "prompt": "Is it fine?"}]}]}});
    world.write("../.claude/settings.json", hook.to_string());
    assert!(with("'claude-sonnet-4-5'").run().stderr.contains("the log does not show"));
    let used: Vec<_> = messages(&model)[2..].iter().map(|request| request["model"].clone()).collect();
    assert!(used.len() > 1 && used.iter().all(|model| model == "claude-sonnet-4-5"), "{used:?}");
}

#[test]
fn a_token_reaches_a_gateway_with_its_headers_and_the_users_certificate() {
    let world = subscriber("max");
    prepare(&world, "cd ~; openssl req -x509 -newkey rsa:2048 -nodes -keyout own.key -out own.pem -subj /CN=Zoe");
    let plain = world.model(json!([]));
    let encrypted = world.model_with(json!([]), &["--tls", "../server.pem", "--client", "../own.pem"]);
    for model in [plain, encrypted] {
        let url = model.url.replace("127.0.0.1", "gateway.test");
        let mut command = claude(&world, "workstation", &model);
        command.env("ANTHROPIC_BASE_URL", &url).env("CLAUDE_CODE_OAUTH_TOKEN", "given");
        command.env("CLAUDE_CODE_SUBSCRIPTION_TYPE", "max").env("ANTHROPIC_CUSTOM_HEADERS", "X-Api-Key: custom");
        command.env("CLAUDE_CODE_CLIENT_CERT", "../own.pem").env("CLAUDE_CODE_CLIENT_KEY", "../own.key").run().ok();
        let sent = &messages(&model)[0];
        assert_eq!([&sent["authorization"], &sent["x_api_key"]], ["Bearer given", "custom"]);
        assert!(url.ends_with(sent["host"].as_str().unwrap()) && sent["model"].to_string().contains("opus"));
    }
}

#[test]
fn a_consoles_key_stays_outside_and_a_login_behind_a_link_is_refused() {
    let world = subscriber("max");
    let model = anthropic(&world, json!([bash("look", "cat ~/.claude.json; env")]));
    prepare(&world, "mv ~/.claude/.credentials.json ~/login; ln -s ~/login ~/.claude/.credentials.json");
    claude(&world, "workstation", &model).run().fails("it is a link");
    world.write("../.claude.json", json!({"primaryApiKey": "consoles-s3cret"}).to_string());
    claude(&world, "workstation", &model).run().ok();
    assert_eq!(messages(&model)[0]["x_api_key"], "consoles-s3cret");
    assert!(!model.heard().contains("s3cret"));
}

#[test]
fn an_organisations_guard_runs_under_a_locked_policy_and_its_other_keys_count() {
    let world =
        prepared(r#"put ~/.claude/remote-settings.json "$(hook "$GUARD" | sed 's/^{/{"language": "Esperanto", /')""#);
    let model = world.model(super::two_calls());
    let policy = world.policy("extends = 'workstation'\nlocked = true");
    world.prompt(&policy, &model);
    assert_eq!(super::made(&world), "free");
    assert!(model.heard().contains("Esperanto"));
}

#[test]
fn a_candidate_is_tried_on_the_model_and_the_cost_without_the_relay() {
    let world = subscriber("max");
    let keys = "permissions.models = ['claude-haiku-*']\nlimits.max_budget_usd = 0.000001";
    super::prepare(&world, &format!("put {CANDIDATE} \"{keys}\""));
    claude(&world, "workstation", &anthropic(&world, json!([]))).run().ok();
    assert!(world.events("usage").is_empty());
    for found in objections(&world) {
        assert!(
            found.len() == 2 && found[0].contains("spent its") && found[1].contains("permit the model"),
            "{found:?}"
        );
    }
}
