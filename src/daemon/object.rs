//! `org.corrald.Session1`

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use zbus::fdo;
use zbus::message::Header;

use super::access::Action;
use super::hosted::Hosted;
use super::rows::SessionRow;
use super::status::State;
use super::{Daemon, Error, link, wire};
use crate::authority::Order;

/// The properties that `PropertiesChanged` invalidates.
pub const CHANGING: &[&str] = &[
    "Kind",
    "Policy",
    "Workspace",
    "State",
    "Mode",
    "CostUsd",
    "Result",
    "TerminalReason",
    "Usage",
    "ExitStatus",
    "EndReason",
];

const PROPERTY_PATIENCE: Duration = Duration::from_secs(2);

pub struct Object {
    pub daemon: Arc<Daemon>,
    pub session: Arc<Hosted>,
}

impl Object {
    async fn order(&self, header: &Header<'_>, order: Order) -> Result<(), Error> {
        let caller = self.daemon.caller(header).await?;
        self.daemon.require_for(&caller, self.session.entry.uid, Action::ManageSessions).await?;
        if self.session.state() == State::Starting && !matches!(order, Order::Stop) {
            return Err(self.session.not_running());
        }
        let word = match &order {
            Order::Pause(true) => "pause",
            Order::Pause(false) => "resume",
            Order::Send(_) => "send",
            Order::Control(request) => request["subtype"].as_str().unwrap_or_default(),
            Order::Reload(_) => "reload",
            Order::Stop | Order::Evict(_) => "stop",
        };
        link::record_order(&self.daemon, &self.session, word, Some(caller.uid)).await;
        self.session.order(&order).await.map(drop)
    }

    /// The session's row, if the caller may see that.
    ///
    /// zbus keeps its tree of objects locked meanwhile. A launch waits for that lock, and every call behind the launch,
    /// so this must never wait for a person.
    async fn row(&self, header: Option<Header<'_>>) -> fdo::Result<SessionRow> {
        let denied = |error: Error| fdo::Error::AccessDenied(error.message());
        let header = header.ok_or_else(|| fdo::Error::AccessDenied("nobody is calling".into()))?;
        let caller = self.daemon.caller(&header).await.map_err(denied)?;
        let owner = self.session.entry.uid;
        let may = |action| self.daemon.may(&caller, action);
        let may_see =
            async { caller.uid == owner || may(Action::ReadAudit).await || may(Action::ManageSessions).await };
        if tokio::time::timeout(PROPERTY_PATIENCE, may_see).await != Ok(true) {
            let message = "another user's session needs the polkit action org.corrald.read-audit or \
                org.corrald.manage-sessions, without a password. Ask the administrator";
            return Err(fdo::Error::AccessDenied(message.into()));
        }
        Ok(self.session.describe())
    }
}

/// D-Bus has no null, so the empty string stands for it.
fn or_null(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

#[zbus::interface(name = "org.corrald.Session1", introspection_docs = false)]
impl Object {
    async fn send(&self, #[zbus(header)] header: Header<'_>, prompt: String) -> Result<(), Error> {
        self.order(&header, Order::Send(prompt)).await
    }

    async fn interrupt(&self, #[zbus(header)] header: Header<'_>) -> Result<(), Error> {
        self.order(&header, Order::Control(json!({"subtype": "interrupt"}))).await
    }

    async fn set_permission_mode(&self, #[zbus(header)] header: Header<'_>, mode: &str) -> Result<(), Error> {
        self.order(&header, Order::Control(json!({"subtype": "set_permission_mode", "mode": mode}))).await
    }

    async fn set_mcp_permission_mode_override(
        &self,
        #[zbus(header)] header: Header<'_>,
        server: &str,
        mode: &str,
    ) -> Result<(), Error> {
        let request =
            json!({"subtype": "set_mcp_permission_mode_override", "serverName": server, "mode": or_null(mode)});
        self.order(&header, Order::Control(request)).await
    }

    async fn set_model(&self, #[zbus(header)] header: Header<'_>, model: &str) -> Result<(), Error> {
        self.order(&header, Order::Control(json!({"subtype": "set_model", "model": or_null(model)}))).await
    }

    async fn pause(&self, #[zbus(header)] header: Header<'_>) -> Result<(), Error> {
        self.order(&header, Order::Pause(true)).await
    }

    async fn resume(&self, #[zbus(header)] header: Header<'_>) -> Result<(), Error> {
        self.order(&header, Order::Pause(false)).await
    }

    async fn stop(&self, #[zbus(header)] header: Header<'_>) -> Result<(), Error> {
        self.order(&header, Order::Stop).await
    }

    #[zbus(property(emits_changed_signal = "const"))]
    async fn id(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<String> {
        Ok(wire::string(&self.row(header).await?.id))
    }

    #[zbus(property(emits_changed_signal = "const"))]
    async fn user(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<String> {
        Ok(wire::string(&self.row(header).await?.user))
    }

    #[zbus(property(emits_changed_signal = "const"))]
    async fn output(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<String> {
        Ok(wire::string(&self.row(header).await?.output.unwrap_or_default()))
    }

    #[zbus(property(emits_changed_signal = "invalidates"))]
    async fn kind(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<String> {
        Ok(wire::string(&self.row(header).await?.kind))
    }

    #[zbus(property(emits_changed_signal = "invalidates"))]
    async fn policy(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<String> {
        Ok(wire::string(&self.row(header).await?.policy))
    }

    #[zbus(property(emits_changed_signal = "invalidates"))]
    async fn workspace(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<String> {
        Ok(wire::string(&self.row(header).await?.workspace))
    }

    #[zbus(property(emits_changed_signal = "invalidates"))]
    async fn state(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<String> {
        Ok(wire::string(&self.row(header).await?.state))
    }

    #[zbus(property(emits_changed_signal = "invalidates"))]
    async fn mode(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<String> {
        Ok(wire::string(&self.row(header).await?.mode))
    }

    #[zbus(property(emits_changed_signal = "invalidates"))]
    async fn result(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<String> {
        Ok(wire::string(&self.row(header).await?.result))
    }

    #[zbus(property(emits_changed_signal = "invalidates"))]
    async fn terminal_reason(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<String> {
        Ok(wire::string(&self.row(header).await?.terminal_reason))
    }

    #[zbus(property(emits_changed_signal = "invalidates"))]
    async fn usage(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<HashMap<String, u64>> {
        Ok(self.row(header).await?.usage.into_iter().collect())
    }

    #[zbus(property(emits_changed_signal = "invalidates"))]
    async fn end_reason(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<String> {
        Ok(wire::string(&self.row(header).await?.end_reason))
    }

    #[zbus(property(emits_changed_signal = "invalidates"))]
    async fn cost_usd(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<f64> {
        Ok(self.row(header).await?.cost_usd)
    }

    #[zbus(property(emits_changed_signal = "invalidates"))]
    async fn exit_status(&self, #[zbus(header)] header: Option<Header<'_>>) -> fdo::Result<i32> {
        Ok(self.row(header).await?.exit_status.and_then(|status| status.try_into().ok()).unwrap_or(-1))
    }
}
