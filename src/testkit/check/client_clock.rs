//! Measures how long a client has kept a trial waiting, without the time that a busy machine took.

use std::time::{Duration, Instant};

use crate::sys::Activity;

/// Looking at the client's processes is costly, so it is done only this often.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

pub struct ClientClock {
    counted: Duration,
    sampled_at: Instant,
    cpu_time: Option<Duration>,
    was_busy: bool,
}

impl ClientClock {
    pub fn start() -> Self {
        Self {
            counted: Duration::ZERO,
            sampled_at: Instant::now(),
            cpu_time: None,
            was_busy: false,
        }
    }

    /// The time that the client has slept or computed. Time that it waited for a core or a disk is
    /// left out. Call this often.
    pub fn read(&mut self, sample: impl FnOnce() -> Activity) -> Duration {
        let passed = self.sampled_at.elapsed();
        if passed >= SAMPLE_INTERVAL {
            self.sampled_at = Instant::now();
            self.count(passed, sample());
        }
        self.counted
    }

    fn count(&mut self, passed: Duration, activity: Activity) {
        let before = self.cpu_time.replace(activity.cpu_time);
        let computed = before.map_or(Duration::ZERO, |it| activity.cpu_time.saturating_sub(it));
        // One sample can miss work that is just passing from one process to another.
        let was_busy = std::mem::replace(&mut self.was_busy, activity.is_busy);
        self.counted += if activity.is_busy || was_busy {
            computed.min(passed)
        } else {
            // If this thread was itself kept waiting, the sample says little about that time.
            passed.min(2 * SAMPLE_INTERVAL)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sleeping_and_spinning_count_but_waiting_for_the_machine_does_not() {
        let counted = |is_busy, cpu_per_sample: Duration| {
            let mut clock = ClientClock::start();
            for sample in 0..41 {
                let cpu_time = cpu_per_sample * sample;
                clock.count(SAMPLE_INTERVAL, Activity { is_busy, cpu_time });
            }
            clock.counted.as_secs()
        };
        assert_eq!(counted(false, Duration::ZERO), 10);
        assert_eq!(counted(true, SAMPLE_INTERVAL), 10);
        assert_eq!(counted(true, SAMPLE_INTERVAL / 10), 1);
    }
}
