//! Starts or reaches the session's MCP servers. To the CLI each one is a stub, so it learns no command, address or secret.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::rc::Rc;

use serde_json::{Value, json};

use super::super::enclosure::Sibling;
use super::super::network::SandboxRole;
use super::super::{Error, Session, lending};
use super::Agent;
use crate::audit::{self, Event, NoticeKind};
use crate::engine::Verdict;
use crate::mcp::{self, LoginFile, Remote, ServerPolicy};
use crate::planner::Environment;
use crate::planner::setup::{Finder, is_code, spelled_paths};
use crate::policy::Places;
use crate::policy::{self, CredentialSource, Env, McpServer, McpTransport, Origin, Policy, ServerLaunch, Sourced};
use crate::proxy::{self, Rules};
use crate::rule::{Host, HostPattern, mangled};
use crate::sandbox::stub;
use crate::sandbox::{Access, Outcome, Program};
use crate::wire::lines;
use crate::wire::waiting::Wait;

/// Tells the supervisor which server a stub stands for.
const NAME_VARIABLE: &str = "CORRAL_MCP_SERVER";

/// The definition that the CLI gets for a server.
pub fn stand_in(name: &str) -> Value {
    json!({"type": "stdio", "command": stub::path(stub::SERVER), "args": [], "env": {NAME_VARIABLE: hex::encode(name)}})
}

/// The same, for each server that the policy permits.
pub fn stand_ins(policy: &Policy) -> impl Iterator<Item = (String, Value)> {
    policy.mcp.iter().filter(|(_, server)| server.transport.is_some()).map(|(name, _)| (name.clone(), stand_in(name)))
}

/// A server's definition as a client may be shown it, without variables and headers.
pub fn shown(policy: &Policy, name: &str) -> Option<Value> {
    Some(match &policy.mcp.get(name)?.transport.as_ref()?.value {
        McpTransport::Stdio { command, args } => json!({"type": "stdio", "command": command, "args": args}),
        McpTransport::Http { url, sse, .. } => json!({"type": if *sse { "sse" } else { "http" }, "url": url}),
    })
}

/// The gate, as one server's gateway sees it.
pub struct ServerGate<'a> {
    pub agent: &'a Agent,
    pub server: &'a str,
}

impl ServerGate<'_> {
    fn tool_name(&self, tool: &str) -> String {
        format!("mcp__{}__{}", mangled(self.server), mangled(tool))
    }
}

impl ServerPolicy for ServerGate<'_> {
    fn hides(&self, tool: &str) -> bool {
        let decision = self.agent.preview(&self.tool_name(tool), &json!({}));
        decision.verdict == Verdict::Deny && self.agent.gate.is_by_denial(&self.agent.session, &decision)
    }

    fn renew(&self, id: &Value) {
        self.agent.gate.update(&self.agent.session, |gate| gate.renew_call(self.server, id));
    }

    fn redeem(&self, id: Option<&Value>, tool: &str, arguments: &Value) -> bool {
        let name = self.tool_name(tool);
        let no_arguments = json!({});
        let arguments = if arguments.is_null() { &no_arguments } else { arguments };
        let is_approved =
            self.agent.gate.update(&self.agent.session, |gate| gate.redeem_call(self.server, id, &name, arguments));
        if !is_approved {
            self.agent.session.log.notice(
                NoticeKind::Protocol,
                format!("a call to {name} was not forwarded, because the gate had not approved it"),
            );
        }
        is_approved
    }

    fn bars_resources(&self) -> Option<String> {
        let decision = self.agent.preview("ReadMcpResourceTool", &json!({"server": self.server}));
        (decision.verdict == Verdict::Deny && decision.rule.as_ref().is_some_and(|rule| rule.starts_with("mcp__")))
            .then_some(decision.reason)
    }
}

/// Serves one stub, until the CLI or the server has gone.
pub async fn serve(
    agent: &Agent,
    stubs_env: &Environment,
    [input, output, errors]: [OwnedFd; 3],
) -> Result<Outcome, Error> {
    let name = stubs_env
        .get(NAME_VARIABLE)
        .and_then(|name| String::from_utf8(hex::decode(name).ok()?).ok())
        .unwrap_or_default();
    let session = &agent.session;
    let policy = agent.session.policy();
    let report = |cause: &dyn std::fmt::Display| {
        session.log.notice(NoticeKind::Protocol, format!("the MCP server {name}: {cause}"))
    };
    let run = async {
        let callers_env = session.launch.request.env.matching(["*"].into_iter());
        let mut callers_env: BTreeMap<_, _> =
            callers_env.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let server = policy.mcp.get(&name);
        let transport = server.and_then(|server| server.transport.as_ref());
        // A remote server's headers are filled in outside every sandbox, so a credential for its host can go there.
        let address = match transport.map(|transport| &transport.value) {
            Some(McpTransport::Http { url, .. }) => policy::endpoint(url),
            _ => None,
        };
        for (variable, placeholder) in lending::placeholders(session, &SandboxRole::Server(name.clone())) {
            let mut named = policy
                .credentials
                .values()
                .filter(|it| it.terms.source == CredentialSource::Variable(variable.clone()));
            if !named.any(|credential| address.as_ref().is_some_and(|(host, port)| credential.is_for(host, *port))) {
                callers_env.insert(variable, placeholder);
            }
        }
        let launch = server.map(|server| server.launch(&callers_env)).transpose()?.flatten();
        let (Some(server), Some(ServerLaunch { transport, env })) = (server, launch) else {
            return Ok(Outcome::NotStarted { missing: true, cause: "the policy does not permit it".into() });
        };
        if let McpTransport::Http { url, .. } = &transport {
            let login = LoginFile::of(session.places(), url).read();
            let renewal =
                login.map(|login| login.token_endpoint).filter(|at| policy::endpoint(at) != policy::endpoint(url));
            for address in renewal.iter().chain([url]) {
                if let Some(cause) = refusal_of_address(session, address, &server.origin, Some(&name))? {
                    return Ok(Outcome::NotStarted { missing: false, cause });
                }
            }
        }
        let server_policy = ServerGate { agent, server: &name };
        let failed = Error::system("connect an MCP server");
        let (from_agent, to_agent) =
            lines::reader(input).and_then(|input| Ok((input, lines::writer(output)?))).map_err(failed)?;
        let mut outcome = Ok(Outcome::Exited(0));
        let side = agent.hooks.calls_to(&name);
        mcp::serve(&server_policy, from_agent, to_agent, &side, async |ends| match transport {
            McpTransport::Http { url, sse, headers } => {
                let login = LoginFile::of(session.places(), &url);
                let Some((host, _)) = policy::endpoint(&url) else { return };
                let traffic = traffic_with(session.clone(), host);
                Remote::speak(session.network.upstream.clone(), url, sse, headers, login, traffic, ends)
                    .await
                    .unwrap_or_else(|cause| report(&cause))
            }
            McpTransport::Stdio { command, args } => {
                outcome = run_stdio(agent, &name, server, [vec![command], args].concat(), env, errors, ends).await
            }
        })
        .await;
        side.disconnect();
        outcome
    };
    let outcome: Result<Outcome, Error> = run.await;
    match &outcome {
        Err(error) => report(error),
        Ok(Outcome::NotStarted { cause, .. }) => report(cause),
        Ok(Outcome::Exited(0)) => {}
        Ok(ended) => report(&format_args!(
            "it ended with status {}. If it lacks a file or a host, grant that under [mcp.{name}]",
            ended.status()
        )),
    }
    outcome
}

/// A message counts for the call that it names, if that is running.
fn traffic_with(session: Rc<Session>, host: Host) -> mcp::Traffic {
    mcp::Traffic::new(move |named| {
        let call = named.filter(|call| session.effects.is_running(call)).map(str::to_owned);
        session.effects.tally(call.or_else(|| session.log.latest_call()), &host)
    })
}

/// Records that a remote server, or else a hook, is about to be reached. Its definition is its grant, but denied hosts
/// stay denied.
pub fn refusal_of_address(
    session: &Session,
    url: &str,
    origin: &Origin,
    server: Option<&str>,
) -> Result<Option<String>, Error> {
    let Some((host, port)) = policy::endpoint(url) else { return Ok(Some("its `url` is not an address".into())) };
    let key = server.map_or("a hook's url".into(), |name| format!("mcp.{name}.url"));
    let mut rules = Rules { network: session.policy().network.clone(), key, takes_grants: false };
    rules.network.allowed_domains =
        vec![Sourced { value: HostPattern::exactly(host.clone(), Some(port)), origin: origin.clone() }];
    let ruling = proxy::ruling(&rules, &host, Some(port));
    let event = audit::Network {
        mcp_server: server.map(str::to_owned),
        mcp_remote: server.is_some(),
        for_setup: server.is_none(),
        ..ruling
    };
    if event.decision == audit::Outcome::Allow {
        return session.record(&Event::Network(event)).map(|()| None);
    }
    let reason = event.reason.clone();
    session.log.note(&Event::Network(event));
    Ok(Some(reason))
}

async fn run_stdio(
    agent: &Agent,
    name: &str,
    server: &McpServer,
    argv: Vec<String>,
    variables: BTreeMap<String, String>,
    errors: OwnedFd,
    ends: mcp::Ends,
) -> Result<Outcome, Error> {
    let sibling = agent.enclosure.sibling(
        &agent.session,
        sibling(&agent.session.policy(), agent.session.places(), name, server, &argv),
        |_| {},
    )?;
    let mut env = sibling.env.clone();
    for (name, value) in variables {
        env.set(name, value);
    }
    let program = Program { env: env.into(), ..sibling.program(argv.into_iter().map(Into::into).collect()) };
    let connect = || -> std::io::Result<_> {
        let (its_input, input) = std::io::pipe()?;
        let (output, its_output) = std::io::pipe()?;
        Ok((its_input, its_output, lines::writer(input.into())?, lines::reader(output.into())?))
    };
    let (its_input, its_output, input, output) = connect().map_err(Error::system("connect an MCP server"))?;
    let process = sibling.sandbox.spawn(program, [its_input.as_fd(), its_output.as_fd(), errors.as_fd()])?;
    drop((its_input, its_output));
    mcp::speak_stdio(ends, input, output).await.map_err(Error::system("read its output"))?;
    Ok(tokio::time::timeout(std::time::Duration::from_secs(1), process.wait()).await.unwrap_or(Outcome::Exited(0)))
}

/// A server has its own grants and the session's denials. One that a client or `.mcp.json` defines has no way to ask
/// for files, so unless its table grants some, it may read what the agent may.
fn sibling(session: &Policy, places: &Places, name: &str, server: &McpServer, argv: &[String]) -> Sibling {
    let mut policy = session.clone();
    let grants = server.grants.clone();
    let reads_like_agent =
        SandboxRole::cannot_ask(server) && grants.allow_read.is_empty() && grants.allow_write.is_empty();
    if reads_like_agent {
        let mut finder = Finder::new(session, places, "its command");
        for path in scripts_in(argv, places) {
            // Without it the server fails, and says what it lacks.
            let _ = finder.show_program(&path);
        }
        policy.setup = finder.setup;
    }
    let files = &mut policy.filesystem;
    if reads_like_agent {
        let writable = std::mem::take(&mut files.allow_write);
        files.allow_read.extend(writable);
    } else {
        (files.allow_read, files.allow_write) = (grants.allow_read, grants.allow_write);
    }
    policy.network.unix_sockets = grants.unix_sockets;
    policy.env = Env { deny: grants.env.deny, ..Env::default() };
    let home = Some(format!("mcp-{}", hex::encode(&name.as_bytes()[..name.len().min(100)])));
    Sibling {
        role: SandboxRole::Server(name.to_owned()),
        policy,
        workspace: reads_like_agent.then_some(Access::Read),
        home,
    }
}

/// The scripts that a command names: by their paths, in shell text, or below a directory that it names too.
fn scripts_in(argv: &[String], places: &Places) -> Vec<PathBuf> {
    let text = argv.join(" ");
    let mut paths: Vec<_> = argv.iter().map(PathBuf::from).filter(|path| path.is_absolute()).collect();
    paths.extend(spelled_paths(&text, places).read);
    let words = text.split(|c: char| c.is_whitespace() || ";&|'\"".contains(c));
    for directory in paths.clone().iter().filter(|path| path.is_dir()) {
        paths.extend(words.clone().map(|word| directory.join(word)));
    }
    paths.retain(|path| path.is_file() && is_code(path));
    paths
}
