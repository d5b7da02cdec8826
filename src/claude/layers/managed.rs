//! The machine's own managed settings for Claude Code, which a session keeps and never weakens.

use std::path::PathBuf;

use super::{FETCHED_SETTINGS, LayerReader, Standing};
use crate::claude::mapping::{self, Locks, Mapped};
use crate::policy::document::Document;
use crate::policy::values::At;
use crate::policy::{Error, Layer, Source};

impl LayerReader<'_> {
    /// `managed-settings.json`, then the files of `managed-settings.d` by name.
    pub(super) fn managed_settings(&mut self) -> Result<Vec<Mapped>, Error> {
        let drop_ins = self.places.managed_dir.join("managed-settings.d");
        let listed = std::fs::read_dir(&drop_ins).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = match listed {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            listed => {
                listed.map_err(|error| Error::new(drop_ins.display(), error).remedy("make it readable to all"))?
            }
        };
        let is_hidden = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "json") && !is_hidden(path));
        paths.sort();
        paths.insert(0, self.places.managed_dir.join("managed-settings.json"));

        self.history.others.extend(paths.iter().cloned().chain([drop_ins]));

        let mut layers = Vec::new();
        for path in paths {
            let Some(file) = Source::administered(&path)? else { continue };
            let mapped = mapping::settings(&file, None, &self.anchors)?;
            if mapped.settings.as_ref().is_some_and(|settings| !settings["policyHelper"].is_null()) {
                let cause = "`policyHelper` computes managed settings, which Corral cannot enforce";
                return Err(
                    Error::new(&file.name, cause).remedy("have its output written to managed-settings.d instead")
                );
            }
            self.files.extend(file.path);
            layers.push(mapped);
        }
        share_grants(&mut layers);
        Ok(layers)
    }

    /// The user can change this copy, so it may forbid as the machine's settings do, and permit only what their own may.
    pub(super) fn organisations_settings(&mut self) -> Result<(), Error> {
        let path = self.places.claude_dir().join(FETCHED_SETTINGS);
        self.history.own.push(path.clone());
        let found = self.text_of(&path, Source::found)?;
        if let Some(file) = self.read_once(found) {
            self.push(mapping::settings(&file, None, &self.anchors)?, Standing::ClientManaged);
        }
        Ok(())
    }

    /// Where `managed-mcp.json` exists, its servers are the only ones.
    pub(super) fn managed_servers(&mut self) -> Result<(), Error> {
        let Some(file) = Source::administered(&self.places.managed_dir.join("managed-mcp.json"))? else {
            return Ok(());
        };
        let mut mapped = mapping::servers(&file, &self.anchors)?;
        let document = &mut mapped.layer.document;
        document.permissions.mcp_servers = Some(At { value: document.mcp.keys().cloned().collect(), span: None });
        self.files.extend(file.path);
        self.push(mapped, Standing::Machine);
        Ok(())
    }
}

/// Lets a lock in one managed file admit the grants of the others, since together they are one source.
fn share_grants(managed: &mut [Mapped]) {
    if managed.len() < 2 {
        return;
    }
    let all: Vec<Document> = managed.iter().map(|mapped| mapped.layer.document.clone()).collect();
    fn pooled<T: Clone>(all: &[Document], list: impl Fn(&Document) -> &Option<Vec<At<T>>>) -> Option<Vec<At<T>>> {
        Some(
            all.iter()
                .filter_map(|document| list(document).as_ref())
                .flatten()
                .map(|at| At { value: at.value.clone(), span: None })
                .collect(),
        )
    }
    for Mapped { layer: Layer { document, .. }, locks, .. } in managed {
        if locks.rules || locks.domains {
            document.permissions.allow = pooled(&all, |other| &other.permissions.allow);
            document.network.allowed_domains = pooled(&all, |other| &other.network.allowed_domains);
            document.network.fetch_domains = pooled(&all, |other| &other.network.fetch_domains);
            document.network.allow_requests = pooled(&all, |other| &other.network.allow_requests);
        }
        if locks.read_paths {
            document.filesystem.allow_read = pooled(&all, |other| &other.filesystem.allow_read);
        }
    }
}

/// Managed settings as a ceiling: what they forbid stays forbidden, and a locked list admits only their entries.
pub(super) fn bounds(managed: &Layer, locks: Locks) -> Layer {
    let from = &managed.document;
    let mut to = Document::default();
    let permissions = from.permissions.clone();
    let allow = permissions.allow.unwrap_or_default();
    to.permissions.allowed_modes = permissions.allowed_modes;
    to.permissions.allow_bypass = permissions.allow_bypass;
    to.permissions.auto_allow_bash = permissions.auto_allow_bash;
    if locks.domains {
        let fetched = allow.iter().filter_map(|rule| {
            let host = rule.value.rule.strip_prefix("WebFetch(domain:")?.strip_suffix(')')?.trim();
            crate::rule::HostPattern::parse(host).ok()?;
            Some(At { value: host.to_owned(), span: rule.span.clone() })
        });
        to.network.allowed_domains =
            Some(from.network.allowed_domains.iter().flatten().cloned().chain(fetched).collect());
        to.network.fetch_domains.clone_from(&from.network.fetch_domains);
        let requests = [&from.network.allow_requests, &from.network.ask_requests];
        to.network.allow_requests = Some(requests.into_iter().flatten().flatten().cloned().collect());
    }
    if locks.read_paths {
        // A bound on reading bounds writing too, so the managed file's own writable paths must be inside it.
        let lists = [&from.filesystem.allow_read, &from.filesystem.allow_write, &permissions.additional_directories];
        to.filesystem.allow_read = Some(lists.into_iter().flatten().flatten().cloned().collect());
    }
    if locks.rules {
        to.permissions.allow = Some(allow);
    }
    Layer { text: managed.text.clone(), document: to }
}
