//! The user's own instructions, skills and agents, in a sandbox's `~/.claude`.

use std::path::{Path, PathBuf};

use super::super::Session;
use super::imports;
use crate::claude::layers::{Layered, Standing};
use crate::claude::managed::HELPERS;
use crate::paths::{normalize, resolve};
use crate::planner::setup::{Finder, INSTRUCTIONS, is_code, spelled_paths};
use crate::planner::{AGENT_STATE, USERS_OWN};
use crate::policy::{Note, NoteKind, Origin, Places, SettingSource};
use crate::rule::agent_paths::as_agent_reads;
use crate::sandbox::{Access, Mount, Plan, Source};

const MOST_DIRECTORIES: usize = 500;

/// Shows what the user's own files lead to: their imports, the targets of their links, and the status line's script.
pub fn find(layered: &mut Layered, places: &Places, in_terminal: bool) {
    if !layered.policy.permissions.setting_sources.value.contains(&SettingSource::User) {
        return;
    }
    let mut finder = Finder::new(&layered.policy, places, "your instructions and skills");
    let mut wanted: Vec<_> = imports::of_user(&finder, places).into_values().collect();
    let mut directories = USERS_OWN.map(|name| resolve(&places.claude_dir().join(name))).to_vec();
    for _ in 0..MOST_DIRECTORIES {
        let Some(directory) = directories.pop() else { break };
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_symlink() => wanted.extend(Some(entry.path()).filter(|path| path.exists())),
                Ok(kind) if kind.is_dir() && entry.file_name() != "node_modules" => directories.insert(0, entry.path()),
                _ => {}
            }
        }
    }
    for settings in layered.settings.iter().filter(|it| matches!(it.standing, Standing::User | Standing::Machine)) {
        let tips = settings.value["spinnerTipsOverride"]["tipsFile"].as_str().filter(|_| in_terminal);
        wanted.extend(tips.map(|path| as_agent_reads(path, &places.cwd, &places.home)));
    }
    for path in wanted {
        let shown = finder
            .follow(&path)
            .and_then(|real| if real.is_dir() { finder.show_directory(&real) } else { finder.show(&real) });
        if let Err(cause) = shown {
            let origin = Origin { file: path.display().to_string().into(), line: None };
            layered.notes.push(Note { kind: NoteKind::Dropped, origin, message: cause });
        }
    }
    let runs_helpers = in_terminal && layered.policy.permissions.settings_hooks.value;
    for settings in
        layered.settings.iter().filter(|it| runs_helpers && matches!(it.standing, Standing::User | Standing::Machine))
    {
        for line in HELPERS.iter().filter_map(|key| settings.value[key]["command"].as_str()) {
            for script in spelled_paths(line, places).read.iter().filter(|path| is_code(path)) {
                if let Err(cause) = finder.show_program(script) {
                    let origin = Origin { file: settings.name.as_str().into(), line: None };
                    layered.notes.push(Note { kind: NoteKind::Dropped, origin, message: cause });
                }
            }
        }
    }
    layered.policy.setup = finder.setup;
}

/// What the project's instructions, skills and agents lead to outside it, and a session therefore lacks.
pub fn left_out_of_project(layered: &Layered, places: &Places) -> Vec<String> {
    let mut lines = Vec::new();
    if !layered.policy.permissions.setting_sources.value.contains(&SettingSource::Project) {
        return lines;
    }
    let mut finder = Finder::new(&layered.policy, places, "");
    for directory in USERS_OWN.map(|name| places.cwd.join(AGENT_STATE).join(name)) {
        let entries = std::fs::read_dir(&directory).into_iter().flatten().flatten().map(|entry| entry.path());
        lines.extend(finder.follow(&directory).err());
        lines.extend(entries.filter(|_| !directory.is_symlink()).filter_map(|path| finder.follow(&path).err()));
    }
    for directory in places.cwd.ancestors() {
        let names = if directory == places.home { &INSTRUCTIONS[..2] } else { &INSTRUCTIONS[..] };
        let rules = if directory == places.home { Vec::new() } else { imports::rules_in(&directory.join(AGENT_STATE)) };
        for file in names.iter().map(|name| directory.join(name)).chain(rules) {
            for target in
                imports::of_file(&file, places).filter(|target| target.is_file() && !target.starts_with(&places.cwd))
            {
                lines.push(format!(
                    "{}: its import of {}, since a job could import any file from outside the project too. Import it in your own CLAUDE.md",
                    file.display(),
                    target.display()
                ));
            }
        }
    }
    lines
}

/// The `plansDirectory` of settings. It is a grant, and counts only inside the workspace and through no link.
pub fn plans_directory(layered: &Layered, places: &Places) -> Option<PathBuf> {
    let named = layered.obeyed().rev().find_map(|settings| settings.value["plansDirectory"].as_str())?;
    let path = normalize(&places.cwd.join(named));
    let is_inside = path.starts_with(&places.cwd) && path != places.cwd && resolve(&path) == path;
    (is_inside && !layered.policy.locked).then_some(path)
}

/// Shows what the `user` setting source brings, read-only.
pub fn show(plan: &mut Plan, session: &Session) {
    let places = session.places();
    let policy = session.policies.first.without_untrusted();
    if !policy.permissions.setting_sources.value.contains(&SettingSource::User) {
        return;
    }
    let mut finder = Finder::new(&policy, places, "");
    let is_denied = |path: &Path| policy.filesystem.deny_read.iter().any(|pattern| pattern.value.matches(path));
    for name in USERS_OWN {
        let target = places.home.join(AGENT_STATE).join(name);
        let source = places.claude_dir().join(name);
        let Ok(real) = finder.follow(&source) else { continue };
        let is_granted = plan.mounts.iter().any(|mount| mount.target == target);
        if real.exists() && !is_granted && !is_denied(&source) && !is_denied(&real) {
            // The workspace or a grant may lie inside it, and must stay on top.
            let place = plan.mounts.iter().position(|mount| mount.target.starts_with(&target));
            let mount = Mount { target, source: Source::Host(real, Access::Read) };
            plan.mounts.insert(place.unwrap_or(plan.mounts.len()), mount);
        }
    }
    // Where the user's directory is elsewhere, what lies beside their instructions must lie beside them here too.
    let state = places.home.join(AGENT_STATE);
    for (inside, outside) in imports::of_user(&finder, places) {
        let real = resolve(&outside);
        let has_it = |mount: &Mount| {
            mount.target.starts_with(&state)
                && inside.starts_with(&mount.target)
                && matches!(mount.source, Source::Host(..))
        };
        if inside.starts_with(&state) && !plan.mounts.iter().any(has_it) && session.policies.first.setup.shows(&real) {
            plan.mount(inside, Source::Host(real, Access::Read));
        }
    }
}
