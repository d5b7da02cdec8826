//! How a daemon gets a supervisor.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::channel::Channel;
use crate::sandbox::programs;
use crate::wire::waiting::Receive;

const LAUNCHER_SOCKET: &str = "/run/corral-launcher/socket";

pub(super) enum Starter {
    /// A user's daemon runs this program itself.
    Direct(PathBuf),
    /// systemd starts a launcher for each connection to [`LAUNCHER_SOCKET`].
    Activated,
    /// A child that stayed root starts a launcher for each channel that it is sent.
    Spawner(Channel),
}

impl Starter {
    pub fn activated() -> Result<Self, &'static str> {
        if !Path::new(LAUNCHER_SOCKET).exists() {
            return Err("no launcher: start corral-launcher.socket, start corrald as root, or run `corrald --user`");
        }
        Ok(Self::Activated)
    }

    /// Takes the spawner on standard input. Also returns the model key's file, if root has opened that.
    pub fn with_spawner() -> io::Result<(Self, Option<OwnedFd>)> {
        let spawner = Channel::from_stdin()?;
        let ((), mut files) = spawner.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((Self::Spawner(spawner.impatient()?), files.pop()))
    }

    /// Returns the channel on which a new supervisor awaits its assignment, and its process id.
    pub async fn start(&self, uid: u32) -> io::Result<(Channel, u32)> {
        let launcher = match self {
            Self::Direct(program) => {
                let (ours, theirs) = Channel::pair()?;
                let mut command = programs::command(program, programs::SUPERVISOR);
                command.env_clear().current_dir("/").stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
                let supervisor = command.spawn().map_err(|cause| programs::cannot_start(program, &cause))?;
                return Ok((ours.impatient()?, supervisor.id()));
            }
            Self::Activated => super::aside(|| Channel::connect(LAUNCHER_SOCKET.as_ref())).await?,
            Self::Spawner(spawner) => {
                let (ours, theirs) = Channel::pair()?;
                spawner.send(&(), &[theirs.as_fd()])?;
                ours
            }
        };
        let launcher = launcher.impatient()?;
        launcher.send(&uid, &[])?;
        let (reply, _) = launcher.next::<Result<u32, String>>().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((launcher, reply.map_err(io::Error::other)?))
    }
}
