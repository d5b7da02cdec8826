//! Shows the git hooks that lie outside the workspace. Git takes a hook that it cannot see for none, and goes on.

use std::path::{Path, PathBuf};

use super::super::Environment;
use super::super::settings::{git_configuration, hooks_path_in_variables};
use super::finder::Finder;
use super::scripts::is_program;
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
    let mut directories = Vec::from_iter(hooks_path_in_variables(places).map(|path| top.join(path)));
    for route in git::routes(&[top.join(".git")], &configuration, top, &places.home) {
        match route.kind {
            _ if route.is_too_large() => finder.setup.large_git_file = Some(route.path),
            Kind::Hooks | Kind::HooksElsewhere => directories.push(route.path),
            Kind::Template => directories.push(route.path.join("hooks")),
            _ => {}
        }
    }
    let usual = [top.join(".husky"), places.cwd.join(".husky")];
    for husky in directories.iter().chain(&usual).filter(|path| path.ends_with(".husky") && path.is_dir()) {
        if !finder.setup.husky.contains(husky) {
            finder.setup.husky.push(husky.clone());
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
    let code = shown.map(|real| finder.show_hook_code("", vec![real]));
    let cause = match code {
        Err(cause) => cause,
        Ok(code) => {
            finder.setup.git_keys.extend(code.words.iter().filter(|word| word.contains('.')).map(str::to_lowercase));
            // It might take the file's absence for "nothing to check".
            let Some(file) = code.spelled.first() else { return };
            format!("it names {}, which the sandbox does not show. Add that to filesystem.allow_read", file.display())
        }
    };
    finder.setup.unshown_hooks.push(UnshownProgram { path: hook, cause });
}
