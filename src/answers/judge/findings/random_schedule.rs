//! Whether a commit rate is reached where transactions are due at random, as with `pgbench --rate`.
//!
//! Chance alone moves a count of 300 by 6%, so a short run cannot tell by counting. But latency runs from when a
//! transaction was due, so it grows without end if the rate is missed.

use crate::answers::judge::observed::Observed;
use crate::answers::judge::waits;
use crate::replication::primary::Script;

/// A rate that is missed by 1% makes commits late by 1% of the run.
const LATE_SHARE_OF_THE_RUN: f64 = 0.01;
/// A commit that takes this many times the least has only met a few others at its rows.
const SHORT_QUEUE: u32 = 5;

pub struct RandomSchedule {
    /// The share by which chance may move the count of commits: three standard deviations.
    pub spread: f64,
    /// Hardly any commit was late.
    pub was_kept: bool,
}

impl RandomSchedule {
    /// None without a commit rate, and for messages, which are evenly spaced.
    pub fn of(run: &Observed) -> Option<Self> {
        let load = run.spec.live_load()?;
        let asked = load
            .commits
            .per_second
            .filter(|_| load.script != Script::Messages)?;
        let on_time = (waits::least_commit_time(run) * SHORT_QUEUE)
            .max(run.length().mul_f64(LATE_SHARE_OF_THE_RUN));
        Some(Self {
            spread: 3.0 / (f64::from(asked) * run.length().as_secs_f64()).sqrt(),
            was_kept: run.p99().is_some_and(|p99| p99 <= on_time),
        })
    }
}
