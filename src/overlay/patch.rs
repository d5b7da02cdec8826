//! Shows an overlay's changes as diffs.

use std::io;
use std::path::Path;

use super::{Change, Content, Overlay};
use crate::patch::{Side, patch};

/// What git keeps under `.git` that tells a reviewer nothing. Its references, hooks and settings are not among it.
const BOOKKEEPING: [&str; 6] = ["objects", "logs", "index", "COMMIT_EDITMSG", "ORIG_HEAD", "FETCH_HEAD"];

impl Change {
    pub fn is_gits_bookkeeping(&self) -> bool {
        let mut inside = self.path.iter().skip_while(|name| *name != ".git");
        self.obstacle.is_none()
            && !self.path.ends_with("info/alternates")
            && (inside.clone().any(|name| BOOKKEEPING.iter().any(|own| name == *own))
                || (inside.next().is_some() && self.path.extension().is_some_and(|extension| extension == "sample")))
    }
}

impl Overlay {
    pub fn patch(&self, change: &Change) -> io::Result<String> {
        let old = side(change.before.as_ref(), &self.about.workspace.join(&change.path))?;
        let new = match (&change.merged, &change.after) {
            (Some(bytes), Some(Content::File { executable })) => Side::of_bytes(bytes, *executable),
            _ => side(change.after.as_ref(), &self.upper(&change.path))?,
        };
        Ok(patch(&change.path, old, new))
    }
}

fn side(content: Option<&Content>, path: &Path) -> io::Result<Side> {
    match content {
        Some(Content::File { executable }) => Side::of_file(path, *executable),
        Some(Content::Link(target)) => Ok(Side::of_link(target)),
        _ => Ok(Side::absent()),
    }
}
