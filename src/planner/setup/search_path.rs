//! Makes each name on the caller's `PATH` mean inside what it means outside. A program that cannot be shown is
//! replaced by one that says so, since a shell would otherwise go on to the next of that name.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;

use super::super::toolchains::INSTALLATION_VARIABLES;
use super::super::walk::{Gaps, walk};
use super::finder::{Finder, Refusal, is_systems};
use super::scripts::is_program;
use super::system_links::{self, MOST_ENTRIES};
use crate::paths::{normalize, resolve, resolve_with_links};
use crate::policy::{Places, Policy, UnshownProgram};
use crate::sandbox::{OWN_DIR, Plan, Source};

/// The directory that an entry of `PATH` stands for in the workspace. Bash takes a `~` there for the home.
fn directory_of(entry: &Path, places: &Places) -> PathBuf {
    let path = entry.strip_prefix("~").map_or_else(|_| places.cwd.join(entry), |below| places.home.join(below));
    // The directory that `..` leaves again need not be shown.
    if path.components().any(|part| part == Component::ParentDir) { resolve(&path) } else { normalize(&path) }
}

pub fn find(finder: &mut Finder<'_>, policy: &Policy, places: &Places) {
    let chosen = policy.env.set.get("PATH").map(|path| OsStr::new(&path.value));
    let entries_of_path = std::env::split_paths(chosen.or(places.variable("PATH")).unwrap_or_default());
    let listed: Vec<_> = entries_of_path.map(|entry| directory_of(&entry, places)).collect();
    let ceiling_refusal = policy.bounds.search_path.as_ref().map(|ceiling| {
        format!("the ceiling at {ceiling} does not list `path` in filesystem.toolchains. Ask the administrator")
    });
    let mut seen = BTreeSet::new();
    let mut outcomes = Vec::new();
    // The directories come first, because one's programs may be links into another.
    for directory in listed.iter().filter(|directory| directory.is_dir()) {
        let (real, links) = resolve_with_links(directory);
        if !seen.insert(real.clone()) {
            continue;
        }
        let is_installed = finder.is_visible(&real);
        let outcome = finder.follow_links(real, links).and_then(|real| match &ceiling_refusal {
            Some(cause) if !finder.is_visible(&real) => Err(cause.clone()),
            _ => finder.show_directory(&real).map(|()| real),
        });
        outcomes.push((directory, outcome, is_installed));
    }
    for name in INSTALLATION_VARIABLES {
        if ceiling_refusal.is_none()
            && let Some(top) = places.path_in(name).filter(|top| top.is_dir())
        {
            // Without it the variable is still passed, so the tool fails and takes no other.
            let _ = finder.follow(&top.join("bin")).and_then(|real| finder.show_directory(&real));
            let _ = finder.follow(top);
        }
    }
    for (directory, outcome, is_installed) in outcomes {
        let is_own_scripts = !is_installed || directory.ends_with(".local/bin") || directory.starts_with("/usr/local");
        for (path, kind) in entries(directory, places) {
            let shown = match &outcome {
                Err(cause) => Err(cause.clone()),
                Ok(real) => show_entry(finder, real, &path, kind, is_own_scripts, ceiling_refusal.as_ref()),
            };
            if let Err(cause) = shown
                && is_program(&path)
                && is_first(&path, &listed)
            {
                finder.setup.unshown_programs.push(UnshownProgram { path, cause });
            }
        }
    }
}

fn entries(directory: &Path, places: &Places) -> Vec<(PathBuf, FileType)> {
    let is_local = directory.starts_with("/usr/local");
    if is_local || is_systems(directory) {
        return system_links::leading_out(directory, is_local, places)
            .into_iter()
            .map(|link| (link, FileType::Symlink))
            .collect();
    }
    let mut entries = Vec::new();
    walk(directory, 1, MOST_ENTRIES, &mut Gaps::default(), |entry| {
        entries.push((entry.path(), entry.kind));
        false
    });
    entries
}

/// `real_directory` is the one that `path` is in, free of symlinks. The links on the way to it are shown already.
fn show_entry(
    finder: &mut Finder<'_>,
    real_directory: &Path,
    path: &Path,
    kind: FileType,
    is_own_script: bool,
    ceiling_refusal: Option<&Refusal>,
) -> Result<(), Refusal> {
    let is_link = kind == FileType::Symlink;
    if !(is_link || is_own_script) || !is_program(path) {
        return Ok(());
    }
    let real = match path.file_name() {
        Some(name) if kind == FileType::RegularFile => real_directory.join(name),
        _ => finder.follow(path)?,
    };
    if let Some(cause) = ceiling_refusal {
        return if finder.is_visible(&real) { Ok(()) } else { Err(cause.clone()) };
    }
    let real = finder.show_real_tool(real)?;
    if is_own_script {
        finder.show_interpreter(&real)?;
    }
    Ok(())
}

/// Whether a shell would find `program` under its name.
fn is_first(program: &Path, listed: &[PathBuf]) -> bool {
    let name = program.file_name().unwrap_or_default();
    listed.iter().map(|directory| directory.join(name)).find(|path| is_program(path)).as_deref() == Some(program)
}

/// A script that stands for a program which cannot be shown.
pub fn stand_in(UnshownProgram { path, cause }: &UnshownProgram) -> String {
    let message =
        format!("corral: {} cannot run in the sandbox, and nothing runs in its place: {cause}.", path.display());
    format!(
        "#!/bin/sh\nprintf '%s\\n' '{}' >&2\nexit 126\n",
        crate::printing::printable(&message).replace('\'', "'\\''")
    )
}

/// Mounts the stand-ins, and returns `path` with each one's directory just ahead of the one that it stands for.
pub fn mount_stand_ins(plan: &mut Plan, unshown: &[UnshownProgram], path: &OsStr, places: &Places) -> OsString {
    let mut numbered: BTreeMap<&Path, PathBuf> = BTreeMap::new();
    for program in unshown {
        let (Some(directory), Some(name)) = (program.path.parent(), program.path.file_name()) else { continue };
        let number = numbered.len();
        let place = numbered.entry(directory).or_insert_with(|| format!("{OWN_DIR}/unshown/{number}").into());
        plan.mount(place.join(name), Source::Text(stand_in(program)));
    }
    let mut entries = Vec::new();
    for entry in std::env::split_paths(path) {
        let directory = directory_of(&entry, places);
        entries.extend(numbered.remove(&*directory));
        let goes_up = entry.is_absolute() && entry.components().any(|part| part == Component::ParentDir);
        entries.push(if goes_up { directory } else { entry });
    }
    let entries: Vec<_> = entries.iter().map(|entry| entry.as_os_str().as_bytes()).collect();
    OsStr::from_bytes(&entries.join(&b':')).to_owned()
}
