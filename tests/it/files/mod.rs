//! Files: ordinary work succeeds under the shipped policy, and what is denied or protected holds.

mod agent;
mod denials;
mod history;
mod overlay;
mod overlay_git;
mod pointers;
mod protected;
mod settings;
mod work;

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

/// Asserts that each command fails in one sandbox, in which other commands work.
#[track_caller]
fn all_refused(world: &World, policy: &str, commands: &[&str]) {
    let script = r#"for command; do if bash -ec "$command" >/dev/null 2>&1; then echo "$command"; fi; done; echo end"#;
    let ran = world.corral(&["run", "--policy", policy, "--", "bash", "-c", script, "bash"]).args(commands).run();
    assert_eq!(ran.ok().stdout, "end\n", "these succeeded");
}

/// A sandbox that stays open while the test acts on the host.
struct Shell(Background);

impl Shell {
    fn open(world: &World, policy: &str) -> Self {
        let script = r#"while read -r line; do bash -ec "$line" &>/dev/null </dev/null; echo $?; done"#;
        let mut shell = Self(world.corral(&["run", "--policy", policy, "--", "bash", "-c", script]).background());
        assert!(shell.succeeds("true"));
        shell
    }

    fn succeeds(&mut self, line: &str) -> bool {
        self.0.send(line);
        self.0.line().parse::<u8>().unwrap() == 0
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
