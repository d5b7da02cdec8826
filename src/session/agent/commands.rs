//! Runs what the CLI's stubs hand over, in the command sandbox or in a sibling of it.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;

use nix::sys::signal::Signal;
use tokio::task::JoinSet;

use super::super::Error;
use super::super::enclosure::Sibling;
use super::super::hints::{self, Failed};
use super::super::lending::WriteToken;
use super::super::network::SandboxRole;
use super::copied_state::Copier;
use super::gate::Granted;
use super::{Agent, header_helpers, hooks, servers, stub_variables, ui, users_shell};
use crate::audit::{Decision, Event, NoticeKind};
use crate::channel::{Channel, exactly};
use crate::claude::managed::OwnHook;
use crate::planner::Environment;
use crate::policy::Policy;
use crate::sandbox::stub::{self, ShellRequest};
use crate::sandbox::{Access, Outcome, Process, Program};
use crate::shell;
use crate::wire::waiting::{Listener, Receive, Wait};

/// Serves stubs for as long as the returned task is kept.
pub fn serve(agent: &Rc<Agent>, socket: OwnedFd) -> Result<JoinSet<()>, Error> {
    let (agent, listener) =
        (agent.clone(), Listener::new(socket).map_err(Error::system("listen for the agent's commands"))?);
    let mut task = JoinSet::new();
    task.spawn_local(async move {
        let mut running = JoinSet::new();
        loop {
            let stub = listener.accept().await;
            let agent = agent.clone();
            running.spawn_local(async move {
                let (shell_request, streams) = stub.next::<ShellRequest>().await.ok()??;
                let outcome = answer(&agent, &stub, shell_request, exactly(streams).ok()?).await;
                let outcome =
                    outcome.unwrap_or_else(|error| Outcome::NotStarted { missing: false, cause: error.to_string() });
                stub.send(&outcome, &[]).ok()
            });
            while running.try_join_next().is_some() {}
        }
    });
    Ok(task)
}

async fn answer(
    agent: &Rc<Agent>,
    stub: &Channel,
    shell_request: ShellRequest,
    streams: [OwnedFd; 3],
) -> Result<Outcome, Error> {
    agent.cli.check_gate_is_in_force(&agent.session)?;
    if shell_request.name == stub::SERVER {
        return until_signalled(stub, servers::serve(agent, &Environment::from(shell_request.env.clone()), streams))
            .await;
    }
    let helper = header_helpers::named(agent, &shell_request);
    if helper.is_some() || [stub::EDITOR, stub::CLIPBOARD].contains(&shell_request.name.as_str()) {
        let [_, output, _] = streams;
        let served = match helper {
            Some(line) => header_helpers::run(agent, line, output).await,
            None if shell_request.name == stub::EDITOR => ui::editor::edit(agent, &shell_request).await,
            None => ui::clipboard::paste(agent, &shell_request, output).await,
        };
        return Ok(served.map_or_else(|cause| Outcome::NotStarted { missing: false, cause }, |()| Outcome::Exited(0)));
    }
    let script = shell_request.arguments.last().and_then(|script| script.to_str()).unwrap_or_default();
    if shell_request.arguments.len() == 2
        && let Some(hook) = OwnHook::named(script)
    {
        return until_signalled(stub, async { Ok(hooks::answer(agent, hook, &shell_request, streams).await) }).await;
    }
    let is_shell = stub::SHELLS.contains(&shell_request.name.as_str());
    if is_shell && users_shell::takes_snapshot(&shell_request) {
        let (argv, definitions) = users_shell::add_definitions(agent, &shell_request).await?;
        let streams = [definitions.as_fd(), streams[1].as_fd(), streams[2].as_fd()];
        return Ok(follow(stub, &agent.enclosure.sandbox.spawn(program(agent, &shell_request, argv), streams)?).await);
    }
    if is_shell && let Some((handle, transcript)) = agent.enclosure.handles.first().zip(agent.gate.transcript()) {
        Copier { from: agent.cli.state.as_fd(), to: handle.as_fd() }.readable_files(&transcript);
    }
    if !agent.gate.update(&agent.session, |gate| gate.open_terminal_questions()).is_empty() {
        let command = allowed_command(script, &shell_request.cwd);
        let is_it = |record: &Decision| record.tool_input["command"] == command.as_str();
        agent.gate.update(&agent.session, |gate| gate.log_terminal_approval(is_it));
    }
    let denials_before = agent.session.log.denial_count();
    let granted = agent.gate.redeem_command(script);
    let outcome = match granted {
        Some(granted) => run_granted(agent, stub, granted, &shell_request, &streams).await?,
        None => {
            let argv = [shell_request.name.clone().into()]
                .into_iter()
                .chain(shell_request.arguments.iter().cloned())
                .collect();
            let mut program = program(agent, &shell_request, argv);
            let mut env = Environment::from(program.env);
            let command =
                if script.contains("gh") { allowed_command(script, &shell_request.cwd) } else { String::new() };
            let _gh = WriteToken::for_command(&agent.session, &command, &shell_request.cwd, &mut env);
            program.env = env.into();
            let process = agent.enclosure.sandbox.spawn(program, streams.each_ref().map(AsFd::as_fd))?;
            follow(stub, &process).await
        }
    };
    if is_shell {
        agent.session.policies.follow_settings();
        let lines = hints_after(agent, &shell_request, &outcome, streams[2].as_fd(), denials_before);
        let [.., errors] = streams;
        // A command's output goes to a file. On anything else, a write could block.
        let mut errors =
            Some(File::from(errors)).filter(|file| file.metadata().is_ok_and(|metadata| metadata.is_file()));
        if let Some(file) = &mut errors {
            for line in &lines {
                let _ = write!(file, "\ncorral: {line}");
            }
        }
    }
    Ok(outcome)
}

/// What the model should know of a command that has ended. The session had `earlier` denials when it started.
fn hints_after(
    agent: &Agent,
    request: &ShellRequest,
    outcome: &Outcome,
    errors: BorrowedFd<'_>,
    earlier: u64,
) -> Vec<String> {
    let Agent { session, enclosure, .. } = agent;
    let mut lines =
        [hints::of_denials(session, earlier), hints::of_kills(session, enclosure), session.network.news.take()]
            .concat();
    if *outcome != Outcome::Exited(0) {
        let script = request.arguments.last().and_then(|script| script.to_str()).unwrap_or_default();
        let text = &allowed_command(script, &request.cwd);
        let env = &program(agent, request, Vec::new()).env.into();
        let engine = &agent.gate.engine(session);
        lines.extend(
            Failed { session, enclosure, engine, text, env, errors, earlier_output: 0, cwd: &request.cwd }
                .infer(earlier),
        );
    }
    lines
}

/// The command that the gate has allowed. The CLI's script gives it to `eval`, between steps of its own.
fn allowed_command(script: &str, cwd: &Path) -> String {
    let commands = shell::analyze(script, cwd, cwd).commands;
    let eval = commands.iter().rfind(|command| command.parent.is_none() && command.program() == "eval");
    eval.and_then(|eval| eval.arguments().first()).map(|word| word.text.clone()).unwrap_or_default()
}

/// `argv`, as the stub that `shell_request` came from would have run it.
fn program(agent: &Agent, shell_request: &ShellRequest, argv: Vec<OsString>) -> Program {
    let mut env = stub_variables::for_program(&agent.enclosure, &Environment::from(shell_request.env.clone()));
    stub_variables::follow_policy(&mut env, &agent.session);
    if let Some(zsh) = users_shell::zsh(&agent.session) {
        env.set("SHELL", zsh);
    }
    Program { argv, env: env.into(), cwd: shell_request.cwd.clone(), terminal: None }
}

/// Waits for a process, passing on its stub's signals. If the stub is killed, so is the process.
async fn follow(stub: &Channel, process: &Process) -> Outcome {
    loop {
        tokio::select! {
            outcome = process.wait() => return outcome,
            message = stub.next::<i32>() => match message {
                Ok(Some((number, _))) => {
                    if let Ok(signal) = Signal::try_from(number) {
                        process.signal(signal);
                    }
                }
                _ => return Outcome::Signalled(Signal::SIGKILL as i32),
            },
        }
    }
}

async fn until_signalled(stub: &Channel, work: impl Future<Output = Result<Outcome, Error>>) -> Result<Outcome, Error> {
    tokio::select! {
        outcome = work => outcome,
        signal = stub.next::<i32>() => Ok(Outcome::Signalled(signal.ok().flatten().map_or(Signal::SIGKILL as i32, |(number, _)| number))),
    }
}

/// Runs the approved words themselves, with no shell, snapshot or home that an earlier command could have prepared.
async fn run_granted(
    agent: &Agent,
    stub: &Channel,
    Granted { table, words }: Granted,
    shell_request: &ShellRequest,
    streams: &[OwnedFd; 3],
) -> Result<Outcome, Error> {
    let session = &agent.session;
    let mut policy = Policy::clone(&session.policy());
    let grants = policy.commands.get(&table).map(|command| command.grants.clone()).unwrap_or_default();
    policy.filesystem.allow_read.extend(grants.allow_read);
    policy.filesystem.allow_write.extend(grants.allow_write);
    policy.network.unix_sockets.extend(grants.unix_sockets);
    policy.env.pass.extend(grants.env.pass);
    policy.env.deny.extend(grants.env.deny);
    policy.env.set.extend(grants.env.set);
    session.record(&Event::Notice {
        kind: NoticeKind::Grant,
        message: format!("`{}` runs in a sandbox of its own, with the grants of commands.{table}", words.join(" ")),
    })?;

    let sibling = agent.enclosure.sibling(
        session,
        Sibling { role: SandboxRole::Granted(table), policy, workspace: Some(Access::Write), home: None },
        |_| {},
    )?;
    let mut program = sibling.program(words.into_iter().map(Into::into).collect());
    program.cwd.clone_from(&shell_request.cwd);
    let outcome = follow(stub, &sibling.sandbox.spawn(program, streams.each_ref().map(AsFd::as_fd))?).await;
    sibling.end().await;
    Ok(outcome)
}
