//! Files: ordinary work succeeds under the shipped policy, and what is denied or protected holds.

mod agent;
mod approvals;
mod checkouts;
mod denials;
mod git;
mod hidden;
mod overlay;
mod overlay_git;
mod pointers;
mod protected;
mod records;
mod semantics;
mod settings;
mod undo;
mod without_broker;
mod work;
mod writers;

use crate::world::{Background, Ran, Run, World};

/// A world whose user has a git identity, and whose workspace is a repository with what `script` makes committed.
fn repository(script: &str) -> World {
    let world = World::new();
    world.write("../.gitconfig", "[user]\nname = Zoë Tester\nemail = zoe@example.test\n[init]\ndefaultBranch = main\n");
    world.host(&format!("git init -q; echo one > file\n{script}\ngit add -A; git commit -qm first")).ok();
    world
}

fn work(world: &World, script: &str) -> Ran {
    world.confined("workstation", script)
}

/// The shipped policy, with more.
fn extended(world: &World, more: &str) -> String {
    world.policy(&format!("extends = 'workstation'\n{more}"))
}

/// How the kernel refuses a path that the sandbox leaves out.
const ABSENT: &str = "No such file or directory";
/// How it refuses to read a hidden path, and how the file broker refuses a change.
const DENIED: &str = "Permission denied";
/// How it refuses to change a read-only path.
const READ_ONLY: &str = "Read-only file system";
/// How it refuses to move or remove a mount point.
const MOUNTED: &str = "Device or resource busy";

/// Asserts that each command fails with `error` under the policy, and that it works outside the sandbox. This is for the
/// rules that no policy lifts.
#[track_caller]
fn all_refused(world: &World, policy: &str, error: &str, commands: &[&str]) {
    all_work(world, &[], commands);
    all_fail_inside(world, policy, error, commands);
}

/// Asserts that each command works under the policy `without`, and fails with `error` under `with`.
#[track_caller]
fn all_refused_only(world: &World, with: &str, without: &str, error: &str, commands: &[&str]) {
    all_work(world, &[world.program("corral").to_str().unwrap(), "run", "--policy", without, "--"], commands);
    all_fail_inside(world, with, error, commands);
}

/// Each command gets a copy of the scratch home, so that the test goes on with the files as they were.
#[track_caller]
fn all_work(world: &World, runner: &[&str], commands: &[&str]) {
    for command in commands {
        let script = r#"cd /; mv ~ "$KEPT"; trap 'cd /; rm -rf ~; mv "$KEPT" ~' EXIT
            cp -a "$KEPT" ~; cd ~/work; "$@" bash -ec "$0""#;
        let mut shell = world.command("/bin/bash");
        let ran = shell.env("KEPT", world.root.join("kept-home")).args(["-ec", script, command]).args(runner).run();
        assert_eq!(ran.status, 0, "`{command}` fails without the rule too: {}", ran.stderr);
    }
}

/// Asserts that each command fails with `error`, all in one sandbox.
#[track_caller]
fn all_fail_inside(world: &World, policy: &str, error: &str, commands: &[&str]) {
    let mut shell = Shell::open(world, policy);
    for command in commands {
        shell.fails(command, error);
    }
    shell.close();
}

/// A sandbox that stays open while the test acts on the host.
struct Shell(Background);

impl Shell {
    fn open(world: &World, policy: &str) -> Self {
        let script = r#"while read -r line; do
            errors=$(bash -ec "$line" 2>&1 >/dev/null </dev/null); echo "$? ${errors//$'\n'/ }"
        done"#;
        let mut shell = Self(world.corral(&["run", "--policy", policy, "--", "bash", "-c", script]).background());
        assert!(shell.succeeds("true"));
        shell
    }

    /// Runs one line. Its standard output is not kept.
    fn run(&mut self, line: &str) -> Ran {
        self.0.send(line);
        let reply = self.0.line();
        let (status, stderr) = reply.split_once(' ').unwrap_or((&reply, ""));
        Ran { status: status.parse().unwrap(), stdout: String::new(), stderr: stderr.to_owned() }
    }

    fn succeeds(&mut self, line: &str) -> bool {
        self.run(line).status == 0
    }

    #[track_caller]
    fn fails(&mut self, line: &str, error: &str) {
        let ran = self.run(line);
        assert!(ran.status != 0 && ran.stderr.contains(error), "`{line}` should fail with {error:?}: {ran:?}");
    }

    fn close(mut self) {
        drop(self.0.child.stdin.take());
        assert!(self.0.child.wait().unwrap().success());
    }
}

/// The messages of one kind of notice in the audit log.
fn notices(world: &World, kind: &str) -> Vec<String> {
    let notices = world.events("notice").into_iter().filter(|notice| notice["kind"] == kind);
    notices.map(|notice| notice["message"].as_str().unwrap().to_owned()).collect()
}

/// The paths, below the workspace, of the refused changes in the audit log.
fn refused(world: &World) -> Vec<String> {
    let denials = world.events("file").into_iter().filter(|record| record["decision"] == "deny");
    let start = format!("{}/", world.workspace.display());
    denials.map(|record| record["path"].as_str().unwrap().replace(&start, "")).collect()
}

/// Every path in the workspace with its kind, mode and content, and git's references and index.
fn snapshot(world: &World) -> String {
    let script = r#"find . -name .git -prune -o -printf '%p %y %m %l\n' | sort
        find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r cksum
        [ ! -d .git ] || { git for-each-ref; git symbolic-ref HEAD; git ls-files -sv; git fsck --no-dangling; }"#;
    world.host(script).ok().stdout
}

/// Runs Corral under a filter that has the one listener which a process may have, as some containers do.
fn contained(world: &World, arguments: &[&str]) -> Ran {
    let mut command = world.command("/usr/bin/python3");
    command.arg(world.project("tests/support/with_listener.py")).arg(world.program("corral")).args(arguments).run()
}

/// Runs a script where no broker can run.
fn unbrokered(world: &World, policy: &str, script: &str) -> Ran {
    contained(world, &["run", "--policy", policy, "--", "bash", "-ec", script])
}
