//! The warnings of a study, each said once for all the cells that have it.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::answers::analysis::{Cell, CellWarning, Study};
use crate::report::document::Document;
use crate::report::servers::build_warnings;
use crate::report::text::{count, sentence};

const MOST_IN_BRIEF: usize = 3;
const MOST_WARNINGS: usize = 20;

/// Warnings of one kind.
struct Group<'a> {
    /// In the words of the first cell.
    text: String,
    is_same_text: bool,
    cells: Vec<&'a Cell<'a>>,
}

/// Adds the first few, and gives the others.
pub fn add_first(document: &mut Document, study: &Study) -> Vec<String> {
    let mut first = [build_warnings(study), warnings(study)].concat();
    // A report on one run that failed says so as its answer.
    if matches!(study.runs, [run] if run.error.is_some()) {
        first.clear();
    }
    let mut others = Vec::new();
    if first.len() > MOST_IN_BRIEF {
        others = first.split_off(MOST_IN_BRIEF - 1);
        first.push(format!(
            "The details have {}.",
            count(others.len(), "more warning")
        ));
    }
    for warning in first {
        document.warning(warning);
    }
    others
}

pub fn add_others(document: &mut Document, others: Vec<String>) {
    document.details("More warnings", |part| {
        for warning in others {
            part.warning(warning);
        }
    });
}

fn warnings(study: &Study) -> Vec<String> {
    let (mut groups, mut places) = (Vec::<Group>::new(), HashMap::new());
    for cell in &study.cells {
        for CellWarning { kind, text } in cell.warnings() {
            let place = *places.entry(kind).or_insert(groups.len());
            let Some(group) = groups.get_mut(place) else {
                groups.push(Group {
                    text,
                    is_same_text: true,
                    cells: vec![cell],
                });
                continue;
            };
            group.is_same_text &= group.text == text;
            if !group
                .cells
                .last()
                .is_some_and(|&last| std::ptr::eq(last, cell))
            {
                group.cells.push(cell);
            }
        }
    }
    // A failure must not be among those that are left out, nor what touches most cells.
    tiny_sort::stable::sort_by_key(&mut groups, |it| {
        (it.cells[0].failed_count() == 0, Reverse(it.cells.len()))
    });
    let mut lines: Vec<_> = groups
        .iter()
        .take(MOST_WARNINGS)
        .map(|group| group.line(study))
        .collect();
    if groups.len() > MOST_WARNINGS {
        lines.push(format!(
            "and {} more, which --format csv gives for each cell",
            groups.len() - MOST_WARNINGS
        ));
    }
    lines
}

impl Group<'_> {
    fn line(&self, study: &Study) -> String {
        if study.axes.is_empty() {
            return sentence(&self.text);
        }
        let (count, first) = (self.cells.len(), study.label(self.cells[0]));
        let cells = if count == study.cells.len() {
            "every cell".to_owned()
        } else {
            format!("{count} cells")
        };
        let place = match count {
            1 => first,
            _ if self.is_same_text && count == study.cells.len() => cells,
            _ => format!("{cells}, such as {first}"),
        };
        format!("{place}: {}", sentence(&self.text))
    }
}
