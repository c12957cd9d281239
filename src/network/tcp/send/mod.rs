//! The sending half of a socket. This file takes writes and acknowledgements; `output` decides what leaves.

mod buffer;
mod delivery;
mod output;
mod recovery;
mod report;
mod rtt;
mod scoreboard;
mod timers;
mod validation;

use buffer::SendBuffer;
pub use delivery::{Delivery, RateSample};
use recovery::Phase;
use report::ActivityTimes;
pub use report::Report;
pub use rtt::Rtt;
use scoreboard::{AckOutcome, Scoreboard};
use timers::{LONGEST_RETRYING, Timers};
use validation::Validation;

use super::congestion::{Control, Feedback, Window};
use super::segment::Ack;
use super::{Bytes, Config, Nanos, Segments};

/// The most in one burst: an IP packet's 64KiB, less room for headers (`sk_gso_max_size`).
const LARGEST_BURST: Bytes = (1 << 16) - 257;

#[derive(Debug)]
pub struct SendHalf {
    mss: Bytes,
    nodelay: bool,
    /// BBR looks after an unused window by itself.
    shrinks_unused_window: bool,
    buffer: SendBuffer,
    board: Scoreboard,
    rtt: Rtt,
    delivery: Delivery,
    window: Window,
    control: Control,
    validation: Validation,
    phase: Phase,
    timers: Timers,
    longest_retrying: Nanos,
    peer_window: Bytes,
    largest_peer_window: Bytes,
    last_sent_at: Nanos,
    /// The earliest that pacing lets the next burst leave.
    next_departure: Nanos,
    /// Where the last segment ends that was not full.
    short_segment_end: Bytes,
    sent_segments: Segments,
    retransmitted_segments: Segments,
    activity_times: ActivityTimes,
}

impl SendHalf {
    pub fn new(config: &Config, handshake: Nanos, now: Nanos) -> Self {
        let (mss, rtt) = (config.mss.into(), Rtt::new(handshake));
        let control = Control::new(config, rtt.smoothed(), now);
        Self {
            mss,
            nodelay: config.nodelay,
            shrinks_unused_window: config.slow_start_after_idle && !control.paces(),
            buffer: SendBuffer::new(config.send_buffer, mss, control.windows_to_buffer()),
            board: Scoreboard::new(mss),
            rtt,
            delivery: Delivery::default(),
            window: Window::default(),
            control,
            validation: Validation::new(config.timing),
            phase: Phase::Open,
            timers: Timers::default(),
            longest_retrying: config
                .user_timeout
                .map_or(LONGEST_RETRYING, |time| time.as_nanos() as Nanos),
            // This window is enough to send a first message. The peer's first packet gives the real
            // one.
            peer_window: mss,
            largest_peer_window: 0,
            last_sent_at: now,
            next_departure: now,
            short_segment_end: 0,
            sent_segments: 0,
            retransmitted_segments: 0,
            activity_times: ActivityTimes::default(),
        }
    }

    pub fn rtt(&self) -> &Rtt {
        &self.rtt
    }

    pub fn age(&mut self, time: Nanos) {
        self.control.age(time);
    }

    pub fn has_given_up(&self) -> bool {
        self.timers.has_given_up
    }

    pub fn is_writable(&self) -> bool {
        self.buffer.is_writable(self.board.memory())
    }

    pub fn write(&mut self, size: Bytes, now: Nanos) -> Bytes {
        if self.buffer.unsent < self.mss && self.window_room() > 0 && self.board.lost.is_empty() {
            self.delivery.mark_app_limited(self.board.in_flight);
        }
        let held = self.board.memory();
        let unchecked = if self.buffer.has_room(size, held) {
            0
        } else {
            self.passes_unchecked()
        };
        let taken = self.buffer.write(size, held, unchecked);
        if taken > 0 && self.shrinks_unused_window && self.board.outstanding() == 0 {
            self.validation.restart_after(
                now - self.last_sent_at,
                &mut self.window,
                self.rtt.timeout(),
                now,
            );
        }
        taken
    }

    fn window_room(&self) -> Segments {
        self.window.size.saturating_sub(self.board.in_flight)
    }

    pub fn acknowledge(&mut self, ack: &Ack, now: Nanos) {
        self.note_peer_window(ack.window.into());
        if self.board.outstanding() == 0 && self.board.in_flight == 0 {
            return;
        }
        self.undo_needless_timeout(ack);
        let in_flight_before = self.board.in_flight;
        let outcome = self.board.settle(ack);
        if outcome.delivered + outcome.lost == 0 && !outcome.advanced {
            return;
        }
        if let Some(sent_at) = outcome.oldest {
            self.rtt.sample(now - sent_at);
        }
        self.delivery.count(outcome.delivered, now);
        self.change_phase(&outcome, ack, now);
        self.control_congestion(&outcome, in_flight_before, now);
        if outcome.advanced && !self.board.is_stranded() {
            self.restart_timers(now);
        }
    }

    /// A packet holds at most half of the largest window, so that two can be under way (`tcp_xmit_size_goal`).
    fn note_peer_window(&mut self, window: Bytes) {
        self.peer_window = window;
        if window > self.largest_peer_window {
            self.largest_peer_window = window;
            self.buffer.packet = (LARGEST_BURST.min(window / 2) / self.mss).max(1) * self.mss;
        }
    }

    fn control_congestion(&mut self, outcome: &AckOutcome, in_flight_before: Segments, now: Nanos) {
        let feedback = Feedback {
            now,
            delivered: outcome.delivered,
            lost: outcome.lost,
            rtt: outcome.newest.map(|(sent_at, _)| now - sent_at),
            in_flight: self.board.in_flight,
            in_flight_before,
            outstanding: self.board.acknowledged..self.board.next,
            may_grow: outcome.advanced
                && !self.phase.is_in_recovery()
                && self.validation.may_grow(&self.window),
            recovery_state: self.phase.recovery_state(),
        };
        match &mut self.control {
            Control::LossBased(control) => {
                control.acknowledged(&feedback, &mut self.window);
                // A window that is little used keeps its size for as long as acknowledgements come (`tcp_cong_avoid`).
                if outcome.advanced {
                    self.validation.valid_at = now;
                }
                self.reduce_in_proportion(outcome);
            }
            Control::Bbr(bbr) => {
                let least = self.rtt.least();
                let rate = outcome
                    .newest
                    .and_then(|(sent_at, stamp)| self.delivery.sample(stamp, sent_at, least, now));
                bbr.acknowledged(&feedback, rate, &mut self.delivery, &mut self.window);
            }
        }
    }

    /// The buffer grows only for a writer that waits, and only while the window has room for more.
    fn look_after_writer(&mut self) {
        if self.buffer.writer_waits {
            if self.window_room() > 0 {
                self.buffer.autotune(self.window.size);
            }
            self.buffer.writer_waits = !self.is_writable();
        }
    }
}
