//! Congestion control: Reno and CUBIC, which share slow start and their answer to loss, and BBR.

mod bbr;
mod bbr_path;
mod cubic;
mod hystart;

use std::ops::Range;

use bbr::Bbr;
use cubic::Cubic;

use super::send::Delivery;
use super::{Bytes, Config, INITIAL_WINDOW, Nanos, Segments};

/// A loss never lowers the threshold below this (RFC 5681).
const LEAST_THRESHOLD: Segments = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    Reno,
    Cubic,
    Bbr,
}

#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub size: Segments,
    /// Where slow start ends.
    pub threshold: Segments,
    /// Growth that does not yet make a whole segment.
    fraction: f64,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: INITIAL_WINDOW,
            threshold: Segments::MAX,
            fraction: 0.0,
        }
    }
}

impl Window {
    pub fn is_in_slow_start(&self) -> bool {
        self.size < self.threshold
    }

    /// The threshold remembers most of the old size, so slow start can win it back (RFC 2861).
    pub fn shrink_unused(&mut self, size: Segments) {
        self.threshold = self.threshold.max(self.size * 3 / 4);
        self.size = size;
    }

    /// Returns the delivered segments that are left over for congestion avoidance.
    fn slow_start(&mut self, delivered: Segments) -> Segments {
        let used = delivered.min(self.threshold.saturating_sub(self.size));
        self.size += used;
        delivered - used
    }

    fn grow(&mut self, segments: f64) {
        self.fraction += segments;
        let whole = self.fraction as u32;
        self.fraction -= f64::from(whole);
        self.size += Segments::from(whole);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecoveryState {
    Open,
    Recovery,
    TimedOut,
}

/// What one acknowledgement tells.
#[derive(Debug)]
pub struct Feedback {
    pub now: Nanos,
    pub delivered: Segments,
    pub lost: Segments,
    pub rtt: Option<Nanos>,
    pub in_flight: Segments,
    pub in_flight_before: Segments,
    pub outstanding: Range<Bytes>,
    /// The window is in use, and is not being cut.
    pub may_grow: bool,
    pub recovery_state: RecoveryState,
}

#[derive(Debug)]
pub enum LossBased {
    Reno,
    Cubic(Cubic),
}

impl LossBased {
    pub fn acknowledged(&mut self, feedback: &Feedback, window: &mut Window) {
        if let Self::Cubic(cubic) = self {
            cubic.observe(feedback, window);
        }
        let delivered = if feedback.may_grow {
            window.slow_start(feedback.delivered)
        } else {
            0
        };
        if delivered > 0 {
            let growth = match self {
                // Reno grows by one segment in each round trip (RFC 5681).
                Self::Reno => 1.0 / window.size as f64,
                Self::Cubic(cubic) => {
                    cubic.growth_per_segment(window.size, delivered, feedback.now)
                }
            };
            window.grow(growth * delivered as f64);
        }
    }
}

#[derive(Debug)]
pub enum Control {
    LossBased(LossBased),
    Bbr(Box<Bbr>),
}

impl Control {
    pub fn new(config: &Config, rtt: Nanos, now: Nanos) -> Self {
        match config.algorithm {
            Algorithm::Reno => Self::LossBased(LossBased::Reno),
            Algorithm::Cubic => Self::LossBased(LossBased::Cubic(Cubic::default())),
            Algorithm::Bbr => Self::Bbr(Box::new(Bbr::new(config, rtt, now))),
        }
    }

    pub fn paces(&self) -> bool {
        matches!(self, Self::Bbr(_))
    }

    /// Fast recovery keeps a second window of data in the send buffer. BBR needs a third, because
    /// it may be in slow start during recovery.
    pub fn windows_to_buffer(&self) -> u64 {
        if self.paces() { 3 } else { 2 }
    }

    /// Sets the slow start threshold for fast recovery or a timeout.
    pub fn note_loss(&mut self, window: &mut Window) {
        let threshold = match self {
            Self::LossBased(LossBased::Reno) => window.size / 2,
            Self::LossBased(LossBased::Cubic(cubic)) => cubic.note_loss(window.size),
            Self::Bbr(bbr) => return bbr.remember_window(window.size),
        };
        (window.threshold, window.fraction) = (threshold.max(LEAST_THRESHOLD), 0.0);
    }

    pub fn note_timeout(&mut self) {
        match self {
            Self::LossBased(LossBased::Reno) => {}
            Self::LossBased(LossBased::Cubic(cubic)) => *cubic = Cubic::default(),
            Self::Bbr(bbr) => bbr.note_timeout(),
        }
    }

    /// Only CUBIC's growth depends on how long ago the last loss was.
    pub fn age(&mut self, time: Nanos) {
        if let Self::LossBased(LossBased::Cubic(cubic)) = self {
            cubic.age(time);
        }
    }

    /// Call when a burst leaves while nothing is in flight.
    pub fn resume(&mut self, idle: Nanos, delivery: &Delivery, window: &mut Window, now: Nanos) {
        match self {
            Self::LossBased(LossBased::Cubic(cubic)) => cubic.skip(idle, now),
            Self::Bbr(bbr) if delivery.is_app_limited() => bbr.resume(window, now),
            _ => {}
        }
    }
}
