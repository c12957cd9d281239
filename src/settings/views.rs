//! The settings as each lower layer takes them.

use super::Settings;
use crate::link::TcpSettings;
use crate::shaper::Impairments;

impl Settings {
    pub fn impairments(&self) -> Impairments {
        Impairments {
            rtt: self.rtt,
            jitter: self.jitter,
            reorder: self.reorder,
            loss: self.loss,
            loss_burst: self.loss_burst,
            loss_both_ways: self.loss_both_ways,
            bandwidth: self.bandwidth,
            return_bandwidth: self.return_bandwidth.given().unwrap_or(self.bandwidth),
            queue: self.queue.given(),
            mtu: self.mtu,
            offload: self.offload,
            outage: self.outage.clone(),
            seed: self.seed,
        }
    }

    pub fn tcp(&self) -> TcpSettings {
        TcpSettings {
            congestion: self.congestion,
            tcp_wmem: self.tcp_wmem,
            tcp_rmem: self.tcp_rmem,
            sndbuf: self.sndbuf,
            rcvbuf: self.rcvbuf,
            nodelay: self.nodelay,
            slow_start_after_idle: self.tcp_slow_start_after_idle,
        }
    }
}
