//! The settings files that the agent CLI sees: managed ones of our making, and stand-ins for the project's.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};

use super::super::super::{Error, Session};
use super::super::conversations::MEMORY;
use super::super::hooks::Hooks;
use super::{Cli, Setting, features, legend};
use crate::claude::layers::{FETCHED_SETTINGS, Layered, Project, Settings, Standing};
use crate::claude::{available_models, blocks, checkout, managed};
use crate::paths::resolve;
use crate::planner::AGENT_STATE;
use crate::policy;
use crate::sandbox::stub;
use crate::sandbox::{Access, Guard, GuardKind, Plan, Source, link_for};

const MANAGED_DIR: &str = "/etc/claude-code";
const MANAGED_FILE: &str = "managed-settings.json";
/// The number that [`link_for`] gives the managed settings. The stand-ins follow. No plan has this many of its own.
const FIRST_NUMBER: usize = 1 << 20;

/// Where the supervisor writes the managed settings. The CLI has them read-only, in their usual place.
pub fn managed_source() -> PathBuf {
    link_for(FIRST_NUMBER)
}

pub struct SettingsFiles {
    /// The variables that nothing may change.
    pinned: Vec<(String, String)>,
    in_terminal: bool,
    announces_skill_commands: bool,
    memory: Option<String>,
    is_console_login: bool,
    /// No relay sees the requests, so the CLI must keep to the policy's models. These are the ones that it was last given.
    is_subscription: bool,
    models: RefCell<Option<Vec<String>>>,
    /// Each directory of a project's settings, with what it led to at launch.
    directories: Vec<(PathBuf, PathBuf)>,
}

impl SettingsFiles {
    pub fn add(plan: &mut Plan, session: &Session, setting: &Setting<'_>, pinned: Vec<(String, String)>) -> Self {
        let place = session.places().home.join(AGENT_STATE).join(MEMORY);
        let memory = setting.layered.policy.setup.conversations.as_ref().map(|_| place.display().to_string());
        let mut files = Self {
            pinned,
            memory,
            is_console_login: setting.model.is_console_login,
            in_terminal: setting.in_terminal,
            announces_skill_commands: features::announces_skill_commands(setting.executable, session.places()),
            is_subscription: setting.model.subscription().is_some(),
            models: RefCell::default(),
            directories: Vec::new(),
        };
        add_managed(plan, files.managed(setting.layered, setting.hooks));
        files.cover_projects(plan, session, setting.layered);
        files
    }

    fn models_of(&self, layered: &Layered) -> Option<Vec<String>> {
        available_models::of(layered).filter(|_| self.is_subscription)
    }

    fn managed(&self, layered: &Layered, hooks: &Hooks) -> String {
        self.models.replace(self.models_of(layered));
        let published = hooks.published();
        let runs_hooks = layered.policy.permissions.settings_hooks.value;
        let users = layered.settings.iter().find(|settings| settings.standing == Standing::User);
        let days = |settings: &Settings| settings.value[managed::RETENTION].as_u64();
        let fetched = layered.settings.iter().find(|it| it.standing.is_organisations(&it.name));
        let organisations = fetched.map(|settings| managed::of_organisation(&settings.value));
        let needs = managed::Needs {
            blocks: blocks::in_force(layered),
            is_console_login: self.is_console_login,
            machine: organisations.iter().chain(layered.managed().map(|settings| &settings.value)).collect(),
            announces_skill_commands: self.announces_skill_commands,
            naming_helpers: layered
                .obeyed()
                .filter(|it| runs_hooks && it.standing != Standing::Machine)
                .map(|it| &it.value)
                .collect(),
            hooks: published.iter().map(|(number, hook)| (*number, &**hook)).collect(),
            version: hooks.version(),
            pinned: &self.pinned,
            server_command: &stub::path(stub::SERVER),
            in_terminal: self.in_terminal,
            retention: users.and_then(days).and(layered.settings.iter().filter_map(days).max()),
            memory: self.memory.clone(),
            models: self.models_of(layered),
            legend: legend::of(&layered.policy).filter(|_| self.in_terminal),
        };
        managed::generate(&needs).to_string()
    }

    /// A file that is not there yet is covered when it appears.
    fn cover_projects(&mut self, plan: &mut Plan, session: &Session, layered: &Layered) {
        let project = Project::of(session.places());
        let sources = &layered.policy.permissions.setting_sources.value;
        let locations = project.locations();
        let loaded =
            locations.iter().filter(|it| it.is_settings() && it.kind().is_some_and(|kind| sources.contains(&kind)));
        for (location, number) in loaded.zip(FIRST_NUMBER + 1..) {
            let named = location.path();
            let (Some(directory), Some(name)) = (named.parent(), named.file_name()) else { continue };
            let path = resolve(directory).join(name);
            let real = resolve(&named);
            let is_hidden = |guard: &Guard| guard.kind == GuardKind::Hidden && real.starts_with(&guard.path);
            let is_in_sight = project.directories.iter().any(|top| real.starts_with(top));
            let may_quote = is_in_sight && !plan.inherited_guards.iter().any(is_hidden);
            let text = checkout::stand_in(layered, &named.display().to_string(), may_quote);
            plan.mount(link_for(number), Source::Text(text));
            plan.inherited_guards.retain(|guard| guard.path != path);
            plan.guards.push(Guard { path, kind: GuardKind::Replaced { number, writable: false } });
            self.directories.push((directory.to_owned(), resolve(directory)));
        }
    }
}

fn add_managed(plan: &mut Plan, text: String) {
    let directory = Path::new(MANAGED_DIR);
    let source = managed_source();
    if !directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        plan.mount("/etc", Source::Mirror { without: directory.file_name().map(Into::into) });
        plan.mount(directory, Source::Memory { mode: 0o755 });
    }
    plan.mount(&source, Source::Memory { mode: 0o755 });
    plan.mount(source.join(MANAGED_FILE), Source::Seed(text));
    for name in ["CLAUDE.md", ".claude"].into_iter().filter(|name| directory.join(name).exists()) {
        plan.mount(source.join(name), Source::Host(resolve(&directory.join(name)), Access::Read));
    }
    plan.inherited_guards.retain(|guard| !guard.path.starts_with(directory));
    let kind = GuardKind::Replaced { number: FIRST_NUMBER, writable: false };
    plan.guards.push(Guard { path: directory.to_owned(), kind });
}

impl Cli {
    pub fn is_in_terminal(&self) -> bool {
        self.settings.in_terminal
    }

    /// Replaces the managed settings, which the CLI notices about a second later.
    pub fn publish(&self, layered: &Layered, hooks: &Hooks) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut draft = File::from(rustix::fs::openat(&self.managed, "draft", flags, Mode::RUSR | Mode::WUSR)?);
        draft.write_all(self.settings.managed(layered, hooks).as_bytes())?;
        Ok(rustix::fs::renameat(&self.managed, "draft", &self.managed, MANAGED_FILE)?)
    }

    /// The CLI keeps a copy of any managed settings that it has fetched, and obeys those in place of ours.
    pub fn check_gate_is_in_force(&self, session: &Session) -> Result<(), Error> {
        let fetched = rustix::fs::statat(&self.state, FETCHED_SETTINGS, AtFlags::SYMLINK_NOFOLLOW);
        if fetched.is_ok_and(|found| found.st_size > "{}".len() as i64) {
            let error = || Error::Ungated("it has fetched managed settings of its own".into());
            let _ = rustix::fs::unlinkat(&self.state, FETCHED_SETTINGS, AtFlags::empty());
            session.failure.set(error());
            return Err(error());
        }
        Ok(())
    }

    /// Whether the CLI holds the session to other models than `layered` permits.
    pub fn has_other_models(&self, layered: &Layered) -> bool {
        *self.settings.models.borrow() != self.settings.models_of(layered)
    }

    /// A stand-in covers a name in a directory. A link that a job puts in that directory's place would go round it.
    pub fn check_settings(&self, session: &Session) -> Result<(), Error> {
        self.check_gate_is_in_force(session)?;
        for (directory, at_launch) in &self.settings.directories {
            if self.sandbox.resolve(directory).is_ok_and(|real| real != *at_launch && real != *directory) {
                let error = || {
                    policy::Error::new(
                        directory.display(),
                        "it has become a link, whose settings Claude Code would obey",
                    )
                    .remedy("remove it, or start a new session")
                };
                session.failure.set(error().into());
                return Err(error().into());
            }
        }
        Ok(())
    }
}
