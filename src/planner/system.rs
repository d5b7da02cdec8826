//! What every sandbox has, whatever its policy.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use nix::unistd::{User, getegid};

use super::Machine;
use super::layout::Layout;
use crate::policy::{Places, SCRATCH_DIRS, SYSTEM_DIRS};
use crate::sandbox::{Access, OWN_DIR, Plan, Source};

const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const DEVICE_LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// Runtimes size their thread pools and heaps from these. The rest of `/sys` describes the host's hardware and network.
const KERNEL_FACTS: &[&str] = &["/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage"];

pub(super) fn add(layout: &mut Layout, machine: &Machine<'_>, user: &str) {
    for path in SYSTEM_DIRS.iter().chain(KERNEL_FACTS) {
        layout.show(path.as_ref(), Access::Read);
    }
    for path in SCRATCH_DIRS {
        layout.put(path, Source::Memory { mode: 0o1777 });
    }
    for path in DEVICES {
        layout.show_entry(path.as_ref(), Access::Device);
    }
    for (link, to) in DEVICE_LINKS {
        layout.put(link, Source::Symlink(to.into()));
    }
    layout.put("/dev/pts", Source::Terminals);
    layout.put("/proc", Source::Proc);
    layout.put("/run", Source::Directory);
    layout.put("/var/run", Source::Symlink("/run".into()));
    replace(layout, "/etc/hosts", "127.0.0.1 localhost corral\n::1 localhost\n".into());
    // Names go to the supervisor's resolver, and directory services are out of reach.
    replace(layout, "/etc/resolv.conf", "nameserver 127.0.0.1\n".into());
    replace(layout, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into());
    add_account(layout, machine, user);
    copy_ssh_settings(layout);

    let home = &machine.places.home;
    let kept = machine.private_home.clone();
    layout.put(home, kept.map_or(Source::Memory { mode: 0o700 }, |path| Source::Host(path, Access::Write)));
    // The agent CLI's sandbox mounts its state here. Being a mount, the place cannot be moved from under it.
    layout.put(home.join(super::AGENT_STATE), Source::Memory { mode: 0o700 });
}

/// Where the sockets are mounted that are granted while a session runs.
pub const GRANTED_SOCKETS: &str = "/.corral/sockets";

/// Gives Landlock a rule above each place where a person may grant a path. The directories are empty until then.
pub fn leave_room_for_grafts(plan: &mut Plan, home: &Path) {
    for entry in fs::read_dir("/").into_iter().flatten().flatten() {
        let path = entry.path();
        let is_taken = plan.mounts.iter().any(|mount| mount.target == path && mount.source != Source::Directory);
        let is_kernels = ["/dev", "/sys", "/boot", "/lost+found"].iter().any(|name| path == Path::new(name));
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !is_taken && !is_kernels && !path.starts_with(OWN_DIR) {
            plan.mount(&path, Source::Directory);
            plan.grant(path, Access::Read, true);
        }
    }
    plan.mount(GRANTED_SOCKETS, Source::Directory);
    plan.grant(GRANTED_SOCKETS, Access::Socket, false);
    plan.around_grafts.push(home.to_owned());
}

/// Covers a file in a read-only tree, where no new name can be made.
fn replace(layout: &mut Layout, path: &str, text: String) {
    if Path::new(path).symlink_metadata().is_ok() {
        layout.put(path, Source::Text(text));
    }
}

/// ssh refuses an included file that belongs neither to root nor to the user, and inside, root's files are nobody's.
fn copy_ssh_settings(layout: &mut Layout) {
    let included = fs::read_dir("/etc/ssh/ssh_config.d").into_iter().flatten().flatten().map(|entry| entry.path());
    for path in included.chain(["/etc/crypto-policies/back-ends/openssh.config".into()]) {
        if let Ok(text) = fs::read_to_string(&path) {
            layout.put(path, Source::Text(text));
        }
    }
}

/// Whether a grant of its whole parent leaves `path` as the sandbox's own.
pub(super) fn is_private(path: &Path, places: &Places) -> bool {
    ["/proc", "/dev", "/sys", "/tmp"].iter().any(|own| path == Path::new(own))
        || [".claude", ".claude.json"].iter().any(|own| path == places.home.join(own))
        || path == places.claude_dir()
}

/// The entry of the one user whom this process plans for. A lookup may load modules and ask a server.
pub(super) fn account(uid: u32) -> Option<User> {
    static FOUND: OnceLock<Option<User>> = OnceLock::new();
    FOUND.get_or_init(|| User::from_uid(uid.into()).ok().flatten()).clone()
}

/// Directory services are out of reach inside, and ssh, git and Node fail for a user with no entry.
fn add_account(layout: &mut Layout, machine: &Machine<'_>, user: &str) {
    let uid = machine.places.uid.to_string();
    let Ok(accounts) = fs::read_to_string("/etc/passwd") else { return };
    if !accounts.lines().any(|line| line.split(':').nth(2) == Some(&uid)) {
        let field = |text: &str| text.replace([':', '\n'], "_");
        let name = field(user);
        let home = field(&machine.places.home.to_string_lossy());
        replace(layout, "/etc/passwd", format!("{name}:x:{uid}:{}::{home}:/bin/sh\n{accounts}", getegid()));
    }
}
