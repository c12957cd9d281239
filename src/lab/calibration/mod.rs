//! Holds the model against measurements, on random scenarios: backlogs against the kernel's TCP, and live loads
//! against real servers.

pub mod backlogs;
pub mod live_loads;
mod measured_runs;
mod scenarios;

use std::path::Path;

use crate::lab::run::{self, Asked, DataSets};
use crate::network::link::LinkKind;
use crate::results::RunResult;
use crate::spec::{Given, RunSpec};
use crate::values::failure::Result;
use crate::values::units::Spelling;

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

/// The model's error, as a share of what was measured.
fn relative_error(measured: f64, modelled: f64) -> f64 {
    (modelled - measured) / measured.max(f64::EPSILON)
}
