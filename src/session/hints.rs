//! Says why the sandbox made a command fail, so that nobody need guess or try to work round it.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::Path;

use super::enclosure::Enclosure;
use super::{Denial, Session};
use crate::audit::NoticeKind;
use crate::audit::secret_names::mentions_secret;
use crate::engine::{Decision, Engine};
use crate::paths::{normalize, resolve};
use crate::planner::{Environment, MODEL_VARIABLES};
use crate::policy::{Allowance, AllowanceKind, SCRATCH_DIRS};
use crate::proxy::SocketTable;
use crate::rule::Access;
use crate::sandbox::OWN_DIR;

const TAIL: u64 = 8 << 10;
const MOST_HINTS: usize = 3;
/// How many words of a command, and of a line of its output, are looked at.
const MOST_WORDS: usize = 200;
/// What the C library calls the errors that a sandbox gives, in lower case, and whether only a write gets each.
const ERRORS: [(&str, bool); 5] = [
    ("read-only file system", true),
    ("device or resource busy", true),
    ("permission denied", false),
    ("operation not permitted", false),
    ("no such file or directory", false),
];
/// A shell sets these itself.
const SHELLS_OWN: [&str; 6] = ["PWD", "OLDPWD", "SHLVL", "SHELL", "HOSTNAME", "_"];

/// A command that has ended with another status than 0.
pub struct Failed<'a> {
    pub session: &'a Session,
    pub enclosure: &'a Enclosure,
    pub engine: &'a Engine,
    pub text: &'a str,
    /// The variables that it had.
    pub env: &'a Environment,
    /// Its standard error.
    pub errors: BorrowedFd<'a>,
    /// How much that had when the command started.
    pub earlier_output: u64,
    pub cwd: &'a Path,
}

/// What the sandbox has refused since the session had `earlier` denials.
pub fn of_denials(session: &Session, earlier: u64) -> Vec<String> {
    let denials = session.log.sandbox_denials_since(earlier);
    let hint = |denial: &Denial| {
        if denial.is_file { format!("{}: {}", denial.what, denial.why()) } else { denial.reason.clone() }
    };
    let mut hints: Vec<_> = denials.iter().take(MOST_HINTS).map(hint).collect();
    if denials.len() > MOST_HINTS {
        hints.push(format!("and {} more", denials.len() - MOST_HINTS));
    }
    hints
}

/// Names the programs that the seccomp filter has killed, to the person too.
pub fn of_kills(session: &Session, enclosure: &Enclosure) -> Vec<String> {
    let hint = |name| {
        format!(
            "{name} was killed for a system call of another architecture, as a 32-bit program makes. No policy allows \
            those. Use a 64-bit build, or run it outside the sandbox"
        )
    };
    let hints: Vec<_> = enclosure.sandbox.take_kills().into_iter().take(MOST_HINTS).map(hint).collect();
    for hint in &hints {
        session.log.notice(NoticeKind::Inferred, hint.clone());
    }
    hints
}

/// Why a job lacks the host's own `path`, if that exists and a grant would give it.
pub fn unseen(engine: &Engine, enclosure: &Enclosure, path: &Path, access: Access) -> Option<Decision> {
    let is_own = ["/proc", "/sys", "/dev", OWN_DIR].iter().any(|own| path.starts_with(own))
        || SCRATCH_DIRS.iter().any(|own| Path::new(own).starts_with(path));
    let home = Path::new(enclosure.env.get("HOME")?);
    if is_own || home.starts_with(path) || path.starts_with(home.join(crate::planner::AGENT_STATE)) || !path.exists() {
        return None;
    }
    let obstacle = engine.obstacle(path, access, &resolve)?;
    // An earlier grant has left an empty file or directory in the private home, or has been covered.
    let inside = enclosure.view.inside(&enclosure.sandbox.resolve(path).ok()?);
    let is_lacking = inside.symlink_metadata().map_or(true, |found| {
        let is_empty = inside.read_dir().map_or(found.len() == 0, |mut entries| entries.next().is_none());
        let is_read_only = access == Access::Write && path.metadata().is_ok_and(|host| host.ino() == found.ino());
        is_empty || is_read_only || found.mode() & 0o777 == 0
    });
    (is_lacking && obstacle.rule.as_deref().is_some_and(|key| key.starts_with("filesystem.allow_"))).then_some(obstacle)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_gap = |c: char| c.is_whitespace() || "'\"`:,;=‘’()<>|&[]".contains(c);
    text.split(is_gap).filter(|word| !word.is_empty()).take(MOST_WORDS)
}

impl Failed<'_> {
    /// Infers the causes from its text and its output, and says those to the person too. The session had `earlier`
    /// denials when it started.
    pub fn infer(&self, earlier: u64) -> Vec<String> {
        let output = self.tail().unwrap_or_default();
        let lines: Vec<_> = output.lines().rev().take(40).collect();
        let mut hints = self.of_errors(&lines, &self.session.log.sandbox_denials_since(earlier));
        // These tell what the host has, which a locked policy keeps to itself.
        if !self.session.policy().locked {
            let texts: Vec<_> = [self.text].into_iter().chain(lines.iter().copied()).collect();
            if hints.is_empty() {
                hints.extend(texts.iter().flat_map(|text| words(text)).filter_map(|word| self.of_path(word)));
            }
            hints.extend(self.of_variables(&texts));
            hints.extend(self.of_ports(&texts));
        }
        let source = if output.is_empty() { "the command" } else { "the error output" };
        let hints = hints.into_iter().take(MOST_HINTS).map(|hint| format!("inferred from {source}: {hint}"));
        hints.inspect(|hint| self.session.log.notice(NoticeKind::Inferred, hint.clone())).collect()
    }

    fn tail(&self) -> Option<String> {
        let path = format!("/proc/self/fd/{}", self.errors.as_raw_fd());
        let length = std::fs::metadata(&path).ok().filter(std::fs::Metadata::is_file)?.len();
        let start = length.saturating_sub(TAIL).max(self.earlier_output);
        let mut bytes = vec![0; length.checked_sub(start)? as usize];
        File::open(path).ok()?.read_exact_at(&mut bytes, start).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// `known` are the denials that need no inferring.
    fn of_errors(&self, lines: &[&str], known: &[Denial]) -> BTreeSet<String> {
        let mut hints = BTreeSet::new();
        for line in lines {
            let lower = line.to_lowercase();
            let Some((error, is_write)) = ERRORS.iter().find(|(error, _)| lower.contains(error)) else { continue };
            // The first word is the program that complains.
            let is_named = |word: &&str| !line.starts_with(*word) || line.matches(':').count() == 1;
            for word in words(line).filter(|word| word.contains(['/', '.'])).filter(is_named).take(4) {
                let path = normalize(&self.cwd.join(word));
                // No grant changes what these show.
                if ["/proc", "/sys", "/dev", OWN_DIR].iter().any(|own| path.starts_with(own))
                    || known.iter().any(|denial| path.as_os_str() == &*denial.what)
                {
                    continue;
                }
                // What the host lacks too is not the sandbox's doing, nor is a missing file in the working directory.
                if error.starts_with("no such") && !self.session.policy().locked && !path.exists() {
                    continue;
                }
                let may_be_write = !(error.starts_with("no such") && path.starts_with(self.cwd));
                // It is a mount, and would be one under a grant too.
                let is_ungranted = |it: Decision| it.rule.as_deref() == Some("filesystem.allow_write");
                if error.contains("busy")
                    && self.engine.obstacle(&path, Access::Write, &resolve).is_some_and(is_ungranted)
                {
                    hints.insert(format!("The sandbox shows {} by itself, so it cannot be replaced.", path.display()));
                    continue;
                }
                let obstacle = |access| self.engine.obstacle(&path, access, &resolve).map(|it| it.with_source());
                let on_reading =
                    if *is_write { None } else { self.of_socket(&path).or_else(|| obstacle(Access::Read)) };
                hints.extend(on_reading.or_else(|| obstacle(Access::Write).filter(|_| may_be_write)));
            }
        }
        hints
    }

    fn of_path(&self, word: &str) -> Option<String> {
        let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| word.strip_prefix(start));
        let path = match in_home {
            Some(below) => self.session.places().home.join(below),
            None if word.starts_with('/') || word.starts_with("../") => self.cwd.join(word),
            None => return None,
        };
        let path = normalize(&path);
        let obstacle = unseen(self.engine, self.enclosure, &path, Access::Read)?;
        Some(self.of_socket(&path).unwrap_or(obstacle.reason))
    }

    fn of_socket(&self, path: &Path) -> Option<String> {
        let policy = self.session.policy();
        let is_lacking =
            !policy.locked && path.metadata().ok()?.file_type().is_socket() && !self.enclosure.sandbox.exists(path);
        let remedy = Allowance::new(AllowanceKind::Socket, path.display()).remedy_under(&policy);
        is_lacking.then(|| format!("The sandbox does not show the socket {}. {remedy}", path.display()))
    }

    /// The caller's variables that the command, or its complaint, names and lacked.
    fn of_variables(&self, texts: &[&str]) -> Vec<String> {
        let policy = self.session.policy();
        let names = texts.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
        let is_left_out = |name: &&str| {
            self.session.launch.request.env.get(name).is_some()
                && self.env.get(name).is_none()
                && name.chars().any(|c| c.is_ascii_uppercase())
                && !SHELLS_OWN.contains(name)
                && !MODEL_VARIABLES.contains(name)
                && !policy.env.denies(name)
        };
        let hint = |name: &str| {
            let is_open = policy.bounds.excludes_variable(name).is_none();
            let remedy = Allowance::new(AllowanceKind::Variable, name).remedy(is_open);
            let lending =
                if mentions_secret(name) { " Under [credentials], a job can use it without holding it." } else { "" };
            format!("The variable {name} is set outside, and left out here. {remedy}{lending}")
        };
        names.filter(is_left_out).map(hint).collect()
    }

    /// The ports of the host's loopback that are named beside a refused connection, and on which the host listens.
    fn of_ports(&self, texts: &[&str]) -> Vec<String> {
        let policy = self.session.policy();
        let mentions =
            |words: &[&str]| texts.iter().any(|text| words.iter().any(|it| text.to_lowercase().contains(it)));
        if !mentions(&["localhost", "127.0.0.1", "::1"]) {
            return Vec::new();
        }
        let on_host = SocketTable::of_host().listening_ports();
        let inside = SocketTable::of(self.enclosure.sandbox.socket_tables()).listening_ports();
        let numbers = texts.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.'));
        let is_hosts = |port: &u16| on_host.contains(port) && !inside.contains(port) && *port > 1;
        let hint = |port| {
            let remedy =
                Allowance::new(AllowanceKind::Port, port).remedy(policy.bounds.excludes_host_port(port).is_none());
            format!("The sandbox has a loopback of its own, and port {port} is the host's. {remedy}")
        };
        numbers.filter_map(|number| number.parse().ok()).filter(is_hosts).map(hint).collect()
    }
}
