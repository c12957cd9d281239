//! What the nodes of a run tell the recorder.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::backends::transport::client::RowStats;
use crate::network::PerNode;
use crate::network::shaper::Counters;
use crate::replication::pg_wal::Retention;
use crate::replication::primary::{CommitLog, Lags, Observation, Stages};
use crate::replication::{receiver, sender};
use crate::results::{CpuCost, IoCost, Replay, RoundTripRate, ServerFacts, Warning};
use crate::sys::ThreadTimes;
use crate::values::progress::{Delivery, Progress};
use crate::values::tcp_info::TcpInfo;
use crate::values::units::{Moment, Rate, Size};
use crate::wal::lsn::Lsn;

pub type Samples = PerNode<Sample>;

/// The stream to one standby at one moment, counted from when the link's clock started. Counts and times are
/// totals so far. A part is none where the nodes have no such thing, or cannot see it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sample {
    pub at: Moment,
    pub progress: Progress,
    /// The receiver has all that there is to receive.
    pub is_complete: bool,
    /// It has lost its connection, and has no new one yet.
    pub is_disconnected: bool,
    /// How far the standby has flushed, which its upstream hears of only later.
    pub flush_position: Lsn,
    /// What the receiver's socket has given it.
    pub wire_bytes: Option<Size>,
    pub sender: Option<SenderTimes>,
    pub receiver_waiting: Duration,
    pub disk: Option<DiskUse>,
    pub tcp: Option<TcpInfo>,
    pub link: Option<Counters>,
    pub load: Option<LiveLoad>,
    /// Where WAL is finite.
    pub retention: Option<Retention>,
    pub cpu: Option<Cpu>,
    pub round_trips: Option<LatencySums>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct SenderTimes {
    pub reading: Duration,
    /// Waiting for room in the socket.
    pub blocked: Duration,
    /// Waiting for new WAL.
    pub caught_up: Duration,
    /// The times come from looking at the sender now and then, not from stopwatches.
    pub is_polled: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct DiskUse {
    pub fsyncs: u64,
    pub syncing: Duration,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct LiveLoad {
    pub primary: Observation,
    pub lags: Lags,
    /// `pg_stat_replication` shows the standby as `sync` or `quorum`.
    pub is_synchronous: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Cpu {
    pub sender: ThreadTimes,
    pub receiver: ThreadTimes,
    /// Its waits for a core show in the link's counters, as lateness.
    pub emulator: Option<Duration>,
}

impl Sample {
    /// What walsim's receiver loop knows of itself.
    pub fn of_wal_receiver(stats: &receiver::Stats, at: Moment) -> Self {
        let mark = stats.mark;
        Self {
            at,
            progress: Progress {
                started: stats.started,
                connections: stats.connections,
                bytes: stats.bytes,
                messages: stats.messages,
                largest_message: stats.largest_message,
                records: stats.coverage.map(|coverage| coverage.records),
                last: Delivery {
                    at: mark.at,
                    total: mark.flushed,
                    index: mark.index,
                },
            },
            is_disconnected: stats.is_disconnected,
            flush_position: stats.flush_position,
            receiver_waiting: stats.waiting.read(at),
            disk: Some(DiskUse {
                fsyncs: stats.fsyncs,
                syncing: stats.syncing.read(at),
            }),
            ..Self::default()
        }
    }

    pub fn of_row_reader(stats: &RowStats, at: Moment) -> Self {
        Self {
            at,
            progress: stats.progress,
            receiver_waiting: stats.waiting.read(at),
            ..Self::default()
        }
    }
}

impl SenderTimes {
    pub fn of(stats: &sender::Stats, at: Moment) -> Self {
        Self {
            reading: stats.reading.read(at),
            blocked: stats.blocked.read(at),
            caught_up: stats.caught_up.read(at),
            is_polled: false,
        }
    }
}

/// Enough of some latencies to give their mean and deviation.
#[derive(Debug, Clone, Copy, Default)]
pub struct LatencySums {
    pub count: f64,
    sum_ms: f64,
    sum_of_squares: f64,
}

impl std::ops::AddAssign for LatencySums {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.sum_ms += other.sum_ms;
        self.sum_of_squares += other.sum_of_squares;
    }
}

impl LatencySums {
    pub fn add(&mut self, latency: Duration) {
        let ms = latency.as_secs_f64() * 1e3;
        self.count += 1.0;
        self.sum_ms += ms;
        self.sum_of_squares += ms * ms;
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            count: self.count - earlier.count,
            sum_ms: self.sum_ms - earlier.sum_ms,
            sum_of_squares: self.sum_of_squares - earlier.sum_of_squares,
        }
    }

    pub fn rate(self, time: Duration) -> RoundTripRate {
        let mean_ms = (self.count > 0.0).then(|| self.sum_ms / self.count);
        let variance = |mean: f64| (self.sum_of_squares / self.count - mean * mean).max(0.0);
        RoundTripRate {
            per_second: if time.is_zero() {
                0.0
            } else {
                self.count / time.as_secs_f64()
            },
            mean_ms,
            deviation_ms: mean_ms.map(|mean| variance(mean).sqrt()),
        }
    }
}

/// What the nodes can tell once the run is over, and samples do not show.
#[derive(Default)]
pub struct Facts {
    pub streams: PerNode<StreamFacts>,
    /// Of the commits in the measured window.
    pub commit_log: Option<CommitLog>,
    /// Of each real standby, after a failover.
    pub promotions: Vec<Promotion>,
    pub round_trips: Option<RoundTripFacts>,
    pub verified: String,
    pub servers: Option<ServerFacts>,
    pub model: Option<crate::results::ModelFacts>,
    pub peak_memory: Option<Size>,
    pub warnings: Vec<Warning>,
}

#[derive(Default)]
pub struct StreamFacts {
    pub idle_rtt: Option<Duration>,
    pub send_buffer: Option<Size>,
    pub receive_buffer: Option<Size>,
    pub io: Option<IoCost>,
    /// From nodes with too many threads to read at every sample.
    pub cpu: Option<CpuCost>,
    /// The stages whose lag in time the server does not report.
    pub untimed: Stages<bool>,
    /// The rate of a real standby's replay, if that fell behind the stream.
    pub applied: Option<Rate>,
    pub replay: Option<Replay>,
}

/// What a real standby showed when it was promoted.
pub struct Promotion {
    /// The end of its WAL.
    pub received: Lsn,
    /// How far it had replayed before the order.
    pub replayed: Lsn,
    pub lost_commits: u64,
    pub writable_after: Duration,
}

/// Of the round trips in the measured window.
pub struct RoundTripFacts {
    /// In microseconds.
    pub latencies: Histogram<u64>,
    pub server_calls_each: f64,
    pub server_cpu_us_each: Option<f64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_give_the_rate_the_mean_and_the_deviation() {
        let mut sums = LatencySums::default();
        assert_eq!(sums.rate(Duration::from_secs(1)), RoundTripRate::default());
        sums.add(Duration::from_secs(100));
        let earlier = sums;
        for seconds in [2, 4, 4, 4, 5, 5, 7, 9] {
            sums.add(Duration::from_secs(seconds));
        }
        assert_eq!(
            sums.since(earlier).rate(Duration::from_secs(2)),
            RoundTripRate {
                per_second: 4.0,
                mean_ms: Some(5e3),
                deviation_ms: Some(2e3)
            }
        );
    }
}
