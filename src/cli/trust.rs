//! `corral trust`: lets the workspace's own files widen the policy, for as long as they do not change.

use std::io::{self, Write};
use std::process::ExitCode;

use super::Outcome;
use crate::claude::checkout;
use crate::claude::hooks::projects_definitions;
use crate::claude::layers::{Project, WorkspaceFile, workspace_files};
use crate::policy::{self, Error, Places, Sources, Stack};
use crate::printing::printable;
use crate::{git, session};

#[derive(clap::Args)]
#[command(
    after_help = "The files are .corral.toml, .mcp.json, .claude/settings.json and .claude/settings.local.json, \
    and the project's skills, commands and agents that have hooks. A locked policy and the ceiling still bind them."
)]
pub struct Trust {
    /// Show what trusting the files would grant, and record nothing
    #[arg(long)]
    dry_run: bool,
    /// Trust the repository's remotes instead, so that your git login is lent for them without a question
    #[arg(long)]
    git: bool,
    /// Stop trusting this workspace's files and remotes
    #[arg(long, conflicts_with = "dry_run")]
    revoke: bool,
}

impl Trust {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let mut out = io::stdout().lock();
        let workspace = printable(&places.cwd.display().to_string());
        if self.git || self.revoke {
            self.trust_remotes(&places, &mut out)?;
        }
        if self.git {
            return Ok(ExitCode::SUCCESS);
        }
        if self.revoke {
            policy::Trust::record(&places, [])?;
            writeln!(out, "No file in {workspace} is trusted now.")?;
            return Ok(ExitCode::SUCCESS);
        }
        let files = workspace_files(&places)?;
        let definitions = projects_definitions(&Project::of(&places), &[]);
        if files.is_empty() && definitions.is_empty() {
            writeln!(
                out,
                "{workspace} has no .corral.toml, .mcp.json or .claude settings, so there is nothing to trust."
            )?;
            return Ok(ExitCode::SUCCESS);
        }
        for file in &files {
            writeln!(out, "{} ({})", printable(&file.source.name), state(file.trusted))?;
            for grant in grants(file, &places)? {
                writeln!(out, "  {}", printable(&grant))?;
            }
        }
        for (owner, definition) in &definitions {
            let is_trusted = policy::Trust::covers(&places, owner, &definition.source)?;
            writeln!(out, "{} ({})", printable(&definition.source.name), state(is_trusted))?;
            let hooks = definition.hooks.as_ref().map_or_else(String::clone, ToString::to_string);
            writeln!(out, "  hooks: {}", printable(&hooks))?;
        }
        if !self.dry_run {
            let sources = definitions.iter().map(|(_, definition)| &definition.source);
            policy::Trust::record(&places, files.iter().map(|file| &file.source).chain(sources))?;
            writeln!(out, "Trusted until a file changes. To undo this, run `corral trust --revoke`.")?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn trust_remotes(&self, places: &Places, out: &mut impl Write) -> io::Result<()> {
        let top = git::work_tree_of(&places.cwd, &places.home, places.uid).unwrap_or(&places.cwd);
        let changed = session::trust_remotes(places, top, !self.revoke, !self.dry_run)?;
        for (address, was_added_by_job) in &changed {
            let standing = match (self.revoke, self.dry_run) {
                (true, _) => "is no longer trusted",
                (false, true) => "would be trusted",
                (false, false) => "is trusted",
            };
            let note = if *was_added_by_job { " (a job added it)" } else { "" };
            writeln!(out, "{} {standing}{note}.", printable(&address.to_string()))?;
        }
        if changed.is_empty() && self.git {
            writeln!(out, "{} has no remote whose trust would change.", printable(&top.to_string_lossy()))?;
        }
        Ok(())
    }
}

fn state(is_trusted: bool) -> &'static str {
    if is_trusted { "trusted already" } else { "new or changed" }
}

/// What `file` adds to the empty policy once it is trusted.
fn grants(file: &WorkspaceFile, places: &Places) -> Result<Vec<String>, Error> {
    let resolved = |trusted| {
        let mut stack = Stack::new(&Sources::default(), places.anchors())?;
        stack.push_workspace(file.mapped.layer.clone(), trusted);
        stack.resolve().map(|effective| effective.policy)
    };
    let widenings = resolved(true)?.widenings(&resolved(false)?);
    let mut grants: Vec<_> = widenings.iter().map(ToString::to_string).collect();
    for hook in &file.mapped.hooks {
        let runs =
            hook.handler.shell_line().map_or_else(|| hook.handler.written.clone().into(), serde_json::Value::from);
        grants.push(format!("hooks.{}: runs {runs}", hook.event));
    }
    grants.extend(file.mapped.settings.iter().flat_map(checkout::needing_trust));
    Ok(grants)
}
