//! Where a result holds each metric, and which metric suits a workload.

use crate::results::setup::Setup;
use crate::results::{RunResult, StandbyResult};
use crate::spec::{ServerSettings, Setting, StoredSettings};
use crate::values::metric::Metric;

pub const METRICS: [Metric; 8] = [
    Metric::Throughput,
    Metric::Commits,
    Metric::CommitP50,
    Metric::CommitP99,
    Metric::Lag,
    Metric::Replay,
    Metric::Cpu,
    Metric::SenderCpu,
];

/// In bytes a second, commits a second, milliseconds or seconds a GiB. None if the run failed, or has no such figure.
/// In a cluster it is that of the standby which is worst off.
pub fn figure_of(run: &RunResult, metric: Metric) -> Option<f64> {
    let of_standbys = |figure: fn(&StandbyResult) -> Option<f64>| {
        run.cluster_standbys().iter().filter_map(figure)
    };
    // A run that moved nothing has 0 here, which would pass for the best of all.
    let cpu = run
        .connection
        .cpu
        .as_ref()
        .filter(|cpu| cpu.sender_seconds_per_gib > 0.0);
    let figure = match metric {
        Metric::Throughput => of_standbys(|it| it.bytes_per_second)
            .chain(run.bytes_per_second)
            .reduce(f64::min),
        Metric::Commits => run.commits_per_second(),
        Metric::CommitP50 => Some(run.commit_latency()?.p50),
        Metric::CommitP99 => Some(run.commit_latency()?.p99),
        Metric::Lag => (run.standbys.iter().filter_map(flush_lag_ms))
            .reduce(f64::max)
            .or_else(|| run.lag.as_ref()?.flush.mean_ms),
        Metric::Replay => of_standbys(|it| it.applied_bytes_per_second)
            .chain(run.applied_bytes_per_second)
            .reduce(f64::min),
        Metric::Cpu => cpu.map(|cpu| cpu.sender_seconds_per_gib + cpu.receiver_seconds_per_gib),
        Metric::SenderCpu => cpu.map(|cpu| cpu.sender_seconds_per_gib),
    };
    figure.filter(|&figure| run.error.is_none() && figure >= 0.0)
}

/// Between bursts an idle standby goes on showing its last lag, which would weigh on a mean over time. So under a
/// load that varies this is the mean wait of a byte: by Little's law, the mean size of the lag over the rate.
pub(super) fn flush_lag_ms(standby: &StandbyResult) -> Option<f64> {
    let lag = &standby.lag.as_ref()?.flush;
    let rates = (standby.outlook.as_ref())
        .map(|it| (it.wal_bytes_per_second, it.peak_wal_bytes_per_second));
    match rates {
        Some((mean, peak)) if peak > mean && mean > 0.0 => Some(1e3 * lag.mean_bytes / mean),
        _ => lag.mean_ms,
    }
}

fn is_live(setup: &Setup) -> bool {
    setup.has(Setting::Clients) || setup.has(Setting::WalRate)
}

fn catches_up(setup: &Setup) -> bool {
    setup.has(Setting::Workload) && !setup.has(Setting::Clients)
}

/// The settings that may change how much WAL a transaction writes.
fn conf_for_the_wal(setup: &Setup) -> Option<ServerSettings> {
    setup.postgres_conf().map(|conf| conf.for_the_wal())
}

/// What a set-up lacks for its runs to have the metric.
pub fn needed_for(metric: Metric, setup: &Setup) -> Option<&'static str> {
    match metric {
        Metric::Commits | Metric::CommitP50 | Metric::CommitP99
            if !setup.has(Setting::Clients)
                && (metric != Metric::Commits || !catches_up(setup)) =>
        {
            Some("clients")
        }
        Metric::Lag if !is_live(setup) => Some("a wal_rate or clients"),
        Metric::Replay if !setup.streams_wal() => Some("a stream of WAL"),
        Metric::Cpu | Metric::SenderCpu if setup.is_modelled() => Some("a measured link"),
        _ => None,
    }
}

/// The metric that `auto` stands for. A rate that the load fixes is the same in every cell that keeps up, so
/// there it is the delay that tells cells apart.
pub fn metric_for(setups: &[&Setup]) -> Metric {
    let all = |test: &dyn Fn(&Setup) -> bool| setups.iter().all(|setup| test(setup));
    let varies = |setting| !all(&|setup| setup.values(setting).eq(setups[0].values(setting)));
    let commits_matter = !all(&|setup| {
        setup.has(Setting::WalRate)
            && !setup.has(Setting::SynchronousCommit)
            && !setup.has(Setting::PrimaryFsync)
    });
    if commits_matter && all(&|setup| setup.has(Setting::Clients)) {
        if all(&|setup| setup.has(Setting::CommitRate)) {
            Metric::CommitP99
        } else {
            Metric::Commits
        }
    } else if all(&catches_up) {
        // A megabyte of compressed WAL holds more transactions, and so takes longer to replay. A patch may
        // change the size of the WAL too.
        let has_one_wal = all(&|setup| conf_for_the_wal(setup) == conf_for_the_wal(setups[0]));
        if has_one_wal && !varies(Setting::Replication) && !varies(Setting::Postgres) {
            Metric::Replay
        } else {
            Metric::Commits
        }
    } else if varies(Setting::ApplyRate) {
        Metric::Replay
    } else if all(&is_live) {
        Metric::Lag
    } else {
        Metric::Throughput
    }
}
