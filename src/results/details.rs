//! The nested objects of a result. Unless a field says otherwise, it covers the measured window.

use serde::{Deserialize, Serialize};

use super::{Limit, LoadVerdict, Margins, SharedTexts, SweptAxes};
use crate::spec::Texts;
use crate::values::metric::Metric;

macro_rules! objects {
    ($($item:item)+) => {$(
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        $item
    )+};
}
pub(super) use objects;

objects! {
    /// Whether the load that was asked for is carried within the targets.
    pub struct Answer {
        pub verdict: LoadVerdict,
        pub reason: String,
        /// The lag grows without end, so it has no peak.
        pub falls_behind: bool,
        /// The names of the target settings that were missed.
        pub missed_targets: Vec<String>,
        pub targets: Vec<TargetOutcome>,
        /// The apply lag at its worst.
        pub peak_lag_ms: Option<f64>,
        pub peak_lag_bytes: Option<u64>,
        /// Only `walsim run` looks for them, and only for a `yes`.
        pub margins: Option<Box<Margins>>,
    }

    /// A target, or the commit rate that was asked for.
    pub struct TargetOutcome {
        pub setting: String,
        pub value: String,
        pub verdict: LoadVerdict,
        /// What the run showed in its place, in words.
        pub seen: String,
    }

    pub struct Advice {
        /// What to change, in a sentence.
        pub text: String,
        /// In a cluster, the standby that it is for. Null if it is for the whole cluster.
        pub standby: Option<String>,
        /// The change as `sysctl` or `postgresql.conf` lines.
        pub lines: Vec<String>,
        /// The change as walsim's settings; empty if it has none.
        pub settings: SharedTexts,
        /// The figure that the change should improve.
        pub metric: Metric,
        /// What a run with the change gave.
        pub verified: Option<Box<AdviceOutcome>>,
    }

    pub struct AdviceOutcome {
        pub bytes_per_second: f64,
        /// The second run's `metric` over the first's. For latency and lag, less is better. Null where the
        /// first has no finite figure.
        pub ratio: Option<f64>,
        pub limit: Limit,
        pub metric: Metric,
        /// The settings in which the second run differed, with its values.
        pub changed: Texts,
        /// That of the second run, under a live load.
        pub verdict: Option<LoadVerdict>,
        pub worse: Vec<WorseFigure>,
        /// What it gave and what it harmed, in words.
        pub summary: String,
    }

    /// A figure that a change harms. It is in bytes a second, commits a second or milliseconds.
    pub struct WorseFigure {
        pub metric: Metric,
        /// In a cluster, the standby whose figure it is.
        pub standby: Option<String>,
        pub before: f64,
        /// Null for a lag that then grows without end.
        pub after: Option<f64>,
    }

    pub struct Percentiles {
        pub p50: f64,
        pub p99: f64,
        pub max: f64,
    }

    /// The part of a load's period in which the 99th percentile of commit latency was highest.
    pub struct WorstCommits {
        /// From the start of the period.
        pub at_seconds: f64,
        pub seconds: f64,
        pub latency_ms: Percentiles,
    }

    /// A time in which commits were waiting and none returned.
    #[derive(Copy)]
    pub struct CommitStall {
        /// From the start of the run.
        pub at_seconds: f64,
        pub seconds: f64,
    }

    /// How far the standby is behind the primary's flush position, as in `pg_stat_replication`.
    pub struct Lag {
        pub sent: StageLag,
        pub write: StageLag,
        pub flush: StageLag,
        pub apply: StageLag,
    }

    pub struct StageLag {
        pub mean_bytes: f64,
        pub max_bytes: u64,
        /// Of what `pg_stat_replication` would show, which stays at its last value while no WAL comes.
        pub mean_ms: Option<f64>,
        pub max_ms: Option<f64>,
    }

    /// Copying a base backup, and catching up afterwards. It is computed from rates, not run.
    pub struct Seeding {
        pub copy_seconds: f64,
        pub copy_bytes_per_second: f64,
        /// What the primary writes during the copy, and has to keep.
        pub retained_wal_bytes: u64,
        /// From the end of the copy. Null if the standby never catches up.
        pub catch_up_seconds: Option<f64>,
        /// The copy and the catching up together.
        pub total_seconds: Option<f64>,
        /// The copy while a second connection streams the WAL, as with `pg_basebackup -X stream`.
        pub copy_seconds_with_wal_stream: f64,
        pub summary: String,
        /// How to take the backup.
        pub advice: String,
    }

    /// The sender's socket.
    pub struct TcpSummary {
        pub acked_bytes_per_second: f64,
        pub mean_in_flight_bytes: f64,
        pub max_in_flight_bytes: u64,
        pub mean_unsent_bytes: f64,
        pub mean_congestion_window_bytes: f64,
        pub mean_receive_window_bytes: f64,
        pub max_receive_window_bytes: u64,
        /// The sizes that the kernel really gave.
        pub send_buffer_bytes: u64,
        pub receive_buffer_bytes: Option<u64>,
        pub sent_segments: u64,
        pub retransmitted_segments: u64,
        /// The kernel's own view, as shares of the time. Hints only.
        pub rwnd_limited: f64,
        pub sndbuf_limited: f64,
    }

    /// Shares of the time, from 0 to 1.
    pub struct TimeShares {
        pub sender_reading: f64,
        /// Waiting for room in the socket.
        pub sender_blocked: f64,
        /// Waiting for new WAL.
        pub sender_caught_up: f64,
        pub receiver_syncing: f64,
        /// Waiting for data.
        pub receiver_waiting: f64,
    }

    pub struct CpuCost {
        /// Shares of one core.
        pub sender: f64,
        pub receiver: f64,
        pub emulator: Option<f64>,
        /// The largest share of the time that one of them was ready to run but had no core.
        pub waiting_for_core: Option<f64>,
        pub sender_seconds_per_gib: f64,
        pub receiver_seconds_per_gib: f64,
        pub peak_memory_bytes: Option<u64>,
    }

    /// For each GiB of the whole run. Calls are `send`, `recv` and waits. Copies are those within the
    /// program, not the kernel's.
    pub struct IoCost {
        pub sender_calls_per_gib: Option<f64>,
        pub sender_copied_bytes_per_gib: Option<f64>,
        pub receiver_calls_per_gib: f64,
        pub receiver_copied_bytes_per_gib: f64,
    }

    pub struct RoundTripRate {
        pub per_second: f64,
        pub mean_ms: Option<f64>,
        pub deviation_ms: Option<f64>,
    }

    pub struct RoundTrips {
        #[serde(flatten)]
        pub rate: RoundTripRate,
        pub latency_ms: Percentiles,
        pub server_calls_each: f64,
        pub server_cpu_us_each: Option<f64>,
    }

    /// One second of the whole run, warm-up included. In a long run it covers more time.
    pub struct Second {
        /// When it ended, from the start of the run.
        pub seconds: f64,
        pub warmup: bool,
        /// What the primary wrote, under a live load.
        pub written_bytes_per_second: Option<f64>,
        /// Flushed bytes, which come in whole messages.
        pub bytes_per_second: f64,
        /// Bytes that crossed the link, which is smoother.
        pub wire_bytes_per_second: Option<f64>,
        pub in_flight_bytes: Option<f64>,
        pub rtt_ms: Option<f64>,
        pub sender_blocked: Option<f64>,
        pub receiver_syncing: Option<f64>,
        pub flush_lag_bytes: Option<u64>,
        pub apply_lag_bytes: Option<u64>,
        /// The most in this second, as is the next.
        pub max_apply_lag_bytes: Option<u64>,
        pub apply_lag_ms: Option<f64>,
        pub commits: Option<u64>,
        pub round_trips: Option<RoundTripRate>,
    }

    /// A run's place in its sweep.
    pub struct SweepPlace {
        /// The command that repeats the sweep.
        pub command: String,
        pub axes: SweptAxes,
        pub compare: Option<String>,
        /// What its report compares, unless that follows the workload.
        pub metric: Option<String>,
        pub variant: Option<String>,
        /// The settings in which the sweep's variants differ.
        pub set_by_variants: Vec<String>,
        /// Which run of its cell this is, from 0.
        pub repeat: u32,
        /// The sweep had `repeat = auto`, for which its intervals allow.
        pub stops_when_decided: bool,
        /// Set if this result is only a part of that run.
        pub slice: Option<Slice>,
    }

    /// Slices of compared cells ran one right after the other if they are equal in this, their repeat and their seed.
    #[derive(Eq, Hash)]
    pub struct Slice {
        /// From 0.
        pub number: u32,
        pub of: u32,
        /// When the process that made it started. A sweep that is resumed has another.
        pub sweep_started_at: String,
    }
}
