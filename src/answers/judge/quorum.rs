//! Which standby a cluster's commits wait for, and the rules that choose it.

use std::time::Duration;

use super::limits::outage::{NOTABLE_STALL, Stall};
use super::observed::Observed;
use super::waits;
use crate::answers::remedy::Remedy;
use crate::network::topology::NodeId;
use crate::replication::primary::SyncMethod;
use crate::results::{CommitPhase, SynchronousCommits, WaitedFor};
use crate::spec::{Setting, StandbyList, SynchronousStandbyNames};
use crate::values::units::Spelling;
use crate::values::words;

/// Only a standby that commits wait for this much of the time is sure to be the one behind their median.
const MOST_OF_THE_TIME: f64 = 0.9;

fn named(run: &Observed, waited_for: &WaitedFor) -> Option<NodeId> {
    let mut standbys = run.spec.topology.standbys();
    standbys.find(|&standby| run.spec.name(standby) == waited_for.standby)
}

/// Those that commits waited for during an outage, the longest first.
pub fn awaited_in_the_outage(run: &Observed) -> impl Iterator<Item = NodeId> {
    let commits = run.measurement.synchronous_commits.iter();
    let phases = commits.flat_map(|commits| &commits.during_outage);
    (phases.flat_map(|phase| &phase.waited_for)).filter_map(|it| named(run, it))
}

/// The standby whose answer covers the commits: the one that explains them best, or the first if they wait for none.
pub fn awaited_standby(run: &Observed) -> NodeId {
    let Some(commits) = &run.measurement.synchronous_commits else {
        return NodeId::FIRST_STANDBY;
    };
    let link = |standby: &NodeId| run.spec.topology.link_to(*standby);
    let overall = || commits.waited_for.iter().filter_map(|it| named(run, it));
    let target = run
        .spec
        .wal()
        .and_then(|wal| wal.targets.max_commit_latency);
    let missed = run
        .p99()
        .filter(|&p99| target.is_some_and(|most| p99 > most));
    // The slowest commits may have waited for another standby than most did.
    let of_the_slowest = missed.filter(|&p99| p99 < NOTABLE_STALL).and_then(|_| {
        let mut during = awaited_in_the_outage(run);
        let stand_in = during.find(|standby| link(standby).outage.iter().next().is_none());
        stand_in.or_else(|| overall().find(|standby| link(standby).loss.fraction() > 0.0))
    });
    let listed = run
        .spec
        .wal()
        .and_then(|wal| wal.synchronous.priorities.keys().next().copied());
    of_the_slowest
        .or(Stall::of(run).map(|stall| stall.standby))
        .or_else(|| {
            awaited_in_the_outage(run).find(|&it| slow_stand_in(&run.seen_from(it)).is_some())
        })
        .or(overall().next())
        .or(listed)
        .unwrap_or(NodeId::FIRST_STANDBY)
}

/// Whether no commit returns without this standby, as long as all are connected.
pub fn is_required(run: &Observed) -> bool {
    let Some(rule) = run.spec.wal().map(|wal| &wal.synchronous) else {
        return false;
    };
    let rivals = |own: &usize| {
        let priorities = rule.priorities.values();
        priorities
            .filter(|&other| rule.method == SyncMethod::Any || other <= own)
            .count()
    };
    rule.priorities
        .get(&run.node)
        .is_some_and(|own| rivals(own) <= rule.count)
}

/// The median commit during an outage in which this standby stood in for a nearer one. None unless the `mean` of
/// the whole run is below its round trip, and so cannot be explained by it.
pub fn commit_time_as_stand_in(run: &Observed, mean: Option<Duration>) -> Option<Duration> {
    let commits = run.measurement.synchronous_commits.as_ref()?;
    let during = commits.during_outage.as_ref()?;
    let stood_in = named(run, during.waited_for.first()?) == Some(run.node);
    // With a commit rate, the latency also counts the wait for a free client.
    let has_rate = run.spec.live_load()?.commits.per_second.is_some();
    (stood_in && !has_rate && mean? < run.link().rtt && Stall::of(run).is_none())
        .then(|| Duration::from_secs_f64(during.latency_ms.p50 / 1e3))
}

/// The time of a commit during an outage in which this standby stood in for a nearer one, if the clients were then
/// too few for the commit rate. Commits queue for a free client, and the mean of the whole run hides it.
pub fn slow_stand_in(run: &Observed) -> Option<Duration> {
    let phases = run.measurement.synchronous_commits.as_ref()?;
    let (during, commits) = (
        phases.during_outage.as_ref()?,
        run.spec.live_load()?.commits,
    );
    let each = waits::least_commit_time(run);
    let clients_busy = f64::from(commits.per_second?) * each.as_secs_f64();
    (named(run, during.waited_for.first()?) == Some(run.node)
        && run.link().outage.iter().next().is_none()
        && clients_busy > f64::from(commits.clients)
        && during.latency_ms.p50 / 1e3 > (each * 2).as_secs_f64())
    .then_some(each)
}

/// The same number of confirmations, from any of `members`. `gain` says what that is good for.
pub fn of_any(run: &Observed, members: &[NodeId], gain: &str) -> Remedy {
    let quorum = SynchronousStandbyNames::List(StandbyList {
        method: SyncMethod::Any,
        count: run.spec.wal().map_or(1, |wal| wal.synchronous.count as u32),
        names: members.iter().map(|&it| run.spec.name(it)).collect(),
    });
    Remedy::say(format!(
        "Let commits wait for a quorum, {gain}. A failover must then promote the standby that is \
         furthest on."
    ))
    .line(format!("synchronous_standby_names = '{}'", quorum.spell()))
    .set(Setting::SynchronousStandbyNames, &quorum)
}

/// An outage changed how long commits wait, or for whom.
fn is_felt(commits: &SynchronousCommits) -> bool {
    const SAME: std::ops::Range<f64> = 0.9..1.1;
    let awaited = |phase: &CommitPhase| phase.waited_for.first().map(|it| it.standby.clone());
    let is_like = |usual: &CommitPhase, phase: &CommitPhase| {
        awaited(usual) == awaited(phase)
            && SAME.contains(&(phase.latency_ms.p50 / usual.latency_ms.p50))
    };
    let mut later = commits.during_outage.iter().chain(&commits.after_outage);
    commits.during_outage.is_some()
        && (commits.before_outage.as_ref()).is_none_or(|usual| later.any(|it| !is_like(usual, it)))
}

/// Whom commits wait for. With an outage that they felt, that and their median latency before, during and after it.
pub fn describe(commits: &SynchronousCommits) -> Option<String> {
    if !is_felt(commits) {
        return names(&commits.waited_for).map(|names| format!("Commits wait for {names}."));
    }
    let phases = [
        ("before", &commits.before_outage),
        ("during", &commits.during_outage),
        ("after", &commits.after_outage),
    ];
    let part = |(when, phase): (&str, &Option<CommitPhase>)| {
        let phase = phase.as_ref()?;
        let median = words::time(Duration::from_secs_f64(phase.latency_ms.p50 / 1e3));
        let mostly = phase
            .waited_for
            .first()
            .filter(|it| it.share >= MOST_OF_THE_TIME);
        let awaited = mostly.map(|it| format!(" (for {})", it.standby));
        Some(format!("{median} {when}{}", awaited.unwrap_or_default()))
    };
    let parts: Vec<_> = phases.into_iter().filter_map(part).collect();
    Some(format!(
        "Around the outage, the median commit waits {}.",
        words::list(&parts)
    ))
}

fn names(shares: &[WaitedFor]) -> Option<String> {
    let notable: Vec<_> = shares.iter().filter(|it| it.is_notable()).collect();
    let with_share =
        |it: &&WaitedFor| format!("{} ({} of the time)", it.standby, words::percent(it.share));
    match notable.as_slice() {
        [] => None,
        [only] => Some(only.standby.clone()),
        several => Some(words::list(
            &several.iter().map(with_share).collect::<Vec<_>>(),
        )),
    }
}
