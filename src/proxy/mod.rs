//! Everything that crosses between a sandbox and the network. It runs in the supervisor, on one thread.
//! The daemon runs `model` and `upstream` too, to add the administrator's key.

mod addresses;
mod bodies;
mod certificates;
mod chain;
mod client;
mod dial;
mod dns;
mod downloads;
mod egress;
mod egress_policy;
mod exchange;
mod framing;
mod http;
mod identity;
mod listeners;
pub mod model;
mod opened;
mod question;
mod requests;
mod rulings;
mod secrets;
mod server;
mod socks;
mod splice;
mod tls;
mod unread;
mod upstream;
mod verifier;

pub use self::certificates::Authority;
pub use self::client::{AnyBody, answer, collect, whole};
pub use self::downloads::carries_credential;
pub use self::egress::{Failure, ask_once, refuse};
pub use self::egress_policy::{EgressPolicy, Extent, HostDecision, Rules};
pub use self::exchange::{Exchange, Permit};
pub use self::identity::Identity;
pub use self::listeners::{Traffic, accept_each, open_listeners, proxy_variables};
pub use self::requests::{Claim, Lender};
pub use self::rulings::{objection, request_ruling, ruling};
pub use self::secrets::Secrets;
pub use self::unread::Unread;
pub use self::upstream::{Site, Upstream};
