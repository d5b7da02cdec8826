//! Everything that crosses between a sandbox and the network. It runs in the supervisor, on one thread.

mod chain;
mod client;
mod dial;
mod socks;
mod tls;
mod upstream;

pub use self::upstream::{Error, Upstream};
use crate::rule::Host;

/// Whether `host` means this machine, whatever any resolver says.
fn is_loopback(host: &Host) -> bool {
    match host {
        Host::Name(name) => name == "localhost",
        Host::Ip(address) => address.is_loopback(),
    }
}
