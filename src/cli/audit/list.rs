//! `corral audit list`

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use super::{Outcome, Selection, each};
use crate::audit::{CiJob, Entry, Filter, Reader};
use crate::printing::{abridged, printable};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    selection: Selection,
    /// Every kind of record, not only decisions
    #[arg(long)]
    all: bool,
    /// Keep printing records as they are written
    #[arg(long, short)]
    follow: bool,
    /// Print each record as a line of JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self) -> Outcome {
        let store = self.selection.trail.store()?;
        let filter = self.selection.filter();
        let chooses_events = filter.denied || filter.event.is_some() || filter.file.is_some() || filter.host.is_some();
        let mut reader = Reader::new(&*store, Filter { decided: !self.all && !chooses_events, ..filter })?;
        let mut out = BufWriter::new(io::stdout().lock());
        if !self.json {
            writeln!(out, "{}", row(["TIME", "SESSION", "USER", "DECISION", "WHAT", "WHY"]))?;
        }
        let mut last_session = String::new();
        loop {
            let status = each(&mut reader, |entry| {
                if self.json {
                    return Ok(writeln!(out, "{}", super::stored_line(entry.line))?);
                }
                if let Some(job) = entry.start.ci.as_ref().filter(|_| last_session != entry.stamp.session) {
                    writeln!(out, "{}", heading(&entry.stamp.session, job))?;
                }
                last_session.clone_from(&entry.stamp.session);
                Ok(writeln!(out, "{}", for_people(&entry))?)
            })?;
            out.flush()?;
            if !self.follow {
                return Ok(status);
            }
            std::thread::sleep(POLL);
            reader.refresh()?;
        }
    }
}

/// The columns are fixed, so that rows can be printed as they come.
fn row(cells: [&str; 6]) -> String {
    let [time, session, user, decision, what, why] = cells.map(printable);
    let what = abridged(&what, 47);
    let why = abridged(&why, 100);
    format!("{time:20}  {session:8.8}  {user:10}  {decision:8}  {what:48}  {why}").trim_end().to_owned()
}

/// On a runner, every row has the same user.
fn heading(session: &str, CiJob { job, actor, url, .. }: &CiJob) -> String {
    let by = if actor.is_empty() { String::new() } else { format!(", started by {actor}") };
    printable(format!("{:20}  {session:8.8}  is the CI job {job}{by}  {url}", "").trim_end())
}

fn for_people(Entry { stamp, body, start, .. }: &Entry) -> String {
    let fields = body.fields();
    let time: String = stamp.time.chars().take(19).chain(['Z']).collect();
    let decision = fields.decision.unwrap_or_default().to_string();
    let details = body.details();
    let why =
        fields.policy_name.or(details.as_deref()).or(fields.rule).or(fields.reason).or(fields.mode).unwrap_or_default();
    row([&time, &stamp.session, &start.user, &decision, &fields.subject(), why])
}
