//! The table of policy keys, and what each kind of key means.
//!
//! `table` declares every key once, with its kind. A kind says how such a key is merged, clipped by a ceiling, compared
//! and shown. `section` makes the structs from the table, and runs each of those steps over all keys of a section.

mod changes;
mod clipping;
mod kind;
#[cfg(test)]
pub mod laws;
mod levels;
mod limits;
mod list_types;
mod lists;
mod merging;
mod mode;
mod protected;
mod restrictions;
mod section;
mod switches;
mod table;
mod variables;

pub use changes::{Change, Edit, Widenings};
pub use clipping::Clip;
pub use list_types::clip_hosts;
pub use lists::widen;
pub use merging::{Merge, Role};
pub use restrictions::restrict;
pub use section::Section;
pub use table::*;
