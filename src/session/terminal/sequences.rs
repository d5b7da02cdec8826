//! The escape sequences that a job may send to the user's terminal. Whatever is not named here is dropped.
//!
//! The names are those of ECMA-48 and of xterm's `ctlseqs`.

/// What an allowed sequence does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It changes what the screen shows.
    Draws,
    /// The terminal types a reply, in which the job chooses nothing but numbers.
    Queries,
    /// It changes what the terminal types, as for the mouse or for modified keys.
    ChangesInput,
}

pub const AUTOWRAP: u16 = 7;
pub const SIDE_MARGINS: u16 = 69;
pub const BRACKETED_PASTE: u16 = 2004;

/// BEL, BS, HT, LF, VT, FF, CR, SO and SI. ENQ would have the terminal type its answerback.
pub fn is_allowed_control(byte: u8) -> bool {
    (0x07..=0x0f).contains(&byte)
}

/// `ESC intermediates last`
pub fn is_allowed_escape(intermediates: &[u8], last: u8) -> bool {
    match intermediates {
        // The saved cursor, the keypad, index, next line, tab set, reverse index and reset.
        [] => b"78=>DEHMc".contains(&last),
        // ASCII, the British set and line drawing.
        [b'(' | b')' | b'*' | b'+'] => b"AB0".contains(&last),
        // Double-size lines, and the alignment pattern.
        [b'#'] => b"34568".contains(&last),
        _ => false,
    }
}

/// `CSI marker numbers intermediates last`, where `prefix` is the marker and the intermediates. DEC's modes are left to
/// [`private_mode`].
pub fn control_sequence(prefix: &[u8], numbers: &[u16], last: u8) -> Option<Effect> {
    let effect = match (prefix, last, numbers) {
        // Cursor movement, editing, scrolling, tabs, colours and margins.
        (b"", b'@'..=b'M' | b'P' | b'S' | b'T' | b'X' | b'Z' | b'`' | b'a' | b'b' | b'd'..=b'g', _) => Effect::Draws,
        (b"", b'm' | b'r' | b's' | b'u', _) => Effect::Draws,
        // Insert mode.
        (b"", b'h' | b'l', [4]) => Effect::Draws,
        // Selective erasure, the cursor's shape, and soft reset.
        (b"?", b'J' | b'K', _) | (b" " | b"\"", b'q', _) | (b"!", b'p', _) => Effect::Draws,
        // Copying, filling and erasing a rectangle.
        (b"$", b'v' | b'x' | b'z', _) => Effect::Draws,

        // What kind of terminal it is.
        (b"" | b">", b'c', [0]) | (b">", b'q', [0]) => Effect::Queries,
        // Its status, the cursor's position, and whether the theme is dark.
        (b"", b'n', [5 | 6]) | (b"?", b'n', [6 | 996]) => Effect::Queries,
        // The size of the text area and of a cell. The other numbers move the window, or report its title.
        (b"", b't', [14 | 16 | 18]) => Effect::Queries,
        // The state of a mode, and of kitty's keyboard protocol.
        (b"$" | b"?$", b'p', [_]) | (b"?", b'u', [0]) => Effect::Queries,

        // Kitty's keyboard protocol, and xterm's modifyOtherKeys.
        (b">" | b"<" | b"=", b'u', _) | (b">", b'm', [4] | [4, _]) => Effect::ChangesInput,
        _ => return None,
    };
    Some(effect)
}

/// The number in `CSI ? number h` or `CSI ? number l`.
pub fn private_mode(number: u16) -> Option<Effect> {
    match number {
        // Cursor keys, the keypad, reverse video, origin, wrapping, the cursor, and the alternate screen.
        1 | 66 | 5 | 6 | AUTOWRAP | 45 | SIDE_MARGINS | 12 | 25 | 47 | 1047..=1049 => Some(Effect::Draws),
        // Synchronised output, and grapheme clusters.
        2026 | 2027 => Some(Effect::Draws),
        // The mouse, and reports of the focus, the theme and the size.
        9 | 1000 | 1002..=1007 | 1015 | 1016 | BRACKETED_PASTE | 2031 | 2048 => Some(Effect::ChangesInput),
        _ => None,
    }
}

/// `OSC fields ST`. Links are left to [`is_allowed_link`].
pub fn system_command(fields: &[&[u8]]) -> Option<Effect> {
    match fields {
        // The colours of the text, the background, the cursor and the palette.
        [b"10" | b"11" | b"12", b"?"] => Some(Effect::Queries),
        [b"4", index, b"?"] if index.iter().all(u8::is_ascii_digit) => Some(Effect::Queries),
        _ => None,
    }
}

/// A click on a link of any other scheme could start a program outside the sandbox.
pub fn is_allowed_link(options: &[u8], url: &[u8]) -> bool {
    let is_web = url.starts_with(b"https://") || url.starts_with(b"http://");
    is_web && options.iter().chain(url).all(u8::is_ascii_graphic)
}
