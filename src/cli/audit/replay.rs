//! `corral audit replay`: decides recorded calls again, under another policy and with the recorded facts.

use std::error::Error;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Outcome, Selection, each};
use crate::audit::{self, Decider, Entry, Filter, Reader, Record, subject, text};
use crate::claude::arguments::Invocation;
use crate::claude::mapping;
use crate::engine::{self, Call, Decision, Engine, Facts};
use crate::policy::{Anchors, McpTransport, Mode, Origin, Places, Policy, Sourced, Sources, Stack, endpoint, word};
use crate::printing::{abridged, counted, printable};
use crate::rule::{Host, HostPattern, Wildcard};
use crate::session::SandboxRole;
use crate::{paths, proxy};

/// What a client asked for on the agent's command line, and would ask for again.
const REQUESTED: [&str; 4] = ["allowedTools", "disallowedTools", "tools", "additionalDirectories"];

#[derive(clap::Args)]
pub struct Replay {
    /// The policy to try: a name or a path
    #[arg(long, short)]
    policy: String,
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

/// A call with the facts that it was decided on.
pub struct Recorded(pub audit::Decision);

impl Recorded {
    /// An error says why the call cannot be decided again.
    pub fn read(record: &Record) -> Result<Self, String> {
        for name in ["tool_name", "tool_input", "cwd", "resolved_paths"] {
            if record.get("cut").is_some_and(|cut| cut.get(name).is_some()) {
                return Err(format!("Its {name} was cut."));
            }
            if record.get("redacted").and_then(Value::as_array).is_some_and(|names| names.contains(&name.into())) {
                return Err(format!("Its {name} was redacted."));
            }
        }
        audit::Decision::deserialize(record).map(Self).map_err(|cause| format!("The record is incomplete: {cause}."))
    }

    /// Nothing is looked up on this machine, which may be another one, or have changed.
    pub fn decide(&self, engine: &Engine, mode: Mode) -> Decision {
        let Self(call) = self;
        let resolve = |path: &Path| {
            let recorded = path.to_str().and_then(|path| call.resolved_paths.get(path));
            recorded.map_or_else(|| paths::normalize(path), PathBuf::from)
        };
        let mcp_override = call.mcp_mode.as_deref().and_then(|mode| Deserialize::deserialize(Value::from(mode)).ok());
        engine.decide(
            Call { tool_name: &call.tool_name, input: &call.tool_input, mcp_server: call.mcp_server.as_deref() },
            Facts { mode, cwd: Path::new(&call.cwd), mcp_override, resolve: &resolve },
        )
    }
}

/// The workspace and home of the session that began with `start`.
pub fn anchors_of(start: &Record) -> Option<Anchors> {
    let path = |name| Some(PathBuf::from(text(start, &[name]))).filter(|path| path.is_absolute());
    Some(Anchors { workspace: path("workspace")?, home: path("home")? })
}

/// The new policy, as one session would have had it.
struct Trial {
    policy: Arc<Policy>,
    engine: Engine,
    /// The latest call that would have extra grants, and their table.
    granted: Option<(String, String)>,
}

struct Ruling {
    before: audit::Outcome,
    after: audit::Outcome,
    reason: String,
    rule: Option<String>,
    source: Option<String>,
}

impl Trial {
    fn new(sources: &Sources, start: &Record) -> Result<Self, Box<dyn Error>> {
        let anchors = anchors_of(start).ok_or("the session's first record is missing")?;
        let mut stack = Stack::new(sources, anchors.clone())?;
        let argv = start.get("argv").filter(|_| text(start, &["kind"]) == "agent");
        if let Some(invocation) = argv.and_then(|argv| Invocation::parse(&Vec::deserialize(argv).ok()?).ok()) {
            let options = invocation.options.into_iter().filter(|(name, _)| REQUESTED.contains(&name.as_str()));
            stack.push_request(mapping::request(&options.collect(), &anchors)?.layer);
        }
        let policy = Arc::new(stack.resolve()?.policy);
        Ok(Self { engine: Engine::new(policy.clone()), policy, granted: None })
    }

    fn call(&mut self, record: &Record, mode: Option<Mode>) -> Result<Ruling, String> {
        let (recorded, permissions) = (Recorded::read(record)?, &self.policy.permissions);
        let call = &recorded.0;
        let is_allowed = |mode: &Mode| permissions.allowed_modes.value.contains(mode);
        let mode = mode.or(Mode::deserialize(Value::from(call.mode.as_str())).ok().filter(is_allowed));
        let Decision { verdict, reason, rule, source, .. } =
            recorded.decide(&self.engine, mode.unwrap_or(permissions.mode.value));
        let command = call.tool_input["command"].as_str().filter(|_| call.tool_name == "Bash");
        if let Some((table, _)) =
            command.and_then(|command| engine::extra_grants(&self.policy, command, call.cwd.as_ref()))
        {
            self.granted = Some((call.tool_use_id.clone(), table.into()));
        }
        Ok(Ruling { before: call.verdict, after: verdict.into(), reason, rule, source })
    }

    fn connection(&self, record: &Record) -> Result<Ruling, String> {
        let past =
            audit::Network::deserialize(record).map_err(|cause| format!("The record is incomplete: {cause}."))?;
        let host = Host::parse(&past.host).map_err(|_| "Its host was redacted.")?;
        if let Some(name) = past.mcp_server.as_deref().filter(|_| past.mcp_remote) {
            return self.remote_server(name, &host, &past);
        }
        let granted = self.granted.clone().filter(|(call, _)| past.tool_use_id.as_ref() == Some(call));
        let role = past.mcp_server.map(SandboxRole::Server).or(granted.map(|(_, table)| SandboxRole::Granted(table)));
        let rules = role.unwrap_or(SandboxRole::Commands).rules(&self.policy);
        let audit::Network { decision, reason, rule, source, .. } = proxy::ruling(&rules, &host, past.port);
        let before = if past.decided_by == Decider::Policy { past.decision } else { audit::Outcome::Ask };
        // An address that is refused without a question or an attempt is recorded as the host only.
        let address =
            if let Host::Ip(address) = host { Some(address) } else { past.address.and_then(|text| text.parse().ok()) };
        let address = address.filter(|_| decision != audit::Outcome::Deny);
        Ok(match address.zip(past.port).and_then(|(address, port)| proxy::objection(&rules, &host, port, address)) {
            Some((reason, rule)) => {
                Ruling { before, after: audit::Outcome::Deny, reason, rule: Some(rule), source: None }
            }
            None => Ruling { before, after: decision, reason, rule, source },
        })
    }

    /// A remote server's definition is its grant. One that came from the client is taken to be asked for again.
    fn remote_server(&self, name: &str, host: &Host, past: &audit::Network) -> Result<Ruling, String> {
        let (policy, key) = (&self.policy, format!("mcp.{name}.url"));
        let server = policy.mcp.get(name);
        let is_defined = match server.and_then(|server| server.transport.as_ref()).map(|transport| &transport.value) {
            Some(McpTransport::Http { url, .. }) => match endpoint(url) {
                Some((defined, port)) if defined == *host && Some(port) == past.port => true,
                _ if url.contains("${") => return Err(format!("The variables in {key} were not recorded.")),
                _ => false,
            },
            Some(McpTransport::Stdio { .. }) => false,
            None => {
                // The source of an allowed connection is the first layer that named the server.
                let is_clients = |source: &str| source.starts_with(mapping::REQUEST) || source.contains(".json");
                let was_dropped = server.is_none()
                    && past.decision == audit::Outcome::Allow
                    && !past.source.as_deref().is_some_and(is_clients);
                let permitted = policy.permissions.mcp_servers.as_ref();
                let is_permitted = permitted
                    .is_none_or(|names| names.value.iter().any(|pattern| Wildcard::new(pattern).matches(name)));
                is_permitted && !policy.locked && !was_dropped
            }
        };
        if !is_defined {
            let reason = format!("The policy has no server {name} at {host}, and would not get one from the client.");
            return Ok(Ruling {
                before: past.decision,
                after: audit::Outcome::Deny,
                reason,
                rule: Some(key),
                source: None,
            });
        }
        let origin =
            server.map_or(Origin { file: mapping::REQUEST.into(), line: None }, |server| server.origin.clone());
        let mut rules = proxy::Rules { network: policy.network.clone(), key };
        rules.network.allowed_domains = vec![Sourced { value: HostPattern::exactly(host.clone(), past.port), origin }];
        let audit::Network { decision, reason, rule, source, .. } = proxy::ruling(&rules, host, past.port);
        Ok(Ruling { before: past.decision, after: decision, reason, rule, source })
    }
}

impl Replay {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let sources = Sources::load(Some(&self.policy), &places)?;
        let own_mode = Stack::new(&sources, places.anchors())?.resolve()?.policy.permissions.mode.value;
        let store = self.selection.trail.store()?;
        let mut reader = Reader::new(&*store, Filter { decided: true, ..self.selection.filter() })?;

        let mut out = BufWriter::new(io::stdout().lock());
        let mut session: Option<(Rc<Record>, Result<Trial, String>)> = None;
        let (mut total, mut changed, mut undecidable, mut in_other_mode) = (0, 0, 0, false);
        let status = each(&mut reader, |Entry { record, start, .. }| {
            session.take_if(|(current, _)| !Rc::ptr_eq(current, &start));
            let (_, trial) = session.get_or_insert_with(|| {
                (
                    start.clone(),
                    Trial::new(&sources, &start).map_err(|cause| format!("No policy can be built: {cause}")),
                )
            });
            let ruling =
                trial.as_mut().map_err(|cause| cause.clone()).and_then(|trial| match text(&record, &["event"]) {
                    "network" => trial.connection(&record),
                    _ => trial.call(&record, self.mode),
                });
            total += 1;
            in_other_mode |= record.get("mode").is_some_and(|mode| *mode != word(&own_mode));
            match &ruling {
                Ok(ruling) if ruling.before == ruling.after => return Ok(()),
                Ok(_) => changed += 1,
                Err(_) => undecidable += 1,
            }
            let change = change(&record, ruling);
            Ok(writeln!(
                out,
                "{}",
                if self.json { crate::printing::printable_json(&change) } else { for_people(&record, &change) }
            )?)
        })?;

        let mut summary = format!(
            "Of {}, {changed} would change and {undecidable} cannot be decided again.\n",
            counted(total, "decision")
        );
        if in_other_mode && self.mode.is_none() {
            summary += &format!(
                "Calls kept their recorded mode where the policy allows it. To try its own, add --mode {}.\n",
                word(&own_mode)
            );
        }
        if self.json { io::stderr().write_all(summary.as_bytes()) } else { out.write_all(summary.as_bytes()) }?;
        out.flush()?;
        Ok(if self.fail_if_changed && changed > 0 { ExitCode::FAILURE } else { status })
    }
}

fn change(record: &Record, ruling: Result<Ruling, String>) -> Value {
    let kept = ["session", "seq", "time", "tool_name", "tool_use_id", "tool_input", "host", "port"];
    let mut change: Record =
        kept.into_iter().filter_map(|name| Some((name.to_owned(), record.get(name)?.clone()))).collect();
    let (before, after, reason, rule, source) = match ruling {
        Ok(Ruling { before, after, reason, rule, source }) => (word(&before), word(&after), reason, rule, source),
        Err(cause) => (text(record, &["verdict", "decision"]).to_owned(), "undecidable".into(), cause, None, None),
    };
    let values = [json!(before), json!(after), json!(reason), json!(rule), json!(source)];
    change.extend(["before", "after", "reason", "rule", "source"].map(String::from).into_iter().zip(values));
    change.into()
}

fn for_people(record: &Record, change: &Value) -> String {
    let field = |name: &str| change[name].as_str().unwrap_or_default();
    let source = change["source"].as_str().map(|source| format!(" ({source})")).unwrap_or_default();
    let what = format!(
        "{} -> {}  {:.8}  {}",
        field("before"),
        field("after"),
        field("session"),
        abridged(&subject(record), 100)
    );
    format!("{}\n    {}", printable(&what), printable(&format!("{}{source}", field("reason"))))
}
