//! Debuggers work on a job's own processes, and on nothing else.

use serde_json::json;

use crate::setup::{agent, confined, prepare, prepared};
use crate::world::bash;

const PROGRAM: &str = r#"echo '#include <stdlib.h>
    int answer = 41; void *volatile kept;
    int main(void) { kept = malloc(7); kept = 0; return ++answer == 42 ? 0 : 1; }' > p.c; cc -g p.c -o p"#;

#[test]
fn gdb_strace_and_the_sanitizers_work() {
    let world = prepared(&format!("{PROGRAM}; cc -g -fsanitize=address p.c -o leaky"));
    let said = confined(
        &world,
        "",
        "gdb -batch -ex 'break main' -ex run -ex 'print answer' -ex 'set var answer = 0' -ex continue ./p",
    );
    assert!(said.stdout.contains("$1 = 41") && said.stdout.contains("exited with code 01"), "{said:?}");
    let traced =
        confined(&world, "", "strace -f -e mkdir,mkdirat -o /tmp/log sh -c 'mkdir made; mkdir .envrc' || cat /tmp/log")
            .ok()
            .stdout;
    assert!(traced.contains("\"made\", 0777)") && traced.contains("EACCES"), "{traced}");
    confined(&world, "", "./leaky").fails("7 byte(s) leaked");

    let may_attach = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").map_or(true, |scope| scope == "0\n");
    let attached = confined(&world, "", "sleep 60 & gdb -batch -p $! -ex bt; kill $!").ok().stdout;
    assert_eq!(attached.contains("nanosleep"), may_attach, "{attached}");
}

const TRACE: &str = "strace -o /dev/null true && echo traced";

#[test]
fn they_reach_neither_init_nor_a_hook_and_need_the_policy_and_the_ceiling() {
    let world = prepared(&format!("put ~/.claude/settings.json \"$(hook '{TRACE} > by-hook; true' PostToolUse)\""));
    confined(&world, "", "strace -p 1").fails("not permitted");
    let model = world.model(json!([bash("trace", TRACE)]));
    agent(&world, &model, "", &[]).ok();
    assert_eq!((model.told("trace").as_str(), world.read("by-hook")), ("traced", None));
    assert_eq!(world.confined("ci", TRACE).stdout, "");
    for (ceiling, expected) in [("version = 1", ""), ("permissions.debuggers = true", "traced\n")] {
        prepare(&world, &format!("echo '{ceiling}' > /etc/corral/ceiling.toml"));
        assert_eq!(world.confined("workstation", TRACE).stdout, expected);
    }
}

#[test]
fn a_policy_grants_a_device_or_a_directory_of_them() {
    let world = prepared("");
    world.admin("mkdir /opt/dev /opt/dev/pts /opt/dev/shm /opt/dev/gpu; for name in null zero full random urandom tty; do touch /opt/dev/$name; mount -n --bind /dev/$name /opt/dev/$name; done");
    world.admin("for name in gpu/card accel; do touch /opt/dev/$name; mount -n --bind /dev/zero /opt/dev/$name; done; mount -n --rbind /opt/dev /dev");
    let script = "for name in accel gpu/card; do head -c 2 /dev/$name | wc -c; echo x > /dev/$name; done";
    assert_eq!(
        world.confined(&world.policy("filesystem.allow_write = ['/dev/accel', '/dev/gpu']"), script).ok().stdout,
        "2\n2\n"
    );
    world.confined("workstation", "head -c 2 /dev/accel").fails("No such file");
}
