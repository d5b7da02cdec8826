//! Starts a supervisor as its user. This is the only code that runs as root, and all that it is told is a uid.

use std::error::Error as StdError;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use nix::unistd::{Uid, User, initgroups, setresgid, setresuid};

use super::{SYSTEM_SOCKET, SYSTEM_STATE, accounts, naming};
use crate::cgroup;
use crate::channel::Channel;
use crate::session::SUPERVISOR;

/// The name under which `corrald` runs itself to stand in for `corral-launcher.socket`.
pub const SPAWNER: &str = "corral-spawner";
const SOCKET: &str = "/run/corral-launcher/socket";

/// How a daemon gets a supervisor.
pub(super) enum Starter {
    /// A user's daemon runs this program itself.
    Direct(PathBuf),
    /// systemd starts a launcher for each connection to [`SOCKET`].
    Activated,
    /// A child that stayed root starts a launcher for each channel that it is sent.
    Spawner(Channel),
}

impl Starter {
    /// Under systemd the daemon is never root. Started as root, it leaves a spawner behind and becomes `account`.
    pub fn for_system(account: &str) -> Result<Self, Box<dyn StdError>> {
        if !Uid::effective().is_root() {
            let remedy = "start corral-launcher.socket, start corrald as root, or run `corrald --user`";
            return Path::new(SOCKET)
                .exists()
                .then_some(Self::Activated)
                .ok_or(format!("no launcher: {remedy}").into());
        }
        let user = find_account(account)?;
        let run_dir = Path::new(SYSTEM_SOCKET).parent().unwrap_or(SYSTEM_SOCKET.as_ref());
        for (path, mode) in [(Path::new(SYSTEM_STATE), 0o700), (run_dir, 0o755)] {
            std::fs::create_dir_all(path)
                .and_then(|()| std::fs::set_permissions(path, PermissionsExt::from_mode(mode)))
                .and_then(|()| chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw())))
                .map_err(naming(path))?;
        }
        let (ours, theirs) = Channel::pair()?;
        rerun(&std::env::current_exe()?, theirs.into()).arg0(SPAWNER).arg(account).spawn()?;
        become_user(&user)?;
        Ok(Self::Spawner(ours.impatient()?))
    }

    /// Returns the channel on which a new supervisor awaits its assignment, and its process id.
    pub async fn start(&self, uid: u32) -> io::Result<(Channel, u32)> {
        let channel = match self {
            Self::Direct(program) => {
                let (ours, theirs) = Channel::pair()?;
                return Ok((ours.impatient()?, rerun(program, theirs.into()).arg0(SUPERVISOR).spawn()?.id()));
            }
            Self::Activated => super::aside(|| Channel::connect(SOCKET.as_ref())).await?,
            Self::Spawner(spawner) => {
                let (ours, theirs) = Channel::pair()?;
                spawner.send(&(), &[theirs.as_fd()]).map(|()| ours)?
            }
        }
        .impatient()?;
        channel.send(&uid, &[])?;
        let (reply, _) = channel.next::<Result<u32, String>>().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((channel, reply.map_err(io::Error::other)?))
    }
}

fn find_account(name: &str) -> Result<User, Box<dyn StdError>> {
    let user = User::from_name(name)?.filter(|user| !user.uid.is_root());
    Ok(user.ok_or(format!("there is no unprivileged account `{name}`. Make it with `useradd --system {name}`"))?)
}

fn rerun(program: &Path, channel: OwnedFd) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir("/").stdin(channel).stdout(Stdio::null());
    command
}

/// Changing the uid clears every capability.
fn become_user(user: &User) -> io::Result<()> {
    initgroups(&CString::new(user.name.as_str())?, user.gid)?;
    setresgid(user.gid, user.gid, user.gid)?;
    Ok(setresuid(user.uid, user.uid, user.uid)?)
}

/// Starts launchers until the daemon has gone.
pub fn spawner_main() -> ExitCode {
    let serve = || -> io::Result<()> {
        let (daemon, program) = (Channel::from_stdin()?, std::env::current_exe()?);
        let account = std::env::args().nth(1).unwrap_or_default();
        while let Some(((), channels)) = daemon.receive()? {
            for channel in channels {
                match rerun(&program, channel).args(["--launcher=shared", "--account", &account]).spawn() {
                    Ok(mut child) => {
                        drop(std::thread::spawn(move || child.wait().map(|_| cgroup::withdraw(child.id()))))
                    }
                    Err(cause) => super::say(format!("cannot start a launcher: {cause}")),
                }
            }
        }
        Ok(())
    };
    serve().map_err(super::say).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Becomes the supervisor of the user whom the daemon names on standard input. It returns only if that fails.
///
/// With `own_group`, this process's control group was made for it alone.
pub fn launch(account: &str, own_group: bool) -> Result<(), Box<dyn StdError>> {
    let (daemon, account) = (Channel::from_stdin()?, find_account(account)?);
    if rustix::net::sockopt::socket_peercred(&daemon)?.uid.as_raw() != account.uid.as_raw() {
        return Err(format!("only the account `{}` may use the launcher", account.name).into());
    }
    let (uid, _) = daemon.receive::<u32>()?.ok_or("the daemon has gone")?;
    let prepare = || -> Result<PathBuf, Box<dyn StdError>> {
        if uid == 0 || uid == account.uid.as_raw() {
            return Err("the daemon starts no session for root or for its own account. Use an ordinary account".into());
        }
        let user = User::from_uid(uid.into())?.ok_or(format!("uid {uid} is not in the user database"))?;
        accounts::check(&user)?;
        let program = std::env::current_exe()?;
        cgroup::delegate(uid, user.gid.as_raw(), own_group);
        become_user(&user)?;
        Ok(program)
    };
    let prepared = prepare();
    daemon.send(&prepared.as_ref().map(|_| std::process::id()).map_err(ToString::to_string), &[])?;
    Err(Command::new(prepared?).arg0(SUPERVISOR).env_clear().current_dir("/").exec().into())
}
