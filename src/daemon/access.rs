//! Who is calling, and what they may do. Identity comes from the bus, and rights from polkit.

use std::collections::HashMap;
use std::time::Duration;
use std::{fs, io};

use nix::unistd::{Uid, User};
use tokio::time::timeout;
use zbus::message::{Flags, Header};
use zbus_polkit::policykit1::{AuthorityProxy, AuthorizationResult, CheckAuthorizationFlags, Subject};

use super::senders::Sender;
use super::turns::Turns;
use super::{Daemon, Error, aside};
use crate::session::random_id;

/// Once in some thousand checks, polkitd 122 answers nobody for about 15 seconds, and then goes on.
const POLKIT_PATIENCE: Duration = Duration::from_secs(40);
const PASSWORD_PATIENCE: Duration = Duration::from_secs(120);

/// The daemon's open calls to polkit. The system bus allows a connection 128, and fails any more.
pub struct Inquiries {
    silent: Turns,
    for_passwords: Turns,
}

impl Default for Inquiries {
    fn default() -> Self {
        Self { silent: Turns::new(4, 48), for_passwords: Turns::new(2, 48) }
    }
}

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
        let Sender { uid, pid } = self.senders.find(header.sender()).await?;
        let refusal = match shares_our_namespace(pid) {
            Ok(false) => "the daemon takes no calls from inside a sandbox or another user namespace".into(),
            Err(cause) => format!("the daemon cannot see the calling process ({cause}). Let its account read /proc"),
            Ok(true) if self.own.is_some() && uid != Uid::effective().as_raw() => {
                "this daemon is another user's".into()
            }
            Ok(true) => {
                let patient = header.primary().flags().contains(Flags::ALLOW_INTERACTIVE_AUTH);
                let subject = Subject::new_for_message_header(header).map_err(Error::failed)?;
                return Ok(Caller {
                    uid,
                    name: header.sender().map(ToString::to_string).unwrap_or_default(),
                    subject,
                    patient,
                });
            }
        };
        Err(Error::AccessDenied(refusal))
    }

    /// Whether the caller has a right already. Nobody is asked for a password.
    pub(super) async fn may(&self, caller: &Caller, action: Action) -> bool {
        self.is_exempt(caller) || self.ask_silently(caller, action).await.is_ok_and(|result| result.is_authorized)
    }

    /// Passes if the caller has a right, or gains it with a password.
    pub(super) async fn require(&self, caller: &Caller, action: Action) -> Result<(), Error> {
        if self.is_exempt(caller) {
            return Ok(());
        }
        let mut result = self.ask_silently(caller, action).await?;
        if result.is_challenge && caller.patient {
            result = self.ask_for_password(caller, action).await?;
        }
        if !result.is_authorized {
            return Err(Error::AccessDenied(format!(
                "you lack the polkit action {}. Ask the administrator",
                action.id()
            )));
        }
        Ok(())
    }

    /// Passes if the caller is `owner`, or has the right to act on what is other people's.
    pub(super) async fn require_for(&self, caller: &Caller, owner: u32, action: Action) -> Result<(), Error> {
        if caller.uid == owner { Ok(()) } else { self.require(caller, action).await }
    }

    fn is_exempt(&self, caller: &Caller) -> bool {
        self.own.is_some() || caller.uid == 0
    }

    async fn ask_silently(&self, caller: &Caller, action: Action) -> Result<AuthorizationResult, Error> {
        let ask = async {
            let _turn = self.inquiries.silent.wait(caller.uid).await;
            let polkit = AuthorityProxy::new(&self.bus).await?;
            let flags = CheckAuthorizationFlags::empty();
            polkit.check_authorization(&caller.subject, action.id(), &HashMap::new(), flags, "").await
        };
        let result = timeout(POLKIT_PATIENCE, ask).await.map_err(|_| undecided(action, "it does not answer"))?;
        result.map_err(|cause| undecided(action, cause))
    }

    async fn ask_for_password(&self, caller: &Caller, action: Action) -> Result<AuthorizationResult, Error> {
        let busy = || Error::QuotaExceeded("too many password prompts are open. Answer or cancel one first".into());
        let _turn = self.inquiries.for_passwords.take(caller.uid).ok_or_else(busy)?;
        let polkit = AuthorityProxy::new(&self.bus).await?;
        let ticket = random_id::<8>().map_err(Error::failed)?;
        let details = HashMap::new();
        let flags = CheckAuthorizationFlags::ALLOW_USER_INTERACTION;
        let ask = polkit.check_authorization(&caller.subject, action.id(), &details, flags, &ticket);
        let Ok(result) = timeout(PASSWORD_PATIENCE, ask).await else {
            // The bus counts the call until polkit has replied to it.
            let _ = timeout(POLKIT_PATIENCE, polkit.cancel_check_authorization(&ticket)).await;
            return Err(Error::AccessDenied(format!("no password for {} came in time. Try again", action.id())));
        };
        result.map_err(|cause| undecided(action, cause))
    }
}

fn undecided(action: Action, cause: impl std::fmt::Display) -> Error {
    Error::AccessDenied(format!("polkit cannot decide on {}: {cause}. Start polkitd", action.id()))
}
