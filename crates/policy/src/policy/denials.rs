//! The part of a layer that can count whoever wrote it, and whenever: its denials.

use std::collections::BTreeMap;

use super::document::{Document, ServerKeys};
use super::keys::Section;
use super::values::At;
use super::{Anchors, Layer};

impl Layer {
    /// The same layer with nothing but its denials.
    pub fn denials(&self) -> Self {
        let from = &self.document;
        let document = Document {
            permissions: from.permissions.denials(),
            filesystem: from.filesystem.denials(),
            network: from.network.denials(),
            git: from.git.denials(),
            env: from.env.denials(),
            limits: from.limits.denials(),
            mcp: server_denials(from.mcp.clone()),
            ..Document::default()
        };
        Self { text: self.text.clone(), document }
    }

    /// Makes its paths absolute, as they are meant by a file that lies in the workspace of `anchors`.
    pub fn anchor_at(&mut self, anchors: &Anchors) {
        self.document.permissions.anchor_at(anchors);
        self.document.filesystem.anchor_at(anchors);
        self.document.network.anchor_at(anchors);
        self.document.env.anchor_at(anchors);
        self.document.limits.anchor_at(anchors);
    }
}

fn server_denials(servers: BTreeMap<String, At<ServerKeys>>) -> BTreeMap<String, At<ServerKeys>> {
    let mut kept = BTreeMap::new();
    for (name, At { value: keys, span }) in servers {
        if keys.ask.is_some() || keys.deny.is_some() {
            kept.insert(
                name,
                At { value: ServerKeys { ask: keys.ask, deny: keys.deny, ..ServerKeys::default() }, span },
            );
        }
    }
    kept
}
