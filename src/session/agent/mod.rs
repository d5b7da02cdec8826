//! A session that runs Claude Code: the CLI in one sandbox, its commands in another, and the gate between them.

mod calls;
mod classifier;
mod cli;
mod cloud;
mod commands;
mod conversations;
mod copied_state;
mod gate;
mod grants;
mod header_helpers;
mod hooks;
mod ide;
mod imports;
mod key_helper;
mod memory;
mod model;
mod model_relay;
pub(super) mod model_rules;
mod options;
mod plugins;
mod preferences;
mod relay;
mod servers;
mod set_up;
mod spending;
mod stub_variables;
mod subscription;
mod telemetry;
mod ui;
mod users_files;
mod users_shell;

use std::cell::Cell;
use std::io::IsTerminal;
use std::rc::Rc;

use rustix::stdio::{stdin, stdout};

use self::cli::Cli;
pub use self::cli::{AGENTS_DIRECTORY, find as find_cli};
use self::gate::Gate;
use self::hooks::Hooks;
pub use self::memory::Memory;
use self::model::Model;
use self::options::ClientOptions;
pub use self::set_up::{layers_here, left_behind};
use self::subscription::Subscription;
use super::enclosure::{Enclosure, UnfinishedEnclosure};
use super::launch::Launch;
use super::{Error, Session, Summary, orders, program};
use crate::audit::{Event, NoticeKind};
use crate::claude::arguments::{Format, Invocation};
use crate::claude::hooks::refused_servers;
use crate::claude::managed::TESTED_VERSION;
use crate::claude::protocol::OptionChange;
use crate::claude::sdk_options::SdkOptions;
use crate::claude::{blocks, checkout, gateway, layers, providers};
use crate::planner::setup;
use crate::policy::{HomeKind, SettingSource};

/// What the tasks of an agent's session share.
struct Agent {
    session: Rc<Session>,
    /// Where its commands run.
    enclosure: Enclosure,
    cli: Cli,
    gate: Gate,
    hooks: Hooks,
    model: Model,
    ui: ui::Ui,
    /// The CLI has shown that it puts calls to the gate. Until then it cannot reach the model.
    confirmed: Cell<bool>,
}

pub(super) async fn run(mut launch: Launch, arguments: &[String], keep_open: bool) -> Result<Summary, Error> {
    let invocation = Invocation::parse(arguments)?;
    let executable = cli::find(&launch.request.env)?;
    if let Some(flag) = &invocation.inquiry {
        return program::run(launch, vec![cli::EXECUTABLE.into(), flag.into()], |plan| cli::show(plan, &executable))
            .await;
    }
    cli::check_workspace(&launch.request.places)?;
    let in_terminal =
        !invocation.print && invocation.input == Format::Text && stdin().is_terminal() && stdout().is_terminal();
    let mut opening = None;
    if !in_terminal {
        opening = orders::obey_before_start(&mut launch, relay::Opening::read(&invocation)).await?;
        if opening.is_none() {
            return Ok(Summary::of_signal(libc::SIGTERM));
        }
    }
    let mut client_options = ClientOptions::gather(
        invocation,
        opening.as_mut().map(|opening| &mut opening.initialize),
        &launch.request.places,
    )?;
    let mut options = SdkOptions::parse(&client_options.options);
    let mut layered = layers::effective(&launch.sources, &launch.request.places, &options)?;
    client_options.sideloading.iter().try_for_each(|flag| layered.check_sideloading(flag))?;
    let plugins = plugins::find(&layered, &launch.request.places, &client_options)?;
    if plugins::add_to_client(&plugins, &layered, &launch.request.places, &mut client_options)? {
        options = SdkOptions::parse(&client_options.options);
        layered = layers::effective(&launch.sources, &launch.request.places, &options)?;
    }
    let plugins = plugins::show(&plugins, &mut layered, &launch.request.places);
    users_files::find(&mut layered, &launch.request.places, in_terminal);
    if layered.policy.filesystem.home.value == HomeKind::Persistent {
        let places = &launch.request.places;
        layered.policy.setup.conversations = conversations::users_own(&layered.policy, places, &places.cwd, "").ok();
    }
    let mut gateway = gateway::apply(&mut launch.request.env, &layered, &launch.request.places, &options)?;
    let model = Model::choose(&launch, &layered, &mut gateway).await?;
    if model.cloud().is_some() {
        layered.policy.setup.withheld = &providers::SECRETS;
        setup::withhold(&mut layered.policy);
    }
    let telemetry = telemetry::find(&launch.request.env, &mut layered);
    let wants_ide = client_options.invocation.passed.iter().any(|flag| flag == "--ide");
    let ide = ide::Ide::find(&launch.request.env, &launch.request.places, &mut layered, wants_ide)?;
    layered.policy.setup.login = model.subscription().and_then(|subscription| subscription.directory.clone());
    layered.policy.setup.credentials.extend(gateway.credential_files);
    if layered.policy.permissions.setting_sources.value.contains(&SettingSource::Project) {
        setup::find_instructions(&mut layered.policy, &launch.request.places);
    }
    let hooks = Hooks::find(&mut layered, &launch.request.places, &client_options)?;
    layered.notes.extend(checkout::notes(&layered));
    layered.notes.extend(blocks::notes(&layered));
    if let exemptions @ [_, ..] = blocks::exemptions(&layered).as_slice() {
        client_options.settings["permissions"][blocks::EXEMPTIONS] = exemptions.into();
    }
    layered.notes.extend(refused_servers(&layered, &launch.request.places));
    layered.policy.setup.plans = users_files::plans_directory(&layered, &launch.request.places);
    layered.files.extend(client_options.files.iter().cloned().chain([executable.clone()]));
    for flag in ["--model", "--fallback-model"] {
        if let Some(names) = client_options.invocation.passed_value(flag) {
            for name in names.split(',') {
                model_rules::check_choice(&layered.policy, name)?;
            }
        }
    }

    let is_subscription = model.subscription().is_some();
    let begin = |session: &Session| {
        UnfinishedEnclosure::begin(session, &[], |plan| {
            cli::prepare_commands(plan, session, &executable);
            if is_subscription {
                Subscription::reserve_place(plan);
            }
        })
    };
    Session::run(launch, options, &layered, begin, async |session, enclosure| {
        if model.is_the_administrators() && session.launch.request.env.get("ANTHROPIC_BASE_URL").is_some() {
            let message =
                "ANTHROPIC_BASE_URL comes with no credential, so the administrator's endpoint and key are used";
            session.log.notice(NoticeKind::Policy, message.into());
        }
        if let Some(subscription) = model.subscription() {
            subscription.check(&session, &hooks, &enclosure)?;
            if in_terminal {
                spending::name_unheld_limits(&session);
            }
        }
        let setting = cli::Setting {
            executable: &executable,
            client_options: &client_options,
            layered: &layered,
            hooks: &hooks,
            plugins: &plugins,
            model: &model,
            telemetry: &telemetry,
            ide: ide.as_ref(),
            in_terminal,
            keep_open,
        };
        let (cli, stubs) = Cli::build(&session, &enclosure, &setting)?;
        let gate = Gate::new(&session, client_options.agent_modes.clone(), client_options.invocation.unattended);
        let agent = Rc::new(Agent {
            session,
            enclosure,
            cli,
            gate,
            hooks,
            model,
            ui: ui::Ui::default(),
            confirmed: false.into(),
        });
        let _ = agent.session.grants.agent.set(Rc::<Agent>::downgrade(&agent));
        let _services = [commands::serve(&agent, stubs)?, model_relay::serve(&agent)?, hooks::follow(&agent)];
        let ending = match opening {
            Some(opening) => relay::run(&agent, opening, client_options, keep_open).await,
            None => ui::run(&agent).await,
        };
        agent.session.sandboxes.each(crate::sandbox::Sandbox::end);
        agent.hooks.end(&agent.session).await;
        agent.enclosure.close(&agent.session).await;
        ending
    })
    .await
}

impl Agent {
    /// Changes the client's options. If they give no policy, nothing changes.
    fn revise_policy(&self, change: OptionChange) -> Result<(), String> {
        match self.session.policies.revise(|options| change.apply(options)) {
            Ok(_) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Opens the way to the model.
    fn confirm(&self, version: Option<&str>) {
        if self.confirmed.replace(true) {
            return;
        }
        let cli_version = version.unwrap_or("unknown").to_owned();
        if cli_version != TESTED_VERSION {
            let message = format!(
                "Claude Code {cli_version} has confirmed the gate, but Corral is tested with {TESTED_VERSION}. `corral doctor --gate` tries it further"
            );
            self.session.log.notice(NoticeKind::Protocol, message);
        }
        self.session.log.note(&Event::AgentReady { cli_version });
    }
}
