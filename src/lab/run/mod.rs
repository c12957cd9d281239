//! One run: a lab, the nodes in it, and the result.

mod child;
mod close_up;
mod experiment;
mod forecast;
mod nodes;
mod recorder;
mod replays;
mod sample;
mod source;
mod wal_compression;

pub use child::serve_lab;
pub use close_up::close_up_of;
pub use forecast::{check, expected_warmup};
pub use nodes::postgres::{DataSets, Preparing};
pub use recorder::measure_recorded;
use replays::Replays;
#[cfg(test)]
pub use replays::play_on_the_model;
pub use sample::{Cpu, Sample, SenderTimes};
pub use source::{open_branch, open_source, server_for};

use std::time::SystemTime;

use crate::answers::judge::{Observed, Verify, WhatIf, advise, conclude};
use crate::results::{Measurement, RunResult, Second};
use crate::spec::{Detail, RunSpec, Setting};
use crate::values::failure::{Context, FailureKind, Result};
use crate::values::units::Spelling;

/// What happens while a result is being made.
pub enum Event<'a> {
    /// A second of the run has passed, or a longer part of a long one.
    Second(&'a Second),
    Preparing(Preparing),
    /// It is played in real time.
    Playing(WhatIf),
}

/// How much is played beyond what the verdict needs.
#[derive(Debug, Clone, Copy, Default)]
pub struct Asked {
    /// Advice is tried on the run's own link, and not only on the model.
    pub verify_advice: bool,
    pub margins: bool,
    pub detail: Detail,
}

/// Plays the run, and then the what-ifs behind its verdict, its advice and its margins. Only the run itself can
/// fail it, or an interruption. `data_sets` holds the tables and backlogs that earlier runs have prepared.
pub fn measure(
    data_sets: &DataSets,
    spec: &RunSpec,
    asked: Asked,
    on_event: &mut dyn FnMut(Event),
) -> Result<RunResult> {
    let (started, replays) = (SystemTime::now(), Replays::default());
    let spec = &replays.with_its_copy(spec)?;
    let mut recorded = spec.clone();
    // The model can play a run again when its close-up is wanted.
    let needs_close_up = !spec.is_modelled() && close_up::has_close_up(spec);
    if asked.detail == Detail::Whole || needs_close_up {
        recorded.measuring.detail = asked.detail;
    }
    let mut measurement = measure_once(data_sets, &recorded, on_event)?;
    let close_up = measurement.close_up.take().filter(|_| needs_close_up);
    let recordings = std::mem::take(&mut measurement.recordings);
    measurement.wal_compression = wal_compression::compressed_shares(spec);
    let play = &mut |kind, spec: &RunSpec| {
        if spec.is_modelled() {
            return Ok(replays.play(kind, spec));
        }
        on_event(Event::Playing(kind));
        let spec = &replays.with_its_copy(spec)?;
        let run = |spec: &RunSpec| measure_once(data_sets, spec, &mut |_| {});
        let measurement = apart_from_stored_wal(spec, run);
        unless_interrupted(measurement.map(|it| Observed::new(spec.clone(), it)))
    };
    let conclusion = conclude(&Observed::new(spec.clone(), measurement), play)?;
    let verify = match asked.verify_advice {
        true => Verify::OnTheSameLink,
        false => Verify::OnTheModel,
    };
    let (advice, warning) = advise(&conclusion, verify, play)?;
    let mut result = conclusion.result(advice).made_here(started);
    (result.close_up, result.recordings) = (close_up, recordings);
    warning.inspect(|warning| result.warn(warning));
    if let Some(answer) = result.answer.as_mut().filter(|_| asked.margins) {
        answer.margins = replays.margins(&conclusion).map(Box::new);
    }
    Ok(result)
}

/// One run of simulated nodes, with no what-ifs and no judgement.
pub fn measure_unjudged(spec: &RunSpec) -> Result<Measurement> {
    measure_once(&DataSets::default(), spec, &mut |_| {})
}

/// The model needs no lab, so it runs in this process.
fn measure_once(
    data_sets: &DataSets,
    spec: &RunSpec,
    on_event: &mut dyn FnMut(Event),
) -> Result<Measurement> {
    if spec.is_modelled() {
        return replays::measure(spec);
    }
    let data_set = data_sets.for_run(spec, &mut |step| on_event(Event::Preparing(step)))?;
    let data = data_set.as_ref().map(|set| &set.data);
    child::measure(spec, data, &mut |second| on_event(Event::Second(second)))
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
