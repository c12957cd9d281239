//! What the runs of a cell say of each standby of a cluster.

use std::cmp::Reverse;

use serde::Serialize;

use super::Cell;
use super::metric::flush_lag_ms;
use crate::results::{Advice, Limit, LoadVerdict, RunResult, StandbyResult};
use crate::values::stats::Sample;

/// The rate and the flush lag are means over the runs. The other figures are the most of any run.
#[derive(Serialize)]
pub struct StandbySummary<'a> {
    pub name: &'a str,
    pub upstream: &'a str,
    pub rtt_ms: f64,
    /// The words are those of the run with its worst verdict.
    pub verdict: Option<LoadVerdict>,
    pub reason: Option<&'a str>,
    pub limit: Limit,
    pub evidence: &'a str,
    pub advice: Option<&'a Advice>,
    pub bytes_per_second: Option<f64>,
    pub flush_lag_ms: Option<f64>,
    /// The apply lag at the worst moment that a run saw.
    pub most_lag_ms: Option<f64>,
    pub most_lag_bytes: Option<f64>,
    pub lacked_bytes: Option<f64>,
    pub lacked_seconds: Option<f64>,
    pub catch_up_seconds: Option<f64>,
}

impl<'a> StandbySummary<'a> {
    /// `typical` speaks for the runs where they agree. Empty unless it is of a cluster.
    pub fn all(typical: &'a RunResult, runs: &[&'a RunResult]) -> Vec<Self> {
        let summary = |(index, standby)| {
            let repeats = runs.iter().filter_map(|run| run.standbys.get(index));
            Self::new(standby, &repeats.collect::<Vec<_>>())
        };
        typical
            .cluster_standbys()
            .iter()
            .enumerate()
            .map(summary)
            .collect()
    }

    fn new(typical: &'a StandbyResult, repeats: &[&'a StandbyResult]) -> Self {
        type Figure = fn(&StandbyResult) -> Option<f64>;
        let figures = |figure: Figure| repeats.iter().filter_map(move |it| figure(it));
        let mean = |figure| Some(Sample::of(&figures(figure).collect::<Vec<_>>())?.mean);
        let most = |figure| figures(figure).reduce(f64::max);
        let verdict = |it: &StandbyResult| it.answer.as_ref().map(|answer| answer.verdict);
        let candidates = [typical].into_iter().chain(repeats.iter().copied());
        let worst = candidates
            .min_by_key(|it| Reverse(verdict(it)))
            .unwrap_or(typical);
        Self {
            name: &worst.name,
            upstream: &worst.upstream,
            rtt_ms: worst.rtt_ms,
            verdict: verdict(worst),
            reason: worst.answer.as_ref().map(|answer| answer.reason.as_str()),
            limit: worst.limit,
            evidence: &worst.evidence,
            advice: worst.advice.as_ref(),
            bytes_per_second: mean(|it| it.bytes_per_second),
            flush_lag_ms: mean(flush_lag_ms),
            most_lag_ms: most(|it| it.lag.as_ref()?.apply.max_ms),
            most_lag_bytes: most(|it| Some(it.lag.as_ref()?.apply.max_bytes as f64)),
            lacked_bytes: most(|it| Some(it.failover.as_ref()?.lacked_bytes as f64)),
            lacked_seconds: most(|it| Some(it.failover.as_ref()?.lacked_seconds)),
            catch_up_seconds: most(|it| it.outlook.as_ref()?.catch_up_seconds),
        }
    }

    /// It took all that it was offered, so its limit is no fault.
    pub fn is_unhindered(&self) -> bool {
        self.limit == Limit::WalSupply
            && self
                .verdict
                .is_none_or(|verdict| verdict == LoadVerdict::Yes)
    }
}

impl<'a> Cell<'a> {
    /// Empty outside a cluster.
    pub fn standbys(&self) -> Vec<StandbySummary<'a>> {
        let runs: Vec<_> = self.good_runs().collect();
        self.typical_run()
            .map_or_else(Vec::new, |typical| StandbySummary::all(typical, &runs))
    }
}
