//! Tells the pushes that only add to a branch of the job's from those that need a person.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::time::Duration;

use super::remotes::Remote;
use crate::git::ledger::Ledger;
use crate::git::wire::{Push, Update};
use crate::rule::Wildcard;
use crate::session::network::Egress;
use crate::session::objects::{Objects, TreeEntry};

/// What has not been shown to be harmless by then needs a person.
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_COMMITS: usize = 50_000;
/// Where a server does not name its default branch.
const USUAL_DEFAULTS: [&str; 3] = ["main", "master", "trunk"];
/// What a server runs, with the repository's secrets, when it is pushed.
const WORKFLOWS: &str = ".github/workflows .github/actions .gitlab-ci.yml .gitlab/ci .forgejo/workflows .gitea/workflows \
    bitbucket-pipelines.yml .circleci .buildkite .woodpecker .woodpecker.yml .drone.yml .travis.yml azure-pipelines.yml Jenkinsfile";

/// A server's default branch, and the commit at its tip.
pub type DefaultBranch = Option<(String, String)>;

/// Why the push needs a person, if it does.
pub async fn objection(egress: &Egress, remote: &Remote, push: &Push, default: DefaultBranch) -> Option<String> {
    let mut judge = Judge { egress, remote, default, objects: None };
    let mut causes = Vec::new();
    for update in &push.updates {
        match tokio::time::timeout(PATIENCE, judge.objection(update)).await {
            Ok(cause) => causes.extend(cause),
            Err(_) => {
                causes.push(format!("the history of {} took too long to read", update.name));
                break;
            }
        }
    }
    if !push.options.is_empty() {
        causes.push(format!("it gives the server the options {}", push.options.join(", ")));
    }
    let listed = crate::printing::abridged(&causes.join("; "), 1000);
    (!causes.is_empty()).then(|| format!("This push to {} needs a person: {listed}.", remote.address))
}

/// Each update, for a person.
pub fn details(push: &Push) -> String {
    let short = |id: &Option<String>| id.as_ref().map_or("none".into(), |id| id[..12].to_owned());
    push.updates
        .iter()
        .map(|update| format!("{} {} -> {}\n", update.name, short(&update.old), short(&update.new)))
        .collect()
}

struct Judge<'a> {
    egress: &'a Egress,
    remote: &'a Remote,
    default: DefaultBranch,
    objects: Option<Objects>,
}

impl Judge<'_> {
    async fn objection(&mut self, Update { name, old, new }: &Update) -> Option<String> {
        let Some(branch) = name.strip_prefix("refs/heads/") else {
            return Some(format!("{name} is {}", if name.starts_with("refs/tags/") { "a tag" } else { "no branch" }));
        };
        let Some(new) = new else { return Some(format!("it deletes {branch}")) };
        let is_default = match &self.default {
            Some((default, _)) => default.eq_ignore_ascii_case(name),
            None => USUAL_DEFAULTS.iter().any(|usual| usual.eq_ignore_ascii_case(branch)),
        };
        if is_default || branch == "HEAD" {
            return Some(format!("{branch} is the default branch"));
        }
        let policy = self.egress.session.policy();
        let is_protected = |pattern: &str| Wildcard::new(&pattern.to_lowercase()).matches(&branch.to_lowercase());
        if let Some(entry) = policy.git.protected_branches.iter().find(|entry| is_protected(&entry.value)) {
            return Some(format!("{branch} is in git.protected_branches ({})", entry.origin));
        }
        if self.objects.is_none() {
            self.objects =
                self.egress.sandbox.upgrade().and_then(|sandbox| Objects::start(sandbox, &self.remote.git_dir));
        }
        let Some(pushed) = self.workflows(new).await else {
            return Some(format!(
                "the commits for {branch} are not in the workspace's repository, so they cannot be checked"
            ));
        };
        if let Some(old) = old
            && self.nearest(new, |id| id == old).await.is_none()
        {
            return Some(format!("it is a forced update of {branch}"));
        }
        let is_known = self.has_known_workflows(&pushed, old.as_deref(), new).await;
        (!is_known).then(|| format!("it changes CI workflows on {branch}"))
    }

    /// `None` if that cannot be told.
    async fn workflows(&mut self, id: &str) -> Option<Vec<Option<TreeEntry>>> {
        let objects = self.objects.as_mut()?;
        let commit = objects.commit(id).await?;
        let mut entries = Vec::new();
        for path in WORKFLOWS.split_whitespace() {
            entries.push(objects.entry(&commit, Path::new(path)).await?);
        }
        Some(entries)
    }

    /// The first commit that `is_wanted`, going back from `start`.
    async fn nearest(&mut self, start: &str, mut is_wanted: impl FnMut(&str) -> bool) -> Option<String> {
        let mut seen = HashSet::new();
        let mut pending = VecDeque::from([start.to_owned()]);
        while seen.len() < MOST_COMMITS
            && let Some(id) = pending.pop_front()
        {
            if !seen.insert(id.clone()) {
                continue;
            }
            if is_wanted(&id) {
                return Some(id);
            }
            pending.extend(self.objects.as_mut()?.commit(&id).await.iter().flat_map(|commit| commit.parents.clone()));
        }
        None
    }

    /// Whether they are those of the branch so far, of the default branch, or of where a new branch leaves that.
    async fn has_known_workflows(&mut self, pushed: &[Option<TreeEntry>], old: Option<&str>, new: &str) -> bool {
        let tip = self.default.as_ref().map(|(_, id)| id.clone());
        for id in old.into_iter().chain(tip.as_deref()) {
            if self.workflows(id).await.is_some_and(|known| known == pushed) {
                return true;
            }
        }
        if old.is_some() {
            return false;
        }
        let mut shared = HashSet::new();
        match tip {
            Some(tip) if self.workflows(&tip).await.is_some() => {
                drop(self.nearest(&tip, |id| !shared.insert(id.to_owned())).await)
            }
            // The server is ahead of the repository, so the user's own commits stand for it.
            Some(_) => {
                let ledger = Ledger::of(&self.egress.session.places().state_dir, &self.remote.git_dir);
                let lines = ledger.and_then(|ledger| ledger.lines()).unwrap_or_default();
                shared.extend(lines.into_iter().filter(|line| line.is_users).flat_map(|line| line.ids));
            }
            None => {}
        }
        match self.nearest(new, |id| shared.contains(id)).await {
            Some(base) => self.workflows(&base).await.is_some_and(|known| known == pushed),
            None => pushed.iter().all(Option::is_none),
        }
    }
}
