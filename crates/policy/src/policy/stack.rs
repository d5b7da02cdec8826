//! Orders a policy's layers and resolves them into the effective policy.

use super::ceiling::with_implied_bounds;
use super::document::{EnvKeys, FilesystemKeys, GitKeys, NetworkKeys, PermissionKeys};
use super::items::{Reader, any_matches};
use super::keys::{Clip, Merge, Role, Section};
use super::model::*;
use super::{Error, Layer, Note, NoteKind, Sources, groups, implied, word};
use crate::rule::Effect;

/// The layers of one session's policy.
#[derive(Clone, Debug)]
pub struct Stack {
    name: String,
    anchors: Anchors,
    /// The chosen policy comes last.
    base: Vec<Layer>,
    above: Vec<(Layer, Role)>,
    /// The administrator's comes last, so that nothing overrides what it sets.
    ceilings: Vec<Layer>,
}

/// A policy, with what was clipped or dropped on the way to it, and warnings about what is left.
#[derive(Clone, Debug)]
pub struct Effective {
    pub policy: Policy,
    pub notes: Vec<Note>,
}

impl Stack {
    pub fn new(sources: &Sources, anchors: Anchors) -> Result<Self, Error> {
        let base: Vec<Layer> = sources.chain.iter().rev().map(|source| source.parse()).collect::<Result<_, _>>()?;
        if let Some(layer) = base.iter().find(|layer| layer.has_ceiling_keys()) {
            return Err(layer
                .text
                .error(None, "`policies`, `require_daemon` and `[group]` are keys of the ceiling")
                .remedy("remove them, or install this file as /etc/corral/ceiling.toml"));
        }
        let ceilings = sources.ceilings.iter().map(|source| groups::for_members(source.parse()?, &sources.groups));
        let mut ceilings = ceilings.collect::<Result<Vec<_>, _>>()?;
        // No other key could permit them, so a ceiling that is silent does not. No later file can change that.
        if let Some(Layer { document, .. }) = ceilings.first_mut() {
            document.permissions.debuggers.get_or_insert_default();
        }
        for Layer { document, .. } in &mut ceilings {
            // One that lets no home outlive its job means its caches too.
            if document.filesystem.home.as_ref().is_some_and(|home| home.value == HomeKind::Ephemeral) {
                document.filesystem.ci_caches.get_or_insert_default();
            }
        }
        Ok(Self { name: sources.name.clone(), anchors, base, above: Vec::new(), ceilings })
    }

    /// Adds what a client asks for. Where two layers choose a mode or a variable, the later one wins.
    pub fn push_request(&mut self, layer: Layer) {
        self.above.push((layer, Role::Request));
    }

    /// Adds a file from the workspace. A trusted one counts as a request; any other can only narrow.
    pub fn push_workspace(&mut self, layer: Layer, trusted: bool) {
        self.above.push((layer, if trusted { Role::Request } else { Role::Untrusted }));
    }

    /// Adds a further ceiling, as managed settings imply. Its variables, servers and classifier are left out, so
    /// that it can only narrow.
    pub fn push_bounds(&mut self, mut layer: Layer) {
        layer.document.env.set.clear();
        layer.document.mcp.clear();
        layer.document.commands.clear();
        layer.document.credentials.clear();
        layer.document.classifier = None;
        self.ceilings.insert(0, layer);
    }

    /// Whether every layer so far lets settings of this kind be read.
    pub fn reads(&self, source: SettingSource) -> bool {
        let listed = |layer: &Layer| Some(layer.document.permissions.setting_sources.as_ref()?.value.contains(&source));
        let others = self.above.iter().map(|(layer, _)| layer).chain(&self.ceilings);
        self.base.iter().rev().find_map(listed).into_iter().chain(others.filter_map(listed)).all(|listed| listed)
    }

    pub fn resolve(&self) -> Result<Effective, Error> {
        let mut run = Resolution {
            anchors: &self.anchors,
            policy: Policy::empty(self.name.clone(), self.anchors.clone()),
            notes: Vec::new(),
        };
        for layer in &self.base {
            run.merge(layer, Role::Base)?;
        }
        let locked = |layer: &Layer| layer.document.locked.as_ref().map(|locked| locked.value);
        run.close_base(
            self.base.iter().rev().find_map(locked) == Some(true)
                || self.ceilings.iter().filter_map(locked).any(|on| on),
        )?;
        // The ceilings bound the modes first, so that no later layer can steer where a clipped mode falls to.
        for layer in &self.ceilings {
            run.bound_modes(layer);
        }
        run.choose_mode();
        for (layer, role) in &self.above {
            run.report_policy_only_keys(layer);
            run.merge(layer, if *role == Role::Request && run.policy.locked { Role::Locked } else { *role })?;
            run.choose_mode();
        }
        for layer in &self.ceilings {
            run.merge(layer, Role::Ceiling)?;
        }
        run.clip(&self.ceilings)?;
        run.choose_mode();
        let untrusted = self.above.iter().filter(|(_, role)| *role == Role::Untrusted);
        run.policy.setup.untrusted = untrusted.map(|(layer, _)| layer.text.origin(None).file).collect();
        run.finish();
        Ok(Effective { policy: run.policy, notes: run.notes })
    }
}

/// A policy while its layers are being applied.
struct Resolution<'a> {
    anchors: &'a Anchors,
    policy: Policy,
    notes: Vec<Note>,
}

impl Resolution<'_> {
    fn merge(&mut self, layer: &Layer, role: Role) -> Result<(), Error> {
        let read = Reader { text: &layer.text, anchors: self.anchors };
        Merge { read, role, notes: &mut self.notes }.apply(&mut self.policy, &layer.document)
    }

    /// Checks the policy's own layers, and closes what a lock closes unless the policy has spoken of it.
    fn close_base(&mut self, locked: bool) -> Result<(), Error> {
        self.policy.locked = locked;
        let Permissions { mode, allow_bypass, allowed_modes, settings_hooks, .. } = &mut self.policy.permissions;
        if mode.value == Mode::BypassPermissions && !allow_bypass.value {
            return Err(Error::at(mode.origin.clone(), "the mode bypassPermissions is not permitted")
                .remedy("add `allow_bypass = true` under [permissions], or choose `auto`"));
        }
        if locked && allowed_modes.origin.is_default() {
            allowed_modes.value.retain(|allowed| allowed.is_within(mode.value));
            allowed_modes.origin = mode.origin.clone();
        }
        if locked && settings_hooks.origin.is_default() {
            settings_hooks.value = false;
        }
        Ok(())
    }

    fn report_policy_only_keys(&mut self, layer: &Layer) {
        if layer.document.extends.is_some() || layer.document.locked.is_some() || layer.has_ceiling_keys() {
            let message =
                "`extends`, `locked` and the ceiling's keys count only in a file that is chosen with --policy";
            self.notes.push(Note { kind: NoteKind::Dropped, origin: layer.text.origin(None), message: message.into() });
        }
    }

    fn clip(&mut self, ceilings: &[Layer]) -> Result<(), Error> {
        let policy_name = &self.policy.name.clone();
        let mut bounds = Vec::new();
        for layer in ceilings {
            bounds.push((Reader { text: &layer.text, anchors: self.anchors }, with_implied_bounds(&layer.document)));
        }
        for (read, ceiling) in &bounds {
            Clip { read: *read, policy_name, notes: &mut self.notes }
                .approvals(&mut self.policy.permissions, ceiling)?;
        }
        implied::add_grants(&mut self.policy, &mut self.notes);
        for (read, ceiling) in &bounds {
            Clip { read: *read, policy_name, notes: &mut self.notes }.grants(&mut self.policy, ceiling)?;
        }
        Ok(())
    }

    fn bound_modes(&mut self, ceiling: &Layer) {
        let read = Reader { text: &ceiling.text, anchors: self.anchors };
        let mut merge = Merge { read, role: Role::Ceiling, notes: &mut self.notes };
        merge.bound_modes(&mut self.policy.permissions.allowed_modes, &ceiling.document.permissions);
    }

    /// Moves a mode that is looser than every allowed one to one of those.
    fn choose_mode(&mut self) {
        let Permissions { mode, allow_bypass, allowed_modes, .. } = &mut self.policy.permissions;
        let is_barred = |choice: Mode| choice == Mode::BypassPermissions && !allow_bypass.value;
        let allowed: Vec<_> = allowed_modes.value.iter().copied().filter(|choice| !is_barred(*choice)).collect();
        let chosen = if allowed.iter().any(|choice| mode.value.is_within(*choice)) {
            mode.value
        } else if mode.value == Mode::BypassPermissions && allowed.iter().any(|choice| Mode::Default.is_within(*choice))
        {
            // The same, whether the list bars it or the switch does.
            Mode::Default
        } else {
            let mut choices = [Mode::Default].into_iter().chain(Mode::ALL.into_iter().rev());
            choices.find(|choice| allowed.contains(choice)).unwrap_or(Mode::Plan)
        };
        if !allowed.contains(&chosen) {
            allowed_modes.value.push(chosen);
        }
        if chosen != mode.value {
            let limit = if is_barred(mode.value) { &allow_bypass.origin } else { &allowed_modes.origin };
            let from = word(&mode.value);
            let to = word(&chosen);
            let message = format!("permissions.mode: {from} becomes {to}, because of {limit}");
            self.notes.push(Note { kind: NoteKind::Clipped, origin: mode.origin.clone(), message });
            *mode = Sourced { value: chosen, origin: limit.clone() };
        }
    }

    fn finish(&mut self) {
        self.remove_denied_credentials();
        implied::add_denials(&mut self.policy);
        GitKeys::remove_repeats(&mut self.policy.git);
        self.remove_unlisted_servers();
        let Policy { permissions, filesystem, network, env, mcp, commands, .. } = &mut self.policy;
        commands.retain(|_, command| !command.rules.is_empty());
        let siblings = mcp.values_mut().map(|server| &mut server.grants);
        let siblings = siblings.chain(commands.values_mut().map(|command| &mut command.grants));
        for env in siblings.map(|grants| &mut grants.env).chain([env]) {
            let set = std::mem::take(&mut env.set);
            env.set = set.into_iter().filter(|(name, _)| !env.denies(name)).collect();
            EnvKeys::remove_repeats(env);
        }
        PermissionKeys::remove_repeats(permissions);
        FilesystemKeys::remove_repeats(filesystem);
        NetworkKeys::remove_repeats(network);
        let Permissions { allow, ask, ask_other, deny, disallowed_tools, allowed_modes, allow_bypass, .. } =
            permissions;
        allowed_modes.value.retain(|allowed| *allowed != Mode::BypassPermissions || allow_bypass.value);
        for (rules, effect) in [
            (allow, Effect::Allow),
            (ask, Effect::Ask),
            (ask_other, Effect::Ask),
            (deny, Effect::Deny),
            (disallowed_tools, Effect::Deny),
        ] {
            self.notes.extend(rules.iter().filter_map(|entry| entry.warning(effect)));
        }
    }

    /// A layer that denies a variable also keeps another layer's credential from using it.
    fn remove_denied_credentials(&mut self) {
        let Policy { credentials, env, .. } = &mut self.policy;
        credentials.retain(|name, credential| {
            let CredentialSource::Variable(variable) = &credential.terms.source else { return true };
            let mut others = env.deny.iter().filter(|denial| denial.origin.file != credential.origin.file);
            let Some(denial) = others.find(|denial| any_matches([&denial.value], variable)) else { return true };
            let message = format!("credentials.{name}: the credential, whose variable is denied at {}", denial.origin);
            self.notes.push(Note { kind: NoteKind::Clipped, origin: credential.origin.clone(), message });
            false
        });
    }

    fn remove_unlisted_servers(&mut self) {
        let Some(listed) = &self.policy.permissions.mcp_servers else { return };
        for (name, server) in self.policy.mcp.iter_mut().filter(|(name, _)| !any_matches(&listed.value, name)) {
            let Some(Sourced { origin, .. }) = server.transport.take() else { continue };
            let message = format!("mcp.{name}: the server, which `mcp_servers` at {} does not list", listed.origin);
            self.notes.push(Note { kind: NoteKind::Clipped, origin, message });
        }
    }
}

impl RuleEntry {
    fn warning(&self, effect: Effect) -> Option<Note> {
        let lint = self.rule.lint(effect)?;
        let rule = crate::printing::abridged(&self.rule.to_string(), 120);
        let message = format!("`{rule}`: {}; {}", lint.cause, lint.remedy);
        Some(Note { kind: NoteKind::Warning, origin: self.origin.clone(), message })
    }
}

#[cfg(any(test, feature = "testing"))]
#[expect(clippy::unwrap_used, reason = "only tests use it")]
impl Stack {
    /// A policy with this text, under `ceiling`, in the workspace /ws of a user whose home is /home/u.
    pub fn example(policy: &str, ceiling: Option<&str>) -> Self {
        let source =
            |name: &str, text: &str| super::Source { name: name.to_owned(), path: None, text: text.to_owned() };
        let sources = Sources {
            name: "policy.toml".to_owned(),
            chain: vec![source("policy.toml", policy)],
            ceilings: ceiling.map(|text| source("ceiling.toml", text)).into_iter().collect(),
            groups: vec!["members".to_owned()],
            require_daemon: false,
        };
        Self::new(&sources, Anchors::example()).unwrap()
    }
}

#[cfg(any(test, feature = "testing"))]
#[expect(clippy::unwrap_used, reason = "only tests use it")]
impl Policy {
    /// What [`Stack::example`] resolves to.
    pub fn example(text: &str) -> Self {
        Stack::example(text, None).resolve().unwrap().policy
    }
}
