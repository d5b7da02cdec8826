//! `corral apply` leaves each repository sound, whatever the user did with git after the launch.

use super::{Shell, extended, repository};
use crate::world::{Ran, Run, World};

const OVERLAY: &str = "filesystem.workspace = 'overlay'";
const COMMIT: &str = "echo job >> file; git commit -qam job";
/// Two commits, a second branch, and a file that the job leaves alone.
const HISTORY: &str = "echo base > other; git add -A; git commit -qm base
    git switch -qc side; echo side | tee file > other; git commit -qam side; git switch -q main; echo more > more";
const PRUNE: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";

fn job(world: &World, script: &str) -> Ran {
    world.confined(&extended(world, OVERLAY), script).ok()
}

fn apply(world: &World, options: &[&str]) -> Ran {
    world.corral(&["apply"]).args(options).run()
}

#[track_caller]
fn output(world: &World, script: &str) -> String {
    world.host(script).ok().stdout
}

/// Asserts that the job's commit is checked out in a sound repository, and that the user's next commit keeps it.
#[track_caller]
fn assert_job_is_in(world: &World, directory: &str, context: &str) {
    let script = format!(
        "cd {directory}; git fsck --full --no-dangling 2>&1; git log -1 --format=%s
        git commit -qam mine --allow-empty; git show HEAD:file | tail -1; git gc -q; git fsck --no-dangling 2>&1"
    );
    let ran = world.host(&script);
    assert_eq!((ran.status, ran.stdout.as_str()), (0, "job\njob\n"), "{context}: {}", ran.stderr);
}

/// Every file of the workspace, with its content.
fn snapshot(world: &World) -> String {
    output(world, "find . -type f -print0 | sort -z | xargs -0 sha1sum")
}

/// Makes the overlay look like those of versions that noted nothing of the workspace.
fn forget_notes(world: &World) {
    output(world, "cd ~/.local/state/corral/overlays/*; rm repositories.json directories.json");
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn housekeeping_and_unrelated_work_do_not_keep_the_jobs_commit_out() {
    let meanwhile = [
        "git gc -q",
        "git repack -qad; git prune; git pack-refs --all; git commit-graph write --reachable",
        PRUNE,
        "sleep 1; touch other; git status",
        "git update-index --index-version 4",
        "git switch -q side; git switch -q main",
        "echo mine >> file; git stash -q",
        "git commit -q --allow-empty -m undone; git reset -q --hard HEAD~",
        "git branch -qD side; git branch new; git tag -am t t",
        "git worktree add -q ../elsewhere side; git -C ../elsewhere commit -q --allow-empty -m there",
    ];
    for (round, script) in meanwhile.into_iter().enumerate() {
        let world = repository(&format!("seq 300 | split -l1 -a3 - many\n{HISTORY}"));
        job(&world, COMMIT);
        output(&world, script);
        let refs = "git for-each-ref | grep -v refs/heads/main";
        let before = output(&world, refs);
        apply(&world, if round % 2 == 0 { &["--skip-conflicts"] } else { &[] }).ok();
        assert_eq!(output(&world, refs), before, "{script}");
        assert_eq!(output(&world, "git status --porcelain; git reflog -1 --format=%gs"), "commit: job\n", "{script}");
        assert_job_is_in(&world, ".", script);
    }
}

#[test]
fn the_users_git_may_run_while_the_job_does() {
    let world = repository(HISTORY);
    let mut shell = Shell::open(&world, &extended(&world, OVERLAY));
    assert!(shell.succeeds(COMMIT));
    output(&world, "touch other; git status; git gc -q");
    shell.close();
    apply(&world, &[]).ok();
    assert_job_is_in(&world, ".", "");
}

#[test]
fn a_job_that_repacks_and_deletes_takes_nothing_of_the_users_with_it() {
    let world = repository(&format!("{HISTORY}; git branch a/b; git tag -am t gone; git gc -q"));
    job(&world, &format!("{COMMIT}; git branch -qD a/b; git branch a; git tag -d gone; {PRUNE}"));
    output(&world, "git branch mine $(git commit-tree -p side -m mine side^{tree}); git pack-refs --all");
    apply(&world, &[]).ok();
    assert_eq!(
        output(&world, "git for-each-ref --format='%(refname:short) %(subject)'"),
        "a job\nmain job\nmine mine\nside side\n"
    );
    assert_job_is_in(&world, ".", "");
}

#[test]
fn work_that_clashes_is_refused_whole_and_the_remedy_keeps_both_sides() {
    let meanwhile = [
        ("echo mine > other; git commit -qam mine", "both changed the branch main"),
        ("git commit -q --amend -m amended", "both changed the branch main"),
        ("git reset -q --hard HEAD~", "both changed the branch main"),
        ("git switch -q side", "you changed HEAD"),
        ("git switch -qc new; git branch -qD main", "both changed the branch main"),
        ("echo mine > other; git add other", "you changed what is staged"),
        ("GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi HEAD~ 2>&1", "you changed HEAD"),
        ("git merge -q --no-commit -s ours side 2>&1", "a merge in progress"),
    ];
    for (script, cause) in meanwhile {
        let world = repository(HISTORY);
        job(&world, &format!("{COMMIT}; echo loose > loose"));
        output(&world, script);
        let before = snapshot(&world);
        for options in [&[][..], &["--skip-conflicts"]] {
            apply(&world, options).fails(cause).fails("corral apply --keep-git");
        }
        assert!(world.corral(&["diff"]).run().ok().stdout.contains(cause));
        assert_eq!(snapshot(&world), before, "{script}");

        let users = "git rev-parse HEAD; git ls-files --stage; git show-ref | grep -v corral/; ls .git";
        let before = output(&world, users);
        assert!(apply(&world, &["--keep-git", "--skip-conflicts"]).ok().stdout.contains("saved as corral/"));
        assert_eq!(output(&world, users), before, "{script}");
        let jobs = "git fsck --no-dangling 2>&1; cat loose; git log -1 --format=%s --branches='corral/*'";
        assert_eq!(output(&world, jobs), "loose\njob\n", "{script}");
    }
}

#[test]
fn a_branch_does_not_move_under_a_worktree_or_beside_a_name_that_is_in_its_way() {
    let world = repository(HISTORY);
    job(&world, "git branch -f side main; git branch topic/a");
    output(&world, "git branch topic");
    apply(&world, &[]).fails("the branch topic/a cannot exist beside the branch topic");
    output(&world, "git branch -qD topic; git worktree add -q ../elsewhere side");
    apply(&world, &["--skip-conflicts"]).fails("the job changed the branch side");
    output(&world, "git worktree remove ../elsewhere");
    apply(&world, &[]).ok();
    assert_eq!(output(&world, "git log --no-walk=unsorted --format=%s side topic/a"), "first\n");
}

#[test]
fn commits_whose_parents_were_pruned_are_never_linked_in() {
    let world = repository(HISTORY);
    job(&world, "git merge -q -s ours -m job side");
    output(&world, &format!("git branch -qD side; {PRUNE}"));
    apply(&world, &["--skip-conflicts"]).fails("has been pruned");
    assert!(apply(&world, &["--keep-git"]).ok().stdout.contains("git rev-list --objects"));
    assert_eq!(output(&world, "git fsck --no-dangling 2>&1; git gc -q; git branch"), "* main\n");
}

#[test]
fn a_job_that_only_edits_and_looks_fits_beside_the_users_commits() {
    let world = repository(HISTORY);
    job(
        &world,
        "echo job >> file; touch other; git status; git branch looked; rm other; git checkout -q other; rm -f none",
    );
    output(&world, "echo mine > more; git commit -qam mine");
    apply(&world, &[]).ok();
    let state =
        output(&world, "git fsck --no-dangling 2>&1; git status --porcelain; git log -1 --format=%s; git branch");
    assert_eq!(state, " M file\nmine\n  looked\n* main\n  side\n");
}

#[test]
fn an_edit_to_a_file_that_the_job_committed_is_still_a_conflict() {
    let world = repository("");
    job(&world, COMMIT);
    output(&world, "echo two > file");
    apply(&world, &[]).fails("\n  file\n");
    apply(&world, &["--skip-conflicts"]).ok();
    assert_eq!(output(&world, "cat file; git status --porcelain; git show :file"), "two\n M file\none\njob\n");
}

#[test]
fn stashes_of_both_sides_are_kept_or_refused() {
    let world = repository("");
    output(&world, "for n in old older; do echo $n > file; git stash -qm $n; done");
    job(&world, "git stash drop -q; echo job > file; git stash -qm job");
    output(&world, "git gc -q");
    apply(&world, &[]).ok();
    assert_eq!(output(&world, "git stash list --format=%gs"), "On main: job\nOn main: old\n");
    job(&world, "echo again > file; git stash -q");
    output(&world, "git stash drop -q");
    apply(&world, &["--skip-conflicts"]).fails("both changed refs/stash");
}

const NESTED: &str = "git init -q ../origin; (cd ../origin; echo one > file; git add file; git commit -qm first)
    git -c protocol.file.allow=always submodule -q add ../origin module
    git clone -q ../origin nested; git init -q --object-format=sha256 modern
    (cd modern; echo one > file; git add file; git commit -qm first); printf 'nested\nmodern\n' > .gitignore";

#[test]
fn submodules_and_nested_repositories_are_each_merged_and_refused_together() {
    let world = repository(NESTED);
    let each = |script: &str| format!("for r in module nested modern .; do (cd $r; {script}); done");
    job(&world, &each(COMMIT));
    output(&world, &each("git gc -q; echo x >> file; git stash -q"));
    output(&world, "git -C module commit -q --allow-empty -m mine");
    let before = snapshot(&world);
    apply(&world, &["--skip-conflicts"]).fails(".git/modules/module: you and the job both changed");
    assert_eq!(snapshot(&world), before);
    output(&world, "git -C module reset -q HEAD~");
    apply(&world, &[]).ok();
    assert_eq!(output(&world, "git status --porcelain"), "");
    for directory in [".", "module", "nested", "modern"] {
        assert_job_is_in(&world, directory, directory);
    }
}

#[test]
fn repositories_that_both_made_or_that_the_job_removed_are_not_mixed() {
    let world = repository("");
    let make = |subject: &str| format!("git init -q new; git -C new commit -q --allow-empty -m {subject}");
    job(&world, &make("job"));
    output(&world, &make("mine"));
    apply(&world, &["--skip-conflicts"]).fails("new/.git: you and the job both changed");
    world.corral(&["discard"]).run().ok();

    job(&world, "rm -rf new || true");
    output(&world, "git -C new commit -q --allow-empty -m more");
    apply(&world, &["--skip-conflicts"]).fails("the job removed it");
    apply(&world, &["--keep-git"]).ok();
    assert_eq!(output(&world, "cd new; git fsck 2>&1; git log --format=%s"), "more\nmine\n");
}

#[test]
fn an_interrupted_apply_leaves_a_sound_repository_and_is_finished_after_more_git_work() {
    for has_notes in [true, false] {
        let world = repository("");
        job(&world, &format!("git clone -q --no-hardlinks . clone; seq 100000 > large; git add large; {COMMIT}"));
        if !has_notes {
            forget_notes(&world);
        }
        // The kernel kills it at the first large file: once among the objects, and once in the work tree.
        for blocks in [64, 400] {
            let killed =
                world.host(&format!("ulimit -c 0 -f {blocks}; exec {} apply", world.program("corral").display()));
            assert_eq!(killed.status, 128 + libc::SIGXFSZ, "{killed:?}");
            assert_eq!(output(&world, "git fsck --no-dangling 2>/dev/null; git log --format=%s"), "first\n");
        }
        output(&world, "git status; git gc -q --prune=now");
        apply(&world, &[]).ok();
        assert_eq!(output(&world, "git status --porcelain; git -C clone fsck; git -C clone status -s"), "?? clone/\n");
        assert_job_is_in(&world, ".", "");
    }
}

#[test]
fn an_overlay_without_notes_applies_or_is_refused_by_the_times_of_gits_files() {
    let world = repository("");
    job(&world, COMMIT);
    forget_notes(&world);
    apply(&world, &[]).ok();
    assert_job_is_in(&world, ".", "");

    job(&world, "echo again >> file; git commit -qam again");
    forget_notes(&world);
    output(&world, "sleep 1; touch file; git status; git gc -q");
    apply(&world, &["--skip-conflicts"]).fails("--keep-git");
    apply(&world, &["--keep-git", "--skip-conflicts"]).ok();
    assert_eq!(output(&world, "git fsck --no-dangling 2>&1; git log -1 --format=%s --branches='corral/*'"), "again\n");
}

#[test]
fn a_running_git_stops_apply_and_the_jobs_own_locks_stay_behind() {
    let world = repository("");
    job(&world, &format!("{COMMIT}; touch .git/HEAD.lock"));
    world.write(".git/index.lock", "");
    apply(&world, &["--skip-conflicts"]).fails(".git/index.lock exists");
    output(&world, "rm .git/index.lock");
    apply(&world, &[]).ok();
    assert_job_is_in(&world, ".", "");
}

#[test]
fn references_that_are_damaged_or_held_by_the_policy_are_refused() {
    let cases = [
        ("echo $(git rev-parse HEAD) refs/../hooks/pre-commit > .git/packed-refs", "cannot be applied"),
        ("echo nonsense > .git/refs/heads/main", "cannot be applied"),
        ("echo nothing | git hash-object --stdin > .git/refs/heads/main", "is missing"),
        ("git switch -qc secret; git commit -q --allow-empty -m job", "the policy holds .git/refs/heads/secret"),
    ];
    let world = repository("");
    let policy = extended(&world, &format!("{OVERLAY}\npermissions.deny = ['Edit(secret)']"));
    for (script, cause) in cases {
        super::unbrokered(&world, &policy, script).ok();
        apply(&world, &["--skip-conflicts"]).fails(cause);
        apply(&world, &["--keep-git"]).ok();
        assert_eq!(output(&world, "git fsck --no-dangling 2>&1; git branch; find .git -name pre-commit"), "* main\n");
    }
}

#[test]
fn a_repository_with_reftables_or_a_split_index_applies_unless_both_changed_it() {
    for setup in ["git init -q --ref-format=reftable", "git init -q; git config core.splitIndex true"] {
        let world = repository(&format!("rm -rf .git; {setup} || git init -q"));
        job(&world, COMMIT);
        apply(&world, &[]).ok();
        assert_job_is_in(&world, ".", setup);
        job(&world, COMMIT);
        output(&world, "git commit -q --allow-empty -m mine");
        apply(&world, &["--skip-conflicts"]).fails("--keep-git");
    }
}
