//! Follows the calls of functions that the text defines, so that a rule sees a body with the values of each call.

use std::rc::Rc;

use super::parser::Compound;
use super::tokens::Block;
use super::walk::{Function, Walker};
use super::{Command, Word};

impl Walker<'_> {
    pub fn define(&mut self, block: &Rc<Block>, name: &str, body: &Rc<Compound>) {
        self.script.defines_functions = true;
        if self.is_restricted.is_some() || self.is_selective {
            let function =
                Function { body: Rc::clone(body), block: Rc::clone(block), here_documents: Rc::clone(&self.bodies) };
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
        let first = self.next_index();
        self.perhaps(|walker| walker.compound(&function.block, &function.body));
        if self.is_selective {
            self.follow_arguments(command, first);
        }
        self.bodies = outer;
        self.variables.undo_between(start, end);
        self.definitions.entry(command.program().to_owned()).or_insert(function);
    }

    /// Follows the command in a call's arguments, if the body that begins at `first` runs those, as `retry` does.
    fn follow_arguments(&mut self, call: &Command, first: usize) {
        let body = &self.script.commands[first..];
        let is_all = |word: &Word| ["$@", "$*", "${@}", "${*}"].contains(&word.text.as_str());
        let runs_all = |it: &Command| it.words.iter().find(|word| word.text != "eval").is_some_and(is_all);
        if body.iter().any(runs_all) {
            let shifts = body.iter().filter(|it| it.program() == "shift");
            let count =
                |shift: &Command| shift.arguments().first().and_then(|it| it.text.parse::<u8>().ok()).unwrap_or(1);
            let skipped = shifts.map(|shift| usize::from(count(shift))).sum::<usize>();
            self.child(call, Vec::new(), call.arguments().iter().skip(skipped).cloned().collect());
        }
    }
}
