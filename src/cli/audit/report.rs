//! `corral audit report`: one page that holds its data, style and script, and may load nothing else.

use std::io::Write;
use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Outcome, Output, Selection, each};
use crate::audit::{Entry, Reader};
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
        let mut sessions = Vec::new();
        let mut rows = Vec::new();
        let mut current = None;
        let status = each(&mut Reader::new(&*store, self.selection.filter())?, |entry| {
            let start = &entry.start;
            if rows.len() == MOST_RECORDS {
                let remedy = "choose fewer with --denied, --since, --user or --session";
                return Err(format!("a report holds at most {MOST_RECORDS} records; {remedy}").into());
            }
            if current.replace(start.clone()).is_none_or(|previous| !Rc::ptr_eq(&previous, start)) {
                sessions.push(inert(&json!({
                    "id": shown(&entry.stamp.session),
                    "user": shown(&start.user),
                    "machine": shown(&start.machine),
                    "job": shown(&start.ci.as_ref().map(|ci| format!("{} for {}", ci.job, ci.actor)).unwrap_or_default()),
                    "workspace": shown(&start.workspace),
                    "policy": shown(&start.policy_name),
                })));
            }
            rows.push(inert(&row(&entry, sessions.len() - 1)));
            Ok(())
        })?;
        let data = std::fmt::from_fn(|f| {
            let made = Timestamp::now().as_millisecond();
            let sessions = sessions.join(",");
            write!(f, r#"{{"made":{made},"sessions":[{sessions}],"rows":["#)?;
            for (at, row) in rows.iter().enumerate() {
                write!(f, "{}{row}", if at == 0 { "" } else { ",\n" })?;
            }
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

fn shown(text: &str) -> String {
    abridged(&printable(text), LONGEST_TEXT)
}

/// `session` is a place in the page's list of sessions.
fn row(Entry { stamp, body, .. }: &Entry, session: usize) -> Value {
    let fields = body.fields();
    let decision = if fields.is_denial() { "deny".into() } else { fields.decision.unwrap_or_default().to_string() };
    let kind = fields.kind.map(|kind| kind.to_string());
    let decided_by = fields.decided_by.unwrap_or_default().to_string();
    json!({
        "session": session,
        "time": stamp.milliseconds(),
        "decision": shown(&decision),
        "tool": shown(fields.tool_name.or(kind.as_deref()).unwrap_or(fields.event)),
        "what": shown(&fields.subject()),
        "why": shown(body.details().as_deref().or(fields.reason).or(fields.mode).unwrap_or_default()),
        "category": fields.category().unwrap_or_default(),
        "rule": shown(fields.rule.unwrap_or_default()),
        "source": shown(fields.source.unwrap_or_default()),
        "by": shown(fields.approver.unwrap_or(&decided_by)),
    })
}
