//! A place for one test: an unprivileged user with a scratch home and workspace, in network and mount namespaces of
//! its own. Nothing that runs here can reach the machine's network, buses or journal.

pub mod forge;
mod model;
pub mod net;
mod ran;

use std::cell::RefCell;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use self::model::{KEY, Model, bash, call};
pub use self::ran::{Background, Ran, Run};

/// Who the tests run as when root starts them.
const UNPRIVILEGED: u32 = 4242;

pub struct World {
    holder: RefCell<(Child, BufReader<ChildStdout>)>,
    _scratch: TempDir,
    pub uid: u32,
    /// Holds `home`, `project` (the checkout) and `bin` (Corral's programs). No sandbox shows it by itself.
    pub root: PathBuf,
    pub home: PathBuf,
    /// `~/work`, where commands start.
    pub workspace: PathBuf,
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

impl World {
    pub fn new() -> Self {
        Self::with(&[])
    }

    /// A world whose home has the Rust that runs the tests, unless that is the system's.
    pub fn with_rust() -> Self {
        Self::with(&["RUSTUP_HOME", "CARGO_HOME", "CARGO"])
    }

    fn with(passed: &[&str]) -> Self {
        let scratch = tempfile::Builder::new().prefix("corral-").tempdir_in("/var/tmp").unwrap();
        let root = scratch.path().canonicalize().unwrap();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        let uid = if is_root() { UNPRIVILEGED } else { root.metadata().unwrap().uid() };
        for name in ["", "project", "bin", "home", "home/work"] {
            fs::create_dir_all(root.join(name)).unwrap();
            hand_over(&root.join(name));
        }
        let project = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut holder = Command::new(project.join("tests/it/world/enter.sh"))
            .args([project, Path::new(env!("CARGO_BIN_EXE_corral")).parent().unwrap(), &root])
            .args(is_root().then(|| uid.to_string()))
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| passed.contains(&name.as_str())))
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .current_dir(&root)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(holder.stdout.take().unwrap());
        let home = root.join("home");
        let workspace = root.join("home/work");
        let world = Self { holder: (holder, replies).into(), _scratch: scratch, uid, root, home, workspace };
        assert_eq!(world.reply(), "0", "cannot make namespaces; the tests need unprivileged user namespaces");
        world
    }

    fn reply(&self) -> String {
        let mut line = String::new();
        self.holder.borrow_mut().1.read_line(&mut line).unwrap();
        line.trim().to_owned()
    }

    /// Runs one line of shell with capabilities in this world's namespaces, to mount something or add an address.
    pub fn admin(&self, line: &str) {
        writeln!(self.holder.borrow_mut().0.stdin.as_ref().unwrap(), "{line}").unwrap();
        assert_eq!(self.reply(), "0", "{line}");
    }

    /// Adds empty directories to this world's `/etc`, which its user can write.
    pub fn add_to_etc(&self, names: &[&str]) {
        let layer = self.root.join("more-etc").display().to_string();
        let names = names.join(" ");
        self.admin(&format!(
            "mkdir {layer} && cd {layer} && mkdir {names} && mount -n -t overlay -o lowerdir=$PWD:/etc etc /etc"
        ));
        self.admin(&format!("for name in {names}; do mount -n -t tmpfs -o mode=755 $name /etc/$name; done"));
    }

    /// A command that runs in this world, in the workspace, with only `HOME`, `PATH` and what the test adds.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.command_in(&self.workspace, program)
    }

    pub fn command_in(&self, directory: &Path, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("/usr/bin/setpriv");
        if is_root() {
            command.args([
                format!("--reuid={UNPRIVILEGED}"),
                format!("--regid={UNPRIVILEGED}"),
                "--clear-groups".into(),
            ]);
        }
        let holder = self.holder.borrow().0.id().to_string();
        command.args(["/usr/bin/nsenter", "--target", &holder, "--user", "--mount", "--net", "--preserve-credentials"]);
        command.args(["/usr/bin/env", "--default-signal", "--chdir"]).arg(directory).arg(program);
        command.env_clear().env("HOME", &self.home).env("PATH", "/usr/local/bin:/usr/bin:/bin").stdin(Stdio::null());
        command
    }

    /// The path of one of Corral's programs.
    pub fn program(&self, name: &str) -> PathBuf {
        self.root.join("bin").join(name)
    }

    /// The path of a file in the checkout.
    pub fn project(&self, path: &str) -> PathBuf {
        self.root.join("project").join(path)
    }

    pub fn corral(&self, args: &[&str]) -> Command {
        let mut command = self.command(self.program("corral"));
        command.args(args);
        command
    }

    /// Runs a shell script in the workspace, unconfined.
    pub fn host(&self, script: &str) -> Ran {
        self.command("/bin/bash").args(["-ec", script]).run()
    }

    /// Runs a shell script under `corral run`. `policy` is a name or a path.
    pub fn confined(&self, policy: &str, script: &str) -> Ran {
        self.corral(&["run", "--policy", policy, "--", "bash", "-ec", script]).run()
    }

    /// Saves a policy outside the workspace, and returns its path.
    pub fn policy(&self, text: &str) -> String {
        let path = self.root.join("policy.toml");
        self.write(&path, text);
        path.display().to_string()
    }

    /// Writes a file as the world's user. A relative path is in the workspace.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        for made in path.ancestors().take_while(|made| *made != self.root) {
            hand_over(made);
        }
        path
    }

    /// A file's text, if it exists. A relative path is in the workspace.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        fs::read_to_string(self.workspace.join(path)).ok()
    }

    /// The audit records of one kind of event, from every session so far.
    pub fn events(&self, event: &str) -> Vec<Value> {
        let records = self.corral(&["audit", "list", "--all", "--json"]).run().ok().json_lines();
        records.into_iter().filter(|record| record["event"] == event).collect()
    }
}

fn hand_over(path: &Path) {
    if is_root() {
        lchown(path, Some(UNPRIVILEGED), Some(UNPRIVILEGED)).unwrap();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let holder = &mut self.holder.get_mut().0;
        let _ = holder.kill();
        let _ = holder.wait();
    }
}

/// Waits for something that another process brings about.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
