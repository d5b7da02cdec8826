//! Where each value of a policy was written.

use std::fmt;
use std::sync::Arc;

/// What an origin calls a value that no file wrote.
const DEFAULT: &str = "default";

/// Where a value was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// A path, a shipped policy's name, or a description such as `client request`.
    pub file: Arc<str>,
    pub line: Option<u32>,
}

impl Origin {
    pub fn is_default(&self) -> bool {
        self.line.is_none() && &*self.file == DEFAULT
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

/// A value and where it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl<T> Sourced<T> {
    /// A value that no file wrote.
    pub(super) fn by_default(value: T) -> Self {
        Self { value, origin: Origin { file: Arc::from(DEFAULT), line: None } }
    }
}
