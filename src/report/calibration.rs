//! The model beside what was measured: a row for each scenario, and how many of them agree.

use std::collections::BTreeSet;

use statrs::statistics::{Data, Median};

use super::document::{Column, Document, Table};
use crate::lab::calibration::live_loads::{self, Comparison, FIGURES, Figure};
use crate::lab::calibration::{backlogs, disasters, ratios};
use crate::results::{LoadVerdict, Outcomes};
use crate::values::units::Rate;

pub struct Sheet {
    /// The first row is the headings.
    pub rows: Vec<Vec<String>>,
    pub summary: Vec<String>,
}

impl Sheet {
    pub fn document(&self) -> Document {
        let figures = self.rows[0][1..].iter().map(Column::number);
        let columns = [Column::label(&self.rows[0][0])].into_iter().chain(figures);
        let mut document = Document::new("The model's error");
        document
            .table(Table::new(columns).with_rows(&self.rows[1..]))
            .list(self.summary.clone());
        document
    }

    pub fn of_backlogs(rows: &[backlogs::Row]) -> Self {
        let headings = [
            "scenario",
            "measured MiB/s",
            "modelled MiB/s",
            "error",
            "verdict",
            "regime",
            "stated error",
            "measured range",
            "modelled range",
        ];
        let group = |name: &str, holds: &dyn Fn(&backlogs::Row) -> bool| {
            let rows = rows.iter().filter(|row| holds(row));
            let count = rows.clone().count();
            let close = rows.clone().filter(|row| row.error.abs() <= 0.1).count();
            Some(format!(
                "{name} ({count}): {}; {close} within 10%, {} within the stated error",
                median_and_worst(rows.clone().map(|row| row.error))?,
                rows.filter(|row| row.on_target).count()
            ))
        };
        let regimes: BTreeSet<_> = rows.iter().map(|row| row.regime).collect();
        let of_regime = |regime| group(&format!("regime {regime}"), &|row| row.regime == regime);
        let summary = [
            group("all", &|_| true),
            group("without loss", &|row| !row.lossy),
            group("with loss", &|row| row.lossy),
        ];
        let summary = summary
            .into_iter()
            .chain(regimes.into_iter().map(of_regime));
        let headings = headings.map(String::from).into();
        Self {
            rows: [headings]
                .into_iter()
                .chain(rows.iter().map(backlog_cells))
                .collect(),
            summary: summary.flatten().collect(),
        }
    }

    pub fn of_ratios(rows: &[ratios::Row]) -> Self {
        let side = |side: &ratios::Side| {
            let ratio = side.ratio.map(|it| format!("{it:.3}"));
            [ratio.unwrap_or_default(), side.verdict.word().to_owned()]
        };
        let cells = |row: &ratios::Row| {
            let name = [format!("{}, against {}", row.change, row.baseline)];
            [&name[..], &side(&row.measured), &side(&row.modelled)].concat()
        };
        let count = |what: &str, holds: fn(&ratios::Row) -> bool| {
            let count = rows.iter().filter(|row| holds(row)).count();
            format!("{what}: {count} of {}", rows.len())
        };
        let errors =
            (rows.iter()).filter_map(|it| Some(it.modelled.ratio? / it.measured.ratio? - 1.0));
        let summary = [
            count("verdicts that are the same", ratios::Row::is_the_same),
            count("verdicts that are opposite", ratios::Row::is_opposite),
            count(
                "measured ratios in the model's interval",
                ratios::Row::is_covered,
            ),
        ];
        let headings = [
            "comparison",
            "measured",
            "its verdict",
            "modelled",
            "its verdict",
        ];
        let headings = headings.map(String::from).into();
        Self {
            rows: [headings]
                .into_iter()
                .chain(rows.iter().map(cells))
                .collect(),
            summary: summary
                .into_iter()
                .chain(median_and_worst(errors))
                .collect(),
        }
    }

    pub fn of_live_loads(rows: &[live_loads::Row]) -> Self {
        let headings = ["scenario", "verdict, real / model"].into_iter();
        let headings = headings.chain(FIGURES.iter().map(|it| it.heading));
        let count = |holds: &dyn Fn(&live_loads::Row) -> bool| {
            format!(
                "{} of {}",
                rows.iter().filter(|row| holds(row)).count(),
                rows.len()
            )
        };
        let of_figure = |figure: &Figure| {
            let compared = rows.iter().filter_map(|row| row.figure(figure));
            Some(format!(
                "{}: {} of {} within {:.0}%; {}",
                figure.heading,
                compared.clone().filter(|it| it.on_target).count(),
                compared.clone().count(),
                figure.tolerance * 100.0,
                median_and_worst(compared.filter_map(|it| it.error))?
            ))
        };
        let overall = [
            format!(
                "verdicts that agree: {}",
                count(&|row| row.measured_verdict == row.modelled_verdict)
            ),
            format!(
                "scenarios with every figure that near: {}",
                count(&|row| row.figures.iter().all(|it| it.on_target))
            ),
        ];
        let headings = headings.map(String::from).collect();
        Self {
            rows: [headings]
                .into_iter()
                .chain(rows.iter().map(live_cells))
                .collect(),
            summary: FIGURES
                .iter()
                .filter_map(of_figure)
                .chain(overall)
                .collect(),
        }
    }

    pub fn of_disasters(rows: &[disasters::Row]) -> Self {
        let headings = [
            "scenario",
            "verdict, real / model",
            "events, real / model",
            "worst time",
        ];
        let count = |what: &str, holds: fn(&disasters::Row) -> bool| {
            format!(
                "{what}: {} of {}",
                rows.iter().filter(|row| holds(row)).count(),
                rows.len()
            )
        };
        let on_time = format!(
            "and times within {:.0}% or one checkpoint",
            disasters::TOLERANCE * 100.0
        );
        Self {
            rows: [headings.map(String::from).into()]
                .into_iter()
                .chain(rows.iter().map(disaster_cells))
                .collect(),
            summary: vec![
                count("the same verdict", disasters::Row::verdicts_agree),
                count("and the same events in the same order", |it| {
                    it.verdicts_agree() && it.events_agree()
                }),
                count(&on_time, |it| it.on_target),
            ],
        }
    }
}

fn median_and_worst(errors: impl Iterator<Item = f64>) -> Option<String> {
    let errors: Vec<_> = errors.map(|error| error.abs() * 100.0).collect();
    let worst = errors.iter().copied().reduce(f64::max)?;
    let median = Data::new(errors).median();
    Some(format!("median error {median:.1}%, worst {worst:.1}%"))
}

fn backlog_cells(row: &backlogs::Row) -> Vec<String> {
    let rate = |bytes| {
        format!(
            "{:.2}",
            Rate::from_bytes_per_second(bytes).as_mib_per_second()
        )
    };
    let range = |outcomes: Option<Outcomes>| {
        outcomes.map_or_else(String::new, |it| {
            format!(
                "{}-{}",
                rate(it.low_bytes_per_second),
                rate(it.high_bytes_per_second)
            )
        })
    };
    vec![
        row.scenario.clone(),
        rate(row.measured_bytes_per_second),
        rate(row.modelled_bytes_per_second),
        format!("{:+.1}%", row.error * 100.0),
        if row.on_target { "ok" } else { "missed" }.to_owned(),
        row.regime.to_string(),
        format!("{:.0}%", row.stated_error * 100.0),
        range(row.measured_outcomes),
        range(row.modelled_outcomes),
    ]
}

fn both(sides: [Option<String>; 2], agree: bool) -> String {
    let sides = sides.map(|side| side.unwrap_or_else(|| "none".to_owned()));
    sides.join(" / ") + if agree { "" } else { " missed" }
}

/// Where the stories part, it gives the next event of each.
fn disaster_cells(row: &disasters::Row) -> Vec<String> {
    let verdicts = [row.measured_verdict, row.modelled_verdict];
    let stories = [&row.measured_events, &row.modelled_events];
    let next = stories.map(|it| Some(it.get(row.same_events)?.kind.to_string()));
    let worst = row.worst_time.map(|gap| {
        let events = stories.map(|it| &it[gap.index]);
        let times = events.map(|it| Some(format!("{:.1} s", it.at_seconds)));
        format!("{} {}", events[0].kind, both(times, row.times_agree()))
    });
    vec![
        row.scenario.clone(),
        both(
            verdicts.map(|it| Some(it?.to_string())),
            row.verdicts_agree(),
        ),
        match row.events_agree() {
            true => format!("the same {}", row.same_events),
            false => format!("after {}, {}", row.same_events, both(next, false)),
        },
        worst.unwrap_or_default(),
    ]
}

fn live_cells(row: &live_loads::Row) -> Vec<String> {
    let verdicts = [row.measured_verdict, row.modelled_verdict];
    let words = verdicts.map(|it| it.as_ref().map(LoadVerdict::to_string));
    let cell = |it: &Comparison| {
        let numbers = [it.measured, it.modelled].map(|it| it.map(|it| format!("{it:.2}")));
        both(numbers, it.on_target)
    };
    let figures = FIGURES
        .iter()
        .map(|it| row.figure(it).map(cell).unwrap_or_default());
    let first = [
        row.scenario.clone(),
        both(words, verdicts[0] == verdicts[1]),
    ];
    first.into_iter().chain(figures).collect()
}
