//! What the supervisor does for Claude Code's terminal UI, beside deciding its calls.

pub mod answers;
pub mod clipboard;
pub mod directories;
pub mod editor;

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use super::super::terminal::Terminal;
use super::super::{Error, lifetime, orders};
use super::Agent;
use crate::audit::NoticeKind;

#[derive(Default)]
pub struct Ui {
    terminal: RefCell<Weak<Terminal>>,
}

impl Ui {
    /// The terminal, if its user has just pressed a key.
    fn on_key_press(&self) -> Result<Rc<Terminal>, String> {
        let terminal = self.terminal.borrow().upgrade();
        let is_pressed = |terminal: &Rc<Terminal>| terminal.presses().is_some_and(|presses| presses.has_recent());
        terminal.filter(is_pressed).ok_or_else(|| "only your key press in the terminal can start this".into())
    }
}

pub async fn run(agent: &Agent) -> Result<lifetime::Ending, Error> {
    orders::obey(&agent.session, None);
    let terminal = Rc::new(Terminal::attach(&agent.session, &agent.cli.sandbox)?);
    agent.ui.terminal.replace(Rc::downgrade(&terminal));
    let process = terminal.spawn(&agent.cli.sandbox, agent.cli.program.clone())?;
    let ending = tokio::select! {
        ending = lifetime::wait(&agent.session, &process, Some(&terminal)) => ending,
        never = directories::follow_typing(agent, &terminal) => match never {},
        never = answers::follow_refusals(agent) => match never {},
    };
    agent.cli.sandbox.end();
    answers::note_refusals(agent);
    if let Some(Err(error)) = agent.cli.preferences.as_ref().map(|preferences| preferences.collect()) {
        agent.session.log.notice(NoticeKind::Policy, format!("cannot keep your preferences: {error}"));
    }
    Ok(ending)
}
