//! Decides what becomes of each of the job's changes inside one repository.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::Path;

use super::objects::Objects;
use super::part::Part;
use super::reflog::{LogEntry, lines};
use super::repository::{GitDir, Repository, described, is_checkout};
use super::{Divergence, GitState, read, read_if_present};
use crate::git;
use crate::git::index;
use crate::overlay::changes::Stage;
use crate::overlay::{Change, Content, Obstacle, Overlay, Review};

pub struct Merge<'a> {
    pub overlay: &'a Overlay,
    pub repository: &'a Repository,
    pub git_state: GitState,
    pub is_protected: &'a dyn Fn(&Change) -> bool,
}

impl Merge<'_> {
    /// Rewrites the changes at `positions`, which are inside the repository, and adds those that its references need.
    pub fn run(&self, changes: &mut Vec<Option<Change>>, positions: &[usize], review: &mut Review) -> io::Result<()> {
        let own: Vec<Change> = positions.iter().filter_map(|&position| changes[position].clone()).collect();
        let objects = self.objects(&own)?;
        let mut gap = self.missing_object(&own, &objects)?;
        let mut divergences = Vec::new();
        for git_dir in &self.repository.git_dirs {
            let cause = if git_dir.is_removed_by_job() {
                self.conflict_with_removal(git_dir, &own)
            } else {
                self.repository.conflict_in(git_dir).or_else(|| self.malformed_ref(git_dir))
            };
            divergences.extend(cause.map(|cause| Divergence { git_dir: git_dir.path.clone(), cause }));
        }

        let mut planned = positions.to_vec();
        for (&position, change) in positions.iter().zip(own) {
            changes[position] = self.merge_file(change, &objects)?;
        }
        let main = self.repository.main();
        let is_complete = gap.is_none() && !(main.edits.contains("shallow") && main.user_changed("shallow"));
        for git_dir in self.repository.git_dirs.iter().filter(|git_dir| !git_dir.is_removed_by_job()) {
            let ref_changes = match self.git_state {
                GitState::Merge => self.update_refs(git_dir)?,
                GitState::KeepUsers => self.save_refs(git_dir, is_complete, &mut review.saved_refs),
            };
            for change in ref_changes {
                planned.push(changes.len());
                changes.push(Some(change));
            }
            self.lift_false_conflicts(git_dir, changes)?;
            self.find_locks(git_dir, review);
        }

        if self.git_state == GitState::Merge {
            let planned: Vec<&Change> = planned.iter().filter_map(|&position| changes[position].as_ref()).collect();
            gap = gap.or_else(|| self.protected_part(&planned));
            divergences.extend(gap.map(|cause| Divergence { git_dir: main.path.clone(), cause }));
            review.divergences.extend(divergences);
        }
        Ok(())
    }

    fn merge_file(&self, change: Change, objects: &Objects) -> io::Result<Option<Change>> {
        let Some((git_dir, name)) = self.repository.locate(&change.path) else { return Ok(Some(change)) };
        let keeps_users = self.git_state == GitState::KeepUsers;
        let kept_by_user = |change| Some(Change { obstacle: Some(Obstacle::KeptByUser), ..change });
        let at = |stage, change| Some(Change { obstacle: None, stage, ..change });
        if git_dir.is_removed_by_job() {
            return Ok(if keeps_users { kept_by_user(change) } else { Some(change) });
        }
        // A link is protected, and is reported as that.
        if matches!(change.after, Some(Content::Link(_))) {
            return Ok(Some(change));
        }
        let is_file = matches!(change.after, Some(Content::File { .. }));
        Ok(match Part::of(&name) {
            Part::Object if !self.is_new_object(&name, &change) => None,
            Part::Object if name.ends_with(".idx") => at(Stage::PackIndexes, change),
            Part::Object => at(Stage::Objects, change),
            Part::Transient | Part::Ref => None,
            Part::Log if keeps_users && is_file => kept_by_user(change),
            Part::Log if keeps_users => None,
            Part::Log => self.merge_log(git_dir, name.strip_prefix("logs/").unwrap_or(&name), &change, objects)?,
            Part::Checkout | Part::Shallow if is_file && !git_dir.edits.contains(&name) => None,
            Part::Checkout if keeps_users => kept_by_user(change),
            Part::Checkout if git_dir.user_changes().any(|name| is_checkout(name)) => None,
            Part::Checkout if name == "HEAD" => at(Stage::Head, change),
            Part::Checkout => at(Stage::Checkout, change),
            Part::Shallow if git_dir.user_changed("shallow") => kept_by_user(change),
            Part::Shallow => at(Stage::Checkout, change),
            Part::Note if change.after == Some(Content::Directory) && change.before.is_none() => {
                at(Stage::Objects, change)
            }
            Part::Note if keeps_users || change.obstacle.is_some() || change.before == Some(Content::Directory) => None,
            Part::Note | Part::Other => Some(change),
        })
    }

    /// Whether `change` adds something that the repository lacks. What the job repacked or pruned stays where it is.
    fn is_new_object(&self, name: &str, change: &Change) -> bool {
        let host = self.overlay.about.workspace.join(&change.path);
        // A crash can leave a file without its content.
        let is_missing =
            change.before.is_none() || host.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
        let has = |extension| {
            [&host, &self.overlay.upper(&change.path)].iter().any(|side| side.with_extension(extension).is_file())
        };
        // Git touches a pack to keep it, which copies it to the overlay without its index.
        let is_whole = !name.starts_with("objects/pack/") || (has("pack") && has("idx"));
        is_missing && is_whole && matches!(change.after, Some(Content::File { .. }))
    }

    /// The objects that the repository will hold.
    fn objects(&self, changes: &[Change]) -> io::Result<Objects> {
        let mut objects =
            Objects::in_directory(&self.overlay.about.workspace.join(&self.repository.main().path).join("objects"));
        for change in changes {
            if let Some((_, name)) = self.repository.locate(&change.path)
                && Part::of(&name) == Part::Object
                && self.is_new_object(&name, change)
                && let Some(file) = name.strip_prefix("objects/")
            {
                objects.add(file, &self.overlay.upper(&change.path))?;
            }
        }
        Ok(objects)
    }

    /// Why the job's commits may lack a part, if they may.
    ///
    /// Git keeps all that an object refers to for as long as it keeps the object. So the job's commits are whole if
    /// everything that it could have started from is still there: the references at launch, and what its logs name.
    fn missing_object(&self, changes: &[Change], objects: &Objects) -> io::Result<Option<String>> {
        let git_dirs = || self.repository.git_dirs.iter().filter(|git_dir| !git_dir.is_removed_by_job());
        if git_dirs().all(|git_dir| git_dir.edits.is_empty()) {
            return Ok(None);
        }
        let format = self.repository.format;
        let mut needed: BTreeSet<String> = BTreeSet::new();
        for git_dir in git_dirs() {
            let names_object = |name: &&String| name.starts_with("refs/") || name.ends_with("HEAD");
            needed.extend(git_dir.edits.iter().filter(names_object).filter_map(|name| git_dir.jobs.get(name)).cloned());
            if objects.has_additions() {
                needed
                    .extend(git_dir.at_launch.keys().filter(names_object).map(|name| git_dir.at_launch[name].clone()));
            }
        }
        for change in changes.iter().filter(|change| matches!(change.after, Some(Content::File { .. }))) {
            let Some((git_dir, name)) = self.repository.locate(&change.path) else { continue };
            if name == "index" && git_dir.edits.contains("index") {
                let users: HashSet<index::Entry> = self.users_index(git_dir)?.into_iter().collect();
                for entry in index::entries(&read(&self.overlay.upper(&change.path))?, format).unwrap_or_default() {
                    if entry.needs_object() && !users.contains(&entry) {
                        needed.insert(entry.id);
                    }
                }
            } else if Part::of(&name) == Part::Log && objects.has_additions() {
                let log = read(&self.overlay.upper(&change.path))?;
                for entry in lines(&log).filter_map(LogEntry::parse) {
                    if entry.seconds >= self.overlay.since.0 {
                        needed.extend(entry.ids.map(str::to_owned));
                    }
                }
            }
        }
        let missing = needed.iter().find(|id| format.is_id(id) && !objects.contains(id));
        Ok(missing
            .map(|id| format!("the object {id} has been pruned or is missing, and the job's commits may need it")))
    }

    fn users_index(&self, git_dir: &GitDir) -> io::Result<Vec<index::Entry>> {
        let file = read_if_present(&self.overlay.about.workspace.join(&git_dir.path).join("index"))?;
        Ok(index::entries(&file, self.repository.format).unwrap_or_default())
    }

    fn conflict_with_removal(&self, git_dir: &GitDir, changes: &[Change]) -> Option<String> {
        let is_conflict = |change: &Change| change.path.starts_with(&git_dir.path) && change.obstacle.is_some();
        let is_used = git_dir.user_changes().next().is_some() || changes.iter().any(is_conflict);
        is_used.then(|| "the job removed it, and you have used it since".to_owned())
    }

    fn malformed_ref(&self, git_dir: &GitDir) -> Option<String> {
        for name in git_dir.edits.iter().filter(|name| *name == "HEAD" || name.starts_with("refs/")) {
            if git_dir.jobs.get(name).is_some_and(|value| !self.is_well_formed(name, value)) {
                return Some(format!("the job left {} in a form that cannot be applied", described(name)));
            }
        }
        None
    }

    /// Why only a part of the job's work could be applied, if the policy holds the rest.
    fn protected_part(&self, planned: &[&Change]) -> Option<String> {
        // Without its list of steps a rebase can still be aborted.
        let is_essential = |change: &&&Change| {
            !matches!(change.stage, Stage::Files | Stage::Logs) && !change.path.ends_with("git-rebase-todo")
        };
        let (protected, free): (Vec<&Change>, Vec<&Change>) =
            planned.iter().filter(is_essential).partition(|change| (self.is_protected)(change));
        if free.is_empty() {
            return None;
        }
        Some(format!("the policy holds {}, which the rest of the job's work needs", protected.first()?.path.display()))
    }

    fn find_locks(&self, git_dir: &GitDir, review: &mut Review) {
        if git_dir.edits.is_empty() {
            return;
        }
        for name in git_dir.edits.iter().map(String::as_str).chain(["index", "HEAD", "packed-refs"]) {
            let lock = git_dir.path.join(format!("{name}.lock"));
            if self.overlay.about.workspace.join(&lock).symlink_metadata().is_ok() {
                review.locks.push(lock);
            }
        }
    }

    /// Lets the job's version replace a file that git rewrote, as `stash` and `switch` do, but that holds no edit.
    /// Keeping that file would have the user's next `git commit -a` undo the job's commit.
    fn lift_false_conflicts(&self, git_dir: &GitDir, changes: &mut [Option<Change>]) -> io::Result<()> {
        let is_candidate = |change: &Change| {
            change.obstacle == Some(Obstacle::Conflict) && matches!(change.before, Some(Content::File { .. }))
        };
        if !changes.iter().flatten().any(is_candidate) || self.repository.users_checkout_change(git_dir).is_some() {
            return Ok(());
        }
        let staged: HashMap<Vec<u8>, String> =
            self.users_index(git_dir)?.into_iter().map(|entry| (entry.path, entry.id)).collect();
        for change in changes.iter_mut().flatten().filter(|change| is_candidate(change)) {
            let file = self.overlay.about.workspace.join(&change.path);
            if let Some(name) = self.name_in_work_tree(git_dir, &file)
                && let Some(id) = staged.get(name.as_os_str().as_encoded_bytes())
                && read(&file).is_ok_and(|content| self.repository.format.id_of_blob(&content) == *id)
            {
                change.obstacle = None;
            }
        }
        Ok(())
    }

    /// The path of `file` in the work tree of `git_dir`, if it is in that one.
    fn name_in_work_tree<'p>(&self, git_dir: &GitDir, file: &'p Path) -> Option<&'p Path> {
        let work_tree = file.ancestors().skip(1).find(|directory| directory.join(".git").exists())?;
        let found = git::Repository::at(&work_tree.join(".git"))?;
        if found.git_dir != self.overlay.about.workspace.join(&git_dir.path) {
            return None;
        }
        file.strip_prefix(work_tree).ok()
    }
}
