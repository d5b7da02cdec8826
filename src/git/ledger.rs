//! Remembers which of a repository's commits and addresses the user brought, and which a job did.
//!
//! Each line of a ledger lists the ids that references had newly come to hold when somebody looked. They are a job's if
//! a job could change references then. A mark beside the ledger says that one can, and outlasts a crash.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub struct Line {
    pub is_users: bool,
    pub ids: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    AddedByJob,
    /// The user's own, for which they are asked in each session.
    Users,
    /// The user has said that their login may be lent for it.
    Trusted,
}

/// By digest, since an address may hold a password.
pub struct Addresses(HashMap<String, Standing>);

impl Addresses {
    pub fn standing(&self, address: &str) -> Standing {
        self.0.get(&digest(address)).copied().unwrap_or(Standing::Users)
    }
}

fn digest(address: &str) -> String {
    hex::encode(Sha256::digest(address))
}

pub struct Ledger {
    state_dir: PathBuf,
    repository: PathBuf,
    path: PathBuf,
}

/// While this is kept, new commits count as a job's.
pub struct JobAtWork {
    ledger: Ledger,
    mark: Option<File>,
}

impl Ledger {
    /// `repository` holds the references. It keeps its ledger when it is moved.
    pub fn of(state_dir: &Path, repository: &Path) -> io::Result<Self> {
        let found = repository.metadata()?;
        // A device's number can change at a restart, so it is only for a file system without times of birth.
        let born = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let name = format!("{}-{}", found.ino(), born.map_or(found.dev().into(), |born| born.as_nanos()));
        Ok(Self {
            state_dir: state_dir.into(),
            repository: repository.into(),
            path: state_dir.join("commits").join(name),
        })
    }

    fn mark(&self) -> PathBuf {
        self.path.with_extension("job")
    }

    /// What is on record of the addresses of its remotes and submodules.
    pub fn addresses(&self) -> io::Result<Addresses> {
        let text = match fs::read_to_string(self.path.with_extension("remotes")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text?,
        };
        Ok(Addresses(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()))
    }

    pub fn note_address(&self, address: &str, standing: Standing) -> io::Result<()> {
        let _lock = self.lock()?;
        let mut file = File::options().append(true).create(true).open(self.path.with_extension("remotes"))?;
        file.write_all(format!("\n{}", serde_json::json!([digest(address), standing])).as_bytes())
    }

    fn lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.state_dir.join("commits"))?;
        let file = File::options().read(true).append(true).create(true).open(&self.path)?;
        file.lock().map(|()| file)
    }

    /// Its lines, oldest first, with one for whatever is new.
    pub fn lines(&self) -> io::Result<Vec<Line>> {
        self.update(&mut self.lock()?)
    }

    fn update(&self, file: &mut File) -> io::Result<Vec<Line>> {
        let mut text = String::new();
        file.read_to_string(&mut text)?;
        let mut lines = Vec::new();
        let mut new = tips(&self.repository);
        for line in text.lines() {
            let mut words = line.split(' ').map(str::to_owned);
            let is_users = words.next().as_deref() == Some("user");
            let ids: Vec<_> = words.collect();
            for id in &ids {
                new.remove(id);
            }
            lines.push(Line { is_users, ids });
        }
        let mark = File::open(self.mark()).ok();
        if !new.is_empty() {
            let line = Line { is_users: mark.is_none(), ids: new.into_iter().collect() };
            let start = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            let whose = if line.is_users { "user" } else { "job" };
            file.write_all(format!("{start}{whose} {}\n", line.ids.join(" ")).as_bytes())?;
            lines.push(line);
        }
        if mark.is_some_and(|mark| mark.try_lock().is_ok()) {
            fs::remove_file(self.mark())?;
        }
        Ok(lines)
    }

    /// Call this before a job may change a reference. With `is_jobs`, it has made the repository itself.
    pub fn begin_job(self, is_jobs: bool) -> io::Result<JobAtWork> {
        let mut file = self.lock()?;
        if !is_jobs {
            self.update(&mut file)?;
        }
        let mark = File::options().append(true).create(true).open(self.mark())?;
        mark.lock_shared()?;
        Ok(JobAtWork { ledger: self, mark: Some(mark) })
    }
}

impl JobAtWork {
    /// The repository is gone.
    pub fn forget(self) {
        let _ = fs::remove_file(&self.ledger.path).and(fs::remove_file(self.ledger.mark()));
    }
}

impl Drop for JobAtWork {
    /// If the repository has been moved, or this fails, the mark stays for whoever looks next.
    fn drop(&mut self) {
        drop(self.mark.take());
        let Ledger { state_dir, repository, path } = &self.ledger;
        if Ledger::of(state_dir, repository).is_ok_and(|now| now.path == *path) {
            let _ = self.ledger.lines();
        }
    }
}

/// The object ids that a repository's references hold now. A repository in the reftable format gives none.
fn tips(repository: &Path) -> BTreeSet<String> {
    let mut pending = ["HEAD", "packed-refs", "refs"].map(|name| repository.join(name)).to_vec();
    for record in fs::read_dir(repository.join("worktrees")).into_iter().flatten().flatten() {
        pending.push(record.path().join("HEAD"));
    }
    let mut tips = BTreeSet::new();
    while let Some(path) = pending.pop() {
        match super::read(&path) {
            Some(text) => {
                let ids =
                    text.split(|byte| *byte == b'\n').filter_map(|line| line.split(u8::is_ascii_whitespace).next());
                let ids = ids.filter(|id| id.len() >= 40 && id.iter().all(u8::is_ascii_hexdigit));
                tips.extend(ids.map(|id| String::from_utf8_lossy(id).to_lowercase()));
            }
            None if path.is_symlink() => {}
            None => pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path())),
        }
    }
    tips
}
