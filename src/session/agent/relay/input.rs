//! Reads the lines of either side, and what comes from the client before the policy is known.

use std::io::{self, IsTerminal};

use serde_json::Value;
use tokio::io::{AsyncReadExt, BufReader, Stdin};

use super::machine::OWN_ID_PREFIX;
use crate::claude::arguments::{Format, Invocation};
use crate::claude::frames;
use crate::claude::protocol::{ClientMessage, Initialize, Prompt};
use crate::session::Error;
use crate::wire::lines::{LONGEST_LINE, next_line};

/// What comes from the client before the policy is known.
pub struct Opening {
    /// The client's `initialize` request, or one of ours.
    pub initialize: Initialize,
    /// A first message that was something else.
    pub(super) first: Option<ClientMessage>,
    /// The rest of the client's stream.
    pub(super) rest: Option<BufReader<Stdin>>,
}

impl Opening {
    pub async fn read(invocation: &Invocation) -> Result<Self, Error> {
        let initialize = Initialize::empty(&format!("{OWN_ID_PREFIX}initialize"));
        if invocation.input == Format::Text {
            let prompt = Prompt::new(&read_prompt(invocation).await?);
            return Ok(Self { initialize, first: Some(ClientMessage::Prompt(prompt)), rest: None });
        }
        let mut rest = BufReader::new(tokio::io::stdin());
        Ok(match next_frame(&mut rest, "the client").await?.map(Initialize::parse) {
            Some(Ok(initialize)) => Self { initialize, first: None, rest: Some(rest) },
            Some(Err(frame)) => Self { initialize, first: Some(ClientMessage::parse(frame)), rest: Some(rest) },
            None => Self { initialize, first: None, rest: Some(rest) },
        })
    }
}

/// The prompt argument, followed by whatever is piped in.
async fn read_prompt(invocation: &Invocation) -> Result<String, Error> {
    /// A caller that has given a prompt may have left a pipe open that it never writes to.
    const WAIT_MILLISECONDS: u16 = 3000;
    let mut stdin = [nix::poll::PollFd::new(rustix::stdio::stdin(), nix::poll::PollFlags::POLLIN)];
    let mut piped = Vec::new();
    if !io::stdin().is_terminal()
        && (invocation.prompt.is_none() || nix::poll::poll(&mut stdin, WAIT_MILLISECONDS) == Ok(1))
    {
        let read = tokio::io::stdin().take(LONGEST_LINE as u64 / 2 + 1).read_to_end(&mut piped).await;
        let checked = read.and_then(|length| {
            if length > LONGEST_LINE / 2 { Err(io::Error::other("it is past the limit of 32 MiB")) } else { Ok(()) }
        });
        checked.map_err(Error::system("read the prompt from standard input"))?;
    }
    let piped = String::from_utf8_lossy(&piped);
    let parts = [invocation.prompt.as_deref().unwrap_or_default(), piped.trim_start_matches('\u{feff}')];
    let prompt = parts.into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join("\n");
    if prompt.is_empty() { Err(Error::NoPrompt) } else { Ok(prompt) }
}

pub async fn next_frame(
    stream: &mut (impl tokio::io::AsyncBufRead + Unpin),
    sender: &'static str,
) -> Result<Option<Value>, Error> {
    let line = next_line(stream).await.map_err(|error| error.to_string());
    line.and_then(|line| line.map(|line| frames::parse(&line)).transpose())
        .map_err(|cause| Error::Protocol { sender, cause })
}
