//! The user's hooks in a session.
//!
//! The CLI knows each as a managed hook, and decides when it is due. The supervisor then runs it, records a refusal or
//! a failure, and passes on what it may. Hooks that ask the model are run by the CLI, and overheard by the relay.

mod answer;
mod code;
mod command;
mod inquiry;
mod python;
mod remote;
mod run;
mod sandbox;
mod stubs;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;
use tokio::task::JoinSet;

pub use self::inquiry::Inquiry;
pub use self::run::before_question;
pub use self::stubs::answer;
use super::super::{Error, Session};
use super::gate::ToolCall;
use super::options::ClientOptions;
use super::{Agent, model_rules};
use crate::audit::NoticeKind;
use crate::claude::hooks::{self, ClientDefinitions, Hook, Scope};
use crate::claude::layers::Layered;
use crate::claude::protocol::HookEvent;
use crate::mcp::SideCalls;
use crate::policy::{Note, Places};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long the CLI may take to notice new managed settings, and how long it gets to apply them once it has.
const RELOAD_TIME: Duration = Duration::from_secs(10);
const APPLY_TIME: Duration = Duration::from_millis(300);
/// How many names of skills, running agents and directories are remembered.
const MOST_NAMES: usize = 4096;

pub struct Hooks {
    client: ClientDefinitions,
    launch: SystemTime,
    /// Every hook that the session has had, by number. The CLI may still run one that is gone.
    all: RefCell<Vec<Rc<Hook>>>,
    /// The numbers of those that count now, and the layers that they were found in.
    current: RefCell<Vec<usize>>,
    found_in: RefCell<Option<Rc<Layered>>>,
    told: RefCell<Vec<Note>>,
    scopes: RefCell<Scopes>,
    /// The numbers that the CLI has been given, and the versions of its managed settings: the latest, the latest that
    /// it has noticed, and the latest that added a hook.
    published: RefCell<Vec<usize>>,
    version: Cell<usize>,
    noticed_version: Cell<usize>,
    needed_version: Cell<usize>,
    publishing: Mutex<()>,
    sandboxes: sandbox::Sandboxes,
    servers: RefCell<BTreeMap<String, Rc<SideCalls>>>,
    readings: inquiry::Readings,
}

/// What decides whether the hooks of a skill or an agent count.
#[derive(Default)]
struct Scopes {
    /// The names under which skills were invoked.
    skills: BTreeSet<String>,
    main_agent: Option<String>,
    /// The type of each running subagent, by its id.
    subagents: BTreeMap<String, String>,
    /// The hooks with `once` that have run.
    spent: BTreeSet<usize>,
    /// The directories in which the agent has opened files.
    visited: BTreeSet<PathBuf>,
}

impl Scopes {
    /// `agent_type` is that of the agent which an event is about. Without it, any running agent counts.
    fn include(&self, number: usize, hook: &Hook, agent_type: Option<&str>) -> bool {
        match &hook.scope {
            Scope::Session => true,
            Scope::Skill(names) => {
                // A skill below the workspace's top has its directory before its name.
                let is_its = |invoked: &String| {
                    names.iter().any(|name| {
                        let name = name.to_lowercase();
                        *invoked == name || (!hook.is_plugins && invoked.ends_with(&format!(":{name}")))
                    })
                };
                !self.spent.contains(&number) && self.skills.iter().any(is_its)
            }
            Scope::Agent(name) if self.main_agent.as_ref() == Some(name) => true,
            Scope::Agent(name) => match agent_type {
                Some(agent_type) => agent_type == name,
                None => self.subagents.values().any(|running| running == name),
            },
        }
    }
}

impl Hooks {
    /// Finds the hooks at launch. `layered` gets what the person should know, and the files that no job may change.
    pub fn find(layered: &mut Layered, places: &Places, client_options: &ClientOptions) -> Result<Self, Error> {
        let found = hooks::find(layered, places, &client_options.definitions, &[])?;
        let by_settings = layered.obeyed().rev().find_map(|settings| settings.value["agent"].as_str());
        let main_agent = client_options.invocation.passed_value("--agent").or(by_settings).map(str::to_owned);
        layered.files.extend(found.files);
        for hook in found.hooks.iter().filter(|hook| hook.is_guard()) {
            layered.files.extend(code::scripts_of(hook, layered, places));
        }
        layered.notes.extend(found.notes.iter().cloned());
        let hooks = Self {
            client: client_options.definitions.clone(),
            launch: SystemTime::now(),
            current: RefCell::new((0..found.hooks.len()).collect()),
            all: RefCell::new(found.hooks.into_iter().map(Rc::new).collect()),
            found_in: RefCell::default(),
            told: found.notes.into(),
            scopes: Scopes { main_agent, ..Scopes::default() }.into(),
            published: RefCell::default(),
            version: Cell::new(0),
            noticed_version: Cell::new(0),
            needed_version: Cell::new(0),
            publishing: Mutex::default(),
            sandboxes: sandbox::Sandboxes::default(),
            servers: RefCell::default(),
            readings: inquiry::Readings::default(),
        };
        hooks.published.replace(hooks.due());
        Ok(hooks)
    }

    pub fn version(&self) -> usize {
        self.version.get()
    }

    /// The hooks that the CLI is told of.
    pub fn published(&self) -> Vec<(usize, Rc<Hook>)> {
        self.published.borrow().iter().filter_map(|number| Some((*number, self.numbered(*number)?))).collect()
    }

    fn numbered(&self, number: usize) -> Option<Rc<Hook>> {
        self.all.borrow().get(number).cloned()
    }

    /// The hooks that the CLI should be told of. The supervisor can pass over one that is out of its scope, and the
    /// CLI cannot.
    fn due(&self) -> Vec<usize> {
        let all = self.all.borrow();
        let scopes = self.scopes.borrow();
        let is_due = |number: &usize| !all[*number].is_native() || scopes.include(*number, &all[*number], None);
        self.current.borrow().iter().copied().filter(is_due).collect()
    }

    fn is_in_scope(&self, number: usize, hook: &Hook, event: &HookEvent) -> bool {
        self.scopes.borrow().include(number, hook, Some(&event.agent_type))
    }

    /// The way to call the tools of an MCP server.
    pub fn calls_to(&self, server: &str) -> Rc<SideCalls> {
        self.servers.borrow_mut().entry(server.to_owned()).or_default().clone()
    }

    pub async fn end(&self, session: &Session) {
        self.sandboxes.end(session).await;
    }

    /// Reads the files that define hooks again. If that fails, the hooks stay as they are.
    fn find_again(&self, session: &Session) {
        let layered = session.policies.layered();
        self.found_in.replace(Some(layered.clone()));
        let visited: Vec<_> = self.scopes.borrow().visited.iter().cloned().collect();
        let found = match hooks::find(&layered, session.places(), &self.client, &visited) {
            Ok(found) => found,
            Err(error) => return session.log.notice(NoticeKind::Hook, format!("{error}. The hooks stay as they were")),
        };
        for note in found.notes {
            if !self.told.borrow().contains(&note) {
                session.log.notice(NoticeKind::Policy, note.to_string());
                self.told.borrow_mut().push(note);
            }
        }
        let mut all = self.all.borrow_mut();
        // A job may be able to change a skill or an agent, and must not take a guard away by that.
        let mut current = self.current.take();
        current.retain(|number| all[*number].scope != Scope::Session && all[*number].obstacle.is_none());
        for hook in found.hooks {
            let number = all.iter().position(|known| known.is_same(&hook)).unwrap_or_else(|| {
                all.push(hook.into());
                all.len() - 1
            });
            current.push(number);
        }
        current.sort_unstable();
        current.dedup();
        self.current.replace(current);
    }

    /// Brings the CLI's hooks up to date with the settings and the scopes, and returns when it has them.
    async fn update(&self, agent: &Agent) {
        let session = &agent.session;
        session.policies.follow_settings();
        if !self.found_in.borrow().as_ref().is_some_and(|known| Rc::ptr_eq(known, &session.policies.layered())) {
            self.find_again(session);
        }
        let _publishing = self.publishing.lock().await;
        let due = self.due();
        if agent.cli.has_other_models(&session.policies.layered()) {
            if let Err(error) = model_rules::check_any_is_available(&session.policies.layered()) {
                return session.failure.set(error);
            }
        } else if due == *self.published.borrow() {
            return;
        }
        self.version.set(self.version.get() + 1);
        if due.iter().any(|number| !self.published.borrow().contains(number)) {
            self.needed_version.set(self.version.get());
        }
        self.published.replace(due);
        if let Err(error) = agent.cli.publish(&session.policies.layered(), self) {
            return session.failure.set(Error::system("give Claude Code the hooks that have changed")(error));
        }
        // If it does not come, `before_decision` still lets no call past the new hooks.
        let deadline = tokio::time::Instant::now() + RELOAD_TIME;
        while self.noticed_version.get() < self.version.get() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        tokio::time::sleep(APPLY_TIME).await;
    }

    async fn invoke_skill(&self, agent: &Agent, name: &str) {
        if self.scopes.borrow().skills.len() == MOST_NAMES {
            let cause = std::io::Error::other(format!("more than {MOST_NAMES} were invoked. Start a new session"));
            return agent.session.failure.set(Error::system("keep track of the skills' hooks")(cause));
        }
        let name = crate::printing::abridged(name.trim().trim_start_matches('/'), 400).to_lowercase();
        self.scopes.borrow_mut().skills.insert(name);
        self.find_again(&agent.session);
        self.update(agent).await;
    }

    /// Takes note of the agent that an event is about.
    fn meet_agent(&self, id: Option<&str>, agent_type: &str) {
        let mut scopes = self.scopes.borrow_mut();
        match id {
            _ if agent_type.is_empty() => {}
            Some(id) if scopes.subagents.len() < MOST_NAMES => {
                scopes.subagents.insert(id.into(), agent_type.into());
            }
            Some(_) => {}
            None => scopes.main_agent = Some(agent_type.into()),
        }
    }
}

/// Follows the settings' hooks for as long as the returned task is kept.
pub fn follow(agent: &Rc<Agent>) -> JoinSet<()> {
    let agent = agent.clone();
    let mut task = JoinSet::new();
    agent.hooks.found_in.replace(Some(agent.session.policies.layered()));
    task.spawn_local(async move {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            agent.hooks.update(&agent).await;
        }
    });
    task
}

/// Takes in the settings as they are now. Returns whether the CLI has run the call's hooks without some that count.
pub async fn before_decision(agent: &Agent, call: &ToolCall) -> bool {
    // A client's own request, or a mention in a prompt, meets no hooks.
    if call.request.is_null() {
        agent.session.policies.follow_settings();
        return false;
    }
    agent.hooks.meet_agent(call.agent_id.as_deref(), &agent.gate.origin_of(&call.id).0);
    agent.hooks.update(agent).await;
    agent.gate.hooks_of(&call.id, |hooks| hooks.version) < agent.hooks.needed_version.get()
}

/// Takes note of a call that has been allowed.
pub async fn before_call(agent: &Agent, call: &ToolCall) {
    if let Some(skill) = call.skill() {
        agent.hooks.invoke_skill(agent, skill).await;
    }
    if let Some(path) = call.file_path() {
        let path = agent.gate.locate(&agent.session, path);
        let workspace = &agent.session.places().cwd;
        let visited = &mut agent.hooks.scopes.borrow_mut().visited;
        for directory in path.ancestors().skip(1).take_while(|above| above.starts_with(workspace)) {
            if visited.len() < MOST_NAMES && directory.join(".claude").exists() {
                visited.insert(directory.to_owned());
            }
        }
    }
}
