//! The real Claude Code CLI under Corral, with a scripted model.

mod control;
mod gate;
pub mod mcp;
mod options;
mod planted;
mod spellings;
mod start;
pub mod terminal;
