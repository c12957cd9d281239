//! One standby's positions and gauges over time, in bounded memory. Every figure of its stream is read from here.
//!
//! It is a row of stretches, each with the totals of its samples. As it grows, neighbours are joined into longer
//! stretches. Totals keep their least and their greatest values, so no extreme is lost.

use std::time::Duration;

use super::totals::Totals;
use crate::lab::run::experiment::SAMPLE_INTERVAL;
use crate::lab::run::sample::Sample;
use crate::results::Second;
use crate::values::units::{Moment, Rate, Size};

const MOST_STRETCHES: usize = 2048;
const SECOND: Duration = Duration::from_secs(1);

/// The lengths that stretches may have. Each divides the next, and they are round figures on a clock.
fn grains() -> impl Iterator<Item = Duration> {
    let factors = [5, 5, 2, 2, 5, 3, 2, 2, 5, 3].into_iter();
    let mut factors = factors.chain(std::iter::repeat(2));
    std::iter::successors(Some(SAMPLE_INTERVAL), move |grain| {
        grain.checked_mul(factors.next()?)
    })
}

/// The first multiple of `grain` after `moment`.
fn next_line(moment: Moment, grain: Duration) -> Moment {
    let grain = grain.as_nanos() as u64;
    Moment::from_nanos((moment.as_nanos() / grain + 1).saturating_mul(grain))
}

/// Stretches of different stages are never joined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Connecting,
    Warmup,
    Measured,
}

#[derive(Debug, Clone)]
pub struct Stretch {
    stage: Stage,
    start: Moment,
    end: Moment,
    /// All bytes that had crossed the link by its end. Unlike flushes, they do not come in whole messages.
    crossed: Size,
    pub totals: Totals,
}

impl Stretch {
    fn is_whole(&self, grain: Duration) -> bool {
        self.end >= next_line(self.start, grain)
    }

    fn join(&mut self, later: &Self) {
        self.totals.merge(&later.totals);
        (self.stage, self.end, self.crossed) = (later.stage, later.end, later.crossed);
    }

    fn second(&self) -> Second {
        self.totals.second(self.end, self.stage != Stage::Measured)
    }
}

pub struct Timeline {
    stretches: Vec<Stretch>,
    grain: Duration,
    /// The least time between two entries of the series, which suits the length that the run was planned to have.
    planned_step: Duration,
}

impl Timeline {
    pub fn new(planned: Duration) -> Self {
        let fits = |&step: &Duration| {
            step >= SECOND && planned.div_duration_f64(step) < MOST_STRETCHES as f64
        };
        Self {
            stretches: Vec::new(),
            grain: SAMPLE_INTERVAL,
            planned_step: grains().find(fits).unwrap_or(SECOND),
        }
    }

    pub fn add(&mut self, stage: Stage, before: &Sample, now: &Sample) {
        let totals = Totals::between(before, now);
        self.push(Stretch {
            stage,
            start: before.at,
            end: now.at,
            crossed: self.crossed() + totals.crossed(),
            totals,
        });
        while self.stretches.len() > MOST_STRETCHES {
            let coarser = grains().find(|&grain| grain > self.grain);
            self.grain = coarser.expect("no run outlasts the coarsest grain");
            for stretch in std::mem::take(&mut self.stretches) {
                self.push(stretch);
            }
        }
    }

    fn push(&mut self, stretch: Stretch) {
        match self.stretches.last_mut() {
            Some(last) if last.stage == stretch.stage && !last.is_whole(self.grain) => {
                last.join(&stretch)
            }
            _ => self.stretches.push(stretch),
        }
    }

    fn step(&self) -> Duration {
        self.grain.max(self.planned_step)
    }

    /// When the entry of the series ends that is being filled at `now`.
    pub fn next_entry(&self, now: Moment) -> Moment {
        next_line(now, self.step())
    }

    pub fn end(&self) -> Moment {
        self.stretches.last().map_or(Moment::START, |it| it.end)
    }

    pub fn crossed(&self) -> Size {
        self.stretches.last().map_or(Size::ZERO, |it| it.crossed)
    }

    /// Those that end from `from` to `to`.
    pub fn between(&self, from: Moment, to: Moment) -> &[Stretch] {
        let first = self.stretches.partition_point(|it| it.end < from);
        let last = self.stretches.partition_point(|it| it.end <= to);
        &self.stretches[first..last.max(first)]
    }

    /// Of the bytes across the link.
    pub fn rate(&self, from: Moment, to: Moment) -> Rate {
        match self.between(from, to) {
            [first, .., last] => Rate::of(last.crossed - first.crossed, last.end - first.end),
            _ => Rate::ZERO,
        }
    }

    /// From the start of `stage` to the end of the run.
    pub fn totals_from(&self, stage: Stage) -> Totals {
        let mut totals = Totals::default();
        for stretch in self.stretches.iter().filter(|it| it.stage >= stage) {
            totals.merge(&stretch.totals);
        }
        totals
    }

    /// All that came after `moment`, as one entry.
    pub fn entry_since(&self, moment: Moment) -> Option<Second> {
        let first = self.stretches.partition_point(|it| it.end <= moment);
        let (first, others) = self.stretches[first..].split_first()?;
        let mut entry = first.clone();
        others.iter().for_each(|stretch| entry.join(stretch));
        Some(entry.second())
    }

    /// Entries of one length, which is a second unless the run is long.
    pub fn series(&self) -> Vec<Second> {
        let mut entries: Vec<Stretch> = Vec::new();
        for stretch in &self.stretches {
            match entries.last_mut() {
                Some(last) if !last.is_whole(self.step()) => last.join(stretch),
                _ => entries.push(stretch.clone()),
            }
        }
        // The rates of a part of a second say little.
        entries.pop_if(|last| !last.is_whole(SECOND));
        entries.iter().map(Stretch::second).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::run::sample::LiveLoad;

    #[test]
    fn a_long_run_is_thinned_and_keeps_its_totals_and_its_one_peak() {
        let mut timeline = Timeline::new(Duration::from_secs(10));
        let mut before = Sample::default();
        for count in 1..=200_000 {
            let mut load = LiveLoad::default();
            load.lags.apply.bytes = Size(if count == 123_457 { 999 } else { 1 });
            let mut now = Sample {
                at: before.at + SAMPLE_INTERVAL,
                load: Some(load),
                ..before
            };
            now.progress.last.total += Size(20);
            timeline.add(Stage::Measured, &before, &now);
            before = now;
        }
        let series = timeline.series();
        assert_eq!((timeline.stretches.len(), series.len()), (2000, 2000));
        assert!(series.iter().all(|it| it.bytes_per_second == 1000.0));
        let peaks = series
            .iter()
            .filter(|it| it.max_apply_lag_bytes == Some(999));
        assert_eq!(Vec::from_iter(peaks.map(|it| it.seconds)), [2470.0]);
    }
}
