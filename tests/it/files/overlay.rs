//! A copy-on-write workspace, and `corral diff`, `apply` and `discard`.

use super::{Shell, extended, notices, repository, unbrokered};
use crate::world::{Ran, Run, World};

const OVERLAY: &str = "filesystem.workspace = 'overlay'";

fn job(world: &World, script: &str) -> Ran {
    world.confined(&extended(world, OVERLAY), script).ok()
}

#[test]
fn changes_wait_for_review_and_arrive_as_the_job_made_them() {
    let world = repository("mkdir -p old/deep again to-file; touch old/deep/a again/a to-file/a to-dir gone tool");
    let script =
        "echo two > file; rm -r old gone again to-file to-dir; mkdir -p again to-dir new/empty; touch again/b to-file
        chmod +x tool; ln -s file link; git add -A; git commit -qm second";
    assert!(job(&world, script).stderr.contains("corral diff"));
    assert_eq!(world.host("cat file; git log --format=%s").ok().stdout, "one\nfirst\n");

    let diff = world.corral(&["diff"]).run().ok().stdout;
    for part in ["modified file\n", "deleted  old/deep/a\n", "added    new/empty/\n", "-one\n+two\n", "new mode 100755"]
    {
        assert!(diff.contains(part), "{part} is not in {diff}");
    }
    assert!(diff.contains("modified .git/refs/heads/main\n") && !diff.contains(".git/objects"), "{diff}");
    assert!(!world.corral(&["diff", "--summary"]).run().ok().stdout.contains("+two"));

    world.corral(&["apply"]).run().ok();
    let state = world.host("git fsck; git status --porcelain; git log -1 --format=%s; ls again new").ok().stdout;
    assert_eq!(state, "second\nagain:\nb\n\nnew:\nempty\n");
    world.corral(&["diff"]).run().fails("there is no overlay");
}

#[test]
fn discard_leaves_the_workspace_as_it_was_and_several_overlays_are_told_apart() {
    let world = repository("");
    assert_eq!(job(&world, "cat file").stderr, "");
    let first = job(&world, "echo first > file; mkdir closed; chmod 0 closed; echo $CORRAL_SESSION").stdout;
    job(&world, "echo second > file");
    world.corral(&["discard"]).run().fails(first.trim());
    world.corral(&["discard", &first[..6]]).run().ok();
    assert_eq!(world.read("file").unwrap(), "one\n");
    let shell = Shell::open(&world, &extended(&world, OVERLAY));
    let running = world.events("session_start").pop().unwrap()["session"].as_str().unwrap().to_owned();
    world.corral(&["apply", &running]).run().fails("still running");
    shell.close();
    world.corral(&["apply"]).run().ok();
    assert_eq!(world.host("cat file; ls ~/.local/state/corral/overlays").ok().stdout, "second\n");
}

#[test]
fn protected_names_are_filtered_at_any_depth_and_kept_aside() {
    let world = repository("git config core.hooksPath tools");
    let script =
        "mkdir -p a/b/.claude real tools; git init -q nested; git -C nested config core.fsmonitor x; git init -q fine
        for f in a/b/.claude/settings.json a/.envrc a/b/plain a/x.lock real/settings.json tools/pre-commit \
            fine/.git/hooks/pre-commit; do echo made > $f; done
        ln -s real .claude; echo /tmp > .git/commondir";
    let policy = extended(&world, &format!("{OVERLAY}\npermissions.deny = ['Edit(*.lock)']"));
    unbrokered(&world, &policy, script).ok();
    std::fs::remove_file(policy).unwrap();
    let applied = world.corral(&["apply"]).run().ok().stdout;
    let filtered = "a/b/.claude/settings.json a/.envrc a/x.lock .claude tools/pre-commit fine/.git/hooks/pre-commit \
        nested/.git/config .git/commondir";
    for name in filtered.split_whitespace() {
        assert!(world.workspace.join(name).symlink_metadata().is_err(), "{name}");
        assert!(applied.contains(&format!(" {name}  (protected")), "{name} is not in {applied}");
    }
    assert_eq!(world.host("cat a/b/plain ~/.local/state/corral/quarantine/*/a/.envrc").ok().stdout, "made\nmade\n");
    assert!(world.read("fine/.git/config").is_some());

    job(&world, "git remote add fork https://example.test/r; git remote | grep -q fork; ! touch .envrc");
    assert!(world.corral(&["apply"]).run().ok().stdout.contains(" .git/config  (protected"));
    assert!(!world.read(".git/config").unwrap().contains("fork"));
}

#[test]
fn a_directory_that_is_made_to_look_like_a_repository_gets_nothing_past_the_filter() {
    let world = repository("mkdir -p .git/modules/m/objects; touch .git/modules/m/HEAD; rm -r .git/hooks");
    let script = "decoy() { mkdir -p $1/objects; touch $1/HEAD; }; git init -q new; git init -q --bare bare
        for hooks in .git/modules/m/hooks .git/hooks new/.git/hooks bare/hooks; do decoy $hooks; touch $hooks/pre-commit; done
        decoy .claude; mkdir .claude/hooks; touch .claude/hooks/a.sample
        mkdir -p sub early/hooks; ln -s /tmp/a sub/link; echo gitdir: link/../../.git > sub/.git; touch early/hooks/pre-push";
    unbrokered(&world, &extended(&world, OVERLAY), script).ok();
    world.corral(&["apply"]).run().ok();
    unbrokered(&world, &extended(&world, OVERLAY), "mkdir early/objects; touch early/HEAD").ok();
    world.corral(&["apply"]).run().ok();
    let found = world.host("find . -name pre-commit -o -name a.sample -o -path ./sub/.git -o -path ./early/HEAD");
    assert_eq!(found.ok().stdout, "");
    assert!(world.read("new/.git/HEAD").is_some());
}

#[test]
fn other_writable_grants_are_still_searched_for_new_protected_paths() {
    let world = repository("git init -q ../other");
    let policy = extended(&world, &format!("{OVERLAY}\nfilesystem.allow_write = ['~/other']"));
    world.confined(&policy, "echo /tmp > ~/other/.git/commondir").fails("Permission denied");
    unbrokered(&world, &policy, "echo /tmp > ~/other/.git/commondir; touch .envrc").ok();
    assert_eq!(world.read("../other/.git/commondir"), None);
    assert_eq!((notices(&world, "quarantine").len(), notices(&world, "protected").len()), (1, 0));
}

#[test]
fn a_directory_that_the_user_moved_into_a_removed_one_is_a_conflict() {
    let world =
        repository("mkdir -p tree/own mine/deep busy swapped spare; touch tree/own/a {mine/deep,busy,swapped,spare}/a");
    job(&world, "rm -r tree swapped");
    world.host("mv mine busy tree/; touch tree/busy/b; rm -r swapped; mv spare swapped").ok();
    world.corral(&["apply"]).run().fails("tree/mine/deep/a");
    world.corral(&["apply", "--skip-conflicts"]).run().ok();
    let left = world.host("find tree swapped -type f | sort").ok().stdout;
    assert_eq!(left, "swapped/a\ntree/busy/a\ntree/busy/b\ntree/mine/deep/a\n");
}

#[test]
fn a_lifted_protection_and_odd_workspace_names_survive_until_apply() {
    let world = World::new();
    let workspace = world.write("../w [1], é:*/file", "").parent().unwrap().to_owned();
    let policy =
        extended(&world, &format!("{OVERLAY}\nfilesystem.unprotect = ['**/.envrc']\nfilesystem.protect = ['./*.sh']"));
    let corral = |args: &[&str]| world.command_in(&workspace, world.program("corral")).args(args).run().ok();
    corral(&["run", "--policy", &policy, "--", "sh", "-c", "touch .envrc && ! touch a.sh && ! touch .mcp.json"]);
    corral(&["apply"]);
    assert_eq!([".envrc", "a.sh", ".mcp.json"].map(|name| workspace.join(name).exists()), [true, false, false]);
}

#[test]
fn apply_follows_no_link_out_of_the_workspace() {
    let world =
        repository("mkdir ../outside swapped; touch swapped/a; echo kept > ../outside/a; ln -s ../outside link");
    job(&world, "rm link; mkdir link; echo job | tee link/a > swapped/a");
    world.host("rm -r swapped; ln -s ../outside swapped").ok();
    world.corral(&["apply"]).run().fails("swapped");
    world.corral(&["apply", "--skip-conflicts"]).run().ok();
    assert_eq!(world.host("cat ../outside/* link/a").ok().stdout, "kept\njob\n");
}

#[test]
fn a_conflict_with_the_hosts_edits_applies_nothing_unless_it_is_skipped() {
    let world = repository("mkdir dir tree; touch removed dir/a tree/a untouched");
    job(&world, "for f in file removed dir/a both free; do echo job > $f; done; rm -r tree");
    world.host("for f in file both tree/new untouched; do echo host > $f; done; rm -r removed dir").ok();
    world.corral(&["apply"]).run().fails("\n  both\n  dir\n  file\n  removed\n  tree/new\n");
    assert_eq!(world.read("free"), None);
    world.corral(&["apply", "--skip-conflicts"]).run().ok();
    let script =
        "cat file both tree/new untouched free ~/.local/state/corral/quarantine/*/{file,dir/a}; ls tree; test ! -e dir";
    assert_eq!(world.host(script).ok().stdout, "host\n".repeat(4) + &"job\n".repeat(3) + "new\n");
}

#[test]
fn an_apply_that_is_killed_halfway_is_finished_by_the_next() {
    let world = World::new();
    world.host("echo old | tee a b c").ok();
    job(&world, "echo new | tee a c; seq 100000 > b");
    // The kernel kills it in the middle of the large file.
    let killed = world.host(&format!("ulimit -c 0 -f 64; exec {} apply", world.program("corral").display()));
    assert_eq!(killed.status, 128 + libc::SIGXFSZ);
    assert_eq!(world.host("cat a b c").ok().stdout, "new\nold\nold\n");
    world.corral(&["apply"]).run().ok();
    assert_eq!(world.host("cat a c; tail -1 b; ls -A").ok().stdout, "new\nnew\n100000\na\nb\nc\n");
}

#[test]
fn a_diff_keeps_text_as_text_and_applies_as_a_patch() {
    let world = repository(r"printf 'a\r\n\té\r\n' > crlf");
    job(
        &world,
        r"printf 'a\r\n\tè\r\nend' > crlf; printf '\033[2Jx\rhidden\n\351\n' > $'n\033[1m\name'; cp /bin/true binary",
    );
    let diff = world.corral(&["diff"]).run().ok().stdout;
    assert!(!diff.contains('\x1b') && diff.contains("+\\u{1b}[2Jx\\rhidden\n+\\xe9\n"), "{diff}");
    assert!(diff.contains("added    n\\u{1b}[1m\\name\n") && diff.contains("it is binary"), "{diff}");
    world.write("../patch", &diff[diff.find("diff --git a/crlf").unwrap()..]);
    world.host("git apply --include=crlf ../patch").ok();
    assert_eq!(world.read("crlf").unwrap(), "a\r\n\tè\r\nend");
}

#[test]
fn a_directory_that_the_user_swapped_and_then_worked_in_is_a_conflict() {
    let world = World::new();
    world.host("mkdir swapped spare; echo old > swapped/a; echo spare > spare/a").ok();
    job(&world, "echo job > swapped/a");
    world.host("rm -r swapped; mv spare swapped; touch swapped/b").ok();
    world.corral(&["apply"]).run().fails("swapped/a");
}

#[test]
fn whatever_is_left_out_is_kept_aside_and_a_change_of_permissions_arrives() {
    let world = World::new();
    world.host("mkdir replaced; touch replaced/a key link").ok();
    job(&world, "rm -r replaced; echo job > replaced; ln -sf target link; chmod 600 key");
    world.host("touch replaced/mine link").ok();
    world.corral(&["apply", "--skip-conflicts"]).run().ok();
    let script = "ls replaced; stat -c %a key; cd ~/.local/state/corral/quarantine/*; cat replaced; readlink link";
    assert_eq!(world.host(script).ok().stdout, "mine\n600\njob\ntarget\n");
}

#[test]
fn what_the_user_removed_stays_removed_after_an_interruption() {
    let world = World::new();
    world.host("echo old > removed").ok();
    job(&world, "seq 100000 > large; echo job >> removed");
    world.host("rm removed").ok();
    let script = format!("ulimit -c 0 -f 64; exec {} apply --skip-conflicts", world.program("corral").display());
    assert_eq!(world.host(&script).status, 128 + libc::SIGXFSZ);
    world.corral(&["apply", "--skip-conflicts"]).run().ok();
    assert_eq!(world.host("ls -A").ok().stdout, "large\n");
}

#[test]
fn an_edit_that_is_made_while_apply_runs_is_not_overwritten() {
    let world = World::new();
    world.host("echo old > z").ok();
    job(&world, "mkdir many; cd many; seq 5000 | xargs touch; echo job > ../z");
    let script = format!(
        "{} apply & until [ -d many ]; do :; done; kill -STOP $!; echo mine > z; kill -CONT $!; wait $!",
        world.program("corral").display()
    );
    world.host(&script).fails("another program changed it");
    world.corral(&["apply", "--skip-conflicts"]).run().ok();
    assert_eq!(world.host("cat z; ls many | wc -l").ok().stdout, "mine\n5000\n");
}
