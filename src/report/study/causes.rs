//! Each limit that a study met, shown by one of the cells that have it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use crate::answers::analysis::{Cell, Study};
use crate::report::advice::add_advice;
use crate::report::document::Document;
use crate::report::text::sentence;
use crate::results::{Advice, LoadVerdict};
use crate::values::metric::Metric;

pub struct Cause<'a> {
    text: String,
    /// None if an earlier cause has the same.
    advice: Option<&'a Advice>,
}

/// Adds the one that matters most, and gives the others.
pub fn add_first<'a>(document: &mut Document, study: &Study<'a>) -> Vec<Cause<'a>> {
    let mut causes = causes(study);
    let others = causes.split_off(causes.len().min(1));
    add(document, &causes);
    others
}

pub fn add(document: &mut Document, causes: &[Cause]) {
    for cause in causes {
        document.fact("Limit", &cause.text);
        add_advice(document, cause.advice);
    }
}

/// Limits that fail a load come first, then the commonest, and then those of the slowest cells.
fn causes<'a>(study: &Study<'a>) -> Vec<Cause<'a>> {
    let mut by_limit: BTreeMap<_, Vec<&Cell>> = BTreeMap::new();
    for cell in study.cells.iter().filter(|cell| !cell.is_unhindered()) {
        by_limit.entry(cell.limit()).or_default().push(cell);
    }
    let mut groups: Vec<_> = by_limit.into_values().collect();
    tiny_sort::stable::sort_by_key(&mut groups, |cells| {
        let worst = cells.iter().map(|cell| cell.verdict()).max();
        (
            Reverse((worst, cells.len())),
            cells.iter().map(|cell| throughput(cell)).min(),
        )
    });
    let mut given = HashSet::new();
    let cause = |cells: Vec<&Cell<'a>>| {
        // A cell that fails its load and is mended by the advice shows it best, and after that the
        // slowest baseline.
        let cell = cells.iter().min_by_key(|cell| {
            let outcome = cell
                .typical_run()
                .and_then(|run| run.advice.as_ref()?.verified.as_ref());
            let is_mended = outcome.is_some_and(|it| it.verdict == Some(LoadVerdict::Yes));
            (
                Reverse((cell.verdict(), is_mended, cell.is_baseline())),
                throughput(cell),
            )
        })?;
        let run = cell.typical_run().filter(|run| !run.evidence.is_empty())?;
        let place = match (cells.len(), study.cells.len()) {
            (_, 1) => String::new(),
            (1, _) => format!(", at {}", study.label(cell)),
            (count, all) if count == all => {
                format!(", in every cell, such as {}", study.label(cell))
            }
            (count, all) => format!(", in {count} of {all} cells, such as {}", study.label(cell)),
        };
        let advice = run.advice.as_ref();
        Some(Cause {
            text: format!("{}{place}. {}", run.limit, sentence(&run.evidence)),
            advice: advice.filter(|advice| given.insert((&advice.text, &advice.lines))),
        })
    };
    groups.into_iter().filter_map(cause).collect()
}

fn throughput(cell: &Cell) -> u64 {
    let mean = cell.estimate(Metric::Throughput).mean();
    mean.map_or(u64::MAX, |rate| rate as u64)
}
