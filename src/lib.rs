//! Corral hosts coding agents under one policy, a kernel sandbox and an audit trail.
//!
//! The stable interfaces are the programs, their JSON output and the D-Bus service. This library only
//! holds their entry points. `docs/architecture.md` maps the modules.

mod audit;
mod authority;
mod channel;
mod claude;
mod cli;
mod engine;
mod paths;
mod planner;
mod policy;
mod proxy;
mod rule;
mod sandbox;
mod session;
mod shell;
mod sys;
mod text;

pub use cli::corral;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub use engine::bench::Decider;
