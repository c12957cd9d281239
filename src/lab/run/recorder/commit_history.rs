//! When the WAL that some standby lacks was committed.

use std::collections::VecDeque;
use std::time::Duration;

use crate::lab::run::experiment::SAMPLE_INTERVAL;
use crate::lab::run::sample::Sample;
use crate::network::topology::NodeId;
use crate::replication::primary::thin_out;
use crate::spec::RunSpec;
use crate::values::units::Moment;
use crate::wal::lsn::Lsn;

/// Beyond this many they are thinned out, so a stalled standby costs no memory.
const MOST_POINTS: usize = 1 << 16;

/// How far commits had got at a sample. Between two samples they move in a straight line.
#[derive(Clone, Copy, Default)]
pub struct Point {
    pub at: Moment,
    pub committed: Lsn,
    pub commits: u64,
}

/// The commits beyond some position.
#[derive(Clone, Copy, Default)]
pub struct Beyond {
    pub commits: u64,
    /// The age of the first.
    pub age: Duration,
    /// The same, but counted from the sample before it, or from where that would be without a leap.
    pub age_rounded_up: Duration,
}

#[derive(Default)]
pub struct CommitHistory(VecDeque<Point>);

/// The oldest that WAL can be which a modelled standby lacks: its flush lag, less the reply's way back.
pub fn oldest_lacked(spec: &RunSpec, standby: NodeId, sample: &Sample) -> Option<Duration> {
    let lag = sample.load?.lags.flush.time?;
    let way_back = spec.topology.link_to(standby).rtt / 2;
    spec.is_modelled().then(|| lag.saturating_sub(way_back))
}

impl CommitHistory {
    pub fn add(&mut self, point: Point) {
        let Self(points) = self;
        let mut last_two = points.iter().rev().take(2);
        if points.len() >= 2 && last_two.all(|it| it.committed == point.committed) {
            points.pop_back();
        }
        if points.len() >= MOST_POINTS {
            thin_out(points, |it| it.at);
        }
        points.push_back(point);
    }

    /// Every standby has `position`.
    pub fn forget_before(&mut self, position: Lsn) {
        let passed = self.0.partition_point(|it| it.committed <= position);
        self.0.drain(..passed.saturating_sub(1));
    }

    /// `oldest` is from [`oldest_lacked`].
    pub fn beyond(&self, position: Lsn, oldest: Option<Duration>) -> Beyond {
        let next = self.0.partition_point(|it| it.committed <= position);
        let Some((after, now)) = self.0.get(next).zip(self.0.back()) else {
            return Beyond::default();
        };
        let before = self.0[next.saturating_sub(1)];
        let share = (position - before.committed).bytes() as f64
            / (after.committed - before.committed).bytes().max(1) as f64;
        let kept = after.commits.saturating_sub(before.commits) as f64 * share;
        let gap = after.at - before.at;
        let on_the_line = now.at - (before.at + gap.mul_f64(share));
        // WAL comes in lumps. A line across a leap makes the last of them as old as the wait between two.
        let oldest = oldest.filter(|_| gap > SAMPLE_INTERVAL);
        let age = on_the_line.min(oldest.unwrap_or(Duration::MAX));
        Beyond {
            commits: now.commits.saturating_sub(before.commits + kept as u64),
            age,
            age_rounded_up: (now.at - before.at).min(age + SAMPLE_INTERVAL),
        }
    }
}
