//! Shows the user's stores of packages copy-on-write, so that a job downloads nothing twice and changes nothing there.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::setup::Finder;
use super::toolchains;
use crate::paths::resolve_with_links;
use crate::policy::{Places, Policy, Toolchain};
use crate::sandbox::{Access, Plan, Source};

const OPAQUE: &str = "user.overlay.opaque";
/// Holds the machine's boot id while a store's changes are mounted.
const IN_USE: &str = "work/in-use";

struct Store {
    toolchain: Toolchain,
    /// Where a job's tools look for it, relative to the home.
    place: &'static str,
    /// The variables that move the user's own, each with the path from there.
    moved_by: &'static [(&'static str, &'static str)],
    /// How the paths in it start that are no packages: git's checkouts, environments and logs.
    left_out: &'static [&'static str],
}

const fn store(
    toolchain: Toolchain,
    place: &'static str,
    moved_by: &'static [(&'static str, &'static str)],
    left_out: &'static [&'static str],
) -> Store {
    Store { toolchain, place, moved_by, left_out }
}

#[rustfmt::skip]
const STORES: [Store; 12] = [
    store(Toolchain::Rust, ".cargo/registry", &[("CARGO_HOME", "registry")], &[]),
    store(Toolchain::Node, ".npm/_cacache", &[("npm_config_cache", "_cacache"), ("NPM_CONFIG_CACHE", "_cacache")], &["tmp"]),
    store(Toolchain::Node, ".local/share/pnpm/store", &[("PNPM_HOME", "store"), ("XDG_DATA_HOME", "pnpm/store")], &[]),
    store(Toolchain::Node, ".cache/yarn", &[("XDG_CACHE_HOME", "yarn")], &["v6/.tmp"]),
    store(Toolchain::Node, ".yarn/berry/cache", &[], &[]),
    store(Toolchain::Node, ".cache/ms-playwright", &[("XDG_CACHE_HOME", "ms-playwright")], &[".links", "mcp-", "daemon"]),
    store(Toolchain::Python, ".cache/pip", &[("PIP_CACHE_DIR", ""), ("XDG_CACHE_HOME", "pip")], &["log", "selfcheck"]),
    store(Toolchain::Python, ".cache/uv", &[("UV_CACHE_DIR", ""), ("XDG_CACHE_HOME", "uv")], &["git-", "environments-", "builds-", ".tmp"]),
    store(Toolchain::Go, "go/pkg/mod", &[("GOMODCACHE", ""), ("GOPATH", "pkg/mod")], &["cache/vcs"]),
    store(Toolchain::Java, ".m2/repository", &[], &[]),
    store(Toolchain::Java, ".gradle/caches/modules-2", &[("GRADLE_USER_HOME", "caches/modules-2")], &[]),
    store(Toolchain::Dotnet, ".nuget/packages", &[("NUGET_PACKAGES", "")], &[]),
];

impl Store {
    fn changes_in(&self, directory: &Path) -> PathBuf {
        directory.join(self.place.replace('/', "-"))
    }

    /// Whether `plan` shows something else in its place, above it or inside it.
    fn is_covered(&self, plan: &Plan, home: &Path) -> bool {
        let place = home.join(self.place);
        let overlaps =
            |other: &Path| !home.starts_with(other) && (other.starts_with(&place) || place.starts_with(other));
        plan.mounts.iter().any(|mount| overlaps(&mount.target))
    }
}

/// A store of the user's that a job may read.
pub struct Cache {
    store: &'static Store,
    real: PathBuf,
}

/// Those that `plan` has no other view of, and that the policy's denials and bounds leave whole. A store that
/// jobs have filled in the private home stays theirs.
pub fn find(policy: &Policy, places: &Places, plan: &Plan, private_home: &Path) -> Vec<Cache> {
    let presets = toolchains::of(policy);
    let finder = Finder::new(policy, places, "");
    let mut found = Vec::new();
    for store in STORES.iter().filter(|store| presets.contains(&store.toolchain)) {
        let place = places.home.join(store.place);
        let moved = store.moved_by.iter().find_map(|(name, below)| Some(places.path_in(name)?.join(below)));
        let users = moved.unwrap_or_else(|| place.clone());
        if !users.is_dir() || has_content(&private_home.join(store.place), 0) {
            continue;
        }
        let (real, links) = resolve_with_links(&users);
        let is_denied =
            policy.filesystem.deny_read.iter().map(|pattern| &pattern.value).any(|pattern| {
                pattern.matches(&real) || pattern.matches(&place) || pattern.prefix().starts_with(&real)
            });
        let is_refused = is_denied
            || store.is_covered(plan, &places.home)
            || policy.bounds.excludes_path(&real).is_some()
            || links.iter().any(|link| finder.a_job_could_write(link))
            || finder.holds_other_things(&real)
            || finder.is_kept_out(&real);
        if !is_refused {
            found.push(Cache { store, real });
        }
    }
    found
}

/// The empty files and directories that earlier grants were mounted on are none.
fn has_content(directory: &Path, depth: usize) -> bool {
    fs::read_dir(directory).into_iter().flatten().flatten().any(|entry| match entry.metadata() {
        Ok(found) if found.is_dir() => depth == 8 || has_content(&entry.path(), depth + 1),
        found => found.is_ok_and(|found| found.len() > 0),
    })
}

/// Every store, as the changes that are gathered in `base` have filled it.
pub fn of_earlier_jobs(policy: &Policy, plan: &Plan, base: &Path) -> Vec<Cache> {
    let presets = toolchains::of(policy);
    let mut found = Vec::new();
    for store in STORES.iter().filter(|store| presets.contains(&store.toolchain)) {
        let real = store.changes_in(base).join("upper");
        if !store.is_covered(plan, &policy.anchors.home) && fs::create_dir_all(&real).is_ok() {
            found.push(Cache { store, real });
        }
    }
    found
}

/// Each session has a directory in `all` for its changes, and locks that. Moves those of ended ones `into` another.
///
/// While that `is_in_use` as a lower layer, nothing in it is replaced or removed. Such changes wait for a later time.
pub fn gather_changes(all: &Path, into: &Path, is_in_use: bool) {
    for directory in fs::read_dir(all).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if let Ok(unused) = fs::File::open(&directory)
            && unused.try_lock().is_ok()
            && drop_torn_changes(&directory).is_ok()
            && merge_changes(&directory, into, is_in_use).is_ok_and(|has_all| has_all)
        {
            for store in fs::read_dir(&directory).into_iter().flatten().flatten() {
                let _ = crate::saving::remove_tree(&store.path());
            }
        }
    }
}

fn boot_id() -> io::Result<Vec<u8>> {
    fs::read("/proc/sys/kernel/random/boot_id")
}

/// A store's mount ignores `fsync`, so none of its changes can be trusted if the machine went down while it was in use.
pub fn drop_torn_changes(directory: &Path) -> io::Result<()> {
    for store in fs::read_dir(directory)? {
        let store = store?.path();
        if let Ok(boot) = fs::read(store.join(IN_USE))
            && boot != boot_id()?
        {
            crate::saving::remove_tree(&store)?;
        }
    }
    Ok(())
}

/// Notes that the sandbox with this plan has ended.
pub fn note_end(plan: &Plan) {
    for mount in &plan.mounts {
        if let Source::Cache { store, .. } = &mount.source {
            let _ = fs::remove_file(store.join(IN_USE));
        }
    }
}

/// Of two files, or a file and a removal, the newer stays. Returns whether it has dealt with every change.
fn merge_changes(from: &Path, into: &Path, only_adds: bool) -> io::Result<bool> {
    let mut has_all = true;
    let mut waiting = vec![PathBuf::new()];
    while let Some(directory) = waiting.pop() {
        for entry in fs::read_dir(from.join(&directory))? {
            let path = directory.join(entry?.file_name());
            let added = from.join(&path).symlink_metadata()?;
            match into.join(&path).symlink_metadata() {
                // That is the kernel's.
                _ if path.iter().count() == 2 && path.ends_with("work") => {}
                Ok(present) if present.is_dir() && added.is_dir() && !is_opaque(&from.join(&path)) => {
                    waiting.push(path)
                }
                Ok(present) if present.modified()? >= added.modified()? => {}
                Ok(_) if only_adds => has_all = false,
                Ok(present) if present.is_dir() || added.is_dir() => {
                    let place = into.join(&path);
                    let removed =
                        if present.is_dir() { crate::saving::remove_tree(&place) } else { fs::remove_file(&place) };
                    _ = removed.and_then(|()| move_entry(&from.join(&path), &place, &added));
                }
                _ => _ = move_entry(&from.join(&path), &into.join(&path), &added),
            }
        }
    }
    Ok(has_all)
}

/// Whether a job has removed this directory and made it anew.
fn is_opaque(directory: &Path) -> bool {
    rustix::fs::lgetxattr(directory, OPAQUE, &mut [0; 1]).is_ok()
}

fn move_entry(from: &Path, to: &Path, metadata: &fs::Metadata) -> io::Result<()> {
    if !metadata.is_dir() || !metadata.permissions().readonly() {
        return fs::rename(from, to);
    }
    // Go's are read-only, and such a directory cannot be moved.
    fs::set_permissions(from, fs::Permissions::from_mode(0o700))?;
    fs::rename(from, to)?;
    fs::set_permissions(to, metadata.permissions())
}

impl Cache {
    /// Keeps the job's changes in `directory`, which no other running session may use.
    pub fn mount(self, plan: &mut Plan, home: &Path, directory: &Path) -> io::Result<()> {
        let store = self.store.changes_in(directory);
        let upper = store.join("upper");
        // The kernel marks this when a mount is not flushed, and would refuse the next.
        if store.join("work").exists() {
            crate::saving::remove_tree(&store.join("work"))?;
        }
        for part in [&upper, &store.join("work")] {
            DirBuilder::new().recursive(true).mode(0o700).create(part)?;
        }
        fs::write(store.join(IN_USE), boot_id()?)?;
        for start in self.store.left_out {
            let (parent, start) = start.rsplit_once('/').unwrap_or(("", start));
            for entry in fs::read_dir(self.real.join(parent)).into_iter().flatten().flatten() {
                if entry.file_name().as_encoded_bytes().starts_with(start.as_bytes()) {
                    leave_out(&upper, parent, &entry.file_name())?;
                }
            }
        }
        let target = home.join(self.store.place);
        plan.mount(&target, Source::Cache { lower: self.real, store });
        plan.grant(target, Access::Write, true);
        Ok(())
    }
}

/// Makes overlayfs pass over the user's entry of this name. What a job has put in its place stays.
fn leave_out(upper: &Path, parent: &str, name: &std::ffi::OsStr) -> io::Result<()> {
    let parent = upper.join(parent);
    match parent.symlink_metadata() {
        // The job has removed or replaced it, which hides all below.
        Ok(found) if !found.is_dir() => return Ok(()),
        Ok(_) => {}
        Err(_) => fs::create_dir(&parent)?,
    }
    let path = parent.join(name);
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => rustix::fs::lsetxattr(&path, OPAQUE, b"y", rustix::fs::XattrFlags::empty())?,
        Ok(_) => {}
        Err(_) => {
            let whiteout = rustix::fs::FileType::CharacterDevice;
            rustix::fs::mknodat(rustix::fs::CWD, &path, whiteout, rustix::fs::Mode::empty(), 0)?
        }
    }
    Ok(())
}
