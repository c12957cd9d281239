//! The figure that falls short, which the limit explains and the advice should improve.

use std::time::Duration;

use super::Judgement;
use crate::results::Limit;
use crate::spec::Setting;
use crate::values::metric::Metric;
use crate::values::units::Rate;
use crate::values::words;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Figure {
    /// What is flushed, which under a live load is no more than what is written.
    Throughput,
    /// What could be flushed and replayed.
    Capacity,
    Replay,
    Commits,
    CommitP99,
    /// The longest time in which no commit returned.
    Stall,
    /// The apply lag at its peak.
    Lag,
    /// How long before a failover the first commit that it loses had returned.
    DataLoss,
    /// The time until a promoted standby takes writes.
    Promotion,
    /// The time from the start of a base backup until the standby has caught up.
    Seeding,
    /// The time until a standby loses its WAL or `pg_wal` is full. Longer is better, and it may be endless.
    Survival,
}

impl Figure {
    /// Where replay is the limit, flushing faster would show nothing.
    pub fn or_replay(self, limit: Limit) -> Self {
        if self == Self::Throughput && limit == Limit::Apply {
            Self::Replay
        } else {
            self
        }
    }

    pub fn metric(self) -> Metric {
        match self {
            Self::Throughput | Self::Capacity | Self::Seeding => Metric::Throughput,
            Self::Replay => Metric::Replay,
            Self::Commits | Self::Stall => Metric::Commits,
            Self::CommitP99 => Metric::CommitP99,
            Self::Lag | Self::Survival | Self::DataLoss | Self::Promotion => Metric::Lag,
        }
    }

    pub fn is_a_time(self) -> bool {
        matches!(
            self,
            Self::CommitP99
                | Self::Stall
                | Self::Lag
                | Self::DataLoss
                | Self::Promotion
                | Self::Seeding
        )
    }

    /// In bytes a second, commits a second or seconds. A time that never ends is infinite.
    pub(super) fn of(self, judgement: &Judgement) -> Option<f64> {
        let (run, load) = (&judgement.run, judgement.load.as_ref());
        // A standby that keeps up flushes what is written, however much more it could take.
        let carried = |capacity: Option<Rate>| Some(capacity?.min(load?.demand));
        let rate = match self {
            Self::Throughput => carried(load.and_then(|it| it.stream_capacity())),
            Self::Replay => carried(load.and_then(|it| it.capacity())).or(run.applied()),
            Self::Capacity => Some(load?.capacity()?),
            Self::Commits => return run.measurement.commits_per_second,
            Self::CommitP99 => return Some(run.p99()?.as_secs_f64()),
            Self::Stall => return Some(run.measurement.longest_stall?.seconds),
            Self::DataLoss => return Some(run.data_loss()?.time.as_secs_f64()),
            Self::Promotion => {
                return Some(
                    run.failover_for(Setting::MaxFailoverTime)?
                        .writable_after_seconds,
                );
            }
            Self::Lag if load?.has_stopped() => return None,
            Self::Lag => return Some(load?.peak.map_or(f64::INFINITY, |it| it.time.as_secs_f64())),
            Self::Survival => {
                let held_for = load?.retention.as_ref()?.held_for();
                return Some(held_for.map_or(f64::INFINITY, |it| it.as_secs_f64()));
            }
            Self::Seeding => {
                return Some(
                    judgement
                        .seeding
                        .as_ref()?
                        .total_seconds
                        .unwrap_or(f64::INFINITY),
                );
            }
        };
        Some(rate.unwrap_or(run.throughput()).bytes_per_second())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Throughput => "throughput",
            Self::Capacity => "the standby's capacity",
            Self::Replay => "replay",
            Self::Seeding => "the time for seeding",
            Self::Survival => "the time until WAL is lost or pg_wal is full",
            Self::Commits => "the commit rate",
            Self::CommitP99 => "the p99 of commits",
            Self::Stall => "the longest stall of commits",
            Self::Lag => "the peak lag",
            Self::DataLoss => "what a failover loses",
            Self::Promotion => "the time for a promotion",
        }
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::Commits => format!("{value:.0} a second"),
            _ if !self.is_a_time() && self != Self::Survival => {
                Rate::from_bytes_per_second(value).to_string()
            }
            _ => Duration::try_from_secs_f64(value).map_or("endless".to_owned(), words::time),
        }
    }
}
