//! The answer of a study with several named variants.
//!
//! The variant after the baseline is the subject, such as a patch, and the others are its alternatives.

use std::cmp::Reverse;

use super::comparison::{CHANGES, Tally, VERDICTS, adjective, other_changed_metrics};
use crate::answers::analysis::{Axis, Cell, Study};
use crate::report::metrics::{times, wording};
use crate::report::text::{count, listed};
use crate::spec::{Setting, VARIANT_KEY};
use crate::values::metric::Metric;
use crate::values::stats::Verdict;

/// More changes are counted, not named.
const MOST_NAMED: usize = 4;

/// The axis of the variants, if there is more than one to rank against the baseline.
pub fn variants<'a>(study: &'a Study) -> Option<&'a Axis> {
    let compared = study.compared();
    compared.filter(|axis| axis.name == VARIANT_KEY && axis.names.len() > 2)
}

/// As in `With large chunks in place of master, throughput is higher in 2 of 5 comparisons (up to 2.4x)`.
pub fn subject(study: &Study) -> Option<String> {
    let axis = variants(study)?;
    let of_subject = |metric| {
        let mut tally = Tally::of(study, metric);
        tally.cells.retain(|cell| axis.rank(&cell.setup) == 1);
        tally
    };
    let own = Some(of_subject(study.metric)).filter(|it| !it.cells.is_empty())?;
    // A second rate would only repeat the first, or the load's own.
    let is_rate = |metric: &Metric| match metric {
        Metric::Commits => study
            .cells
            .iter()
            .all(|it| it.setup.has(Setting::CommitRate)),
        _ => [Metric::Throughput, Metric::Replay].contains(metric),
    };
    let others = other_changed_metrics(study).into_iter();
    let others = others.filter(|it| !is_rate(it)).map(of_subject);
    let others = others.filter(Tally::has_change);
    let mut clauses = vec![each_change(study, &own).unwrap_or_else(|| own.clause(&VERDICTS, true))];
    clauses.extend(others.map(|it| it.clause(&CHANGES, true)));
    let (baseline, subject) = (&axis.names[0], &axis.names[1]);
    Some(format!(
        "With {subject} in place of {baseline}, {}.",
        clauses.join("; ")
    ))
}

/// As in `throughput is 2.4x at tcp_wmem 256KiB and 0.73x at rtt 80ms, and the same in the other 2`. None unless
/// there are few to name.
fn each_change(study: &Study, tally: &Tally) -> Option<String> {
    let change = |cell: &Cell| {
        let ratio = times(cell.estimate(study.metric).comparison);
        format!("{ratio}x{}", at_group(study, cell))
    };
    let changed = CHANGES.into_iter().flat_map(|verdict| tally.with(verdict));
    // What happens at the usual settings is the first thing to know.
    let (usual, others): (Vec<_>, Vec<_>) = changed.partition(|it| unusual(study, it).is_empty());
    let mut parts: Vec<_> = usual.into_iter().chain(others).map(change).collect();
    let noun = wording(study.metric).noun;
    let has_interval = |it: &&Cell| it.estimate(study.metric).comparison.interval.is_some();
    if parts.is_empty() && tally.cells.len() <= MOST_NAMED && tally.cells.iter().all(has_interval) {
        let all = listed(&Vec::from_iter(tally.cells.iter().copied().map(change)));
        return Some(format!("{noun} is {all}, which is within the error"));
    }
    if !(1..=MOST_NAMED).contains(&parts.len()) {
        return None;
    }
    for verdict in [Verdict::NoDifference, Verdict::Inconclusive] {
        let (word, others) = (adjective(verdict, study.metric), tally.with(verdict).len());
        parts.extend((others > 0).then(|| format!("{word} in {}", count(others, "other set-up"))));
    }
    Some(format!("{noun} is {}", listed(&parts)))
}

/// The settings in which its group differs from most.
fn unusual(study: &Study, cell: &Cell) -> Vec<String> {
    let axes = study.group_axes().iter();
    let axes = axes.filter(|axis| !study.is_usual(axis, axis.rank(&cell.setup)));
    axes.map(|it| format!("{} {}", it.name, it.shown(cell)))
        .collect()
}

/// As in ` at rtt 80ms with fsync 2ms`. Empty where there is only one group.
pub fn at_group(study: &Study, cell: &Cell) -> String {
    match &unusual(study, cell)[..] {
        [] if study.group_axes().is_empty() => String::new(),
        [] => " at the usual settings".to_owned(),
        [only] => format!(" at {only}"),
        [first, others @ ..] => format!(" at {first} with {}", listed(others)),
    }
}

/// Which variant gains most, in how many groups.
pub fn winners(study: &Study) -> Option<String> {
    let axis = variants(study)?;
    let gain = |cell: &Cell| {
        let comparison = cell.estimate(study.metric).comparison;
        let ratio = comparison
            .ratio
            .filter(|_| comparison.verdict == Verdict::Faster)?;
        Some((ratio.ln().abs(), axis.rank(&cell.setup)))
    };
    let mut wins: Vec<_> = axis.names.iter().map(|name| (name, Vec::new())).collect();
    for group in study.groups() {
        let gains = group.iter().filter_map(gain);
        if let Some((_, rank)) = gains.max_by(|a, b| a.0.total_cmp(&b.0)) {
            wins[rank].1.push(&group[0]);
        }
    }
    wins.retain(|(_, wins)| !wins.is_empty());
    tiny_sort::stable::sort_by_key(&mut wins, |(_, wins)| Reverse(wins.len()));
    let place = |(index, (name, wins)): (usize, &(&String, Vec<&Cell>))| match (index, &wins[..]) {
        (_, [only]) => format!("{name}{}", at_group(study, only)),
        (0, _) => format!("{name} in {}", count(wins.len(), "set-up")),
        _ => format!("{name} in {}", wins.len()),
    };
    let places: Vec<_> = wins.iter().enumerate().map(place).collect();
    (!places.is_empty()).then(|| format!("The best variant is {}.", listed(&places)))
}
