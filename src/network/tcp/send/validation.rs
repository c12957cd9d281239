//! Congestion window validation (RFC 2861): a window that is not used does not grow, and shrinks in silence.

use super::Scoreboard;
use crate::network::tcp::congestion::Window;
use crate::network::tcp::{Bytes, INITIAL_WINDOW, Nanos, Segments, Timing};

#[derive(Debug, Default)]
pub struct Validation {
    slow_start_percent: u64,
    /// Whether the window was filled in this round trip, which ends once `round_end` is
    /// acknowledged.
    was_filled: bool,
    round_end: Bytes,
    most_in_round: Segments,
    /// When the window was last validated. `most_since` is the most that was in flight since then.
    pub valid_at: Nanos,
    most_since: Segments,
}

impl Validation {
    pub fn new(timing: Timing) -> Self {
        Self {
            slow_start_percent: timing.slow_start_percent,
            ..Self::default()
        }
    }

    pub fn may_grow(&self, window: &Window) -> bool {
        self.was_filled
            || (window.is_in_slow_start()
                && 100 * window.size < self.slow_start_percent * self.most_in_round)
    }

    pub fn note_use(&mut self, is_full: bool, board: &Scoreboard, window: &Window, now: Nanos) {
        let out = board.outstanding_segments();
        if board.acknowledged >= self.round_end
            || is_full
            || (!self.was_filled && out > self.most_in_round)
        {
            (self.was_filled, self.most_in_round, self.round_end) = (is_full, out, board.next);
        }
        if self.may_grow(window) {
            self.renew(now);
        } else {
            self.most_since = self.most_since.max(out);
        }
    }

    pub fn renew(&mut self, now: Nanos) {
        (self.valid_at, self.most_since) = (now, 0);
    }

    /// After each retransmission timeout of light use with no acknowledgement, the window goes halfway down to
    /// what was used. That does not happen while the send buffer is what holds the program back.
    pub fn decay(
        &mut self,
        window: &mut Window,
        program_is_limit: bool,
        timeout: Nanos,
        now: Nanos,
    ) {
        if now - self.valid_at < timeout {
            return;
        }
        self.valid_at = now;
        if program_is_limit {
            let used = std::mem::take(&mut self.most_since).max(INITIAL_WINDOW);
            if used < window.size {
                window.shrink_unused((window.size + used) / 2);
            }
        }
    }

    /// The window is halved for each retransmission timeout that the connection was idle.
    pub fn restart_after(&mut self, idle: Nanos, window: &mut Window, timeout: Nanos, now: Nanos) {
        if idle > timeout {
            let halved = window.size >> (idle / timeout).min(63);
            window.shrink_unused(halved.max(window.size.min(INITIAL_WINDOW)));
            self.renew(now);
        }
    }
}
