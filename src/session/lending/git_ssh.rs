//! Git over ssh. The user's own ssh runs outside, with their keys and settings, for git's services on their own remotes.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::Stdio;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Command;

use super::push::{self, DefaultBranch};
use super::remotes::{self, Direction, RULE, Remote};
use super::{lfs, ssh_settings};
use crate::audit::{self, Outcome};
use crate::git::wire::{self, Push, Unread};
use crate::git::{Address, Transport};
use crate::proxy::{self, Counted, EgressPolicy, Rules, Tally};
use crate::rule::Host;
use crate::session::Session;
use crate::session::network::Egress;
use crate::session::outside::{self, Outside};
use crate::wire::lines;

/// Tells the script in the sandbox to run the job's own ssh.
pub const RUN_INSIDE: i32 = 125;
const FAILED: i32 = 255;
const LONGEST_START: usize = 1 << 20;
const PIPE_BYTES: usize = 64 << 10;

/// What git, or git-lfs, has asked ssh for.
#[derive(Debug, PartialEq)]
struct Call {
    destination: String,
    port: Option<u16>,
    service: String,
    path: String,
    /// `upload` or `download`, for LFS.
    operation: String,
}

impl Call {
    /// Every option but the port is dropped.
    fn parse(arguments: &[String]) -> Option<Self> {
        let [options @ .., destination, command] = arguments else { return None };
        let port = options.windows(2).find(|pair| pair[0] == "-p").map(|pair| pair[1].parse()).transpose().ok()?;
        let (service, rest) = command.split_once(' ').unwrap_or((command, ""));
        let (path, operation) = if service.starts_with("git-lfs-") { rest.rsplit_once(' ')? } else { (rest, "") };
        let path = path.trim_matches('\'').replace("'\\''", "'");
        Some(Self {
            destination: destination.clone(),
            port,
            service: service.into(),
            path,
            operation: operation.into(),
        })
    }

    fn direction(&self) -> Option<Direction> {
        match (self.service.as_str(), self.operation.as_str()) {
            ("git-upload-pack" | "git-upload-archive", _) | ("git-lfs-authenticate", "download") => {
                Some(Direction::Fetch)
            }
            ("git-receive-pack", _) | ("git-lfs-authenticate", "upload") => Some(Direction::Push),
            _ => None,
        }
    }

    fn is_for(&self, address: &Address) -> bool {
        let repository = self.path.trim_matches('/');
        address.transport == Transport::Ssh
            && address.destination.eq_ignore_ascii_case(&self.destination)
            && address.port() == self.port.unwrap_or(22)
            && address.repository() == repository.strip_suffix(".git").unwrap_or(repository)
    }
}

/// The user's ssh, as git would choose it, for the remote's server. Nothing of the job's is among its arguments.
fn ssh(session: &Session, address: &Address, options: &[&str]) -> Result<Command, String> {
    let policy = session.policy();
    let places = session.places();
    let outside = Outside::new(&policy, places);
    let env = &session.launch.request.env;
    let (users, _) = session.lending.remotes.settings(session);
    let line = env.get("GIT_SSH_COMMAND").or(users.get("core.sshcommand")).or(env.get("GIT_SSH")).unwrap_or("ssh");
    ssh_settings::check_files(&outside, &places.home, line)?;
    let mut command = outside.command(&["sh", "-c", &format!("exec {line} \"$@\""), "ssh"])?;
    command.args(["-o", "BatchMode=yes", "-o", "ForwardAgent=no"]).args(options);
    command
        .args(address.written_port.into_iter().flat_map(|port| ["-p".to_owned(), port.to_string()]))
        .arg(&address.destination);
    Ok(command)
}

fn service_line(service: &str, address: &Address) -> String {
    format!("{service} '{}'", address.path.replace('\'', "'\\''"))
}

/// Where the user's settings send an alias. Those in force for it must name no file of a job's.
async fn real_server(session: &Session, address: &Address) -> Result<(Host, u16), String> {
    let printed = outside::output(ssh(session, address, &["-G"])?, b"").await.unwrap_or_default();
    let printed = String::from_utf8_lossy(&printed);
    Outside::new(&session.policy(), session.places()).check(&printed)?;
    let value = |key| printed.lines().find_map(|line| line.strip_prefix(key));
    let host = value("hostname ").and_then(|name| Host::parse(name).ok()).unwrap_or_else(|| address.host.clone());
    Ok((host, value("port ").and_then(|port| port.parse().ok()).unwrap_or(address.port())))
}

/// Returns the status for the stub, or what it is to print. `stub` is closed when git has gone.
pub async fn serve(
    egress: &Egress,
    stub: BorrowedFd<'_>,
    arguments: &[String],
    is_version_2: bool,
    streams: [OwnedFd; 3],
) -> Result<i32, String> {
    let Some(call) = Call::parse(arguments) else { return Ok(RUN_INSIDE) };
    let Ok(host) = Host::parse(call.destination.rsplit('@').next().unwrap_or_default()) else { return Ok(RUN_INSIDE) };
    let port = call.port.unwrap_or(22);
    let rules = egress.rules();
    let event = |host: &Host, port| audit::Network {
        method: Some(crate::printing::abridged(&call.service, 40)),
        path: Some(format!("/{}", call.path.trim_start_matches('/'))),
        ..Rules::event(host, Some(port), Outcome::Allow, String::new(), RULE.into())
    };
    let remote = remotes::find(egress, |address| call.is_for(address)).await;
    // git-lfs tries this first, and goes on to HTTPS.
    if remote.is_some() && call.service == "git-lfs-transfer" {
        return Ok(1);
    }
    let Some((remote, direction)) = remote.zip(call.direction()) else {
        let is_code_host = remotes::candidates(egress).iter().any(|remote| remote.address.host == host)
            || rules.network.fetch_domains.iter().any(|entry| entry.value.names(&host));
        if rules.is_whole(&host, port) || !is_code_host {
            return Ok(RUN_INSIDE);
        }
        let reason = match call.direction() {
            Some(_) => remotes::why_not_lent(egress, &format!("{host}/{}", call.path.trim_start_matches('/'))),
            None => format!("Your key is lent for git's own services on {host}, and for no other command."),
        };
        return Err(proxy::refuse(egress, audit::Network { reason, ..event(&host, port) }).to_string());
    };
    let session = &egress.session;
    let refuse = |cause| {
        proxy::refuse(
            egress,
            audit::Network { reason: format!("Your ssh cannot be used: {cause}."), ..event(&host, port) },
        )
    };
    let (server, servers_port) =
        real_server(session, &remote.address).await.map_err(|cause| refuse(cause).to_string())?;
    let mut event = match remotes::authorize(egress, remote, direction, event(&server, servers_port)).await {
        Ok(event) => event,
        Err(_)
            if rules.is_whole(&host, port)
                && rules.network.denied_domains.iter().all(|it| !it.value.names(&server)) =>
        {
            return Ok(RUN_INSIDE);
        }
        Err(denial) => return Err(remotes::refuse(egress, denial).to_string()),
    };
    event.credential = Some(RULE.into());
    egress.record(event.clone()).map_err(|error| error.to_string())?;

    let [input, output, errors] = streams;
    let line = service_line(&call.service, &remote.address);
    let options: &[&str] = if is_version_2 { &["-o", "SendEnv=GIT_PROTOCOL"] } else { &[] };
    let mut command = ssh(session, &remote.address, options)?;
    command.stderr(errors).envs(is_version_2.then_some(("GIT_PROTOCOL", "version=2")));
    let tally = egress.count_request(&server);
    let ran = match call.service.as_str() {
        "git-lfs-authenticate" => {
            command.arg(format!("{line} {}", call.operation));
            let printed = outside::output(command, b"").await?;
            tally.add_bytes(proxy::Direction::In, printed.len());
            let shown = lfs::note_server(egress, &printed, direction).ok_or("the server gave no address for LFS")?;
            async { lines::writer(output)?.write_all(shown.as_bytes()).await.map(|()| Some(0)) }.await
        }
        "git-receive-pack" => {
            command.arg(line);
            let pushing = Pushing { egress, remote, stub, event };
            carry(command, [input, output], &tally, async |from_git| pushing.vet(from_git).await).await
        }
        _ => {
            command.arg(line);
            carry(command, [input, output], &tally, async |_| Ok(Vec::new())).await
        }
    };
    let status = ran.map_err(|error| format!("cannot run ssh: {error}"))?;
    if status == Some(FAILED) && session.lending.remotes.settings(session).1.get("core.sshcommand").is_some() {
        return Err(
            "ssh ran without this repository's core.sshCommand. Move that to your own settings, under an `includeIf`"
                .into(),
        );
    }
    Ok(status.filter(|status| *status != RUN_INSIDE).unwrap_or(FAILED))
}

type FromGit = BufReader<pipe::Receiver>;
/// What has been read from git and may go on, or what git is told in place of the server's answer.
type Vetted = Result<Vec<u8>, Vec<u8>>;

/// Runs ssh, and carries the bytes between it and git. None of git's reaches the server before `vet` is done.
async fn carry(
    mut command: Command,
    [input, output]: [OwnedFd; 2],
    tally: &Tally,
    vet: impl AsyncFnOnce(&mut FromGit) -> Vetted,
) -> io::Result<Option<i32>> {
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    drop(command);
    let (mut to_server, mut from_server) =
        server.stdin.take().zip(server.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let (mut from_git, mut to_git) = (lines::reader(input)?, lines::writer(output)?);
    let down = async {
        let mut bytes = vec![0; PIPE_BYTES];
        loop {
            // A child of ssh may keep the pipe open, so after ssh's end only what is in there counts.
            let length = tokio::select! {
                read = from_server.read(&mut bytes) => read.unwrap_or(0),
                _ = server.wait() => rustix::io::read(&from_server, &mut bytes).unwrap_or(0),
            };
            if length == 0 || to_git.write_all(&bytes[..length]).await.is_err() {
                drop(from_server);
                return None;
            }
            tally.add_bytes(proxy::Direction::In, length);
        }
    };
    let up = async {
        let start = match vet(&mut from_git).await {
            Ok(start) => start,
            Err(report) => return Some(report),
        };
        let counted = Counted { stream: start.as_slice().chain(&mut from_git), tally };
        let _ = tokio::io::copy_buf(&mut BufReader::with_capacity(PIPE_BYTES, counted), &mut to_server).await;
        drop(to_server);
        std::future::pending().await
    };
    let Some(report) = futures_lite::future::or(down, up).await else { return Ok(server.wait().await?.code()) };
    server.kill().await?;
    let mut nowhere = tokio::io::sink();
    let _ = tokio::join!(to_git.write_all(&report), tokio::io::copy_buf(&mut from_git, &mut nowhere));
    Ok(Some(0))
}

/// Reads until `parse` makes something of the bytes so far, or they end.
async fn read_start<T>(
    from: &mut (impl AsyncRead + Unpin),
    parse: impl Fn(&[u8]) -> Option<T>,
) -> (Vec<u8>, Option<T>) {
    let mut start = Vec::with_capacity(8192);
    while start.len() < LONGEST_START && from.read_buf(&mut start).await.is_ok_and(|length| length > 0) {
        if let Some(parsed) = parse(&start) {
            return (start, Some(parsed));
        }
    }
    (start, None)
}

struct Pushing<'a> {
    egress: &'a Egress,
    remote: &'a Remote,
    stub: BorrowedFd<'a>,
    event: audit::Network,
}

impl Pushing<'_> {
    /// Reads and judges the references that git wants to change.
    async fn vet(&self, from_git: &mut FromGit) -> Vetted {
        match read_start(from_git, Push::parse_start).await {
            (start, None) if start.is_empty() => Ok(start),
            (start, Some(Ok(push))) => match self.judge(&push).await {
                Ok(()) => Ok(start),
                Err(reason) => Err(push.rejection(&format!("corral: {reason}"))),
            },
            _ => Err(wire::error(
                &self.refuse("The references of this push cannot be read. Push without --signed".into()),
            )),
        }
    }

    fn refuse(&self, cause: String) -> String {
        proxy::refuse(self.egress, audit::Network { reason: format!("{cause}."), ..self.event.clone() }).to_string()
    }

    async fn judge(&self, push: &Push) -> Result<(), String> {
        if push.updates.is_empty() {
            return Ok(());
        }
        let default =
            self.default_branch().await.map_err(|cause| self.refuse(format!("The push cannot be checked: {cause}")))?;
        let Some(reason) = push::objection(self.egress, self.remote, push, default).await else { return Ok(()) };
        let question =
            audit::Network { reason, decided_by: audit::Decider::Policy, approver: None, ..self.event.clone() };
        let approval = proxy::ask_once(self.egress, self.stub, question, &push::details(push)).await;
        self.egress.record(approval.map_err(|refusal| refusal.to_string())?).map_err(|error| error.to_string())
    }

    async fn default_branch(&self) -> Result<DefaultBranch, String> {
        let address = &self.remote.address;
        let mut command = ssh(&self.egress.session, address, &[])?;
        let mut server = command
            .arg(service_line("git-upload-pack", address))
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| error.to_string())?;
        let parse = |bytes: &[u8]| Some(wire::default_branch(bytes)).filter(|read| *read != Err(Unread::Unfinished));
        match read_start(server.stdout.as_mut().ok_or("ssh has no output")?, parse).await {
            (_, Some(Ok(default))) => Ok(default),
            (start, None) if start == b"0000" => Ok(None),
            _ => Err("the server did not say which its default branch is".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_for_a_remote_only_with_its_user_host_port_and_repository() {
        let address = Address::parse("ssh://git@a.test:2222/o/r.git").unwrap();
        let is_lent = |line: &str| {
            let call = Call::parse(&line.split('|').map(str::to_owned).collect::<Vec<_>>()).unwrap();
            call.is_for(&address) && call.direction().is_some()
        };
        assert!(is_lent("-o|SendEnv=GIT_PROTOCOL|-p|2222|git@a.test|git-upload-pack '/o/r.git'"));
        assert!(is_lent("-p|2222|--|git@a.test|git-lfs-authenticate /o/r.git upload"));
        for line in [
            "git@a.test|git-upload-pack '/o/r.git'",
            "-p|2222|root@a.test|git-upload-pack '/o/r.git'",
            "-p|2222|git@a.test|git-upload-pack '/o/other.git'",
            "-p|2222|git@a.test|git-upload-pack '/o/r.git'; id",
            "-p|2222|git@a.test|sh '/o/r.git'",
        ] {
            assert!(!is_lent(line), "{line}");
        }
    }
}
