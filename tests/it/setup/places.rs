//! What is written to a place that the user named arrives there or fails, and what the gate lets be read can be.

use serde_json::json;

use super::{agent, confined, prepare, prepared};
use crate::world::{bash, call};

#[test]
fn a_granted_directory_that_is_missing_is_made_and_a_missing_file_fails() {
    let world =
        prepared(r#"put ~/.claude/settings.json '{"sandbox": {"filesystem": {"allowWrite": ["~/by/settings"]}}}'"#);
    let policy = world.policy("extends = 'workstation'\nfilesystem.allow_write = ['~/out', '~/report.json']");
    let line = format!("export CORRAL_POLICY={policy}");
    let ran =
        confined(&world, &line, "mkdir -p ~/out ~/by/settings; echo 1 | tee ~/out/result ~/by/settings/result").ok();
    assert_eq!(world.host("cat ~/out/result ~/by/settings/result").stdout, "1\n1\n");
    assert!(ran.stderr.contains("report.json is granted and does not exist"), "{}", ran.stderr);
    confined(&world, &line, "echo 1 > ~/report.json").fails("Read-only");
    confined(&world, &line, "echo 1 > ~/new; mv ~/new ~/report.json").fails("busy");
    assert!(world.read("../report.json").is_none());
}

#[test]
fn a_link_that_a_job_left_makes_no_directory_elsewhere() {
    let world = prepared("ln -s ~/.config/autostart out");
    let policy = world.policy("filesystem.allow_write = ['./out']");
    let ran = confined(&world, &format!("export CORRAL_POLICY={policy}"), "touch out/x")
        .fails("a link that a job could have made");
    assert!(!world.home.join(".config/autostart").exists(), "{}", ran.stderr);
}

#[test]
fn what_a_flag_names_gets_what_is_written() {
    let world = prepared("");
    let file = world.home.join("added/file");
    let model = world.model(json!([call("write", "Write", json!({"file_path": file, "content": "1"}))]));
    agent(&world, &model, "", &["--add-dir", "../added", "--debug-file", "../logs/debug.txt"]).ok();
    assert_eq!(world.read(file).as_deref(), Some("1"));
    assert!(world.read("../logs/debug.txt").unwrap().contains("[DEBUG]"));
}

#[test]
fn a_workspace_among_claudes_own_files_gets_what_is_written() {
    let world = prepared("mkdir -p ~/.claude/skills/new ~/.claude/notes");
    for directory in ["skills/new", "skills", "notes"] {
        let workspace = world.home.join(".claude").join(directory);
        let write = call("write", "Write", json!({"file_path": workspace.join("by-tool"), "content": "1"}));
        let model = world.model(json!([write, bash("touch", "touch by-command")]));
        agent(&world, &model, &format!("cd ~/.claude/{directory}"), &[]).ok();
        assert!(workspace.join("by-tool").exists() && workspace.join("by-command").exists(), "{}", model.told("write"));
    }
    agent(&world, &world.model(json!([])), "cd ~/.claude", &[]).fails("start in one below it");
}

#[test]
fn paths_through_the_users_links_lead_to_the_same_files() {
    let world = prepared("mkdir -p ~/data/app; ln -s data ~/src; ln -s ~ /opt/home; ln -s ~/data /opt/data");
    confined(&world, "cd ~/src/app", "touch ~/src/app/one").ok();
    confined(&world, "cd ~/data/app", "touch ~/src/app/two").ok();
    confined(&world, "cd /opt/data/app", "touch /opt/data/app/three").ok();
    confined(&world, "HOME=/opt/home; cd ~/data/app", "touch /opt/home/data/app/four").ok();
    let model = world.model(json!([call(
        "write",
        "Write",
        json!({"file_path": world.home.join("src/app/five"), "content": ""})
    )]));
    agent(&world, &model, "cd ~/src/app", &[]).ok();
    assert_eq!(world.host("ls ~/data/app | xargs").stdout, "five four one three two\n");
}

#[test]
fn what_a_job_left_under_a_links_name_is_kept_and_gives_way() {
    let world = prepared("");
    confined(&world, "", "mkdir ~/alias; echo kept > ~/alias/file").ok();
    prepare(&world, "ln -s work ~/alias");
    assert_eq!(confined(&world, "", "cat ~/alias/a ~/alias.private-*/file").ok().stdout, "one\nkept\n");
}

#[test]
fn commands_read_saved_output_and_no_transcript() {
    for policy in ["workstation", "ci"] {
        let world = prepared("");
        let model = world.model(json!([
            bash("long", "seq 100000 200000"),
            bash("grep", "grep -h ^199999 ~/.claude/projects/*/*/tool-results/*"),
            bash("list", "sh -c 'find ~/.claude -name \"*.jsonl\"; echo end'"),
        ]));
        agent(&world, &model, &format!("export CORRAL_POLICY={policy}"), &[]).ok();
        assert_eq!([model.told("grep"), model.told("list")], ["199999", "end"]);
    }
}
