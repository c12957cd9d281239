//! Runs on the model, in this process: the what-ifs of one answer, and the search for its margins.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use tracing::subscriber::NoSubscriber;

use super::{experiment, nodes};
use crate::answers::judge::{
    COSTS, Conclusion, Observed, WhatIf, conclude, margin, margins_of, on_the_model,
};
use crate::results::{LoadVerdict, Margins, Measurement};
use crate::spec::{RunSpec, Texts};
use crate::sys;
use crate::values::failure::Result;

pub fn measure(spec: &RunSpec) -> Result<Measurement> {
    let panics = experiment::PanicWatch::default();
    let run = || experiment::run(spec, nodes::start(spec, None)?, &panics, &mut |_| {});
    if tracing::enabled!(tracing::Level::DEBUG) {
        return run();
    }
    // The two ends log every connection that they lose, which the result's events say better.
    tracing::subscriber::with_default(NoSubscriber::new(), run)
}

pub fn play_on_the_model(spec: &RunSpec) -> Result<Observed> {
    Ok(Observed::new(spec.clone(), measure(spec)?))
}

/// Remembers the runs that several what-ifs share.
#[derive(Default)]
pub struct Replays(Mutex<BTreeMap<Texts, Result<Observed>>>);

impl Replays {
    pub fn play(&self, kind: WhatIf, spec: &RunSpec) -> Result<Observed> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut spec, texts) = (spec.clone(), spec.texts());
        if let Some(outcome) = known().get(&texts) {
            return outcome.clone();
        }
        spec.measuring.is_rough = kind == WhatIf::RoughMargin;
        let outcome = play_on_the_model(&spec);
        let has_leapt =
            |run: &Observed| (run.measurement.model.iter()).any(|it| it.skipped_seconds > 0.0);
        let is_shared = match kind {
            WhatIf::Backlog | WhatIf::LongBacklog => true,
            // It was no rougher than the run that will confirm it.
            WhatIf::RoughMargin => !outcome.as_ref().is_ok_and(has_leapt),
            _ => false,
        };
        if is_shared {
            known().insert(texts, outcome.clone());
        }
        outcome
    }

    /// None unless the verdict is `yes`, and the model can play the run and agrees.
    pub fn margins(&self, conclusion: &Conclusion) -> Option<Margins> {
        let is_yes = |it: &&Conclusion| it.verdict() == Some(LoadVerdict::Yes);
        let play = |kind, spec: &RunSpec| Ok(self.play(kind, spec));
        let (spec, twin) = (Some(conclusion).filter(is_yes)?.spec(), &mut None);
        if !spec.is_modelled() {
            let run = play_on_the_model(&on_the_model(spec).ok()?).ok()?;
            *twin = Some(conclude(&run, &mut { play }).ok()?);
        }
        let base = Some(twin.as_ref().unwrap_or(conclusion)).filter(is_yes)?;
        let (costs, found) = (Mutex::new(COSTS.iter()), Mutex::new(Vec::new()));
        let next = || costs.lock().ok()?.next().copied();
        std::thread::scope(|scope| {
            for _ in 0..sys::cores().min(COSTS.len()) {
                scope.spawn(|| {
                    while let Some(cost) = next() {
                        let value = margin(cost, base, &mut { play }).ok().flatten();
                        (found.lock().unwrap_or_else(PoisonError::into_inner)).push((cost, value));
                    }
                });
            }
        });
        Some(margins_of(&found.into_inner().ok()?))
    }
}
