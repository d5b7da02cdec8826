//! `corral doctor`, on a sound machine and on ones that lack something.

use serde_json::Value;

use crate::world::{Run, World};

/// The exit status, and one check's line.
fn examine(world: &World, check: &str) -> (i32, Value) {
    let ran = world.corral(&["doctor", "--json"]).run();
    (ran.status, ran.json_lines().into_iter().find(|line| line["check"] == check).unwrap())
}

#[test]
fn a_sound_machine_passes_and_is_left_as_it_was() {
    let world = World::new();
    let checks = world.corral(&["doctor", "--json"]).run().ok().json_lines();
    let find = |name| checks.iter().find(|line| line["check"] == name).unwrap();
    for name in ["user_namespaces", "seccomp", "sandbox", "overlay"] {
        assert_eq!(find(name)["status"], "ok", "{checks:#?}");
    }
    assert_eq!([&find("claude")["status"], &find("cgroups")["status"]], ["warning"; 2]);
    assert_eq!(world.host("ls -A ~").ok().stdout, "work\n");

    world.confined("workstation", "true").ok();
    let abi = world.events("session_start")[0]["landlock_abi"].as_u64().unwrap();
    let text = world.corral(&["doctor"]).env("CORRAL_CLAUDE", "/bin/true").run().ok().stdout;
    assert!(text.contains(&format!("ABI {abi}")) && text.contains("true; Corral is tested with"), "{text}");
    assert_eq!(find("landlock")["status"] == "ok", abi >= 9);
}

#[test]
fn each_way_to_lose_user_namespaces_has_its_own_remedy() {
    let world = World::new();
    // The limit is this world's own, and so are the files that stand for a distribution's settings.
    world.admin("echo 0 > /proc/sys/user/max_user_namespaces; mount -n -t tmpfs settings /proc/sys/kernel");
    for (change, remedy) in [
        (":", "user.max_user_namespaces="),
        ("echo 0 > /proc/sys/kernel/unprivileged_userns_clone", "kernel.unprivileged_userns_clone=1"),
        ("echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns", "apparmor_parser"),
        ("touch /run/.containerenv", "docs/containers.md"),
    ] {
        world.admin(change);
        let (status, check) = examine(&world, "user_namespaces");
        assert!(
            status == 1 && check["status"] == "failed" && check["remedy"].as_str().unwrap().contains(remedy),
            "{check}"
        );
    }
    assert_eq!(examine(&world, "overlay").1["status"], "skipped");
}

#[test]
fn a_covered_proc_is_named_by_the_doctor_and_by_a_launch() {
    let world = World::new();
    world.admin("mount -n --bind /dev/null /proc/keys");
    let (status, check) = examine(&world, "sandbox");
    assert!(status == 1 && check["remedy"].as_str().unwrap().contains("systempaths=unconfined"), "{check}");
    world.confined("workstation", "touch ran").fails("systempaths=unconfined");
    assert_eq!(world.read("ran"), None);
}

#[test]
fn without_landlock_the_doctor_fails_and_nothing_runs() {
    let world = World::new();
    // As a container's filter does: load the call's number, and answer this one with ENOSYS.
    let hide = format!(
        "import ctypes as c, os, struct, sys
code = [(0x20, 0, 0, 0), (0x15, 0, 1, {}), (6, 0, 0, 0x50000 | {}), (6, 0, 0, 0x7fff0000)]
code = c.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in code))
prctl = c.CDLL(None).prctl
assert prctl({}, 1, 0, 0, 0) == prctl({}, 2, struct.pack('HP', 4, c.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])",
        libc::SYS_landlock_create_ruleset,
        libc::ENOSYS,
        libc::PR_SET_NO_NEW_PRIVS,
        libc::PR_SET_SECCOMP
    );
    let run = |args: &[&str]| {
        world.command("/usr/bin/python3").args(["-c", &hide]).arg(world.program("corral")).args(args).run()
    };
    let ran = run(&["doctor", "--json"]);
    let statuses: Vec<_> = ran.json_lines().iter().map(|line| line["status"].clone()).take(4).collect();
    assert!(ran.status == 1 && statuses == ["ok", "failed", "ok", "skipped"], "{ran:?}");
    assert_eq!(run(&["run", "--", "touch", "ran"]).fails("Landlock").status, 125);
    assert_eq!(world.read("ran"), None);
}

#[test]
fn the_pinned_cli_keeps_the_gate_and_a_program_that_is_none_does_not() {
    let world = World::new();
    let try_out = |cli| world.corral(&["doctor", "--gate", "--json"]).env("CORRAL_CLAUDE", cli).run();
    let checks = try_out(world.project("target/agent/claude")).ok().json_lines();
    assert!(checks.len() == 4 && checks.iter().all(|check| check["status"] == "ok"), "{checks:#?}");
    assert!(checks.iter().all(|check| !check["detail"].as_str().unwrap().contains("Monitor")), "{checks:#?}");
    println!("{checks:#?}");
    assert_eq!(world.host("ls -A ~").ok().stdout, "work\n");

    let ran = try_out("/bin/false".into());
    assert!(ran.stdout.contains("exit status") && !ran.stdout.contains("corral trust"), "{ran:?}");
    assert!(ran.status == 1 && ran.json_lines().iter().all(|check| check["status"] == "failed"), "{ran:?}");
}
