//! Connects to the bus, and refuses calls that are too large before anything parses them.
//!
//! zbus quotes an unknown path, interface or property in its error, and a bus drops whoever sends a message past its
//! limit. So without this, any user could have the daemon dropped with a call that is just within that limit.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::sync::Arc;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use zbus::address::transport::{Transport, UnixSocket};
use zbus::connection::Builder;
use zbus::connection::socket::{BoxedSplit, ReadHalf, Split, WriteHalf};
use zbus::export::async_trait::async_trait;
use zbus::message::{Flags, Type};
use zbus::{Address, Connection, DBusError, Message};

use super::{Error, census, say};

/// Twice the kernel's usual bound on a program's arguments, and an eighth of the system bus's on a message.
const LARGEST_CALL: usize = 4 << 20;
/// More than the arguments that the kernel usually lets a program have.
const MOST_VALUES: usize = 250_000;
/// A smaller call cannot hold that many.
const UNCOUNTED: usize = 16 << 10;
/// The most that the kernel passes at once.
const MOST_DESCRIPTORS: usize = 253;

pub async fn connect(address: Address) -> zbus::Result<Connection> {
    let place = match address.transport() {
        Transport::Unix(unix) => match unix.path() {
            UnixSocket::File(path) => Some(SocketAddr::from_pathname(path)?),
            UnixSocket::Abstract(name) => Some(SocketAddr::from_abstract_name(name.as_encoded_bytes())?),
            _ => None,
        },
        _ => None,
    };
    let place = place.ok_or_else(|| io::Error::other(format!("{address} is not a Unix socket")))?;
    let stream = std::os::unix::net::UnixStream::connect_addr(&place)?;
    stream.set_nonblocking(true)?;
    let (socket, (refusals, mut queued)) = (Socket(UnixStream::from_std(stream)?.into()), mpsc::unbounded_channel());
    let halves: BoxedSplit = Split::new(Box::new(Screen { socket: socket.clone(), refusals }), Box::new(socket));
    let bus = Builder::socket(halves).build().await?;
    let sender = bus.clone();
    tokio::spawn(async move {
        while let Some(refusal) = queued.recv().await {
            sender.send(&refusal).await.unwrap_or_else(say);
        }
    });
    Ok(bus)
}

/// Why a message is refused, if it is.
fn excess(message: &Message) -> Option<String> {
    if message.message_type() != Type::MethodCall {
        None
    } else if message.data().len() > LARGEST_CALL {
        Some(format!("the call is larger than {} MiB. Pass long text in a file", LARGEST_CALL >> 20))
    } else if message.body().len() > UNCOUNTED && !census::holds_at_most(message, MOST_VALUES) {
        Some(format!("the call holds more than {MOST_VALUES} values. Pass long lists in a file"))
    } else {
        None
    }
}

/// Hands zbus every message but the calls that it refuses.
#[derive(Debug)]
struct Screen {
    socket: Socket,
    refusals: mpsc::UnboundedSender<Message>,
}

#[async_trait]
impl ReadHalf for Screen {
    async fn receive_message(
        &mut self,
        seq: u64,
        bytes: &mut Vec<u8>,
        descriptors: &mut Vec<OwnedFd>,
    ) -> zbus::Result<Message> {
        loop {
            let message = self.socket.receive_message(seq, bytes, descriptors).await?;
            let Some(cause) = excess(&message) else { return Ok(message) };
            if !message.primary_header().flags().contains(Flags::NO_REPLY_EXPECTED) {
                let _ = self.refusals.send(Error::InvalidArgs(cause).create_reply(&message.header())?);
            }
        }
    }

    async fn recvmsg(&mut self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        self.socket.recvmsg(buffer).await
    }

    fn can_pass_unix_fd(&self) -> bool {
        true
    }
}

/// zbus does not lend out its own transport.
#[derive(Clone, Debug)]
struct Socket(Arc<UnixStream>);

#[async_trait]
impl ReadHalf for Socket {
    async fn recvmsg(&mut self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let received =
                rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(buffer)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
            let mut descriptors = Vec::new();
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(rights) = message {
                    descriptors.extend(rights);
                }
            }
            Ok((received.bytes, descriptors))
        };
        self.0.async_io(Interest::READABLE, receive).await
    }
}

#[async_trait]
impl WriteHalf for Socket {
    async fn sendmsg(&mut self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<usize> {
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
                return Err(io::Error::other("too many descriptors for one message"));
            }
            Ok(rustix::net::sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
        };
        self.0.async_io(Interest::WRITABLE, send).await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both)?)
    }

    fn can_pass_unix_fd(&self) -> bool {
        true
    }
}
