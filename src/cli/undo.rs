//! `corral changes` and `corral undo`: see what a session did to your files, and take it back.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::Outcome;
use crate::policy::{Places, word};
use crate::printing::{counted, printable, printable_json};
use crate::session::random_id;
use crate::undo::{self, Change, Kind, Log, Obstacle, Plan, Store};

#[derive(clap::Args)]
struct Which {
    /// The session's id, or the start of it [default: the latest that changed files from this directory]
    session: Option<String>,
}

impl Which {
    fn store(&self, places: &Places) -> Result<Store, Box<dyn Error>> {
        let mut stores = Store::all(places);
        let Some(start) = &self.session else {
            stores.retain(|store| store.about.undoes.is_none() && places.cwd.starts_with(&store.about.workspace));
            return Ok(stores.pop().ok_or(
                "no session of the last 7 days has changed files from this directory with `filesystem.undo` on",
            )?);
        };
        stores.retain(|store| store.about.session.starts_with(start));
        match (stores.pop(), stores.is_empty()) {
            (Some(store), true) => Ok(store),
            (Some(_), false) => Err(format!("several sessions start with `{start}`. Give more of the id").into()),
            (None, _) => {
                Err(format!("no changes are kept for the session `{start}`. It made none, had no undo, or is too old")
                    .into())
            }
        }
    }
}

fn below<'a>(path: &'a Path, store: &Store) -> &'a Path {
    path.strip_prefix(&store.about.workspace).ok().filter(|below| !below.as_os_str().is_empty()).unwrap_or(path)
}

fn shown(path: &Path, store: &Store) -> String {
    printable(&below(path, store).to_string_lossy())
}

/// The directory that stands for `path` in a listing, if it is build output or in a `.git`.
fn group(path: &Path, store: &Store) -> Option<PathBuf> {
    let root = if path.starts_with(&store.about.workspace) { &store.about.workspace } else { Path::new("/") };
    let git_dir = || Some(path.ancestors().skip(1).filter(|above| above.ends_with(".git")).last()?.to_owned());
    let directory = store.about.build_output.around(path, root).or_else(git_dir)?;
    Some(below(&directory, store).to_owned())
}

/// Lines about single paths, and counts for the directories that have too many to be worth a line each.
#[derive(Default)]
struct Listing {
    lines: Vec<String>,
    groups: BTreeMap<(PathBuf, String), u64>,
}

impl Listing {
    fn add(&mut self, verb: &str, group: Option<PathBuf>, rest: String) {
        match group {
            Some(group) => *self.groups.entry((group, verb.to_owned())).or_default() += 1,
            None => self.lines.push(format!("  {verb:9}{rest}")),
        }
    }

    fn write(&mut self, out: &mut impl Write) -> io::Result<()> {
        let Self { lines, groups } = std::mem::take(self);
        for line in lines {
            writeln!(out, "{line}")?;
        }
        for ((group, verb), count) in groups {
            writeln!(out, "  {verb:9}{} in {}", counted(count, "path"), printable(&group.to_string_lossy()))?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Changes {
    #[command(flatten)]
    which: Which,
    /// List the paths, without their content
    #[arg(long)]
    summary: bool,
    /// Print one JSON object for each change
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct ChangeLine<'a> {
    session: &'a str,
    call: Option<&'a str>,
    path: String,
    change: Kind,
    from: Option<String>,
    kept: bool,
    diff: Option<String>,
}

impl Changes {
    pub fn run(self) -> Outcome {
        let store = self.which.store(&Places::from_env()?)?;
        let log = Log::read(&store, 0)?;
        let changes = undo::by_call(&store, &log);
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.json {
            for change in &changes {
                let line = ChangeLine {
                    session: &store.about.session,
                    call: change.call.as_deref(),
                    path: change.path.to_string_lossy().into_owned(),
                    change: change.kind(),
                    from: change.from.as_ref().map(|from| from.to_string_lossy().into_owned()),
                    kept: !change.is_lost(&store, &log),
                    diff: if self.has_diff(change, &store) {
                        change.patch(&store, &log, below(&change.path, &store))?
                    } else {
                        None
                    },
                };
                writeln!(out, "{}", printable_json(&serde_json::to_value(line)?))?;
            }
        } else {
            writeln!(
                out,
                "Session {} in {}",
                store.about.session,
                printable(&store.about.workspace.to_string_lossy())
            )?;
            for of_call in changes.chunk_by(|one, other| one.call == other.call) {
                self.write_call(&mut out, &store, &log, of_call)?;
            }
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }

    fn has_diff(&self, change: &Change, store: &Store) -> bool {
        !self.summary && change.is_file() && change.from.is_none() && group(&change.path, store).is_none()
    }

    fn write_call(&self, out: &mut impl Write, store: &Store, log: &Log, changes: &[Change]) -> io::Result<()> {
        if let Some(call) = changes.first().and_then(|change| change.call.as_ref()) {
            let subject = store.about.calls.iter().rfind(|(id, _)| id == call).map_or("", |(_, subject)| subject);
            writeln!(out, "\n{}", printable(format!("Call {call}  {subject}").trim_end()))?;
        }
        let mut listing = Listing::default();
        for change in changes {
            let is_gits_state = !change.is_gits_bookkeeping()
                && group(&change.path, store).is_some_and(|group| group.ends_with(".git"));
            let mut rest = shown(&change.path, store);
            if let Some(from) = &change.from {
                rest = format!("{} to {rest}", shown(from, store));
            } else if !change.is_file() {
                rest.push('/');
            }
            let mut verb = word(&change.kind());
            if change.is_lost(store, log) {
                verb += " (old version not kept) ";
            }
            listing.add(&verb, if is_gits_state { None } else { group(&change.path, store) }, rest);
        }
        listing.write(out)?;
        for change in changes.iter().filter(|change| self.has_diff(change, store)) {
            match change.patch(store, log, below(&change.path, store))? {
                Some(patch) => write!(out, "{patch}")?,
                None => {
                    writeln!(out, "\nNo diff of {}: it has changed since, or was not kept", shown(&change.path, store))?
                }
            }
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if anything had to be left as it is.")]
pub struct Undo {
    #[command(flatten)]
    which: Which,
    /// Take back only this tool call and those after it
    #[arg(long, value_name = "ID")]
    call: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Undo {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let mut store = self.which.store(&places)?;
        store.claim()?;
        let session = &store.about.session;
        let plan = undo::plan(&places, &store, self.call.as_deref())?;
        let plan = plan.ok_or_else(|| {
            format!("session {session} has no such call. `corral changes` lists those that changed something")
        })?;
        let mut out = io::stdout().lock();
        let mut is_whole = plan.obstacles.is_empty();
        if plan.is_empty() {
            writeln!(out, "Nothing of session {session} is left that can be taken back.")?;
            write_left(&mut out, &store, &plan)?;
        } else {
            write_plan(&mut out, &store, &plan)?;
            if !self.yes && !confirm(&mut out)? {
                return Err("nothing was changed. Answer `y`, or add --yes".into());
            }
            let own = random_id::<8>()?;
            let left = undo::carry_out(&places, &store, plan, &own).map_err(|error| {
                format!("{error}. No version is lost; correct that, and run the same command again")
            })?;
            write_obstacles(&mut out, &store, &left)?;
            is_whole &= left.is_empty();
            writeln!(out, "Done. To reverse this, run: corral undo {own}")?;
        }
        Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn write_plan(out: &mut impl Write, store: &Store, plan: &Plan) -> io::Result<()> {
    writeln!(out, "Taking back session {} will:", store.about.session)?;
    let mut listing = Listing::default();
    for (verb, path, from) in plan.summary() {
        let path = &path;
        let start = from.map(|from| format!("{} back to ", shown(from, store))).unwrap_or_default();
        let is_reference = below(path, store).starts_with(".git/refs");
        listing.add(verb, if is_reference { None } else { group(path, store) }, start + &shown(path, store));
    }
    listing.write(out)?;
    write_left(out, store, plan)
}

fn write_left(out: &mut impl Write, store: &Store, plan: &Plan) -> io::Result<()> {
    write_obstacles(out, store, &plan.obstacles)?;
    for (path, kept) in plan.old_versions.iter().filter(|(path, _)| plan.obstacles.contains_key(*path)) {
        writeln!(out, "The old version of {} is {}", shown(path, store), shown(kept, store))?;
    }
    Ok(())
}

fn write_obstacles(out: &mut impl Write, store: &Store, obstacles: &BTreeMap<PathBuf, Obstacle>) -> io::Result<()> {
    let mut listing = Listing::default();
    for (path, obstacle) in obstacles {
        listing.add(&format!("leave ({obstacle}) "), group(path, store), shown(path, store));
    }
    listing.write(out)
}

fn confirm(out: &mut impl Write) -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    write!(out, "Go ahead? [y/N] ")?;
    out.flush()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
