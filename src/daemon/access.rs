//! Who is calling, and what they may do. Identity comes from the bus, and rights from polkit.

use std::collections::HashMap;
use std::{fs, io};

use nix::unistd::{Uid, User};
use zbus::fdo::DBusProxy;
use zbus::message::{Flags, Header};
use zbus_polkit::policykit1::{AuthorityProxy, CheckAuthorizationFlags, Subject};

use super::{Daemon, Error, aside};

/// The actions of `systemd/org.corrald.policy`.
#[derive(Clone, Copy)]
pub enum Action {
    Launch,
    UseModelKey,
    ManageSessions,
    ReadAudit,
    AnswerOwn,
    AnswerAny,
    Reload,
}

impl Action {
    fn id(self) -> &'static str {
        match self {
            Self::Launch => "org.corrald.launch",
            Self::UseModelKey => "org.corrald.use-model-key",
            Self::ManageSessions => "org.corrald.manage-sessions",
            Self::ReadAudit => "org.corrald.read-audit",
            Self::AnswerOwn => "org.corrald.answer-own-approvals",
            Self::AnswerAny => "org.corrald.answer-approvals",
            Self::Reload => "org.corrald.reload",
        }
    }
}

pub struct Caller {
    pub uid: u32,
    /// Its unique name on the bus.
    pub name: String,
    subject: Subject,
    /// It will wait while polkit asks for a password.
    patient: bool,
}

/// The user database may be on the network.
pub async fn account(uid: u32) -> Option<User> {
    aside(move || User::from_uid(uid.into()).ok().flatten()).await
}

pub async fn user_name(uid: u32) -> String {
    account(uid).await.map_or_else(|| format!("user{uid}"), |user| user.name)
}

/// Every sandbox has a user namespace of its own. Another user's process shows only that namespace's mapping.
fn shares_our_namespace(pid: u32) -> io::Result<bool> {
    match fs::read_link(format!("/proc/{pid}/ns/user")) {
        Ok(theirs) => Ok(theirs == fs::read_link("/proc/self/ns/user")?),
        Err(_) => Ok(fs::read(format!("/proc/{pid}/uid_map"))? == fs::read("/proc/self/uid_map")?),
    }
}

impl Daemon {
    pub(super) async fn caller(&self, header: &Header<'_>) -> Result<Caller, Error> {
        let unknown = || Error::AccessDenied("the bus does not say who is calling".into());
        let sender = header.sender().ok_or_else(unknown)?;
        let credentials = DBusProxy::new(&self.bus).await?.get_connection_credentials(sender.clone().into()).await;
        let credentials = credentials.map_err(Error::failed)?;
        let (uid, pid) = credentials.unix_user_id().zip(credentials.process_id()).ok_or_else(unknown)?;
        let refusal = match shares_our_namespace(pid) {
            Ok(false) => "the daemon takes no calls from inside a sandbox or another user namespace".into(),
            Err(cause) => format!("the daemon cannot see the calling process ({cause}). Let its account read /proc"),
            Ok(true) if self.own.is_some() && uid != Uid::effective().as_raw() => {
                "this daemon is another user's".into()
            }
            Ok(true) => {
                let patient = header.primary().flags().contains(Flags::ALLOW_INTERACTIVE_AUTH);
                let subject = Subject::new_for_message_header(header).map_err(Error::failed)?;
                return Ok(Caller { uid, name: sender.to_string(), subject, patient });
            }
        };
        Err(Error::AccessDenied(refusal))
    }

    /// Whether the caller has a right already. Nobody is asked for a password.
    pub(super) async fn may(&self, caller: &Caller, action: Action) -> bool {
        self.ask_polkit(caller, action, false).await.unwrap_or(false)
    }

    pub(super) async fn require(&self, caller: &Caller, action: Action) -> Result<(), Error> {
        let id = action.id();
        match self.ask_polkit(caller, action, caller.patient).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Error::AccessDenied(format!("you lack the polkit action {id}. Ask the administrator"))),
            Err(cause) => Err(Error::AccessDenied(format!("polkit cannot decide on {id}: {cause}. Start polkitd"))),
        }
    }

    /// Passes if the caller is `owner`, or has the right to act on what is other people's.
    pub(super) async fn require_for(&self, caller: &Caller, owner: u32, action: Action) -> Result<(), Error> {
        if caller.uid == owner { Ok(()) } else { self.require(caller, action).await }
    }

    async fn ask_polkit(&self, caller: &Caller, action: Action, interactive: bool) -> zbus::Result<bool> {
        if self.own.is_some() || caller.uid == 0 {
            return Ok(true);
        }
        let flags = if interactive {
            CheckAuthorizationFlags::ALLOW_USER_INTERACTION
        } else {
            CheckAuthorizationFlags::empty()
        };
        let polkit = AuthorityProxy::new(&self.bus).await?;
        Ok(polkit.check_authorization(&caller.subject, action.id(), &HashMap::new(), flags, "").await?.is_authorized)
    }
}
