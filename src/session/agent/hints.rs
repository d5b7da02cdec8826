//! Tells the model which rule made a command fail, so that it need not guess or try to work round the sandbox.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Agent;
use crate::audit::NoticeKind;
use crate::paths::{normalize, resolve};
use crate::rule::Access;
use crate::sandbox::{OWN_DIR, Outcome};
use crate::session::Denial;

const TAIL: u64 = 8 << 10;
const MOST_HINTS: usize = 3;
/// What the C library calls the errors that a sandbox gives, in lower case, and whether only a write gets each.
const ERRORS: [(&str, bool); 5] = [
    ("read-only file system", true),
    ("device or resource busy", true),
    ("permission denied", false),
    ("operation not permitted", false),
    ("no such file or directory", false),
];

/// `denials_before` is how many the session had when the command started. `errors` is its standard error.
pub fn after_command(
    agent: &Agent,
    denials_before: u64,
    outcome: &Outcome,
    errors: &OwnedFd,
    cwd: &Path,
) -> Vec<String> {
    let denials = agent.session.log.sandbox_denials_since(denials_before);
    let hint = |denial: &Denial| {
        if denial.is_file { format!("{}: {}", denial.what, denial.why()) } else { denial.reason.clone() }
    };
    let mut hints: Vec<_> = denials.iter().take(MOST_HINTS).map(hint).collect();
    if denials.len() > MOST_HINTS {
        hints.push(format!("and {} more", denials.len() - MOST_HINTS));
    }
    if *outcome != Outcome::Exited(0) {
        for hint in inferred(agent, &tail(errors).unwrap_or_default(), cwd, &denials).into_iter().take(MOST_HINTS) {
            let message = format!("inferred from the error output: {hint}");
            agent.session.log.notice(NoticeKind::Inferred, message.clone());
            hints.push(message);
        }
    }
    hints
}

fn tail(errors: &OwnedFd) -> Option<String> {
    let path = format!("/proc/self/fd/{}", errors.as_raw_fd());
    let length = std::fs::metadata(&path).ok().filter(std::fs::Metadata::is_file)?.len();
    let mut bytes = vec![0; length.min(TAIL) as usize];
    File::open(path).ok()?.read_exact_at(&mut bytes, length.saturating_sub(TAIL)).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// `known` are the denials that need no inferring.
fn inferred(agent: &Agent, output: &str, cwd: &Path, known: &[Denial]) -> BTreeSet<String> {
    let engine = agent.gate.engine(&agent.session);
    let mut hints = BTreeSet::new();
    for line in output.lines().rev().take(40) {
        let lower = line.to_lowercase();
        let Some((error, is_write)) = ERRORS.iter().find(|(error, _)| lower.contains(error)) else { continue };
        let words =
            line.split([' ', '\'', '"', '`', ':', ',', '‘', '’', '(', ')']).filter(|word| word.contains(['/', '.']));
        // The first word is the program that complains.
        for word in words.filter(|word| !line.starts_with(*word) || line.matches(':').count() == 1).take(4) {
            let path = normalize(&cwd.join(word));
            // No grant changes what these show.
            if ["/proc", "/sys", "/dev", OWN_DIR].iter().any(|own| path.starts_with(own))
                || known.iter().any(|denial| path.as_os_str() == &*denial.what)
            {
                continue;
            }
            let accesses: &[Access] = if *is_write { &[Access::Write] } else { &[Access::Read, Access::Write] };
            for &access in accesses {
                // A missing file in the working directory is not the sandbox's doing.
                if access == Access::Write && error.starts_with("no such") && path.starts_with(cwd) {
                    continue;
                }
                if let Some(decision) = engine.obstacle(&path, access, &resolve) {
                    hints.insert(decision.with_source());
                    break;
                }
            }
        }
    }
    hints
}
