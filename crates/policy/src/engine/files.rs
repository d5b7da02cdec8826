//! The file tools, and the rules about paths that shell commands share with them.

use std::path::{Path, PathBuf};

use super::decision::quoted;
use super::index::RuleSet;
use super::input::{FileInput, PathField};
use super::judge::{Judgement, Subject};
use super::places::is_sensitive;
use super::target::Target;
use super::{Case, Decision, Engine, Verdict};
use crate::policy::{Mode, RuleEntry};
use crate::rule::agent_paths::{as_agent_reads, is_js_space, screenshot_twin};
use crate::rule::{Access, Effect};

/// `PATH_MAX`: the kernel opens nothing longer.
const LONGEST_PATH: usize = 4096;

/// Why a file may be used without a question.
#[derive(Clone, Copy)]
pub enum AllowedBy<'a> {
    Mode,
    Rule(&'a RuleEntry),
}

impl<'a> Case<'a> {
    pub(super) fn file_tool(self, input: &FileInput<'_>) -> Decision {
        let (target, glob) = match self.targets(input) {
            Ok(targets) => targets,
            Err(refusal) => return refusal,
        };
        let mut decision = self.use_file(&target);
        if let Some(glob) = glob {
            decision = decision.or_stricter(self.use_file(&glob));
        }
        if let Some(restriction) = self.restriction_on_twin(&target) {
            decision = decision.or_stricter(restriction);
        }
        decision
    }

    /// The file or directory of a call and, for a search, the pattern below it.
    fn targets(self, input: &FileInput<'_>) -> Result<(Target, Option<Target>), Decision> {
        let path = self.locate(self.facts.cwd, input.path)?;
        let below = match input.glob {
            Some(glob) => {
                let glob = self.locate(&path, glob)?;
                Some(Target::new(input.access, &glob, self.facts.resolve).with_reach(true, false))
            }
            None => None,
        };
        Ok((Target::new(input.access, &path, self.facts.resolve), below))
    }

    fn locate(self, base: &Path, field: PathField<'_>) -> Result<PathBuf, Decision> {
        let path = field.text.unwrap_or_default().trim_matches(is_js_space);
        if path.is_empty() || path.len() >= LONGEST_PATH || path.contains('\0') {
            let name = field.name;
            return Err(Decision::malformed(format!("`{name}` must be a path of fewer than {LONGEST_PATH} bytes")));
        }
        Ok(as_agent_reads(path, base, &self.policy.anchors.home))
    }

    /// A rule against the file that the CLI would read if `target` were missing.
    fn restriction_on_twin(self, target: &Target) -> Option<Decision> {
        if target.access != Access::Read {
            return None;
        }
        let twin = screenshot_twin(&target.written)?;
        let twin = Target::new(Access::Read, &twin, self.facts.resolve);
        self.denial_of_file(&twin).or_else(|| self.rule_on_file(&self.engine.ask, &twin))
    }

    fn use_file(self, target: &Target) -> Decision {
        let writes = target.access == Access::Write;
        let own = target.paths().all(|path| self.is_session_file(path, target.access))
            || (self.facts.mode == Mode::Plan && self.is_plan_in_workspace(target));
        let denial = self.denial_of_file(target).or_else(|| self.reconfigures_cli(target));
        let denial = denial.or_else(|| self.searches_conversations(target));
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
        match self.file_allowed_by(target, whole_tool) {
            _ if own => Decision::by_mode(Verdict::Allow, "It is one of the session's own files."),
            Some(AllowedBy::Rule(entry)) => Decision::by_rule(Effect::Allow, entry, target.written.display()),
            Some(AllowedBy::Mode) if writes => {
                Decision::by_mode(Verdict::Allow, "This mode accepts edits to the project.")
            }
            Some(AllowedBy::Mode) => Decision::by_mode(Verdict::Allow, "It only reads in a working directory."),
            None => self.decide_by_mode(&self.use_of_file(target), || self.judge_file(target)),
        }
    }

    fn is_plan(self, target: &Target) -> bool {
        target.real().starts_with(self.policy.anchors.home.join(".claude/plans")) || self.is_plan_in_workspace(target)
    }

    fn is_plan_in_workspace(self, target: &Target) -> bool {
        let Some(plans) = &self.policy.setup.plans else { return false };
        target.real().parent() == Some(plans)
            && target.real().extension().is_some_and(|ending| ending == "md")
            && (!self.writes_sensitive(target) || *plans == self.policy.anchors.workspace.join(".claude/plans"))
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
        if let Some(denial) = self.rule_on_file(deny, target) {
            return Some(denial);
        }
        if target.access == Access::Write
            && let Some(entry) = target.caught_by(deny.paths(Access::Read))
        {
            return Some(Decision::by_rule(Effect::Deny, entry, target.written.display()));
        }
        self.engine.sandbox_denials.refusal(target)
    }

    /// What deny and ask rules say about reading the file that a field of the call names.
    pub(super) fn restriction_on_reading(self, field: PathField<'_>) -> Option<Decision> {
        match self.locate(self.facts.cwd, field) {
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
        let Engine { deny, ask, .. } = self.engine;
        let caught_by = |rules: &'a RuleSet| {
            target.caught_by(rules.paths(target.access)).or_else(|| rules.every_path(target.access))
        };
        match caught_by(deny).or_else(|| target.caught_by(deny.paths(Access::Read))) {
            Some(entry) => Some((Effect::Deny, entry)),
            None => Some((Effect::Ask, caught_by(ask)?)),
        }
    }

    /// Why the file needs no question, if it needs none. `whole_tool` is an allow rule for the calling tool.
    pub(super) fn file_allowed_by(self, target: &Target, whole_tool: Option<&'a RuleEntry>) -> Option<AllowedBy<'a>> {
        if self.writes_sensitive(target) {
            return None;
        }
        let by_mode = target.access == Access::Read || matches!(self.facts.mode, Mode::AcceptEdits | Mode::Auto);
        let mut allowed_by = AllowedBy::Mode;
        for path in target.paths() {
            if !(by_mode && self.is_in_working_directory(path)) {
                allowed_by = AllowedBy::Rule(self.allow_rule_for_path(path, target.access, whole_tool)?);
            }
        }
        Some(allowed_by)
    }

    fn allow_rule_for_path(
        self,
        path: &Path,
        access: Access,
        whole_tool: Option<&'a RuleEntry>,
    ) -> Option<&'a RuleEntry> {
        let allow = &self.engine.allow;
        if access == Access::Read
            && let Some(entry) = allow.paths(Access::Read).matching(path)
        {
            return Some(entry);
        }
        if let Some(entry) = allow.paths(Access::Write).matching(path) {
            return Some(entry);
        }
        // In `auto`, a rule for every file would allow the very calls that the judge is there for.
        if self.facts.mode == Mode::Auto {
            return None;
        }
        whole_tool.or_else(|| allow.every_path(access))
    }
}
