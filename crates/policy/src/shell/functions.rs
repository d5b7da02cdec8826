//! Follows the calls of functions that the text defines, so that a rule sees a body with the values of each call.

use std::rc::Rc;

use brush_parser::ast;

use super::Command;
use super::lexer::Block;
use super::quoting::RawWord;
use super::walk::Walker;

/// A function's body, with what its tokens refer to.
pub struct Function {
    body: ast::FunctionBody,
    block: Rc<Block>,
    here_documents: Rc<[RawWord]>,
}

impl Walker<'_> {
    pub fn define(&mut self, block: &Rc<Block>, token: &str, body: &ast::FunctionBody) {
        self.script.defines_functions = true;
        let name = token.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        if let Some(name) = name
            && self.is_restricted.is_some()
        {
            let function =
                Function { body: body.clone(), block: Rc::clone(block), here_documents: Rc::clone(&self.bodies) };
            self.definitions.insert(name.to_owned(), function);
        }
    }

    /// Walks the body of the function that `command` calls, with the variables and the arguments of this call.
    pub fn follow_call(&mut self, command: &Command) {
        // It is taken out meanwhile, so that a function which calls itself is followed once.
        let Some(function) = self.definitions.remove(command.program()) else { return };
        let start = self.variables.mark();
        self.set_arguments(&command.words);
        let end = self.variables.mark();
        let outer = std::mem::replace(&mut self.bodies, Rc::clone(&function.here_documents));
        self.perhaps(|walker| walker.redirected(&function.block, &function.body.0, function.body.1.as_ref()));
        self.bodies = outer;
        self.variables.undo_between(start, end);
        self.definitions.entry(command.program().to_owned()).or_insert(function);
    }
}
