//! The result of a run: one JSON object, and one line of a results file.
//!
//! Users keep these files and read them with their own programs, so fields are only ever added. Numbers
//! are plain, with the unit in the field's name. A field is null where a run cannot tell.

mod cluster;
mod details;
mod event;
pub mod file;
mod host;
mod line;
mod measurement;
mod model;
pub mod observation;
pub mod pasted;
mod probe;
mod servers;
pub mod setup;
mod shared_texts;
mod warning;

use serde::{Deserialize, Serialize};

pub use cluster::*;
pub use details::*;
pub use event::{Event, EventKind};
pub use host::Host;
pub use measurement::{
    Activity, CompressedShares, Following, MeasuredWindow, Measurement, Recovered,
    StreamMeasurement,
};
pub use model::{ModelFacts, Outcomes, Regime};
pub use probe::{ProbeResult, ProbeWarning};
pub use servers::*;
pub use shared_texts::{SharedTexts, SweptAxes};
pub use warning::{Doubt, Payload, Warning};

use crate::network::link::LinkKind;
use crate::network::shaper::Counters;
use crate::network::topology::NodeId;
use crate::spec::RunSpec;
use crate::values::failure::Failure;
use crate::values::units::{Rate, Size, Spelling, keywords};

pub const FORMAT: u32 = 1;

keywords! {
    /// The thing whose relief would help.
    #[derive(Default, PartialOrd, Ord)]
    pub enum Limit {
        Bandwidth = "bandwidth",
        SendBuffer = "send-buffer",
        ReceiveWindow = "receive-window",
        ReceiverFlush = "receiver-flush",
        Loss = "loss",
        SenderRead = "sender-read",
        Apply = "apply",
        WalSupply = "wal-supply",
        Cpu = "cpu",
        Emulator = "emulator",
        RoundTrip = "round-trip",
        PrimaryFlush = "primary-flush",
        RowLocks = "row-locks",
        Decoding = "decoding",
        #[default]
        Unknown = "unknown",
    }
}

keywords! {
    /// Whether a live load is carried within its targets, from the best to the worst.
    #[derive(Default, PartialOrd, Ord)]
    pub enum LoadVerdict {
        Yes = "yes",
        #[default]
        Marginal = "marginal",
        No = "no",
    }
}

/// Large parts that most runs lack are boxed, because a report holds all its runs in memory.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunResult {
    pub format: u32,
    /// Every setting, resolved. `seed` is this run's own.
    pub settings: SharedTexts,
    pub link: String,
    /// Set when the run failed; then it has no figures.
    pub error: Option<Failure>,

    /// Bytes that the receiver flushed, a second, from one flush to another after the warm-up.
    pub bytes_per_second: Option<f64>,
    /// WAL that the standby replayed, a second.
    pub applied_bytes_per_second: Option<f64>,
    pub warmup_seconds: Option<f64>,
    pub measured_seconds: Option<f64>,
    /// Whether throughput was steady while it was measured.
    pub settled: Option<bool>,

    /// The receiver's counts, over the whole run.
    pub bytes: Option<u64>,
    pub wire_bytes: Option<u64>,
    pub messages: Option<u64>,
    pub records: Option<u64>,
    pub fsyncs: Option<u64>,
    pub largest_message_bytes: Option<u64>,
    pub reconnects: Option<u64>,
    /// What the receiver checked.
    pub verified: Option<String>,

    pub measured_rtt_ms: Option<f64>,
    pub loaded_rtt_ms: Option<f64>,

    /// Under a live load.
    pub answer: Option<Answer>,
    pub limit: Limit,
    /// Another limit that is so close that it would take over.
    pub second_limit: Option<Limit>,
    /// Why that is the limit, in a sentence.
    pub evidence: String,
    pub advice: Option<Advice>,

    pub commits_per_second: Option<f64>,
    pub commit_latency_ms: Option<Percentiles>,
    /// How many wait for a row lock, on average.
    pub clients_waiting_for_rows: Option<f64>,
    pub lag: Option<Box<Lag>>,
    pub standby: Option<Box<StandbyOutlook>>,
    /// With a base backup.
    pub seeding: Option<Box<Seeding>>,
    pub round_trips: Option<Box<RoundTrips>>,

    /// Every standby that streams WAL. The other figures describe the first, but the answer, the limit and the
    /// advice are for them all.
    pub standbys: Vec<StandbyResult>,
    /// Null where the standbys are all alike.
    pub cluster: Option<Box<ClusterResult>>,

    /// With real servers.
    pub replay: Option<Box<Replay>>,
    pub catch_up: Option<Box<CatchUp>>,
    pub logical: Option<Box<LogicalReplication>>,
    pub wait_events: Option<WaitEvents>,
    /// The chunk size that the build was seen to have, where that is not `max_wal_send`.
    pub max_send_size_bytes: Option<u64>,

    /// On the model link.
    pub model: Option<ModelFacts>,

    /// Empty when the figure can be trusted.
    pub warnings: Vec<String>,
    /// A word for each warning, the same whatever its figures.
    pub warning_kinds: Vec<String>,
    /// The lab waited for a core so much that the run is worth redoing alone.
    pub starved: bool,

    /// What the kernel really gave the sender, on any kind of socket.
    pub send_buffer_bytes: Option<u64>,
    pub tcp: Option<TcpSummary>,
    pub link_counters: Option<Counters>,
    pub time_shares: Option<TimeShares>,
    pub cpu: Option<CpuCost>,
    pub io: Option<IoCost>,
    pub series: Vec<Second>,

    pub host: Host,
    /// RFC 3339. Null on the model link, whose results repeat byte for byte.
    pub started_at: Option<String>,
    pub sweep: Option<SweepPlace>,
}

impl RunResult {
    /// A result that has no figures yet.
    pub fn new(spec: &RunSpec) -> Self {
        let now = || humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        Self {
            format: FORMAT,
            settings: spec.texts().into(),
            link: spec.link.spell(),
            host: Host::this(),
            started_at: (spec.link != LinkKind::Model).then(now),
            ..Self::default()
        }
    }

    /// The figures of a run, with no conclusion drawn yet. They describe `standby`.
    pub fn measured(spec: &RunSpec, measurement: &Measurement, standby: NodeId) -> Self {
        let stream = &measurement.streams[standby.standby_index()];
        let (window, servers) = (stream.window.as_ref(), measurement.servers.as_ref());
        Self {
            bytes_per_second: window.map(|window| window.bytes_per_second),
            warmup_seconds: window.map(|window| window.warmup.as_secs_f64()),
            measured_seconds: window.map(|window| window.length.as_secs_f64()),
            settled: window.map(|window| window.settled),
            bytes: Some(stream.bytes.bytes()),
            wire_bytes: stream.wire_bytes.map(Size::bytes),
            messages: (!spec.is_logical()).then_some(stream.messages),
            records: stream.records,
            fsyncs: stream.fsyncs,
            largest_message_bytes: (!spec.is_logical()).then_some(stream.largest_message.bytes()),
            reconnects: Some(stream.reconnects),
            verified: Some(measurement.verified.clone()),
            measured_rtt_ms: stream.idle_rtt.map(|rtt| rtt.as_secs_f64() * 1e3),
            loaded_rtt_ms: window.and_then(|window| window.loaded_rtt_ms),
            commits_per_second: measurement.commits_per_second,
            commit_latency_ms: measurement.commit_latency_ms.clone(),
            clients_waiting_for_rows: measurement.clients_waiting_for_rows,
            lag: window.and_then(|window| Some(window.following.as_ref()?.lag.clone().into())),
            round_trips: measurement.round_trips.clone().map(Box::new),
            warnings: measurement
                .warnings
                .iter()
                .map(Warning::to_string)
                .collect(),
            warning_kinds: measurement
                .warnings
                .iter()
                .map(|warning| warning.kind().to_owned())
                .collect(),
            applied_bytes_per_second: window.and_then(|window| {
                window
                    .applied_bytes_per_second
                    .or_else(|| applied(spec, standby, window.bytes_per_second))
            }),
            replay: stream.replay.clone().map(Box::new),
            catch_up: servers.and_then(|servers| servers.catch_up.clone().map(Box::new)),
            logical: servers.and_then(|servers| servers.logical.clone().map(Box::new)),
            wait_events: servers.and_then(|servers| servers.wait_events.clone()),
            max_send_size_bytes: servers.and_then(|servers| servers.max_send_size_bytes),
            starved: measurement.is_starved(),
            send_buffer_bytes: window
                .and_then(|window| window.send_buffer)
                .map(Size::bytes),
            tcp: window.and_then(|window| window.tcp.clone()),
            link_counters: window.and_then(|window| window.link),
            time_shares: window.and_then(|window| window.activity.timed()),
            cpu: window.and_then(|window| window.cpu.clone()),
            io: stream.io.clone(),
            series: stream.series.clone(),
            host: Host {
                postgres: servers.map(|servers| servers.major_version.clone()),
                postgres_build: servers.map(|servers| servers.build.clone().into()),
                ..Host::this()
            },
            ..Self::new(spec)
        }
    }

    pub fn warn(&mut self, warning: &Warning) {
        self.warnings.push(warning.to_string());
        self.warning_kinds.push(warning.kind().to_owned());
    }

    pub fn failed(spec: &RunSpec, failure: Failure) -> Self {
        Self {
            warnings: vec![format!("the run failed: {failure}")],
            warning_kinds: vec!["run-failed".to_owned()],
            error: Some(failure),
            ..Self::new(spec)
        }
    }

    /// The names of the target settings that the run missed.
    pub fn missed_targets(&self) -> &[String] {
        self.answer
            .as_ref()
            .map_or(&[], |answer| &answer.missed_targets)
    }

    /// Empty where the standbys are all alike.
    pub fn cluster_standbys(&self) -> &[StandbyResult] {
        self.cluster.as_ref().map_or(&[], |_| &self.standbys)
    }

    /// That of each standby which was judged.
    pub fn outlooks(&self) -> impl Iterator<Item = &StandbyOutlook> {
        let others = self.cluster_standbys().iter().skip(1);
        self.standby
            .as_deref()
            .into_iter()
            .chain(others.filter_map(|it| it.outlook.as_ref()))
    }

    pub fn throughput(&self) -> Option<Rate> {
        self.bytes_per_second.map(Rate::from_bytes_per_second)
    }

    /// Computed, not measured.
    pub fn is_modelled(&self) -> bool {
        LinkKind::parse(&self.link) == Ok(LinkKind::Model)
    }
}

/// Simulated replay follows the flushes, at its own rate at most.
fn applied(spec: &RunSpec, standby: NodeId, flushed: f64) -> Option<f64> {
    let wal = spec.wal().filter(|_| spec.postgres_nodes().is_none())?;
    let most = wal.standbys[&standby].apply_rate.rate();
    Some(most.map_or(flushed, |rate| rate.bytes_per_second().min(flushed)))
}
