//! `org.corrald.Host1`

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::json;
use serde_json::value::RawValue;
use zbus::OwnedObjectPath;
use zbus::message::Header;
use zbus::object_server::SignalEmitter;

use super::access::{Action, Caller};
use super::hosted::Hosted;
use super::options::Options;
use super::rows::DenialRow;
use super::wire::{LARGEST_REPLY, Listing, Row, listing, row};
use super::{Daemon, Error, Fields, aside, lock, session_path, settings, wire};
use crate::audit::{self, Directory, Store};
use crate::claude::task;
use crate::policy::{Places, Sources};
use crate::printing::abridged;
use crate::session::{Finding, Job, Query};
use crate::wire::json::{MOST_VALUES, check_values};

const MOST_DENIALS: usize = 1000;

pub struct Host(pub Arc<Daemon>);

impl Host {
    /// The caller's own sessions, or everyone's if the caller has one of these rights.
    async fn visible(&self, caller: &Caller, rights: &[Action]) -> Vec<Arc<Hosted>> {
        let mut all = self.0.all();
        if all.iter().any(|session| session.entry.uid != caller.uid) {
            for right in rights {
                if self.0.may(caller, *right).await {
                    return all;
                }
            }
        }
        all.retain(|session| session.entry.uid == caller.uid);
        all
    }

    fn trails(&self) -> Directory {
        Directory(audit::directory(&self.0.state_dir))
    }
}

#[zbus::interface(name = "org.corrald.Host1", introspection_docs = false)]
impl Host {
    #[zbus(out_args("session"))]
    async fn launch(
        &self,
        #[zbus(header)] header: Header<'_>,
        policy: &str,
        cwd: &str,
        argv: Vec<String>,
        options: Fields,
    ) -> Result<OwnedObjectPath, Error> {
        let caller = self.0.caller(&header).await?;
        let options = Options::read(options)?;
        if let Some(name) = options.rest.keys().next() {
            return Err(Error::InvalidArgs(format!("`{}` is not an option that Launch takes", abridged(name, 80))));
        }
        if argv.is_empty() && options.control.is_none() {
            return Err(Error::InvalidArgs("argv is empty; name a program".into()));
        }
        let request = self.0.request(&caller, policy, cwd, Job::Program(argv.iter().map(Into::into).collect())).await?;
        Ok(session_path(&self.0.launch(&caller, request, options).await?))
    }

    #[zbus(out_args("session"))]
    async fn launch_agent(
        &self,
        #[zbus(header)] header: Header<'_>,
        policy: &str,
        cwd: &str,
        prompt: &str,
        options: Fields,
    ) -> Result<OwnedObjectPath, Error> {
        let caller = self.0.caller(&header).await?;
        let mut options = Options::read(options)?;
        let keep_open = options.take("keepOpen")?;
        let arguments = task::arguments(prompt, &options.rest);
        let arguments = arguments.map_err(|error| Error::InvalidArgs(abridged(&error.to_string(), 2000)))?;
        let request = self.0.request(&caller, policy, cwd, Job::Agent { arguments, keep_open }).await?;
        Ok(session_path(&self.0.launch(&caller, request, options).await?))
    }

    #[zbus(out_args("sessions"))]
    async fn list_sessions(&self, #[zbus(header)] header: Header<'_>) -> Result<Listing<Row>, Error> {
        let caller = self.0.caller(&header).await?;
        let sessions = self.visible(&caller, &[Action::ManageSessions, Action::ReadAudit]).await;
        let turn = self.0.listings.wait(caller.uid).await;
        let rows: Vec<_> = sessions.iter().map(|session| session.describe()).collect();
        Ok(Listing::new(listing(&rows, |row| &row.user, |place, row| (row.has_ended(), Reverse(place))), turn))
    }

    #[zbus(out_args("names"))]
    async fn list_policies(&self, #[zbus(header)] header: Header<'_>) -> Result<Vec<String>, Error> {
        let uid = self.0.caller(&header).await?.uid;
        let daemon = self.0.clone();
        let list = move || {
            let for_user =
                || Places { installed: Some(daemon.loaded().installed.clone()), ..settings::bare_places(uid) };
            let places = daemon.own.clone().unwrap_or_else(for_user);
            places.policy_names().into_iter().filter(|name| Sources::load(Some(name), &places).is_ok()).collect()
        };
        Ok(aside(list).await)
    }

    #[zbus(out_args("decision"))]
    async fn check(
        &self,
        #[zbus(header)] header: Header<'_>,
        policy: &str,
        cwd: &str,
        tool_name: String,
        tool_input: &str,
    ) -> Result<Row, Error> {
        let caller = self.0.caller(&header).await?;
        check_values(tool_input.as_bytes(), MOST_VALUES).map_err(Error::InvalidArgs)?;
        let input = serde_json::from_str::<Box<RawValue>>(tool_input).ok().filter(|input| input.get().starts_with('{'));
        let input = input.ok_or_else(|| Error::InvalidArgs("the tool's input must be a JSON object".into()))?;
        let request = self.0.request(&caller, policy, cwd, Job::Program(Vec::new())).await?;
        let Finding { decision, reason, rule, source, is_unreadable } =
            self.0.check(&caller, request, Query { tool_name, input }).await?;
        if is_unreadable {
            return Err(Error::InvalidArgs(wire::string(&reason)));
        }
        Ok(row(&json!({"decision": decision, "reason": reason, "rule": rule, "source": source})))
    }

    #[zbus(out_args("need_restart"))]
    async fn reload(&self, #[zbus(header)] header: Header<'_>) -> Result<Vec<OwnedObjectPath>, Error> {
        let caller = self.0.caller(&header).await?;
        self.0.require(&caller, Action::Reload).await?;
        Ok(self.0.reload(Some(caller.uid)).await?.iter().map(|id| session_path(id)).collect())
    }

    #[zbus(out_args("denials"))]
    async fn list_denials(&self, #[zbus(header)] header: Header<'_>) -> Result<Listing<Row>, Error> {
        let caller = self.0.caller(&header).await?;
        let sessions = self.visible(&caller, &[Action::ReadAudit]).await;
        let turn = self.0.listings.wait(caller.uid).await;
        let mut denials = Vec::new();
        for session in sessions {
            let entry = &session.entry;
            for denial in &lock(&session.status).denials {
                denials.push(DenialRow { session: entry.id.clone(), user: entry.user.clone(), ..denial.clone() });
            }
            denials.sort_by(|a, b| a.time.cmp(&b.time));
            denials.drain(..denials.len().saturating_sub(MOST_DENIALS));
        }
        Ok(Listing::new(listing(&denials, |row| &row.user, |place, _| Reverse(place)), turn))
    }

    #[zbus(out_args("approvals"))]
    async fn list_approvals(&self, #[zbus(header)] header: Header<'_>) -> Result<Listing<Row>, Error> {
        let caller = self.0.caller(&header).await?;
        let only = if self.0.may(&caller, Action::AnswerAny).await { None } else { Some(caller.uid) };
        let turn = self.0.listings.wait(caller.uid).await;
        let rows = lock(&self.0.approvals).describe(only);
        Ok(Listing::new(listing(&rows, |row| &row.user, |place, _| place), turn))
    }

    async fn answer(&self, #[zbus(header)] header: Header<'_>, approval: &str, choice: &str) -> Result<(), Error> {
        let caller = self.0.caller(&header).await?;
        let choice = serde_json::from_value(choice.into())
            .map_err(|_| Error::InvalidArgs("the choice must be allow, allow-session or deny".into()))?;
        self.0.answer(&caller, approval, choice).await
    }

    async fn watch(&self, #[zbus(header)] header: Header<'_>) -> Result<(), Error> {
        let caller = self.0.caller(&header).await?;
        let name = caller.name.clone();
        let for_everyone = self.0.may(&caller, Action::AnswerAny).await;
        lock(&self.0.approvals).add_watcher(caller, for_everyone);
        // It may have left before it was added.
        self.0.caller(&header).await.map(drop).inspect_err(|_| lock(&self.0.approvals).forget_watcher(&name))
    }

    #[zbus(out_args("names"))]
    async fn list_logs(&self, #[zbus(header)] header: Header<'_>, everyone: bool) -> Result<Listing<String>, Error> {
        let caller = self.0.caller(&header).await?;
        let trails = self.trails();
        if everyone {
            self.0.require(&caller, Action::ReadAudit).await?;
        }
        let turn = self.0.log_listings.wait(caller.uid).await;
        let mut names = aside(move || trails.names()).await.map_err(Error::failed)?;
        let own = format!("{}/", caller.uid);
        names.retain(|name| everyone || self.0.own.is_some() || name.starts_with(&own));
        // Part of a trail would pass for all of it.
        if names.iter().map(|name| name.len() + 8).sum::<usize>() > LARGEST_REPLY {
            let remedy = "Ask the administrator to set keep_audit_days in daemon.toml, or to read them with --dir";
            return Err(Error::QuotaExceeded(format!("{} logs are too many for the bus. {remedy}", names.len())));
        }
        Ok(Listing::new(names, turn))
    }

    #[zbus(out_args("file"))]
    async fn open_log(&self, #[zbus(header)] header: Header<'_>, name: String) -> Result<zbus::OwnedFd, Error> {
        let caller = self.0.caller(&header).await?;
        let trails = self.trails();
        if !name.starts_with(&format!("{}/", caller.uid)) {
            self.0.require(&caller, Action::ReadAudit).await?;
        }
        let file = aside(move || trails.open(&name)).await.map_err(|cause| Error::NotFound(cause.to_string()))?;
        Ok(std::os::fd::OwnedFd::from(file).into())
    }

    #[zbus(property(emits_changed_signal = "const"))]
    fn version(&self) -> &str {
        env!("CARGO_PKG_VERSION")
    }

    #[zbus(signal)]
    pub async fn session_started(emitter: &SignalEmitter<'_>, session: OwnedObjectPath) -> zbus::Result<()>;

    #[zbus(signal)]
    pub async fn session_ended(emitter: &SignalEmitter<'_>, session: OwnedObjectPath) -> zbus::Result<()>;

    #[zbus(signal)]
    pub async fn denied(emitter: &SignalEmitter<'_>, session: OwnedObjectPath, seq: u64) -> zbus::Result<()>;

    #[zbus(signal)]
    pub async fn approval_requested(
        emitter: &SignalEmitter<'_>,
        session: OwnedObjectPath,
        approval: &str,
    ) -> zbus::Result<()>;

    #[zbus(signal)]
    pub async fn approval_closed(
        emitter: &SignalEmitter<'_>,
        session: OwnedObjectPath,
        approval: &str,
    ) -> zbus::Result<()>;
}
