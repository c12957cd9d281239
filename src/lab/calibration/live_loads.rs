//! Each live load's modelled answer beside the one that real servers give.

use std::path::Path;

use serde::Serialize;

use super::scenarios::Scenario;
use super::{Plan, on_real_servers_and_the_model, relative_error};
use crate::results::{LoadVerdict, RunResult};
use crate::sys;
use crate::values::failure::Result;

/// A figure of an answer, and how near the model should come to it.
pub struct Figure {
    /// As in a result.
    pub name: &'static str,
    pub heading: &'static str,
    pub tolerance: f64,
    read: fn(&RunResult) -> Option<f64>,
}

pub const FIGURES: [Figure; 5] = [
    Figure {
        name: "commits_per_second",
        heading: "commits/s",
        tolerance: 0.1,
        read: RunResult::commits_per_second,
    },
    Figure {
        name: "commit_p50_ms",
        heading: "p50 ms",
        tolerance: 0.1,
        read: |run| Some(run.commit_latency()?.p50),
    },
    Figure {
        name: "commit_p99_ms",
        heading: "p99 ms",
        tolerance: 0.2,
        read: |run| Some(run.commit_latency()?.p99),
    },
    Figure {
        name: "peak_lag_ms",
        heading: "peak lag ms",
        tolerance: 0.1,
        read: |run| run.answer.as_ref()?.peak_lag_ms,
    },
    Figure {
        name: "catch_up_seconds",
        heading: "catch-up s",
        tolerance: 0.1,
        read: |run| {
            run.standbys
                .iter()
                .find_map(|it| it.outlook.as_ref()?.catch_up_seconds)
        },
    },
];

#[derive(Serialize)]
pub struct Row {
    pub scenario: String,
    pub measured_verdict: Option<LoadVerdict>,
    pub modelled_verdict: Option<LoadVerdict>,
    /// Those that either side has.
    pub figures: Vec<Comparison>,
    /// The warnings of the measured run.
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub name: &'static str,
    pub measured: Option<f64>,
    pub modelled: Option<f64>,
    /// As a share of what was measured. Null if one side lacks the figure, which is a miss.
    pub error: Option<f64>,
    pub on_target: bool,
}

impl Row {
    fn new(scenario: &Scenario, measured: &RunResult, modelled: &RunResult) -> Self {
        let verdict = |run: &RunResult| Some(run.answer.as_ref()?.verdict);
        let compare = |figure: &Figure| {
            let (measured, modelled) = ((figure.read)(measured), (figure.read)(modelled));
            let error = measured
                .zip(modelled)
                .map(|(real, model)| relative_error(real, model));
            measured.or(modelled).map(|_| Comparison {
                name: figure.name,
                measured,
                modelled,
                error,
                on_target: error.is_some_and(|error| error.abs() <= figure.tolerance),
            })
        };
        Self {
            scenario: scenario.label(),
            measured_verdict: verdict(measured),
            modelled_verdict: verdict(modelled),
            figures: FIGURES.iter().filter_map(compare).collect(),
            warnings: measured.warnings.clone(),
        }
    }

    pub fn figure(&self, figure: &Figure) -> Option<&Comparison> {
        self.figures.iter().find(|it| it.name == figure.name)
    }
}

/// `postgres` is the directory of the servers' programs.
pub fn compare(plan: &Plan, postgres: &Path, say: &dyn Fn(String)) -> Result<Vec<Row>> {
    let scenarios = Scenario::draw_live_loads(plan.seed, plan.scenarios);
    // The servers mostly wait, so a core carries more than one set of them.
    let jobs = sys::cores() as u32 + 1;
    let row =
        |scenario: &_, _: &_, measured: &_, modelled: &_| Row::new(scenario, measured, modelled);
    on_real_servers_and_the_model(plan, &scenarios, postgres, jobs, say, row)
}
