use std::time::Duration;

use crate::values::units::Moment;

/// Adds up the time spent on one activity, including a period that has not ended yet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stopwatch {
    total: Duration,
    running_since: Option<Moment>,
}

impl Stopwatch {
    pub fn showing(total: Duration) -> Self {
        Self {
            total,
            running_since: None,
        }
    }

    pub fn start(&mut self, now: Moment) {
        self.running_since.get_or_insert(now);
    }

    pub fn stop(&mut self, now: Moment) {
        *self = Self::showing(self.read(now));
    }

    pub fn running_since(&self) -> Option<Moment> {
        self.running_since
    }

    pub fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    pub fn read(&self, now: Moment) -> Duration {
        self.total
            + self
                .running_since
                .map_or(Duration::ZERO, |since| now - since)
    }
}
