//! Accepts clients, and gives each a thread so that none can hold up another.

use std::fmt;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use socket2::{SockAddr, SockRef, Type};
use tokio::io::Interest;

use super::{ConnectionHandle, LINGER, Server};
use crate::backends::transport::poller::Poller;
use crate::backends::transport::{KernelSocket, RealClock, Wait, on_own_runtime};
use crate::network::tcp_settings::{Role, TcpSettings};
use crate::replication::streaming::{Break, Latch};
use crate::sys;
use crate::values::failure::{Context, Result};
use crate::values::units::{BadValue, Spelling};

/// Beyond this many clients that have not logged in, the oldest is dropped. So idle connections cannot
/// lock out a new client, and their memory is bounded.
const MOST_PENDING_LOGINS: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ListenAddress {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl ListenAddress {
    /// Whether only this machine can connect.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }
}

impl Spelling for ListenAddress {
    fn parse(text: &str) -> Result<Self, BadValue> {
        if text.contains('/') {
            return Ok(Self::Unix(text.into()));
        }
        if let Ok(port) = text.trim_start_matches(':').parse() {
            return Ok(Self::Tcp((Ipv4Addr::LOCALHOST, port).into()));
        }
        let address = text
            .to_socket_addrs()
            .ok()
            .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
        address.map(Self::Tcp).ok_or_else(|| {
            BadValue::new(
                text,
                "is not HOST:PORT, a port or a socket's path, as in 127.0.0.1:5433",
            )
        })
    }

    fn spell(&self) -> String {
        self.to_string()
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

pub struct Listener {
    socket: socket2::Socket,
    address: ListenAddress,
}

impl Listener {
    /// Accepted sockets inherit the TCP settings.
    pub fn bind(address: &ListenAddress, tcp: &TcpSettings) -> Result<Self> {
        let cannot = format!("cannot listen on {address}");
        let place = match address {
            ListenAddress::Tcp(address) => SockAddr::from(*address),
            ListenAddress::Unix(path) => {
                let is_socket = path
                    .symlink_metadata()
                    .is_ok_and(|file| file.file_type().is_socket());
                if is_socket
                    && UnixStream::connect(path)
                        .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
                {
                    std::fs::remove_file(path).or_fail(&cannot)?;
                }
                SockAddr::unix(path).or_refuse(&cannot)?
            }
        };
        let socket = socket2::Socket::new(place.domain(), Type::STREAM, None).or_fail(&cannot)?;
        tcp.apply(SockRef::from(&socket), Role::Sender)?;
        let set_up = socket
            .set_reuse_address(true)
            .and_then(|()| socket.set_keepalive(true));
        set_up
            .and_then(|()| socket.bind(&place))
            .and_then(|()| socket.listen(1024))
            .or_fail(&cannot)?;
        let bound = socket.local_addr().or_fail(cannot)?.as_socket();
        Ok(Self {
            socket,
            address: bound.map_or_else(|| address.clone(), ListenAddress::Tcp),
        })
    }

    /// The address that is listened on. If port 0 was asked for, it has the port that the system chose.
    pub fn address(&self) -> &ListenAddress {
        &self.address
    }

    /// Serves until `stop` says so. `handle` is called with each new socket, on the thread that will
    /// serve it, and returns that connection's handle.
    pub async fn serve(
        &self,
        server: Arc<Server>,
        epoch: Instant,
        stop: &Latch,
        handle: impl Fn(&socket2::Socket, Latch) -> Result<ConnectionHandle> + Clone + Send + 'static,
    ) -> Result<()> {
        self.socket
            .set_nonblocking(true)
            .or_fail("cannot accept clients")?;
        let listening = self
            .socket
            .try_clone()
            .and_then(sys::watch_socket)
            .or_fail("cannot accept clients")?;
        let mut clients: Vec<(Latch, JoinHandle<()>)> = Vec::new();
        loop {
            let accepted = tokio::select! {
                biased;
                () = stop.stopped() => break,
                accepted = listening.async_io(Interest::READABLE, socket2::Socket::accept) => accepted,
            };
            clients.retain(|(_, thread)| !thread.is_finished());
            let started = accepted.and_then(|(socket, peer)| {
                let (server, latch, handle) =
                    (Arc::clone(&server), Latch::default(), handle.clone());
                let own_latch = latch.clone();
                let serve_connection = move || {
                    serve_connection(
                        &server,
                        handle(&socket, own_latch),
                        socket,
                        peer.as_socket(),
                        epoch,
                    )
                };
                std::thread::Builder::new()
                    .name("sender".to_owned())
                    .spawn(serve_connection)
                    .map(|thread| (latch, thread))
            });
            match started {
                Ok(client) => clients.push(client),
                Err(error) => {
                    tracing::warn!("cannot accept a client: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
            let not_logged_in = clients
                .iter()
                .rev()
                .filter(|(latch, _)| !server.is_admitted(latch));
            not_logged_in
                .skip(MOST_PENDING_LOGINS)
                .for_each(|(latch, _)| latch.stop());
        }
        clients.iter().for_each(|(latch, _)| latch.stop());
        let asked = Instant::now();
        while clients.iter().any(|(_, thread)| !thread.is_finished()) && asked.elapsed() < LINGER {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let ListenAddress::Unix(path) = &self.address {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Serves one client on the calling thread.
pub fn serve_connection(
    server: &Server,
    handle: Result<ConnectionHandle>,
    socket: socket2::Socket,
    peer: Option<SocketAddr>,
    epoch: Instant,
) {
    let name = peer.map_or_else(|| "local".to_owned(), |address| address.to_string());
    let _span = tracing::info_span!("client", from = %name).entered();
    tracing::info!("connected");
    let handle = handle.map(|handle| ConnectionHandle {
        peer: peer.map(|address| address.ip()),
        ..handle
    });
    let outcome = handle.and_then(|handle| match server.wait {
        Wait::Epoll => on_own_runtime(async {
            Ok(server
                .serve(KernelSocket::new(socket)?, &handle, &RealClock::new(epoch)?)
                .await)
        }),
        Wait::Poll => {
            let poller = Poller::new(socket, epoch)?;
            poller.block_on(server.serve(&poller, &handle, &poller))
        }
    });
    match outcome {
        Ok(Ok(())) => tracing::info!("disconnected"),
        Ok(Err(Break::Lost(reason))) => tracing::info!("disconnected: {reason}"),
        Ok(Err(Break::Fatal(failure))) | Err(failure) => tracing::warn!("disconnected: {failure}"),
    }
}
