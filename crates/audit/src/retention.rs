//! Removes old logs, or moves them to an archive, and leaves both trails verifiable.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use super::verify::{Found, Listing, Verifier, trails};
use super::writer::{IndexEntry, add_to_index, cannot_write, lock};
use super::{Checkpoint, Directory, Error, Findings, Problem, Subject};

/// A session stores its policy a moment before the first record that names it.
const POLICY_GRACE: Duration = Duration::from_secs(3600);

#[derive(Debug, Default)]
pub struct Pruned {
    pub sessions: u64,
    pub records: u64,
    /// A log that fails verification, or whose policy does, is evidence and stays.
    pub problems: Vec<Problem>,
    /// The trails that were left as they are, because their index fails verification.
    pub untouched: Vec<PathBuf>,
}

/// Takes out of `directory`, which is a trail or a directory of trails, each log whose last record is older than
/// `before`. With an `archive`, they become a trail there.
pub fn prune(directory: &Path, before: Timestamp, archive: Option<&Path>) -> Result<Pruned, Error> {
    if let Some(archive) = archive.filter(|archive| is_within(archive, directory)) {
        return Err(cannot_write(archive)(io::Error::other("an archive must be outside the audit directory")));
    }
    let store = Directory(directory.to_owned());
    let mut pruned = Pruned::default();
    for (prefix, contents) in trails(&store)? {
        let trail = directory.join(&prefix);
        let archive = archive.map(|archive| archive.join(&prefix));
        let mut verifier = Verifier { store: &store, checkpoint: Checkpoint::default(), findings: Findings::default() };
        let mut old = Vec::new();
        let mut in_use = BTreeSet::new();
        let damage = verifier.trail(&prefix, contents, |session, listing, found| {
            let time = if found.last_time.is_empty() { &listing.opened } else { &found.last_time };
            if found.is_intact && time.parse::<Timestamp>().is_ok_and(|time| time < before) {
                old.push((Subject { session: session.into(), uid: listing.uid }, listing.clone(), found));
            } else {
                in_use.extend(found.policies);
            }
        });
        let is_intact = verifier.findings.problems.is_empty();
        pruned.problems.extend(verifier.findings.problems);
        if damage.index {
            pruned.untouched.push(trail);
            continue;
        }
        for (subject, listing, found) in old {
            if found.policies.is_disjoint(&damage.policies)
                && retire(&trail, &subject, &listing, &found, archive.as_deref())?
            {
                pruned.sessions += 1;
                pruned.records += found.end.seq;
            } else {
                in_use.extend(found.policies);
            }
        }
        // A damaged or missing log may have named any of them.
        if is_intact {
            drop_policies(&trail, &in_use).map_err(cannot_write(&trail))?;
        }
    }
    Ok(pruned)
}

/// `path` need not exist.
fn is_within(path: &Path, directory: &Path) -> bool {
    let Ok(directory) = directory.canonicalize() else { return false };
    let mut real = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or_default().components() {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real.starts_with(directory)
}

/// Returns false if the session still runs.
fn retire(
    trail: &Path,
    subject: &Subject,
    listing: &Listing,
    found: &Found,
    archive: Option<&Path>,
) -> Result<bool, Error> {
    let name = format!("{}.jsonl", subject.session);
    let path = trail.join(&name);
    if listing.seals.is_empty() && File::open(&path).map_err(cannot_write(&path))?.try_lock().is_err() {
        return Ok(false);
    }
    let records = found.end.seq;
    let head = found.end.prev.as_str();
    if let Some(archive) = archive {
        let policies = found.policies.iter().map(|digest| format!("policies/{digest}.toml"));
        let copy = || {
            DirBuilder::new().recursive(true).mode(0o700).create(archive.join("policies"))?;
            for name in policies.filter(|name| !archive.join(name).exists()).chain([name]) {
                let mut copy = tempfile::NamedTempFile::new_in(archive)?;
                io::copy(&mut File::open(trail.join(&name))?, &mut copy)?;
                copy.persist(archive.join(name))?.sync_all()?;
            }
            File::open(archive.join("policies"))?.sync_all()?;
            File::open(archive)?.sync_all()
        };
        copy().map_err(cannot_write(archive))?;
        add_to_index(archive, subject, IndexEntry::Archived { records, head })?;
    }
    // The index comes first, so that a crash leaves a log too many and never one too few.
    add_to_index(trail, subject, IndexEntry::Pruned { records, head })?;
    fs::remove_file(&path).map_err(cannot_write(&path)).map(|()| true)
}

fn drop_policies(trail: &Path, in_use: &BTreeSet<String>) -> io::Result<()> {
    let _lock = lock(trail)?;
    let Ok(policies) = fs::read_dir(trail.join("policies")) else { return Ok(()) };
    for entry in policies {
        let path = entry?.path();
        let is_used = path.file_stem().and_then(|digest| digest.to_str()).is_some_and(|digest| in_use.contains(digest));
        if !is_used && path.symlink_metadata()?.modified()? + POLICY_GRACE < SystemTime::now() {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
