//! The system daemon with several users, on a private bus with polkitd and journald. carol has every polkit action.

use std::process::Command;

use serde_json::{Value, json};

use super::machine::{KEY, Machine};
use super::{Caller, NAME, PATH, id, launched};
use crate::world::{Run, bash, eventually};

#[test]
fn a_session_runs_as_its_caller_and_is_nobody_elses() {
    let Some(machine) = Machine::boot(&[]) else { return };
    let [root, alice, bob, carol] = ["root", "alice", "bob", "carol"].map(|name| machine.user(name));
    let daemon = root.shell("grep -E '^(Uid|CapPrm)' /proc/$(cat /run/test/pid)/status").ok().stdout;
    assert_eq!(daemon, "Uid:\t4250\t4250\t4250\t4250\nCapPrm:\t0000000000000000\n");
    let ran = alice.corral(&["run", "--", "sh", "-c", "cat > made; id -un; exit 3"]).run_with("typed");
    assert_eq!((ran.status, &*ran.stdout), (3, "alice\n"), "{ran:?}");
    assert_eq!(root.shell("cd /home/alice/work; stat -c %U:%G made; cat made").ok().stdout, "alice:alice\ntyped");

    let launch = |cwd| ["Launch", "ssasa{sv}", "", cwd, "2", "sleep", "600", "0"];
    let session = launched(alice.host(&launch("/home/alice/work")));
    bob.host(&launch("/home/alice/work")).fails("Permission denied");
    root.host(&launch("/home/alice/work")).fails("no session for root");
    machine.user("nobody").host(&launch("/tmp")).fails("org.corrald.launch");
    alice.command("unshare").args(["--map-current-user", "corral", "ps"]).run().fails("inside a sandbox");
    alice.corral(&["run", "--", "busctl", "call", NAME, PATH, NAME, "ListSessions"]).run().fails("Failed to connect");
    bob.host(&["Check", "ssss", "/var/lib/corral/audit/4251/index", "/home/bob/work", "Bash", "{}"])
        .fails("Permission denied");

    assert_eq!([&alice, &bob, &carol].map(|user| user.json(&["ps"]).len()), [1, 0, 1]);
    assert!(alice.session("get-property", &session, &["Workspace"]).ok().stdout.contains("/home/alice/work"));
    bob.session("get-property", &session, &["Workspace"]).fails("Access denied");
    let path = format!("{PATH}/session/{session}");
    let all =
        bob.busctl(&["call", NAME, &path, "org.freedesktop.DBus.Properties", "GetAll", "s", "org.corrald.Session1"]);
    assert!(!all.stdout.contains("alice"), "{all:?}");
    let stop = ["--system", "--print-reply", "--dest=org.corrald.Host1", &path, "org.corrald.Session1.Stop"];
    bob.command("dbus-send")
        .args(stop)
        .run()
        .fails("org.corrald.Error.AccessDenied")
        .fails("org.corrald.manage-sessions");
    assert_eq!(carol.json(&["stop", &session])[0]["exit_status"], 143);

    assert_eq!([&alice, &bob].map(|user| user.records(&session).is_empty()), [false, true]);
    bob.corral(&["audit", "list", "--everyone"]).run().fails("org.corrald.read-audit");
    bob.host(&["OpenLog", "s", &format!("4251/{session}.jsonl")]).fails("org.corrald.read-audit");
    bob.host(&["OpenLog", "s", &format!("4252/../4251/{session}.jsonl")]).fails("leads out");
    carol.corral(&["audit", "verify", "--everyone"]).run().ok();
    assert!(carol.corral(&["audit", "list", "--all", "--everyone", "--json"]).run().ok().stdout.contains(&session));
    let entry = root
        .shell(&format!("journalctl --sync; journalctl -o json CORRAL_SESSION={session}"))
        .ok()
        .json_lines()
        .remove(0);
    assert_eq!([&entry["_UID"], &entry["CORRAL_UID"]], ["4250", "4251"]);
}

#[test]
fn a_system_account_gets_a_session_only_if_root_names_it() {
    let Some(machine) = Machine::boot(&[]) else { return };
    let [root, alice, bob, nobody] = ["root", "alice", "bob", "nobody"].map(|name| machine.user(name));
    root.shell("echo 'UID_MIN 4252' > /etc/login.defs").ok();
    alice.corral(&["run", "true"]).run().fails("`alice` (uid 4251) is a system account");
    alice.host(&["Check", "ssss", "", "/home/alice/work", "Bash", "{}"]).fails("system account");
    bob.corral(&["run", "true"]).run().ok();

    machine.install("system-accounts", "# alice\nalice2\n");
    alice.corral(&["run", "true"]).run().fails("/etc/corral/system-accounts");
    machine.install("system-accounts", "root\nalice # runs the builds\n");
    alice.corral(&["run", "true"]).run().ok();
    root.host(&["Launch", "ssasa{sv}", "", "/tmp", "1", "true", "0"]).fails("no session for root");
    root.shell("chown alice /etc/corral/system-accounts").ok();
    alice.corral(&["run", "true"]).run().fails("users other than root");

    root.shell("rm /etc/corral/system-accounts; sed -i /nobody/d /etc/polkit-1/rules.d/50-corral.rules").ok();
    let launch = || nobody.host(&["Launch", "ssasa{sv}", "", "/tmp", "1", "true", "0"]);
    eventually("polkit lets `nobody` ask", || !launch().stderr.contains("org.corrald.launch"));
    launch().fails("`nobody` (uid 65534) is a system account");
}

#[test]
fn the_ceiling_binds_by_group_and_a_broken_reload_changes_nothing() {
    let ceiling = "require_daemon = true\npolicies = ['open']\nfilesystem.allow_read = []\n[group.bob]\nfilesystem.allow_read = ['~/notes']";
    let files = [("ceiling.toml", ceiling), ("policies/open.toml", "filesystem.allow_read = ['~/notes']")];
    let Some(machine) = Machine::boot(&files) else { return };
    let [root, alice, bob, carol] = ["root", "alice", "bob", "carol"].map(|name| machine.user(name));
    let read = "echo noted > ~/notes; corral run cat ~/notes";
    assert_eq!(bob.shell(read).ok().stdout, "noted\n");
    alice.shell(read).fails("No such file");
    alice.corral(&["run", "-p", "workstation", "true"]).run().fails("does not let you choose");
    assert_eq!(alice.host(&["ListPolicies"]).ok().json_lines()[0]["data"], json!([["open"]]));
    root.corral(&["run", "true"]).run().fails("require_daemon");

    let session = bob.detach("open", "sleep 600");
    alice.corral(&["reload"]).run().fails("org.corrald.reload");
    assert_eq!(carol.json(&["reload"]), [json!({"need_restart": []})]);
    machine.install("policies/open.toml", "env.set.STAGE = 'test'");
    machine.install("policies/typo.toml", "[permissions]\ndenny = []");
    carol.corral(&["reload"]).run().fails("typo.toml:2");
    root.shell("cd /etc/corral/policies; : > typo.toml; chmod 666 typo.toml").ok();
    carol.corral(&["reload"]).run().fails("users other than root");
    assert_eq!(bob.shell(read).ok().stdout, "noted\n");
    root.shell("rm /etc/corral/policies/typo.toml").ok();
    assert_eq!(carol.json(&["reload"]), [json!({"need_restart": [session]})]);
    assert_eq!(bob.shell(read).stdout, "");
    assert_eq!(carol.json(&["reload"]), [json!({"need_restart": [session]})]);

    machine.signal_daemon("KILL");
    eventually("the daemon has gone", || alice.corral(&["ps"]).run().status != 0);
    assert_eq!(alice.corral(&["run", "true"]).run().fails("does not answer").status, 125);
    machine.start_daemon();
    assert_eq!(bob.json(&["stop", &session])[0]["exit_status"], 143);
}

#[test]
fn an_agent_uses_the_administrators_key_a_second_approver_and_a_tightened_ceiling() {
    let policy = "[permissions]\nallow = ['Bash']\nask_other = ['Bash(touch deploy)']";
    let Some(machine) = Machine::boot(&[("policies/team.toml", policy)]) else { return };
    let [root, alice, bob, carol] = ["root", "alice", "bob", "carol"].map(|name| machine.user(name));
    machine.model(json!([
        bash("deploy", "touch deploy"),
        bash("early", "mkdir early"),
        "one",
        bash("late", "mkdir late"),
        "two"
    ]));
    bob.agent("team").fails("no credential");
    let session = alice.agent("team").ok().stdout.trim().to_owned();

    let question = alice.question(&Value::Null);
    assert!(bob.json(&["approvals"]).is_empty());
    alice.corral(&["approve", id(&question)]).run().fails("other than the owner");
    bob.corral(&["approve", id(&question)]).run().fails("org.corrald.answer-approvals");
    carol.corral(&["approve", "--session", id(&question)]).run().fails("Allow it once");
    carol.corral(&["approve", id(&carol.question(&Value::Null))]).run().ok();
    let supervisor = alice.until(&session, "result", "success")["pid"].clone();
    assert!(machine.read("/home/alice/work/deploy").is_some());
    assert!(alice.records(&session).iter().any(|record| record["approver"] == "carol"));

    assert!(machine.read("/run/test/model.log").unwrap().contains(KEY));
    let search = |pid: &str| {
        let program = "import sys
maps, memory = open(f'/proc/{sys.argv[1]}/maps'), open(f'/proc/{sys.argv[1]}/mem', 'rb', 0)
spans = [[int(end, 16) for end in line.split()[0].split('-')] for line in maps if ' rw' in line]
print(any(memory.seek(start) and sys.argv[2].encode() in memory.read(end - start) for start, end in spans))";
        root.command("python3").args(["-c", program, pid.trim(), KEY]).run().ok().stdout
    };
    assert_eq!(
        [search(&machine.read("/run/test/pid").unwrap()), search(&supervisor.to_string())],
        ["True\n", "False\n"]
    );

    machine.install("ceiling.toml", "permissions.deny = ['Bash(mkdir *)']");
    machine.signal_daemon("HUP");
    eventually("the session has the new ceiling", || {
        alice.records(&session).iter().any(|record| record["kind"] == "reload")
    });
    alice.corral(&["send", &session, "go on"]).run().ok();
    eventually("the call is denied", || alice.row(&session)["denied"] == 1);
    assert_eq!(root.shell("ls /home/alice/work").ok().stdout, "deploy\nearly\n");
    assert_eq!(
        [&alice, &bob, &carol].map(|user| user.host(&["ListDenials"]).ok().stdout.contains("mkdir late")),
        [true, false, true]
    );
}

#[test]
fn quotas_and_limits_hold_each_user_alone() {
    let files = [
        ("daemon.toml", "max_sessions = 1\nmax_audit_mib = 1"),
        ("policies/plain.toml", ""),
        ("policies/small.toml", "limits.memory = '64M'"),
    ];
    let Some(machine) = Machine::boot(&files) else { return };
    let [root, alice, bob] = ["root", "alice", "bob"].map(|name| machine.user(name));
    let session = alice.detach("workstation", "sleep 600");
    alice.corral(&["run", "true"]).run().fails("max_sessions");
    bob.corral(&["run", "true"]).run().ok();
    alice.corral(&["stop", &session]).run().ok();

    let hold =
        |mib: u32| bob.corral(&["run", "-p", "small", "--", "python3", "-c", &format!("b'x' * ({mib} << 20)")]).run();
    if machine.has_limits() {
        hold(8).ok();
        hold(200).fails("limits.memory");
        assert!(bob.json(&["ps", "--all"]).pop().unwrap()["end_reason"].as_str().unwrap().contains("limits.memory"));
    } else {
        hold(8).fails("cannot be enforced");
    }

    // Room for the start of a session, and for a few of its denials.
    root.shell("cd /var/lib/corral/audit/4251; truncate -s $((1048576 - 30000 - $(cat index *.jsonl policies/* | wc -c))) filler").ok();
    root.corral(&["reload"]).run().ok();
    let flood = "for n in $(seq 300); do curl -s http://host$n.invalid >/dev/null; done";
    assert_eq!(
        alice.corral(&["run", "-p", "plain", "--", "bash", "-c", flood]).run().fails("max_audit_mib").status,
        125
    );
    assert!(alice.json(&["ps", "--all"]).pop().unwrap()["end_reason"].as_str().unwrap().contains("max_audit_mib"));
    alice.corral(&["run", "true"]).run().fails("max_audit_mib");
    bob.corral(&["run", "true"]).run().ok();
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn checks_that_hang_on_a_pipe_end_and_hold_up_no_other_user() {
    let Some(machine) = Machine::boot(&[]) else { return };
    let [root, alice, bob] = ["root", "alice", "bob"].map(|name| machine.user(name));
    let check = format!("busctl --timeout=60 call {NAME} {PATH} {NAME} Check ssss ./pipe $PWD Bash {{}}");
    let script = format!("mkfifo pipe; for _ in $(seq 8); do {check} 2>&1 & done; wait");
    let mut checks = bob.command("bash").args(["-c", &script]).background();
    let supervisors = || root.shell("cat /proc/*/cmdline | grep -azc '^corral-supervisor'").stdout;
    eventually("bob's share is taken", || supervisors() == "4\n");
    alice.host(&["Check", "ssss", "", "/home/alice/work", "Bash", r#"{"command": "ls"}"#]).ok();
    eventually("only bob's are left", || supervisors() == "4\n");
    for _ in 0..8 {
        let line = checks.line();
        assert!(line.contains("not read within 15 seconds") || line.contains("too many checks"), "{line}");
    }
    eventually("no supervisor is left", || supervisors() == "0\n");
}

#[test]
fn the_service_is_hardened() {
    let unit = concat!(env!("CARGO_MANIFEST_DIR"), "/systemd/corrald.service");
    Command::new("systemd-analyze").args(["security", "--offline=true", "--threshold=20", unit]).run().ok();
}
