//! The verdict of a modelled sweep beside that of the same sweep on the kernel.

use std::cmp::Reverse;

use serde::Serialize;

use super::measured_runs::MeasuredRuns;
use super::scenarios::Scenario;
use super::{Plan, measure, resolve};
use crate::answers::analysis::{Cell, Comparison};
use crate::lab::run::DataSets;
use crate::lab::sweep::SEEDS_ON_THE_MODEL;
use crate::network::link::LinkKind;
use crate::results::RunResult;
use crate::results::setup::Setup;
use crate::spec::{RunSpec, Setting};
use crate::values::failure::Result;
use crate::values::metric::Metric;
use crate::values::stats::Verdict;
use crate::values::units::Rate;

/// The kernel's side has the first number of seeds, and the second where those leave it inconclusive. The two looks
/// share one risk.
const LOOKS: [u64; 2] = [3, 9];
/// These runs are light, and one at a time the lossy ones would take an hour.
const FEW_JOBS: u32 = 4;
const DURATION: &str = "5s";
/// For the kernel. The model runs as long as it does in any sweep.
const DURATION_UNDER_LOSS: &str = "60s";

#[derive(Serialize)]
pub struct Row {
    pub baseline: String,
    pub change: String,
    pub measured: Side,
    pub modelled: Side,
}

#[derive(Serialize)]
pub struct Side {
    pub ratio: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub verdict: Verdict,
}

impl Side {
    fn of([baseline, changed]: [Vec<&RunResult>; 2]) -> Self {
        let cell = |runs: Vec<_>| Some(Cell::new(Setup::of(*runs.first()?), runs));
        let cells = cell(changed).zip(cell(baseline));
        let comparison = cells.map_or(Comparison::NONE, |(changed, baseline)| {
            Comparison::new(&changed, &baseline, Metric::Throughput, LOOKS.len())
        });
        Self {
            ratio: comparison.ratio,
            interval: comparison.interval.map(|it| [it.low, it.high]),
            verdict: comparison.verdict,
        }
    }
}

impl Row {
    /// Two sides that cannot tell do not count as agreeing.
    pub fn is_the_same(&self) -> bool {
        let verdict = self.measured.verdict;
        verdict == self.modelled.verdict && verdict != Verdict::Inconclusive
    }

    pub fn is_opposite(&self) -> bool {
        matches!(
            (self.measured.verdict, self.modelled.verdict),
            (Verdict::Faster, Verdict::Slower) | (Verdict::Slower, Verdict::Faster)
        )
    }

    /// Whether the kernel's ratio lies in the model's interval.
    pub fn is_covered(&self) -> bool {
        let both = self.measured.ratio.zip(self.modelled.interval);
        both.is_some_and(|(ratio, [low, high])| (low..=high).contains(&ratio))
    }
}

/// One side of a comparison.
struct Runs {
    modelled: Vec<RunResult>,
    real: RunSpec,
    seeds: u64,
}

impl Runs {
    fn of(scenario: &Scenario, link: LinkKind) -> Result<Self> {
        let (duration, seeds) = match scenario.is_lossy() {
            true => ([DURATION_UNDER_LOSS, "auto"], SEEDS_ON_THE_MODEL),
            false => ([DURATION; 2], 1),
        };
        let on = |link, duration: &str| {
            let mut given = scenario.settings.clone();
            given.insert(Setting::Duration.name().into(), duration.into());
            resolve(&given, link)
        };
        let (real, model) = (on(link, duration[0])?, on(LinkKind::Model, duration[1])?);
        let play = |seed| measure(&DataSets::default(), &model.with_seed(seed));
        let modelled: Vec<_> = (1..=seeds.into()).map(play).collect::<Result<_>>()?;
        Ok(Self {
            modelled,
            real,
            seeds: 0,
        })
    }

    /// Each with the rate that it is expected to have.
    fn to_measure(&self) -> impl Iterator<Item = (RunSpec, Rate)> {
        let rate = self.modelled[0].throughput().unwrap_or(Rate::ZERO);
        (1..=self.seeds).map(move |seed| (self.real.with_seed(seed), rate))
    }
}

fn measured(sides: &[Runs; 2], reference: &MeasuredRuns) -> Side {
    let found = |runs: &Runs| {
        (runs
            .to_measure()
            .filter_map(|(spec, _)| reference.find(&spec)))
        .collect()
    };
    Side::of(sides.each_ref().map(found))
}

pub fn compare(plan: &Plan, say: &dyn Fn(String)) -> Result<Vec<Row>> {
    let mut reference = MeasuredRuns::open(plan, say)?;
    let drawn = Scenario::draw_comparisons(plan.seed, plan.scenarios);
    let sides_of = |(baseline, change): &(Scenario, Scenario)| {
        let settings = baseline.settings.clone().into_iter();
        let changed = Scenario {
            settings: settings.chain(change.settings.clone()).collect(),
        };
        Ok([
            Runs::of(baseline, plan.link)?,
            Runs::of(&changed, plan.link)?,
        ])
    };
    let mut sides: Vec<_> = drawn.iter().map(sides_of).collect::<Result<_>>()?;
    for seeds in LOOKS {
        let mut wanted = Vec::new();
        let is_open =
            |it: &&mut [Runs; 2]| measured(it, &reference).verdict == Verdict::Inconclusive;
        for runs in sides.iter_mut().filter(is_open).flatten() {
            runs.seeds = seeds;
            wanted.extend(runs.to_measure());
        }
        // The short runs fill the gaps that the long ones leave, and a cell's repeats meet different moments.
        tiny_sort::stable::sort_by_key(&mut wanted, |(spec, _)| {
            (Reverse(spec.measuring.duration()), spec.seed())
        });
        reference.complete(&wanted, plan.jobs)?;
        reference.repeat_starved(&wanted, FEW_JOBS)?;
    }
    let row = |((baseline, change), sides): (&(Scenario, Scenario), &[Runs; 2])| Row {
        baseline: baseline.label(),
        change: change.label(),
        measured: measured(sides, &reference),
        modelled: Side::of(sides.each_ref().map(|it| it.modelled.iter().collect())),
    };
    Ok(drawn.iter().zip(&sides).map(row).collect())
}
