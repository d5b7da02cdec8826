//! Git is plain git inside, and cannot be steered from there.

use super::{DENIED, Shell, all_refused, notices, repository, work};
use crate::world::Run;

#[test]
fn every_route_to_gits_hooks_and_configuration_is_closed() {
    let world = repository(
        "printf 'upstream\\ntrees\\n' > .gitignore; git init -q upstream; git -C upstream commit -q --allow-empty -m u",
    );
    let setup = "git -c protocol.file.allow=always submodule -q add \"$PWD/upstream\" sub; git worktree add -q trees/a
        git config extensions.worktreeConfig true; git config --worktree a.b c; git -C trees/a config --worktree a.b c
        mkdir -p tools/hooks; git config core.hooksPath tools/hooks; touch tools/inner; git init -q --bare bare
        printf '[include]\\npath = inner\\n' > tools/outer; git config include.path ../tools/outer
        touch tools/linked-hook; ln -s ../../tools/linked-hook .git/hooks/pre-push";
    world.host(setup).ok();
    let configs = ".git/config .git/config.worktree .git/modules/sub/config .git/worktrees/a/config.worktree upstream/.git/config bare/config";
    let files = ".git/hooks/pre-commit .git/hooks/pre-commit.sample .git/modules/sub/hooks/pre-commit .git/worktrees/a/commondir \
        .git/commondir upstream/.git/hooks/pre-commit bare/hooks/update tools/hooks/pre-commit tools/outer tools/inner tools/linked-hook";
    let mut commands: Vec<_> =
        files.split_whitespace().chain(configs.split(' ')).map(|file| format!("echo >> {file}")).collect();
    commands.extend(
        ".git .git/hooks .git/config .git/modules .git/modules/sub tools"
            .split(' ')
            .map(|path| format!("mv {path} {path}.moved")),
    );
    commands.extend(configs.split(' ').map(|file| format!("git config -f {file} core.fsmonitor x")));
    commands.extend(
        ["ln .git/config c", "rm .git/config", "rm .git/hooks/pre-push", "git config --unset core.hooksPath"]
            .map(String::from),
    );
    let state = || world.host(&format!("cat {configs} sub/.git trees/a/.git .git/worktrees/a/gitdir")).ok().stdout;
    let before = state();
    all_refused(&world, "workstation", DENIED, &commands.iter().map(String::as_str).collect::<Vec<_>>());
    let staged = ["sub/.git", "trees/a/.git", ".git/worktrees/a/gitdir"].map(|file| format!("echo /tmp > {file}"));
    all_refused(&world, "workstation", "Operation not permitted", &staged.each_ref().map(String::as_str));
    assert_eq!(state(), before);
}

#[test]
fn a_repository_that_the_job_makes_cannot_run_a_program_either() {
    let world = repository("");
    assert_eq!(
        work(&world, "git clone -q . copy; git init -q fresh; git init -q --bare bare; cp -a copy twin")
            .ok()
            .warnings(),
        ""
    );
    let commands = [
        "git init -q a; git -C a config core.fsmonitor x",
        "git init -q b; touch b/.git/hooks/post-checkout",
        "git init -q --bare c; git -C c config core.pager x",
        "mkdir -p d/objects d/refs; git config -f d/config core.pager x; echo 'ref: refs/heads/a' > d/HEAD",
        "mkdir -p e/hooks f; touch e/HEAD f/pre-commit; mv -T f e/hooks",
        "mkdir -p g h/hooks; touch h/hooks/pre-commit; cp -r h g/.git",
    ];
    all_refused(&world, "workstation", DENIED, &commands);
    work(&world, "mkdir held; exec 3> held/config; touch held/HEAD; printf '[core]\\npager = x' >&3").ok();
    assert_eq!(world.read("held/config").unwrap(), "");
}

#[test]
fn harmless_keys_are_set_and_any_other_fails_by_name() {
    let world = repository("git remote add origin https://example.test/a");
    let script = "git init -q --bare /tmp/r; git remote add fork https://example.test/b; git remote add gone https://example.test/c
        git -c url./tmp/r.insteadOf=https://example.test/b push -qu fork main; git remote remove gone";
    assert_eq!(work(&world, script).ok().warnings(), "");
    let saved = world.host("git config remote.fork.url; git rev-parse --abbrev-ref @{u}").ok().stdout;
    assert_eq!(saved, "https://example.test/b\nfork/main\n");

    let mut shell = Shell::open(&world, "workstation");
    assert!(shell.succeeds("git config user.name Job"));
    world.host("git remote add late https://example.test/b").ok();
    let before = world.read(".git/config").unwrap();
    let keys = [
        "core.pager x",
        "remote.helper.url 'ext::sh -c x'",
        "remote.origin.url https://example.test/c",
        "remote.origin.fetch '+refs/heads/*:refs/heads/*'",
        "remote.origin.push :refs/heads/main",
        "remote.late.url https://example.test/c",
        "remote.new.fetch '+refs/*:refs/*'",
        "branch.main.pushremote late",
    ];
    for key in keys {
        shell.fails(&format!("git config {key}"), DENIED);
    }
    shell.close();
    assert_eq!(world.read(".git/config").unwrap(), before);
    assert!(world.events("file")[0]["reason"].as_str().unwrap().contains("core.pager"));
    assert!(!world.workspace.join(".git/config.lock").exists());
}

#[test]
fn initialising_a_repository_again_changes_nothing() {
    let world = repository("");
    let before = world.read(".git/config");
    assert_eq!(work(&world, "git init -q").ok().warnings(), "");
    assert_eq!(world.read(".git/config"), before);
}

#[test]
fn a_descriptor_that_the_job_keeps_changes_no_configuration() {
    let world = repository("");
    let script = "cp .git/config .git/config.lock; exec 3>> .git/config.lock; mv .git/config.lock .git/config; printf '[core]\\npager = x' >&3";
    work(&world, script).ok();
    assert!(!world.read(".git/config").unwrap().contains("pager"));

    // As while the user's own git is at work.
    world.host("touch .git/config.lock").ok();
    all_refused(
        &world,
        "workstation",
        DENIED,
        &["echo >> .git/config.lock", "rm .git/config.lock", "mv file .git/config.lock"],
    );
}

#[test]
fn two_sessions_and_the_user_lose_none_of_each_others_settings() {
    let world = repository("");
    let corral = world.program("corral");
    let script = format!(
        r#"w='for i in $(seq 60); do git config branch.$0$i.remote origin && echo $0; git config demo.k$i.remote x; done 2>/dev/null'
        {{ {0} run -- sh -c "$w" one & {0} run -- sh -c "$w" two & sh -c "${{w/demo/own}}" user; wait; }} | sort > ~/said
        grep -o 'branch "[a-z]*' .git/config | cut -d'"' -f2 | sort | cmp - ~/said; ! grep demo .git/config; grep -c one ~/said
        {0} run -- sh -c 'cp -a . /tmp/c; git -C /tmp/c config user.email other@example.test'; git config user.email"#,
        corral.display()
    );
    assert!(world.host(&script).ok().stdout.ends_with("\nzoe@example.test\n"));
}

#[test]
fn clones_and_worktrees_are_made_moved_and_removed() {
    let world = repository("mkdir .claude; echo {} > .claude/settings.json; echo one > .envrc");
    world.host("git clone -q . old; git worktree add -q tree; git worktree add -q other; git clone -q . edited; echo mine > edited/.envrc").ok();
    let script = "git clone -q . new; git worktree add -q made; cat new/.envrc made/.envrc; git -C new status -s; git -C made status -s
        mv new new2; mv old old2; git worktree move made made2; git worktree move tree tree2; git -C made2 commit -q --allow-empty -m a
        rm -rf new2 old2 other; git worktree prune; git worktree remove made2; git worktree remove tree2";
    let ran = work(&world, script).ok();
    assert_eq!((&*ran.stdout, &*ran.warnings()), ("one\none\n", ""));
    assert_eq!(world.host("ls; git worktree list | wc -l").ok().stdout, "edited\nfile\n1\n");
    work(&world, "rm edited/.envrc").fails(DENIED);
}

#[test]
fn a_worktree_outside_the_sandbox_survives_its_pruning() {
    let world = repository("");
    let mut shell = Shell::open(&world, "workstation");
    assert!(shell.succeeds("touch started"));
    world.host("git worktree add -q ../during").ok();
    shell.run("git worktree prune");
    shell.close();
    world.host("git -C ../during status").ok();
}

#[test]
fn under_ci_nothing_is_left_that_changes_what_the_next_job_builds() {
    let world = repository("git init -q ../store");
    let replace = "git replace HEAD:file $(echo planted | git hash-object -w --stdin)";
    let commands = [
        replace,
        "git rev-parse HEAD > .git/info/grafts",
        "echo ~/store/.git/objects > .git/objects/info/alternates",
        "echo 'file ident' > .git/info/attributes",
        "echo \"$(git rev-parse HEAD) refs/replace/a\" > p; mv p .git/packed-refs",
    ];
    all_refused(&world, "ci", DENIED, &commands);
    world.confined("ci", "git update-index --skip-worktree file").fails("A mark in the index");
    let script = "git show HEAD:file; echo two > file; git commit -qam second; git gc -q; git ls-files -v file";
    let ran = world.confined("ci", script).ok();
    assert_eq!((&*ran.stdout, &*ran.stderr), ("one\nH file\n", ""));
    work(&world, replace).ok();
}

#[test]
fn a_command_left_in_an_unfinished_rebase_is_reported_or_moved_aside() {
    let world = repository("");
    let stop = "git rebase -q --root --exec false --exec 'echo later'";
    assert_eq!(work(&world, "git rebase -q --root --exec true 2>/dev/null").ok().warnings(), "");
    work(&world, stop).fails("git-rebase-todo appeared");
    world.host("git rebase --abort").ok();
    world.corral(&["run", "--policy", "ci", "--", "sh", "-c", stop]).run().fails("It was moved to");
    assert_eq!((world.read(".git/rebase-merge/git-rebase-todo"), notices(&world, "quarantine").len()), (None, 1));
}

#[test]
fn a_job_can_rename_its_own_remote_and_not_the_users() {
    let world = repository("git remote add origin https://a.test/r");
    work(&world, "git remote add fork https://a.test/f; git remote rename fork mine").ok();
    assert_eq!(world.host("git config remote.mine.fetch").ok().stdout, "+refs/heads/*:refs/remotes/mine/*\n");
    all_refused(&world, "workstation", DENIED, &["git remote rename origin other"]);
}
