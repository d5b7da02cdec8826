//! The same promises with the real agent CLI, whose own tools run in a second sandbox.

use serde_json::json;

use super::{extended, repository};
use crate::world::{Run, bash, call};

#[test]
fn an_agent_commits_beside_a_hidden_file_and_hears_which_rule_refused_it() {
    let world = repository("mkdir -p d{1..80} z/y; echo s3cret > .env; touch z/y/.envrc");
    let rules = "[permissions]\nmode = 'default'\nallow = ['Bash']\ndeny = ['Read(/.env)']";
    world.write("peek", "cat .env; echo x > z/y/.envrc");
    let model = world.model(json!([
        bash(
            "commit",
            "echo two > file; git add -A && git commit -qm second; git remote add fork https://example.test/r"
        ),
        bash("peek", "sh peek"),
        bash("config", "sh -c 'git config core.pager x'"),
    ]));
    world.prompt(&extended(&world, rules), &model);
    let state = world.host("git diff --name-only HEAD~; git remote; cat z/y/.envrc").ok().stdout;
    assert_eq!(state, "file\npeek\nfork\n", "{}", model.told("commit"));
    let told = model.told("peek");
    assert!(told.contains(".env` is hidden") && told.contains("policy.toml:5") && !told.contains("s3cret"), "{told}");
    assert!(told.contains("z/y/.envrc: It could later run outside the sandbox"), "{told}");
    assert!(model.told("config").contains("a job may not change core.pager, only keys"), "{}", model.told("config"));
}

#[test]
fn an_agents_tools_and_commands_share_one_overlay() {
    let world = repository("");
    let model = world.model(json!([
        call("write", "Write", json!({"file_path": world.workspace.join("new"), "content": "written\n"})),
        bash("commit", "cp new file; git add -A; git commit -qm second"),
        call("read", "Read", json!({"file_path": world.workspace.join("file")})),
    ]));
    world.prompt(&extended(&world, "filesystem.workspace = 'overlay'"), &model);
    assert!(model.told("read").contains("written"), "{}", model.told("read"));
    assert_eq!((world.read("new"), world.read("file").unwrap()), (None, "one\n".into()));
    world.corral(&["apply"]).run().ok();
    assert_eq!(world.host("git status --porcelain; git show HEAD:new").ok().stdout, "written\n");
}
