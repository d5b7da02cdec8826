//! Sets of paths, written as in gitignore. A pattern that matches a directory matches everything in it.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::glob::{Pattern, Segment, glob_matches, is_glob, segments_match};

use super::{Anchors, Effect};
use crate::paths::strip_directory;
use crate::rule::sketch::Sketch;

/// A set of absolute paths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    prefix: PathBuf,
    /// What follows `prefix`. It starts with a wildcard and never ends with [`Segment::AnyDepth`].
    rest: Vec<Segment>,
    exceptions: Vec<Self>,
    /// Whether an exception reaches into a directory that matches. In gitignore it does not.
    excepts_inside: bool,
}

impl PathPattern {
    /// Exactly `path`, which is absolute, and what is below it. No character in it is special.
    pub fn literal(path: impl Into<PathBuf>) -> Self {
        Self { prefix: path.into(), rest: Vec::new(), exceptions: Vec::new(), excepts_inside: false }
    }

    /// Reads a plain path, as in `[filesystem]`: `/absolute`, `~/home`, or else relative to the workspace.
    pub fn from_plain(text: &str, anchors: &Anchors) -> Self {
        // That is how a listing shows the denial which a rule with exceptions implies.
        if let Some((base, others)) = text.split_once(" but not (/").filter(|_| text.ends_with(')')) {
            let excepted = others.split(" but not (/").map(|path| path.strip_suffix(')').unwrap_or(path));
            let mut pattern = Self::from_plain(base, anchors);
            pattern.except(&excepted.map(|path| Self::below(Path::new("/"), path)).collect::<Vec<_>>(), Effect::Deny);
            return pattern;
        }
        match (text.strip_prefix('/'), below_home(text)) {
            (Some(rest), _) => Self::below(Path::new("/"), rest),
            (_, Some(rest)) => Self::below(&anchors.home, rest),
            _ => Self::below(&anchors.workspace, text),
        }
    }

    /// Reads the specifier of a rule: `//absolute`, `~/home`, `/workspace`, or a relative pattern.
    pub(super) fn from_specifier(text: &str, anchors: &Anchors, effect: Effect) -> Self {
        if let Some(rest) = text.strip_prefix("//") {
            return Self::below(Path::new("/"), rest);
        }
        if let Some(rest) = below_home(text) {
            return Self::below(&anchors.home, rest);
        }
        let relative = text.strip_prefix("./").unwrap_or(text).trim_end_matches('/');
        let name = match effect {
            Effect::Allow => relative,
            Effect::Ask | Effect::Deny => relative.strip_suffix("/**").unwrap_or(relative),
        };
        if name.contains('/') || matches!(name, "" | "." | "..") {
            Self::below(&anchors.workspace, text)
        } else {
            Self::below(&anchors.workspace, &format!("**/{name}"))
        }
    }

    fn below(anchor: &Path, text: &str) -> Self {
        let mut pattern = Self::literal(anchor);
        for name in text.split('/') {
            match name {
                "" | "." => {}
                ".." => {
                    if pattern.rest.pop().is_none() {
                        pattern.prefix.pop();
                    }
                }
                "**" if pattern.rest.last() == Some(&Segment::AnyDepth) => {}
                "**" => pattern.rest.push(Segment::AnyDepth),
                _ => match unescaped(name) {
                    Some(literal) if pattern.rest.is_empty() => pattern.prefix.push(literal),
                    _ => pattern.rest.push(Segment::Name(name.to_owned())),
                },
            }
        }
        pattern.rest.pop_if(|last| *last == Segment::AnyDepth);
        pattern
    }

    pub fn without_exceptions(&self) -> Self {
        Self { exceptions: Vec::new(), ..self.clone() }
    }

    /// In doubt, a rule for `effect` approves less and restricts more.
    pub(super) fn except(&mut self, excepted: &[Self], effect: Effect) {
        self.excepts_inside = effect == Effect::Allow;
        if self.excepts_inside || !self.is_literal() {
            self.exceptions.extend_from_slice(excepted);
        }
    }

    /// Whether the pattern spells out `path` itself, and not only a directory above it.
    fn names_exactly(&self, path: &Path) -> bool {
        let is_last = |glob: &str| path.file_name().is_some_and(|name| glob_matches(glob, &name.to_string_lossy()));
        let Some((Segment::Name(last), above)) = self.rest.split_last() else { return path == self.prefix };
        let parents = Self { rest: above.to_vec(), ..Self::literal(&self.prefix) };
        is_last(last)
            && path.parent().is_some_and(|parent| match above.last() {
                Some(Segment::AnyDepth) => parents.matches(parent),
                _ => parents.names_exactly(parent),
            })
    }

    fn is_excepted(&self, path: &Path) -> bool {
        if self.exceptions.is_empty() || self.excepts_inside {
            return self.exceptions.iter().any(|exception| exception.matches(path));
        }
        let mut named = path.ancestors().filter(|above| self.names_exactly(above)).peekable();
        named.peek().is_some() && named.all(|above| self.exceptions.iter().any(|it| it.names_exactly(above)))
    }

    /// The part before the first wildcard. Every match is at or below it.
    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    /// Whether the pattern is just [`Self::prefix`] and what is below it.
    pub fn is_literal(&self) -> bool {
        self.rest.is_empty()
    }

    /// How many levels below [`Self::prefix`] a walk must go to find every topmost match; `None` is any depth.
    pub fn max_depth(&self) -> Option<usize> {
        (!self.rest.contains(&Segment::AnyDepth)).then_some(self.rest.len())
    }

    /// The names and globs that follow [`Self::prefix`].
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rest
            .iter()
            .filter_map(|segment| if let Segment::Name(name) = segment { Some(name.as_str()) } else { None })
    }

    /// The match in which every `**` is empty, if there is no other wildcard.
    pub fn nearest_match(&self) -> Option<PathBuf> {
        let mut path = self.prefix.clone();
        for name in self.names() {
            if is_glob(name) {
                return None;
            }
            path.push(name);
        }
        (!self.is_excepted(&path)).then_some(path)
    }

    /// A name that every match has among its own or its directories', for filing the pattern under.
    pub fn landmark(&self) -> Option<&str> {
        let literal = self.rest.iter().rev().find_map(|segment| match segment {
            Segment::Name(name) if !is_glob(name) => Some(name.as_str()),
            _ => None,
        });
        literal.or_else(|| self.prefix.file_name()?.to_str())
    }

    /// What every match holds.
    pub fn sketch(&self) -> Sketch {
        let literal_ends = self
            .names()
            .flat_map(|glob| [glob.split(['*', '?', '[', '\\']).next(), glob.rsplit(['*', '?', ']', '\\']).next()]);
        Sketch::of_all(literal_ends.flatten().map(str::as_bytes).chain([self.prefix.as_os_str().as_bytes()]))
    }

    /// Whether every match is at or below `directory`.
    pub fn is_inside(&self, directory: &Path) -> bool {
        strip_directory(&self.prefix, directory).is_some()
    }

    /// Whether `path`, which is absolute and normalised, or a directory above it is in the set.
    pub fn matches(&self, path: &Path) -> bool {
        self.matches_by(path, glob_matches)
    }

    /// Like [`Self::matches`], for a path that the shell has yet to expand: `.en?` reaches `.env`.
    ///
    /// A name that starts with `*` counts only as written, or `src/*` would reach every any-depth pattern.
    pub fn matches_expansion(&self, glob: &Path) -> bool {
        // What a glob becomes may be no exception.
        if !self.exceptions.is_empty() && is_glob(&glob.to_string_lossy()) {
            return self.without_exceptions().matches_expansion(glob);
        }
        let reaches = |ours: &str, theirs: &str| !theirs.starts_with('*') && glob_matches(theirs, ours);
        let mut theirs = glob.iter();
        let mut expanded = PathBuf::new();
        for ours in &self.prefix {
            let Some(name) = theirs.next() else { return false };
            let pattern = name.to_string_lossy();
            let literal = ours.to_string_lossy();
            let hidden = literal.starts_with('.') && !pattern.starts_with('.');
            if name != ours && (hidden || !glob_matches(&pattern, &literal)) {
                return false;
            }
            expanded.push(ours);
        }
        expanded.extend(theirs);
        self.matches_by(&expanded, |ours, theirs| glob_matches(ours, theirs) || reaches(ours, theirs))
    }

    fn matches_by(&self, path: &Path, name_matches: impl Fn(&str, &str) -> bool) -> bool {
        strip_directory(path, &self.prefix).is_some_and(|below| segments_match(&self.rest, below, name_matches))
            && !self.is_excepted(path)
    }

    /// The same pattern below `to`, if it lies below `from`.
    pub fn moved(&self, from: &Path, to: &Path) -> Option<Self> {
        let below = strip_directory(&self.prefix, from)?;
        let exceptions = self.exceptions.iter().filter_map(|exception| exception.moved(from, to)).collect();
        Some(Self { prefix: to.iter().chain(below).collect(), exceptions, ..self.clone() })
    }

    /// What a path below `directory` must still match to be in the set. Each alternative is a list of segments.
    /// `directory` itself must not match.
    pub fn rest_below(&self, directory: &Path) -> Vec<Vec<Segment>> {
        let Some(walked) = strip_directory(directory, &self.prefix) else {
            let Some(way) = strip_directory(&self.prefix, directory) else { return Vec::new() };
            let names = way.iter().map(|name| Segment::Name(name.to_string_lossy().into_owned()));
            return vec![names.chain(self.rest.iter().cloned()).collect()];
        };
        let mut positions = vec![0];
        for name in walked {
            let mut next = Vec::new();
            for mut position in positions {
                if self.rest.get(position) == Some(&Segment::AnyDepth) {
                    next.push(position);
                    position += 1;
                }
                if let Some(Segment::Name(glob)) = self.rest.get(position)
                    && glob_matches(glob, &name.to_string_lossy())
                {
                    next.push(position + 1);
                }
            }
            next.sort_unstable();
            next.dedup();
            positions = next;
        }
        positions.into_iter().map(|position| self.rest[position..].to_vec()).collect()
    }

    pub fn for_broker(&self) -> Pattern {
        Pattern { prefix: self.prefix.clone(), rest: self.rest.clone() }
    }

    /// Whether this is known to match everything that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        if !self.exceptions.is_empty() {
            return self == other;
        }
        if self == other || self.matches(&other.prefix) {
            return true;
        }
        let floats = self.rest.first() == Some(&Segment::AnyDepth) && self.rest.len() == 2;
        let mut sample = other.prefix.clone();
        for segment in &other.rest {
            match segment {
                Segment::Name(glob) => sample.push(glob),
                Segment::AnyDepth if floats && sample.starts_with(&self.prefix) => {}
                Segment::AnyDepth => break,
            }
        }
        self.matches_by(&sample, |ours, theirs| {
            ours == theirs || (glob_matches(ours, theirs) && !(is_glob(theirs) && ours.contains(['?', '[', '\\'])))
        })
    }
}

/// The one name that `glob` matches, if it has no wildcard.
fn unescaped(glob: &str) -> Option<String> {
    let mut name = String::new();
    let mut chars = glob.chars();
    while let Some(c) = chars.next() {
        name.push(match c {
            '\\' => chars.next().unwrap_or(c),
            '*' | '?' | '[' => return None,
            _ => c,
        });
    }
    Some(name).filter(|name| name != "." && name != "..")
}

fn below_home(text: &str) -> Option<&str> {
    if text == "~" { Some("") } else { text.strip_prefix("~/") }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Escaped, so that the text means the same when it is read back.
        let escape = |text: String, special: &&str| text.replace(special, &format!("\\{special}"));
        let prefix = ["\\", "*", "?", "["].iter().fold(self.prefix.to_string_lossy().into_owned(), escape);
        f.write_str(if self.rest.is_empty() { &prefix } else { prefix.trim_end_matches('/') })?;
        for segment in &self.rest {
            match segment {
                Segment::AnyDepth => f.write_str("/**")?,
                Segment::Name(glob) => write!(f, "/{glob}")?,
            }
        }
        self.exceptions.iter().try_for_each(|exception| write!(f, " but not ({exception})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(text: &str, effect: Effect) -> PathPattern {
        PathPattern::from_specifier(text, &Anchors::example(), effect)
    }

    #[test]
    fn specifiers_follow_claudes_anchors_and_depths() {
        for (text, effect, path, expected) in [
            ("//a/b", Effect::Deny, "/a/b/c", true),
            ("//a/b", Effect::Deny, "/a/bc", false),
            ("//**/x", Effect::Deny, "/a/x", true),
            ("~/c", Effect::Deny, "/home/u/c", true),
            ("/d", Effect::Deny, "/ws/d", true),
            ("/d", Effect::Deny, "/d", false),
            ("/d", Effect::Deny, "/ws/s/d", false),
            ("/d/**", Effect::Deny, "/ws/s/d/1", false),
            ("./e", Effect::Allow, "/ws/s/e", true),
            ("e/", Effect::Deny, "/ws/s/e/1", true),
            ("*.env", Effect::Deny, "/ws/a/b/.env", true),
            ("*.env", Effect::Deny, "/elsewhere/.env", false),
            ("g/*", Effect::Deny, "/ws/g/h/1", true),
            ("g/*", Effect::Deny, "/ws/s/g/1", false),
            ("a/**", Effect::Allow, "/ws/s/a/1", false),
            ("a/**", Effect::Deny, "/ws/s/a/1", true),
            ("./**", Effect::Allow, "/ws/x", true),
            ("a/**/b/c", Effect::Allow, "/ws/a/b/b/c", true),
            ("/docs/*.md", Effect::Allow, "/ws/docs/api/a.md", false),
            ("../other/**", Effect::Allow, "/other/x", true),
        ] {
            assert_eq!(rule(text, effect).matches(Path::new(path)), expected, "{text} {path}");
        }
    }

    #[test]
    fn plain_paths_say_how_far_a_walk_must_go() {
        let plain = |text| PathPattern::from_plain(text, &Anchors::example());
        assert_eq!(plain("~/.ssh/**"), PathPattern::literal("/home/u/.ssh"));
        assert!(plain("./.env").is_literal() && !plain("./.env").matches(Path::new("/ws/a/.env")));
        assert_eq!((plain("/a/*/b").prefix(), plain("/a/*/b").max_depth()), (Path::new("/a"), Some(2)));
        assert_eq!((plain("**/x").to_string(), plain("**/x").max_depth()), ("/ws/**/x".to_owned(), None));
    }

    #[test]
    fn a_workspace_with_brackets_in_its_name_is_not_a_glob() {
        let anchors = Anchors { workspace: "/w[1]".into(), home: "/h".into() };
        let pattern = PathPattern::from_plain("./*.x", &anchors);
        assert!(pattern.matches(Path::new("/w[1]/a.x")));
        assert_eq!(PathPattern::from_plain(&pattern.to_string(), &anchors), pattern);
    }

    #[test]
    fn a_shell_glob_reaches_the_names_that_it_spells_out() {
        let reaches = |text, glob| rule(text, Effect::Deny).matches_expansion(Path::new(glob));
        assert!(reaches(".env", "/ws/.en?") && reaches(".env", "/ws/.*") && reaches("~/.ssh", "/home/u/.s*/id"));
        assert!(reaches("/key", "/ws/*"));
        assert!(!reaches("/.env", "/ws/*") && !reaches("secrets/**", "/ws/src/*") && !reaches(".env", "/ws/a*"));
    }

    #[test]
    fn a_directory_knows_what_is_left_of_a_pattern() {
        let left = |text, directory| {
            let word = |segment| if let Segment::Name(name) = segment { name } else { "**".into() };
            let alternatives = PathPattern::from_plain(text, &Anchors::example()).rest_below(Path::new(directory));
            alternatives
                .into_iter()
                .map(|rest| rest.into_iter().map(word).collect::<Vec<_>>().join("/"))
                .collect::<Vec<_>>()
        };
        assert_eq!(left("**/.claude/hooks", "/ws/a"), ["**/.claude/hooks"]);
        assert_eq!(left("**/.claude/hooks", "/ws/a/.claude"), ["**/.claude/hooks", "hooks"]);
        assert_eq!(left("./a/b/*.x", "/ws/a"), ["b/*.x"]);
        assert_eq!(left("./a/b/*.x", "/ws/a/b/c"), [""; 0]);
        assert_eq!(left("./a/b", "/ws/c"), [""; 0]);
    }

    #[test]
    fn covering_is_never_claimed_wrongly() {
        let covers = |a, b| rule(a, Effect::Allow).covers(&rule(b, Effect::Allow));
        assert!(covers("src/**", "src/a/*.rs") && covers(".env*", ".env.local") && covers("*.rs", "src/*.rs"));
        assert!(!covers("src/*.rs", "*.rs") && !covers("/a?", "/a*") && !covers("/*/b", "**/b"));
    }
}
