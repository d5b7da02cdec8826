//! Policies: reading them, and merging their layers into the one that a session obeys.
//!
//! [`Sources`] holds the texts, each of which parses into a [`Layer`]. A [`Stack`] of layers resolves into a
//! [`Policy`]. `keys/table.rs` declares the keys, and `docs/policy.md` describes them and the rules of the merge.

mod allowance;
mod ceiling;
mod choices;
mod credential;
mod denials;
mod diff;
pub mod document;
mod error;
mod groups;
mod implied;
mod index;
mod items;
mod keys;
mod layer;
mod listing;
mod merge;
mod model;
mod origin;
mod ports;
#[cfg(any(test, feature = "testing"))]
pub mod scratch;
mod server;
mod setup;
mod shadows;
mod show;
mod sources;
mod stack;
mod stamp;
#[cfg(test)]
mod tests;
mod text;
mod trust;
pub mod values;

pub use allowance::{Allowance, AllowanceKind};
pub use error::{Error, Note, NoteKind};
pub use items::LONGEST_SERVER_NAME;
pub use layer::Layer;
pub use listing::{inline, key};
pub use model::*;
pub use ports::PortRange;
pub use server::{ServerLaunch, endpoint, references};
pub use setup::{Bounds, Setup, UnshownProgram};
pub use sources::{Installed, Places, Source, Sources};
pub use stack::{Effective, Stack};
pub use stamp::FileStamp;
pub use text::Text;
pub use trust::Trust;
pub use values::word;
