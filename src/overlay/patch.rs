//! Shows a change as a unified diff that is safe to print on a terminal.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::{Change, Content, Overlay};
use crate::printing::printable;

const LARGEST_SHOWN: u64 = 4 << 20;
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
        let name = printable(&change.path.to_string_lossy());
        let old = text(change.before.as_ref(), &self.about.workspace.join(&change.path))?;
        let new = match &change.merged {
            Some(bytes) => readable(bytes),
            None => text(change.after.as_ref(), &self.upper(&change.path))?,
        };
        let old_mode = mode(change.before.as_ref());
        let new_mode = mode(change.after.as_ref());
        let modes = match (old_mode, new_mode) {
            (None, None) => return Ok(String::new()),
            (None, Some(new)) => format!("new file mode {new}\n"),
            (Some(old), None) => format!("deleted file mode {old}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
            _ => String::new(),
        };
        let heading = format!("\ndiff --git a/{name} b/{name}\n{modes}");
        let (Some(old), Some(new)) = (old, new) else {
            return Ok(heading + "Not shown: it is binary, or larger than 4 MiB\n");
        };
        if old == new && modes.is_empty() {
            return Ok(String::new());
        }
        let side = |mode: Option<_>, side| mode.map_or("/dev/null".to_owned(), |_| format!("{side}/{name}"));
        // Split here, because a carriage return alone does not end a line.
        let [old, new] = [&old, &new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let diff = similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_slices(&old, &new);
        let mut patch = heading;
        for (number, hunk) in diff.unified_diff().iter_hunks().enumerate() {
            if number == 0 {
                patch += &format!("--- {}\n+++ {}\n", side(old_mode, "a"), side(new_mode, "b"));
            }
            patch += &format!("{}\n", hunk.header());
            patch.extend(hunk.iter_changes().map(|line| format!("{}{}", line.tag(), inert(line.value()))));
        }
        Ok(patch)
    }
}

/// The line with its tabs and its ending, and every other control character as an escape.
fn inert(line: &str) -> String {
    let (body, ending) = ["\r\n", "\n"]
        .into_iter()
        .find_map(|ending| Some((line.strip_suffix(ending)?, ending)))
        .unwrap_or((line, "\n\\ No newline at end of file\n"));
    body.split('\t').map(printable).collect::<Vec<_>>().join("\t") + ending
}

fn mode(content: Option<&Content>) -> Option<&'static str> {
    match content? {
        Content::File { executable: false } => Some("100644"),
        Content::File { executable: true } => Some("100755"),
        Content::Link(_) => Some("120000"),
        Content::Directory | Content::Special => None,
    }
}

/// `None` if it cannot be shown. A script in another encoding, or with a NUL far down, must not escape review.
fn text(content: Option<&Content>, path: &Path) -> io::Result<Option<String>> {
    let bytes = match content {
        Some(Content::File { .. }) if path.symlink_metadata()?.len() > LARGEST_SHOWN => return Ok(None),
        Some(Content::File { .. }) => std::fs::read(path)?,
        Some(Content::Link(target)) => target.as_os_str().as_encoded_bytes().to_vec(),
        _ => Vec::new(),
    };
    Ok(readable(&bytes))
}

fn readable(bytes: &[u8]) -> Option<String> {
    if bytes.iter().take(8000).filter(|byte| **byte == 0).count() * 1000 > bytes.len().clamp(1000, 8000) {
        return None;
    }
    let chunks = bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
    Some(chunks.collect())
}
