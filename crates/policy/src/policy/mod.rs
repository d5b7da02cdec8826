//! Policies: reading them, and merging their layers into the one that a session obeys.
//!
//! [`Sources`] holds the texts, each of which parses into a [`Layer`]. A [`Stack`] of layers resolves into a
//! [`Policy`]. `docs/policy.md` has the keys and the rules of the merge.

mod ceiling;
mod defaults;
mod denials;
mod diff;
pub mod document;
mod error;
mod groups;
mod implied;
mod index;
mod items;
mod layer;
mod listing;
mod merge;
mod model;
#[cfg(any(test, feature = "testing"))]
pub mod scratch;
mod server;
mod setup;
mod shadows;
mod sources;
mod stack;
#[cfg(test)]
mod tests;
mod trust;
pub mod values;

pub use error::{Error, Note, NoteKind};
pub use items::LONGEST_SERVER_NAME;
pub use layer::{Layer, Text};
pub use listing::{inline, key};
pub use model::*;
pub use server::{ServerLaunch, endpoint, references};
pub use setup::{Bounds, Setup, UnshownProgram};
pub use sources::{Installed, Places, Source, Sources};
pub use stack::{Effective, Stack};
pub use trust::Trust;
pub use values::word;
