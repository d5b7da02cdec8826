//! Git's hooks run, and git works from a subdirectory.

use serde_json::json;

use super::{agent, confined, prepare, prepared};
use crate::world::{World, bash};

const REFUSAL: &str = "git diff --cached --quiet -- bad || { echo refused >&2; exit 1; }";

#[track_caller]
fn hook_holds(world: &World, line: &str) {
    confined(world, line, "touch bad; git add bad; git commit -qm bad").fails("refused");
    confined(world, line, "git rm -qf bad; git commit -q --allow-empty -m good").ok();
}

#[test]
fn hooks_outside_the_workspace_run() {
    for setup in [
        "program ~/.githooks/pre-commit \"$REFUSAL\"; git config --global core.hooksPath '~/.githooks'",
        "program /opt/hooks/pre-commit \"$REFUSAL\"; git config core.hooksPath /opt/hooks",
        "program ~/dot/git/check \"$REFUSAL\"; ln -s ~/dot/git/check .git/hooks/pre-commit",
        "program ~/.cache/runner/check \"$REFUSAL\"; program .git/hooks/pre-commit \"[ ! -x $HOME/.cache/runner/check ] || $HOME/.cache/runner/check\"",
        "git config --global company.check \"$REFUSAL\"; program .git/hooks/pre-commit 'eval \"$(git config company.check)\"'",
        "put ~/dot/lib/check.sh \"$REFUSAL\"; program ~/dot/hooks/pre-commit '. ~/dot/lib/check.sh'; ln -s dot/hooks ~/.githooks
         put ~/included '[core]\nhooksPath = ~/.githooks'; git config --global include.path '~/included'",
    ] {
        let world = prepared(&format!("REFUSAL='{REFUSAL}'; {setup}"));
        hook_holds(&world, "");
        hook_holds(&world, "export CORRAL_POLICY=ci");
    }
}

#[test]
fn a_runners_variables_can_name_the_hooks() {
    let world = prepared(&format!("program /opt/hooks/pre-commit '{REFUSAL}'"));
    hook_holds(&world, "export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=/opt/hooks");
}

#[test]
fn a_hook_without_its_list_stops_the_commit_until_that_is_granted() {
    let world = prepared(
        "put ~/.words bad; git config --global core.hooksPath '~/.githooks'
        program ~/.githooks/pre-commit 'if git diff --cached --name-only | grep -qf ~/.words; then echo refused >&2; exit 1; fi'",
    );
    confined(&world, "", "git commit --allow-empty -m x").fails(".words, which the sandbox does not show");
    hook_holds(
        &world,
        &format!(
            "export CORRAL_POLICY={}",
            world.policy("extends = 'workstation'\nfilesystem.allow_read = ['~/.words']")
        ),
    );
}

#[test]
fn a_new_repository_gets_the_hooks_of_the_users_template() {
    let world = prepared(
        "program ~/.template/hooks/pre-commit 'echo refused >&2; exit 1'; git config --global init.templateDir '~/.template'",
    );
    confined(&world, "", "git init -q /tmp/new; git -C /tmp/new commit --allow-empty -m x").fails("refused");
}

#[test]
fn a_hook_that_cannot_be_shown_stops_the_commit() {
    let world = prepared("program ~/.githooks/pre-commit true; git config --global core.hooksPath '~/.githooks'");
    let policy = world.policy("extends = 'workstation'\nfilesystem.deny_read = ['~/.githooks']");
    let commit = "git commit --allow-empty -m x";
    confined(&world, &format!("export CORRAL_POLICY={policy}"), commit).fails("deny_read");
    prepare(&world, "put /etc/corral/ceiling.toml 'filesystem.allow_read = []'");
    confined(&world, "", commit).fails("the ceiling");
    assert_eq!(world.host("git log --format=%s").stdout, "first\n");
}

#[test]
fn huskys_hooks_run_and_its_installer_changes_nothing_outside() {
    let world = prepared(&format!(
        r#"husky; put .husky/pre-commit '{REFUSAL}'; put package.json '{{"scripts": {{"prepare": "husky"}}, "devDependencies": {{"husky": "9"}}}}'"#
    ));
    let state = || world.host("find .husky -type f | sort | xargs cksum").ok().stdout;
    let before = state();
    hook_holds(&world, "");
    let script = "npm -s install --offline --no-audit; echo planted > .husky/_/post-merge
        for hook in post-merge pre-commit; do touch .husky/$hook 2>&1 | grep -q 'Permission denied'; done
        touch bad; git add bad; git commit -qm bad";
    confined(&world, "", script).fails("refused");
    assert_eq!(state(), before);

    world.host("rm -r .husky/_").ok();
    confined(&world, "", "npm -s install --offline --no-audit; git commit -qm bad").fails("refused");

    // As in a new clone.
    world.host("git config --unset core.hooksPath; rm -r .husky/_").ok();
    let ran = confined(&world, "", "npm -s install --offline --no-audit; git commit -qm bad").fails("refused");
    assert!(!ran.stderr.contains("denial") && !world.read(".git/config").unwrap().contains("husky"), "{ran:?}");
}

#[test]
fn a_subdirectory_has_its_repository_and_writes_nothing_else() {
    let world = prepared(
        r#"put pkg/b one; git add -A; git commit -qm second; put .env s3cret; put secrets/k s3cret; put .git/info/exclude .env
        put .corral.toml 'filesystem.deny_read = ["./secrets"]'; put ~/.claude/settings.json '{"permissions": {"deny": ["Read(.env)"]}}'
        git switch -qc both; echo two | tee a > pkg/b; git commit -qam both; git switch -q main"#,
    );
    let script =
        "git log --format=%s; echo new > b; git commit -qam third; git switch -qc topic; git switch -q main; cat ../a";
    assert_eq!(confined(&world, "cd pkg", script).ok().stdout, "second\nfirst\none\n");
    assert_eq!(world.host("git show --format=%s --name-only").stdout, "third\n\npkg/b\n");
    for (script, error) in [
        ("echo x > ../a", "Read-only"),
        ("echo x > ../.git/hooks/pre-commit", "Permission denied"),
        ("cat ../.env", "Permission denied"),
        ("cat ../secrets/k", "Permission denied"),
        ("git switch both", "outside the workspace"),
        ("git pull --no-rebase . both", "outside the workspace"),
        ("git cherry-pick both", "outside the workspace"),
    ] {
        confined(&world, "cd pkg", script).fails(error);
    }
    assert_eq!(world.host("git status --short --branch --untracked-files=no").stdout, "## main\n");
    confined(&world, "cd pkg", "git config core.fsmonitor planted").fails("core.fsmonitor");
    assert!(!world.read(".git/config").unwrap().contains("planted"));
}

#[test]
fn a_subdirectory_of_a_linked_worktree_commits_too() {
    let world = prepared("put pkg/b one; git add -A; git commit -qm second; git worktree add -q ../linked");
    confined(&world, "cd ../linked/pkg", "echo new > b; git commit -qam third; test ! -e ~/work/a").ok();
    assert_eq!(world.host("git log -1 --format=%s linked").stdout, "third\n");
}

#[test]
fn instructions_above_the_workspace_reach_the_model_and_a_home_is_no_repository() {
    let world = prepared(
        "git init -q ~; put ~/private s3cret; put ~/src/CLAUDE.md 'Above speaks.'; ln -s private ~/CLAUDE.md; mkdir ~/src/app",
    );
    let model = world.model(json!([bash("look", "sh -c 'git log; cat ~/private'")]));
    agent(&world, &model, "cd ~/src/app", &[]).ok();
    assert!(model.heard().contains("Above speaks.") && !model.heard().contains("s3cret"));
    assert!(model.told("look").contains("not a git repository"));
}
