//! The file tools, and the rules about paths that shell commands share with them.

use std::fmt;
use std::path::{Path, PathBuf};

use super::decision::quoted;
use super::index::{PathIndex, RuleSet};
use super::judge::{Judgement, Subject};
use super::places::is_sensitive;
use super::{Case, Decision, Verdict};
use crate::paths::normalize;
use crate::policy::{Mode, RuleEntry};
use crate::rule::agent_paths::{as_agent_reads, is_js_space, screenshot_twin};
use crate::rule::{Access, Effect, Tool, ToolKind};

/// `PATH_MAX`: the kernel opens nothing longer.
const LONGEST_PATH: usize = 4096;

/// A file that a call reads or writes. A restriction needs either of its paths to match, and an approval both.
#[derive(Debug)]
pub struct Target {
    pub access: Access,
    written: PathBuf,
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
        let mut removed = self.paths().filter(|_| self.removes);
        self.matched_by(index)
            .or_else(|| removed.find_map(|path| index.scan(|it| it.is_literal() && it.is_inside(path))))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quoted(self.written.display()))?;
        self.resolved.as_ref().map_or(Ok(()), |real| write!(f, ", which leads to {},", quoted(real.display())))
    }
}

/// Why a file may be used without a question.
#[derive(Clone, Copy)]
pub enum Leave<'a> {
    Mode,
    Rule(&'a RuleEntry),
}

impl<'a> Case<'a> {
    pub(super) fn file_tool(self, tool: &Tool) -> Decision {
        match self.targets(tool) {
            Ok((first, second)) => (second.iter().map(|target| self.use_file(target)))
                .chain(self.restriction_on_twin(&first))
                .fold(self.use_file(&first), Decision::or_stricter),
            Err(refusal) => refusal,
        }
    }

    /// The file or directory of a call and, for a search, the pattern below it.
    fn targets(self, tool: &Tool) -> Result<(Target, Option<Target>), Decision> {
        let searches = tool.kind == ToolKind::Search;
        let unnamed = searches && self.call.input.get(tool.subject).is_none_or(|path| path.is_null() || path == "");
        let path = if unnamed { Some(".") } else { self.field(tool.subject) };
        let path = self.locate(self.facts.cwd, path, tool.subject)?;
        let access = if tool.kind == ToolKind::Edit { Access::Write } else { Access::Read };
        let key = if tool.name == "Glob" { "pattern" } else { "glob" };
        let below = match self.field(key).filter(|glob| searches && !glob.is_empty()) {
            Some(glob) => {
                let glob = self.locate(&path, Some(glob), key)?;
                Some(Target::new(access, &glob, self.facts.resolve).with_reach(true, false))
            }
            None => None,
        };
        Ok((Target::new(access, &path, self.facts.resolve), below))
    }

    fn locate(self, base: &Path, path: Option<&str>, field: &str) -> Result<PathBuf, Decision> {
        let path = path.map(|path| path.trim_matches(is_js_space));
        let path = path.filter(|path| (1..LONGEST_PATH).contains(&path.len()) && !path.contains('\0'));
        let malformed = || Decision::malformed(format!("`{field}` must be a path of fewer than {LONGEST_PATH} bytes"));
        Ok(as_agent_reads(path.ok_or_else(malformed)?, base, &self.policy.anchors.home))
    }

    /// A rule against the file that the CLI would read if `target` were missing.
    fn restriction_on_twin(self, target: &Target) -> Option<Decision> {
        let twin = screenshot_twin(&target.written).filter(|_| target.access == Access::Read)?;
        let twin = Target::new(Access::Read, &twin, self.facts.resolve);
        self.denial_of_file(&twin).or_else(|| self.rule_on_file(&self.engine.ask, &twin))
    }

    fn use_file(self, target: &Target) -> Decision {
        let writes = target.access == Access::Write;
        let own = target.paths().all(|path| self.is_session_file(path, target.access));
        let denial = self.denial_of_file(target).or_else(|| self.reconfigures_cli(target));
        if let Some(denial) = denial.or_else(|| self.ungranted(target)) {
            return denial;
        }
        if writes && self.facts.mode == Mode::Plan && !(own && self.is_plan(target)) {
            return Decision::not_in_plan(format!("write {}", quoted(target.real().display())));
        }
        if let Some(question) = self.rule_on_file(&self.engine.ask, target) {
            return question;
        }
        let whole_tool = self.rules_on_tool(&self.engine.allow).next();
        match self.leave_for(target, whole_tool) {
            _ if own => Decision::by_mode(Verdict::Allow, "It is one of the session's own files."),
            Some(Leave::Rule(entry)) => Decision::by_rule(Effect::Allow, entry, target.written.display()),
            Some(Leave::Mode) if writes => Decision::by_mode(Verdict::Allow, "This mode accepts edits to the project."),
            Some(Leave::Mode) => Decision::by_mode(Verdict::Allow, "It only reads in a working directory."),
            None => self.unruled(&self.use_of_file(target), || self.judge_file(target)),
        }
    }

    fn is_plan(self, target: &Target) -> bool {
        target.real().starts_with(self.policy.anchors.home.join(".claude/plans"))
    }

    fn judge_file(self, target: &Target) -> Judgement {
        let subject = if target.access == Access::Read { Subject::Read } else { Subject::Write };
        let judgements = target.paths().map(|path| self.judge(subject(path)));
        let floor = if self.writes_sensitive(target) {
            Judgement::Uncertain(Decision::needs_approval(&self.use_of_file(target)).reason)
        } else {
            Judgement::Routine
        };
        judgements.fold(floor, |worst, next| match (&worst, &next) {
            (Judgement::Routine, _) | (_, Judgement::Risky(_)) => next,
            _ => worst,
        })
    }

    /// Completes "approval is needed to".
    pub(super) fn use_of_file(self, target: &Target) -> String {
        let path = quoted(target.real().display());
        match target.access {
            Access::Read => format!("read {path}, which is outside the working directories"),
            Access::Write if self.writes_sensitive(target) => {
                format!("write {path}, which changes what other tools run")
            }
            Access::Write => format!("write {path}"),
        }
    }

    pub(super) fn writes_sensitive(self, target: &Target) -> bool {
        target.access == Access::Write && target.paths().any(|path| is_sensitive(path, self.policy))
    }

    /// What deny rules and the sandbox's own denials say. A file that may not be read may not be written either.
    pub(super) fn denial_of_file(self, target: &Target) -> Option<Decision> {
        let deny = &self.engine.deny;
        let unreadable = || target.caught_by(deny.paths(Access::Read)).filter(|_| target.access == Access::Write);
        self.rule_on_file(deny, target)
            .or_else(|| Some(Decision::by_rule(Effect::Deny, unreadable()?, target.written.display())))
            .or_else(|| self.engine.barriers.refusal(target))
    }

    /// What deny and ask rules say about reading the file that a field of the call names.
    pub(super) fn restriction_on_reading(self, path: &str) -> Option<Decision> {
        match self.locate(self.facts.cwd, Some(path), "scriptPath") {
            Ok(path) => {
                let target = Target::new(Access::Read, &path, self.facts.resolve);
                self.denial_of_file(&target).or_else(|| self.rule_on_file(&self.engine.ask, &target))
            }
            Err(refusal) => Some(refusal),
        }
    }

    pub(super) fn rule_on_file(self, rules: &RuleSet, target: &Target) -> Option<Decision> {
        let entry = target.caught_by(rules.paths(target.access)).or_else(|| rules.every_path(target.access))?;
        Some(Decision::by_rule(rules.effect, entry, target.written.display()))
    }

    /// The strictest deny or ask rule that holds for the file.
    pub(super) fn path_rule(self, target: &Target) -> Option<(Effect, &'a RuleEntry)> {
        let (deny, ask) = (&self.engine.deny, &self.engine.ask);
        let caught_by = |rules: &'a RuleSet| {
            target.caught_by(rules.paths(target.access)).or_else(|| rules.every_path(target.access))
        };
        match caught_by(deny).or_else(|| target.caught_by(deny.paths(Access::Read))) {
            Some(entry) => Some((Effect::Deny, entry)),
            None => Some((Effect::Ask, caught_by(ask)?)),
        }
    }

    /// Why the file needs no question, if it needs none. `whole_tool` is an allow rule for the calling tool.
    pub(super) fn leave_for(self, target: &Target, whole_tool: Option<&'a RuleEntry>) -> Option<Leave<'a>> {
        if self.writes_sensitive(target) {
            return None;
        }
        let allow = &self.engine.allow;
        let by_mode = target.access == Access::Read || matches!(self.facts.mode, Mode::AcceptEdits | Mode::Auto);
        target.paths().try_fold(Leave::Mode, |leave, path| {
            if by_mode && self.is_in_working_directory(path) {
                return Some(leave);
            }
            // In `auto`, a rule for every file would wave through the very calls that the judge is there for.
            let everywhere =
                || whole_tool.or_else(|| allow.every_path(target.access)).filter(|_| self.facts.mode != Mode::Auto);
            let editable = || allow.paths(Access::Write).matching(path);
            let readable = || allow.paths(Access::Read).matching(path).filter(|_| target.access == Access::Read);
            readable().or_else(editable).or_else(everywhere).map(Leave::Rule)
        })
    }
}
