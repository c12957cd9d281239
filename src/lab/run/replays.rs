//! Runs on the model, in this process: the what-ifs of one answer, and the search for its margins.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use tracing::subscriber::NoSubscriber;

use super::{experiment, nodes};
use crate::answers::judge::{
    COSTS, Conclusion, Observed, WhatIf, conclude, margin, margins_of, on_the_model, the_copy,
    time_to_copy, without_wal_limits,
};
use crate::network::topology::NodeId;
use crate::results::{LoadVerdict, Margins, Measurement};
use crate::spec::{RunSpec, Texts};
use crate::sys;
use crate::values::failure::{Failure, Result};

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
        if let Some(run) = self.within_its_limits(&spec) {
            return Ok(run);
        }
        spec.measuring.is_rough |= kind == WhatIf::RoughMargin;
        let outcome = self
            .with_its_copy(&spec)
            .and_then(|it| play_on_the_model(&it));
        let has_leapt =
            |run: &Observed| (run.measurement.model.iter()).any(|it| it.skipped_seconds > 0.0);
        let is_shared = match kind {
            WhatIf::Backlog | WhatIf::LongBacklog | WhatIf::BaseBackup | WhatIf::AllWalKept => true,
            // It was no rougher than the run that will confirm it.
            WhatIf::RoughMargin => !outcome.as_ref().is_ok_and(has_leapt),
            _ => false,
        };
        if is_shared {
            known().insert(texts, outcome.clone());
        }
        outcome
    }

    /// A limit on WAL that is never reached changes nothing, so a run without limits can stand for `spec`.
    fn within_its_limits(&self, spec: &RunSpec) -> Option<Observed> {
        let (config, texts) = (spec.pg_wal()?, without_wal_limits(spec).ok()?.texts());
        let mut run = self.0.lock().ok()?.get(&texts)?.clone().ok()?;
        let peak = run.measurement.streams.first()?.kept_wal?.peak_pg_wal;
        let least = config.max_slot_wal_keep_size.min(config.pg_wal_size);
        let spec = self.with_its_copy(spec).ok()?;
        let is_same = peak < config.in_whole_segments(least) && spec.story == run.spec.story;
        run.spec = spec.into();
        is_same.then_some(run)
    }

    /// Plays the base backup, if there is one, and puts its time into the story.
    pub fn with_its_copy(&self, spec: &RunSpec) -> Result<RunSpec> {
        let (Some(size), standby) = (spec.base_backup(), NodeId::FIRST_STANDBY) else {
            return Ok(spec.clone());
        };
        let copy = self.play(WhatIf::BaseBackup, &the_copy(spec, standby, size)?)?;
        let time = time_to_copy(&copy, spec, standby);
        Ok(spec.with_copy(time.ok_or(Failure::failed("the base backup did not get across"))?))
    }

    /// None unless the verdict is `yes`, and the model can play the run and agrees.
    pub fn margins(&self, conclusion: &Conclusion) -> Option<Margins> {
        let is_yes = |it: &&Conclusion| it.verdict() == Some(LoadVerdict::Yes);
        let play = |kind, spec: &RunSpec| Ok(self.play(kind, spec));
        let (spec, twin) = (Some(conclusion).filter(is_yes)?.spec(), &mut None);
        if !spec.is_modelled() {
            let run = self.play(WhatIf::Advice, &on_the_model(spec).ok()?).ok()?;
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
