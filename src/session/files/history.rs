//! Looks for a version of a file among the commits that the user brought.
//!
//! A job can write the repository, so git only fetches objects, in a sandbox that can only read, and each is checked
//! against its id.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;

use crate::git::ledger::{Ledger, Line};
use crate::git::{self, ObjectFormat};
use crate::planner::{self, Environment, Machine, View};
use crate::policy::{Policy, Sourced};
use crate::sandbox::{Access, Process, Program, Sandbox};
use crate::session::Session;

/// A version that has not been found by then counts as not the user's.
const PATIENCE: Duration = Duration::from_secs(15);
const MOST_REPOSITORIES: usize = 4;
const MOST_CACHED: usize = 500_000;
const ENV: [(&str, &str); 3] =
    [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("GIT_NO_REPLACE_OBJECTS", "1"), ("GIT_NO_LAZY_FETCH", "1")];

#[derive(Clone, Copy)]
pub enum Version<'a> {
    Absent,
    /// In any of the user's commits, so that nothing is lost with it.
    Committed(&'a [u8]),
    /// In a commit that did not merely inherit it from a job's.
    Written {
        content: &'a [u8],
        is_executable: bool,
    },
}

/// An entry of a tree: its mode and its id.
type TreeEntry = (String, String);

struct Commit {
    tree: String,
    parents: Vec<String>,
}

#[derive(Default)]
pub struct History(BTreeMap<PathBuf, Objects>);

impl History {
    /// Whether `path`, below the work tree, has this version in the repository at `common_dir`.
    pub async fn has(&mut self, session: &Session, common_dir: &Path, path: &Path, version: Version<'_>) -> bool {
        let Ok(lines) = Ledger::of(&session.places().state_dir, common_dir).and_then(|ledger| ledger.lines()) else {
            return false;
        };
        if !lines.iter().any(|line| line.is_users) {
            return false;
        }
        // It is put back only after a whole search, since one that is given up leaves a reply half read.
        let Some(mut objects) = self.0.remove(common_dir).or_else(|| Objects::open(session, common_dir)) else {
            return false;
        };
        let Ok(found) = tokio::time::timeout(PATIENCE, objects.search(&lines, path, version)).await else {
            return false;
        };
        if self.0.len() == MOST_REPOSITORIES {
            self.0.pop_last();
        }
        if objects.commits.len() + objects.entries.len() < MOST_CACHED {
            self.0.insert(common_dir.to_owned(), objects);
        }
        found
    }
}

struct Objects {
    format: ObjectFormat,
    requests: pipe::Sender,
    replies: BufReader<pipe::Receiver>,
    commits: HashMap<String, Rc<Commit>>,
    /// By the tree's id and the entry's name.
    entries: HashMap<(String, Vec<u8>), Option<TreeEntry>>,
    _process: Process,
    _sandbox: Rc<Sandbox>,
}

impl Objects {
    fn open(session: &Session, common_dir: &Path) -> Option<Self> {
        let mut policy = Policy::clone(&session.policy());
        policy.setup = Default::default();
        let files = &mut policy.filesystem;
        files.allow_read = vec![Sourced { value: common_dir.to_owned(), origin: files.home.origin.clone() }];
        files.allow_write.clear();
        files.toolchains.clear();
        files.deny_read.clear();
        let machine = Machine {
            places: session.places(),
            env: &Environment::default(),
            private_home: None,
            frozen: &[],
            workspace: Some(Access::Read),
            view: View::Live,
            has_broker: true,
        };
        let sandbox = session.sandboxes.begin(planner::plan(&policy, &machine).ok()?.plan, None, &[]).ok()?;
        session.sandboxes.finish(&sandbox).ok()?;
        let program = Program {
            argv: vec!["git".into(), "--git-dir".into(), common_dir.into(), "cat-file".into(), "--batch".into()],
            env: ENV.map(|(name, value)| (name.into(), value.into())).into(),
            cwd: "/".into(),
            terminal: None,
        };
        let (its_input, requests) = std::io::pipe().ok()?;
        let (replies, its_output) = std::io::pipe().ok()?;
        let nowhere = File::options().write(true).open("/dev/null").ok()?;
        Some(Self {
            _process: sandbox.spawn(program, [its_input.as_fd(), its_output.as_fd(), nowhere.as_fd()]).ok()?,
            _sandbox: sandbox,
            format: ObjectFormat::of_repository(common_dir),
            requests: pipe::Sender::from_owned_fd(requests.into()).ok()?,
            replies: BufReader::new(pipe::Receiver::from_owned_fd(replies.into()).ok()?),
            commits: HashMap::new(),
            entries: HashMap::new(),
        })
    }

    /// The kind and content of an object that is what its id says.
    async fn read(&mut self, id: &str) -> Option<(String, Vec<u8>)> {
        if !self.format.is_id(id) {
            return None;
        }
        self.requests.write_all(format!("{id}\n").as_bytes()).await.ok()?;
        let mut heading = String::new();
        (&mut self.replies).take(256).read_line(&mut heading).await.ok()?;
        let [_, kind, size] = heading.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let size: u64 = size.parse().ok().filter(|size| *size <= git::LARGEST_FILE)?;
        let mut content = vec![0; size as usize + 1];
        self.replies.read_exact(&mut content).await.ok()?;
        content.pop();
        (self.format.id_of(kind, &content) == id).then(|| (kind.to_owned(), content))
    }

    /// A tag counts as a commit without files, whose parent is what it names.
    async fn commit(&mut self, id: &str) -> Option<Rc<Commit>> {
        if !self.commits.contains_key(id) {
            let (kind, content) = self.read(id).await?;
            let text = String::from_utf8_lossy(&content);
            let values = |key| {
                text.lines()
                    .take_while(|line| !line.is_empty())
                    .filter_map(move |line| line.strip_prefix(key))
                    .map(str::to_owned)
            };
            let commit = match kind.as_str() {
                "commit" => Commit { tree: values("tree ").next()?, parents: values("parent ").collect() },
                "tag" => Commit { tree: String::new(), parents: values("object ").collect() },
                _ => return None,
            };
            self.commits.insert(id.to_owned(), commit.into());
        }
        self.commits.get(id).cloned()
    }

    /// The outer `None` means that it cannot be told.
    async fn entry(&mut self, commit: &Commit, path: &Path) -> Option<Option<TreeEntry>> {
        let mut entry = ("40000".to_owned(), commit.tree.clone());
        for name in path {
            if entry.0 != "40000" {
                return Some(None);
            }
            let key = (entry.1, name.as_encoded_bytes().to_vec());
            if !self.entries.contains_key(&key) {
                let (_, tree) = self.read(&key.0).await.filter(|(kind, _)| kind == "tree")?;
                self.entries.insert(key.clone(), find_in_tree(&tree, &key.1, self.format));
            }
            let Some(found) = self.entries.get(&key)?.clone() else { return Some(None) };
            entry = found;
        }
        Some(Some(entry))
    }

    async fn search(&mut self, lines: &[Line], path: &Path, version: Version<'_>) -> bool {
        let ids = match version {
            Version::Absent => Vec::new(),
            Version::Committed(content) | Version::Written { content, .. } => {
                git::ids_of_checkout(content, self.format)
            }
        };
        let is_wanted = |entry: &Option<TreeEntry>| match (entry, version) {
            (None, Version::Absent) => true,
            (Some((_, id)), Version::Committed(_)) => ids.contains(id),
            (Some((mode, id)), Version::Written { is_executable, .. }) => {
                ids.contains(id) && mode == if is_executable { "100755" } else { "100644" }
            }
            _ => false,
        };
        for (number, line) in lines.iter().enumerate().rev().filter(|(_, line)| line.is_users) {
            // What an earlier line reaches is a job's, or is searched from there.
            let mut seen: HashSet<String> = lines[..number].iter().flat_map(|line| line.ids.clone()).collect();
            let may_inherit =
                !matches!(version, Version::Committed(_)) && lines[..number].iter().any(|line| !line.is_users);
            let mut pending: VecDeque<_> = line.ids.iter().cloned().collect();
            while let Some(id) = pending.pop_front() {
                if !seen.insert(id.clone()) {
                    continue;
                }
                let Some(commit) = self.commit(&id).await else { continue };
                if self.entry(&commit, path).await.is_some_and(|entry| is_wanted(&entry))
                    && !(may_inherit && self.has_parent(&commit, path, is_wanted).await)
                {
                    return true;
                }
                pending.extend(commit.parents.iter().cloned());
            }
        }
        false
    }

    /// Whether a parent has a wanted entry at `path`, or cannot be read.
    async fn has_parent(
        &mut self,
        commit: &Commit,
        path: &Path,
        is_wanted: impl Fn(&Option<TreeEntry>) -> bool,
    ) -> bool {
        for id in &commit.parents {
            let Some(parent) = self.commit(id).await else { return true };
            if self.entry(&parent, path).await.is_none_or(|entry| is_wanted(&entry)) {
                return true;
            }
        }
        false
    }
}

/// Each entry of a tree is a mode, a space, a name, a NUL and an id in binary.
fn find_in_tree(mut tree: &[u8], name: &[u8], format: ObjectFormat) -> Option<TreeEntry> {
    loop {
        let heading = tree.split_off(..=tree.iter().position(|byte| *byte == 0)?)?;
        let id = tree.split_off(..format.length())?;
        let (mode, own_name) = heading.split_at(heading.iter().position(|byte| *byte == b' ')?);
        if &own_name[1..own_name.len() - 1] == name {
            return Some((String::from_utf8_lossy(mode).into_owned(), hex::encode(id)));
        }
    }
}
