//! What a sender does when it hears nothing.

use super::rtt::LEAST_MARGIN;
use super::{AckOutcome, Phase, SendHalf};
use crate::network::tcp::segment::Data;
use crate::network::tcp::{JIFFY, MILLISECOND, NEVER, Nanos, timer_expiry};

/// `TCP_TIMEOUT_MIN_US`.
const PROBE_MARGIN: Nanos = 2 * MILLISECOND;
/// Without a user timeout, a socket retransmits for this long (`tcp_retries2`).
pub const LONGEST_RETRYING: Nanos = 924_600 * MILLISECOND;

#[derive(Debug)]
pub struct Timers {
    pub pacing: Nanos,
    /// When RACK stops waiting for a segment that may only have been reordered.
    pub reorder_timeout: Nanos,
    timeout: Nanos,
    /// Timeouts in a row.
    pub failures: u32,
    /// When the socket is closed, if the timeouts go on.
    gives_up_at: Nanos,
    pub has_given_up: bool,
    loss_probe: Nanos,
    may_probe: bool,
    /// The serial of a loss probe that repeated a segment.
    pub resent_probe: Option<u64>,
    window_probe: Nanos,
    window_probes: u32,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            pacing: NEVER,
            reorder_timeout: NEVER,
            timeout: NEVER,
            failures: 0,
            gives_up_at: NEVER,
            has_given_up: false,
            loss_probe: NEVER,
            may_probe: true,
            resent_probe: None,
            window_probe: NEVER,
            window_probes: 0,
        }
    }
}

impl Timers {
    pub fn alarm(&self) -> Nanos {
        self.reorder_timeout
            .min(self.timeout)
            .min(self.loss_probe)
            .min(self.window_probe)
    }

    pub fn cancel_probes(&mut self) {
        (self.reorder_timeout, self.loss_probe, self.resent_probe) = (NEVER, NEVER, None);
    }
}

impl SendHalf {
    pub fn next_timer(&self) -> Nanos {
        self.timers.alarm().min(self.timers.pacing)
    }

    pub(super) fn restart_timers(&mut self, now: Nanos) {
        (self.timers.failures, self.timers.may_probe) = (0, true);
        (self.timers.timeout, self.timers.loss_probe) = (NEVER, NEVER);
        self.timers.gives_up_at = NEVER;
        if self.board.outstanding() > 0 {
            self.restart_timeout(now);
            self.schedule_loss_probe(now, now);
        }
    }

    pub(super) fn restart_timeout(&mut self, now: Nanos) {
        let left = self.timers.gives_up_at.saturating_sub(now).max(JIFFY);
        let wait = self.rtt.timeout_after(self.timers.failures);
        self.timers.timeout = timer_expiry(now, wait.min(left));
    }

    /// The probe comes no later than a timeout that counts from `since`, unless that has passed. The two share a
    /// timer, so each new segment puts the timeout off (`tcp_schedule_loss_probe`).
    pub(super) fn schedule_loss_probe(&mut self, since: Nanos, now: Nanos) {
        if !matches!(self.phase, Phase::Open) || self.board.is_stranded() {
            return;
        }
        // The acknowledgement of a lone segment may be delayed (RFC 8985).
        let margin = if self.board.in_flight == 1 {
            LEAST_MARGIN
        } else {
            PROBE_MARGIN
        };
        let wait = match (since + self.rtt.timeout()).saturating_sub(now) {
            0 => NEVER,
            left => left,
        };
        self.timers.loss_probe = timer_expiry(now, wait.min(2 * self.rtt.smoothed() + margin));
        self.timers.timeout = self.timers.timeout.max(self.timers.loss_probe);
    }

    pub(super) fn watch_closed_window(&mut self, is_closed: bool, now: Nanos) {
        if !is_closed || self.board.outstanding() > 0 {
            (self.timers.window_probe, self.timers.window_probes) = (NEVER, 0);
        } else if self.timers.window_probe == NEVER {
            let wait = self.rtt.timeout_after(self.timers.window_probes);
            self.timers.window_probe = timer_expiry(now, wait);
        }
    }

    pub(super) fn ring(&mut self, now: Nanos, emit: &mut impl FnMut(Data)) {
        if self.timers.reorder_timeout <= now {
            self.begin_recovery();
            if !self.control.paces() {
                self.reduce_in_proportion(&AckOutcome::default());
            }
        }
        if self.timers.loss_probe <= now {
            self.probe_for_loss(now).map(&mut *emit);
        }
        if self.timers.timeout <= now {
            self.timers.has_given_up = now >= self.timers.gives_up_at;
            let gives_up_at = now.saturating_add(self.longest_retrying);
            self.timers.gives_up_at = self.timers.gives_up_at.min(gives_up_at);
            self.time_out(now);
            self.timers.cancel_probes();
            self.timers.failures += 1;
            self.restart_timeout(now);
        }
        if self.timers.window_probe <= now {
            emit(self.probe_window(now));
        }
    }

    /// A tail loss probe: one more segment makes the peer acknowledge, which reveals a loss at the
    /// end of a flight.
    fn probe_for_loss(&mut self, now: Nanos) -> Option<Data> {
        self.timers.loss_probe = NEVER;
        let may_probe = std::mem::take(&mut self.timers.may_probe);
        self.restart_timeout(now);
        let fresh = self.buffer.unsent.min(self.mss);
        if !may_probe || !matches!(self.phase, Phase::Open) {
            return None;
        } else if (1..=self.peer_room()).contains(&fresh) {
            let probe = self.send_new(fresh, now);
            self.timers.loss_probe = NEVER;
            return Some(probe);
        }
        let last = self.board.recall_last_segment()?;
        let probe = self.resend(last, now);
        self.timers.resent_probe = Some(probe.serial);
        Some(probe)
    }

    /// The update that opens a closed window may be lost, so the sender probes for it. If the
    /// window is open but smaller than a segment, the sender fills it instead.
    fn probe_window(&mut self, now: Nanos) -> Data {
        self.timers.window_probe = NEVER;
        self.timers.window_probes += 1;
        match self.buffer.unsent.min(self.peer_room()).min(self.mss) {
            0 => Data {
                probes_window: true,
                ..Data::default()
            },
            length => self.send_new(length, now),
        }
    }
}
