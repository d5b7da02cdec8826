//! `corral diff`, `apply` and `discard`: review what a job did to a copy-on-write workspace.

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use super::Outcome;
use crate::overlay::{Change, Content, Obstacle, Overlay};
use crate::planner::{Environment, git_configuration};
use crate::policy::Places;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Which {
    /// The session's id, or the start of it [default: the one with an overlay of this directory]
    session: Option<String>,
}

impl Which {
    fn claim(&self, places: &Places) -> Result<Overlay, Box<dyn Error>> {
        let (mut chosen, others): (Vec<_>, Vec<_>) =
            Overlay::all(places)?.into_iter().partition(|overlay| match &self.session {
                Some(start) => overlay.about.session.starts_with(start),
                None => places.cwd.starts_with(&overlay.about.workspace),
            });
        let listed = |overlays: &[Overlay]| -> String {
            let line =
                |overlay: &Overlay| format!("\n  {}  {}", overlay.about.session, shown(&overlay.about.workspace));
            overlays.iter().map(line).collect()
        };
        let overlay = match (chosen.len(), others.len()) {
            (1, _) => chosen.remove(0),
            (0, 0) => Err("there is no overlay. A job leaves one under `filesystem.workspace = \"overlay\"`")?,
            (0, _) => Err(format!("there is no such overlay. Name one of these sessions:{}", listed(&others)))?,
            _ => Err(format!(
                "there are several overlays. Name one of these sessions, oldest first:{}",
                listed(&chosen)
            ))?,
        };
        overlay.claim()?;
        Ok(overlay)
    }

    fn changes(&self, places: &Places) -> Result<(Overlay, Vec<Change>), Box<dyn Error>> {
        let overlay = self.claim(places)?;
        let changes =
            overlay.changes(&overlay.policy(places)?, &git_configuration(&Environment::current(), &places.home));
        let changes = changes
            .map_err(|cause| format!("cannot compare the overlay with {}: {cause}", shown(&overlay.about.workspace)))?;
        Ok((overlay, changes))
    }

    pub fn discard(self) -> Outcome {
        let overlay = self.claim(&Places::from_env()?)?;
        let kept = if overlay.is_partly_applied() { " What was applied already stays." } else { "" };
        overlay.remove()?;
        writeln!(io::stdout(), "Discarded the changes of session {}.{kept}", overlay.about.session)?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    which: Which,
    /// List the paths, without their content
    #[arg(long)]
    summary: bool,
}

impl Diff {
    pub fn run(self) -> Outcome {
        let (overlay, changes) = self.which.changes(&Places::from_env()?)?;
        let mut out = io::BufWriter::new(io::stdout().lock());
        let (internal, own): (Vec<_>, Vec<_>) = changes.iter().partition(|change| change.is_gits_bookkeeping());
        let is_implied = |change: &&Change| {
            let is_new_directory = change.before.is_none() && change.after == Some(Content::Directory);
            is_new_directory && overlay.upper(&change.path).read_dir().is_ok_and(|mut names| names.next().is_some())
        };
        for change in own.iter().copied().filter(|change| !is_implied(change)) {
            writeln!(out, "{}", line(change))?;
        }
        if !internal.is_empty() {
            writeln!(out, "and {} of git's objects, logs and other records", internal.len())?;
        }
        if changes.is_empty() {
            writeln!(out, "The overlay holds no changes. `corral discard` removes it.")?;
        }
        for change in own.iter().filter(|_| !self.summary) {
            write!(out, "{}", overlay.patch(change)?)?;
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    which: Which,
    /// Keep your own version of each file that you changed too, and apply the rest
    #[arg(long)]
    skip_conflicts: bool,
}

impl Apply {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let (overlay, changes) = self.which.changes(&places)?;
        let with = |obstacle| changes.iter().filter(move |change| change.obstacle == Some(obstacle));
        let conflicts: String = with(Obstacle::Conflict).map(|change| format!("\n  {}", shown(&change.path))).collect();
        if !conflicts.is_empty() && !self.skip_conflicts {
            Err(format!(
                "nothing was applied, because these changed in the workspace after the session began:{conflicts}\n\
                 `corral apply --skip-conflicts` keeps your versions and applies the rest"
            ))?;
        }
        let made = overlay.apply(&changes)?;
        let left_out: Vec<_> = changes.iter().filter(|change| change.obstacle.is_some()).collect();
        let kept = overlay.set_aside(&changes, &places)?;
        overlay.remove()?;

        let mut out = io::stdout().lock();
        writeln!(out, "Applied {made} of {} changes to {}.", changes.len(), shown(&overlay.about.workspace))?;
        left_out.iter().try_for_each(|change| writeln!(out, "{}", line(change)))?;
        if let Some(place) = kept {
            writeln!(out, "The job's versions of the files left out are in {}", shown(&place))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

fn line(change: &Change) -> String {
    let what = match (&change.before, &change.after) {
        (None, _) => "added   ",
        (_, None) => "deleted ",
        _ => "modified",
    };
    let slash = if change.after.as_ref().or(change.before.as_ref()) == Some(&Content::Directory) { "/" } else { "" };
    let obstacle = match change.obstacle {
        None => "",
        Some(Obstacle::Protected) => "  (protected: not applied)",
        Some(Obstacle::Conflict) => "  (conflict: you changed it too)",
    };
    format!("{what} {}{slash}{obstacle}", shown(&change.path))
}
