//! Decides recorded calls and connections again, under another policy and with the recorded facts.

mod admitted;

use std::cell::Cell;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

pub use self::admitted::{Admitted, Objection, untried_limits};
use super::network::SandboxRole;
use crate::audit::{self, Body, Decider, Entry, Event, SessionStart};
use crate::claude::arguments::Invocation;
use crate::claude::mapping;
use crate::engine::{self, Call, Decision, Engine, Facts};
use crate::policy::{Anchors, Lending, McpTransport, Mode, Origin, Policy, Sourced, Sources, Stack, endpoint, word};
use crate::rule::{Host, HostPattern, RequestLine, RequestPath, Wildcard};
use crate::{paths, proxy};

/// What a client asked for on the agent's command line, and would ask for again.
const REQUESTED: [&str; 4] = ["allowedTools", "disallowedTools", "tools", "additionalDirectories"];

/// Gives the judge the text of a script.
type Scripts<'a> = &'a dyn Fn(&Path) -> Option<String>;

/// A call with the facts that it was decided on.
pub struct Recorded<'a>(pub &'a audit::Decision);

/// Why a record is not the call or the connection that it should be.
pub fn incomplete(body: &Body) -> String {
    match body {
        Body::Unknown { cause, .. } => format!("The record is incomplete: {cause}."),
        Body::Known(_) => "The record is of neither a call nor a connection.".into(),
    }
}

impl<'a> Recorded<'a> {
    /// An error says why the call cannot be decided again.
    pub fn read(Entry { stamp, body, .. }: &'a Entry) -> Result<Self, String> {
        for name in ["tool_name", "tool_input", "cwd", "resolved_paths"] {
            if stamp.cut.contains_key(name) {
                return Err(format!("Its {name} was cut."));
            }
            if stamp.redacted.iter().any(|redacted| redacted == name) {
                return Err(format!("Its {name} was redacted."));
            }
        }
        match body {
            Body::Known(Event::Decision(call)) => Ok(Self(call)),
            _ => Err(incomplete(body)),
        }
    }

    /// Nothing but `read` looks at this machine, which may be another one, or have changed.
    pub fn decide(&self, engine: &Engine, mode: Mode, read: Scripts<'_>) -> Decision {
        let Self(call) = self;
        let resolve = |path: &Path| {
            let recorded = path.to_str().and_then(|path| call.resolved_paths.get(path));
            recorded.map_or_else(|| paths::normalize(path), PathBuf::from)
        };
        let mcp_override = call.mcp_mode.as_deref().and_then(|mode| Deserialize::deserialize(Value::from(mode)).ok());
        engine.decide(
            Call { tool_name: &call.tool_name, input: &call.tool_input, mcp_server: call.mcp_server.as_deref() },
            Facts { mode, cwd: Path::new(&call.cwd), mcp_override, resolve: &resolve, read },
        )
    }
}

/// The workspace and home of the session that began with `start`.
pub fn anchors_of(start: &SessionStart) -> Option<Anchors> {
    let absolute = |path: &str| Some(PathBuf::from(path)).filter(|path| path.is_absolute());
    Some(Anchors { workspace: absolute(&start.workspace)?, home: absolute(&start.home)? })
}

/// The new policy, as one session would have had it.
pub struct Trial {
    pub policy: Arc<Policy>,
    pub engine: Engine,
    /// The latest call that would have extra grants, and their table.
    granted: Option<(String, String)>,
}

pub struct Ruling {
    pub before: audit::Outcome,
    pub after: audit::Outcome,
    pub reason: String,
    pub rule: Option<String>,
    pub source: Option<String>,
}

impl Trial {
    pub fn new(sources: &Sources, start: &SessionStart) -> Result<Self, Box<dyn Error>> {
        let anchors = anchors_of(start).ok_or("the session's first record is missing")?;
        let mut stack = Stack::new(sources, anchors.clone())?;
        if start.kind == "agent"
            && let Ok(invocation) = Invocation::parse(&start.argv)
        {
            let options = invocation.options.into_iter().filter(|(name, _)| REQUESTED.contains(&name.as_str()));
            stack.push_request(mapping::request(&options.collect(), &anchors)?.layer);
        }
        Ok(Self::of(stack.resolve()?.policy))
    }

    pub fn of(policy: Policy) -> Self {
        let policy = Arc::new(policy);
        Self { engine: Engine::new(policy.clone()), policy, granted: None }
    }

    /// An error says why the record cannot be decided again.
    pub fn decide(&mut self, entry: &Entry, mode: Option<Mode>) -> Result<Ruling, String> {
        match &entry.body {
            Body::Known(Event::Network(past)) => self.connection(past),
            body if body.fields().is_network() => Err(incomplete(body)),
            _ => self.past_call(&Recorded::read(entry)?, mode),
        }
    }

    fn past_call(&mut self, recorded: &Recorded<'_>, mode: Option<Mode>) -> Result<Ruling, String> {
        let Recorded(call) = recorded;
        let wants_script = Cell::new(false);
        let ruling = self.call(recorded, mode, &|_| {
            wants_script.set(true);
            None
        });
        // A script can only stop a call, so one that the judge allowed ran nothing that it objects to.
        let was_cleared =
            call.mode == word(&Mode::Auto) && call.rule.is_none() && call.verdict == audit::Outcome::Allow;
        if wants_script.get() && !was_cleared && ruling.after != audit::Outcome::Deny {
            return Err("The judge would look into the workspace's scripts, which were not recorded.".into());
        }
        Ok(ruling)
    }

    pub fn call(&mut self, recorded: &Recorded<'_>, mode: Option<Mode>, read: Scripts<'_>) -> Ruling {
        let permissions = &self.policy.permissions;
        let call = recorded.0;
        let is_allowed = |mode: &Mode| permissions.allowed_modes.value.contains(mode);
        let mode = mode.or(Mode::deserialize(Value::from(call.mode.as_str())).ok().filter(is_allowed));
        let Decision { verdict, reason, rule, source, .. } =
            recorded.decide(&self.engine, mode.unwrap_or(permissions.mode.value), read);
        if call.tool_name == "Bash"
            && let Some(command) = call.tool_input["command"].as_str()
            && let Some((table, _)) = engine::extra_grants(&self.policy, command, call.cwd.as_ref())
        {
            self.granted = Some((call.tool_use_id.clone(), table.into()));
        }
        Ruling { before: call.verdict, after: verdict.into(), reason, rule, source }
    }

    pub fn connection(&self, past: &audit::Network) -> Result<Ruling, String> {
        let host = Host::parse(&past.host).map_err(|_| "Its host was redacted.")?;
        if past.mcp_remote
            && let Some(name) = &past.mcp_server
        {
            return self.remote_server(name, &host, past);
        }
        if past.for_setup {
            let origin = Origin { file: "the user's set-up".into(), line: None };
            return Ok(self.defined_host(&host, past, "network.allowed_domains".into(), origin));
        }
        let granted = self.granted.clone().filter(|(call, _)| past.tool_use_id.as_ref() == Some(call));
        let role =
            past.mcp_server.clone().map(SandboxRole::Server).or(granted.map(|(_, table)| SandboxRole::Granted(table)));
        let rules = role.unwrap_or(SandboxRole::Commands).rules(&self.policy);
        if past
            .rule
            .as_deref()
            .is_some_and(|rule| ["git.credentials", "request"].contains(&rule) || rule.starts_with("credentials."))
        {
            return Ok(self.unlisted_request(past));
        }
        let path = past.path.as_deref().map(RequestPath::parse).transpose().map_err(|_| "Its path was redacted.")?;
        let audit::Network { decision, reason, rule, source, .. } = match (&past.method, past.port, &path) {
            (Some(method), Some(port), Some(path)) => {
                // Where the host was open to anything, nobody looked whether a request was a download.
                let was_refused_as_none = past.rule.as_deref().is_some_and(|rule| rule.ends_with("fetch_domains"));
                let is_download = past.download || (["GET", "HEAD"].contains(&method.as_str()) && !was_refused_as_none);
                proxy::request_ruling(&rules, RequestLine { method, host: &host, port, path }, is_download)
            }
            _ => proxy::ruling(&rules, &host, past.port),
        };
        let before = if past.decided_by == Decider::Policy { past.decision } else { audit::Outcome::Ask };
        // An address that is refused without a question or an attempt is recorded as the host only.
        let address = match host {
            Host::Ip(address) => Some(address),
            _ => past.address.as_ref().and_then(|text| text.parse().ok()),
        };
        if decision != audit::Outcome::Deny
            && let Some(address) = address
            && let Some(port) = past.port
            && let Some((reason, rule)) = proxy::objection(&rules, &host, port, address)
        {
            return Ok(Ruling { before, after: audit::Outcome::Deny, reason, rule: Some(rule), source: None });
        }
        Ok(Ruling { before, after: decision, reason, rule, source })
    }

    /// One that the lists did not decide: it was malformed, carried a secret, or was to use the user's login.
    fn unlisted_request(&self, past: &audit::Network) -> Ruling {
        let lending = &self.policy.git.credentials;
        let before = if past.decided_by == Decider::Policy { past.decision } else { audit::Outcome::Ask };
        let is_withheld = lending.value == Lending::Deny && past.rule.as_deref() == Some("git.credentials");
        let after = if is_withheld { audit::Outcome::Deny } else { before };
        let reason = format!("git.credentials is \"{}\".", word(&lending.value));
        Ruling { before, after, reason, rule: past.rule.clone(), source: Some(lending.origin.to_string()) }
    }

    /// A remote server's definition is its grant. One that came from the client is taken to be asked for again.
    fn remote_server(&self, name: &str, host: &Host, past: &audit::Network) -> Result<Ruling, String> {
        let policy = &self.policy;
        let key = format!("mcp.{name}.url");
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
        Ok(self.defined_host(host, past, key, origin))
    }

    /// One that needs no entry in the lists, though a denial holds.
    fn defined_host(&self, host: &Host, past: &audit::Network, key: String, origin: Origin) -> Ruling {
        let mut rules = proxy::Rules { network: self.policy.network.clone(), key, takes_grants: false };
        rules.network.allowed_domains = vec![Sourced { value: HostPattern::exactly(host.clone(), past.port), origin }];
        let audit::Network { decision, reason, rule, source, .. } = proxy::ruling(&rules, host, past.port);
        Ruling { before: past.decision, after: decision, reason, rule, source }
    }
}
