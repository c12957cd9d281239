//! The regimes and the steps of the load that have been played, so that their like need not be.

use std::rc::Rc;
use std::time::Duration;

use super::figures::Levels;
use super::regime::State;
use super::stretch::Stretch;
use crate::values::units::Rate;

/// A regime stands in for loads that are within this factor of its own.
const NEAR: f64 = 1.1;
/// Rates within this factor are taken to be the same.
const SAME: f64 = 1.01;
/// A step lends its latencies to one whose height and whose ratio are each within this factor.
const SIMILAR: f64 = 1.4;

/// What a rise brings depends on where TCP's window happens to stand, so this many are played.
const HARD_RISES: usize = 3;

/// How many times larger the one is than the other.
fn factor(a: f64, b: f64) -> f64 {
    if a == b { 1.0 } else { (a / b).max(b / a) }
}

pub fn is_same(a: Rate, b: Rate) -> bool {
    factor(a.bytes_per_second(), b.bytes_per_second()) <= SAME
}

/// What samples and commits were like in a stretch.
#[derive(Debug)]
pub struct Typical {
    pub length: Duration,
    /// The background load's rate, and that of all the WAL.
    pub load: Rate,
    pub written: Rate,
    /// The means, in the order of the standbys.
    pub levels: Vec<Levels>,
    /// Each latency, with the share of the commits that took no longer.
    pub latencies: Vec<(Duration, f64)>,
}

impl Typical {
    fn of(stretch: &Stretch, load: Rate) -> Rc<Self> {
        let mean = |sum| {
            let mut mean = Levels::default();
            mean.add(sum, stretch.length.as_secs_f64().recip());
            mean
        };
        let latencies = stretch.latencies.iter_recorded().map(|it| {
            let micros = stretch.latencies.median_equivalent(it.value_iterated_to());
            (Duration::from_micros(micros), it.quantile())
        });
        Rc::new(Self {
            length: stretch.length,
            load,
            written: Rate::of(stretch.written, stretch.length),
            levels: stretch.streams.iter().map(|it| mean(&it.levels)).collect(),
            latencies: latencies.collect(),
        })
    }
}

pub struct Regime {
    state: State,
    pub evidence: Stretch,
    pub typical: Rc<Typical>,
}

/// A rise of the load. TCP's window has to grow after it, and until it has, the lag and the latencies are higher.
#[derive(Debug, Clone, Copy)]
pub struct Rise {
    pub from: Rate,
    pub to: Rate,
}

impl Rise {
    fn height(self) -> f64 {
        self.to.bytes_per_second()
    }

    fn ratio(self) -> f64 {
        self.height() / self.from.bytes_per_second()
    }

    fn is_as_hard_as(self, other: Self) -> bool {
        self.height() * SAME >= other.height() && self.ratio() * SAME >= other.ratio()
    }

    fn distance(self, other: Self) -> f64 {
        factor(self.height(), other.height()).max(factor(self.ratio(), other.ratio()))
    }
}

struct PlayedRise {
    state: State,
    rise: Rise,
    /// From the rise until the regime was steady. None if it was so at once.
    aftermath: Option<Rc<Typical>>,
}

#[derive(Default)]
pub struct Memory {
    regimes: Vec<Regime>,
    rises: Vec<PlayedRise>,
}

impl Memory {
    /// Adds to what is known of a regime. `still_holds` says whether the earlier evidence fits the new.
    pub fn learn(
        &mut self,
        state: &State,
        load: Rate,
        stretch: &Stretch,
        still_holds: impl Fn(&Stretch) -> bool,
    ) {
        let is_it =
            |it: &Regime| it.state == *state && (!state.follows_load || it.typical.load == load);
        let known = self.regimes.iter().position(is_it);
        let known = known.map(|index| self.regimes.swap_remove(index).evidence);
        let evidence = match known.filter(still_holds) {
            Some(mut evidence) => {
                evidence.absorb(stretch);
                evidence
            }
            None => stretch.clone(),
        };
        self.regimes.push(Regime {
            state: state.clone(),
            typical: Typical::of(&evidence, load),
            evidence,
        });
    }

    /// The regimes that can stand in for `state` under `load`, the nearest first. A standby that has kept up with one
    /// load does so with a lighter, but nothing is assumed of a heavier.
    pub fn regimes(&self, state: &State, load: Rate) -> Vec<&Regime> {
        let mut regimes: Vec<_> = self
            .regimes
            .iter()
            .filter(|it| it.state == *state)
            .collect();
        if state.follows_load {
            let distance =
                |it: &Regime| factor(it.typical.load.bytes_per_second(), load.bytes_per_second());
            let has_carried = regimes.iter().any(|it| it.typical.load >= load);
            regimes.retain(|it| has_carried && distance(it) <= NEAR);
            tiny_sort::stable::sort_by(&mut regimes, |a, b| distance(a).total_cmp(&distance(b)));
        }
        regimes
    }

    pub fn learn_rise(&mut self, state: &State, rise: Rise, aftermath: &Stretch) {
        self.rises.push(PlayedRise {
            state: state.clone(),
            rise,
            aftermath: (!aftermath.length.is_zero()).then(|| Typical::of(aftermath, rise.to)),
        });
    }

    fn nearest_rise(&self, state: &State, rise: Rise) -> Option<&PlayedRise> {
        let rises = self.rises.iter().filter(|it| it.state == *state);
        rises.min_by(|a, b| a.rise.distance(rise).total_cmp(&b.rise.distance(rise)))
    }

    pub fn aftermath(&self, state: &State, rise: Rise) -> Option<Rc<Typical>> {
        self.nearest_rise(state, rise)?.aftermath.clone()
    }

    /// A step from one load to another can be leapt if its regime is known, and if it cannot bring a greater lag than
    /// one that was played. Commits that wait for a standby also need the latencies of a similar step.
    pub fn knows_step(&self, state: &State, from: Rate, to: Rate, commits_wait: bool) -> bool {
        let rise = Rise { from, to };
        let was_as_hard = |it: &&PlayedRise| it.state == *state && it.rise.is_as_hard_as(rise);
        let has_similar = || {
            self.nearest_rise(state, rise)
                .is_some_and(|it| it.rise.distance(rise) <= SIMILAR)
        };
        let is_known_rise = || {
            self.rises.iter().filter(was_as_hard).count() >= HARD_RISES
                && (!commits_wait || has_similar())
        };
        !self.regimes(state, to).is_empty() && (to <= from || is_known_rise())
    }
}
