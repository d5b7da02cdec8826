//! The agent CLI's own sandbox, variables and arguments.
//!
//! It sees the files of the command sandbox, and its own state beside them. It can run nothing but itself and a stub.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Value, json};

use super::super::enclosure::{Enclosure, kept_directory};
use super::super::network::{self, Tenant};
use super::super::{Error, Session};
use super::options::{Wishes, read_named};
use super::{model, servers, stub};
use crate::claude::layers::Layered;
use crate::claude::managed::{self, CommandHook};
use crate::engine::hidden_tools;
use crate::paths::resolve;
use crate::planner::{AGENT_STATE, Environment, copies_dir};
use crate::policy::{Mode, Policy, SettingSource, Source as PolicyFile, word};
use crate::proxy::model::Kind;
use crate::sandbox::{Access, Grant, OWN_DIR, Plan, Program, Sandbox, Source};

/// Where both sandboxes have the CLI. Its shell functions run it as `rg`, `find` and `grep`.
pub const EXECUTABLE: &str = "/.corral/claude";
const MANAGED_DIR: &str = "/etc/claude-code";

/// The parts of the CLI's state that commands write.
const SHARED_STATE: [&str; 2] = ["shell-snapshots", "session-env"];
/// What the `user` setting source brings from the real home.
const USERS_OWN: [&str; 6] = ["CLAUDE.md", "rules", "skills", "agents", "commands", "output-styles"];
const LOADERS: [&str; 4] = [
    "/lib64/ld-linux-x86-64.so.2",
    "/lib/ld-linux-aarch64.so.1",
    "/lib/ld-musl-x86_64.so.1",
    "/lib/ld-musl-aarch64.so.1",
];

/// The caller's variables that tune the CLI and widen nothing.
const TUNING: &str = "CLAUDE_CODE_ENTRYPOINT CLAUDE_AGENT_SDK_* CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING \
    CLAUDE_CODE_QUESTION_PREVIEW_FORMAT CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS CLAUDE_CODE_MAX_* CLAUDE_CODE_DISABLE_* \
    CLAUDE_CODE_EFFORT_LEVEL CLAUDE_CODE_SUBAGENT_MODEL CLAUDE_CODE_PROJECT_DIR_NAME ANTHROPIC_MODEL ANTHROPIC_BETAS \
    ANTHROPIC_DEFAULT_*_MODEL ANTHROPIC_SMALL_FAST_MODEL API_TIMEOUT_MS BASH_DEFAULT_TIMEOUT_MS BASH_MAX_TIMEOUT_MS \
    BASH_MAX_OUTPUT_LENGTH MAX_THINKING_TOKENS MAX_MCP_OUTPUT_TOKENS MAX_STRUCTURED_OUTPUT_RETRIES MCP_TIMEOUT \
    MCP_TOOL_TIMEOUT ENABLE_TOOL_SEARCH DISABLE_PROMPT_CACHING* DISABLE_AUTO_COMPACT COLORTERM TERM_PROGRAM* NO_COLOR";
/// Variables that would load code into the CLI or its shell, or move its managed settings. They are held empty.
const BLANKED: &str = "LD_PRELOAD LD_AUDIT BUN_OPTIONS BUN_BE_BUN BUN_INSPECT NODE_OPTIONS CLAUDE_CODE_SHELL_PREFIX \
    CLAUDE_CODE_MANAGED_SETTINGS_PATH CLAUDE_CODE_REMOTE_SETTINGS_PATH CLAUDE_CODE_SUBPROCESS_ENV_SCRUB CLAUDE_ENV_FILE";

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
    let state = session.places().home.join(AGENT_STATE);
    SHARED_STATE.iter().for_each(|name| plan.mount(state.join(name), Source::Memory { mode: 0o700 }));
    users_own(session).for_each(|(target, source)| plan.mount(target, source));
}

fn users_own(session: &Session) -> impl Iterator<Item = (PathBuf, Source)> {
    let (state, policy) = (session.places().home.join(AGENT_STATE), session.policy());
    let names =
        if policy.permissions.setting_sources.value.contains(&SettingSource::User) { &USERS_OWN[..] } else { &[] };
    let is_denied = move |path: &Path| policy.filesystem.deny_read.iter().any(|pattern| pattern.value.matches(path));
    let found = names.iter().map(move |name| (state.join(name), resolve(&state.join(name))));
    found
        .filter(move |(target, real)| real.exists() && !is_denied(target) && !is_denied(real))
        .map(|(target, real)| (target, Source::Host(real, Access::Read)))
}

/// What the CLI's sandbox depends on.
pub struct Setting<'a> {
    pub executable: &'a Path,
    pub wishes: &'a Wishes,
    pub layered: &'a Layered,
    pub credential: Kind,
    pub in_terminal: bool,
}

pub struct Cli {
    pub sandbox: Rc<Sandbox>,
    pub program: Program,
    /// The hooks of settings files, by the numbers that the CLI knows them by.
    pub hooks: Vec<CommandHook>,
    _network: crate::proxy::Traffic,
}

impl Cli {
    /// Also returns the socket on which stubs arrive.
    pub fn build(session: &Rc<Session>, commands: &Enclosure, setting: &Setting<'_>) -> Result<(Self, OwnedFd), Error> {
        let pinned = pinned_variables(session, setting);
        let hooks = setting.layered.hooks.iter().map(|hook| CommandHook {
            event: hook.event.clone(),
            matcher: hook.matcher.clone(),
            handler: hook.handler.clone(),
        });
        let needs = managed::Needs {
            machine: &setting.layered.managed,
            hooks: hooks.collect(),
            pinned: &pinned,
            server_command: &stub::path(stub::SERVER),
            in_terminal: setting.in_terminal,
        };
        let (settings, hooks) = managed::generate(needs);

        let mut plan = base_plan(&commands.plan, setting.executable)?;
        add_state(&mut plan, session, setting)?;
        add_managed_settings(&mut plan, &settings);
        let argv = arguments(&mut plan, session, setting)?;
        let sandbox = session.begin_sandbox(plan, Some(&commands.sandbox), &[])?;
        let network = network::attach(session, &sandbox, Tenant::Agent)?;
        let mut listeners = session.finish_sandbox(&sandbox)?;

        let mut env = session.launch.request.env.matching(TUNING.split_whitespace());
        env.extend(commands.env.clone());
        env.put_first_in_path(stub::DIRECTORY.as_ref());
        pinned
            .into_iter()
            .for_each(|(name, value)| if value.is_empty() { env.remove(&name) } else { env.set(name, value) });
        let program = Program { env: env.into(), ..commands.program(argv.into_iter().map(Into::into).collect()) };
        let stubs = listeners.pop().ok_or_else(|| Error::Ungated("its stubs have no socket".into()))?;
        Ok((Self { _network: network, sandbox, program, hooks }, stubs))
    }
}

fn pinned_variables(session: &Session, setting: &Setting<'_>) -> Vec<(String, String)> {
    // The terminal UI would ask whether a key may be used.
    let credential =
        if setting.in_terminal && setting.credential == Kind::Key { Kind::Bearer } else { setting.credential };
    let own = [
        ("ANTHROPIC_BASE_URL", format!("http://{}", model::ADDRESS)),
        (credential.variable(), "held-by-corral".into()),
        ("CLAUDE_CONFIG_DIR", session.places().home.join(AGENT_STATE).display().to_string()),
        ("XDG_RUNTIME_DIR", format!("{OWN_DIR}/run")),
        // It logs there what MCP servers write to standard error.
        ("XDG_CACHE_HOME", session.places().home.join(AGENT_STATE).join("cache").display().to_string()),
        ("CLAUDE_CODE_SHELL", stub::path("bash")),
        ("SHELL", stub::path("bash")),
        ("CLAUDE_CODE_SIMPLE", "0".into()),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
        ("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1".into()),
        // Every command must reach the stub, whole, and only after its decision.
        ("CLAUDE_CODE_DISABLE_IN_PROCESS_SHELL_READS", "1".into()),
        ("CLAUDE_CODE_DISABLE_SHELL_HEAD_START", "1".into()),
        // It would start further sessions, which end with this one.
        ("CLAUDE_CODE_DISABLE_AGENT_VIEW", "1".into()),
        ("CLAUDE_CODE_SDK_READS_SESSION_STATE", "1".into()),
    ];
    let own = own.into_iter().chain(BLANKED.split_whitespace().map(|name| (name, String::new())));
    own.map(|(name, value)| (name.to_owned(), value)).chain(crate::proxy::proxy_variables()).collect()
}

fn base_plan(commands: &Plan, executable: &Path) -> Result<Plan, Error> {
    let mut plan = Plan { inherited_guards: commands.guards.clone(), ..Plan::default() };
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
        plan.mount(tree, if **tree == copies_dir() { Source::Borrowed(Access::Read) } else { Source::NoExec });
    }
    plan.mounts.extend(
        commands
            .mounts
            .iter()
            .filter(|mount| mount.target.starts_with(OWN_DIR) && matches!(mount.source, Source::Symlink(_)))
            .cloned(),
    );
    plan.mount("/proc", Source::Proc);
    plan.mount("/dev/pts", Source::Terminals);
    plan.mount(format!("{OWN_DIR}/run"), Source::Memory { mode: 0o700 });
    plan.grant(format!("{OWN_DIR}/run"), Access::Write, false);
    plan.mount(stub::SOCKET, Source::Listener);
    plan.grant(stub::SOCKET, Access::Socket, false);
    show(&mut plan, executable);

    let ours = std::env::current_exe().map_err(Error::system("find Corral's own program"))?;
    let shell = resolve("/bin".as_ref()).join("sh");
    for place in stub::STUB_NAMES.iter().map(|name| PathBuf::from(stub::path(name))).chain([shell.clone()]) {
        plan.mount(place, Source::Host(ours.clone(), Access::Read));
    }
    for runnable in LOADERS.iter().map(|loader| resolve(loader.as_ref())).chain([shell]) {
        plan.grant(runnable, Access::Read, true);
    }
    Ok(plan)
}

/// The CLI's `~/.claude`, which no command sees.
fn add_state(plan: &mut Plan, session: &Session, setting: &Setting<'_>) -> Result<(), Error> {
    let state = session.places().home.join(AGENT_STATE);
    let kept = kept_directory(session, "agent")?;
    plan.mount(&state, kept.map_or(Source::Memory { mode: 0o700 }, |path| Source::Host(path, Access::Write)));
    // It lists the running CLIs by process id, and each sandbox numbers its processes anew.
    plan.mount(state.join("sessions"), Source::Memory { mode: 0o700 });
    plan.mount(&state, Source::NoExec);
    SHARED_STATE.iter().for_each(|name| plan.mount(state.join(name), Source::Borrowed(Access::Write)));
    users_own(session).for_each(|(target, source)| plan.mount(target, source));
    // The sandbox is why the folder needs no trust, and a login is of no use inside it.
    let first_start = json!({"hasCompletedOnboarding": true, "projects": {session.places().cwd.to_string_lossy(): {"hasTrustDialogAccepted": true}}});
    plan.mount(state.join(".claude.json"), Source::Seed(first_start.to_string()));
    if session.policy().permissions.setting_sources.value.contains(&SettingSource::User)
        && let Some(file) = PolicyFile::found(&state.join("settings.json"))?
        && let Ok(settings) = crate::json::parse_json(file.text.as_bytes())
    {
        plan.mount(state.join("settings.json"), Source::Text(managed::without_policy_keys(settings).to_string()));
    }

    // To resume from a session store, an SDK unpacks the transcript into a directory of its own.
    let unpacked = session
        .launch
        .request
        .env
        .get("CLAUDE_CONFIG_DIR")
        .map(|directory| resolve(&Path::new(directory).join("projects")));
    let is_the_sdks =
        |projects: &PathBuf| projects.iter().any(|name| name.as_encoded_bytes().starts_with(b"claude-resume-"));
    let projects =
        unpacked.filter(is_the_sdks).filter(|_| setting.wishes.invocation.passed_value("--session-mirror").is_some());
    for project in projects
        .iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
    {
        plan.mount(state.join("projects").join(project.file_name()), Source::Host(project.path(), Access::Write));
    }
    Ok(())
}

fn add_managed_settings(plan: &mut Plan, settings: &Value) {
    let directory = Path::new(MANAGED_DIR);
    if !directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        plan.mount("/etc", Source::Mirror { without: directory.file_name().map(Into::into) });
    }
    plan.mount(directory, Source::Memory { mode: 0o755 });
    plan.mount(directory.join("managed-settings.json"), Source::Text(settings.to_string()));
    for kept in ["CLAUDE.md", ".claude"].map(|name| directory.join(name)).into_iter().filter(|path| path.exists()) {
        plan.mount(&kept, Source::Host(resolve(&kept), Access::Read));
    }
}

/// The CLI's own mode, for one of ours. The gate does the rest.
pub fn mode_for_cli(mode: Mode, in_terminal: bool) -> Mode {
    if mode == Mode::Plan || (in_terminal && mode == Mode::AcceptEdits) { mode } else { Mode::Default }
}

/// What is long or secret goes into a file that only the CLI's sandbox has.
fn arguments(plan: &mut Plan, session: &Session, setting: &Setting<'_>) -> Result<Vec<String>, Error> {
    let (Wishes { invocation, .. }, policy): (_, &Policy) = (setting.wishes, &session.policy());
    let (permissions, limits) = (&policy.permissions, &policy.limits);
    let mut argv = vec![EXECUTABLE.to_owned(), "--strict-mcp-config".into()];
    let mut in_file = |flag: &str, text: String| {
        let path = format!("{OWN_DIR}/{}", flag.trim_start_matches('-'));
        plan.mount(&path, Source::Text(text));
        format!("{flag}={path}")
    };
    argv.push(in_file("--settings", setting.wishes.settings.to_string()));
    let mut listed = setting.wishes.sdk_servers();
    listed.extend(servers::stand_ins(policy).filter(|(name, _)| !setting.wishes.subagent_servers.contains(name)));
    argv.push(in_file("--mcp-config", json!({"mcpServers": listed}).to_string()));
    for (flag, path) in &invocation.prompt_files {
        argv.push(in_file(flag, read_named(path, session.places())?.text));
    }
    argv.extend(setting.wishes.agents.as_ref().map(|agents| format!("--agents={agents}")));
    argv.extend(invocation.passed.iter().cloned());
    argv.push(format!("--permission-mode={}", word(&mode_for_cli(permissions.mode.value, setting.in_terminal))));
    argv.push(format!(
        "--setting-sources={}",
        permissions.setting_sources.value.iter().map(word).collect::<Vec<_>>().join(",")
    ));
    argv.extend(permissions.tools.as_ref().map(|tools| format!("--tools={}", tools.value.join(","))));
    argv.extend(hidden_tools(policy).into_iter().map(|tool| format!("--disallowedTools={tool}")));
    argv.extend(
        permissions
            .additional_directories
            .iter()
            .filter(|path| path.value.is_dir())
            .map(|path| format!("--add-dir={}", path.value.display())),
    );
    if setting.in_terminal {
        argv.extend(invocation.verbose.then(|| "--verbose".into()));
        argv.extend(invocation.prompt.iter().flat_map(|prompt| ["--".into(), prompt.clone()]));
    } else {
        argv.extend(limits.max_turns.as_ref().map(|turns| format!("--max-turns={}", turns.value)));
        argv.extend(limits.max_budget_usd.as_ref().map(|budget| format!("--max-budget-usd={}", budget.value)));
        argv.extend(
            [
                "--input-format=stream-json",
                "--output-format=stream-json",
                "--verbose",
                "--permission-prompt-tool=stdio",
            ]
            .map(String::from),
        );
    }
    Ok(argv)
}
