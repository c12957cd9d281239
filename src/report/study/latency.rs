//! The whole distribution of commit latency, with each baseline beside its variants.

use crate::answers::analysis::{Cell, Study};
use crate::report::document::{Along, Chart, Column, Document, Field, Line, Panel, Table, Unit};
use crate::report::metrics::{mean_of, tone_of_answer};
use crate::report::text::significant;
use crate::values::metric::Metric;

/// There are no more colours that all can tell apart.
const MOST_LINES: usize = 7;
const MOST_GROUPS: usize = 6;
const IN_THE_TABLE: [f64; 5] = [0.0, 50.0, 90.0, 99.0, 100.0];

/// Pairs of a percentile and its milliseconds, as the mean of the cell's runs.
fn curve(cell: &Cell) -> Vec<(f64, f64)> {
    let curves = cell.good_runs().filter_map(|run| run.commits.as_ref());
    let mut points: Vec<_> = curves.flat_map(|it| &it.commit_latency_curve).collect();
    tiny_sort::stable::sort_by(&mut points, |a, b| a.0.total_cmp(&b.0));
    let mean = |alike: &[&(f64, f64)]| {
        let sum: f64 = alike.iter().map(|it| it.1).sum();
        (alike[0].0, sum / alike.len() as f64)
    };
    points.chunk_by(|a, b| a.0 == b.0).map(mean).collect()
}

/// Those in which the slow commits change most, in the study's order.
fn groups<'a>(study: &'a Study) -> Vec<&'a [Cell<'a>]> {
    let distance = |group: &[Cell]| {
        let ratios = group.iter().map(|it| it.estimate(Metric::CommitP99));
        let ratios = ratios.filter_map(|it| it.comparison.ratio);
        ratios.map(|it| it.ln().abs()).reduce(f64::max)
    };
    let groups = study.groups().enumerate();
    let mut groups: Vec<_> = groups
        .filter_map(|(index, group)| Some((index, distance(group)?, group)))
        .collect();
    tiny_sort::stable::sort_by(&mut groups, |a, b| b.1.total_cmp(&a.1));
    groups.truncate(MOST_GROUPS);
    tiny_sort::stable::sort_by_key(&mut groups, |it| it.0);
    groups.into_iter().map(|it| it.2).collect()
}

fn name(percentile: f64) -> String {
    match percentile {
        0.0 => "min".to_owned(),
        100.0 => "max".to_owned(),
        _ => percentile.to_string(),
    }
}

pub fn add_chart(document: &mut Document, study: &Study) {
    let groups = groups(study);
    let (Some(compared), Some(first)) = (study.compared(), groups.first()) else {
        return;
    };
    let percentiles: Vec<_> = curve(&first[0]).iter().map(|it| it.0).collect();
    let line = |cell: &Cell| {
        let point = |(percentile, ms): (f64, f64)| {
            let step = percentiles.iter().position(|&it| it == percentile)?;
            Some((step as f64, ms / 1e3))
        };
        Line::new(
            compared.shown(cell),
            curve(cell).into_iter().filter_map(point),
        )
    };
    let panel = |group: &&[Cell]| {
        let stride = group.len().div_ceil(MOST_LINES);
        let cells = group.iter().rev().enumerate().rev();
        let cells = cells.filter(|(from_end, cell)| from_end % stride == 0 || cell.is_baseline());
        let lines = cells.map(|(_, cell)| line(cell));
        Panel::new(study.group_label(&group[0]), Unit::Seconds, lines)
    };
    document.chart(Chart {
        title: "How long commits take".to_owned(),
        along: Along::Steps {
            name: "percentile of commits".to_owned(),
            is_ordered: true,
            labels: percentiles.iter().copied().map(name).collect(),
        },
        panels: groups.iter().map(panel).collect(),
    });
}

/// The same for a mail, with the answer and the lag. Gives whether it had anything to add.
pub fn add_tables(document: &mut Document, study: &Study) -> bool {
    let (Some(compared), groups) = (study.compared(), groups(study)) else {
        return false;
    };
    let heading = |percentile: f64| match name(percentile) {
        word if word.starts_with('m') => Column::number(word),
        number => Column::number(format!("p{number}")),
    };
    let row = |cell: &Cell| {
        let curve = curve(cell);
        let at = |percentile| {
            let point = curve.iter().find(|it| it.0 == percentile);
            Field::from(point.map(|it| significant(it.1, None)).unwrap_or_default())
        };
        let answer = cell.verdict();
        let answer = answer.map(|it| Field::toned(tone_of_answer(it), it.to_string()));
        let mut row = vec![compared.shown(cell).into(), answer.unwrap_or_default()];
        row.extend(IN_THE_TABLE.map(at));
        row.push(mean_of(cell, Metric::Lag).into());
        row
    };
    for group in &groups {
        let mut columns = vec![Column::key(&compared.name), Column::text("keeps up")];
        columns.extend(IN_THE_TABLE.map(heading));
        columns.push(Column::number("mean lag"));
        let label = Some(study.group_label(&group[0])).filter(|it| !it.is_empty());
        document.paragraph(label.map(|it| format!("At {it}:")).unwrap_or_default());
        document.table(Table::new(columns).with_rows(group.iter().map(row)));
    }
    if !groups.is_empty() {
        document.note("The percentiles are of commit latency, in ms.");
    }
    !groups.is_empty()
}
