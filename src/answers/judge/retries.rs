//! Which retry is the first to get through after an outage.
//!
//! TCP doubles its wait after each retransmission and each SYN. If an outage ends close to one, a few milliseconds
//! decide whether the stream goes on at once or after as long again. So where a target is within reach, the story is
//! played again with outages that end a little later, or a little sooner if the target was missed.

use std::time::Duration;

use super::observed::{Behind, Observed};
use crate::network::shaper::{Outage, Outages};
use crate::spec::{RunSpec, Setting};
use crate::values::failure::Result;
use crate::values::units::Spelling;

/// The kernel's retries come within this share of an outage's length of the model's, and within a few seconds.
const DRIFT: f64 = 0.1;
const MOST_DRIFT: Duration = Duration::from_secs(5);
/// One more retry makes a figure at most this many times as long.
const REACH: f64 = 3.0;
/// No retry waits for more than two minutes, which is within the spread of a peak after a longer outage.
const LONGEST_OUTAGE: Duration = Duration::from_mins(20);

fn longest_outage(run: &Observed) -> Option<Duration> {
    run.spec.story.outages.iter().map(|it| it.length).max()
}

pub fn may_turn_the_verdict(run: &Observed) -> bool {
    let is_near = |(seen, most): (Behind, _)| {
        seen.times(REACH).exceeds(most) && !seen.times(1.0 / REACH).exceeds(most)
    };
    run.spec.is_modelled()
        && longest_outage(run).is_some_and(|it| it < LONGEST_OUTAGE)
        && run.all_bounded().any(is_near)
}

pub fn with_other_timing(run: &Observed) -> Result<RunSpec> {
    let is_missed = run.misses_a_target();
    let moved = |outage: Outage| {
        let drift = outage.length.mul_f64(DRIFT).min(MOST_DRIFT);
        let length = match run.spec.story.primary_lost {
            // No retry gets through before the failover.
            Some(lost) if lost <= outage.end() => outage.length,
            _ if is_missed => outage.length - drift,
            _ => outage.length + drift,
        };
        Outage { length, ..outage }
    };
    let topology = &run.spec.topology;
    topology
        .standbys()
        .try_fold(RunSpec::clone(&run.spec), |spec, standby| {
            let outages = Outages::from_iter(topology.link_to(standby).outage.iter().map(moved));
            spec.with_for(standby, &[(Setting::Outage, outages.spell())])
        })
}

/// A `time` that the `other` run's outage caused, had its retries come at those moments of the `main` run's outage.
pub fn in_the_same_outage(time: Duration, other: &Observed, main: &Observed) -> Duration {
    let length = |run| longest_outage(run).unwrap_or_default();
    (time + length(main)).saturating_sub(length(other))
}
