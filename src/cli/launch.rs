//! The commands that start a session.

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use rustix::process::umask;

use super::closing::Closing;
use super::{Outcome, PolicyChoice, claude};
use crate::daemon::client::{Bus, Client, system_daemon_is_installed, user_daemon_was_started};
use crate::planner::Environment;
use crate::policy::{Places, Source};
use crate::printing::printable;
use crate::session::{self, Job, Request};

#[derive(clap::Parser)]
pub enum Command {
    /// Run any program in the sandbox
    Run(Run),
    /// Run Claude Code under a policy
    Claude(Claude),
}

impl Command {
    pub fn run(self) -> Outcome {
        let (policy, closing, is_detached, job) = match self {
            Self::Run(Run { policy, closing, detach, argv }) => (policy.policy, closing, detach, Job::Program(argv)),
            Self::Claude(Claude { policy, closing, detach, keep_open, arguments }) => {
                let places = Places::from_env()?;
                if std::env::args_os().nth_back(arguments.len()).is_none_or(|before| before != "--") {
                    claude::check_ambiguity(&arguments, &places)?;
                }
                let policy = policy.filter(|choice| !choice.is_empty());
                if let Some(outcome) = claude::subcommand(&arguments, policy.as_deref(), &places) {
                    return outcome;
                }
                (policy, closing, detach, Job::Agent { arguments, keep_open })
            }
        };
        if is_detached { detach(policy.as_deref(), job) } else { launch(policy.as_deref(), closing, job) }
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is the program's own, 128 + the signal that killed it, or 125 when Corral fails."
)]
pub struct Run {
    #[command(flatten)]
    policy: PolicyChoice,
    #[command(flatten)]
    closing: Closing,
    /// Leave the session to the daemon, and print its id
    #[arg(help_heading = None, long, short, conflicts_with_all = ["fail_on_denial", "junit"])]
    detach: bool,
    /// The program and its arguments
    #[arg(help_heading = None, required = true, trailing_var_arg = true, value_name = "COMMAND")]
    argv: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Claude {
    /// A policy's name or path [default: workstation]
    #[arg(long, env = "CORRAL_POLICY", value_name = "POLICY")]
    policy: Option<String>,
    #[command(flatten)]
    closing: Closing,
    /// Leave the session to the daemon, and print its id
    #[arg(help_heading = None, long, conflicts_with_all = ["fail_on_denial", "junit"])]
    detach: bool,
    /// Wait for more prompts from `corral send`, until stopped
    #[arg(help_heading = None, long, requires = "detach")]
    keep_open: bool,
    /// Claude Code's own arguments, after any of the options
    #[arg(help_heading = None, trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

pub fn as_claude(arguments: Vec<OsString>) -> Outcome {
    let policy = std::env::var("CORRAL_POLICY").ok();
    let arguments = arguments.into_iter().map(OsString::into_string).collect::<Result<_, _>>();
    let arguments = arguments.map_err(|argument| format!("the argument {argument:?} is not UTF-8"))?;
    launch(policy.as_deref(), Closing::from_env()?, Job::Agent { arguments, keep_open: false })
}

fn launch(policy: Option<&str>, closing: Closing, job: Job) -> Outcome {
    closing.around(|| {
        let request = request(policy, job)?;
        match daemon(&request.places)? {
            Some(daemon) => daemon.attach(&request),
            None => Ok(session::embedded(request)?),
        }
    })
}

fn detach(policy: Option<&str>, job: Job) -> Outcome {
    let request = request(policy, job)?;
    let daemon = daemon(&request.places)?.ok_or("--detach needs a daemon. Start one with `corrald --user`")?;
    writeln!(io::stdout(), "{}", daemon.detach(&request)?)?;
    Ok(ExitCode::SUCCESS)
}

fn request(policy: Option<&str>, job: Job) -> Result<Request, Box<dyn Error>> {
    let mut places = Places::from_env()?;
    let policy = policy.filter(|choice| !choice.is_empty());
    // A path such as /dev/fd/63 means something to this process only.
    let path = policy.and_then(|choice| places.policy_path(choice, &places.cwd));
    let is_private = |path: &std::path::PathBuf| path.starts_with("/dev") || path.starts_with("/proc");
    places.passed = path.filter(is_private).map(|path| Source::named(&path)).transpose()?;
    let mask = umask(rustix::fs::Mode::empty());
    umask(mask);
    Ok(Request {
        policy: policy.map(Into::into),
        places,
        env: Environment::current(),
        job,
        foreground: session::is_foreground(),
        umask: Some(mask.bits()),
    })
}

/// The daemon that hosts this user's sessions, if there is one. The system daemon starts none for root.
fn daemon(places: &Places) -> Result<Option<Client>, Box<dyn Error>> {
    if places.uid != 0 && system_daemon_is_installed() {
        return Client::connect(Bus::System).map(Some);
    }
    if !user_daemon_was_started(places) {
        return Ok(None);
    }
    match Client::connect(Bus::Session) {
        Ok(client) => Ok(Some(client)),
        Err(error) => {
            writeln!(io::stderr(), "corral: running without your daemon: {}", printable(&error.to_string()))?;
            Ok(None)
        }
    }
}
