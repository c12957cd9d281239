//! Each small disaster's story on the model, beside the one that real servers play.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::scenarios::Scenario;
use super::{Plan, on_real_servers_and_the_model};
use crate::results::{Event, LoadVerdict, RunResult};
use crate::spec::RunSpec;
use crate::values::failure::Result;

/// A time may be off by this share, or by the time between two checkpoints.
pub const TOLERANCE: f64 = 0.1;
/// The servers wait through most of a disaster.
const RUNS_ON_A_CORE: u32 = 3;

#[derive(Serialize)]
pub struct Row {
    pub scenario: String,
    pub measured_verdict: Option<LoadVerdict>,
    pub modelled_verdict: Option<LoadVerdict>,
    pub measured_events: Vec<Event>,
    pub modelled_events: Vec<Event>,
    /// How many events both begin with, in the same order.
    pub same_events: usize,
    /// Of those, the one whose time is furthest off, as a share of what is allowed.
    pub worst_time: Option<Gap>,
    pub on_target: bool,
    /// The warnings of the measured run.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Clone, Copy)]
pub struct Gap {
    /// The event's place in both lists.
    pub index: usize,
    pub seconds: f64,
    pub allowed_seconds: f64,
}

impl Gap {
    fn share(self) -> f64 {
        self.seconds.abs() / self.allowed_seconds
    }
}

impl Row {
    fn new(
        scenario: &Scenario,
        spec: &RunSpec,
        measured: &RunResult,
        modelled: &RunResult,
    ) -> Self {
        let checkpoint = (spec.pg_wal().zip(spec.live_load()))
            .map_or(Duration::ZERO, |(it, load)| {
                it.checkpoint_interval(load.least_rate().max(it.least_rate()))
            });
        let pairs = measured.events.iter().zip(&modelled.events);
        let same = pairs.take_while(|(a, b)| (a.kind, &a.standby) == (b.kind, &b.standby));
        let gaps = same.enumerate().map(|(index, (real, model))| Gap {
            index,
            seconds: model.at_seconds - real.at_seconds,
            allowed_seconds: (real.at_seconds * TOLERANCE).max(checkpoint.as_secs_f64()),
        });
        let verdict = |run: &RunResult| Some(run.answer.as_ref()?.verdict);
        let mut row = Self {
            scenario: scenario.label(),
            measured_verdict: verdict(measured),
            modelled_verdict: verdict(modelled),
            measured_events: measured.events.clone(),
            modelled_events: modelled.events.clone(),
            same_events: gaps.clone().count(),
            worst_time: gaps.max_by(|a, b| a.share().total_cmp(&b.share())),
            on_target: false,
            warnings: measured.warnings.clone(),
        };
        row.on_target = row.verdicts_agree() && row.events_agree() && row.times_agree();
        row
    }

    pub fn verdicts_agree(&self) -> bool {
        self.measured_verdict == self.modelled_verdict
    }

    pub fn events_agree(&self) -> bool {
        self.same_events == self.measured_events.len().max(self.modelled_events.len())
    }

    pub fn times_agree(&self) -> bool {
        self.worst_time.is_none_or(|it| it.share() <= 1.0)
    }
}

/// `postgres` is the directory of the servers' programs.
pub fn compare(plan: &Plan, postgres: &Path, say: &dyn Fn(String)) -> Result<Vec<Row>> {
    let scenarios = Scenario::draw_disasters(plan.seed, plan.scenarios);
    let jobs = crate::sys::cores() as u32 * RUNS_ON_A_CORE;
    on_real_servers_and_the_model(plan, &scenarios, postgres, jobs, say, Row::new)
}
