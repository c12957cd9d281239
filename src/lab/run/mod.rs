//! One run: a lab, the nodes in it, and the result.

mod child;
mod experiment;
mod forecast;
mod nodes;
mod recorder;
mod sample;
mod source;
mod wal_compression;

pub use child::serve_lab;
pub use forecast::{check, expected_warmup};
pub use nodes::postgres::{DataSets, Preparing};
pub use recorder::measure_recorded;
pub use sample::{Cpu, Sample, SenderTimes};
pub use source::{open_branch, open_source, server_for};

use crate::answers::judge::{Conclusion, FollowUp, Observed, conclude};
use crate::results::{Measurement, RunResult, Second, Warning};
use crate::spec::{RunSpec, Setting};
use crate::values::failure::{Context, FailureKind, Result};
use crate::values::units::Spelling;

/// What happens while a result is being made.
pub enum Event<'a> {
    /// A second of the first run has passed.
    Second(&'a Second),
    Preparing(Preparing),
    FollowingUp(FollowUp),
    TryingAdvice,
}

/// Makes the run in a lab of its own, then the further runs that its verdict needs. With `verify_advice` it
/// does all that again with the advice taken. Only the first run can fail it, or an interruption.
pub fn measure(
    spec: &RunSpec,
    verify_advice: bool,
    on_event: &mut dyn FnMut(Event),
) -> Result<RunResult> {
    measure_reusing(&DataSets::default(), spec, verify_advice, on_event)
}

/// The same, with the tables and backlogs that earlier runs have prepared.
pub fn measure_reusing(
    data_sets: &DataSets,
    spec: &RunSpec,
    verify_advice: bool,
    on_event: &mut dyn FnMut(Event),
) -> Result<RunResult> {
    let first = gather_and_judge(data_sets, spec, on_event)?;
    if !verify_advice || first.result.advice.is_none() {
        return Ok(first.result);
    }
    let Some(advised) = first.advised(spec) else {
        let mut result = first.result;
        result.warn(&Warning::AdviceCannotBeTried);
        return Ok(result);
    };
    on_event(Event::TryingAdvice);
    let second = advised.and_then(|changed| {
        apart_from_stored_wal(&changed, |changed| {
            gather_and_judge(data_sets, changed, &mut |_| {})
        })
    });
    Ok(first.verified_by(unless_interrupted(second)?))
}

/// One run of simulated nodes in a lab of its own, with no further runs and no judgement.
pub fn measure_unjudged(spec: &RunSpec) -> Result<Measurement> {
    child::measure(spec, None, &mut |_| {})
}

fn measure_once(
    data_sets: &DataSets,
    spec: &RunSpec,
    on_event: &mut dyn FnMut(Event),
) -> Result<Measurement> {
    let data_set = data_sets.for_run(spec, &mut |step| on_event(Event::Preparing(step)))?;
    let data = data_set.as_ref().map(|set| &set.data);
    child::measure(spec, data, &mut |second| on_event(Event::Second(second)))
}

fn gather_and_judge(
    data_sets: &DataSets,
    spec: &RunSpec,
    on_event: &mut dyn FnMut(Event),
) -> Result<Conclusion> {
    let mut measurement = measure_once(data_sets, spec, on_event)?;
    measurement.wal_compression = wal_compression::compressed_shares(spec);
    conclude(
        &Observed::new(spec.clone(), measurement),
        &mut |kind, spec| {
            on_event(Event::FollowingUp(kind));
            let measurement =
                apart_from_stored_wal(spec, |spec| measure_once(data_sets, spec, &mut |_| {}));
            unless_interrupted(
                measurement.map(|measurement| Observed::new(spec.clone(), measurement)),
            )
        },
    )
}

/// The first run's WAL stays in the user's directory. A further run stores its own on the same disk, in a
/// directory that is removed afterwards.
fn apart_from_stored_wal<T>(spec: &RunSpec, run: impl FnOnce(&RunSpec) -> Result<T>) -> Result<T> {
    let Some(directory) = spec.directory() else {
        return run(spec);
    };
    let scratch = tempfile::Builder::new()
        .prefix(".walsim-")
        .tempdir_in(directory);
    let scratch = scratch.or_fail(format_args!(
        "cannot make a directory in {}",
        directory.display()
    ))?;
    run(&spec.with(&[(Setting::Directory, scratch.path().to_owned().spell())])?)
}

/// Passes an interruption up, and leaves any other failure for the caller to put up with.
fn unless_interrupted<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(failure) if failure.kind == FailureKind::Interrupted => Err(failure),
        outcome => Ok(outcome),
    }
}

/// A unit test has no binary to start as a lab, and the model link needs none.
#[cfg(test)]
pub fn measure_here(spec: &RunSpec) -> Result<Measurement> {
    experiment::run(
        spec,
        nodes::start(spec, None)?,
        &experiment::PanicWatch::default(),
        &mut |_| {},
    )
}
