//! Applies the tables to one command: what it changes, and which files it names.

use std::path::Path;

use super::expand::split_assignment;
use super::options::{Arguments, Value};
use super::programs::{Language, Operands, Program, Runs, TABLE};
use super::{Access, Assignment, Command, Effect, FileUse, Word, WordKind, Wrapper, filters, find};

impl Assignment {
    /// Whether the variable cannot change which code a program runs, so that an allow rule may look past it.
    pub fn is_harmless(&self) -> bool {
        is_harmless(&self.name)
    }
}

fn is_harmless(name: &str) -> bool {
    let is_lower_case = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
    if is_lower_case {
        !TABLE.harmful_lower_case_variables.matches(name)
    } else {
        TABLE.harmless_variables.matches(name)
    }
}

impl Word {
    /// Whether it might turn into an option that the text does not show.
    fn may_hide_option(&self) -> bool {
        match self.kind {
            WordKind::Literal | WordKind::Home | WordKind::Pipe => false,
            WordKind::Glob => self.text.starts_with(['*', '?', '[', '-']),
            WordKind::Dynamic | WordKind::Supplied => true,
        }
    }
}

impl Command {
    /// What the command does by itself, given its options.
    pub fn effect(&self) -> Effect {
        if self.words.is_empty() || self.wrapper == Wrapper::Transparent {
            return Effect::ReadOnly;
        }
        let Some((program, words)) = Program::find(&self.words) else { return Effect::Other };
        let lists = [&program.unsafe_options, &program.safe_options, &program.writes, &program.in_place];
        let options_matter = lists.iter().any(|list| !list.is_empty()) || program.most_operands.is_some();
        let exposed = if program.options_first { &words[..words.len().min(1)] } else { words };
        if options_matter && exposed.iter().any(Word::may_hide_option) {
            return Effect::Other;
        }
        if program.runs == Some(Runs::Find) {
            let acts = |word: &Word| program.unsafe_options.matches(&word.text) || program.writes.matches(&word.text);
            return if words.iter().any(acts) { Effect::Other } else { Effect::ReadOnly };
        }
        let arguments = program.scan(words);
        if program.runs.is_some() {
            return if arguments.has(&program.inert) { program.effect } else { Effect::Other };
        }
        program.effect_of(&arguments)
    }

    /// The words that name files: those of its redirections and, for a program that we know, of its arguments.
    pub fn named_files(&self) -> Vec<(Access, Value<'_>)> {
        let mut files: Vec<_> = self.redirects.iter().map(|r| (r.access, Value::whole(&r.target))).collect();
        if let Some((program, words)) = Program::find(&self.words) {
            match program.runs {
                Some(Runs::Find) => find::named_files(program, words, &mut files),
                _ => program.name_files(&program.scan(words), &mut files),
            }
        }
        files.retain(|(_, file)| file.word.kind != WordKind::Pipe && !matches!(file.text(), "-" | "/dev/null"));
        files
    }

    /// The paths of [`named_files`](Self::named_files). A word that is not certain gives one entry without a path,
    /// and one for each guess.
    pub fn files(&self) -> Vec<FileUse<'_>> {
        let mut files = Vec::new();
        for (access, file) in self.named_files() {
            let word = file.word;
            let is_certain = word.kind <= WordKind::Glob;
            let path = if is_certain { file.values().next().and_then(|name| self.locate(name)) } else { None };
            files.push(FileUse { access, word, path, guessed: false });
            let guess = |path| FileUse { access, word, path: Some(path), guessed: true };
            for name in file.values() {
                if !is_certain && let Some(path) = self.locate(name) {
                    files.push(guess(path));
                }
                if Path::new(name).is_relative()
                    && let Some(cwd) = &self.fallback_cwd
                {
                    files.push(guess(cwd.join(name)));
                }
            }
        }
        files
    }
}

impl Program {
    fn effect_of(&self, arguments: &Arguments<'_>) -> Effect {
        let too_many = self.most_operands.is_some_and(|most| arguments.operands.len() > most);
        let sets_harmful = matches!(self.operands, Operands::Variables | Operands::InputVariables)
            && (arguments.operands.is_empty() || !arguments.operands.iter().all(|word| sets_harmless(word)));
        if self.has_unsafe_option(arguments)
            || (self.effect == Effect::ReadOnly && arguments.has(&self.writes))
            || (too_many && !arguments.has(&self.inert))
            || sets_harmful
            // sed's backup suffix can name a file anywhere.
            || arguments.values(&self.in_place).any(|suffix| suffix.text().contains(['/', '*']))
            || !self.only_filters(arguments)
        {
            Effect::Other
        } else if self.effect == Effect::ReadOnly && arguments.has(&self.in_place) {
            Effect::Edit
        } else {
            self.effect
        }
    }

    fn only_filters(&self, arguments: &Arguments<'_>) -> bool {
        let Some(language) = self.language else { return true };
        let operand = if arguments.has(&self.instead) { None } else { arguments.operands.first() };
        arguments.values(&self.instead).chain(operand.map(|word| Value::whole(word))).all(|script| match language {
            _ if script.word.kind != WordKind::Literal => false,
            Language::Sed => filters::sed_only_filters(script.text()),
            Language::Awk => filters::awk_only_filters(script.text()),
        })
    }

    fn name_files<'a>(&self, arguments: &Arguments<'a>, files: &mut Vec<(Access, Value<'a>)>) {
        files.extend(arguments.values(&self.reads).map(|file| (Access::Read, file)));
        files.extend(arguments.values(&self.writes).map(|file| (Access::Write, file)));
        let subjects = self.subjects(arguments);
        let in_place = arguments.has(&self.in_place);
        // With `cp -t DIRECTORY`, the last operand is one more source.
        let target = subjects.len().checked_sub(1).filter(|&last| last > 0 && !arguments.has(&self.writes));
        for (index, word) in subjects.iter().enumerate() {
            let (accesses, offset): (&[_], _) = match self.operands {
                _ if in_place => (&[Access::Read, Access::Write], 0),
                Operands::Copied | Operands::Moved if Some(index) == target => (&[Access::Write], 0),
                Operands::Converted if index > 0 => (&[Access::Write], 0),
                Operands::Listed | Operands::Directory => (&[Access::List], 0),
                Operands::Read | Operands::Copied | Operands::Converted => (&[Access::Read], 0),
                Operands::Written => (&[Access::Write], 0),
                Operands::Deleted => (&[Access::Delete], 0),
                Operands::Moved => (&[Access::Read, Access::Delete], 0),
                Operands::Dd if word.text.starts_with("if=") => (&[Access::Read], 3),
                Operands::Dd if word.text.starts_with("of=") => (&[Access::Write], 3),
                Operands::Dd | Operands::Text | Operands::Variables | Operands::InputVariables => continue,
            };
            files.extend(accesses.iter().map(|&access| (access, Value { word, offset })));
        }
    }
}

fn sets_harmless(word: &Word) -> bool {
    is_harmless(split_assignment(&word.text).map_or(&word.text, |(name, _)| name))
}
