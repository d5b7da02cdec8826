//! `corral audit summary`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::rc::Rc;

use serde::Serialize;
use serde_json::json;

use super::{Outcome, Selection, each};
use crate::audit::{Filter, Reader, SessionSoFar, SessionStart, Totals};
use crate::policy::word;
use crate::printing::printable_json;

#[derive(Clone, Copy, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Group {
    User,
    Workspace,
    Policy,
    Machine,
}

#[derive(clap::Args)]
pub struct Summary {
    /// What each row is for
    #[arg(long, value_enum, default_value = "user")]
    by: Group,
    /// Print each row as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Summary {
    pub fn run(self) -> Outcome {
        let store = self.selection.trail.store()?;
        let mut reader = Reader::new(&*store, Filter { counted: true, ..self.selection.filter() })?;
        let mut rows = BTreeMap::<String, Totals>::new();
        let mut session = (Rc::<SessionStart>::default(), SessionSoFar::default());
        let status = each(&mut reader, |entry| {
            if !Rc::ptr_eq(&session.0, &entry.start) {
                session = (entry.start.clone(), SessionSoFar::default());
            }
            let name = match self.by {
                Group::User => &entry.start.user,
                Group::Workspace => &entry.start.workspace,
                Group::Policy => &entry.start.policy_name,
                Group::Machine => &entry.start.machine,
            };
            rows.entry(name.clone()).or_default().add(&entry.body, &mut session.1);
            Ok(())
        })?;
        let mut out = io::stdout().lock();
        if self.json {
            for (name, totals) in rows {
                let mut line = json!({word(&self.by): name});
                crate::claude::managed::merge(&mut line, json!(totals));
                writeln!(out, "{}", printable_json(&line))?;
            }
            return Ok(status);
        }
        let row = |(name, totals): (String, Totals)| {
            let name = if name.is_empty() { "(not recorded)".into() } else { name };
            let [sessions, denials, tokens] = [totals.sessions, totals.denials, totals.tokens].map(|n| n.to_string());
            [name, sessions, denials, tokens, format!("{:.4}", totals.cost_usd)]
        };
        let header = [&word(&self.by).to_uppercase(), "SESSIONS", "DENIALS", "TOKENS", "COST_USD"];
        writeln!(out, "{}", crate::cli::table(header, rows.into_iter().map(row)))?;
        Ok(status)
    }
}
