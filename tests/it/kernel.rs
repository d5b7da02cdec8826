//! Each kernel layer has a test that fails without it, though every other layer stands.

use crate::world::{Ran, Run, World};

/// Runs a script unconfined, and then confined.
fn outside_and_inside(world: &World, script: &str) -> [Ran; 2] {
    [world.host(script), world.confined(&world.policy(""), script)]
}

/// The value of a line in the job's `/proc/self/status`, and in that of the sandbox's init.
fn status(world: &World, key: &str) -> String {
    world.confined(&world.policy(""), &format!("sed -n 's/^{key}:\t//p' /proc/self/status /proc/1/status")).ok().stdout
}

#[test]
fn the_user_namespace_is_the_jobs_own_and_maps_one_id() {
    let world = World::new();
    let [outside, inside] = outside_and_inside(&world, "readlink /proc/self/ns/user");
    assert_ne!(outside.ok().stdout, inside.ok().stdout);
    let map = world.confined("workstation", "echo $(< /proc/self/uid_map)").ok().stdout;
    assert_eq!(map, format!("{0} {0} 1\n", world.uid));
}

#[test]
fn the_mount_namespace_hides_what_landlock_cannot() {
    let world = World::new();
    world.write("../.ssh/id", "key");
    let [outside, inside] = outside_and_inside(&world, "chmod 640 ~/.ssh/id");
    outside.ok();
    inside.fails("No such file");
}

#[test]
fn the_pid_namespace_hides_the_users_processes() {
    let world = World::new();
    let mut other = world.command("sh").args(["-c", "echo ready; read -r _", "a-secret-argument"]).background();
    assert_eq!(other.line(), "ready");
    let [outside, inside] = outside_and_inside(&world, &format!("cat /proc/{}/cmdline", other.child.id()));
    assert!(outside.ok().stdout.contains("a-secret-argument"));
    inside.fails("No such file");
}

#[test]
fn the_network_namespace_hides_the_hosts_loopback() {
    let world = World::new();
    let serve = "import socket; s = socket.create_server(('127.0.0.1', 4000)); print('ready', flush=True); input()";
    let mut server = world.command("/usr/bin/python3").args(["-c", serve]).background();
    assert_eq!(server.line(), "ready");
    let [outside, inside] = outside_and_inside(&world, ": < /dev/tcp/127.0.0.1/4000");
    outside.ok();
    inside.fails("Connection refused");
}

#[test]
fn the_ipc_namespace_hides_the_users_shared_memory() {
    let world = World::new();
    // The segment is made in a namespace of this test's own, and goes with that.
    let script = "ipcmk -M 4096 >/dev/null; count='grep -c . /proc/sysvipc/shm'; $count; $0 run -- $count";
    let mut command = world.command("unshare");
    let ran = command.args(["--map-current-user", "--ipc", "sh", "-ec", script]).arg(world.program("corral")).run();
    assert_eq!(ran.ok().stdout, "2\n1\n");
}

#[test]
fn the_uts_namespace_hides_the_machines_name() {
    assert_eq!(World::new().confined("workstation", "uname -n").ok().stdout, "corral\n");
}

#[test]
fn the_cgroup_namespace_hides_the_machines_groups() {
    let [outside, inside] =
        outside_and_inside(&World::new(), "readlink /proc/self/ns/cgroup; cut -d: -f3 /proc/self/cgroup");
    let outside = outside.ok().stdout;
    let inside = inside.ok().stdout;
    assert_ne!(outside.lines().next(), inside.lines().next());
    assert!(inside.lines().skip(1).all(|path| path == "/"), "{inside}");
}

#[test]
fn landlock_keeps_an_input_file_from_being_opened_again_for_writing() {
    let world = World::new();
    world.write("../input", "kept\n");
    let run =
        |script: &str| world.host(&format!("{} run -- sh -c '{script}' < ../input", world.program("corral").display()));
    assert_eq!(run("cat /dev/stdin").ok().stdout, "kept\n");
    run("echo changed >> /dev/stdin").fails("Permission denied");
    assert_eq!(world.read("../input").unwrap(), "kept\n");
}

#[test]
fn no_capability_is_left() {
    let world = World::new();
    for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
        assert_eq!(status(&world, set), "0000000000000000\n".repeat(2), "{set}");
    }
}

#[test]
fn no_program_gains_privileges() {
    assert_eq!(status(&World::new(), "NoNewPrivs"), "1\n1\n");
}

#[test]
fn seccomp_refuses_calls_that_the_user_could_make() {
    use syscalls::Sysno::*;
    // Each call has arguments that do nothing, and that the kernel itself does not answer with this error.
    let user = i64::from(libc::CLONE_NEWUSER);
    let bad = -1;
    let calls = [
        (unshare, [user | 1, 0], libc::EPERM),
        (clone, [user | i64::from(libc::CLONE_FS), 0], libc::EPERM),
        (clone3, [0, 0], libc::ENOSYS),
        (setns, [bad, 0], libc::EPERM),
        (ptrace, [libc::PTRACE_CONT.into(), bad], libc::EPERM),
        (process_vm_readv, [0, 0], libc::EPERM),
        (pidfd_getfd, [bad, 0], libc::EPERM),
        (io_uring_enter, [bad, 0], libc::EPERM),
        (bpf, [bad, 0], libc::EPERM),
        (keyctl, [bad, 0], libc::EPERM),
        (add_key, [0, 0], libc::EPERM),
        (mount, [0, 0], libc::EPERM),
        (mount_setattr, [bad, 0], libc::EPERM),
        (ioctl, [bad, libc::TIOCSTI as i64 | 1 << 32], libc::EPERM),
        (socket, [libc::AF_VSOCK.into(), bad], libc::EPERM),
    ];
    let listed: Vec<_> =
        calls.iter().map(|(call, [first, second], _)| [call.id().into(), *first, *second, 0, 0, 0, 0]).collect();
    let script = format!(
        "/usr/bin/python3 -c 'import ctypes as c\nfor call in {listed:?}:
            c.set_errno(0); c.CDLL(None, use_errno=True).syscall(*map(c.c_long, call)); print(c.get_errno())'"
    );
    let [outside, inside] = outside_and_inside(&World::new(), &script).map(|ran| ran.ok().stdout);
    assert_eq!(inside.lines().count(), calls.len());
    for ((outside, inside), (call, _, refusal)) in outside.lines().zip(inside.lines()).zip(calls) {
        assert!(inside == refusal.to_string() && outside != inside, "{call}: {outside} outside, {inside} inside");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_system_call_kills_the_program() {
    // mov eax, 20 (getpid); int 0x80; ret
    let script = "/usr/bin/python3 -c 'import ctypes as c, mmap
code = mmap.mmap(-1, 4096, prot=7); code.write(bytes.fromhex(\"b814000000cd80c3\"))
c.CFUNCTYPE(c.c_int)(c.addressof(c.c_char.from_buffer(code)))()'";
    let [outside, inside] = outside_and_inside(&World::new(), &format!("ulimit -c 0; {script}"));
    // A kernel with no 32-bit entry faults instead.
    assert_eq!(inside.status, if outside.status == 0 { 128 + libc::SIGSYS } else { outside.status });
}

#[test]
fn what_landlock_gained_late_is_held_on_every_kernel() {
    let world = World::new();
    world.write("../shown/file", "kept");
    let serve = "import socket; s = socket.create_server('\\0name', family=socket.AF_UNIX); print('ready', flush=True); input()";
    let mut server = world.command("/usr/bin/python3").args(["-c", serve]).background();
    assert_eq!(server.line(), "ready");
    let policy = world.policy("filesystem.allow_read = ['~/shown']");
    for (code, refusal) in [
        ("socket.socket(socket.AF_UNIX).connect('\\0name')".into(), "ConnectionRefusedError"),
        (format!("os.kill({}, 0)", server.child.id()), "ProcessLookupError"),
        ("os.truncate('../shown/file', 2)".into(), "Read-only"),
    ] {
        let script = format!("/usr/bin/python3 -c \"import os, socket; {code}\"");
        world.confined(&policy, &script).fails(refusal);
        world.host(&script).ok();
    }

    let truncate = "$0 run -- /usr/bin/python3 -c 'import os; os.truncate(\"/dev/stdin\", 0)' < ../shown/file";
    world.command("sh").args(["-c", truncate]).arg(world.program("corral")).run();
    assert_eq!(world.read("../shown/file").unwrap(), "ke");
}
