//! CUBIC (RFC 9438): after a loss the window follows a cubic curve in time, flat at its size before the loss.

use super::hystart::HyStart;
use super::{Feedback, Window};
use crate::network::tcp::{Nanos, SECOND, Segments};

/// The RFC's C, in segments a second cubed, and its beta.
const STEEPNESS: f64 = 0.4;
const KEPT_AFTER_LOSS: f64 = 0.7;
/// The growth, in segments a round trip, that gives Reno's mean rate despite CUBIC's smaller cut.
const RENO_GROWTH: f64 = 3.0 * (1.0 - KEPT_AFTER_LOSS) / (1.0 + KEPT_AFTER_LOSS);
/// Growth for each segment delivered: at most 50% a round trip, and in Linux at least 5% until the first loss.
const MOST_GROWTH: f64 = 0.5;
const LEAST_FIRST_GROWTH: f64 = 0.05;

#[derive(Debug, Default)]
pub struct Cubic {
    size_at_loss: Option<f64>,
    curve: Option<Curve>,
    least_rtt: Option<Nanos>,
    hystart: HyStart,
}

#[derive(Debug)]
struct Curve {
    began: Nanos,
    /// Time along the curve that the clock does not show.
    aged: Nanos,
    plateau: f64,
    seconds_to_plateau: f64,
    /// The window that Reno would have by now.
    reno: f64,
}

impl Cubic {
    pub fn observe(&mut self, feedback: &Feedback, window: &mut Window) {
        // Round trips just after fast recovery still include the queue that caused the loss.
        let is_fresh = self
            .curve
            .as_ref()
            .is_some_and(|curve| feedback.now - curve.began + curve.aged < SECOND);
        let Some(rtt) = feedback.rtt.filter(|_| !is_fresh) else {
            return;
        };
        let least = *self
            .least_rtt
            .insert(self.least_rtt.map_or(rtt, |least| least.min(rtt)));
        if window.is_in_slow_start()
            && self
                .hystart
                .finds_path_full(feedback, rtt, least, window.size)
        {
            window.threshold = window.size;
        }
    }

    pub fn growth_per_segment(&mut self, size: Segments, delivered: Segments, now: Nanos) -> f64 {
        let size = size as f64;
        let curve = self.curve.get_or_insert_with(|| {
            let plateau = self.size_at_loss.unwrap_or(size).max(size);
            Curve {
                began: now,
                aged: 0,
                plateau,
                seconds_to_plateau: ((plateau - size) / STEEPNESS).cbrt(),
                reno: size,
            }
        });
        let per_segment = 1.0 / size;
        curve.reno += RENO_GROWTH * delivered as f64 * per_segment;
        // It aims at where the curve will be in a round trip.
        let seconds =
            (now - curve.began + curve.aged + self.least_rtt.unwrap_or(0)) as f64 / SECOND as f64;
        let from_plateau = seconds - curve.seconds_to_plateau;
        let on_curve =
            curve.plateau + whole(STEEPNESS * from_plateau * from_plateau * from_plateau);
        let least = if self.size_at_loss.is_none() {
            LEAST_FIRST_GROWTH
        } else {
            0.0
        };
        ((on_curve.max(whole(curve.reno)) - size) * per_segment).clamp(least, MOST_GROWTH)
    }

    /// Returns the new threshold. A loss below the last plateau lowers the next, to make way for other flows.
    pub fn note_loss(&mut self, size: Segments) -> Segments {
        let size = size as f64;
        let is_yielding = self.size_at_loss.is_some_and(|before| size < before);
        self.size_at_loss = Some(if is_yielding {
            whole(size * (1.0 + KEPT_AFTER_LOSS) / 2.0)
        } else {
            size
        });
        self.curve = None;
        (size * KEPT_AFTER_LOSS) as Segments
    }

    pub fn age(&mut self, time: Nanos) {
        if let Some(curve) = &mut self.curve {
            curve.aged += time;
        }
    }

    /// Idle time does not count along the curve.
    pub fn skip(&mut self, idle: Nanos, now: Nanos) {
        if let Some(curve) = &mut self.curve {
            curve.began = now.min(curve.began + idle);
        }
    }
}

/// The kernel counts whole segments, which shows when a window has only a few.
fn whole(segments: f64) -> f64 {
    segments as i64 as f64
}
