//! The audit trail, on logs from real sessions.

mod durability;
mod journal;
mod policies;
mod reading;

use serde_json::{Value, json};

use crate::world::{Model, Ran, Run, World, bash, call};

/// Text that would act in a page, a terminal or a spreadsheet.
const HOSTILE: &str = "</script><img src=x onerror=alert(1)><!-- \u{202e} é ;=1+1";
const TOKEN: &str = "ghp_0123456789abcdefghij0123456789";

const POLICY: &str = r#"
[permissions]
mode = "acceptEdits"
allow = ["Bash(curl *)", "Bash(echo *)", "Bash(sh *)"]
deny = ["Read(.env)", { rule = "Bash(terraform *)", reason = "Deploys go through CI." }]
"#;

/// An agent's session with each kind of decision.
fn session(world: &World) -> (Model, Ran) {
    world.write(".env", "hidden");
    world.write("notes/real.txt", "text");
    world.write("install.sh", "touch /usr/local/tool");
    world.host("ln -s notes/real.txt link.txt");
    let model = world.model(json!([
        call("link", "Read", json!({"file_path": world.workspace.join("link.txt")})),
        call("write", "Write", json!({"file_path": world.workspace.join("out.txt"), "content": "x ".repeat(9000)})),
        call("env", "Read", json!({"file_path": world.workspace.join(".env")})),
        bash("deploy", &format!("terraform apply '{HOSTILE}'")),
        bash("secret", &format!("echo {TOKEN}")),
        bash("fetch", "curl -fsS https://files.test/a"),
        bash("install", "sh install.sh"),
        bash("build", "make all"),
    ]));
    let ran = world.claude(&world.policy(POLICY), &model, &["-p", "MAIN", "--output-format=json"]).run().ok();
    (model, ran)
}

fn audit(world: &World, arguments: &[&str]) -> Ran {
    world.corral(&["audit"]).args(arguments).run()
}

/// The call of each line, or its host.
fn ids(lines: &[Value]) -> Vec<&str> {
    lines.iter().map(|line| line["host"].as_str().or(line["tool_use_id"].as_str()).unwrap()).collect()
}
