//! Loads the administrator's files: all of them or none.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::num::NonZeroU16;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use tokio::task::JoinSet;

use super::budgets::Allowance;
use super::{Daemon, Error, aside, cannot_use, link, lock, say};
use crate::audit;
use crate::authority::Order;
use crate::claude::prices::Price;
use crate::claude::providers::DEFAULT_URL;
use crate::policy::{self, Installed, Places, Source, Sources, Stack};
use crate::proxy::model::{Endpoint, Kind};

const FILE: &str = "daemon.toml";

/// `daemon.toml`. Each quota is for one user.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    version: u32,
    model_url: String,
    pub max_sessions: usize,
    pub max_approvals: usize,
    pub max_audit_mib: u64,
    /// Without it, logs are kept for ever.
    keep_audit_days: Option<NonZeroU16>,
    /// For the administrator's key.
    models: Option<Vec<String>>,
    daily_budget_usd: Option<f64>,
    users: BTreeMap<String, Allowance>,
    pub prices: BTreeMap<String, Price>,
}

impl Settings {
    pub fn allowance_of(&self, user: &str) -> Allowance {
        let own = self.users.get(user).cloned().unwrap_or_default();
        Allowance {
            models: own.models.or_else(|| self.models.clone()),
            daily_budget_usd: own.daily_budget_usd.or(self.daily_budget_usd),
        }
    }

    fn amounts(&self) -> impl Iterator<Item = f64> {
        let budgets = self.users.values().filter_map(|user| user.daily_budget_usd).chain(self.daily_budget_usd);
        budgets.chain(self.prices.values().flat_map(|price| [price.input, price.output, price.cache_read]))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: 1,
            model_url: DEFAULT_URL.into(),
            max_sessions: 32,
            max_approvals: 64,
            max_audit_mib: 4096,
            keep_audit_days: None,
            models: None,
            daily_budget_usd: None,
            users: BTreeMap::new(),
            prices: BTreeMap::new(),
        }
    }
}

pub struct Loaded {
    /// Counts the loads since the daemon started.
    pub generation: u64,
    pub settings: Settings,
    pub installed: Installed,
    pub model: Option<Endpoint>,
}

/// `opened` is the key's file, if root has opened it for the daemon.
pub fn model_key(opened: Option<fs::File>) -> Result<Option<String>, String> {
    let Some(path) = crate::sandbox::launcher::model_key_path() else { return Ok(None) };
    match opened.map_or_else(|| fs::File::open(&path), Ok).and_then(std::io::read_to_string) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        // In some containers systemd cannot hand over even an empty directory.
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
            say(format!("{}; going on without the administrator's key", cannot_use(&path)(cause)));
            Ok(None)
        }
        read => Ok(Some(read.map_err(cannot_use(&path))?.trim_start_matches('\u{feff}').trim().to_owned())
            .filter(|key| !key.is_empty())),
    }
}

/// Stands for any user, where the daemon looks at the administrator's policies by itself.
pub fn bare_places(uid: u32) -> Places {
    Places::of(uid, "/nonexistent/workspace".into(), "/nonexistent/home".as_ref())
}

impl Loaded {
    /// A user's daemon has settings of its own, and leaves the administrator's files to each session.
    pub fn read(own: Option<&Places>, model_key: Option<&str>, generation: u64) -> Result<Self, String> {
        let mut places = bare_places(0);
        let mut installed = Installed::new();
        let file = match own {
            Some(own) => Source::found(&own.config_dir.join(FILE)).map_err(|error| error.to_string())?,
            None => {
                collect(&places.system_dir, &mut installed)?;
                let file = installed.remove(&places.system_dir.join(FILE));
                places.installed = Some(installed.clone());
                validate(&places).map_err(|error| error.to_string())?;
                file
            }
        };
        let (name, text) = file.map(|file| (file.name, file.text)).unwrap_or_default();
        let settings: Settings = toml::from_str(&text).map_err(|error| format!("{name}: {error}"))?;
        if settings.version != 1 {
            return Err(format!("{name}: version {} needs a newer Corral", settings.version));
        }
        if let Some(amount) = settings.amounts().find(|amount| amount.is_nan() || *amount < 0.0) {
            return Err(format!("{name}: {amount} is no budget or price. Write a number from 0 up"));
        }
        let model = model_key.map(|key| Endpoint::new(&settings.model_url, Kind::Key, key)).transpose();
        let model =
            model.map_err(|_| format!("`model_url` in {FILE}, or the credential corral.model-key, is malformed"))?;
        Ok(Self { generation, settings, installed, model })
    }
}

fn collect(directory: &Path, installed: &mut Installed) -> Result<(), String> {
    let metadata = match fs::metadata(directory) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
        metadata => metadata.map_err(cannot_use(directory))?,
    };
    if metadata.uid() != 0 || metadata.mode() & 0o022 != 0 {
        let remedy = "Give it to root with `chown root`, and run `chmod go-w` on it";
        return Err(format!("{}: users other than root can change this directory. {remedy}", directory.display()));
    }
    for entry in fs::read_dir(directory).map_err(cannot_use(directory))? {
        let path = entry.map_err(cannot_use(directory))?.path();
        if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
            continue;
        }
        if path.is_dir() {
            collect(&path, installed)?;
        } else if path.extension().is_some_and(|extension| extension == "toml") {
            let source = Source::administered(&path).map_err(|error| error.to_string())?;
            installed.extend(source.map(|source| (path, source)));
        }
    }
    Ok(())
}

/// Resolves the ceiling, with none and with each of its groups, and every policy that has a name.
fn validate(places: &Places) -> Result<(), policy::Error> {
    let resolve = |sources: &Sources| Stack::new(sources, places.anchors())?.resolve().map(drop);
    let bare = Sources::default().under_ceiling(places)?;
    let mut names = places.policy_names();
    for ceiling in &bare.ceilings {
        let document = ceiling.parse()?.document;
        for groups in document.group.into_keys().map(|group| vec![group]).chain([Vec::new()]) {
            resolve(&Sources { groups, ..bare.clone() })?;
        }
        names.extend(document.policies.into_iter().flatten().map(|name| name.value));
    }
    for name in names.iter().filter(|name| !name.starts_with('.')) {
        resolve(&Sources::alone(name, places)?)?;
    }
    Ok(())
}

impl Daemon {
    /// Removes the logs that are older than `keep_audit_days`.
    pub(super) fn prune(&self) {
        let Some(days) = self.loaded().settings.keep_audit_days else { return };
        let before = jiff::Timestamp::now() - std::time::Duration::from_secs(u64::from(days.get()) * 86_400);
        match audit::prune(&audit::directory(&self.state_dir), before, None) {
            Ok(pruned) => {
                say(format!("pruned {} logs; verification found {} problems", pruned.sessions, pruned.problems.len()))
            }
            Err(error) => say(error),
        }
    }

    /// Validates everything, then swaps. Returns the sessions that only a restart would bring fully into line.
    /// Without a uid, a signal has asked for it.
    pub(super) async fn reload(self: &Arc<Self>, by_uid: Option<u32>) -> Result<Vec<String>, Error> {
        let reloading = self.reloading.lock().await;
        let daemon = self.clone();
        let read = move || {
            daemon.own.as_ref().map_or(Ok(()), validate).map_err(|error| error.to_string())?;
            Loaded::read(daemon.own.as_ref(), daemon.model_key.as_deref(), daemon.loaded().generation + 1)
        };
        let loaded = aside(read).await;
        let loaded = Arc::new(loaded.map_err(|cause| Error::InvalidPolicy(format!("{cause}\nNothing was reloaded")))?);
        *lock(&self.loaded) = loaded.clone();
        drop(reloading);
        self.doubt_trail_sizes();

        let mut outcomes = JoinSet::new();
        for session in self.running() {
            let order = Order::Reload(loaded.installed.clone());
            let daemon = self.clone();
            outcomes.spawn(async move {
                link::record_order(&daemon, &session, "reload", by_uid).await;
                (session.order(&order).await, session)
            });
        }
        let mut stale = Vec::new();
        while let Some(Ok((outcome, session))) = outcomes.join_next().await {
            match outcome {
                Ok(is_stale) if is_stale.get() == "false" => continue,
                Err(Error::NotRunning(_)) => continue,
                Ok(_) => {}
                Err(error) => say(format!("session {}: {}", session.entry.id, error.message())),
            }
            stale.push(session.entry.id.clone());
        }
        stale.sort();
        say(format!("reloaded; sessions that need a restart: [{}]", stale.join(", ")));
        Ok(stale)
    }
}
