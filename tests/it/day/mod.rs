//! A developer's day: grants, hints, servers, shells, installs, caches and debuggers.

mod caches;
mod debuggers;
mod grants;
mod hints;
mod servers;
mod shell;
mod starting;

use crate::setup::after;
use crate::world::{Background, Run, World};

/// A job that runs each line that it is sent, and prints that line's output on one.
struct Job(Background);

impl Job {
    /// It starts after the shell line `line`.
    fn start(world: &World, line: &str) -> Self {
        let script = "while read -r line; do eval \"$line\" > /tmp/out 2>&1; echo $(cat /tmp/out); done";
        let mut command = after(world, line);
        let mut job = Self(command.arg(world.program("corral")).args(["run", "--", "bash", "-c", script]).background());
        assert_eq!(job.run("echo ready"), "ready");
        job
    }

    fn run(&mut self, line: &str) -> String {
        self.0.send(line);
        self.0.line()
    }

    fn end(mut self) {
        drop(self.0.child.stdin.take());
        assert!(self.0.child.wait().unwrap().success());
    }
}

fn allow(world: &World, words: &str) -> crate::world::Ran {
    world.host(&format!("{} allow {words}", world.program("corral").display()))
}
