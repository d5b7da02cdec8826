//! Corral hosts coding agents under one policy, a kernel sandbox and an audit trail.
//!
//! The stable interfaces are the programs, their JSON output and the D-Bus service. This library only
//! holds the large program's entry point. `docs/architecture.md` maps the crates and modules.

mod authority;
mod claude;
mod cli;
mod daemon;
mod git;
mod mcp;
mod overlay;
mod patch;
mod planner;
mod proxy;
mod saving;
mod session;
mod undo;
mod wire;

use corral_audit::{self as audit, printing};
use corral_policy::{engine, policy, rule, shell};
use corral_sandbox::{self as sandbox, cgroup, channel, os_text, paths, processes, sys};

pub use self::cli::corral;

/// How property tests run: the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    // `scripts/fuzz` sets PROPTEST_CASES and PROPTEST_RNG_SEED, which outrank these.
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
