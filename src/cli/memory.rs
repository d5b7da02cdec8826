//! `corral memory`: shows what confined agents have noted of this project, and passes that on to plain Claude Code.

use std::io::{self, Write};
use std::process::ExitCode;

use super::{Outcome, PolicyChoice};
use crate::claude::layers;
use crate::claude::sdk_options::SdkOptions;
use crate::patch::{Side, patch};
use crate::policy::{Places, Sources};
use crate::session;

#[derive(clap::Args)]
pub struct Memory {
    #[command(flatten)]
    policy: PolicyChoice,
    /// Give the changes to plain Claude Code, which will obey them unconfined
    #[arg(long)]
    accept: bool,
    /// Go back to plain Claude Code's notes
    #[arg(long, conflicts_with = "accept")]
    discard: bool,
}

impl Memory {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let sources = Sources::load(self.policy.get(), &places)?;
        let policy = layers::effective(&sources, &places, &SdkOptions::default())?.policy;
        let state = session::kept_in(&sources, &policy, &places, session::AGENTS_DIRECTORY)?;
        let state = state.ok_or("this policy's home is ephemeral, so it keeps no memory")?;
        let memory = session::Memory::of(&policy, &places, &state)
            .map_err(|cause| format!("no notes are shared here: {cause}"))?;
        let of_subagents = session::Memory::of_subagents(&policy, &places, &state).ok();
        let mut changes = Vec::new();
        for memory in of_subagents.iter().chain([&memory]) {
            changes
                .extend(memory.changes().into_iter().map(|change| (memory, memory.prefix.join(&change.name), change)));
        }
        let mut out = io::stdout().lock();
        let side =
            |note: &Option<Vec<u8>>| note.as_ref().map_or_else(Side::absent, |bytes| Side::of_bytes(bytes, false));
        for (memory, name, change) in &changes {
            write!(out, "{}", patch(name.as_ref(), side(&change.users), side(&change.agents)))?;
            if self.accept && !change.is_conflict {
                memory.accept(change)?;
            } else if self.discard {
                memory.discard(change)?;
            }
        }
        let conflicts = changes.iter().filter(|(.., change)| change.is_conflict);
        let conflicts: Vec<_> = conflicts.map(|(_, name, _)| name.to_string_lossy()).collect();
        if self.accept && !conflicts.is_empty() {
            return Err(format!(
                "you have changed {} too, so yours stays. Copy in what you want, then run `corral memory --discard`",
                conflicts.join(", ")
            )
            .into());
        }
        let closing = match self {
            _ if changes.is_empty() => "No agent has changed this project's memory.",
            Self { accept: true, .. } => "Plain Claude Code has these changes now.",
            Self { discard: true, .. } => "These changes are gone.",
            _ => "Only confined agents have these changes. `corral memory --accept` passes them on.",
        };
        writeln!(out, "{closing}")?;
        Ok(ExitCode::SUCCESS)
    }
}
