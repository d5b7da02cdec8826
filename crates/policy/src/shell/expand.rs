//! Turns the pieces of a word into what a program would receive, as far as that can be known or guessed.

use std::ops::Range;
use std::rc::Rc;

use super::quoting::{holds_substitution, is_name_character};
use super::tokens::{Block, Expansion, Piece, RawWord};
use super::variables::MAX_GUESSES;
use super::walk::Walker;
use super::{Assignment, Gap, Word, WordKind};

/// No path is longer.
pub const MAX_GUESS_BYTES: usize = 4096;
/// Braces after this many in one word are past the limit.
const MAX_BRACES: usize = 64;

/// A piece whose substitutions have been walked.
struct Fragment {
    word: Word,
    is_bare: bool,
}

impl Fragment {
    fn is(&self, text: &str) -> bool {
        self.is_bare && self.word.text == text
    }
}

impl Word {
    pub(super) fn literal(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    pub(super) fn guessed(guesses: Vec<String>) -> Self {
        Self { kind: WordKind::Dynamic, guesses, ..Self::default() }
    }

    /// A value that may be any of `words`.
    pub(super) fn any_of(words: &[Self]) -> Self {
        let mut any = Self::guessed(Vec::new());
        for word in words {
            any.inherit(word);
        }
        let values = words.iter().flat_map(Self::values);
        if words.iter().all(|word| !word.values().is_empty()) && values.clone().count() <= MAX_GUESSES {
            any.guesses = values.cloned().collect();
        }
        any
    }

    /// The word from byte `offset` on, such as the value in `--file=value`.
    pub fn tail(&self, offset: usize) -> Self {
        let cut = |text: &String| text.get(offset..).unwrap_or_default().to_owned();
        Self { text: cut(&self.text), guesses: self.guesses.iter().map(cut).collect(), ..self.clone() }
    }

    /// Notes that this word holds whatever `other` does.
    pub(super) fn inherit(&mut self, other: &Self) {
        self.sources = span(&self.sources, &other.sources);
        self.variables.extend_from_slice(&other.variables);
        self.is_partly_known |= other.is_partly_known;
    }

    pub(super) fn size(&self) -> usize {
        let strings = self.guesses.iter().chain(&self.variables).chain([&self.text]);
        strings.map(|text| text.len() + size_of::<String>()).sum()
    }
}

fn span(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b.clone(),
        (_, true) => a.clone(),
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

/// Splits `NAME=`, `NAME+=` or `NAME[…]=` off `text`, giving the name and the offset of the value.
pub fn split_assignment(text: &str) -> Option<(&str, usize)> {
    let (name, rest) = text.split_at(text.find(|c| !is_name_character(c))?);
    let rest = if rest.starts_with('[') { &rest[rest.find("]=").or_else(|| rest.find("]+="))? + 1..] } else { rest };
    let value = rest.strip_prefix('=').or_else(|| rest.strip_prefix("+="))?;
    if name.starts_with(|c: char| !c.is_ascii_digit()) { Some((name, text.len() - value.len())) } else { None }
}

impl Walker<'_> {
    /// Expands `word`, which braces may turn into several.
    pub fn expand(&mut self, word: &RawWord) -> Vec<Word> {
        if !word.iter().any(|piece| matches!(piece, Piece::Bare(text) if text == "{")) {
            return vec![self.expand_one(word)];
        }
        let fragments = self.fragments(word);
        if fragments.iter().filter(|fragment| fragment.is("{")).count() > MAX_BRACES {
            self.note(Gap::TooMany);
            return vec![self.join(&fragments.iter().collect::<Vec<_>>())];
        }
        let mut words = Vec::new();
        let mut unfinished = vec![fragments.iter().collect::<Vec<_>>()];
        while let Some(next) = unfinished.pop()
            && self.afford(next.len() * MAX_BRACES)
        {
            match brace_group(&next) {
                // Each alternative is a copy of the word.
                Some(marks) if !self.afford(marks.len() * next.len()) => {}
                Some(marks) => unfinished.extend(marks.windows(2).rev().map(|pair| {
                    [&next[..marks[0]], &next[pair[0] + 1..pair[1]], &next[marks[marks.len() - 1] + 1..]].concat()
                })),
                None if next.is_empty() => {}
                None => words.push(self.join(&next)),
            }
        }
        words
    }

    pub fn expand_one(&mut self, word: &RawWord) -> Word {
        // Most words are one piece in which nothing expands.
        if let [piece @ (Piece::Bare(text) | Piece::Quoted(text))] = &word[..]
            && (matches!(piece, Piece::Quoted(_))
                || !text.bytes().any(|byte| matches!(byte, b'*' | b'?' | b'[' | b'~')))
        {
            let word = Word::literal(text);
            self.afford(word.size());
            return word;
        }
        let fragments = self.fragments(word);
        self.join(&fragments.iter().collect::<Vec<_>>())
    }

    pub fn assignment(&mut self, word: &RawWord) -> Option<Assignment> {
        let Some(Piece::Bare(first)) = word.first() else { return None };
        let whole: String = if first.contains('[') { word.iter().map(Piece::text).collect() } else { first.clone() };
        if whole.trim_start_matches(is_name_character).starts_with('[')
            && !whole.starts_with('[')
            && !closes_brackets(word)
        {
            // bash reads on to the `]`, through spaces, comments and here-documents.
            self.note(Gap::Syntax("a subscript holds a space or is not closed"));
        }
        let (name, offset) = split_assignment(&whole).filter(|(name, _)| name.len() < first.len())?;
        let expanded = self.expand_one(word);
        self.check_subscript(&expanded);
        let value = self.assigned_value(name, &whole[name.len()..offset], expanded.tail(offset));
        Some(Assignment { name: name.to_owned(), value })
    }

    /// What the variable `name` holds once `value` is assigned with `operator`, which may be `+=` or have a subscript.
    pub fn assigned_value(&mut self, name: &str, operator: &str, mut value: Word) -> Word {
        if operator == "=" || self.variables.get(name).is_none() {
            return value;
        }
        let before = self.variable(name);
        if operator == "+=" && !value.text.starts_with('(') {
            let text = value.text.clone();
            let parts = [before, value].map(|word| Fragment { word, is_bare: false });
            return Word { text, ..self.join(&[&parts[0], &parts[1]]) };
        }
        // An array stands for any of its elements.
        value.widen(&before);
        value
    }

    /// bash runs the substitution in text such as `a[$(x)]` if it ever takes it for a variable's name or for arithmetic.
    pub fn check_subscript(&mut self, word: &Word) {
        let hides_command = |text: &String| text.split_once('[').is_some_and(|(_, s)| holds_substitution(s));
        if word.values().iter().any(hides_command) {
            self.note(Gap::evaluated(&word.text));
        }
    }

    fn fragments(&mut self, word: &[Piece]) -> Vec<Fragment> {
        let fragment = |piece: &Piece| {
            let word = match piece {
                Piece::Bare(text) | Piece::Quoted(text) => Word::literal(text),
                Piece::Expansion(text, expansion) => Word { text: text.clone(), ..self.expansion(expansion) },
            };
            Fragment { word, is_bare: matches!(piece, Piece::Bare(_)) }
        };
        word.iter().map(fragment).collect()
    }

    fn expansion(&mut self, expansion: &Expansion) -> Word {
        match expansion {
            Expansion::Variable(name) => self.variable(name),
            Expansion::Parameter(name, operand) => self.parameter(name, operand),
            Expansion::Command(block) => {
                let sources = self.substitution(block);
                Word { sources: sources.clone(), ..Word::guessed(self.likely_output(sources)) }
            }
            Expansion::Process(block) => {
                Word { kind: WordKind::Pipe, sources: self.substitution(block), ..Word::default() }
            }
            Expansion::Arithmetic(inside) => {
                self.fragments(inside);
                Word::guessed(vec!["1".to_owned()])
            }
            Expansion::List(inside) => {
                Word::any_of(&self.fragments(inside).into_iter().map(|fragment| fragment.word).collect::<Vec<_>>())
            }
        }
    }

    fn substitution(&mut self, block: &Rc<Block>) -> Range<usize> {
        let first = self.next_index();
        self.nested(|walker| walker.subshell(|walker| walker.block(block)));
        first..self.next_index()
    }

    fn variable(&mut self, name: &str) -> Word {
        if self.afford(self.variables.get(name).map_or(0, Word::size))
            && let Some(value) = self.variables.get(name)
        {
            let mut word = Word::guessed(value.values().to_vec());
            word.inherit(value);
            return word;
        }
        let guess = match name {
            "HOME" => self.home.to_str(),
            "PWD" => self.place.likely().and_then(|cwd| cwd.to_str()),
            "TMPDIR" => Some("/tmp"),
            "IFS" => Some(" "),
            "$" | "!" | "?" | "#" | "RANDOM" => Some("1"),
            _ => return Word { variables: vec![name.to_owned()], ..Word::guessed(Vec::new()) },
        };
        Word::guessed(guess.into_iter().map(str::to_owned).collect())
    }

    fn parameter(&mut self, name: &str, operand: &RawWord) -> Word {
        let mut word = self.variable(name);
        let operand = self.expand_one(operand);
        let operator = operand.text.strip_prefix(':').unwrap_or(&operand.text);
        let alternative = || operand.tail(operand.text.len() - operator.len() + 1);
        if operator.starts_with('+') {
            // It shows whether the variable is set, not its value.
            word = Word::guessed(Vec::new());
            word.widen(&alternative());
        } else if operator.starts_with(['-', '=']) {
            if word.guesses.is_empty() {
                word.guesses = alternative().values().to_vec();
            } else {
                word.widen(&alternative());
            }
            if operator.starts_with('=') {
                self.variables.set(name, word.clone());
            }
        }
        // Trimming and replacing leave the value as the guess: they seldom move a name to another directory.
        word.inherit(&operand);
        word
    }

    fn join(&mut self, fragments: &[&Fragment]) -> Word {
        let mut word = Word::default();
        let mut bracket = false;
        for (index, Fragment { word: part, is_bare }) in fragments.iter().copied().enumerate() {
            word.text.push_str(&part.text);
            word.inherit(part);
            word.kind = word.kind.max(part.kind);
            bracket |= *is_bare && part.text.contains('[');
            if *is_bare && (part.text.contains(['*', '?']) || (bracket && part.text.contains(']'))) {
                word.kind = word.kind.max(WordKind::Glob);
            }
            if sequence_start(fragments, index).is_some() {
                word.kind = WordKind::Dynamic;
            }
        }
        if word.kind == WordKind::Pipe && fragments.len() > 1 {
            word.kind = WordKind::Dynamic;
        }
        let tilde = fragments.first().filter(|first| first.is_bare).and_then(|first| tilde_offset(&first.word.text));
        if tilde.is_some() || word.kind == WordKind::Dynamic {
            word.guesses = guesses(fragments);
        }
        if let Some(offset) = tilde {
            self.expand_tilde(&mut word, offset);
        }
        word.variables.sort_unstable();
        word.variables.dedup();
        self.afford(word.size());
        word
    }

    fn expand_tilde(&self, word: &mut Word, offset: usize) {
        let user = word.text[offset + 1..].split('/').next().unwrap_or_default();
        let (directory, kind) = match user {
            "" => (self.home.to_string_lossy().into_owned(), WordKind::Home),
            "root" => ("/root".to_owned(), WordKind::Dynamic),
            _ => (format!("/home/{user}"), WordKind::Dynamic),
        };
        let prefix = offset..offset + 1 + user.len();
        word.guesses.retain(|guess| guess.get(prefix.clone()) == word.text.get(prefix.clone()));
        for guess in &mut word.guesses {
            guess.replace_range(prefix.clone(), &directory);
        }
        word.kind = if word.guesses.is_empty() { WordKind::Dynamic } else { word.kind.max(kind) };
    }
}

fn closes_brackets(word: &RawWord) -> bool {
    let bare = || word.iter().filter(|piece| matches!(piece, Piece::Bare(_))).flat_map(|piece| piece.text().chars());
    bare().filter(|&c| c == '[').count() <= bare().filter(|&c| c == ']').count()
}

/// Where `text` has a tilde that the shell expands: at its start, or after `NAME=`.
fn tilde_offset(text: &str) -> Option<usize> {
    let offset = split_assignment(text).map_or(0, |(_, offset)| offset);
    text[offset..].starts_with('~').then_some(offset)
}

/// The first value of the `{1..9}` whose inside is at `index`.
fn sequence_start<'a>(fragments: &[&'a Fragment], index: usize) -> Option<&'a str> {
    let [open, inside, close] = fragments.get(index.checked_sub(1)?..index + 2)? else { return None };
    if !(open.is("{") && inside.is_bare && close.is("}")) {
        return None;
    }
    let (start, _) = inside.word.text.split_once("..")?;
    Some(start)
}

fn guesses(fragments: &[&Fragment]) -> Vec<String> {
    let mut guesses = vec![String::new()];
    let mut index = 0;
    while let Some(fragment) = fragments.get(index) {
        let start = sequence_start(fragments, index + 1).map(|start| [start.to_owned()]);
        let values = start.as_ref().map_or(fragment.word.values(), |start| start);
        index += if start.is_some() { 3 } else { 1 };
        let longest = |texts: &[String]| texts.iter().map(String::len).max().unwrap_or(0);
        if guesses.len() * values.len() > MAX_GUESSES || longest(&guesses) + longest(values) > MAX_GUESS_BYTES {
            return Vec::new();
        }
        match values {
            [value] => {
                for guess in &mut guesses {
                    guess.push_str(value);
                }
            }
            _ => guesses = guesses.iter().flat_map(|head| values.iter().map(move |v| format!("{head}{v}"))).collect(),
        }
    }
    guesses
}

/// The positions of the `{`, the commas and the `}` of the first group that has alternatives.
fn brace_group(fragments: &[&Fragment]) -> Option<Vec<usize>> {
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut first: Option<Vec<usize>> = None;
    for (index, fragment) in fragments.iter().enumerate() {
        if fragment.is("{") {
            open.push(vec![index]);
        } else if fragment.is(",") {
            if let Some(marks) = open.last_mut() {
                marks.push(index);
            }
        } else if fragment.is("}")
            && let Some(mut marks) = open.pop()
            && marks.len() > 1
            && first.as_ref().is_none_or(|first| marks[0] < first[0])
        {
            marks.push(index);
            first = Some(marks);
        }
    }
    first
}
