//! The keeper's work in a sandbox's network namespace, which has a loopback interface and nothing else.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::wire::SocketKind;

/// The index of `lo` in every namespace.
const LOOPBACK: u32 = 1;

pub(super) fn socket(kind: SocketKind, address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let open = |of| rustix::net::socket_with(family, of, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None);
    let socket = open(if matches!(kind, SocketKind::Datagram) { SocketType::DGRAM } else { SocketType::STREAM })?;
    if !matches!(kind, SocketKind::Datagram) {
        // A machine's default may be BBR, which sets a timer for each packet to spare a network that is not there.
        // Every kernel has Reno and lets anyone choose it. A connection inherits the choice from its listener.
        rustix::net::sockopt::set_tcp_congestion(&socket, "reno")?;
    }
    if !matches!(kind, SocketKind::Client) {
        rustix::net::bind(&socket, &address)?;
    }
    if matches!(kind, SocketKind::Listener) {
        rustix::net::listen(&socket, libc::SOMAXCONN)?;
    }
    Ok(socket)
}

/// Does what `ip address replace ADDRESS/32 dev lo` does. See rtnetlink(7).
pub(super) fn add_address(address: Ipv4Addr) -> io::Result<()> {
    const HEADER: usize = size_of::<libc::nlmsghdr>();
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_REPLACE) as u16;
    let interface = [[libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_HOST], LOOPBACK.to_ne_bytes()].concat();
    let attribute = [&8_u16.to_ne_bytes()[..], &libc::IFA_LOCAL.to_ne_bytes(), &address.octets()].concat();
    let length = (HEADER + interface.len() + attribute.len()) as u32;
    let header = [&length.to_ne_bytes()[..], &libc::RTM_NEWADDR.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]].concat();

    let kernel = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    rustix::net::send(&kernel, &[header, interface, attribute].concat(), SendFlags::empty())?;
    let mut reply = [0; HEADER + 4];
    rustix::net::recv(&kernel, &mut reply, RecvFlags::empty())?;
    let [.., a, b, c, d] = reply;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use rustix::net::sockopt::tcp_congestion;

    use super::*;

    #[test]
    fn connections_into_a_sandbox_are_not_paced() {
        let anywhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let listener = TcpListener::from(socket(SocketKind::Listener, anywhere).unwrap());
        listener.set_nonblocking(false).unwrap();
        let _job = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert_eq!(tcp_congestion(listener.accept().unwrap().0).unwrap(), "reno");
        assert_eq!(tcp_congestion(socket(SocketKind::Client, anywhere).unwrap()).unwrap(), "reno");
    }
}
