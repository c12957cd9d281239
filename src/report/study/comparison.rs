//! How the cells compare with their baselines, in words.

use std::collections::BTreeMap;

use super::regions::spanned;
use crate::answers::analysis::{Axis, Cell, METRICS, Study};
use crate::report::document::Document;
use crate::report::metrics::{ratio_in_words, times, with_margin, wording};
use crate::results::setup::distinct;
use crate::values::metric::Metric;
use crate::values::stats::Verdict;
use crate::values::words::list;

/// The cells that were compared by one metric.
pub struct Tally<'a> {
    metric: Metric,
    pub cells: Vec<&'a Cell<'a>>,
}

impl<'a> Tally<'a> {
    pub fn of(study: &'a Study, metric: Metric) -> Self {
        let is_compared = |cell: &&Cell| {
            let comparison = cell.estimate(metric).comparison;
            comparison.verdict != Verdict::Baseline && comparison.ratio.is_some()
        };
        let cells = study.cells.iter().filter(is_compared).collect();
        Self { metric, cells }
    }

    pub fn with(&self, verdict: Verdict) -> Vec<&'a Cell<'a>> {
        let has = |cell: &&Cell| cell.estimate(self.metric).comparison.verdict == verdict;
        self.cells.iter().copied().filter(has).collect()
    }

    /// The cell with this verdict that is furthest from its baseline.
    fn furthest(&self, verdict: Verdict) -> Option<&'a Cell<'a>> {
        let distance = |cell: &Cell| {
            let ratio = cell.estimate(self.metric).comparison.ratio;
            ratio.unwrap_or(1.0).ln().abs()
        };
        let cells = self.with(verdict).into_iter();
        cells.max_by(|a, b| distance(a).total_cmp(&distance(b)))
    }

    pub fn has_change(&self) -> bool {
        CHANGES.iter().any(|&it| self.furthest(it).is_some())
    }

    /// As in `throughput is lower in 4 of 6 comparisons (down to 0.73x) and inconclusive in 2`.
    pub fn clause(&self, verdicts: &[Verdict], with_extremes: bool) -> String {
        let mut parts = Vec::new();
        for &verdict in verdicts {
            let Some(cell) = self.furthest(verdict) else {
                continue;
            };
            let (count, all) = (self.with(verdict).len(), self.cells.len());
            let mut part = adjective(verdict, self.metric).to_owned();
            part += &match (count, all) {
                (1, 1) => String::new(),
                _ if !parts.is_empty() => format!(" in {count}"),
                (2, 2) => " in both comparisons".to_owned(),
                _ if count == all => format!(" in all {all} comparisons"),
                _ => format!(" in {count} of {all} comparisons"),
            };
            let comparison = cell.estimate(self.metric).comparison;
            if with_extremes && (CHANGES.contains(&verdict) || all == 1) {
                let reach = match comparison.ratio {
                    _ if count == 1 => "",
                    Some(..1.0) => "down to ",
                    _ => "up to ",
                };
                part += &format!(" ({reach}{}x)", times(comparison));
            }
            parts.push(part);
        }
        format!("{} is {}", wording(self.metric).noun, list(&parts))
    }
}

pub const CHANGES: [Verdict; 2] = [Verdict::Faster, Verdict::Slower];
pub const VERDICTS: [Verdict; 4] = [
    Verdict::Faster,
    Verdict::Slower,
    Verdict::NoDifference,
    Verdict::Inconclusive,
];

pub fn adjective(verdict: Verdict, metric: Metric) -> &'static str {
    match (verdict, metric.is_better_when_lower()) {
        (Verdict::Faster, false) => "higher",
        (Verdict::Slower, false) => "lower",
        (Verdict::Faster, true) => "better",
        (Verdict::Slower, true) => "worse",
        (Verdict::NoDifference, _) => "the same",
        _ => "inconclusive",
    }
}

/// The metrics besides the study's own that changed in some cell. One that only repeats another, as replay
/// repeats throughput unless it is held back, is left out.
pub fn other_changed_metrics(study: &Study) -> Vec<Metric> {
    let repeats = |metric: Metric, other: Metric| {
        study.cells.iter().all(|cell| {
            let [ours, theirs] = [metric, other].map(|it| cell.estimate(it).comparison);
            let is_part = (metric, other) == (Metric::SenderCpu, Metric::Cpu);
            let is_near = |(a, b): (f64, f64)| is_part || (a / b - 1.0).abs() < 0.02;
            !CHANGES.contains(&ours.verdict)
                || (ours.verdict == theirs.verdict
                    && ours.ratio.zip(theirs.ratio).is_some_and(is_near))
        })
    };
    let mut metrics = vec![study.metric];
    for metric in METRICS {
        if !metrics.iter().any(|&other| repeats(metric, other)) {
            metrics.push(metric);
        }
    }
    metrics.split_off(1)
}

/// What changed comes first, whichever metric it is in. A small study names its extremes here.
pub fn verdict(study: &Study, is_small: bool) -> Option<String> {
    let Some(compared) = study.compared() else {
        return alone(study);
    };
    let own = Tally::of(study, study.metric);
    let others = other_changed_metrics(study).into_iter();
    let mut clauses: Vec<_> = others
        .map(|metric| Tally::of(study, metric).clause(&CHANGES, true))
        .collect();
    if !own.cells.is_empty() {
        let place = if own.has_change() { 0 } else { clauses.len() };
        clauses.insert(place, own.clause(&VERDICTS, is_small));
    }
    if clauses.is_empty() {
        return Some(
            "Nothing is compared: no cell and its baseline both have a figure.".to_owned(),
        );
    }
    let baselines = study.cells.iter().filter(|cell| cell.is_baseline());
    let baselines = distinct(baselines.map(|cell| compared.shown(cell))).join(" or ");
    Some(format!(
        "Against {} {baselines}, {}.",
        compared.name,
        clauses.join("; ")
    ))
}

/// A study of one cell. Under a live load, its answer says more.
fn alone(study: &Study) -> Option<String> {
    let cell = study.cells.first().filter(|it| it.answer().is_none())?;
    let Some(figure) = with_margin(cell.estimate(study.metric)) else {
        return Some("No run gave a figure.".to_owned());
    };
    Some(format!("{} is {figure}.", wording(study.metric).title))
}

/// Where the change helps, hurts and does nothing.
pub fn add_places(document: &mut Document, study: &Study) {
    let tally = Tally::of(study, study.metric);
    for (verdict, label) in VERDICTS
        .into_iter()
        .zip(["Helps", "Hurts", "No effect", "Undecided"])
    {
        let (cells, Some(furthest)) = (tally.with(verdict), tally.furthest(verdict)) else {
            continue;
        };
        let extreme = || {
            let ratio = ratio_in_words(furthest.estimate(study.metric).comparison);
            format!("{ratio}, at {}.", study.label(furthest))
        };
        let place = || format!("In {}{}.", cells.len(), place(study, &cells, &tally.cells));
        let text = match (CHANGES.contains(&verdict), cells.len()) {
            (true, 1) => format!("In 1: {}", extreme()),
            (true, _) => format!("{} The furthest is {}", place(), extreme()),
            (false, count) if count == tally.cells.len() => continue,
            (false, _) => place(),
        };
        document.fact(label, text);
    }
}

/// What sets `cells` apart from the rest of `all`, as in `, all with rtt >=80ms`.
pub fn place(study: &Study, cells: &[&Cell], all: &[&Cell]) -> String {
    /// A value is worth naming if it is this much commoner among `cells` than among all.
    const NOTABLE: f64 = 1.3;
    let counts = |axis: &Axis, cells: &[&Cell]| {
        let mut counts = BTreeMap::new();
        for cell in cells {
            *counts.entry(axis.rank(&cell.setup)).or_insert(0usize) += 1;
        }
        counts
    };
    let (mut bounds, mut commonest) = (Vec::new(), None);
    for axis in &study.axes {
        let (ours, theirs) = (counts(axis, cells), counts(axis, all));
        let ranks: Vec<_> = ours.keys().copied().collect();
        let is_usual = matches!(ranks[..], [only] if study.is_usual(axis, only));
        let values = spanned(axis, &ranks);
        if values != spanned(axis, &theirs.keys().copied().collect::<Vec<_>>()) && !is_usual {
            bounds.push(format!("{} {values}", axis.name));
        }
        for (rank, count) in ours {
            let share = count as f64 / cells.len() as f64;
            let is_notable = share > NOTABLE * theirs[&rank] as f64 / all.len() as f64;
            if is_notable && share > 0.5 && commonest.is_none_or(|(most, _, _)| count > most) {
                commonest = Some((count, axis, rank));
            }
        }
    }
    match commonest {
        _ if cells.len() == 1 => format!(", at {}", study.label(cells[0])),
        _ if !bounds.is_empty() => format!(", all with {}", list(&bounds)),
        Some((count, axis, rank)) => {
            format!(", of which {count} have {} {}", axis.name, axis.names[rank])
        }
        None if cells.len() == all.len() => ", which is all".to_owned(),
        None => ", which no one setting sets apart".to_owned(),
    }
}
