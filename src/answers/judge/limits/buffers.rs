//! A TCP buffer is smaller than what the link holds.

use std::fmt;
use std::time::Duration;

use super::{Case, Resource, Rule, Sign};
use crate::answers::judge::cause::Mechanism;
use crate::answers::judge::observed::Observed;
use crate::answers::remedy::Remedy;
use crate::answers::tcp::{self, Flow, Window};
use crate::network::tcp_settings::SocketBuffer;
use crate::results::Limit;
use crate::spec::Setting;
use crate::values::glossary::Entry;
use crate::values::units::{Rate, Size};

pub const SEND_BUFFER: Rule = Rule {
    limit: Limit::SendBuffer,
    entry: Entry::new(
        "send-buffer",
        "The primary keeps all unacknowledged data in its TCP send buffer, so one buffer of WAL \
         crosses in each round trip. Raise the last number of `net.ipv4.tcp_wmem` there to twice \
         the bandwidth times the round trip, raise `net.ipv4.tcp_rmem` on the standby likewise, \
         and reconnect.",
    ),
    remedies,
};

pub const RECEIVE_WINDOW: Rule = Rule {
    limit: Limit::ReceiveWindow,
    entry: Entry::new(
        "receive-window",
        "The standby's TCP receive buffer lets the primary send only one window of WAL in each \
         round trip. Raise both buffers, as for `send-buffer`.",
    ),
    remedies,
};

/// A sender that waited for room less of the time never filled its buffer.
const LEAST_WAITING: f64 = 0.05;

/// A run's connection, with what its link holds.
pub struct Pipe {
    pub flow: Flow,
    holds: Option<Size>,
}

impl Pipe {
    pub fn of(run: &Observed) -> Option<Self> {
        let (tcp, receiver) = (run.tcp()?, run.receiver_tcp());
        let most = receiver.rcvbuf.ceiling(receiver.tcp_rmem).bytes() as f64;
        let size = |bytes: f64| Size(bytes as u64);
        let flow = Flow {
            throughput: Rate::from_bytes_per_second(tcp.acked_bytes_per_second),
            idle_rtt: run.link().rtt,
            in_flight: size(tcp.mean_in_flight_bytes),
            unsent: size(tcp.mean_unsent_bytes),
            send_buffer: Size(tcp.send_buffer_bytes),
            writer_waited: run.activity().sender_blocked > LEAST_WAITING
                || run.spec.wal().is_none(),
            receive_window: Size(tcp.max_receive_window_bytes),
            room_to_grow: (tcp.receive_buffer_bytes).map_or(1.0, |it| (most / it as f64).max(1.0)),
            held_by_peer: tcp.rwnd_limited,
            congestion_window: size(tcp.mean_congestion_window_bytes),
        };
        Some(Self {
            flow,
            holds: run.link_holds(),
        })
    }

    /// Ends a sentence.
    pub fn against_the_link(&self) -> String {
        let holds = self.holds.map(|it| format!(", while the link holds {it}"));
        holds.unwrap_or_default() + "."
    }
}

pub struct SendBuffer(Pipe);

impl Sign for SendBuffer {
    const LIMIT: Limit = Limit::SendBuffer;

    fn of(run: &Observed) -> Option<Self> {
        Pipe::of(run).map(Self)
    }
}

impl Resource for SendBuffer {
    fn used(&self) -> f64 {
        self.0.flow.use_of(Window::SendBuffer).needed
    }
}

impl fmt::Display for SendBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (flow, link) = (self.0.flow, self.0.against_the_link());
        write!(
            f,
            "{} were in flight against a {} send buffer{link}",
            flow.in_flight, flow.send_buffer
        )
    }
}

pub struct ReceiveWindow(Pipe);

impl Sign for ReceiveWindow {
    const LIMIT: Limit = Limit::ReceiveWindow;

    fn of(run: &Observed) -> Option<Self> {
        Pipe::of(run).map(Self)
    }
}

impl Resource for ReceiveWindow {
    fn used(&self) -> f64 {
        self.0.flow.use_of(Window::Receive).needed
    }
}

impl fmt::Display for ReceiveWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (flow, link) = (self.0.flow, self.0.against_the_link());
        write!(
            f,
            "{} were in flight against a receive window of {}{link}",
            flow.in_flight, flow.receive_window
        )
    }
}

fn remedies(case: &Case, _: Mechanism) -> Vec<Remedy> {
    Vec::from_iter(with_room_for(case, Duration::ZERO))
}

/// Buffers that fill the link, with room for what arrives during a `pause` in reading.
pub fn with_room_for(case: &Case, pause: Duration) -> Option<Remedy> {
    larger(case, case.main.link().payload_rate(), pause)
}

/// Buffers that carry `rate`. Both are raised, since the other would be the next limit. None if they are that large.
pub fn larger(case: &Case, rate: Option<Rate>, pause: Duration) -> Option<Remedy> {
    let run = case.main;
    let (sender, receiver, rtt) = (run.sender_tcp(), run.receiver_tcp(), run.link().rtt);
    let rate = rate.unwrap_or(case.saturated.throughput().times(4.0));
    let buffer = |time| tcp::buffer_for(rate, time);
    let (wmem, rmem) = (buffer(rtt + pause), buffer(rtt + pause * 2));
    let mut remedy = Remedy::say(
        "Raise the TCP buffers, then reconnect the standby. Keep any larger value that a host has.",
    );
    if wmem > sender.tcp_wmem.0 {
        remedy = remedy.raise_tcp_wmem(wmem, &run.sending_host());
    }
    if rmem > receiver.tcp_rmem.0 {
        remedy = remedy.raise_tcp_rmem(rmem, &run.receiving_host());
    }
    for (setting, fixed, needed) in [
        (Setting::Sndbuf, sender.sndbuf, wmem),
        (Setting::Rcvbuf, receiver.rcvbuf, rmem),
    ] {
        // Linux doubles a request.
        let (SocketBuffer::Fixed(size) | SocketBuffer::AtLeast(size)) = fixed else {
            continue;
        };
        if size + size < needed {
            let name = setting.name();
            remedy = remedy
                .adding(&format!(
                    "Leave {name} to autotuning, which a fixed size turns off."
                ))
                .set(setting, &SocketBuffer::Auto);
        }
    }
    (!remedy.changes.is_empty()).then_some(remedy)
}
