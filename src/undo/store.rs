//! A session's directory of old versions, under `undo` in the state directory.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::repositories::tracked_directories;
use crate::os_text::any_path;
use crate::policy::Places;
use crate::sandbox::access::Sharing;
use crate::sandbox::broker::journal::{BUILD_OUTPUT, FILES, JOURNAL};
use crate::sandbox::broker::protocol::BuildOutput;

const ABOUT: &str = "about.json";
const FORMAT: u32 = 1;
const LONGEST_KEPT: SignedDuration = SignedDuration::from_hours(7 * 24);
/// What a kept file takes besides its content.
pub const BLOCK: u64 = 4096;

/// The directories whose content can be made again, unless git tracks some of it.
pub const BUILD_DIRECTORIES: [&str; 15] = [
    "target",
    "build",
    "dist",
    "out",
    "node_modules",
    ".next",
    ".venv",
    "venv",
    "site-packages",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".tox",
    ".gradle",
];

#[derive(Serialize, Deserialize)]
pub struct About {
    format: u32,
    pub session: String,
    #[serde(with = "any_path")]
    pub workspace: PathBuf,
    pub started: Timestamp,
    /// The session that this one took back, if it was a `corral undo`.
    pub undoes: Option<String>,
    /// The id of each call, in order, with what it was if it changed something.
    pub calls: Vec<(String, String)>,
    pub build_output: BuildOutput,
    /// The size of the old versions. `None` until the session has ended in good order.
    bytes: Option<u64>,
}

pub struct Store {
    pub path: PathBuf,
    pub about: About,
    /// It is locked while its session runs, and while it is being taken back.
    lock: Option<File>,
}

fn directory(places: &Places) -> PathBuf {
    places.state_dir.join("undo")
}

fn size_of_files(directory: &Path) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).map(|file| file.len() + BLOCK).sum()
}

impl Store {
    pub fn create(places: &Places, session: &str, undoes: Option<&str>) -> io::Result<Self> {
        let path = directory(places).join(session);
        for name in [FILES, BUILD_OUTPUT] {
            DirBuilder::new().recursive(true).mode(0o700).create(path.join(name))?;
            // A copy must not inherit a group or a list, and pass that on to a restored file.
            Sharing::plain().give_to(&path.join(name))?;
        }
        let about = About {
            format: FORMAT,
            session: session.into(),
            workspace: places.cwd.clone(),
            started: Timestamp::now(),
            undoes: undoes.map(Into::into),
            calls: Vec::new(),
            build_output: BuildOutput {
                names: BUILD_DIRECTORIES.map(Into::into).into(),
                except: tracked_directories(&places.cwd, &BUILD_DIRECTORIES),
            },
            bytes: None,
        };
        let mut store = Self { path, about, lock: None };
        store.claim()?;
        File::options().append(true).create(true).open(store.path.join(JOURNAL))?;
        store.save()?;
        Ok(store)
    }

    fn save(&self) -> io::Result<()> {
        let unfinished = self.path.join("about.new");
        fs::write(&unfinished, serde_json::to_vec(&self.about)?)?;
        fs::rename(unfinished, self.path.join(ABOUT))
    }

    /// All of this user's, oldest first. One that a later version has made in another format is left out.
    pub fn all(places: &Places) -> Vec<Self> {
        let mut stores = Vec::new();
        for path in fs::read_dir(directory(places)).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let about = fs::read(path.join(ABOUT)).ok().and_then(|text| serde_json::from_slice::<About>(&text).ok());
            stores.extend(about.filter(|about| about.format == FORMAT).map(|about| Self { path, about, lock: None }));
        }
        stores.sort_by_key(|store| store.about.started);
        stores
    }

    /// Keeps every other Corral from changing it.
    pub fn claim(&mut self) -> io::Result<()> {
        let lock = File::open(&self.path)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other(format!(
                "session {} is still running, or is being taken back. Wait for it to end",
                self.about.session
            )),
            TryLockError::Error(error) => error,
        })?;
        self.lock = Some(lock);
        Ok(())
    }

    pub fn handle(&self) -> io::Result<OwnedFd> {
        Ok(rustix::fs::open(&self.path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
    }

    pub fn journal_length(&self) -> io::Result<u64> {
        Ok(self.path.join(JOURNAL).metadata()?.len())
    }

    /// Returns how much room that has made.
    pub fn drop_build_output(&self) -> u64 {
        let directory = self.path.join(BUILD_OUTPUT);
        let size = size_of_files(&directory);
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path());
        }
        size.saturating_sub(size_of_files(&directory))
    }

    pub fn finish(&mut self, calls: Vec<(String, String)>, bytes: u64) -> io::Result<()> {
        self.about.calls = calls;
        self.about.bytes = Some(bytes);
        self.save()
    }

    fn bytes(&self) -> u64 {
        self.about
            .bytes
            .unwrap_or_else(|| size_of_files(&self.path.join(FILES)) + size_of_files(&self.path.join(BUILD_OUTPUT)))
    }

    pub fn remove(self) -> io::Result<()> {
        fs::remove_dir_all(&self.path)
    }
}

/// Removes the stores of ended sessions that are too old and, oldest first, those that take them past `size`. Build
/// output goes before any other file.
pub fn prune(places: &Places, size: u64) {
    let mut stores = Store::all(places);
    let mut total: u64 = stores.iter().map(Store::bytes).sum();
    for store in &mut stores {
        if total > size && store.claim().is_ok() {
            let before = store.bytes();
            let freed = store.drop_build_output().min(before);
            total = total.saturating_sub(freed);
            store.about.bytes = Some(before - freed);
            let _ = store.save();
        }
    }
    // The latest stays, whatever size another session's policy gave it.
    stores.pop_if(|latest| Timestamp::now().duration_since(latest.about.started) <= LONGEST_KEPT);
    for mut store in stores {
        let is_old = Timestamp::now().duration_since(store.about.started) > LONGEST_KEPT;
        if (is_old || total > size) && (store.lock.is_some() || store.claim().is_ok()) {
            total = total.saturating_sub(store.bytes());
            let _ = store.remove();
        }
    }
}
