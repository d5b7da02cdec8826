//! Stands in for the Claude Code CLI when an Agent SDK starts it.

fn main() {}
