//! The figures that only some runs have. A line here gives one a column in every format.

use super::text::{mib, milliseconds, number, ratio, seconds, size};
use crate::answers::analysis::{Cell, Study, figure_of};
use crate::results::{Limit, RunResult, SynchronousCommits};
use crate::values::metric::Metric;
use crate::values::stats::Sample;

pub struct OptionalFigure {
    /// In JSON and CSV.
    pub key: &'static str,
    pub heading: &'static str,
    of_run: fn(&RunResult) -> Option<f64>,
    pub show: fn(f64) -> String,
    /// Whether it tells enough of this cell to take room in a table that people read.
    matters: fn(&Cell) -> bool,
    /// Whoever has this figure asked for it, so the short report shows it too.
    pub is_asked_for: bool,
}

const fn figure(
    key: &'static str,
    heading: &'static str,
    of_run: fn(&RunResult) -> Option<f64>,
    show: fn(f64) -> String,
) -> OptionalFigure {
    OptionalFigure {
        key,
        heading,
        of_run,
        show,
        matters: |_| true,
        is_asked_for: false,
    }
}

pub const FIGURES: &[OptionalFigure] = &[
    figure(
        "advised_bytes_per_second",
        "advised MiB/s",
        |run| Some(run.advice.as_ref()?.verified.as_ref()?.bytes_per_second),
        mib,
    )
    .when(advice_is_for_throughput),
    figure("advised_ratio", "gain", advised_ratio, ratio).when(advice_is_for_throughput),
    // Tables show these with the other metrics, and the answer in place of `keeps_up`.
    figure(
        "commits_per_second",
        "commits/s",
        |run| run.commits_per_second(),
        number,
    )
    .when(|_| false),
    figure(
        "commit_p50_ms",
        "commit p50",
        |run| Some(run.commit_latency()?.p50),
        milliseconds,
    )
    .when(|_| false),
    figure(
        "commit_p99_ms",
        "commit p99",
        |run| Some(run.commit_latency()?.p99),
        milliseconds,
    )
    .when(|_| false),
    figure(
        "flush_lag_ms",
        "flush lag",
        |run| figure_of(run, Metric::Lag),
        milliseconds,
    )
    .when(|_| false),
    figure("peak_apply_lag_bytes", "most lag seen", most_lag_seen, size),
    figure(
        "keeps_up",
        "keeps up",
        |run| Some(u8::from(!run.answer.as_ref()?.falls_behind).into()),
        number,
    )
    .when(|_| false),
    figure(
        "headroom",
        "headroom",
        |run| run.outlooks().filter_map(|it| it.headroom).reduce(f64::min),
        ratio,
    )
    .when(|cell| is_set(cell, "wal_rate"))
    .asked_for(),
    figure(
        "catch_up_seconds",
        "catch-up",
        |run| {
            run.outlooks()
                .filter_map(|it| it.catch_up_seconds)
                .reduce(f64::max)
        },
        seconds,
    )
    .asked_for(),
    figure(
        "longest_stall_ms",
        "longest stall",
        |run| Some(commits(run)?.longest_stall_ms),
        milliseconds,
    )
    .when(has_outage)
    .asked_for(),
    figure(
        "commit_p50_before_outage_ms",
        "p50 before",
        |run| Some(commits(run)?.before_outage.as_ref()?.latency_ms.p50),
        milliseconds,
    )
    .when(|_| false),
    figure(
        "commit_p50_during_outage_ms",
        "p50 in outage",
        |run| Some(commits(run)?.during_outage.as_ref()?.latency_ms.p50),
        milliseconds,
    ),
    figure(
        "commit_p50_after_outage_ms",
        "p50 after",
        |run| Some(commits(run)?.after_outage.as_ref()?.latency_ms.p50),
        milliseconds,
    )
    .when(|_| false),
    figure(
        "applied_bytes_per_second",
        "replay MiB/s",
        |run| figure_of(run, Metric::Replay),
        mib,
    )
    .when(|_| false),
    figure(
        "seeding_copy_seconds",
        "copy",
        |run| Some(run.seeding.as_ref()?.copy_seconds),
        seconds,
    )
    .asked_for(),
    figure(
        "seeding_retained_wal_bytes",
        "WAL kept",
        |run| Some(run.seeding.as_ref()?.retained_wal_bytes as f64),
        size,
    )
    .asked_for(),
    figure(
        "seeding_catch_up_seconds",
        "then catch-up",
        |run| run.seeding.as_ref()?.catch_up_seconds,
        seconds,
    )
    .asked_for(),
    figure(
        "backlog_catch_up_seconds",
        "caught up in",
        |run| Some(run.servers.catch_up.as_ref()?.seconds),
        seconds,
    )
    .asked_for(),
    figure(
        "initial_copy_seconds",
        "initial copy",
        |run| Some(run.servers.logical.as_ref()?.initial_copy_seconds),
        seconds,
    ),
    figure(
        "decoded_bytes_per_second",
        "decoded MiB/s",
        |run| run.servers.logical.as_ref()?.wire_bytes_per_second,
        mib,
    ),
    figure(
        "max_send_size_bytes",
        "built-in chunk",
        |run| Some(run.servers.max_send_size_bytes? as f64),
        size,
    ),
    figure(
        "round_trips_per_second",
        "trips/s",
        |run| Some(run.round_trips.as_ref()?.rate.per_second),
        number,
    )
    .asked_for(),
    figure(
        "round_trip_ms",
        "latency ms",
        |run| run.round_trips.as_ref()?.rate.mean_ms,
        number,
    )
    .asked_for(),
    figure(
        "round_trip_deviation_ms",
        "deviation ms",
        |run| run.round_trips.as_ref()?.rate.deviation_ms,
        number,
    ),
    figure(
        "server_cpu_us_per_round_trip",
        "server CPU us/trip",
        |run| run.round_trips.as_ref()?.server_cpu_us_each,
        number,
    ),
    figure(
        "send_buffer_bytes",
        "sndbuf given",
        |run| Some(run.connection.send_buffer_bytes? as f64),
        size,
    )
    .when(|cell| is_set(cell, "sndbuf")),
    figure(
        "receive_buffer_bytes",
        "rcvbuf given",
        |run| Some(run.connection.tcp.as_ref()?.receive_buffer_bytes? as f64),
        size,
    )
    .when(|cell| is_set(cell, "rcvbuf")),
    figure("wire_bytes_per_second", "wire MiB/s", wire_rate, mib)
        .when(|cell| is_set(cell, "compression") || is_set(cell, "tls"))
        .asked_for(),
    figure(
        "sender_calls_per_gib",
        "sender calls/GiB",
        |run| run.connection.io.as_ref()?.sender_calls_per_gib,
        number,
    )
    .when(|cell| is_set(cell, "rows")),
    figure(
        "sender_copied_bytes_per_gib",
        "copied/GiB",
        |run| run.connection.io.as_ref()?.sender_copied_bytes_per_gib,
        size,
    )
    .when(|cell| is_set(cell, "rows")),
    figure(
        "sender_cpu_seconds_per_gib",
        "sender CPU s/GiB",
        |run| Some(run.connection.cpu.as_ref()?.sender_seconds_per_gib),
        number,
    )
    .when(cpu_counts),
    figure(
        "receiver_cpu_seconds_per_gib",
        "receiver CPU s/GiB",
        |run| Some(run.connection.cpu.as_ref()?.receiver_seconds_per_gib),
        number,
    )
    .when(cpu_counts),
];

fn commits(run: &RunResult) -> Option<&SynchronousCommits> {
    run.cluster.as_ref()?.commits.as_ref()
}

fn most_lag_seen(run: &RunResult) -> Option<f64> {
    let of_standbys = run
        .cluster_standbys()
        .iter()
        .filter_map(|it| it.lag.as_ref());
    let most = of_standbys
        .chain(run.lag.as_deref())
        .map(|lag| lag.apply.max_bytes)
        .max();
    most.map(|bytes| bytes as f64)
}

/// The wire bytes that carried the measured WAL.
fn wire_rate(run: &RunResult) -> Option<f64> {
    Some(
        run.bytes_per_second? * run.received.as_ref()?.wire_bytes? as f64
            / Some(run.received.as_ref()?.bytes).filter(|&bytes| bytes > 0)? as f64,
    )
}

fn has_outage(cell: &Cell) -> bool {
    cell.good_runs().any(|run| !run.events.is_empty()) || cell.limit() == Some(Limit::Outage)
}

fn is_set(cell: &Cell, name: &str) -> bool {
    !cell.setup.is_implied(name)
}

/// Every measured run has a CPU cost, which would crowd a table where the link is what counts.
fn cpu_counts(cell: &Cell) -> bool {
    let is_notable = cell.setup.has_unlimited_bandwidth()
        || cell.limit() == Some(Limit::Cpu)
        || is_set(cell, "tls")
        || is_set(cell, "compression");
    is_notable && !is_set(cell, "connections")
}

/// Of throughput, whichever metric the advice was for.
fn advised_ratio(run: &RunResult) -> Option<f64> {
    let outcome = run.advice.as_ref()?.verified.as_ref()?;
    let deciding = run.cluster.as_ref().and_then(|cluster| {
        run.standbys
            .iter()
            .find(|it| it.name == cluster.deciding_standby)
    });
    Some(
        outcome.bytes_per_second
            / deciding.map_or(run.bytes_per_second, |it| it.bytes_per_second)?,
    )
}

fn advice_is_for_throughput(cell: &Cell) -> bool {
    let mut outcomes = cell
        .good_runs()
        .filter_map(|run| run.advice.as_ref()?.verified.as_ref());
    outcomes.any(|outcome| outcome.metric == Metric::Throughput && outcome.verdict.is_none())
}

impl OptionalFigure {
    const fn when(self, matters: fn(&Cell) -> bool) -> Self {
        Self { matters, ..self }
    }

    const fn asked_for(self) -> Self {
        Self {
            is_asked_for: true,
            ..self
        }
    }

    /// Those that some run has.
    pub fn present_in(study: &Study) -> Vec<&'static Self> {
        FIGURES
            .iter()
            .filter(|figure| study.runs.iter().any(|run| (figure.of_run)(run).is_some()))
            .collect()
    }

    /// The mean over the runs that have it.
    pub fn of(&self, cell: &Cell) -> Option<f64> {
        Sample::of(&cell.good_runs().filter_map(self.of_run).collect::<Vec<_>>())
            .map(|sample| sample.mean)
    }

    pub fn worth_showing(study: &Study) -> impl Iterator<Item = &'static Self> {
        Self::present_in(study)
            .into_iter()
            .filter(|figure| study.cells.iter().any(figure.matters))
    }
}
