//! Policies: reading them, and merging their layers into the one that a session obeys.

mod model;

pub use model::*;
