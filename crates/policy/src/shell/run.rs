//! Records a simple command, and follows what it does to the shell and what it runs in turn.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::expand::{MAX_GUESS_BYTES, split_assignment};
use super::options::{Arguments, Flag, Value};
use super::programs::{Operands, Output, Program, Runs};
use super::walk::{Place, Walker};
use super::{Assignment, Command, Gap, Word, WordKind, Wrapper, find};
use crate::paths::normalize;

/// A program in one of these is the program that its bare name stands for.
const SYSTEM_BINARIES: &[&str] = &["/bin", "/usr/bin", "/usr/local/bin", "/sbin", "/usr/sbin"];

/// The assignments before one of these may outlast it, depending on the shell and its mode.
#[rustfmt::skip]
const KEEP_ASSIGNMENTS: &[&str] = &[
    ":", ".", "source", "eval", "exec", "export", "readonly", "declare", "typeset", "local", "set", "unset", "shift",
    "trap", "times", "break", "continue", "return",
];

impl Walker<'_> {
    pub fn run(&mut self, mut command: Command) {
        if !self.afford(command.words.iter().chain(&command.input).map(Word::size).sum()) {
            return;
        }
        command.cwd.clone_from(&self.place.cwd);
        command.fallback_cwd.clone_from(&self.place.fallback);
        command.upstream = self.upstream.clone();
        command.parent = self.parent;
        command.likelihood = self.likelihood;
        let start = self.variables.mark();
        for Assignment { name, value } in &command.assignments {
            self.variables.set(name, value.clone());
        }
        let end = self.variables.mark();
        // The command takes its place in the list before its children do, and is filled in after them.
        let index = self.next_index();
        self.script.commands.push(Command::default());
        let parent = self.parent.replace(index);
        command.wrapper = self.follow(&command);
        self.follow_call(&command);
        self.follow_candidates(&command);
        self.parent = parent;
        match command.words.first() {
            _ if command.assignments.is_empty() => {}
            None => {}
            // A name that expands to nothing leaves bare assignments.
            Some(name) if name.kind > WordKind::Glob || KEEP_ASSIGNMENTS.contains(&&*name.text) => {
                self.keep_earlier_values(start);
            }
            Some(_) => self.variables.undo_between(start, end),
        }
        self.script.commands[index] = command;
    }

    fn follow(&mut self, command: &Command) -> Wrapper {
        let Some(name) = command.words.first() else { return Wrapper::None };
        if name.kind > WordKind::Home {
            self.note(Gap::computed(&name.text));
            for guess in name.guesses.iter().filter(|guess| **guess != name.text) {
                self.run_as(command, guess.split_whitespace());
            }
        }
        if let Some((directory, file)) = name.text.rsplit_once('/')
            && (name.kind <= WordKind::Home
                || (name.guesses.is_empty() && !file.contains(['$', '`', ')', '}', '*', '?', '['])))
        {
            self.run_as(command, [file]);
            return if SYSTEM_BINARIES.contains(&directory) { Wrapper::Transparent } else { Wrapper::Opaque };
        }
        if name.kind > WordKind::Home {
            return Wrapper::Opaque;
        }
        let Some((program, words)) = Program::find(&command.words) else { return Wrapper::None };
        match (program.runs, program.operands) {
            (Some(Runs::Find), _) => return self.follow_find(command, words),
            (Some(runs), _) => return self.follow_wrapper(command, program, runs, words),
            (None, Operands::Directory) => self.change_directory(command.program(), &program.scan(words)),
            (None, Operands::Variables | Operands::InputVariables) => self.declare(command, program, words),
            (None, _) if program.options_first => {
                for word in words.iter().take(2) {
                    self.check_subscript(word);
                }
            }
            (None, _) => {}
        }
        Wrapper::None
    }

    /// Runs `command` again with `name` for its first word.
    fn run_as<'b>(&mut self, command: &Command, name: impl IntoIterator<Item = &'b str>) {
        let words = name.into_iter().map(Word::literal).chain(command.arguments().iter().cloned());
        self.child(command, Vec::new(), words.collect());
    }

    pub fn child(&mut self, parent: &Command, assignments: Vec<Assignment>, words: Vec<Word>) {
        if !words.is_empty() {
            let child = Command { assignments, words, input: parent.input.clone(), ..Command::default() };
            self.nested(|walker| walker.run(child));
        }
    }

    /// Follows shell text that is given as an argument or as input.
    pub fn code(&mut self, code: &Word) {
        if code.kind > WordKind::Glob {
            self.note(Gap::computed(&code.text));
        }
        let texts = if code.guesses.is_empty() { std::slice::from_ref(&code.text) } else { &code.guesses };
        for text in texts {
            self.nested(|walker| walker.text(text));
        }
    }

    fn follow_wrapper(&mut self, command: &Command, program: &Program, runs: Runs, words: &[Word]) -> Wrapper {
        let arguments = program.scan(words);
        if arguments.has(&program.inert) || (runs == Runs::Subcommand && arguments.options.is_empty()) {
            return Wrapper::None;
        }
        let own = &words[..words.len() - program.subjects(&arguments).len()];
        let is_unclear = own.iter().any(|word| word.kind > WordKind::Home);
        let place = self.place.clone();
        let first = self.next_index();
        let mark = self.variables.mark();
        for directory in arguments.values(&program.chdir) {
            self.place = self.destination(directory);
            // Unlike a script, the wrapper stops if it cannot move.
            if self.place.cwd.is_some() {
                self.place.fallback = None;
            }
        }
        for code in arguments.values(&program.code) {
            let rest = program.subjects(&arguments).iter().map(|word| &*word.text);
            let code = code.word.tail(code.offset);
            self.code(&Word { text: [&*code.text].into_iter().chain(rest).collect::<Vec<_>>().join(" "), ..code });
        }
        if !arguments.has(&program.code) {
            self.follow_operands(command, program, runs, &arguments);
        }
        if !matches!(runs, Runs::Builtin | Runs::Eval) {
            self.place = place;
            if matches!(command.program(), "source" | "." | "trap") {
                self.keep_earlier_values(mark);
            } else {
                self.variables.undo(mark);
            }
        }
        match program.wrapper {
            _ if self.next_index() == first => Wrapper::None,
            Wrapper::Transparent if is_unclear || program.has_unsafe_option(&arguments) => Wrapper::Opaque,
            Wrapper::None => Wrapper::Opaque,
            wrapper => wrapper,
        }
    }

    fn follow_operands(&mut self, command: &Command, program: &Program, runs: Runs, arguments: &Arguments<'_>) {
        let mut words: Vec<_> = program.subjects(arguments).iter().copied().cloned().collect();
        match runs {
            Runs::Command | Runs::Builtin => {
                let is_prefix =
                    |word: &&Word| matches!(&*word.text, "-" | "--") || split_assignment(&word.text).is_some();
                // To most wrappers `CI=bin/x` is no assignment, but the path of a program.
                let path = words.iter().find(|word| !matches!(&*word.text, "-" | "--"));
                if command.program() != "env" && path.is_some_and(|word| is_prefix(&word) && word.text.contains('/')) {
                    self.child(command, Vec::new(), path.into_iter().cloned().collect());
                }
                let prefix: Vec<_> = words.drain(..words.iter().take_while(is_prefix).count()).collect();
                self.child(command, prefix.iter().filter_map(as_assignment).collect(), words);
            }
            Runs::Xargs => self.follow_xargs(command, arguments, words),
            Runs::Shell if arguments.options.iter().any(|(flag, _)| *flag == Flag::Short('c')) => {
                self.set_arguments(words.get(1..).unwrap_or_default());
                if let Some(code) = words.first() {
                    self.code(code);
                }
            }
            Runs::Shell if reads_standard_input(arguments) => self.follow_input(command),
            Runs::Shell if words.first().is_some_and(|script| script.kind == WordKind::Pipe) => {
                self.note(Gap::computed(&words[0].text));
            }
            Runs::Script | Runs::Shell => {
                if words.first().is_some_and(|script| script.kind <= WordKind::Home && script.text != "-") {
                    self.child(command, Vec::new(), words);
                }
            }
            Runs::Text | Runs::Eval => match &words[..] {
                [only] => self.code(only),
                _ => {
                    let text = words.iter().map(|word| &*word.text).collect::<Vec<_>>().join(" ");
                    let kind = words.iter().map(|word| word.kind).max().unwrap_or_default();
                    self.code(&Word { text, kind, ..Word::default() });
                }
            },
            Runs::Handler => {
                if let Some(code) = words.first()
                    && code.text != "-"
                {
                    self.code(code);
                }
            }
            Runs::Subcommand if !words.is_empty() => {
                words.insert(0, Word::literal(command.program()));
                self.child(command, Vec::new(), words);
            }
            Runs::Subcommand | Runs::Find => {}
        }
    }

    /// Sets `$0`, `$1` and so on, and `$@`.
    pub fn set_arguments(&mut self, words: &[Word]) {
        for (position, word) in words.iter().take(10).enumerate() {
            self.variables.set(&position.to_string(), word.clone());
        }
        self.variables.set("@", Word::any_of(words.get(1..).unwrap_or_default()));
    }

    /// Follows a shell that reads its commands from standard input.
    fn follow_input(&mut self, command: &Command) {
        match &command.input {
            Some(input) if input.kind != WordKind::Pipe => self.code(input),
            _ => {
                self.note(Gap::computed(&command.text()));
                let piped = self.likely_input(command).guesses.join(" ");
                let upstream = std::mem::take(&mut self.upstream);
                self.code(&Word::literal(&piped));
                self.upstream = upstream;
            }
        }
    }

    fn follow_xargs(&mut self, command: &Command, arguments: &Arguments<'_>, mut words: Vec<Word>) {
        let input = self.likely_input(command);
        let replace =
            arguments.options.iter().find(|(flag, _)| matches!(flag, Flag::Short('I' | 'i') | Flag::Long("--replace")));
        let placeholder = replace.map(|(_, value)| value.map_or("{}", Value::text));
        match placeholder {
            Some(placeholder) => self.fill_in(&mut words, placeholder, &input),
            None if words.is_empty() => {}
            None => words.push(Word { kind: WordKind::Supplied, ..input }),
        }
        // xargs has used up the input.
        let upstream = std::mem::take(&mut self.upstream);
        self.child(&Command::default(), Vec::new(), words);
        self.upstream = upstream;
    }

    fn follow_find(&mut self, command: &Command, words: &[Word]) -> Wrapper {
        let found = Word::guessed(find::likely_matches(words));
        let commands = find::commands(words);
        for &(words, moves) in &commands {
            let mut words = words.to_vec();
            self.fill_in(&mut words, "{}", &found);
            self.subshell(|walker| {
                if moves {
                    walker.place.make_uncertain();
                }
                walker.child(command, Vec::new(), words);
            });
        }
        let deletes = words.iter().any(|word| word.text == "-delete");
        if deletes {
            // It is `rm` by another name, and is denied with it.
            self.child(command, Vec::new(), vec![Word::literal("rm"), Word { kind: WordKind::Supplied, ..found }]);
        }
        if deletes || !commands.is_empty() { Wrapper::ExactOnly } else { Wrapper::None }
    }

    /// Makes each word that holds `placeholder` stand for that word with `value` in its place.
    fn fill_in(&mut self, words: &mut [Word], placeholder: &str, value: &Word) {
        for word in words.iter_mut().filter(|word| word.text.contains(placeholder)) {
            let copies = word.text.matches(placeholder).count() * word.values().len().max(1);
            if !self.afford(copies * value.size() + value.guesses.len() * word.size()) {
                return;
            }
            let filled = |text: &String| value.guesses.iter().map(|v| text.replace(placeholder, v)).collect::<Vec<_>>();
            word.guesses = word.values().iter().flat_map(filled).collect();
            word.kind = WordKind::Dynamic;
            word.inherit(value);
        }
    }

    fn declare(&mut self, command: &Command, program: &Program, words: &[Word]) {
        for word in program.scan(words).operands {
            self.check_subscript(word);
            if let Some((name, offset)) = split_assignment(&word.text) {
                let value = self.assigned_value(name, &word.text[name.len()..offset], word.tail(offset));
                self.variables.set(name, value);
            } else if program.operands == Operands::InputVariables {
                let input = self.likely_input(command);
                self.afford(input.size());
                self.variables.set(&word.text, input);
            }
        }
    }

    fn change_directory(&mut self, builtin: &str, arguments: &Arguments<'_>) {
        let home = Word::literal(&self.home.to_string_lossy());
        let target = arguments.operands.first().copied().unwrap_or(&home);
        let here = self.place.likely().unwrap_or(self.start).to_owned();
        if builtin == "popd" || target.text == "-" {
            self.place = Place { cwd: None, fallback: self.earlier.pop().or(Some(here.clone())) };
            self.earlier.insert(0, here);
        } else {
            self.place = self.destination(Value::whole(target));
            self.earlier.push(here);
        }
    }

    /// Where the shell stands after trying to move to `target`.
    fn destination(&self, target: Value<'_>) -> Place {
        let from = |directory: Option<&Path>| -> Option<PathBuf> {
            let name = Path::new(target.values().next()?);
            let path = if name.is_absolute() { normalize(name) } else { normalize(&directory?.join(name)) };
            Some(path).filter(|path| path.as_os_str().len() <= MAX_GUESS_BYTES)
        };
        let here = self.place.likely();
        if target.word.kind <= WordKind::Home
            && let Some(cwd) = from(self.place.cwd.as_deref())
        {
            return Place { cwd: Some(cwd), fallback: here.map(Path::to_owned) };
        }
        Place { cwd: None, fallback: from(here).or(here.map(Path::to_owned)) }
    }

    /// What `command` probably finds on its standard input.
    fn likely_input(&self, command: &Command) -> Word {
        match &command.input {
            Some(input) if input.kind != WordKind::Pipe => Word::any_of(std::slice::from_ref(input)),
            input => {
                let sources = input.as_ref().map_or(&command.upstream, |pipe| &pipe.sources).clone();
                Word { sources: sources.clone(), ..Word::guessed(self.likely_output(sources)) }
            }
        }
    }

    /// What the first of `commands` that we know probably prints, provided that those after it only select from it.
    pub fn likely_output(&self, commands: Range<usize>) -> Vec<String> {
        let commands = self.script.commands.get(commands).unwrap_or_default();
        let mut output = None;
        for command in commands.iter().filter(|command| !command.words.is_empty()) {
            let known = Program::find(&command.words);
            match known {
                _ if command.wrapper == Wrapper::Transparent => {}
                Some((program, _)) if output.is_some() && program.selects => {}
                Some((program, words)) => output = self.printed(command, program, words),
                None => output = None,
            }
        }
        output.unwrap_or_default()
    }

    fn printed(&self, command: &Command, program: &Program, words: &[Word]) -> Option<Vec<String>> {
        if program.runs == Some(Runs::Find) {
            return Some(find::likely_matches(words));
        }
        let output = program.prints?;
        let operands: Vec<_> = program.subjects(&program.scan(words)).iter().copied().cloned().collect();
        let values = Word::any_of(&operands).guesses;
        let under = |name: &str| match program.operands {
            Operands::Read | Operands::Listed if !operands.is_empty() => {
                values.iter().map(|v| if v.contains('*') { v.clone() } else { format!("{v}/{name}") }).collect()
            }
            _ => vec![name.to_owned()],
        };
        Some(match output {
            Output::Operands => values,
            Output::SomeFiles => under(find::SOME_FILE),
            Output::AllFiles => under("*"),
            Output::Directory => vec![command.likely_cwd()?.to_str()?.to_owned()],
            Output::TemporaryFile => vec![format!("/tmp/{}", find::SOME_FILE)],
            Output::Token => vec![find::SOME_FILE.to_owned()],
        })
    }
}

fn as_assignment(word: &Word) -> Option<Assignment> {
    split_assignment(&word.text).map(|(name, offset)| Assignment { name: name.to_owned(), value: word.tail(offset) })
}

fn reads_standard_input(arguments: &Arguments<'_>) -> bool {
    arguments.options.iter().any(|(flag, _)| *flag == Flag::Short('s'))
        || arguments.operands.first().is_none_or(|script| matches!(&*script.text, "-" | "/dev/stdin" | "/dev/fd/0"))
}
