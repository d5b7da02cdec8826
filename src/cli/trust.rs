//! `corral trust`: lets the workspace's own files widen the policy, for as long as they do not change.

use std::io::{self, Write};
use std::process::ExitCode;

use super::Outcome;
use crate::claude::layers::{WorkspaceFile, workspace_files};
use crate::policy::{self, Error, Places, Sources, Stack};
use crate::text::printable;

#[derive(clap::Args)]
#[command(after_help = "The files are .corral.toml, .mcp.json, .claude/settings.json and .claude/settings.local.json \
    in the working directory. A locked policy and the ceiling still bind them.")]
pub struct Trust {
    /// Show what trusting the files would grant, and record nothing
    #[arg(long)]
    dry_run: bool,
    /// Stop trusting this workspace's files
    #[arg(long, conflicts_with = "dry_run")]
    revoke: bool,
}

impl Trust {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let mut out = io::stdout().lock();
        let workspace = printable(&places.cwd.display().to_string());
        if self.revoke {
            policy::Trust::record(&places, [])?;
            writeln!(out, "No file in {workspace} is trusted now.")?;
            return Ok(ExitCode::SUCCESS);
        }
        let files = workspace_files(&places, |_| true)?;
        if files.is_empty() {
            writeln!(
                out,
                "{workspace} has no .corral.toml, .mcp.json or .claude settings, so there is nothing to trust."
            )?;
            return Ok(ExitCode::SUCCESS);
        }
        for file in &files {
            let state = if file.trusted { "trusted already" } else { "new or changed" };
            writeln!(out, "{} ({state})", printable(&file.source.name))?;
            grants(file, &places)?.iter().try_for_each(|grant| writeln!(out, "  {}", printable(grant)))?;
        }
        if !self.dry_run {
            policy::Trust::record(&places, files.iter().map(|file| &file.source))?;
            writeln!(out, "Trusted until a file changes. To undo this, run `corral trust --revoke`.")?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// What `file` adds to the empty policy once it is trusted.
fn grants(file: &WorkspaceFile, places: &Places) -> Result<Vec<String>, Error> {
    let resolved = |trusted| {
        let mut stack = Stack::new(&Sources::default(), places.anchors())?;
        stack.push_workspace(file.mapped.layer.clone(), trusted);
        stack.resolve().map(|effective| effective.policy)
    };
    let widenings = resolved(true)?.widenings(&resolved(false)?);
    let hooks = file.mapped.hooks.iter().map(|hook| format!("hooks.{}: runs {}", hook.event, hook.handler["command"]));
    Ok(widenings.iter().map(ToString::to_string).chain(hooks).collect())
}
