//! `.git` files and links, which send git, the next launch and the search for new paths somewhere else.

use super::{ABSENT, Shell, all_refused, extended, notices, repository, work};
use crate::world::{World, eventually};

/// Where the host keeps the private home of the `workstation` policy.
fn private_home(world: &World) -> String {
    work(world, "true").ok();
    world.host("echo -n ~/.local/state/corral/homes/*/home").ok().stdout
}

#[test]
fn a_forged_gitfile_gives_the_next_launch_nothing() {
    let world = World::new();
    let private = private_home(&world);
    // The files are made here, as if the session that wrote them had been killed before it could look.
    let setup = "echo s3cret > ~/secret; git init -q ~/other; mkdir ~/plain; touch ~/plain/HEAD
        git -C ~/other -c user.name=a -c user.email=a@b commit -q --allow-empty -m a; git -C ~/other worktree add -q ~/work/tree
        rm -r tree; ln -s . tree; mkdir ~/objects; touch ~/HEAD
        record() { mkdir -p $1; touch $1/HEAD; echo $2 > $1/commondir; echo ~/work/.git > $1/gitdir; }";
    let forged = format!(
        "record {private}/a ~; record {private}/b ~/other/.git; record ~/worktrees/c ../..; record ~/plain/worktrees/d ../..
        record ~/other/.git/hooks/e ../..; git init -q --bare {private}/f; git -C {private}/f config core.worktree ~/work"
    );
    world.host(&format!("{setup}\n{forged}")).ok();
    let own = ["a", "b", "f"].map(|name| format!("{private}/{name}"));
    let others =
        ["~/worktrees/c", "~/plain/worktrees/d", "~/other/.git/hooks/e", "~/other/.git", "~/other/.git/worktrees/tree"];
    for target in own.iter().map(String::as_str).chain(others) {
        world.host(&format!("echo gitdir: {target} > .git")).ok();
        all_refused(
            &world,
            "workstation",
            ABSENT,
            &["cat ~/secret", "ls ~/other/.git", "ls ~/plain", &format!("ls {private}")],
        );
    }
}

#[test]
fn a_job_cannot_claim_the_record_of_a_worktree_that_was_once_here() {
    let world = repository("");
    world.host("cd ..; mv work main; git -C main worktree add -q ../work; rm work/.git").ok();
    let mut shell = Shell::open(&world, "workstation");
    assert!(shell.succeeds("echo gitdir: ~/main/.git/worktrees/work > .git"));
    eventually("it is moved while the job runs", || world.read(".git").is_none());
    shell.close();
    all_refused(&world, "workstation", ABSENT, &["ls ~/main/.git"]);
}

#[test]
fn a_job_cannot_carry_a_grant_over_to_a_launch_under_another_policy() {
    let world = World::new();
    world.host("git init -q ~/other").ok();
    let script = "r=~/other/.git/worktrees/a; mkdir -p $r; touch $r/HEAD; echo ../.. > $r/commondir
        echo $PWD/.git > $r/gitdir; echo gitdir: $r > .git";
    world.confined(&extended(&world, "filesystem.allow_write = ['~/other']"), script).ok();
    all_refused(&world, "workstation", ABSENT, &["ls ~/other/.git"]);
}

#[test]
fn every_new_pointer_into_the_private_home_is_moved_aside() {
    let world = repository("");
    let private = private_home(&world);
    let script = format!(
        "git init -q --bare ~/r; git -C ~/r config core.fsmonitor x; mkdir a b c d .git/modules; git init -q --bare good
        echo gitdir: {private}/r > a/.git; ln -s {private}/r b/.git; ln -s {private}/r .git/modules/m
        ln -s {private}/r 'good '; echo 'gitdir: ../good ' > c/.git; printf 'gitdir: {private}/r\\0/../../..' > d/.git"
    );
    work(&world, &script).ok();
    for name in ["a/.git", "b/.git", "c/.git", "d/.git", ".git/modules/m"] {
        assert!(world.workspace.join(name).symlink_metadata().is_err(), "{name}");
    }
    assert_eq!(notices(&world, "quarantine").len(), 5);
}

#[test]
fn a_new_pointer_to_anywhere_else_outside_is_reported_and_left() {
    let world = repository("");
    let script = "git init -q --separate-git-dir /tmp/r a; mkdir b; echo gitdir: /proc/self/cwd/r > b/.git
        git init -q --separate-git-dir store fine";
    let ran = work(&world, script).ok();
    assert!(ran.stderr.contains("a/.git appeared") && ran.stderr.contains("b/.git appeared"), "{ran:?}");
    assert_eq!((notices(&world, "protected").len(), notices(&world, "quarantine").len()), (2, 0));
    assert_eq!(work(&world, "true").ok().stderr, "");
}

#[test]
fn the_pointer_is_moved_and_not_the_users_files_that_it_leads_to() {
    let world =
        repository("mkdir -p src/hooks conf .claude; touch src/hooks/use.js src/config {conf,.claude}/settings.json");
    let scripts = [
        ("workstation", "mkdir a; echo gitdir: ../src > a/.git", "a/.git"),
        ("workstation", "mkdir b; ln -s ../src b/.git", "b/.git"),
        ("workstation", "echo ../src > .git/commondir", ".git/commondir"),
        ("strict", "mkdir c; ln -s ../conf c/.claude", "c/.claude"),
        ("strict", "mkdir d; ln -s ../.claude d/.claude", "d/.claude"),
        ("strict", "git init -q e; git -C e config core.hooksPath ../src", "e/.git/config"),
    ];
    for (policy, script, pointer) in scripts {
        let ran = world.confined(policy, script).ok();
        assert!(world.workspace.join(pointer).symlink_metadata().is_err(), "{script}: {ran:?}");
        assert_eq!(world.host("git ls-files --deleted").ok().stdout, "", "{script}");
    }
    assert_eq!(notices(&world, "quarantine").len(), scripts.len());
}

#[test]
fn a_submodule_that_the_user_clones_in_another_work_tree_is_left_alone() {
    let world = repository(
        "git init -q ../up; git -C ../up commit -q --allow-empty -m u; git -C ../up config uploadpack.allowFilter true",
    );
    world.host("cd ..; mv work main; git -C main worktree add -q ../work").ok();
    let add = "cd ../main; git config --global protocol.file.allow always; git submodule -q add file://$HOME/up sub
        git submodule -q deinit -f sub; rm -rf .git/modules/sub";
    world.host(add).ok();
    let mut shell = Shell::open(&world, "workstation");
    world.host("git -C ../main submodule -q update --init --filter=blob:none").ok();
    assert!(
        shell.succeeds("cd ~/main/.git/modules; mkdir x; touch x/HEAD; git config -f x/config core.worktree ~/main")
    );
    shell.close();
    let moved = notices(&world, "quarantine");
    assert!(moved.len() == 1 && moved[0].contains("modules/x/config"), "{moved:?}");
    assert_eq!(world.host("git -C ../main/sub config remote.origin.promisor").ok().stdout, "true\n");
}
