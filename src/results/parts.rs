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
        $($(#[$($doc:tt)+])* pub $field:ident: $type:ty,)+
    })+) => {$(
        $crate::values::fields::documented! {
            $(#[$meta])*
            #[derive(Debug, Clone, Default, PartialEq)]
            pub struct $name { $($(#[$($doc)+])* pub $field: $type,)+ }
        }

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
        /// The lengths of the warm-up and of the window.
        pub warmup_seconds: f64,
        /// See above.
        pub measured_seconds: f64,
        /// Whether throughput was steady in the window.
        pub settled: bool,
    }

    /// The receiver's counts, over the whole run.
    pub struct Received {
        /// The receiver's counts over the whole run.
        pub bytes: u64,
        /// The bytes on the socket, after compression and encryption.
        pub wire_bytes: Option<u64>,
        /// The receiver's counts over the whole run.
        pub messages: Option<u64>,
        /// See above.
        pub records: Option<u64>,
        /// See above.
        pub fsyncs: Option<u64>,
        /// The most WAL in one message.
        pub largest_message_bytes: Option<u64>,
        /// The receiver's counts over the whole run.
        pub reconnects: u64,
        /// What the receiver checked.
        pub verified: String,
    }

    pub struct Commits {
        /// The rate and the latency of commits.
        pub commits_per_second: f64,
        /// See above.
        pub commit_latency_ms: Option<Percentiles>,
        /// Pairs of a percentile and its milliseconds, from the quickest commit to the slowest.
        pub commit_latency_curve: Vec<(f64, f64)>,
        /// The part of a long period with the highest p99.
        pub worst_commits: Option<WorstCommits>,
        /// The longest time in which commits waited and none returned.
        pub longest_commit_stall: Option<CommitStall>,
        /// The mean number that wait for a row lock.
        pub clients_waiting_for_rows: Option<f64>,
    }

    /// A live load against what the standby can take.
    #[derive(Serialize, Deserialize)]
    #[serde(default)]
    pub struct StandbyOutlook {
        /// The load's mean rate, and that of its busiest step.
        pub wal_bytes_per_second: f64,
        /// See above.
        pub peak_wal_bytes_per_second: f64,
        /// What the standby takes when WAL is always waiting.
        pub capacity_bytes_per_second: Option<f64>,
        /// The capacity over the peak rate.
        pub headroom: Option<f64>,
        /// The most WAL that the primary kept for it.
        pub retained_wal_bytes: u64,
        /// The time that it needed after the last outage.
        pub catch_up_seconds: Option<f64>,
    }
}

objects! {
    /// What only real servers show.
    pub struct RealServers {
        /// How fast a real standby or subscriber replays.
        pub replay: Option<Box<Replay>>,
        /// How long it took over a workload's backlog.
        pub catch_up: Option<Box<CatchUp>>,
        /// The figures of logical replication.
        pub logical: Option<Box<LogicalReplication>>,
        /// For each kind of process, the share of its samples in each wait event, or in none (`CPU`).
        pub wait_events: Option<WaitEvents>,
        /// The chunk size that a real server was built with.
        pub max_send_size_bytes: Option<u64>,
    }

    /// The link, the sockets and the two ends, as far as each can be seen.
    pub struct Connection {
        /// The round trip when idle, and while streaming.
        pub measured_rtt_ms: Option<f64>,
        /// See above.
        pub loaded_rtt_ms: Option<f64>,
        /// The buffer that the kernel gave the sender.
        pub send_buffer_bytes: Option<u64>,
        /// The sender's socket.
        pub tcp: Option<TcpSummary>,
        /// What the link did to the packets.
        pub link_counters: Option<Box<Counters>>,
        /// How the two ends spent their time, and what they cost.
        pub time_shares: Option<Box<TimeShares>>,
        /// See above.
        pub cpu: Option<CpuCost>,
        /// See above.
        pub io: Option<IoCost>,
    }
}
