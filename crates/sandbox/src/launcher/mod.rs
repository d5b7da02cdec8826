//! `corrald` up to the point where it is root no more. This is all of the system daemon that runs as root.
//!
//! Under systemd the daemon is never root, and a launcher is started for each connection to a socket. Started as root,
//! the daemon leaves a spawner behind to do that. All that a launcher is told is a uid.

mod accounts;

use std::error::Error;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use nix::unistd::{Uid, User, initgroups, setresgid, setresuid};

pub use self::accounts::cannot_use;
use crate::channel::Channel;
use crate::{cgroup, programs};

pub const STATE_DIRECTORY: &str = "/var/lib/corral";
pub const RUN_DIRECTORY: &str = "/run/corral";
pub const DEFAULT_ACCOUNT: &str = "corral";
/// Tells the daemon that its standard input leads to a spawner. The first message there may carry the model key's file.
const WITH_SPAWNER: &str = "--with-spawner";
/// The name under which `corrald` runs itself to stand in for `corral-launcher.socket`.
const SPAWNER: &str = "corral-spawner";

/// The arguments that need root. The daemon parses any others.
struct Arguments {
    account: String,
    launcher: Option<ControlGroup>,
}

/// Whether a launcher's control group was made for it alone.
#[derive(Clone, Copy, PartialEq)]
enum ControlGroup {
    Own,
    Shared,
}

impl Arguments {
    fn parse(arguments: &[OsString]) -> Option<Self> {
        let mut parsed = Self { account: DEFAULT_ACCOUNT.into(), launcher: None };
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            match argument.to_str()? {
                "--system" => {}
                "--launcher=own" => parsed.launcher = Some(ControlGroup::Own),
                "--launcher=shared" => parsed.launcher = Some(ControlGroup::Shared),
                "--account" => parsed.account = arguments.next()?.to_str()?.into(),
                other => parsed.account = other.strip_prefix("--account=")?.into(),
            }
        }
        Some(parsed)
    }
}

/// Runs the `corrald` program.
pub fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let is_spawner = arguments.next().is_some_and(|name| name == SPAWNER);
    let arguments: Vec<_> = arguments.collect();
    let result = match Arguments::parse(&arguments) {
        Some(parsed) if is_spawner => spawn_launchers(&parsed.account),
        Some(Arguments { account, launcher: Some(group) }) => launch(&account, group),
        Some(parsed) if Uid::effective().is_root() => start_daemon_as(&parsed.account),
        _ => Err(programs::become_corral(programs::DAEMON, |daemon| daemon.args(&arguments)).into()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("corral: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The administrator's key for the model, as systemd hands it to a service.
pub fn model_key_path() -> Option<PathBuf> {
    Some(Path::new(&std::env::var_os("CREDENTIALS_DIRECTORY")?).join("corral.model-key"))
}

/// Does what systemd would do for the daemon, and then becomes it. It returns only if that fails.
fn start_daemon_as(account: &str) -> Result<(), Box<dyn Error>> {
    let user = find_account(account)?;
    for (directory, mode) in [(STATE_DIRECTORY, 0o700), (RUN_DIRECTORY, 0o755)] {
        give_directory(directory.as_ref(), &user, mode).map_err(cannot_use(directory.as_ref()))?;
    }
    let (daemons_end, spawners_end) = Channel::pair()?;
    // Without it the daemon tries the path itself, and says what is wrong.
    let key = model_key_path().and_then(|path| File::open(path).ok());
    spawners_end.send(&(), key.as_ref().map(AsFd::as_fd).as_slice())?;
    rerun(&std::env::current_exe()?, spawners_end.into(), account).arg0(SPAWNER).spawn()?;
    become_user(&user)?;
    let spawner = OwnedFd::from(daemons_end);
    Err(programs::become_corral(programs::DAEMON, |daemon| daemon.arg(WITH_SPAWNER).stdin(spawner)).into())
}

fn give_directory(path: &Path, user: &User, mode: u32) -> io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, PermissionsExt::from_mode(mode))?;
    chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
}

fn find_account(name: &str) -> Result<User, Box<dyn Error>> {
    match User::from_name(name)? {
        Some(user) if !user.uid.is_root() => Ok(user),
        _ => {
            let name = name.escape_debug();
            Err(format!("there is no unprivileged account `{name}`. Make it with `useradd --system {name}`").into())
        }
    }
}

fn rerun(program: &Path, channel: OwnedFd, account: &str) -> Command {
    let mut command = Command::new(program);
    command.args(["--account", account]).env_clear().current_dir("/").stdin(channel).stdout(Stdio::null());
    command
}

/// Changing the uid clears every capability.
fn become_user(user: &User) -> io::Result<()> {
    initgroups(&CString::new(user.name.as_str())?, user.gid)?;
    setresgid(user.gid, user.gid, user.gid)?;
    Ok(setresuid(user.uid, user.uid, user.uid)?)
}

/// Starts a launcher for each channel that the daemon sends, until it has gone.
fn spawn_launchers(account: &str) -> Result<(), Box<dyn Error>> {
    let daemon = Channel::from_stdin()?;
    let program = std::env::current_exe()?;
    while let Some(((), channels)) = daemon.receive()? {
        for channel in channels {
            match rerun(&program, channel, account).arg("--launcher=shared").spawn() {
                Ok(mut launcher) => {
                    std::thread::spawn(move || launcher.wait().map(|_| cgroup::withdraw(launcher.id())));
                }
                Err(cause) => eprintln!("corrald: cannot start a launcher: {cause}"),
            }
        }
    }
    Ok(())
}

/// Becomes the supervisor of the user whom the daemon names on standard input. It returns only if that fails.
fn launch(account: &str, group: ControlGroup) -> Result<(), Box<dyn Error>> {
    let daemon = Channel::from_stdin()?;
    let account = find_account(account)?;
    if rustix::net::sockopt::socket_peercred(&daemon)?.uid.as_raw() != account.uid.as_raw() {
        return Err(format!("only the account `{}` may use the launcher", account.name).into());
    }
    let (uid, _) = daemon.receive::<u32>()?.ok_or("the daemon has gone")?;
    if let Err(error) = become_caller(uid, &account, group) {
        daemon.send(&Err::<u32, _>(error.to_string()), &[])?;
        return Err(error);
    }
    daemon.send(&Ok::<_, String>(std::process::id()), &[])?;
    Err(programs::become_corral(programs::SUPERVISOR, |supervisor| supervisor.env_clear().current_dir("/")).into())
}

fn become_caller(uid: u32, account: &User, group: ControlGroup) -> Result<(), Box<dyn Error>> {
    if uid == 0 || uid == account.uid.as_raw() {
        return Err("the daemon starts no session for root or for its own account. Use an ordinary account".into());
    }
    let user = User::from_uid(uid.into())?.ok_or(format!("uid {uid} is not in the user database"))?;
    accounts::check(&user)?;
    let corral = programs::path(programs::CORRAL)?;
    fs::metadata(&corral).map_err(|cause| programs::cannot_start(&corral, &cause))?;
    cgroup::delegate(uid, user.gid.as_raw(), group == ControlGroup::Own);
    Ok(become_user(&user)?)
}
