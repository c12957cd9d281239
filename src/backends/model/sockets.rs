//! The sockets that Linux would make under the lab's settings.

use crate::network::tcp::{Algorithm, BufferSize, Config, Report, Timing};
use crate::network::tcp_settings::{BufferMax, Congestion, Role, SocketBuffer};
use crate::network::topology::{NodeId, Topology};
use crate::values::tcp_info::TcpInfo;
use crate::values::units::Size;

/// The middle numbers of `tcp_wmem` and `tcp_rmem`.
const FIRST_SEND_BUFFER: Size = Size::kib(16);
const FIRST_RECEIVE_BUFFER: Size = Size::kib(128);

/// The socket that plays `role` in the connection of `standby`.
pub fn config(topology: &Topology, standby: NodeId, role: Role, timing: Timing) -> Config {
    let link = topology.link_to(standby);
    let tcp = match role {
        Role::Sender => topology.sender_tcp(standby),
        Role::Receiver => topology.tcp(standby),
    };
    let (sndbuf, rcvbuf) = match role {
        Role::Sender => (tcp.sndbuf, SocketBuffer::Auto),
        Role::Receiver => (SocketBuffer::Auto, tcp.rcvbuf),
    };
    Config {
        mss: link.mss(),
        algorithm: match tcp.congestion {
            Congestion::Cubic => Algorithm::Cubic,
            Congestion::Reno => Algorithm::Reno,
            Congestion::Bbr => Algorithm::Bbr,
        },
        send_buffer: buffer(FIRST_SEND_BUFFER, tcp.tcp_wmem, sndbuf),
        receive_buffer: buffer(FIRST_RECEIVE_BUFFER, tcp.tcp_rmem, rcvbuf),
        nodelay: tcp.nodelay,
        slow_start_after_idle: tcp.slow_start_after_idle,
        offload: link.offload,
        seed: link.seed.wrapping_add(standby.standby_index() as u64),
        timing,
        user_timeout: tcp.user_timeout.filter(|_| role == Role::Receiver),
    }
}

/// Linux doubles a request, within an `int`. The host's own cap on requests is taken to be out of the way.
fn buffer(first: Size, BufferMax(most): BufferMax, option: SocketBuffer) -> BufferSize {
    let first = first.min(most);
    let fixed = option
        .request(first)
        .map(|asked| Size((2 * asked.0).min(i32::MAX as u64)));
    BufferSize {
        initial: fixed.unwrap_or(first),
        most,
        is_fixed: fixed.is_some(),
    }
}

pub fn tcp_info(report: Report) -> TcpInfo {
    TcpInfo {
        rtt: report.rtt,
        min_rtt: report.least_rtt,
        cwnd: report.congestion_window,
        mss: report.mss,
        in_flight: report.unacknowledged,
        unsent: report.unsent,
        peer_window: Some(report.peer_window),
        send_buffer: report.send_buffer,
        retransmitted_segments: report.retransmitted_segments,
        sent_segments: report.sent_segments,
        acked: report.acknowledged,
        busy: report.busy,
        rwnd_limited: report.held_by_peer_window,
        sndbuf_limited: report.held_by_send_buffer,
    }
}
