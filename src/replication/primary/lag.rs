//! A standby's lag in bytes and in time.
//!
//! As in `pg_stat_replication`, a stage's lag in time runs from when the primary flushed some WAL until it
//! heard that the standby had got that far. WAL that is still waiting counts once it has waited longer.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Gain, Leap, Stages};
use crate::protocol::wire::stream::Positions;
use crate::values::units::{Moment, Size};
use crate::wal::lsn::Lsn;

/// Beyond this many remembered flushes they are thinned out, so a stalled standby costs no memory.
const MOST_FLUSHES: usize = 1 << 16;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StageLag {
    pub bytes: Size,
    pub time: Option<Duration>,
}

pub type Lags = Stages<StageLag>;

#[derive(Clone, Copy)]
struct Stage {
    position: Lsn,
    last_lag: Option<Duration>,
}

/// The primary flushed its WAL up to `position` at the moment `at`.
#[derive(Clone, Copy)]
struct Flush {
    position: Lsn,
    at: Moment,
    /// How long each byte before `position` took to write, if the flush stands for all those of a leap.
    seconds_per_byte: f64,
}

/// The flushes that a standby has not yet passed at every stage, oldest first.
#[derive(Clone, Default)]
struct Flushes(VecDeque<Flush>);

impl Flushes {
    /// How long ago the WAL just before `position` was flushed.
    fn age_of(&self, position: Lsn, now: Moment) -> Option<Duration> {
        let covering = self.0.partition_point(|flush| flush.position < position);
        let flush = self.0.get(covering)?;
        if flush.seconds_per_byte == 0.0 {
            return Some(now - flush.at);
        }
        let earlier = (flush.position - position).bytes() as f64 * flush.seconds_per_byte;
        Some(now + Duration::from_secs_f64(earlier) - flush.at)
    }
}

impl Stage {
    fn reach(&mut self, position: Lsn, flushes: &Flushes, now: Moment) {
        if position > self.position {
            *self = Self {
                position,
                last_lag: flushes.age_of(position, now),
            };
        }
    }
}

/// Leaves at most about half of the entries, evenly spaced in time. Dropping every other one would thin the oldest
/// again each time, until minutes lay between them.
pub fn thin_out<T>(entries: &mut VecDeque<T>, at: impl Fn(&T) -> Moment) {
    let Some(last) = entries.pop_back() else {
        return;
    };
    let span = at(&last) - at(entries.front().unwrap_or(&last));
    let gap = span / (entries.len() as u32 / 2).max(1);
    let mut kept: Option<Moment> = None;
    entries.retain(|entry| {
        let is_due = kept.is_none_or(|kept| at(entry) - kept > gap);
        if is_due {
            kept = Some(at(entry));
        }
        is_due
    });
    entries.push_back(last);
}

#[derive(Clone)]
pub struct LagTracker {
    flushes: Flushes,
    stages: Stages<Stage>,
}

impl LagTracker {
    pub fn new(start: Lsn) -> Self {
        Self {
            flushes: Flushes::default(),
            stages: Stages::all(Stage {
                position: start,
                last_lag: None,
            }),
        }
    }

    pub fn flushed(&mut self, position: Lsn, now: Moment) {
        let Flushes(flushes) = &mut self.flushes;
        if flushes.len() >= MOST_FLUSHES {
            thin_out(flushes, |flush| flush.at);
        }
        flushes.push_back(Flush {
            position,
            at: now,
            seconds_per_byte: 0.0,
        });
    }

    /// The leap's WAL goes in before the flushes that the level stages still wait for, so those keep their age.
    pub fn leap(&mut self, leap: &Leap, gains: Stages<Gain>) {
        let stages = self.stages.zip(gains);
        let level = stages.into_iter().filter(|&(_, gain)| gain == Gain::Level);
        let seam = level.fold(leap.start, |seam, (stage, _)| seam.min(stage.position));
        let Flushes(flushes) = &mut self.flushes;
        if flushes.len() >= MOST_FLUSHES {
            thin_out(flushes, |flush| flush.at);
        }
        let recent = flushes.partition_point(|flush| flush.position <= seam);
        let began = flushes.get(recent).map_or(leap.from, |flush| flush.at);
        for flush in flushes.range_mut(recent..) {
            flush.position += leap.written;
            flush.at += leap.length;
        }
        if leap.written > Size::ZERO {
            let whole = Flush {
                position: seam + leap.written,
                at: began + leap.length,
                seconds_per_byte: leap.length.as_secs_f64() / leap.written.bytes() as f64,
            };
            flushes.insert(recent, whole);
        }
        self.stages = stages.map(|(mut stage, gain)| {
            match gain {
                Gain::Level => stage.position += leap.written,
                Gain::Of(size) => {
                    stage.reach(
                        stage.position + size,
                        &self.flushes,
                        leap.from + leap.length,
                    );
                }
            }
            stage
        });
    }

    pub fn sent(&mut self, position: Lsn, now: Moment) {
        self.stages.sent.reach(position, &self.flushes, now);
    }

    pub fn acknowledged(&mut self, positions: Positions, now: Moment) {
        self.stages.write.reach(positions.write, &self.flushes, now);
        self.stages.flush.reach(positions.flush, &self.flushes, now);
        self.stages.apply.reach(positions.apply, &self.flushes, now);
        let slowest = self.positions().into_iter().min().unwrap_or_default();
        let Flushes(flushes) = &mut self.flushes;
        flushes.drain(..flushes.partition_point(|flush| flush.position <= slowest));
    }

    pub fn positions(&self) -> Stages<Lsn> {
        self.stages.map(|stage| stage.position)
    }

    pub fn read(&self, flushed: Lsn, now: Moment) -> Lags {
        self.stages.map(|stage| StageLag {
            bytes: flushed - stage.position,
            time: stage
                .last_lag
                .max(self.flushes.age_of(stage.position + Size(1), now)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_age_of_wal_stays_right_through_an_hour_of_silence() {
        let (mut tracker, step) = (LagTracker::new(Lsn(0)), Duration::from_millis(5));
        for count in 1..=720_000 {
            tracker.flushed(Lsn(count.into()), Moment::START + step * count);
        }
        let now = Moment::START + step * 720_000;
        for position in [2, 100_000, 700_000] {
            let age = tracker.flushes.age_of(Lsn(position.into()), now).unwrap();
            assert!(
                age.abs_diff(step * (720_000 - position)) < Duration::from_millis(500),
                "{age:?}"
            );
        }
        assert!(tracker.flushes.0.len() <= MOST_FLUSHES);
    }
}
