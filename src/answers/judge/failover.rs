//! Why a failover loses as much as it does, and why a promotion takes as long.

use std::time::Duration;

use super::cause::{Cause, Mechanism};
use super::evidence::Evidence;
use super::figure::Figure;
use super::limits::stall;
use super::observed::{Behind, Observed};
use super::waits;
use crate::results::{FailoverOutcome, Limit};
use crate::spec::Setting;
use crate::values::units::{Rate, Size};
use crate::values::words;

/// The time between two samples, with some to spare.
const SAMPLING: Duration = Duration::from_millis(50);
/// About what one process replays at best. It stands in where the rate of replay was not given.
const FAST_REPLAY: Rate = Rate::mbit(4000);

impl Observed {
    /// A standby's own target is for a failover to it. One at the top is for whichever standby is promoted.
    pub(super) fn failover_for(&self, target: Setting) -> Option<&FailoverOutcome> {
        let failovers = self.measurement.failovers.as_ref()?;
        if self.spec.has_own(self.node, target) {
            return failovers.each.get(self.node.standby_index());
        }
        Some(&failovers.chosen).filter(|it| !self.spec.is_cluster() || it.standby == self.name())
    }

    pub(super) fn data_loss(&self) -> Option<Behind> {
        let failover = self.failover_for(Setting::MaxDataLoss)?;
        Some(Behind {
            time: Duration::try_from_secs_f64(failover.lost_seconds).ok()?,
            size: Size(failover.lost_bytes),
        })
    }

    pub(super) fn promotion_time(&self) -> Option<Duration> {
        let failover = self.failover_for(Setting::MaxFailoverTime)?;
        Duration::try_from_secs_f64(failover.writable_after_seconds).ok()
    }
}

/// What was `lost` had waited behind no other WAL.
pub fn was_on_its_way(run: &Observed, lost: Behind) -> bool {
    let path = run.spec.topology.path(run.node);
    let usual: Duration = path.map(|it| waits::least_lag(&run.seen_from(it))).sum();
    lost.time <= usual * 2 + SAMPLING
}

/// By how many times the loss may be greater in another run. TCP's shares of a full line wander for many minutes.
pub fn spread_of_the_loss(evidence: &Evidence) -> f64 {
    const ON_A_FULL_LINE: f64 = 2.0;
    let (run, topology) = (&evidence.main, &evidence.main.spec.topology);
    let competes = topology.standbys_on_primary_line().count() > 1
        && cause_of_loss(evidence).is_some_and(|it| it.limit == Limit::Uplink);
    run.spread_of_peaks()
        .max(if competes { ON_A_FULL_LINE } else { 1.0 })
}

pub fn cause_of_loss(evidence: &Evidence) -> Option<Cause> {
    let run = &evidence.main;
    let (failover, lost) = (run.failover_for(Setting::MaxDataLoss)?, run.data_loss()?);
    if was_on_its_way(run, lost) {
        let evidence =
            "A commit that does not wait for the standby returns before its WAL is there.";
        let cause = Cause::new(Limit::RoundTrip, Mechanism::Delay, evidence.to_owned());
        return Some(cause);
    }
    let end = Duration::try_from_secs_f64(failover.at_seconds).ok()?;
    let stops_the_stream = [Setting::Outage, Setting::DiskStall];
    let longest = run
        .spec
        .story
        .events_behind(run.spec.topology.path(run.node))
        .filter(|it| stops_the_stream.contains(&it.setting))
        .map(|it| (it.span.overlap(end.saturating_sub(lost.time), end), it))
        .max_by_key(|&(overlap, _)| overlap);
    // TCP's backoff may last as long again as an outage, and the standby then starts its segment again.
    Some(match longest.filter(|&(time, _)| time * 3 >= lost.time) {
        Some((time, event)) if event.setting == Setting::Outage => {
            let evidence = format!("The link had been down for {}.", words::time(time));
            Cause::new(Limit::Outage, Mechanism::Outage, evidence)
        }
        Some((_, event)) => stall::cause(run, event),
        None => evidence.stream_limit(),
    })
}

pub fn cause_of_slow_promotion(run: &Observed) -> Option<Cause> {
    let failover = run.failover_for(Setting::MaxFailoverTime)?;
    let owed = Size(failover.unreplayed_bytes);
    let rate = run.standby()?.apply_rate.rate().unwrap_or(FAST_REPLAY);
    if rate.time_for(owed).as_secs_f64() * 2.0 >= failover.writable_after_seconds {
        let evidence = format!("Before it takes writes, the standby must replay {owed}.");
        let slow_replay = Cause::new(Limit::Apply, Mechanism::Rate, evidence);
        return Some(stall::explaining(Figure::Lag, run).unwrap_or(slow_replay));
    }
    let stalls = run.spec.story.events.iter().filter(|it| {
        let lasts = failover.is_worst || it.span.end().as_secs_f64() > failover.at_seconds;
        it.setting == Setting::DiskStall && it.holds_up == Some(run.node) && lasts
    });
    if let Some(longest) = stalls.max_by_key(|it| it.span.length) {
        return Some(stall::cause(run, longest));
    }
    let evidence = "A promotion copies the last segment of WAL, and syncs it.";
    (run.spec.postgres_nodes().is_none())
        .then(|| Cause::new(Limit::ReceiverFlush, Mechanism::Delay, evidence.to_owned()))
}
