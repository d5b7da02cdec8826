//! What is particular to Claude Code: its options, its settings and its protocol.

pub mod layers;
pub mod mapping;
