//! The audit trail: one hash-chained JSON Lines file per session, and a chained index of sessions.
//!
//! `docs/audit.md` defines the format.

mod chain;
mod event;
mod fields;
mod journal;
mod reader;
mod redact;
mod store;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

pub use self::event::*;
pub use self::fields::{is_denial, subject, text};
pub use self::reader::{Record, records};
pub use self::redact::Redactor;
pub use self::store::{Directory, Store};
pub use self::writer::{Subject, Writer};

/// The version of the record format.
const FORMAT: u32 = 1;

/// The audit directory under a state directory.
pub fn directory(state_dir: &Path) -> PathBuf {
    state_dir.join("audit")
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
