//! Each scenario's modelled throughput beside its measured one, and the errors by regime.

use std::collections::BTreeSet;

use serde::Serialize;
use statrs::statistics::{Data, Median, Statistics};

use super::scenarios::Scenario;
use crate::cli::calibrate::print_table;
use crate::cli::output::{self, Format};
use crate::results::{Outcomes, Regime, RunResult};
use crate::values::failure::Result;
use crate::values::units::Rate;

#[derive(Serialize)]
pub struct Row {
    scenario: String,
    lossy: bool,
    /// The mean of the runs with loss, and else their median.
    measured_bytes_per_second: f64,
    modelled_bytes_per_second: f64,
    /// The model's error, as a share of what was measured.
    error: f64,
    /// The measured figure lies within the error that the model states.
    on_target: bool,
    /// The warnings of the measured runs.
    warnings: Vec<String>,
    regime: Regime,
    stated_error: f64,
    /// Where chance decides, the lowest and the highest of each side.
    measured_outcomes: Option<Outcomes>,
    modelled_outcomes: Option<Outcomes>,
}

impl Row {
    pub fn new(
        scenario: &Scenario,
        modelled_runs: &[RunResult],
        measured_runs: &[&RunResult],
    ) -> Self {
        let rate = |run: &RunResult| run.bytes_per_second.unwrap_or(0.0);
        let rates: Vec<_> = measured_runs.iter().copied().map(rate).collect();
        let outcomes = Outcomes {
            low_bytes_per_second: Statistics::min(&rates),
            high_bytes_per_second: Statistics::max(&rates),
        };
        let measured = if scenario.is_lossy() {
            rates.mean()
        } else {
            Data::new(rates).median()
        };
        let modelled = modelled_runs.iter().map(rate).mean();
        let facts = modelled_runs
            .first()
            .and_then(|run| run.model.clone())
            .unwrap_or_default();
        let is_by_chance = measured_runs.len() > modelled_runs.len();
        Self {
            scenario: scenario.label(),
            lossy: scenario.is_lossy(),
            measured_bytes_per_second: measured,
            modelled_bytes_per_second: modelled,
            error: (modelled - measured) / measured.max(1.0),
            on_target: (modelled - measured).abs() <= facts.error * modelled,
            warnings: measured_runs
                .iter()
                .flat_map(|run| run.warnings.clone())
                .collect(),
            regime: facts.regime,
            stated_error: facts.error,
            measured_outcomes: is_by_chance.then_some(outcomes),
            modelled_outcomes: facts.outcomes.filter(|_| is_by_chance),
        }
    }

    fn cells(&self) -> [String; 9] {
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
        [
            self.scenario.clone(),
            rate(self.measured_bytes_per_second),
            rate(self.modelled_bytes_per_second),
            format!("{:+.1}%", self.error * 100.0),
            if self.on_target { "ok" } else { "missed" }.to_owned(),
            self.regime.to_string(),
            format!("{:.0}%", self.stated_error * 100.0),
            range(self.measured_outcomes),
            range(self.modelled_outcomes),
        ]
    }
}

pub fn print(rows: &[Row], format: Format) -> Result<()> {
    if format == Format::Json {
        rows.iter()
            .try_for_each(|row| output::print(serde_json::json!(row)))?;
    } else {
        let columns = [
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
        print_table(columns, rows.iter().map(Row::cells).collect(), format)?;
    }
    let mut lines = vec![
        summary("all", rows.iter()),
        summary("without loss", rows.iter().filter(|row| !row.lossy)),
        summary("with loss", rows.iter().filter(|row| row.lossy)),
    ];
    for regime in rows.iter().map(|row| row.regime).collect::<BTreeSet<_>>() {
        lines.push(summary(
            &format!("regime {regime}"),
            rows.iter().filter(|row| row.regime == regime),
        ));
    }
    let text = lines.into_iter().flatten().collect::<Vec<_>>().join("\n");
    match format {
        Format::Table | Format::Mail | Format::Markdown => output::print(format_args!("\n{text}"))?,
        Format::Json | Format::Csv => output::say(text),
    }
    Ok(())
}

fn summary<'a>(name: &str, rows: impl Iterator<Item = &'a Row> + Clone) -> Option<String> {
    let errors: Vec<_> = rows.clone().map(|row| row.error.abs() * 100.0).collect();
    let (count, worst) = (errors.len(), errors.iter().copied().reduce(f64::max)?);
    let close = errors.iter().filter(|&&error| error <= 10.0).count();
    Some(format!(
        "- {name} ({count}): median error {:.1}%, worst {worst:.1}%; {close} within 10%, {} within the stated error",
        Data::new(errors).median(),
        rows.filter(|row| row.on_target).count()
    ))
}
