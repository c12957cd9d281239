//! The repeats of one set-up.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::Comparison;
use super::estimate::{Estimate, MODEL_ERROR, MODEL_ERROR_OF_P99, MODEL_ERROR_WITH_LOSS, Origin};
use super::metric::METRICS;
use super::slices::{figures_of_runs, is_slice, slice_of};
use crate::results::setup::Setup;
use crate::results::{Answer, Limit, LoadVerdict, RunResult};
use crate::spec::Setting;
use crate::values::metric::Metric;
use crate::values::stats::{RISK, Sample, stopping};

pub struct Cell<'a> {
    pub setup: Setup,
    /// Failed ones too. Each slice of a sliced run is here on its own.
    pub runs: Vec<&'a RunResult>,
    /// In the order of [`METRICS`].
    pub(super) estimates: [Estimate; METRICS.len()],
    pub(super) is_baseline: bool,
}

/// One reason to doubt a cell's figures.
pub struct CellWarning {
    /// Equal among warnings that differ only in their figures.
    pub kind: String,
    pub text: String,
}

impl<'a> Cell<'a> {
    pub fn new(setup: Setup, mut runs: Vec<&'a RunResult>) -> Self {
        tiny_sort::stable::sort_by_key(&mut runs, |&run| {
            (
                run.sweep.as_ref().map(|place| place.repeat),
                run.settings.get("seed"),
            )
        });
        let places = runs.iter().filter_map(|run| run.sweep.as_ref());
        let looked_at = places.filter(|place| place.stops_when_decided);
        let rounds = looked_at.map(|place| place.repeat.saturating_add(1)).max();
        let estimates = METRICS.map(|metric| Estimate {
            metric,
            sample: Sample::of(&figures_of_runs(&runs, metric)),
            origin: origin(&setup, &runs, metric),
            risk: rounds.map_or(RISK, stopping::risk_after),
            comparison: Comparison::NONE,
        });
        Self {
            setup,
            runs,
            estimates,
            is_baseline: false,
        }
    }

    /// Whether the other cells of its group are compared with it.
    pub fn is_baseline(&self) -> bool {
        self.is_baseline
    }

    /// That of its [answer](Self::answer).
    pub fn verdict(&self) -> Option<LoadVerdict> {
        self.answer().map(|answer| answer.verdict)
    }

    pub fn estimate(&self, metric: Metric) -> &Estimate {
        &self.estimates[metric as usize]
    }

    pub fn good_runs(&self) -> impl Iterator<Item = &'a RunResult> {
        self.runs.iter().copied().filter(|run| run.error.is_none())
    }

    /// The runs that gave this figure.
    pub fn run_count(&self, metric: Metric) -> usize {
        self.estimate(metric)
            .sample
            .map_or(0, |sample| sample.count)
    }

    pub fn failed_count(&self) -> usize {
        self.runs.len() - self.good_runs().count()
    }

    pub fn is_sliced(&self) -> bool {
        self.runs.iter().any(|run| is_slice(run))
    }

    pub fn is_modelled(&self) -> bool {
        self.setup.is_modelled()
    }

    /// Whether any of its standbys has another value than the default.
    pub(super) fn sets(&self, setting: Setting) -> bool {
        self.setup.has_anywhere(setting)
    }

    /// Under a live load: the worst answer of its runs, but only `marginal` if another run said yes.
    pub fn answer(&self) -> Option<Cow<'a, Answer>> {
        let answers = || self.good_runs().filter_map(|run| run.answer.as_ref());
        let count = |verdict| answers().filter(|it| it.verdict == verdict).count();
        let worst = answers().min_by_key(|it| (Reverse(it.verdict), it.reason.is_empty()))?;
        if worst.verdict != LoadVerdict::No || count(LoadVerdict::Yes) == 0 {
            return Some(Cow::Borrowed(worst));
        }
        let (no, all) = (count(LoadVerdict::No), answers().count());
        Some(Cow::Owned(Answer {
            verdict: LoadVerdict::Marginal,
            reason: format!(
                "Its runs disagree, and {no} of {all} said no. {}",
                worst.reason
            ),
            ..worst.clone()
        }))
    }

    /// The runs with the worst answer, since the cell's limit and advice must explain that. Without a live
    /// load, all that did not fail.
    fn deciding_runs(&self) -> Vec<&'a RunResult> {
        let verdict = |run: &RunResult| run.answer.as_ref().map(|answer| answer.verdict);
        let worst = self.good_runs().filter_map(verdict).max();
        self.good_runs()
            .filter(|run| verdict(run) == worst)
            .collect()
    }

    /// The one that most runs named.
    pub fn limit(&self) -> Option<Limit> {
        let runs = self.deciding_runs();
        let votes = |limit| runs.iter().filter(|run| run.limit == limit).count();
        let mut named: Vec<_> = runs.iter().map(|run| run.limit).collect();
        tiny_sort::stable::sort(&mut named);
        named.dedup();
        named.into_iter().min_by_key(|&limit| Reverse(votes(limit)))
    }

    /// Whether it carried all that it was offered, so that its limit is no fault.
    pub fn is_unhindered(&self) -> bool {
        self.limit() == Some(Limit::WalSupply)
            && self
                .answer()
                .is_none_or(|answer| answer.verdict == LoadVerdict::Yes)
    }

    /// The run that speaks for the cell: one with its limit, whose advice was tried if any was.
    pub fn typical_run(&self) -> Option<&'a RunResult> {
        let limit = self.limit()?;
        let is_untried = |run: &&RunResult| {
            run.advice
                .as_ref()
                .is_none_or(|advice| advice.verified.is_none())
        };
        self.deciding_runs()
            .into_iter()
            .filter(|run| run.limit == limit)
            // In a very large report, only one of the runs that are alike keeps its words.
            .min_by_key(|run| (is_untried(run), run.evidence.is_empty()))
    }

    /// Every reason to doubt the cell's figures, each text once.
    pub fn warnings(&self) -> Vec<CellWarning> {
        let failures = self.runs.iter().filter_map(|run| run.error.as_ref());
        let mut warnings: Vec<_> = failures
            .map(|failure| CellWarning::of_text(format!("a run failed: {failure}")))
            .collect();
        let (short, whole): (Vec<_>, Vec<_>) =
            self.good_runs().partition(|run| is_short_slice(run));
        warnings.extend(whole.into_iter().flat_map(warnings_of));
        warnings.extend(common_warnings(&short));
        if self
            .good_runs()
            .zip(self.good_runs().skip(1))
            .any(|(a, b)| a.host != b.host)
        {
            warnings.push(CellWarning::of_text(
                "its runs come from different hosts or builds",
            ));
        }
        let mut seen = HashSet::new();
        warnings.retain(|warning| seen.insert(warning.text.clone()));
        warnings
    }
}

impl CellWarning {
    fn of_text(text: impl Into<String>) -> Self {
        let text = text.into();
        Self {
            kind: text.clone(),
            text,
        }
    }
}

fn is_short_slice(run: &RunResult) -> bool {
    slice_of(run).is_some_and(|slice| slice.of > 1)
}

/// Some of many short slices are sure to meet a busy moment, and the intervals allow for that. So only what a
/// quarter of them warn of is passed on, once.
fn common_warnings(slices: &[&RunResult]) -> Vec<CellWarning> {
    let mut kinds = BTreeMap::new();
    let all = slices.iter().flat_map(|slice| warnings_of(slice));
    // Half of a slice holds too few samples to have a rate of its own.
    for warning in all.filter(|warning| !warning.kind.starts_with("drifted")) {
        kinds.entry(warning.kind.clone()).or_insert((0, warning)).0 += 1;
    }
    let common = kinds
        .into_values()
        .filter(|(count, _)| 4 * count >= slices.len());
    common
        .map(|(count, CellWarning { kind, text })| CellWarning {
            kind,
            text: format!("in {count} of {} slices: {text}", slices.len()),
        })
        .collect()
}

/// Two warnings of one kind in one run say different things, so the second gets a kind of its own.
fn warnings_of(run: &RunResult) -> impl Iterator<Item = CellWarning> {
    let mut counts = HashMap::new();
    run.warnings.iter().enumerate().map(move |(index, text)| {
        let Some(kind) = run.warning_kinds.get(index) else {
            return CellWarning::of_text(text);
        };
        let count = counts
            .entry(kind)
            .and_modify(|count| *count += 1)
            .or_insert(1);
        CellWarning {
            kind: format!("{kind} {count}"),
            text: text.clone(),
        }
    })
}

fn origin(setup: &Setup, runs: &[&RunResult], metric: Metric) -> Origin {
    if !setup.is_modelled() {
        return Origin::Measured;
    }
    let unstated = if setup.has_anywhere(Setting::Loss) {
        MODEL_ERROR_WITH_LOSS
    } else {
        MODEL_ERROR
    };
    // The regimes were held against throughputs only.
    let stated = |run: &&RunResult| run.model.as_ref().map_or(unstated, |model| model.error);
    let of_capacity = runs
        .iter()
        .filter(|run| run.error.is_none())
        .map(stated)
        .reduce(f64::max)
        .filter(|_| metric == Metric::Throughput)
        .unwrap_or(unstated);
    let mut headrooms = runs
        .iter()
        .flat_map(|run| run.outlooks())
        .filter_map(|it| it.headroom);
    if metric.is_delay() && headrooms.any(|headroom| (headroom - 1.0).abs() < of_capacity) {
        Origin::ModelledNearCapacity
    } else if metric == Metric::CommitP99 {
        Origin::Modelled(MODEL_ERROR_OF_P99)
    } else {
        Origin::Modelled(of_capacity)
    }
}
