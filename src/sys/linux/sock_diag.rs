//! What the kernel knows about another process's TCP connection. Asking needs no privilege.

use std::ffi::CStr;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr, SocketAddrV4};

use nix::unistd::Uid;
use socket2::{Domain, Protocol, Socket, Type};

use super::netlink::{LARGEST_REPLY, attributes, messages, send, status, u32_at};
use super::socket::{field, parse_tcp_info};
use crate::values::tcp_info::TcpConnection;
use crate::values::units::Size;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_ESTABLISHED: u32 = 1;
const INET_DIAG_INFO: u16 = 2;
const INET_DIAG_CONG: u16 = 4;
const INET_DIAG_SKMEMINFO: u16 = 7;
/// The sizes of `struct inet_diag_req_v2` and `struct inet_diag_msg`.
const REQUEST_BYTES: usize = 56;
const MESSAGE_BYTES: usize = 72;
/// The offsets of `id.idiag_dst` and `idiag_wqueue` in `struct inet_diag_msg`.
const PEER_ADDRESS: usize = 24;
const WRITE_QUEUE: usize = 60;
/// The offset of its `idiag_uid`.
const OWNER: usize = 64;
/// The offset of `SK_MEMINFO_SNDBUF`.
const SEND_BUFFER: usize = 12;

/// The connection from a port in this network namespace to `peer`, if there is one.
pub fn find_connection(local_port: u16, peer: SocketAddr) -> io::Result<Option<TcpConnection>> {
    let family = if peer.is_ipv4() {
        libc::AF_INET
    } else {
        libc::AF_INET6
    };
    let wanted = [INET_DIAG_INFO, INET_DIAG_CONG, INET_DIAG_SKMEMINFO];
    let extensions = wanted.iter().map(|kind| 1u8 << (kind - 1)).sum();
    // The kernel filters a dump by the ports, but not by the addresses.
    let mut request = [
        &[family as u8, libc::IPPROTO_TCP as u8, extensions, 0][..],
        &(1u32 << TCP_ESTABLISHED).to_ne_bytes(),
        &local_port.to_be_bytes(),
        &peer.port().to_be_bytes(),
    ]
    .concat();
    request.resize(REQUEST_BYTES, 0);

    let socket = ask(libc::NLM_F_DUMP, &request)?;
    let mut reply = vec![0; LARGEST_REPLY];
    loop {
        let length = (&socket).read(&mut reply)?;
        for (kind, body) in messages(&reply[..length]) {
            if matches!(i32::from(kind), libc::NLMSG_DONE | libc::NLMSG_ERROR) {
                return status(body).map(|()| None);
            }
            if has_peer(body, peer.ip()) {
                return Ok(parse_connection(body));
            }
        }
    }
}

/// The user who made a connection on this machine, or `None` if it is no longer open.
pub fn connection_owner(from: SocketAddrV4, to: SocketAddrV4) -> io::Result<Option<Uid>> {
    let (rest_of_address, any_device, any_cookie) = ([0; 12], [0; 4], [0xFF; 8]);
    let request = [
        &[libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0][..],
        &u32::MAX.to_ne_bytes(),
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &from.ip().octets(),
        &rest_of_address,
        &to.ip().octets(),
        &rest_of_address,
        &any_device,
        &any_cookie,
    ];
    let mut reply = vec![0; LARGEST_REPLY];
    let length = (&ask(0, &request.concat())?).read(&mut reply)?;
    let (kind, body) = messages(&reply[..length])
        .next()
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    if i32::from(kind) == libc::NLMSG_ERROR {
        return match status(body) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(None),
        };
    }
    // A socket that its process has closed may claim to be root's.
    let is_open = body.get(1) == Some(&(TCP_ESTABLISHED as u8));
    Ok(u32_at(body, OWNER).filter(|_| is_open).map(Uid::from_raw))
}

/// Returns the socket on which the answer comes.
fn ask(flags: i32, request: &[u8]) -> io::Result<Socket> {
    let protocol = Protocol::from(libc::NETLINK_SOCK_DIAG);
    let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, Some(protocol))?;
    send(&socket, SOCK_DIAG_BY_FAMILY, flags, request)?;
    Ok(socket)
}

fn has_peer(body: &[u8], peer: IpAddr) -> bool {
    let address = body.get(PEER_ADDRESS..).unwrap_or_default();
    match peer {
        IpAddr::V4(peer) => address.starts_with(&peer.octets()),
        IpAddr::V6(peer) => address.starts_with(&peer.octets()),
    }
}

fn parse_connection(body: &[u8]) -> Option<TcpConnection> {
    let list = body.get(MESSAGE_BYTES..)?;
    let find =
        |wanted| attributes(list).find_map(|(kind, value)| (kind == wanted).then_some(value));
    let size = |bytes, offset| u32_at(bytes, offset).map(|size| Size(size.into()));
    let info = find(INET_DIAG_INFO)?;
    let congestion = CStr::from_bytes_until_nul(find(INET_DIAG_CONG)?).ok()?;
    Some(TcpConnection {
        info: parse_tcp_info(
            info,
            size(body, WRITE_QUEUE)?,
            size(find(INET_DIAG_SKMEMINFO)?, SEND_BUFFER)?,
        )?,
        delivered_segments: u32_at(info, field::DELIVERED),
        congestion: congestion.to_string_lossy().into_owned(),
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn it_reports_what_the_owner_of_the_socket_sees() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let (mut server, peer) = listener.accept().unwrap();
        server.write_all(&[7; 5000]).unwrap();
        client.read_exact(&mut [0; 5000]).unwrap();
        // The answer carries the acknowledgement.
        client.write_all(&[1]).unwrap();
        server.read_exact(&mut [0]).unwrap();

        let found = find_connection(port, peer).unwrap().unwrap();
        assert_eq!(Some(found.info), crate::sys::tcp_info(&server));
        assert_eq!(found.info.acked, Size(5000));
        let stranger = SocketAddr::from(([127, 0, 0, 2], peer.port()));
        assert_eq!(find_connection(port, stranger).unwrap(), None);
    }
}
