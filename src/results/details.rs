//! The nested objects of a result. Unless a field says otherwise, it covers the measured window.

use serde::{Deserialize, Serialize};

use super::{Limit, LoadVerdict, Margins, SharedTexts, SweptAxes};
use crate::spec::Texts;
use crate::values::metric::Metric;

/// The doc comment of each field is its text in the manual.
macro_rules! objects {
    ($($(#[$meta:meta])* pub struct $name:ident $fields:tt)+) => {$(
        $crate::values::fields::documented! {
            #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
            #[serde(default)]
            $(#[$meta])*
            pub struct $name $fields
        }
    )+};
}
pub(super) use objects;

objects! {
    /// Whether the load that was asked for is carried within the targets.
    pub struct Answer {
        /// `yes`, `no` or `marginal`, and why.
        pub verdict: LoadVerdict,
        /// See above.
        pub reason: String,
        /// The lag grows without end, so it has no peak.
        pub falls_behind: bool,
        /// The targets that were missed.
        pub missed_targets: Vec<String>,
        /// Each target, and any `commit_rate`.
        pub targets: Vec<TargetOutcome>,
        /// The apply lag at its worst.
        pub peak_lag_ms: Option<f64>,
        /// See above.
        pub peak_lag_bytes: Option<u64>,
        /// How much worse each cost may be. Only `walsim run` looks, and only for a `yes`.
        pub margins: Option<Box<Margins>>,
    }

    /// A target, or the commit rate that was asked for.
    pub struct TargetOutcome {
        /// The target, the verdict on it, and what the run showed.
        pub setting: String,
        /// See above.
        pub value: String,
        /// See above.
        pub verdict: LoadVerdict,
        /// See above.
        pub seen: String,
    }

    pub struct Advice {
        /// The change in words.
        pub text: String,
        /// The standby to change, or null for all.
        pub standby: Option<String>,
        /// The change as lines to paste, and as walsim's settings.
        pub lines: Vec<String>,
        /// See above.
        pub settings: SharedTexts,
        /// The figure that it should improve.
        pub metric: Metric,
        /// The run that played it.
        pub verified: Option<Box<AdviceOutcome>>,
    }

    pub struct AdviceOutcome {
        /// That run's throughput, limit, metric, verdict and outcome in words.
        pub bytes_per_second: f64,
        /// Its `metric` over the first run's.
        pub ratio: Option<f64>,
        /// That run's throughput, limit, metric, verdict and outcome in words.
        pub limit: Limit,
        /// See above.
        pub metric: Metric,
        /// The settings in which it differed.
        pub changed: Texts,
        /// That run's throughput, limit, metric, verdict and outcome in words.
        pub verdict: Option<LoadVerdict>,
        /// The figures that the change harms.
        pub worse: Vec<WorseFigure>,
        /// That run's throughput, limit, metric, verdict and outcome in words.
        pub summary: String,
    }

    /// A figure that a change harms. It is in bytes a second, commits a second or milliseconds.
    pub struct WorseFigure {
        /// Which figure, and whose.
        pub metric: Metric,
        /// See above.
        pub standby: Option<String>,
        /// Its values, in bytes or commits a second, or milliseconds. Null is an endless lag.
        pub before: f64,
        /// See above.
        pub after: Option<f64>,
    }

    pub struct Percentiles {
        /// The median, the 99th percentile and the largest.
        pub p50: f64,
        /// See above.
        pub p99: f64,
        /// See above.
        pub max: f64,
    }

    /// The part of a load's period in which the 99th percentile of commit latency was highest.
    pub struct WorstCommits {
        /// Its start within the period, its length and its latency.
        pub at_seconds: f64,
        /// See above.
        pub seconds: f64,
        /// See above.
        pub latency_ms: Percentiles,
    }

    /// A time in which commits were waiting and none returned.
    #[derive(Copy)]
    pub struct CommitStall {
        /// Its start and its length.
        pub at_seconds: f64,
        /// See above.
        pub seconds: f64,
    }

    /// How far the standby is behind the primary's flush position, as in `pg_stat_replication`.
    pub struct Lag {
        /// The stages, as in `pg_stat_replication`.
        pub sent: StageLag,
        /// See above.
        pub write: StageLag,
        /// See above.
        pub flush: StageLag,
        /// See above.
        pub apply: StageLag,
    }

    pub struct StageLag {
        /// The mean and the largest lag.
        pub mean_bytes: f64,
        /// See above.
        pub max_bytes: u64,
        /// The same as times, which keep their last value while no WAL comes.
        pub mean_ms: Option<f64>,
        /// See above.
        pub max_ms: Option<f64>,
    }

    /// Copying a base backup, and catching up afterwards.
    pub struct Seeding {
        /// The time and the rate of the base backup.
        pub copy_seconds: f64,
        /// See above.
        pub copy_bytes_per_second: f64,
        /// The WAL that the primary writes meanwhile.
        pub retained_wal_bytes: u64,
        /// The time to catch up from the copy's end, and from its start. Null is never.
        pub catch_up_seconds: Option<f64>,
        /// See above.
        pub total_seconds: Option<f64>,
        /// All this in words.
        pub summary: String,
    }

    /// The sender's socket.
    pub struct TcpSummary {
        /// What TCP acknowledged.
        pub acked_bytes_per_second: f64,
        /// What was sent and not yet acknowledged.
        pub mean_in_flight_bytes: f64,
        /// See above.
        pub max_in_flight_bytes: u64,
        /// What waited in the socket.
        pub mean_unsent_bytes: f64,
        /// TCP's two windows.
        pub mean_congestion_window_bytes: f64,
        /// See above.
        pub mean_receive_window_bytes: f64,
        /// See above.
        pub max_receive_window_bytes: u64,
        /// The buffers that the kernel gave.
        pub send_buffer_bytes: u64,
        /// See above.
        pub receive_buffer_bytes: Option<u64>,
        /// The segments sent, and sent again.
        pub sent_segments: u64,
        /// See above.
        pub retransmitted_segments: u64,
        /// The shares of the time that the kernel blames on each. They are only hints.
        pub rwnd_limited: f64,
        /// See above.
        pub sndbuf_limited: f64,
    }

    /// Shares of the time, from 0 to 1.
    pub struct TimeShares {
        /// The sender read WAL, waited for its socket, or waited for new WAL.
        pub sender_reading: f64,
        /// See above.
        pub sender_blocked: f64,
        /// See above.
        pub sender_caught_up: f64,
        /// The receiver synced, or waited for data.
        pub receiver_syncing: f64,
        /// See above.
        pub receiver_waiting: f64,
    }

    pub struct CpuCost {
        /// The share of one core that each used.
        pub sender: f64,
        /// See above.
        pub receiver: f64,
        /// See above.
        pub emulator: Option<f64>,
        /// The largest share of the time in which one lacked a core.
        pub waiting_for_core: Option<f64>,
        /// Each end's CPU time.
        pub sender_seconds_per_gib: f64,
        /// See above.
        pub receiver_seconds_per_gib: f64,
        /// The most memory in use.
        pub peak_memory_bytes: Option<u64>,
    }

    /// For each GiB of the whole run. Calls are `send`, `recv` and waits. Copies are those within the
    /// program, not the kernel's.
    pub struct IoCost {
        /// The calls of `send` and `recv`, and the waits.
        pub sender_calls_per_gib: Option<f64>,
        /// The copies outside the kernel.
        pub sender_copied_bytes_per_gib: Option<f64>,
        /// The calls of `send` and `recv`, and the waits.
        pub receiver_calls_per_gib: f64,
        /// The copies outside the kernel.
        pub receiver_copied_bytes_per_gib: f64,
    }

    pub struct RoundTripRate {
        /// The rate of round trips, their mean time and its deviation.
        pub per_second: f64,
        /// See above.
        pub mean_ms: Option<f64>,
        /// See above.
        pub deviation_ms: Option<f64>,
    }

    pub struct RoundTrips {
        #[serde(flatten)]
        pub rate: RoundTripRate,
        /// Their percentiles.
        pub latency_ms: Percentiles,
        /// The server's system calls and CPU time for each.
        pub server_calls_each: f64,
        /// See above.
        pub server_cpu_us_each: Option<f64>,
    }

    /// One second of the whole run, warm-up included. In a long run it covers more time.
    pub struct Second {
        /// When the entry ended, and whether it is in the warm-up.
        pub seconds: f64,
        /// See above.
        pub warmup: bool,
        /// The WAL that was written, that was flushed, and that crossed the link.
        pub written_bytes_per_second: Option<f64>,
        /// See above.
        pub bytes_per_second: f64,
        /// See above.
        pub wire_bytes_per_second: Option<f64>,
        /// As for the whole run.
        pub in_flight_bytes: Option<f64>,
        /// See above.
        pub rtt_ms: Option<f64>,
        /// See above.
        pub sender_blocked: Option<f64>,
        /// See above.
        pub receiver_syncing: Option<f64>,
        /// The lags at its end.
        pub flush_lag_bytes: Option<u64>,
        /// See above.
        pub apply_lag_bytes: Option<u64>,
        /// The largest apply lag in it.
        pub max_apply_lag_bytes: Option<u64>,
        /// See above.
        pub apply_lag_ms: Option<f64>,
        /// Those that were made in it.
        pub commits: Option<u64>,
        /// See above.
        pub round_trips: Option<RoundTripRate>,
    }

    /// A run's place in its sweep.
    pub struct SweepPlace {
        /// The command that repeats the sweep.
        pub command: String,
        /// Each swept setting, with its values.
        pub axes: SweptAxes,
        /// The setting and the figure that are compared.
        pub compare: Option<String>,
        /// See above.
        pub metric: Option<String>,
        /// The run's variant, and the settings in which variants differ.
        pub variant: Option<String>,
        /// See above.
        pub set_by_variants: Vec<String>,
        /// Which run of its cell this is, from 0.
        pub repeat: u32,
        /// The sweep had `repeat = auto`, for which its intervals allow.
        pub stops_when_decided: bool,
        /// It is set if this line is only a part of that run.
        pub slice: Option<Slice>,
    }

    /// Slices of compared cells ran one right after the other if they are equal in this, their repeat and their seed.
    #[derive(Eq, Hash)]
    pub struct Slice {
        /// Which slice this is, from 0, and of how many.
        pub number: u32,
        /// See above.
        pub of: u32,
        /// Slices are paired only if this is equal.
        pub sweep_started_at: String,
    }
}
