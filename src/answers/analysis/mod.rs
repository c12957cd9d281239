//! From runs to cells, ratios and verdicts.

mod axes;
mod cell;
mod comparison;
mod estimate;
mod metric;
mod ratio_error;
mod slices;
mod standbys;

use std::collections::HashMap;
use std::ops::Range;

pub use axes::{Axis, magnitude};
pub use cell::{Cell, CellWarning};
pub use comparison::Comparison;
pub use estimate::{Estimate, Origin};
pub use metric::{METRICS, figure_of, metric_for, needed_for};
pub use standbys::StandbySummary;

use crate::results::RunResult;
use crate::results::setup::{Setup, Spellings, choose_compare, distinct, set_by_variants};
use crate::values::failure::{Failure, Result};
use crate::values::metric::Metric;
use crate::values::units::Spelling;

/// Runs, sorted into cells and compared.
pub struct Study<'a> {
    pub runs: &'a [RunResult],
    /// The settings that tell the cells apart; the compared one is last.
    pub axes: Vec<Axis>,
    /// Group by group, in the order of their values.
    pub cells: Vec<Cell<'a>>,
    groups: Vec<Range<usize>>,
    pub spellings: Spellings<'a>,
    /// Where a few settings at a time are varied from one set-up, that set-up's rank along each axis.
    usual_ranks: HashMap<String, usize>,
    /// Reports ask this for every cell, so it is found once.
    has_clusters: bool,
    /// What the table, the chart and the headline compare.
    pub metric: Metric,
}

impl<'a> Study<'a> {
    /// `compare` overrides what the runs' sweep compared.
    pub fn new(runs: &'a [RunResult], compare: Option<&str>) -> Result<Self> {
        let mut by_setup: HashMap<Setup, Vec<&RunResult>> = HashMap::new();
        runs.iter()
            .for_each(|run| by_setup.entry(Setup::of(run)).or_default().push(run));
        let mut cells: Vec<_> = by_setup
            .into_iter()
            .map(|(setup, runs)| Cell::new(setup, runs))
            .collect();

        cells.sort_unstable_by(|a, b| a.setup.cmp(&b.setup));

        let spellings = Spellings::of(runs);
        let mut axes = axes::find(runs, &cells, &spellings);
        let set_by_variants = set_by_variants(runs);
        axes.retain(|axis| !set_by_variants.contains(&axis.name));
        let names: Vec<_> = axes.iter().map(|axis| axis.name.as_str()).collect();
        let of_the_sweep = || {
            runs.iter().find_map(|run| {
                run.sweep
                    .as_ref()?
                    .compare
                    .as_deref()
                    .filter(|name| names.contains(name))
            })
        };
        let compare = choose_compare(compare.or_else(of_the_sweep), &names)?.map(str::to_owned);
        axes.sort_by_key(|axis| Some(&axis.name) == compare.as_ref());

        let compared = axes.last();
        let ranks = |cell: &Cell| {
            axes.iter()
                .map(|axis| axis.rank(&cell.setup))
                .collect::<Vec<_>>()
        };
        // Baselines first, as each group gathers round its earliest cell.
        let as_given = |cell: &Cell| compared.map(|axis| axis.place_as_given(&cell.setup));
        cells.sort_by_cached_key(|cell| (as_given(cell), ranks(cell)));
        let setups: Vec<_> = cells.iter().map(|cell| &cell.setup).collect();
        let firsts = Setup::first_comparable(&setups, compare.as_deref(), &set_by_variants);
        let mut places = Vec::new();
        for (index, &first) in firsts.iter().enumerate() {
            cells[index].is_baseline = index == first && was_given_first(&cells[index], compared);
            let rank = compared.map(|axis| axis.rank(&cells[index].setup));
            places.push((ranks(&cells[first]), first, rank));
        }
        let mut order: Vec<_> = (0..cells.len()).collect();
        order.sort_by_key(|&index| &places[index]);
        let mut positions = vec![0; cells.len()];
        (0..)
            .zip(&order)
            .for_each(|(position, &index)| positions[index] = position);
        // Cells are large, so they are sorted where they are.
        let mut positions = positions.into_iter();
        cells.sort_by_cached_key(|_| positions.next());

        let mut groups: Vec<Range<usize>> = Vec::new();
        for group in order.chunk_by(|&a, &b| firsts[a] == firsts[b]) {
            let start = groups.last().map_or(0, |last| last.end);
            groups.push(start..start + group.len());
        }
        let mut study = Self {
            runs,
            axes,
            spellings,
            usual_ranks: HashMap::new(),
            cells,
            groups,
            has_clusters: runs.iter().any(|run| run.cluster.is_some()),
            metric: Metric::Throughput,
        };
        study.usual_ranks = study.find_usual_ranks();
        let metric = study
            .metric_of_the_sweep()
            .filter(|&metric| study.has(metric));
        study.metric = metric.unwrap_or_else(|| study.automatic_metric());
        study.compare_cells();
        Ok(study)
    }

    /// Overrides what the runs' sweep asked for. None follows the workload.
    pub fn choose_metric(&mut self, metric: Option<Metric>) -> Result<()> {
        let chosen = match metric {
            None => self.automatic_metric(),
            Some(metric) if self.has(metric) => metric,
            Some(metric) => {
                let present = METRICS.into_iter().filter(|&metric| self.has(metric));
                let present: Vec<_> = present.map(|metric| metric.to_string()).collect();
                return Err(Failure::input(format!(
                    "no run has the metric {metric}; they have: {}",
                    if present.is_empty() {
                        "none".to_owned()
                    } else {
                        present.join(", ")
                    }
                )));
            }
        };
        if std::mem::replace(&mut self.metric, chosen) != chosen {
            self.compare_cells();
        }
        Ok(())
    }

    pub fn metric_of_the_sweep(&self) -> Option<Metric> {
        let of_run = |run: &RunResult| Metric::parse(run.sweep.as_ref()?.metric.as_ref()?).ok();
        self.runs.iter().find_map(of_run)
    }

    fn automatic_metric(&self) -> Metric {
        let setups: Vec<_> = self.cells.iter().map(|cell| &cell.setup).collect();
        let suited = Some(metric_for(&setups)).filter(|&metric| self.has(metric));
        suited.unwrap_or(Metric::Throughput)
    }

    /// Whether some run has this figure.
    pub fn has(&self, metric: Metric) -> bool {
        self.cells.iter().any(|cell| cell.run_count(metric) > 0)
    }

    /// Cells that differ only in the compared setting.
    pub fn groups(&self) -> impl Iterator<Item = &[Cell<'a>]> {
        self.groups.iter().map(|group| &self.cells[group.clone()])
    }

    /// The cells that `--repeat auto` runs again: those whose comparison is open, and those which have none and
    /// whose own interval is wide.
    pub fn open_cells(&self) -> impl Iterator<Item = &Cell<'a>> {
        const NARROW: f64 = 0.015;
        let is_open = move |group: &[Cell], cell: &Cell| {
            let estimate = cell.estimate(self.metric);
            let is_alone = group.len() == 1 && !cell.is_modelled();
            estimate.comparison.is_open || is_alone && estimate.margin() > Some(NARROW)
        };
        self.groups()
            .flat_map(move |group| group.iter().filter(move |cell| is_open(group, cell)))
    }

    pub fn axis_names(&self) -> Vec<&str> {
        self.axes.iter().map(|axis| axis.name.as_str()).collect()
    }

    /// What is compared: the axis along which each cell has a baseline. None where there is only one cell.
    pub fn compared(&self) -> Option<&Axis> {
        self.axes.last()
    }

    /// The axes that tell the groups apart.
    pub fn group_axes(&self) -> &[Axis] {
        self.axes.split_last().map_or(&[], |(_, others)| others)
    }

    pub fn label(&self, cell: &Cell) -> String {
        self.label_by(cell, &self.axes)
    }

    pub fn group_label(&self, cell: &Cell) -> String {
        self.label_by(cell, self.group_axes())
    }

    /// Names a cell's value along each axis, unless it is among the [usual settings](Self::usual_settings).
    pub fn label_by<'b>(&self, cell: &Cell, axes: impl IntoIterator<Item = &'b Axis>) -> String {
        let axes = axes.into_iter();
        let axes = axes.filter(|axis| !self.is_usual(axis, axis.rank(&cell.setup)));
        let parts: Vec<_> = axes
            .map(|it| format!("{} {}", it.name, it.shown(cell)))
            .collect();
        match parts.is_empty() && !self.usual_ranks.is_empty() {
            true => "as usual".to_owned(),
            false => parts.join(", "),
        }
    }

    pub fn is_usual(&self, axis: &Axis, rank: usize) -> bool {
        self.usual_ranks.get(&axis.name) == Some(&rank)
    }

    /// Empty unless the study varies a few of many settings at a time. A report names these once.
    pub fn usual_settings(&self) -> Vec<String> {
        let named = |axis: &Axis| {
            let &rank = self.usual_ranks.get(&axis.name)?;
            Some(format!("{} {}", axis.name, axis.names[rank]))
        };
        self.axes.iter().filter_map(named).collect()
    }

    fn find_usual_ranks(&self) -> HashMap<String, usize> {
        let axes = self.group_axes();
        let combinations = axes
            .iter()
            .map(|it| it.values.len())
            .fold(1, usize::saturating_mul);
        if axes.len() < 4 || combinations < 3 * self.groups.len() {
            return HashMap::new();
        }
        let usual = |axis: &Axis| {
            let mut counts = vec![0; axis.values.len()];
            self.groups()
                .for_each(|group| counts[axis.rank(&group[0].setup)] += 1);
            let rank = counts
                .iter()
                .position(|count| 2 * count > self.groups.len())?;
            Some((axis.name.clone(), rank))
        };
        axes.iter().filter_map(usual).collect()
    }

    /// What all cells have in common, where that is not a default. The round trip is always worth stating.
    pub fn fixed_settings(&self) -> Vec<(&str, String)> {
        let Some(first) = self.cells.first() else {
            return Vec::new();
        };
        let is_common = |name: &str| {
            self.cells
                .iter()
                .all(|cell| cell.setup.get(name) == first.setup.get(name))
        };
        let is_notable = |name: &str| {
            let describes_the_link = first.setup.describes_the_link(name);
            describes_the_link || self.cells.iter().any(|cell| !cell.setup.is_implied(name))
        };
        let settings = first.setup.texts().keys().map(|name| {
            (
                name.as_str(),
                self.spellings.shown(name, first.setup.get(name)),
            )
        });
        settings
            .filter(|(name, _)| is_common(name) && is_notable(name))
            .collect()
    }

    /// Each variant's name, with its values of the settings in which the variants differ.
    pub fn variants(&self) -> Vec<(&str, Vec<String>)> {
        let keys = set_by_variants(self.runs);
        let describe = |name| {
            let cell = (self.cells.iter()).find(|cell| cell.setup.variant() == Some(name))?;
            let shown =
                |key: &String| format!("{key} {}", self.spellings.shown(key, cell.setup.get(key)));
            Some((name, keys.iter().map(shown).collect()))
        };
        let names = distinct(self.cells.iter().filter_map(|cell| cell.setup.variant()));
        names.into_iter().filter_map(describe).collect()
    }

    pub fn has_clusters(&self) -> bool {
        self.has_clusters
    }

    /// How many of a metric's ratios share the risk of a false winner.
    pub fn comparisons(&self, metric: Metric) -> usize {
        let groups = self
            .groups()
            .filter(|group| group.iter().any(Cell::is_baseline));
        let is_compared = |cell: &&Cell| !cell.is_baseline && cell.run_count(metric) > 0;
        groups.flatten().filter(is_compared).count()
    }

    /// The study's own metric has one risk of a false winner. A report speaks of the others too, so all of
    /// them together share a second.
    fn compare_cells(&mut self) {
        let counts = METRICS.map(|metric| self.comparisons(metric));
        let of_the_others = counts.iter().sum::<usize>() - counts[self.metric as usize];
        for metric in METRICS {
            let comparisons = match metric == self.metric {
                true => counts[metric as usize],
                false => of_the_others,
            };
            for group in &self.groups {
                compare_group(&mut self.cells[group.clone()], metric, comparisons);
            }
        }
    }
}

fn compare_group(cells: &mut [Cell], metric: Metric, comparisons: usize) {
    let Some(first) = cells.iter().position(Cell::is_baseline) else {
        return;
    };
    for index in 0..cells.len() {
        let comparison = match index == first {
            true => Comparison::of_baseline(cells[first].estimate(metric)),
            false => Comparison::new(&cells[index], &cells[first], metric, comparisons),
        };
        cells[index].estimates[metric as usize].comparison = comparison;
    }
}

/// In an unfinished sweep, a group's earliest cell may not be the one that its sweep named first.
fn was_given_first(cell: &Cell, compared: Option<&Axis>) -> bool {
    let Some(Axis { name: compare, .. }) = compared else {
        return true;
    };
    cell.runs.iter().any(|run| {
        let mut axes = run.sweep.iter().flat_map(|place| place.axes.iter());
        let axis = axes.find(|(name, _)| name == compare);
        axis.and_then(|(_, values)| values.first())
            .is_none_or(|first| first == cell.setup.get(compare))
    })
}

#[cfg(test)]
mod tests;
