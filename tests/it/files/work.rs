//! Ordinary work, under the shipped `workstation` policy with no extra grants.

use super::{extended, repository, work};
use crate::world::{Run, World};

#[test]
fn git_commits_as_the_user_and_stashes_and_branches() {
    let world = repository("");
    let script = "echo two > file; git commit -qam second; echo three > file; git stash -q; git switch -qc topic
        git stash pop -q; git add -A; git commit -qm third; git rebase -q main; git gc -q; git status --porcelain";
    let ran = work(&world, script).ok();
    assert_eq!((&*ran.stdout, &*ran.warnings()), ("", ""));
    assert_eq!(world.host("git log --format=%an -3; git status --porcelain").stdout, "Zoë Tester\n".repeat(3));
}

#[test]
fn an_identity_from_a_conditional_include_is_used_and_credentials_stay_out() {
    let world = repository("");
    world.write("../.gitconfig-work", "\u{feff}[user]\r\nemail = work@example.test\r\n[github]\r\ntoken = s3cret\r\n");
    world.host("git config --global 'includeIf.gitdir:~/work/.path' .gitconfig-work").ok();
    let listed = work(&world, "git config user.email; git config --list; git config --global a.b c").ok().stdout;
    assert!(listed.starts_with("work@example.test\n") && !listed.contains("s3cret"), "{listed}");
    assert!(!world.read("../.gitconfig").unwrap().contains("[a]"));
}

#[test]
fn git_commits_from_a_linked_worktree_without_seeing_the_main_one() {
    let world = repository("");
    world.host("git worktree add -q ../linked; git worktree add -q ../third").ok();
    let script =
        "echo two > file; git commit -qam linked; git worktree prune 2>/dev/null; git gc -q; test ! -e ../work/file
        for f in ../work/.git/hooks/pre-commit ../work/.git/worktrees/linked/commondir .git; do
            { echo x >> $f; } 2>&1 | grep -q 'Permission denied' || echo $f
        done";
    let mut command = world.command_in(&world.home.join("linked"), world.program("corral"));
    assert_eq!(command.args(["run", "--", "bash", "-ec", script]).run().ok().stdout, "");
    assert_eq!(world.host("git log --format=%s -1 linked; git -C ../third status --porcelain").ok().stdout, "linked\n");
}

#[test]
fn a_job_makes_and_removes_worktrees_of_its_own() {
    let world = repository("echo .trees > .gitignore");
    let script = "git worktree add -q .trees/a; git -C .trees/a commit -q --allow-empty -m a
        git worktree add -q .trees/b; git worktree remove .trees/b";
    assert_eq!(work(&world, script).ok().warnings(), "");
    assert_eq!(work(&world, "git -C .trees/a commit -q --allow-empty -m again").ok().warnings(), "");
    assert_eq!(world.host("git -C .trees/a log --format=%s -2").ok().stdout, "again\na\n");
}

#[test]
fn submodules_are_added_updated_and_committed_in() {
    let world =
        repository("echo upstream > .gitignore; git init -q upstream; git -C upstream commit -q --allow-empty -m u");
    let add = "git -c protocol.file.allow=always submodule -q add \"$PWD/upstream\" libs/sub; git commit -qm sub";
    assert_eq!(work(&world, add).ok().warnings(), "");
    assert_eq!(world.host("git config submodule.libs/sub.active").ok().stdout, "true\n");
    let script =
        "git submodule -q update --init; git -C libs/sub commit -q --allow-empty -m inner; git commit -qam bump";
    assert_eq!(work(&world, script).ok().warnings(), "");
    let mut inside = world.command_in(&world.workspace.join("libs/sub"), world.program("corral"));
    inside.args(["run", "--", "git", "commit", "--allow-empty", "-m", "from inside"]).run().ok();
    assert_eq!(world.host("git -C libs/sub log --format=%s -2").ok().stdout, "from inside\ninner\n");
}

#[test]
fn cargo_from_the_real_home_builds_and_tests_without_its_credentials() {
    let world = World::with_rust();
    world.host("test -e ../.cargo || mkdir ../.cargo").ok();
    world.write("../.cargo/credentials.toml", "[registry]\ntoken = 's3cret'");
    world.write("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'");
    world.write("src/lib.rs", "#[test] fn passes() {}");
    let script = "PATH=~/.cargo/bin:$PATH; cargo test --offline --lib; test ! -e ~/.cargo/credentials.toml";
    assert!(work(&world, script).ok().stdout.contains("1 passed"));
}

#[test]
fn make_gcc_and_mktemp_work() {
    let world = World::new();
    world.write("a.c", "#include <stdio.h>\nint main() { puts(\"built\"); }");
    world.write("Makefile", "all: a\n\t@./a");
    let script =
        "make -s -j2; cp a $(mktemp -d); test -d \"$TMPDIR\"; mktemp -p /var/tmp >/dev/null; cat <(echo piped)";
    assert_eq!(work(&world, script).ok().stdout, "built\npiped\n");
}

#[test]
fn npm_installs_and_runs_a_package_with_a_private_cache() {
    let world = World::new();
    world.write("dep/package.json", r#"{"name":"dep","version":"1.0.0","scripts":{"postinstall":"touch built"}}"#);
    world.write("dep/index.js", "console.log('loaded')");
    world.write("dep/.mcp.json", "{}");
    world.write("package.json", r#"{"scripts":{"test":"node -r dep -e 0"}}"#);
    let ran =
        work(&world, "npm -s pack ./dep; npm -s install --offline ./dep-1.0.0.tgz; npm -s test; test -d ~/.npm").ok();
    assert_eq!((&*ran.stdout, &*ran.warnings()), ("dep-1.0.0.tgz\nloaded\n", ""));
    assert!(world.read("node_modules/dep/built").is_some() && !world.home.join(".npm").exists());
}

#[test]
fn pip_installs_into_a_new_virtual_environment() {
    let world = World::new();
    world.write("w/tiny.py", "print('imported')");
    world.write("w/tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n");
    world.write("w/tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    world.write("w/tiny-1.dist-info/RECORD", "");
    let script = "(cd w; python3 -m zipfile -c ../tiny-1-py3-none-any.whl *); /usr/bin/python3 -m venv .venv
        .venv/bin/pip -q install --no-index tiny-1-py3-none-any.whl; .venv/bin/python -c 'import tiny'";
    assert_eq!(work(&world, script).ok().stdout, "imported\n");
}

#[test]
fn python_multiprocessing_and_a_jobs_own_sockets_work() {
    let world = World::new();
    let program = r#"
import multiprocessing, os, socket
from multiprocessing import shared_memory
if __name__ == "__main__":
    for method in ["fork", "spawn", "forkserver"]:
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(sum(pool.map(abs, [-1, -2])))
    shared_memory.SharedMemory(create=True, size=8).unlink()
    for name in ["own.sock", "/tmp/own.sock", os.path.expanduser("~/own.sock"), "\0own"]:
        server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        server.bind(name), server.listen(), client.connect(name), client.send(b"4")
        print(server.accept()[0].recv(1).decode())
"#;
    world.write("job.py", program);
    assert_eq!(work(&world, "python3 job.py").ok().stdout, "3\n3\n3\n4\n4\n4\n4\n");
}

#[test]
fn toolchains_in_the_home_run_read_only_and_the_rest_of_it_is_out_of_sight() {
    let world = World::new();
    let tools = [".nvm/versions/node/v1/bin/tool", ".pyenv/shims/tool", ".local/bin/tool", "go/bin/tool"];
    for tool in tools {
        world.write(world.home.join(tool), "#!/bin/sh\necho ran");
        world.host(&format!("chmod +x ~/{tool}")).ok();
    }
    world.write("../.npmrc", "registry=https://mirror.test/\n//mirror.test/:_authToken=s3cret\n");
    for name in [".ssh/id_ed25519", ".netrc", ".pypirc"] {
        world.write(world.home.join(name), "s3cret");
    }
    let script =
        format!("for t in {}; do ~/$t; test ! -w ~/$t; done; cat ~/.npmrc; ! grep -rs s3cret ~", tools.join(" "));
    assert_eq!(work(&world, &script).ok().stdout, "ran\n".repeat(4) + "registry=https://mirror.test/\n");
    world.confined(&world.policy(""), "test ! -e ~/.pyenv").ok();
}

#[test]
fn a_home_persists_for_one_policy_and_workspace_unless_it_is_ephemeral() {
    let world = World::new();
    work(&world, "echo kept > ~/note; touch /tmp/note").ok();
    assert_eq!(work(&world, "cat ~/note; test ! -e /tmp/note").ok().stdout, "kept\n");
    assert_eq!(world.read("../note"), None);
    world.confined(&extended(&world, ""), "test ! -e ~/note").ok();
    world
        .host(&format!("mkdir ../other; cd ../other; {} run -- test ! -e ~/note", world.program("corral").display()))
        .ok();
    for _ in 0..2 {
        world.confined("ci", "test ! -e ~/note; touch ~/note").ok();
    }
}

#[test]
fn files_move_into_and_out_of_a_directory_that_holds_a_protected_one() {
    let world = repository("mkdir -p app/web lib; touch app/web/.envrc app/web/a lib/b");
    work(&world, "git mv app/web/a lib/; git mv lib/b app/; ln app/b linked; git commit -qm moved").ok();
}

#[test]
fn a_workspace_may_be_in_tmp_or_be_part_of_a_repository_that_is_granted() {
    let world = repository("mkdir part; touch part/a");
    let corral = world.program("corral").display().to_string();
    world.admin("mount -t tmpfs tmp /tmp");
    let script = format!("mkdir /tmp/w; touch /tmp/other; cd /tmp/w; {corral} run -- sh -c 'ls /tmp > list'; cat list");
    assert_eq!(world.host(&script).ok().stdout, "w\n");

    world.host(&format!("cd part; {corral} run -- touch ../new")).fails("Read-only");
    let policy = extended(&world, "permissions.additional_directories = ['~/work']");
    let job = "echo two > a; git commit -qam part; ! touch ../.git/hooks/pre-commit";
    world.host(&format!("cd part; {corral} run --policy {policy} -- sh -ec '{job}'")).ok();
}

#[test]
fn twenty_overlapping_launches_succeed_and_leave_the_tree_clean() {
    let world = repository("mkdir .claude; echo {} > .claude/settings.json; touch .envrc");
    world.write("../.npmrc", "fund=false");
    let listing = || world.host("find . -path ./.git/objects -prune -o -print | sort; cat .git/config").ok().stdout;
    let before = listing();
    let script = "git status --porcelain; echo up; read -r; git status --porcelain; ! touch .envrc 2>/dev/null";
    let mut jobs: Vec<_> = (0..20).map(|_| world.corral(&["run", "--", "bash", "-ec", script]).background()).collect();
    for job in &mut jobs {
        assert_eq!(job.line(), "up");
    }
    assert_eq!(listing(), before, "no placeholder is made");
    for job in &mut jobs {
        job.send("");
        assert_eq!(job.line(), "");
        assert!(job.child.wait().unwrap().success());
    }
    assert_eq!((listing(), world.host("git status --porcelain --ignored").ok().stdout), (before, String::new()));
    assert_eq!((world.events("session_end").len(), world.events("notice").len()), (20, 0));
}
