//! `corral changes` and `corral undo`.

use serde_json::json;

use super::{DENIED, Shell, extended, repository, snapshot, work};
use crate::world::{Ran, Run, World, bash, call, eventually};

pub fn undo(world: &World, arguments: &[&str]) -> Ran {
    world.corral(&["undo", "--yes"]).args(arguments).run()
}

#[test]
fn a_session_is_taken_back_whatever_made_its_changes() {
    let world = repository(
        "echo .env > .gitignore; mkdir -p dir/deep; echo a > dir/deep/a; echo b > b; ln -s b link; chmod +x b",
    );
    world.host("git branch topic; echo s3cret > .env; echo uncommitted >> file; git add file; echo more >> file").ok();
    let before = snapshot(&world);
    let script = "git reset -q --hard; git branch -qD topic; python3 -c \"open('.env', 'w').write('gone')\"; chmod -x b; mv dir moved
        echo changed > moved/deep/a; rm link; mkdir -p new/x; touch new/x/y; git add -A; git commit -qm job; git gc -q --prune=now; rm -r moved";
    let ran = work(&world, script).ok();
    assert!(ran.stderr.ends_with("`corral undo` takes it back\n") && ran.stderr.lines().count() == 1, "{ran:?}");
    let after = snapshot(&world);

    let shown = world.corral(&["undo"]).run().fails("add --yes");
    assert!(shown.stdout.contains("restore  .env") && shown.stdout.contains("remove   new/x/y"), "{shown:?}");
    assert_eq!(snapshot(&world), after);
    let said = undo(&world, &[]).ok().stdout;
    assert_eq!(snapshot(&world), before);
    assert!(undo(&world, &[]).ok().stdout.starts_with("Nothing"));

    undo(&world, &[said.split_whitespace().last().unwrap()]).ok();
    assert_eq!(snapshot(&world), after);
    undo(&world, &[]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn an_agents_changes_are_listed_by_call_and_taken_back_from_any_call_on() {
    let world = repository("");
    let model = world.model(json!([
        call("write", "Write", json!({"file_path": world.workspace.join("new"), "content": "written\n"})),
        bash("second", "echo two >> file; echo more >> new"),
        bash("look", "cat file"),
        bash("status", "git status"),
        bash("third", "echo three >> file; rm new"),
    ]));
    world.prompt("workstation", &model);
    let changes = world.corral(&["changes", "--json"]).run().ok().json_lines();
    let line = |change: &serde_json::Value| {
        let [call, kind, path] = ["call", "change", "path"].map(|field| change[field].as_str().unwrap());
        format!("{call} {kind} {}", path.rsplit('/').next().unwrap())
    };
    let listed = [
        "write created new",
        "second modified file",
        "second modified new",
        "third modified file",
        "third deleted new",
    ];
    assert_eq!(changes.iter().map(line).collect::<Vec<_>>(), listed);
    assert!(changes[1]["diff"].as_str().unwrap().ends_with(" one\n+two\n"), "{}", changes[1]);
    let shown = world.corral(&["changes"]).run().ok().stdout;
    assert!(shown.contains("Call third  Bash") && shown.contains("+three") && shown.contains("-more"), "{shown}");

    undo(&world, &["--call", "other"]).fails("no such call");
    undo(&world, &["--call", "look"]).ok();
    assert_eq!(world.host("cat file new").stdout, "one\ntwo\nwritten\nmore\n");
    undo(&world, &[]).ok();
    assert_eq!(world.host("git status -s").stdout, "");
}

#[test]
fn what_the_user_has_changed_since_is_left_and_named() {
    let world = repository("echo a > a; echo b > b; echo c > c");
    let mut shell = Shell::open(&world, "workstation");
    assert!(shell.succeeds("echo job | tee a b c > file; mkdir d; touch d/job; git commit -qam job"));
    undo(&world, &[]).fails("still running");
    eventually("the result is noted", || {
        world
            .host("grep -c After ~/.local/state/corral/undo/*/journal")
            .stdout
            .trim()
            .parse::<u32>()
            .is_ok_and(|count| count > 8)
    });
    std::thread::sleep(std::time::Duration::from_millis(500));
    world.write("a", "during");
    shell.close();
    world.host("echo after > b; rm c; touch d/mine; git commit -qam mine").ok();
    let ran = undo(&world, &[]);
    assert!(
        ran.status == 1 && ["a", "b", "c", ".git"].iter().all(|name| ran.stdout.contains(&format!("since) {name}\n"))),
        "{ran:?}"
    );
    assert_eq!(
        world.host("cat a b file; ls . d | xargs; git log --format=%s | xargs; git fsck --no-dangling").ok().stdout,
        "duringafter\none\n.: a b d file d: mine\nmine job first\n"
    );
}

#[test]
fn a_deleted_file_comes_back_with_what_its_writer_has_added() {
    let world = repository("");
    let corral = world.program("corral").display().to_string();
    world.host(&format!("exec 4>>file; {corral} run -- rm file 4>&-; echo more >&4")).ok();
    undo(&world, &[]).ok();
    assert_eq!(world.read("file").unwrap(), "one\nmore\n");
}

#[test]
fn a_refreshed_index_or_a_new_setting_keeps_no_commit_or_branch_away() {
    let world = repository("");
    work(&world, "echo two >> file; git commit -qam job").ok();
    let said = undo(&world, &[]).ok().stdout;
    world.host("git status").ok();
    undo(&world, &[said.split_whitespace().last().unwrap()]).ok();
    assert_eq!(world.host("git log -1 --format=%s").stdout, "job\n");

    for (branch, status) in [("git branch x", 0), ("git branch -q --track x main", 1)] {
        world.host(branch).ok();
        work(&world, "git branch -qD x").ok();
        world.host("git config user.name $RANDOM").ok();
        assert_eq!(undo(&world, &[]).status, status, "{branch}");
        world.host("git branch -D x").ok();
    }
}

#[test]
fn a_repository_stays_whole_where_later_work_needs_the_jobs() {
    let cases = [
        ("git clone -q . c", "git -C c tag -am mine v1", "git -C c log --format=%s v1"),
        ("git clone -q . c", "git -C c worktree add -q ../mine -b mine", "git -C mine log --format=%s"),
        ("git branch topic", "git switch -q topic", "git log --format=%s"),
        ("git branch topic", "git worktree add -q ../mine topic", "git -C ../mine log --format=%s"),
    ];
    for (job, later, log) in cases {
        let world = repository("");
        work(&world, job).ok();
        world.host(later).ok();
        let ran = undo(&world, &[]);
        assert!(ran.status == 1 && ran.stdout.contains("its branches or its index have changed"), "{later}: {ran:?}");
        assert_eq!(world.host(log).ok().stdout, "first\n", "{later}");
    }
}

#[test]
fn a_moved_file_that_the_user_has_edited_stays_where_it_is() {
    let world = repository("");
    work(&world, "mv file moved").ok();
    world.host("echo mine >> moved").ok();
    let ran = undo(&world, &[]);
    assert!(ran.status == 1 && ran.stdout.contains("changed since) moved"), "{ran:?}");
    assert_eq!(world.host("ls; cat moved").stdout, "moved\none\nmine\n");
}

#[test]
fn a_directory_with_tracked_files_is_no_build_output() {
    let world = repository("mkdir -p src/build; echo old > src/build/a.rs");
    world.host("head -c 2M /dev/urandom > src/build/data").ok();
    let script = "echo new > src/build/a.rs; mkdir build; touch build/a.o; rm src/build/data";
    world.confined(&extended(&world, "limits.undo_size = '1M'"), script).fails(DENIED);
    let shown = world.corral(&["changes"]).run().ok().stdout;
    assert!(shown.contains("-old\n+new\n") && shown.contains("1 path in build"), "{shown}");
}

#[test]
fn a_refreshed_index_is_no_change_and_earlier_sessions_can_follow() {
    let world = repository("");
    let before = snapshot(&world);
    work(&world, "echo two > file; git commit -qam second").ok();
    let first = world.events("session_start")[0]["session"].as_str().unwrap().to_owned();
    work(&world, "echo three > file; git commit -qam third").ok();
    assert_eq!(work(&world, "touch /tmp/a; git status -s").ok().stderr, "");
    world.host("git update-index --force-write-index --index-version 4").ok();
    undo(&world, &[]).ok();
    world.host("git status").ok();
    undo(&world, &[&first]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_restored_source_is_newer_than_what_was_built_from_the_jobs_version() {
    let world = World::new();
    world.host("echo old > source; touch -d '1 hour ago' source").ok();
    work(&world, "echo job > source").ok();
    world.host("cp source built").ok();
    undo(&world, &[]).ok();
    world.host("test source -nt built").ok();
}

#[test]
fn no_planted_link_is_followed() {
    let world = repository("mkdir dir ../elsewhere; echo a > dir/a; echo mine > ../elsewhere/a");
    work(&world, "rm dir/a").ok();
    let first = world.events("session_start")[0]["session"].as_str().unwrap().to_owned();
    world.host("rm ../elsewhere/a").ok();
    work(&world, "rmdir dir; ln -s ~/elsewhere dir").ok();
    assert_eq!(undo(&world, &[&first]).status, 1);
    assert_eq!(world.read("../elsewhere/a"), None);
}

#[test]
fn a_job_cannot_spoil_an_old_version() {
    let world = repository("for f in a b c d; do echo $f > $f; done");
    let before = snapshot(&world);
    let script = "ln a twin; rm a; echo x > twin; exec 3< b; rm b; { echo x > /dev/fd/3; } 2>/dev/null || true
        ln d other; echo x > other; rm other; cp -p c ~/model; echo x > c; touch -r ~/model c; test ! -e ~/.local/state/corral";
    work(&world, script).ok();
    undo(&world, &[]).ok();
    assert_eq!(snapshot(&world), before);
    assert_eq!(world.host("stat -c %a ~/.local/state/corral/undo").stdout, "700\n");
}

#[test]
fn a_file_that_stays_open_is_taken_back_too() {
    let world = repository("");
    work(
        &world,
        "exec 3>> file 4> new; echo a >&3; sleep 0.3; mv new moved; echo b | tee /dev/fd/4 >&3; sleep 0.3; echo c >&4",
    )
    .ok();
    undo(&world, &[]).ok();
    assert_eq!(world.host("git status -s").stdout, "");
}

#[test]
fn an_interrupted_undo_is_finished_by_running_it_again() {
    let world = World::new();
    world.host("mkdir d; for n in {1..600}; do echo $n > d/$n; done").ok();
    let before = snapshot(&world);
    work(&world, "for n in {1..600}; do echo job >> d/$n; done; mv d e; mkdir d").ok();
    let running = world.corral(&["undo", "--yes"]).background();
    eventually("it has begun", || world.read("d/600").is_some_and(|text| text == "600\n"));
    drop(running);
    undo(&world, &[]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn build_output_gives_way_and_a_change_that_cannot_be_kept_is_refused() {
    let world = World::new();
    world.host("mkdir target; for f in target/a target/b one two three; do head -c 400K /dev/urandom > $f; done").ok();
    let policy = extended(&world, "limits.undo_size = '1M'");
    let ran = world.confined(&policy, "rm target/a target/b one two; rm three").fails(DENIED);
    assert!(ran.stderr.contains("three: Its old state cannot be kept"), "{ran:?}");
    let lost = world.corral(&["changes", "--json"]).run().ok().json_lines();
    assert_eq!(lost.iter().map(|change| &change["kept"]).collect::<Vec<_>>(), [false, false, true, true]);
    let ran = undo(&world, &[]);
    assert!(ran.status == 1 && ran.stdout.contains("not kept) 2 paths in target"), "{ran:?}");
    assert_eq!(world.host("ls . target | xargs").stdout, ".: one target three two target:\n");
}

#[test]
fn the_store_is_bounded_in_size_and_age_and_spares_a_running_session() {
    let world = World::new();
    world.host("for n in 1 2 3 4; do head -c 400K /dev/urandom > $n; done").ok();
    let policy = extended(&world, "limits.undo_size = '1M'");
    let stores = || world.host("ls ~/.local/state/corral/undo | wc -l").stdout;
    let mut running = Shell::open(&world, &policy);
    assert!(running.succeeds("rm 1"));
    for name in ["2", "3", "4"] {
        world.confined(&policy, &format!("rm {name}")).ok();
    }
    assert_eq!(stores(), "2\n");
    running.close();
    world.host(r#"sed -i 's/"started":"[0-9]*/"started":"2020/' ~/.local/state/corral/undo/*/about.json"#).ok();
    world.confined(&policy, "touch 5").ok();
    assert_eq!(stores(), "1\n");
}

#[test]
fn a_full_disk_loses_no_file() {
    let world = World::new();
    world.admin(&format!("mkdir -p {0}/.local/state/corral/undo; mount -n -t tmpfs -o size=256k,mode=700 undo {0}/.local/state/corral/undo", world.home.display()));
    world.host("head -c 1M /dev/urandom > large; cp large ~/copy; echo small > small").ok();
    work(&world, "echo job > small; echo job > large").fails("No space left");
    world.host("cmp large ~/copy").ok();
    undo(&world, &[]).ok();
    assert_eq!(world.read("small").unwrap(), "small\n");
}

#[test]
fn nothing_is_made_or_moved_without_room_for_its_record() {
    let world =
        repository("mkdir -p build/x taken/by; for n in $(seq 60); do mkdir d$n; touch d$n/f; ln -s d$n l$n; done");
    let store = world.home.join(".local/state/corral/undo").display().to_string();
    world.admin(&format!("mkdir -p {store}; mount -n -t tmpfs -o size=16k,mode=700 undo {store}"));
    let before = snapshot(&world);
    let changes = "set +e; mv -T d1 taken; for n in $(seq 60); do touch new$n; mv d$n moved$n; rm l$n; done";
    let ran = work(&world, &format!("{changes}; rm -r build")).ok();
    assert!(ran.stderr.contains("No space left") && world.read("moved1/f").is_some(), "{ran:?}");
    world.host("test -e d60/f -a -L l60 -a ! -e new60 -a ! -e build && mkdir -p build/x").ok();
    world.admin(&format!("mount -n -o remount,size=1m {store}"));
    undo(&world, &[]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn ci_keeps_nothing_and_names_stay_text() {
    let world = repository("");
    assert_eq!(world.confined("ci", "echo two > file; git commit -qam second").ok().stderr, "");
    world.corral(&["changes"]).run().fails("no session");
    work(&world, r"printf '\033[2J' > $'a\033[1m\xff'").ok();
    for command in [&["changes"][..], &["changes", "--json"], &["undo", "--yes"]] {
        assert!(!world.corral(command).run().ok().stdout.contains('\x1b'));
    }
    assert_eq!(world.host("ls").stdout, "file\n");
}

#[test]
fn a_write_to_a_file_with_several_names_is_taken_back_under_all_of_them() {
    let world = repository("");
    world.host("ln file second; ln file ~/outside; echo old > other; ln other twin").ok();
    let all = || world.host("cat file second ~/outside; stat -c %h file").ok().stdout;
    work(&world, "echo two >> file; sleep 0.2; echo three >> second").ok();
    let said = undo(&world, &[]).ok().stdout;
    assert_eq!(all(), "one\none\none\n3\n");
    undo(&world, &[said.split_whitespace().last().unwrap()]).ok();
    assert_eq!(all(), "one\ntwo\nthree\n".repeat(3) + "3\n");

    work(&world, "echo job > other; rm other").ok();
    let ran = undo(&world, &[]);
    assert!(ran.status == 1 && ran.stdout.contains("other hard links keep the job's version) other"), "{ran:?}");
    assert_eq!(world.read("other").unwrap(), "old\n");
}

#[test]
fn what_was_made_moved_and_removed_is_not_listed() {
    let world = repository("mkdir d; touch d/f");
    work(&world, "mkdir t; echo x > t/f; mv t u; rm -r u; mv d e; rm e/f").ok();
    let said = undo(&world, &[]).ok().stdout;
    assert_eq!(
        said.lines().filter(|line| line.starts_with("  ")).collect::<Vec<_>>(),
        ["  move     e back to d", "  restore  d/f"]
    );
}

#[test]
fn a_file_that_the_job_may_not_open_is_no_denial() {
    let world = repository("");
    world.host("chmod 0 file").ok();
    work(&world, "touch -d 2001-01-01 file; ! echo x > file").ok();
    assert!(world.events("file").is_empty());
}

#[test]
fn reversing_an_undo_gives_each_name_the_jobs_mode() {
    let world = repository("");
    work(&world, "ln file link; chmod 600 file").ok();
    let said = undo(&world, &[]).ok().stdout;
    undo(&world, &[said.split_whitespace().last().unwrap()]).ok();
    assert_eq!(world.host("stat -c %a file link").stdout, "600\n600\n");
}

#[test]
fn a_file_in_a_directory_that_the_job_closed_goes_back_once_that_is_open() {
    let world = repository("mkdir d; echo old > d/f");
    let before = snapshot(&world);
    work(&world, "sed -i s/old/job/ d/f; chmod 644 d").ok();
    assert!(undo(&world, &[]).stdout.contains("its directory is closed"));
    undo(&world, &[]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_name_that_was_removed_after_a_write_through_another_gets_the_old_version_too() {
    for job in ["echo job >> file; rm link", "echo job >> file; sed -i s/one/1/ link"] {
        let world = repository("ln file link");
        work(&world, job).ok();
        undo(&world, &[]).ok();
        assert_eq!(world.host("cat file link; stat -c %h file").stdout, "one\none\n2\n", "{job}");
    }
}
