//! The audit trail: one hash-chained JSON Lines file per session, and a chained index of sessions.
//!
//! `docs/audit.md` defines the format.

mod call;
mod chain;
mod checkpoint;
mod effects;
mod event;
mod fields;
mod journal;
mod lines;
mod mentions;
pub mod printing;
mod reader;
mod record;
mod redact;
mod retention;
pub mod secret_names;
mod store;
#[cfg(test)]
mod tests;
mod totals;
mod verify;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

pub use self::call::call_subject;
pub use self::checkpoint::Checkpoint;
pub use self::effects::*;
pub use self::event::*;
pub use self::fields::{Fields, Word};
pub use self::mentions::is_listed_in_git;
pub use self::reader::{Entry, Filter, NameTest, Reader};
pub use self::record::{Body, Record, Stamp};
pub use self::redact::Redactor;
pub use self::retention::prune;
pub use self::store::{Directory, Fleet, Store, kept_policy};
pub use self::totals::{SessionSoFar, Totals};
pub use self::verify::{Findings, Problem, verify};
pub use self::writer::{Subject, Writer};

/// The version of the record format.
const FORMAT: u32 = 1;

/// The audit directory under a state directory.
pub fn directory(state_dir: &Path) -> PathBuf {
    state_dir.join("audit")
}

/// The events of an index. No log has one of these.
const INDEX_EVENTS: [&str; 4] = ["opened", "closed", "pruned", "archived"];

/// The prefix of the trail that a file of a [`Store`] is in.
fn trail_of(name: &str) -> &str {
    name.rfind('/').map_or("", |slash| &name[..=slash])
}

/// The session whose log has this name.
fn session_of(name: &str) -> Option<&str> {
    name[trail_of(name).len()..].strip_suffix(".jsonl")
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write the audit log {}: {cause}. Nothing runs unrecorded; free some space or fix the permissions there", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot read the audit log {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}:{line}: not an audit record: {cause}", path.display())]
    Malformed { path: PathBuf, line: u64, cause: String },
}

/// How property tests run: the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    // `scripts/fuzz` sets PROPTEST_CASES and PROPTEST_RNG_SEED, which outrank these.
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
