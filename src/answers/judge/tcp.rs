//! Remedies that change a host's TCP settings.

use super::advice::Remedy;
use crate::network::tcp_settings::Congestion;
use crate::spec::Setting;
use crate::values::units::Size;

/// What current kernels allow unasked. A pasted line must not lower a host's setting.
const KERNEL_TCP_WMEM: Size = Size::mib(4);
const KERNEL_TCP_RMEM: Size = Size::mib(32);

impl Remedy {
    pub fn raise_tcp_wmem(self, needed: Size, host: &str) -> Self {
        let size = needed.max(KERNEL_TCP_WMEM);
        self.line(format!(
            "sysctl -w net.ipv4.tcp_wmem='4096 16384 {}'  # on {host}",
            size.bytes()
        ))
        .set(Setting::TcpWmem, &size)
    }

    pub fn raise_tcp_rmem(self, needed: Size, host: &str) -> Self {
        let size = needed.max(KERNEL_TCP_RMEM);
        self.line(format!(
            "sysctl -w net.ipv4.tcp_rmem='4096 131072 {}'  # on {host}",
            size.bytes()
        ))
        .set(Setting::TcpRmem, &size)
    }

    pub fn use_bbr(host: &str) -> Self {
        Self::say(format!(
            "Use BBR on {host}: it does not take light loss for congestion."
        ))
        .line(format!(
            "sysctl -w net.ipv4.tcp_congestion_control=bbr  # on {host}"
        ))
        .set(Setting::Congestion, &Congestion::Bbr)
    }
}
