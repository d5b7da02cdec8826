//! `corral token`: keeps a subscription's token where no sandbox can see it.

use std::fs;
use std::io::{self, BufRead, IsTerminal, Read};
use std::process::ExitCode;

use rustix::termios::{self, LocalModes, OptionalActions};

use super::Outcome;
use crate::policy::Places;
use crate::saving::save;
use crate::session::token_file;

const LONGEST_TOKEN: usize = 4096;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store the token that `claude setup-token` printed. It is read from standard input
    Set,
    /// Forget the stored token
    Clear,
}

impl Command {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let path = token_file(&places);
        let token = match self {
            Self::Set => Some(read_token()?),
            Self::Clear => None,
        };
        let change = || match token {
            Some(token) => save(&path, format!("{token}\n").as_bytes()),
            None if path.exists() => fs::remove_file(&path),
            None => Ok(()),
        };
        change().map_err(|error| format!("cannot change {}: {error}", path.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn read_token() -> io::Result<String> {
    let stdin = io::stdin();
    let mut line = String::new();
    let original = if stdin.is_terminal() { Some(termios::tcgetattr(&stdin)?) } else { None };
    if let Some(mut hidden) = original.clone() {
        hidden.local_modes = (hidden.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
        termios::tcsetattr(&stdin, OptionalActions::Flush, &hidden)?;
        eprint!("Paste the token: ");
    }
    let read = stdin.lock().take(LONGEST_TOKEN as u64 + 1).read_line(&mut line);
    if let Some(original) = original {
        termios::tcsetattr(&stdin, OptionalActions::Flush, &original)?;
    }
    let token = line.trim_start_matches('\u{feff}').trim();
    if read? > LONGEST_TOKEN || token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(io::Error::other(
            "that is not a token. Run `claude setup-token`, and give the one line that it prints",
        ));
    }
    Ok(token.to_owned())
}
