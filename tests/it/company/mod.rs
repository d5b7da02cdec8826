//! What a company asks for: its cloud's models, budgets, a trail of effects, candidate policies and real CI jobs.

mod budgets;
pub mod candidates;
mod providers;
mod runners;
mod trail;
