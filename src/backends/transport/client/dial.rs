//! Opening a socket to a server.

use std::io;

use socket2::{SockAddr, SockRef, Type};

use crate::backends::transport::{KernelSocket, Socket};
use crate::network::tcp_settings::{Role, TcpSettings};
use crate::protocol::conninfo::{SocketOptions, Target};
use crate::replication::streaming::Break;
use crate::values::failure::Result;

/// Opens sockets: the kernel's, or in tests simulated ones.
pub trait Dial {
    type Socket: Socket;

    /// `target` is a Unix socket or has an address.
    async fn dial(
        &mut self,
        target: &Target,
        options: &SocketOptions,
    ) -> Result<Self::Socket, Break>;
}

/// `watch` sees each socket before it connects.
pub struct KernelDial<W> {
    pub tcp: TcpSettings,
    pub watch: W,
}

impl<W: FnMut(&socket2::Socket) -> Result<()>> Dial for KernelDial<W> {
    type Socket = KernelSocket;

    async fn dial(
        &mut self,
        target: &Target,
        options: &SocketOptions,
    ) -> Result<KernelSocket, Break> {
        let address = match target {
            Target::Unix(path) => SockAddr::unix(path),
            Target::Tcp { .. } => target.ip_address().map(SockAddr::from),
        };
        let address = address.map_err(lost)?;
        let socket = socket2::Socket::new(address.domain(), Type::STREAM, None).map_err(lost)?;
        self.tcp.apply(SockRef::from(&socket), Role::Receiver)?;
        if !address.is_unix() {
            options.apply_to_tcp(&SockRef::from(&socket))?;
        }
        (self.watch)(&socket)?;
        let socket = KernelSocket::connect(socket, &address)
            .await
            .map_err(lost)?;
        if address.is_unix() {
            options.check_peer(&socket.as_sock_ref())?;
        }
        Ok(socket)
    }
}

fn lost(error: io::Error) -> Break {
    Break::Lost(error.to_string())
}
