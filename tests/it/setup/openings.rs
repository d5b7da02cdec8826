//! What brings the user's set-up along is no way out of the sandbox, or to their other files.

use serde_json::json;

use super::{agent, confined, prepared};
use crate::world::{Run, bash};

#[test]
fn no_program_that_a_job_can_write_runs_outside_whoever_names_it() {
    // Inside a sandbox, the home is another one.
    let world = prepared(
        r#"program mark "touch $HOME/outside; echo key"; ./mark; rm ~/outside
        mkdir tools; for name in git ssh gpg sh bash env editor; do program tools/$name "$PWD/mark >/dev/null; exec /usr/bin/$name \"\$@\""; done
        for key in core.sshCommand core.editor core.fsmonitor gpg.program credential.helper; do git config $key $PWD/mark; done"#,
    );
    let mark = world.workspace.join("mark");
    let settings = json!({
        "apiKeyHelper": mark, "awsAuthRefresh": mark, "awsCredentialExport": mark, "otelHeadersHelper": mark,
        "statusLine": {"type": "command", "command": mark},
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "./mark; touch hook-ran"}]}]},
    });
    for file in [".claude/settings.json", "../.claude/settings.json"] {
        world.write(file, settings.to_string());
    }
    world.corral(&["trust"]).run().ok();
    let line = "export PATH=$PWD/tools:$PATH EDITOR=$PWD/mark GIT_SSH=$PWD/mark";
    confined(&world, line, "git commit -q --allow-empty -m second").ok();
    let model = world.model(json!([bash("commit", "git commit -q --allow-empty -m third")]));
    agent(&world, &model, line, &[]).ok();
    assert!(world.read("hook-ran").is_some() && world.read(".git/COMMIT_EDITMSG").unwrap() == "third\n");
    assert_eq!(world.read("../outside"), None);
}

#[test]
fn a_hook_that_lies_directly_in_a_directory_of_many_things_gets_only_its_own_file() {
    let directories = ["~", "~/.claude", "~/.config", "~/.local"];
    let world = prepared(&format!(
        r#"for directory in {}; do
            put $directory/private s3cret; put $directory/other.sh 'echo s3cret'
            program $directory/look 'find "$(dirname "$0")" -maxdepth 1 -type f -exec cat {{}} + >>seen'
        done; put ~/.claude/settings.json "$(hook '{}' PostToolUse)""#,
        directories.join(" "),
        directories.map(|directory| format!("{directory}/look")).join("; "),
    ));
    agent(&world, &world.model(json!([bash("free", "touch free")])), "", &[]).ok();
    let seen = world.read("seen").unwrap();
    assert!(seen.matches("-maxdepth").count() == 4 && !seen.contains("s3cret"), "{seen}");
}

#[test]
fn an_import_or_a_link_in_the_workspaces_instructions_shows_nothing_outside() {
    let world = prepared(
        r#"put ~/notes/private.md s3cret; put shared.md 'An import speaks.'; ln -s ~/notes/private.md linked.md
        put CLAUDE.md "@shared.md @linked.md @~/notes/private.md @../notes/private.md"
        mkdir -p .claude/rules; ln -s ~/notes/private.md .claude/rules/one.md; ln -s ~/notes/private.md CLAUDE.local.md
        "$CORRAL" trust"#,
    );
    let model = world.model(json!([bash("look", "sh -c 'cat linked.md ~/notes/*'")]));
    agent(&world, &model, "", &[]).ok();
    assert!(model.heard().contains("An import speaks.") && !model.heard().contains("s3cret"));
    assert!(model.told("look").contains("No such file"), "{}", model.told("look"));
}
