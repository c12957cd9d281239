//! Each limit that a study met, shown by one of the cells that have it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use crate::answers::analysis::{Cell, Study};
use crate::report::advice::add_advice;
use crate::report::document::Document;
use crate::report::text::sentence;
use crate::results::Advice;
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

/// Limits that fail a load come first, and then the commonest.
fn causes<'a>(study: &Study<'a>) -> Vec<Cause<'a>> {
    let mut by_limit: BTreeMap<_, Vec<&Cell>> = BTreeMap::new();
    for cell in study.cells.iter().filter(|cell| !cell.is_unhindered()) {
        by_limit.entry(cell.limit()).or_default().push(cell);
    }
    let mut groups: Vec<_> = by_limit.into_values().collect();
    groups.sort_by_cached_key(|cells| {
        Reverse((cells.iter().map(|cell| cell.verdict()).max(), cells.len()))
    });
    let mut given = HashSet::new();
    let cause = |cells: Vec<&Cell<'a>>| {
        // A cell that fails its load has the most to gain from the advice, and after that the slowest baseline.
        let cell = cells.iter().min_by_key(|cell| {
            let throughput = cell.estimate(Metric::Throughput).mean();
            (
                Reverse((cell.verdict(), cell.is_baseline())),
                throughput.unwrap_or(f64::MAX) as u64,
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
