//! Arranges the lexer's tokens into lists, pipelines and compound commands, by bash's grammar.
//!
//! It reads each token once, and refuses whatever it does not know.

use std::rc::Rc;

use super::tokens::{ItemIndex, Token};
use super::{Gap, MAX_DEPTH};

const OUT_OF_PLACE: Gap = Gap::Syntax("an operator or reserved word is missing or out of place");
const NO_SEPARATOR: Gap = Gap::Syntax("a separator is missing between two commands");

/// Chains that run one after another.
pub type List = Vec<Chain>;

/// Pipelines that are joined by `&&` and `||`.
pub struct Chain {
    pub first: Pipeline,
    pub rest: Vec<(Connector, Pipeline)>,
    /// Whether `&` follows it.
    pub is_background: bool,
}

pub enum Connector {
    And,
    Or,
}

pub struct Pipeline {
    pub is_negated: bool,
    /// Empty for a `!` alone.
    pub stages: Vec<Stage>,
}

pub enum Stage {
    /// A simple command, `[[ ]]` or `(( ))`.
    Simple(ItemIndex),
    Compound(Compound),
    Function {
        name: String,
        body: Rc<Compound>,
    },
}

pub struct Compound {
    pub kind: CompoundKind,
    pub redirections: Option<ItemIndex>,
}

pub enum CompoundKind {
    Group(List),
    Subshell(List),
    /// `for` or `select`.
    For {
        header: ItemIndex,
        body: List,
    },
    /// `while` or `until`.
    While {
        condition: List,
        body: List,
    },
    If(Vec<Branch>),
    Case {
        subject: ItemIndex,
        arms: Vec<Arm>,
    },
}

pub struct Branch {
    /// Empty for `else`.
    pub condition: List,
    pub body: List,
}

impl Branch {
    /// The condition, if it is one simple command.
    pub fn only_condition(&self) -> Option<ItemIndex> {
        let [chain] = &self.condition[..] else { return None };
        match chain.first.stages[..] {
            [Stage::Simple(index)] if chain.rest.is_empty() && !chain.first.is_negated => Some(index),
            _ => None,
        }
    }
}

pub struct Arm {
    pub patterns: ItemIndex,
    pub body: List,
}

pub fn parse(tokens: &[Token]) -> Result<List, Gap> {
    let mut parser = Parser { rest: tokens, depth: 0 };
    let list = parser.list()?;
    if parser.rest.is_empty() { Ok(list) } else { Err(OUT_OF_PLACE) }
}

struct Parser<'a> {
    /// The tokens that are still to be read.
    rest: &'a [Token],
    /// How many compound commands are open.
    depth: usize,
}

impl<'a> Parser<'a> {
    fn take(&mut self) -> Option<&'a Token> {
        self.rest.split_off_first()
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let is_next = matches!(self.rest.first(), Some(Token::Symbol(next)) if *next == symbol);
        if is_next {
            self.take();
        }
        is_next
    }

    fn expect(&mut self, symbol: &str) -> Result<(), Gap> {
        if self.eat(symbol) { Ok(()) } else { Err(OUT_OF_PLACE) }
    }

    fn item(&mut self) -> Result<ItemIndex, Gap> {
        match self.take() {
            Some(Token::Item(index)) => Ok(*index),
            _ => Err(OUT_OF_PLACE),
        }
    }

    fn skip_line_breaks(&mut self) {
        while self.eat("\n") {}
    }

    fn is_at_end_of_list(&self) -> bool {
        match self.rest.first() {
            Some(Token::Symbol(symbol)) => matches!(
                *symbol,
                ")" | "}" | "then" | "elif" | "else" | "fi" | "do" | "done" | "esac" | ";;" | ";&" | ";;&"
            ),
            Some(_) => false,
            None => true,
        }
    }

    /// Reads a list, which may be empty, and leaves the token that ends it.
    fn list(&mut self) -> Result<List, Gap> {
        let mut list = List::new();
        self.skip_line_breaks();
        while !self.is_at_end_of_list() {
            let chain = self.chain()?;
            let is_separated = chain.is_background || self.eat(";") || self.eat("\n");
            list.push(chain);
            if !is_separated {
                break;
            }
            self.skip_line_breaks();
        }
        Ok(list)
    }

    /// Reads a list that holds at least one command.
    fn body(&mut self) -> Result<List, Gap> {
        let list = self.list()?;
        if list.is_empty() { Err(OUT_OF_PLACE) } else { Ok(list) }
    }

    fn body_through(&mut self, closer: &str) -> Result<List, Gap> {
        let list = self.body()?;
        self.expect(closer)?;
        Ok(list)
    }

    fn chain(&mut self) -> Result<Chain, Gap> {
        let first = self.pipeline()?;
        let mut rest = Vec::new();
        loop {
            let connector = if self.eat("&&") {
                Connector::And
            } else if self.eat("||") {
                Connector::Or
            } else {
                break;
            };
            self.skip_line_breaks();
            rest.push((connector, self.pipeline()?));
        }
        Ok(Chain { first, rest, is_background: self.eat("&") })
    }

    fn pipeline(&mut self) -> Result<Pipeline, Gap> {
        let mut is_negated = false;
        while self.eat("!") {
            is_negated = !is_negated;
            if matches!(self.rest.first(), None | Some(Token::Symbol(";" | "\n"))) {
                return Ok(Pipeline { is_negated, stages: Vec::new() });
            }
        }
        let mut stages = vec![self.stage()?];
        while self.eat("|") || self.eat("|&") {
            self.skip_line_breaks();
            stages.push(self.stage()?);
        }
        Ok(Pipeline { is_negated, stages })
    }

    fn stage(&mut self) -> Result<Stage, Gap> {
        match self.rest {
            [Token::Item(_), Token::Item(_), ..] => Err(NO_SEPARATOR),
            [Token::Item(_), ..] => Ok(Stage::Simple(self.item()?)),
            [Token::FunctionHeader(name), ..] => {
                self.take();
                self.skip_line_breaks();
                Ok(Stage::Function { name: name.clone(), body: Rc::new(self.compound()?) })
            }
            _ => Ok(Stage::Compound(self.compound()?)),
        }
    }

    fn compound(&mut self) -> Result<Compound, Gap> {
        let Some(Token::Symbol(opener)) = self.take() else { return Err(OUT_OF_PLACE) };
        if self.depth == MAX_DEPTH {
            return Err(Gap::TooDeep);
        }
        self.depth += 1;
        let kind = match *opener {
            "{" => CompoundKind::Group(self.body_through("}")?),
            "(" => CompoundKind::Subshell(self.body_through(")")?),
            "for" => self.for_loop()?,
            "while" | "until" => {
                let condition = self.body_through("do")?;
                CompoundKind::While { condition, body: self.body_through("done")? }
            }
            "if" => self.branches()?,
            "case" => self.case()?,
            _ => return Err(OUT_OF_PLACE),
        };
        self.depth -= 1;
        let mut redirections = None;
        if let Some(Token::Redirections(index)) = self.rest.first() {
            redirections = Some(*index);
            self.take();
        }
        Ok(Compound { kind, redirections })
    }

    fn for_loop(&mut self) -> Result<CompoundKind, Gap> {
        let header = self.item()?;
        self.eat(";");
        self.skip_line_breaks();
        self.expect("do")?;
        Ok(CompoundKind::For { header, body: self.body_through("done")? })
    }

    fn branches(&mut self) -> Result<CompoundKind, Gap> {
        let mut branches = Vec::new();
        loop {
            let condition = self.body_through("then")?;
            branches.push(Branch { condition, body: self.body()? });
            if !self.eat("elif") {
                break;
            }
        }
        if self.eat("else") {
            branches.push(Branch { condition: List::new(), body: self.body()? });
        }
        self.expect("fi")?;
        Ok(CompoundKind::If(branches))
    }

    fn case(&mut self) -> Result<CompoundKind, Gap> {
        let subject = self.item()?;
        self.expect("in")?;
        let mut arms = Vec::new();
        while !self.eat("esac") {
            let patterns = self.item()?;
            self.expect(")")?;
            arms.push(Arm { patterns, body: self.list()? });
            // Only the last arm may go without a terminator.
            if !(self.eat(";;") || self.eat(";&") || self.eat(";;&")) {
                self.expect("esac")?;
                break;
            }
        }
        Ok(CompoundKind::Case { subject, arms })
    }
}
