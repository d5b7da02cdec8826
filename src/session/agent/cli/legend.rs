//! Says in the status line which mode is in force, where the UI calls it something else.

use super::mode_for_cli;
use crate::policy::{Mode, Policy, word};

/// `None` if each of the UI's modes is what it says.
pub fn of(policy: &Policy) -> Option<String> {
    let own = policy.permissions.mode.value;
    let mut parts = Vec::new();
    for (shown, name) in [(Mode::Default, "manual mode"), (Mode::AcceptEdits, "accept edits")] {
        if mode_for_cli(own, true) == shown && own != shown {
            parts.push(format!("{name} is {} here", word(&own)));
        } else if !policy.permissions.allowed_modes.value.contains(&shown) && !shown.is_within(own) {
            parts.push(format!("{name} is not allowed, and changes nothing"));
        }
    }
    (!parts.is_empty()).then(|| format!("corral: {}", parts.join("; ")))
}
