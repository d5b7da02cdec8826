//! What the agent CLI finds in place of a shell, git, an editor or an MCP server. It hands its arguments and streams to the
//! supervisor, which runs the real program in another sandbox, and then ends as that did. A job's git reaches the user's
//! ssh and signing key the same way.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::SignalFd;
use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::os_text::{any_path, any_variables, any_words};
use crate::wire::Outcome;

/// The status with which a hook blocks its call. The stub is the gate's hook too, and must not fail open.
const BLOCKS: u8 = 2;

pub const DIRECTORY: &str = "/.corral/bin";
/// Only the CLI's sandbox has it.
pub const SOCKET: &str = "/.corral/supervisor";
pub const SERVER: &str = "corral-mcp";
pub const EDITOR: &str = "corral-editor";
pub const CLIPBOARD: &str = "xclip";
/// The stub's name and socket in the other sandboxes, where it serves git.
pub const FOR_GIT: &str = "corral-git";
pub const GIT_SOCKET: &str = "/.corral/git/supervisor";
/// The names that the stub has in the CLI's sandbox.
pub const STUB_NAMES: [&str; 7] = ["bash", "zsh", "sh", "git", SERVER, EDITOR, CLIPBOARD];
/// Those that run the agent's commands.
pub const SHELLS: [&str; 2] = ["bash", "zsh"];

pub fn path(name: &str) -> String {
    format!("{DIRECTORY}/{name}")
}

/// It carries the three standard streams. The stub then sends signal numbers, and waits for an [`Outcome`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ShellRequest {
    pub name: String,
    #[serde(with = "any_words")]
    pub arguments: Vec<OsString>,
    #[serde(with = "any_variables")]
    pub env: BTreeMap<OsString, OsString>,
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
}

pub fn main(name: &str) -> ExitCode {
    match request(name) {
        Ok(Outcome::Signalled(number)) => {
            let _ = Signal::try_from(number)
                .and_then(|signal| SigSet::from(signal).thread_unblock().and_then(|()| raise(signal)));
            Outcome::Signalled(number).status().into()
        }
        Ok(outcome) => {
            if let Outcome::NotStarted { cause, .. } = &outcome {
                eprintln!("corral: {cause}");
            }
            outcome.status().into()
        }
        Err(error) => {
            eprintln!("corral: cannot reach the supervisor: {error}");
            BLOCKS.into()
        }
    }
}

fn request(name: &str) -> io::Result<Outcome> {
    let passed_on = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM]);
    passed_on.thread_block()?;
    let signals = SignalFd::new(&passed_on)?;
    let supervisor = Channel::connect(if name == FOR_GIT { GIT_SOCKET } else { SOCKET }.as_ref())?;
    let shell_request = ShellRequest {
        name: name.into(),
        arguments: std::env::args_os().skip(1).collect(),
        env: std::env::vars_os().collect(),
        cwd: std::env::current_dir()?,
    };
    supervisor.send(&shell_request, &[rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()])?;
    loop {
        let mut watched = [supervisor.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut watched, PollTimeout::NONE)?;
        if watched[0].any() != Some(false) {
            return supervisor
                .receive()?
                .map(|(outcome, _)| outcome)
                .ok_or_else(|| io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(signal) = signals.read_signal()? {
            // If the program has just ended, its outcome is waiting.
            let _ = supervisor.send(&signal.ssi_signo, &[]);
        }
    }
}
