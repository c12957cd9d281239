//! Each backlog's modelled throughput beside the one that the kernel's TCP gives.

use serde::Serialize;
use statrs::statistics::{Data, Median, Statistics};

use super::measured_runs::MeasuredRuns;
use super::scenarios::Scenario;
use super::{Plan, measure, relative_error, resolve};
use crate::lab::run::DataSets;
use crate::network::link::LinkKind;
use crate::results::{Outcomes, Regime, RunResult};
use crate::spec::RunSpec;
use crate::values::failure::Result;
use crate::values::units::Rate;

/// Where chance decides how fast the kernel runs, one measured run says little.
const RUNS_BY_CHANCE: u64 = 5;

pub fn compare(plan: &Plan, say: &dyn Fn(String)) -> Result<Vec<Row>> {
    let mut reference = MeasuredRuns::open(plan, say)?;
    let scenarios = Scenario::draw_backlogs(plan.seed, plan.scenarios);
    let modelled = scenarios
        .iter()
        .map(|scenario| Modelled::of(scenario, plan.link))
        .collect::<Result<Vec<_>>>()?;
    let mut wanted: Vec<_> = modelled
        .iter()
        .flat_map(|it| it.to_measure.clone())
        .collect();
    // Runs of like length share the machine best.
    tiny_sort::stable::sort_by_key(&mut wanted, |(spec, _)| spec.measuring.duration());
    reference.complete(&wanted, plan.jobs)?;
    reference.repeat_starved(&wanted, 1)?;
    let compare = |(scenario, modelled): (&Scenario, &Modelled)| {
        let measured = modelled
            .to_measure
            .iter()
            .filter_map(|(spec, _)| reference.find(spec));
        Row::new(scenario, &modelled.results, &measured.collect::<Vec<_>>())
    };
    Ok(scenarios.iter().zip(&modelled).map(compare).collect())
}

/// One scenario on the model.
struct Modelled {
    results: Vec<RunResult>,
    /// The runs to hold them against, each with the rate that it is expected to have.
    to_measure: Vec<(RunSpec, Rate)>,
}

impl Modelled {
    fn of(scenario: &Scenario, measured: LinkKind) -> Result<Self> {
        let (mut results, mut to_measure) = (Vec::new(), Vec::new());
        for given in scenario.backlog_runs() {
            let result = measure(&DataSets::default(), &resolve(&given, LinkKind::Model)?)?;
            let (spec, rate) = (
                resolve(&given, measured)?,
                result.throughput().unwrap_or(Rate::ZERO),
            );
            let is_by_chance = result.model.as_ref().is_some_and(|model| {
                model.regime == Regime::Autotuning || model.outcomes.is_some_and(Outcomes::differ)
            });
            let count = if is_by_chance { RUNS_BY_CHANCE } else { 1 };
            to_measure.extend((0..count).map(|run| (spec.with_seed(spec.seed() + run), rate)));
            results.push(result);
        }
        Ok(Self {
            results,
            to_measure,
        })
    }
}

#[derive(Serialize)]
pub struct Row {
    pub scenario: String,
    pub lossy: bool,
    /// The mean of the runs with loss, and else their median.
    pub measured_bytes_per_second: f64,
    pub modelled_bytes_per_second: f64,
    /// The model's error, as a share of what was measured.
    pub error: f64,
    /// The measured figure lies within the error that the model states.
    pub on_target: bool,
    /// The warnings of the measured runs.
    pub warnings: Vec<String>,
    pub regime: Regime,
    pub stated_error: f64,
    /// Where chance decides, the lowest and the highest of each side.
    pub measured_outcomes: Option<Outcomes>,
    pub modelled_outcomes: Option<Outcomes>,
}

impl Row {
    fn new(scenario: &Scenario, modelled_runs: &[RunResult], measured_runs: &[&RunResult]) -> Self {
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
            error: relative_error(measured, modelled),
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
}
