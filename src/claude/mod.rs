//! What is particular to Claude Code: its options, its settings and its protocol.

pub mod arguments;
pub mod available_models;
pub mod blocks;
pub mod checkout;
pub mod frames;
pub mod gateway;
pub mod hook_handler;
pub mod hooks;
pub mod layers;
pub mod managed;
pub mod mapping;
pub mod model_api;
pub mod prices;
pub mod protocol;
pub mod providers;
pub mod reply_events;
pub mod requests;
pub mod sdk_options;
pub mod sign_in_rules;
pub mod task;
