//! What a running session remembers of the files that its policy came from, so that it can follow them as they change.
//!
//! The user's own settings count as they are now. A project's file counts as it was at launch or was last trusted,
//! and of any later version only the denials count, for good: a job may have written it, or may rewrite it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::workspace::Location;
use crate::policy::{Allowance, Error, Layer, Note, NoteKind, Origin, Places, Source, Sources, Stack};

/// How many versions of files may add denials to one session.
const MOST_VERSIONS: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct History {
    /// The text that counts for each place that was looked at. `None` is no file.
    pub(super) texts: BTreeMap<PathBuf, Option<Source>>,
    /// The user's and the client's files among those, which are read again.
    pub(super) own: Vec<PathBuf>,
    /// The project's files among those.
    pub(super) locations: Vec<Location>,
    /// The administrator's files and directories, and the records of trust, which are read each time.
    pub(super) others: Vec<PathBuf>,
    /// The denials of later versions, each with the text that they came from.
    pub(super) denials: Vec<(String, Layer)>,
    /// What a person has allowed for this session.
    pub allowed: Vec<Allowance>,
}

impl History {
    /// The paths whose change may change the policy.
    pub fn paths(&self, sources: &Sources) -> Vec<PathBuf> {
        self.texts.keys().chain(&self.others).cloned().chain(sources.files()).collect()
    }

    /// Reads the user's and the client's settings again.
    pub fn reread_own(&mut self) -> Result<(), Error> {
        for path in &self.own {
            // An editor that saves a file takes it away, or empties it, for a moment.
            if let Some(current) = Source::found(path)?.filter(|file| !file.text.trim().is_empty()) {
                self.texts.insert(path.clone(), Some(current));
            }
        }
        Ok(())
    }

    /// Forgets the denials that came from the policy's own files, which have been loaded again.
    pub fn forget_policy(&mut self, sources: &Sources) {
        let is_policy = |layer: &Layer| sources.files().iter().any(|path| *path == *layer.text.origin(None).file);
        self.denials.retain(|(_, layer)| !is_policy(layer));
    }

    /// Takes in what has changed in the project's files and the user's policy. Returns what the person should know.
    pub fn reread_project(&mut self, sources: &Sources, places: &Places) -> Vec<Note> {
        let mut notes = Vec::new();
        for location in self.locations.clone() {
            let outcome = self.reread(&location, places, &mut notes);
            notes.extend(outcome.err().map(|error| unreadable(&location.path(), &error)));
        }
        for before in sources.chain.iter().filter(|source| !Path::new(&source.name).starts_with(&places.system_dir)) {
            let Some(path) = &before.path else { continue };
            let outcome = Source::found(path).and_then(|found| match found {
                Some(current) if current.text != before.text => self.add_denials(&current, &current.parse()?, places),
                _ => Ok(()),
            });
            notes.extend(outcome.err().map(|error| unreadable(path, &error)));
        }
        notes
    }

    fn reread(&mut self, location: &Location, places: &Places, notes: &mut Vec<Note>) -> Result<(), Error> {
        let Some(current) = location.read(places)? else { return Ok(()) };
        let before = self.texts.get(&location.path()).and_then(Option::as_ref);
        if before.is_some_and(|before| before.text == current.source.text) {
            return Ok(());
        }
        let had_hooks =
            before.and_then(|before| location.load(before.clone(), places).ok()).map(|file| file.mapped.hooks);
        for layer in current.denials_there.iter().chain([&current.mapped.layer]) {
            self.add_denials(&current.source, layer, places)?;
        }
        if current.trusted {
            self.texts.insert(location.path(), Some(current.source));
            return Ok(());
        }
        let is_known = |handler| had_hooks.iter().flatten().any(|hook| hook.handler == handler);
        if let Some(hook) = current.mapped.hooks.iter().find(|hook| !is_known(hook.handler.clone())) {
            let message = "hooks: the new ones run once you have run `corral trust`".into();
            notes.push(Note { kind: NoteKind::Dropped, origin: hook.origin.clone(), message });
        }
        Ok(())
    }

    fn add_denials(&mut self, source: &Source, layer: &Layer, places: &Places) -> Result<(), Error> {
        let denials = layer.denials();
        let text = serde_json::to_string(&denials.document).map_err(|error| Error::new(&source.name, error))?;
        if self.denials.iter().any(|(known, _)| *known == text) {
            return Ok(());
        }
        if self.denials.len() == MOST_VERSIONS {
            let cause = format!("the session's denials have changed more than {MOST_VERSIONS} times");
            return Err(Error::new(&source.name, cause).remedy("start a new session"));
        }
        // One that does not resolve would stop every later change.
        let mut stack = Stack::new(&Sources::default(), places.anchors())?;
        stack.push_workspace(denials.clone(), false);
        stack.resolve()?;
        self.denials.push((text, denials));
        Ok(())
    }
}

fn unreadable(path: &Path, error: &Error) -> Note {
    let origin = Origin { file: path.display().to_string().into(), line: None };
    Note { kind: NoteKind::Dropped, origin, message: format!("its change does not count: {error}") }
}
