//! Which retry is the first to get through after an outage.
//!
//! TCP doubles its wait after each retransmission and each SYN. If an outage ends close to one, a few milliseconds
//! decide whether the stream goes on at once or after as long again. So where a target is within reach, the story is
//! played again with outages that end a little later, or a little sooner if the target was missed.

use std::time::Duration;

use super::evidence::Evidence;
use super::observed::Observed;
use super::what_if::WhatIf;
use crate::network::shaper::{Outage, Outages};
use crate::spec::{RunSpec, Setting};
use crate::values::failure::Result;
use crate::values::units::Spelling;

/// The kernel's retries come within this share of an outage's length of the model's, and within a few seconds.
const DRIFT: f64 = 0.1;
const MOST_DRIFT: Duration = Duration::from_secs(5);
/// One more retry makes a figure at most this many times as long.
const REACH: u32 = 3;
/// No retry waits for more than two minutes, which is within the spread of a peak after a longer outage.
const LONGEST_OUTAGE: Duration = Duration::from_mins(20);

fn longest_outage(run: &Observed) -> Option<Duration> {
    run.spec.story.outages.iter().map(|it| it.length).max()
}

/// Each time that has a target for its longest, with that target.
fn times_and_targets(run: &Observed) -> impl Iterator<Item = (Duration, Duration)> {
    let targets = run.targets();
    let stall = run.longest_stall().zip(targets.max_commit_stall);
    stall
        .into_iter()
        .chain(run.p99().zip(targets.max_commit_latency))
}

pub fn may_turn_the_verdict(run: &Observed) -> bool {
    let is_near = |(seen, most)| seen * REACH > most && seen / REACH <= most;
    let lag = run.peak_lag().zip(run.targets().max_lag);
    let lag_is_near = lag.is_some_and(|(seen, most)| {
        seen.times(REACH.into()).exceeds(most) && !seen.times(1.0 / f64::from(REACH)).exceeds(most)
    });
    run.spec.is_modelled()
        && longest_outage(run).is_some_and(|it| it < LONGEST_OUTAGE)
        && (lag_is_near || times_and_targets(run).any(is_near))
}

pub fn with_other_timing(run: &Observed) -> Result<RunSpec> {
    let is_missed = run.misses_a_target() || times_and_targets(run).any(|(seen, most)| seen > most);
    let moved = |Outage { start, length }| {
        let drift = length.mul_f64(DRIFT).min(MOST_DRIFT);
        let length = match is_missed {
            true => length - drift,
            false => length + drift,
        };
        Outage { start, length }
    };
    let topology = &run.spec.topology;
    topology
        .standbys()
        .try_fold(RunSpec::clone(&run.spec), |spec, standby| {
            let outages = Outages::from_iter(topology.link_to(standby).outage.iter().map(moved));
            spec.with_for(standby, &[(Setting::Outage, outages.spell())])
        })
}

impl Evidence {
    /// A time that an outage causes, had the retries come at other moments of that same outage.
    pub(super) fn after_another_retry(
        &self,
        read: impl Fn(&Observed) -> Option<Duration>,
    ) -> Option<Duration> {
        let other = self.what_if(WhatIf::OtherRetry)?;
        Some((read(other)? + longest_outage(&self.main)?).saturating_sub(longest_outage(other)?))
    }
}
