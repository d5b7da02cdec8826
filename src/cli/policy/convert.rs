//! `corral policy import` and `export`

use std::io::{self, Write};
use std::path::PathBuf;

use super::{Outcome, Target, alone, print, report};
use crate::claude::layers::USER_ROOT;
use crate::claude::mapping::{self, Exported};
use crate::policy::{Places, Source};

#[derive(clap::Args)]
#[command(after_help = "The policy goes to standard output, and notes on what was left out to standard error.")]
pub struct Import {
    /// A JSON file, or /dev/stdin
    file: PathBuf,
}

impl Import {
    pub fn run(self, places: &Places) -> Outcome {
        let file = Source::named(&self.file)?;
        let users_own = crate::paths::resolve(&places.home.join(".claude/settings.json"));
        let root = if file.path == Some(users_own) { Some(USER_ROOT) } else { None };
        let (policy, notes) = mapping::import(&file, root, &places.anchors())?;
        report(&notes)?;
        print(&policy)
    }
}

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    target: Target,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Settings)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A project's .claude/settings.json
    Settings,
    /// The TypeScript SDK's options
    Options,
}

impl Export {
    pub fn run(self, places: &Places) -> Outcome {
        let policy = alone(self.target.or_default(), places)?.policy;
        let Exported { json, left_out } = match self.format {
            Format::Settings => mapping::export_settings(&policy),
            Format::Options => mapping::export_options(&policy),
        };
        let mut notes = io::stderr().lock();
        if !left_out.is_empty() {
            writeln!(notes, "left out, because this format cannot express them: {}", left_out.join(", "))?;
        }
        writeln!(
            notes,
            "Claude Code's sandbox confines shell commands only, and lets them read whatever is not denied."
        )?;
        print(&format!("{json:#}\n"))
    }
}
