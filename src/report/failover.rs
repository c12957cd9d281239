//! What a run's failover loses, and what its links cost.

use super::document::{Column, Document, Table};
use super::text::{count, seconds, size};
use crate::results::{FailoverOutcome, Limit, RunResult, StandbyResult};
use crate::spec::Setting;
use crate::values::words;

const GIB: f64 = 1024.0 * 1024.0 * 1024.0;

pub fn add(document: &mut Document, run: &RunResult) {
    if let Some(failover) = &run.failover {
        document.fact("Failover", describe(run, failover));
        if let Some(given) = &failover.at_given_time {
            document.fact("Failover", describe(run, given));
        }
        document.table(to_each_standby(run, failover));
        document.note(caveats(run));
    }
    document.fact("A month", traffic(run).unwrap_or_default());
}

fn caveats(run: &RunResult) -> String {
    let archive = run.settings.get(Setting::ArchiveRate.name());
    let standbys = run.cluster_standbys();
    let given = (run.failover.as_ref()).and_then(|it| it.at_given_time.as_deref());
    let is_early = |given: &&FailoverOutcome| {
        (run.events.first()).is_some_and(|it| it.at_seconds > given.at_seconds)
    };
    let early = given.filter(is_early).map(|it| when(run, it));
    let early = early.map(|time| format!("The one {time} comes before anything has gone wrong."));
    let sentences = [
        (early.is_some(), early.as_deref().unwrap_or_default()),
        (
            archive.is_some_and(|it| it != Setting::ArchiveRate.declaration().default),
            "The archive counts as lost with the primary.",
        ),
        (
            standbys.len() > 1 && standbys.iter().any(|it| it.limit == Limit::Uplink),
            "Chance decides each standby's share of a full uplink, so one may lose twice as much.",
        ),
    ];
    let told = sentences
        .into_iter()
        .filter_map(|(holds, text)| holds.then_some(text));
    Vec::from_iter(told).join(" ")
}

fn to_each_standby(run: &RunResult, chosen: &FailoverOutcome) -> Table {
    let headings = match chosen.is_worst {
        true => ["RPO", "of WAL", "commits", "RTO"],
        false => ["loses", "of WAL", "commits", "writable after"],
    };
    let given = chosen.at_given_time.as_deref();
    let given = format!("loses {}", when(run, given.unwrap_or(chosen)));
    let columns = [Column::key("failover to")]
        .into_iter()
        .chain(headings.map(Column::number));
    let row = |it: &FailoverOutcome| {
        let finite = |text: String| {
            if it.grows_without_end {
                String::new()
            } else {
                text
            }
        };
        [
            it.standby.clone(),
            if it.grows_without_end {
                "endless".to_owned()
            } else {
                seconds(it.lost_seconds)
            },
            finite(size(it.lost_bytes as f64)),
            finite(it.lost_commits.map(|it| it.to_string()).unwrap_or_default()),
            seconds(it.writable_after_seconds),
            (it.at_given_time.as_deref())
                .map(|it| lost(it).unwrap_or("nothing".to_owned()))
                .unwrap_or_default(),
        ]
    };
    let each = run.cluster_standbys().iter();
    let each = each.filter_map(|it| it.if_promoted.as_deref());
    Table::new(columns.chain([Column::text(&given)])).with_rows(each.map(row))
}

/// A time that was given by the clock is told by it.
fn when(run: &RunResult, failover: &FailoverOutcome) -> String {
    let given = run.settings.get(Setting::Failover.name());
    let clock = given.and_then(|it| it.split('/').find(|it| it.contains(':')));
    match clock.filter(|_| !failover.is_worst) {
        Some(clock) => format!("at {clock}"),
        None => format!("after {}", seconds(failover.at_seconds)),
    }
}

/// As in `4.0 s (32.0 MiB, 2000 commits)`. None if nothing is lost.
fn lost(failover: &FailoverOutcome) -> Option<String> {
    let commits = failover.lost_commits.map(|it| count(it as usize, "commit"));
    (failover.lost_bytes > 0 || failover.lost_commits > Some(0)).then(|| {
        format!(
            "{} ({}{})",
            seconds(failover.lost_seconds),
            size(failover.lost_bytes as f64),
            commits.map(|it| format!(", {it}")).unwrap_or_default()
        )
    })
}

fn describe(run: &RunResult, failover: &FailoverOutcome) -> String {
    let time = when(run, failover);
    let (name, up_to) = (
        &failover.standby,
        if failover.is_worst { "up to " } else { "" },
    );
    let lost = lost(failover).map_or("nothing that was committed".to_owned(), |lost| {
        format!("{up_to}the last {lost}")
    });
    let loss = match (failover.is_worst, failover.lost_bytes) {
        _ if failover.grows_without_end => format!("One to {name} loses ever more."),
        (true, 0) => format!("One at any time loses {lost}, so the RPO is 0."),
        (true, _) => format!("The worst is {time}, to {name}. It loses {lost}."),
        (false, _) => format!("One {time}, to {name}, loses {lost}."),
    };
    let owed = (failover.unreplayed_bytes > 0).then(|| {
        format!(
            ", with {} to replay",
            size(failover.unreplayed_bytes as f64)
        )
    });
    let writable = format!(
        "Its promotion takes {up_to}{}{}.",
        seconds(failover.writable_after_seconds),
        owed.unwrap_or_default()
    );
    // Who is ahead changes from moment to moment, so these are told only of a failover that has a time.
    let has_quorum = run.cluster.as_ref().is_some_and(|it| it.commits.is_some());
    let groups = [
        ("Safe to promote", &failover.safe_to_promote, has_quorum),
        ("Can follow it", &failover.following, true),
        (
            "Too far behind to follow it without the archive",
            &failover.too_far_behind,
            true,
        ),
        ("In need of pg_rewind", &failover.needing_rewind, true),
    ];
    let groups = groups
        .into_iter()
        .filter(|(_, names, is_told)| *is_told && !failover.is_worst && !names.is_empty())
        .map(|(label, names, _)| format!("{label}: {}.", words::list(names)));
    Vec::from_iter([loss, writable].into_iter().chain(groups)).join(" ")
}

/// None unless some link has a price.
fn traffic(run: &RunResult) -> Option<String> {
    let costs = run.standbys.iter().filter_map(|it| it.cost_per_month);
    let total = costs.reduce(|sum, cost| sum + cost)?;
    let volume = |it: &StandbyResult| {
        let gib = it.bytes_per_month? as f64 / GIB;
        Some(format!("{gib:.0} GiB to {}", it.name))
    };
    let volumes = Vec::from_iter(run.standbys.iter().filter_map(volume));
    Some(format!("{}, for {total:.2} in all.", words::list(&volumes)))
}
