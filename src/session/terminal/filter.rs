//! Makes a job's output safe for the user's terminal.
//!
//! Nothing is copied through. The output is parsed, and what is allowed is written anew, so the terminal gets whole
//! sequences only, and cannot read them differently than we did.

use std::time::Instant;

use vte::{Params, Parser, Perform};

use super::modes::Modes;
use super::sequences::{self, Effect};
use crate::planner::Environment;

const ESC: u8 = 0x1b;
/// The parser cuts an operating system command off at this many bytes, or fields.
const LONGEST_COMMAND: usize = 4096;
const MOST_FIELDS: usize = 16;
const LONGEST_PARAMETERS: usize = 160;

pub struct Filter {
    parser: Box<Parser<LONGEST_COMMAND>>,
    writer: Writer,
}

/// Writes what the parser has found, if that is allowed.
#[derive(Default)]
struct Writer {
    output: Vec<u8>,
    /// The terminal's encoding is not UTF-8, so each byte stands for itself.
    is_eight_bit: bool,
    /// What the terminal types goes to the job.
    has_keyboard: bool,
    /// The digits and separators since the latest ESC. The parser cannot tell an empty parameter from a zero.
    parameters: String,
    /// Within screen's `ESC k title ST`, which the parser takes for text.
    is_in_title: bool,
    modes: Modes,
    latest_query: Option<Instant>,
}

impl Filter {
    /// `env` is the caller's, whose locale says how the terminal reads bytes.
    pub fn new(env: &Environment) -> Self {
        let locale =
            ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().filter_map(|name| env.get(name)).find(|l| !l.is_empty());
        let charset = locale.and_then(|locale| locale.split_once('.')).map(|(_, charset)| charset.to_lowercase());
        let is_eight_bit = charset.is_some_and(|charset| !charset.starts_with("utf"));
        Self { parser: Box::new(Parser::new_with_size()), writer: Writer { is_eight_bit, ..Writer::default() } }
    }

    /// Returns what may be shown of the job's next bytes. An unfinished sequence waits for its end.
    pub fn apply(&mut self, bytes: &[u8]) -> Vec<u8> {
        // Byte by byte, also because vte 0.15 can skip characters after one that was split between two calls.
        for &byte in bytes {
            match byte {
                ESC => self.writer.parameters.clear(),
                b'0'..=b';' if self.writer.parameters.len() < LONGEST_PARAMETERS => {
                    self.writer.parameters.push(byte.into());
                }
                _ => {}
            }
            if self.writer.is_eight_bit {
                self.parser.advance(&mut self.writer, char::from(byte).encode_utf8(&mut [0; 2]).as_bytes());
            } else {
                self.parser.advance(&mut self.writer, &[byte]);
            }
        }
        std::mem::take(&mut self.writer.output)
    }

    /// Without the keyboard a job cannot make the terminal type, since another program would read that.
    pub(super) fn set_has_keyboard(&mut self, has_keyboard: bool) {
        self.writer.has_keyboard = has_keyboard;
    }

    pub(super) fn modes(&mut self) -> &mut Modes {
        &mut self.writer.modes
    }

    /// When a query was last passed on.
    pub(super) fn take_latest_query(&mut self) -> Option<Instant> {
        self.writer.latest_query.take()
    }
}

impl Writer {
    fn admits(&mut self, effect: Option<Effect>) -> bool {
        match effect {
            Some(Effect::Draws) => true,
            Some(Effect::ChangesInput) => self.has_keyboard,
            Some(Effect::Queries) if self.has_keyboard => {
                self.latest_query = Some(Instant::now());
                true
            }
            Some(Effect::Queries) | None => false,
        }
    }

    fn write(&mut self, parts: &[&[u8]]) {
        for part in parts {
            self.output.extend_from_slice(part);
        }
    }

    fn switch_private_modes(&mut self, numbers: &[u16], switch: u8) {
        let mut allowed = Vec::new();
        for &number in numbers {
            if self.admits(sequences::private_mode(number)) {
                self.modes.set_private(number, switch == b'h');
                allowed.push(number.to_string());
            }
        }
        if !allowed.is_empty() {
            self.write(&[b"\x1b[?", allowed.join(";").as_bytes(), &[switch]]);
        }
    }
}

impl Perform for Writer {
    fn print(&mut self, character: char) {
        // DEL arrives here, and so does a C1 control that was encoded as UTF-8.
        if character.is_control() || self.is_in_title {
            return;
        }
        if self.is_eight_bit {
            self.output.push(character as u8);
        } else {
            self.output.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }

    fn execute(&mut self, byte: u8) {
        self.is_in_title = false;
        if sequences::is_allowed_control(byte) {
            self.output.push(byte);
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], is_cut: bool, last: u8) {
        self.is_in_title = intermediates.is_empty() && last == b'k';
        if !is_cut && sequences::is_allowed_escape(intermediates, last) {
            self.write(&[&[ESC], intermediates, &[last]]);
        }
    }

    fn csi_dispatch(&mut self, params: &Params, prefix: &[u8], is_cut: bool, last: char) {
        let last = last as u8;
        let is_colour = prefix.is_empty() && last == b'm';
        if is_cut || self.parameters.len() >= LONGEST_PARAMETERS || (self.parameters.contains(':') && !is_colour) {
            return;
        }
        let numbers: Vec<u16> = params.iter().flatten().copied().collect();
        if prefix == b"?" && matches!(last, b'h' | b'l') {
            return self.switch_private_modes(&numbers, last);
        }
        if self.admits(sequences::control_sequence(prefix, &numbers, last)) {
            self.modes.observe(prefix, &numbers, last);
            let has_marker = matches!(prefix.first(), Some(b'<'..=b'?'));
            let (marker, intermediates) = prefix.split_at(has_marker.into());
            let parameters = std::mem::take(&mut self.parameters);
            self.write(&[b"\x1b[", marker, parameters.as_bytes(), intermediates, &[last]]);
        }
    }

    fn osc_dispatch(&mut self, fields: &[&[u8]], ends_with_bell: bool) {
        let command = fields.join(&b';');
        let end: &[u8] = if ends_with_bell { b"\x07" } else { b"\x1b\\" };
        if let [b"8", options, url @ ..] = fields {
            let is_whole = command.len() < LONGEST_COMMAND && fields.len() < MOST_FIELDS;
            let is_allowed = is_whole && sequences::is_allowed_link(options, &url.join(&b';'));
            // Any other link still ends the one before it.
            self.write(&[b"\x1b]", if is_allowed { &command } else { b"8;;" }, end]);
        } else if self.admits(sequences::system_command(fields)) {
            self.write(&[b"\x1b]", &command, end]);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn filter() -> Filter {
        let mut filter = Filter::new(&Environment::default());
        filter.set_has_keyboard(true);
        filter
    }

    fn shown(text: impl AsRef<[u8]>) -> String {
        String::from_utf8(filter().apply(text.as_ref())).unwrap()
    }

    #[test]
    fn what_acts_outside_the_screen_is_dropped() {
        for (what, sequence) in [
            ("clipboard write", "\x1b]52;c;eA==\x07"),
            ("clipboard read", "\x1b]52;c;?\x1b\\"),
            ("clipboard, with a leading zero", "\x1b]052;c;eA==\x07"),
            ("kitty's clipboard", "\x1b]5522;type=read;\x1b\\"),
            ("notifications", "\x1b]9;x\x07\x1b]99;;x\x1b\\\x1b]777;notify;a;b\x07"),
            ("file transfer", "\x1b]1337;File=name=eA==:eA==\x07\x1b]5113;ac=send\x1b\\"),
            ("title, directory and font", "\x1b]0;x\x07\x1bkx\x1b\\\x1b]7;file:///\x07\x1b]50;?\x07"),
            ("palette", "\x1b]4;1;#000000\x07\x1b]10;#000000\x07\x1b]4;x;?\x07"),
            ("kitty's graphics and remote control", "\x1b_Gt=f;eA==\x1b\\\x1bP@kitty-cmd{}\x1b\\"),
            ("tmux passthrough", "\x1bPtmux;\x1b\x1b]52;c;eA==\x07\x1b\\"),
            ("screen passthrough", "\x1bP\x1b]52;c;eA==\x07\x1b\\"),
            ("tmux control mode", "\x1bP1000p%begin\x1b\\"),
            ("queries that echo text", "\x1bP$qy\x1b\\\x1bP+q79\x1b\\\x05\x1b[21t\x1b[20t\x1b[1;1;1;1;1;1*y"),
            ("key definitions", "\x1bP1;1|17/79\x1b\\\x1b[0;59;121p"),
            ("window", "\x1b[3;0;0t\x1b[8;9;9t\x1b[2t\x1b[14:21t\x1b[65557t\x1b[?3h"),
            ("printing", "\x1b[5i\x1b[i\x1b[?5i"),
            ("other emulations", "\x1b[?2l\x1b[?38h\x1b%@\x1b G\x1b[2h\x1b[12l"),
            ("privacy message", "\x1b^x\x1b\\\x1bXx\x1b\\"),
        ] {
            assert_eq!(shown(format!("a{sequence}b")), "ab", "{what}");
        }
    }

    #[test]
    fn colours_the_mouse_and_full_screen_drawing_pass_unchanged() {
        let text = "é\u{1f980}\t\r\n\x07\x1b[m\x1b[1;38;5;0m\x1b[4:3;38:2::1:2:3m\x1b[?1049h\x1b[;5H\x1b[2;r\x1b[2J\x1b(0q\
            \x1b(B\x1b7\x1bM\x1b[?1006;1000h\x1b[?2004l\x1b[2 q\x1b[>1u\x1b[<u\x1b[>4;2m\x1b[6n\x1b[c\x1b[?2026$p\
            \x1b]11;?\x07\x1b]8;id=1;https://a.test/a;b\x1b\\link\x1b]8;;\x1b\\";
        assert_eq!(shown(text), text);
    }

    #[test]
    fn a_mode_or_link_that_is_not_allowed_is_taken_out_alone() {
        assert_eq!(shown("\x1b[?25;3;1000h"), "\x1b[?25;1000h");
        assert_eq!(shown("\x1b]8;;ssh://a.test\x07text"), "\x1b]8;;\x07text");
        assert_eq!(shown("\x1b]8;;http://a\u{9c}\u{9d}52\x07"), "\x1b]8;;\x07");
    }

    #[test]
    fn no_eight_bit_control_gets_through_in_any_encoding() {
        assert_eq!(shown(b"\x9d52;c\x9c \xc2\x9b21t \xff \xe0\x82\x9b"), "52;c 21t \u{fffd} \u{fffd}");
        let mut env = Environment::default();
        env.set("LANG", "de_DE.ISO-8859-1");
        assert_eq!(Filter::new(&env).apply(b"gr\xfc\xdf \xc3\x9d52\x1b[m"), b"gr\xfc\xdf \xc352\x1b[m");
    }

    #[test]
    fn an_unfinished_or_endless_sequence_reaches_nobody() {
        for start in ["\x1b", "\x1b[2", "\x1b]52;c;", "\x1bP"] {
            assert_eq!(shown(format!("a{start}")), "a");
        }
        let long = "0".repeat(100_000);
        assert_eq!(shown(format!("\x1b[{long}1m\x1b]52;{long}\x07\x1b]8;;http://{long}\x07a")), "\x1b]8;;\x07a");
    }

    #[test]
    fn a_job_without_the_keyboard_cannot_make_the_terminal_type() {
        let output = Filter::new(&Environment::default()).apply(b"\x1b[6n\x1b[?1003h\x1b[>1u\x1b]11;?\x07\x1b[1mx");
        assert_eq!(output, b"\x1b[1mx");
    }

    #[test]
    fn what_a_job_has_switched_on_is_off_for_a_question_and_for_the_shell() {
        let mut filter = filter();
        filter.apply(b"\x1b[?1000;1004;2004h\x1b[?1004l\x1b[?7l\x1b[2;3r\x1b[>8u\x1b[>1u\x1b[>4;2m");
        let modes = filter.modes();
        assert!(modes.enter_question().ends_with("\x1b[0m\x1b[?1000l\x1b[?7h\x1b7\x1b[r\x1b8\x1b[>0u"));
        assert_eq!(modes.leave_question(), "\x1b[?1000h\x1b[?7l\x1b7\x1b[2;3r\x1b8\x1b[<u");
        assert_eq!(modes.enter_shell(), "\x1b[?1000l\x1b[?2004l\x1b[<2u\x1b[>4m");
        assert_eq!(modes.leave_shell(), "\x1b[?1000h\x1b[?2004h");
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]
        /// If dropping one sequence could join its neighbours into another, a second pass would drop that.
        #[test]
        fn the_output_is_clean_however_the_input_is_split(
            pieces in prop::collection::vec(prop::sample::select(vec![
                &b"\x1b"[..], b"\x1b[", b"\x1b]", b"\x1bP", b"\x1b\\", b"\x07", b"\x18", b"\n", b"52;", b"8;;", b"http://",
                b"21", b"6", b"?", b"$", b":", b"t", b"m", b"n", b"h", b"k", b"\xc2", b"\x9d", b"\xa9", b"\xe2",
            ]), 0..16),
            cut: prop::sample::Index,
        ) {
            let input = pieces.concat();
            let (first, second) = input.split_at(cut.index(input.len() + 1));
            let mut filter = filter();
            let output = String::from_utf8([filter.apply(first), filter.apply(second)].concat()).unwrap();
            prop_assert_eq!(&shown(&input), &output);
            prop_assert_eq!(&shown(format!("{output}end")), &format!("{output}end"));
            prop_assert!(!output.contains("\x1b]52") && !output.contains("\x1b[21t") && !output.contains("\x1bP"));
        }
    }
}
