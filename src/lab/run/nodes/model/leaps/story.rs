//! The one list of the moments at which something changes from outside.

use std::time::Duration;

use crate::network::shaper::Outages;
use crate::replication::primary::{Load, WalRate};
use crate::spec::RunSpec;
use crate::values::units::{Moment, Rate};

/// A load that repeats this soon, or this often in the story, is one regime, which is leapt in whole periods.
const SHORT_PERIOD: Duration = Duration::from_secs(30);
const MANY_PERIODS: u32 = 1000;
const INSTANT: Duration = Duration::from_nanos(1);

pub struct Story<'a> {
    /// In order. Each of these is played packet by packet.
    events: Vec<Moment>,
    wal_rate: &'a WalRate,
    crashes: &'a Outages,
    pub cycle: Option<Duration>,
    /// As far as it is known beforehand. Catching up may take longer.
    pub length: Duration,
}

/// The background load, from some moment until it next changes.
#[derive(Debug, Clone, Copy)]
pub struct LoadStep {
    pub rate: Rate,
    pub ends: Moment,
}

impl<'a> Story<'a> {
    pub fn new(spec: &'a RunSpec, load: &'a Load) -> Self {
        let wal_rate = &load.wal_rate;
        let edges =
            (spec.story.events.iter().map(|it| it.span)).flat_map(|it| [it.start, it.end()]);
        let mut events: Vec<_> = edges.map(|edge| Moment::START + edge).collect();
        tiny_sort::stable::sort(&mut events);
        let last_event = events.last().map(|event| event.since_start());
        let lengths = [spec.measuring.duration(), last_event];
        let length = lengths.into_iter().flatten().max().unwrap_or_default();
        let is_short = |period: &Duration| *period <= SHORT_PERIOD.max(length / MANY_PERIODS);
        let cycle = wal_rate.period().filter(is_short);
        if let Some(duration) = spec.measuring.duration().filter(|_| cycle.is_some()) {
            // The run must end with the loops in step with the load.
            let end = Moment::START + spec.measuring.warmup.unwrap_or_default() + duration;
            events.insert(events.partition_point(|&it| it < end), end);
        }
        Self {
            events,
            wal_rate,
            crashes: &load.crashes,
            cycle,
            length,
        }
    }

    /// The first event at or after `now`. The load began at `started`.
    pub fn next_event(&self, now: Moment, started: Option<Moment>) -> Moment {
        let listed = self.events.get(self.events.partition_point(|&it| it < now));
        let has_bursts = matches!(self.wal_rate, WalRate::Burst { .. }) && self.cycle.is_none();
        let burst = started.filter(|_| has_bursts).map(|started| {
            let elapsed = (now - started).saturating_sub(INSTANT);
            started + elapsed + self.wal_rate.rest_of_step(elapsed).length
        });
        let events = listed.copied().into_iter().chain(burst);
        events.min().unwrap_or(Moment::NEVER)
    }

    pub fn step(&self, now: Moment, started: Option<Moment>) -> LoadStep {
        let for_ever = |rate| LoadStep {
            rate,
            ends: Moment::NEVER,
        };
        if let Some(crash) = self.crashes.covering(now.since_start()) {
            return LoadStep {
                rate: Rate::ZERO,
                ends: Moment::START + crash.end(),
            };
        }
        match (started, self.wal_rate) {
            (None, _) => for_ever(Rate::ZERO),
            _ if self.cycle.is_some() => for_ever(self.wal_rate.mean().unwrap_or_default()),
            (Some(started), WalRate::Steps(_)) => {
                let rest = self.wal_rate.rest_of_step(now - started);
                LoadStep {
                    rate: rest.rate,
                    ends: now + rest.length,
                }
            }
            (Some(started), _) => for_ever(self.wal_rate.rest_of_step(now - started).rate),
        }
    }
}
