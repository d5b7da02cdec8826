//! `corral audit report`: one page that holds its data, style and script, and may load nothing else.

use std::io::Write;
use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Outcome, Output, Selection, each};
use crate::audit::{Entry, Reader, Record, is_denial, subject, text};
use crate::printing::{abridged, printable};

/// What a browser still filters without a wait.
const MOST_RECORDS: usize = 100_000;
const LONGEST_TEXT: usize = 400;
const SCRIPT: &str = include_str!("report/page.js");
const STYLE: &str = include_str!("report/page.css");

#[derive(clap::Args)]
pub struct Report {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
}

impl Report {
    pub fn run(self) -> Outcome {
        let store = self.selection.trail.store()?;
        let (mut sessions, mut rows, mut current) = (Vec::new(), Vec::new(), None);
        let shown = |text: &str| abridged(&printable(text), LONGEST_TEXT);
        let status = each(&mut Reader::new(&*store, self.selection.filter())?, |Entry { record, start, .. }| {
            if rows.len() == MOST_RECORDS {
                let remedy = "choose fewer with --denied, --since, --user or --session";
                return Err(format!("a report holds at most {MOST_RECORDS} records; {remedy}").into());
            }
            if current.replace(start.clone()).is_none_or(|previous| !Rc::ptr_eq(&previous, &start)) {
                let [user, workspace, policy] =
                    ["user", "workspace", "policy_name"].map(|name| shown(text(&start, &[name])));
                let id = shown(text(&record, &["session"]));
                sessions.push(inert(&json!({"id": id, "user": user, "workspace": workspace, "policy": policy})));
            }
            let field = |name| shown(text(&record, &[name]));
            let row = json!({
                "session": sessions.len() - 1,
                "time": text(&record, &["time"]).parse::<Timestamp>().map_or(0, Timestamp::as_millisecond),
                "decision": if is_denial(&record) { "deny".into() } else { field("decision") },
                "tool": shown(text(&record, &["tool_name", "kind", "event"])),
                "what": shown(&subject(&record)),
                "why": shown(&explanation(&record)),
                "rule": field("rule"),
                "source": field("source"),
                "by": shown(text(&record, &["approver", "decided_by"])),
            });
            rows.push(inert(&row));
            Ok(())
        })?;
        let data = std::fmt::from_fn(|f| {
            let (made, sessions) = (Timestamp::now().as_millisecond(), sessions.join(","));
            write!(f, r#"{{"made":{made},"sessions":[{sessions}],"rows":["#)?;
            rows.iter().enumerate().try_for_each(|(at, row)| write!(f, "{}{row}", if at == 0 { "" } else { ",\n" }))?;
            f.write_str("]}")
        });
        let digest = |code: &str| STANDARD.encode(Sha256::digest(code));
        let mut out = self.output.open()?;
        write!(
            out,
            include_str!("report/page.html"),
            script = SCRIPT,
            script_digest = digest(SCRIPT),
            style = STYLE,
            style_digest = digest(STYLE),
            data = data,
        )?;
        out.flush()?;
        Ok(status)
    }
}

/// JSON without `<`, so that nothing in it can end its element or start another.
fn inert(value: &Value) -> Box<str> {
    value.to_string().replace('<', "\\u003c").into()
}

fn explanation(record: &Record) -> String {
    let value = |name: &str| record.get(name).cloned().unwrap_or_default();
    match text(record, &["event"]) {
        "session_start" => {
            let argv = value("argv");
            let words: Vec<_> = argv.as_array().into_iter().flatten().filter_map(|word| word.as_str()).collect();
            format!("{} in mode {}: {}", text(record, &["kind"]), text(record, &["mode"]), words.join(" "))
        }
        "session_end" => format!("status {}: {}", value("status"), text(record, &["reason"])),
        "result" => format!("{}, ${:.4}", text(record, &["subtype"]), value("total_cost_usd").as_f64().unwrap_or(0.0)),
        "pause" => if value("paused") == true { "paused" } else { "resumed" }.into(),
        _ => text(record, &["reason", "message", "mode", "cli_version"]).to_owned(),
    }
}
