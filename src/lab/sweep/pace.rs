//! How long runs take: a guess from their settings, which the runs that have ended correct.

use std::time::Duration;

use super::capacity::backlog_rate;
use crate::spec::RunSpec;
use crate::values::units::{Rate, Size};

const SET_UP_TIME: Duration = Duration::from_millis(700);
const SET_UP_TIME_OF_A_SLICE: Duration = Duration::from_millis(30);
const SET_UP_TIME_OF_SERVERS: Duration = Duration::from_millis(2500);
/// A run goes on until it has measured so many.
const FEWEST_CHUNKS: u64 = 4;
const HEADROOM_RUN: Duration = Duration::from_secs(5);
/// How much faster than real time the model runs. That depends on the machine, so it only weighs one run against
/// another until some have been timed.
const MODEL_SPEED_UP: u32 = 1000;
/// How much real WAL there is.
const ASSUMED_VOLUME: Size = Size::mib(1024);

pub fn expected_length(spec: &RunSpec, warmup: Duration, is_slice: bool) -> Duration {
    let supply = spec.live_load().and_then(|load| load.wal_rate.mean());
    let rate = supply.into_iter().fold(backlog_rate(spec), Rate::min);
    let chunk = spec.wal().filter(|wal| wal.load.is_backlog());
    let least = Size(chunk.map_or(0, |wal| FEWEST_CHUNKS * wal.sender.rule.size.size().bytes()));
    let own = match spec.planned_length() {
        Some(duration) => duration.max(rate.time_for(least)) + warmup,
        None => rate.time_for(spec.measuring.volume().unwrap_or(ASSUMED_VOLUME)),
    };
    let length = own + supply.map_or(Duration::ZERO, |_| warmup + HEADROOM_RUN);
    if spec.is_modelled() {
        length / MODEL_SPEED_UP
    } else if spec.postgres_nodes().is_some() {
        length + SET_UP_TIME_OF_SERVERS
    } else if is_slice {
        length + SET_UP_TIME_OF_A_SLICE
    } else {
        length + SET_UP_TIME
    }
}

/// In seconds.
#[derive(Default)]
pub struct Pace {
    /// The sums over the runs that have ended.
    expected: f64,
    taken: f64,
    /// The sum over the others, as expected.
    waiting: f64,
    /// How many go on at once, on average.
    at_once: f64,
}

impl Pace {
    /// Runs of these expected lengths are to come, and `together` they are expected to take less than their sum.
    pub fn begin(&mut self, lengths: impl Iterator<Item = Duration>, together: Duration) {
        self.waiting = lengths.map(|length| length.as_secs_f64()).sum();
        self.at_once = self.waiting / together.as_secs_f64();
    }

    pub fn note(&mut self, expected: Duration, taken: Duration) {
        self.expected += expected.as_secs_f64();
        self.taken += taken.as_secs_f64();
        self.waiting -= expected.as_secs_f64();
    }

    pub fn time_left(&self) -> Duration {
        let seconds = self.waiting * self.taken / self.expected / self.at_once;
        Duration::try_from_secs_f64(seconds).unwrap_or_default()
    }
}
