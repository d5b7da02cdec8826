//! Holds each user of the administrator's key to the permitted models and to a budget for the day.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use hyper::body::{Body, Incoming};
use hyper::header::ACCEPT_ENCODING;
use hyper::{Request, Response};
use serde::{Deserialize, Serialize};

use super::hosted::Hosted;
use super::{Daemon, lock, say};
use crate::claude::prices::{Price, without_date};
use crate::claude::providers::{Purpose, Route, further_models, without_open_fallbacks};
use crate::printing::abridged;
use crate::proxy::model::Refusal;
use crate::proxy::{AnyBody, Meter, Upstream, collect, whole};
use crate::rule::Wildcard;
use crate::sandbox::launcher::cannot_use;

/// The API's own limit.
const LONGEST_REQUEST: usize = 32 << 20;

/// What one user may do with the key.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allowance {
    pub models: Option<Vec<String>>,
    pub daily_budget_usd: Option<f64>,
}

/// `spending/UID.json`. This is a stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spent {
    /// In UTC.
    day: jiff::civil::Date,
    cost_usd: f64,
}

pub type Ledger = BTreeMap<u32, Spent>;

fn today() -> jiff::civil::Date {
    jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date()
}

/// Saves a user's spending when it is dropped, as a task that never ran is too.
struct Unsaved {
    daemon: Arc<Daemon>,
    uid: u32,
}

impl Drop for Unsaved {
    fn drop(&mut self) {
        let _in_turn = lock(&self.daemon.saving_spending);
        let latest = serde_json::to_vec(&lock(&self.daemon.spending).get(&self.uid)).unwrap_or_default();
        let path = self.daemon.spending_file(self.uid);
        let _ = crate::saving::save(&path, &latest).map_err(cannot_use(&path)).map_err(say);
    }
}

impl Daemon {
    fn spending_file(&self, uid: u32) -> PathBuf {
        self.state_dir.join(format!("spending/{uid}.json"))
    }

    fn spent_today(&self, uid: u32) -> io::Result<f64> {
        let spent = match lock(&self.spending).get(&uid) {
            Some(spent) => *spent,
            None => match std::fs::read(self.spending_file(uid)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0.0),
                stored => serde_json::from_slice(&stored?)?,
            },
        };
        Ok(if spent.day == today() { spent.cost_usd } else { 0.0 })
    }

    fn add_spending(self: Arc<Self>, uid: u32, cost_usd: f64) {
        // A file that cannot be read stays for the administrator, and keeps a user with a budget out.
        let Ok(earlier) = self.spent_today(uid) else { return };
        lock(&self.spending).insert(uid, Spent { day: today(), cost_usd: earlier + cost_usd });
        let unsaved = Unsaved { daemon: self, uid };
        // A daemon that stops charges its open requests after its runtime has ended.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(unsaved));
        }
    }

    fn check_allowance(&self, session: &Hosted, model: &str, purpose: Purpose) -> Result<(), String> {
        let Allowance { models, daily_budget_usd } = self.loaded().settings.allowance_of(&session.entry.user);
        if let Some(models) = models.filter(|all| !all.iter().any(|pattern| Wildcard::new(pattern).matches(model))) {
            let model = abridged(model, 80);
            return Err(format!("the administrator's key is not for {model}. Choose among {}", models.join(", ")));
        }
        let Some(budget) = daily_budget_usd.filter(|_| purpose == Purpose::Message) else { return Ok(()) };
        let unknown = |error| format!("the daemon cannot read what you have spent: {error}. Ask the administrator");
        if self.spent_today(session.entry.uid).map_err(unknown)? >= budget {
            return Err(format!(
                "you have spent your ${budget} for today. Wait for midnight UTC, or ask the administrator"
            ));
        }
        Ok(())
    }

    /// Sends a request on with the administrator's key, if its user may.
    pub(super) async fn relay(
        self: &Arc<Self>,
        session: &Hosted,
        upstream: &Upstream,
        (route, request): (Route, Request<Incoming>),
    ) -> Result<Response<AnyBody>, Refusal> {
        let (loaded, uid) = (self.loaded(), session.entry.uid);
        let endpoint = loaded.model.as_ref().filter(|_| route.provider.is_none());
        let endpoint =
            endpoint.ok_or_else(|| Refusal::lasting("the daemon has no key for that. Ask the administrator"))?;
        let most = request.body().size_hint().upper().unwrap_or(u64::MAX).min(LONGEST_REQUEST as u64);
        let _room = self.model_request_bytes.wait_for_many(uid, most as u32).await;
        let (mut head, body) = request.into_parts();
        let body = collect(body, "the request to the model", LONGEST_REQUEST).await.map_err(Refusal::lasting)?;
        let asked = route.model_of(&body).map_err(Refusal::lasting)?;
        let is_charged = route.purpose == Purpose::Message;
        let further = if is_charged { further_models(&body).map_err(Refusal::lasting)? } else { Vec::new() };
        for model in asked.iter().chain(&further) {
            self.check_allowance(session, model, route.purpose).map_err(Refusal::lasting)?;
        }
        head.headers.remove(ACCEPT_ENCODING);
        let length = body.len();
        let mut request = Request::from_parts(head, body);
        if loaded.settings.allowance_of(&session.entry.user).models.is_some() {
            request = without_open_fallbacks(request);
        }
        let sending = endpoint.send(upstream, request.map(whole));
        if !is_charged {
            return sending.await;
        }
        let (daemon, loaded) = (self.clone(), loaded.clone());
        let charge = move |answered: &str, usage: &serde_json::Value| {
            let models = [answered, asked.as_deref().unwrap_or_default()];
            let mut names = models.into_iter().chain(models.map(without_date));
            let own = names.find_map(|name| loaded.settings.prices.get(name)).copied();
            daemon.clone().add_spending(uid, own.unwrap_or_else(|| Price::of(&models, usage)).cost(usage));
        };
        Meter::new(charge).charge_for(length, sending).await
    }
}
