//! The integration tests. `scripts/test` fetches what they need.
#![expect(clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

mod agent;
mod audit;
mod auto;
mod check;
mod ci;
mod company;
mod daemon;
mod day;
mod differential;
mod doctor;
mod files;
mod kernel;
mod layers;
mod limits;
mod network;
mod policy;
mod process;
mod programs;
mod released;
mod run;
mod setup;
mod terminal;
mod world;
