//! A pause holds what a signal would continue, and what would start during it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Caller, Desktop, id};
use crate::world::{Run, bash, eventually, is_root};

/// A job that has the kernel send it SIGCONT every `sys.argv[1]` milliseconds, and counts in a file.
const RESTLESS: &str = "import ctypes, signal, sys, time
libc, timer, period = ctypes.CDLL(None), ctypes.c_void_p(), int(sys.argv[1]) * 10**6
assert libc.timer_create(1, (ctypes.c_int * 16)(0, 0, signal.SIGCONT, 0), ctypes.byref(timer)) == 0
assert libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, period, 0, period), None) == 0
with open(\"count\", \"ab\", 0) as count:
    while count.write(b\".\"): time.sleep(0.01)";

/// A control group of the second version, below this process's own, that a world's user may divide.
struct Group(PathBuf);

impl Group {
    fn new(uid: u32) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        if !is_root() {
            return None;
        }
        let own = own.lines().find_map(|line| line.strip_prefix("0::/"))?;
        let parents = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(|mount| Path::new(mount).join(own));
        let parent = parents.into_iter().find(|parent| parent.join("cgroup.controllers").exists())?;
        let group = Self(parent.join(format!("pauses-{}", std::process::id())));
        fs::create_dir(&group.0).ok()?;
        for name in ["", "cgroup.procs"] {
            std::os::unix::fs::chown(group.0.join(name), Some(uid), None).unwrap();
        }
        Some(group)
    }

    fn has_processes(&self) -> bool {
        fs::read_to_string(self.0.join("cgroup.events")).unwrap().contains("populated 1")
    }

    fn has_frozen_part(&self) -> bool {
        let mut grep = Command::new("grep");
        grep.args(["-rqx", "--include=cgroup.events", "frozen 1"]).arg(&self.0).status().unwrap().success()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = Command::new("find").arg(&self.0).args(["-depth", "-type", "d", "-delete"]).status();
    }
}

#[test]
fn the_freezer_holds_a_job_that_continues_itself_and_lets_it_be_killed() {
    let mut desktop = Desktop::new();
    let Some(group) = Group::new(desktop.world.uid) else {
        assert!(std::env::var_os("CORRAL_TEST_EXPECT_ROOT").is_none(), "this test needs root and cgroup v2");
        let skipped = b"skipped, as it needs root and cgroup v2: the_freezer_holds_a_job\n";
        return std::io::Write::write_all(&mut std::io::stderr(), skipped).unwrap();
    };
    fs::write(group.0.join("cgroup.procs"), desktop.daemon.as_ref().unwrap().child.id().to_string()).unwrap();
    let count = || desktop.world.read("count").unwrap_or_default().len();
    let run_and_pause = |session: &str| {
        let before = count();
        eventually("it runs", || count() > before);
        desktop.corral(&["pause", session]).run().ok();
        eventually("it is frozen", || group.has_frozen_part());
        let paused = count();
        std::thread::sleep(Duration::from_millis(700));
        assert_eq!(count(), paused);
    };
    let start = || desktop.detach("workstation", &format!("python3 -c '{RESTLESS}' 20 & wait"));

    let session = start();
    run_and_pause(&session);
    assert_eq!(desktop.json(&["resume", &session])[0]["state"], "running");
    run_and_pause(&session);
    assert_eq!(desktop.json(&["stop", &session])[0]["exit_status"], 143);
    assert!(fs::read_dir(&group.0).unwrap().all(|entry| !entry.unwrap().path().is_dir()));

    let session = start();
    run_and_pause(&session);
    desktop.world.host(&format!("kill -KILL {}", desktop.row(&session)["pid"])).ok();
    desktop.daemon = None;
    eventually("nothing is left", || !group.has_processes());
}

#[test]
fn a_command_that_is_handed_over_during_a_pause_waits_for_its_end() {
    let desktop = Desktop::new();
    let model = desktop.world.model(json!([bash("first", "true"), bash("held", "touch held")]));
    let policy = desktop.world.policy("[permissions]\nallow = ['Bash']\nask = ['Bash(touch *)']");
    let session = desktop.agent(&policy, &model, &[]);
    let question = desktop.question(&Value::Null);
    let supervisor = desktop.json(&["pause", &session]).remove(0)["pid"].clone();
    desktop.corral(&["approve", id(&question)]).run().ok();
    let wake = "wake() { for pid in $(cat /proc/$1/task/*/children); do kill -CONT $pid; wake $pid; done; }";
    desktop.world.host(&format!("set +e; {wake}; while ((SECONDS < 4)); do wake {supervisor}; sleep 0.05; done")).ok();
    assert_eq!(desktop.world.read("held"), None);
    desktop.corral(&["resume", &session]).run().ok();
    desktop.until(&session, "state", "ended");
    assert!(desktop.world.read("held").is_some());
}
