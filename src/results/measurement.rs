//! What one experiment measured, before anything is concluded from it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    CommitStall, CpuCost, Doubt, Event, Failover, IoCost, Lag, Percentiles, Replay, RoundTrips,
    Second, ServerFacts, SynchronousCommits, TcpSummary, TimeShares, Warning, WorstCommits,
};
use crate::network::shaper::Counters;
use crate::network::topology::NodeId;
use crate::replication::streaming::Recording;
use crate::spec::RunSpec;
use crate::values::units::Size;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Measurement {
    /// One for each standby, in the topology's order. There is at least one.
    pub streams: Vec<StreamMeasurement>,
    pub commits_per_second: Option<f64>,
    pub commit_latency_ms: Option<Percentiles>,
    pub commit_latency_curve: Vec<(f64, f64)>,
    pub worst_commits: Option<WorstCommits>,
    pub longest_stall: Option<CommitStall>,
    /// How many wait for a row lock, on average.
    pub clients_waiting_for_rows: Option<f64>,
    /// In a cluster whose commits wait for standbys.
    pub synchronous_commits: Option<SynchronousCommits>,
    pub failovers: Option<super::Failovers>,
    pub round_trips: Option<RoundTrips>,
    /// What the receivers checked.
    pub verified: String,
    pub servers: Option<ServerFacts>,
    /// The cores that the lab could use.
    pub cores: usize,
    pub warnings: Vec<Warning>,
    /// Of the WAL in `wal_dir`. It is counted only where advice may use it.
    pub wal_compression: Option<CompressedShares>,
    /// On the model link. The regime and the error are the judge's to fill in.
    pub model: Option<super::ModelFacts>,
    pub close_up: Option<Box<super::CloseUp>>,
    pub recordings: Vec<Recording>,
}

/// The share of a stream of WAL that each value of `wal_compression` would leave.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CompressedShares {
    pub lz4: f64,
    pub zstd: f64,
}

/// The stream to one standby. The counts cover the whole run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StreamMeasurement {
    pub standby: NodeId,
    pub bytes: Size,
    pub wire_bytes: Option<Size>,
    pub messages: u64,
    pub records: Option<u64>,
    pub fsyncs: Option<u64>,
    pub largest_message: Size,
    pub reconnects: u64,
    pub idle_rtt: Option<Duration>,
    pub link: Option<Counters>,
    pub io: Option<IoCost>,
    pub series: Vec<Second>,
    pub events: Vec<Event>,
    /// Where WAL is finite.
    pub kept_wal: Option<super::KeptWal>,
    /// Under a live load.
    pub failover: Option<Failover>,
    /// Under a workload on real servers.
    pub replay: Option<Replay>,
    /// None if the stream never began.
    pub window: Option<MeasuredWindow>,
}

/// The part of a stream that follows the warm-up.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MeasuredWindow {
    pub bytes_per_second: f64,
    /// By a real standby. A simulated one's follows from its settings.
    pub applied_bytes_per_second: Option<f64>,
    pub warmup: Duration,
    pub length: Duration,
    pub settled: bool,
    pub fsyncs: u64,
    pub loaded_rtt_ms: Option<f64>,
    pub send_buffer: Option<Size>,
    pub tcp: Option<TcpSummary>,
    pub link: Option<Counters>,
    pub activity: Activity,
    pub cpu: Option<CpuCost>,
    /// Under a live load.
    pub following: Option<Following>,
}

/// Where the two ends spent their time.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Activity {
    /// By the stopwatches in walsim's loops.
    Timed(TimeShares),
    /// By looking at real servers now and then. That is good enough for naming a limit, but is not reported.
    Polled(TimeShares),
    Unknown,
}

/// How a standby followed a primary that was writing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Following {
    pub lag: Lag,
    pub wal_bytes_per_second: f64,
    pub flush_lag_grew: bool,
    pub apply_lag_grew: bool,
    /// None if the run ended before it could tell.
    pub recovered: Option<Recovered>,
    /// From the end of the last outage until the standby had caught up.
    pub catch_up: Option<Duration>,
}

/// What became of the WAL that an outage or a peak left waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recovered {
    /// It was worked off, or there was none.
    Fully,
    /// It did not grow, but the run gave up waiting for its end.
    NotYet,
    /// It went on growing.
    Never,
}

impl Recovered {
    pub fn is_full(self) -> bool {
        self == Self::Fully
    }
}

impl Measurement {
    /// Those of all standbys, in order of time.
    pub fn events(&self) -> Vec<Event> {
        let of_streams = self.streams.iter().flat_map(|stream| &stream.events);
        let mut events: Vec<_> = of_streams.cloned().collect();
        tiny_sort::stable::sort_by(&mut events, |a, b| a.at_seconds.total_cmp(&b.at_seconds));
        // Every stream has those of the primary.
        events.dedup();
        events
    }

    /// The lab waited for a core so much that the run is worth redoing alone.
    pub fn is_starved(&self) -> bool {
        self.warnings
            .iter()
            .any(|warning| warning.doubt() == Doubt::Starvation)
    }
}

impl StreamMeasurement {
    /// In bytes a second. Simulated replay follows the flushes, at its own rate at most.
    pub fn applied(&self, spec: &RunSpec) -> Option<f64> {
        let window = self.window.as_ref()?;
        let most = spec.wal()?.standbys[&self.standby].apply_rate.rate();
        let most = most.map_or(f64::MAX, |rate| rate.bytes_per_second());
        Some((window.applied_bytes_per_second).unwrap_or(window.bytes_per_second.min(most)))
    }
}

impl Activity {
    pub fn timed(&self) -> Option<TimeShares> {
        match self {
            Self::Timed(shares) => Some(shares.clone()),
            Self::Polled(_) | Self::Unknown => None,
        }
    }

    pub fn shares(&self) -> Option<&TimeShares> {
        match self {
            Self::Timed(shares) | Self::Polled(shares) => Some(shares),
            Self::Unknown => None,
        }
    }
}
