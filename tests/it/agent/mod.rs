//! The real Claude Code CLI under Corral, with a scripted model.

mod gate;
