//! Tables with a row for each cell.

use super::comparison::other_changed_metrics;
use crate::answers::analysis::{Cell, Study};
use crate::report::document::{Column, Document, Field, Table, Tone};
use crate::report::metrics::{
    interval, margin, mean_of, present, times, tone_of_answer, verdict_word, wording,
};
use crate::report::optional::OptionalFigure;
use crate::report::text::ratio;
use crate::results::RunResult;
use crate::spec::Setting;
use crate::values::metric::Metric;
use crate::values::stats::Verdict;

/// A browser takes minutes to lay out much longer tables.
const MOST_CELLS: usize = 2000;

/// A column, and how a cell fills it.
type Filled<'a> = (Column, Box<dyn Fn(&Cell) -> Option<Field> + 'a>);

fn filled<'a, T: Into<Field>>(
    column: Column,
    field: impl Fn(&Cell) -> Option<T> + 'a,
) -> Filled<'a> {
    (column, Box::new(move |cell| field(cell).map(Into::into)))
}

fn table(study: &Study, columns: Vec<Filled>) -> Table {
    let keys: Vec<_> = match study.usual_settings().is_empty() {
        true => study
            .group_axes()
            .iter()
            .map(|axis| {
                filled(Column::key(&axis.name), |cell| {
                    Some(axis.shown(cell).to_owned())
                })
            })
            .collect(),
        false => vec![filled(Column::label("settings"), |cell| {
            Some(study.group_label(cell))
        })],
    };
    let compared = study.compared().map(|axis| {
        filled(Column::key(&axis.name), |cell| {
            Some(axis.shown(cell).to_owned())
        })
    });
    let (columns, fields): (Vec<_>, Vec<_>) =
        keys.into_iter().chain(compared).chain(columns).unzip();
    let row = |cell| {
        fields
            .iter()
            .map(move |field| field(cell).unwrap_or_default())
    };
    Table::new(columns).with_rows(study.cells.iter().take(MOST_CELLS).map(row))
}

/// The study's metric, and the ratio of each other one that changed.
pub fn brief(study: &Study) -> Table {
    let metric = study.metric;
    let mut columns = vec![answer(), mean(metric)];
    match study.compared() {
        Some(_) => columns.extend(comparison(metric)),
        None => columns.push(error(metric)),
    }
    let others = other_changed_metrics(study).into_iter().map(change);
    let asked_for = OptionalFigure::worth_showing(study).filter(|it| it.is_asked_for);
    columns.extend(
        asked_for
            .map(optional)
            .map(|(column, field)| (column.spare(1), field)),
    );
    let spare = others.chain([limit(), advised()]);
    columns.extend(spare.map(|(column, field)| (column.spare(0), field)));
    table(study, columns)
}

pub fn add_all(document: &mut Document, study: &Study) {
    let metric = study.metric;
    let mut columns = vec![answer(), mean(metric), error(metric)];
    columns.extend(
        study
            .compared()
            .into_iter()
            .flat_map(|_| comparison(metric)),
    );
    columns.push(limit());
    columns.push(filled(Column::number("runs"), move |cell| {
        let doubt = if cell.warnings().is_empty() { "" } else { "!" };
        Some(format!("{}{doubt}", cell.run_count(metric)))
    }));
    // Unless replay is held back, it only repeats the throughput.
    let holds_replay =
        |it: &Cell| it.setup.has(Setting::ApplyRate) || it.setup.has(Setting::Postgres);
    let changed = other_changed_metrics(study);
    for other in present(study).filter(|&other| other != metric) {
        // CPU time has its columns among the optional figures, where it matters.
        let is_dull = other.is_cpu_time()
            || (other == Metric::Replay && !study.cells.iter().any(holds_replay));
        if !is_dull {
            columns.push(mean(other));
        }
        if !is_dull || changed.contains(&other) {
            columns.push(change(other));
        }
    }
    let figures = OptionalFigure::worth_showing(study).filter(|it| it.key != wording(metric).key);
    columns.extend(figures.map(optional));
    columns.push(advised());
    document.table(table(study, columns));
    if study.cells.len() > MOST_CELLS {
        let all = study.cells.len();
        document.note(format!(
            "These are the first {MOST_CELLS} of {all} cells; --format csv has all."
        ));
    }
}

pub fn tone_of_verdict(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Faster => Tone::Good,
        Verdict::Slower => Tone::Bad,
        _ => Tone::Plain,
    }
}

fn answer<'a>() -> Filled<'a> {
    filled(Column::text("answer"), |cell| {
        let verdict = cell.verdict()?;
        Some(Field::toned(tone_of_answer(verdict), verdict.to_string()))
    })
}

fn mean<'a>(metric: Metric) -> Filled<'a> {
    filled(Column::number(wording(metric).heading), move |cell| {
        Some(mean_of(cell, metric))
    })
}

fn error<'a>(metric: Metric) -> Filled<'a> {
    filled(Column::number("+/-"), move |cell| {
        cell.estimate(metric).margin().map(margin)
    })
}

fn comparison<'a>(metric: Metric) -> [Filled<'a>; 3] {
    let of = move |cell: &Cell| cell.estimate(metric).comparison;
    [
        filled(Column::number("ratio"), move |cell| {
            (!cell.is_baseline()).then(|| times(of(cell)))
        }),
        filled(Column::number("interval"), move |cell| interval(of(cell))),
        filled(Column::text("verdict"), move |cell| {
            let verdict = of(cell).ratio.and(Some(of(cell).verdict))?;
            Some(Field::toned(
                tone_of_verdict(verdict),
                verdict_word(verdict, metric),
            ))
        }),
    ]
}

/// Another metric's ratio and verdict, in one column.
fn change<'a>(metric: Metric) -> Filled<'a> {
    filled(Column::text(format!("{metric} ratio")), move |cell| {
        let comparison = cell.estimate(metric).comparison;
        let word = match comparison.ratio.and(Some(comparison.verdict))? {
            Verdict::Baseline => return None,
            Verdict::Inconclusive => "?",
            Verdict::NoDifference => "same",
            verdict => verdict_word(verdict, metric),
        };
        let text = format!("{} {word}", times(comparison));
        Some(Field::toned(tone_of_verdict(comparison.verdict), text))
    })
}

fn optional<'a>(figure: &'static OptionalFigure) -> Filled<'a> {
    filled(Column::number(figure.heading), |cell| {
        figure.of(cell).map(figure.show)
    })
}

fn limit<'a>() -> Filled<'a> {
    filled(Column::text("limit"), |cell| match cell.is_unhindered() {
        true => Some("none".to_owned()),
        false => cell.limit().map(|limit| limit.to_string()),
    })
}

fn advised<'a>() -> Filled<'a> {
    let of_run = |run: &RunResult| {
        let outcome = run.advice.as_ref()?.verified.as_ref()?;
        Some(match outcome.verdict {
            Some(verdict) => verdict.to_string(),
            None => format!("{}x", ratio(outcome.ratio?)),
        })
    };
    filled(Column::text("with advice"), move |cell| {
        cell.typical_run().and_then(of_run)
    })
}
