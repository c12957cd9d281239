//! What a run's failover loses, and what its links cost.

use super::document::{Column, Document, Table};
use super::text::{count, seconds, size};
use crate::results::{FailoverOutcome, RunResult, StandbyResult};
use crate::spec::Setting;
use crate::values::words;

const GIB: f64 = 1024.0 * 1024.0 * 1024.0;

pub fn add(document: &mut Document, run: &RunResult) {
    if let Some(failover) = &run.failover {
        document.fact("Failover", describe(run, failover));
    }
    document.fact("A month", traffic(run).unwrap_or_default());
    let columns = ["loses", "of WAL", "commits", "writable after"].map(Column::number);
    let columns = [Column::key("failover to")].into_iter().chain(columns);
    let row = |it: &FailoverOutcome| {
        [
            it.standby.clone(),
            seconds(it.lost_seconds),
            size(it.lost_bytes as f64),
            it.lost_commits.map(|it| it.to_string()).unwrap_or_default(),
            seconds(it.writable_after_seconds),
        ]
    };
    let each = run.cluster_standbys().iter();
    let each = each.filter_map(|it| it.if_promoted.as_deref());
    document.table(Table::new(columns).with_rows(each.map(row)));
}

fn describe(run: &RunResult, failover: &FailoverOutcome) -> String {
    let typed = run.settings.get(Setting::Failover.name());
    let time = match typed.filter(|it| it.contains(':')) {
        Some(clock) => format!("at {clock}"),
        None => format!("after {}", seconds(failover.at_seconds)),
    };
    let (name, up_to) = (
        &failover.standby,
        if failover.is_worst { "up to " } else { "" },
    );
    let commits = failover.lost_commits.map(|it| count(it as usize, "commit"));
    let lost = match (failover.lost_bytes, failover.lost_commits) {
        (0, None | Some(0)) => "nothing that was committed".to_owned(),
        (bytes, _) => format!(
            "{up_to}the last {} ({}{})",
            seconds(failover.lost_seconds),
            size(bytes as f64),
            commits.map(|it| format!(", {it}")).unwrap_or_default()
        ),
    };
    let loss = match (failover.is_worst, failover.lost_bytes) {
        (true, 0) => format!("One at any time loses {lost}."),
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
