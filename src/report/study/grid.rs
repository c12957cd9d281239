//! Many cells in few lines: a column for each compared value, and a row for each region of the others.

use std::collections::BTreeSet;

use super::method;
use super::regions::{Region, median, regions};
use super::table::tone_of_verdict;
use crate::answers::analysis::{Axis, Cell, Study};
use crate::report::document::{Column, Document, Field, Table};
use crate::report::metrics::{mean_of, times, tone_of_answer, wording};
use crate::results::LoadVerdict;
use crate::values::stats::Verdict;

const MOST_ROWS: usize = 30;
const MOST_COLUMNS: usize = 8;
/// The keys of a wider row would leave a mail no room for figures.
const WIDEST_KEYS: usize = 56;

pub fn add(document: &mut Document, study: &Study) {
    let Some(compared) = study.compared() else {
        return;
    };
    // Ratios mean little where a load is not carried, and the answers are what was asked.
    let shows_answers = study
        .cells
        .iter()
        .any(|it| it.verdict() > Some(LoadVerdict::Yes));
    let (regions, ranks) = (regions(study, MOST_ROWS), columns(study, compared));
    let (key_columns, keys) = keys(study, &regions);
    let baseline = study.cells.iter().find(|cell| cell.is_baseline());
    let baseline = baseline.map(|cell| compared.rank(&cell.setup));
    let headings = ranks
        .iter()
        .rev()
        .enumerate()
        .rev()
        .map(|(from_end, &rank)| {
            let column = Column::number(&compared.names[rank]);
            match from_end == 0 || Some(rank) == baseline {
                true => column,
                // Where room is short every second one goes first, so that the others stay evenly spread.
                false => column.spare(from_end.trailing_zeros() as usize),
            }
        });
    let mut table = Table::new(key_columns.into_iter().chain(headings));
    for (region, keys) in regions.iter().zip(keys) {
        let cells = region.by_value(compared);
        let fields = ranks.iter().map(|rank| match cells.get(rank) {
            None => Field::default(),
            Some(cells) if shows_answers => answers(study, cells),
            Some(cells) => ratios(study, cells),
        });
        table.row(keys.into_iter().map(Field::from).chain(fields));
    }

    let figure = wording(study.metric).in_legend();
    let mut legend = format!("The columns are the values of {} that fit", compared.name);
    legend += &match shows_answers {
        true => format!(". A cell shows its answer, or its {figure} if that is yes."),
        false => format!(
            ". The baseline shows its {figure}, and the others their ratio to it: + better, - \
             worse, = the same, ? inconclusive."
        ),
    };
    if regions.iter().any(|region| region.groups.len() > 1) {
        legend += " A row that spans settings shows the median";
        legend += if shows_answers {
            "."
        } else {
            ", with * where verdicts differ."
        };
    }
    document.table(table).note(method::in_brief(study, &legend));
}

/// The baseline's, and others that are evenly spread.
fn columns(study: &Study, compared: &Axis) -> BTreeSet<usize> {
    let last = compared.values.len() - 1;
    let baseline = study.cells.iter().find(|cell| cell.is_baseline());
    let spread = (0..MOST_COLUMNS).map(|step| (step * last).div_ceil(MOST_COLUMNS - 1));
    spread
        .chain(baseline.map(|it| compared.rank(&it.setup)))
        .collect()
}

/// A column for each setting that tells rows apart, or one label where those would be too many.
fn keys(study: &Study, regions: &[Region]) -> (Vec<Column>, Vec<Vec<String>>) {
    let (mut columns, mut rows, mut width) = (Vec::new(), vec![Vec::new(); regions.len()], 0);
    for axis in study.group_axes() {
        let values: Vec<_> = regions.iter().map(|region| region.values(axis)).collect();
        let Some(widest) = values.iter().flatten().map(String::len).max() else {
            continue;
        };
        width += widest.max(axis.name.len()) + 2;
        columns.push(Column::key(&axis.name));
        for (row, values) in rows.iter_mut().zip(values) {
            row.push(values.unwrap_or_else(|| "any".to_owned()));
        }
    }
    if width <= WIDEST_KEYS && study.usual_settings().is_empty() {
        return (columns, rows);
    }
    let labels = regions.iter().map(|region| vec![region.label(study)]);
    (vec![Column::label("settings")], labels.collect())
}

fn figure(study: &Study, cells: &[&Cell]) -> String {
    let middle = median(cells, |cell| cell.estimate(study.metric).mean());
    mean_of(middle.unwrap_or(cells[0]), study.metric)
}

fn ratios(study: &Study, cells: &[&Cell]) -> Field {
    let comparison = |cell: &Cell| cell.estimate(study.metric).comparison;
    let compared: Vec<_> = cells
        .iter()
        .copied()
        .filter(|it| !it.is_baseline())
        .collect();
    let Some(middle) = median(&compared, |cell| comparison(cell).ratio) else {
        return figure(study, cells).into();
    };
    let (verdict, ratio) = (comparison(middle).verdict, times(comparison(middle)));
    if compared.iter().any(|it| comparison(it).verdict != verdict) {
        return format!("{ratio}*").into();
    }
    let mark = match verdict {
        Verdict::Faster => '+',
        Verdict::Slower => '-',
        Verdict::NoDifference => '=',
        Verdict::Baseline | Verdict::Inconclusive => '?',
    };
    Field::toned(tone_of_verdict(verdict), format!("{ratio}{mark}"))
}

fn answers(study: &Study, cells: &[&Cell]) -> Field {
    let worst = cells.iter().filter_map(|cell| cell.verdict()).max();
    let Some(worst) = worst.filter(|&worst| worst != LoadVerdict::Yes) else {
        return figure(study, cells).into();
    };
    let text = match cells
        .iter()
        .filter(|it| it.verdict() == Some(worst))
        .count()
    {
        count if count == cells.len() => worst.to_string(),
        count => format!("{count}/{} {worst}", cells.len()),
    };
    Field::toned(tone_of_answer(worst), text)
}
