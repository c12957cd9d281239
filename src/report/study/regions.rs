//! Gathers the groups of a large study into a few regions that behave alike.
//!
//! This is a regression tree. Each step cuts one region in two, at the value of a setting that best parts
//! its results. So a setting that changes nothing is never cut along, and takes no rows.

use std::collections::BTreeMap;

use crate::answers::analysis::{Axis, Cell, Study};
use crate::values::stats::Verdict;

/// A smaller difference between two sides of a cut is not worth a row.
const LEAST_GAP: f64 = 0.03;

/// Groups that differ only in settings that matter little there.
pub struct Region<'a> {
    pub groups: Vec<&'a [Cell<'a>]>,
}

/// A group's rank along each axis, and its score at each compared value.
struct Sample<'a> {
    group: &'a [Cell<'a>],
    ranks: Vec<usize>,
    scores: Vec<(usize, f64)>,
}

#[derive(Clone, Copy)]
struct Cut {
    gain: f64,
    axis: usize,
    last_rank: usize,
}

/// At most `most` regions, in the order of their settings. Each group is alone if there is room.
pub fn regions<'a>(study: &'a Study, most: usize) -> Vec<Region<'a>> {
    if study.groups().count() <= most {
        let alone = |group| Region {
            groups: vec![group],
        };
        return study.groups().map(alone).collect();
    }
    let leaf = |samples: Vec<Sample<'a>>| (best_cut(&samples), samples);
    let mut leaves = vec![leaf(study.groups().map(|it| sample(study, it)).collect())];
    while leaves.len() < most {
        let cuts = leaves
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((at, it.0?)));
        let Some((at, cut)) = cuts.max_by(|a, b| a.1.gain.total_cmp(&b.1.gain)) else {
            break;
        };
        let samples = leaves.swap_remove(at).1.into_iter();
        let (low, high) = samples.partition(|it| it.ranks[cut.axis] <= cut.last_rank);
        leaves.extend([leaf(low), leaf(high)]);
    }
    tiny_sort::stable::sort_by(&mut leaves, |a, b| a.1[0].ranks.cmp(&b.1[0].ranks));
    let region = |(_, samples): (_, Vec<Sample<'a>>)| Region {
        groups: samples.iter().map(|it| it.group).collect(),
    };
    leaves.into_iter().map(region).collect()
}

fn sample<'a>(study: &Study, group: &'a [Cell<'a>]) -> Sample<'a> {
    let score = |cell: &Cell| {
        let comparison = cell.estimate(study.metric).comparison;
        let ratio = comparison.ratio.unwrap_or(1.0).ln().clamp(-2.0, 2.0);
        // Another verdict weighs as a change of 10% does, and another answer more than any change.
        let is_change = matches!(comparison.verdict, Verdict::Faster | Verdict::Slower);
        let answer = cell.verdict().map_or(0, |verdict| verdict as u8);
        let rank = study.compared().map_or(0, |axis| axis.rank(&cell.setup));
        let change = if is_change { 0.1 * ratio.signum() } else { 0.0 };
        (rank, ratio + change + 20.0 * f64::from(answer))
    };
    let axes = study.group_axes().iter();
    Sample {
        group,
        ranks: axes.map(|axis| axis.rank(&group[0].setup)).collect(),
        scores: group.iter().map(score).collect(),
    }
}

/// The cut that takes most from the sum of the squared deviations of the scores.
fn best_cut(samples: &[Sample]) -> Option<Cut> {
    /// For each compared value, the count and the sum of the scores.
    type Sums = BTreeMap<usize, (f64, f64)>;
    let add = |sums: &mut Sums, sample: &Sample| {
        for &(value, score) in &sample.scores {
            let (count, sum) = sums.entry(value).or_default();
            (*count, *sum) = (*count + 1.0, *sum + score);
        }
    };
    let mut all = Sums::new();
    samples.iter().for_each(|sample| add(&mut all, sample));
    let mut best: Option<Cut> = None;
    for axis in 0..samples.first()?.ranks.len() {
        let mut sorted: Vec<_> = samples.iter().collect();
        tiny_sort::stable::sort_by_key(&mut sorted, |sample| sample.ranks[axis]);
        let mut low = Sums::new();
        for alike in sorted.chunk_by(|a, b| a.ranks[axis] == b.ranks[axis]) {
            alike.iter().for_each(|sample| add(&mut low, sample));
            let gains = low.iter().map(|(value, &(count, sum))| {
                let (rest, sum_of_rest) = (all[value].0 - count, all[value].1 - sum);
                let gap = sum / count - sum_of_rest / rest.max(1.0);
                let gap = if gap.abs() < LEAST_GAP { 0.0 } else { gap };
                gap * gap * count * rest / (count + rest)
            });
            let (gain, last_rank) = (gains.sum(), alike[0].ranks[axis]);
            if gain > best.map_or(0.0, |cut| cut.gain) {
                best = Some(Cut {
                    gain,
                    axis,
                    last_rank,
                });
            }
        }
    }
    best
}

impl<'a> Region<'a> {
    pub fn cells(&self) -> impl Iterator<Item = &'a Cell<'a>> {
        self.groups.iter().flat_map(|group| group.iter())
    }

    /// Its cells at each compared value.
    pub fn by_value(&self, compared: &Axis) -> BTreeMap<usize, Vec<&'a Cell<'a>>> {
        let mut cells: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for cell in self.cells() {
            cells
                .entry(compared.rank(&cell.setup))
                .or_default()
                .push(cell);
        }
        cells
    }

    /// The values that it has of a setting. None if it has them all.
    pub fn values(&self, axis: &Axis) -> Option<String> {
        let mut ranks: Vec<_> = self
            .groups
            .iter()
            .map(|it| axis.rank(&it[0].setup))
            .collect();
        ranks.sort_unstable();
        ranks.dedup();
        (ranks.len() < axis.values.len()).then(|| spanned(axis, &ranks))
    }

    pub fn label(&self, study: &Study) -> String {
        if let [group] = self.groups[..] {
            return study.group_label(&group[0]);
        }
        let named = |axis: &Axis| Some(format!("{} {}", axis.name, self.values(axis)?));
        let parts: Vec<_> = study.group_axes().iter().filter_map(named).collect();
        match parts.is_empty() {
            true => "any settings".to_owned(),
            false => parts.join(", "),
        }
    }
}

/// Some of an axis's values, by their rising ranks, as in `80ms`, `cubic or bbr`, `>=4MiB` or `1ms..5ms`.
pub fn spanned(axis: &Axis, ranks: &[usize]) -> String {
    let name = |&rank: &usize| axis.names[rank].as_str();
    match ranks {
        [first, .., last] if axis.is_of_amounts && (ranks.len() > 2 || first + 1 == *last) => {
            match (*first == 0, last + 1 == axis.values.len()) {
                (true, false) => format!("<={}", name(last)),
                (false, true) => format!(">={}", name(first)),
                _ => format!("{}..{}", name(first), name(last)),
            }
        }
        _ => ranks.iter().map(name).collect::<Vec<_>>().join(" or "),
    }
}

/// The one in the middle, by a figure that it may lack.
pub fn median<'a>(
    cells: &[&'a Cell<'a>],
    figure: impl Fn(&Cell) -> Option<f64>,
) -> Option<&'a Cell<'a>> {
    let mut found: Vec<_> = cells
        .iter()
        .filter_map(|&it| Some((figure(it)?, it)))
        .collect();
    tiny_sort::stable::sort_by(&mut found, |a, b| a.0.total_cmp(&b.0));
    found.get(found.len() / 2).map(|&(_, cell)| cell)
}
