//! `corral audit replay`

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Outcome, Selection, each};
use crate::audit::{self, Body, Entry, Filter, Reader, SessionStart, Word, kept_policy};
use crate::policy::{Mode, Places, Sources, Stack, word};
use crate::printing::{abridged, counted, printable};
use crate::session::trial::{Admitted, Objection, Ruling, Trial, untried_limits};

#[derive(clap::Args)]
pub struct Replay {
    /// The policy to try: a name or a path [default with --ceiling: each session's own]
    #[arg(long, short, required_unless_present = "ceiling")]
    policy: Option<String>,
    /// The ceiling to try, in place of the machine's
    #[arg(long, value_name = "FILE")]
    ceiling: Option<PathBuf>,
    /// Decide in this mode instead of the one that each call was made in
    #[arg(long, value_parser = |text: &str| Mode::deserialize(Value::from(text)))]
    mode: Option<Mode>,
    /// Exit with status 1 if any decision would change
    #[arg(long)]
    fail_if_changed: bool,
    /// Print each changed or undecidable decision as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Replay {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let mut sources = Sources::load_to_try(self.policy.as_deref(), self.ceiling.as_deref(), &places)?;
        // This machine's own says nothing of sessions that ran elsewhere, or before it.
        sources.require_daemon &= self.ceiling.is_some();
        let own_mode = Stack::new(&sources, places.anchors())?.resolve()?.policy.permissions.mode.value;
        let store = self.selection.trail.store()?;
        let only_ceiling = self.ceiling.as_deref().filter(|_| self.policy.is_none());
        let filter = Filter { decided: true, with_admitted: true, ..self.selection.filter() };
        let mut reader = Reader::new(&*store, filter)?;
        let mut past_policies = HashMap::new();
        let mut launch = |Entry { start, stamp, .. }: &Entry| {
            let Some(ceiling) = only_ceiling else { return Launch::of(&sources, start) };
            let (name, digest) = (&start.policy_name, &stamp.policy_digest);
            let load = || Sources::load_past(name, ceiling, &places, || kept_policy(&*store, digest));
            match past_policies.entry((name.clone(), digest.clone())).or_insert_with(load) {
                Ok(Some(sources)) => Launch::of(sources, start),
                Ok(None) => Launch::Unknown(format!("The policy {name} is gone, and so is the trail's copy.")),
                Err(refusal) => Launch::Refused(format!("The launch would be refused: {refusal}")),
            }
        };

        let mut out = BufWriter::new(io::stdout().lock());
        let mut session: Option<Past> = None;
        let mut untried = BTreeSet::new();
        let mut total = 0;
        let mut changed = 0;
        let mut undecidable = 0;
        let mut in_other_mode = false;
        let mut is_untried = false;
        let status = each(&mut reader, |entry| {
            session.take_if(|current| !Rc::ptr_eq(&current.start, &entry.start));
            let past = session.get_or_insert_with(|| {
                let launch = launch(&entry);
                match &launch {
                    Launch::Tried(trial) => {
                        untried.extend(untried_limits(&trial.policy.limits).iter().map(|limit| limit.0))
                    }
                    Launch::Unknown(_) => is_untried |= only_ceiling.is_some(),
                    Launch::Refused(_) => {}
                }
                Past::new(&entry, launch)
            });
            let fields = entry.body.fields();
            in_other_mode |= fields.decision.and(fields.mode).is_some_and(|mode| mode != word(&own_mode));
            for (subject, ruling) in past.rulings(&entry, self.mode) {
                total += 1;
                match &ruling {
                    Ok(ruling) if ruling.before == ruling.after => continue,
                    Ok(_) => changed += 1,
                    Err(_) => undecidable += 1,
                }
                is_untried |= ruling.is_err() && fields.event == "result";
                let change = Change::new(&entry, ruling);
                if self.json {
                    writeln!(out, "{}", crate::printing::printable_json(&serde_json::to_string(&change)?))?;
                } else {
                    writeln!(out, "{}", change.for_people(&subject))?;
                }
            }
            Ok(())
        })?;

        let mut summary = format!(
            "Of {}, {changed} would change and {undecidable} cannot be decided again.\n",
            counted(total, "decision")
        );
        if in_other_mode && self.mode.is_none() && self.policy.is_some() {
            summary += &format!(
                "Calls kept their recorded mode where the policy allows it. To try its own, add --mode {}.\n",
                word(&own_mode)
            );
        }
        if !untried.is_empty() {
            summary += &format!("The trail does not show what was needed of {}.\n", Vec::from_iter(untried).join(", "));
        }
        if self.json { io::stderr().write_all(summary.as_bytes()) } else { out.write_all(summary.as_bytes()) }?;
        out.flush()?;
        Ok(if self.fail_if_changed && (changed > 0 || is_untried) { ExitCode::FAILURE } else { status })
    }
}

/// The session whose records are being read.
struct Past {
    start: Rc<SessionStart>,
    launch: Launch,
    /// The time of the first of them.
    began: Option<Timestamp>,
    admitted: Admitted,
}

impl Past {
    fn new(first: &Entry, launch: Launch) -> Self {
        Self {
            start: first.start.clone(),
            launch,
            began: first.stamp.time.parse().ok(),
            admitted: Admitted::new(&first.start),
        }
    }

    /// Each with what it is about. What went ahead without a decision has one only if it would not any more.
    fn rulings(&mut self, entry: &Entry, mode: Option<Mode>) -> Vec<(String, Result<Ruling, String>)> {
        let fields = entry.body.fields();
        let before = match fields.verdict.or(fields.decision) {
            Some(Word::Known(outcome)) => outcome,
            _ => audit::Outcome::Allow,
        };
        let denial = |reason| Ok(Ruling { before, after: audit::Outcome::Deny, reason, rule: None, source: None });
        let ruling = match (&mut self.launch, &entry.body) {
            (Launch::Tried(trial), _) if fields.decision.is_some() => trial.decide(entry, mode),
            (Launch::Tried(trial), Body::Known(event)) => {
                let times = self.began.zip(entry.stamp.time.parse::<Timestamp>().ok());
                let age = times.map(|(began, now)| now.duration_since(began).unsigned_abs()).unwrap_or_default();
                match self.admitted.objections(&trial.policy, event, age) {
                    Ok(all) => {
                        return all.into_iter().map(|Objection { what, reason }| (what, denial(reason))).collect();
                    }
                    Err(cause) => Err(cause),
                }
            }
            (Launch::Tried(_), _) => return Vec::new(),
            _ if fields.decision.is_none() && fields.event != "session_start" => return Vec::new(),
            (Launch::Refused(reason), _) => denial(reason.clone()),
            (Launch::Unknown(cause), _) => Err(cause.clone()),
        };
        vec![(fields.subject(), ruling)]
    }
}

/// What would become of a session at its start.
enum Launch {
    Tried(Box<Trial>),
    Refused(String),
    Unknown(String),
}

impl Launch {
    fn of(sources: &Sources, start: &SessionStart) -> Self {
        match (sources.require_daemon, start.system_daemon) {
            (true, Some(false)) => return Self::Refused("The launch would be refused by `require_daemon`.".into()),
            (true, None) => return Self::Unknown("Whether the system daemon hosted it was not recorded.".into()),
            _ => {}
        }
        match Trial::new(sources, start) {
            Ok(trial) => Self::Tried(trial.into()),
            Err(cause) => Self::Unknown(format!("No policy can be built: {cause}")),
        }
    }
}

/// A decision that would change, or cannot be made again. This is a line of `--json`.
#[derive(Serialize)]
struct Change<'a> {
    session: &'a str,
    seq: u64,
    time: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_use_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_input: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    before: String,
    after: String,
    reason: String,
    rule: Option<String>,
    source: Option<String>,
}

impl<'a> Change<'a> {
    fn new(Entry { stamp, body, .. }: &'a Entry, ruling: Result<Ruling, String>) -> Self {
        let fields = body.fields();
        let undecidable = Self {
            session: &stamp.session,
            seq: stamp.seq,
            time: &stamp.time,
            tool_name: fields.tool_name,
            tool_use_id: fields.tool_use_id,
            tool_input: fields.tool_input,
            host: fields.host,
            port: fields.port,
            before: fields.verdict.or(fields.decision).unwrap_or(Word::Known(audit::Outcome::Allow)).to_string(),
            after: "undecidable".into(),
            reason: String::new(),
            rule: None,
            source: None,
        };
        match ruling {
            Ok(Ruling { before, after, reason, rule, source }) => {
                Self { before: word(&before), after: word(&after), reason, rule, source, ..undecidable }
            }
            Err(reason) => Self { reason, ..undecidable },
        }
    }

    fn for_people(&self, subject: &str) -> String {
        let source = self.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
        let what = format!("{} -> {}  {:.8}  {}", self.before, self.after, self.session, abridged(subject, 100));
        format!("{}\n    {}", printable(&what), printable(&format!("{}{source}", self.reason)))
    }
}
