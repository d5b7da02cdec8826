//! `corral diff`, `apply` and `discard`: review what a job did to a copy-on-write workspace.

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use super::Outcome;
use crate::overlay::{Change, Content, GitState, Obstacle, Overlay, Review};
use crate::planner::{Environment, git_configuration};
use crate::policy::Places;
use crate::printing::printable;

#[derive(clap::Args)]
pub struct Which {
    /// The session's id, or the start of it [default: the one with an overlay of this directory]
    session: Option<String>,
}

impl Which {
    fn claim(&self, places: &Places) -> Result<Overlay, Box<dyn Error>> {
        // A runner uses a directory again, and a job that was cancelled has left its overlay there.
        let run = crate::session::ci_run(&Environment::current());
        let (mut chosen, others): (Vec<_>, Vec<_>) =
            Overlay::all(places)?.into_iter().partition(|overlay| match &self.session {
                Some(start) => overlay.about.session.starts_with(start),
                None if run.is_some() => overlay.about.ci_run == run && overlay.overlaps(&places.cwd),
                None => places.cwd.starts_with(&overlay.about.workspace),
            });
        let listed = |overlays: &[Overlay]| -> String {
            let line =
                |overlay: &Overlay| format!("\n  {}  {}", overlay.about.session, shown(&overlay.about.workspace));
            overlays.iter().map(line).collect()
        };
        let overlay = match (chosen.len(), others.len()) {
            (1, _) => chosen.remove(0),
            (0, 0) => Err(
                "there is no overlay. A job that changes something leaves one under `filesystem.workspace = \"overlay\"`",
            )?,
            (0, _) => Err(format!("there is no such overlay. Name one of these sessions:{}", listed(&others)))?,
            _ => Err(format!(
                "there are several overlays. Name one of these sessions, oldest first:{}",
                listed(&chosen)
            ))?,
        };
        overlay.claim()?;
        Ok(overlay)
    }

    fn review(&self, places: &Places, git_state: GitState) -> Result<(Overlay, Review), Box<dyn Error>> {
        let overlay = self.claim(places)?;
        let own_config = git_configuration(&Environment::current(), &places.home);
        let review = overlay
            .review(&overlay.policy(places)?, &own_config, git_state)
            .map_err(|cause| format!("cannot compare the overlay with {}: {cause}", shown(&overlay.about.workspace)))?;
        Ok((overlay, review))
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
    /// Write an exact patch for `git apply` to this file, without protected files and git's own
    #[arg(long, value_name = "FILE", conflicts_with = "summary")]
    patch: Option<std::path::PathBuf>,
}

impl Diff {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let (overlay, Review { changes, divergences, .. }) = self.which.review(&places, GitState::Merge)?;
        if let Some(path) = &self.patch {
            return export(&overlay, &changes, &places, path);
        }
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
        for divergence in &divergences {
            writeln!(out, "conflict in {}", printable(&divergence.to_string()))?;
        }
        if changes.is_empty() && divergences.is_empty() {
            writeln!(out, "The overlay holds no changes. `corral discard` removes it.")?;
        }
        if !self.summary {
            for change in own {
                write!(out, "{}", overlay.patch(change)?)?;
            }
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}

fn export(overlay: &Overlay, changes: &[Change], places: &Places, path: &Path) -> Outcome {
    let workspace = &overlay.about.workspace;
    let top = crate::git::work_tree_of(workspace, &places.home, places.uid).unwrap_or(workspace);
    let mut patch = Vec::new();
    let mut status = ExitCode::SUCCESS;
    for change in changes.iter().filter(|change| change.path.iter().all(|name| name != ".git")) {
        match change.obstacle {
            None => overlay.export(change, top, &mut patch)?,
            Some(_) => writeln!(io::stderr(), "corral: not in the patch: {}", line(change))?,
        }
        if change.obstacle == Some(Obstacle::Conflict) {
            status = ExitCode::FAILURE;
        }
    }
    super::closing::Destination::new(path.into())?.write(&patch, false)?;
    Ok(status)
}

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    which: Which,
    /// Keep your own version of each file that you changed too, and apply the rest
    #[arg(long)]
    skip_conflicts: bool,
    /// Keep your HEAD, index and branches. The job's files arrive uncommitted, and its commits on branches under corral/
    #[arg(long)]
    keep_git: bool,
}

impl Apply {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let git_state = if self.keep_git { GitState::KeepUsers } else { GitState::Merge };
        let (overlay, review) = self.which.review(&places, git_state)?;
        if let Some(refusal) = self.refusal(&review) {
            return Err(refusal.into());
        }
        let made = overlay.apply(&review, &places)?;
        let kept = overlay.set_aside(&review.changes, &places)?;
        overlay.remove()?;

        let mut out = io::stdout().lock();
        writeln!(out, "Applied {made} of {} changes to {}.", review.changes.len(), shown(&overlay.about.workspace))?;
        for change in review.changes.iter().filter(|change| change.obstacle.is_some()) {
            writeln!(out, "{}", line(change))?;
        }
        for saved in &review.saved_refs {
            writeln!(out, "{}", printable(&saved.to_string()))?;
        }
        if let Some(place) = kept {
            writeln!(out, "The job's versions of the files left out are in {}", shown(&place))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Why nothing may be applied, with the remedy.
    fn refusal(&self, review: &Review) -> Option<String> {
        if let Some(lock) = review.locks.first() {
            return Some(format!(
                "nothing was applied, because git is at work in the repository: {} exists. \
                 Wait for git to finish or, if it is not running, remove that file",
                shown(lock)
            ));
        }
        let mut conflicts = String::new();
        for change in review.changes.iter().filter(|change| change.obstacle == Some(Obstacle::Conflict)) {
            conflicts += &format!("\n  {}", shown(&change.path));
        }
        if !review.divergences.is_empty() {
            let mut causes = String::new();
            for divergence in &review.divergences {
                causes += &format!("\n  {}", printable(&divergence.to_string()));
            }
            let skip = if conflicts.is_empty() { "" } else { " --skip-conflicts" };
            return Some(format!(
                "nothing was applied, because the job's work in git does not fit the repository as it is now:{causes}\n\
                 `corral apply --keep-git{skip}` keeps your HEAD, index and branches. The job's files then arrive \
                 uncommitted, and its commits on branches under corral/"
            ));
        }
        if conflicts.is_empty() || self.skip_conflicts {
            return None;
        }
        let keep = if self.keep_git { " --keep-git" } else { "" };
        Some(format!(
            "nothing was applied, because these changed in the workspace after the session began:{conflicts}\n\
             `corral apply{keep} --skip-conflicts` keeps your versions and applies the rest"
        ))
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
        Some(Obstacle::KeptByUser) => "  (yours is kept)",
    };
    format!("{what} {}{slash}{obstacle}", shown(&change.path))
}
