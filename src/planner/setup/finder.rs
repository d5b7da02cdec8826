//! Works out what must be shown for a program of the user's to run, and refuses what no program may bring along.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::FileType;

use super::super::walk::{Gaps, walk};
use super::scripts::{self, is_program};
use super::{credentials, written};
use crate::paths::{resolve, resolve_with_links};
use crate::policy::{Origin, Places, Policy, SCRATCH_DIRS, SYSTEM_DIRS, Setup, Sourced};

/// The names of the directories that hold an installation's programs.
const PROGRAM_DIRS: [&str; 4] = ["bin", "sbin", "shims", "libexec"];
/// What else of an installation its programs need. The rest of it may be a project, or settings with a token.
const INSTALLATION_PARTS: &str = "bin sbin shims libexec lib lib32 lib64 include share versions version installs plugins \
    node_modules package.json";
/// What marks a directory as nothing but an installation: a Python environment, conda, a JDK, Go or Maven.
const INSTALLATION_MARKS: [&str; 5] = ["pyvenv.cfg", "conda-meta", "release", "pkg/tool", "boot"];
/// How far a script's directory is searched for credentials.
const SEARCH_DEPTH: usize = 4;
const SEARCH_ENTRIES: usize = 5000;

/// Why something cannot be shown, and what would show it.
pub type Refusal = String;

/// Adds to a policy's [`Setup`].
pub struct Finder<'a> {
    pub(super) policy: &'a Policy,
    pub(super) places: &'a Places,
    pub setup: Setup,
    /// What the trees that are found from now on are listed as.
    pub origin: Origin,
    /// The workspace and the grants to write, free of symlinks.
    writable: Vec<PathBuf>,
    readable: Vec<PathBuf>,
    /// Most launches show nothing new, and need neither of these.
    kept_out: OnceLock<Vec<PathBuf>>,
    credential_stores: OnceLock<Vec<PathBuf>>,
}

fn grant_it(cause: impl std::fmt::Display, path: &Path) -> Refusal {
    format!("{cause}. If that is meant, add {} to filesystem.allow_read", path.display())
}

impl<'a> Finder<'a> {
    pub fn new(policy: &'a Policy, places: &'a Places, origin: &str) -> Self {
        let real = |grants: &[Sourced<PathBuf>]| grants.iter().map(|grant| resolve(&grant.value)).collect::<Vec<_>>();
        let mut writable = real(&policy.filesystem.allow_write);
        writable.push(policy.anchors.workspace.clone());
        Self {
            policy,
            places,
            setup: policy.setup.clone(),
            origin: Origin { file: origin.into(), line: None },
            writable,
            readable: real(&policy.filesystem.allow_read),
            kept_out: OnceLock::new(),
            credential_stores: OnceLock::new(),
        }
    }

    /// Whether a job can write `path`, which is free of symlinks.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|tree| path.starts_with(tree))
    }

    /// Whether the sandbox has the host's `path` already.
    pub fn is_visible(&self, path: &Path) -> bool {
        SYSTEM_DIRS.iter().any(|directory| path.starts_with(directory))
            || self.is_writable(path)
            || self.readable.iter().any(|tree| path.starts_with(tree))
            || self.setup.shows(path)
    }

    /// Whether `path` lies on the way to the workspace or a grant, or inside one.
    pub fn leads_to_grant(&self, path: &Path) -> bool {
        self.writable.iter().chain(&self.readable).any(|tree| tree.starts_with(path) || path.starts_with(tree))
    }

    /// Resolves a path, and shows the links on its way. A link that a job could have written shows nothing new.
    pub fn follow(&mut self, path: &Path) -> Result<PathBuf, Refusal> {
        let (real, links) = resolve_with_links(path);
        self.follow_links(real, links)
    }

    /// [`Self::follow`] for a path that has been resolved to `real` through `links`.
    pub(super) fn follow_links(&mut self, real: PathBuf, links: Vec<PathBuf>) -> Result<PathBuf, Refusal> {
        if !self.is_visible(&real)
            && let Some(link) = links.iter().find(|link| self.a_job_could_write(link))
        {
            let cause =
                format!("{} is a link that a job could have made, and leads to {}", link.display(), real.display());
            return Err(grant_it(cause, installation_of(&real).unwrap_or(&real)));
        }
        self.show_links(links);
        Ok(real)
    }

    /// Shows the links on the way to `path`, and not what they lead to.
    pub fn show_links_to(&mut self, path: &Path) {
        self.show_links(resolve_with_links(path).1);
    }

    fn show_links(&mut self, links: Vec<PathBuf>) {
        for link in links {
            if !self.is_visible(&link) && !self.setup.links.contains(&link) {
                self.setup.links.push(link);
            }
        }
    }

    /// Whether a job of this session or of an earlier one could write `path`, which is free of symlinks.
    pub fn a_job_could_write(&self, path: &Path) -> bool {
        self.is_writable(path) || self.is_in_repository(path) || written::covers(self.places, path)
    }

    /// A job that is started at the top of the repository can write all of it.
    pub(super) fn is_in_repository(&self, path: &Path) -> bool {
        self.setup.repository.as_ref().is_some_and(|top| path.starts_with(top))
    }

    /// Shows one file, or a tree as it is.
    pub fn show(&mut self, real: &Path) -> Result<(), Refusal> {
        let shown = real.display();
        if let Some(pattern) = self.policy.filesystem.deny_read.iter().find(|pattern| pattern.value.matches(real)) {
            return Err(format!("{shown} is hidden by filesystem.deny_read ({})", pattern.origin));
        }
        if self.is_visible(real) {
            return Ok(());
        }
        if let Some(ceiling) = self.policy.bounds.excludes_path(real) {
            return Err(format!("the ceiling at {ceiling} does not let {shown} be read. Ask the administrator"));
        }
        if self.is_kept_out(real) {
            return Err(format!("{shown} is in a place that no sandbox may see. Move it elsewhere"));
        }
        if self.holds_other_things(real) {
            return Err(grant_it(format_args!("{shown} holds more than programs"), real));
        }
        if self.is_credential(real) {
            return Err(grant_it(format_args!("{shown} may hold a credential"), real));
        }
        let stores = self.credential_stores.get_or_init(|| credentials::stores(self.places));
        self.setup.credentials.extend(stores.iter().filter(|store| store.starts_with(real) && store.exists()).cloned());
        self.setup.trees.retain(|tree| !tree.value.starts_with(real));
        self.setup.trees.push(Sourced { value: real.to_owned(), origin: self.origin.clone() });
        Ok(())
    }

    /// Whether a directory is where the user keeps all sorts of things. Of those, only a named file is shown.
    pub fn holds_other_things(&self, directory: &Path) -> bool {
        let home = &self.policy.anchors.home;
        let in_home = [".claude", ".config", ".local", ".local/share", ".local/state", ".cache"];
        home.starts_with(directory)
            || self.policy.anchors.workspace.starts_with(directory)
            || in_home.iter().any(|name| resolve(&home.join(name)) == directory)
            || resolve(&self.places.claude_dir()) == directory
            || SCRATCH_DIRS.iter().chain(&["/opt", "/var", "/srv", "/mnt"]).any(|shared| Path::new(shared) == directory)
    }

    /// Shows a directory of programs or scripts without the credentials in it, and the rest of its installation.
    pub fn show_directory(&mut self, real: &Path) -> Result<(), Refusal> {
        if self.is_visible(real) {
            return self.show(real);
        }
        let installation = installation_of(real);
        if let Some(top) = installation
            && is_whole_installation(top)
            && self.show(top).is_ok()
        {
            self.hide_credentials(top, 1);
            return self.show(real);
        }
        self.show(real)?;
        self.hide_credentials(real, if installation.is_some() { 1 } else { SEARCH_DEPTH });
        let Some(top) = installation else { return Ok(()) };
        let is_local = top == self.policy.anchors.home.join(".local");
        let parts = match self.holds_other_things(top) {
            true if is_local => "lib lib64 libexec include",
            true => "",
            false => INSTALLATION_PARTS,
        };
        for part in parts.split_whitespace().map(|part| top.join(part)).filter(|part| part.exists()) {
            // A part that is refused makes the program fail, which says more than we could.
            let _ = self.follow(&part).and_then(|real| self.show(&real));
        }
        Ok(())
    }

    fn hide_credentials(&mut self, directory: &Path, depth: usize) {
        let denied = &self.policy.filesystem.deny_read;
        walk(directory, depth, SEARCH_ENTRIES, &mut Gaps::default(), |entry| {
            let path = entry.path();
            let is_hidden = denied.iter().any(|pattern| pattern.value.matches(&path))
                || (credentials::has_name_of_one(&path) && entry.kind != FileType::Symlink && !is_program(&path));
            let is_entered = !is_hidden && entry.kind == FileType::Directory && entry.name != b"node_modules";
            if is_hidden {
                self.setup.credentials.push(path);
            }
            is_entered
        });
    }

    /// Shows a program or script with what lies beside it, where that is safe. Returns its real path.
    pub fn show_program(&mut self, path: &Path) -> Result<PathBuf, Refusal> {
        let real = self.follow(path)?;
        self.show_real_program(real)
    }

    fn show_real_program(&mut self, real: PathBuf) -> Result<PathBuf, Refusal> {
        // A package's program loads the packages around it.
        let packages = real.ancestors().filter(|above| above.ends_with("node_modules")).last();
        if let Some(directory) = packages.or(real.parent())
            && !self.is_visible(&real)
        {
            // Where the directory is refused, the file alone may not be.
            let _ = self.show_directory(directory);
        }
        self.show(&real)?;
        if self.setup.hides(&real) {
            return Err(grant_it(format_args!("{} may hold a credential", real.display()), &real));
        }
        Ok(real)
    }

    /// Like [`Self::show_program`], for a git hook. No job can put a link in a repository's own directory of hooks.
    pub fn show_guard(&mut self, hook: &Path) -> Result<PathBuf, Refusal> {
        let directory = hook.parent().unwrap_or(hook);
        let is_protected = self.policy.filesystem.protected.iter().any(|pattern| pattern.value.matches(directory))
            || self.setup.repository.as_ref().is_some_and(|top| top.join(".git/hooks") == directory);
        match std::fs::read_link(hook) {
            Ok(target) if is_protected => self.show_program(&directory.join(target)),
            _ => self.show_program(hook),
        }
    }

    /// Shows a program that is run by its name. What lies beside it comes only if that is an installation: the user
    /// may keep it among downloads, or in a project.
    pub fn show_tool(&mut self, path: &Path) -> Result<PathBuf, Refusal> {
        let real = self.follow(path)?;
        self.show_real_tool(real)
    }

    /// [`Self::show_tool`] for a path that is free of symlinks.
    pub(super) fn show_real_tool(&mut self, real: PathBuf) -> Result<PathBuf, Refusal> {
        let is_package = real.iter().any(|name| name == "node_modules");
        if is_package || real.starts_with("/opt") || installation_of(&real).is_some() {
            return self.show_real_program(real);
        }
        self.show(&real).map(|()| real)
    }

    /// Shows what a script on `PATH` needs: its interpreter, and the programs that it starts by their paths.
    pub fn show_interpreter(&mut self, script: &Path) -> Result<(), Refusal> {
        let Some(text) = scripts::read_start(script) else { return Ok(()) };
        for path in scripts::spelled_paths(&text, self.places).read.iter().filter(|path| is_program(path)) {
            let is_interpreter = text.lines().next().is_some_and(|line| line.contains(&*path.to_string_lossy()));
            let (real, links) = resolve_with_links(path);
            let shown = if self.is_visible(&real) || !self.a_job_could_write(script) {
                self.follow_links(real, links).and_then(|real| self.show_real_tool(real))
            } else {
                Err(grant_it(format_args!("a job could have made it name {}", path.display()), path))
            };
            // A search of `PATH` passes over a script whose interpreter is missing. Any other failure is seen.
            if is_interpreter {
                shown?;
            }
        }
        Ok(())
    }

    /// Whether `path` is, or has the name of, a credential.
    pub fn is_credential(&self, real: &Path) -> bool {
        let stores = self.credential_stores.get_or_init(|| credentials::stores(self.places));
        stores.iter().any(|store| real.starts_with(store)) || credentials::has_name_of_one(real)
    }

    /// Whether no sandbox may have `real`, whoever names it.
    pub fn is_kept_out(&self, real: &Path) -> bool {
        let kept_out = self.kept_out.get_or_init(|| super::super::kept_out(self.places));
        kept_out.iter().any(|place| real.starts_with(place)) || is_of_the_kernel(real)
    }
}

/// Whether only the distribution puts files there.
pub fn is_systems(path: &Path) -> bool {
    SYSTEM_DIRS.iter().any(|system| path.starts_with(system)) && !path.starts_with("/usr/local")
}

fn is_of_the_kernel(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|directory| path.starts_with(directory)) && !path.starts_with("/dev/shm")
}

/// The directory above `bin` or the like, for such a directory or a program in it.
fn installation_of(path: &Path) -> Option<&Path> {
    let programs = path.ancestors().take(2).find(|above| PROGRAM_DIRS.iter().any(|name| above.ends_with(name)))?;
    programs.parent()
}

fn is_whole_installation(top: &Path) -> bool {
    let is_project = top.join(".git").exists();
    !is_project && (top.starts_with("/opt") || INSTALLATION_MARKS.iter().any(|mark| top.join(mark).exists()))
}
