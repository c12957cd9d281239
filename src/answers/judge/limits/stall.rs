//! A standby's replay was paused, or its disk stood still.

use std::time::Duration;

use super::Rule;
use super::outage::NOTABLE_STALL;
use crate::answers::judge::cause::{Cause, Mechanism};
use crate::answers::judge::figure::Figure;
use crate::answers::judge::observed::Observed;
use crate::replication::primary::SynchronousCommit;
use crate::results::Limit;
use crate::spec::{PlannedEvent, Setting};
use crate::values::glossary::Entry;
use crate::values::words;

pub(super) const RULE: Rule = Rule {
    limit: Limit::Stall,
    entry: Entry::new(
        "stall",
        "A `replay_pause` or a `disk_stall` held the standby up. In a pause it still receives and \
         flushes WAL, so only commits with `remote_apply` wait. While its disk stands still it \
         receives nothing, and commits go on only under a quorum such as `ANY 1 (a, b)`.",
    ),
    remedies: |_, _| Vec::new(),
};

pub fn cause(run: &Observed, stall: &PlannedEvent) -> Cause {
    let name = run.seen_from(stall.holds_up.unwrap_or(run.node));
    let (name, length) = (name.receiving_host(), words::time(stall.span.length));
    let evidence = match stall.setting {
        Setting::ReplayPause => format!("Replay on {name} was paused for {length}."),
        _ => format!("The disk of {name} stood still for {length}."),
    };
    Cause::new(Limit::Stall, Mechanism::Outage, evidence)
}

/// The stall that accounts for at least half of a figure that is `short`.
pub fn explaining(short: Figure, run: &Observed) -> Option<Cause> {
    let stall = match short {
        Figure::Lag => behind_the_peak_lag(run),
        Figure::Stall => behind_the_commits(run),
        Figure::CommitP99 if run.p99()? >= NOTABLE_STALL => behind_the_commits(run),
        _ => None,
    };
    Some(cause(run, stall?))
}

fn behind_the_peak_lag(run: &Observed) -> Option<&PlannedEvent> {
    let (story, peak) = (&run.spec.story, run.peak_lag()?.time);
    let felt = story.events_behind(run.spec.topology.path(run.node));
    let end = story.primary_lost.unwrap_or(Duration::MAX);
    let length = |event: &PlannedEvent| event.span.overlap(Duration::ZERO, end);
    let longest = felt.max_by_key(|it| length(it))?;
    let is_stall = [Setting::ReplayPause, Setting::DiskStall].contains(&longest.setting);
    (is_stall && length(longest) * 2 >= peak).then_some(longest)
}

fn behind_the_commits(run: &Observed) -> Option<&PlannedEvent> {
    let (wal, stall) = (run.spec.wal()?, run.measurement.longest_stall?);
    let start = Duration::try_from_secs_f64(stall.at_seconds).ok()?;
    let length = Duration::try_from_secs_f64(stall.seconds).ok()?;
    let holds_commits = |it: &&PlannedEvent| {
        let is_listed = it.holds_up.is_some_and(|it| wal.synchronous.lists(it));
        let waits_for_replay = wal.load.commits.level == SynchronousCommit::RemoteApply;
        let stops_replies = it.setting == Setting::DiskStall
            || it.setting == Setting::ReplayPause && waits_for_replay;
        is_listed && stops_replies && run.spec.has_synchronous_commits()
    };
    let mut stalls = run.spec.story.events.iter().filter(holds_commits);
    stalls.find(|it| it.span.overlap(start, start + length) * 2 > length)
}
