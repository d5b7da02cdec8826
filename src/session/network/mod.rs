//! Connects a sandbox's way out to the session's policy, log and approvers.

mod answers;
mod reserved;
mod role;
mod trust_files;

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use tokio::sync::Notify;

use self::answers::Answers;
pub use self::role::SandboxRole;
pub use self::trust_files::TrustFiles;
use super::approvals::{Answer, Question};
use super::{Error, Job, Lifetime, Request, Session};
use crate::audit::{self, Decider, Event, NoticeKind, Outcome};
use crate::authority::Choice;
use crate::planner;
use crate::policy::{Allowance, AllowanceKind, Policy};
use crate::printing::abridged;
use crate::proxy::{
    self, Authority, EgressPolicy, Extent, HostDecision, Publication, Rules, Site, SocketTable, Traffic, Upstream,
};
use crate::rule::Host;
use crate::sandbox::{Sandbox, SocketKind};

/// What Claude Code's own sandbox calls this question, so that a `canUseTool` callback may know it already.
const ABOUT_HOST: &str = "SandboxNetworkAccess";
const ABOUT_REQUEST: &str = "SandboxRequest";
/// Further published ports are in the log alone.
const MOST_ANNOUNCEMENTS: usize = 16;

/// What the ways out of a session's sandboxes share.
pub struct Network {
    pub upstream: Rc<Upstream>,
    pub answers: Answers,
    authority: Authority,
    /// The agent, if it signs in to a subscription.
    pub subscriber: OnceCell<Weak<dyn Subscriber>>,
    /// Wakes whoever publishes ports.
    pub listening: Notify,
    /// What an agent has yet to be told about those.
    pub news: RefCell<Vec<String>>,
    announced: Cell<usize>,
}

pub trait Subscriber {
    /// As [`EgressPolicy::subscription_site`].
    fn site(&self, host: &Host, port: u16) -> Option<(Site, Result<(), String>)>;
}

impl Network {
    pub fn new(request: &Request, policy: &Policy) -> Self {
        let places = request.places.clone();
        let set = TrustFiles::VARIABLES.iter().filter_map(|(name, _)| policy.env.set.get(*name));
        let set: Vec<_> = set.map(|path| places.cwd.join(&path.value)).collect();
        let find = move || [planner::certificate_files(&places), set.clone()].concat();
        let upstream = Upstream::from_env(&request.env).trusting(find).into();
        Self {
            upstream,
            answers: Answers::default(),
            authority: Authority::default(),
            subscriber: OnceCell::new(),
            listening: Notify::new(),
            news: RefCell::default(),
            announced: Cell::new(0),
        }
    }
}

/// One sandbox's way out.
pub struct Egress {
    pub session: Rc<Session>,
    pub sandbox: Weak<Sandbox>,
    pub role: SandboxRole,
    rules: RefCell<(Arc<Policy>, Rc<Rules>)>,
}

/// Lets this process open all the files that it may, since a tunnel takes up to six. Returns the earlier limit.
pub fn raise_open_files() -> nix::Result<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map(|()| soft)
}

/// Serves the sandbox's network for as long as the traffic is kept.
pub fn attach(session: &Rc<Session>, sandbox: &Rc<Sandbox>, role: SandboxRole) -> Result<(Traffic, Rc<Egress>), Error> {
    sandbox.await_network()?;
    let policy = session.policy();
    let rules = (policy.clone(), Rc::new(role.rules(&policy))).into();
    let egress = Rc::new(Egress { session: session.clone(), sandbox: Rc::downgrade(sandbox), role, rules });
    let traffic = proxy::open_listeners(egress.clone()).map_err(Error::system("connect the sandbox's network"))?;
    Ok((traffic, egress))
}

pub fn decision(answer: Answer, extent: Extent) -> HostDecision {
    let granted = (answer.choice != Choice::Deny).then_some(extent);
    HostDecision { granted, decided_by: answer.decided_by, approver: answer.approver }
}

impl EgressPolicy for Egress {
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

    fn subscription_site(&self, host: &Host, port: u16) -> Option<(Site, Result<(), String>)> {
        let subscriber = self.session.network.subscriber.get().filter(|_| self.role == SandboxRole::Agent)?;
        subscriber.upgrade()?.site(host, port)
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
            event.for_setup = self.is_for_setup(&event);
            let Err(error) = self.session.record(&Event::Network(event.clone())) else { return Ok(()) };
            (event.decision, event.reason) = (Outcome::Deny, format!("The connection could not be recorded: {error}."));
        }
        let refusal = io::Error::other(event.reason.clone());
        self.session.log.note(&Event::Network(event));
        Err(refusal)
    }

    fn tally(&self, host: &Host) -> Rc<proxy::Tally> {
        self.session.effects.tally(self.session.log.latest_call(), host)
    }

    async fn ask(&self, host: &Host, port: u16, extent: Extent, denial: audit::Network) -> HostDecision {
        self.await_answer(denial, self.consent(host, port, extent)).await
    }

    async fn ask_once(&self, denial: audit::Network, reason: &str, details: &str) -> HostDecision {
        let audit::Network { host, port, method, path, .. } = &denial;
        let question = Question {
            tool_name: ABOUT_REQUEST.into(),
            input: json!({"method": method, "host": host, "port": port, "path": path, "details": abridged(details, 8192)}),
            reason: format!("{reason} An approval is for this one request."),
            is_shown_whole: true,
            ..Question::default()
        };
        decision(self.await_answer(denial, self.session.ask_approvers(&question)).await, Extent::Whole)
    }

    fn note_distrust(&self, host: &Host, port: u16) {
        self.session.network.answers.note_distrust(host, port);
    }

    fn authority(&self) -> &Authority {
        &self.session.network.authority
    }

    fn socket_table(&self) -> SocketTable {
        SocketTable::of(self.sandbox.upgrade().map(|sandbox| sandbox.socket_tables()).unwrap_or_default())
    }

    async fn await_listener(&self) {
        if self.session.files.has_broker() {
            self.session.network.listening.notified().await;
        } else {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn may_publish(&self, port: u16) -> bool {
        self.session.policy().bounds.excludes_published_port(port).is_none()
    }

    fn is_reserved(&self, port: u16) -> bool {
        reserved::ports(&self.session).contains(&port)
    }

    fn announce(&self, inside: u16, outside: u16, publication: Publication) -> io::Result<()> {
        if inside == outside && publication == Publication::Listed {
            return Ok(());
        }
        let Session { network, log, launch, .. } = &*self.session;
        let why = if inside == outside { "" } else { ", since that port is taken or reserved there" };
        let message = format!("the job's port {inside} is at http://127.0.0.1:{outside} on the host{why}");
        self.session
            .record(&Event::Notice { kind: NoticeKind::Grant, message: message.clone() })
            .map_err(io::Error::other)?;
        if network.announced.replace(network.announced.get() + 1) < MOST_ANNOUNCEMENTS {
            log.tell_at_once(&message, matches!(launch.request.job, Job::Program(_)));
            network.news.borrow_mut().push(message);
        }
        Ok(())
    }

    fn tell(&self, message: String) {
        self.session.log.notice(NoticeKind::Policy, message);
    }

    async fn rules_changed(&self) {
        self.session.policies.await_change().await;
    }
}

impl Egress {
    fn attribute(&self, event: &mut audit::Network) {
        event.tool_use_id = self.session.log.latest_call();
        event.mcp_server = if let SandboxRole::Server(name) = &self.role { Some(name.clone()) } else { None };
    }

    /// Whether a command would not have been let through, as this sandbox was.
    fn is_for_setup(&self, allowed: &audit::Network) -> bool {
        let is_closed_to_commands = |host| {
            proxy::ruling(&SandboxRole::Commands.rules(&self.session.policy()), &host, allowed.port).decision
                != Outcome::Allow
        };
        matches!(self.role, SandboxRole::Agent | SandboxRole::Hooks(_))
            && allowed.decided_by == Decider::Policy
            && Host::parse(&allowed.host).is_ok_and(is_closed_to_commands)
    }

    /// `denial` is recorded if the future is dropped first, or the session ends.
    pub async fn await_answer<T>(&self, mut denial: audit::Network, answer: impl Future<Output = T>) -> T {
        self.attribute(&mut denial);
        self.session.log.await_answer(&Event::Network(denial), answer).await
    }

    /// Connections that wait at the same time share one question.
    async fn consent(&self, host: &Host, port: u16, wanted: Extent) -> HostDecision {
        let answers = &self.session.network.answers;
        let extent = answers.extent(host, port, wanted);
        let Some(answer) = answers.entry(host, port, extent) else {
            return HostDecision { granted: None, decided_by: Decider::Nobody, approver: None };
        };
        let ask = async || {
            let (access, offer) = match extent {
                Extent::Downloads => ("download", "An approval is for downloads only, and lasts for this session."),
                Extent::Whole => ("any", "An approval lets the job send anything there, for this session."),
            };
            let name = if [80, 443].contains(&port) { host.to_string() } else { format!("{host}:{port}") };
            let kind = if extent == Extent::Downloads { AllowanceKind::Download } else { AllowanceKind::Host };
            let allowance = Allowance::new(kind, name);
            let question = Question {
                has_lifetimes: self.rules().takes_grants && self.session.check_grant(&allowance).is_ok(),
                tool_name: ABOUT_HOST.into(),
                input: json!({"host": host.to_string(), "port": port, "access": access}),
                reason: format!("{host}:{port} is not in network.allowed_domains. {offer}"),
                ..Question::default()
            };
            let answer = self.session.ask_approvers(&question).await;
            if answer.choice == Choice::AllowProject
                && let Err(error) = self.session.allow(&allowance, Lifetime::Project, &answer.how())
            {
                self.tell(error.to_string());
            }
            decision(answer, extent)
        };
        answer.get_or_init(ask).await.clone()
    }
}
