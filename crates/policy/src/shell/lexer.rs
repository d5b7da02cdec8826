//! Cuts shell text into operators, reserved words and whole simple commands, for brush-parser's grammar to arrange.
//!
//! brush-parser 0.4's own tokenizer cannot be given an agent's text: it panics on `99999999999>x`, has no limit on
//! depth, refuses a `)` in a here-document inside `$()`, and lets its grammar take `( (x) )` for arithmetic. So the
//! grammar sees only the tokens made here, in which an [`Item`] is one word: its index.

use std::sync::LazyLock;

use brush_parser::{SourceSpan, Token};

use super::quoting::{Piece, RawWord};
use super::{Gap, MAX_COMMANDS, MAX_DEPTH};

/// The grammar reads the last arm of a `case` twice, so its time doubles with each level.
const CASE_DEPTH: usize = MAX_DEPTH / 5;

const RESERVED: &[&str] = &[
    "!", "{", "}", "[[", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if",
    "select", "then", "until", "while",
];
const REDIRECTIONS: &[&str] = &["<<<", "<<-", "&>>", "<<", "<&", "<>", ">>", ">&", ">|", "&>", "<", ">"];

/// A list of commands: the whole text, or the inside of a substitution.
#[derive(Debug, Default)]
pub struct Block {
    pub tokens: Vec<Token>,
    pub items: Vec<Item>,
}

/// A simple command, or the words that a compound command expands.
#[derive(Debug, Default)]
pub struct Item {
    /// Expanded but not run: the header of `for` or `case`, a pattern, and the inside of `[[ ]]` or `(( ))`.
    pub operands: Vec<RawWord>,
    /// The variable of a `for` loop.
    pub variable: Option<String>,
    pub words: Vec<RawWord>,
    pub redirections: Vec<Redirection>,
}

#[derive(Debug)]
pub enum Redirection {
    File(&'static str, RawWord),
    /// An index into the bodies that [`lex`] returns.
    HereDocument(usize),
}

/// A here-document whose body starts after the next line break.
pub struct Pending {
    pub index: usize,
    pub delimiter: String,
    pub quoted: bool,
    pub strip_tabs: bool,
}

/// What the lexers of one text and of its backquotes and here-documents have in common.
#[derive(Default)]
pub struct Shared {
    pub bodies: Vec<RawWord>,
    pub gap: Option<Gap>,
    pub depth: usize,
    pub items: usize,
    /// How often `((` turned out to open two subshells and was read again.
    pub rereads: usize,
}

pub struct Lexer<'a> {
    /// The text that is still to be read.
    pub rest: &'a str,
    pub shared: &'a mut Shared,
    pub pending: Vec<Pending>,
    pub in_substitution: bool,
}

/// Reads `text`, which is already `depth` levels deep. After an error, the block holds what came before it.
pub fn lex(text: &str, depth: usize) -> (Block, Vec<RawWord>, Option<Gap>) {
    let mut shared = Shared { depth, ..Shared::default() };
    let block = Lexer::new(text, &mut shared).block();
    (block, shared.bodies, shared.gap)
}

impl Block {
    fn operator(&mut self, text: &str) {
        self.tokens.push(Token::Operator(text.to_owned(), nowhere()));
    }

    fn reserved(&mut self, text: &str) {
        self.tokens.push(Token::Word(text.to_owned(), nowhere()));
    }

    fn item(&mut self, item: Item) {
        self.reserved(&format!("#{}", self.items.len()));
        self.items.push(item);
    }

    /// The item for which the grammar saw `word`.
    pub fn lookup(&self, word: &str) -> Option<&Item> {
        self.items.get(word.strip_prefix('#')?.parse::<usize>().ok()?)
    }
}

fn nowhere() -> SourceSpan {
    static SPAN: LazyLock<SourceSpan> = LazyLock::new(SourceSpan::default);
    SPAN.clone()
}

pub fn is_delimiter(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>')
}

/// The levels that a compound command counts for.
fn weight(closer: &str) -> usize {
    if closer == "esac" { CASE_DEPTH } else { 1 }
}

impl<'a> Lexer<'a> {
    pub fn new(rest: &'a str, shared: &'a mut Shared) -> Self {
        Self { rest, shared, pending: Vec::new(), in_substitution: false }
    }

    /// Records `gap` and stops reading.
    pub fn fail(&mut self, gap: Gap) {
        gap.record(&mut self.shared.gap);
        self.rest = "";
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        self.after(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// What follows `prefix`, if the text starts with it. Prefixes are too short for `memcmp` to pay.
    fn after(&self, prefix: &str) -> Option<&'a str> {
        let is_next = prefix.bytes().zip(self.rest.bytes()).all(|(wanted, found)| wanted == found);
        is_next.then(|| self.rest.get(prefix.len()..)).flatten()
    }

    fn eat_any(&mut self, prefixes: &[&'static str]) -> Option<&'static str> {
        prefixes.iter().copied().find(|prefix| self.eat(prefix))
    }

    /// Takes the text before the first character for which `stop` holds.
    pub fn take_until(&mut self, stop: impl Fn(char) -> bool) -> &'a str {
        self.take_to(self.rest.find(stop))
    }

    /// The same for one character, which is found much faster in a long text.
    pub fn take_before(&mut self, stop: char) -> &'a str {
        self.take_to(self.rest.find(stop))
    }

    fn take_to(&mut self, end: Option<usize>) -> &'a str {
        let (taken, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Runs `read` one level deeper. Past the limit it finds no text left.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.descend(1);
        let result = read(self);
        self.shared.depth -= 1;
        result
    }

    fn descend(&mut self, levels: usize) {
        self.shared.depth += levels;
        if self.shared.depth > MAX_DEPTH {
            self.fail(Gap::TooDeep);
        }
    }

    /// Skips spaces, line continuations and a comment.
    pub fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest.starts_with('#') {
            self.take_until(|c| c == '\n');
        }
    }

    pub fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.eat("\n") {
            self.here_documents();
            self.skip_blanks();
        }
    }

    fn at_word(&self, word: &str) -> bool {
        self.after(word).is_some_and(|rest| rest.chars().next().is_none_or(is_delimiter))
    }

    fn eat_word(&mut self, word: &str) -> bool {
        self.at_word(word) && self.eat(word)
    }

    /// Reads commands to the end of the text or, in a substitution, up to its `)`.
    pub fn block(&mut self) -> Block {
        let (mut block, mut closers, depth) = (Block::default(), Vec::new(), self.shared.depth);
        loop {
            self.skip_blanks();
            if self.rest.is_empty() || (self.in_substitution && closers.is_empty() && self.rest.starts_with(')')) {
                break;
            }
            self.step(&mut block, &mut closers);
            self.shared.items += 1;
            if self.shared.items > 4 * MAX_COMMANDS {
                self.fail(Gap::TooMany);
            }
        }
        self.shared.depth = depth;
        block
    }

    fn step(&mut self, block: &mut Block, closers: &mut Vec<&'static str>) {
        if self.rest.starts_with('\n') {
            self.skip_lines();
            block.operator("\n");
        } else if let Some(operator) = self.eat_any(&[";;&", ";;", ";&"]) {
            block.operator(operator);
            self.case_pattern(block);
        } else if self.rest.starts_with("&>") {
            self.simple_command(block);
        } else if let Some(operator) = self.eat_any(&["&&", "||", "|&", "|", "&", ";"]) {
            block.operator(operator);
        } else if let Some(piece) = self.arithmetic("((") {
            self.test_command(block, vec![vec![piece]]);
        } else if self.eat("(") {
            block.operator("(");
            block.operator("\n");
            self.open(")", closers);
        } else if self.eat(")") {
            // The grammar would take `esac )` or `esac | x )` for one more pattern.
            block.operator("\n");
            block.operator(")");
            self.close(")", block, closers);
        } else if let Some(word) = self.reserved_word() {
            self.compound(word, block, closers);
        } else {
            self.simple_command(block);
        }
    }

    fn reserved_word(&mut self) -> Option<&'static str> {
        // Before a simple command, `time` is left to be read as a wrapper.
        let start = self.rest;
        if self.eat_word("time") {
            self.skip_blanks();
            if self.rest.starts_with('(') || RESERVED.iter().any(|word| self.at_word(word)) {
                return Some("time");
            }
            self.rest = start;
        }
        RESERVED.iter().copied().find(|word| self.eat_word(word))
    }

    fn compound(&mut self, word: &'static str, block: &mut Block, closers: &mut Vec<&'static str>) {
        match word {
            "time" => return,
            "coproc" => return Gap::Syntax("`coproc` is not supported").record(&mut self.shared.gap),
            "[[" => return self.conditional(block),
            "function" => {
                self.skip_blanks();
                let name = self.word().unwrap_or_default();
                self.empty_parentheses();
                return function_header(block, &name);
            }
            "select" => block.reserved("for"),
            _ => block.reserved(word),
        }
        match word {
            "{" => self.open("}", closers),
            "if" => self.open("fi", closers),
            "while" | "until" => self.open("done", closers),
            "for" | "select" => {
                self.open("done", closers);
                self.for_header(block);
            }
            "case" => {
                self.open("esac", closers);
                self.case_header(block);
            }
            "}" | "fi" | "done" | "esac" => self.close(word, block, closers),
            _ => {}
        }
    }

    fn open(&mut self, closer: &'static str, closers: &mut Vec<&'static str>) {
        closers.push(closer);
        self.descend(weight(closer));
    }

    fn close(&mut self, closer: &str, block: &mut Block, closers: &mut Vec<&'static str>) {
        if closers.pop_if(|expected| *expected == closer).is_some() {
            self.shared.depth -= weight(closer);
        }
        let mut item = Item::default();
        while self.redirection(&mut item) {}
        if !item.redirections.is_empty() {
            block.operator(">");
            block.item(item);
        }
    }

    fn for_header(&mut self, block: &mut Block) {
        let mut item = Item::default();
        self.skip_blanks();
        if let Some(piece) = self.arithmetic("((") {
            item.operands.push(vec![piece]);
        } else {
            item.variable = Some(self.take_until(is_delimiter).to_owned());
            self.skip_lines();
            if self.eat_word("in") {
                item.operands.extend(std::iter::from_fn(|| self.next_word()));
            }
        }
        block.item(item);
    }

    fn case_header(&mut self, block: &mut Block) {
        block.item(Item { operands: self.next_word().into_iter().collect(), ..Item::default() });
        self.skip_lines();
        if self.eat_word("in") {
            block.reserved("in");
            self.case_pattern(block);
        }
    }

    fn case_pattern(&mut self, block: &mut Block) {
        self.skip_lines();
        if self.at_word("esac") {
            return;
        }
        self.eat("(");
        let mut item = Item::default();
        loop {
            item.operands.extend(self.next_word());
            self.skip_blanks();
            if !self.eat("|") {
                break;
            }
        }
        block.item(item);
        if self.eat(")") {
            block.operator(")");
        }
    }

    /// Reads the rest of `[[ … ]]`, where operators are only text.
    fn conditional(&mut self, block: &mut Block) {
        let mut operands = Vec::new();
        loop {
            self.skip_lines_in_word();
            if self.eat_word("]]") {
                break;
            } else if let Some(word) = self.word() {
                operands.push(word);
            } else if self.eat_any(&["&&", "|", "(", ")", "<", ">"]).is_none() {
                self.fail(Gap::Syntax("`[[` is not closed"));
                break;
            }
        }
        self.test_command(block, operands);
    }

    fn test_command(&mut self, block: &mut Block, operands: Vec<RawWord>) {
        let mut item = Item { operands, ..Item::default() };
        while self.redirection(&mut item) {}
        block.item(item);
    }

    fn simple_command(&mut self, block: &mut Block) {
        let mut item = Item::default();
        loop {
            if !self.redirection(&mut item) {
                let Some(word) = self.word() else { break };
                item.words.push(word);
            }
        }
        let is_name = item.redirections.is_empty() && item.words.len() == 1;
        if is_name && self.empty_parentheses() { function_header(block, &item.words[0]) } else { block.item(item) }
    }

    fn empty_parentheses(&mut self) -> bool {
        self.skip_blanks();
        let after = self.rest.strip_prefix('(').and_then(|rest| rest.trim_start_matches([' ', '\t']).strip_prefix(')'));
        after.map(|rest| self.rest = rest).is_some()
    }

    fn next_word(&mut self) -> Option<RawWord> {
        self.skip_blanks();
        self.word()
    }

    /// Adds the next redirection to `item`, if one follows.
    fn redirection(&mut self, item: &mut Item) -> bool {
        self.skip_blanks();
        let start = self.rest;
        self.skip_descriptor();
        let is_substitution = self.rest.starts_with("<(") || self.rest.starts_with(">(");
        let may_be_operator = self.rest.starts_with(['<', '>', '&']) && !is_substitution;
        let operator = if may_be_operator { self.eat_any(REDIRECTIONS) } else { None };
        let Some(operator) = operator else {
            self.rest = start;
            return false;
        };
        match self.next_word() {
            Some(word) if matches!(operator, "<<" | "<<-") => {
                let index = self.shared.bodies.len();
                self.shared.bodies.push(RawWord::new());
                let delimiter = word.iter().map(Piece::text).collect();
                let quoted = word.iter().any(|piece| matches!(piece, Piece::Quoted(_)));
                self.pending.push(Pending { index, delimiter, quoted, strip_tabs: operator == "<<-" });
                item.redirections.push(Redirection::HereDocument(index));
            }
            Some(word) => item.redirections.push(Redirection::File(operator, word)),
            None => self.fail(Gap::Syntax("a redirection has no target")),
        }
        true
    }

    /// Skips the `2` of `2>` or the `{name}` of `{name}>`.
    fn skip_descriptor(&mut self) {
        let after = match self.rest.strip_prefix('{') {
            Some(rest) => rest.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '_').strip_prefix('}'),
            None => Some(self.rest.trim_start_matches(|c: char| c.is_ascii_digit())),
        };
        if let Some(after) = after.filter(|after| after.starts_with(['<', '>'])) {
            self.rest = after;
        }
    }
}

/// The name is in parentheses, so that the grammar cannot take it for a reserved word or an assignment.
fn function_header(block: &mut Block, name: &RawWord) {
    let name: String = name.iter().map(Piece::text).collect();
    block.reserved(&format!("({name})"));
    block.operator("(");
    block.operator(")");
}
