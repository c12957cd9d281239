//! Holds the model against measurements, on random scenarios: backlogs against the kernel's TCP, and live loads
//! and disasters against real servers.

pub mod backlogs;
pub mod disasters;
pub mod live_loads;
mod measured_runs;
pub mod ratios;
mod scenarios;

use std::path::Path;

use measured_runs::MeasuredRuns;
use scenarios::Scenario;

use crate::backends::postgres::Installation;
use crate::lab::run::{self, Asked, DataSets};
use crate::network::link::LinkKind;
use crate::results::RunResult;
use crate::spec::{Given, RunSpec};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Rate, Spelling};
use crate::wal::PgVersion;

pub struct Plan<'a> {
    pub seed: u64,
    pub scenarios: usize,
    /// The measured link.
    pub link: LinkKind,
    /// How many measured runs go at once.
    pub jobs: Option<u32>,
    /// A results file that keeps the measured runs. Those that it holds are not made again.
    pub measurements: Option<&'a Path>,
}

fn measure(data_sets: &DataSets, spec: &RunSpec) -> Result<RunResult> {
    run::measure(data_sets, spec, Asked::default(), &mut |_| {})
}

fn resolve(given: &Given, link: LinkKind) -> Result<RunSpec> {
    let mut given = given.clone();
    given.insert("link".to_owned(), link.spell());
    RunSpec::resolve(&given)
}

/// Makes a `row` of each scenario's run on real servers and its run on the model, in that order. Unless the plan
/// says otherwise, so many `jobs` go at once.
fn on_real_servers_and_the_model<R>(
    plan: &Plan,
    scenarios: &[Scenario],
    postgres: &Path,
    jobs: u32,
    say: &dyn Fn(String),
    row: impl Fn(&Scenario, &RunSpec, &RunResult, &RunResult) -> R,
) -> Result<Vec<R>> {
    let on_real_servers = |scenario: &Scenario| {
        let mut given = scenario.settings.clone();
        given.insert("postgres".to_owned(), postgres.to_owned().spell());
        Ok((resolve(&given, plan.link)?, Rate::ZERO))
    };
    let wanted: Vec<_> = scenarios
        .iter()
        .map(on_real_servers)
        .collect::<Result<_>>()?;
    if let Some((first, _)) = wanted.first() {
        run::check(first)?;
    }
    let mut reference = MeasuredRuns::open(plan, say)?;
    reference.complete(&wanted, plan.jobs.or(Some(jobs)))?;
    // What becomes of a lost slot depends on it.
    let version = PgVersion::parse(&Installation::open(postgres)?.version.major().to_string()).ok();
    let compare = |(scenario, (spec, _)): (&Scenario, &(RunSpec, Rate))| {
        let measured = reference.find(spec);
        let measured = measured.ok_or_else(|| Failure::failed("a run vanished"))?;
        let mut given = scenario.settings.clone();
        given.extend(version.map(|it| ("pg_version".to_owned(), it.spell())));
        let modelled = measure(&DataSets::default(), &resolve(&given, LinkKind::Model)?)?;
        Ok(row(scenario, spec, measured, &modelled))
    };
    scenarios.iter().zip(&wanted).map(compare).collect()
}

/// The model's error, as a share of what was measured.
fn relative_error(measured: f64, modelled: f64) -> f64 {
    (modelled - measured) / measured.max(f64::EPSILON)
}
