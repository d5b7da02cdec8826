//! `corral prune`: shows and frees what Corral keeps for this user. It never touches the audit trail.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{Outcome, table};
use crate::overlay::Overlay;
use crate::policy::Places;
use crate::policy::values::Size;
use crate::printing::printable_json;
use crate::saving::remove_tree;
use crate::session::{AGENTS_DIRECTORY, CACHES, HOMES, WORKSPACE};
use crate::undo::Store;

const DAY: u64 = 24 * 3600;

#[derive(clap::Args)]
#[command(
    after_help = "What a running session uses is never removed. Nor are the trail, your grants and your trust, or an \
agent's conversations and memory. An overlay holds work that you have not applied, so it goes by age alone."
)]
pub struct Prune {
    /// Show what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Remove what has not been used for this many days
    #[arg(long, value_name = "DAYS", default_value_t = 30)]
    older_than: u32,
    /// Then remove the oldest, caches first, until the rest fits in a size such as 10G
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| Size::try_from(text.to_owned()))]
    max_size: Option<Size>,
    /// Print a line of JSON for each item
    #[arg(long)]
    json: bool,
}

/// In the order in which they give way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Cache,
    Undo,
    Home,
    Overlay,
}

#[derive(Serialize)]
struct Item {
    kind: Kind,
    workspace: String,
    bytes: u64,
    days_unused: u64,
    in_use: bool,
    freed: bool,
    #[serde(skip)]
    unused: Duration,
    #[serde(skip)]
    trees: Vec<PathBuf>,
    /// What a session locks, and the file that goes first, so that no half of the item is left in use.
    #[serde(skip)]
    lock: PathBuf,
    #[serde(skip)]
    mark: Option<PathBuf>,
}

/// The space that a tree takes. `seen` has the files that have been counted under another name.
fn size(path: &Path, seen: &mut HashSet<(u64, u64)>) -> u64 {
    let mut total = 0;
    let mut waiting = vec![path.to_owned()];
    while let Some(path) = waiting.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        if found.is_dir() {
            waiting.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        if found.nlink() == 1 || seen.insert((found.dev(), found.ino())) {
            total += found.blocks() * 512;
        }
    }
    total
}

fn claim(lock: &Path) -> Option<File> {
    File::open(lock).ok().filter(|file| file.try_lock().is_ok())
}

impl Item {
    fn new(kind: Kind, workspace: &Path, trees: Vec<PathBuf>, lock: PathBuf, mark: Option<PathBuf>) -> Self {
        let used = lock.metadata().and_then(|found| found.modified()).unwrap_or_else(|_| SystemTime::now());
        let unused = used.elapsed().unwrap_or_default();
        let mut seen = HashSet::new();
        Self {
            kind,
            workspace: workspace.display().to_string(),
            bytes: trees.iter().map(|tree| size(tree, &mut seen)).sum(),
            days_unused: unused.as_secs() / DAY,
            in_use: claim(&lock).is_none(),
            freed: false,
            unused,
            trees,
            lock,
            mark,
        }
    }

    fn free(&mut self, is_dry_run: bool) -> io::Result<()> {
        let Some(lock) = claim(&self.lock) else {
            self.in_use = true;
            return Ok(());
        };
        if !is_dry_run {
            let used = lock.metadata()?.modified()?;
            self.mark.iter().try_for_each(fs::remove_file)?;
            for tree in &self.trees {
                remove_tree(tree)
                    .map_err(|error| io::Error::other(format!("cannot remove {}: {error}", tree.display())))?;
            }
            // The rest of a home is no younger for it.
            lock.set_modified(used)?;
        }
        self.freed = true;
        Ok(())
    }
}

fn items(places: &Places) -> io::Result<Vec<Item>> {
    let mut items = Vec::new();
    for entry in fs::read_dir(places.state_dir.join(HOMES)).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let workspace = entry.join(WORKSPACE).read_link().unwrap_or_else(|_| "(not known)".into());
        let parts = fs::read_dir(&entry).into_iter().flatten().flatten();
        let parts = parts
            .filter(|part| part.file_type().is_ok_and(|kind| kind.is_dir()) && part.file_name() != AGENTS_DIRECTORY);
        let (caches, homes) = parts.map(|part| part.path()).partition(|part: &PathBuf| part.ends_with(CACHES));
        for (kind, trees) in [(Kind::Cache, caches), (Kind::Home, homes)] {
            if !Vec::is_empty(&trees) {
                items.push(Item::new(kind, &workspace, trees, entry.clone(), None));
            }
        }
    }
    for Store { path, about, .. } in Store::all(places) {
        items.push(Item::new(
            Kind::Undo,
            &about.workspace,
            vec![path.clone()],
            path.clone(),
            Some(path.join("about.json")),
        ));
    }
    for Overlay { store, about, .. } in Overlay::all(places)? {
        let about_file = store.join("about.json");
        items.push(Item::new(Kind::Overlay, &about.workspace, vec![store], about_file.clone(), Some(about_file)));
    }
    items.sort_by_key(|item| (item.kind, std::cmp::Reverse(item.unused)));
    Ok(items)
}

fn in_mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

impl Prune {
    pub fn run(self) -> Outcome {
        let mut items = items(&Places::from_env()?)?;
        for item in items.iter_mut().filter(|item| item.days_unused >= self.older_than.into()) {
            item.free(self.dry_run)?;
        }
        let mut kept: u64 = items.iter().filter(|item| !item.freed).map(|item| item.bytes).sum();
        for item in items.iter_mut().filter(|item| !item.freed && item.kind != Kind::Overlay) {
            if self.max_size.is_some_and(|Size(most)| kept > most) {
                item.free(self.dry_run)?;
                kept -= if item.freed { item.bytes } else { 0 };
            }
        }
        let mut out = io::stdout().lock();
        if self.json {
            for item in &items {
                writeln!(out, "{}", printable_json(&serde_json::to_string(item)?))?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        let gone = if self.dry_run { "would be freed" } else { "freed" };
        let row = |item: &Item| {
            let state = if item.freed {
                gone
            } else if item.in_use {
                "in use"
            } else {
                "kept"
            };
            let days = item.days_unused.to_string();
            [crate::policy::word(&item.kind), item.workspace.clone(), in_mebibytes(item.bytes), days, state.into()]
        };
        if !items.is_empty() {
            writeln!(out, "{}", table(["KIND", "WORKSPACE", "SIZE", "DAYS UNUSED", "STATE"], items.iter().map(row)))?;
        }
        let freed = items.iter().filter(|item| item.freed).map(|item| item.bytes).sum();
        writeln!(out, "{} {gone}, {} kept.", in_mebibytes(freed), in_mebibytes(kept))?;
        Ok(ExitCode::SUCCESS)
    }
}
