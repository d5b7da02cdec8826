//! Sorts the files of a git directory by how they can be merged.

use super::repository::is_checkout;

/// What git writes down for the next command or for a person. Where both sides wrote one, the user's will do.
#[rustfmt::skip]
const NOTES: &[&str] = &[
    "ORIG_HEAD", "FETCH_HEAD", "REBASE_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "TAG_EDITMSG", "MERGE_MSG", "MERGE_MODE",
    "MERGE_RR", "SQUASH_MSG", "BISECT_EXPECTED_REV", "BISECT_ANCESTORS_OK", "BISECT_NAMES", "BISECT_TERMS",
];

/// What one of git's files is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Named after its content, so it is only ever added.
    Object,
    /// A lock, a cache or a temporary file, which is only true of the job's copy.
    Transient,
    Ref,
    Log,
    Checkout,
    Shallow,
    Note,
    /// It stands by itself, like any file in the workspace.
    Other,
}

impl Part {
    pub fn of(name: &str) -> Self {
        let (first, rest) = name.split_once('/').unwrap_or((name, ""));
        match first {
            _ if name.ends_with(".lock") || matches!(name, "gc.pid" | "gc.log" | "info/refs") => Self::Transient,
            // A repository that the job made needs these, even while they are empty.
            "objects" | "refs" if rest.is_empty() => Self::Note,
            "objects" if rest == "info/alternates" => Self::Other,
            "objects" if is_object_file(rest) => Self::Object,
            "lfs" if rest.strip_prefix("objects/").is_some_and(is_hexadecimal) => Self::Object,
            "objects" | "lfs" => Self::Transient,
            _ if first.starts_with("sharedindex.") && rest.is_empty() => Self::Object,
            "refs" | "packed-refs" => Self::Ref,
            "logs" => Self::Log,
            "shallow" => Self::Shallow,
            _ if is_checkout(name) => Self::Checkout,
            _ if NOTES.contains(&name) => Self::Note,
            _ => Self::Other,
        }
    }
}

/// Whether `name`, below `objects`, is a loose object or a part of a pack.
fn is_object_file(name: &str) -> bool {
    match name.split_once('/') {
        Some(("pack", file)) => {
            let is_temporary_or_cache =
                file.starts_with(['.', 't']) || file.starts_with("multi-") || file.ends_with(".bitmap");
            !is_temporary_or_cache && !file.contains('/')
        }
        Some((first, _)) => first.len() == 2 && is_hexadecimal(name),
        None => false,
    }
}

fn is_hexadecimal(path: &str) -> bool {
    path.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'/')
}
