//! How the agent CLI reads the name of a file.

use std::path::{Path, PathBuf};

use crate::paths::normalize;

/// White space as JavaScript has it, which differs from Rust's in two characters.
pub fn is_js_space(c: char) -> bool {
    c == '\u{feff}' || (c.is_whitespace() && c != '\u{85}')
}

/// The path that the agent CLI takes `name` for. It trims it, and removes `..` before it follows any link.
pub fn as_agent_reads(name: &str, base: &Path, home: &Path) -> PathBuf {
    let name = Path::new(name.trim_matches(is_js_space));
    normalize(&name.strip_prefix("~").map_or_else(|_| base.join(name), |below| home.join(below)))
}

/// What the agent CLI reads in place of a missing screenshot: macOS has written either of two spaces before AM and PM.
pub fn screenshot_twin(path: &Path) -> Option<PathBuf> {
    let text = path.to_str()?;
    let start = text.strip_suffix("AM.png").or(text.strip_suffix("PM.png"))?;
    let swapped =
        |(from, to)| Some(format!("{}{to}{}", start.strip_suffix::<char>(from)?, &text[start.len()..]).into());
    [(' ', '\u{202f}'), ('\u{202f}', ' ')].into_iter().find_map(swapped)
}
