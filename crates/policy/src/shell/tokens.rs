//! What the lexer makes of shell text.

use std::rc::Rc;

/// A list of commands: the whole text, or the inside of a substitution.
#[derive(Debug, Default)]
pub struct Block {
    pub tokens: Vec<Token>,
    pub items: Vec<Item>,
}

/// An index into [`Block::items`].
pub type ItemIndex = usize;

#[derive(Debug)]
pub enum Token {
    /// An operator, a line break or a reserved word.
    Symbol(&'static str),
    Item(ItemIndex),
    /// The redirections that follow a compound command.
    Redirections(ItemIndex),
    /// `name()` or `function name`, with the name.
    FunctionHeader(String),
}

impl Block {
    pub fn push_symbol(&mut self, symbol: &'static str) {
        self.tokens.push(Token::Symbol(symbol));
    }

    pub fn push_item(&mut self, item: Item) {
        self.tokens.push(Token::Item(self.items.len()));
        self.items.push(item);
    }

    pub fn push_redirections(&mut self, item: Item) {
        self.tokens.push(Token::Redirections(self.items.len()));
        self.items.push(item);
    }

    pub fn push_function_header(&mut self, name: &RawWord) {
        self.tokens.push(Token::FunctionHeader(name.iter().map(Piece::text).collect()));
    }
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
    /// An index into the bodies that `lex` returns.
    HereDocument(usize),
}

pub type RawWord = Vec<Piece>;

#[derive(Debug)]
pub enum Piece {
    /// Unquoted text. Each of `{`, `,` and `}` is a piece of its own.
    Bare(String),
    Quoted(String),
    /// An expansion, with the text that it was written as.
    Expansion(String, Expansion),
}

#[derive(Debug)]
pub enum Expansion {
    /// `$name` or `${name}`
    Variable(String),
    /// `${name…}`, with what follows the name.
    Parameter(String, RawWord),
    Command(Rc<Block>),
    Process(Rc<Block>),
    Arithmetic(RawWord),
    /// The elements of an array, or the inside of a pattern such as `!(a|b)`.
    List(RawWord),
}

impl Piece {
    pub fn text(&self) -> &str {
        match self {
            Self::Bare(text) | Self::Quoted(text) | Self::Expansion(text, _) => text,
        }
    }
}
