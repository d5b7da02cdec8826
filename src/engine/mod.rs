//! Decides a tool call from a policy and the facts about it. Nothing here touches the machine.

mod types;

pub use types::*;
