//! A cell's figure over its baseline's, and how sure that is.

use std::collections::BTreeMap;

use super::estimate::{Estimate, Origin};
use super::{Cell, figure_of, ratio_error, slices};
use crate::spec::Setting;
use crate::values::metric::Metric;
use crate::values::stats::{Interval, Verdict, paired_ratio_margin};

/// Where the seeds' part of an interval is under this share of the model's, more seeds would hardly narrow it.
const MINOR_PART: f64 = 0.3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Comparison {
    pub ratio: Option<f64>,
    pub interval: Option<Interval>,
    /// `Faster` is the better side, so for a delay it goes with a ratio below 1.
    pub verdict: Verdict,
    /// How many pairs of runs or slices the interval comes from. None if they were taken as independent.
    pub pairs: Option<usize>,
    /// It is inconclusive, and more runs may change that.
    pub is_open: bool,
}

impl Comparison {
    pub const NONE: Self = Self {
        ratio: None,
        interval: None,
        verdict: Verdict::Inconclusive,
        pairs: None,
        is_open: false,
    };

    pub fn of_baseline(baseline: &Estimate) -> Self {
        Self {
            ratio: baseline.sample.map(|_| 1.0),
            verdict: Verdict::Baseline,
            ..Self::NONE
        }
    }

    /// Measured `comparisons` share one risk (Bonferroni), so that all their intervals hold together. The model's
    /// error is known only for a ratio at a time, so a modelled interval makes no such promise.
    pub fn new(cell: &Cell, baseline: &Cell, metric: Metric, comparisons: usize) -> Self {
        let (estimate, base) = (cell.estimate(metric), baseline.estimate(metric));
        let Some((ours, theirs)) = estimate.sample.zip(base.sample) else {
            return Self::NONE;
        };
        let Some(ratio) = Some(ours.mean / theirs.mean).filter(|it| it.is_finite()) else {
            return Self::NONE;
        };
        let pairs = slices::pairs(&cell.runs, &baseline.runs, metric)
            .or_else(|| pairs_by_seed(cell, baseline, metric));
        let risk = estimate.risk.min(base.risk);
        let of_repeats = |risk| match &pairs {
            Some(pairs) => paired_ratio_margin(pairs, risk),
            None if repeats_exactly(cell) && repeats_exactly(baseline) => Some(0.0),
            None if repeats_exactly(cell) => theirs.margin(risk),
            None if repeats_exactly(baseline) => ours.margin(risk),
            None => ours.ratio_margin(&theirs, risk),
        };
        let (of_repeats, of_the_model) = match (estimate.origin, base.origin) {
            (Origin::Measured, Origin::Measured) => {
                (of_repeats(risk / comparisons.max(1) as f64), Some(0.0))
            }
            (Origin::Modelled(a), Origin::Modelled(b)) => {
                let whole = a.max(b).ln_1p();
                let shared = ratio_error::between(cell, baseline, metric, ratio);
                (of_repeats(risk), Some(shared.unwrap_or(whole).min(whole)))
            }
            _ => {
                let both = estimate.margin().zip(base.margin());
                (Some(0.0), both.map(|(a, b)| a.ln_1p().hypot(b.ln_1p())))
            }
        };
        let margins = of_repeats.zip(of_the_model);
        let interval = margins.and_then(|(a, b)| Interval::around_ratio(ratio, a.hypot(b)));
        let verdict = match Verdict::of(interval) {
            Verdict::Faster if metric.is_better_when_lower() => Verdict::Slower,
            Verdict::Slower if metric.is_better_when_lower() => Verdict::Faster,
            verdict => verdict,
        };
        Self {
            ratio: Some(ratio),
            interval,
            verdict,
            pairs: pairs.map(|pairs| pairs.len()),
            is_open: verdict == Verdict::Inconclusive
                && margins.is_some_and(|(repeats, model)| repeats > MINOR_PART * model),
        }
    }
}

fn repeats_exactly(cell: &Cell) -> bool {
    cell.is_modelled() && !cell.sets(Setting::Loss) && !cell.sets(Setting::Jitter)
}

/// A seed loses the same segments in both cells, on the model and in the emulator. That moves both figures far
/// more than it moves their ratio. None unless the two have the same seeds, each once.
fn pairs_by_seed(cell: &Cell, baseline: &Cell, metric: Metric) -> Option<Vec<(f64, f64)>> {
    let by_seed = |cell: &Cell| {
        let figures: BTreeMap<_, _> = (cell.runs.iter())
            .filter_map(|run| {
                let seed = run.settings.get(Setting::Seed.name())?;
                Some((seed.clone(), figure_of(run, metric)?))
            })
            .collect();
        (cell.sets(Setting::Loss) && figures.len() == cell.run_count(metric)).then_some(figures)
    };
    let (ours, theirs) = (by_seed(cell)?, by_seed(baseline)?);
    let is_paired = ours.keys().eq(theirs.keys());
    is_paired.then(|| ours.into_values().zip(theirs.into_values()).collect())
}
