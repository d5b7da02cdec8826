//! Decides shell text. Every simple command in it, and every file that those name, must pass.

use std::path::Path;

use super::decision::quoted;
use super::files::AllowedBy;
use super::input::ShellInput;
use super::judge::Subject;
use super::restrictions::with_assignments;
use super::target::Target;
use super::{Case, Decision, Engine, Verdict};
use crate::policy::{Mode, RuleEntry};
use crate::rule::{self, Access};
use crate::shell::{self, Command, Effect, FileUse, Script, WordKind, Wrapper};

/// The most files that one call may name, and the most bytes in all their paths. Each costs system calls to resolve.
const MOST_FILES: usize = 4096;
const MOST_PATH_BYTES: usize = 200 * 1024;

/// Why the files of a line's commands are past the limit, if they are.
pub(super) fn too_many_files(uses: &[Vec<FileUse<'_>>]) -> Option<String> {
    let lengths = uses.iter().flatten().map(|used| used.path.as_ref().map_or(0, |path| path.as_os_str().len()));
    if lengths.clone().count() <= MOST_FILES && lengths.sum::<usize>() <= MOST_PATH_BYTES {
        return None;
    }
    let kibibytes = MOST_PATH_BYTES / 1024;
    Some(format!("the command names too many files: over {MOST_FILES}, or over {kibibytes} KiB of paths. Split it up"))
}

/// Shell text with what is known of each of its commands.
struct Line<'s> {
    text: &'s str,
    script: &'s Script,
    texts: Vec<String>,
    files: Vec<Vec<File<'s>>>,
}

/// A file that a command names.
struct File<'s> {
    used: FileUse<'s>,
    /// `None` if it cannot be told which file is meant.
    target: Option<Target>,
    is_redirect: bool,
}

impl File<'_> {
    fn is_written(&self) -> bool {
        matches!(self.used.access, shell::Access::Write | shell::Access::Delete)
    }
}

/// Why a command needs no question or, completing "approval is needed to", why it does.
type CommandApproval<'a> = Result<AllowedBy<'a>, String>;

impl<'a> Case<'a> {
    pub(super) fn shell_tool(self, input: &ShellInput<'_>) -> Decision {
        let socket = input.web_socket.as_ref().map(|socket| self.web_socket(socket.url));
        let command = input.command.map(|text| self.shell_text(text));
        let decision = command.into_iter().chain(socket).reduce(Decision::or_stricter);
        decision.unwrap_or_else(|| Decision::malformed("`command` must be text"))
    }

    fn shell_text(self, text: &str) -> Decision {
        let script = shell::analyze(text, self.facts.cwd, &self.policy.anchors.home);
        if let Some(limit) = script.gap.as_ref().filter(|gap| gap.is_limit()) {
            return Decision::malformed(limit);
        }
        let uses: Vec<_> = script.commands.iter().map(Command::files).collect();
        if let Some(cause) = too_many_files(&uses) {
            return Decision::malformed(cause);
        }
        let line = Line {
            text: text.trim(),
            script: &script,
            texts: script.commands.iter().map(Command::text).collect(),
            files: script.commands.iter().zip(uses).map(|(command, uses)| self.files_of(command, uses)).collect(),
        };
        if let Some(denial) = self.denial_of_line(&line).or_else(|| self.change_in_plan(&line)) {
            return denial;
        }
        let restriction = self.restriction_behind_runners(text, &script);
        let decision = self.question_about_line(&line).unwrap_or_else(|| match self.doubt_about_line(&line) {
            Some(doubt) => doubt.or_stricter(self.approval_of_line(&line)),
            None => self.approval_of_line(&line),
        });
        match restriction {
            Some(restriction) => restriction.or_stricter(decision),
            None => decision,
        }
    }

    fn files_of<'s>(self, command: &'s Command, uses: Vec<FileUse<'s>>) -> Vec<File<'s>> {
        let file = |used: FileUse<'s>| File {
            target: used.path.as_ref().map(|path| self.target(&used, path)),
            is_redirect: command.redirects.iter().any(|redirect| std::ptr::eq(&redirect.target, used.word)),
            used,
        };
        uses.into_iter().map(file).collect()
    }

    pub(super) fn target(self, used: &FileUse<'_>, path: &Path) -> Target {
        let access = match used.access {
            shell::Access::List | shell::Access::Read => Access::Read,
            shell::Access::Write | shell::Access::Delete => Access::Write,
        };
        let is_glob = used.word.kind != WordKind::Literal && path.to_string_lossy().contains(['*', '?', '[']);
        let removes = used.access == shell::Access::Delete;
        Target::new(access, path, self.facts.resolve).with_reach(is_glob, removes)
    }

    fn denial_of_line(self, line: &Line<'_>) -> Option<Decision> {
        self.rule_on_script(&self.engine.deny, line.text, line.script, &line.texts)
            .or_else(|| line.targets().find_map(|target| self.denial_of_file(target)))
    }

    fn change_in_plan(self, line: &Line<'_>) -> Option<Decision> {
        if self.facts.mode != Mode::Plan {
            return None;
        }
        if let Some(gap) = &line.script.gap {
            return Some(Decision::not_in_plan(format!("run what it cannot check ({gap})")));
        }
        let changes = |(command, files): (&Command, &Vec<File<'_>>)| {
            let runs = command.wrapper != Wrapper::Transparent && command.effect() != Effect::ReadOnly;
            runs || files.iter().any(File::is_written) || !command.assignments.iter().all(|it| it.is_harmless())
        };
        let index = line.script.commands.iter().zip(&line.files).position(changes)?;
        Some(Decision::not_in_plan(format!("run {}, which may make changes", line.show(index))))
    }

    fn question_about_line(self, line: &Line<'_>) -> Option<Decision> {
        let ask = &self.engine.ask;
        self.rule_on_script(ask, line.text, line.script, &line.texts)
            .or_else(|| line.targets().find_map(|target| self.rule_on_file(ask, target)))
    }

    /// Whatever the mode, what is only known at run time could hide a command that a rule restricts.
    fn doubt_about_line(self, line: &Line<'_>) -> Option<Decision> {
        if let Some(question) = line.script.commands.iter().find_map(|command| self.doubt_about(command)) {
            return Some(question);
        }
        let Engine { deny, ask, .. } = self.engine;
        if !deny.has_command_rules() && !ask.has_command_rules() {
            return None;
        }
        let gap = line.script.gap.as_ref()?;
        Some(Decision::needs_approval(&format!("run this, because {gap}")))
    }

    fn approval_of_line(self, line: &Line<'_>) -> Decision {
        let mode = self.facts.mode;
        let approvals = self.command_approvals(line);
        let removal = (0..line.files.len()).find(|&index| self.removes_critical(line, index));
        let by_rule = |approval: &CommandApproval<'_>| matches!(approval, Ok(AllowedBy::Rule(_)));
        if mode == Mode::Auto && (line.script.gap.is_some() || approvals.is_empty() || !approvals.iter().all(by_rule)) {
            let approved: Vec<bool> = approvals.iter().map(by_rule).collect();
            return self.judge(Subject::Script { script: line.script, approved: &approved }).into();
        }
        if let Some(index) = removal {
            return Decision::needs_approval(&format!("run {}, which may remove a vital directory", line.show(index)));
        }
        if mode == Mode::BypassPermissions {
            return Decision::bypassed();
        }
        if let Some(gap) = &line.script.gap {
            return Decision::needs_approval(&format!("run this, because {gap}"));
        }
        if let Some(Err(what)) = approvals.iter().find(|approval| approval.is_err()) {
            return self.sandboxed_approval(line).unwrap_or_else(|| Decision::needs_approval(what));
        }
        match approvals.iter().enumerate().find(|(_, approval)| by_rule(approval)) {
            Some((index, Ok(AllowedBy::Rule(entry)))) => {
                Decision::by_rule(rule::Effect::Allow, entry, &line.texts[index])
            }
            _ if line.files.iter().flatten().any(File::is_written) => {
                Decision::by_mode(Verdict::Allow, "This mode accepts edits to the project.")
            }
            _ => Decision::by_mode(Verdict::Allow, "It only reads in a working directory."),
        }
    }

    /// `auto_allow_bash`: the sandbox stands in for the question.
    fn sandboxed_approval(self, line: &Line<'_>) -> Option<Decision> {
        let switch = &self.policy.permissions.auto_allow_bash;
        if !switch.value || self.facts.mode == Mode::Plan || line.targets().any(|target| self.writes_sensitive(target))
        {
            return None;
        }
        let approval = Decision::by_mode(Verdict::Allow, "Commands in the sandbox need no approval.");
        Some(approval.citing("permissions.auto_allow_bash", Some(&switch.origin)))
    }

    fn removes_critical(self, line: &Line<'_>, index: usize) -> bool {
        line.files[index].iter().any(|file| self.is_critical_removal(&line.script.commands[index], &file.used))
    }

    /// What allows each command. A rule that approves a wrapper, or the whole line, approves what that runs.
    fn command_approvals(self, line: &Line<'_>) -> Vec<CommandApproval<'a>> {
        let everything = self.rules_on_tool(&self.engine.allow).find(|entry| self.may_approve(entry));
        let whole_line = everything.or_else(|| self.approving_rule(line.text, true));
        let mut rules: Vec<Option<&RuleEntry>> = Vec::with_capacity(line.texts.len());
        for (command, text) in line.script.commands.iter().zip(&line.texts) {
            let inherited = command.parent.and_then(|parent| *rules.get(parent)?);
            rules.push(whole_line.or(inherited).or_else(|| self.rule_for(command, text)));
        }
        let mut approvals: Vec<_> = rules
            .iter()
            .enumerate()
            .map(|(index, &rule)| self.command_approval(line, index, rule, whole_line))
            .collect();
        // A wrapper that adds nothing is allowed by the rule for what it runs.
        for (index, command) in line.script.commands.iter().enumerate().rev() {
            if let (Some(parent), Ok(AllowedBy::Rule(entry))) = (command.parent, &approvals[index])
                && line.script.commands[parent].wrapper == Wrapper::Transparent
                && approvals[parent].is_ok()
            {
                approvals[parent] = Ok(AllowedBy::Rule(entry));
            }
        }
        approvals
    }

    /// In `auto`, a rule that approves anything would bypass the judge.
    fn may_approve(self, entry: &RuleEntry) -> bool {
        self.facts.mode != Mode::Auto || !entry.rule.approves_anything()
    }

    pub(super) fn approving_rule(self, text: &str, exact_only: bool) -> Option<&'a RuleEntry> {
        let mut rules = self.engine.allow.for_command(self.call.tool_name, text);
        let (entry, _) = rules.find(|(entry, pattern)| {
            (!exact_only || pattern.is_exact()) && pattern.matches(text) && self.may_approve(entry)
        })?;
        Some(entry)
    }

    fn rule_for(self, command: &Command, text: &str) -> Option<&'a RuleEntry> {
        let exact_only = command.wrapper == Wrapper::ExactOnly;
        // `xargs` adds words that a rule without a wildcard has not seen.
        let text = match command.words.last() {
            Some(word) if word.kind == WordKind::Supplied && word.text.is_empty() => &format!("{text} …"),
            _ => text,
        };
        let harmless = command.assignments.iter().all(|assignment| assignment.is_harmless());
        if harmless
            && !command.words.is_empty()
            && let Some(entry) = self.approving_rule(text, exact_only)
        {
            return Some(entry);
        }
        if command.assignments.is_empty() {
            return None;
        }
        // The rule must name each variable, or a `*` could stand for `PATH=…`.
        let assigned = with_assignments(command, text);
        let mut rules = self.engine.allow.for_command(self.call.tool_name, &assigned);
        let (entry, _) = rules.find(|(_, pattern)| {
            (!exact_only || pattern.is_exact())
                && pattern.matches(&assigned)
                && command.assignments.iter().all(|it| it.is_harmless() || pattern.sets(&it.name))
        })?;
        Some(entry)
    }

    fn command_approval(
        self,
        line: &Line<'_>,
        index: usize,
        rule: Option<&'a RuleEntry>,
        whole_line: Option<&'a RuleEntry>,
    ) -> CommandApproval<'a> {
        let command = &line.script.commands[index];
        let run = || format!("run {}", line.show(index));
        if self.removes_critical(line, index) || (rule.is_none() && !self.needs_no_rule(command)) {
            return Err(run());
        }
        let mut approval = rule.map_or(AllowedBy::Mode, AllowedBy::Rule);
        for file in &line.files[index] {
            if let Some(target) = file.target.as_ref().filter(|target| self.writes_sensitive(target)) {
                return Err(self.use_of_file(target));
            }
            // A rule for a program covers the files in its arguments, but not where its input and output go.
            if whole_line.is_some() || (rule.is_some() && !file.is_redirect) {
                continue;
            }
            // Reading what a name would mean had a `cd` failed is harmless; writing it is not.
            if file.used.guessed && !file.is_written() {
                continue;
            }
            let writes_to_glob = file.is_redirect && file.is_written() && file.used.word.kind == WordKind::Glob;
            let target = match &file.target {
                Some(target) if !writes_to_glob => target,
                _ => return Err(format!("{}, whose files are only known when it runs", run())),
            };
            let own = || target.paths().all(|path| self.is_session_file(path, Access::Read)) && !file.is_written();
            match self.file_allowed_by(target, None) {
                None if !own() => return Err(self.use_of_file(target)),
                // In `auto`, a rule about a file says nothing of what the program does with it.
                Some(by_rule @ AllowedBy::Rule(_)) if rule.is_none() && self.facts.mode != Mode::Auto => {
                    approval = by_rule
                }
                _ => {}
            }
        }
        Ok(approval)
    }

    /// Whether the program does nothing but use its files, so that they alone decide it.
    fn needs_no_rule(self, command: &Command) -> bool {
        let harmless = command.assignments.iter().all(|assignment| assignment.is_harmless());
        // Elsewhere even `git status` reads what it was not given, and obeys that directory's configuration.
        let in_usual_directory = || command.cwd.as_ref().is_some_and(|cwd| self.is_usual_directory(cwd));
        harmless
            && match (command.wrapper, command.effect()) {
                (Wrapper::Transparent, _) => true,
                (Wrapper::Opaque | Wrapper::ExactOnly, _) | (Wrapper::None, Effect::Other) => false,
                (Wrapper::None, Effect::ReadOnly) => {
                    command.words.is_empty() || command.program() == "cd" || in_usual_directory()
                }
                (Wrapper::None, Effect::Edit) => self.facts.mode == Mode::AcceptEdits,
            }
    }

    fn is_usual_directory(self, directory: &Path) -> bool {
        if directory == self.policy.anchors.workspace {
            return true;
        }
        self.file_allowed_by(&Target::new(Access::Read, directory, self.facts.resolve), None).is_some()
    }
}

impl Line<'_> {
    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.files.iter().flatten().filter_map(|file| file.target.as_ref())
    }

    /// One command, quoted for a reason.
    fn show(&self, index: usize) -> String {
        let text = with_assignments(&self.script.commands[index], &self.texts[index]);
        quoted(if text.is_empty() { self.text } else { &text })
    }
}
