//! A session that a daemon hosts, from the user's shell.

use super::{Caller, Desktop};
use crate::terminal::{Screen, suspend_and_resume};
use crate::world::Run;

#[test]
fn job_control_works_as_it_does_embedded() {
    let desktop = Desktop::new();
    let screen = Screen::new(&desktop.world);
    screen.enter(&format!("export XDG_RUNTIME_DIR={}", desktop.runtime_dir.display()));
    suspend_and_resume(&screen);
    assert_eq!(desktop.json(&["ps", "--all"]).len(), 3);
}

#[test]
fn the_doctor_says_whether_the_daemon_answers() {
    let mut desktop = Desktop::new();
    let check =
        |desktop: &Desktop| desktop.json(&["doctor"]).into_iter().find(|line| line["check"] == "daemon").unwrap();
    assert!(check(&desktop)["detail"].as_str().unwrap().contains("your own daemon answers"));
    desktop.daemon = None;
    assert_eq!(check(&desktop)["status"], "warning");
}

#[test]
fn output_is_filtered_as_it_is_embedded() {
    let desktop = Desktop::new();
    desktop.world.write("loud", "a\x1b]52;c;eA==\x07\x1b[1mb");
    // With no input of its own, `script` types an end of input. Here that is always typed ahead.
    let await_input = "python3 -c 'import select; select.select([0], [], [])'";
    let line = format!("{await_input}; timeout --foreground 60 corral run cat - loud");
    let ran = desktop.command("script").args(["-qec", &line, "/dev/null"]).run().ok();
    assert!(ran.stdout.ends_with("a\x1b[1mb") && !ran.stdout.contains('^'), "{ran:?}");
    assert_eq!(desktop.json(&["ps", "--all"]).len(), 1);
}

#[test]
fn the_caller_restores_the_terminal_when_its_supervisor_is_killed() {
    let desktop = Desktop::new();
    let screen = Screen::new(&desktop.world);
    screen.enter(&format!("export XDG_RUNTIME_DIR={}", desktop.runtime_dir.display()));
    screen.enter(
        "stty -g > before; corral run -- sh -c 'echo runs$?; exec sleep 600'; stty -g | cmp - before; echo same$?",
    );
    screen.shows("runs0");
    desktop.world.host(&format!("kill -KILL {}", desktop.json(&["ps"])[0]["pid"])).ok();
    screen.shows("same0");
}
