//! The commands that start a session.

use std::ffi::OsString;

use super::{Outcome, PolicyChoice};
use crate::planner::Environment;
use crate::policy::{Places, Sources};
use crate::session::{self, Job, Launch};

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is the program's own, 128 + the signal that killed it, or 125 when Corral fails."
)]
pub struct Run {
    #[command(flatten)]
    policy: PolicyChoice,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    argv: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Outcome {
        launch(self.policy.get(), Job::Program(self.argv))
    }
}

fn launch(policy: Option<&str>, job: Job) -> Outcome {
    let places = Places::from_env()?;
    let sources = Sources::load(policy, &places)?;
    let launch = Launch { id: session::new_id()?, places, sources, env: Environment::current(), job };
    Ok(session::supervise(launch, None)?.into())
}
