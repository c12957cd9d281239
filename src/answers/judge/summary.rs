//! The answer as an operator needs it: with what is behind, and how much WAL to keep.

use std::time::Duration;

use super::evidence::Evidence;
use super::findings::Findings;
use super::load::LoadBalance;
use crate::results::{Answer, Limit, LoadVerdict, StandbyOutlook};
use crate::values::units::{Rate, Size};
use crate::values::words;

const EXAMPLE_OUTAGE: Duration = Duration::from_secs(60);

pub fn outlook(
    evidence: &Evidence,
    load: &LoadBalance,
    findings: &Findings,
    answer: &Answer,
    limit: Limit,
) -> StandbyOutlook {
    let (following, longest) = (evidence.main.following(), evidence.longest());
    let misses_commits = findings
        .commit_rate
        .as_ref()
        .is_some_and(|finding| finding.verdict == LoadVerdict::No);
    let keeps_up = match findings.keeps_up.verdict {
        LoadVerdict::Yes => !misses_commits,
        LoadVerdict::Marginal => !misses_commits && !longest.fell_behind(),
        LoadVerdict::No => false,
    };
    let seen = following.map_or(Size::ZERO, |following| Size(following.lag.flush.max_bytes));
    let retained = seen.max(Size(
        answer
            .peak_lag_bytes
            .filter(|_| !evidence.main.saw_everything() || longest.is_lossy())
            .unwrap_or(0),
    ));
    let catch_up = following.and_then(|following| following.catch_up);
    let behind = (!keeps_up).then(|| stage(limit));
    let more = match behind {
        Some(stage) if findings.keeps_up.verdict == LoadVerdict::No => {
            format!(" The {stage} is behind.")
        }
        // The WAL to keep during a base backup is far more than this.
        _ if evidence.main.spec.base_backup().is_some() => String::new(),
        _ if answer.verdict == LoadVerdict::Yes => {
            format!(
                " The primary has to keep up to {retained} of WAL for it.{}",
                after_an_outage(evidence, load, catch_up)
            )
        }
        _ => String::new(),
    };
    let capacity = load.capacity().map(|rate| rate.bytes_per_second());
    StandbyOutlook {
        keeps_up,
        flush_lag_grew: following.is_some_and(|following| following.flush_lag_grew),
        behind: behind.map(str::to_owned),
        wal_bytes_per_second: load.demand.bytes_per_second(),
        capacity_bytes_per_second: capacity,
        headroom: capacity
            .map(|capacity| capacity / load.demand.bytes_per_second())
            .filter(|it| it.is_finite()),
        retained_wal_bytes: retained.bytes(),
        catch_up_seconds: catch_up.map(|time| time.as_secs_f64()),
        computed_catch_up_seconds: computed_catch_up(evidence, load)
            .filter(|_| catch_up.is_none())
            .map(|time| time.as_secs_f64()),
        summary: format!("{}{more}", answer.reason),
    }
}

fn stage(limit: Limit) -> &'static str {
    match limit {
        Limit::Apply => "replay",
        Limit::Decoding => "decoding",
        Limit::ReceiverFlush | Limit::SenderRead | Limit::PrimaryFlush => "disk",
        Limit::Cpu | Limit::Emulator | Limit::WalSupply => "cpu",
        Limit::Bandwidth
        | Limit::SendBuffer
        | Limit::ReceiveWindow
        | Limit::Loss
        | Limit::RoundTrip
        | Limit::RowLocks
        | Limit::Unknown => "network",
    }
}

/// How long the standby takes over a `backlog` while the load goes on.
fn time_to_catch_up(load: &LoadBalance, backlog: Size) -> Option<Duration> {
    let spare = load.capacity()?.bytes_per_second() - load.demand.bytes_per_second();
    (spare > 0.0 && load.has_background())
        .then(|| Rate::from_bytes_per_second(spare).time_for(backlog))
}

/// For a run that ended before the standby had caught up after its outage.
fn computed_catch_up(evidence: &Evidence, load: &LoadBalance) -> Option<Duration> {
    let peak = load.peak.filter(|_| evidence.main.has_outage())?;
    time_to_catch_up(load, peak.likely.size)
}

fn after_an_outage(evidence: &Evidence, load: &LoadBalance, catch_up: Option<Duration>) -> String {
    if let Some(time) = catch_up {
        return format!(" It caught up {} after the outage.", words::time(time));
    }
    if let Some(time) = computed_catch_up(evidence, load) {
        return format!(
            " Catching up after the outage should take about {}.",
            words::time(time)
        );
    }
    let backlog = load.demand.size_in(EXAMPLE_OUTAGE);
    time_to_catch_up(load, backlog).map_or_else(String::new, |time| {
        format!(
            " An outage of one minute would need {backlog} more, and about {} to catch up.",
            words::time(time)
        )
    })
}
