//! `walsim calibrate --model`: the model's error against a measured link.

mod comparison;
mod measured_runs;
mod scenarios;

use std::path::PathBuf;

use comparison::Row;
use measured_runs::MeasuredRuns;
use scenarios::Scenario;

use super::output::{self, Format};
use crate::lab::run;
use crate::network::link::{self, LinkKind};
use crate::results::{Outcomes, Regime, RunResult};
use crate::spec::RunSpec;
use crate::values::failure::{Failure, Result};
use crate::values::units::{Rate, Spelling};

/// Where chance decides how fast the kernel runs, one measured run says little.
const RUNS_BY_CHANCE: u64 = 5;

#[derive(clap::Args)]
#[group(id = "model-calibration")]
pub struct Args {
    /// Compare the model link with a measured one on random scenarios, in place of the trials
    #[arg(long, conflicts_with_all = ["only", "full"])]
    model: bool,
    /// With --model: how many random scenarios to compare
    #[arg(long, value_name = "COUNT", default_value_t = 50, requires = "model")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    scenarios: u16,
    /// With --model: the seed from which the scenarios are drawn
    #[arg(long, value_name = "NUMBER", default_value_t = 1, requires = "model")]
    seed: u64,
    /// With --model: keep the measured runs in this results file, and reuse those that it holds
    #[arg(long, value_name = "FILE", requires = "model")]
    measurements: Option<PathBuf>,
    /// With --model: how many measured runs go at once; by default as many as the machine seems to carry
    #[arg(long, value_name = "COUNT", requires = "model")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    jobs: Option<u32>,
}

impl Args {
    pub fn is_wanted(&self) -> bool {
        self.model
    }
}

pub fn run(args: &Args, link: Option<LinkKind>, format: Format) -> Result<()> {
    let link = match link.unwrap_or(LinkKind::Tun) {
        kind @ (LinkKind::Tun | LinkKind::Netem) => link::choose(kind)?.kind,
        kind => {
            return Err(Failure::input(format!(
                "the model cannot be held against link {kind}; use tun or netem"
            )));
        }
    };
    let mut reference = args
        .measurements
        .as_deref()
        .map_or_else(|| Ok(MeasuredRuns::default()), MeasuredRuns::kept_in)?;
    let scenarios = Scenario::draw(args.seed, args.scenarios.into());
    output::say(format_args!(
        "modelling {} scenarios, then measuring them on {link}",
        scenarios.len()
    ));
    let modelled = scenarios
        .iter()
        .map(|scenario| model(scenario, link))
        .collect::<Result<Vec<_>>>()?;
    let mut wanted: Vec<_> = modelled
        .iter()
        .flat_map(|it| it.to_measure.clone())
        .collect();
    // Runs of like length share the machine best.
    wanted.sort_by_key(|(spec, _)| spec.measuring.duration());
    reference.complete(&wanted, args.jobs)?;
    let compare = |(scenario, modelled): (&Scenario, &Modelled)| {
        let measured = modelled
            .to_measure
            .iter()
            .filter_map(|(spec, _)| reference.find(spec));
        Row::new(scenario, &modelled.results, &measured.collect::<Vec<_>>())
    };
    let rows: Vec<_> = scenarios.iter().zip(&modelled).map(compare).collect();
    comparison::print(&rows, format)
}

/// One scenario on the model.
struct Modelled {
    results: Vec<RunResult>,
    /// The runs to hold them against, each with the rate that it is expected to have.
    to_measure: Vec<(RunSpec, Rate)>,
}

fn model(scenario: &Scenario, measured: LinkKind) -> Result<Modelled> {
    let (mut results, mut to_measure) = (Vec::new(), Vec::new());
    for mut given in scenario.runs() {
        let mut on = |link: LinkKind| {
            given.insert("link".to_owned(), link.spell());
            RunSpec::resolve(&given)
        };
        let result = run::measure(
            &Default::default(),
            &on(LinkKind::Model)?,
            Default::default(),
            &mut |_| {},
        )?;
        let (spec, rate) = (on(measured)?, result.throughput().unwrap_or(Rate::ZERO));
        let is_by_chance = result.model.as_ref().is_some_and(|model| {
            model.regime == Regime::Autotuning || model.outcomes.is_some_and(Outcomes::differ)
        });
        let count = if is_by_chance { RUNS_BY_CHANCE } else { 1 };
        to_measure.extend((0..count).map(|run| (spec.with_seed(spec.seed() + run), rate)));
        results.push(result);
    }
    Ok(Modelled {
        results,
        to_measure,
    })
}
