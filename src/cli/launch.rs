//! The commands that start a session.

use std::ffi::OsString;

use super::closing::Closing;
use super::{Outcome, PolicyChoice};
use crate::planner::Environment;
use crate::policy::Places;
use crate::session::{self, Job};

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is the program's own, 128 + the signal that killed it, or 125 when Corral fails."
)]
pub struct Run {
    #[command(flatten)]
    policy: PolicyChoice,
    #[command(flatten)]
    closing: Closing,
    /// The program and its arguments
    #[arg(help_heading = None, required = true, trailing_var_arg = true, value_name = "COMMAND")]
    argv: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Outcome {
        launch(self.policy.get(), self.closing, Job::Program(self.argv))
    }
}

#[derive(clap::Args)]
pub struct Claude {
    #[command(flatten)]
    policy: PolicyChoice,
    #[command(flatten)]
    closing: Closing,
    /// Claude Code's own arguments
    #[arg(help_heading = None, trailing_var_arg = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

impl Claude {
    pub fn run(self) -> Outcome {
        launch(self.policy.get(), self.closing, Job::Agent { arguments: self.arguments, keep_open: false })
    }
}

pub fn as_claude() -> Outcome {
    let policy = std::env::var("CORRAL_POLICY").ok();
    launch(
        policy.as_deref(),
        Closing::from_env()?,
        Job::Agent { arguments: std::env::args().skip(1).collect(), keep_open: false },
    )
}

fn launch(policy: Option<&str>, closing: Closing, job: Job) -> Outcome {
    let request = session::Request {
        policy: policy.map(Into::into),
        places: Places::from_env()?,
        env: Environment::current(),
        job,
        foreground: session::is_foreground(),
        umask: None,
    };
    closing.around(|| session::embedded(request))
}
