//! The half of the lexer that reads inside a word: quotes, expansions and here-documents.

use std::mem;
use std::rc::Rc;

use super::Gap;
use super::cursor::{Lexer, Pending, is_delimiter};
use super::tokens::{Block, Expansion, Piece, RawWord};

/// Each time that `((` is read again, the text inside it is too, so nesting would double the work.
const MAX_REREADS: usize = 8;

fn push_quoted(word: &mut RawWord, text: &str) {
    match word.last_mut() {
        Some(Piece::Quoted(last)) => last.push_str(text),
        _ => word.push(Piece::Quoted(text.to_owned())),
    }
}

fn push_bare(word: &mut RawWord, text: &str) {
    let is_brace = |text: &str| matches!(text, "{" | "," | "}");
    match word.last_mut() {
        Some(Piece::Bare(last)) if !is_brace(last) && !is_brace(text) => last.push_str(text),
        _ => word.push(Piece::Bare(text.to_owned())),
    }
}

pub fn holds_substitution(text: &str) -> bool {
    ["$(", "`", "<(", ">("].iter().any(|opener| text.contains(opener))
}

/// Whether bash might find the parentheses of arithmetic with this piece unbalanced, and so run it all as a subshell.
/// It counts them without regard to a `case`, a comment or a here-document.
fn may_unbalance(piece: &Piece) -> bool {
    match piece {
        Piece::Expansion(_, Expansion::Arithmetic(_)) | Piece::Bare(_) | Piece::Quoted(_) => false,
        Piece::Expansion(text, _) => {
            let inside = text.strip_prefix("$(").and_then(|text| text.strip_suffix(')')).unwrap_or(text);
            inside.contains(['(', ')']) || (holds_substitution(text) && inside.contains(['#', '\n']))
        }
    }
}

pub fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl<'a> Lexer<'a> {
    fn next_character(&mut self) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.chars().next().map_or(0, char::len_utf8));
        self.rest = rest;
        taken
    }

    fn expect(&mut self, closer: &str, problem: &'static str) {
        if !self.eat(closer) {
            self.fail(Gap::Syntax(problem));
        }
    }

    /// The piece for an expansion that was read from `start` up to here.
    fn piece(&self, start: &str, expansion: Expansion) -> Piece {
        Piece::Expansion(start[..start.len() - self.rest.len()].to_owned(), expansion)
    }

    fn refuse_substitution_in(&mut self, text: &str) {
        if holds_substitution(text) {
            Gap::evaluated(text).record(&mut self.shared.gap);
        }
    }

    /// Like `skip_lines`, where what looks like a comment may be part of a pattern.
    pub fn skip_lines_in_word(&mut self) {
        let start = self.rest;
        self.skip_lines();
        self.refuse_substitution_in(&start[..start.len() - self.rest.len()]);
    }

    /// Reads a word, if one starts here.
    pub fn word(&mut self) -> Option<RawWord> {
        let mut word = RawWord::new();
        while let Some(next) = self.rest.chars().next() {
            let start = self.rest;
            let after = |endings: &[char]| matches!(word.last(), Some(Piece::Bare(text)) if text.ends_with(endings));
            if self.eat("<(") || self.eat(">(") {
                let block = self.substitution();
                word.push(self.piece(start, Expansion::Process(Rc::new(block))));
            } else if next == '(' && after(&['=', '?', '*', '+', '@', '!']) {
                let inside = self.nested(Self::list);
                word.push(self.piece(start, Expansion::List(inside)));
            } else if is_delimiter(next) {
                break;
            } else if matches!(next, '{' | ',' | '}') {
                push_bare(&mut word, self.next_character());
            } else if !self.quote_or_expansion(&mut word) {
                push_bare(
                    &mut word,
                    self.take_until(|c| {
                        is_delimiter(c) || matches!(c, '\\' | '\'' | '"' | '$' | '`' | '{' | ',' | '}')
                    }),
                );
            }
        }
        (!word.is_empty()).then_some(word)
    }

    fn list(&mut self) -> RawWord {
        let mut inside = RawWord::new();
        self.eat("(");
        loop {
            self.skip_lines_in_word();
            match self.word() {
                Some(word) => inside.extend(word),
                None if self.eat("|") => {}
                None => break,
            }
        }
        self.expect(")", "a `(` is not closed");
        inside
    }

    /// Reads an escape, a quoted string or an expansion, if one starts here.
    fn quote_or_expansion(&mut self, word: &mut RawWord) -> bool {
        if self.eat("\\\n") {
        } else if self.eat("\\") {
            push_quoted(word, if self.rest.is_empty() { "\\" } else { self.next_character() });
        } else if self.eat("'") {
            push_quoted(word, self.take_before('\''));
            self.expect("'", "a single quote is not closed");
        } else if self.eat("$'") {
            push_quoted(word, &self.ansi_c());
        } else if self.eat("\"") || self.eat("$\"") {
            self.interpolated(word, true);
            self.expect("\"", "a double quote is not closed");
        } else if self.rest.starts_with(['$', '`']) {
            self.expansion(word, false);
        } else {
            return false;
        }
        true
    }

    /// Reads the inside of double quotes or, without `in_quotes`, the body of a here-document.
    fn interpolated(&mut self, word: &mut RawWord, in_quotes: bool) {
        let is_special = |c| matches!(c, '\\' | '$' | '`') || (in_quotes && c == '"');
        loop {
            push_quoted(word, self.take_until(is_special));
            if self.eat("\\\n") {
            } else if self.eat("\\") {
                push_quoted(word, if self.rest.starts_with(is_special) { self.next_character() } else { "\\" });
            } else if self.rest.starts_with(['$', '`']) {
                self.expansion(word, true);
            } else {
                return;
            }
        }
    }

    /// Reads the rest of `$'…'`.
    fn ansi_c(&mut self) -> String {
        let mut text = String::new();
        loop {
            text.push_str(self.take_until(|c| c == '\\' || c == '\''));
            if !self.eat("\\") {
                break;
            }
            match self.ansi_c_escape() {
                Some(c) => text.push(c),
                None => text.extend(["\\", self.next_character()]),
            }
        }
        self.expect("'", "a single quote is not closed");
        // bash keeps strings as C does.
        text.truncate(text.find('\0').unwrap_or(text.len()));
        text
    }

    fn ansi_c_escape(&mut self) -> Option<char> {
        let (skip, radix, most) = match self.rest.chars().next()? {
            'x' => (1, 16, 2),
            'u' => (1, 16, 4),
            'U' => (1, 16, 8),
            '0'..='7' => (0, 8, 3),
            'c' => {
                let control =
                    self.rest.as_bytes().get(1).copied().filter(|byte| byte.is_ascii() && !b"'\\".contains(byte))?;
                self.rest = &self.rest[2..];
                return Some(char::from(control & 0x1f));
            }
            letter => {
                let meaning = b"\x07\x08\x1b\x1b\x0c\n\r\t\x0b\\'\"?"["abeEfnrtv\\'\"?".find(letter)?];
                self.next_character();
                return Some(char::from(meaning));
            }
        };
        let digits = self.rest[skip..].chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let code = u32::from_str_radix(&self.rest[skip..skip + digits], radix).ok()?;
        let character = char::from_u32(if radix == 8 { code & 0xff } else { code })?;
        self.rest = &self.rest[skip + digits..];
        Some(character)
    }

    /// Reads what starts with the `$` or backquote that is next.
    fn expansion(&mut self, word: &mut RawWord, quoted: bool) {
        let start = self.rest;
        if let Some(piece) = self.arithmetic("$((") {
            return word.push(piece);
        }
        let expansion = if self.eat("`") {
            Expansion::Command(Rc::new(self.backquotes(quoted)))
        } else if self.eat("$(") {
            Expansion::Command(Rc::new(self.substitution()))
        } else if self.eat("$[") {
            Expansion::Arithmetic(self.nested(|lexer| lexer.enclosed(Some('['), ']', true)))
        } else if self.eat("${") {
            self.nested(|lexer| lexer.parameter(quoted))
        } else {
            self.eat("$");
            if self.rest.starts_with("\\\n") {
                // bash joins the lines first, so this may be the start of any expansion.
                Gap::Syntax("a line is continued right after `$`").record(&mut self.shared.gap);
            }
            match self.parameter_name() {
                "" => return push_quoted(word, "$"),
                name => Expansion::Variable(name.to_owned()),
            }
        };
        word.push(self.piece(start, expansion));
    }

    fn parameter_name(&mut self) -> &'a str {
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || "@*#?-$!".contains(c)) {
            self.next_character()
        } else {
            self.take_until(|c| !is_name_character(c))
        }
    }

    /// Reads the rest of `${…}`.
    fn parameter(&mut self, quoted: bool) -> Expansion {
        let start = self.rest;
        let name = self.parameter_name().to_owned();
        let operand = self.enclosed(None, '}', quoted);
        // `${ command; }` runs a command in bash 5.3, and `${name@P}` runs those in the value.
        if name.is_empty() || matches!(operand.last(), Some(Piece::Bare(text)) if text.ends_with("@P")) {
            Gap::evaluated(&format!("${{{}", &start[..start.len() - self.rest.len()])).record(&mut self.shared.gap);
        }
        if operand.is_empty() { Expansion::Variable(name) } else { Expansion::Parameter(name, operand) }
    }

    /// Reads through the matching `close`. Where `quoted`, single quotes hide `close` but do not stop expansions.
    fn enclosed(&mut self, open: Option<char>, close: char, quoted: bool) -> RawWord {
        let mut inside = RawWord::new();
        let mut level = 0_usize;
        while let Some(next) = self.rest.chars().next() {
            let start = self.rest;
            if next == close && level == 0 {
                self.next_character();
                // Quotes protect nothing in a subscript, an offset or arithmetic, whose text is expanded again.
                for piece in &inside {
                    if let Piece::Quoted(text) = piece {
                        self.refuse_substitution_in(text);
                    }
                }
                return inside;
            } else if quoted && self.eat("'") {
                let text = self.take_until(|c| c == '\'');
                inside.extend(self.within(text, Lexer::body));
                self.eat("'");
            } else if quoted && next == '$' && !self.rest.starts_with("$'") {
                self.expansion(&mut inside, true);
            } else if !quoted && (self.eat("<(") || self.eat(">(")) {
                let block = self.substitution();
                inside.push(self.piece(start, Expansion::Process(Rc::new(block))));
            } else if !self.quote_or_expansion(&mut inside) {
                level = level + usize::from(Some(next) == open) - usize::from(next == close);
                push_bare(&mut inside, self.next_character());
            }
        }
        self.fail(Gap::Syntax("an expansion is not closed"));
        inside
    }

    /// Reads arithmetic that starts with `opener`. As in bash, it is none unless its parentheses close together.
    pub fn arithmetic(&mut self, opener: &str) -> Option<Piece> {
        let start = self.rest;
        if !self.eat(opener) {
            return None;
        }
        let inside = self.nested(|lexer| lexer.enclosed(Some('('), ')', true));
        if self.shared.rereads == MAX_REREADS {
            self.fail(Gap::TooMany);
        } else if self.rest.is_empty() {
            self.fail(Gap::Syntax("a `((` is not closed"));
        } else if !self.eat(")") {
            self.shared.rereads += 1;
            self.rest = start;
            return None;
        }
        if let Some(piece) = inside.iter().find(|piece| may_unbalance(piece)) {
            Gap::evaluated(piece.text()).record(&mut self.shared.gap);
        }
        Some(self.piece(start, Expansion::Arithmetic(inside)))
    }

    /// Reads the rest of `$(…)`, `<(…)` or `>(…)`.
    fn substitution(&mut self) -> Block {
        let outer_pending = mem::take(&mut self.pending);
        let was_in_substitution = mem::replace(&mut self.in_substitution, true);
        let block = self.nested(Self::block);
        if !self.pending.is_empty() {
            Gap::Syntax("a here-document starts in a substitution and ends outside it").record(&mut self.shared.gap);
        }
        self.pending = outer_pending;
        self.in_substitution = was_in_substitution;
        self.expect(")", "a substitution is not closed");
        block
    }

    fn backquotes(&mut self, quoted: bool) -> Block {
        let mut text = String::new();
        loop {
            text.push_str(self.take_until(|c| c == '\\' || c == '`'));
            if !self.eat("\\") {
                break;
            }
            let is_escape = self.rest.starts_with(|c| matches!(c, '\\' | '$' | '`') || (quoted && c == '"'));
            text.push_str(if is_escape { self.next_character() } else { "\\" });
        }
        self.expect("`", "a backquote is not closed");
        self.within(&text, |lexer| lexer.block())
    }

    /// Reads `text`, which was cut out of this lexer's, one level deeper.
    fn within<'b, T>(&'b mut self, text: &'b str, read: impl FnOnce(&mut Lexer<'b>) -> T) -> T {
        Lexer::new(text, self.shared).nested(read)
    }

    fn body(&mut self) -> RawWord {
        let mut word = RawWord::new();
        self.interpolated(&mut word, false);
        word
    }

    /// Reads the bodies of the here-documents that the line just ended has opened.
    pub fn here_documents(&mut self) {
        for document in mem::take(&mut self.pending) {
            let text = self.here_text(&document);
            let body = if document.quoted { vec![Piece::Quoted(text)] } else { self.within(&text, Lexer::body) };
            self.shared.bodies[document.index] = body;
        }
    }

    fn here_text(&mut self, document: &Pending) -> String {
        let mut text = String::new();
        while !self.rest.is_empty() {
            if document.strip_tabs {
                self.take_until(|c| c != '\t');
            }
            let start = self.rest;
            let line_start = text.len();
            self.here_line(&mut text, document.quoted);
            let Some(after) = text[line_start..].strip_prefix(&document.delimiter) else {
                text.push('\n');
                continue;
            };
            // In a substitution, bash also ends the body at a line such as `EOF)`, and reads the rest as commands.
            if self.in_substitution && after.contains(')') {
                self.rest = start;
                self.expect(&document.delimiter, "the end of a here-document is split across lines");
            } else if !after.is_empty() {
                text.push('\n');
                continue;
            }
            text.truncate(line_start);
            break;
        }
        text
    }

    /// Appends a line to `text`. Unless the delimiter was `quoted`, a final backslash joins it to the next.
    fn here_line(&mut self, text: &mut String, quoted: bool) {
        loop {
            let line = self.take_before('\n');
            text.push_str(line);
            if !self.eat("\n") || quoted || (line.len() - line.trim_end_matches('\\').len()).is_multiple_of(2) {
                return;
            }
            text.pop();
        }
    }
}
