//! The parts of a result that only some runs have. In JSON their fields stand beside the result's own.

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::details::objects;
use super::{
    CatchUp, CommitStall, CpuCost, IoCost, LogicalReplication, Percentiles, Replay, TcpSummary,
    TimeShares, WaitEvents, WorstCommits,
};
use crate::network::shaper::Counters;

/// Declares structs for `#[serde(flatten)]`, with their `write` and `read`. A run without the part has null in each of its fields,
/// where serde alone would leave them out.
macro_rules! optional_parts {
    ($($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$doc:meta])* pub $field:ident: $type:ty,)+
    })+) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)+ }

        impl $name {
            pub(super) fn write<S: Serializer>(
                part: &Option<Box<Self>>,
                serializer: S,
            ) -> Result<S::Ok, S::Error> {
                let mut map = serializer.serialize_map(None)?;
                $(map.serialize_entry(stringify!($field), &part.as_ref().map(|it| &it.$field))?;)+
                map.end()
            }

            pub(super) fn read<'de, D: Deserializer<'de>>(
                deserializer: D,
            ) -> Result<Option<Box<Self>>, D::Error> {
                #[derive(Deserialize)]
                struct Fields { $($field: Option<$type>,)+ }
                let read = Fields::deserialize(deserializer)?;
                let is_there = $(read.$field.is_some())||+;
                Ok(is_there.then(|| Box::new(Self { $($field: read.$field.unwrap_or_default(),)+ })))
            }
        }
    )+};
}

optional_parts! {
    /// The part of the run that was measured.
    pub struct Window {
        pub warmup_seconds: f64,
        pub measured_seconds: f64,
        /// Whether throughput was steady in it.
        pub settled: bool,
    }

    /// The receiver's counts, over the whole run.
    pub struct Received {
        pub bytes: u64,
        pub wire_bytes: Option<u64>,
        /// A subscriber's are not seen.
        pub messages: Option<u64>,
        pub records: Option<u64>,
        pub fsyncs: Option<u64>,
        pub largest_message_bytes: Option<u64>,
        pub reconnects: u64,
        /// What the receiver checked.
        pub verified: String,
    }

    pub struct Commits {
        pub commits_per_second: f64,
        /// Null if none was timed, as in a backlog that a standby replays.
        pub commit_latency_ms: Option<Percentiles>,
        /// Pairs of a percentile and its milliseconds, from the quickest commit to the slowest.
        pub commit_latency_curve: Vec<(f64, f64)>,
        /// Null unless the load has a long period.
        pub worst_commits: Option<WorstCommits>,
        pub longest_commit_stall: Option<CommitStall>,
        /// How many wait for a row lock, on average.
        pub clients_waiting_for_rows: Option<f64>,
    }

    /// A live load against what the standby can take.
    #[derive(Serialize, Deserialize)]
    #[serde(default)]
    pub struct StandbyOutlook {
        pub wal_bytes_per_second: f64,
        /// That of the load's busiest step.
        pub peak_wal_bytes_per_second: f64,
        /// What the same set-up carries and replays when it has a backlog.
        pub capacity_bytes_per_second: Option<f64>,
        /// The capacity over the peak rate.
        pub headroom: Option<f64>,
        /// The most WAL that the primary had to keep for this standby.
        pub retained_wal_bytes: u64,
        /// From the end of the last outage until the standby had caught up.
        pub catch_up_seconds: Option<f64>,
    }
}

objects! {
    /// What only real servers show.
    pub struct RealServers {
        pub replay: Option<Box<Replay>>,
        pub catch_up: Option<Box<CatchUp>>,
        pub logical: Option<Box<LogicalReplication>>,
        pub wait_events: Option<WaitEvents>,
        /// The chunk size that the build was seen to have, where that is not `max_wal_send`.
        pub max_send_size_bytes: Option<u64>,
    }

    /// The link, the sockets and the two ends, as far as each can be seen.
    pub struct Connection {
        pub measured_rtt_ms: Option<f64>,
        pub loaded_rtt_ms: Option<f64>,
        /// What the kernel really gave the sender, on any kind of socket.
        pub send_buffer_bytes: Option<u64>,
        pub tcp: Option<TcpSummary>,
        pub link_counters: Option<Box<Counters>>,
        pub time_shares: Option<Box<TimeShares>>,
        pub cpu: Option<CpuCost>,
        pub io: Option<IoCost>,
    }
}
