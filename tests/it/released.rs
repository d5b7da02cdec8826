//! What each release has stored opens whole. `scripts/store-release` makes the archives.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::world::{Ran, Run, World};

/// Where the archives' homes were. Trust records and private homes are named by the workspace's path.
const HOME: &str = "/home/user";

fn with_each_release(check: impl Fn(&World)) {
    let archives = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/released");
    let mut opened = 0;
    for archive in fs::read_dir(archives).unwrap() {
        let world = World::new();
        let archive = world.write(world.root.join("stored.tar.gz"), fs::read(archive.unwrap().path()).unwrap());
        world.admin(&format!("mount -n -t tmpfs home /home && mkdir {HOME} && mount -n --bind home {HOME}"));
        let unpack = format!("tar --extract --xattrs --no-same-owner --file {} -C ~", archive.display());
        // Unpacking changes every file, and an overlay takes a file that changed after it was made for a conflict.
        world.host(&format!("{unpack}; sleep 0.05; touch ~/.local/state/corral/overlays/*/about.json")).ok();
        check(&world);
        opened += 1;
    }
    assert!(opened > 0);
}

fn corral(world: &World, arguments: &[&str]) -> Command {
    let mut command = world.command_in(&Path::new(HOME).join("work"), world.program("corral"));
    command.args(arguments).env("HOME", HOME);
    command
}

#[track_caller]
fn output(world: &World, arguments: &[&str]) -> Ran {
    corral(world, arguments).run().ok()
}

#[test]
fn a_trail_verifies_lists_replays_and_takes_a_new_session() {
    with_each_release(|world| {
        output(world, &["audit", "verify"]);
        let stored = world.read("../expected.jsonl").unwrap();
        assert_eq!(output(world, &["audit", "list", "--all", "--json"]).stdout, stored);
        let denials = output(world, &["audit", "list"]).stdout;
        assert!(denials.contains("Bash git push") && denials.contains("unlisted.test:80"), "{denials}");
        let replay = corral(world, &["audit", "replay", "--policy", "readonly"]).run();
        assert!(replay.stdout.contains("tee seen"), "{replay:?}");

        output(world, &["run", "--", "true"]);
        output(world, &["audit", "verify"]);
        let grown = output(world, &["audit", "list", "--all", "--json"]).stdout;
        assert!(grown.starts_with(&stored) && grown.len() > stored.len());
    });
}

#[test]
fn a_policy_and_a_trust_record_hold() {
    with_each_release(|world| {
        let shown = output(world, &["policy", "show", "review"]).stdout;
        assert!(shown.contains(r#"workspace = "overlay""#) && shown.contains("Bash(git push *)"), "{shown}");
        let stage = ["run", "--", "sh", "-c", "echo $STAGE"];
        assert_eq!(output(world, &stage).stdout, "trusted\n");
        output(world, &["trust", "--revoke"]);
        assert_eq!(output(world, &stage).stdout, "\n");
    });
}

#[test]
fn a_private_home_keeps_its_files_and_its_conversation() {
    with_each_release(|world| {
        assert_eq!(output(world, &["run", "--", "sh", "-c", "cat ~/note"]).stdout, "remembered\n");
        let model = world.model(json!([]));
        corral(world, &["claude", "--", "--continue", "--print", "And now?"]).envs(model.env()).run().ok();
        let heard = model.heard();
        for turn in ["The word is marmalade.", "tee seen", "is denied by the rule", "And now?"] {
            assert!(heard.contains(turn), "{turn}");
        }
    });
}

#[test]
fn an_overlay_is_shown_and_applied() {
    with_each_release(|world| {
        assert_eq!(output(world, &["diff"]).stdout, world.read("../expected.diff").unwrap());
        output(world, &["apply"]);
        let tree = world.host("ls . old; cat changed.txt link").ok().stdout;
        assert_eq!(tree, ".:\nadded.txt\nchanged.txt\nlink\nold\n\nold:\nother.txt\nsecond\nnew\n");
    });
}
