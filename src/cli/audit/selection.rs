//! The options that choose records.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};

use super::{Outcome, Trail};
use crate::audit::{Entry, Event, Filter, NameTest, Reader};
use crate::printing::printable;
use crate::rule::Wildcard;

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    pub trail: Trail,
    /// Only this user's sessions: a name or a uid
    #[arg(long)]
    user: Option<String>,
    /// Only this machine's sessions; `*` stands for any text
    #[arg(long, value_name = "NAME")]
    machine: Option<String>,
    /// Only the session whose id starts with this; may be repeated
    #[arg(long, value_name = "ID")]
    session: Vec<String>,
    /// Only calls of this tool; `*` stands for any text
    #[arg(long)]
    tool: Option<String>,
    /// Only changes to this file or below this directory, refused ones, and refused calls that name it. A relative path starts at each workspace
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Only what went to this host or was refused, and refused calls that name it; `*` stands for any text
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Only records of this event, such as call_end, order or shadow
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Only decisions by a rule that holds this text
    #[arg(long, value_name = "TEXT")]
    rule: Option<String>,
    /// Only decisions with this outcome
    #[arg(long, value_parser = ["allow", "ask", "deny"])]
    decision: Option<String>,
    /// Only what was denied or quarantined
    #[arg(long)]
    denied: bool,
    /// Only from this time on: 2026-03-01, '2026-03-01 14:30', RFC 3339, or an age such as 2h or 7d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
}

impl Selection {
    pub fn filter(&self) -> Filter {
        // A later version may have written it.
        if let Some(name) = self.event.as_deref().filter(|name| !Event::NAMES.contains(name)) {
            let known = Event::NAMES.join(", ");
            let _ = writeln!(io::stderr(), "corral: this version has no event `{}`. It has {known}", printable(name));
        }
        Filter {
            user: self.user.clone(),
            sessions: self.session.clone(),
            tool: self.tool.as_deref().map(name_test),
            rule: self.rule.clone(),
            decision: self.decision.clone(),
            machine: self.machine.as_deref().map(name_test),
            event: self.event.clone(),
            host: self.host.as_ref().map(|host| name_test(host.to_lowercase().trim_end_matches('.'))),
            file: self
                .file
                .as_ref()
                .map(|path| if path.is_absolute() { crate::paths::normalize(path) } else { path.clone() }),
            counted: false,
            decided: false,
            with_admitted: false,
            denied: self.denied,
            since: self.since,
            until: self.until,
        }
    }
}

/// A time without an offset is local.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let local = || text.parse::<civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok();
    let ago = || ZonedDateTime::now().checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    let time = text.parse().ok().or_else(|| Some(local().or_else(ago)?.timestamp()));
    time.ok_or("write a date such as 2026-03-01, a time such as 2026-03-01T14:30:00Z, or an age such as 2h or 7d")
}

/// A [`moment`] before which things are deleted, so an age must leave no doubt.
pub fn cutoff(text: &str) -> Result<Timestamp, &'static str> {
    let first_unit = text.split(|c: char| !c.is_alphabetic()).find(|unit| !unit.is_empty());
    if first_unit.is_some_and(|unit| unit.eq_ignore_ascii_case("m")) {
        return Err("`m` could be months or minutes; write `mo` or `min`, as in 6mo");
    }
    moment(text)
}

/// Visits what `reader` has. What cannot be read is reported and passed over, and makes the status a failure.
pub fn each(reader: &mut Reader<'_>, mut visit: impl FnMut(Entry) -> Result<(), Box<dyn Error>>) -> Outcome {
    let mut status = ExitCode::SUCCESS;
    for entry in reader {
        match entry {
            Ok(entry) => visit(entry)?,
            Err(error) => {
                writeln!(io::stderr(), "corral: {}", printable(&error.to_string()))?;
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

fn name_test(pattern: &str) -> NameTest {
    let wildcard = Wildcard::new(pattern);
    Box::new(move |name| wildcard.matches(name))
}
