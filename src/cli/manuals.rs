//! Manual pages and shell completions, made from the definitions of the commands.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;

use super::{Cli, Outcome, daemon};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a shell's completions for corral
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    #[command(hide = true)]
    Manuals { directory: PathBuf },
}

impl Command {
    pub fn run(self) -> Outcome {
        match self {
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "corral", &mut script);
                io::stdout().write_all(&script)?;
            }
            Self::Manuals { directory } => {
                clap_mangen::generate_to(Cli::command(), &directory)?;
                clap_mangen::Man::new(daemon::Daemon::command()).section("8").generate_to(&directory)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
