//! Exceptions to rules about paths. `Read(!x)` excepts `x` from the rules before it in its own list.
//!
//! Lists are joined, so each rule takes its exceptions along: `Read(.env.*) but not (.env.example)`.

const BUT_NOT: &str = " but not (";

/// The tool and the path, if `rule` is an exception.
pub fn as_exception(rule: &str) -> Option<(&str, &str)> {
    let (tool, rest) = rule.trim().split_once('(')?;
    let path = rest.strip_suffix(')')?.trim().strip_prefix('!')?;
    is_about_paths(tool).then_some((tool.trim_end(), path))
}

fn is_about_paths(tool: &str) -> bool {
    ["Read", "Edit", "Write", "Glob", "Grep", "MultiEdit", "NotebookEdit"].contains(&tool.trim())
}

/// A rule without its exceptions, and their paths.
pub fn split(rule: &str) -> (&str, Vec<&str>) {
    if !rule.split_once('(').is_some_and(|(tool, _)| is_about_paths(tool)) {
        return (rule, Vec::new());
    }
    let mut base = rule;
    let mut paths = Vec::new();
    while let Some((before, path)) = base.strip_suffix(')').and_then(|text| text.rsplit_once(BUT_NOT))
        && before.ends_with(')')
    {
        base = before;
        paths.insert(0, path);
    }
    (base, paths)
}

pub fn with_exception(rule: &str, path: &str) -> String {
    format!("{}{BUT_NOT}{path})", rule.trim())
}
