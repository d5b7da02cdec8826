//! Signals, streams, and what is left when a session ends.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::world::{Background, Run, World, bash, eventually};

/// Starts a script that prints `ready`, and waits for that.
fn start(world: &World, script: &str) -> Background {
    let mut job = world.corral(&["run", "--", "bash", "-c", script]).background();
    assert_eq!(job.line(), "ready");
    job
}

fn signal(job: &Background, signal: Signal) {
    kill(Pid::from_raw(job.child.id() as i32), signal).unwrap();
}

/// The process and all that descend from it.
fn family(pid: u32) -> Vec<u32> {
    let children = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let children = children.filter(|child| state(*child).is_some_and(|(_, parent)| parent == pid));
    children.flat_map(family).chain([pid]).collect()
}

/// A process's state and parent.
fn state(pid: u32) -> Option<(char, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}

fn is_alive(pid: &u32) -> bool {
    state(*pid).is_some_and(|(state, _)| state != 'Z')
}

#[test]
fn nothing_is_left_however_the_launcher_ends() {
    let world = World::new();
    world.host("git init -q; mkdir ~/tmp").ok();
    // The private home, the log and the scan of the system's links are kept on purpose, the last from the second launch on.
    for _ in 0..2 {
        world.confined("workstation", "true").ok();
    }
    let traces =
        || world.host("cat /proc/self/mounts; find ~ /run -name audit -prune -o ! -type s -print | sort").ok().stdout;
    let before = traces();
    let script =
        "mktemp; trap '' HUP; (setsid sh -c 'trap \"\" TERM; exec sleep 600' &); sleep 600 & echo ready; read -r _";
    for (ending, status) in [(None, Some(0)), (Some(Signal::SIGTERM), Some(143)), (Some(Signal::SIGKILL), None)] {
        let mut command = world.corral(&["run", "--", "bash", "-c", script]);
        let mut job = command.env("TMPDIR", world.home.join("tmp")).background();
        assert!(job.line().starts_with("/tmp/") && job.line() == "ready");
        let processes = family(job.child.id());
        assert!(processes.len() >= 6, "{processes:?}");
        match ending {
            Some(ending) => signal(&job, ending),
            None => job.send(""),
        }
        // Waiting would close its input.
        let _input = job.child.stdin.take();
        assert_eq!(job.child.wait().unwrap().code(), status);
        assert!(status.is_none() || !processes.iter().any(is_alive), "{ending:?}");
        eventually("every process has gone", || !processes.iter().any(is_alive));
        assert_eq!(traces(), before, "{ending:?}");
    }
    // The next session removes the socket of one that was killed.
    world.confined("workstation", "true").ok();
    assert_eq!(world.host("find ~ -type s").stdout, "");
}

#[test]
fn the_session_fails_with_either_of_the_processes_that_hold_its_sandbox() {
    let world = World::new();
    for from_the_top in [1, 2] {
        let mut job = start(&world, "echo ready; exec sleep 600");
        let processes = family(job.child.id());
        kill(Pid::from_raw(processes[processes.len() - 1 - from_the_top] as i32), Signal::SIGKILL).unwrap();
        assert_eq!(job.child.wait().unwrap().code(), Some(125));
        assert!(world.events("session_end").pop().unwrap()["reason"].as_str().unwrap().contains("was killed"));
        eventually("every process has gone", || !processes.iter().any(is_alive));
    }
}

#[test]
fn an_agents_session_fails_with_any_of_its_sandboxes() {
    // The commands' sandbox is the first that is made, and the CLI's the second.
    for (sandbox, is_init) in [(0, false), (0, true), (1, false), (1, true)] {
        let world = World::new();
        let model = world.model(json!([bash("first", "touch up; sleep 600"), bash("second", "touch x")]));
        let policy = world.policy("permissions.allow = ['Bash']");
        let mut agent = world.claude(&policy, &model, &["-p", "MAIN"]).background();
        drop(agent.child.stdin.take());
        eventually("the first call runs", || world.read("up").is_some());
        let children = |pid: u32| -> Vec<u32> {
            let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
            list.split_whitespace().map(|child| child.parse().unwrap()).collect()
        };
        let keeper = children(agent.child.id())[sandbox];
        let victim = if is_init { children(keeper)[0] } else { keeper };
        kill(Pid::from_raw(victim as i32), Signal::SIGKILL).unwrap();

        assert_eq!(agent.child.wait().unwrap().code(), Some(125));
        assert!(world.events("session_end")[0]["reason"].as_str().unwrap().contains("was killed"));
        let allowed = world.events("decision").into_iter().filter(|record| record["decision"] == "allow");
        assert_eq!(allowed.map(|record| record["tool_use_id"].clone()).collect::<Vec<_>>(), ["first"]);
    }
}

#[test]
fn signals_reach_the_job_which_chooses_its_status() {
    let world = World::new();
    let script = "for s in INT QUIT USR1 USR2; do trap \"echo SIG$s\" $s; done; trap 'exit 3' TERM
        echo ready; while :; do read -rt 0.1 _; done";
    let mut job = start(&world, script);
    for sent in [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGUSR2] {
        signal(&job, sent);
        assert_eq!(job.line(), sent.as_str());
    }
    signal(&job, Signal::SIGTERM);
    assert_eq!(job.child.wait().unwrap().code(), Some(3));
}

#[test]
fn a_job_that_ignores_sigterm_is_killed() {
    let world = World::new();
    let mut job = start(&world, "trap '' TERM; echo ready; sleep 600");
    signal(&job, Signal::SIGTERM);
    assert_eq!(job.child.wait().unwrap().code(), Some(137));
}

#[test]
fn a_job_cannot_end_or_stall_its_supervision() {
    let script =
        "for s in STOP TERM SEGV SEGV KILL; do kill -$s 1; done; cat /proc/1/environ || ls /proc/1/fd || exit 9";
    let world = World::new();
    assert_eq!(world.confined("workstation", script).status, 9);
}

#[test]
fn a_job_has_its_three_streams_and_no_other_descriptor() {
    let world = World::new();
    let script = "printf 'a\\0\\377' | $0 run -- sh -c 'od -An -tx1; echo warned >&2; ls /proc/$$/fd' 7< ~ 2> errors
        set +e; $0 run -- yes | head -1; echo ${PIPESTATUS[0]}; $0 run -- ./errors; echo $?";
    let ran = world.command("bash").args(["-ec", script]).arg(world.program("corral")).run().ok();
    assert_eq!(ran.stdout, " 61 00 ff\n0\n1\n2\ny\n141\n126\n");
    assert_eq!(world.read("errors").unwrap(), "warned\n");
}

#[test]
fn a_program_is_found_and_started_as_a_shell_would() {
    let world = World::new();
    let script = r#"mkdir a b; echo 'echo $# ${PATH%:*} | sed "s/ .*:/ /"' | tee a/tool b/tool a/closed >here; chmod +x b/tool here
        export PATH=$PWD/here:$PWD/a:$PWD/b::/usr/bin
        $0 run -- tool $(seq 20000); $0 run -- here
        set +e; for name in closed absent '' ./a ./here/x; do $0 run -- "$name"; echo $?; done"#;
    let ran = world.command("bash").args(["-ec", script]).arg(world.program("corral")).run().ok();
    assert_eq!(ran.stdout, "20000 /usr/bin\n0 /usr/bin\n126\n127\n127\n126\n126\n");
}

#[test]
fn nohup_keeps_a_job_through_a_hangup() {
    let world = World::new();
    let script = "trap 'echo poked' USR1; echo ready; while :; do read -rt 0.1 _; done";
    let mut job =
        world.command("nohup").arg(world.program("corral")).args(["run", "--", "bash", "-c", script]).background();
    assert_eq!(job.line(), "ready");
    signal(&job, Signal::SIGHUP);
    signal(&job, Signal::SIGUSR1);
    assert_eq!(job.line(), "poked");
    let mut job = start(&world, script);
    signal(&job, Signal::SIGHUP);
    assert_eq!(job.child.wait().unwrap().code(), Some(129));
}
