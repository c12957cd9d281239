//! How much worse each cost may be before a `yes` is one no longer.
//!
//! Each cost has a ladder of round values, from harmless to hopeless. The load proposes where on it to look, and
//! bisection does the rest. Every value that is given has been played, and judged `yes`.

use std::ops::Range;

use super::observed::Observed;
use super::standbys::{Conclusion, conclude};
use super::what_if::{Play, WhatIf};
use crate::replication::primary::WalRate;
use crate::results::{LoadVerdict, Margins};
use crate::spec::{RunSpec, STEADY_DURATION, Setting};
use crate::values::failure::Result;
use crate::values::units::{Rate, Spelling};

/// The costs that have a margin, those that take longest to search first.
pub const COSTS: [Setting; 6] = [
    Setting::Loss,
    Setting::Fsync,
    Setting::WalRate,
    Setting::Bandwidth,
    Setting::DiskRate,
    Setting::ApplyRate,
];

/// A load that may grow more than this has no margin worth knowing.
const MOST_GROWTH: f64 = 1000.0;
/// Clients that set their own pace slow down under any cost, so the standby would keep up with next to nothing.
/// A margin leaves them this share of their commits.
const KEPT_COMMITS: f64 = 0.9;
/// A rate this far above the busiest step is seldom too low, and is tried first.
const AMPLE: f64 = 1.25;

/// Numbers of two digits, about 3% apart, in rising order.
fn fine(from: f64, to: f64) -> Vec<f64> {
    let digits = (10..40)
        .chain((40..70).step_by(2))
        .chain((70..100).step_by(3));
    ladder(&Vec::from_iter(digits), from, to)
}

fn coarse(from: f64, to: f64) -> Vec<f64> {
    ladder(&[10, 15, 20, 30, 40, 60, 80], from, to)
}

fn ladder(digits: &[u32], from: f64, to: f64) -> Vec<f64> {
    let of_power = |power: i32| {
        let number = move |digits| format!("{digits}e{power}").parse::<f64>().ok();
        digits.iter().filter_map(number)
    };
    let all = (-8..6).flat_map(of_power);
    all.filter(|it| (from..=to).contains(it)).collect()
}

/// Plays one value of a cost, and says whether the verdict is `yes`.
type Holds<'a> = &'a mut dyn FnMut(WhatIf, &str) -> Result<bool>;

/// The values to try for one cost, from the best to the worst.
struct Ladder {
    rungs: Vec<String>,
    /// How many of the first are no worse than what was played.
    known: usize,
    /// The rungs around which the verdict is likely to turn.
    proposed: Vec<usize>,
}

impl Ladder {
    /// `values` get worse as they rise. `present` is the best that any standby has now.
    fn rising(values: Vec<f64>, unit: &str, present: f64, proposed: &[f64]) -> Self {
        let upto = |most: f64| values.partition_point(|&it| it <= most);
        Self {
            rungs: values.iter().map(|it| format!("{it}{unit}")).collect(),
            known: upto(present),
            proposed: proposed
                .iter()
                .map(|&it| upto(it).saturating_sub(1))
                .collect(),
        }
    }

    /// A rate gets worse as it falls. It is tried down to a small part of the mean, since commits that wait yield.
    fn falling(unit: (Rate, &str), present: Option<Rate>, mean: Rate, busiest: Rate) -> Self {
        let amount = |rate: Rate| rate.over(unit.0);
        let most = present.map_or(amount(busiest) * MOST_GROWTH, amount);
        let mut values = fine((amount(mean) / 100.0).max(0.001), most);
        values.reverse();
        let above = |least: f64| values.partition_point(|&it| it >= least);
        let best = present.map_or("unlimited".to_owned(), |rate| rate.spell());
        let rungs = values.iter().map(|it| format!("{it}{}", unit.1));
        Self {
            rungs: [best].into_iter().chain(rungs).collect(),
            known: 1,
            proposed: vec![above(amount(busiest) * AMPLE), above(amount(mean)) + 1],
        }
    }

    fn of(cost: Setting, base: &Conclusion) -> Option<Self> {
        let (spec, load) = (base.spec(), base.of(base.deciding).load.as_ref()?);
        let standbys = || spec.topology.standbys();
        let of_standby = |id| spec.wal().map(|wal| wal.standbys[&id]);
        // No limit is the best of all.
        let falling = |unit, rate: &dyn Fn(_) -> Option<Rate>| {
            let best = standbys().map(rate).collect::<Option<Vec<_>>>();
            let best = best.and_then(|rates| rates.into_iter().max());
            Self::falling(unit, best, load.demand, load.busiest)
        };
        let least = |value: &dyn Fn(_) -> f64| standbys().map(value).fold(f64::MAX, f64::min);
        let with_zero = |values: Vec<f64>| [vec![0.0], values].concat();
        let mib = (Rate::MIB, "MiB/s");
        Some(match cost {
            Setting::WalRate if load.load.wal_rate == WalRate::Backlog => return None,
            Setting::WalRate => {
                let capacity = |id| base.of(id).load.as_ref()?.capacity();
                let capacity = base.judged().filter_map(capacity).min().unwrap_or_default();
                let proposed = [
                    capacity.over(load.busiest) / AMPLE,
                    capacity.over(load.demand) * 1.1,
                ];
                Self::rising(fine(1.0, MOST_GROWTH), "", 1.0, &proposed)
            }
            Setting::ApplyRate => falling(mib, &|id| of_standby(id)?.apply_rate.rate()),
            Setting::DiskRate => falling(mib, &|id| of_standby(id)?.disk_rate.rate()),
            Setting::Bandwidth => falling((Rate::mbit(1), "Mbit"), &|id| {
                spec.topology.link_to(id).bandwidth.rate()
            }),
            Setting::Fsync => {
                let fsync =
                    |id| of_standby(id).map_or(0.0, |it| it.fsync.simulated_time().as_secs_f64());
                Self::rising(with_zero(coarse(0.1, 1e4)), "ms", least(&fsync) * 1e3, &[])
            }
            _ => {
                let loss = |id| spec.topology.link_to(id).loss.fraction();
                let targets = base.of(base.deciding).run.targets();
                let has_target = targets.max_lag.is_some() || targets.max_commit_latency.is_some();
                let rate = if has_target {
                    load.busiest
                } else {
                    load.demand
                };
                let likely = least(&|id| spec.topology.link_to(id).bearable_loss(rate)) * 100.0;
                // Minutes of a lossy stream take long to play, so the search stays near that.
                let proposed = [0.7, 1.0, 1.5, 0.5, 3.0, 0.25].map(|factor| likely * factor);
                Self::rising(
                    with_zero(coarse(1e-5, 10.0)),
                    "%",
                    least(&loss) * 100.0,
                    &proposed,
                )
            }
        })
    }

    /// The last rung of `open` that holds, and the one after it. Its start is known to hold.
    fn bisect(&self, open: Range<usize>, kind: WhatIf, holds: Holds) -> Result<(usize, usize)> {
        let (mut good, mut bad) = (open.start, open.end);
        let mut proposed = self.proposed.iter().copied();
        while bad - good > 1 {
            let rung = proposed.find(|&it| good < it && it < bad);
            let rung = rung.unwrap_or(good.midpoint(bad));
            if holds(kind, &self.rungs[rung])? {
                good = rung;
            } else {
                bad = rung;
            }
        }
        Ok((good, bad))
    }

    /// The last rung that `holds`, or none if they all do. The search is rough, and its end is confirmed in full.
    /// Where runs are quick, so is the rung that it found not to hold.
    fn search(&self, is_quick: bool, holds: Holds) -> Result<Option<&str>> {
        let (first, end) = (self.known.saturating_sub(1), self.rungs.len());
        let (mut good, mut bad) = self.bisect(first..end, WhatIf::RoughMargin, holds)?;
        if is_quick && bad < end && holds(WhatIf::Margin, &self.rungs[bad])? {
            (good, bad) = self.bisect(bad..end, WhatIf::Margin, holds)?;
        } else {
            while good > first && !holds(WhatIf::Margin, &self.rungs[good])? {
                (good, bad) = (good - 1, good);
            }
        }
        Ok((bad < end).then(|| &*self.rungs[good]))
    }
}

/// `spec` with one cost at `value`, for every standby.
fn changed(spec: &RunSpec, cost: Setting, value: &str) -> Result<RunSpec> {
    let text = match (cost, value.parse::<f64>(), spec.live_load()) {
        (Setting::WalRate, Ok(factor), Some(load)) => load.wal_rate.times(factor).spell(),
        _ => value.to_owned(),
    };
    let mut changes = vec![(cost, text)];
    // Loss needs longer than the usual 10 s to show.
    if spec.text_of(Setting::Duration) == STEADY_DURATION.spell() {
        changes.push((Setting::Duration, "auto".to_owned()));
    }
    spec.with(&changes)
}

/// The margin of one of [`COSTS`]. `base` is a run on the model whose verdict is `yes`.
pub fn margin(cost: Setting, base: &Conclusion, play: Play) -> Result<Option<String>> {
    let Some(ladder) = Ladder::of(cost, base) else {
        return Ok(None);
    };
    let mut holds = |kind, value: &str| {
        // What cannot be played, such as a stream that never begins, is no yes.
        let Ok(spec) = changed(base.spec(), cost, value) else {
            return Ok(false);
        };
        let commits = |run: &Observed| run.measurement.commits_per_second.unwrap_or(0.0);
        let least = commits(&base.of(base.deciding).run) * KEPT_COMMITS;
        let sets_its_pace = spec
            .live_load()
            .is_some_and(|it| it.commits.per_second.is_none());
        Ok(match play(kind, &spec)? {
            Ok(run) if sets_its_pace && commits(&run) < least => false,
            // Each lossy capacity takes minutes to play, so in the search that is rough too.
            Ok(run) if kind == WhatIf::RoughMargin && cost == Setting::Loss => {
                let roughly = &mut |_, spec: &RunSpec| play(kind, spec);
                conclude(&run, roughly)?.verdict() == Some(LoadVerdict::Yes)
            }
            Ok(run) => conclude(&run, play)?.verdict() == Some(LoadVerdict::Yes),
            Err(_) => false,
        })
    };
    Ok(ladder
        .search(
            cost != Setting::Loss && !base.of(base.deciding).run.is_lossy(),
            &mut holds,
        )?
        .map(str::to_owned))
}

/// From each of [`COSTS`] with its margin.
pub fn margins_of(found: &[(Setting, Option<String>)]) -> Margins {
    let of = |cost| found.iter().find(|it| it.0 == cost)?.1.clone();
    Margins {
        wal_rate: of(Setting::WalRate),
        apply_rate: of(Setting::ApplyRate),
        disk_rate: of(Setting::DiskRate),
        fsync: of(Setting::Fsync),
        loss: of(Setting::Loss),
        bandwidth: of(Setting::Bandwidth),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_on_the_last_round_value_that_holds() {
        let mib = |amount: f64| Rate::MIB.times(amount);
        let ladder = Ladder::falling((Rate::MIB, "MiB/s"), None, mib(30.0), mib(30.0));
        for (least, expected) in [
            (30.5, Some("31MiB/s")),
            (1e9, Some("unlimited")),
            (0.0, None),
        ] {
            let mut holds = |_, text: &str| Ok(Rate::parse(text).unwrap() >= mib(least));
            assert_eq!(ladder.search(true, &mut holds).unwrap(), expected);
            // Long leaps may take a stream that is still speeding up for one that falls behind.
            let mut errs_roughly = |kind, text: &str| {
                let least = least
                    * if kind == WhatIf::RoughMargin {
                        2.0
                    } else {
                        1.0
                    };
                Ok(Rate::parse(text).unwrap() >= mib(least))
            };
            assert_eq!(ladder.search(true, &mut errs_roughly).unwrap(), expected);
        }
    }
}
