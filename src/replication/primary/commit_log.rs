//! How long commits took: in each part of the load's period, and around the outages.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::latency_histogram;
use crate::network::shaper::Outage;
use crate::values::units::Moment;

/// A period is cut into this many parts, so a day has half hours. A target must hold in each.
const MOST_PARTS: u32 = 48;
/// A shorter part would hold too few commits for a percentile.
const SHORTEST_PART: Duration = Duration::from_secs(10);
/// The seconds after an outage are told apart up to this one. Later ones are grouped, ever more coarsely.
const LAST_EXACT_SECOND: u64 = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutagePhase {
    Before,
    During,
    /// So many whole seconds after an outage, and outside any other. Only the end of the run shows in which of
    /// them the standby was still catching up.
    After(u64),
}

impl OutagePhase {
    /// That of a span of time. Any overlap with an outage counts as during it. The `outages` are in order.
    pub fn of(outages: &[Outage], from: Moment, to: Moment) -> Self {
        let begun = outages.partition_point(|outage| outage.start <= to.since_start());
        let Some(latest) = outages[..begun].last() else {
            return Self::Before;
        };
        match from.since_start().checked_sub(latest.end()) {
            None => Self::During,
            Some(since) if since.as_secs() <= LAST_EXACT_SECOND => Self::After(since.as_secs()),
            Some(since) => {
                let step = since.as_secs().next_power_of_two() / 16;
                Self::After(since.as_secs() / step * step)
            }
        }
    }
}

/// A time in which commits were waiting and none returned.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stall {
    pub start: Moment,
    pub length: Duration,
}

/// The commits that were due in one part of the period, in whichever repeat of it.
pub struct Part<'a> {
    pub start: Duration,
    pub length: Duration,
    pub latencies: &'a Histogram<u64>,
}

/// Latencies are in microseconds.
#[derive(Clone)]
pub struct CommitLog {
    outages: Vec<Outage>,
    part_length: Duration,
    by_part: Vec<Histogram<u64>>,
    /// Empty without outages.
    pub by_phase: BTreeMap<OutagePhase, Histogram<u64>>,
    pub longest_stall: Stall,
    last_return: Moment,
}

impl Default for CommitLog {
    fn default() -> Self {
        Self::new(Vec::new(), None)
    }
}

impl CommitLog {
    /// The `outages` are in order, and no two overlap. `period` is that of a load that varies.
    pub fn new(outages: Vec<Outage>, period: Option<Duration>) -> Self {
        let period = period.unwrap_or(SHORTEST_PART);
        let parts = (period.div_duration_f64(SHORTEST_PART) as u32).clamp(1, MOST_PARTS);
        Self {
            outages,
            part_length: period / parts,
            by_part: vec![latency_histogram(); parts as usize],
            by_phase: BTreeMap::new(),
            longest_stall: Stall::default(),
            last_return: Moment::START,
        }
    }

    /// The histograms that a commit belongs in.
    fn histograms(
        &mut self,
        due: Moment,
        returned: Moment,
    ) -> impl Iterator<Item = &mut Histogram<u64>> {
        let part = due.as_nanos() / self.part_length.as_nanos() as u64 % self.by_part.len() as u64;
        let of_phase = (!self.outages.is_empty()).then(|| {
            let phase = OutagePhase::of(&self.outages, due, returned);
            self.by_phase.entry(phase).or_insert_with(latency_histogram)
        });
        std::iter::once(&mut self.by_part[part as usize]).chain(of_phase)
    }

    /// Call in the order in which commits return.
    pub fn note(&mut self, due: Moment, returned: Moment) {
        for latencies in self.histograms(due, returned) {
            latencies
                .record((returned - due).as_micros() as u64)
                .expect("the histogram grows to fit");
        }
        let start = due.max(self.last_return);
        if returned - start > self.longest_stall.length {
            self.longest_stall = Stall {
                start,
                length: returned - start,
            };
        }
        self.last_return = self.last_return.max(returned);
    }

    /// Counts commits that were not played, and so tell nothing of stalls.
    pub fn note_many(&mut self, latency: Duration, count: u64, returned: Moment) {
        let due = Moment::START + (returned - (Moment::START + latency));
        for latencies in self.histograms(due, returned) {
            latencies
                .record_n(latency.as_micros() as u64, count)
                .expect("the histogram grows to fit");
        }
    }

    /// A commit has returned, whose latency is counted in another way.
    pub fn note_return(&mut self, returned: Moment) {
        self.last_return = self.last_return.max(returned);
    }

    /// Commits have gone on returning for `length`.
    pub fn leap(&mut self, length: Duration) {
        self.last_return += length;
    }

    /// Of the commits that still wait at the end, counts those that have waited longer than any that returned.
    /// So a stall at the end is not hidden.
    pub fn note_unfinished(&mut self, due_times: impl Iterator<Item = Moment>, now: Moment) {
        let longest = self.by_part.iter().map(Histogram::max).max().unwrap_or(0);
        let mut stalled: Vec<_> = due_times
            .filter(|&due| now - due > Duration::from_micros(longest))
            .collect();
        tiny_sort::stable::sort(&mut stalled);
        stalled.into_iter().for_each(|due| self.note(due, now));
    }

    /// Forgets all commits so far.
    pub fn end_warmup(&mut self) {
        self.by_part.iter_mut().for_each(Histogram::reset);
        self.by_phase.clear();
        self.longest_stall = Stall::default();
    }

    pub fn latencies(&self) -> Histogram<u64> {
        let sum = |all, part| all + part;
        self.by_part.iter().fold(latency_histogram(), sum)
    }

    /// The one with the highest 99th percentile. None unless the period has several parts.
    pub fn worst_part(&self) -> Option<Part<'_>> {
        let parts = (0..).zip(&self.by_part).filter(|(_, it)| !it.is_empty());
        let (index, latencies) = parts.max_by_key(|(_, it)| it.value_at_quantile(0.99))?;
        (self.by_part.len() > 1).then(|| Part {
            start: self.part_length * index,
            length: self.part_length,
            latencies,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::START + Duration::from_secs(seconds)
    }

    #[test]
    fn a_commit_that_an_outage_catches_belongs_to_it_and_a_stall_runs_from_the_last_return() {
        let seconds = Duration::from_secs;
        let outage = Outage {
            start: seconds(10),
            length: seconds(10),
        };
        let mut log = CommitLog::new(vec![outage], None);
        for (due, returned) in [(1, 2), (8, 9), (8, 23), (19, 24), (21, 25)] {
            log.note(at(due), at(returned));
        }
        let counts = log.by_phase.iter().map(|(&phase, it)| (phase, it.len()));
        assert_eq!(
            Vec::from_iter(counts),
            [
                (OutagePhase::Before, 2),
                (OutagePhase::During, 2),
                (OutagePhase::After(1), 1)
            ]
        );
        assert_eq!(
            log.longest_stall,
            Stall {
                start: at(9),
                length: seconds(14)
            }
        );
    }

    #[test]
    fn a_slow_ten_minutes_hides_in_the_day_but_not_in_its_half_hour() {
        let mut log = CommitLog::new(Vec::new(), Some(Duration::from_hours(24)));
        for second in 0..86_400 {
            let millis = if (7200..7800).contains(&second) {
                900
            } else {
                2
            };
            log.note(at(second), at(second) + Duration::from_millis(millis));
        }
        let worst = log.worst_part().unwrap();
        let p99_ms = |latencies: &Histogram<u64>| latencies.value_at_quantile(0.99) / 1000;
        assert_eq!(
            (p99_ms(&log.latencies()), p99_ms(worst.latencies)),
            (2, 900)
        );
        assert_eq!(
            (worst.start.as_secs(), worst.length.as_secs()),
            (7200, 1800)
        );
    }
}
