//! A file that a call names, and the path patterns that it falls under.

use std::fmt;
use std::path::{Path, PathBuf};

use super::decision::quoted;
use super::index::PathIndex;
use crate::paths::normalize;
use crate::rule::Access;

/// A file that a call reads or writes. A restriction needs either of its paths to match, and an approval both.
#[derive(Debug)]
pub struct Target {
    pub access: Access,
    /// As the call spells it, normalised.
    pub written: PathBuf,
    /// With symlinks resolved, if that differs.
    resolved: Option<PathBuf>,
    /// Whether the paths hold wildcards that are still to be expanded.
    is_glob: bool,
    /// Whether the call removes it, and so everything below it.
    removes: bool,
}

impl Target {
    pub fn new(access: Access, path: &Path, resolve: &dyn Fn(&Path) -> PathBuf) -> Self {
        let written = normalize(path);
        let resolved = Some(resolve(path)).filter(|resolved| *resolved != written);
        Self { access, written, resolved, is_glob: false, removes: false }
    }

    pub fn with_reach(self, is_glob: bool, removes: bool) -> Self {
        Self { is_glob, removes, ..self }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.written].into_iter().chain(&self.resolved).map(PathBuf::as_path)
    }

    pub fn real(&self) -> &Path {
        self.resolved.as_ref().unwrap_or(&self.written)
    }

    /// The value of a restricting pattern that the target falls under.
    pub fn matched_by<'i, T>(&self, index: &'i PathIndex<T>) -> Option<&'i T> {
        self.paths().find_map(|path| {
            if self.is_glob { index.scan(|it| it.matches_expansion(path)) } else { index.matching(path) }
        })
    }

    /// Like [`Self::matched_by`], but removing a directory also falls under a pattern for one of its files.
    pub fn caught_by<'i, T>(&self, index: &'i PathIndex<T>) -> Option<&'i T> {
        let matched = self.matched_by(index);
        if matched.is_some() || !self.removes {
            return matched;
        }
        self.paths().find_map(|path| index.scan(|pattern| pattern.is_literal() && pattern.is_inside(path)))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quoted(self.written.display()))?;
        if let Some(real) = &self.resolved {
            write!(f, ", which leads to {},", quoted(real.display()))?;
        }
        Ok(())
    }
}
