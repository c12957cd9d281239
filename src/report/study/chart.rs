//! The charts of a study: the ratio over the compared setting, and some cells over time.

use std::cmp::Reverse;

use super::regions::{Region, median, regions};
use crate::answers::analysis::{Axis, Cell, Study};
use crate::report::document::{Along, Chart, Document, Line, Panel, Point, Shown, Tone, Unit};
use crate::report::metrics::{subject, tone_of_answer};
use crate::report::provenance::origin;
use crate::report::run::timeline;
use crate::results::LoadVerdict;
use crate::spec::VARIANT_KEY;

/// There are no more colours that all can tell apart.
const MOST_LINES: usize = 7;
/// More would not print on a sheet.
const MOST_PANELS: usize = 9;
const MOST_TIMELINES: usize = 12;

pub fn add_main(document: &mut Document, study: &Study) {
    let Some(compared) = study.compared() else {
        let run = study.cells.first().and_then(Cell::typical_run);
        let title = format!("A typical run, {}", origin(study));
        run.into_iter().for_each(|run| {
            document.chart(timeline(&title, run));
        });
        return;
    };
    let (panels, is_gathered) = match panels(study, compared) {
        Some(panels) => (panels, false),
        None => {
            let regions = regions(study, MOST_LINES);
            let lines = regions
                .iter()
                .map(|it| line(study, compared, it, it.label(study)));
            (vec![Panel::new("", Unit::Ratio, lines)], true)
        }
    };
    document.chart(Chart {
        title: format!(
            "{} as a ratio to the baseline: {}",
            subject(study),
            origin(study)
        ),
        along: Along::Steps {
            name: compared.name.clone(),
            labels: compared.names.clone(),
            is_ordered: compared.name != VARIANT_KEY,
        },
        panels,
    });
    let has = |verdict| study.cells.iter().any(|it| it.verdict() == Some(verdict));
    let notes = [
        (study.metric.is_better_when_lower(), "Lower is better."),
        (
            is_gathered,
            "A point is the median of its cells, and a bar their range.",
        ),
        (!is_gathered, "Bars are the intervals."),
        (has(LoadVerdict::No), "A cross marks the answer no."),
        (
            has(LoadVerdict::Marginal),
            "A ring marks a marginal answer.",
        ),
    ];
    let notes: Vec<_> = notes
        .into_iter()
        .filter_map(|(holds, it)| holds.then_some(it))
        .collect();
    document.part(Shown::OnlyOnPage, |part| {
        part.note(notes.join(" "));
    });
}

/// A line for each group, in as few panels as keep them apart. None if that takes too many.
fn panels(study: &Study, compared: &Axis) -> Option<Vec<Panel>> {
    let groups = regions(study, usize::MAX);
    if groups.len() <= MOST_LINES {
        let lines = groups
            .iter()
            .map(|it| line(study, compared, it, it.label(study)));
        return Some(vec![Panel::new("", Unit::Ratio, lines)]);
    }
    let axes = study
        .group_axes()
        .iter()
        .filter(|it| it.values.len() <= MOST_LINES);
    let by_line = axes.max_by_key(|axis| (axis.name == "rtt", axis.values.len()))?;
    let mut panels: Vec<Panel> = Vec::new();
    for group in &groups {
        let cell = group.cells().next()?;
        let title = study.label_by(
            cell,
            study
                .group_axes()
                .iter()
                .filter(|it| it.name != by_line.name),
        );
        let line = line(
            study,
            compared,
            group,
            format!("{} {}", by_line.name, by_line.shown(cell)),
        );
        match panels.iter().position(|panel| panel.title == title) {
            Some(index) => panels[index].lines.push(line),
            None if panels.len() == MOST_PANELS => return None,
            None => panels.push(Panel::new(title, Unit::Ratio, [line])),
        }
    }
    Some(panels)
}

fn line(study: &Study, compared: &Axis, region: &Region, name: String) -> Line {
    let comparison = |cell: &Cell| cell.estimate(study.metric).comparison;
    let point = |(rank, cells): (usize, Vec<&Cell>)| {
        let middle = median(&cells, |cell| comparison(cell).ratio)?;
        let ratios = || cells.iter().filter_map(|cell| comparison(cell).ratio);
        Some(Point {
            x: rank as f64,
            y: comparison(middle).ratio?,
            interval: match cells.len() {
                1 => comparison(middle).interval.map(|it| (it.low, it.high)),
                _ => ratios().reduce(f64::min).zip(ratios().reduce(f64::max)),
            },
            tone: cells
                .iter()
                .filter_map(|it| it.verdict())
                .max()
                .map_or(Tone::Plain, tone_of_answer),
        })
    };
    Line::new(
        name,
        region.by_value(compared).into_iter().filter_map(point),
    )
}

/// The cells with the worst answers, and then those that are furthest from their baselines.
pub fn add_timelines(document: &mut Document, study: &Study) {
    if study.compared().is_none() {
        return;
    }
    let with_series = |(index, cell)| {
        let run = Cell::typical_run(cell).filter(|run| !run.series.is_empty())?;
        Some((index, cell, run))
    };
    let mut cells: Vec<_> = study
        .cells
        .iter()
        .enumerate()
        .filter_map(with_series)
        .collect();
    cells.sort_by_cached_key(|(_, cell, _)| {
        let ratio = cell.estimate(study.metric).comparison.ratio.unwrap_or(1.0);
        Reverse((cell.verdict(), (ratio.ln().abs() * 1e3) as u64))
    });
    cells.truncate(MOST_TIMELINES);
    tiny_sort::stable::sort_by_key(&mut cells, |&(index, _, _)| index);
    for (_, cell, run) in cells {
        document.chart(timeline(&study.label(cell), run));
    }
}
