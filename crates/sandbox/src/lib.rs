//! The trusted base: all that Corral runs as root or inside a sandbox. It knows nothing of policies or agents.
//!
//! [`Sandbox`] builds a sandbox from a finished [`Plan`], and starts programs in it. Its [`broker`] makes
//! their changes to the host's files. [`launcher`] gives the daemon a
//! supervisor for a user, and [`stub`] stands for the agent CLI's shell.

pub mod access;
pub mod broker;
pub mod cgroup;
pub mod channel;
pub mod glob;
mod graft;
mod guards;
mod handle;
mod health;
mod init;
pub mod keeper;
pub mod launcher;
mod lockdown;
mod mounts;
mod net;
pub mod os_text;
pub mod paths;
mod plan;
pub mod processes;
pub mod programs;
mod seccomp;
pub mod stub;
pub mod sys;
mod tracer;
mod tree;
mod wire;

pub use self::handle::{Process, Sandbox};
pub use self::health::Health;
pub use self::lockdown::{ABI_WITH_SOCKETS, features, landlock_abi};
pub use self::plan::*;
pub use self::wire::{Error, Outcome, SocketKind};

/// How property tests run: the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    // `scripts/fuzz` sets PROPTEST_CASES and PROPTEST_RNG_SEED, which outrank these.
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
