//! The measured runs that the model is held against.

use std::sync::mpsc;

use super::{Plan, measure};
use crate::lab::run::DataSets;
use crate::lab::sweep::{Capacity, Cost};
use crate::results::RunResult;
use crate::results::file::Appender;
use crate::spec::{RunSpec, Setting};
use crate::values::failure::{Context, Failure, FailureKind, Result};
use crate::values::units::{Rate, Spelling};

const ATTEMPTS: u32 = 3;

pub struct MeasuredRuns<'a> {
    runs: Vec<RunResult>,
    file: Option<Appender>,
    say: &'a dyn Fn(String),
}

impl<'a> MeasuredRuns<'a> {
    pub fn open(plan: &Plan, say: &'a dyn Fn(String)) -> Result<Self> {
        let (mut runs, mut file) = (Vec::new(), None);
        if let Some(path) = plan.measurements {
            let (appender, loaded) = Appender::resume(path)?;
            loaded
                .notices
                .iter()
                .for_each(|notice| say(notice.to_string()));
            (runs, file) = (loaded.runs, Some(appender));
        }
        say(format!(
            "modelling {} scenarios, then measuring them on {}",
            plan.scenarios, plan.link
        ));
        Ok(Self { runs, file, say })
    }

    /// The latest run with these settings.
    pub fn find(&self, settings: &RunSpec) -> Option<&RunResult> {
        self.runs
            .iter()
            .rev()
            .find(|run| was_run_with(run, settings))
    }

    /// Measures what it lacks, several at once as far as their expected rates allow.
    pub fn complete(&mut self, wanted: &[(RunSpec, Rate)], jobs: Option<u32>) -> Result<()> {
        let missing = wanted
            .iter()
            .filter(|(settings, _)| self.find(settings).is_none())
            .collect();
        self.measure(missing, Capacity::new(jobs))
    }

    /// A run that had to wait for a core is done again, with at most `jobs` at once.
    pub fn repeat_starved(&mut self, wanted: &[(RunSpec, Rate)], jobs: u32) -> Result<()> {
        let tries = |settings: &RunSpec| {
            self.runs
                .iter()
                .filter(|run| was_run_with(run, settings))
                .count()
        };
        let is_starved =
            |settings| self.find(settings).is_some_and(|run| run.starved) && tries(settings) < 2;
        self.measure(
            wanted
                .iter()
                .filter(|(settings, _)| is_starved(settings))
                .collect(),
            Capacity::Jobs(jobs),
        )
    }

    fn measure(&mut self, wanted: Vec<&(RunSpec, Rate)>, capacity: Capacity) -> Result<()> {
        let cost = |(settings, rate): &(RunSpec, Rate)| {
            let bandwidth = (*rate).max(Rate::mbit(1)).spell();
            let at_that_rate = settings.with(&[(Setting::Bandwidth, bandwidth)]);
            Cost::of(at_that_rate.as_ref().unwrap_or(settings), false)
        };
        let (total, (ended, endings)) = (wanted.len(), mpsc::channel());
        let (mut waiting, mut running) = (wanted.into_iter().peekable(), Vec::new());
        let data_sets = &DataSets::default();
        std::thread::scope(|scope| {
            for done in 1..=total {
                while let Some(next) = waiting.next_if(|next| capacity.admits(cost(next), &running))
                {
                    running.push(cost(next));
                    let ended = ended.clone();
                    scope.spawn(move || {
                        ended
                            .send((cost(next), measure_patiently(data_sets, &next.0)))
                            .is_ok()
                    });
                }
                let (freed, outcome) = endings.recv().or_fail("a run vanished")?;
                running
                    .iter()
                    .position(|&cost| cost == freed)
                    .map(|at| running.swap_remove(at));
                self.keep(outcome?)?;
                (self.say)(format!("measured {done} of {total}"));
            }
            Ok::<_, Failure>(())
        })
    }

    fn keep(&mut self, run: RunResult) -> Result<()> {
        self.file
            .as_mut()
            .map(|file| file.append(&run))
            .transpose()?;
        self.runs.push(run);
        Ok(())
    }
}

/// A setting that is newer than the run counts as being at its default.
fn was_run_with(run: &RunResult, settings: &RunSpec) -> bool {
    RunSpec::from_texts(&run.settings.to_texts()).is_ok_and(|its| its.texts() == settings.texts())
}

/// On a busy machine a link now and then fails its check, which must not cost all the other runs.
fn measure_patiently(data_sets: &DataSets, spec: &RunSpec) -> Result<RunResult> {
    for _ in 1..ATTEMPTS {
        match measure(data_sets, spec) {
            Err(failure) if failure.kind != FailureKind::Interrupted => {}
            outcome => return outcome,
        }
    }
    measure(data_sets, spec)
}
