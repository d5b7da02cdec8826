//! The two ways in which a supervisor is started: embedded in `corral`, or by a daemon.

use std::cell::RefCell;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use super::ids::random_id;
use super::launch::{Assignment, Host, Job, Launch, Request, Summary};
use super::query::in_time;
use super::{Denials, Error, FAILED, agent, network, program};
use crate::channel::{Channel, exactly};
use crate::policy::{Installed, Places, Sources};
use crate::printing::printable_lines;
use crate::sandbox::Sandbox;
use crate::sys;

/// Runs a session in this process, on its standard streams.
pub fn embedded(request: Request) -> Result<Summary, Error> {
    let open_files = prepare_process()?;
    let spare = Some(Sandbox::new(|_| Ok(()))?).into();
    let sources = Sources::load(request.policy.as_deref(), &request.places)?;
    if sources.require_daemon {
        return Err(Error::DaemonRequired);
    }
    let id = random_id::<8>().map_err(Error::system("name the session"))?;
    supervise(Launch { id, request, sources, host: None, open_files, spare })
}

/// Where a detached session's output goes. It is its user's file, so it counts against that user's disk quota.
pub fn output_file(places: &Places, id: &str) -> PathBuf {
    places.state_dir.join(format!("output/{id}.log"))
}

/// Tells the daemon on standard input why this process cannot be its supervisor.
pub fn refuse_assignment(cause: &str) {
    if let Ok(daemon) = Channel::from_stdin() {
        let _ = daemon.receive::<serde::de::IgnoredAny>();
        let _ = daemon.send(&Err::<(), _>(cause), &[]);
    }
}

/// Runs a supervisor that a daemon has started, with the daemon's channel as standard input.
pub fn supervisor_main() -> ExitCode {
    // It outlives the daemon and its terminal. Under systemd it leads a session already.
    let _ = rustix::process::setsid();
    let received = Channel::from_stdin().and_then(|daemon| Ok((daemon.receive::<Assignment>()?, daemon)));
    let Ok((Some((mut assignment, mut descriptors)), daemon)) = received else { return FAILED.into() };
    if let (Some(query), Some(mut request)) = (assignment.query.take(), assignment.request.clone()) {
        let answer = in_time(move || {
            adopt_callers_places(&mut request, assignment.installed)
                .and_then(|sources| query.answer(&sources, &request.places))
        });
        return daemon.send(&answer.map_err(|error| error.to_string()), &[]).map_or(FAILED, |()| 0).into();
    }
    let mut caller = None;
    if assignment.request.is_none() {
        caller = descriptors.pop().map(|channel| Rc::new(Channel::from(channel)));
    }
    let attached = if assignment.output.is_none() { caller.clone() } else { None };
    let awaiting = Rc::new(RefCell::new(Some(daemon)));
    let host = Host {
        ticket: assignment.ticket.clone(),
        has_model: assignment.has_model,
        awaiting: awaiting.clone(),
        caller: attached.clone(),
    };
    let output = assignment.output.clone();
    let summary = hosted(assignment, descriptors, caller, host)
        .unwrap_or_else(|error| Summary::new(Err(error), Denials::default()));
    let daemon = if attached.is_none() { awaiting.take() } else { None };
    let is_heard = attached.is_some_and(|caller| caller.send(&summary, &[]).is_ok());
    if !is_heard && let Some(failure) = &summary.failure {
        if daemon.is_some_and(|daemon| daemon.send(&Err::<(), _>(failure), &[]).is_ok()) {
            let _ = output.map(std::fs::remove_file);
        } else {
            let line = format!("corral: {}\n", printable_lines(failure));
            let _ = io::Write::write_all(&mut io::stderr(), line.as_bytes());
        }
    }
    summary.status.into()
}

fn hosted(
    assignment: Assignment,
    streams: Vec<OwnedFd>,
    caller: Option<Rc<Channel>>,
    host: Host,
) -> Result<Summary, Error> {
    let streams = match &assignment.output {
        Some(path) => detached_streams(path).map_err(Error::system(format!("write {}", path.display())))?,
        None => streams,
    };
    let take_over = || -> io::Result<Request> {
        let [stdin, stdout, stderr] = exactly(streams)?;
        nix::unistd::dup2_stdin(stdin).and(nix::unistd::dup2_stdout(stdout)).and(nix::unistd::dup2_stderr(stderr))?;
        let from_caller = caller.map(|caller| caller.receive::<Request>()).transpose()?.flatten();
        assignment
            .request
            .or(from_caller.map(|(request, _)| request))
            .ok_or_else(|| io::Error::other("the caller has gone"))
    };
    let mut request = take_over().map_err(Error::system("take over the caller's streams"))?;
    let (sources, request) =
        in_time(move || adopt_callers_places(&mut request, assignment.installed).map(|sources| (sources, request)))?;
    if sources.require_daemon && request.places.installed.is_none() {
        return Err(Error::DaemonRequired);
    }
    let id = host.ticket.session.clone();
    let open_files = prepare_process()?;
    supervise(Launch { id, request, sources, host: Some(host), open_files, spare: None.into() })
}

fn detached_streams(output: &Path) -> io::Result<Vec<OwnedFd>> {
    output.parent().map_or(Ok(()), |directory| DirBuilder::new().recursive(true).mode(0o700).create(directory))?;
    let file = File::options().append(true).create_new(true).mode(0o600).open(output)?;
    Ok(vec![File::open("/dev/null")?.into(), file.try_clone()?.into(), file.into()])
}

/// Takes on the caller's directory and umask, and reads the policy. The caller's word counts for its own places only.
fn adopt_callers_places(request: &mut Request, installed: Option<Installed>) -> Result<Sources, Error> {
    if let Some(umask) = request.umask {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(umask));
    }
    let asked = request.places.clone();
    let cwd = std::env::set_current_dir(&asked.cwd).and_then(|()| std::env::current_dir());
    let cwd = cwd.map_err(Error::system(format!("enter the directory {}", asked.cwd.display())))?;
    let usual = Places::of(nix::unistd::geteuid().as_raw(), cwd, &asked.home);
    let Places { config_dir, state_dir, passed, .. } = asked;
    request.places = Places { config_dir, state_dir, passed, installed, env: request.env.clone().into(), ..usual };
    Ok(Sources::load(request.policy.as_deref(), &request.places)?)
}

/// Returns if an attached caller is signalled or dies before its session has started, as an embedded one would end.
async fn abandoned(caller: Option<Rc<Channel>>, awaiting: Option<Rc<RefCell<Option<Channel>>>>) -> Summary {
    while let Some((caller, _)) = caller.as_ref().zip(awaiting.as_ref().filter(|daemon| daemon.borrow().is_some())) {
        let number = caller
            .has_news()
            .then(|| caller.receive::<i32>().ok().flatten().map_or(libc::SIGKILL, |(number, _)| number));
        if let Some(number) =
            number.filter(|number| ![libc::SIGWINCH, libc::SIGTSTP, libc::SIGCONT, libc::SIGTTIN].contains(number))
        {
            return Summary::of_signal(number);
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    std::future::pending().await
}

/// Returns the limit on open files that this process had.
fn prepare_process() -> Result<u64, Error> {
    // This process holds the model key, and its user's other programs have no business reading it.
    nix::sys::prctl::set_dumpable(false).map_err(Error::system("protect the supervisor's memory"))?;
    sys::withhold_inherited_descriptors()
        .map_err(Error::system("close inherited descriptors, which needs Linux 5.19 or later"))?;
    network::raise_open_files().map_err(Error::system("raise the limit on open files"))
}

fn supervise(launch: Launch) -> Result<Summary, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::system("start the supervisor"))?;
    let tasks = tokio::task::LocalSet::new();
    let host = launch.host.as_ref();
    let abandoned = abandoned(host.and_then(|host| host.caller.clone()), host.map(|host| host.awaiting.clone()));
    let job = async {
        match launch.request.job.clone() {
            Job::Program(argv) => program::run(launch, argv, |_| {}).await,
            Job::Agent { arguments, keep_open } => agent::run(launch, &arguments, keep_open).await,
        }
    };
    // The caller may have left long ago, while the daemon hung, so that is looked at first.
    let summary = tasks.block_on(&runtime, futures_lite::future::or(async { Ok(abandoned.await) }, job));
    runtime.block_on(async { drop(tasks) });
    // A thread may be blocked on standard input for ever.
    runtime.shutdown_background();
    summary
}
