//! The signals of the D-Bus interface.

use super::host::Host;
use super::object::CHANGING;
use super::wire::{PATH, Row, SESSION_INTERFACE, session_path};

/// A broadcast. Every user hears it, so it carries ids only. The first is always the session's.
pub enum Signal {
    Started(String),
    Ended(String),
    Changed(String),
    Denied(String, u64),
    ApprovalRequested(String, String),
    ApprovalClosed(String, String),
}

impl Signal {
    pub async fn emit(&self, bus: &zbus::Connection) -> zbus::Result<()> {
        let host = zbus::object_server::SignalEmitter::new(bus, PATH)?;
        match self {
            Self::Started(id) => Host::session_started(&host, session_path(id)).await,
            Self::Ended(id) => Host::session_ended(&host, session_path(id)).await,
            Self::Denied(id, seq) => Host::denied(&host, session_path(id), *seq).await,
            Self::ApprovalRequested(id, approval) => Host::approval_requested(&host, session_path(id), approval).await,
            Self::ApprovalClosed(id, approval) => Host::approval_closed(&host, session_path(id), approval).await,
            Self::Changed(id) => {
                let body = (SESSION_INTERFACE, Row::new(), CHANGING);
                let properties = "org.freedesktop.DBus.Properties";
                bus.emit_signal(None::<&str>, session_path(id), properties, "PropertiesChanged", &body).await
            }
        }
    }
}
