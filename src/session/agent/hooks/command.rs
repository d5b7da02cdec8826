//! Runs a command hook, and tells a failure that its sandbox has caused from one of its own.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use tokio::io::AsyncReadExt;

use super::super::super::Session;
use super::super::super::enclosure::Enclosure;
use super::super::copied_state::Copier;
use super::super::{Agent, stub_variables};
use super::answer::{Answer, Obstacle};
use super::{code, python};
use crate::claude::hooks::Hook;
use crate::claude::hooks::output::{self, HookOutput};
use crate::claude::protocol::HookInput;
use crate::paths::{normalize, resolve};
use crate::planner::setup::{Finder, is_program};
use crate::planner::{AGENT_STATE, Environment};
use crate::sandbox::{Outcome, Program};
use crate::wire::lines::{self, LONGEST_LINE};
use crate::wire::waiting::Wait;

/// How long a hook's output is read after its end. What it left in the background may keep the pipes open.
const LAST_OUTPUT: Duration = Duration::from_millis(50);
/// What the C library and interpreters say, in lower case, when a file, a module or a host is out of their reach.
const ERRORS: &str = "no such file or directory|permission denied|operation not permitted|: not found|command not found|\
    cannot open|can't open|no module named|cannot find module|cannot find package|loaderror|can't locate|\
    connection refused|econnrefused|enoent|eacces|unbound variable|parameter not set|traceback (most recent";
const REMEDY: &str = r#"Grant what it lacks in the policy, or give it `"onFailure": "continue"` if it guards nothing"#;

pub async fn run(
    agent: &Agent,
    number: usize,
    hook: &Hook,
    input: &HookInput,
    stubs_env: &Environment,
) -> Result<Answer, Obstacle> {
    let session = &agent.session;
    let needs = code::needs(hook, &session.policies.first, &session.policies.layered(), session.places())?;
    let sandbox = agent.hooks.sandboxes.for_hook(agent, number, &needs).map_err(|error| error.to_string())?;
    let enclosure = &sandbox.enclosure;
    let state = session.places().home.join(AGENT_STATE);
    for path in [&input.event.transcript, &input.event.agent_transcript] {
        if let Some(to) = sandbox.state()
            && let Ok(transcript) = path.strip_prefix(&state)
        {
            Copier { from: agent.cli.state.as_fd(), to }.transcript(transcript);
        }
    }
    let mut env = stub_variables::for_program(enclosure, stubs_env);
    for (name, value) in &needs.variables {
        if name.starts_with("CLAUDE_") || name.starts_with("PYTHON") || env.get(name).is_none() {
            env.set(name, value);
        }
    }
    let unset = needs.withheld_variables.iter().find(|name| env.get(name).is_none());
    if hook.is_guard() {
        python::check_options(&code::argv(hook, session.places())?, &needs.code)?;
        put_jobs_tools_last(&mut env, session);
        python::guard_imports(&mut env, &needs.code, session, agent.hooks.launch);
    }
    let cwd = input.event.cwd.as_deref().filter(|cwd| enclosure.sandbox.exists(cwd));
    let cwd = cwd.unwrap_or(&session.places().cwd).to_owned();
    let argv = code::argv(hook, session.places())?.into_iter().map(Into::into).collect();
    let program = Program { argv, env: env.into(), cwd: cwd.clone(), terminal: None };

    let denials_before = session.log.denial_count();
    let opened_before = sandbox.openings();
    let executed = execute(enclosure, program, format!("{}\n", input.json).as_bytes()).await;
    sandbox.pass_logs_on(session);
    let (outcome, output, errors) = executed.map_err(|error| error.to_string())?;
    let answer = Answer { status: outcome.status(), output, errors };
    let refuses = HookOutput::parse(&answer.output)?.is_some_and(|output| output.refusal.is_some());
    match outcome {
        _ if refuses => return Ok(answer),
        Outcome::NotStarted { cause, .. } => return Err(cause),
        Outcome::Signalled(signal) => return Err(format!("signal {signal} killed it")),
        Outcome::Exited(_) if !hook.is_guard() => return Ok(answer),
        Outcome::Exited(_) => {}
    }

    // Claude Code lets a call go ahead when a hook fails. That holds here too, unless the sandbox may be why it failed,
    // or why it found nothing to object to.
    let opened = sandbox.openings();
    let missed = needs.code.withheld.iter().find(|path| opened.get(*path) != opened_before.get(*path));
    let denials = session.log.sandbox_denials_since(denials_before).into_iter().filter(|denial| !denial.is_file);
    let refused_hosts: Vec<_> = denials.map(|denial| denial.reason).collect();
    let cause = if let Some(line) = error_of_the_sandbox(&answer, enclosure, session, &cwd) {
        line
    } else if answer.status == output::BLOCKS {
        return Ok(answer);
    } else if let Some(path) = missed {
        format!("it opened {}, which its sandbox does not show", path.display())
    } else if let Some(name) = unset {
        format!("it reads the variable {name}, which env.pass does not list")
    } else if needs.code.text.contains("://") && !refused_hosts.is_empty() {
        refused_hosts.join(" ")
    } else if answer.status > 1 {
        format!("it ended with status {}", answer.status)
    } else {
        return Ok(answer);
    };
    Err(format!("{}. {REMEDY}", cause.trim().trim_end_matches('.')))
}

/// A job can put a program of any name in a directory that it can write, such as a project's virtual environment.
fn put_jobs_tools_last(env: &mut Environment, session: &Session) {
    let finder = Finder::new(&session.policies.first, session.places(), "");
    let path = env.get("PATH").unwrap_or_default().to_owned();
    let mut directories: Vec<_> = path.split(':').collect();
    directories
        .sort_by_key(|it| !it.starts_with('/') || it.starts_with("/tmp/") || finder.is_writable(&resolve(it.as_ref())));
    env.set("PATH", directories.join(":"));
}

/// Returns how the program ended, its output and its errors.
async fn execute(enclosure: &Enclosure, program: Program, input: &[u8]) -> io::Result<(Outcome, Vec<u8>, Vec<u8>)> {
    let its_input = File::from(memfd_create("hook-event", MemfdFlags::CLOEXEC)?);
    its_input.write_all_at(input, 0)?;
    let (output, its_output) = io::pipe()?;
    let (errors, its_errors) = io::pipe()?;
    let streams = [its_input.as_fd(), its_output.as_fd(), its_errors.as_fd()];
    let process = enclosure.sandbox.spawn(program, streams).map_err(io::Error::other)?;
    drop((its_output, its_errors));

    let mut printed = Vec::new();
    let mut complained = Vec::new();
    let outcome = {
        let reading = async {
            tokio::try_join!(read_into(output.into(), &mut printed), read_into(errors.into(), &mut complained))
        };
        let mut reading = std::pin::pin!(reading);
        tokio::select! {
            read = &mut reading => {
                read?;
                process.wait().await
            }
            outcome = process.wait() => {
                tokio::time::timeout(LAST_OUTPUT, reading).await.unwrap_or(Ok(((), ())))?;
                outcome
            }
        }
    };
    Ok((outcome, printed, complained))
}

async fn read_into(stream: OwnedFd, bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut reader = lines::reader(stream)?.take(LONGEST_LINE as u64 + 1);
    while reader.read_buf(bytes).await? > 0 {}
    if bytes.len() > LONGEST_LINE {
        return Err(io::Error::other(format!("its output is longer than the limit of {} MiB", LONGEST_LINE >> 20)));
    }
    Ok(())
}

/// Runs one command for a hook that is an agent. Returns all that it printed.
pub async fn look(agent: &Agent, argv: [&str; 3], cwd: &Path) -> io::Result<String> {
    let program = Program { cwd: cwd.to_owned(), ..agent.enclosure.program(argv.map(Into::into).into()) };
    let (_, output, errors) = execute(&agent.enclosure, program, b"").await?;
    Ok(String::from_utf8_lossy(&[output, errors].concat()).into_owned())
}

/// The line of a hook's errors that says what it could not reach. Unless it failed, that must be something which the
/// host has.
fn error_of_the_sandbox(answer: &Answer, enclosure: &Enclosure, session: &Session, cwd: &Path) -> Option<String> {
    let errors = String::from_utf8_lossy(&answer.errors);
    let has_failed = ![0, output::BLOCKS].contains(&answer.status);
    let is_withheld = |word: &str| {
        let is_missing = |path: &Path| path.exists() && !enclosure.sandbox.exists(path);
        let mut searched = session.places().variable("PATH").into_iter().flat_map(std::env::split_paths);
        is_missing(&normalize(&cwd.join(word)))
            || searched.any(|it| is_program(&it.join(word)) && is_missing(&it.join(word)))
    };
    let is_of_the_sandbox = |line: &&str| {
        let lower = line.to_lowercase();
        let mut words =
            line.split([' ', '\'', '"', '`', ':', ',', '‘', '’', '(', ')']).filter(|word| !word.is_empty()).take(40);
        let is_error = ERRORS.split('|').any(|error| lower.contains(error));
        lower.contains("read-only file system")
            || (line.starts_with("corral: ") && line.contains("nothing runs in its place"))
            || (is_error && (has_failed || words.any(is_withheld)))
    };
    errors.lines().rev().take(200).find(is_of_the_sandbox).map(str::to_owned)
}
