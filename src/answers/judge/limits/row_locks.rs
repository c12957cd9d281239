//! Commits that wait for each other's rows, and what relieves them.
//!
//! A transaction keeps its rows until its commit returns. So a row takes one commit in that time, however many
//! clients want it. Only more rows help, or a shorter commit.

use std::time::Duration;

use super::Rule;
use super::round_trip::nearer_standby;
use crate::answers::judge::figure::Figure;
use crate::answers::judge::load::LoadBalance;
use crate::answers::judge::observed::Observed;
use crate::answers::judge::waits;
use crate::answers::remedy::Remedy;
use crate::replication::primary::{MOST_FOR_NEW_PAGES, Outline, Script, SynchronousCommit};
use crate::results::Limit;
use crate::spec::Setting;
use crate::values::glossary::Entry;

pub(super) const RULE: Rule = Rule {
    limit: Limit::RowLocks,
    entry: Entry::new(
        "row-locks",
        "A transaction keeps its row locks until its commit returns, which with a synchronous \
         standby takes a round trip, and others wait for those rows. Spread the updates over more \
         rows, or use a nearer standby. More clients would only wait longer.",
    ),
    remedies: |case, _| {
        Vec::from_iter(case.load.map(|it| remedy(case.main, it, case.short, false)))
    },
};

/// Rows that are locked more than this share of the time make a queue that lengthens a commit by a third.
const BUSY_ROWS: f64 = 0.4;
/// A client that waits for rows less than this share of its time is not held back by them.
const LITTLE_WAITING: f64 = 0.05;

/// How long a commit waits for rows, on average. By Little's law, that is the waiters over the commit rate.
pub fn mean_wait(run: &Observed) -> Option<Duration> {
    let measurement = &run.measurement;
    let seconds = measurement.clients_waiting_for_rows? / measurement.commits_per_second?;
    Duration::try_from_secs_f64(seconds).ok()
}

/// How many commits would be under way at once, at the rate that was asked for or with twice the clients.
fn wanted_at_once(run: &Observed, load: &LoadBalance) -> f64 {
    let commits = load.load.commits;
    match commits.per_second {
        Some(rate) => f64::from(rate) * waits::least_commit_time(run).as_secs_f64(),
        None => f64::from(commits.clients * 2),
    }
}

/// Further clients would mostly wait for the rows of the others.
pub fn more_clients_would_wait(run: &Observed, load: &LoadBalance) -> bool {
    let Some(outline) = Outline::of(&load.load.script) else {
        let waiting = run.measurement.clients_waiting_for_rows.unwrap_or(0.0);
        return waiting > LITTLE_WAITING * f64::from(load.load.commits.clients);
    };
    let usable = load.load.commits.per_second.map_or(1.0, |_| BUSY_ROWS);
    wanted_at_once(run, load) > usable * outline.fewest_rows(load.load.scale) as f64
}

/// With `needs_clients`, the clients are too few as well as the rows.
pub fn remedy(run: &Observed, load: &LoadBalance, short: Figure, needs_clients: bool) -> Remedy {
    const WHY: &str = "A row stays locked until its commit returns, so more clients alone would \
                       only wait longer.";
    let commits = load.load.commits;
    let at_once = wanted_at_once(run, load);
    let (scale, clients) = match commits.per_second {
        // Commits come at random, so twice the mean number must find a free client.
        Some(_) => (at_once / BUSY_ROWS, (at_once * 2.0).ceil() as u32),
        None if needs_clients => (at_once * 2.0, commits.clients * 2),
        None => (f64::from(commits.clients), commits.clients),
    };
    let factor = if short == Figure::CommitP99 { 4 } else { 2 };
    let scale = (scale.ceil() as u32).max(load.load.scale * factor);
    if load.load.script == Script::TpcbLike && has_room_for_page_images(run, load) {
        let text = format!("{WHY} Spread the updates over more rows, as scale {scale} does");
        return if clients > commits.clients {
            Remedy::say(format!("{text}, and commit from {clients} clients."))
                .set(Setting::Scale, &scale)
                .set(Setting::Clients, &clients)
        } else {
            Remedy::say(format!("{text}.")).set(Setting::Scale, &scale)
        };
    }
    let is_far = commits.level != SynchronousCommit::Local
        && run.link().rtt * 2 > waits::least_commit_time(run);
    Remedy::say(format!(
        "{WHY} Spreading the updates over more rows may help, but this run cannot show by how \
         much. A shorter commit frees the rows sooner."
    ))
    .and(is_far.then(|| nearer_standby(run.link())))
}

/// A larger scale has more pages, so nearly every commit writes page images, which a thin link cannot carry.
fn has_room_for_page_images(run: &Observed, load: &LoadBalance) -> bool {
    let made = run.measurement.commits_per_second.unwrap_or(0.0);
    let wanted = load.commits_per_second.max(made * 2.0);
    let background = load.load.wal_rate.mean().unwrap_or_default();
    let needed = background.bytes_per_second() + wanted * MOST_FOR_NEW_PAGES.bytes() as f64;
    let disk = run.standby().and_then(|standby| standby.disk_rate.rate());
    let limits = [
        load.capacity(),
        load.replay_rate,
        run.spec.best_rate(run.node),
        disk,
    ];
    (limits.into_iter().flatten()).all(|rate| rate.bytes_per_second() >= needed)
}
