//! The agent CLI's own sandbox.
//!
//! It sees the files of the command sandbox, and its own state beside them. It can run nothing but itself and a stub.

mod arguments;
mod features;
mod legend;
mod settings;
mod state;
mod variables;

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use self::settings::SettingsFiles;
pub use self::state::{AGENTS_DIRECTORY, check_workspace};
use super::super::enclosure::Enclosure;
use super::super::network::{self, Egress, SandboxRole, TrustFiles};
use super::super::{Error, Session};
use super::hooks::Hooks;
use super::ide::Ide;
use super::model::Model;
use super::options::ClientOptions;
use super::preferences::Preferences;
use super::{copied_state, users_files};
use crate::channel::exactly;
use crate::claude::layers::Layered;
use crate::paths::resolve;
use crate::planner::{AGENT_STATE, Environment, SHARED_STATE};
use crate::policy::Mode;
use crate::sandbox::{Access, Grant, OWN_DIR, Plan, Program, Sandbox, Source, programs, stub};

/// Where both sandboxes have the CLI. Its shell functions run it as `rg`, `find` and `grep`.
pub const EXECUTABLE: &str = "/.corral/claude";
const LOADERS: [&str; 4] = [
    "/lib64/ld-linux-x86-64.so.2",
    "/lib/ld-linux-aarch64.so.1",
    "/lib/ld-musl-x86_64.so.1",
    "/lib/ld-musl-aarch64.so.1",
];

/// The real CLI, free of symlinks: the one that `CORRAL_CLAUDE` names, or the first on `PATH`.
pub fn find(env: &Environment) -> Result<PathBuf, Error> {
    let check = |path: &Path| {
        let mut magic = [0; 4];
        File::open(path)
            .and_then(|mut file| file.read_exact(&mut magic))
            .map_err(|error| format!("{}: {error}", path.display()))?;
        let real = path.canonicalize().map_err(|error| error.to_string())?;
        let is_ours = real.file_name().is_some_and(|name| name == "corral-claude");
        if magic == *b"\x7fELF" && !is_ours {
            Ok(real)
        } else {
            Err(format!("{} is a script or a wrapper, not the program itself", path.display()))
        }
    };
    if let Some(named) = env.get("CORRAL_CLAUDE") {
        return check(named.as_ref()).map_err(Error::NoCli);
    }
    let on_path =
        std::env::split_paths(env.get("PATH").unwrap_or_default()).filter(|directory| directory.is_absolute());
    let usual = env.get("HOME").map(|home| Path::new(home).join(".local/bin"));
    let found = on_path
        .chain(usual)
        .map(|directory| directory.join("claude"))
        .filter(|path| path.exists())
        .map(|path| check(&path));
    found.reduce(Result::or).unwrap_or_else(|| Err("there is none on PATH".into())).map_err(Error::NoCli)
}

pub fn show(plan: &mut Plan, executable: &Path) {
    plan.mount(EXECUTABLE, Source::Host(executable.to_owned(), Access::Read));
}

/// Adds to the command sandbox what it shares with the CLI.
pub fn prepare_commands(plan: &mut Plan, session: &Session, executable: &Path) {
    show(plan, executable);
    let home = &session.places().home;
    for name in SHARED_STATE {
        plan.mount(home.join(AGENT_STATE).join(name), Source::Memory { mode: 0o700 });
    }
    users_files::show(plan, session);
    copied_state::prepare(plan, home);
}

/// What the CLI's sandbox depends on.
pub struct Setting<'a> {
    pub executable: &'a Path,
    pub client_options: &'a ClientOptions,
    pub layered: &'a Layered,
    pub hooks: &'a Hooks,
    /// The directories of the installed plugins.
    pub plugins: &'a [PathBuf],
    pub model: &'a Model,
    pub telemetry: &'a Environment,
    pub ide: Option<&'a Ide>,
    pub in_terminal: bool,
    /// It waits for further prompts from the daemon.
    pub keep_open: bool,
}

pub struct Cli {
    pub sandbox: Rc<Sandbox>,
    pub program: Program,
    pub egress: Rc<Egress>,
    /// Handles on its `~/.claude` and its `/tmp`.
    pub state: OwnedFd,
    pub scratch: OwnedFd,
    pub preferences: Option<Preferences>,
    settings: SettingsFiles,
    /// A handle on the directory of its managed settings.
    managed: OwnedFd,
    _network: crate::proxy::Traffic,
    _trust_files: TrustFiles,
    _files: tokio::task::JoinSet<()>,
}

impl Cli {
    /// Also returns the socket on which stubs arrive.
    pub fn build(session: &Rc<Session>, commands: &Enclosure, setting: &Setting<'_>) -> Result<(Self, OwnedFd), Error> {
        let (env, pinned) = variables::for_cli(session, commands, setting);
        let mut plan = base_plan(&commands.plan, setting.executable)?;
        let preferences = state::add(&mut plan, &commands.plan, session, setting)?;
        let settings = SettingsFiles::add(&mut plan, session, setting, pinned);
        let argv = arguments::for_cli(&mut plan, session, setting)?;
        if let Some(subscription) = setting.model.subscription() {
            subscription.add_to(&mut plan);
        }
        plan.handles = vec![session.places().home.join(AGENT_STATE), "/tmp".into(), settings::managed_source()];
        TrustFiles::plan(&mut plan);

        let sandbox = session.sandboxes.begin(plan, Some(&commands.sandbox), &[])?;
        let (network, egress) = network::attach(session, &sandbox, SandboxRole::Agent)?;
        let [stubs, state, scratch, managed, trust] =
            exactly(session.sandboxes.finish(&sandbox)?).map_err(Error::system("connect the agent's sandbox"))?;
        let program = Program { env: env.into(), ..commands.program(argv.into_iter().map(Into::into).collect()) };
        let files = commands.serve_files(session, &sandbox);
        session.grants.mounts.add_clis_sandbox(&sandbox);
        let trust_files = TrustFiles::create(session, &SandboxRole::Agent, &trust)?;
        Ok((
            Self {
                _network: network,
                _trust_files: trust_files,
                _files: files,
                egress,
                sandbox,
                program,
                state,
                scratch,
                preferences,
                settings,
                managed,
            },
            stubs,
        ))
    }
}

fn base_plan(commands: &Plan, executable: &Path) -> Result<Plan, Error> {
    let mut plan = Plan {
        inherited_guards: commands.guards.clone(),
        brokered: commands.brokered.clone(),
        around_grafts: commands.around_grafts.clone(),
        ..Plan::default()
    };
    plan.grants.extend(
        commands.grants.iter().map(|grant| Grant { execute: grant.path == Path::new(OWN_DIR), ..grant.clone() }),
    );
    plan.mount("/", Source::Borrowed(Access::Write));
    let writable: Vec<_> =
        commands.grants.iter().filter(|grant| grant.access == Access::Write).map(|grant| &grant.path).collect();
    for tree in writable
        .iter()
        .filter(|tree| !tree.ancestors().skip(1).any(|above| writable.iter().any(|other| *other == above)))
    {
        plan.mount(tree, if tree.starts_with(OWN_DIR) { Source::Borrowed(Access::Read) } else { Source::NoExec });
    }
    plan.mounts.extend(
        commands
            .mounts
            .iter()
            .filter(|mount| mount.target.starts_with(OWN_DIR) && matches!(mount.source, Source::Symlink(_)))
            .cloned(),
    );
    plan.mount("/proc", Source::Proc);
    // Its file tools must not read its variables, where there may be a token.
    plan.grants.retain(|grant| !grant.path.starts_with("/proc"));
    for of_machine in ["/proc/version", "/proc/sys"] {
        plan.grant(of_machine, Access::Read, false);
    }
    plan.mount("/dev/pts", Source::Terminals);
    plan.mount(format!("{OWN_DIR}/run"), Source::Memory { mode: 0o700 });
    plan.grant(format!("{OWN_DIR}/run"), Access::Write, false);
    plan.mount(stub::SOCKET, Source::Listener);
    plan.grant(stub::SOCKET, Access::Socket, false);
    show(&mut plan, executable);

    let ours = programs::path(programs::SANDBOX).map_err(Error::system("find Corral's own program"))?;
    let shell = resolve("/bin".as_ref()).join("sh");
    for place in stub::STUB_NAMES.iter().map(|name| PathBuf::from(stub::path(name))).chain([shell.clone()]) {
        plan.mount(place, Source::Host(ours.clone(), Access::Read));
    }
    for runnable in LOADERS.iter().map(|loader| resolve(loader.as_ref())).chain([shell]) {
        plan.grant(runnable, Access::Read, true);
    }
    Ok(plan)
}

/// The CLI's own mode, for one of ours. The gate does the rest.
pub fn mode_for_cli(mode: Mode, in_terminal: bool) -> Mode {
    if mode == Mode::Plan || (in_terminal && mode == Mode::AcceptEdits) { mode } else { Mode::Default }
}
