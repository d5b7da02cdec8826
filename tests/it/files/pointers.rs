//! `.git` files and links, which send git and the next launch somewhere else.

use super::{ABSENT, DENIED, Shell, all_refused, repository, work};
use crate::world::World;

/// Where the host keeps the private home of the `workstation` policy.
fn private_home(world: &World) -> String {
    work(world, "true").ok();
    world.host("echo -n ~/.local/state/corral/homes/*/home").ok().stdout
}

#[test]
fn a_forged_gitfile_gives_the_next_launch_nothing() {
    let world = World::new();
    let private = private_home(&world);
    // The files are made here, as if a session without a broker had written them, and had been killed before it could look.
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
fn a_job_cannot_write_the_workspaces_own_gitfile() {
    let world = repository("");
    world.host("cd ..; mv work main; git -C main worktree add -q ../work").ok();
    all_refused(&world, "workstation", DENIED, &["rm .git", "echo >> .git"]);
    world.host("rm .git").ok();
    all_refused(
        &world,
        "workstation",
        DENIED,
        &["echo gitdir: ~/main/.git/worktrees/work > .git", "ln -s ~/main/.git .git"],
    );
    all_refused(&world, "workstation", ABSENT, &["ls ~/main/.git/HEAD"]);
}

#[test]
fn no_new_pointer_leads_anywhere_but_to_a_worktree_or_a_submodule() {
    let world = repository("mkdir -p a src/hooks .git/modules");
    let private = private_home(&world);
    let targets = [
        &format!("{private}/r"),
        "/tmp/r",
        "../src",
        "/proc/self/cwd/r",
        "../.git/modules/m/../../..",
        "../.git/refs/r",
        "../b/.git/modules/m",
    ];
    let mut commands: Vec<_> = targets.iter().map(|target| format!("echo gitdir: {target} > p; cp p a/.git")).collect();
    commands.extend(targets.iter().map(|target| format!("echo gitdir: {target} > p; mv p a/.git")));
    commands.extend(["a/.git", ".git/modules/m", ".git/info/x"].map(|link| format!("ln -s {private}/r {link}")));
    commands.push("ln -s /tmp l; mv l .git/modules/m".into());
    all_refused(&world, "workstation", DENIED, &commands.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(world.host("find a .git/modules -mindepth 1").ok().stdout, "");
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
    shell.fails("cd ~/main/.git/modules; mkdir x; touch x/HEAD; git config -f x/config core.worktree ~/main", DENIED);
    shell.close();
    assert_eq!(world.host("git -C ../main/sub config remote.origin.promisor").ok().stdout, "true\n");
}
