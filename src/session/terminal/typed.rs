//! Follows the line that the user is typing, for as long as they only type, paste and rub out.

const LONGEST_LINE: usize = 4096;
const PASTE_MARKS: [&str; 2] = ["\x1b[200~", "\x1b[201~"];

#[derive(Default)]
pub struct Typed {
    line: String,
    /// Some key has done what cannot be followed.
    is_lost: bool,
}

impl Typed {
    /// Returns the line that these keys enter, if it is known.
    pub fn take_in(&mut self, keys: &[u8]) -> Option<String> {
        let keys = PASTE_MARKS.iter().fold(String::from_utf8_lossy(keys).into_owned(), |keys, it| keys.replace(it, ""));
        let mut entered = None;
        for key in keys.replace("\x1b[13u", "\r").chars() {
            match key {
                '\r' | '\x03' | '\x15' => {
                    let Self { line, is_lost } = std::mem::take(self);
                    entered = (key == '\r' && !is_lost).then_some(line);
                }
                '\x7f' => _ = self.line.pop(),
                '\t' => self.line.push(' '),
                _ if key.is_control() || self.line.len() >= LONGEST_LINE => self.is_lost = true,
                _ => self.line.push(key),
            }
        }
        entered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_known_until_the_cursor_moves() {
        let mut typed = Typed::default();
        let lines = ["/add-dir x\x7f", "\x1b[200~/é b\x1b[201~\r", "a\x1b[Db\r", "no\x15next\r"];
        assert_eq!(
            lines.map(|keys| typed.take_in(keys.as_bytes())),
            [None, Some("/add-dir /é b".into()), None, Some("next".into())]
        );
    }
}
