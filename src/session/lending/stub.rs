//! What a job's git finds in place of ssh, a credential helper and the programs that sign, and the supervisor's side of that.

use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;

use super::git_ssh::{self, RUN_INSIDE};
use super::remotes::RULE;
use super::{git_http, signing};
use crate::audit::{Event, NoticeKind};
use crate::channel::{Channel, exactly};
use crate::planner::Environment;
use crate::policy::{Lending, Policy, Toolchain};
use crate::sandbox::stub::{FOR_GIT, GIT_SOCKET, ShellRequest};
use crate::sandbox::{Access, Outcome, Plan, Source, programs};
use crate::session::Error;
use crate::session::network::{Egress, SandboxRole};
use crate::wire::lines;
use crate::wire::waiting::{Listener, Receive};

/// The sandbox's git configuration names the signers in here.
const DIRECTORY: &str = "/.corral/git";
/// Each starts programs outside, so further ones wait.
const MOST_AT_ONCE: usize = 32;

/// Adds the stub and its socket to a plan. Returns whether the sandbox has them.
pub fn plan_stub(policy: &Policy, role: &SandboxRole, plan: &mut Plan, env: &mut Environment) -> bool {
    // A job that was given an agent, or an ssh command, uses that.
    let has_own_ssh = ["SSH_AUTH_SOCK", "GIT_SSH_COMMAND", "GIT_SSH"].iter().any(|name| env.get(name).is_some());
    let lends_ssh = role.borrows_git() && policy.git.credentials.value != Lending::Deny && !has_own_ssh;
    if !lends_ssh && !policy.filesystem.has_toolchain(Toolchain::Git) {
        return false;
    }
    let Some(program) = programs::path(programs::SANDBOX).ok().filter(|path| path.exists()) else { return false };
    let stub = format!("{DIRECTORY}/{FOR_GIT}");
    let gpg = |program, format| {
        format!("case \" $* \" in *' -bsau '*) exec {stub} sign {format} ;; *) exec {program} \"$@\" ;; esac")
    };
    let scripts = [
        ("gpg", gpg("gpg", "openpgp")),
        ("gpgsm", gpg("gpgsm", "x509")),
        (
            "ssh-keygen",
            format!(
                "[ \"$2\" = sign ] || exec ssh-keygen \"$@\"\nfor file; do :; done\nsignature=$(cat \"$file\" | {stub} sign ssh) && echo \"$signature\" >\"$file.sig\""
            ),
        ),
        (
            "ssh",
            format!(
                "{stub} ssh \"$@\"\nstatus=$?\n[ $status = {RUN_INSIDE} ] || exit $status\nexec sh -c \"$(git config core.sshCommand || echo ssh)\"' \"$@\"' ssh \"$@\""
            ),
        ),
    ];
    for (name, text) in scripts {
        plan.mount(format!("{DIRECTORY}/{name}"), Source::Text(format!("#!/bin/sh\n{text}\n")));
    }
    plan.mount(stub, Source::Host(program, Access::Read));
    plan.mount(GIT_SOCKET, Source::Listener);
    plan.grant(GIT_SOCKET, Access::Socket, false);
    if lends_ssh {
        env.set("GIT_SSH_COMMAND", format!("{DIRECTORY}/ssh"));
    }
    true
}

/// Serves the stub for as long as the returned task is kept.
pub fn serve_stub(egress: Rc<Egress>, socket: OwnedFd) -> Result<JoinSet<()>, Error> {
    let listener = Listener::new(socket).map_err(Error::system("listen for git"))?;
    let mut task = JoinSet::new();
    task.spawn_local(async move {
        let mut running = JoinSet::new();
        loop {
            let stub = listener.accept().await;
            let egress = egress.clone();
            running.spawn_local(async move {
                let (request, streams) = stub.next_within::<ShellRequest>(1 << 20).await.ok()??;
                let outcome = tokio::select! {
                    outcome = answer(&egress, &stub, request, exactly(streams).ok()?) => outcome,
                    _ = stub.next::<i32>() => Err("interrupted".into()),
                };
                stub.send(
                    &outcome.map_or_else(|cause| Outcome::NotStarted { missing: false, cause }, Outcome::Exited),
                    &[],
                )
                .ok()
            });
            while running.try_join_next().is_some() {}
            if running.len() >= MOST_AT_ONCE {
                running.join_next().await;
            }
        }
    });
    Ok(task)
}

async fn answer(egress: &Egress, stub: &Channel, request: ShellRequest, streams: [OwnedFd; 3]) -> Result<i32, String> {
    let arguments: Vec<_> = request.arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    match arguments.split_first() {
        Some((verb, [format])) if verb == "sign" => {
            signing::sign(egress, format, streams).await.map(|()| 0).map_err(|cause| {
                let message = format!("nothing was signed: {cause}");
                egress.session.log.note(&Event::Notice { kind: NoticeKind::Signature, message: message.clone() });
                message
            })
        }
        Some((verb, [operation])) if verb == "credential" => {
            let [input, output, _] = streams;
            let exchange = async {
                let question = lines::read_all(lines::reader(input)?).await?;
                match git_http::stand_in_login(egress, &String::from_utf8_lossy(&question)) {
                    Some(login) if operation == "get" => lines::writer(output)?.write_all(login.as_bytes()).await,
                    _ => Ok(()),
                }
            };
            exchange.await.map(|()| 0).map_err(|error| error.to_string())
        }
        Some((verb, rest)) if verb == "ssh" => {
            let is_version_2 = Environment::from(request.env).get("GIT_PROTOCOL") == Some("version=2");
            git_ssh::serve(egress, stub.as_fd(), rest, is_version_2, streams).await
        }
        _ => Err(format!("this program is for git, under {RULE}")),
    }
}
