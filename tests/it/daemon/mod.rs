//! `corrald`, on buses that each test starts for itself.

mod approvals;
mod hangs;
pub mod machine;
mod passwords;
mod pauses;
mod reloads;
mod sizes;
mod supervisors;
mod system;
mod terminal;
mod user;

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::world::{Background, Ran, Run, World, eventually};

const NAME: &str = "org.corrald.Host1";
const PATH: &str = "/org/corrald/Host1";

/// A user with a daemon to talk to.
pub trait Caller {
    const BUS: &'static str;

    fn command(&self, program: &str) -> Command;

    fn corral(&self, args: &[&str]) -> Command {
        let mut command = self.command("corral");
        command.args(args);
        command
    }

    fn busctl(&self, args: &[&str]) -> Ran {
        self.command("busctl").args([Self::BUS, "--json=short", "--"]).args(args).run()
    }

    /// Calls a method of the host. `call` is its name, its signature and its arguments.
    fn host(&self, call: &[&str]) -> Ran {
        self.busctl(&[&["call", NAME, PATH, NAME], call].concat())
    }

    fn session(&self, verb: &str, id: &str, rest: &[&str]) -> Ran {
        self.busctl(&[&[verb, NAME, &format!("{PATH}/session/{id}"), "org.corrald.Session1"], rest].concat())
    }

    #[track_caller]
    fn json(&self, args: &[&str]) -> Vec<Value> {
        self.corral(args).arg("--json").run().ok().json_lines()
    }

    #[track_caller]
    fn row(&self, id: &str) -> Value {
        self.json(&["ps", "--all"]).into_iter().find(|session| session["id"] == id).unwrap()
    }

    #[track_caller]
    fn until(&self, id: &str, field: &str, value: &str) -> Value {
        eventually(&format!("{field} is {value}"), || self.row(id)[field] == value);
        self.row(id)
    }

    #[track_caller]
    fn records(&self, id: &str) -> Vec<Value> {
        self.json(&["audit", "list", "--all", "--session", id])
    }

    /// Starts a detached shell script.
    #[track_caller]
    fn detach(&self, policy: &str, script: &str) -> String {
        self.corral(&["run", "--detach", "-p", policy, "--", "bash", "-c", script]).run().ok().stdout.trim().to_owned()
    }

    /// Waits for a question other than `earlier`.
    #[track_caller]
    fn question(&self, earlier: &Value) -> Value {
        let mut found = None;
        eventually("a question is asked", || {
            found = self.json(&["approvals"]).into_iter().find(|question| question["id"] != earlier["id"]);
            found.is_some()
        });
        found.unwrap()
    }

    fn await_name(&self, name: &str) {
        let bus = ["call", "org.freedesktop.DBus", "/", "org.freedesktop.DBus", "GetNameOwner", "s", name];
        eventually(&format!("{name} is on the bus"), || self.busctl(&bus).status == 0);
    }
}

/// The id in the reply to a launch.
#[track_caller]
fn launched(reply: Ran) -> String {
    reply.ok().json_lines()[0]["data"][0].as_str().unwrap().rsplit('/').next().unwrap().to_owned()
}

fn id(row: &Value) -> &str {
    row["id"].as_str().unwrap()
}

/// A world with a session bus and `corrald --user`.
struct Desktop {
    daemon: Option<Background>,
    _bus: Background,
    runtime_dir: PathBuf,
    world: World,
}

impl Caller for Desktop {
    const BUS: &'static str = "--user";

    fn command(&self, program: &str) -> Command {
        let mut command = self.world.command(program);
        let path = format!("{}:/usr/bin:/bin", self.world.root.join("bin").display());
        command.env("PATH", path).env("XDG_RUNTIME_DIR", &self.runtime_dir);
        command
    }
}

impl Desktop {
    fn new() -> Self {
        let world = World::new();
        let runtime_dir = world.write(world.root.join("runtime/made"), "").with_file_name("");
        // The bus must know its user's name.
        let passwd = world.write(world.root.join("passwd"), format!("tester:x:{0}:{0}::/:/bin/sh\n", world.uid));
        world.admin(&format!("mount -n --bind {} /etc/passwd", passwd.display()));
        let address = format!("--address=unix:path={}bus", runtime_dir.display());
        // It carries no larger messages than the system bus does.
        let config = "<busconfig><include>/usr/share/dbus-1/session.conf</include>\
            <limit name='max_message_size'>33554432</limit></busconfig>";
        let config = format!("--config-file={}", world.write(world.root.join("bus.conf"), config).display());
        let mut bus =
            world.command("dbus-daemon").args([&config, "--nosyslog", "--print-address", &address]).background();
        assert!(bus.line().starts_with("unix:"));
        let mut desktop = Self { daemon: None, _bus: bus, runtime_dir, world };
        desktop.start();
        desktop
    }

    fn start(&mut self) {
        let credentials = self.world.root.join("credentials");
        self.daemon =
            Some(self.command("corrald").arg("--user").env("CREDENTIALS_DIRECTORY", credentials).background());
        self.await_name(NAME);
    }

    /// Leaves the daemon, and the supervisors that it starts, 256 MiB each.
    fn cap_memory(&self) {
        let daemon = self.daemon.as_ref().unwrap().child.id();
        self.world.host(&format!("prlimit --pid {daemon} --data={}", 256 << 20)).ok();
    }

    /// Calls `LaunchAgent` with the prompt `MAIN`. Each option is a name, a signature and a value.
    fn agent(&self, policy: &str, model: &crate::world::Model, options: &[&[&str]]) -> String {
        let env = model.env();
        let count = (options.len() + 1).to_string();
        let mut call = vec!["LaunchAgent", "sssa{sv}", policy, self.workspace(), "MAIN", &count, "env", "a{ss}", "3"];
        call.extend(env.iter().flat_map(|(name, value)| [*name, value]).chain(options.concat()));
        launched(self.host(&call))
    }

    fn workspace(&self) -> &str {
        self.world.workspace.to_str().unwrap()
    }
}

impl Drop for Desktop {
    /// Sessions outlive a daemon, so those of a failed test are ended here.
    fn drop(&mut self) {
        let files = std::fs::read_dir(self.world.home.join(".local/state/corral/sessions"));
        for text in files.into_iter().flatten().flatten().filter_map(|file| std::fs::read_to_string(file.path()).ok()) {
            let entry: Value = serde_json::from_str(&text).unwrap_or(json!({"ended": true}));
            let directory = std::fs::read_link(format!("/proc/{}/cwd", entry["pid"])).ok();
            if entry["ended"].is_null() && directory.is_none_or(|directory| directory == self.world.workspace) {
                self.world.host(&format!("kill -KILL {}", entry["pid"]));
            }
        }
    }
}
