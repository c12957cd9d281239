//! The figures that only some runs have. A line here gives one a column in every format.

use super::text::{mib, number, ratio, size};
use crate::analysis::{Cell, Study};
use crate::results::{Limit, RunResult};
use crate::stats::Sample;

pub struct Metric {
    /// In JSON and CSV.
    pub key: &'static str,
    pub heading: &'static str,
    of_run: fn(&RunResult) -> Option<f64>,
    pub show: fn(f64) -> String,
}

const fn metric(
    key: &'static str,
    heading: &'static str,
    of_run: fn(&RunResult) -> Option<f64>,
    show: fn(f64) -> String,
) -> Metric {
    Metric { key, heading, of_run, show }
}

#[rustfmt::skip]
pub const METRICS: &[Metric] = &[
    metric("advised_bytes_per_second", "advised MiB/s", |run| Some(run.advice.as_ref()?.verified.as_ref()?.bytes_per_second), mib),
    metric("advised_ratio", "gain", |run| Some(run.advice.as_ref()?.verified.as_ref()?.ratio), ratio),
    metric("commits_per_second", "commits/s", |run| run.commits_per_second, number),
    metric("commit_p50_ms", "p50 ms", |run| Some(run.commit_latency_ms.as_ref()?.p50), number),
    metric("commit_p99_ms", "p99 ms", |run| Some(run.commit_latency_ms.as_ref()?.p99), number),
    metric("flush_lag_ms", "flush lag ms", |run| run.lag.as_ref()?.flush.mean_ms, number),
    metric("peak_apply_lag_bytes", "peak lag", |run| Some(run.lag.as_ref()?.apply.max_bytes as f64), size),
    metric("keeps_up", "keeps up", |run| Some(u8::from(run.standby.as_ref()?.keeps_up).into()), yes_or_no),
    metric("headroom", "headroom", |run| run.standby.as_ref()?.headroom, ratio),
    metric("catch_up_seconds", "catch-up s", |run| run.standby.as_ref()?.catch_up_seconds, number),
    metric("sender_cpu_seconds_per_gib", "sender CPU s/GiB", |run| Some(run.cpu.as_ref()?.sender_seconds_per_gib), number),
    metric("receiver_cpu_seconds_per_gib", "receiver CPU s/GiB", |run| Some(run.cpu.as_ref()?.receiver_seconds_per_gib), number),
];

fn yes_or_no(share: f64) -> String {
    match share {
        0.0 => "no",
        1.0 => "yes",
        _ => "at times",
    }
    .to_owned()
}

impl Metric {
    /// Those that some run has.
    pub fn present_in(study: &Study) -> Vec<&'static Self> {
        METRICS.iter().filter(|metric| study.runs.iter().any(|run| (metric.of_run)(run).is_some())).collect()
    }

    /// The mean over the runs that have it.
    pub fn of(&self, cell: &Cell) -> Option<f64> {
        Sample::of(&cell.good_runs().filter_map(self.of_run).collect::<Vec<_>>()).map(|sample| sample.mean)
    }

    /// Every measured run has a CPU cost, which would crowd a narrow table where the link is what counts.
    pub fn deserves_room(&self, study: &Study) -> bool {
        let cpu_counts = |cell: &Cell| {
            cell.setup.get("bandwidth") == "unlimited"
                || cell.limit() == Some(Limit::Cpu)
                || cell.setup.get("tls") == "on"
        };
        !self.key.contains("_cpu_") || study.cells.iter().any(cpu_counts)
    }
}
