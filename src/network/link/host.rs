//! The host's own TCP settings, which hold on loopback where no private network can be made.

use crate::network::tcp_settings::{BufferMax, TcpSettings};
use crate::sys;
use crate::values::failure::{Context, Result};
use crate::values::units::Spelling;

#[derive(Debug, Clone)]
pub struct HostTcp {
    /// It may be one that the lab lacks.
    pub congestion: String,
    pub tcp_wmem: BufferMax,
    pub tcp_rmem: BufferMax,
    pub slow_start_after_idle: bool,
}

impl HostTcp {
    pub fn read() -> Result<Self> {
        let read = |name: &str| {
            sys::read_sysctl(&format!("net.ipv4.{name}")).or_fail(format_args!(
                "link loopback does not work here, but unix and model do: there is no private \
                 network, and the host's net.ipv4.{name} cannot be read"
            ))
        };
        Ok(Self {
            congestion: read("tcp_congestion_control")?,
            tcp_wmem: BufferMax::parse(&read("tcp_wmem")?)?,
            tcp_rmem: BufferMax::parse(&read("tcp_rmem")?)?,
            slow_start_after_idle: read("tcp_slow_start_after_idle")? != "0",
        })
    }

    /// Whether it has all that a socket cannot choose for itself.
    pub(super) fn provides(&self, tcp: &TcpSettings) -> bool {
        (self.tcp_wmem, self.tcp_rmem) == (tcp.tcp_wmem, tcp.tcp_rmem)
            && self.slow_start_after_idle == tcp.slow_start_after_idle
    }
}
