//! Connects to the bus, and refuses calls that are too large or too many before anything parses them.
//!
//! zbus quotes an unknown path, interface or property in its error, and a bus drops whoever sends a message past its
//! limit. So without this, any user could have the daemon dropped with a call that is just within that limit.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::sync::{Arc, Mutex};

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

use super::ledger::{Ledger, OpenCall};
use super::senders::Senders;
use super::{Error, census, lock, say};

/// Twice the kernel's usual bound on a program's arguments, and an eighth of the system bus's on a message.
const LARGEST_CALL: usize = 4 << 20;
/// More than the arguments that the kernel usually lets a program have.
const MOST_VALUES: usize = 250_000;
/// The start of every message, which holds its type and its flags.
const FIXED_HEADER: usize = 16;
/// The most that the kernel passes at once.
const MOST_DESCRIPTORS: usize = 253;

pub async fn connect(address: Address) -> zbus::Result<(Connection, Arc<Senders>)> {
    let senders = Arc::new(Senders::new(&screened(&address, None).await?).await?);
    Ok((screened(&address, Some(senders.clone())).await?, senders))
}

/// Without `senders`, it takes no calls.
async fn screened(address: &Address, senders: Option<Arc<Senders>>) -> zbus::Result<Connection> {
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
    let socket = Socket(UnixStream::from_std(stream)?.into());
    let (refusals, mut queued) = mpsc::channel(64);
    let ledger = Arc::<Mutex<Ledger>>::default();
    let screen = Screen { socket: socket.clone(), ledger: ledger.clone(), senders, refusals };
    let halves: BoxedSplit = Split::new(Box::new(screen), Box::new(Outlet { socket, ledger }));
    let bus = Builder::socket(halves).build().await?;
    let sender = bus.clone();
    tokio::spawn(async move {
        while let Some(refusal) = queued.recv().await {
            sender.send(&refusal).await.unwrap_or_else(say);
        }
    });
    Ok(bus)
}

/// Roughly the memory that a call holds until it is answered, with its copies. It fails for a call that is too large.
fn cost(call: &Message) -> Result<usize, String> {
    let data = call.data();
    if data.len() > LARGEST_CALL {
        return Err(format!("the call is larger than {} MiB. Pass long text in a file", LARGEST_CALL >> 20));
    }
    let values = census::count(call, MOST_VALUES + 1);
    if values > MOST_VALUES {
        return Err(format!("the call holds more than {MOST_VALUES} values. Pass long lists in a file"));
    }
    // Descriptors are scarce too.
    Ok((16 << 10) + 3 * data.len() + 256 * values + (32 << 10) * data.fds().len())
}

/// Hands zbus every message but the calls that it refuses.
#[derive(Debug)]
struct Screen {
    socket: Socket,
    ledger: Arc<Mutex<Ledger>>,
    senders: Option<Arc<Senders>>,
    refusals: mpsc::Sender<Message>,
}

impl Screen {
    /// The next message, and whether it wants a reply. zbus is told that every call does, because only by a reply
    /// can we tell that it has finished with one.
    async fn receive(
        &mut self,
        seq: u64,
        bytes: &mut Vec<u8>,
        fds: &mut Vec<OwnedFd>,
    ) -> zbus::Result<(Message, bool)> {
        while bytes.len() < FIXED_HEADER {
            let mut start = [0; FIXED_HEADER];
            let (length, received) = self.socket.recvmsg(&mut start[bytes.len()..]).await?;
            if length == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            bytes.extend(&start[bytes.len()..][..length]);
            fds.extend(received);
        }
        let no_reply = Flags::NO_REPLY_EXPECTED.bits();
        let wants_reply = bytes[2] & no_reply == 0;
        bytes[2] &= !no_reply;
        Ok((self.socket.receive_message(seq, bytes, fds).await?, wants_reply))
    }

    /// Whether a call goes ahead. One that repeats the serial number of an open call is answered with that.
    async fn admit(&self, call: &Message, wants_reply: bool) -> Result<bool, Error> {
        let header = call.header();
        let Some(senders) = &self.senders else { return Ok(false) };
        let uid = senders.find(header.sender()).await?.uid;
        let mut ledger = lock(&self.ledger);
        let key = (header.sender().map_or("", |name| name.as_str()), header.primary().serial_num());
        if ledger.is_open(key) {
            return Ok(false);
        }
        let cost = cost(call);
        let has_room = ledger.open(key, uid, OpenCall { bytes: *cost.as_ref().unwrap_or(&0), wants_reply });
        cost.map_err(Error::InvalidArgs)?;
        if !has_room {
            return Err(Error::QuotaExceeded("too many calls are open. Wait for their replies, and try again".into()));
        }
        Ok(true)
    }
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
            let (message, wants_reply) = self.receive(seq, bytes, descriptors).await?;
            let is_call = message.message_type() == Type::MethodCall;
            match if is_call { self.admit(&message, wants_reply).await } else { Ok(true) } {
                Ok(true) => return Ok(message),
                Ok(false) => {}
                Err(refusal) => {
                    let _ = self.refusals.send(refusal.create_reply(&message.header())?).await;
                }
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

/// Sends what zbus has to say, except the replies that nobody asked for.
#[derive(Debug)]
struct Outlet {
    socket: Socket,
    ledger: Arc<Mutex<Ledger>>,
}

#[async_trait]
impl WriteHalf for Outlet {
    async fn send_message(&mut self, message: &Message) -> zbus::Result<()> {
        let header = message.header();
        let key = header.destination().map(|name| name.as_str()).zip(header.reply_serial());
        let answered = key.and_then(|key| lock(&self.ledger).close(key));
        if answered.is_none_or(|call| call.wants_reply) { self.socket.send_message(message).await } else { Ok(()) }
    }

    async fn sendmsg(&mut self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<usize> {
        self.socket.sendmsg(bytes, descriptors).await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.socket.close().await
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
