//! What a connection string asks of the socket.

use std::time::Duration;

use nix::unistd::User;
use socket2::{SockRef, TcpKeepalive};

use super::keywords::Values;
use crate::sys;
use crate::values::failure::{Context, Failure, Result};

/// `None` leaves a value to the system.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SocketOptions {
    keepalives: bool,
    keepalives_idle: Option<Duration>,
    keepalives_interval: Option<Duration>,
    keepalives_count: Option<u32>,
    tcp_user_timeout: Option<Duration>,
    /// The account that must own the server's end of a Unix socket.
    require_peer: Option<String>,
}

impl Default for SocketOptions {
    fn default() -> Self {
        Self {
            keepalives: true,
            keepalives_idle: None,
            keepalives_interval: None,
            keepalives_count: None,
            tcp_user_timeout: None,
            require_peer: None,
        }
    }
}

impl SocketOptions {
    pub(super) fn read(values: &Values) -> Result<Self> {
        let timeout = values.positive("tcp_user_timeout", "a whole number of milliseconds")?;
        Ok(Self {
            keepalives: values.integer("keepalives", "0 or 1")? != Some(0),
            keepalives_idle: values.seconds("keepalives_idle")?,
            keepalives_interval: values.seconds("keepalives_interval")?,
            keepalives_count: values.positive("keepalives_count", "a whole number")?,
            tcp_user_timeout: timeout.map(|count| Duration::from_millis(count.into())),
            require_peer: values.get("requirepeer").map(str::to_owned),
        })
    }

    /// Call it before connecting, since `tcp_user_timeout` also limits the handshake.
    pub fn apply_to_tcp(&self, socket: &SockRef) -> Result<()> {
        let refused = |keyword| format!("the system refuses this value of {keyword}");
        if self.keepalives {
            socket
                .set_keepalive(true)
                .or_fail("cannot turn keepalives on")?;
            let base = TcpKeepalive::new;
            for (keyword, setting) in [
                (
                    "keepalives_idle",
                    self.keepalives_idle.map(|time| base().with_time(time)),
                ),
                (
                    "keepalives_interval",
                    self.keepalives_interval
                        .map(|time| base().with_interval(time)),
                ),
                (
                    "keepalives_count",
                    self.keepalives_count
                        .map(|count| base().with_retries(count)),
                ),
            ] {
                if let Some(setting) = setting {
                    socket
                        .set_tcp_keepalive(&setting)
                        .or_refuse(refused(keyword))?;
                }
            }
        }
        self.tcp_user_timeout.map_or(Ok(()), |time| {
            sys::set_user_timeout(socket, time).or_refuse(refused("tcp_user_timeout"))
        })
    }

    /// Checks `requirepeer` on a Unix socket that is connected.
    pub fn check_peer(&self, socket: &SockRef) -> Result<()> {
        let Some(wanted) = &self.require_peer else {
            return Ok(());
        };
        let uid = socket
            .try_clone()
            .and_then(|copy| tokio::net::UnixStream::from_std(copy.into())?.peer_cred())
            .or_fail("cannot learn who runs the server")?
            .uid();
        let account = User::from_uid(uid.into()).ok().flatten();
        match account.map(|account| account.name) {
            Some(name) if name == *wanted => Ok(()),
            name => Err(Failure::failed(format_args!(
                "the server runs as {}, and requirepeer names another account",
                name.unwrap_or_else(|| format!("user {uid}"))
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    #[cfg(all(target_os = "linux", feature = "linux"))]
    mod kernel {
        use socket2::{Domain, Socket, Type};

        use super::super::super::tests::parse;
        use super::super::*;

        fn socket_for(text: &str) -> Socket {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            let options = parse(text).socket_options;
            options.apply_to_tcp(&SockRef::from(&socket)).unwrap();
            socket
        }

        #[test]
        fn the_kernel_holds_each_option() {
            let socket = socket_for(
                "keepalives_idle=71 keepalives_interval=72 keepalives_count=73 \
                 tcp_user_timeout=7400",
            );
            assert!(socket.keepalive().unwrap());
            assert_eq!(socket.tcp_keepalive_time().unwrap().as_secs(), 71);
            assert_eq!(socket.tcp_keepalive_interval().unwrap().as_secs(), 72);
            assert_eq!(socket.tcp_keepalive_retries().unwrap(), 73);
            assert_eq!(
                socket.tcp_user_timeout().unwrap(),
                Some(Duration::from_millis(7400))
            );
            assert!(
                !socket_for("keepalives=0 keepalives_idle=71")
                    .keepalive()
                    .unwrap()
            );
            let idle = |text| socket_for(text).tcp_keepalive_time().unwrap();
            assert_eq!(idle("keepalives_idle=0"), idle(""));
        }
    }
}
