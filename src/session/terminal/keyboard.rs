//! The thread that reads the user's keys, and gives each to the job or to a question.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::termios::{self, LocalModes};
use tokio::sync::oneshot;

use super::presses::Presses;
use super::prompt::{Action, Prompt};
use super::screen::Screen;
use crate::authority::Choice;

/// How often a job whose input is not the terminal is checked for wanting the keys that wait there.
const ASK_EVERY: Duration = Duration::from_millis(30);
/// The thread may be waiting for a job that has stopped reading. It reads no key before its next message.
const RELEASE_PATIENCE: Duration = Duration::from_secs(1);

enum Message {
    /// With the keys that have been read already.
    Take(Vec<u8>),
    /// The sender is dropped once that is done.
    Release(mpsc::Sender<()>),
    Ask {
        text: String,
        has_lifetimes: bool,
        reply: oneshot::Sender<Choice>,
    },
    Withdraw,
    /// Also ends any question.
    Quit,
}

/// Steers the thread.
#[derive(Clone)]
pub struct Keyboard {
    messages: mpsc::Sender<Message>,
    /// Counts the messages, so that the thread can wait for them and for keys at once.
    wake: Arc<OwnedFd>,
    pub presses: Arc<Presses>,
}

struct Reader {
    terminal: BorrowedFd<'static>,
    to_job: File,
    /// What to send for an end of input, which the user's terminal consumes unless it is raw.
    end_of_input: u8,
    screen: Arc<Screen>,
    messages: mpsc::Receiver<Message>,
    wake: Arc<OwnedFd>,
    presses: Arc<Presses>,
    /// Otherwise the keys are the shell's.
    is_taken: bool,
    job_has_had_keys: bool,
    prompt: Prompt,
    question: Option<(String, oneshot::Sender<Choice>)>,
}

impl Keyboard {
    pub fn start(
        terminal: BorrowedFd<'static>,
        to_job: File,
        end_of_input: u8,
        screen: Arc<Screen>,
    ) -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?);
        let keyboard = Self { messages: sender, wake: wake.clone(), presses: Arc::default() };
        let mut reader = Reader {
            terminal,
            to_job,
            end_of_input,
            screen,
            messages,
            wake,
            presses: keyboard.presses.clone(),
            is_taken: false,
            job_has_had_keys: false,
            prompt: Prompt::default(),
            question: None,
        };
        thread::Builder::new().spawn(move || {
            let _ = reader.run();
            reader.screen.leave_question("");
        })?;
        Ok(keyboard)
    }

    pub fn take(&self, typed_ahead: Vec<u8>) {
        self.send(Message::Take(typed_ahead));
    }

    /// Ends any question, and leaves further keys to the shell.
    pub fn release(&self) {
        let (sender, done) = mpsc::channel();
        self.send(Message::Release(sender));
        let _ = done.recv_timeout(RELEASE_PATIENCE);
    }

    /// The sender of the answer is dropped if none can come.
    pub fn ask(&self, text: String, has_lifetimes: bool) -> oneshot::Receiver<Choice> {
        let (reply, answer) = oneshot::channel();
        self.send(Message::Ask { text, has_lifetimes, reply });
        answer
    }

    pub fn withdraw_question(&self) {
        self.send(Message::Withdraw);
    }

    pub fn quit(&self) {
        self.send(Message::Quit);
    }

    /// This fails only if the thread has ended, with the user's terminal.
    fn send(&self, message: Message) {
        let _ = self.messages.send(message);
        let _ = rustix::io::write(&self.wake, &1_u64.to_ne_bytes());
    }
}

impl Reader {
    fn run(&mut self) -> io::Result<()> {
        let is_piped = !io::stdin().is_terminal();
        let mut buffer = [0; 4096];
        loop {
            let events = self.wait()?;
            match self.messages.try_recv() {
                Ok(Message::Quit) | Err(TryRecvError::Disconnected) => return Ok(()),
                Ok(message) => {
                    self.obey(message)?;
                    continue;
                }
                Err(TryRecvError::Empty) => {}
            }
            let actions = match events {
                _ if events.is_empty() => self.prompt.on_silence(Instant::now()),
                // Unless the job asks on `/dev/tty`, the keys are for another program in the pipeline, or for the shell.
                PollFlags::IN if is_piped && !wants_keys(&self.to_job) => {
                    thread::sleep(ASK_EVERY);
                    continue;
                }
                PollFlags::IN => match retry_on_intr(|| rustix::io::read(self.terminal, &mut buffer))? {
                    0 => vec![Action::SendToJob(vec![self.end_of_input])],
                    length => self.prompt.on_input(&buffer[..length], Instant::now()),
                },
                _ => return self.to_job.write_all(&[self.end_of_input]),
            };
            self.perform(actions)?;
        }
    }

    /// Waits for a key, a message or the prompt's deadline, and returns the terminal's events. A read that waits could
    /// not be called off when the keys become the shell's.
    fn wait(&self) -> io::Result<PollFlags> {
        let left = self.prompt.deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        let mut watched = [PollFd::new(&self.wake, PollFlags::IN), PollFd::new(&self.terminal, PollFlags::IN)];
        let count = if self.is_taken { 2 } else { 1 };
        retry_on_intr(|| poll(&mut watched[..count], timeout.as_ref()))?;
        if !watched[0].revents().is_empty() {
            rustix::io::read(&self.wake, &mut [0; 8])?;
        }
        Ok(watched[1].revents())
    }

    fn obey(&mut self, message: Message) -> io::Result<()> {
        match message {
            Message::Take(typed_ahead) => {
                self.is_taken = true;
                if !typed_ahead.is_empty() {
                    let actions = self.prompt.on_input(&typed_ahead, Instant::now());
                    self.perform(actions)?;
                }
            }
            Message::Release(_done) => {
                self.is_taken = false;
                self.withdraw_question()?;
            }
            Message::Ask { text, has_lifetimes, reply } => {
                self.prompt.has_lifetimes = has_lifetimes;
                self.question = Some((text, reply));
                let actions = self.prompt.ask(Instant::now());
                self.perform(actions)?;
            }
            Message::Withdraw | Message::Quit => self.withdraw_question()?,
        }
        Ok(())
    }

    fn withdraw_question(&mut self) -> io::Result<()> {
        self.question = None;
        self.screen.leave_question(" (not answered)");
        let held = self.prompt.withdraw();
        self.send_to_job(&held)
    }

    fn send_to_job(&mut self, keys: &[u8]) -> io::Result<()> {
        self.job_has_had_keys |= !keys.is_empty();
        self.presses.note(keys);
        self.to_job.write_all(keys)
    }

    /// A plain `y` is an answer only while it can be meant for nothing else: the job shows no prompt, has had no key
    /// and waits for none. Otherwise each invitation has a new code, since the job may have got the start of the last.
    fn invite(&mut self) -> io::Result<()> {
        let needs_code = self.job_has_had_keys || self.screen.shows_prompt() || wants_keys(&self.to_job);
        let code = if needs_code { random_code()? } else { String::new() };
        if self.prompt.has_lifetimes {
            self.screen.write(&format!(" {code}s allows it for the session, and {code}p for the project."));
        }
        if needs_code {
            self.screen.write(&format!(" Allow it? Type {code}y or {code}n: "));
        } else {
            self.screen.write(" Allow it? [y/N] ");
        }
        self.prompt.invite(code);
        Ok(())
    }

    fn perform(&mut self, actions: Vec<Action>) -> io::Result<()> {
        for action in actions {
            match action {
                Action::Show => self.screen.enter_question(self.question.as_ref().map_or("", |(text, _)| text)),
                Action::Invite => self.invite()?,
                Action::Postpone => self.screen.leave_question(" (stop typing to answer)"),
                Action::SendToJob(keys) => self.send_to_job(&keys)?,
                Action::Answer(choice) => {
                    let is_heard = self.question.take().is_some_and(|(_, reply)| reply.send(choice).is_ok());
                    self.screen.leave_question(match choice {
                        _ if !is_heard => "(too late)",
                        Choice::Deny => "no",
                        Choice::Allow | Choice::AllowSession | Choice::AllowProject => "yes",
                    });
                }
            }
        }
        Ok(())
    }
}

/// Four digits.
fn random_code() -> io::Result<String> {
    let mut bytes = [0; 4];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:04}", u32::from_ne_bytes(bytes) % 10_000))
}

/// Whether a program waits for a line from the job's terminal, or has set it up to take single keys.
fn wants_keys(master: &File) -> bool {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    // A read of no bytes takes no input, and is turned away only while another read is waiting.
    let is_being_read = |slave: OwnedFd| {
        rustix::io::ioctl_fionbio(&slave, true).is_ok() && rustix::io::read(&slave, &mut [0; 0]) == Err(Errno::AGAIN)
    };
    termios::tcgetattr(master).is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON))
        || ioctl_tiocgptpeer(master, flags).is_ok_and(is_being_read)
}
