//! What a link did to its packets, and whether the emulator was on time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::network::LinkWarning;
use crate::values::fields::documented;

documented! {
    /// The counts of one direction. Segments and bytes are those of the wire, however the kernel
    /// batched them.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(default)]
    pub struct Tally {
        /// What entered the link, and what left it.
        pub offered_segments: u64,
        /// See above.
        pub offered_bytes: u64,
        /// See above.
        pub delivered_segments: u64,
        /// See above.
        pub delivered_bytes: u64,
        /// The dropped segments, by cause.
        pub loss_drops: u64,
        /// See above.
        pub queue_drops: u64,
        /// See above.
        pub outage_drops: u64,
        /// See above.
        pub unintended_drops: u64,
        /// Those released later than the tolerance, and over 100 ms late.
        pub late_segments: u64,
        /// See above.
        pub stalled_segments: u64,
        /// The sum of the lateness, and its most.
        pub total_lateness_us: u64,
        /// See above.
        pub worst_lateness_us: u64,
        /// The longest queue.
        pub peak_queue_bytes: u64,
    }
}

impl Tally {
    /// One pause this long shows in a result, and comes near TCP's shortest retransmission timeout.
    pub const STALL: Duration = Duration::from_millis(100);

    pub fn record_lateness(&mut self, segments: u64, lateness: Duration, tolerance: Duration) {
        let micros = lateness.as_micros() as u64;
        self.total_lateness_us += micros * segments;
        self.worst_lateness_us = self.worst_lateness_us.max(micros);
        self.late_segments += if lateness > tolerance { segments } else { 0 };
        self.stalled_segments += if lateness > Self::STALL { segments } else { 0 };
    }

    pub fn mean_lateness(&self) -> Duration {
        Duration::from_micros(
            self.total_lateness_us
                .checked_div(self.delivered_segments)
                .unwrap_or(0),
        )
    }

    /// The two peaks cannot be subtracted, and stay those of the link's whole life.
    fn since(&self, earlier: &Self) -> Self {
        let gain = |field: fn(&Self) -> u64| field(self).saturating_sub(field(earlier));
        Self {
            offered_segments: gain(|tally| tally.offered_segments),
            offered_bytes: gain(|tally| tally.offered_bytes),
            delivered_segments: gain(|tally| tally.delivered_segments),
            delivered_bytes: gain(|tally| tally.delivered_bytes),
            loss_drops: gain(|tally| tally.loss_drops),
            queue_drops: gain(|tally| tally.queue_drops),
            outage_drops: gain(|tally| tally.outage_drops),
            unintended_drops: gain(|tally| tally.unintended_drops),
            late_segments: gain(|tally| tally.late_segments),
            stalled_segments: gain(|tally| tally.stalled_segments),
            total_lateness_us: gain(|tally| tally.total_lateness_us),
            ..*self
        }
    }
}

documented! {
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(default)]
    pub struct Counters {
        /// The WAL's direction, and that of the replies.
        pub forward: Tally,
        /// See above.
        pub back: Tally,
        /// The lateness that changes no result.
        pub tolerance_us: u64,
    }
}

impl Counters {
    /// The lateness that changes no result. Throughput falls at worst in proportion to the round
    /// trip, so this is 2% of it, but no less than a shared machine takes to wake a thread.
    pub fn tolerance(rtt: Duration) -> Duration {
        (rtt / 50).max(Duration::from_micros(500))
    }

    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            forward: self.forward.since(&earlier.forward),
            back: self.back.since(&earlier.back),
            ..*self
        }
    }

    pub fn unintended_drops(&self) -> u64 {
        self.forward.unintended_drops + self.back.unintended_drops
    }

    /// What late releases added to the mean round trip.
    pub fn added_delay(&self) -> Duration {
        self.forward.mean_lateness() + self.back.mean_lateness()
    }

    /// Whether lateness, on average or in one stall, was enough to change a result.
    pub fn fell_behind(&self) -> bool {
        self.added_delay() > Duration::from_micros(self.tolerance_us)
            || self.forward.stalled_segments + self.back.stalled_segments > 0
    }

    pub fn warnings(&self) -> Vec<LinkWarning> {
        let packets = self.unintended_drops();
        let drops = (packets > 0).then_some(LinkWarning::UnintendedDrops { packets });
        let lateness = self.fell_behind().then(|| LinkWarning::LateDelivery {
            segments: self.forward.late_segments + self.back.late_segments,
            worst: Duration::from_micros(
                self.forward
                    .worst_lateness_us
                    .max(self.back.worst_lateness_us),
            ),
            added_to_rtt: self.added_delay(),
        });
        drops.into_iter().chain(lateness).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 10,000 segments on an 80 ms link, some of them late.
    fn with_late(segments: u64, millis: u64) -> Counters {
        let tolerance = Counters::tolerance(Duration::from_millis(80));
        let mut forward = Tally {
            delivered_segments: 10_000,
            ..Tally::default()
        };
        forward.record_lateness(segments, Duration::from_millis(millis), tolerance);
        Counters {
            forward,
            tolerance_us: tolerance.as_micros() as u64,
            ..Counters::default()
        }
    }

    #[test]
    fn lateness_warns_when_it_changes_the_round_trip_or_stalls() {
        assert!(with_late(100, 10).warnings().is_empty());
        assert!(
            with_late(5000, 4).warnings()[0]
                .to_string()
                .contains("added 2.00 ms")
        );
        assert!(
            with_late(1, 150).warnings()[0]
                .to_string()
                .contains("up to 150.0 ms")
        );
    }

    #[test]
    fn one_unintended_drop_warns_in_its_own_window_only() {
        let mut counters = with_late(1, 150);
        counters.back.unintended_drops = 1;
        assert_eq!(counters.since(&Counters::default()).warnings().len(), 2);
        assert!(counters.since(&counters).warnings().is_empty());
    }
}
