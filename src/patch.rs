//! Shows the change to one file as a unified diff that is safe to print on a terminal.

use std::io;
use std::path::Path;
use std::time::Duration;

use crate::printing::printable;

const LARGEST_SHOWN: u64 = 4 << 20;

/// A file before or after a change.
pub struct Side {
    /// As git writes it. `None` if there is no file.
    pub mode: Option<&'static str>,
    /// `None` if it cannot be shown.
    pub text: Option<String>,
}

impl Side {
    pub fn absent() -> Self {
        Self { mode: None, text: Some(String::new()) }
    }

    pub fn of_bytes(bytes: &[u8], is_executable: bool) -> Self {
        Self { mode: Some(if is_executable { "100755" } else { "100644" }), text: readable(bytes) }
    }

    pub fn of_file(path: &Path, is_executable: bool) -> io::Result<Self> {
        if path.symlink_metadata()?.len() > LARGEST_SHOWN {
            return Ok(Self { text: None, ..Self::of_bytes(b"", is_executable) });
        }
        Ok(Self::of_bytes(&std::fs::read(path)?, is_executable))
    }

    pub fn of_link(target: &Path) -> Self {
        Self { mode: Some("120000"), text: readable(target.as_os_str().as_encoded_bytes()) }
    }
}

pub fn patch(path: &Path, old: Side, new: Side) -> String {
    let name = printable(&path.to_string_lossy());
    let Side { mode: old_mode, text: old } = old;
    let Side { mode: new_mode, text: new } = new;
    let modes = match (old_mode, new_mode) {
        (None, None) => return String::new(),
        (None, Some(new)) => format!("new file mode {new}\n"),
        (Some(old), None) => format!("deleted file mode {old}\n"),
        (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
        _ => String::new(),
    };
    let heading = format!("\ndiff --git a/{name} b/{name}\n{modes}");
    let (Some(old), Some(new)) = (old, new) else {
        return heading + "Not shown: it is binary, or larger than 4 MiB\n";
    };
    if old == new && modes.is_empty() {
        return String::new();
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
    patch
}

/// The line with its tabs and its ending, and every other control character as an escape.
fn inert(line: &str) -> String {
    let (body, ending) = ["\r\n", "\n"]
        .into_iter()
        .find_map(|ending| Some((line.strip_suffix(ending)?, ending)))
        .unwrap_or((line, "\n\\ No newline at end of file\n"));
    body.split('\t').map(printable).collect::<Vec<_>>().join("\t") + ending
}

/// A script in another encoding, or with a NUL far down, must not escape review.
fn readable(bytes: &[u8]) -> Option<String> {
    if bytes.iter().take(8000).filter(|byte| **byte == 0).count() * 1000 > bytes.len().clamp(1000, 8000) {
        return None;
    }
    let chunks = bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
    Some(chunks.collect())
}
