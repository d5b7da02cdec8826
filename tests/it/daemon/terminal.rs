//! A session that a daemon hosts, from the user's shell.

use super::{Caller, Desktop};
use crate::terminal::{Screen, suspend_and_resume};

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
