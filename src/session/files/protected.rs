//! Decides changes to the paths that the policy protects or denies.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::history::{History, Version};
use super::person::approve_write;
use super::scene::{ALLOW, Permit, Refusal, Ruling, Scene, install};
use crate::git::{self, ObjectFormat, Repository, index};
use crate::planner::{Restriction, Rule, is_edited};
use crate::sandbox::broker::protocol::{Answer, Operation};
use crate::session::SandboxRole;

/// A staged file that is complete.
pub struct Staged {
    pub content: Vec<u8>,
    pub is_executable: bool,
}

impl Staged {
    pub fn read(file: std::fs::File) -> Option<Self> {
        let is_executable = file.metadata().ok()?.mode() & 0o100 != 0;
        // The job's descriptor shares this one's position.
        let content = git::read(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file)).as_ref())?;
        Some(Self { content, is_executable })
    }
}

pub struct Case<'a> {
    pub scene: Scene<'a>,
    pub path: &'a Path,
    pub rule: &'a Rule,
}

impl Case<'_> {
    fn refusal(&self) -> Refusal {
        Refusal::by_rule(self.path, self.rule)
    }

    pub async fn decide(&self, history: &mut History, operation: &Operation, staged: Option<&Staged>) -> Ruling {
        let files = &self.scene.session.files;
        if self.rule.restriction != Restriction::Protected {
            return Err(self.refusal());
        }
        if self.is_approved(operation) {
            return ALLOW;
        }
        if let Some(answer) = self.for_husky(operation) {
            return Ok(Permit::Answer(answer));
        }
        let checkout =
            files.checkouts.of(self.scene.caller.thread, |checkout| checkout.is_first || checkout.has_failed);
        let present = || git::read_checkout(&self.scene.view.at(self.path));
        match (operation, checkout, staged) {
            // Only an empty one can be removed.
            (Operation::RemoveDirectory, ..) => ALLOW,
            (Operation::Remove, None, _)
                if present().is_some_and(|it| files.repositories.borrow().is_disposable(self.path, &it)) =>
            {
                ALLOW
            }
            (Operation::Rename(source), None, _) => {
                let content = self.scene.view.read(source).ok_or_else(|| self.refusal())?;
                approve_write(self.scene, self.refusal(), Some(&content)).await?;
                install(self.scene.view, self.path, source, &content)
            }
            (Operation::MakeDirectory, Some(_), _) => {
                files
                    .checkouts
                    .of(self.scene.caller.thread, |checkout| checkout.directories.push(self.path.to_owned()));
                ALLOW
            }
            (Operation::Create, Some(_), _) => Ok(Permit::Answer(Answer::Stage { at_stat: true })),
            (Operation::Remove, Some(asks_nobody), _) => {
                self.remove(history, &present().ok_or_else(|| self.refusal())?, asks_nobody).await
            }
            (Operation::Install, Some(asks_nobody), Some(staged)) if !self.scene.view.has(self.path) => {
                self.install(history, staged, asks_nobody).await
            }
            // A link could lead to a file that the job has written, unless it has just been here.
            (Operation::Symlink(target), Some(_), _)
                if files.repositories.borrow().knows_version(self.path, target.as_os_str().as_encoded_bytes()) =>
            {
                ALLOW
            }
            _ => Err(self.refusal()),
        }
    }

    /// Whether the agent's own file tool is making a write that a person has approved. It writes a file beside the
    /// real one, and renames that.
    fn is_approved(&self, operation: &Operation) -> bool {
        let approved = self.scene.session.files.approved.borrow();
        let (Some(approved), SandboxRole::Agent) = (approved.as_ref(), self.scene.role) else { return false };
        let temporary = [approved.as_os_str().as_encoded_bytes(), b".tmp."].concat();
        match operation {
            Operation::MakeDirectory => approved.starts_with(self.path),
            _ => self.path == approved || self.path.as_os_str().as_encoded_bytes().starts_with(&temporary),
        }
    }

    /// Husky's installer writes its stubs again. In a repository without a copy of the job's own, that changes nothing.
    fn for_husky(&self, operation: &Operation) -> Option<Answer> {
        match operation {
            _ if !self.path.parent()?.ends_with(".husky/_") => None,
            Operation::Write if self.scene.view.has(self.path) => Some(Answer::Stage { at_stat: false }),
            Operation::Install if self.scene.view.has(self.path) => Some(Answer::Pretend),
            Operation::Remove if self.path.ends_with("husky.sh") => Some(Answer::Pretend),
            _ => None,
        }
    }

    /// The top of the work tree that the path is in.
    fn work_tree(&self) -> Option<&Path> {
        self.path.ancestors().skip(1).find(|above| self.scene.view.has(&above.join(".git")))
    }

    /// Whether the user has this version, in the path's own repository or, as for a new clone, in the workspace's.
    pub async fn is_users(&self, history: &mut History, version: Version<'_>) -> bool {
        let Some(top) = self.work_tree() else { return false };
        let below = self.path.strip_prefix(top).unwrap_or(self.path);
        let repositories = [top, self.scene.top()].map(|top| Repository::at(&top.join(".git")));
        let mut common_dirs: Vec<PathBuf> = repositories.into_iter().flatten().map(|it| it.common_dir).collect();
        common_dirs.dedup();
        if matches!(version, Version::Absent) {
            common_dirs.truncate(1);
        }
        for common_dir in common_dirs {
            if history.has(self.scene.session, &common_dir, below, version).await {
                return true;
            }
        }
        false
    }

    /// Whether the index has the file as it is.
    fn is_in_index(&self) -> bool {
        let Some(top) = self.work_tree() else { return false };
        let Some(repository) = Repository::at(&top.join(".git")) else { return false };
        let format = ObjectFormat::of_repository(&repository.common_dir);
        let file = git::read_index(&self.scene.view.at(&repository.git_dir.join("index"))).unwrap_or_default();
        let below = self.path.strip_prefix(top).unwrap_or(self.path).as_os_str().as_encoded_bytes();
        let entries = index::entries(&file, format).unwrap_or_default();
        entries.iter().any(|entry| entry.path == below && !is_edited(&self.scene.view.at(self.path), entry, format))
    }

    /// Git removes a file before it writes the new one. Whether it may stay away is decided when git has finished.
    async fn remove(&self, history: &mut History, content: &[u8], asks_nobody: bool) -> Ruling {
        let files = &self.scene.session.files;
        let is_known = files.repositories.borrow().knows_version(self.path, content);
        if !is_known && !self.is_users(history, Version::Committed(content)).await {
            let refusal = self.refusal().and("It is not as in any commit of yours, so git may not replace it.");
            if asks_nobody || !self.is_in_index() {
                return Err(refusal);
            }
            approve_write(self.scene, refusal, None).await?;
        }
        files.repositories.borrow_mut().note_version(self.path, content);
        files.checkouts.of(self.scene.caller.thread, |checkout| checkout.removed.push(self.path.to_owned()));
        ALLOW
    }

    async fn install(&self, history: &mut History, staged: &Staged, asks_nobody: bool) -> Ruling {
        let Staged { content, is_executable } = staged;
        let repositories = &self.scene.session.files.repositories;
        let is_known = repositories.borrow().knows_version(self.path, content);
        if !is_known && !self.is_users(history, Version::Written { content, is_executable: *is_executable }).await {
            let refusal = self.refusal().and("The version that git brings is in no commit that you made or fetched.");
            if asks_nobody {
                return Err(refusal);
            }
            approve_write(self.scene, refusal, Some(content)).await?;
        }
        repositories.borrow_mut().note_version(self.path, content);
        let is_nested =
            |top: &Path| top != self.scene.top() && !self.scene.protection.scope.trees.iter().any(|tree| tree == top);
        if self.work_tree().is_some_and(is_nested) {
            repositories.borrow_mut().note_disposable(self.path, ObjectFormat::Sha256.id_of_blob(content));
        }
        ALLOW
    }
}
