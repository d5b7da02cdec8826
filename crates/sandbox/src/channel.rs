//! Typed messages, with descriptors attached, between two of Corral's processes.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A longer message travels in a memory file, so that every message is one packet.
const INLINE_BYTES: usize = 4096;
/// The packet that says so. It is not JSON.
const IN_FILE: &[u8] = b"\0";
pub const MAX_BYTES: u64 = 64 << 20;
const MAX_DESCRIPTORS: usize = 64;

/// A message and the descriptors that came with it.
pub type Received<T> = (T, Vec<OwnedFd>);

/// One end of a `SOCK_SEQPACKET` connection.
#[derive(Debug)]
pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (a, b) = rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(a), Self(b)))
    }

    /// The channel that a re-executed process was given as its standard input.
    pub fn from_stdin() -> io::Result<Self> {
        io::stdin().as_fd().try_clone_to_owned().map(Self)
    }

    pub fn connect(path: &Path) -> io::Result<Self> {
        Self::connect_with(path, SocketFlags::CLOEXEC)
    }

    /// Fails where the listener's queue is full. The channel is [`Self::impatient`].
    pub fn connect_at_once(path: &Path) -> io::Result<Self> {
        Self::connect_with(path, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)
    }

    fn connect_with(path: &Path, flags: SocketFlags) -> io::Result<Self> {
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        Ok(Self(socket))
    }

    /// Makes sending fail, where it would have waited for a peer that has stopped reading.
    pub fn impatient(self) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&self.0, true)?;
        Ok(self)
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        if body.len() <= INLINE_BYTES {
            return self.send_packet(&body, descriptors);
        }
        let mut file = File::from(memfd_create("corral-message", MemfdFlags::CLOEXEC)?);
        file.write_all(&body)?;
        self.send_packet(IN_FILE, &[descriptors, &[file.as_fd()]].concat())
    }

    fn send_packet(&self, packet: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        retry_on_intr(|| rustix::net::sendmsg(&self.0, &[IoSlice::new(packet)], &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Blocks for the next message. `None` means that the peer has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<Received<T>>> {
        self.receive_with(RecvFlags::empty(), MAX_BYTES)
    }

    /// Like [`Self::receive`], but fails with `ErrorKind::WouldBlock` if nothing is waiting. A message of more than `most`
    /// bytes is dropped unread, with `ErrorKind::FileTooLarge`.
    pub fn try_receive<T: DeserializeOwned>(&self, most: u64) -> io::Result<Option<Received<T>>> {
        self.receive_with(RecvFlags::DONTWAIT, most)
    }

    /// Whether a message is waiting, or the peer has gone.
    pub fn has_news(&self) -> bool {
        rustix::net::recv(&self.0, &mut [0_u8], RecvFlags::DONTWAIT | RecvFlags::PEEK) != Err(Errno::AGAIN)
    }

    /// Like [`Self::has_news`], and blocks for that until `deadline`.
    pub fn has_news_by(&self, deadline: Instant) -> bool {
        !self.events(PollFlags::IN, deadline).is_empty()
    }

    /// Whether the peer has gone, even if its messages are still waiting.
    pub fn is_closed(&self) -> bool {
        self.events(PollFlags::empty(), Instant::now()).contains(PollFlags::HUP)
    }

    fn events(&self, wanted: PollFlags, deadline: Instant) -> PollFlags {
        let mut watched = [PollFd::new(&self.0, wanted)];
        let _ = retry_on_intr(|| {
            let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap_or_default();
            poll(&mut watched, Some(&timeout))
        });
        watched[0].revents()
    }

    /// Sends a request and blocks for its reply.
    pub fn call<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<Received<T>> {
        self.send(request, descriptors)?;
        self.receive()?.ok_or_else(|| io::Error::new(io::ErrorKind::UnexpectedEof, "the other process has ended"))
    }

    fn receive_with<T: DeserializeOwned>(&self, flags: RecvFlags, most: u64) -> io::Result<Option<Received<T>>> {
        let mut packet = [0; INLINE_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = flags | RecvFlags::CMSG_CLOEXEC;
        let received = loop {
            match rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut packet)], &mut control, flags) {
                // A peer that closed with our messages unread is reported once, ahead of what it sent before.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                other => break other?,
            }
        };
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        if received.flags.intersects(ReturnFlags::TRUNC | ReturnFlags::CTRUNC) {
            return Err(io::Error::other("a message or its descriptors did not fit; check the limit on open files"));
        }
        let message = match &packet[..received.bytes] {
            [] => return Ok(None),
            IN_FILE => serde_json::from_slice(&read_body(descriptors.pop(), most)?)?,
            body => serde_json::from_slice(body)?,
        };
        Ok(Some((message, descriptors)))
    }
}

/// Makes a listening, non-blocking socket at `path`, on which channels arrive.
pub fn listen(path: &Path) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    rustix::net::listen(&socket, libc::SOMAXCONN)?;
    Ok(socket)
}

fn read_body(file: Option<OwnedFd>, most: u64) -> io::Result<Vec<u8>> {
    let file = File::from(file.ok_or_else(|| io::Error::other("a message came without its body"))?);
    // Only a file in memory has seals. A read from any other might never return.
    rustix::fs::fcntl_get_seals(&file)?;
    let size = file.metadata()?.len();
    if size > most {
        let cause = format!("a message of {size} bytes is past the limit of {most}");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    let mut body = vec![0; size as usize];
    file.read_exact_at(&mut body, 0)?;
    Ok(body)
}

/// Takes the `N` descriptors that a message must carry.
pub fn exactly<const N: usize>(descriptors: Vec<OwnedFd>) -> io::Result<[OwnedFd; N]> {
    descriptors.try_into().map_err(|_| io::Error::other(format!("a message came without its {N} descriptors")))
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_long_messages_keep_their_descriptors() {
        let (a, b) = Channel::pair().unwrap();
        for text in ["x".to_owned(), "x".repeat(1 << 20)] {
            a.send(&text, &[io::stderr().as_fd()]).unwrap();
            let (received, descriptors) = b.receive::<String>().unwrap().unwrap();
            assert_eq!((received, descriptors.len()), (text, 1));
        }
    }

    #[test]
    fn a_last_message_survives_a_peer_that_left_ours_unread() {
        let (a, b) = Channel::pair().unwrap();
        b.send(&"unread", &[]).unwrap();
        a.send(&"last", &[]).unwrap();
        drop(a);
        assert_eq!(b.receive::<String>().unwrap().unwrap().0, "last");
        assert!(b.receive::<String>().unwrap().is_none());
    }

    proptest::proptest! {
            #![proptest_config(crate::seeded(500))]

            #[test]
            fn a_bad_packet_is_an_error_and_the_next_message_arrives_whole(
                packet in proptest::prop_oneof!["[\\x00\\[{\"1]{1,3}", "(?s).{1,3000}"],
                with_pipe: bool,
                length in INLINE_BYTES - 8..INLINE_BYTES + 8,
            ) {
    let (a, b) = Channel::pair()?;
    let (pipe, _open) = io::pipe()?;
                a.send_packet(packet.as_bytes(), &[pipe.as_fd()][..with_pipe.into()])?;
                a.send(&"x".repeat(length), &[])?;
                proptest::prop_assert!(b.receive::<[bool; 2]>().is_err());
                let (text, descriptors) = b.receive::<String>()?.unwrap();
                proptest::prop_assert_eq!((text.len(), descriptors.len()), (length, 0));
            }
        }
}
