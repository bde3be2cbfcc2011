//! Asks Linux who owns a TCP socket.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use netlink_packet_core::{NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

/// The TCP sockets of this network namespace.
#[derive(Debug)]
pub(crate) struct SocketTable {
    source: Source,
    /// The uid that stands for every user whom our user namespace does not map, if there are such users.
    unmapped_uid: Option<u32>,
}

#[derive(Debug)]
enum Source {
    /// One lookup in the kernel's hash table, however many sockets there are.
    SockDiag(netlink_sys::Socket),
    /// A scan of `/proc/net/tcp`, for gVisor and sandboxes that forbid netlink.
    Proc,
}

struct Row {
    uid: u32,
    inode: u64,
}

impl SocketTable {
    /// The first source that names us as the owner of our own `listener`. Only such a trial shows that one
    /// works: a kernel without `tcp_diag` answers "no such socket" to everything.
    pub(crate) fn open(listener: SocketAddr) -> Option<Self> {
        let nobody: IpAddr = match listener.ip().to_canonical() {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let sources = connect().map(Source::SockDiag).into_iter().chain([Source::Proc]);
        sources.map(|source| Self { source, unmapped_uid: unmapped_uid() }).find_map(|mut table| {
            let owner = table.owner(listener, SocketAddr::new(nobody, 0)).ok()?;
            (owner.map(|(uid, _)| uid) == super::own_uid()).then_some(table)
        })
    }

    /// The owner and the inode of the socket that is bound to `local` and connected to `remote`.
    pub(crate) fn owner(&mut self, local: SocketAddr, remote: SocketAddr) -> io::Result<Option<(u32, u64)>> {
        let (local, remote) = (canonical(local.ip(), local.port()), canonical(remote.ip(), remote.port()));
        let row = match &self.source {
            Source::SockDiag(netlink) => look_up(netlink, local, remote)?,
            // The file is not a snapshot, and can skip a row while other sockets come and go.
            Source::Proc => {
                scan(local, remote).transpose().or_else(|| scan(local, remote).transpose()).transpose()?
            }
        };
        // A socket that its process has closed has no inode, and is reported as root's.
        Ok(row
            .filter(|row| row.inode != 0 && Some(row.uid) != self.unmapped_uid)
            .map(|row| (row.uid, row.inode)))
    }
}

/// An IPv6 socket with a mapped address talks IPv4, and the kernel files it there.
fn canonical(ip: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(ip.to_canonical(), port)
}

fn unmapped_uid() -> Option<u32> {
    const DEFAULT_OVERFLOW_UID: u32 = 65534;
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    if map.split_whitespace().eq(["0", "0", "4294967295"]) {
        return None;
    }
    let setting = fs::read_to_string("/proc/sys/kernel/overflowuid").unwrap_or_default();
    Some(setting.trim().parse().unwrap_or(DEFAULT_OVERFLOW_UID))
}

fn connect() -> io::Result<netlink_sys::Socket> {
    let socket = netlink_sys::Socket::new(NETLINK_SOCK_DIAG)?;
    socket.connect(&netlink_sys::SocketAddr::new(0, 0))?;
    // The kernel queues its answer before `send` returns, so there is never anything to wait for.
    socket.set_non_blocking(true)?;
    Ok(socket)
}

fn look_up(netlink: &netlink_sys::Socket, local: SocketAddr, remote: SocketAddr) -> io::Result<Option<Row>> {
    const ANY_COOKIE: [u8; 8] = [0xff; 8];
    let query = InetRequest {
        family: if local.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id: SocketId {
            source_address: local.ip(),
            source_port: local.port(),
            destination_address: remote.ip(),
            destination_port: remote.port(),
            interface_id: 0,
            cookie: ANY_COOKIE,
        },
    };
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST;
    let mut request = NetlinkMessage::new(header, SockDiagMessage::InetRequest(query).into());
    request.finalize();
    let mut buffer = [0; 1024];
    request.serialize(&mut buffer);
    netlink.send(&buffer[..request.buffer_len()], 0)?;
    netlink.recv(&mut &mut buffer[..], 0)?;

    match NetlinkMessage::deserialize(&buffer).map_err(io::Error::other)?.payload {
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found)) => {
            // Without such a connection, the kernel answers with whoever listens on that port.
            let id = &found.header.socket_id;
            // A listener's remote port is 0, and its remote address means nothing.
            let is_exact = canonical(id.source_address, id.source_port) == local
                && id.destination_port == remote.port()
                && (remote.port() == 0 || id.destination_address.to_canonical() == remote.ip());
            Ok(is_exact.then(|| Row { uid: found.header.uid, inode: found.header.inode.into() }))
        }
        NetlinkPayload::Error(error) if error.to_io().kind() != io::ErrorKind::NotFound => Err(error.to_io()),
        _ => Ok(None),
    }
}

fn scan(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<Row>> {
    if local.is_ipv4()
        && let Some(row) = scan_file("/proc/net/tcp", local, remote)?
    {
        return Ok(Some(row));
    }
    let mapped = |address: SocketAddr| match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), address.port()),
        IpAddr::V4(ip) => SocketAddr::new(ip.to_ipv6_mapped().into(), address.port()),
        IpAddr::V6(_) => address,
    };
    match scan_file("/proc/net/tcp6", mapped(local), mapped(remote)) {
        // IPv6 is turned off.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome,
    }
}

fn scan_file(path: &str, local: SocketAddr, remote: SocketAddr) -> io::Result<Option<Row>> {
    let wanted = [in_hex(local), in_hex(remote)];
    for line in BufReader::new(File::open(path)?).lines() {
        let line = line?;
        let columns: Vec<_> = line.split_whitespace().collect();
        if let [_, local, remote, _, _, _, _, uid, _, inode, ..] = columns[..]
            && wanted == [local, remote]
        {
            return Ok(uid.parse().ok().zip(inode.parse().ok()).map(|(uid, inode)| Row { uid, inode }));
        }
    }
    Ok(None)
}

/// As `/proc` writes an address: words of 32 bits in the machine's byte order, and the port.
fn in_hex(address: SocketAddr) -> String {
    let octets = match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words = octets.as_chunks().0.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word)));
    format!("{}:{:04X}", words.collect::<String>(), address.port())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::super::own_uid;
    use super::*;

    fn tables() -> impl Iterator<Item = SocketTable> {
        let sources = connect().map(Source::SockDiag).into_iter().chain([Source::Proc]);
        sources.map(|source| SocketTable { source, unmapped_uid: None })
    }

    #[test]
    fn a_socket_has_an_owner_until_it_is_closed() {
        let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
        let (v4, v6, mapped) = ("127.0.0.1", "::1", "::ffff:127.0.0.1");
        let cases = [(v4, v4), (v6, v6), (v4, mapped), (mapped, v4)];
        for (bound, dialled) in cases.into_iter().take(if has_ipv6 { 4 } else { 1 }) {
            for mut table in tables() {
                let listener = TcpListener::bind((bound, 0)).unwrap();
                let server = listener.local_addr().unwrap();
                assert!(SocketTable::open(server).is_some(), "{bound}");
                let client = TcpStream::connect((dialled, server.port())).unwrap();
                let (_accepted, peer) = listener.accept().unwrap();
                assert_eq!(
                    table.owner(peer, server).unwrap().unzip().0,
                    own_uid(),
                    "{table:?} {bound} {dialled}"
                );
                client.shutdown(std::net::Shutdown::Write).unwrap();
                assert_eq!(table.owner(peer, server).unwrap().unzip().0, own_uid(), "half closed");
                drop(client);
                assert_eq!(table.owner(peer, server).unwrap(), None, "{table:?} {bound} {dialled}");
            }
        }
    }

    #[test]
    fn a_listener_does_not_stand_in_for_a_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        for mut table in tables() {
            let unconnected = ([127, 0, 0, 1], 1).into();
            assert_eq!(table.owner(listener.local_addr().unwrap(), unconnected).unwrap(), None);
        }
    }

    #[test]
    fn the_overflow_uid_names_no_user() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        for mut table in tables() {
            table.unmapped_uid = own_uid();
            assert_eq!(table.owner(client.local_addr().unwrap(), client.peer_addr().unwrap()).unwrap(), None);
        }
    }
}
