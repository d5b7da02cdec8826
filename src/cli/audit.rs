//! `corral audit`

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use serde_json::Value;

use super::{Outcome, table};
use crate::audit::{self, Record};
use crate::policy::Places;
use crate::text::{abridged, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the decisions on tool calls and connections, oldest session first
    List(List),
}

impl Command {
    pub fn run(self) -> Outcome {
        match self {
            Self::List(list) => list.run(),
        }
    }
}

/// The logs that the caller may read.
fn store() -> Result<Box<dyn audit::Store>, Box<dyn std::error::Error>> {
    Ok(Box::new(audit::Directory(audit::directory(&Places::from_env()?.state_dir))))
}

#[derive(clap::Args)]
pub struct List {
    /// Only what was denied
    #[arg(long)]
    denied: bool,
    /// Every kind of record, not only decisions
    #[arg(long, conflicts_with = "denied")]
    all: bool,
    /// Only the session whose id starts with this
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Print each record as a line of JSON
    #[arg(long)]
    json: bool,
}

impl List {
    fn run(self) -> Outcome {
        let mut out = BufWriter::new(io::stdout().lock());
        let mut status = ExitCode::SUCCESS;
        let mut rows = Vec::new();
        for record in audit::records(&*store()?)? {
            match record {
                Ok(record) if !self.wants(&record) => {}
                Ok(record) if self.json => writeln!(out, "{}", Value::Object(record))?,
                Ok(record) => rows.push(row(&record)),
                Err(error) => {
                    writeln!(io::stderr(), "corral: {}", printable(&error.to_string()))?;
                    status = ExitCode::FAILURE;
                }
            }
        }
        if !self.json {
            writeln!(out, "{}", table(["TIME", "SESSION", "DECISION", "WHAT", "WHY"], rows))?;
        }
        out.flush()?;
        Ok(status)
    }

    fn wants(&self, record: &Record) -> bool {
        let decision = text(record, &["decision"]);
        self.session.as_ref().is_none_or(|prefix| text(record, &["session"]).starts_with(prefix))
            && if self.denied { decision == "deny" } else { self.all || !decision.is_empty() }
    }
}

/// The first of these fields that the record has as text.
fn text<'a>(record: &'a Record, names: &[&str]) -> &'a str {
    names.iter().find_map(|name| record.get(*name)?.as_str()).unwrap_or_default()
}

fn row(record: &Record) -> [String; 5] {
    let what = match (record.get("tool_input").and_then(Value::as_object), record.get("port")) {
        (Some(input), _) => {
            let subject =
                text(input, &["command", "file_path", "notebook_path", "url", "pattern", "query", "description"]);
            format!("{} {subject}", text(record, &["tool_name"]))
        }
        (None, Some(port)) => format!("{}:{port}", text(record, &["host"])),
        (None, None) => text(record, &["host", "event"]).to_owned(),
    };
    [
        text(record, &["time"]).chars().take(19).chain(['Z']).collect(),
        text(record, &["session"]).chars().take(8).collect(),
        text(record, &["decision"]).to_owned(),
        abridged(&what, 60),
        abridged(text(record, &["rule", "reason", "message"]), 80),
    ]
}
