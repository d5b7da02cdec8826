//! Files that a program outside the sandbox later obeys.

use super::{DENIED, MOUNTED, READ_ONLY, Shell, all_fail_inside, all_refused, extended, notices, repository, work};
use crate::world::{World, eventually};

#[test]
fn settings_that_exist_cannot_be_changed_and_the_list_is_configurable() {
    let world = repository("");
    let files =
        [".claude/settings.json", ".mcp.json", "sub/.mcp.json", ".vscode/tasks.json", "sub/.envrc", ".corral.toml"];
    for file in files {
        world.write(file, if file.ends_with("json") { "{}" } else { "" });
    }
    let writes = files.map(|file| format!("echo >> {file}"));
    all_refused(&world, "workstation", READ_ONLY, &writes.each_ref().map(String::as_str));
    all_refused(
        &world,
        "workstation",
        MOUNTED,
        &["mv .claude x", "mv sub x", "rm .mcp.json", "touch x; mv x .corral.toml"],
    );
    work(&world, "touch .claude/notes.md .vscode/extensions.json; echo two > file").ok();

    let policy = extended(&world, "[filesystem]\nprotect = ['./file']\nunprotect = ['**/.envrc']");
    all_refused(&world, &policy, READ_ONLY, &["echo >> file"]);
    world.confined(&policy, "echo >> sub/.envrc").ok();
}

#[test]
fn every_route_to_gits_hooks_and_configuration_is_closed() {
    let world = repository(
        "printf 'upstream\\ntrees\\n' > .gitignore; git init -q upstream; git -C upstream commit -q --allow-empty -m u",
    );
    let setup = "git -c protocol.file.allow=always submodule -q add \"$PWD/upstream\" sub; git worktree add -q trees/a
        git config extensions.worktreeConfig true; git config --worktree a.b c; git -C trees/a config --worktree a.b c
        mkdir -p tools/hooks; git config core.hooksPath tools/hooks; touch tools/inner
        printf '[include]\\npath = inner\\n' > tools/outer; git config include.path ../tools/outer
        touch tools/linked-hook; ln -s ../../tools/linked-hook .git/hooks/pre-push";
    world.host(setup).ok();
    let files = ".git/hooks/pre-commit .git/modules/sub/hooks/pre-commit .git/worktrees/a/commondir .git/worktrees/a/gitdir \
        sub/.git trees/a/.git upstream/.git/hooks/pre-commit tools/hooks/pre-commit tools/outer tools/inner tools/linked-hook";
    let moves = ".git .git/hooks .git/config .git/modules .git/modules/sub .git/worktrees/a sub tools upstream/.git";
    let writes: Vec<_> = files.split_whitespace().map(|file| format!("echo >> {file}")).collect();
    all_refused(&world, "workstation", READ_ONLY, &writes.iter().map(String::as_str).collect::<Vec<_>>());
    let moves: Vec<_> = moves.split(' ').map(|path| format!("mv {path} {path}.moved")).collect();
    all_refused(&world, "workstation", MOUNTED, &moves.iter().map(String::as_str).collect::<Vec<_>>());

    let configs = ".git/config .git/config.worktree .git/modules/sub/config .git/worktrees/a/config.worktree upstream/.git/config";
    let before = world.host(&format!("cat {configs}")).ok().stdout;
    let ran = work(&world, &format!("for f in {configs}; do printf '[core]\\nfsmonitor = x\\n' >> $f; done")).ok();
    assert_eq!(ran.stderr.matches("core.fsmonitor was not saved").count(), 5, "{ran:?}");
    assert_eq!(world.host(&format!("cat {configs}")).ok().stdout, before);
}

#[test]
fn a_repository_in_a_granted_directory_is_protected_too() {
    let world = repository("git init -q ../other");
    let policy = extended(&world, "permissions.additional_directories = ['~/other']");
    all_refused(&world, &policy, READ_ONLY, &["touch ~/other/.git/hooks/pre-commit"]);
    world.confined(&policy, "cd ~/other; git commit --allow-empty -m made").ok();
}

#[test]
fn harmless_keys_are_saved_and_the_others_are_named() {
    let world = repository("git remote add origin https://example.test/a");
    let script = "git init -q --bare /tmp/r; git remote add fork https://example.test/b
        git -c url./tmp/r.insteadOf=https://example.test/b push -qu fork main";
    assert_eq!(work(&world, script).ok().stderr, "");
    let saved = world.host("git config remote.fork.url; git rev-parse --abbrev-ref @{u}").ok().stdout;
    assert_eq!(saved, "https://example.test/b\nfork/main\n");

    let script = "git config core.pager x; git remote set-url origin https://example.test/c; git remote remove fork
        git remote add helper 'ext::sh -c x'; git config core.pager";
    let ran = work(&world, script).ok();
    // On a slow machine they are named in more than one message.
    for key in ["core.pager", "remote.fork.fetch", "remote.fork.url", "remote.helper.url", "remote.origin.url"] {
        assert!(ran.stderr.lines().any(|line| line.contains(key) && line.contains("was not saved")), "{ran:?}");
    }
    let config = world.read(".git/config").unwrap();
    assert!(["pager", "ext::", "test/c"].iter().all(|text| !config.contains(text)), "{config}");
    assert_eq!(notices(&world, "protected").len(), ran.stderr.matches("was not saved").count());
}

#[test]
fn no_key_is_saved_that_changes_what_the_users_fetch_or_push_does() {
    let world = repository("git remote add origin https://example.test/a");
    let mut shell = Shell::open(&world, "workstation");
    world.host("git remote add late https://example.test/b").ok();
    eventually("the remote arrives", || shell.succeeds("git config remote.late.url"));
    let before = world.read(".git/config").unwrap();
    let keys = [
        "remote.origin.fetch '+refs/heads/*:refs/heads/*'",
        "remote.origin.prune true",
        "remote.origin.push :refs/heads/main",
        "remote.late.url https://example.test/c",
        "remote.new.fetch '+refs/*:refs/*'",
        "branch.main.pushremote late",
    ];
    for key in keys {
        assert!(shell.succeeds(&format!("git config {key}")));
    }
    shell.close();
    assert_eq!(world.read(".git/config").unwrap(), before);
    let said = notices(&world, "protected").concat();
    assert!(keys.iter().all(|key| said.contains(key.split(' ').next().unwrap())), "{said}");
}

#[test]
fn a_saved_value_does_not_come_back_over_the_jobs_next_one() {
    let world = repository("");
    let script = "for n in 1 2 3 4; do git config user.name n$n
        for _ in {1..12}; do sleep 0.05; test $(git config user.name) = n$n; done; done";
    work(&world, script).ok();
    assert_eq!(world.host("git config user.name").ok().stdout, "n4\n");
}

#[test]
fn the_hosts_changes_to_the_configuration_reach_the_job_and_it_stays_protected() {
    let world = repository("");
    let mut shell = Shell::open(&world, "workstation");
    world.host("git config user.name Changed").ok();
    eventually("the change arrives", || shell.succeeds("test -L .git/config; git config user.name | grep -q Changed"));
    assert!(shell.succeeds("git config core.fsmonitor x; git config pull.rebase true"));
    shell.close();
    let config = world.read(".git/config").unwrap();
    assert!(config.contains("Changed") && config.contains("rebase") && !config.contains("fsmonitor"), "{config}");
}

#[test]
fn a_new_protected_path_is_reported_and_left_or_quarantined_and_kept() {
    let world = repository("");
    let script = "mkdir -p a/.claude .vscode; echo made | tee a/.claude/settings.json .vscode/tasks.json > .envrc";
    let names = ["a/.claude/settings.json", ".vscode/tasks.json", ".envrc"];
    for policy in ["ci", "strict"] {
        let ran = world.confined(policy, script).ok();
        assert!(names.iter().all(|name| world.read(name).is_none()));
        let places = ran
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("corral: WARNING")?.split("It was moved to ").nth(1));
        assert_eq!(places.map(|place| world.read(place).unwrap()).collect::<String>(), "made\n".repeat(3));
    }
    let ran = work(&world, script).ok();
    for name in names {
        assert!(ran.stderr.contains(&format!("WARNING: {}/{name} appeared", world.workspace.display())), "{ran:?}");
        assert_eq!(world.read(name).unwrap(), "made\n");
    }
    assert_eq!((notices(&world, "protected").len(), notices(&world, "quarantine").len()), (3, 6));
    assert_eq!(work(&world, "true").ok().stderr, "");
}

#[test]
fn a_protected_path_from_a_commit_present_at_launch_is_not_reported() {
    let world = repository("");
    let topic = "git switch -qc topic; mkdir -p .claude/hooks; echo ok | tee .envrc > .claude/hooks/a; git add -A; git commit -qm t";
    world.host(&format!("{topic}; git switch -q main")).ok();
    assert_eq!(world.confined("ci", "git switch -q topic").ok().stderr, "");
    assert_eq!(world.host("cat .envrc; git switch -q main").ok().stdout, "ok\n");
    let ran = work(&world, "git switch -q topic; echo other > .envrc; git commit -qam own").ok();
    assert!(ran.stderr.contains(".envrc appeared") && !ran.stderr.contains("hooks"), "{ran:?}");
}

#[test]
fn names_under_git_that_ordinary_work_never_makes_are_quarantined_by_every_policy() {
    let world = repository("rm -r .git/hooks");
    let script = "echo /tmp > .git/commondir; printf '[core]\\nfsmonitor = x' > .git/config.worktree
        mkdir .git/hooks; touch .git/hooks/pre-commit; cd /; git init -q ~/work/new; touch ~/work/new/.git/hooks/post-checkout";
    work(&world, script).ok();
    for name in [".git/commondir", ".git/config.worktree", ".git/hooks/pre-commit", "new/.git/hooks/post-checkout"] {
        assert_eq!(world.read(name), None, "{name}");
    }
    assert_eq!(notices(&world, "quarantine").len(), 4);
    assert_eq!(work(&world, "git clone -q . copy; git init -q fresh").ok().stderr, "");
    let ran = work(&world, "git init -q steered; git -C steered config core.fsmonitor x").ok();
    assert!(ran.stderr.contains("steered/.git/config appeared"), "{ran:?}");
}

#[test]
fn a_command_left_in_an_unfinished_rebase_is_reported() {
    let world = repository("");
    assert_eq!(work(&world, "git rebase -q --root --exec true 2>/dev/null").ok().stderr, "");
    let ran = work(&world, "git rebase -q --root --exec false --exec 'echo later'").fails("git-rebase-todo appeared");
    assert!(world.read(".git/rebase-merge/git-rebase-todo").is_some(), "{ran:?}");
}

#[test]
fn a_job_cannot_bury_a_new_protected_path_or_stop_the_next_launch() {
    let world = World::new();
    let script = "mkdir -p d{1..80} z/y; touch z/y/.envrc; name=$(printf %0200d); mkdir deep; cd deep
        for _ in {1..25}; do mkdir $name; cd $name; done; touch .envrc";
    let ran = work(&world, script).ok();
    assert!(ran.stderr.contains("z/y/.envrc appeared") && ran.stderr.contains("/deep/000"), "{ran:?}");
    // This tree is too deep for `all_refused` to copy.
    let deep_write = "cd deep; for _ in {1..25}; do cd 0*; done; echo >> .envrc";
    for (write, error) in [("echo >> z/y/.envrc", READ_ONLY), (deep_write, DENIED)] {
        all_fail_inside(&world, "strict", error, &[write]);
        world.host(write).ok();
    }
}

#[test]
fn a_link_or_a_closed_directory_does_not_hide_a_new_protected_path() {
    let world = repository("");
    let script =
        "mkdir real closed; echo {} > real/settings.json; ln -s real .claude; touch closed/.envrc; chmod 0 closed";
    let ran = work(&world, script).ok();
    assert!(ran.stderr.contains(".claude/settings.json appeared") && ran.stderr.contains("closed appeared"), "{ran:?}");
    world.host("chmod 700 closed").ok();
}
