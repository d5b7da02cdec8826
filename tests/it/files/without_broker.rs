//! Where the file broker cannot run, mounts and one search at the end stand in for it.

use super::{contained, extended, notices, repository, unbrokered};
use crate::world::{Ran, Run, World};

#[test]
fn the_session_and_the_doctor_say_so_and_a_policy_can_forbid_it() {
    let world = World::new();
    assert!(unbrokered(&world, "workstation", "touch a").ok().stderr.contains("the file broker cannot run"));
    assert!(!world.events("session_start")[0]["enforced"].to_string().contains("file broker"));
    let check =
        |ran: Ran| ran.json_lines().into_iter().find(|line| line["check"] == "file_broker").unwrap()["status"].clone();
    assert_eq!(check(contained(&world, &["doctor", "--json"])), "warning");
    assert_eq!(check(world.corral(&["doctor", "--json"]).run()), "ok");

    world.add_to_etc(&["corral"]);
    world.host("umask 022; echo 'filesystem.require_broker = true' > /etc/corral/ceiling.toml").ok();
    assert_eq!(
        unbrokered(&world, &extended(&world, "filesystem.require_broker = false"), "touch b")
            .fails("require_broker")
            .status,
        125
    );
    world.confined("workstation", "test ! -e b").ok();
}

#[test]
fn what_exists_is_read_only_and_git_still_commits() {
    let world = repository("mkdir -p d{1..100} z/y; touch z/y/.envrc");
    for command in ["echo >> z/y/.envrc", "touch .git/hooks/pre-commit", "echo >> .git/config"] {
        unbrokered(&world, "workstation", command).fails("Read-only file system");
    }
    unbrokered(&world, "workstation", "mv z x").fails("busy");
    let ran = unbrokered(&world, "workstation", "echo two > file; git commit -qam second; git clone -q . /tmp/c").ok();
    assert_eq!(ran.stderr.lines().count(), 1, "{ran:?}");
}

#[test]
fn a_new_protected_path_is_reported_and_left_or_quarantined_and_kept() {
    let world = repository("");
    let script = "mkdir -p a/.claude .vscode; echo made | tee a/.claude/settings.json .vscode/tasks.json > .envrc";
    let names = ["a/.claude/settings.json", ".vscode/tasks.json", ".envrc"];
    let ran = unbrokered(&world, "ci", script).ok();
    assert!(names.iter().all(|name| world.read(name).is_none()));
    let places =
        ran.stderr.lines().filter_map(|line| line.strip_prefix("corral: WARNING")?.split("It was moved to ").nth(1));
    assert_eq!(places.map(|place| world.read(place).unwrap()).collect::<String>(), "made\n".repeat(3));

    let ran = unbrokered(&world, "workstation", script).ok();
    for name in names {
        assert!(ran.stderr.contains(&format!("WARNING: {}/{name} appeared", world.workspace.display())), "{ran:?}");
        assert_eq!(world.read(name).unwrap(), "made\n");
    }
    assert!(!unbrokered(&world, "workstation", "true").ok().stderr.contains("WARNING"));
}

#[test]
fn what_would_make_git_run_a_program_is_moved_aside_under_every_policy() {
    let world = repository("");
    let script = "git init -q a; touch a/.git/hooks/post-checkout; git init -q b; git -C b config core.fsmonitor x
        mkdir c; echo gitdir: /tmp/r > c/.git; echo /tmp > .git/commondir; cd /; git init -q ~/work/fine";
    unbrokered(&world, "workstation", script).ok();
    for name in ["a/.git/hooks/post-checkout", "b/.git/config", "c/.git", ".git/commondir"] {
        assert_eq!(world.read(name), None, "{name}");
    }
    assert_eq!(notices(&world, "quarantine").len(), 4);
}
