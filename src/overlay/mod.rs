//! The changes that a job made to a copy-on-write workspace, kept until the user applies or discards them.
//!
//! An overlay's directory holds `upper` and `work`, as overlayfs wants them, `policy.toml` and `about.json`. It may
//! also hold what was noted of the workspace: its repositories at launch, and its directories when the job ended.

mod apply;
mod changes;
mod compare;
mod export;
mod git;
mod layer;
mod patch;
mod protected;
mod steps;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::changes::{Change, Content, Obstacle};
pub use self::git::GitState;
use self::git::{Baseline, Divergence, SavedRef};
use crate::policy::{self, Places, Policy, Sources, Stack};

const FORMAT: u32 = 1;
/// The name of a file while it is being written. Git passes over a name that starts with a dot among its references.
const UNFINISHED: &str = ".corral-apply";

/// Seconds and nanoseconds, by the clock that stamps files.
type Time = (i64, i64);

#[derive(Debug, Serialize, Deserialize)]
pub struct About {
    version: u32,
    pub workspace: PathBuf,
    pub session: String,
    pub ci_run: Option<String>,
}

#[derive(Debug)]
pub struct Overlay {
    pub store: PathBuf,
    pub about: About,
    /// When it was made or a step took it over, by the clock that stamps files. A host file that changed later is a conflict.
    since: Time,
    /// `about.json`, which is locked while a session or a command uses the overlay.
    lock: File,
}

/// What applying an overlay would do.
#[derive(Debug, Default)]
pub struct Review {
    /// In the order in which they are made.
    pub changes: Vec<Change>,
    /// With any of these, the changes must not be made.
    pub divergences: Vec<Divergence>,
    /// Git's lock files in the repositories that would change.
    pub locks: Vec<PathBuf>,
    /// The job's references that are not applied under their own names.
    pub saved_refs: Vec<SavedRef>,
    baseline: Baseline,
}

fn directory(places: &Places) -> PathBuf {
    places.state_dir.join("overlays")
}

impl Overlay {
    pub fn create(places: &Places, session: &str, ci_run: Option<String>, policy: &Policy) -> io::Result<Self> {
        let store = directory(places).join(session);
        for name in ["upper", "work"] {
            DirBuilder::new().recursive(true).mode(0o700).create(store.join(name))?;
        }
        fs::set_permissions(store.join("upper"), places.cwd.metadata()?.permissions())?;
        keep_file_rules(&store, policy, None)?;
        Baseline::of_workspace(&places.cwd).save(&store)?;
        wait_for_clock();
        let about = About { version: FORMAT, workspace: places.cwd.clone(), session: session.to_owned(), ci_run };
        fs::write(store.join("about.json"), serde_json::to_vec(&about)?)?;
        let overlay = Self::open(store.canonicalize()?)?;
        overlay.claim().map(|()| overlay)
    }

    fn open(store: PathBuf) -> io::Result<Self> {
        let lock = File::open(store.join("about.json"))?;
        let about: About = serde_json::from_reader(&lock)?;
        let metadata = lock.metadata()?;
        if about.version > FORMAT {
            return Err(io::Error::other(format!("{} was made by a newer Corral", store.display())));
        }
        Ok(Self { store, about, since: (metadata.mtime(), metadata.mtime_nsec()), lock })
    }

    /// Every overlay of this user, oldest first.
    pub fn all(places: &Places) -> io::Result<Vec<Self>> {
        let stores = fs::read_dir(directory(places)).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut all =
            stores.filter(|store| store.join("about.json").exists()).map(Self::open).collect::<io::Result<Vec<_>>>()?;
        all.sort_by_key(|overlay| overlay.since);
        Ok(all)
    }

    /// The session's rules for files.
    pub fn policy(&self, places: &Places) -> Result<Policy, policy::Error> {
        let places = Places { cwd: self.about.workspace.clone(), ..places.clone() };
        let sources = Sources::alone(&self.store.join("policy.toml").to_string_lossy(), &places)?;
        Ok(Stack::new(&sources, places.anchors())?.resolve()?.policy)
    }

    /// Makes sure that nothing else uses it.
    pub fn claim(&self) -> io::Result<()> {
        self.lock.try_lock().map_err(|_| {
            io::Error::other(format!("the session {} is still running; wait for it, or stop it", self.about.session))
        })
    }

    fn is_used(&self) -> io::Result<bool> {
        Ok(fs::read_dir(self.store.join("upper"))?.next().is_some())
    }

    /// Returns whether the job changed anything. If not, the overlay is removed, unless a later step may ask for it.
    pub fn finish(&self) -> io::Result<bool> {
        let is_used = self.is_used()?;
        if is_used {
            self.record_directories()?;
        } else if self.about.ci_run.is_none() {
            self.remove()?;
        }
        Ok(is_used)
    }

    /// Without `about.json` it is no overlay any more, so a removal that is cut short leaves no half of one.
    pub fn remove(&self) -> io::Result<()> {
        fs::remove_file(self.store.join("about.json"))?;
        crate::saving::remove_tree(&self.store)
    }
}

/// The clock that stamps files moves in steps, and the user's last edit must fall before our start.
fn wait_for_clock() {
    std::thread::sleep(std::time::Duration::from_millis(10));
}

/// What a client or a settings file added to a policy must still hold when the changes are applied.
fn keep_file_rules(store: &Path, policy: &Policy, earlier: Option<Policy>) -> io::Result<()> {
    let mut stored = Policy::empty(policy.name.clone(), policy.anchors.clone());
    stored.filesystem.protected.clear();
    for files in earlier.iter().chain([policy]).map(|it| &it.filesystem) {
        for (kept, more) in [
            (&mut stored.filesystem.protected, &files.protected),
            (&mut stored.filesystem.deny_read, &files.deny_read),
            (&mut stored.filesystem.deny_write, &files.deny_write),
        ] {
            let new: Vec<_> = more.iter().filter(|it| kept.iter().all(|old| old.value != it.value)).cloned().collect();
            kept.extend(new);
        }
    }
    crate::saving::save(&store.join("policy.toml"), stored.to_toml().as_bytes())
}

/// Reads a note from an overlay's directory. One that was never made is empty.
fn read_note<T: DeserializeOwned + Default>(path: &Path) -> io::Result<T> {
    match fs::read(path) {
        Ok(bytes) => Ok(serde_json::from_slice(&bytes)?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        Err(error) => Err(error),
    }
}

/// Replaces a note in one step.
fn write_note(path: &Path, note: &impl Serialize) -> io::Result<()> {
    let unfinished = path.with_extension("new");
    fs::write(&unfinished, serde_json::to_vec(note)?)?;
    fs::rename(unfinished, path)
}
