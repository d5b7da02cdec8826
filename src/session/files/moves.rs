//! Decides the changes that could give a protected path to what had none: new links, and moves of directories.

use std::path::{Path, PathBuf};

use super::git_files::{GitFile, Part, leads_to_known_repository};
use super::scene::{ALLOW, Permit, Refusal, Ruling, Scene};
use crate::git;
use crate::planner::{PACKAGE_DIRS, Restriction};
use crate::sandbox::broker::protocol::Answer;

/// `mv` then copies, and each file is decided by itself.
const COPY_INSTEAD: Ruling = Ok(Permit::Answer(Answer::Refuse(libc::EXDEV)));

/// Fails if a link at `path` would stand for a directory that holds a restricted name.
pub fn check_new_link(scene: Scene<'_>, path: &Path) -> Result<(), Refusal> {
    match scene.protection.rule_through(path) {
        Some(rule) => Err(Refusal::by_rule(path, rule).and("A link here would stand for it.")),
        None => Ok(()),
    }
}

/// Fails if the entry at `path`, or one below it, is a link on the way to a restricted file.
pub fn check_no_route(scene: Scene<'_>, path: &Path) -> Result<(), Refusal> {
    match scene.protection.links.iter().find(|link| link.starts_with(path) && scene.view.has(link)) {
        Some(link) => {
            Err(Refusal::new(link, "filesystem.protect", "It is a link on the way to a protected or denied file."))
        }
        None => Ok(()),
    }
}

/// The next session could not find what is protected in there, and the user's tools could not read it.
pub fn make_unsearchable(scene: Scene<'_>, directory: &Path) -> Ruling {
    check_no_route(scene, directory)?;
    let inside = scene.protection.found.iter().find(|path| path.starts_with(directory) && scene.view.has(path));
    match inside.and_then(|path| scene.protection.rule_for(path)) {
        Some(rule) => Err(Refusal::by_rule(directory, rule).and("The directory around it must stay open.")),
        None => ALLOW,
    }
}

/// No directory ever moves to where more of the rules apply to what is in it. So a file that another broker is making
/// there meanwhile cannot become a protected one.
pub fn move_directory(scene: Scene<'_>, from: &Path, to: &Path) -> Ruling {
    let protection = scene.protection;
    for path in [from, to] {
        if let Some(rule) = protection.rule_for(path) {
            return Err(Refusal::by_rule(path, rule));
        }
    }
    let [source, target] = [from, to].map(|path| GitFile::at(scene, path));
    let is_pinned = |file: &GitFile<'_>| scene.session.files.repositories.borrow().is_pinned(file.git_dir);
    if source.as_ref().is_some_and(is_pinned)
        || scene.session.files.repositories.borrow().own().any(|own| own.starts_with(from))
    {
        return Err(Refusal::of_git(from, "the workspace's own repository needs it"));
    }
    if target.as_ref().is_some_and(|file| file.part == Part::Hook) {
        return Err(Refusal::of_git(to, "git would run what is in it outside the sandbox"));
    }
    if source.is_some() || target.is_some() {
        return COPY_INSTEAD;
    }
    let before = protection.rests_below(from);
    let after = protection.rests_below(to);
    if !before.is_empty() || !after.is_empty() {
        check_contents(scene, from, to)?;
    }
    check_no_route(scene, from)?;
    if after.iter().any(|rest| !before.contains(rest)) { COPY_INSTEAD } else { ALLOW }
}

fn check_contents(scene: Scene<'_>, from: &Path, to: &Path) -> Result<(), Refusal> {
    let mut pending = vec![PathBuf::new()];
    while let Some(directory) = pending.pop() {
        let unreadable = |error| Refusal::failed(from, "look for protected files in it", error);
        for entry in std::fs::read_dir(scene.view.at(&from.join(&directory))).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let kind = entry.file_type().map_err(unreadable)?;
            let below = directory.join(entry.file_name());
            let old = from.join(&below);
            let new = to.join(&below);
            if entry.file_name() == ".git" {
                check_repository(scene, from, &old, &new)?;
            } else if !check_entry(scene, from, &old, &new, kind.is_symlink())? && kind.is_dir() {
                let is_packages = PACKAGE_DIRS.iter().any(|name| entry.file_name() == *name);
                if !is_packages || [&old, &new].iter().any(|path| !scene.protection.rests_below(path).is_empty()) {
                    pending.push(below);
                }
            }
        }
    }
    Ok(())
}

/// Returns whether it is a protected entry that moves with its work tree.
fn check_entry(scene: Scene<'_>, from: &Path, old: &Path, new: &Path, is_link: bool) -> Result<bool, Refusal> {
    let protection = scene.protection;
    match (protection.rule_for(old), protection.rule_for(new)) {
        (None, None) if is_link && protection.rule_through(old).is_none() => check_new_link(scene, new).map(|()| false),
        (None, None) => Ok(false),
        (Some(before), Some(after))
            if before.restriction.max(after.restriction) == Restriction::Protected
                && scene.session.files.repositories.borrow().moves_whole(old, from) =>
        {
            Ok(true)
        }
        (Some(rule), _) => Err(Refusal::by_rule(old, rule).and("So the directory around it cannot be moved.")),
        (None, Some(rule)) => Err(Refusal::by_rule(new, rule)),
    }
}

/// A `.git` file must lead where it did, or to a repository that moves with it.
fn check_repository(scene: Scene<'_>, from: &Path, old: &Path, new: &Path) -> Result<(), Refusal> {
    let Some(text) = scene.view.read(old) else { return Ok(()) };
    let target = git::written_path(&text, "gitdir: ").unwrap_or(Path::new("/"));
    let destination = crate::paths::normalize(&old.with_file_name(target));
    let moves_along = target.is_relative() && destination.starts_with(from);
    let is_outside = target.is_absolute() && scene.protection.tree_of(&destination).is_none();
    if moves_along || is_outside || leads_to_known_repository(scene, new, &text) {
        return Ok(());
    }
    Err(Refusal::of_git(old, "after the move it would send git to another directory"))
}
