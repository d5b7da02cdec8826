//! `corral audit`

mod export;
mod integrity;
mod list;
mod ocsf;
mod replay;
mod report;
mod selection;
mod summary;

use std::error::Error;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub(super) use self::selection::{Selection, each};
use super::Outcome;
use crate::audit::{self, Directory, Fleet, Store};
use crate::daemon::client::{Bus, Client, Trails, system_daemon_is_installed};
use crate::policy::Places;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the decisions on tool calls and connections, oldest session first
    List(list::List),
    /// Add up sessions, denials, tokens and cost
    Summary(summary::Summary),
    /// Check that no record or file was edited, removed or reordered
    Verify(integrity::Verify),
    /// Print hashes that vouch for the trail so far, to be kept on another machine
    Checkpoint(Trail),
    /// Write records as JSON Lines, permission_denials, CSV or OCSF
    Export(export::Export),
    /// Write one self-contained HTML page about the sessions and their denials
    Report(report::Report),
    /// Show which past decisions another policy would change
    Replay(replay::Replay),
    /// Remove or archive old sessions, keeping the trail verifiable
    Prune(integrity::Prune),
}

impl Command {
    pub fn run(self) -> Outcome {
        match self {
            Self::List(list) => list.run(),
            Self::Summary(summary) => summary.run(),
            Self::Verify(verify) => verify.run(),
            Self::Checkpoint(trail) => integrity::checkpoint(&trail),
            Self::Export(export) => export.run(),
            Self::Report(report) => report.run(),
            Self::Replay(replay) => replay.run(),
            Self::Prune(prune) => prune.run(),
        }
    }
}

/// The logs that the caller may read. Root's own sessions are embedded ones.
fn store(everyone: bool) -> Result<Box<dyn Store>, Box<dyn Error>> {
    let places = Places::from_env()?;
    match (system_daemon_is_installed(), everyone) {
        (false, true) => Err("--everyone needs the system daemon, which is not installed".into()),
        (true, _) if everyone || places.uid != 0 => {
            Ok(Box::new(Trails { client: Client::connect(Bus::System)?, everyone }))
        }
        _ => Ok(Box::new(Directory(audit::directory(&places.state_dir)))),
    }
}

/// The options that choose a trail.
#[derive(clap::Args)]
pub struct Trail {
    /// Use this audit directory, such as a copy or an archive, or a directory of those; may be repeated
    #[arg(long, value_name = "DIR")]
    dir: Vec<PathBuf>,
    /// Use every user's trail, from the system daemon
    #[arg(long, conflicts_with = "dir")]
    everyone: bool,
}

impl Trail {
    pub fn store(&self) -> Result<Box<dyn Store>, Box<dyn Error>> {
        match <[_; 1]>::try_from(self.named()?) {
            Ok([directory]) => Ok(Box::new(directory)),
            Err(none) if none.is_empty() => store(self.everyone),
            Err(several) => Ok(Box::new(Fleet(several))),
        }
    }

    /// A mistyped directory must not pass for a clean trail.
    fn named(&self) -> Result<Vec<Directory>, String> {
        let mut all: Vec<Directory> = Vec::new();
        for path in &self.dir {
            let found =
                trails_in(path, DEEPEST_TRAIL).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
            if found.is_empty() {
                return Err(format!(
                    "{} holds no audit trail; name the directory that has `index` in it",
                    path.display()
                ));
            }
            all.extend(found);
        }
        let mut seen = std::collections::BTreeSet::new();
        all.retain(|directory| seen.insert(crate::paths::resolve(&directory.0)));
        Ok(all)
    }
}

/// As in `fleet/HOST/corral/audit`.
const DEEPEST_TRAIL: usize = 3;

/// `path` if it holds a trail, or else the trails below it.
fn trails_in(path: &Path, depth: usize) -> io::Result<Vec<Directory>> {
    let directory = Directory(path.into());
    let names = directory.names()?;
    if names.iter().any(|name| Path::new(name).ends_with("index")) {
        return Ok(vec![directory]);
    }
    let mut found = Vec::new();
    for entry in std::fs::read_dir(path).into_iter().flatten().filter(|_| depth > 0) {
        let below = entry?.path();
        if below.is_dir() {
            found.extend(trails_in(&below, depth - 1)?);
        }
    }
    // Beside other trails, such a file is a checkpoint or an export. Alone, it is of a trail that has lost its index.
    let has_trails = found.iter().any(|below| below.0.parent() != Some(path) || below.0.join("index").exists());
    if !has_trails && names.iter().any(|name| name.ends_with(".jsonl")) {
        return Ok(vec![directory]);
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

/// The `--output` option.
#[derive(clap::Args)]
struct Output {
    /// Write to this file instead of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Output {
    fn open(&self) -> Result<BufWriter<Box<dyn Write>>, String> {
        let Some(path) = &self.output else { return Ok(BufWriter::new(Box::new(io::stdout().lock()))) };
        // It is as private as the log that it comes from.
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        Ok(BufWriter::new(Box::new(file.map_err(|cause| format!("cannot write {}: {cause}", path.display()))?)))
    }
}

/// A record as it is stored. JSON leaves some control characters as they are, so for a terminal those are escaped.
fn stored_line(line: String) -> String {
    static IS_TERMINAL: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::io::IsTerminal::is_terminal(&std::io::stdout()));
    if *IS_TERMINAL { crate::printing::printable_json(&line) } else { line }
}
