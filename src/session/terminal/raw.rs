//! Makes the user's terminal raw, and keeps what was typed ahead as it was meant.
//!
//! A canonical terminal stores an end of input as a marked NUL byte, and Linux forgets the mark when it becomes raw. So
//! the finished lines are read first, in a mode that is still canonical and stores each further key as it is.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

/// How many bytes Linux queues for a terminal. Whatever follows those has come after the change of mode.
const QUEUE_SIZE: usize = 4096;
/// `_POSIX_VDISABLE`
const DISABLED: u8 = 0;

/// `current` are the terminal's settings, and `keys` is where it is read. Returns the keys that had to be read.
pub fn enter(terminal: BorrowedFd<'_>, keys: BorrowedFd<'_>, current: &Termios) -> Vec<u8> {
    let mut raw = current.clone();
    raw.make_raw();
    let mut typed = Vec::new();
    // A terminal that takes no settings has hung up, and a signal will say so.
    if current.local_modes.contains(LocalModes::ICANON) && stop_editing(terminal, &raw).is_ok() {
        typed = finished_lines(keys, current.special_codes[SpecialCodeIndex::VEOF]);
    }
    let _ = termios::tcsetattr(terminal, OptionalActions::Drain, &raw);
    typed
}

fn stop_editing(terminal: BorrowedFd<'_>, raw: &Termios) -> io::Result<()> {
    let mut literal = raw.clone();
    literal.local_modes |= LocalModes::ICANON;
    for key in [SpecialCodeIndex::VEOF, SpecialCodeIndex::VERASE, SpecialCodeIndex::VKILL] {
        literal.special_codes[key] = DISABLED;
    }
    Ok(termios::tcsetattr(terminal, OptionalActions::Drain, &literal)?)
}

/// The keys that give those lines on another terminal.
fn finished_lines(keys: BorrowedFd<'_>, end_of_input: u8) -> Vec<u8> {
    let mut typed = Vec::new();
    let mut line = [0; QUEUE_SIZE];
    let mut is_mid_line = false;
    while typed.len() < QUEUE_SIZE && has_line(keys) {
        match retry_on_intr(|| rustix::io::read(keys, &mut line)) {
            // In the middle of a line, the first such key only hands the line over.
            Ok(0) if is_mid_line => typed.extend([end_of_input; 2]),
            Ok(0) => typed.push(end_of_input),
            // What a shell's line editor has left unread also ends without a newline, so no key is added here.
            Ok(length) => typed.extend_from_slice(&line[..length]),
            Err(_) => break,
        }
        is_mid_line = typed.last().is_some_and(|last| ![b'\n', b'\r', end_of_input].contains(last));
    }
    typed
}

/// A terminal that has hung up has none, though a read would return at once.
fn has_line(keys: BorrowedFd<'_>) -> bool {
    let mut watched = [PollFd::from_borrowed_fd(keys, PollFlags::IN)];
    let polled = retry_on_intr(|| poll(&mut watched, Some(&Timespec::default())));
    polled.is_ok() && watched[0].revents() == PollFlags::IN
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::{Read, Write};
    use std::os::fd::AsFd;

    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

    use super::*;

    struct Pty {
        master: File,
        slave: File,
        canonical: Termios,
        raw: Termios,
    }

    impl Pty {
        fn new() -> Self {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = openpt(flags).unwrap();
            unlockpt(&master).unwrap();
            let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
            let canonical = termios::tcgetattr(&slave).unwrap();
            let mut raw = canonical.clone();
            raw.make_raw();
            Self { master: master.into(), slave: slave.into(), canonical, raw }
        }

        /// Types `keys` and a `$`, whose echo shows that the terminal has taken them in.
        fn type_ahead(&mut self, keys: &[u8]) {
            self.master.write_all(&[keys, b"$"].concat()).unwrap();
            read_through(&mut self.master, b'$');
        }

        fn set(&self, settings: &Termios) {
            termios::tcsetattr(&self.slave, OptionalActions::Now, settings).unwrap();
        }

        /// All that a job would get, up to a `$`.
        fn keys_for_job(&mut self) -> Vec<u8> {
            let mut keys = enter(self.slave.as_fd(), self.slave.as_fd(), &self.canonical);
            if !keys.ends_with(b"$") {
                keys.extend(read_through(&mut self.slave, b'$'));
            }
            keys
        }
    }

    fn read_through(file: &mut File, last: u8) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.last() != Some(&last) {
            let mut byte = [0];
            file.read_exact(&mut byte).unwrap();
            bytes.extend(byte);
        }
        bytes
    }

    #[test]
    fn an_end_of_input_and_a_nul_that_were_typed_ahead_each_stay_what_they_are() {
        for keys in [&b"\x04"[..], b"one\n\x04\x04two\n", b"half\x04\x04", b"\0\n\0"] {
            let mut pty = Pty::new();
            pty.type_ahead(keys);
            assert_eq!(pty.keys_for_job(), [keys, b"$"].concat());
        }
    }

    #[test]
    fn an_end_of_input_between_the_last_read_and_the_switch_is_kept() {
        let mut pty = Pty::new();
        let mut echoing = pty.raw.clone();
        echoing.local_modes |= LocalModes::ECHO;
        stop_editing(pty.slave.as_fd(), &echoing).unwrap();
        assert_eq!(finished_lines(pty.slave.as_fd(), 4), b"");
        pty.type_ahead(b"\x04\x7f");
        pty.set(&pty.raw);
        assert_eq!(read_through(&mut pty.slave, b'$'), b"\x04\x7f$");
    }

    #[test]
    fn what_a_line_editor_left_unread_gains_no_end_of_input() {
        let mut pty = Pty::new();
        pty.type_ahead(b"half");
        pty.set(&pty.raw);
        pty.set(&pty.canonical);
        assert_eq!(pty.keys_for_job(), b"half$");
    }

    #[test]
    fn a_terminal_that_has_hung_up_has_no_lines() {
        let Pty { master, slave, .. } = Pty::new();
        drop(master);
        assert_eq!(finished_lines(slave.as_fd(), 4), b"");
    }
}
