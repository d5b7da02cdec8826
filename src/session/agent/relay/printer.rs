//! Turns the conversation into the text of the format that was asked for. It does no I/O.

use crate::claude::arguments::Format;
use crate::claude::protocol::{Message, ResultMessage};
use crate::printing::printable_lines;

/// A transcript is printed at the end, and only if there is a result. One that is longer than this is begun earlier.
const TRANSCRIPT_BYTES: usize = 16 << 20;

pub struct Printer {
    format: Format,
    verbose: bool,
    is_for_terminal: bool,
    /// What `--output-format=json --verbose` has yet to print of its array, from the first message on.
    transcript: Option<String>,
}

impl Printer {
    pub fn new(format: Format, verbose: bool, is_for_terminal: bool) -> Self {
        Self { format, verbose, is_for_terminal, transcript: None }
    }

    /// What to print now.
    pub fn message(&mut self, message: &Message) -> Option<String> {
        match self.format {
            Format::Stream => Some(format!("{}\n", message.frame)),
            Format::Json if self.verbose => {
                let separator = if self.transcript.is_some() { ',' } else { '[' };
                let text = self.transcript.get_or_insert_default();
                text.push(separator);
                text.push_str(&message.frame.to_string());
                if text.len() > TRANSCRIPT_BYTES { Some(std::mem::take(text)) } else { None }
            }
            Format::Json | Format::Text => None,
        }
    }

    /// What plain Claude Code would write to standard error in place of a message that this format leaves out.
    pub fn warning<'a>(&self, message: &'a Message) -> Option<&'a str> {
        message.warning().filter(|_| self.format != Format::Stream)
    }

    /// The line to print at the end. `Err` tells the person why there is none.
    pub fn outcome(&mut self, result: &ResultMessage) -> Result<Option<String>, String> {
        let line = match self.format {
            Format::Stream => return Ok(None),
            Format::Json if self.verbose => self.transcript.take().unwrap_or("[".into()) + "]",
            Format::Json => result.message.frame.to_string(),
            Format::Text => match (result.structured_output(), result.answer()) {
                (Some(structured), _) => structured.to_string(),
                (None, Some(answer)) if self.is_for_terminal => {
                    printable_lines(&answer.replace('\t', "    ")).to_string()
                }
                (None, Some(answer)) => answer.trim_end_matches('\n').to_owned(),
                (None, None) => return Err(format!("the agent stopped with {} {}", result.subtype, result.errors())),
            },
        };
        Ok(Some(line))
    }
}
