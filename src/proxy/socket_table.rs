//! Reads the kernel's tables of TCP sockets. See proc_net(5).

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

const ESTABLISHED: &str = "01";
const LISTENING: &str = "0A";

/// The tables of one network namespace. Each can be read once.
pub struct SocketTable(Vec<File>);

struct Row {
    local: SocketAddr,
    remote: SocketAddr,
    state: String,
    uid: u32,
}

/// The address is printed as words of 32 bits, in the machine's order.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let word = |digits: &[u8]| Some(u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?.to_ne_bytes());
    let bytes = ip.as_bytes().chunks(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from).or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some(SocketAddr::new(ip.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn rows(table: File) -> impl Iterator<Item = Row> {
    BufReader::new(table).lines().map_while(Result::ok).filter_map(|line| {
        let [_, local, remote, state, _, _, _, uid, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Row { local: address(local)?, remote: address(remote)?, state: state.into(), uid: uid.parse().ok()? })
    })
}

impl SocketTable {
    pub fn of(tables: Vec<OwnedFd>) -> Self {
        Self(tables.into_iter().map(File::from).collect())
    }

    pub fn of_host() -> Self {
        Self(["/proc/self/net/tcp", "/proc/self/net/tcp6"].into_iter().flat_map(File::open).collect())
    }

    /// The ports at which `localhost` reaches a server.
    pub fn listening_ports(self) -> BTreeSet<u16> {
        // Those come first.
        let listening = self.0.into_iter().flat_map(|table| rows(table).take_while(|row| row.state == LISTENING));
        let is_local = |ip: IpAddr| {
            ip.is_unspecified() || ip == IpAddr::from([127, 0, 0, 1]) || ip == std::net::Ipv6Addr::LOCALHOST
        };
        listening.filter(|row| is_local(row.local.ip())).map(|row| row.local.port()).collect()
    }

    /// The user whose socket at `client` is connected to `server`.
    pub fn owner(self, client: SocketAddr, server: SocketAddr) -> Option<u32> {
        let row = self.0.into_iter().flat_map(rows).find(|row| row.local == client && row.remote == server)?;
        // A socket that its program has closed is listed as root's.
        (row.state == ESTABLISHED || row.uid != 0).then_some(row.uid)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_listener_and_the_owner_of_its_client_are_found() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let client = TcpStream::connect(server).unwrap();
        assert!(SocketTable::of_host().listening_ports().contains(&server.port()));
        let owner = SocketTable::of_host().owner(client.local_addr().unwrap(), server);
        assert_eq!(owner, Some(rustix::process::geteuid().as_raw()));
        assert_eq!(SocketTable::of_host().owner(server, server), None);
    }
}
