//! Turns what real servers show into the samples that the simulated pair gives.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::process::Process;
use crate::backends::postgres::{Flush, Follower};
use crate::lab::run::sample::DiskUse;
use crate::replication::primary::{Lags, StageLag, Stages};
use crate::values::progress::Progress;

use crate::values::units::Moment;
use crate::wal::lsn::Lsn;

/// A flush at a segment's end leaves part of a message uncounted, so throughput is not timed from it. But a
/// receiver that never drains its socket flushes nowhere else, and after this many they count.
const MOST_UNTIMED_FLUSHES: u32 = 2;

/// A standby's counts, from the flushes that its shim reports.
pub struct ReceiverGauge {
    pub progress: Progress,
    pub disk: DiskUse,
    pub flush_position: Lsn,
    pub last_fsync: Duration,
    pub process: Option<Process>,
    /// A walsender says that WAL is gone only after it has begun to stream. So a new connection counts from its
    /// first flush, and not before.
    pub may_be_refused: bool,
    is_restoring: bool,
    epoch: Instant,
    untimed_flushes: u32,
}

impl ReceiverGauge {
    /// The standby already has all before `origin`.
    pub fn new(origin: Lsn, epoch: Instant) -> Self {
        Self {
            progress: Progress::default(),
            disk: DiskUse::default(),
            flush_position: origin,
            last_fsync: Duration::ZERO,
            process: None,
            may_be_refused: false,
            is_restoring: false,
            epoch,
            untimed_flushes: 0,
        }
    }

    /// A walreceiver or an apply worker ends with its connection.
    pub fn is_disconnected(&self) -> bool {
        (self.process.as_ref()).is_some_and(|it| crate::sys::process_cpu_time(it.pid).is_none())
    }

    /// A subscriber writes none of the publisher's WAL, so its progress is the position that it has applied.
    pub fn add_applied(&mut self, position: Lsn, worker: u32, at: Moment) {
        if self
            .process
            .as_ref()
            .is_none_or(|known| known.pid != worker)
        {
            self.progress.connections += 1;
            self.progress.start(at);
            self.process = Some(Process::new(worker));
        }
        if position > self.flush_position {
            self.progress.bytes += position - self.flush_position;
            self.flush_position = position;
            self.progress.deliver(at);
        }
    }

    /// The standby has replayed WAL that its receiver never flushed. Says whether it has only now begun to.
    pub fn add_restored(&mut self, position: Lsn, at: Moment) -> bool {
        self.progress.bytes += position - self.flush_position;
        self.flush_position = position;
        self.progress.deliver(at);
        !std::mem::replace(&mut self.is_restoring, true)
    }

    pub fn add(&mut self, flush: &Flush) {
        let (progress, at) = (
            &mut self.progress,
            Moment::START + (flush.ended - self.epoch),
        );
        let is_opening = flush.position == Lsn::INVALID;
        let is_new = match self.process.as_ref().filter(|_| self.may_be_refused) {
            Some(known) => !is_opening && known.pid != flush.pid,
            None => is_opening,
        };
        if is_new {
            progress.connections += 1;
            progress.start(at);
            (self.process, self.is_restoring) = (Some(Process::new(flush.pid)), false);
        }
        if is_opening {
            return;
        }
        self.disk.fsyncs += 1;
        self.disk.syncing += flush.took;
        self.last_fsync = flush.took;
        progress.messages += flush.messages;
        progress.largest_message = progress.largest_message.max(flush.largest_message);
        // Each connection starts its segment again.
        if flush.position <= self.flush_position {
            return;
        }
        progress.bytes += flush.position - self.flush_position;
        self.flush_position = flush.position;
        self.untimed_flushes = if flush.is_whole {
            0
        } else {
            self.untimed_flushes.saturating_add(1)
        };
        if flush.is_whole || self.untimed_flushes > MOST_UNTIMED_FLUSHES {
            progress.deliver(at);
        }
    }
}

/// The view's times, without the pauses between commits.
///
/// Every reply makes `LagTrackerRead` work out all three times anew. For a stage that has not moved, it gives the age
/// of the WAL which that stage has already passed. So while an fsync is under way, `flush_lag` reaches back to the
/// commit before, however long ago that was. Such a stage is only an fsync behind the one before it.
pub fn times_of_waiting_wal(row: &Follower, fsync: Duration) -> Stages<Option<Duration>> {
    let (positions, mut times) = (row.positions, row.lags);
    let is_syncing = positions.flush < positions.write;
    let further = if is_syncing { fsync } else { Duration::ZERO };
    let at_most = |time: Option<Duration>, before: Option<Duration>, more| {
        time.map(|time| before.map_or(time, |before| time.min(before + more)))
    };
    if is_syncing {
        times.flush = at_most(times.flush, times.write, further);
    }
    if positions.apply < positions.flush {
        // Replay is reported only between fsyncs. If it is further behind, the age of its WAL shows that.
        times.apply = at_most(times.apply, times.flush, further);
    } else if is_syncing {
        times.apply = at_most(times.apply, times.flush, Duration::ZERO);
    }
    times
}

/// A standby's lag, from `pg_stat_replication`.
///
/// The view's times stand still while the standby is silent, and its row goes with the connection. So WAL
/// that has been seen waiting for longer than the view says counts with its own age.
///
/// The view clears its times once the standby has applied everything. The next WAL is then not yet as old as it
/// will get, so the last times stand, as they do on the simulated primary.
pub struct LagGauge {
    pub positions: Stages<Lsn>,
    last_times: Stages<Option<Duration>>,
    /// When each of the primary's positions was first seen.
    seen: VecDeque<(Lsn, Moment)>,
}

impl LagGauge {
    pub fn new(origin: Lsn) -> Self {
        Self {
            positions: Stages::all(origin),
            last_times: Stages::all(None),
            seen: VecDeque::new(),
        }
    }

    /// The standby itself has shown that it is this far.
    pub fn note_applied(&mut self, position: Lsn) {
        let Stages { write, apply, .. } = &mut self.positions;
        (*write, *apply) = (position.max(*write), position.max(*apply));
    }

    pub fn note_restored(&mut self, position: Lsn) {
        self.positions = self.positions.map(|known| known.max(position));
    }

    pub fn read(&mut self, primary: Lsn, row: Option<&Follower>, now: Moment) -> Lags {
        if self.seen.back().is_none_or(|&(last, _)| primary > last) {
            self.seen.push_back((primary, now));
        }
        let (reported, times) = row.map(|row| (row.positions, row.lags)).unwrap_or_default();
        self.positions = self
            .positions
            .zip(reported)
            .map(|(known, new)| known.max(new.unwrap_or_default()));
        self.last_times = self.last_times.zip(times).map(|(last, new)| new.or(last));
        let lags = self.positions.zip(self.last_times).map(|(position, time)| {
            let oldest_waiting = self
                .seen
                .get(self.seen.partition_point(|&(seen, _)| seen <= position));
            let age: Option<Duration> = oldest_waiting.map(|&(_, since)| now - since);
            StageLag {
                bytes: primary - position,
                time: time.max(age),
            }
        });
        let Stages {
            sent,
            write,
            flush,
            apply,
        } = self.positions;
        let slowest = sent.min(write).min(flush).min(apply);
        self.seen
            .drain(..self.seen.partition_point(|&(seen, _)| seen <= slowest));
        lags
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::values::units::Size;

    const MILLISECOND: Duration = Duration::from_millis(1);

    #[test]
    fn only_new_wal_counts_and_only_a_message_s_end_is_timed() {
        let epoch = Instant::now();
        let mut gauge = ReceiverGauge::new(Lsn(100), epoch);
        let mut add = |millis, position, is_whole| {
            let (ended, position) = (epoch + MILLISECOND * millis, Lsn(position));
            let largest_message = Size::ZERO;
            gauge.add(&Flush {
                took: MILLISECOND,
                ended,
                position,
                is_whole,
                messages: 1,
                largest_message,
                pid: 0,
            });
            let progress = gauge.progress;
            (
                progress.connections,
                progress.bytes.0,
                progress.last.total.0,
                progress.last.at.since_start().as_millis(),
            )
        };
        assert_eq!(add(5, 0, true), (1, 0, 0, 5));
        assert_eq!(add(10, 400, false), (1, 300, 0, 5));
        assert_eq!(add(20, 500, true), (1, 400, 400, 20));
        assert_eq!(add(30, 0, true), (2, 400, 400, 20));
        assert_eq!(add(40, 450, true), (2, 400, 400, 20));
        assert_eq!(add(50, 600, true), (2, 500, 500, 50));
    }

    #[test]
    fn the_pause_before_a_commit_is_no_lag() {
        let stages = |[write, flush, apply]: [u32; 3]| Stages {
            sent: None,
            write: Some(write),
            flush: Some(flush),
            apply: Some(apply),
        };
        for (positions, shown, right) in [
            // A commit 50 ms after the last is being synced.
            ([2, 1, 1], [88, 138, 138], [88, 98, 98]),
            // It has been synced, and replay has yet to wake.
            ([2, 2, 1], [98, 98, 148], [98, 98, 98]),
            // One fsync follows another, so replay's reply waits for the next.
            ([3, 2, 1], [88, 98, 108], [88, 98, 108]),
            ([2, 2, 2], [88, 98, 120], [88, 98, 120]),
        ] {
            let times = |millis| stages(millis).map(|it| Some(MILLISECOND * it?));
            let row = Follower {
                positions: stages(positions).map(|it| Some(Lsn(it?.into()))),
                lags: times(shown),
                ..Follower::default()
            };
            assert_eq!(times_of_waiting_wal(&row, MILLISECOND * 10), times(right));
        }
    }

    #[test]
    fn lag_goes_on_growing_while_the_standby_is_silent_or_gone() {
        let row = Follower {
            positions: Stages::all(Some(Lsn(100))),
            lags: Stages::all(Some(MILLISECOND * 80)),
            ..Follower::default()
        };
        let mut gauge = LagGauge::new(Lsn(1));
        let mut flush_lag = |primary, row, millis| {
            let lag = gauge
                .read(Lsn(primary), row, Moment::START + MILLISECOND * millis)
                .flush;
            (lag.bytes.0, lag.time.unwrap().as_millis())
        };
        assert_eq!(flush_lag(150, Some(&row), 0), (50, 80));
        assert_eq!(flush_lag(200, Some(&row), 500), (100, 500));
        assert_eq!(flush_lag(300, None, 900), (200, 900));
        let caught_up = Follower {
            positions: Stages::all(Some(Lsn(300))),
            ..Follower::default()
        };
        assert_eq!(flush_lag(400, Some(&caught_up), 1000), (100, 80));
    }
}
