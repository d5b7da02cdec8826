//! Connects a sandbox's way out to the session's policy, log and approvers.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use tokio::sync::OnceCell;

use super::approvals::Question;
use super::{Error, Session};
use crate::audit::{self, Decider, Event, Outcome};
use crate::authority::Choice;
use crate::planner::Environment;
use crate::policy::{Policy, Sourced, Unlisted};
use crate::proxy::{self, EgressPolicy, HostDecision, Rules, Traffic, Upstream};
use crate::rule::Host;
use crate::sandbox::{Sandbox, SocketKind};

/// What Claude Code's own sandbox calls this question, so that a `canUseTool` callback may know it already.
const QUESTION: &str = "SandboxNetworkAccess";
const MOST_QUESTIONS: usize = 256;

/// What the ways out of a session's sandboxes share.
pub struct Network {
    pub upstream: Rc<Upstream>,
    pub answers: Answers,
}

impl Network {
    pub fn new(env: &Environment) -> Self {
        Self { upstream: Upstream::from_env(env).into(), answers: Answers::default() }
    }
}

/// What people have said of unlisted hosts. Each host and port is asked about until somebody answers.
#[derive(Default)]
pub struct Answers(RefCell<HashMap<(Host, u16), Answer>>);

/// Empty while the question is open.
type Answer = Rc<OnceCell<HostDecision>>;

impl Answers {
    pub fn set(&self, host: Host, port: u16, consent: HostDecision) {
        self.0.borrow_mut().insert((host, port), Rc::new(consent.into()));
    }

    /// Silence is no answer, and is forgotten here. `None` if too many hosts have been asked about.
    fn entry(&self, host: &Host, port: u16) -> Option<Answer> {
        let mut answers = self.0.borrow_mut();
        let key = (host.clone(), port);
        if answers.len() >= MOST_QUESTIONS && !answers.contains_key(&key) {
            return None;
        }
        let answer = answers.entry(key).or_default();
        if answer.get().is_some_and(|consent| consent.decided_by == Decider::Nobody) {
            *answer = Answer::default();
        }
        Some(answer.clone())
    }
}

/// Whose sandbox it is.
#[derive(Clone, Debug, PartialEq)]
pub enum SandboxRole {
    Commands,
    /// The agent CLI, which has the same hosts and publishes no port.
    Agent,
    /// The hooks, which have the same hosts, and the ports of the host's loopback that their code names.
    Hooks(Vec<Sourced<u16>>),
    /// A table under `[mcp]`.
    Server(String),
    /// A table under `[commands]`.
    Granted(String),
}

impl SandboxRole {
    pub fn rules(&self, policy: &Policy) -> Rules {
        let mut rules = Rules { network: policy.network.clone(), key: "network.allowed_domains".into() };
        let network = &mut rules.network;
        if *self != Self::Commands {
            network.publish_ports.clear();
        }
        match self {
            Self::Commands | Self::Agent => {}
            Self::Hooks(ports) => {
                network.host_ports.retain(|granted| ports.iter().all(|port| port.value != granted.value));
                network.host_ports.extend(ports.iter().cloned());
            }
            Self::Server(name) => {
                network.allowed_domains =
                    policy.mcp.get(name).map(|server| server.grants.allowed_domains.clone()).unwrap_or_default();
                network.host_ports.clear();
                network.unlisted.value = Unlisted::Deny;
                rules.key = format!("mcp.{name}.network.allowed_domains");
            }
            Self::Granted(name) => {
                network.allowed_domains.extend(
                    policy.commands.get(name).into_iter().flat_map(|table| table.grants.allowed_domains.clone()),
                );
            }
        }
        rules
    }
}

struct SessionEgress {
    session: Rc<Session>,
    sandbox: Weak<Sandbox>,
    role: SandboxRole,
    rules: RefCell<(Arc<Policy>, Rc<Rules>)>,
}

/// Lets this process open all the files that it may, since a tunnel takes up to six. Returns the earlier limit.
pub fn raise_open_files() -> nix::Result<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map(|()| soft)
}

/// Serves the sandbox's network for as long as the result is kept.
pub fn attach(session: &Rc<Session>, sandbox: &Rc<Sandbox>, role: SandboxRole) -> Result<Traffic, Error> {
    sandbox.await_network()?;
    let policy = session.policy();
    let rules = (policy.clone(), Rc::new(role.rules(&policy))).into();
    let session_egress = SessionEgress { session: session.clone(), sandbox: Rc::downgrade(sandbox), role, rules };
    proxy::open_listeners(session_egress).map_err(Error::system("connect the sandbox's network"))
}

impl EgressPolicy for SessionEgress {
    fn rules(&self) -> Rc<Rules> {
        let policy = self.session.policy();
        let mut cached = self.rules.borrow_mut();
        if !Arc::ptr_eq(&cached.0, &policy) {
            *cached = (policy.clone(), Rc::new(self.role.rules(&policy)));
        }
        cached.1.clone()
    }

    fn upstream(&self) -> &Upstream {
        &self.session.network.upstream
    }

    fn socket(&self, kind: SocketKind, address: SocketAddr) -> io::Result<OwnedFd> {
        self.sandbox.upgrade().ok_or(io::ErrorKind::NotConnected)?.socket(kind, address).map_err(io::Error::other)
    }

    fn add_address(&self, address: Ipv4Addr) -> io::Result<()> {
        self.sandbox.upgrade().ok_or(io::ErrorKind::NotConnected)?.add_address(address).map_err(io::Error::other)
    }

    fn record(&self, mut event: audit::Network) -> io::Result<()> {
        self.attribute(&mut event);
        if event.decision == Outcome::Allow {
            let Err(error) = self.session.record(&Event::Network(event.clone())) else { return Ok(()) };
            (event.decision, event.reason) = (Outcome::Deny, format!("The connection could not be recorded: {error}."));
        }
        let refusal = io::Error::other(event.reason.clone());
        self.session.log.note(&Event::Network(event));
        Err(refusal)
    }

    async fn ask(&self, host: &Host, port: u16, mut denial: audit::Network) -> HostDecision {
        self.attribute(&mut denial);
        self.session.log.await_answer(&Event::Network(denial), self.consent(host, port)).await
    }

    async fn rules_changed(&self) {
        self.session.policies.await_change().await;
    }
}

impl SessionEgress {
    fn attribute(&self, event: &mut audit::Network) {
        event.tool_use_id = self.session.log.latest_call();
        event.mcp_server = if let SandboxRole::Server(name) = &self.role { Some(name.clone()) } else { None };
    }

    /// Connections that wait at the same time share one question.
    async fn consent(&self, host: &Host, port: u16) -> HostDecision {
        let Some(answer) = self.session.network.answers.entry(host, port) else {
            return HostDecision { allowed: false, decided_by: Decider::Nobody, approver: None };
        };
        let ask = async || {
            let question = Question {
                tool_name: QUESTION.into(),
                input: json!({"host": host.to_string(), "port": port}),
                reason: format!("{host}:{port} is not in network.allowed_domains. An approval lasts for this session."),
                ..Question::default()
            };
            let answer = self.session.ask_approvers(&question).await;
            HostDecision {
                allowed: answer.choice != Choice::Deny,
                decided_by: answer.decided_by,
                approver: answer.approver,
            }
        };
        answer.get_or_init(ask).await.clone()
    }
}
