//! The report on one run: the answer, what puts it in doubt, a few figures, and what to do.

mod details;
mod timeline;

pub use timeline::timeline;

use super::advice::add_advice;
use super::cluster::ClusterSection;
use super::document::{Column, Document, Field, Shown, Table, Tone};
use super::metrics::tone_of_answer;
use super::text::{MIB, capitalised, seconds, sentence, significant, size, time_within};
use super::{failover, provenance, servers, warnings};
use crate::answers::analysis::{Cell, Study};
use crate::replication::primary::WalRate;
use crate::results::{Answer, LoadVerdict, Percentiles, RunResult, TargetOutcome};
use crate::spec::Setting;
use crate::values::metric::Metric;
use crate::values::units::Spelling;
use crate::values::words::percent;

/// A shorter pause in the commits is only their latency.
const NOTABLE_STALL_SECONDS: f64 = 1.0;
/// Two figures that are nearer than this factor are told as one.
const NOTABLY_MORE: f64 = 1.05;

/// `study` has only this run, in `cell`.
pub fn document(run: &RunResult, cell: &Cell, study: &Study) -> Document {
    let mut document = Document::new(match run.answer {
        Some(_) => "Does the standby keep up?",
        None => "How fast does it go?",
    });
    provenance::add_heading(&mut document, study);
    match (&run.error, &run.answer) {
        (Some(failure), _) => document.answer(Tone::Bad, format!("The run failed: {failure}")),
        (None, Some(answer)) => document.answer(tone_of_answer(answer.verdict), verdict(answer)),
        (None, None) => document.answer(Tone::Plain, rate(run, cell).unwrap_or_default()),
    };
    let more_warnings = warnings::add_first(&mut document, study);
    let margins = run
        .answer
        .as_ref()
        .and_then(|it| it.margins.as_ref()?.sentence());
    document.note(margins.unwrap_or_default());

    let title = format!("The whole run: {}", provenance::origin(study));
    document.chart(timeline(&title, run));
    document.part(Shown::HandedOn, |part| {
        part.table(targets(run));
    });
    let cluster = ClusterSection::of_cell(cell);
    if let Some(cluster) = &cluster {
        document.part(Shown::InBrief, |part| cluster.add_worst_standbys(part));
        document.part(Shown::HandedOn, |part| {
            cluster.add_topology(part);
            cluster.add_standbys(part);
        });
    }
    let figures = [
        ("Seeding", run.seeding.as_ref().map(|it| it.summary.clone())),
        ("Replay", servers::replay(run)),
        ("Decoded", servers::decoded(run)),
        ("First copy", servers::initial_copy(run)),
        (
            "Lag",
            lag(run).filter(|_| cluster.is_none() && run.seeding.is_none()),
        ),
        ("Commits", commits(run, cell)),
        ("Limit", limit(run).filter(|_| !cell.is_unhindered())),
    ];
    for (label, text) in figures {
        document.fact(label, text.unwrap_or_default());
    }
    failover::add(&mut document, run);
    add_advice(&mut document, run.advice.as_ref());
    provenance::add(&mut document, study);

    warnings::add_others(&mut document, more_warnings);
    if let Some(cluster) = &cluster {
        document.details("Commits around the outage", |part| {
            cluster.add_commits(part)
        });
        document.details("The other standbys", |part| cluster.add_other_limits(part));
    }
    details::add(&mut document, run);
    provenance::add_every_setting(&mut document, study);
    document
}

/// As in `No. The standby does not keep up.`
pub fn verdict(answer: &Answer) -> String {
    let word = capitalised(&answer.verdict.to_string());
    format!("{word}. {}", answer.reason).trim_end().to_owned()
}

/// The answer where there is no live load.
fn rate(run: &RunResult, cell: &Cell) -> Option<String> {
    if let Some(trips) = &run.round_trips {
        return Some(format!(
            "There are {} round trips a second, with a mean latency of {} and a p99 of {}.",
            significant(trips.rate.per_second, None),
            time_within(trips.rate.mean_ms?, None),
            time_within(trips.latency_ms.p99, None)
        ));
    }
    if let Some(backlog) = servers::catch_up(run) {
        return Some(format!("Catching up takes {backlog}."));
    }
    let estimate = cell.estimate(Metric::Throughput);
    let Some(rate) = estimate.mean() else {
        return Some("The run gave no figure.".to_owned());
    };
    let subject = match (cell.setup.streams_wal(), &run.cluster) {
        (false, _) => "The client takes",
        (true, Some(_)) => "The slowest standby takes",
        (true, None) if run.standbys.len() > 1 => "Each standby takes",
        (true, None) => "The standby takes",
    };
    let outcomes = run.model.as_ref().and_then(|model| model.outcomes);
    let error = estimate.margin();
    let mib = |rate: f64| significant(rate / MIB, error);
    let replayed = cell.estimate(Metric::Replay).mean();
    if let Some(replayed) = replayed.filter(|it| it * NOTABLY_MORE < rate) {
        let replayed = significant(replayed / MIB, None);
        return Some(format!(
            "{subject} {} MiB/s, but replays only {replayed} MiB/s.",
            mib(rate)
        ));
    }
    if let Some(outcomes) = outcomes.filter(|it| it.differ()) {
        let (low, high) = (
            outcomes.low_bytes_per_second,
            outcomes.high_bytes_per_second,
        );
        return Some(format!(
            "{subject} between {} and {} MiB/s, as chance decides.",
            mib(low),
            mib(high)
        ));
    }
    Some(format!(
        "{subject} {} MiB/s ({} Mbit/s){}.",
        mib(rate),
        significant(rate * 8.0 / 1e6, error),
        error
            .map(|it| format!(", give or take {}", percent(it)))
            .unwrap_or_default()
    ))
}

fn targets(run: &RunResult) -> Table {
    let row = |target: &TargetOutcome| {
        let result = match target.verdict {
            LoadVerdict::Yes => "pass",
            LoadVerdict::Marginal => "too near to tell",
            LoadVerdict::No => "fail",
        };
        let value = run.typed.get(&target.setting).unwrap_or(&target.value);
        let result = Field::toned(tone_of_answer(target.verdict), result);
        [
            (&target.setting).into(),
            value.into(),
            (&target.seen).into(),
            result,
        ]
    };
    let columns = [
        Column::key("target"),
        Column::number("set"),
        Column::number("seen"),
        Column::text("result"),
    ];
    let targets = run.answer.iter().flat_map(|answer| &answer.targets);
    Table::new(columns).with_rows(targets.map(row))
}

fn lag(run: &RunResult) -> Option<String> {
    let (lag, answer) = (&run.lag.as_ref()?.apply, run.answer.as_ref()?);
    let both = |bytes: f64, ms: Option<f64>| {
        size(bytes)
            + &ms
                .map(|ms| format!(" ({})", seconds(ms / 1e3)))
                .unwrap_or_default()
    };
    let Some(peak) = answer.peak_lag_bytes else {
        let most = both(lag.max_bytes as f64, lag.max_ms);
        return Some(format!("It reached {most} in this run."));
    };
    // An idle standby goes on showing the time of its last lag, so a mean of it holds only under a steady load.
    let wal_rate = run.settings.get(Setting::WalRate.name());
    let wal_rate = wal_rate.and_then(|it| WalRate::parse(it).ok());
    let varies = wal_rate.is_some_and(|it| it.varies_over().is_some());
    let mean = both(lag.mean_bytes, lag.mean_ms.filter(|_| !varies));
    let is_in_the_answer =
        |it: &TargetOutcome| it.setting == Setting::MaxLag.name() && it.verdict == answer.verdict;
    if answer.targets.iter().any(is_in_the_answer) {
        return Some(format!("{mean} on average."));
    }
    Some(format!(
        "{mean} on average, and {} at the peak.",
        both(peak as f64, answer.peak_lag_ms)
    ))
}

fn commits(run: &RunResult, cell: &Cell) -> Option<String> {
    // Those of a backlog are told with its replay.
    let is_told = run.servers.catch_up.is_some() && run.servers.logical.is_none();
    let commits = run.commits.as_ref().filter(|_| !is_told)?;
    let time = |ms, metric| time_within(ms, cell.estimate(metric).margin());
    let latency = |it: &Percentiles| {
        format!(
            "p50 {}, p99 {}",
            time(it.p50, Metric::CommitP50),
            time(it.p99, Metric::CommitP99)
        )
    };
    // The answer gives the rate, unless it is taken up with another standby or with worse news.
    let is_in_the_answer = run.answer.as_ref().is_some_and(|answer| {
        let is_short = |it: &TargetOutcome| {
            it.setting == Setting::CommitRate.name() && it.verdict != LoadVerdict::Yes
        };
        run.cluster.is_none()
            && (answer.verdict == LoadVerdict::Yes || answer.targets.iter().any(is_short))
    });
    let rate = format!("{} a second", significant(commits.commits_per_second, None));
    let mut parts = Vec::from_iter((!is_in_the_answer).then_some(rate));
    parts.extend(commits.commit_latency_ms.as_ref().map(latency));
    let usual = commits.commit_latency_ms.as_ref().map_or(0.0, |it| it.p99);
    let worst = commits.worst_commits.as_ref();
    parts.extend(
        worst
            .filter(|it| it.latency_ms.p99 > NOTABLY_MORE * usual)
            .map(|worst| {
                format!(
                    "in the worst {}, {}",
                    seconds(worst.seconds),
                    latency(&worst.latency_ms)
                )
            }),
    );
    let stall = commits
        .longest_commit_stall
        .filter(|it| it.seconds >= NOTABLE_STALL_SECONDS);
    parts.extend(stall.map(|it| {
        format!(
            "none returned for {}, from {} on",
            seconds(it.seconds),
            seconds(it.at_seconds)
        )
    }));
    (!parts.is_empty()).then(|| sentence(&parts.join("; ")))
}

fn limit(run: &RunResult) -> Option<String> {
    let evidence = (!run.evidence.is_empty()).then(|| sentence(&run.evidence));
    run.error
        .is_none()
        .then(|| format!("{}. {}", run.limit, evidence.unwrap_or_default()))
}
