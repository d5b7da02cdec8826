//! `corrald`

use std::process::ExitCode;

use super::Outcome;
use crate::daemon::{self, Scope, launcher};

/// Hosts Corral's sessions for callers on D-Bus.
#[derive(clap::Parser)]
#[command(
    name = "corrald",
    version,
    after_help = "SIGHUP loads the policies again. SIGTERM leaves sessions running, and the next corrald takes them over."
)]
pub struct Daemon {
    /// Serve this user, on the session bus
    #[arg(long, conflicts_with_all = ["system", "account", "launcher"])]
    user: bool,
    /// Serve every user, on the system bus [default]
    #[arg(long)]
    system: bool,
    /// The account that the system daemon runs as
    #[arg(long, default_value = "corral", value_name = "NAME")]
    account: String,
    /// Be the launcher, in a control group that is its own or shared
    #[arg(long, hide = true, value_parser = ["own", "shared"])]
    launcher: Option<String>,
}

impl Daemon {
    pub fn run(self) -> Outcome {
        match self.launcher {
            Some(group) => launcher::launch(&self.account, group == "own")?,
            None if self.user => daemon::run(&Scope::User)?,
            None => daemon::run(&Scope::System { account: self.account })?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
