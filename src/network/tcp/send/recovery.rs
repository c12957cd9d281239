//! What a sender does about loss.

use super::{AckOutcome, SendHalf};
use crate::network::tcp::congestion::{RecoveryState, Window};
use crate::network::tcp::segment::Ack;
use crate::network::tcp::{Bytes, NEVER, Nanos, Segments};

/// This many later segments prove a loss (RFC 6675). With fewer, RACK waits a while in case of
/// reordering.
const DUP_THRESH: Segments = 3;

#[derive(Debug)]
pub enum Phase {
    Open,
    /// A segment seems lost, and this many have been delivered since.
    Disorder(Segments),
    Recovery(FastRecovery),
    TimedOut(Timeout),
}

/// Fast recovery, which lasts until all that was sent before it is acknowledged.
#[derive(Debug)]
pub struct FastRecovery {
    until: Bytes,
    window_before: Segments,
    delivered: Segments,
    sent: Segments,
}

#[derive(Debug)]
pub struct Timeout {
    until: Bytes,
    /// The window to go back to, for as long as the timeout may prove needless.
    window_before: Option<Window>,
    resent_up_to: Bytes,
    /// The serial of the last transmission before the timeout.
    last_serial: u64,
}

impl Phase {
    pub fn is_in_recovery(&self) -> bool {
        matches!(self, Self::Recovery(_))
    }

    pub fn resends(&self) -> bool {
        self.recovery_state() != RecoveryState::Open
    }

    pub fn recovery_state(&self) -> RecoveryState {
        match self {
            Self::Open | Self::Disorder(_) => RecoveryState::Open,
            Self::Recovery(_) => RecoveryState::Recovery,
            Self::TimedOut(_) => RecoveryState::TimedOut,
        }
    }

    pub fn note_sent(&mut self, segments: Segments) {
        if let Self::Recovery(recovery) = self {
            recovery.sent += segments;
        }
    }

    pub fn note_resent(&mut self, end: Bytes) {
        if let Self::TimedOut(timeout) = self {
            timeout.resent_up_to = timeout.resent_up_to.max(end);
        }
    }
}

impl SendHalf {
    pub(super) fn change_phase(&mut self, outcome: &AckOutcome, ack: &Ack, now: Nanos) {
        match &self.phase {
            Phase::Recovery(recovery) if self.board.acknowledged >= recovery.until => {
                self.end_recovery(now)
            }
            Phase::TimedOut(timeout) if self.board.acknowledged >= timeout.until => {
                self.phase = Phase::Open
            }
            _ => {}
        }
        if self.phase.resends() {
            return;
        }
        if self.board.lost.is_empty() {
            (self.phase, self.timers.reorder_timeout) = (Phase::Open, NEVER);
            // If a loss probe has itself repaired a loss, the window is cut as for any other loss. A probe
            // that only drew a delayed acknowledgement comes back as a duplicate (`tcp_process_tlp_ack`).
            if self.timers.resent_probe == Some(ack.latest.serial)
                && outcome.advanced
                && !ack.latest.is_duplicate
            {
                self.begin_recovery();
                self.end_recovery(now);
            }
            return;
        }
        let since = outcome.delivered
            + if let Phase::Disorder(before) = self.phase {
                before
            } else {
                0
            };
        if since >= DUP_THRESH {
            self.begin_recovery();
        } else {
            self.phase = Phase::Disorder(since);
            self.timers.reorder_timeout =
                self.timers.reorder_timeout.min(now + self.rtt.least() / 4);
        }
    }

    pub(super) fn begin_recovery(&mut self) {
        let recovery = FastRecovery {
            until: self.board.next,
            window_before: self.window.size,
            delivered: 0,
            sent: 0,
        };
        self.control.note_loss(&mut self.window);
        self.phase = Phase::Recovery(recovery);
        self.timers.cancel_probes();
    }

    fn end_recovery(&mut self, now: Nanos) {
        if !self.control.paces() {
            self.window.size = self.window.threshold;
        }
        self.validation.renew(now);
        self.phase = Phase::Open;
    }

    /// Proportional rate reduction (RFC 6937) spreads the cut over the round trip of fast recovery.
    pub(super) fn reduce_in_proportion(&mut self, outcome: &AckOutcome) {
        let Phase::Recovery(recovery) = &mut self.phase else {
            return;
        };
        let (in_flight, target) = (self.board.in_flight, self.window.threshold);
        recovery.delivered += outcome.delivered;
        let allowed = if in_flight > target {
            (target * recovery.delivered)
                .div_ceil(recovery.window_before)
                .saturating_sub(recovery.sent)
        } else {
            let is_safe = outcome.advanced && outcome.lost == 0;
            let banked = recovery
                .delivered
                .saturating_sub(recovery.sent)
                .max(outcome.delivered);
            (banked + Segments::from(is_safe)).min(target - in_flight)
        };
        self.window.size = (in_flight + allowed.max((recovery.sent == 0).into())).max(1);
    }

    /// Starts again from one segment (RFC 5681).
    pub(super) fn time_out(&mut self, now: Nanos) {
        let is_first = self.timers.failures == 0;
        let (window_before, last_serial) = match &mut self.phase {
            Phase::Open if is_first => (Some(self.window), self.board.serial),
            Phase::TimedOut(timeout) if !is_first => {
                (timeout.window_before.take(), timeout.last_serial)
            }
            _ => (None, self.board.serial),
        };
        if is_first && !self.phase.is_in_recovery() {
            self.control.note_loss(&mut self.window);
        }
        self.control.note_timeout();
        self.window.size = 1;
        self.validation.renew(now);
        self.board.give_up(is_first);
        self.phase = Phase::TimedOut(Timeout {
            until: self.board.next,
            window_before,
            resent_up_to: 0,
            last_serial,
        });
    }

    /// The first flight did arrive if more is acknowledged than was sent again (F-RTO, RFC 5682), or if the
    /// acknowledgement echoes its timestamp (RFC 3522). An outage that swallowed acknowledgements ends this way.
    pub(super) fn undo_needless_timeout(&mut self, ack: &Ack) {
        if let Phase::TimedOut(timeout) = &mut self.phase
            && ack.cumulative > self.board.acknowledged
            && let Some(window) = timeout.window_before.take()
            && (ack.cumulative > timeout.resent_up_to
                || ack.latest.is_duplicate
                || ack.latest.serial <= timeout.last_serial)
        {
            self.window = window;
            self.board.take_back_giving_up(timeout.resent_up_to);
            self.phase = Phase::Open;
        }
    }
}
