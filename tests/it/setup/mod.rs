//! What the user has set up holds inside the sandbox: hooks, settings, tools and git.

mod differential;
mod gateway;
mod git;
mod hooks;
mod keys;
mod openings;
mod own;
mod places;
mod settings;
mod subscription;
mod terminal;
mod tools;
mod ui;

use std::process::Command;

use serde_json::{Value, json};

use crate::world::{Background, Model, Ran, Run, World, bash};

const PRELUDE: &str = include_str!("prelude.sh");

/// A world whose workspace is a repository, with `/opt` and `/etc/claude-code` to write in, after `script` has run.
pub fn prepared(script: &str) -> World {
    let world = World::new();
    world.write("../.gitconfig", "[user]\nname = A\nemail = a@example.test\n[init]\ndefaultBranch = main\n");
    world.admin("mount -n -t tmpfs -o mode=755 opt /opt");
    world.add_to_etc(&["claude-code", "corral"]);
    prepare(&world, &format!("git init -q; echo one > a; git add a; git commit -qm first\n{script}"));
    world
}

/// Runs `script` outside the sandbox, with the functions of the prelude.
#[track_caller]
pub fn prepare(world: &World, script: &str) -> Ran {
    let mut shell = world.command("/bin/bash");
    shell.args(["-ec", &format!("umask 022\n{PRELUDE}\n{script}")]);
    shell.env("PROJECT", world.project("")).env("CORRAL", world.program("corral"));
    shell.env("CLAUDE", world.project("target/agent/claude")).env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    shell.run().ok()
}

/// A shell that runs `line` and then becomes the program that is added as arguments.
pub fn after(world: &World, line: &str) -> Command {
    let mut shell = world.command("/bin/bash");
    shell.args(["-ec", &format!("{line}\nexec \"$@\""), "bash"]);
    shell
}

/// Runs a script under `corral run` with the default policy, unless `line` exports another.
pub fn confined(world: &World, line: &str, script: &str) -> Ran {
    after(world, line).arg(world.program("corral")).args(["run", "--", "bash", "-ec", script]).run()
}

/// Runs the prompt `MAIN` under `corral claude`, after the shell line `line`.
pub fn agent(world: &World, model: &Model, line: &str, arguments: &[&str]) -> Ran {
    let mut command = after(world, line);
    command.arg(world.program("corral")).args(["claude", "--", "-p", "MAIN"]).args(arguments).envs(model.env()).run()
}

/// One call that the guards of the prelude refuse, and one that they do not.
fn two_calls() -> Value {
    json!([bash("guarded", "touch guarded"), bash("free", "touch free")])
}

/// Which of those calls ran. Their files are removed.
fn made(world: &World) -> String {
    let found =
        world.host("find ~ -name guarded -printf '%f\n' -delete -o -name free -printf '%f\n' -delete | sort | xargs");
    found.ok().stdout.trim().to_owned()
}

fn hook_server(world: &World) -> Background {
    let mut server =
        world.command("/usr/bin/python3").arg(world.project("tests/support/hook_server.py")).arg("7100").background();
    assert_eq!(server.line(), "ready");
    server
}

/// The handler for that server.
const HTTP_HOOK: &str = r#"{"type": "http", "url": "http://127.0.0.1:7100/", "headers": {"X-Key": "$HOOK_KEY"}, "allowedEnvVars": ["HOOK_KEY"]}"#;

pub fn notices(world: &World, kind: &str) -> String {
    let notices = world.events("notice").into_iter().filter(|notice| notice["kind"] == kind);
    notices.map(|notice| format!("{}\n", notice["message"].as_str().unwrap())).collect()
}
