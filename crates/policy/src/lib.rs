//! Rules, policies and the decisions that follow from them. Nothing here starts a process or uses the network.

pub mod engine;
pub mod policy;
pub mod rule;
pub mod shell;

use corral_audit::{self as audit, printing};
use corral_sandbox::{glob, paths};

/// How property tests run: the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    // `scripts/fuzz` sets PROPTEST_CASES and PROPTEST_RNG_SEED, which outrank these.
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
