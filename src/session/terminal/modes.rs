//! What a job has set on the user's terminal that must not hold for a question, or for the user's shell.

use std::collections::BTreeSet;

use super::sequences::{self, AUTOWRAP, BRACKETED_PASTE, Effect, SIDE_MARGINS};

/// Ends a link and a synchronised update, and selects ASCII in the default colours.
const PLAIN_TEXT: &str = "\x1b]8;;\x1b\\\x1b[?2026l\x0f\x1b(B\x1b[0m";
const DEEPEST_KEYBOARD_STACK: u16 = 64;

#[derive(Default)]
pub struct Modes {
    /// The private modes that are on, and make the terminal type.
    reports: BTreeSet<u16>,
    has_no_wrap: bool,
    has_side_margins: bool,
    /// The top and bottom lines of the scrolling region, unless that is the whole screen.
    region: Option<String>,
    /// How many entries the job has pushed on kitty's stack of keyboard flags.
    keyboard_depth: u16,
    /// It has changed the flags in place.
    has_keyboard_flags: bool,
    modify_other_keys: u16,
}

impl Modes {
    pub fn set_private(&mut self, number: u16, is_on: bool) {
        match number {
            AUTOWRAP => self.has_no_wrap = !is_on,
            SIDE_MARGINS => self.has_side_margins = is_on,
            _ if sequences::private_mode(number) != Some(Effect::ChangesInput) => {}
            _ if is_on => _ = self.reports.insert(number),
            _ => _ = self.reports.remove(&number),
        }
    }

    /// Takes note of a control sequence that is passed on.
    pub fn observe(&mut self, prefix: &[u8], numbers: &[u16], last: u8) {
        match (prefix, last, numbers) {
            (b"", b'r', [top, bottom]) if *bottom > 0 => self.region = Some(format!("{top};{bottom}")),
            (b"", b'r', [top, ..]) => self.region = (*top > 1).then(|| top.to_string()),
            (b">", b'u', _) => self.keyboard_depth = DEEPEST_KEYBOARD_STACK.min(self.keyboard_depth + 1),
            (b"<", b'u', [count, ..]) => self.keyboard_depth = self.keyboard_depth.saturating_sub(*count.max(&1)),
            (b"=", b'u', _) if self.keyboard_depth == 0 => self.has_keyboard_flags = true,
            (b">", b'm', [_]) => self.modify_other_keys = 0,
            (b">", b'm', [_, level]) => self.modify_other_keys = *level,
            _ => {}
        }
    }

    /// Makes text legible, and keys arrive as plain characters. A paste stays marked as one.
    pub fn enter_question(&self) -> String {
        let mut text = PLAIN_TEXT.to_owned() + &self.switch_reports('l', Some(BRACKETED_PASTE));
        if self.has_no_wrap {
            text += "\x1b[?7h";
        }
        if self.has_side_margins {
            text += "\x1b[?69l";
        }
        if self.region.is_some() {
            // A change of the region moves the cursor.
            text += "\x1b7\x1b[r\x1b8";
        }
        if self.keyboard_depth > 0 || self.has_keyboard_flags {
            text += "\x1b[>0u";
        }
        text
    }

    /// Undoes [`Self::enter_question`].
    pub fn leave_question(&self) -> String {
        let mut text = self.switch_reports('h', Some(BRACKETED_PASTE));
        if self.has_no_wrap {
            text += "\x1b[?7l";
        }
        if self.has_side_margins {
            text += "\x1b[?69h";
        }
        if let Some(region) = &self.region {
            text += &format!("\x1b7\x1b[{region}r\x1b8");
        }
        if self.keyboard_depth > 0 || self.has_keyboard_flags {
            text += "\x1b[<u";
        }
        text
    }

    /// Stops the terminal from typing anything but plain keys into the shell.
    pub fn enter_shell(&mut self) -> String {
        let mut text = self.switch_reports('l', None);
        if self.keyboard_depth > 0 {
            text += &format!("\x1b[<{}u", std::mem::take(&mut self.keyboard_depth));
        }
        if std::mem::take(&mut self.has_keyboard_flags) {
            text += "\x1b[=0u";
        }
        if std::mem::take(&mut self.modify_other_keys) > 0 {
            text += "\x1b[>4m";
        }
        text
    }

    /// Gives a job that was suspended its mouse back.
    pub fn leave_shell(&self) -> String {
        self.switch_reports('h', None)
    }

    fn switch_reports(&self, switch: char, except: Option<u16>) -> String {
        let numbers = self.reports.iter().filter(|number| Some(**number) != except);
        numbers.map(|number| format!("\x1b[?{number}{switch}")).collect()
    }
}
