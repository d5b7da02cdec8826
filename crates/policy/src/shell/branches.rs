//! Picks the branches that a script file takes for its arguments, so that `run.sh test` is not taken for `run.sh deploy`.

use super::parser::{Arm, Branch};
use super::tokens::{Block, Item, RawWord};
use super::walk::Walker;
use super::{Word, wildcard};

impl Walker<'_> {
    /// The first arm that the subject of a `case` is known to fit.
    pub fn arm_taken<'b>(&mut self, block: &Block, subject: &Item, arms: &'b [Arm]) -> Option<&'b Arm> {
        let subject = self.expand_one(subject.operands.first()?);
        for arm in arms {
            for pattern in &block.items[arm.patterns].operands {
                if fits(&subject, &self.expand_one(pattern)) {
                    return Some(arm);
                }
            }
        }
        None
    }

    /// Whether the condition holds, if it is one comparison with `=`. What is not known to be equal is taken to differ.
    pub fn comparison(&mut self, block: &Block, branch: &Branch) -> Option<bool> {
        let item = &block.items[branch.only_condition()?];
        let raw: &[RawWord] = if item.words.is_empty() { &item.operands } else { &item.words };
        let words: Vec<Word> = raw.iter().map(|word| self.expand_one(word)).collect();
        match &words[..] {
            [_, left, operator, right] | [_, left, operator, right, _] | [left, operator, right]
                if matches!(&*operator.text, "=" | "==") =>
            {
                Some(fits(left, right))
            }
            _ => None,
        }
    }
}

/// Goes by the subject's likeliest value, which for `${1:-default}` is the argument.
fn fits(subject: &Word, pattern: &Word) -> bool {
    subject.values().first().is_some_and(|value| pattern.values().iter().any(|pattern| wildcard(pattern, value)))
}
