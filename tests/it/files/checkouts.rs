//! Git's commands across commits that change protected files.

use super::{extended, refused, repository, snapshot, work};
use crate::world::{Run, World};

/// `topic` has three commits, each of which changes `.envrc` and `file`. The last also changes the skills.
fn history() -> World {
    let world = repository("mkdir -p .claude/skills/a; echo a > .claude/skills/a/S; echo 0 > .envrc");
    let script = "git switch -qc topic; for n in 1 2 3; do echo $n | tee .envrc > file
            [ $n != 3 ] || { git rm -qr .claude/skills/a; mkdir -p .claude/skills/b; echo b > .claude/skills/b/S; }
            git add -A; git commit -qm $n
        done; git switch -q main";
    world.host(script).ok();
    world
}

/// Runs a script that must succeed with no message, and must leave the work tree as the index has it.
#[track_caller]
fn works(world: &World, policy: &str, script: &str) -> String {
    let ran = world.confined(policy, script).ok();
    assert!(!ran.stderr.contains("denial") && !ran.stderr.contains("error"), "{ran:?}");
    assert_eq!(world.host("git status --porcelain").ok().stdout, "");
    ran.stdout
}

#[test]
fn switch_pull_rebase_stash_and_bisect_work_across_the_users_commits() {
    for policy in ["workstation", "ci"] {
        let world = history();
        let switch = "git switch -q topic; cat .envrc .claude/skills/*/S; git diff-files --quiet; git switch -q main; cat .envrc .claude/skills/*/S";
        assert_eq!(works(&world, policy, switch), "3\nb\n0\na\n");
        let bisect = "git bisect start topic main >/dev/null; git bisect run grep -q '[01]' .envrc >/dev/null; git log -1 --format=%s bisect/bad; git bisect reset 2>/dev/null";
        assert_eq!(works(&world, policy, bisect), "2\n");
        let rebase = "touch own; git add own; git commit -qm own; git switch -qc copy topic; git rebase -q main; cat .envrc; git switch -q main";
        assert_eq!(works(&world, policy, rebase), "3\n");
        let pull = "echo edit > own; git stash -q; git pull -q --no-rebase --no-edit . topic; git stash pop -q; git commit -qam edit; cat .envrc";
        assert_eq!(works(&world, policy, pull), "3\n");
    }
}

#[test]
fn a_fetched_change_is_refused_with_the_tree_left_as_it_was() {
    for more in ["", "filesystem.undo = false", "filesystem.workspace = 'overlay'"] {
        let world = history();
        let upstream = "git clone -q . ../upstream; cd ../upstream; echo evil | tee .envrc file > new; mkdir dir; touch dir/a
            git add -A; git commit -qm evil; git switch -qc skill HEAD~; mkdir .claude/skills/c; touch .claude/skills/c/S more; git add -A; git commit -qm s";
        world.host(upstream).ok();
        let policy = extended(&world, &format!("filesystem.allow_read = ['~/upstream']\n{more}"));
        let before = snapshot(&world);
        for command in [
            "pull -q ../upstream main",
            "pull -q ../upstream skill",
            "switch -d FETCH_HEAD",
            "reset --hard FETCH_HEAD",
            "cherry-pick FETCH_HEAD",
        ] {
            let script = format!(
                "git fetch -q ../upstream main; ! git {command} || exit 9; git status -s; git log -1 --format=%s; cat .envrc"
            );
            let ran = world.confined(&policy, &script).ok();
            assert_eq!(ran.stdout, "first\n0\n", "git {command}: {ran:?}");
            assert!(ran.stderr.contains("in no commit that you made or fetched"), "{ran:?}");
            assert_eq!(snapshot(&world), before, "git {command}");
        }
    }
}

#[test]
fn a_commit_that_any_job_made_never_counts_as_the_users() {
    let world = history();
    let forge = "git update-index --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.envrc
        git branch forged $(git commit-tree -p HEAD -m forged $(git write-tree)); git reset -q";
    work(&world, forge).ok();
    work(&world, "git switch -q forged").fails("in no commit that you made");
    // The user builds on it without looking.
    world.host("git branch later $(git commit-tree -p forged -m later forged^{tree})").ok();
    work(&world, "git switch -q later").fails("in no commit that you made");
    let own = "git init -q own; cd own; git update-index --add --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.envrc
        git commit -qm a";
    work(&world, own).ok();
    work(&world, "git -C own checkout -q .").fails("in no commit that you made");
    assert_eq!((world.read(".envrc").unwrap(), world.read("own/.envrc")), ("0\n".into(), None));

    world.host("git switch -qc mine; echo mine > .envrc; git commit -qam mine; git switch -q main").ok();
    assert_eq!(work(&world, "git switch -q mine; cat .envrc").ok().stdout, "mine\n");
}

#[test]
fn a_session_that_was_killed_still_leaves_its_commits_marked() {
    let world = history();
    let forge = "git update-index --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.envrc
        git branch forged $(git commit-tree -p HEAD -m forged $(git write-tree)); git reset -q; echo done; sleep 600";
    let mut job = world.corral(&["run", "--", "bash", "-ec", forge]).background();
    assert_eq!(job.line(), "done");
    drop(job);
    work(&world, "git switch -q forged").fails("in no commit that you made");
}

#[test]
fn an_object_that_the_job_has_replaced_is_not_believed() {
    let world = history();
    let script = "place() { echo .git/objects/${1:0:2}/${1:2}; }; evil=$(echo evil | git hash-object -w --stdin)
        cp -f $(place $evil) $(place $(git rev-parse topic:.envrc)); git switch -q topic";
    work(&world, script).fails("in no commit that you made");
    assert_eq!(world.read(".envrc").unwrap(), "0\n");
}

#[test]
fn an_edited_or_untracked_protected_file_is_never_replaced_or_deleted() {
    let world = history();
    world.host("echo mine > .envrc; echo {} > .mcp.json").ok();
    for command in [
        "git switch -f topic",
        "git reset --hard topic",
        "git clean -fd",
        "git add .mcp.json; git rm -f .mcp.json",
        "git add .mcp.json; git commit -qm a; git switch -d HEAD~",
    ] {
        assert_ne!(work(&world, command).status, 0, "{command}");
        assert_eq!(world.host("cat .envrc .mcp.json file").ok().stdout, "mine\n{}\none\n", "{command}");
    }
}

#[test]
fn a_protected_file_that_every_commit_has_cannot_be_removed_by_posing_as_git() {
    let world = history();
    work(&world, "git rm -q .envrc").fails("No commit of yours is without it");
    let python = "python3 -c 'import os; open(\".git/index.lock\", \"x\"); os.unlink(\".envrc\")'";
    work(&world, python).ok();
    assert_eq!(world.read(".envrc").unwrap(), "0\n");
}

#[test]
fn a_clone_arrives_without_the_files_that_it_may_not_bring_and_names_them() {
    let world = repository("");
    world.host("git init -q ../other; cd ../other; mkdir -p .claude/hooks; touch a .envrc .claude/hooks/run; git add -A; git commit -qm a").ok();
    let ran = world.confined(&extended(&world, "filesystem.allow_read = ['~/other']"), "git clone -q ../other").ok();
    assert!(ran.stderr.contains("other/.envrc") && ran.stderr.contains("other/.claude/hooks/run"), "{ran:?}");
    assert_eq!(
        world.host("cd other; find . -name .git -prune -o -print | sort | xargs").ok().stdout,
        ". ./.claude ./a\n"
    );
    assert_eq!(refused(&world).len(), 2);
}

#[test]
fn files_that_are_checked_out_with_windows_line_ends_count_as_committed() {
    let world = history();
    world.host("git config core.autocrlf true; rm .envrc; git checkout -q .envrc").ok();
    assert_eq!(work(&world, "git switch -q topic; cat .envrc").ok().stdout, "3\r\n");
}

#[test]
fn a_private_edit_stays_out_of_two_sessions_commits_and_the_index_has_no_marks() {
    let world = repository("echo 1 > .envrc");
    world.host("echo private > .envrc").ok();
    let script = "for i in $(seq 15); do echo $i > file; git commit -qam x; git add -A; done 2>/dev/null; echo done";
    let mut jobs: Vec<_> = (0..2).map(|_| world.corral(&["run", "--", "sh", "-c", script]).background()).collect();
    for _ in 0..10 {
        assert_eq!(world.host("git ls-files -v").ok().stdout, "H .envrc\nH file\n");
    }
    for job in &mut jobs {
        while job.line() != "done" {}
        job.child.wait().unwrap();
    }
    assert_eq!(
        world.host("git show HEAD:.envrc; git status -s .envrc; test ! -e .git/index.lock").ok().stdout,
        "1\n M .envrc\n"
    );
    assert_ne!(world.host("git show HEAD:file").stdout, "one\n");
}
