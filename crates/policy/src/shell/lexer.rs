//! Cuts shell text into operators, reserved words and whole simple commands, for `parser` to arrange.

use super::cursor::{Lexer, Pending, Shared, is_delimiter};
use super::tokens::{Block, Item, Piece, RawWord, Redirection};
use super::{Gap, MAX_COMMANDS};

const RESERVED: &[&str] = &[
    "!", "{", "}", "[[", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if",
    "select", "then", "until", "while",
];
const REDIRECTIONS: &[&str] = &["<<<", "<<-", "&>>", "<<", "<&", "<>", ">>", ">&", ">|", "&>", "<", ">"];

/// Reads `text`, which is already `depth` levels deep. After an error, the block holds what came before it.
pub fn lex(text: &str, depth: usize) -> (Block, Vec<RawWord>, Option<Gap>) {
    let mut shared = Shared { depth, ..Shared::default() };
    let block = Lexer::new(text, &mut shared).block();
    (block, shared.bodies, shared.gap)
}

impl Lexer<'_> {
    pub fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.eat("\n") {
            self.here_documents();
            self.skip_blanks();
        }
    }

    /// Reads commands to the end of the text or, in a substitution, up to its `)`.
    pub fn block(&mut self) -> Block {
        let mut block = Block::default();
        // What ends each compound command that is open, innermost last.
        let mut closers = Vec::new();
        let depth = self.shared.depth;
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
            block.push_symbol("\n");
        } else if let Some(operator) = self.eat_any(&[";;&", ";;", ";&"]) {
            block.push_symbol(operator);
            self.case_pattern(block);
        } else if self.rest.starts_with("&>") {
            self.simple_command(block);
        } else if let Some(operator) = self.eat_any(&["&&", "||", "|&", "|", "&", ";"]) {
            block.push_symbol(operator);
        } else if let Some(piece) = self.arithmetic("((") {
            self.test_command(block, vec![vec![piece]]);
        } else if self.eat("(") {
            block.push_symbol("(");
            self.open(")", closers);
        } else if self.eat(")") {
            block.push_symbol(")");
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
                return block.push_function_header(&name);
            }
            "select" => block.push_symbol("for"),
            _ => block.push_symbol(word),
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
        self.descend();
    }

    fn close(&mut self, closer: &str, block: &mut Block, closers: &mut Vec<&'static str>) {
        if closers.pop_if(|expected| *expected == closer).is_some() {
            self.shared.depth -= 1;
        }
        let mut item = Item::default();
        while self.redirection(&mut item) {}
        if !item.redirections.is_empty() {
            block.push_redirections(item);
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
        block.push_item(item);
    }

    fn case_header(&mut self, block: &mut Block) {
        block.push_item(Item { operands: self.next_word().into_iter().collect(), ..Item::default() });
        self.skip_lines();
        if self.eat_word("in") {
            block.push_symbol("in");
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
        block.push_item(item);
        if self.eat(")") {
            block.push_symbol(")");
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
        block.push_item(item);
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
        if is_name && self.empty_parentheses() {
            block.push_function_header(&item.words[0]);
        } else {
            block.push_item(item);
        }
    }

    fn empty_parentheses(&mut self) -> bool {
        self.skip_blanks();
        let after = self.rest.strip_prefix('(').and_then(|rest| rest.trim_start_matches([' ', '\t']).strip_prefix(')'));
        let Some(after) = after else { return false };
        self.rest = after;
        true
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
