//! Hidden and read-only files that git tracks: no command records a change that nobody made.

use super::{extended, repository};
use crate::world::World;

/// `other` changes each kind of held file, and `plain` changes none.
fn held() -> (World, String) {
    let world =
        repository("mkdir vault vendor; for f in 'sé cret[1]' vault/key vendor/lib .envrc; do echo one > \"$f\"; done");
    let branches = "branch() { git switch -qc $1 main; eval \"$2\"; git add -A; git commit -qm $1; }
        branch plain 'echo two > file'; branch hidden 'echo two > vault/key'; branch frozen 'echo two > vendor/lib'
        branch removed 'rm vendor/lib'; branch added 'echo new > vendor/new'; git switch -q main
        echo untracked > .env; echo {} > .mcp.json; git config --global alias.co checkout; git config --global alias.ci commit";
    world.host(branches).ok();
    let policy =
        extended(&world, "[filesystem]\ndeny_read = ['./sé*', './vault', './.env']\ndeny_write = ['./vendor']");
    (world, policy)
}

const STATE: &str = "git status --porcelain --untracked-files=no; git ls-files -v | grep -v ^H || true";

#[test]
fn add_commit_and_stash_record_only_what_the_job_changed() {
    let (world, policy) = held();
    let script = "git status --porcelain; echo 2 > file; git commit -qam a; echo 3 > file; git ci -qam b
        echo 4 > file; touch new; ! git stash -qu; test -e new; git stash -qu -- file new; git stash show -u --name-only; git stash pop -q
        /usr/bin/git add -A; bash -lc 'git commit -qam c'; git diff; git status --porcelain";
    let ran = world.confined(&policy, script).ok();
    assert_eq!(ran.stdout, "?? .mcp.json\nfile\nnew\n");
    assert_eq!(world.host("git diff --name-only HEAD~3").ok().stdout, ".mcp.json\nfile\nnew\n");
    assert_eq!(world.host(STATE).ok().stdout, "");
}

#[test]
fn the_users_own_edit_of_a_held_file_survives() {
    let (world, policy) = held();
    world.host("echo mine > vault/key; echo mine > .envrc").ok();
    world
        .confined(&policy, "echo 2 > file; git stash -q; git switch -q plain; git reset -q --hard; git checkout -q .")
        .ok();
    assert_eq!(world.host(STATE).ok().stdout, " M .envrc\n M vault/key\n");
}

#[test]
fn a_held_file_that_the_user_only_means_to_add_is_not_committed() {
    let (world, policy) = held();
    world.host("touch vendor/empty; git add vendor; git commit -qm empty; git add -N .env .mcp.json").ok();
    world.confined(&policy, "echo 2 > file; git commit -qam a; echo 3 > file; git add -A; git commit -qm b").ok();
    assert_eq!(world.host("git diff --name-only HEAD~2 HEAD").ok().stdout, "file\n");
    assert_eq!(world.host(STATE).ok().stdout, " A .env\n A .mcp.json\n");
}

#[test]
fn a_switch_that_would_change_a_held_file_is_refused_by_name() {
    let (world, policy) = held();
    for (branch, file) in
        [("hidden", "vault/key"), ("frozen", "vendor/lib"), ("removed", "vendor/lib"), ("added", "vendor/new")]
    {
        let commands = ["switch", "co -f", "checkout -b new", "reset --hard", "merge", "cherry-pick", "rebase"];
        for command in commands {
            world.confined(&policy, &format!("git {command} {branch}")).fails(file);
            let state = world.host(&format!("git log -1 --format=%s; git branch --show-current; {STATE}")).ok().stdout;
            assert_eq!(state, "first\nmain\n", "git {command} {branch}");
        }
    }
    let script = "git switch -q plain; git switch -q -; git checkout -q hidden -- file; git merge -q plain; cat file";
    assert_eq!(world.confined(&policy, script).ok().stdout, "two\n");
    assert_eq!(world.host(STATE).ok().stdout, "");
}

#[test]
fn a_true_merge_or_a_checkout_of_the_file_itself_leaves_no_silent_change() {
    let (world, policy) = held();
    world.host("touch own; git add own; git commit -qm own").ok();
    for (branch, file) in [("hidden", "vault/key"), ("removed", "vendor/lib"), ("added", "vendor/new")] {
        for command in ["merge", "rebase", "pull --no-rebase ."] {
            world.confined(&policy, &format!("git {command} {branch}")).fails(file);
            let state = world.host(&format!("git log -1 --format=%s; git branch --show-current; {STATE}")).ok().stdout;
            assert_eq!(state, "own\nmain\n", "git {command} {branch}");
        }
    }
    let ran = world.confined(&policy, "git checkout frozen -- vendor/lib");
    assert!(ran.stderr.contains("vendor/lib"), "{ran:?}");
    assert_eq!(world.host(&format!("cat vendor/lib; {STATE}")).stdout, "one\n");
}

#[test]
fn a_git_that_is_killed_leaves_no_mark_in_the_users_index() {
    let (world, policy) = held();
    for signal in ["TERM", "KILL"] {
        world
            .confined(
                &policy,
                &format!("git add -A; set -m; GIT_EDITOR='kill -{signal} 0;:' git commit --allow-empty || true"),
            )
            .ok();
        assert_eq!(world.host(STATE).ok().stdout, "A  .mcp.json\n");
    }
}

#[test]
fn a_hidden_file_is_never_recorded_as_deleted() {
    let (world, policy) = held();
    for command in ["git rm -q --cached --sparse vault/key", "git read-tree --empty"] {
        world.confined(&policy, command).fails("git may not record it as deleted");
    }
    assert_eq!(world.host(STATE).ok().stdout, "");
}

#[test]
fn an_index_of_any_version_keeps_its_entries_and_the_users_own_marks() {
    for version in [2, 3, 4] {
        let (world, policy) = held();
        world.host(&format!("git update-index --index-version {version} --assume-unchanged .envrc; git config index.recordEndOfIndexEntries true")).ok();
        world.confined(&policy, "echo two > file; git commit -qam second").ok();
        assert_eq!(
            world.host(&format!("git diff --name-only HEAD~; git fsck --no-dangling; {STATE}")).ok().stdout,
            "file\nh .envrc\n"
        );
    }
}

#[test]
fn git_still_serves_clones_and_reads_a_frozen_workspace() {
    let (world, policy) = held();
    world
        .confined(&policy, "git clone -q \"file://$PWD\" /tmp/copy; git-upload-pack --advertise-refs . | grep -q main")
        .ok();
    assert_eq!(world.confined("readonly", "git log --format=%s; git diff").ok().stdout, "first\n");
    super::all_refused_only(&world, "readonly", "workstation", super::DENIED, &["touch new"]);
}
