//! Receive buffer autotuning: room for twice what the program reads in a round trip (`tcp_rcv_space_adjust`).

use crate::network::tcp::{Bytes, INITIAL_WINDOW, MILLISECOND, Nanos};

/// With a shorter round trip the buffer grows more gently (`tcp_rcvbuf_low_rtt`).
const LOW_RTT: Nanos = MILLISECOND;

#[derive(Debug)]
pub struct Autotune {
    /// The most that was read in one round trip.
    best: Bytes,
    /// When this round began.
    round_start: Nanos,
    /// How much had been read by then.
    taken_before_round: Bytes,
    has_spurts: bool,
}

impl Autotune {
    pub fn new(window: Bytes, mss: Bytes, has_spurts: bool, now: Nanos) -> Self {
        Self {
            best: window.clamp(1, INITIAL_WINDOW * mss),
            round_start: now,
            taken_before_round: 0,
            has_spurts,
        }
    }

    pub fn steady_need(&self) -> Bytes {
        2 * self.best
    }

    /// The window that is needed, if a round has ended in which more was read than ever.
    pub fn measure(
        &mut self,
        taken: Bytes,
        unread: Bytes,
        rtt: Nanos,
        now: Nanos,
    ) -> Option<Bytes> {
        if now - self.round_start < rtt {
            return None;
        }
        // A larger buffer would not help a reader that leaves bytes behind.
        let read = (taken - self.taken_before_round).saturating_sub(unread);
        self.round_start = now;
        self.taken_before_round = taken;
        let before = self.best;
        if read <= before {
            return None;
        }
        self.best = read;
        let extra = if !self.has_spurts {
            0
        } else if rtt < LOW_RTT {
            self.steady_need() * rtt / LOW_RTT
        } else {
            // A sender in slow start will grow as much again before it hears of the new window.
            (2 * self.steady_need()).saturating_mul(read - before) / before
        };
        Some(self.steady_need() + extra)
    }
}
