//! Keeps a report on very many runs in little memory.
//!
//! A report takes the figures of every run, but the words of only one for each outcome of a cell, and it
//! draws only a few over time.

use std::collections::HashSet;

use super::setup::Setup;
use super::{Advice, Limit, LoadVerdict, RunResult};

/// The first runs stay whole, until they have so many entries in their series.
const MOST_ENTRIES: usize = 50_000;
const MOST_WHOLE_RUNS: usize = 500;

#[derive(Debug, Default)]
pub struct Trimmer {
    runs: usize,
    entries: usize,
    outcomes: HashSet<(Setup, Limit, Option<LoadVerdict>, bool)>,
}

impl Trimmer {
    pub fn trim(&mut self, run: &mut RunResult) {
        let verdict = run.answer.as_ref().map(|answer| answer.verdict);
        let was_tried = run.advice.as_ref().is_some_and(|it| it.verified.is_some());
        let outcome = (Setup::of(run), run.limit, verdict, was_tried);
        let is_first = run.error.is_some() || self.outcomes.insert(outcome);
        self.runs += 1;
        self.entries += run.series.len() * run.cluster_standbys().len().max(1);
        if self.runs == 1 || (self.runs <= MOST_WHOLE_RUNS && self.entries <= MOST_ENTRIES) {
            return;
        }
        (run.series, run.events) = Default::default();
        (run.connection.link_counters, run.connection.time_shares) = (None, None);
        match run.cluster {
            Some(_) => run
                .standbys
                .iter_mut()
                .for_each(|it| it.series = Vec::new()),
            // These only repeat the run's own figures.
            None => run.standbys = Vec::new(),
        }
        if let Some(received) = &mut run.received {
            received.verified = String::new();
        }
        if !is_first {
            drop_words(run);
        }
    }
}

fn drop_words(run: &mut RunResult) {
    (run.evidence, run.close_up) = Default::default();
    if let Some(answer) = &mut run.answer {
        (answer.reason, answer.targets) = Default::default();
    }
    run.advice = run.advice.take().map(|advice| {
        let mut verified = advice.verified;
        if let Some(outcome) = &mut verified {
            (outcome.summary, outcome.changed) = Default::default();
        }
        Advice {
            verified,
            ..Advice::default()
        }
    });
}
