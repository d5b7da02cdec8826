//! The files by which a job's clients trust the session's certificate.
//!
//! They start empty, each under a lease. The first program to open one waits while the keys are made and all are written,
//! so a session that opens none pays for none of that.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustix::fs::{Mode, OFlags};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::SandboxRole;
use crate::planner::{Environment, outranking_variables, projects_certificate_files};
use crate::policy::Places;
use crate::sandbox::{Plan, Source};
use crate::session::{Error, Session};
use crate::sys;

const DIRECTORY: &str = "/.corral/trust";
const BUNDLE: &str = "bundle.pem";
const ADDITIONS: &str = "additions.pem";
const JAVA_STORE: &str = "java.jks";

/// Fills the files in when they are needed, for as long as it is kept.
pub struct TrustFiles {
    _task: JoinSet<()>,
}

impl TrustFiles {
    pub const VARIABLES: [(&str, &str); 10] = [
        ("SSL_CERT_FILE", BUNDLE),
        ("CURL_CA_BUNDLE", BUNDLE),
        ("GIT_SSL_CAINFO", BUNDLE),
        ("REQUESTS_CA_BUNDLE", BUNDLE),
        ("PIP_CERT", BUNDLE),
        ("CARGO_HTTP_CAINFO", BUNDLE),
        ("AWS_CA_BUNDLE", BUNDLE),
        ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", BUNDLE),
        ("NODE_EXTRA_CA_CERTS", ADDITIONS),
        ("DENO_CERT", ADDITIONS),
    ];

    /// Adds their directory to a plan, and a handle on that.
    pub fn plan(plan: &mut Plan) {
        plan.mount(DIRECTORY, Source::Memory { mode: 0o755 });
        plan.handles.push(DIRECTORY.into());
    }

    pub fn set_variables(env: &mut Environment, places: &Places) {
        for (name, file) in Self::VARIABLES {
            env.set(name, format!("{DIRECTORY}/{file}"));
        }
        for name in outranking_variables(places) {
            env.set(name, format!("{DIRECTORY}/{ADDITIONS}"));
        }
        let others = env.get("JAVA_TOOL_OPTIONS").map(|options| format!(" {options}")).unwrap_or_default();
        env.set("JAVA_TOOL_OPTIONS", format!("-Djavax.net.ssl.trustStore={DIRECTORY}/{JAVA_STORE}{others}"));
    }

    /// `directory` is the handle that [`Self::plan`] asked for.
    pub fn create(session: &Rc<Session>, role: &SandboxRole, directory: &OwnedFd) -> Result<Self, Error> {
        Self::start(session.clone(), role.clone(), directory)
            .map_err(Error::system("give the sandbox its certificates"))
    }

    fn start(session: Rc<Session>, role: SandboxRole, directory: &OwnedFd) -> io::Result<Self> {
        let mut opened = signal(SignalKind::io())?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = |name| rustix::fs::openat(directory, name, flags, Mode::from_raw_mode(0o444)).map(File::from);
        let files = [create(BUNDLE)?, create(ADDITIONS)?, create(JAVA_STORE)?];
        let mut task = JoinSet::new();
        if files.iter().all(|file| sys::hold_back_readers(file).is_ok()) {
            task.spawn_local(async move {
                // The agent CLI always opens them, and takes longer to start than they take to make.
                if role != SandboxRole::Agent {
                    opened.recv().await;
                }
                if let Err(error) = fill(&session, &role, files) {
                    session.log.tell(&format!("cannot write the session's certificates: {error}"));
                }
            });
        } else {
            // The machine has leases switched off.
            fill(&session, &role, files)?;
        }
        Ok(Self { _task: task })
    }
}

fn fill(session: &Session, role: &SandboxRole, files: [File; 3]) -> io::Result<()> {
    // The agent CLI may hold a login.
    let is_job = *role != SandboxRole::Agent;
    let projects = if is_job { projects_certificate_files(&session.policy(), session.places()) } else { Vec::new() };
    let content =
        session.network.upstream.trust_files(&session.network.authority, &projects).map_err(io::Error::other)?;
    for (mut file, bytes) in files.into_iter().zip([content.bundle, content.additions, content.java_store]) {
        file.write_all(&bytes)?;
    }
    Ok(())
}
