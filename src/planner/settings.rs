//! Copies the user's settings files for a job, without their credentials.

use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::layout::Layout;
use super::toolchains::{self, KNOWN_HOSTS};
use super::{Environment, Machine, secrets};
use crate::git;
use crate::git::config::{Entry, Key};
use crate::paths::{resolve, resolve_with_links};
use crate::policy::{Note, NoteKind, Places, Policy, Toolchain};
use crate::sandbox::{Access, Guard, GuardKind, OWN_DIR};

/// In a job's own copy of husky's stubs. The sandbox's git includes it, so writing it switches them on for the job.
pub const HUSKY_SWITCH: &str = ".switched-on";

/// Adds the copies for the policy's toolchains, and the variables that they need. `layout` must have its grants.
pub(super) fn add(
    layout: &mut Layout,
    policy: &Policy,
    machine: &Machine<'_>,
    guards: &[Guard],
    env: &mut Environment,
) {
    let places = machine.places;
    let mut copier = Copier { layout, policy, guards, named_files: 0, excludes: None };
    for toolchain in toolchains::of(policy) {
        if toolchain == Toolchain::Git {
            copier.add_git(machine, env);
        }
        for name in toolchains::settings(toolchain) {
            if let Some(bytes) = copier.read(&toolchains::settings_file(name, places), false) {
                let text = secrets::remove_from_file(name, &String::from_utf8_lossy(&bytes));
                copier.layout.put_copy(places.home.join(name), text);
            }
        }
        for (name, value) in machine.env.matching(toolchains::variables(toolchain, places).into_iter()).iter() {
            let is_in_bounds =
                policy.filesystem.has_toolchain(toolchain) || policy.bounds.excludes_variable(name).is_none();
            if is_in_bounds && !policy.env.denies(name) {
                env.set(name, secrets::remove_from_addresses(value));
            }
        }
    }
    if policy.filesystem.has_toolchain(Toolchain::Path) {
        pass_library_path(layout, policy, machine, env);
    }
}

/// A tool cache's Python finds its own library this way, and would otherwise load the system's.
fn pass_library_path(layout: &Layout, policy: &Policy, machine: &Machine<'_>, env: &mut Environment) {
    for name in ["LD_LIBRARY_PATH", "PKG_CONFIG_PATH"].into_iter().filter(|name| !policy.env.denies(name)) {
        let listed = machine.env.get(name).unwrap_or_default().split(':');
        let is_read_only = |directory: &&str| {
            directory.starts_with('/')
                && matches!(layout.host_access(&resolve(directory.as_ref())), Some((_, Access::Read)))
        };
        let shown: Vec<_> = listed.filter(is_read_only).collect();
        if !shown.is_empty() {
            env.set(name, shown.join(":"));
        }
    }
}

/// Names the settings that have an index or a mirror, and are not copied because the user has denied them.
pub(super) fn denied_copies(policy: &Policy, places: &Places) -> Vec<Note> {
    let denials = &policy.filesystem.deny_read;
    let mut notes = Vec::new();
    for name in toolchains::of(policy).into_iter().flat_map(toolchains::settings) {
        let path = toolchains::settings_file(name, places);
        if let Some(denial) =
            denials.iter().find(|it| it.value.matches(&path) && !policy.setup.untrusted.contains(&it.origin.file))
            && git::read(&path).is_some_and(|bytes| String::from_utf8_lossy(&bytes).contains("://"))
        {
            let message = format!(
                "the addresses in {}, so a job asks the public index for your private packages. Remove this denial: a job gets the file without its secrets",
                path.display()
            );
            notes.push(Note { kind: NoteKind::Dropped, origin: denial.origin.clone(), message });
        }
    }
    notes
}

/// Every name of the settings files of every preset, apart from git's. Programs outside obey them under any policy.
pub fn files(home: &Path) -> impl Iterator<Item = PathBuf> {
    let mut files = Vec::new();
    for name in toolchains::ALL.into_iter().flat_map(toolchains::settings) {
        let path = home.join(name);
        let (_, links) = resolve_with_links(&path);
        if links.is_empty() {
            files.push(path);
        } else {
            files.extend(git::each_name(&path));
        }
    }
    files.into_iter()
}

/// The files of the user's own git configuration, lowest rank first.
pub fn git_configuration(env: &Environment, home: &Path) -> Vec<PathBuf> {
    let base = env.get("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    env.get("GIT_CONFIG_GLOBAL")
        .map_or_else(|| vec![base.join("git/config"), home.join(".gitconfig")], |file| vec![file.into()])
}

/// The `core.hooksPath` that the caller's variables give git, as a CI runner's may.
pub(super) fn hooks_path_in_variables(places: &Places) -> Option<&str> {
    let text = |name: &str| places.variable(name)?.to_str();
    let count: usize = text("GIT_CONFIG_COUNT")?.parse().ok()?;
    let is_it = |number: &usize| {
        text(&format!("GIT_CONFIG_KEY_{number}")).is_some_and(|key| key.eq_ignore_ascii_case("core.hooksPath"))
    };
    text(&format!("GIT_CONFIG_VALUE_{}", (0..count.min(1000)).rfind(is_it)?))
}

/// The records of worktrees that are out of sight cannot be changed, and `git gc` would fail when it came to tidy them.
/// The supervisor logs in and signs.
const GIT_BASE: &str = "[include]
	path = /etc/gitconfig
[gc]
	reflogExpire = never
	reflogExpireUnreachable = never
	worktreePruneExpire = never
[credential]
	helper = /.corral/git/corral-git credential
[gpg]
	program = /.corral/git/gpg
[gpg \"ssh\"]
	program = /.corral/git/ssh-keygen
[gpg \"x509\"]
	program = /.corral/git/gpgsm
";

struct Copier<'a> {
    layout: &'a mut Layout,
    policy: &'a Policy,
    guards: &'a [Guard],
    /// How many files git's settings have named so far.
    named_files: usize,
    /// The text of the last ignore file among those.
    excludes: Option<String>,
}

/// A pattern of git's that matches just this path.
fn as_pattern(path: &Path) -> String {
    let mut pattern = String::new();
    for c in path.to_string_lossy().replace('\n', "?").chars() {
        if "[]*\\ ".contains(c) {
            pattern.push('\\');
        }
        pattern.push(c);
    }
    pattern
}

impl Copier<'_> {
    /// Whether a job may have written `path`. One under another policy may have written the workspace.
    fn is_in_reach(&self, path: &Path) -> bool {
        path.starts_with(&self.policy.anchors.workspace)
            || matches!(self.layout.host_access(path), Some((_, Access::Write)))
    }

    /// The content of a file that is not denied. If a job may have chosen the path, or a link on the way, the file
    /// must be one that the job can reach anyway.
    fn read(&self, path: &Path, job_may_have_chosen: bool) -> Option<Vec<u8>> {
        // Most of the files that are asked for are missing, and this is the cheapest way to learn it.
        if !path.exists() {
            return None;
        }
        let (real, links) = resolve_with_links(path);
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = rustix::fs::openat2(CWD, &real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?;
        let is_job_controlled = job_may_have_chosen || links.iter().any(|link| self.is_in_reach(link));
        let is_hidden =
            self.guards.iter().any(|guard| guard.kind == GuardKind::Hidden && real.starts_with(&guard.path));
        let is_denied = self.policy.filesystem.deny_read.iter().map(|pattern| &pattern.value).any(|pattern| {
            links.iter().chain([&real]).any(|name| pattern.matches(name))
                || pattern.matches(path)
                || (pattern.is_literal() && real.starts_with(resolve(pattern.prefix())))
        });
        if is_hidden || is_denied || (is_job_controlled && !self.is_in_reach(&real)) {
            return None;
        }
        git::read_open(file.into())
    }

    /// The user's settings stand in for the system's, which leaves `git config --global` to the private home.
    fn add_git(&mut self, machine: &Machine<'_>, env: &mut Environment) {
        let home = &machine.places.home;
        let own = git_configuration(machine.env, home).into_iter().map(|file| self.shown_git_settings(&file, false));
        let mut text: String = [GIT_BASE.to_owned()].into_iter().chain(own).collect();
        text += &self.husky_switches();
        text += &self.ignore_hidden_files(home);
        let path = Path::new(OWN_DIR).join("gitconfig");
        env.set("GIT_CONFIG_SYSTEM", &path);
        self.layout.put_copy(path, text);
        env.extend(machine.env.matching(["GIT_AUTHOR_*", "GIT_COMMITTER_*"].into_iter()));
        if let Some(path) = hooks_path_in_variables(machine.places) {
            for (name, value) in [("COUNT", "1"), ("KEY_0", "core.hooksPath"), ("VALUE_0", path)] {
                env.set(format!("GIT_CONFIG_{name}"), value);
            }
        }
        if let Some(hosts) = self.read(&home.join(KNOWN_HOSTS), false) {
            self.layout.put_copy(home.join(".ssh/known_hosts2"), String::from_utf8_lossy(&hosts).into_owned());
        }
    }

    /// Husky's installer cannot set `core.hooksPath` for the user, so it is set for the job alone, by a further file.
    fn husky_switches(&self) -> String {
        let top = self.policy.setup.repository.as_ref().unwrap_or(&self.policy.anchors.workspace);
        let mut text = String::new();
        for husky in &self.policy.setup.husky {
            let Some(repository) = git::Repository::at(&top.join(".git")) else { break };
            let condition = format!("gitdir:{}", as_pattern(&repository.git_dir));
            let key = Key { section: "includeif".into(), subsection: Some(condition.into()), name: "path".into() };
            text += &Entry { key, value: husky.join("_").join(HUSKY_SWITCH).to_string_lossy().into_owned() }.written();
        }
        text
    }

    /// Git cannot read a hidden file, so one that it does not track counts as ignored.
    fn ignore_hidden_files(&mut self, home: &Path) -> String {
        let top = self.policy.setup.repository.as_ref().unwrap_or(&self.policy.anchors.workspace);
        let hidden = self.guards.iter().filter(|guard| guard.kind == GuardKind::Hidden);
        let lines: String = hidden
            .filter_map(|guard| guard.path.strip_prefix(top).ok())
            .map(|path| format!("\n/{}", as_pattern(path)))
            .collect();
        if lines.is_empty() {
            return lines;
        }
        let usual = || {
            String::from_utf8_lossy(&self.read(&home.join(".config/git/ignore"), false).unwrap_or_default())
                .into_owned()
        };
        let users = self.excludes.clone().unwrap_or_else(usual);
        self.layout.put_copy(Path::new(OWN_DIR).join("gitignore"), users + &lines + "\n");
        format!("[core]\n\texcludesFile = {OWN_DIR}/gitignore\n")
    }

    /// Each included file gets a copy of its own, so that git still tests the include's condition.
    ///
    /// Of an include only the listed keys are shown, whoever named it. An ignore file is copied whole.
    fn shown_git_settings(&mut self, file: &Path, job_may_have_chosen: bool) -> String {
        const MOST_INCLUDES: usize = 32;
        let home = &self.policy.anchors.home;
        let mut text = String::new();
        let Some(entries) = self.read(file, false).and_then(|bytes| git::config::parse(&bytes)) else { return text };
        let is_doubtful = job_may_have_chosen || self.is_in_reach(&resolve(file));
        for mut entry in entries {
            if entry.key.is_include() || entry.key.names_patterns() {
                if self.named_files == MOST_INCLUDES {
                    continue;
                }
                self.named_files += 1;
                let path = entry.path(file.parent().unwrap_or(home), home);
                entry.value = format!("{OWN_DIR}/gitconfig-{}", self.named_files);
                let copy = if entry.key.is_include() {
                    self.shown_git_settings(&path, is_doubtful)
                } else {
                    String::from_utf8_lossy(&self.read(&path, is_doubtful).unwrap_or_default()).into_owned()
                };
                if entry.key.is("core", "excludesfile") {
                    self.excludes = Some(copy.clone());
                }
                self.layout.put_copy(entry.value.clone().into(), copy);
            } else if !git::keys::may_be_shown(&entry) && !git::keys::is_for_hooks(&entry, &self.policy.setup.git_keys)
            {
                continue;
            }
            text += &entry.written();
        }
        text
    }
}
