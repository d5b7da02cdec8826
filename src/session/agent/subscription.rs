//! A Claude subscription, to which the CLI signs in itself. Corral reads neither the login nor what is sent with it.
//!
//! The CLI's file tools run in the process that holds the login, and follow links that a job can change under them. So
//! the login is in a locker with a random name, to which no link can be made. That name, or a token from the caller, is
//! in the CLI's variables alone, and its sandbox can read nothing of a process in `/proc`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use tokio::task::JoinSet;

use super::super::enclosure::Enclosure;
use super::super::network::Subscriber;
use super::super::{Error, Session, random_id};
use super::Agent;
use super::hooks::Hooks;
use super::model_rules;
use crate::audit::NoticeKind;
use crate::claude::providers::DEFAULT_URL;
use crate::paths::resolve;
use crate::planner::Environment;
use crate::policy::{self, Places};
use crate::proxy::model::{ADDRESS, site_of};
use crate::proxy::{Site, Unread, accept_each};
use crate::rule::Host;
use crate::sandbox::{Access, Locker, Plan, SocketKind, Source};

pub const TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
const LOGIN_DIRECTORY: &str = "CLAUDE_SECURESTORAGE_CONFIG_DIR";
const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";
const LOGIN_FILE: &str = ".credentials.json";
/// The login, and the locks under which any Claude Code renews it. A refresh token works once.
const SHARED_NAMES: [&str; 3] = [LOGIN_FILE, ".oauth_refresh.lock", ".storage-write.lock"];
/// No grant covers it.
const PLACE: &str = "/.corral-login";
const IDENTITY_FILES: [&str; 2] = ["CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY"];
/// Where a login is renewed.
const SIGN_IN_HOST: &str = "platform.claude.com";
/// Where the CLI asks for the plan and its usage.
const ACCOUNT_HOST: &str = "api.anthropic.com";

pub struct Subscription {
    /// Where the login is, unless the caller has given a token.
    pub directory: Option<PathBuf>,
    pub site: Site,
    /// The path of the model's address.
    prefix: String,
    /// The caller's variables that reach the model.
    given: Environment,
    locker: PathBuf,
}

impl Subscription {
    /// With `takes_login`, Claude Code's own login counts where there is no token.
    pub fn find(env: &Environment, places: &Places, takes_login: bool) -> Result<Option<Self>, Error> {
        let directory = env.get(LOGIN_DIRECTORY).map_or_else(|| places.claude_dir(), |path| places.cwd.join(path));
        let directory = match env.get(TOKEN) {
            Some(_) => None,
            None if takes_login && directory.join(LOGIN_FILE).is_symlink() => {
                let cause = "it is a link, and what that leads to cannot be kept from the agent's tools";
                let remedy =
                    format!("put the file itself there, or set {LOGIN_DIRECTORY} to the directory that has it");
                return Err(policy::Error::new(directory.join(LOGIN_FILE).display(), cause).remedy(remedy).into());
            }
            None if takes_login && directory.join(LOGIN_FILE).is_file() => Some(resolve(&directory)),
            None => return Ok(None),
        };
        let url = env.get("ANTHROPIC_BASE_URL").unwrap_or(DEFAULT_URL);
        let mut given = Environment::default();
        for name in [TOKEN, HEADERS, "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE"] {
            if let Some(value) = env.get(name) {
                given.set(name, value);
            }
        }
        for name in IDENTITY_FILES {
            if let Some(path) = env.get(name) {
                given.set(name, resolve(&places.cwd.join(path)));
            }
        }
        let name = random_id::<16>().map_err(Error::system("name the place of your login"))?;
        Ok(Some(Self {
            directory,
            site: site_of(url)?,
            prefix: url.splitn(4, '/').nth(3).map(|path| format!("/{path}")).unwrap_or_default(),
            given,
            locker: Path::new(PLACE).join(name),
        }))
    }

    /// Refuses a session that cannot keep the login or its rules, and says what works less well without the relay.
    pub fn check(&self, session: &Session, hooks: &Hooks, commands: &Enclosure) -> Result<(), Error> {
        const EXTRA_BODY: &str = "CLAUDE_CODE_EXTRA_BODY";
        if let Some(directory) = self.directory.as_ref().filter(|_| !session.files.has_broker()) {
            let cause = "without the file broker, your login cannot be kept from the agent's tools";
            let remedy = format!("run `claude setup-token`, and set {TOKEN} to what it prints");
            return Err(policy::Error::new(directory.display(), cause).remedy(remedy).into());
        }
        let policy = session.policy();
        model_rules::check_extra_body(
            &policy,
            commands.env.get(EXTRA_BODY).or(session.launch.request.env.get(EXTRA_BODY)),
        )?;
        model_rules::check_any_is_available(&session.policies.layered())?;
        let tell = |message: &str| session.log.notice(NoticeKind::Policy, format!("with a subscription, {message}"));
        if policy.classifier.is_some() {
            tell("the classifier cannot be asked, so its calls go to a person");
        }
        if hooks.published().iter().any(|(_, hook)| hook.is_native()) {
            tell(
                "the log does not show what a `prompt` or `agent` hook answers, and outside the UI the latter reads no file",
            );
        }
        Ok(())
    }

    /// The CLI's sandbox borrows the root of the commands', to which it can add no name.
    pub fn reserve_place(commands: &mut Plan) {
        commands.mount(PLACE, Source::Memory { mode: 0o755 });
    }

    pub fn add_to(&self, plan: &mut Plan) {
        // It cannot be listed.
        plan.mount(PLACE, Source::Memory { mode: 0o311 });
        if let Some(directory) = &self.directory {
            plan.mount(&self.locker, Source::Host(directory.clone(), Access::Write));
            plan.locker = Some(Locker { path: self.locker.clone(), names: SHARED_NAMES.map(String::from).into() });
        }
        for name in IDENTITY_FILES {
            if let Some(file) = self.given.get(name) {
                plan.mount(self.locker.with_extension(name), Source::Host(file.into(), Access::Read));
                plan.grant(self.locker.with_extension(name), Access::Read, false);
            }
        }
    }

    /// Whether the CLI dials a port of its own loopback, in place of asking the proxy.
    fn is_dialled(&self) -> bool {
        !self.site.encrypted || self.site.host.is_loopback()
    }

    /// The model's address for the CLI. With Anthropic's own port, it would fetch an organisation's managed settings and
    /// obey those in place of the gate's.
    pub fn url(&self) -> String {
        let start = if self.site.encrypted { format!("https://{}", self.site.host) } else { "http://127.0.0.1".into() };
        format!("{start}:{}{}", ADDRESS.port(), self.prefix)
    }

    /// What the CLI alone may know, so no file may hold it.
    pub fn private_variables(&self) -> Environment {
        let mut env = self.given.clone();
        if self.directory.is_some() {
            env.set(LOGIN_DIRECTORY, &self.locker);
        }
        for name in IDENTITY_FILES.into_iter().filter(|name| self.given.get(name).is_some()) {
            env.set(name, self.locker.with_extension(name));
        }
        if !(self.site.encrypted && self.is_dialled()) {
            let address = self.site.to_string();
            let authority = address.split_once("://").map_or(&*address, |(_, authority)| authority);
            env.set(HEADERS, format!("Host: {authority}\n{}", self.given.get(HEADERS).unwrap_or_default()));
        }
        env
    }

    /// Carries the CLI's connections for as long as the returned task is kept.
    pub fn serve(&self, agent: &Rc<Agent>) -> Result<JoinSet<()>, Error> {
        let _ = agent.session.network.subscriber.set(Rc::<Agent>::downgrade(agent));
        let mut task = JoinSet::new();
        if self.is_dialled() {
            let listener = agent.cli.sandbox.socket(SocketKind::Listener, ADDRESS)?;
            let carry = |(agent, site): (Rc<Agent>, Site), stream| async move {
                Unread::open(&*agent.cli.egress, &site, agent.may_reach_model()).await.ok()?.carry(stream, &[]).await
            };
            let accepted = accept_each(listener, (agent.clone(), self.site.clone()), carry);
            task.spawn_local(accepted.map_err(Error::system("listen for the agent's requests"))?);
        }
        Ok(task)
    }
}

impl Subscriber for Agent {
    fn site(&self, host: &Host, port: u16) -> Option<(Site, Result<(), String>)> {
        let model = &self.model.subscription()?.site;
        if *host == model.host && port == ADDRESS.port() {
            return Some((model.clone(), self.may_reach_model()));
        }
        let site = Site { encrypted: true, host: host.clone(), port };
        match (host.to_string().as_str(), port) {
            (SIGN_IN_HOST, 443) => Some((site, Ok(()))),
            (ACCOUNT_HOST, 443) => Some((site, self.may_reach_model())),
            _ => None,
        }
    }
}
