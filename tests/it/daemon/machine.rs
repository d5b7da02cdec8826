//! A machine of a test's own, with the system daemon. Only root can make one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{Caller, NAME};
use crate::world::{Background, Ran, Run, eventually, is_root};

pub const KEY: &str = "dummy-key-of-the-administrator";

pub struct Machine {
    holder: Background,
    /// Process ids repeat from machine to machine, and name the sessions' groups, so each has parents of its own.
    groups: Vec<PathBuf>,
}

pub struct User<'a>(&'a Machine, &'static str);

impl Caller for User<'_> {
    const BUS: &'static str = "--system";

    fn command(&self, program: &str) -> Command {
        let Self(machine, name) = self;
        let mut command = Command::new("/usr/bin/nsenter");
        let home = format!("/home/{name}");
        let directory = if ["root", "nobody"].contains(name) { "/run".into() } else { format!("{home}/work") };
        command.args(["--target", &machine.init(), "--mount", "--net", "--pid", "--uts", "--ipc"]);
        command.args(["setpriv", "--reuid", name, "--regid", &name.replace("nobody", "nogroup"), "--init-groups"]);
        command.args(["env", "--chdir", &directory, program]).stdin(Stdio::null());
        command.env_clear().env("HOME", home).env("PATH", "/run/test/bin:/usr/sbin:/usr/bin:/bin");
        command.env("CORRAL_CLAUDE", "/run/test/project/target/agent/claude");
        command
    }
}

impl User<'_> {
    pub fn shell(&self, script: &str) -> Ran {
        self.command("bash").args(["-ec", script]).run()
    }

    /// Starts a detached agent that stays open, with no key of its own.
    pub fn agent(&self, policy: &str) -> Ran {
        self.corral(&["claude", "--detach", "--keep-open", "--policy", policy, "--", "-p", "MAIN"]).run()
    }
}

impl Machine {
    /// `files` go into /etc/corral. Without root, it says that the test is skipped.
    pub fn boot(files: &[(&str, &str)]) -> Option<Self> {
        if !is_root() {
            assert!(std::env::var_os("CORRAL_TEST_EXPECT_ROOT").is_none(), "this test needs root");
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            std::io::Write::write_all(
                &mut std::io::stderr(),
                format!("skipped, as it needs root: {test}\n").as_bytes(),
            )
            .unwrap();
            return None;
        }
        let project = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut holder = Command::new("/usr/bin/unshare")
            .args(["--mount", "--pid", "--fork", "--net", "--uts", "--ipc", "--kill-child", "--mount-proc"])
            .arg(project.join("tests/it/daemon/machine.sh"))
            .args([project, Path::new(env!("CARGO_BIN_EXE_corral")).parent().unwrap()])
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .current_dir("/")
            .background();
        assert_eq!(holder.line(), "ready");
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let entries = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let groups = entries
            .filter(|(names, _)| names.split(',').any(|name| ["memory", "pids", "cpu"].contains(&name)))
            .map(|(names, path)| format!("/sys/fs/cgroup/{names}{path}/machine-{}", holder.child.id()).into());
        let machine = Self { groups: groups.collect(), holder };
        for group in &machine.groups {
            fs::create_dir(group).unwrap();
        }
        for (name, text) in files {
            machine.install(name, text);
        }
        machine.user("root").shell(&format!("install -D -m 600 <(echo {KEY}) /run/credentials/corral.model-key")).ok();
        machine.user("root").await_name("org.freedesktop.PolicyKit1");
        machine.start_daemon();
        Some(machine)
    }

    fn init(&self) -> String {
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.holder.child.id())).unwrap().trim().to_owned()
    }

    pub fn user(&self, name: &'static str) -> User<'_> {
        User(self, name)
    }

    /// Without systemd, sessions get limits only from the first version of control groups.
    pub fn has_limits(&self) -> bool {
        self.groups.len() == 3
    }

    pub fn start_daemon(&self) {
        let enter: String =
            self.groups.iter().map(|group| format!("echo 0 > {}/cgroup.procs; ", group.display())).collect();
        let start =
            "CREDENTIALS_DIRECTORY=/run/credentials corrald >>/run/test/daemon.log 2>&1 & echo $! >/run/test/pid";
        self.user("root").shell(&format!("{enter}{start}")).ok();
        self.user("root").await_name(NAME);
    }

    pub fn signal_daemon(&self, signal: &str) {
        self.user("root").shell(&format!("kill -{signal} $(cat /run/test/pid)")).ok();
    }

    pub fn install(&self, name: &str, text: &str) {
        self.user("root")
            .command("install")
            .args(["-m", "644", "/dev/stdin", &format!("/etc/corral/{name}")])
            .run_with(text)
            .ok();
    }

    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(format!("/proc/{}/root{path}", self.init())).ok()
    }

    /// Starts the scripted model, as the administrator's endpoint. Its requests go to /run/test/model.log.
    pub fn model(&self, turns: Value) {
        let root = self.user("root");
        root.command("tee").arg("/run/test/script").run_with(serde_json::json!({"MAIN": turns}).to_string()).ok();
        root.shell(
            "cd /run/test; python3 project/tests/support/mock_api.py script --port 8111 --log model.log >url 2>>log &",
        )
        .ok();
        eventually("the model listens", || self.read("/run/test/url").is_some_and(|url| !url.is_empty()));
        self.install("daemon.toml", "model_url = 'http://127.0.0.1:8111'");
        root.corral(&["reload"]).run().ok();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for name in ["log", "daemon.log"] {
                eprintln!("{}", self.read(&format!("/run/test/{name}")).unwrap_or_default());
            }
        }
        drop(self.holder.child.stdin.take());
        let _ = self.holder.child.wait();
        for group in &self.groups {
            let _ = Command::new("find").arg(group).args(["-depth", "-type", "d", "-delete"]).status();
        }
    }
}
