//! Loopback without a private network, where the host decides most of TCP's settings.

use super::Setting as S;
use super::rules::cannot_obey;
use super::{Scope, Settings};
use crate::network::link::HostTcp;
use crate::network::tcp_settings::Congestion;
use crate::values::failure::Result;
use crate::values::units::Spelling;

impl Settings {
    /// Takes the host's values, so that a result names those that applied. Another that was given is refused.
    pub(super) fn take_hosts_tcp(
        &mut self,
        host: &HostTcp,
        scope: Scope,
        is_given: &dyn Fn(S) -> bool,
    ) -> Result<()> {
        let refuse = |settings: &Self, setting, value: &str| {
            let reason = format!(
                "no private network can be made here, so the host's {value} holds; `walsim \
                 calibrate` says what is missing"
            );
            Err(cannot_obey(settings, setting, &reason))
        };
        for (setting, value) in [
            (S::TcpWmem, host.tcp_wmem.spell()),
            (S::TcpRmem, host.tcp_rmem.spell()),
            (S::TcpSlowStartAfterIdle, host.slow_start_after_idle.spell()),
        ] {
            if is_given(setting) && self.get(setting) != value {
                return refuse(self, setting, &value);
            }
            self.set(setting, &value)?;
        }
        // walsim's own sockets can choose an algorithm. Those of other programs get the host's.
        let can_choose = scope != Scope::Link && self.postgres.is_none();
        let hosts = Congestion::parse(&host.congestion).ok();
        if !is_given(S::Congestion) {
            self.congestion = hosts.unwrap_or(Congestion::Reno);
        }
        let is_named = is_given(S::Congestion) || scope != Scope::Link;
        if hosts == Some(self.congestion) {
            Ok(())
        } else if can_choose {
            self.tcp().check_congestion()
        } else if is_named {
            refuse(self, S::Congestion, &host.congestion)
        } else {
            Ok(())
        }
    }
}
