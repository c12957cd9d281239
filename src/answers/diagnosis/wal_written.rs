//! How fast a server wrote WAL.

use std::time::Duration;

use crate::backends::postgres::inspect::rows::Look;
use crate::replication::primary::Step;
use crate::results::observation::WalInterval;
use crate::values::units::{Rate, Size};
use crate::wal::lsn::Lsn;

/// The WAL between each look and the next.
#[derive(Default)]
pub struct WalWritten {
    intervals: Vec<(Size, Duration)>,
    furthest: Option<(Lsn, Duration)>,
}

impl WalWritten {
    pub(super) fn add(&mut self, look: &Look) {
        let Some(mut position) = look.position() else {
            return;
        };
        if let Some((furthest, at)) = self.furthest {
            self.intervals.push((position - furthest, look.at - at));
            // A standby's position steps back when its receiver starts a segment again.
            position = position.max(furthest);
        }
        self.furthest = Some((position, look.at));
    }

    /// None if the server does not give its position.
    pub fn total(&self) -> Option<Size> {
        self.furthest.map(|_| sum(&self.intervals).0)
    }

    pub fn peak_rate(&self) -> Rate {
        let rates = self
            .intervals
            .iter()
            .map(|&(size, time)| Rate::of(size, time));
        rates.max().unwrap_or(Rate::ZERO)
    }

    pub fn intervals(&self) -> Vec<WalInterval> {
        let interval = |&(size, time): &(Size, Duration)| WalInterval {
            seconds: time.as_secs_f64(),
            bytes: size.bytes(),
        };
        self.intervals.iter().map(interval).collect()
    }

    /// The WAL rate over time, with neighbours joined if there would be more than `most` steps.
    pub fn steps(&self, most: usize) -> Vec<Step> {
        let step = |(size, time): (Size, Duration)| {
            let length = Duration::from_millis((time.as_secs_f64() * 1e3).round().max(1.0) as u64);
            Step {
                rate: readable(Rate::of(size, length)),
                length,
            }
        };
        self.intervals
            .chunks(self.intervals.len().div_ceil(most).max(1))
            .map(sum)
            .map(step)
            .collect()
    }
}

/// Whole KiB/s read better, where that is within 0.5%.
pub fn readable(rate: Rate) -> Rate {
    let exact = rate.bytes_per_second();
    let unit = if exact >= 102_400.0 { 1024.0 } else { 1.0 };
    Rate::from_bytes_per_second((exact / unit).round() * unit)
}

fn sum(intervals: &[(Size, Duration)]) -> (Size, Duration) {
    intervals
        .iter()
        .fold((Size::ZERO, Duration::ZERO), |total, part| {
            (total.0 + part.0, total.1 + part.1)
        })
}
