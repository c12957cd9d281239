//! Playing on past the planned end of a run, until a backlog is worked off or plainly never will be.

use std::time::Duration;

use crate::results::Recovered;
use crate::spec::{LOSSY_DURATION, RunSpec, STEADY_DURATION};
use crate::values::units::{Moment, Size};

/// After an outage TCP may need this long to reach its rate again, and the backlog grows meanwhile.
const RAMP_UP: Duration = Duration::from_secs(60);
/// A standby with 4% to spare needs 25 times an outage's length to catch up. With less, it is too near its
/// capacity for any verdict.
const LONGEST_IN_STORIES: u32 = 25;
const PATIENCE_AT_LEAST: Duration = Duration::from_mins(10);
/// A backlog that changed by less has stood still.
const NOISE: Size = Size::kib(64);

pub struct Recovery {
    /// The time between two looks. It is whole periods, so that they fall on the same moment of the load.
    interval: Duration,
    gives_up: Moment,
    last_look: Option<(Moment, Size)>,
    pub outcome: Option<Recovered>,
}

impl Recovery {
    pub fn new(spec: &RunSpec) -> Self {
        let (story, planned) = (&spec.story, spec.planned_length().unwrap_or_default());
        let least = if story.waits_for_losses {
            LOSSY_DURATION
        } else if story.events.is_empty() {
            STEADY_DURATION
        } else {
            RAMP_UP
        };
        let interval = story.in_whole_periods(least.max(story.period.unwrap_or_default()));
        let patience = planned.max(interval).saturating_mul(LONGEST_IN_STORIES);
        Self {
            interval,
            gives_up: Moment::START + planned + patience.max(PATIENCE_AT_LEAST),
            last_look: None,
            outcome: None,
        }
    }

    /// Call once the planned end has come and the stream flows. `backlog` is none when it is worked off.
    pub fn watch(&mut self, now: Moment, backlog: Option<Size>) {
        let Some(backlog) = backlog else {
            self.outcome = Some(Recovered::Fully);
            return;
        };
        if self.outcome.is_some() || self.next_look().is_some_and(|next| now < next) {
            return;
        }
        let earlier = self.last_look.replace((now, backlog));
        self.outcome = earlier.and_then(|(_, earlier)| {
            if backlog > earlier + NOISE {
                Some(Recovered::Never)
            } else {
                (backlog + NOISE > earlier || now >= self.gives_up).then_some(Recovered::NotYet)
            }
        });
    }

    pub fn has_begun(&self) -> bool {
        self.last_look.is_some()
    }

    pub fn next_look(&self) -> Option<Moment> {
        let (last, _) = self.last_look.filter(|_| self.outcome.is_none())?;
        Some(last + self.interval)
    }
}
