//! Runs command hooks in a sandbox of their own, with the session's grants and their code.
//!
//! It has a home of its own, and the job can neither see nor signal what runs there. It shares the job's `/tmp`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::Value;
use tokio::io::AsyncReadExt;

use super::super::super::enclosure::{Enclosure, Sibling, kept_directory};
use super::super::super::network::Tenant;
use super::super::super::{Error, Session};
use super::super::copied_state::{self, Copier};
use super::super::{Agent, cli, commands};
use super::code::{self, Needs};
use super::run::{Answer, Obstacle};
use crate::claude::frames::text;
use crate::claude::hooks::{self, Hook, Kind, output};
use crate::claude::layers::Standing;
use crate::lines::{self, LONGEST_LINE};
use crate::paths::{normalize, resolve};
use crate::planner::setup::{Finder, is_program};
use crate::planner::{AGENT_STATE, Environment};
use crate::sandbox::{Access, Guard, GuardKind, Outcome, Plan, Program, Source};

const HOME: &str = "hooks";
/// How long a hook's output is read after its end. What it left in the background may keep the pipes open.
const LAST_OUTPUT: Duration = Duration::from_millis(50);
/// What programs say, in lower case, when a file, a module or a host is out of their reach.
const SIGNS_OF_THE_SANDBOX: &str = "no such file or directory|permission denied|read-only file system|not found|\
    operation not permitted|cannot open|can't open|modulenotfounderror|importerror|cannot find module|\
    cannot find package|loaderror|can't locate|connection refused|econnrefused|couldn't connect|failed to connect|\
    could not resolve|enoent|eacces|erofs|unbound variable|parameter not set|keyerror";

/// The sandboxes of hooks. Another is built when a hook turns up that the latest was not built for.
#[derive(Default)]
pub struct Sandboxes(RefCell<Vec<Rc<HookSandbox>>>);

struct HookSandbox {
    enclosure: Enclosure,
    /// What each hook that it was built for needs, by number.
    needs: BTreeMap<usize, Result<Needs, Obstacle>>,
}

impl Sandboxes {
    fn for_hook(&self, agent: &Agent, number: usize) -> Result<Rc<HookSandbox>, Error> {
        let usable = |sandbox: &&Rc<HookSandbox>| {
            sandbox.needs.contains_key(&number) && sandbox.enclosure.sandbox.exists("/".as_ref())
        };
        if let Some(sandbox) = self.0.borrow().last().filter(usable) {
            return Ok(sandbox.clone());
        }
        let sandbox = Rc::new(build(agent)?);
        // A hook that still runs in an earlier one keeps that.
        self.0.borrow_mut().retain(|earlier| Rc::strong_count(earlier) > 1);
        self.0.borrow_mut().push(sandbox.clone());
        Ok(sandbox)
    }

    pub async fn end(&self, session: &Session) {
        for sandbox in self.0.take() {
            sandbox.enclosure.end(session).await;
        }
    }
}

fn build(agent: &Agent) -> Result<HookSandbox, Error> {
    let (session, all) = (&agent.session, agent.hooks.all.borrow().clone());
    // Not the policy in force: a job can add denials to that, and so hide a guard's files from it.
    let mut policy = session.first_policy.clone();
    let mut needs = BTreeMap::new();
    for (number, hook) in
        all.iter().enumerate().filter(|(_, hook)| hook.kind() == Kind::Command && hook.obstacle.is_none())
    {
        needs.insert(number, code::show(hook, &mut policy, session.places()));
    }
    let mut workspace = Access::Write;
    if hooks::only_guards_run(&session.layered()) && all.iter().all(|hook| hook.standing != Standing::Machine) {
        workspace = Access::Read;
        let writable = std::mem::take(&mut policy.filesystem.allow_write);
        policy.filesystem.allow_read.extend(writable);
    }
    let finder = Finder::new(&policy, session.places(), "");
    let unshown = needs.values().flatten().flat_map(|needs| &needs.unshown);
    let unshown: Vec<_> = unshown.filter(|path| resolve(path) == **path && !finder.is_visible(path)).cloned().collect();
    if let Some(home) = kept_directory(session, HOME)? {
        for data in all.iter().filter_map(|hook| hook.variables.get("CLAUDE_PLUGIN_DATA")) {
            let below = Path::new(data).strip_prefix(&session.places().home).unwrap_or("".as_ref());
            make_below(&home, below);
        }
    }
    let sibling = Sibling { tenant: Tenant::Agent, policy, workspace: Some(workspace), home: Some(HOME.into()) };
    let enclosure = agent.enclosure.sibling(session, sibling, |plan| amend(plan, session, &unshown))?;
    Ok(HookSandbox { enclosure, needs })
}

/// Makes a directory in a private home, unless a link is in the way.
fn make_below(home: &Path, path: &Path) {
    if resolve(&home.join(path)) == home.join(path) {
        let _ = std::fs::create_dir_all(home.join(path));
    }
}

fn amend(plan: &mut Plan, session: &Session, unshown: &[PathBuf]) {
    let home = &session.places().home;
    let shared = [PathBuf::from("/tmp"), home.join(AGENT_STATE).join("session-env")];
    for mount in plan
        .mounts
        .iter_mut()
        .filter(|mount| mount.target == shared[0] && matches!(mount.source, Source::Memory { .. }))
    {
        mount.source = Source::Borrowed(Access::Write);
    }
    plan.mount(&shared[1], Source::Borrowed(Access::Write));
    cli::show_users_own(plan, session);
    copied_state::prepare(plan, home);
    // A guard may take a missing file for "nothing to check". One that cannot be read makes it fail instead.
    for path in unshown.iter().filter(|path| !path.starts_with("/tmp")) {
        if !plan.mounts.iter().any(|mount| mount.target == *path) {
            plan.mount(path, Source::Text(String::new()));
            plan.guards.push(Guard { path: path.clone(), kind: GuardKind::Hidden });
        }
    }
}

pub async fn run(
    agent: &Agent,
    number: usize,
    hook: &Hook,
    event: &Value,
    stubs_env: &Environment,
) -> Result<Answer, Obstacle> {
    let session = &agent.session;
    let sandbox = agent.hooks.sandboxes.for_hook(agent, number).map_err(|error| error.to_string())?;
    let needs = sandbox.needs.get(&number).ok_or("it is no command")?.as_ref().map_err(Clone::clone)?;
    let enclosure = &sandbox.enclosure;
    if let Some(handle) = enclosure.handles.first() {
        let state = session.places().home.join(AGENT_STATE);
        for path in ["transcript_path", "agent_transcript_path"].map(|field| Path::new(text(event, field))) {
            let copier = Copier { from: agent.cli.state.as_fd(), to: handle.as_fd() };
            path.strip_prefix(&state).into_iter().for_each(|below| copier.transcript(below));
        }
    }
    let mut env = commands::variables(enclosure, stubs_env);
    for (name, value) in &needs.variables {
        if name.starts_with("CLAUDE_") || env.get(name).is_none() {
            env.set(name, value);
        }
    }
    if hook.is_guard() {
        put_jobs_tools_last(&mut env, session);
    }
    let cwd = Some(Path::new(text(event, "cwd"))).filter(|cwd| cwd.is_absolute() && enclosure.sandbox.exists(cwd));
    let cwd = cwd.unwrap_or(&session.places().cwd).to_owned();
    let argv = code::argv(hook, session.places())?.into_iter().map(Into::into).collect();
    let program = Program { argv, env: env.into(), cwd: cwd.clone(), terminal: None };

    let denials_before = session.denials.borrow().total;
    let (outcome, output, errors) =
        execute(enclosure, program, format!("{event}\n").as_bytes()).await.map_err(|error| error.to_string())?;
    let answer = Answer { status: outcome.status(), output, errors };
    let refuses = output::parse(&answer.output)?.as_ref().and_then(output::refusal).is_some();
    let refused_hosts = session.denials.borrow().of_network_since(denials_before);
    match outcome {
        _ if refuses => Ok(answer),
        Outcome::NotStarted { cause, .. } => Err(cause),
        Outcome::Signalled(signal) => Err(format!("signal {signal} killed it")),
        Outcome::Exited(_) if answer.status == output::BLOCKS || !hook.is_guard() => Ok(answer),
        Outcome::Exited(_) if needs.uses_network && !refused_hosts.is_empty() => Err(refused_hosts.join(" ")),
        Outcome::Exited(_) => sign_of_the_sandbox(&answer, needs, enclosure, session, &cwd).map_or(Ok(answer), Err),
    }
}

/// A job can put a program of any name in a directory that it can write, such as a project's virtual environment.
fn put_jobs_tools_last(env: &mut Environment, session: &Session) {
    let finder = Finder::new(&session.first_policy, session.places(), "");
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

    let (mut printed, mut complained) = (Vec::new(), Vec::new());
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

/// Claude Code lets a call go ahead when a hook fails. That holds here too, unless the sandbox may be why it failed, or
/// why it found nothing to object to.
fn sign_of_the_sandbox(
    answer: &Answer,
    needs: &Needs,
    enclosure: &Enclosure,
    session: &Session,
    cwd: &Path,
) -> Option<Obstacle> {
    const REMEDY: &str =
        "Grant what it lacks in the policy, or give it `\"onFailure\": \"continue\"` if it guards nothing";
    let errors = String::from_utf8_lossy(&answer.errors);
    let is_withheld = |word: &str| {
        let path = normalize(&cwd.join(word));
        let mut searched = session.places().variable("PATH").into_iter().flat_map(std::env::split_paths);
        needs.unshown.contains(&path)
            || (path.exists() && !enclosure.sandbox.exists(&path))
            || searched
                .any(|directory| is_program(&directory.join(word)) && !enclosure.sandbox.exists(&directory.join(word)))
    };
    for line in errors.lines().rev().take(200) {
        let lower = line.to_lowercase();
        let mut words =
            line.split([' ', '\'', '"', '`', ':', ',', '‘', '’', '(', ')']).filter(|word| !word.is_empty()).take(40);
        let is_stand_in = line.starts_with("corral: ") && line.contains("nothing runs in its place");
        let is_of_network = lower.contains("connect") || lower.contains("resolve");
        let is_sign = SIGNS_OF_THE_SANDBOX.split('|').any(|sign| lower.contains(sign));
        if is_stand_in || (is_sign && (answer.status != 0 || is_of_network || words.any(is_withheld))) {
            return Some(format!("{}. {REMEDY}", line.trim().trim_end_matches('.')));
        }
    }
    [126, 127].contains(&answer.status).then(|| format!("it ended with status {}. {REMEDY}", answer.status))
}
