//! The keys of `permissions` that keep the CLI's file tools to the working directories. The CLI holds them itself.

use serde_json::Value;

use super::frames::items;
use super::layers::{Layered, Settings, Standing};
use crate::policy::{Note, NoteKind, Origin};

const SWITCHES: [&str; 2] = ["blockReadsOutsideWorkingDirectories", "blockWritesOutsideWorkingDirectories"];
/// By these a client has more count as outside.
const NARROWING: [&str; 2] = ["workingDirectoriesAsGiven", "workingDirectoriesExclude"];
pub const EXEMPTIONS: &str = "blockReadsExemptPaths";

/// Whether it is one of those that forbid something, which any settings may pass to the CLI.
pub fn forbids(key: &str) -> bool {
    SWITCHES.contains(&key) || NARROWING.contains(&key)
}

/// The switches that any settings turn on.
pub fn in_force(layered: &Layered) -> Vec<&'static str> {
    let is_on = |key: &&str| layered.settings.iter().any(|settings| settings.value["permissions"][key] == true);
    SWITCHES.into_iter().filter(is_on).collect()
}

/// The paths that the client may read all the same. That is a grant.
pub fn exemptions(layered: &Layered) -> Vec<Value> {
    let clients = layered.settings.iter().filter(|it| it.standing == Standing::Client && !layered.policy.locked);
    clients.flat_map(|settings| items(&settings.value["permissions"], EXEMPTIONS)).cloned().collect()
}

/// Names the keys that have no effect where they are.
pub fn notes(layered: &Layered) -> Vec<Note> {
    let mut notes = Vec::new();
    for Settings { name, standing, value } in &layered.settings {
        for key in NARROWING.into_iter().chain([EXEMPTIONS]).filter(|key| !items(&value["permissions"], key).is_empty())
        {
            let cause = match standing {
                Standing::Client if key == EXEMPTIONS && layered.policy.locked => "the policy is locked",
                Standing::Client => continue,
                _ => "Claude Code reads it only from `--settings`. Use `[filesystem]` in a policy",
            };
            let origin = Origin { file: name.as_str().into(), line: None };
            notes.push(Note { kind: NoteKind::Dropped, origin, message: format!("permissions.{key}: {cause}") });
        }
    }
    notes
}
