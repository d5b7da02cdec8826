//! Decides each change that a broker asks about, by handing it to the rules that concern it.

use std::path::Path;

use super::checkouts::Checkout;
use super::git_files::{GitFile, Part};
use super::history::{History, Version};
use super::person::approve_write;
use super::protected::{Case, Staged};
use super::scene::{ALLOW, Permit, Refusal, Ruling, Scene};
use super::{index_copy, moves};
use crate::sandbox::broker::STAGED_PREFIX;
use crate::sandbox::broker::protocol::{Answer, Change, Operation};

pub struct Judge<'a> {
    pub scene: Scene<'a>,
    pub history: &'a mut History,
    /// Git may have read a copy of the index.
    pub replaces_index: bool,
}

impl Judge<'_> {
    /// The change is to one of the host's trees.
    pub async fn decide(&mut self, change: &Change, staged: Option<Staged>) -> Ruling {
        let permit = self.dispatch(change, staged).await?;
        let locks = &mut self.scene.session.files.repositories.borrow_mut().locks;
        match &change.operation {
            Operation::Remove => drop(locks.remove(&change.path)),
            Operation::Rename(source) => drop(locks.remove(source)),
            _ => {}
        }
        Ok(permit)
    }

    async fn dispatch(&mut self, change: &Change, staged: Option<Staged>) -> Ruling {
        let scene = self.scene;
        let path = &change.path;
        let kind_of = |path| scene.view.metadata(path).map(|found| found.file_type());
        match &change.operation {
            Operation::Exchange(other) => self.exchange(path, other),
            Operation::Rename(source) if kind_of(source).is_some_and(|kind| kind.is_dir()) => {
                let permit = moves::move_directory(scene, source, path)?;
                if matches!(permit, Permit::Answer(Answer::Allow)) && scene.view.entries(path).is_empty() {
                    scene.session.files.repositories.borrow_mut().note_move(source, path);
                }
                Ok(permit)
            }
            Operation::Rename(source) | Operation::Link(source) => {
                if let Some(file) = GitFile::at(scene, source).filter(|file| file.part == Part::IndexLock) {
                    if *path == file.git_dir.join("index") && matches!(change.operation, Operation::Rename(_)) {
                        return self.end_checkout(&file, source, change).await;
                    }
                    // `git stash` writes its own index this way.
                    if !change.is_after_checkpoint {
                        return Ok(Permit::Answer(Answer::Checkpoint { keep_anew: false }));
                    }
                    scene.session.files.checkouts.abort(scene.session, file.git_dir);
                }
                if matches!(change.operation, Operation::Link(_))
                    || !matches!(self.entry(source, &Operation::Remove, None).await?, Permit::Answer(Answer::Allow))
                {
                    self.check_unrestricted(source)?;
                }
                // The kind is that of the source, whatever its other name is to be.
                match kind_of(source) {
                    Some(kind) if kind.is_symlink() => self.entry(path, &Operation::Symlink(path.clone()), None).await,
                    Some(kind) if kind.is_file() => self.entry(path, &change.operation, None).await,
                    _ => self.entry(path, &Operation::MakeNode, None).await,
                }
            }
            Operation::Create | Operation::Remove
                if let Some(file) = GitFile::at(scene, path)
                    && file.part == Part::IndexLock =>
            {
                self.entry(path, &change.operation, None).await?;
                self.index_lock(&file, change)
            }
            operation => self.entry(path, operation, staged.as_ref()).await,
        }
    }

    /// Decides what a change does at one path.
    async fn entry(&mut self, path: &Path, operation: &Operation, staged: Option<&Staged>) -> Ruling {
        let scene = self.scene;
        check_name(path)?;
        if let Some(rule) = scene.protection.rule_for(path) {
            return Case { scene, path, rule }.decide(self.history, operation, staged).await;
        }
        if scene.protection.links.contains(path) {
            moves::check_no_route(scene, path)?;
        }
        if let Some(file) = GitFile::at(scene, path) {
            return file.decide(scene, operation, staged.map(|staged| &staged.content[..]));
        }
        match operation {
            Operation::Symlink(_) => moves::check_new_link(scene, path).and(ALLOW),
            Operation::MakeUnsearchable => moves::make_unsearchable(scene, path),
            _ => ALLOW,
        }
    }

    /// Fails if a file could be changed through another name for it.
    fn check_unrestricted(&self, path: &Path) -> Result<(), Refusal> {
        check_name(path)?;
        if let Some(rule) = self.scene.protection.rule_for(path) {
            return Err(Refusal::by_rule(path, rule));
        }
        match GitFile::at(self.scene, path) {
            Some(file) if file.part != Part::Other => {
                Err(Refusal::of_git(path, "git would obey what is written by its other name"))
            }
            _ => Ok(()),
        }
    }

    fn exchange(&self, one: &Path, other: &Path) -> Ruling {
        let scene = self.scene;
        for (from, to) in [(one, other), (other, one)] {
            self.check_unrestricted(from)?;
            let found = scene.view.metadata(from);
            if found.as_ref().is_some_and(|found| found.is_dir()) {
                let permit = moves::move_directory(scene, from, to)?;
                if !matches!(permit, Permit::Answer(Answer::Allow)) {
                    return Ok(permit);
                }
            } else if found.is_some_and(|found| found.is_symlink()) {
                moves::check_no_route(scene, from).and(moves::check_new_link(scene, to))?;
                if let Some(file) = GitFile::at(scene, to) {
                    file.decide(scene, &Operation::Symlink(from.to_owned()), None)?;
                }
            }
        }
        ALLOW
    }

    /// Git takes the lock, or gives it up without writing the index.
    fn index_lock(&self, file: &GitFile<'_>, change: &Change) -> Ruling {
        let Scene { session, view, caller, .. } = self.scene;
        if !change.is_after_checkpoint {
            return Ok(Permit::Answer(Answer::Checkpoint { keep_anew: change.operation == Operation::Create }));
        }
        session.files.checkouts.abort(session, file.git_dir);
        if change.operation == Operation::Create {
            let journal_start = session.files.keeping.journal_length(session);
            session.files.checkouts.begin(Checkout {
                thread: caller.thread,
                git_dir: file.git_dir.to_owned(),
                view: view.clone(),
                journal_start: journal_start
                    .map_err(|error| Refusal::failed(&change.path, "keep old versions", error))?,
                is_first: !view.has(&file.git_dir.join("index")),
                has_failed: false,
                removed: Vec::new(),
                directories: Vec::new(),
            });
        }
        ALLOW
    }

    /// Git renames the lock, which holds the new index.
    async fn end_checkout(&mut self, file: &GitFile<'_>, lock: &Path, change: &Change) -> Ruling {
        let Scene { session, view, .. } = self.scene;
        let index = &change.path;
        if !change.is_after_checkpoint {
            return Ok(Permit::Answer(Answer::Checkpoint { keep_anew: false }));
        }
        let mut ruling = self.check_checkout(file.git_dir, index).await.and(ALLOW);
        let must_stay_clean = file.must_stay_clean(self.scene);
        if ruling.is_ok()
            && (self.replaces_index || must_stay_clean)
            && view.metadata(lock).is_some_and(|found| found.is_file())
        {
            ruling = index_copy::for_installing(self.scene, file.git_dir, lock, index, must_stay_clean);
        }
        if ruling.is_ok() {
            session.files.checkouts.commit(file.git_dir);
        } else {
            if let Some(checkout) = session.files.checkouts.get(file.git_dir) {
                session.files.checkouts.of(checkout.thread, |checkout| checkout.has_failed = true);
            }
            session.files.checkouts.abort(session, file.git_dir);
        }
        ruling
    }

    /// Fails if anything was refused, or a protected file is gone that the user's commits all have.
    async fn check_checkout(&mut self, git_dir: &Path, index: &Path) -> Result<(), Refusal> {
        let scene = self.scene;
        let Some(checkout) = scene.session.files.checkouts.get(git_dir) else { return Ok(()) };
        if checkout.has_failed && !checkout.is_first {
            let reason = "Git could not change every file, so it was stopped, and its other changes were taken back.";
            return Err(Refusal { path: index.to_owned(), reason: reason.into(), rule: None, source: None });
        }
        for path in checkout.removed.iter().filter(|path| !scene.view.has(path)) {
            let Some(rule) = scene.protection.rule_for(path) else { continue };
            if !(Case { scene, path, rule }).is_users(self.history, Version::Absent).await {
                approve_write(scene, Refusal::by_rule(path, rule).and("No commit of yours is without it."), None)
                    .await?;
            }
        }
        Ok(())
    }
}

fn check_name(path: &Path) -> Result<(), Refusal> {
    if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(STAGED_PREFIX.as_bytes())) {
        return Err(Refusal::new(path, "filesystem.protect", "Corral uses such names while it installs a file."));
    }
    Ok(())
}
