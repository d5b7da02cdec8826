//! Shows what a hook's code names: the programs that it starts, and the files of its own collection that it loads.
//!
//! Any other file that it names may be one that it only guards, so that is reported and not shown.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::super::USERS_OWN;
use super::finder::{Finder, is_systems};
use super::scripts::{self, Words, is_program};
use crate::git;
use crate::paths::resolve;

/// The directories beside a directory of hooks that those load from without naming them.
const LIBRARIES: [&str; 2] = ["node_modules", ".venv"];
/// How many scripts are read, starting from one hook.
const MOST_SCRIPTS: usize = 32;
/// The endings of files that a hook may append to outside its sandbox. No program obeys those.
const LOG_ENDINGS: [&str; 6] = ["log", "jsonl", "txt", "md", "csv", "tsv"];

/// What a hook's code comes to.
#[derive(Debug, Default)]
pub struct HookCode {
    /// Its scripts, free of symlinks.
    pub scripts: BTreeSet<PathBuf>,
    /// The text and the words of those that no job can write.
    pub text: String,
    pub words: Words,
    /// The files and globbed directories that it names and does not get, apart from credentials.
    pub withheld: BTreeSet<PathBuf>,
    /// Those among them whose whole path it spells out.
    pub spelled: BTreeSet<PathBuf>,
    /// The files outside the sandbox that it may append to. They need not exist.
    pub logs: BTreeSet<PathBuf>,
}

impl Finder<'_> {
    /// Follows a hook from its `command`, and from the `scripts` that this runs, which are shown already.
    pub fn show_hook_code(&mut self, command: &str, scripts: Vec<PathBuf>) -> HookCode {
        let mut code = HookCode::default();
        let mut pending = scripts;
        pending.extend(self.show_named_in(command, None, &mut code));
        while let Some(script) = pending.pop() {
            if code.scripts.len() == MOST_SCRIPTS || is_systems(&script) || !code.scripts.insert(script.clone()) {
                continue;
            }
            if let Some(text) = scripts::read(&script) {
                pending.extend(self.show_named_in(&text, script.parent(), &mut code));
            }
        }
        code
    }

    /// Whether a script in `directory` may be the work of a job, or of whoever wrote the checkout.
    fn is_job_controlled(&self, directory: &Path) -> bool {
        (self.is_writable(directory) || self.is_in_repository(directory)) && !directory.ends_with(".git/hooks")
    }

    /// The repository that a directory of scripts is in, or else the directory above it.
    fn collection_of<'p>(&self, directory: &'p Path) -> Option<&'p Path> {
        let top = git::work_tree_of(directory, &self.places.home, self.places.uid).or(directory.parent())?;
        [top, directory].into_iter().find(|it| !self.holds_other_things(it) && !self.holds_other_things(directory))
    }

    /// Shows what one text names. `directory` is that of its script. Returns the scripts among that.
    fn show_named_in(&mut self, text: &str, directory: Option<&Path>, code: &mut HookCode) -> Vec<PathBuf> {
        let is_job_controlled = directory.is_some_and(|directory| self.is_job_controlled(directory));
        let collection = match directory {
            Some(directory) if !is_job_controlled => self.collection_of(directory),
            _ => None,
        };
        let (named, spelled, logs) = self.named_in(text, directory, collection);
        if !is_job_controlled {
            code.text += text;
            code.words.add(text);
            code.logs.extend(logs.into_iter().filter(|log| self.may_append_to(log)));
        }
        if collection.is_some()
            && let Some(directory) = directory
        {
            for library in LIBRARIES.map(|name| directory.with_file_name(name)) {
                if library.is_dir() {
                    let _ = self.follow(&library).and_then(|real| self.show_directory(&real));
                }
            }
        }

        let claudes = resolve(&self.places.claude_dir());
        let mut scripts = Vec::new();
        for path in named.iter().chain(&spelled) {
            let real = resolve(path);
            if code.logs.contains(&real) || self.is_credential(&real) || self.is_kept_out(&real) {
                continue;
            }
            let is_beside = directory.is_some_and(|directory| real.parent() == Some(directory));
            let is_own = real.starts_with(&claudes)
                || collection.is_some_and(|top| real.starts_with(top))
                || (is_beside && scripts::is_code(&real) && real.parent() != Some(&self.places.home));
            let shown = match (self.is_visible(&real), is_job_controlled) {
                (true, _) => self.follow(path),
                (false, false) if is_own && real.is_dir() => {
                    self.follow(path).and_then(|real| self.show_directory(&real).map(|()| real))
                }
                (false, false) if is_own && scripts::is_code(&real) => self.show_program(path),
                (false, false) if is_own => self.follow(path).and_then(|real| self.show(&real).map(|()| real)),
                (false, false) if is_program(&real) => self.show_tool(path),
                _ => Err(String::new()),
            };
            match shown {
                Ok(real)
                    if real.is_file() && scripts::is_code(&real) && (is_own || is_beside || spelled.contains(path)) =>
                {
                    scripts.push(real)
                }
                Ok(_) => {}
                Err(_) => {
                    self.show_links_to(path);
                    if spelled.contains(path) {
                        code.spelled.insert(real.clone());
                    }
                    code.withheld.insert(real);
                }
            }
        }
        scripts
    }

    /// What exists of the paths that `text` names in parts and of those that it spells out, and the logs that it names.
    fn named_in(
        &self,
        text: &str,
        directory: Option<&Path>,
        collection: Option<&Path>,
    ) -> (Vec<PathBuf>, Vec<PathBuf>, Vec<PathBuf>) {
        let mut words = Words::default();
        words.add(text);
        let scripts::Paths { read: mut spelled, mut logs } = scripts::spelled_paths(text, self.places);
        spelled.retain(|path| path.is_file());

        let mut tops = BTreeSet::from([self.places.home.clone(), self.places.claude_dir()]);
        tops.extend(self.places.path_in("XDG_CONFIG_HOME").map(Path::to_owned));
        tops.extend(directory.map(Path::to_owned));
        let above = directory.iter().flat_map(|directory| directory.ancestors());
        tops.extend(above.take_while(|above| collection.is_some_and(|top| above.starts_with(top))).map(Path::to_owned));
        let enters = |path: &Path| !self.is_credential(&resolve(path)) && !self.is_writable(path);
        let mut named = Vec::new();
        let mut passed = Vec::new();
        for top in tops {
            named.extend(words.find_below(&top, &enters, &mut passed));
        }
        for name in words.iter().filter(|word| scripts::is_log(word.as_ref())) {
            logs.extend(passed.iter().map(|directory| directory.join(name)));
        }
        (named, spelled, logs.iter().map(|log| resolve(log)).collect())
    }

    fn may_append_to(&self, real: &Path) -> bool {
        let files = &self.policy.filesystem;
        let is_denied = files.deny_read.iter().chain(&files.deny_write).any(|pattern| pattern.value.matches(real));
        let is_instructions =
            USERS_OWN.iter().any(|name| real.starts_with(resolve(&self.places.claude_dir().join(name))))
                || real.ends_with("CLAUDE.md");
        // A new name cannot be mounted in a tree that is shown read-only.
        let has_place = if real.exists() { real.is_file() } else { !self.is_visible(real) };
        real.extension().is_some_and(|ending| LOG_ENDINGS.iter().any(|log| ending == *log))
            && has_place
            && real.starts_with(&self.places.home)
            && real
                .parent()
                .is_some_and(|parent| parent.is_dir() || parent.starts_with(resolve(&self.places.claude_dir())))
            && self.policy.bounds.excludes_path(real).is_none()
            && !(is_denied || is_instructions || self.is_writable(real) || self.is_in_repository(real))
            && !(self.is_credential(real) || self.is_kept_out(real))
    }
}
