//! `corral audit export`

use std::io::Write;

use serde_json::{Value, json};

use super::{Outcome, Output, Selection, each, ocsf};
use crate::audit::{Entry, Filter, Reader};
use crate::printing::{abridged, printable};

/// Excel's cells hold 32,767 UTF-16 units.
const LONGEST_CELL: usize = 16_000;

#[rustfmt::skip]
const COLUMNS: [&str; 33] = [
    "time", "session", "seq", "user", "uid", "workspace", "policy_name", "event", "decision", "what", "tool_name",
    "tool_use_id", "agent_id", "mode", "rule", "source", "decided_by", "approver", "reason", "hash", "machine", "category",
    "ci_job", "ci_actor", "ci_url", "paths", "ended", "exit_status", "duration_ms", "requests", "bytes_sent", "bytes_received",
    "cost_usd",
];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Each record as it is stored
    Jsonl,
    /// The denied tool calls, as the array in an SDK result
    #[value(alias = "permission_denials")]
    PermissionDenials,
    /// A table that is safe to open in a spreadsheet
    Csv,
    /// OCSF 1.4 events, one a line
    Ocsf,
}

#[derive(clap::Args)]
pub struct Export {
    /// What to write
    #[arg(long, value_enum, default_value = "jsonl")]
    format: Format,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
}

impl Export {
    pub fn run(self) -> Outcome {
        let store = self.selection.trail.store()?;
        let filter = self.selection.filter();
        let denied = filter.denied || matches!(self.format, Format::PermissionDenials);
        let mut reader = Reader::new(&*store, Filter { denied, ..filter })?;
        let mut out = self.output.open()?;
        let status = match self.format {
            Format::Jsonl => each(&mut reader, |entry| Ok(writeln!(out, "{}", super::stored_line(entry.line))?)),
            Format::Ocsf => each(&mut reader, |entry| Ok(writeln!(out, "{}", ocsf::event(&entry)?)?)),
            Format::PermissionDenials => permission_denials(&mut reader, &mut out),
            Format::Csv => table(&mut reader, &mut out),
        }?;
        out.flush()?;
        Ok(status)
    }
}

fn permission_denials(reader: &mut Reader<'_>, mut out: impl Write) -> Outcome {
    let mut separator = "";
    write!(out, "[")?;
    let status = each(reader, |entry| {
        let fields = entry.body.fields();
        if let Some(input) = fields.tool_input {
            let denial = json!({
                "tool_name": fields.tool_name.unwrap_or_default(),
                "tool_use_id": fields.tool_use_id.unwrap_or_default(),
                "tool_input": input,
            });
            write!(out, "{separator}\n{denial}")?;
            separator = ",";
        }
        Ok(())
    })?;
    writeln!(out, "\n]")?;
    Ok(status)
}

fn table(reader: &mut Reader<'_>, out: impl Write) -> Outcome {
    let mut table = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(out);
    table.write_record(COLUMNS)?;
    let status = each(reader, |entry| {
        // As an `io::Error`, a closed pipe is recognised and not reported.
        table.write_record(cells(&entry)).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => format!("{other:?}").into(),
        })
    })?;
    table.flush()?;
    Ok(status)
}

/// In the order of [`COLUMNS`].
fn cells(Entry { line, stamp, body, start }: &Entry) -> [String; COLUMNS.len()] {
    let fields = body.fields();
    let job = start.ci.clone().unwrap_or_default();
    let stored: Value = serde_json::from_str(line).unwrap_or_default();
    let as_stored = |name: &str| match &stored[name] {
        Value::Null => String::new(),
        Value::String(text) => cell(text),
        other => cell(&other.to_string()),
    };
    [
        cell(&stamp.time),
        cell(&stamp.session),
        stamp.seq.to_string(),
        cell(&start.user),
        stamp.uid.to_string(),
        cell(&start.workspace),
        cell(&start.policy_name),
        cell(fields.event),
        cell(&fields.decision.unwrap_or_default().to_string()),
        cell(&fields.subject()),
        cell(fields.tool_name.unwrap_or_default()),
        cell(fields.tool_use_id.unwrap_or_default()),
        cell(fields.agent_id.unwrap_or_default()),
        cell(fields.mode.unwrap_or_default()),
        cell(fields.rule.unwrap_or_default()),
        cell(fields.source.unwrap_or_default()),
        cell(&fields.decided_by.unwrap_or_default().to_string()),
        cell(fields.approver.unwrap_or_default()),
        cell(fields.reason.unwrap_or_default()),
        cell(&stamp.hash),
        cell(&start.machine),
        cell(fields.category().unwrap_or_default()),
        cell(&job.job),
        cell(&job.actor),
        cell(&job.url),
        as_stored("paths"),
        as_stored("ended"),
        as_stored(if fields.event == "session_end" { "status" } else { "exit_status" }),
        as_stored("duration_ms"),
        as_stored("requests"),
        as_stored("bytes_sent"),
        as_stored("bytes_received"),
        as_stored("cost_usd"),
    ]
}

/// Text that no spreadsheet takes for a formula, even one that splits cells at `;`, as many locales do.
fn cell(text: &str) -> String {
    let mut safe = String::new();
    let mut could_start = true;
    for c in printable(text).chars() {
        if could_start && matches!(c, '=' | '+' | '-' | '@' | '＝' | '＋' | '－' | '＠') {
            safe.push('\'');
        }
        could_start = c == ';' || (could_start && (c.is_whitespace() || c == '"'));
        safe.push(c);
    }
    abridged(&safe, LONGEST_CELL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_starts_a_formula() {
        for (text, safe) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", " '@SUM(A1)"),
            ("\t-2", "\\t-2"),
            ("a;\"=1", "a;\"'=1"),
            ("a\n=1", "a\\n=1"),
            ("ls -l; é=1", "ls -l; é=1"),
        ] {
            assert_eq!(cell(text), safe);
        }
    }
}
