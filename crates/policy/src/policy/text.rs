//! The text of a file, for saying where in it something is.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::error::Error;
use super::origin::Origin;

/// A named text that turns byte positions into lines.
#[derive(Clone, Debug)]
pub struct Text {
    name: Arc<str>,
    content: Arc<str>,
    /// `None` where nobody wrote the text, so that its lines mean nothing.
    line_ends: Option<Vec<usize>>,
}

impl Text {
    /// Drops a byte-order mark and the carriage returns of CRLF, so that they reach no value.
    pub fn new(name: &str, content: &str) -> Self {
        let content = content.strip_prefix('\u{feff}').unwrap_or(content).replace("\r\n", "\n");
        let line_ends = Some(content.match_indices('\n').map(|(offset, _)| offset).collect());
        Self { name: name.into(), content: content.into(), line_ends }
    }

    pub fn without_lines(self) -> Self {
        Self { line_ends: None, ..self }
    }

    pub fn content(&self) -> &str {
        &self.content
    }

    pub fn origin(&self, span: Option<&Range<usize>>) -> Origin {
        let line =
            span.zip(self.line_ends.as_ref()).map(|(span, ends)| ends.partition_point(|end| *end < span.start) + 1);
        Origin { file: self.name.clone(), line: line.and_then(|line| line.try_into().ok()) }
    }

    pub fn error(&self, span: Option<Range<usize>>, cause: impl fmt::Display) -> Error {
        Error::at(self.origin(span.as_ref()), cause).quoting(self.content.clone(), span)
    }
}
