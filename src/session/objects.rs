//! Reads a repository's commits and trees.
//!
//! A job can write the repository, so git only fetches objects, inside a sandbox, and each is checked against its id.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;

use crate::git::{self, ObjectFormat};
use crate::sandbox::{Process, Program, Sandbox};

const ENV: [(&str, &str); 3] =
    [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("GIT_NO_REPLACE_OBJECTS", "1"), ("GIT_NO_LAZY_FETCH", "1")];

/// An entry of a tree: its mode and its id.
pub type TreeEntry = (String, String);

pub struct Commit {
    tree: String,
    pub parents: Vec<String>,
}

pub struct Objects {
    pub format: ObjectFormat,
    requests: pipe::Sender,
    replies: BufReader<pipe::Receiver>,
    commits: HashMap<String, Rc<Commit>>,
    /// By the tree's id and the entry's name.
    entries: HashMap<(String, Vec<u8>), Option<TreeEntry>>,
    _process: Process,
    _sandbox: Rc<Sandbox>,
}

impl Objects {
    pub fn start(sandbox: Rc<Sandbox>, common_dir: &Path) -> Option<Self> {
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

    pub fn cached(&self) -> usize {
        self.commits.len() + self.entries.len()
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
    pub async fn commit(&mut self, id: &str) -> Option<Rc<Commit>> {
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
    pub async fn entry(&mut self, commit: &Commit, path: &Path) -> Option<Option<TreeEntry>> {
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
