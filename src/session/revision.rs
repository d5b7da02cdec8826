//! Resolves a running session's policy again, when its client or the administrator has changed a layer.

use serde_json::Value;

use super::{Error, Session};
use crate::audit::{Event, NoticeKind, Redactor};
use crate::claude::layers::{self, Layered};
use crate::policy::{Installed, McpTransport, Places, Policy, Source, Sources};

/// What a policy is made from, besides the files that are read each time.
#[derive(Clone)]
pub struct Inputs {
    pub sources: Sources,
    /// The client's, as SDK options.
    pub options: Value,
    /// The workspace's files as they were at launch. A job can add one, and a broken one must not stop a revision.
    pub workspace_files: Vec<Source>,
}

impl Inputs {
    fn layered(&self, places: &Places) -> Result<Layered, crate::policy::Error> {
        layers::effective(
            &self.sources,
            &Places { workspace_files: Some(self.workspace_files.clone()), ..places.clone() },
            &self.options,
        )
    }
}

impl Session {
    /// Changes the client's options. If they do not resolve, nothing changes.
    pub(super) fn revise(&self, change: impl FnOnce(&mut Value)) -> Result<Layered, Error> {
        let mut inputs = self.inputs.borrow().clone();
        change(&mut inputs.options);
        let (layered, needs_restart) = self.resolve(inputs)?;
        if needs_restart {
            let message =
                "a running sandbox keeps its files, ports, variables and limits; changes to those need a new session";
            self.notice(NoticeKind::Policy, message.into());
        }
        Ok(layered)
    }

    /// Takes the administrator's files anew. Returns whether only a new session could follow them fully.
    pub(super) fn reload(&self, installed: Installed) -> Result<bool, Error> {
        let (request, before) = (&self.launch.request, self.policy().to_toml());
        let places =
            Places { installed: request.places.installed.as_ref().and(Some(installed)), ..request.places.clone() };
        let (sources, outcome) = match Sources::load(Some(&self.launch.sources.name), &places) {
            Ok(sources) => (sources, Ok(())),
            // The chosen policy is gone or barred. The new ceiling still binds what is left of the session.
            Err(error) => (self.inputs.borrow().sources.clone().under_ceiling(&places)?, Err(error)),
        };
        let inputs = Inputs { sources, ..self.inputs.borrow().clone() };
        let (_, needs_restart) = self.resolve(inputs)?;
        if self.policy().to_toml() != before {
            self.note(&Event::Notice {
                kind: NoticeKind::Reload,
                message: "the policy was loaded again, and has changed".into(),
            });
        }
        Ok(outcome.map(|()| needs_restart)?)
    }

    fn resolve(&self, inputs: Inputs) -> Result<(Layered, bool), Error> {
        let old = self.policy();
        let known = self.inputs.borrow().layered(self.places()).map(|before| before.notes);
        let mut layered = inputs.layered(self.places())?;
        let needs_restart = keep_what_was_built(&mut layered.policy, &old);
        self.adopt(layered.policy.clone())?;
        self.inputs.replace(inputs);
        let known: Vec<_> = known.iter().flatten().map(ToString::to_string).collect();
        for note in layered.notes.iter().map(ToString::to_string).filter(|note| !known.contains(note)) {
            self.notice(NoticeKind::Policy, note);
        }
        Ok((layered, needs_restart))
    }
}

/// The gate must not approve what the running sandbox lacks, so grants can only shrink. Returns whether the sandbox
/// differs from what `new` asks for.
fn keep_what_was_built(new: &mut Policy, old: &Policy) -> bool {
    let built = |policy: &Policy| {
        let mut only = Policy { filesystem: policy.filesystem.clone(), env: policy.env.clone(), ..old.clone() };
        only.network.unix_sockets.clone_from(&policy.network.unix_sockets);
        only.network.host_ports.clone_from(&policy.network.host_ports);
        only.network.publish_ports.clone_from(&policy.network.publish_ports);
        only.limits = policy.limits.clone();
        only.to_toml()
    };
    let differs = built(new) != built(old);
    let (files, had) = (&mut new.filesystem, &old.filesystem);
    let writable: Vec<_> = had.allow_write.iter().map(|path| &path.value).chain([&old.anchors.workspace]).collect();
    let is_writable = |path: &std::path::Path| writable.iter().any(|tree| path.starts_with(tree));
    files.allow_read.retain(|path| {
        is_writable(&path.value) || had.allow_read.iter().any(|tree| path.value.starts_with(&tree.value))
    });
    files.allow_write.retain(|path| is_writable(&path.value));
    new.permissions.additional_directories.retain(|path| is_writable(&path.value));
    differs
}

/// The policy as the log may keep it. What is written out for a server may be a secret under any name, so it goes.
pub fn without_secrets(mut policy: Policy, redactor: &Redactor) -> Policy {
    let hide = |text: &mut String| *text = if text.contains("${") { redactor.text(text) } else { "(hidden)".into() };
    for transport in policy.mcp.values_mut().filter_map(|server| server.transport.as_mut()) {
        match &mut transport.value {
            McpTransport::Stdio { args, .. } => *args = redactor.arguments(args),
            McpTransport::Http { url, headers, .. } => {
                *url = redactor.text(url.split('?').next().unwrap_or_default());
                headers.values_mut().for_each(hide);
            }
        }
    }
    let siblings = policy.mcp.values_mut().map(|server| &mut server.grants);
    let siblings = siblings.chain(policy.commands.values_mut().map(|command| &mut command.grants));
    siblings.flat_map(|grants| grants.env.set.values_mut()).for_each(|variable| hide(&mut variable.value));
    policy.env.set.values_mut().for_each(|variable| variable.value = redactor.text(&variable.value));
    policy
}
