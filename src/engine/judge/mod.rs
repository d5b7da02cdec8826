//! The offline judge of `auto`: tells routine work from risky work by its effect.

use std::path::Path;

use serde_json::Value;
use url::Url;

use super::Facts;
use crate::policy::Policy;
use crate::shell::Script;

/// A call that no deny or ask rule matched and that the sandbox would let through.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// Shell text that is within the limits, though it may have a gap. `approved[i]` says that an allow rule approves
    /// `script.commands[i]` and its files, so that it needs no judgement of its own.
    Script {
        script: &'a Script,
        approved: &'a [bool],
    },
    /// A file tool reads outside the working directories. The path is absolute and may hold wildcards.
    Read(&'a Path),
    /// A file tool writes outside the working directories.
    Write(&'a Path),
    Fetch(&'a Url),
    /// `tool` is the name without `mcp__SERVER__`.
    Mcp {
        tool: &'a str,
        input: &'a Value,
    },
}

/// What the judge makes of a call. Each text is a sentence or two that the model can act on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    Routine,
    /// Put to the policy's classifier, or else to a person.
    Uncertain(String),
    Risky(String),
}

/// Judges one call.
pub fn judge(_subject: Subject<'_>, _policy: &Policy, _facts: Facts<'_>) -> Judgement {
    Judgement::Uncertain("The effect of this call is not known.".to_owned())
}
