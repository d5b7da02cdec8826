//! The remotes that are the user's own, and whether their login may be lent for one.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;
use tokio::sync::Mutex;

use crate::audit::{self, Decider, Outcome};
use crate::git::config::Entry;
use crate::git::ledger::{Ledger, Standing};
use crate::git::settings::{Conditions, Settings};
use crate::git::{self, Address, Repository};
use crate::planner::{self, Environment};
use crate::policy::{Lending, Places};
use crate::proxy::{self, Extent, Failure, HostDecision};
use crate::rule::Host;
use crate::session::Session;
use crate::session::approvals::Question;
use crate::session::files::{History, Version};
use crate::session::network::{self, Egress};

pub const RULE: &str = "git.credentials";
const QUESTION: &str = "SandboxGitCredentials";
const MOST_REPOSITORIES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Fetch,
    Push,
}

#[derive(Debug)]
pub struct Remote {
    pub address: Address,
    /// The repository that has it.
    pub git_dir: PathBuf,
    /// Only `.gitmodules` names it.
    is_only_declared: bool,
    /// Pushes have an address of their own.
    pub is_only_fetched: bool,
    is_trusted: bool,
}

#[derive(Default)]
pub struct Remotes {
    found: OnceCell<Found>,
    /// Whether `.gitmodules` is as the user has committed it.
    are_declared_users: tokio::sync::OnceCell<bool>,
    /// Locked while a person is asked.
    consent: Mutex<()>,
    answer: RefCell<Option<HostDecision>>,
}

/// No job can change the user's addresses, and each that one adds is on record. So these are the same at any time.
#[derive(Default)]
struct Found {
    remotes: Vec<Remote>,
    common_dir: PathBuf,
    users: Settings,
    own: Settings,
    gitmodules: Vec<u8>,
    /// The addresses in that, each with what the ledger calls it.
    declared: Vec<(String, String)>,
}

/// A repository's own directory, and those of its submodules.
fn git_dirs(common_dir: &Path) -> Vec<PathBuf> {
    let mut found = vec![common_dir.to_owned()];
    let mut pending = vec![common_dir.join("modules")];
    while found.len() + pending.len() < MOST_REPOSITORIES
        && let Some(directory) = pending.pop()
    {
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if path.is_symlink() {
                continue;
            }
            if path.join("HEAD").is_file() {
                pending.push(path.join("modules"));
                found.push(path);
            } else {
                pending.push(path);
            }
        }
    }
    found
}

impl Found {
    fn read(session: &Session) -> Self {
        let policy = &session.policies.first;
        let places = session.places();
        let top = policy.setup.repository.as_ref().unwrap_or(&places.cwd);
        let is_own = |found: &Repository| {
            found.common_dir.starts_with(top) || planner::outer_repository(policy, places).is_some()
        };
        let repository = Repository::at(&top.join(".git")).filter(is_own);
        Self::of(places, top, repository)
    }

    fn of(places: &Places, top: &Path, repository: Option<Repository>) -> Self {
        let own =
            repository.as_ref().map(|found| Settings::of_file(&found.common_dir.join("config"))).unwrap_or_default();
        let conditions =
            Conditions { home: &places.home, git_dir: repository.as_ref().map(|found| &*found.git_dir), own: &own };
        let users = Settings::of_user(&planner::git_configuration(&Environment::of(places), &places.home), conditions);
        let mut found = Self { users, own, ..Self::default() };
        if let Some(repository) = repository {
            found.common_dir = repository.common_dir;
            for git_dir in git_dirs(&found.common_dir) {
                found.add_configured(places, &git_dir);
            }
            found.add_declared(places, top);
        }
        found
    }

    fn add(&mut self, text: &str, git_dir: &Path, standing: Standing, is_only_declared: bool, is_only_fetched: bool) {
        let rewritten = |key| self.own.rewritten(text, key).or_else(|| self.users.rewritten(text, key));
        let forms = [rewritten("insteadof").or(Some(text.to_owned())), rewritten("pushinsteadof")];
        for address in forms.iter().flatten().filter_map(|text| Address::parse(text)) {
            self.remotes.push(Remote {
                address,
                git_dir: git_dir.into(),
                is_only_declared,
                is_only_fetched,
                is_trusted: standing == Standing::Trusted,
            });
        }
    }

    fn add_configured(&mut self, places: &Places, git_dir: &Path) {
        let Ok(addresses) = Ledger::of(&places.state_dir, git_dir).and_then(|ledger| ledger.addresses()) else {
            return;
        };
        let settings = Settings::of_file(&git_dir.join("config"));
        for entry in settings.addresses() {
            let standing = addresses.standing(&entry.value);
            let is_its_push_address =
                |other: &Entry| other.key.is("remote", "pushurl") && other.key.subsection == entry.key.subsection;
            let is_only_fetched = entry.key.is("remote", "url") && settings.addresses().any(is_its_push_address);
            if standing != Standing::AddedByJob {
                self.add(&entry.value, git_dir, standing, false, is_only_fetched);
            }
        }
        // A submodule's own directory has its commits.
        self.remotes.sort_by_key(|remote| remote.git_dir == self.common_dir);
    }

    fn add_declared(&mut self, places: &Places, top: &Path) {
        let Ok(addresses) = Ledger::of(&places.state_dir, &self.common_dir).and_then(|ledger| ledger.addresses())
        else {
            return;
        };
        self.gitmodules = git::read(&top.join(".gitmodules")).unwrap_or_default();
        let origin = self.own.get("remote.origin.url").filter(|text| addresses.standing(text) != Standing::AddedByJob);
        let origin =
            origin.and_then(|text| Address::parse(&self.users.rewritten(text, "insteadof").unwrap_or(text.into())));
        for entry in
            Settings(git::config::parse(&self.gitmodules).unwrap_or_default()).addresses().take(MOST_REPOSITORIES)
        {
            let joined = if entry.value.starts_with('.') {
                origin.as_ref().and_then(|origin| origin.join(&entry.value))
            } else {
                None
            };
            let text = joined.map_or_else(|| entry.value.clone(), |address| address.text);
            let name = format!("submodule {text}");
            self.add(&text, &self.common_dir.clone(), addresses.standing(&name), true, true);
            self.declared.push((text, name));
        }
    }
}

impl Remotes {
    fn found(&self, session: &Session) -> &Found {
        self.found.get_or_init(|| Found::read(session))
    }

    /// Those that only `.gitmodules` names may yet turn out to be a job's.
    pub fn all(&self, session: &Session) -> &[Remote] {
        &self.found(session).remotes
    }

    /// The user's own configuration, and the repository's.
    pub fn settings(&self, session: &Session) -> (&Settings, &Settings) {
        let found = self.found(session);
        (&found.users, &found.own)
    }
}

impl Remote {
    /// Whether it is a remote of the workspace's repository, and no submodule.
    pub fn is_the_workspaces(&self, session: &Session) -> bool {
        let found = session.lending.remotes.found(session);
        !self.is_only_declared && self.git_dir == found.common_dir
    }
}

/// The remotes for which a sandbox may be lent anything.
pub fn candidates(egress: &Egress) -> &[Remote] {
    let session = &egress.session;
    let is_lent = egress.role.borrows_git() && session.policy().git.credentials.value != Lending::Deny;
    if is_lent { session.lending.remotes.all(session) } else { &[] }
}

/// The user's remote that `fits`.
pub async fn find(egress: &Egress, fits: impl Fn(&Address) -> bool) -> Option<&Remote> {
    let session = &egress.session;
    let remote = candidates(egress)
        .iter()
        .filter(|remote| fits(&remote.address))
        .min_by_key(|remote| (remote.is_only_declared, remote.is_only_fetched))?;
    let remotes = &session.lending.remotes;
    let is_committed = async || {
        let Found { common_dir, gitmodules, .. } = remotes.found(session);
        let version = Version::Written { content: gitmodules, is_executable: false };
        History::default().has(session, common_dir, ".gitmodules".as_ref(), version).await
    };
    (!remote.is_only_declared || *remotes.are_declared_users.get_or_init(is_committed).await).then_some(remote)
}

/// Why nothing is lent for a repository that [`find`] does not know.
pub fn why_not_lent(egress: &Egress, name: &str) -> String {
    let lending = &egress.session.policy().git.credentials;
    if lending.value == Lending::Deny {
        format!("Your login is not lent for {name}, because {RULE} is \"deny\" ({}).", lending.origin)
    } else {
        format!(
            "Your login is not lent for {name}, which is not one of this repository's own remotes. If it is meant to be, add it and run `corral trust --git` outside the sandbox."
        )
    }
}

/// Gets leave to use the user's login for `remote`. `event` describes the request, and is returned with the answer.
pub async fn authorize(
    egress: &Egress,
    remote: &Remote,
    direction: Direction,
    mut event: audit::Network,
) -> Result<audit::Network, Box<audit::Network>> {
    let session = &egress.session;
    let policy = session.policy();
    let name = &remote.address;
    let port = event.port.unwrap_or_default();
    let host = Host::parse(&event.host).unwrap_or_else(|_| name.host.clone());
    event.rule = Some(RULE.into());
    event.source = Some(policy.git.credentials.origin.to_string());
    event.download = direction == Direction::Fetch;
    let denial = |event: audit::Network, reason| Box::new(audit::Network { decision: Outcome::Deny, reason, ..event });
    let ceiling = match direction {
        Direction::Fetch => policy.bounds.excludes_downloads(&host, port),
        Direction::Push => policy.bounds.excludes_host(&host, port),
    };
    if let Some(ceiling) = ceiling {
        let act = if direction == Direction::Fetch { "fetch from" } else { "send to" };
        return Err(denial(
            event,
            format!("The ceiling at {ceiling} does not let a job {act} {host}:{port}. Ask the administrator."),
        ));
    }
    if let Some(entry) = policy
        .network
        .denied_domains
        .iter()
        .find(|it| it.value.matches(&host, port) || it.value.matches(&name.host, port))
    {
        return Err(denial(
            event,
            format!("{host} is blocked by {} in network.denied_domains ({}).", entry.value, entry.origin),
        ));
    }
    if remote.is_only_fetched && direction == Direction::Push {
        let cause = if remote.is_only_declared {
            "is a submodule that you have not set up"
        } else {
            "has another address for pushes"
        };
        return Err(denial(event, format!("{name} {cause}, so it can only be fetched.")));
    }
    event.reason = format!("{name} is one of the repository's own remotes.");
    if policy.git.credentials.value == Lending::Allow || (remote.is_trusted && !policy.locked) {
        return Ok(event);
    }
    let reason = format!(
        "Your login was not lent for {name}: {RULE} is \"ask\", and nobody approved it. `corral trust --git` does that for good."
    );
    let unanswered = denial(audit::Network { decided_by: Decider::Nobody, ..event.clone() }, reason.clone());
    let answer = egress.await_answer(*unanswered, consent(session)).await;
    event.decided_by = answer.decided_by;
    event.approver = answer.approver;
    if answer.granted.is_some() { Ok(event) } else { Err(denial(event, reason)) }
}

pub fn refuse(egress: &Egress, denial: Box<audit::Network>) -> Failure {
    proxy::refuse(egress, *denial)
}

/// One answer holds for all the remotes, and for the session. Silence is none.
async fn consent(session: &Session) -> HostDecision {
    let remotes = &session.lending.remotes;
    let _turn = remotes.consent.lock().await;
    if let Some(answer) = remotes.answer.borrow().clone() {
        return answer;
    }
    let mut names: Vec<_> = remotes.all(session).iter().map(|remote| remote.address.to_string()).collect();
    names.sort();
    names.dedup();
    let question = Question {
        tool_name: QUESTION.into(),
        input: json!({"repositories": names}),
        reason: "git or gh needs your login for these repositories. It stays outside the sandbox, and you are asked again before a push that could do harm. An approval lasts for this session; `corral trust --git` remembers it.".into(),
        is_shown_whole: true,
        ..Question::default()
    };
    let answer = network::decision(session.ask_approvers(&question).await, Extent::Whole);
    if answer.decided_by != Decider::Nobody {
        remotes.answer.replace(Some(answer.clone()));
    }
    answer
}

/// Remembers that the user's login may be lent for the remotes that the repository at `top` has now, or forgets that.
/// Returns those whose standing changes, each with whether a job had added it.
pub fn trust_remotes(
    places: &Places,
    top: &Path,
    is_trusted: bool,
    is_recorded: bool,
) -> io::Result<Vec<(Address, bool)>> {
    let Some(repository) = Repository::at(&top.join(".git")) else { return Ok(Vec::new()) };
    let found = Found::of(places, top, Some(repository));
    let mut changed = Vec::new();
    for git_dir in git_dirs(&found.common_dir) {
        let ledger = Ledger::of(&places.state_dir, &git_dir)?;
        let addresses = ledger.addresses()?;
        let settings = Settings::of_file(&git_dir.join("config"));
        let configured = settings.addresses().map(|entry| (&entry.value, &entry.value));
        let declared = found.declared.iter().filter(|_| git_dir == found.common_dir);
        for (text, name) in configured.chain(declared.map(|(text, name)| (text, name))) {
            let standing = addresses.standing(name);
            if (standing == Standing::Trusted) != is_trusted
                && let Some(address) = Address::parse(text)
            {
                if is_recorded {
                    ledger.note_address(name, if is_trusted { Standing::Trusted } else { Standing::Users })?;
                }
                changed.push((address, standing == Standing::AddedByJob));
            }
        }
    }
    Ok(changed)
}
