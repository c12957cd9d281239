//! Which of TCP's windows holds a connection back: the one rule for a run, a watch and a probe.
//!
//! A window allows its size once in each *idle* round trip. So a window that is full only because a
//! queue or a slow fsync delays the acknowledgements is not the limit, and a larger one would gain
//! nothing. That is also why the kernel's `sndbuf_limited` and `rwnd_limited` mislead by themselves.

use std::time::Duration;

use crate::values::tcp_info::TcpInfo;
use crate::values::units::{Rate, Size};

/// What is used less than this is not a limit: the flow could grow by two thirds within it.
pub const LEAST_USE: f64 = 0.6;
/// A window that is this full on average has run out. It empties a little with each burst of
/// acknowledgements, so it is never seen full all the time.
const FULL_WINDOW: f64 = 0.7;
/// A writer sleeps until a third of the send buffer is free, so this much of it is always in use.
const LEAST_FILL: f64 = 0.67;
/// The data that a send buffer takes before its writer first waits, as a share of its size.
const FIRST_FILL: f64 = 1.0 / 0.9;
/// A receive window that is this full, and holds data back this much of the time, is not growing.
const STUCK: f64 = 0.9;
/// With no delay a window limits only through TCP's timers, so it gets this share of the credit.
const WITHOUT_DELAY: f64 = 0.75;
/// The most that TCP's window scaling can use.
const LARGEST_BUFFER: Size = Size::mib(1024);

/// The sending half of a connection over some time. Sizes are means unless they say otherwise.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Flow {
    /// What the peer acknowledged.
    pub throughput: Rate,
    /// The round trip of the path when it carries nothing.
    pub idle_rtt: Duration,
    pub in_flight: Size,
    pub unsent: Size,
    pub send_buffer: Size,
    /// The writer had to wait for room in the send buffer.
    pub writer_waited: bool,
    /// The largest that the peer offered.
    pub receive_window: Size,
    /// The factor by which autotuning may still grow that. It is 1 where nobody knows.
    pub room_to_grow: f64,
    /// The share of the time in which the receive window held data back.
    pub held_by_peer: f64,
    pub congestion_window: Size,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Window {
    SendBuffer,
    Receive,
    Congestion,
}

/// How much of a window a flow uses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct WindowUse {
    pub window: Window,
    /// The share of it that was in flight.
    pub filled: f64,
    /// The share of it that the throughput would need on an idle path. Not finite for no window.
    pub needed: f64,
}

impl Flow {
    /// From samples of a socket whose writer always had data, each with its time. None for under two.
    pub fn of(samples: &[(Duration, &TcpInfo)], idle_rtt: Duration) -> Option<Self> {
        let (&(start, first), &(end, last)) = (samples.first()?, samples.last()?);
        let length = end.checked_sub(start).filter(|it| !it.is_zero())?;
        let mean = |size: fn(&TcpInfo) -> Size| {
            let total: u64 = samples.iter().map(|(_, it)| size(it).bytes()).sum();
            Size(total / samples.len() as u64)
        };
        let held = last.rwnd_limited.saturating_sub(first.rwnd_limited);
        let held_by_peer = held.div_duration_f64(length).min(1.0);
        // Linux reports the peer's window from 5.4. Before, only one that held data back is known.
        let offered = |info: &TcpInfo| match info.peer_window {
            Some(window) => window,
            None if held_by_peer > 0.5 => info.in_flight,
            None => LARGEST_BUFFER,
        };
        Some(Self {
            throughput: Rate::of(last.acked - first.acked, length),
            idle_rtt,
            in_flight: mean(|it| it.in_flight),
            unsent: mean(|it| it.unsent),
            send_buffer: mean(|it| it.send_buffer),
            writer_waited: true,
            receive_window: samples.iter().map(|(_, it)| offered(it)).max()?,
            room_to_grow: 1.0,
            held_by_peer,
            congestion_window: mean(|it| it.cwnd),
        })
    }

    pub fn use_of(&self, window: Window) -> WindowUse {
        let in_flight = bytes(self.in_flight);
        let needed = match self.idle_rtt {
            Duration::ZERO => in_flight * WITHOUT_DELAY,
            rtt => bytes(self.throughput.size_in(rtt)).min(in_flight),
        };
        let allows = self.allows(window);
        WindowUse {
            window,
            filled: in_flight / allows,
            needed: needed / allows,
        }
    }

    /// The fuller of the two buffers, if it has run out. It is the limit only if it is `needed` too.
    pub fn full_buffer(&self) -> Option<WindowUse> {
        let uses = [Window::SendBuffer, Window::Receive].map(|it| self.use_of(it));
        let full = uses.into_iter().filter(|it| it.filled >= FULL_WINDOW);
        full.max_by(|a, b| a.filled.total_cmp(&b.filled))
    }

    /// The bytes that a window lets be in flight.
    fn allows(&self, window: Window) -> f64 {
        match window {
            // When anything else limits, it is full of bytes that wait. When it does, all are in flight.
            Window::SendBuffer => {
                let (queued, size) = (bytes(self.in_flight + self.unsent), bytes(self.send_buffer));
                match self.writer_waited {
                    true => queued.max(LEAST_FILL * size),
                    false => queued.max(size) * FIRST_FILL,
                }
            }
            // A window that autotuning can still grow follows the flow, and does not limit it.
            Window::Receive => {
                let offered = bytes(self.receive_window);
                let is_stuck = self.held_by_peer > STUCK && bytes(self.in_flight) > STUCK * offered;
                offered * if is_stuck { 1.0 } else { self.room_to_grow }
            }
            Window::Congestion => bytes(self.congestion_window),
        }
    }
}

fn bytes(size: Size) -> f64 {
    size.bytes() as f64
}

/// The buffer that carries `rate` when an acknowledgement takes `time`.
pub fn buffer_for(rate: Rate, time: Duration) -> Size {
    // Twice the data: a buffer also holds the kernel's overhead, and is never full for long.
    let data = rate.size_in(time).min(LARGEST_BUFFER);
    Size((data.bytes() * 2).next_power_of_two()).min(LARGEST_BUFFER)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RTT: Duration = Duration::from_millis(100);

    /// All of a 4 MiB send buffer is in flight, once in each idle round trip.
    fn flow() -> Flow {
        Flow {
            throughput: Rate::of(Size::mib(4), RTT),
            idle_rtt: RTT,
            in_flight: Size::mib(4),
            unsent: Size::ZERO,
            send_buffer: Size::mib(4),
            writer_waited: true,
            receive_window: Size::mib(16),
            room_to_grow: 1.0,
            held_by_peer: 0.0,
            congestion_window: Size::mib(8),
        }
    }

    #[test]
    fn a_buffer_that_a_queue_fills_is_full_but_not_needed() {
        let alone = flow().full_buffer().unwrap();
        assert!(alone.window == Window::SendBuffer && alone.needed > 0.99);
        let queued = Flow {
            throughput: Rate::of(Size::mib(4), RTT * 4),
            ..flow()
        };
        let queued = queued.full_buffer().unwrap();
        assert!(queued.filled > 0.99 && queued.needed < 0.26, "{queued:?}");
    }

    #[test]
    fn a_receive_window_that_can_grow_limits_only_when_it_is_stuck() {
        let growing = Flow {
            unsent: Size::mib(12),
            receive_window: Size::mib(4),
            room_to_grow: 4.0,
            ..flow()
        };
        assert_eq!(growing.full_buffer(), None);
        let stuck = Flow {
            held_by_peer: 1.0,
            ..growing
        };
        assert_eq!(stuck.full_buffer().unwrap().window, Window::Receive);
    }
}
