//! `SandboxSettings`. Claude Code's own sandbox is switched off, and what it was asked for goes to Corral's.

use super::Direction::{Denies, Grants};
use super::NoteKind::{Dropped, Info, Warning};
use super::{Direction, Error, Mapper, Node, NoteKind, add};
use crate::policy::values::{At, check_path, granted_path};
use crate::rule::PathPattern;

pub(super) type Table = &'static [(&'static str, NoteKind, &'static str)];

pub(super) const MACOS: &str = "it has no effect on Linux";

const OTHER_SANDBOX: Table = &[
    ("enabled", Info, "Corral's sandbox is always on"),
    ("failIfUnavailable", Info, "Corral never runs a job without its sandbox"),
    ("allowUnsandboxedCommands", Dropped, "no command leaves the sandbox"),
    ("excludedCommands", Dropped, "no command leaves the sandbox; grant what these need under [commands.NAME]"),
    ("allowManagedExcludedCommandsOnly", Info, "no command leaves the sandbox"),
    ("enableWeakerNestedSandbox", Dropped, "the sandbox has no weaker form that settings can choose"),
    ("allowNestedUserNamespaces", Dropped, "a job can never make namespaces"),
    ("enableWeakerNetworkIsolation allowAppleEvents allowNewRepositories limits", Info, MACOS),
    ("ignoreViolations", Info, "every refusal is recorded"),
    ("ripgrep bwrapPath socatPath", Info, "Corral's sandbox uses no helper programs"),
];

const OTHER_FILESYSTEM: Table =
    &[("disabled", Dropped, "the file sandbox cannot be switched off; grant the paths instead")];

impl Mapper<'_> {
    pub(super) fn sandbox(&mut self, sandbox: &Node<'_>) -> Result<(), Error> {
        let disabled = sandbox.member("enabled").is_some_and(|enabled| enabled.is_off());
        for (name, node) in self.members(sandbox)? {
            match name.as_str() {
                "autoAllowBashIfSandboxed" if disabled => {
                    self.note(Info, &node, "it has no effect while `enabled` is false")
                }
                "autoAllowBashIfSandboxed" => self.document().permissions.auto_allow_bash = Some(self.flag(&node)?),
                "filesystem" => self.filesystem(&node)?,
                "network" => {
                    for (name, node) in self.members(&node)? {
                        self.network(&name, &node)?;
                    }
                }
                "credentials" => self.credentials(&node, sandbox)?,
                _ => self.explain(OTHER_SANDBOX, &name, &node),
            }
        }
        Ok(())
    }

    fn filesystem(&mut self, filesystem: &Node<'_>) -> Result<(), Error> {
        let mut members = self.members(filesystem)?;
        // What a denial of reading means depends on what is opened again inside it.
        members.sort_by_key(|(name, _)| name != "allowRead");
        for (name, node) in &members {
            match name.as_str() {
                "allowRead" | "allowWrite" => self.grant_paths(node, name == "allowWrite")?,
                "denyRead" | "denyWrite" => self.deny_paths(node, name == "denyWrite")?,
                "allow" => {
                    for entry in &node.items() {
                        self.grant_paths(&subject(entry, "path"), true)?;
                    }
                }
                "deny" | "ask" => {
                    if name == "ask" {
                        self.unmapped(Warning, node, "a mount cannot wait for an answer, so these paths are denied");
                    }
                    for entry in node.items() {
                        let only_writes = entry.member("access").and_then(|access| access.get::<String>());
                        self.deny_paths(&subject(&entry, "path"), only_writes.as_deref() == Some("write"))?;
                    }
                }
                "allowManagedReadPathsOnly" => self.mapped.locks.read_paths = self.flag(node)?.value,
                _ => self.explain(OTHER_FILESYSTEM, name, node),
            }
        }
        Ok(())
    }

    pub(super) fn paths(&mut self, list: &Node<'_>, direction: Direction) -> Result<Vec<At<String>>, Error> {
        self.strings(list, direction, |mapper, text| {
            check_path(text)?;
            let path = match mapper.root {
                Some(root) if !text.starts_with(['/', '~']) && !text.starts_with("**/") => {
                    format!("{root}/{}", text.trim_start_matches("./"))
                }
                _ => text.strip_prefix('/').filter(|rest| rest.starts_with('/')).unwrap_or(text).to_owned(),
            };
            if direction == Grants {
                granted_path(&path, mapper.anchors)?;
            }
            Ok(path)
        })
    }

    fn grant_paths(&mut self, list: &Node<'_>, writable: bool) -> Result<(), Error> {
        let paths = self.paths(list, Grants)?;
        let files = &mut self.document().filesystem;
        add(if writable { &mut files.allow_write } else { &mut files.allow_read }, paths);
        Ok(())
    }

    pub(super) fn deny_paths(&mut self, list: &Node<'_>, only_writes: bool) -> Result<(), Error> {
        let mut paths = self.paths(list, Denies)?;
        paths.retain(|path| only_writes || self.keeps_read_denial(list, &path.value));
        let files = &mut self.document().filesystem;
        add(if only_writes { &mut files.deny_write } else { &mut files.deny_read }, paths);
        Ok(())
    }

    /// Claude's `allowRead` opens part of a denial again, but here a denial has no exceptions. Hiding the home and
    /// opening a few paths in it is what the sandbox does anyway, so only that form of denial is left out.
    fn keeps_read_denial(&mut self, list: &Node<'_>, denial: &str) -> bool {
        let denied = PathPattern::from_plain(denial, self.anchors);
        let mut opened = self.mapped.layer.document.filesystem.allow_read.iter().flatten().map(|path| &path.value);
        let is_inside = |text: &&String| granted_path(text, self.anchors).is_ok_and(|path| denied.matches(&path));
        let Some(opened) = opened.find(is_inside).cloned() else { return true };
        let hides_home = denied.matches(&self.anchors.home);
        let message = if hides_home {
            format!("`{denial}` is left out, since it would hide `{opened}`; the sandbox shows only what is granted")
        } else {
            format!("`{denial}` also hides `{opened}`, since a denial has no exceptions; deny the narrower paths")
        };
        self.note(Warning, list, message);
        !hides_home
    }
}

/// What an entry is about: its member `key` if it is an object, or else the entry itself.
pub(super) fn subject<'n>(entry: &Node<'n>, key: &str) -> Node<'n> {
    entry.member(key).unwrap_or_else(|| entry.clone())
}
