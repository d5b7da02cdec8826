//! `corrald`

use std::process::ExitCode;

use super::Outcome;
use crate::daemon::{self, Scope};
use crate::sandbox::launcher::DEFAULT_ACCOUNT;

/// Hosts Corral's sessions for callers on D-Bus.
#[derive(clap::Parser)]
#[command(
    name = "corrald",
    version,
    after_help = "SIGHUP loads the policies again. SIGTERM leaves sessions running, and the next corrald takes them over."
)]
pub struct Daemon {
    /// Serve this user, on the session bus
    #[arg(long, conflicts_with_all = ["system", "account", "with_spawner"])]
    user: bool,
    /// Serve every user, on the system bus [default]
    #[arg(long)]
    system: bool,
    /// The account that the system daemon runs as
    #[arg(long, default_value = DEFAULT_ACCOUNT, value_name = "NAME")]
    account: String,
    /// Standard input leads to a process that starts launchers
    #[arg(long, hide = true)]
    with_spawner: bool,
}

impl Daemon {
    pub fn run(self) -> Outcome {
        daemon::run(&if self.user { Scope::User } else { Scope::System { with_spawner: self.with_spawner } })?;
        Ok(ExitCode::SUCCESS)
    }
}
