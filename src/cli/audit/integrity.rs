//! `corral audit verify`, `checkpoint` and `prune`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use jiff::Timestamp;

use super::selection::cutoff;
use super::{Outcome, Trail};
use crate::audit::{self, Checkpoint, Findings, Problem};
use crate::policy::Places;
use crate::printing::{counted, printable};

const MOST_NAMED: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if there is any problem.")]
pub struct Verify {
    #[command(flatten)]
    trail: Trail,
    /// Also require what this checkpoint, export or journal copy holds; may be repeated
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Print the findings as one JSON object
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self) -> Outcome {
        let mut checkpoint = Checkpoint::default();
        for path in &self.checkpoint {
            checkpoint.read(path)?;
        }
        let findings = audit::verify(&*self.trail.store()?, checkpoint)?;
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", serde_json::to_string(&findings)?)?;
        } else {
            write!(out, "{}{}", listed(&findings.problems), summary(&findings))?;
        }
        Ok(status(&findings.problems))
    }
}

fn listed(problems: &[Problem]) -> String {
    let line = |Problem { file, line, cause }: &Problem| {
        printable(&format!("{file}{}: {cause}", line.map(|line| format!(":{line}")).unwrap_or_default())) + "\n"
    };
    problems.iter().map(line).collect()
}

fn status(problems: &[Problem]) -> ExitCode {
    if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn summary(Findings { sessions, records, pruned, unclosed, problems, .. }: &Findings) -> String {
    let mut lines = Vec::new();
    if !unclosed.is_empty() {
        let more = if unclosed.len() > MOST_NAMED { " …" } else { "" };
        lines.push(format!(
            "{} not closed (running or killed), so only a checkpoint can show a cut tail: {}{more}",
            counted(unclosed.len() as u64, "session"),
            printable(&unclosed[..unclosed.len().min(MOST_NAMED)].join(" "))
        ));
    }
    if *pruned > 0 {
        lines.push(format!("{} pruned, as the index records.", counted(*pruned, "session")));
    }
    let verdict = if problems.is_empty() { "Intact".into() } else { counted(problems.len() as u64, "problem") };
    lines.push(format!("{verdict}: checked {} in {}.", counted(*records, "record"), counted(*sessions, "session")));
    lines.join("\n") + "\n"
}

/// A damaged trail gets a checkpoint too, which keeps it from being changed any further.
pub fn checkpoint(trail: &Trail) -> Outcome {
    let findings = audit::verify(&*trail.store()?, Checkpoint::default())?;
    let mut out = io::stdout().lock();
    for line in &findings.checkpoint {
        writeln!(out, "{line}")?;
    }
    write!(io::stderr(), "{}", listed(&findings.problems))?;
    Ok(status(&findings.problems))
}

#[derive(clap::Args)]
#[command(
    after_help = "Without --dir, this prunes the trail in your state directory. A log that is running or damaged stays, and so does all of a trail whose index is damaged."
)]
pub struct Prune {
    #[command(flatten)]
    trail: Trail,
    /// Take the sessions whose last record is before this: an age such as 90d or 6mo, or a date
    #[arg(long, value_name = "TIME", value_parser = cutoff)]
    older_than: Timestamp,
    /// Move them to the trail in this directory instead of deleting them
    #[arg(long, value_name = "DIR")]
    archive: Option<PathBuf>,
}

impl Prune {
    pub fn run(self) -> Outcome {
        if self.trail.everyone {
            return Err(
                "the system daemon prunes its own trails; set `keep_audit_days`, or name its directory with --dir"
                    .into(),
            );
        }
        let directory = match self.trail.named()?.as_slice() {
            [] => audit::directory(&Places::from_env()?.state_dir),
            [directory] if self.trail.dir == [directory.0.clone()] => directory.0.clone(),
            _ => return Err("one trail is pruned at a time; name the directory that has `index` in it".into()),
        };
        let pruned = audit::prune(&directory, self.older_than, self.archive.as_deref())?;
        write!(io::stderr(), "{}", listed(&pruned.problems))?;
        for trail in &pruned.untouched {
            let trail = printable(&trail.to_string_lossy());
            let remedy = "Move the whole trail aside, and review it";
            writeln!(io::stderr(), "corral: nothing was pruned in {trail}, because its index is damaged. {remedy}")?;
        }
        let done = if self.archive.is_some() { "Archived" } else { "Removed" };
        let sessions = counted(pruned.sessions, "session");
        let records = counted(pruned.records, "record");
        writeln!(io::stdout(), "{done} {sessions} with {records} from {}.", printable(&directory.to_string_lossy()))?;
        Ok(status(&pruned.problems))
    }
}
