//! `corral doctor`: tries what a session needs of this machine, and says how to mend what fails.

mod gate;
mod scripted_model;

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;

use super::Outcome;
use crate::cgroup::Limit;
use crate::claude::managed::TESTED_VERSION;
use crate::daemon::client::{Bus, Client, system_daemon_is_installed, user_daemon_was_started};
use crate::planner::Environment;
use crate::policy::Places;
use crate::printing::printable;
use crate::sandbox::{self, Plan, Sandbox, Source};
use crate::session;

#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if no session can start here. A warning concerns one feature only.")]
pub struct Doctor {
    /// Print one JSON object for each check
    #[arg(long)]
    json: bool,
    /// Instead, try whether your Claude Code puts every call to the policy. It needs no key
    #[arg(long)]
    gate: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Failed,
    /// It needs something that has failed.
    Skipped,
}

#[derive(Serialize)]
struct Finding {
    status: Status,
    detail: String,
    remedy: Option<String>,
}

impl Finding {
    fn ok(detail: impl Display) -> Self {
        Self { status: Status::Ok, detail: detail.to_string(), remedy: None }
    }

    fn new(status: Status, detail: impl Display, remedy: &str) -> Self {
        Self { status, detail: detail.to_string(), remedy: Some(remedy.into()) }
    }

    fn of(status: Status, error: sandbox::Error) -> Self {
        let (detail, remedy) = error.into_parts();
        Self { status, detail, remedy }
    }
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

impl Doctor {
    pub fn run(self) -> Outcome {
        let env = Environment::current();
        let checks =
            if self.gate { gate::examine(&session::find_cli(&env)?)? } else { examine(&Places::from_env()?, &env) };
        let mut out = io::stdout().lock();
        for check @ Check { check: name, finding: Finding { status, detail, remedy } } in &checks {
            if self.json {
                writeln!(out, "{}", serde_json::to_string(check)?)?;
                continue;
            }
            writeln!(out, "{:8} {name:16} {}", crate::policy::word(status), printable(detail))?;
            for line in remedy.iter().flat_map(|remedy| remedy.lines()) {
                writeln!(out, "{:25} {}", "", printable(line))?;
            }
        }
        let has_failed = checks.iter().any(|check| check.finding.status == Status::Failed);
        Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

fn examine(places: &Places, env: &Environment) -> Vec<Check> {
    let mut checks = vec![("user_namespaces", user_namespaces()), ("landlock", landlock()), ("seccomp", seccomp())];
    let mut add_trial = |name, trial: &dyn Fn() -> Finding| {
        let skipped = Finding { status: Status::Skipped, detail: "no sandbox can start".into(), remedy: None };
        let has_failed = checks.iter().any(|(_, finding)| finding.status == Status::Failed);
        checks.push((name, if has_failed { skipped } else { trial() }));
    };
    add_trial("sandbox", &whole_sandbox);
    add_trial("file_broker", &file_broker);
    add_trial("overlay", &|| overlay(places));
    checks.extend([
        ("cgroups", cgroups(places, env)),
        ("claude", claude(env)),
        ("daemon", daemon(places)),
        ("set_up", set_up(places, env)),
    ]);
    checks.into_iter().map(|(check, finding)| Check { check, finding }).collect()
}

fn set_up(places: &Places, env: &Environment) -> Finding {
    let sources = crate::policy::Sources::load(env.get("CORRAL_POLICY"), places).map_err(Into::into);
    match sources.and_then(|sources| crate::session::left_behind(&sources, places)) {
        Ok(lines) if lines.is_empty() => Finding::ok("nothing in your Claude Code's settings is left out here"),
        Ok(lines) => {
            Finding::new(Status::Warning, "this part of your Claude Code does not come along:", &lines.join("\n"))
        }
        Err(error) => Finding::new(Status::Warning, "no agent can start here:", &error.to_string()),
    }
}

/// Builds a sandbox with these mounts, and runs nothing in it.
fn try_sandbox<const N: usize>(mounts: [(&Path, Source); N]) -> Result<(), sandbox::Error> {
    let mut plan = Plan::default();
    for (target, source) in mounts {
        plan.mount(target, source);
    }
    let sandbox = Sandbox::new(|_| Ok(()))?;
    sandbox.begin(plan, None, &[])?;
    sandbox.finish()?;
    Ok(())
}

fn setting(name: &str) -> Option<String> {
    fs::read_to_string(Path::new("/proc/sys").join(name)).ok().map(|text| text.trim().to_owned())
}

fn user_namespaces() -> Finding {
    let Some(error) = try_sandbox([]).err().filter(sandbox::Error::is_about_user_namespaces) else {
        return Finding::ok("this user can create them");
    };
    let is = |name, value| setting(name).as_deref() == Some(value);
    let remedies = [
        (
            ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists()),
            "This is a container. Give it the seccomp profile and the options in docs/containers.md.",
        ),
        (
            is("kernel/apparmor_restrict_unprivileged_userns", "1"),
            "AppArmor restricts them, as on Ubuntu 24.04. Install Corral's programs in /usr/local/bin, and its profile:\n  \
         sudo install -m 644 systemd/apparmor/corral /etc/apparmor.d/corral\n  \
         sudo apparmor_parser -r /etc/apparmor.d/corral",
        ),
        (
            is("kernel/unprivileged_userns_clone", "0"),
            "They are switched off, with Debian's setting. Run:\n  \
         echo kernel.unprivileged_userns_clone=1 | sudo tee /etc/sysctl.d/60-corral.conf; sudo sysctl --system",
        ),
        (
            is("user/max_user_namespaces", "0"),
            "Their number is limited to 0. Run:\n  \
         echo user.max_user_namespaces=16384 | sudo tee /etc/sysctl.d/60-corral.conf; sudo sysctl --system",
        ),
    ];
    let mut remedies: Vec<_> = remedies.into_iter().filter_map(|(applies, remedy)| applies.then_some(remedy)).collect();
    if remedies.is_empty() {
        remedies.push("Run Corral outside any other sandbox or chroot, and check the limits in /proc/sys/user.");
    }
    Finding::new(Status::Failed, error.into_parts().0, &remedies.join("\n"))
}

fn landlock() -> Finding {
    match sandbox::landlock_abi() {
        Err(error) => Finding::of(Status::Failed, error),
        Ok(abi) if abi >= sandbox::ABI_WITH_SOCKETS => Finding::ok(format_args!("ABI {abi}")),
        Ok(abi) => Finding::new(
            Status::Warning,
            format_args!("ABI {abi}: a job can connect to any Unix socket in a directory that it sees"),
            "Keep sockets out of granted directories, or hide them with filesystem.deny_read. Linux 7.1 closes this.",
        ),
    }
}

fn seccomp() -> Finding {
    match fs::read_to_string("/proc/self/status") {
        Ok(status) if status.contains("\nSeccomp_filters:") => Finding::ok("the kernel has filters"),
        _ => Finding::new(Status::Failed, "the kernel has no filters", "Use a kernel with CONFIG_SECCOMP_FILTER"),
    }
}

fn whole_sandbox() -> Finding {
    let hosts = ("/usr".as_ref(), Source::Host("/usr".into(), sandbox::Access::Read));
    match try_sandbox([hosts, ("/proc".as_ref(), Source::Proc), ("/dev/pts".as_ref(), Source::Terminals)]) {
        Ok(()) => Finding::ok("one was started, with every layer"),
        Err(error) => Finding::of(Status::Failed, error),
    }
}

fn file_broker() -> Finding {
    match sandbox::broker::check() {
        Ok(()) => {
            Finding::ok("protected files cannot be planted, refused writes are recorded, and sessions can be undone")
        }
        Err(cause) => Finding::new(
            Status::Warning,
            format_args!("it cannot run: {cause}"),
            "New protected files are found only when a session ends, and there is no undo. To refuse such sessions,\n\
             set filesystem.require_broker.",
        ),
    }
}

/// It is tried in the state directory, whose file system must be able to hold the changes.
fn overlay(places: &Places) -> Finding {
    let trial = || -> io::Result<_> {
        let nearest = places.state_dir.ancestors().find(|directory| directory.exists()).unwrap_or(&places.state_dir);
        let scratch = tempfile::Builder::new().prefix(".corral-doctor-").tempdir_in(nearest.canonicalize()?)?;
        for name in ["lower", "upper", "work"] {
            fs::create_dir(scratch.path().join(name))?;
        }
        let tried = try_sandbox([(&scratch.path().join("lower"), Source::Overlay(scratch.path().into()))]);
        // The kernel makes this with no permissions, so that it cannot be searched.
        let _ =
            fs::set_permissions(scratch.path().join("work/work"), std::os::unix::fs::PermissionsExt::from_mode(0o700));
        Ok(tried)
    };
    match trial() {
        Ok(Ok(())) => Finding::ok("`workspace = \"overlay\"` works"),
        Ok(Err(error)) => Finding::of(Status::Warning, error),
        Err(cause) => Finding::new(Status::Warning, cause, "Set XDG_STATE_HOME to a directory that you can write"),
    }
}

fn cgroups(places: &Places, env: &Environment) -> Finding {
    let limits =
        [("memory", Limit::MemoryBytes(1 << 30)), ("tasks", Limit::Tasks(64)), ("cpu", Limit::CpuPercent(100))];
    let failures =
        limits.iter().filter_map(|(key, limit)| Some((*key, session::try_limit(*limit, places, env).err()?)));
    let (keys, causes): (Vec<_>, Vec<_>) = failures.unzip();
    let Some(cause) = causes.first() else { return Finding::ok("limits on memory, tasks and cpu can be set") };
    Finding::new(
        Status::Warning,
        format_args!("without the system daemon, no control group can limit {}: {cause}", keys.join(", ")),
        "A policy that limits memory or cpu needs the system daemon or a systemd user session.",
    )
}

fn claude(env: &Environment) -> Finding {
    match session::find_cli(env) {
        Ok(path) => Finding::ok(format_args!("{}; Corral is tested with {TESTED_VERSION}", path.display())),
        Err(error) => Finding::new(Status::Warning, error, "`corral run` works without it."),
    }
}

fn daemon(places: &Places) -> Finding {
    let (bus, whose, if_silent) = if places.uid != 0 && system_daemon_is_installed() {
        (Bus::System, "the system daemon", Status::Failed)
    } else if user_daemon_was_started(places) {
        (Bus::Session, "your own daemon", Status::Warning)
    } else {
        return Finding::ok("none is used: sessions run embedded");
    };
    match Client::connect(bus) {
        Ok(_) => Finding::ok(format_args!("{whose} answers, and hosts your sessions")),
        Err(error) => Finding { status: if_silent, detail: error.to_string(), remedy: None },
    }
}
