//! Everything that crosses between a sandbox and the network. It runs in the supervisor, on one thread.
//! The daemon runs `model` and `upstream` too, to add the administrator's key.

mod addresses;
mod chain;
mod client;
mod dial;
mod dns;
mod egress;
mod egress_policy;
mod http;
mod listeners;
pub mod model;
mod question;
mod socks;
mod splice;
mod tls;
mod upstream;

pub use self::client::collect;
pub use self::egress::{objection, ruling};
pub use self::egress_policy::{EgressPolicy, HostDecision, Rules};
pub use self::listeners::{Traffic, accept_each, open_listeners, proxy_variables};
pub use self::upstream::Upstream;
