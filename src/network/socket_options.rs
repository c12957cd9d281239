//! Puts TCP's settings on a kernel socket, and refuses those that the kernel will not grant.

use std::io;

use socket2::{Domain, SockRef, Socket, Type};

use crate::network::tcp_settings::{Congestion, Role, TcpSettings};
use crate::sys;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Size, Spelling};

pub(super) fn congestion_failure(congestion: Congestion, error: io::Error) -> Failure {
    let advice = if error.kind() == io::ErrorKind::PermissionDenied {
        "add it to net.ipv4.tcp_allowed_congestion_control".to_owned()
    } else {
        format!("load it with `sudo modprobe tcp_{congestion}`")
    };
    Failure::input(format!(
        "congestion = {congestion} cannot be obeyed: {error}; {advice}"
    ))
}

fn trial_socket() -> Result<Socket> {
    Socket::new(Domain::IPV4, Type::STREAM, None).or_fail("cannot make a socket")
}

impl TcpSettings {
    /// Call before `listen` or `connect`: the window scale is fixed by the handshake.
    /// A Unix socket takes only the buffer size.
    pub fn apply(&self, socket: SockRef<'_>, role: Role) -> Result<()> {
        self.size_buffer(&socket, role)?;
        if !socket.local_addr().is_ok_and(|address| address.is_unix()) {
            socket
                .set_tcp_nodelay(self.nodelay)
                .or_fail("cannot set nodelay")?;
            if let Some(timeout) = self.user_timeout.filter(|_| role == Role::Receiver) {
                sys::set_user_timeout(&socket, timeout).or_fail("cannot set tcp_user_timeout")?;
            }
            // A lab's route imposes it. Elsewhere, one that was asked for has passed
            // `check_congestion`, and a mere default gives way to the host's.
            let _ = sys::set_congestion(&socket, &self.congestion.spell());
        }
        Ok(())
    }

    /// Refuses a buffer that [`Self::apply`] would refuse later.
    pub fn check_buffer(&self, role: Role) -> Result<()> {
        self.size_buffer(&SockRef::from(&trial_socket()?), role)
    }

    /// Refuses an algorithm that this user may not choose in the host's network.
    pub fn check_congestion(&self) -> Result<()> {
        sys::set_congestion(&SockRef::from(&trial_socket()?), &self.congestion.spell())
            .map_err(|error| congestion_failure(self.congestion, error))
    }

    fn size_buffer(&self, socket: &SockRef<'_>, role: Role) -> Result<()> {
        const CANNOT: &str = "cannot size the socket's buffer";
        let (name, setting, sysctl) = match role {
            Role::Sender => ("sndbuf", self.sndbuf, "net.core.wmem_max"),
            Role::Receiver => ("rcvbuf", self.rcvbuf, "net.core.rmem_max"),
        };
        let present = || {
            let bytes = match role {
                Role::Sender => socket.send_buffer_size(),
                Role::Receiver => socket.recv_buffer_size(),
            };
            bytes.map(|bytes| Size(bytes as u64)).or_fail(CANNOT)
        };
        let Some(asked) = setting.request(present()?) else {
            return Ok(());
        };
        // Only root may force a size past the host's limit.
        let bytes = asked.as_usize();
        let forced = match role {
            Role::Sender => sys::force_send_buffer(socket, bytes),
            Role::Receiver => sys::force_receive_buffer(socket, bytes),
        };
        match (&forced, role) {
            (Ok(()), _) => {}
            (Err(_), Role::Sender) => socket.set_send_buffer_size(bytes).or_fail(CANNOT)?,
            (Err(_), Role::Receiver) => socket.set_recv_buffer_size(bytes).or_fail(CANNOT)?,
        }
        let granted = Size(present()?.0 / sys::BUFFER_FACTOR);
        if granted >= asked {
            return Ok(());
        }
        let reason = match forced {
            Ok(()) => "Linux grants only sizes under 1GiB".to_owned(),
            Err(_) => format!(
                "this host grants at most {}; run as root, or `sudo sysctl {sysctl}={bytes}`",
                granted.spell()
            ),
        };
        Err(Failure::input(format!(
            "{name} = {} cannot be obeyed: {reason}",
            setting.spell()
        )))
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;
    use crate::network::tcp_settings::SocketBuffer;

    fn send_buffer(sndbuf: &str, role: Role) -> Result<usize> {
        let settings = TcpSettings {
            sndbuf: SocketBuffer::parse(sndbuf).unwrap(),
            ..TcpSettings::PLAIN
        };
        let socket = trial_socket()?;
        settings.apply(SockRef::from(&socket), role)?;
        Ok(socket.send_buffer_size().unwrap())
    }

    #[test]
    fn a_buffer_is_granted_in_full_or_refused() {
        assert_eq!(send_buffer("32KiB", Role::Sender), Ok(64 << 10));
        let refusal = send_buffer("2047MiB", Role::Sender).unwrap_err();
        assert!(refusal.message.contains("2047MiB cannot be obeyed"));
    }

    #[test]
    fn autotuning_stays_on_unless_the_role_needs_a_size() {
        let untouched = send_buffer("auto", Role::Sender);
        assert_eq!(send_buffer("at-least:4KiB", Role::Sender), untouched);
        assert_eq!(send_buffer("32KiB", Role::Receiver), untouched);
        assert_eq!(send_buffer("at-least:200KiB", Role::Sender), Ok(400 << 10));
    }
}
