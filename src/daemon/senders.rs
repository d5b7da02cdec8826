//! Asks the bus who is behind a name, over a connection that no caller's messages hold up.

use std::collections::HashMap;
use std::sync::Mutex;

use zbus::Connection;
use zbus::fdo::DBusProxy;
use zbus::names::UniqueName;

use super::{Error, lock};

/// Twice the connections that a system bus usually takes.
const MOST_KNOWN: usize = 4096;

/// As the bus saw them when the connection was made.
#[derive(Clone, Copy, Debug)]
pub struct Sender {
    pub uid: u32,
    pub pid: u32,
}

#[derive(Debug)]
pub struct Senders {
    bus: DBusProxy<'static>,
    /// A bus never uses a name twice.
    known: Mutex<HashMap<String, Sender>>,
}

impl Senders {
    pub async fn new(connection: &Connection) -> zbus::Result<Self> {
        Ok(Self { bus: DBusProxy::new(connection).await?, known: Mutex::default() })
    }

    pub async fn find(&self, name: Option<&UniqueName<'_>>) -> Result<Sender, Error> {
        let unknown = || Error::AccessDenied("the bus does not say who is calling".into());
        let name = name.ok_or_else(unknown)?;
        if let Some(sender) = lock(&self.known).get(name.as_str()) {
            return Ok(*sender);
        }
        let credentials = self.bus.get_connection_credentials(name.clone().into()).await.map_err(Error::failed)?;
        let (uid, pid) = credentials.unix_user_id().zip(credentials.process_id()).ok_or_else(unknown)?;
        let mut known = lock(&self.known);
        if known.len() == MOST_KNOWN {
            known.clear();
        }
        known.insert(name.to_string(), Sender { uid, pid });
        Ok(Sender { uid, pid })
    }
}
