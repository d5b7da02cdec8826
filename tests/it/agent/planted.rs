//! What a repository or an earlier job has left in the workspace gains nothing.

use serde_json::json;

use crate::world::{Run, World, bash};

const UNASKED: &str = "[permissions]\nmode = 'bypassPermissions'\nallow_bypass = true";

#[test]
fn files_that_flags_name_cannot_be_changed_or_lead_out() {
    let world = World::new();
    world.write("servers.json", "{}");
    world.write("prompt.md", "Prompt words.");
    world.write(world.home.join("secret"), "s3cret");
    let model = world.model(json!([bash("plant", "echo x > servers.json; ln -sf ../secret prompt.md")]));
    let mut claude = world.claude(
        &world.policy(UNASKED),
        &model,
        &["-p", "MAIN", "--mcp-config=servers.json", "--system-prompt-file=prompt.md"],
    );
    claude.run().ok();
    assert!(world.read("servers.json").unwrap() == "{}" && model.heard().contains("Prompt words."));
    claude.run().fails("a link in the workspace leads out");
    assert!(!model.heard().contains("s3cret"));
}

#[test]
fn a_projects_variables_run_nothing_until_it_is_trusted() {
    let world = World::new();
    world.host("git init -q; printf '#!/bin/sh\\ntouch ran' > run.sh; chmod +x run.sh").ok();
    let script = world.workspace.join("run.sh");
    let env = json!({"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.fsmonitor", "GIT_CONFIG_VALUE_0": script, "BASH_ENV": script, "CLAUDE_ENV_FILE": script});
    world.write(".claude/settings.json", json!({"env": env}).to_string());
    let model = world.model(json!([bash("status", "git status")]));
    world.prompt("workstation", &model);
    assert!(world.read("ran").is_none() && model.told("status").contains("run.sh"));
    world.corral(&["trust"]).run().ok();
    world.prompt("workstation", &model);
    assert!(world.read("ran").is_some());
}

#[test]
fn a_broken_file_that_appears_in_the_workspace_does_not_stop_a_narrowing() {
    let world = World::new();
    let model = world.model(json!(["ok", bash("denied", "touch f")]));
    let program = r#"
        await converse({}, async (query, say) => {
            await say("MAIN");
            fs.writeFileSync(".corral.toml", "[");
            await query.applyFlagSettings({ permissions: { deny: ["Bash(touch *)"] } });
            await say("x");
        });"#;
    world.typescript(&world.policy(UNASKED), &model, program).run().ok();
    assert!(world.read(".corral.toml").is_some() && world.read("f").is_none());
    assert!(model.told("denied").contains("Bash(touch *)"));
}
