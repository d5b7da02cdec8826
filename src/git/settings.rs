//! The user's own configuration as it applies to one repository, with its includes followed.

use std::path::{Path, PathBuf};

use super::config::{self, Entry};
use crate::rule::Wildcard;

const MOST_FILES: usize = 64;

#[derive(Debug, Default)]
pub struct Settings(pub Vec<Entry>);

/// What the conditions of includes are tested against.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub home: &'a Path,
    pub git_dir: Option<&'a Path>,
    /// The repository's own configuration.
    pub own: &'a Settings,
}

impl Settings {
    /// One file, without its includes.
    pub fn of_file(path: &Path) -> Self {
        Self(super::read(path).and_then(|text| config::parse(&text)).unwrap_or_default())
    }

    /// `files` are lowest rank first.
    pub fn of_user(files: &[PathBuf], conditions: Conditions<'_>) -> Self {
        let mut settings = Self::default();
        let mut files_left = MOST_FILES;
        for file in files {
            settings.add(file, conditions, &mut files_left);
        }
        settings
    }

    fn add(&mut self, file: &Path, conditions: Conditions<'_>, files_left: &mut usize) {
        let directory = file.parent().unwrap_or(file);
        for entry in Self::of_file(file).0 {
            if !entry.key.is_include() {
                self.0.push(entry);
            } else if *files_left > 0
                && entry.key.subsection.as_deref().is_none_or(|test| conditions.meet(test, directory))
            {
                *files_left -= 1;
                self.add(&entry.path(directory, conditions.home), conditions, files_left);
            }
        }
    }

    /// The value in force for a key such as `gpg.ssh.program`, in lower case.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|entry| entry.key.to_string() == key).map(|entry| entry.value.as_str())
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| !["false", "no", "off", "0"].contains(&value.to_lowercase().as_str()))
    }

    /// The entries that give the address of a remote or a submodule.
    pub fn addresses(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(|entry| entry.key.names_address())
    }

    /// `address` after the longest match of `insteadof`, or of `pushinsteadof`.
    pub fn rewritten(&self, address: &str, key: &str) -> Option<String> {
        let rules = self.0.iter().filter(|entry| entry.key.is("url", key) && address.starts_with(&entry.value));
        let rule = rules.max_by_key(|entry| entry.value.len())?;
        Some(format!("{}{}", rule.key.subsection.as_deref()?, &address[rule.value.len()..]))
    }
}

impl Conditions<'_> {
    /// A condition on the branch is never met, since a job chooses the branch.
    fn meet(self, condition: &str, directory: &Path) -> bool {
        if let Some(pattern) = condition.strip_prefix("hasconfig:remote.*.url:") {
            return self.own.addresses().any(|entry| Wildcard::new(&pattern.replace("**/", "*")).matches(&entry.value));
        }
        let (Some((kind @ ("gitdir" | "gitdir/i"), pattern)), Some(git_dir)) =
            (condition.split_once(':'), self.git_dir)
        else {
            return false;
        };
        let mut whole = match pattern.split_once('/') {
            Some(("~", rest)) => format!("{}/{rest}", self.home.display()),
            Some((".", rest)) => format!("{}/{rest}", directory.display()),
            Some(("", _)) => pattern.to_owned(),
            _ => format!("*/{pattern}"),
        };
        if whole.ends_with('/') {
            whole.push('*');
        }
        let fold = |text: &str| if kind == "gitdir/i" { text.to_lowercase() } else { text.to_owned() };
        Wildcard::new(&fold(&whole.replace("**/", "*"))).matches(&fold(&git_dir.to_string_lossy()))
    }
}
