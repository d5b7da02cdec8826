//! Why a policy could not be loaded, and what was changed while loading one.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::origin::Origin;
use crate::printing::{abridged, printable};

/// The longest cause that is shown: it may quote a value of any length.
const LONGEST_CAUSE: usize = 600;

/// A policy that cannot be used: where, why, and what to do.
#[derive(Debug)]
pub struct Error(Box<Problem>);

#[derive(Debug)]
struct Problem {
    origin: Origin,
    cause: String,
    remedy: Option<String>,
    excerpt: Option<(Arc<str>, Range<usize>)>,
}

impl Error {
    /// An error about a whole file.
    pub fn new(file: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::at(Origin { file: file.to_string().into(), line: None }, cause)
    }

    pub(super) fn at(origin: Origin, cause: impl fmt::Display) -> Self {
        let cause = printable(&abridged(cause.to_string().trim_end(), LONGEST_CAUSE));
        Self(Box::new(Problem { origin, cause, remedy: None, excerpt: None }))
    }

    pub fn remedy(mut self, remedy: impl fmt::Display) -> Self {
        self.0.remedy = Some(printable(&remedy.to_string()));
        self
    }

    pub(super) fn quoting(mut self, text: Arc<str>, span: Option<Range<usize>>) -> Self {
        self.0.excerpt = span.map(|span| (text, span));
        self
    }

    /// The error as a compiler would print it, with the line that it is about.
    pub fn render(&self) -> String {
        let Problem { origin, cause, remedy, excerpt } = &*self.0;
        let Some((text, span)) = excerpt else { return format!("error: {self}") };
        let file = printable(&origin.file);
        let snippet =
            Snippet::source(&**text).path(&file).annotation(AnnotationKind::Primary.span(first_line(text, span)));
        let mut report = Level::ERROR.primary_title(cause).element(snippet);
        if let Some(remedy) = remedy {
            report = report.element(Level::HELP.message(remedy));
        }
        crate::printing::printable_lines(&Renderer::plain().render(&[report]))
    }
}

/// The part of `span` that is on its first line, and between characters.
fn first_line(text: &str, span: &Range<usize>) -> Range<usize> {
    let start = text.floor_char_boundary(span.start);
    let end = text.ceil_char_boundary(span.end);
    start..text[start..end].find('\n').map_or(end, |length| start + length)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", printable(&self.0.origin.to_string()), self.0.cause)?;
        if let Some(remedy) = &self.0.remedy {
            write!(f, "; {remedy}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Something that the author of a layer should know. The session goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub kind: NoteKind,
    pub origin: Origin,
    pub message: String,
}

impl Note {
    pub(super) fn clipped(key: &str, what: &str, written: &Origin, ceiling: &Origin) -> Self {
        let message = format!("{key}: {what}, which the ceiling at {ceiling} does not allow");
        Self { kind: NoteKind::Clipped, origin: written.clone(), message }
    }
}

/// What a note reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NoteKind {
    /// The ceiling narrowed a value.
    Clipped,
    /// A layer asked for more than it may, or for something that Corral does not do.
    Dropped,
    /// A value is in force, but probably does not do what was meant.
    Warning,
    /// A setting has no counterpart because it needs none. Only `corral policy import` shows these.
    Info,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = super::word(&self.kind);
        f.write_str(&printable(&format!("{}: {kind}: {}", self.origin, abridged(&self.message, LONGEST_CAUSE))))
    }
}
