//! Runs the user's programs that print headers for the CLI. They run outside, where their credentials are.

use std::os::fd::OwnedFd;

use tokio::io::AsyncWriteExt;

use super::super::outside::{self, Outside};
use super::Agent;
use crate::claude::layers::Standing;
use crate::sandbox::stub::ShellRequest;
use crate::wire::lines;

const KEYS: [&str; 2] = ["otelHeadersHelper", "customHeadersHelper"];

/// The line that a stub is to run, if the user's own or the managed settings name it as such a program.
pub fn named<'r>(agent: &Agent, request: &'r ShellRequest) -> Option<&'r str> {
    let [_, line] = request.arguments.as_slice() else { return None };
    let line = line.to_str().filter(|_| request.name == "sh")?;
    let layered = agent.session.policies.layered();
    let mut own = layered.settings.iter().filter(|it| matches!(it.standing, Standing::User | Standing::Machine));
    own.any(|settings| KEYS.iter().any(|key| settings.value[key] == line)).then_some(line)
}

pub async fn run(agent: &Agent, line: &str, output: OwnedFd) -> Result<(), String> {
    let command = Outside::new(&agent.session.policy(), agent.session.places()).command(&["sh", "-c", line])?;
    let headers = outside::output(command, b"").await?;
    async { lines::writer(output)?.write_all(&headers).await }.await.map_err(|error| error.to_string())
}
