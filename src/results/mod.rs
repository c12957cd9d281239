//! The result of a run: one JSON object, and one line of a results file.
//!
//! Users keep these files and read them with their own programs, so an older format is migrated as it
//! is read. Numbers
//! are plain, with the unit in the field's name. A field is null where a run cannot tell.

mod close_up;
mod cluster;
mod details;
mod event;
mod failover;
pub mod file;
mod format_1;
mod host;
mod line;
mod margins;
mod measurement;
mod model;
pub mod observation;
mod parts;
pub mod pasted;
mod probe;
mod retention;
mod servers;
pub mod setup;
mod shared_texts;
mod trim;
mod warning;
mod warning_words;

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub use close_up::{CloseUp, Excerpt, SenderFigures};
pub use cluster::*;
pub use details::*;
pub use event::{Event, EventKind};
pub use failover::{FailoverOutcome, Failovers};
pub use host::Host;
pub use margins::Margins;
pub use measurement::{
    Activity, CompressedShares, Following, MeasuredWindow, Measurement, Recovered,
    StreamMeasurement,
};
pub use model::{ModelFacts, Outcomes, Regime};
pub use parts::*;
pub use probe::{ProbeResult, ProbeWarning};
pub use retention::{KeptWal, Retention};
pub use servers::*;
pub use shared_texts::{SharedTexts, SweptAxes};
pub use warning::{Doubt, Payload, Warning};
pub use warning_words::WARNING_GLOSSARY;

use crate::network::link::LinkKind;
use crate::network::topology::NodeId;
use crate::replication::streaming::Recording;
use crate::spec::RunSpec;
use crate::values::failure::Failure;
use crate::values::fields::documented;
use crate::values::units::{Rate, Size, Spelling, keywords};

pub const FORMAT: u32 = 2;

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
        Outage = "outage",
        WalRetention = "wal-retention",
        PgWalSize = "pg-wal-size",
        Archive = "archive",
        Stall = "stall",
        Crash = "crash",
        Uplink = "uplink",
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

documented! {
    /// Large parts that most runs lack are boxed, because a report holds all its runs in memory.
    #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    pub struct RunResult {
        /// The version of this layout, which is 2.
        pub format: u32,
        /// Every setting, as text that its flag accepts.
        pub settings: SharedTexts,
        /// The kind of link that was used.
        pub link: String,
        /// Why the run failed. It then has no figures.
        pub error: Option<Failure>,

        /// The throughput: the WAL that the standby flushed.
        pub bytes_per_second: Option<f64>,
        /// The WAL that it replayed.
        pub applied_bytes_per_second: Option<f64>,
        #[serde(
            flatten,
            serialize_with = "Window::write",
            deserialize_with = "Window::read"
        )]
        pub window: Option<Box<Window>>,
        #[serde(
            flatten,
            serialize_with = "Received::write",
            deserialize_with = "Received::read"
        )]
        pub received: Option<Box<Received>>,

        /// The verdict on a live load.
        pub answer: Option<Answer>,
        /// The thing whose relief would help.
        pub limit: Limit,
        /// A limit so close that it would take over.
        pub second_limit: Option<Limit>,
        /// How the limit was recognised.
        pub evidence: String,
        /// What to change.
        pub advice: Option<Advice>,

        /// What happened, in order.
        pub events: Vec<Event>,
        #[serde(
            flatten,
            serialize_with = "Commits::write",
            deserialize_with = "Commits::read"
        )]
        pub commits: Option<Box<Commits>>,
        /// How far the standby was behind the primary's flush position.
        pub lag: Option<Box<Lag>>,
        /// A live load against what the standby can take.
        pub standby: Option<Box<StandbyOutlook>>,
        /// What a `failover` costs.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub failover: Option<Box<FailoverOutcome>>,
        /// The times for a `base_backup`.
        pub seeding: Option<Box<Seeding>>,
        /// The most that `pg_wal` held, where WAL is finite.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub peak_pg_wal_bytes: Option<u64>,
        /// The sizes that would get through.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub retention: Option<Box<Retention>>,
        /// The figures for `connections`.
        pub round_trips: Option<Box<RoundTrips>>,

        /// Every standby. The other fields describe the deciding one.
        pub standbys: Vec<StandbyResult>,
        /// It is null outside a cluster.
        pub cluster: Option<Box<ClusterResult>>,

        #[serde(flatten)]
        pub servers: RealServers,
        /// It is null unless the link is the model.
        pub model: Option<ModelFacts>,

        /// The reasons to doubt the figures, and a fixed word for each.
        pub warnings: Vec<String>,
        /// See above.
        pub warning_kinds: Vec<String>,
        /// The run lacked a core, and is worth redoing alone.
        pub starved: bool,

        #[serde(flatten)]
        pub connection: Connection,
        /// The run second by second, or more coarsely beyond 34 minutes.
        pub series: Vec<Second>,
        /// In a measured run of a sweep, the means of [its timeline](timeline.md) and a few round trips for the page.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub close_up: Option<Box<CloseUp>>,
        /// For `--timeline`, in the order of the standbys.
        #[serde(skip)]
        pub recordings: Vec<Recording>,

        /// Where it ran.
        pub host: Host,
        /// When it started. It is null on the model, whose results repeat exactly.
        pub started_at: Option<String>,
        /// Its place in a sweep.
        pub sweep: Option<SweepPlace>,
        /// The scenario's `title` and `description`.
        #[serde(skip_serializing_if = "SharedTexts::is_empty")]
        pub scenario: SharedTexts,
        /// The settings that were typed otherwise than `settings` spells them.
        #[serde(skip_serializing_if = "SharedTexts::is_empty")]
        pub typed: SharedTexts,
    }
}

impl RunResult {
    /// A result that has no figures yet. Where and when it ran is for the lab to say.
    pub fn new(spec: &RunSpec) -> Self {
        Self {
            format: FORMAT,
            settings: spec.texts().into(),
            link: spec.link.spell(),
            ..Self::default()
        }
    }

    /// The figures of a run, with no conclusion drawn yet. They describe `standby`.
    pub fn measured(spec: &RunSpec, measurement: &Measurement, standby: NodeId) -> Self {
        let stream = &measurement.streams[standby.standby_index()];
        let (window, servers) = (stream.window.as_ref(), measurement.servers.as_ref());
        Self {
            bytes_per_second: window.map(|window| window.bytes_per_second),
            window: window.map(|window| {
                Box::new(Window {
                    warmup_seconds: window.warmup.as_secs_f64(),
                    measured_seconds: window.length.as_secs_f64(),
                    settled: window.settled,
                })
            }),
            received: Some(Box::new(Received {
                bytes: stream.bytes.bytes(),
                wire_bytes: stream.wire_bytes.map(Size::bytes),
                messages: (!spec.is_logical()).then_some(stream.messages),
                records: stream.records,
                fsyncs: stream.fsyncs,
                largest_message_bytes: (!spec.is_logical())
                    .then_some(stream.largest_message.bytes()),
                reconnects: stream.reconnects,
                verified: measurement.verified.clone(),
            })),
            events: measurement.events(),
            peak_pg_wal_bytes: stream.kept_wal.map(|it| it.peak_pg_wal.bytes()),
            failover: (measurement.failovers.as_ref()).map(|it| Box::new(it.chosen.clone())),
            commits: measurement.commits_per_second.map(|commits_per_second| {
                Box::new(Commits {
                    commits_per_second,
                    commit_latency_ms: measurement.commit_latency_ms.clone(),
                    commit_latency_curve: measurement.commit_latency_curve.clone(),
                    worst_commits: measurement.worst_commits.clone(),
                    longest_commit_stall: measurement.longest_stall,
                    clients_waiting_for_rows: measurement.clients_waiting_for_rows,
                })
            }),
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
            applied_bytes_per_second: stream.applied(spec),
            servers: RealServers {
                replay: stream.replay.clone().map(Box::new),
                catch_up: servers.and_then(|servers| servers.catch_up.clone().map(Box::new)),
                logical: servers.and_then(|servers| servers.logical.clone().map(Box::new)),
                wait_events: servers.and_then(|servers| servers.wait_events.clone()),
                max_send_size_bytes: servers.and_then(|servers| servers.max_send_size_bytes),
            },
            starved: measurement.is_starved(),
            connection: Connection {
                measured_rtt_ms: stream.idle_rtt.map(|rtt| rtt.as_secs_f64() * 1e3),
                loaded_rtt_ms: window.and_then(|window| window.loaded_rtt_ms),
                send_buffer_bytes: window.and_then(|window| Some(window.send_buffer?.bytes())),
                tcp: window.and_then(|window| window.tcp.clone()),
                link_counters: window.and_then(|window| window.link.map(Box::new)),
                time_shares: window.and_then(|window| window.activity.timed().map(Box::new)),
                cpu: window.and_then(|window| window.cpu.clone()),
                io: stream.io.clone(),
            },
            series: stream.series.clone(),
            host: Host {
                postgres: servers.map(|servers| servers.major_version.clone()),
                postgres_build: servers.map(|servers| servers.build.clone().into()),
                ..Host::default()
            },
            ..Self::new(spec)
        }
    }

    /// It ran on this machine, from `started` on.
    pub fn made_here(self, started: SystemTime) -> Self {
        let started = humantime::format_rfc3339_seconds(started).to_string();
        Self {
            started_at: (!self.is_modelled()).then_some(started),
            host: Host {
                postgres: self.host.postgres,
                postgres_build: self.host.postgres_build,
                ..Host::this()
            },
            ..self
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
        let others = self.cluster_standbys().iter();
        let others = others.filter_map(|standby| standby.outlook.as_deref());
        self.standby.as_deref().into_iter().chain(others)
    }

    pub fn commits_per_second(&self) -> Option<f64> {
        Some(self.commits.as_ref()?.commits_per_second)
    }

    /// In milliseconds.
    pub fn commit_latency(&self) -> Option<&Percentiles> {
        self.commits.as_ref()?.commit_latency_ms.as_ref()
    }

    pub fn measured_seconds(&self) -> Option<f64> {
        Some(self.window.as_ref()?.measured_seconds)
    }

    pub fn throughput(&self) -> Option<Rate> {
        self.bytes_per_second.map(Rate::from_bytes_per_second)
    }

    /// Computed, not measured.
    pub fn is_modelled(&self) -> bool {
        LinkKind::parse(&self.link) == Ok(LinkKind::Model)
    }
}
