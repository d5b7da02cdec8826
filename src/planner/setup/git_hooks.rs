//! Shows the git hooks that lie outside the workspace. Git takes a hook that it cannot see for none, and goes on.

use std::path::{Path, PathBuf};

use super::super::{Environment, git_configuration};
use super::finder::{Finder, is_program};
use crate::git::{self, Kind};
use crate::policy::{Places, UnshownProgram};

/// The hooks that git runs for a command in a work tree.
const HOOKS: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg \
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push reference-transaction pre-auto-gc post-rewrite \
    sendemail-validate post-index-change";

/// `top` is the work tree that the workspace is in, or the workspace.
pub fn find(finder: &mut Finder<'_>, places: &Places, top: &Path) {
    let mut configuration = git_configuration(&Environment::of(places), &places.home);
    configuration.push("/etc/gitconfig".into());
    let mut directories: Vec<PathBuf> = Vec::new();
    for route in git::routes(&[top.join(".git")], &configuration, top, &places.home) {
        match route.kind {
            Kind::Hooks | Kind::HooksElsewhere => directories.push(route.path),
            Kind::Template => directories.push(route.path.join("hooks")),
            _ => {}
        }
    }
    for directory in directories {
        for entry in std::fs::read_dir(&directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if HOOKS.split_whitespace().any(|name| entry.file_name() == name) && is_program(&path) {
                show(finder, &directory, path);
            }
        }
    }
}

fn show(finder: &mut Finder<'_>, directory: &Path, hook: PathBuf) {
    let shown = finder.follow(directory).and_then(|real| {
        // Where the directory is refused, the hook alone may not be.
        let _ = finder.show_directory(&real);
        finder.show_guard(&real.join(hook.file_name().unwrap_or_default()))
    });
    match shown {
        Ok(real) => drop(finder.show_named_in(&real)),
        Err(cause) => finder.setup.unshown_hooks.push(UnshownProgram { path: hook, cause }),
    }
}
