//! The policy in force. It is resolved again when the client, the user or the administrator has changed a layer.

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;

use super::error::Error;
use super::failure::Failure;
use super::launch::{Job, Launch};
use super::log::Log;
use super::query::in_time;
use crate::audit::{Event, NoticeKind, Redactor};
use crate::authority::Report;
use crate::claude::layers::{self, History, Layered};
use crate::claude::sdk_options::SdkOptions;
use crate::planner::setup;
use crate::policy::{
    Allowance, CredentialSource, FileStamp, Installed, McpTransport, NoteKind, Places, Policy, Sources,
};
use crate::printing::counted;
use crate::sandbox::programs;

/// How many rules that never match are named at a launch.
const MOST_WARNINGS: usize = 20;

pub struct Policies {
    /// The policy at the session's start, from which its sandboxes are built.
    pub first: Policy,
    /// The files that no sandbox may change.
    pub frozen: Vec<PathBuf>,
    current: RefCell<Arc<Policy>>,
    changed: Notify,
    inputs: RefCell<Inputs>,
    /// Changes the sandboxes' files for a new policy, and takes out of that what they cannot get.
    follower: OnceCell<Follower>,
    /// Its programs start one by one, each with the variables of the moment.
    is_for_agent: bool,
    /// The name of the policy that the session was started with.
    name: String,
    places: Places,
    log: Rc<Log>,
    failure: Rc<Failure>,
}

type Follower = Box<dyn Fn(&mut Policy)>;

/// What the policy in force was made from.
#[derive(Clone)]
struct Inputs {
    sources: Sources,
    options: SdkOptions,
    layered: Rc<Layered>,
    /// How its files looked when they were last read. At launch that is not known, so the first look reads them again.
    stamps: Vec<(PathBuf, Option<FileStamp>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Settings {
    Current,
    LastGood,
}

impl Policies {
    pub fn new(launch: &Launch, options: SdkOptions, layered: &Layered, log: Rc<Log>, failure: Rc<Failure>) -> Self {
        let mut frozen = layered.files.clone();
        if let Ok(own) = programs::path(programs::CORRAL) {
            frozen.extend(programs::ALL.map(|name| own.with_file_name(name)));
        }
        let inputs =
            Inputs { sources: launch.sources.clone(), options, layered: Rc::new(layered.clone()), stamps: Vec::new() };
        Self {
            first: layered.policy.clone(),
            frozen,
            current: Arc::new(layered.policy.clone()).into(),
            changed: Notify::new(),
            inputs: inputs.into(),
            follower: OnceCell::new(),
            is_for_agent: matches!(launch.request.job, Job::Agent { .. }),
            name: launch.sources.name.clone(),
            places: launch.request.places.clone(),
            log,
            failure,
        }
    }

    pub fn current(&self) -> Arc<Policy> {
        self.current.borrow().clone()
    }

    pub fn follow_with(&self, follower: impl Fn(&mut Policy) + 'static) {
        let _ = self.follower.set(Box::new(follower));
    }

    pub async fn await_change(&self) {
        self.changed.notified().await;
    }

    /// Puts `policy` in force. The log gets its text before any further record.
    pub fn adopt(&self, policy: Policy) -> Result<(), Error> {
        let redactor = &self.log.redactor;
        let stored = without_secrets(policy.clone(), redactor);
        self.log.authority.report_eventually(Report::Policy(redactor.policy(&stored.to_toml())))?;
        self.current.replace(Arc::new(policy));
        self.changed.notify_waiters();
        Ok(())
    }

    /// Records what was noticed while the policy was read. Of the warnings, only those about a rule that was meant to
    /// refuse something are also told: the others are for `corral policy validate`.
    pub fn report_notes(&self) {
        let layered = self.layered();
        let mut has_warnings = false;
        for note in &layered.notes {
            if note.kind == NoteKind::Warning {
                has_warnings = true;
                self.log.note(&Event::Notice { kind: NoticeKind::Policy, message: note.to_string() });
            } else {
                self.log.notice(NoticeKind::Policy, note.to_string());
            }
        }
        if !has_warnings {
            return;
        }
        let warnings = layered.policy.dead_restrictions();
        for warning in warnings.iter().take(MOST_WARNINGS) {
            self.log.tell(&warning.to_string());
        }
        if warnings.len() > MOST_WARNINGS {
            let more = counted((warnings.len() - MOST_WARNINGS) as u64, "more such rule");
            self.log.tell(&format!("{more}; the audit log names each"));
        }
    }

    /// The layers of the policy in force. A revision gives a new value.
    pub fn layered(&self) -> Rc<Layered> {
        self.inputs.borrow().layered.clone()
    }

    fn resolve(&self, inputs: &Inputs, mut history: History, settings: Settings) -> Result<Layered, Error> {
        if settings == Settings::Current {
            history.reread_own()?;
        }
        let mut layered = layers::revised(&inputs.sources, &self.places, &inputs.options, history)?;
        setup::keep(&mut layered.policy, &self.first);
        Ok(layered)
    }

    /// What the policy would be with other files, under the same settings, options and grants.
    pub fn resolve_under(&self, sources: &Sources) -> Result<Layered, Error> {
        let inputs = Inputs { sources: sources.clone(), ..self.inputs.borrow().clone() };
        let mut history = inputs.layered.history.clone();
        history.forget_policy(sources);
        self.resolve(&inputs, history, Settings::LastGood)
    }

    /// Changes the client's options. If they do not resolve, nothing changes.
    pub fn revise(&self, change: impl FnOnce(&mut SdkOptions)) -> Result<Rc<Layered>, Error> {
        let mut inputs = self.inputs.borrow().clone();
        change(&mut inputs.options);
        let layered = self.resolve(&inputs, inputs.layered.history.clone(), Settings::Current)?;
        self.say_what_needs_a_restart(&layered.policy);
        self.put_in_force(inputs, layered)
    }

    /// What the policy would be, if a person had allowed these for the session.
    pub fn preview_allowed(&self, allowed: Vec<Allowance>) -> Result<Layered, Error> {
        let inputs = self.inputs.borrow().clone();
        let mut history = inputs.layered.history.clone();
        history.allowed = allowed;
        self.resolve(&inputs, history.clone(), Settings::Current)
            .or_else(|_| self.resolve(&inputs, history, Settings::LastGood))
    }

    pub fn set_allowed(&self, allowed: Vec<Allowance>) -> Result<(), Error> {
        let layered = self.preview_allowed(allowed)?;
        self.say_what_needs_a_restart(&layered.policy);
        let inputs = self.inputs.borrow().clone();
        self.put_in_force(inputs, layered).map(drop)
    }

    /// Whether a sandbox for `new` would differ from one for `old`, in more than a running one can follow.
    fn is_built_differently(&self, new: &Policy, old: &Policy) -> bool {
        let built = |policy: &Policy| {
            let mut only = Policy { filesystem: policy.filesystem.clone(), env: policy.env.clone(), ..old.clone() };
            only.network.publish_ports.clone_from(&policy.network.publish_ports);
            only.permissions.debuggers.clone_from(&policy.permissions.debuggers);
            only.limits = policy.limits.clone();
            if self.follower.get().is_some() {
                only.filesystem.allow_read.clear();
                only.filesystem.allow_write.clear();
            } else {
                only.network.unix_sockets.clone_from(&policy.network.unix_sockets);
            }
            if self.is_for_agent {
                only.env.pass.clear();
            }
            only.to_toml()
        };
        built(new) != built(old)
    }

    fn say_what_needs_a_restart(&self, revised: &Policy) {
        if self.is_built_differently(revised, &self.layered().policy) {
            let message =
                "a running sandbox keeps its files, ports, variables and limits; changes to those need a new session";
            self.log.notice(NoticeKind::Policy, message.into());
        }
    }

    /// Takes in the settings files that have changed. Where none has, it costs a `stat` of each.
    pub fn follow_settings(&self) {
        let paths = self.layered().history.paths(&self.inputs.borrow().sources);
        let stamps: Vec<_> = paths.into_iter().map(|path| (path.clone(), FileStamp::of(&path))).collect();
        if stamps == self.inputs.borrow().stamps {
            return;
        }
        self.inputs.borrow_mut().stamps = stamps;
        let inputs = self.inputs.borrow().clone();
        let mut history = inputs.layered.history.clone();
        for note in history.reread_project(&inputs.sources, &self.places) {
            self.log.notice(NoticeKind::Policy, note.to_string());
        }
        // One broken file must not keep another's denials out.
        let resolved = self.resolve(&inputs, history.clone(), Settings::Current).or_else(|error| {
            self.log
                .notice(NoticeKind::Policy, format!("{error}. The session keeps the last good version of that file"));
            self.resolve(&inputs, history, Settings::LastGood)
        });
        let Ok(layered) = resolved else { return };
        self.say_what_needs_a_restart(&layered.policy);
        if layered.policy.to_toml() == inputs.layered.policy.to_toml() {
            self.tell_new_notes(&layered);
            self.inputs.borrow_mut().layered = Rc::new(layered);
            return;
        }
        match self.put_in_force(inputs, layered) {
            Ok(_) => self.log.note(&Event::Notice {
                kind: NoticeKind::Reload,
                message: "a settings file has changed, and the policy with it".into(),
            }),
            Err(error) => self.failure.set(error),
        }
    }

    /// Takes the administrator's files anew. Returns whether only a new session could follow them fully.
    ///
    /// A user's broken file must not keep a new ceiling out, so its last good text stands in. If even that makes no
    /// policy, the session ends.
    pub fn reload(&self, installed: Installed) -> Result<bool, Error> {
        let own = &self.places;
        let before = self.current().to_toml();
        let places = Places { installed: own.installed.as_ref().and(Some(installed)), ..own.clone() };
        let follow = |sources: &Sources, settings| {
            let inputs = Inputs { sources: sources.clone(), ..self.inputs.borrow().clone() };
            let mut history = inputs.layered.history.clone();
            if settings == Settings::Current {
                history.forget_policy(sources);
            }
            let layered = self.resolve(&inputs, history, settings)?;
            let layered = self.put_in_force(inputs, layered)?;
            let paths = |policy: &Policy| policy.filesystem.allow_read.len() + policy.filesystem.allow_write.len();
            let lacks_paths = paths(&layered.policy) > paths(&self.current());
            Ok(lacks_paths || self.is_built_differently(&layered.policy, &self.first))
        };
        let fall_back = |current: Option<&Sources>| {
            let last_good = self.last_good_sources(&places)?;
            let attempts = [(current, Settings::LastGood), (Some(&last_good), Settings::Current)];
            if attempts.into_iter().any(|(sources, settings)| sources.is_some_and(|it| follow(it, settings).is_ok())) {
                return Ok(());
            }
            let is_news = !is_same(current.unwrap_or(&last_good), &self.inputs.borrow().sources);
            follow(&last_good, Settings::LastGood).map(drop).or_else(|error| if is_news { Err(error) } else { Ok(()) })
        };
        let current = load_again(Some(&self.name), &places);
        let sources = current.as_ref().ok().cloned();
        let outcome = current.and_then(|sources| follow(&sources, Settings::Current));
        if let Err(error) = &outcome {
            match fall_back(sources.as_ref()) {
                Ok(()) => {
                    let message = format!("{error}. The session keeps its last good files, under the current ceiling");
                    self.log.notice(NoticeKind::Policy, message);
                }
                Err(cause) => self.failure.set(Error::LeftBehind(cause.into())),
            }
        }
        if self.current().to_toml() != before {
            self.log.note(&Event::Notice {
                kind: NoticeKind::Reload,
                message: "the policy was loaded again, and has changed".into(),
            });
        }
        outcome
    }

    /// The files in force, with those that are the administrator's as they are now.
    fn last_good_sources(&self, places: &Places) -> Result<Sources, Error> {
        let mut sources = self.inputs.borrow().sources.clone();
        for source in &mut sources.chain {
            let path = crate::paths::normalize(source.name.as_ref());
            if let Some(current) = places.installed.as_ref().and_then(|installed| installed.get(&path)) {
                source.clone_from(current);
            }
        }
        Ok(sources.under_ceiling(places)?)
    }

    fn put_in_force(&self, inputs: Inputs, layered: Layered) -> Result<Rc<Layered>, Error> {
        let mut in_force = layered.policy.clone();
        match self.follower.get() {
            Some(follow) => follow(&mut in_force),
            None => keep_what_was_built(&mut in_force, &self.current()),
        }
        self.adopt(in_force)?;
        self.tell_new_notes(&layered);
        let layered = Rc::new(layered);
        self.inputs.replace(Inputs { layered: layered.clone(), ..inputs });
        Ok(layered)
    }

    fn tell_new_notes(&self, revised: &Layered) {
        let known = self.layered();
        for note in revised.notes.iter().filter(|note| !known.notes.contains(note)) {
            self.log.notice(NoticeKind::Policy, note.to_string());
        }
    }
}

/// A policy that came from a named pipe has no writer the second time.
pub fn load_again(choice: Option<&str>, places: &Places) -> Result<Sources, Error> {
    let choice = choice.map(str::to_owned);
    let places = places.clone();
    in_time(move || Ok(Sources::load(choice.as_deref(), &places)?))
}

fn is_same(a: &Sources, b: &Sources) -> bool {
    let texts =
        |of: &Sources| of.chain.iter().chain(&of.ceilings).map(|source| source.text.clone()).collect::<Vec<_>>();
    texts(a) == texts(b) && a.groups == b.groups
}

/// The gate must not approve what the running sandbox lacks, so grants can only shrink.
fn keep_what_was_built(new: &mut Policy, old: &Policy) {
    let files = &mut new.filesystem;
    let had = &old.filesystem;
    let writable: Vec<_> = had.allow_write.iter().map(|path| &path.value).chain([&old.anchors.workspace]).collect();
    let is_writable = |path: &Path| writable.iter().any(|tree| path.starts_with(tree));
    files.allow_read.retain(|path| {
        is_writable(&path.value) || had.allow_read.iter().any(|tree| path.value.starts_with(&tree.value))
    });
    files.allow_write.retain(|path| is_writable(&path.value));
    new.permissions.additional_directories.retain(|path| is_writable(&path.value));
}

/// The policy as the log may keep it. What is written out for a server may be a secret under any name, so it goes.
fn without_secrets(mut policy: Policy, redactor: &Redactor) -> Policy {
    let hide = |text: &mut String| *text = if text.contains("${") { redactor.text(text) } else { "(hidden)".into() };
    for transport in policy.mcp.values_mut().filter_map(|server| server.transport.as_mut()) {
        match &mut transport.value {
            McpTransport::Stdio { args, .. } => *args = redactor.arguments(args),
            McpTransport::Http { url, headers, .. } => {
                *url = redactor.text(url.split('?').next().unwrap_or_default());
                for value in headers.values_mut() {
                    hide(value);
                }
            }
        }
    }
    for credential in policy.credentials.values_mut() {
        if let CredentialSource::Command(words) = &mut credential.terms.source {
            // As in `echo s3cret`, any argument may be the secret itself.
            words.truncate(1);
        }
    }
    let siblings = policy.mcp.values_mut().map(|server| &mut server.grants);
    let siblings = siblings.chain(policy.commands.values_mut().map(|command| &mut command.grants));
    for variable in siblings.flat_map(|grants| grants.env.set.values_mut()) {
        hide(&mut variable.value);
    }
    for variable in policy.env.set.values_mut() {
        variable.value = redactor.text(&variable.value);
    }
    policy
}
