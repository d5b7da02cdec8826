//! Reads what other processes send, within bounds and without blocking the thread.

pub mod json;
pub mod lines;
pub mod waiting;
