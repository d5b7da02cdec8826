//! What a job may not change in the trees that it can write, under every name that it has.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::survey::{Survey, Wanted, hard_links, roots_of};
use super::walk::{Gaps, walk};
use super::{Error, settings};
use crate::git::{self, Kind, Route};
use crate::paths::{resolve, resolve_with_links};
use crate::policy::{Origin, Policy, Sourced};
use crate::rule::PathPattern;
use crate::sandbox::glob::{Segment, in_lower_case};

/// Why a path cannot be changed. The strictest is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restriction {
    /// A program outside the sandbox obeys it. It may become what it is in one of the user's commits.
    Protected,
    Unwritable,
    Hidden,
}

/// The policy's entry behind a restriction.
#[derive(Clone, Debug)]
pub struct Rule {
    pub restriction: Restriction,
    pub pattern: String,
    pub origin: Option<Origin>,
}

impl Rule {
    fn of(restriction: Restriction, entry: &Sourced<PathPattern>) -> Self {
        Self { restriction, pattern: entry.value.to_string(), origin: Some(entry.origin.clone()) }
    }

    fn built_in(restriction: Restriction, what: &str) -> Self {
        Self { restriction, pattern: what.into(), origin: None }
    }

    pub fn key(&self) -> &'static str {
        match self.restriction {
            Restriction::Protected => "filesystem.protect",
            Restriction::Unwritable => "filesystem.deny_write",
            Restriction::Hidden => "filesystem.deny_read",
        }
    }
}

/// What a protection is made from.
#[derive(Clone)]
pub struct Scope {
    pub policy: Policy,
    /// The host's trees that the job can write.
    pub trees: Vec<PathBuf>,
    /// What mounts hide.
    pub hidden: Vec<PathBuf>,
    /// The files that the policy was read from, and the programs that enforce it.
    pub frozen: Vec<PathBuf>,
    /// The user's own git configuration.
    pub git_configuration: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Protection {
    pub scope: Scope,
    /// `rules[n]` is the reason for `wanted[n]`.
    wanted: Vec<Wanted>,
    rules: Vec<Rule>,
    /// What matched when the trees were searched, free of symlinks.
    pub found: BTreeSet<PathBuf>,
    /// The symlinks on the way to those.
    pub links: BTreeSet<PathBuf>,
    /// Each `.git` and bare repository that the search met.
    pub repositories: BTreeSet<PathBuf>,
    /// The files that git obeys there.
    pub routes: BTreeSet<Route>,
    pub unreadable: Vec<PathBuf>,
    pub protects_git_config: bool,
    pub protects_git_hooks: bool,
}

/// Git's own files are told by their place in a repository, and have rules of their own.
fn is_gits(pattern: &PathPattern) -> bool {
    pattern.nearest_match().is_some_and(|path| path.ends_with(".git/config") || path.ends_with(".git/hooks"))
}

impl Protection {
    /// This lists the workspace, apart from installed packages, to find the links that lead to protected files.
    pub fn search(scope: Scope) -> Result<Self, Error> {
        let policy = scope.policy.clone();
        let workspace = &policy.anchors.workspace;
        let protects =
            |name| policy.filesystem.protected.iter().any(|entry| entry.value.matches(&workspace.join(name)));
        let mut protection = Self {
            wanted: Vec::new(),
            rules: Vec::new(),
            found: BTreeSet::new(),
            links: BTreeSet::new(),
            repositories: BTreeSet::new(),
            routes: BTreeSet::new(),
            unreadable: Vec::new(),
            protects_git_config: protects(".git/config"),
            protects_git_hooks: protects(".git/hooks"),
            scope,
        };
        protection.add_patterns(&policy);
        let trees = protection.scope.trees.clone();
        let survey = Survey::of(&protection.wanted, |wanted| {
            let prefix = wanted.pattern.prefix();
            // Another grant may be as large as the home.
            if wanted.is_built_in && prefix != workspace {
                return Vec::new();
            }
            roots_of(&wanted.pattern, &trees, trees.iter().any(|tree| resolve(prefix).starts_with(tree)))
        });
        for (path, number) in &survey.paths {
            protection.add_names(path, protection.rules[*number].clone());
        }
        protection.unreadable = survey.unreadable;
        protection.repositories = survey.repositories;
        let tops = trees.iter().chain([workspace]).chain(&policy.setup.repository).map(|top| top.join(".git"));
        protection.repositories.extend(tops.filter(|entry| entry.symlink_metadata().is_ok()));
        protection.add_routes()?;
        for path in protection.scope.frozen.clone() {
            protection.add_names(&path, Rule::built_in(Restriction::Protected, "Corral's own programs and policies"));
        }
        for path in protection.scope.hidden.clone() {
            let denial = policy.filesystem.deny_read.iter().find(|entry| entry.value.matches(&path));
            let rule = denial
                .map_or(Rule::built_in(Restriction::Hidden, "hidden paths"), |it| Rule::of(Restriction::Hidden, it));
            protection.add(PathPattern::literal(path), false, rule);
        }
        protection.add_hard_links();
        Ok(protection)
    }

    /// Adds those of a policy's entries that are new.
    pub fn add_patterns(&mut self, policy: &Policy) {
        let protected = policy.protected_everywhere().into_iter().filter(|entry| !is_gits(&entry.value));
        let denied = policy.filesystem.deny_write.iter().map(|entry| (entry.clone(), Restriction::Unwritable));
        for (entry, restriction) in denied.chain(protected.map(|entry| (entry, Restriction::Protected))) {
            let is_known =
                |(wanted, rule): (&Wanted, &Rule)| wanted.pattern == entry.value && rule.restriction >= restriction;
            if self.wanted.iter().zip(&self.rules).any(is_known) {
                continue;
            }
            let rule = Rule::of(restriction, &entry);
            let prefix = entry.value.prefix();
            if !entry.value.is_literal()
                && prefix != policy.anchors.workspace
                && let Some(real) = entry.value.moved(prefix, &resolve(prefix)).filter(|real| *real != entry.value)
            {
                self.add(real, entry.origin.is_default(), rule.clone());
            }
            self.add(entry.value, entry.origin.is_default(), rule);
        }
    }

    fn add(&mut self, pattern: PathPattern, is_built_in: bool, rule: Rule) {
        self.wanted.push(Wanted { pattern, is_built_in });
        self.rules.push(rule);
    }

    /// Restricts what `path` leads to, and what the links inside that lead to.
    fn add_names(&mut self, path: &Path, rule: Rule) {
        self.add_target(path, &rule);
        walk(path, 3, 1000, &mut Gaps::default(), |entry| {
            if entry.kind == FileType::Symlink {
                self.add_target(&entry.path(), &rule);
            }
            entry.kind == FileType::Directory
        });
    }

    fn add_target(&mut self, path: &Path, rule: &Rule) {
        let (real, links) = resolve_with_links(path);
        self.links.extend(links.into_iter().filter(|link| self.scope.trees.iter().any(|tree| link.starts_with(tree))));
        if !self.scope.trees.iter().any(|tree| real.starts_with(tree) || tree.starts_with(&real)) {
            return;
        }
        if self.rule_for(&real).is_none_or(|known| known.restriction < rule.restriction) {
            self.add(PathPattern::literal(&real), false, rule.clone());
        }
        self.found.insert(real);
    }

    fn add_routes(&mut self) -> Result<(), Error> {
        let Scope { policy, git_configuration, .. } = &self.scope;
        let home = &policy.anchors.home;
        let top = policy.setup.repository.as_ref().unwrap_or(&policy.anchors.workspace);
        let mut routes = git::routes(&Vec::from_iter(self.repositories.iter().cloned()), git_configuration, top, home);
        routes.extend(settings::files(home).map(|path| Route::new(path, Kind::Settings)));
        let is_granted_by_name =
            |path: &Path| policy.filesystem.allow_write.iter().any(|grant| resolve(&grant.value) == resolve(path));
        routes.retain(|route| match route.kind {
            Kind::Settings => self.protects_git_config && !is_granted_by_name(&route.path),
            Kind::Config | Kind::Included => self.protects_git_config,
            Kind::Hooks | Kind::HooksElsewhere | Kind::Template => self.protects_git_hooks,
            Kind::CommonDir | Kind::Link | Kind::ForeignWorktree => self.protects_git_config || self.protects_git_hooks,
        });
        for route in &routes {
            if route.is_too_large() {
                return Err(Error::LargeGitFile(route.path.clone()));
            }
            let what = match route.kind {
                Kind::Hooks | Kind::HooksElsewhere | Kind::Template => "git's hooks",
                Kind::Settings => "your own settings",
                _ => "git's configuration",
            };
            let rule = Rule::built_in(Restriction::Protected, what);
            match route.kind {
                Kind::Included | Kind::Settings | Kind::HooksElsewhere | Kind::Template => {
                    self.add_names(&route.path, rule)
                }
                Kind::Config | Kind::Hooks if route.path.is_symlink() => self.add_names(&route.path, rule),
                Kind::Hooks => {
                    for hook in std::fs::read_dir(&route.path).into_iter().flatten().flatten() {
                        if hook.file_type().is_ok_and(|kind| kind.is_symlink()) {
                            self.add_names(&hook.path(), rule.clone());
                        }
                    }
                }
                Kind::Link if route.path.is_symlink() => self.links.extend([route.path.clone()]),
                _ => {}
            }
        }
        self.routes = routes;
        Ok(())
    }

    fn add_hard_links(&mut self) {
        // A tree that is denied whole has no other name to be written by.
        let inner = self.found.iter().filter(|path| !self.scope.trees.iter().any(|tree| tree.starts_with(path)));
        let mut restricted: Vec<_> = inner.filter_map(|path| Some((path.as_path(), self.rule_for(path)?))).collect();
        let gits = Rule::built_in(Restriction::Protected, "git's hooks and configuration");
        let routes = self.routes.iter().filter(|route| matches!(route.kind, Kind::Config | Kind::Hooks));
        restricted.extend(routes.map(|route| (route.path.as_path(), &gits)));
        let is_known = |path: &Path| restricted.iter().any(|(known, _)| path.starts_with(known));
        let others =
            hard_links(restricted.iter().copied(), &self.scope.trees).into_iter().filter(|(path, _)| !is_known(path));
        let others: Vec<_> = others.map(|(path, rule)| (path, rule.clone())).collect();
        for (path, rule) in others {
            self.add_target(&path, &rule);
        }
    }

    pub fn patterns(&self) -> impl Iterator<Item = &PathPattern> {
        self.wanted.iter().map(|wanted| &wanted.pattern)
    }

    pub fn tree_of(&self, path: &Path) -> Option<&PathBuf> {
        self.scope.trees.iter().filter(|tree| path.starts_with(tree)).max()
    }

    /// The strictest rule that holds for `path`, which is free of symlinks.
    pub fn rule_for(&self, path: &Path) -> Option<&Rule> {
        let lower = self.tree_of(path).and_then(|tree| in_lower_case(path, tree));
        let matches = |wanted: &Wanted| {
            wanted.matches(path) || (wanted.is_built_in && lower.as_ref().is_some_and(|path| wanted.matches(path)))
        };
        let matching = self.wanted.iter().zip(&self.rules).filter(|(wanted, _)| matches(wanted));
        matching.map(|(_, rule)| rule).rev().max_by_key(|rule| rule.restriction)
    }

    /// What is left of each pattern below `directory`, with the pattern's number.
    pub fn rests_below(&self, directory: &Path) -> Vec<(usize, Vec<Segment>)> {
        let lower = self.tree_of(directory).and_then(|tree| in_lower_case(directory, tree));
        let mut rests = Vec::new();
        for (number, wanted) in self.wanted.iter().enumerate().filter(|(_, wanted)| !wanted.is_exempt(directory)) {
            let spellings = [Some(directory), if wanted.is_built_in { lower.as_deref() } else { None }];
            for spelling in spellings.into_iter().flatten() {
                rests.extend(wanted.pattern.rest_below(spelling).into_iter().map(|rest| (number, rest)));
            }
        }
        rests
    }

    /// A rule that names something by way of `path`. A link there would put any file in that place.
    pub fn rule_through(&self, path: &Path) -> Option<&Rule> {
        let mut rests = self.rests_below(path).into_iter();
        rests.find(|(_, rest)| rest.first() != Some(&Segment::AnyDepth)).map(|(number, _)| &self.rules[number])
    }
}
