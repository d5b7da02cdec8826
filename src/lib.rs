//! Corral hosts coding agents under one policy, a kernel sandbox and an audit trail.
//!
//! The stable interfaces are the programs, their JSON output and the D-Bus service. This library only
//! holds their entry points. `docs/architecture.md` maps the modules.

mod audit;
mod authority;
mod cgroup;
mod channel;
mod claude;
mod cli;
mod daemon;
mod engine;
mod git;
mod json;
mod lines;
mod mcp;
mod os_text;
mod overlay;
mod paths;
mod planner;
mod policy;
mod processes;
mod proxy;
mod rule;
mod sandbox;
mod session;
mod shell;
mod sketch;
mod sys;
mod text;

pub use cli::{corral, corral_claude, corrald};
#[cfg(feature = "bench")]
#[doc(hidden)]
pub use engine::bench::Decider;

/// How property tests run: the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    // `scripts/fuzz` sets PROPTEST_CASES and PROPTEST_RNG_SEED, which outrank these.
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
