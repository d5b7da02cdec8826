//! Looks into what a command runs from the workspace: `package.json` scripts, makefile targets and small scripts.
//!
//! What it finds can only stop a call. A file that is missing, hidden or past a limit leaves the call to its own text.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::invocation::Invocation;
use super::makefile::Makefile;
use super::rows::{Finding, Role};
use super::tables::TABLES;
use super::terms::terms;
use super::{Judge, Judgement, Source};
use crate::engine::decision::quoted;
use crate::paths::normalize;
use crate::shell::{self, Access, Command, Word};

/// How many directories are searched for a `package.json`, going up.
const MOST_PARENTS: usize = 6;

/// The arguments of a task runner, sorted out.
#[derive(Default)]
struct Request<'a> {
    directory: PathBuf,
    file: Option<&'a str>,
    operands: Vec<&'a str>,
    /// What follows the name of a package's script.
    passed_on: &'a [Word],
}

fn text_of(word: &Word) -> &str {
    word.values().first().unwrap_or(&word.text)
}

impl<'a> Request<'a> {
    fn read(command: &'a Command, cwd: &Path) -> Self {
        let tasks = &TABLES.tasks;
        let mut request = Self { directory: cwd.to_owned(), ..Self::default() };
        let mut words = command.arguments().iter();
        while let Some(word) = words.next() {
            let text = text_of(word);
            let (name, attached) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
            if text == "--" {
                request.passed_on = words.as_slice();
                break;
            } else if tasks.directory_options.matches(name) {
                request.directory.push(attached.or_else(|| words.next().map(text_of)).unwrap_or_default());
            } else if tasks.file_options.matches(name) && command.program().ends_with("make") {
                request.file = attached.or_else(|| words.next().map(text_of));
            } else if !text.starts_with('-') && text.parse::<u32>().is_err() {
                request.operands.push(text);
            }
        }
        request
    }
}

impl Judge<'_> {
    /// Judges the workspace's code that a command runs. `parent` is the wrapper that runs the command.
    pub(super) fn tasks(self, invocation: &Invocation<'_>, finding: &Finding, parent: Option<&Command>) -> Judgement {
        let command = invocation.command;
        let cwd = command.likely_cwd().unwrap_or(self.facts.cwd);
        let Some(judge) = self.deeper() else { return Judgement::Routine };
        if finding.roles.contains(&Role::Make) {
            return judge.make_targets(&Request::read(command, cwd));
        }
        if finding.roles.contains(&Role::PackageScript) {
            let mut words = command.arguments().iter().chain(parent.map_or(&[][..], Command::arguments));
            // To pnpm, `-w` is the package at the top.
            let is_top = |word: &Word| word.text == "-w" && invocation.program == "pnpm";
            if words.any(|word| TABLES.tasks.other_package_options.matches(&word.text) && !is_top(word)) {
                return Judgement::Routine;
            }
            return judge.package_scripts(invocation.program, &Request::read(command, cwd));
        }
        if finding.roles.contains(&Role::Shell)
            && invocation.arguments.operands.is_empty()
            && let Some(input) = command.redirects.iter().find(|redirect| redirect.access == Access::Read)
        {
            return judge.script_file(invocation, cwd, &normalize(&cwd.join(text_of(&input.target))));
        }
        let Some(name) = command.words.first().map(text_of) else { return Judgement::Routine };
        let is_run_by = |names: &shell::Names| parent.is_some_and(|it| names.matches(shell::unversioned(it.program())));
        let is_file = name.contains('/') || (name.contains('.') && is_run_by(&TABLES.tasks.interpreters));
        if !is_file || name.split('/').any(|part| TABLES.tasks.foreign_names.matches(part)) {
            return Judgement::Routine;
        }
        judge.script_file(invocation, cwd, &normalize(&cwd.join(name)))
    }

    fn read(self, path: &Path) -> Option<String> {
        if self.budget.afford_file() { (self.facts.read)(path) } else { None }
    }

    fn make_targets(self, request: &Request<'_>) -> Judgement {
        let directory = normalize(&request.directory);
        let names = request.file.as_ref().map_or(&["GNUmakefile", "makefile", "Makefile"][..], std::slice::from_ref);
        if !self.budget.afford_file() || !self.budget.is_new_task(directory.join(names[0]), request.operands.join(" "))
        {
            return Judgement::Routine;
        }
        let mut paths = names.iter().map(|name| normalize(&directory.join(name)));
        let Some((text, path)) = paths.find_map(|path| Some(((self.facts.read)(&path)?, path))) else {
            return Judgement::Routine;
        };
        let overrides: Vec<_> = request.operands.iter().filter_map(|text| text.split_once('=')).collect();
        let goals: Vec<_> = request.operands.iter().copied().filter(|text| !text.contains('=')).collect();
        let judge = goals.iter().fold(self, |judge, goal| judge.within(goal));
        let recipes = Makefile::parse(&text, &overrides).recipes(&goals);
        let judgements = recipes.iter().map(|(target, line)| judge.within(target).task_text(line, &[], &directory));
        self.found_in(&path, Judgement::gravest(judgements))
    }

    fn package_scripts(self, program: &str, request: &Request<'_>) -> Judgement {
        let names = script_names(program, &request.operands);
        if names.is_empty() {
            return Judgement::Routine;
        }
        let start = normalize(&request.directory);
        let mut directories = start.ancestors().take(MOST_PARENTS);
        let Some((text, directory)) = directories.find_map(|it| Some((self.read(&it.join("package.json"))?, it)))
        else {
            return Judgement::Routine;
        };
        let path = directory.join("package.json");
        let package: Value = serde_json::from_str(&text).unwrap_or_default();
        let mut gravest = Judgement::Routine;
        for name in names {
            for stage in ["pre", "", "post"] {
                let staged = format!("{stage}{name}");
                let Some(script) = package["scripts"][&staged].as_str() else { continue };
                let mut line = script.to_owned();
                for word in if stage.is_empty() { request.passed_on } else { &[] } {
                    line.push_str(&format!(" '{}'", text_of(word).replace('\'', "'\\''")));
                }
                if self.budget.is_new_task(path.clone(), line.clone()) {
                    gravest = gravest.and(self.within(name).task_text(&line, &[], directory));
                }
            }
        }
        self.found_in(&path, gravest)
    }

    fn script_file(self, invocation: &Invocation<'_>, cwd: &Path, path: &Path) -> Judgement {
        let command = invocation.command;
        if !self.budget.is_new_task(path.to_owned(), command.text()) {
            return Judgement::Routine;
        }
        let Some(text) = self.read(path) else { return Judgement::Routine };
        // A script that does not know the option would run as if it had not been given.
        if (invocation.asks_for_help() && text.contains("--help"))
            || (invocation.is_dry_run() && text.contains("dry-run"))
        {
            return Judgement::Routine;
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let judge = command.arguments().iter().take(1).fold(self.within(&name), |judge, it| judge.within(&it.text));
        let is_shell = match text.lines().next().and_then(|line| line.strip_prefix("#!")) {
            Some(line) => line.split([' ', '/']).any(|word| word.ends_with("sh")),
            None => path.extension().is_none_or(|extension| extension == "sh" || extension == "bash"),
        };
        let judgement = if is_shell {
            judge.task_text(&text, &command.words, cwd)
        } else if self.budget.afford_text(&text) {
            judge.program_file(&name, &text, cwd)
        } else {
            Judgement::Routine
        };
        self.found_in(path, judgement)
    }

    /// The judge for the code of the task called `name`.
    fn within(self, name: &str) -> Self {
        let is_test = self.source == Source::TestTask || terms(name).any(|term| TABLES.tasks.testing.matches(&term));
        Self { source: if is_test { Source::TestTask } else { Source::Task }, ..self }
    }

    /// Judges shell text from a file, which is run as `words`.
    pub(super) fn task_text(self, text: &str, words: &[Word], cwd: &Path) -> Judgement {
        if !self.budget.afford_text(text) {
            return Judgement::Routine;
        }
        let script = shell::analyze_file(text, words, cwd, &self.policy.anchors.home);
        if self.budget.afford(&script) { self.script(&script, &[]) } else { Judgement::Routine }
    }

    /// Says where a risk is.
    fn found_in(self, path: &Path, judgement: Judgement) -> Judgement {
        let name = quoted(path.strip_prefix(&self.policy.anchors.workspace).unwrap_or(path).display());
        match judgement {
            Judgement::Routine => Judgement::Routine,
            Judgement::Uncertain(reason) => Judgement::Uncertain(format!("In {name}: {reason}")),
            Judgement::Risky(reason) => Judgement::Risky(format!("In {name}: {reason}")),
        }
    }
}

/// The scripts that a package manager runs for these operands.
fn script_names<'a>(program: &str, operands: &[&'a str]) -> Vec<&'a str> {
    match (program, operands) {
        ("npm-run-all" | "run-s" | "run-p", names) => names.to_vec(),
        ("concurrently", commands) => commands.iter().filter_map(|it| Some(it.split_once(':')?.1)).collect(),
        (_, ["run" | "run-script", name, ..]) => vec![name],
        ("bun", ["test" | "build", ..]) => Vec::new(),
        (_, ["t" | "test", ..]) => vec!["test"],
        ("yarn", []) | (_, ["install" | "i" | "ci"]) => vec!["install", "prepare"],
        ("npm", [name @ ("start" | "stop" | "restart" | "version"), ..]) => vec![name],
        ("npm", _) | (_, []) => Vec::new(),
        (_, [name, ..]) => vec![name],
    }
}
