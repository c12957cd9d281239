//! What the primary writes, set against what the standby can take.

use std::time::Duration;

use super::evidence::Evidence;
use super::observed::{Behind, Observed};
use super::retention::Retention;
use super::{limits, real_servers};
use crate::replication::primary::{Load, Script, SynchronousCommit, WalRate};
use crate::results::{Limit, Outcomes, StandbyOutlook};
use crate::values::units::{Rate, Size};

/// How far a capacity may be off: without loss, under loss, and where the model stands in for a real link.
const ERROR: f64 = 0.05;
const ERROR_UNDER_LOSS: f64 = 0.15;
const ERROR_OF_THE_MODEL: f64 = 0.05;
/// A short run under loss may be off by a factor of two.
const ERROR_OF_A_SHORT_LOSSY_RUN: f64 = 0.5;
const SHORT: Duration = Duration::from_secs(25);

/// What a stream carries and flushes when WAL is always waiting.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub seen: Rate,
    /// The truth lies between these.
    pub low: Rate,
    pub high: Rate,
    /// Accidents of timing decide where.
    pub by_chance: bool,
    /// It is the model's, although the load was played on a measured link.
    pub is_stand_in: bool,
}

impl Capacity {
    fn of(saturated: &Observed, main: &Observed) -> Self {
        let is_stand_in = saturated.spec.is_modelled() && !main.spec.is_modelled();
        let error = match saturated.is_lossy() || limits::fullest(saturated).limit == Limit::Loss {
            true if saturated.length() < SHORT => ERROR_OF_A_SHORT_LOSSY_RUN,
            true => ERROR_UNDER_LOSS,
            false => ERROR,
        } + if is_stand_in { ERROR_OF_THE_MODEL } else { 0.0 };
        // A window can flush what had crossed before it opened, but no stream outruns its link for long.
        let is_plain = saturated.spec.compression().is_none();
        let room = saturated.link().payload_rate().filter(|_| is_plain);
        let possible = |rate: Rate| room.map_or(rate, |room| rate.min(room));
        let seen = possible(saturated.throughput());
        let facts = saturated.measurement.model.as_ref();
        let outcomes = facts.and_then(|it| it.outcomes).filter(|it| it.differ());
        let edge = |pick: fn(Outcomes) -> f64| {
            outcomes.map_or(seen, |it| Rate::from_bytes_per_second(pick(it)))
        };
        Self {
            seen,
            low: edge(|it| it.low_bytes_per_second).min(seen.times(1.0 - error)),
            high: possible(edge(|it| it.high_bytes_per_second).max(seen.times(1.0 + error))),
            by_chance: outcomes.is_some(),
            is_stand_in,
        }
    }
}

#[derive(Debug, Clone)]
pub struct LoadBalance {
    pub load: Load,
    /// The long-run rate of all WAL: the background load, and the commits that were asked for or made.
    pub demand: Rate,
    /// The same in the busiest step of the load.
    pub busiest: Rate,
    pub commits_per_second: f64,
    /// The WAL of a commit, on average.
    pub commit_size: Size,
    /// The part of the demand that goes on however far behind the standby is. Synchronous commits wait.
    unyielding: Rate,
    pub stream: Option<Capacity>,
    pub replay_rate: Option<Rate>,
    /// That rate is the least that a real standby replays.
    replay_is_estimate: bool,
    /// The apply lag at its worst. None if it grows without end.
    pub peak: Option<Behind>,
    /// Where WAL is finite.
    pub retention: Option<Retention>,
}

impl LoadBalance {
    /// None for a backlog, and for a stream that never began.
    pub fn of(evidence: &Evidence) -> Option<Self> {
        let main = &evidence.main;
        let following = main.following()?;
        let mut load = main.spec.live_load()?.clone();
        if !evidence.holds_commits() {
            load.commits.level = SynchronousCommit::Local;
        }
        let made = main.measurement.commits_per_second.unwrap_or(0.0);
        let commits_per_second = load.commits.per_second.map_or(made, f64::from);
        let commit_size = commit_size(main, &load);
        let of_commits = commits_per_second * commit_size.bytes() as f64;
        let switched = main.spec.pg_wal().map(|it| it.least_rate());
        let with = |background: Option<Rate>, more: f64| {
            let background = background.unwrap_or_default().bytes_per_second();
            Rate::from_bytes_per_second(background + more).max(switched.unwrap_or_default())
        };
        let commits_wait =
            load.commits.level != SynchronousCommit::Local && load.commits.per_second.is_none();
        let (mean, saturated) = (load.wal_rate.mean(), evidence.narrowest().saturated());
        let mut balance = Self {
            demand: with(mean, of_commits),
            busiest: with(load.wal_rate.busiest(), of_commits),
            commits_per_second,
            commit_size,
            unyielding: with(mean, if commits_wait { 0.0 } else { of_commits }),
            stream: saturated.map(|run| Capacity::of(run, main)),
            replay_rate: main.standby()?.apply_rate.rate(),
            replay_is_estimate: real_servers::replay_capacity_is_estimate(main),
            peak: None,
            retention: None,
            load,
        };
        if let Some(rate) = real_servers::replay_capacity(main) {
            // A real rate is not exact, so it stands against the load only where the lag confirms it.
            balance.replay_rate = Some(if following.apply_lag_grew {
                rate
            } else {
                rate.max(balance.demand)
            });
        }
        balance.retention = Retention::of(evidence, balance.demand, balance.busiest);
        let is_left = |it: &Retention| it.gets_no_wal() || it.restores_too_slowly;
        let is_left = balance.retention.as_ref().is_some_and(is_left);
        balance.peak = (main.peak_lag()).filter(|_| !is_left && !balance.falls_behind(main));
        Some(balance)
    }

    /// A lost slot, lost WAL or a full disk kept the standby from catching up, whatever its stream could carry.
    pub fn was_cut_short(&self) -> bool {
        let is_cut = |it: &Retention| it.is_harmed() || it.restores_too_slowly;
        self.retention.as_ref().is_some_and(is_cut)
            && !self.is_overloaded()
            && !self.outruns_replay()
    }

    /// `pg_wal` was full before the story ended.
    pub fn has_stopped(&self) -> bool {
        self.retention.as_ref().is_some_and(|it| it.full.is_some())
    }

    pub fn has_background(&self) -> bool {
        self.load.wal_rate != WalRate::Backlog
    }

    pub fn stream_capacity(&self) -> Option<Rate> {
        Some(self.stream?.seen)
    }

    /// What the standby both receives and replays.
    pub fn capacity(&self) -> Option<Rate> {
        let replay = self
            .replay_rate
            .filter(|_| self.stream.is_some() || self.outruns_replay());
        self.stream_capacity().into_iter().chain(replay).min()
    }

    /// The standby may well take more than [`capacity`](Self::capacity).
    pub fn capacity_is_the_least(&self) -> bool {
        self.replay_is_estimate && self.capacity() == self.replay_rate
    }

    /// The stream cannot carry the load, whatever the error of its capacity.
    pub fn is_overloaded(&self) -> bool {
        self.stream.is_some_and(|it| self.unyielding > it.high)
    }

    /// It may not, within that error.
    pub fn may_be_overloaded(&self) -> bool {
        self.stream.is_some_and(|it| self.unyielding > it.low)
    }

    /// Replay runs at exactly the rate that was given, so this needs no margin.
    pub fn outruns_replay(&self) -> bool {
        let waits_for_replay = self.load.commits.level == SynchronousCommit::RemoteApply;
        let written = if waits_for_replay {
            self.unyielding
        } else {
            self.demand
        };
        self.replay_rate.is_some_and(|rate| written > rate)
    }

    /// Replay that is so little faster than the load takes for ever to work off a lag.
    pub fn leaves_replay_no_room(&self, run: &Observed) -> bool {
        let given = run.standby().and_then(|it| it.apply_rate.rate());
        given.is_some_and(|rate| self.unyielding > rate.times(1.0 - ERROR))
    }

    /// The lag surely grows without end.
    fn falls_behind(&self, run: &Observed) -> bool {
        let stayed_level = run.covers_the_period() && !run.fell_behind() && !run.was_cut_short();
        self.outruns_replay()
            || self.is_overloaded() && !stayed_level
            || self.stream.is_none() && run.covers_the_period() && run.fell_behind()
    }

    pub fn outlook(&self, run: &Observed) -> StandbyOutlook {
        let retained = run.all_following().map(|it| it.lag.flush.max_bytes);
        let catch_up = run.following().and_then(|it| it.catch_up);
        StandbyOutlook {
            wal_bytes_per_second: self.demand.bytes_per_second(),
            peak_wal_bytes_per_second: self.busiest.bytes_per_second(),
            capacity_bytes_per_second: self.capacity().map(Rate::bytes_per_second),
            headroom: (self.capacity().map(|it| it.over(self.busiest))).filter(|it| it.is_finite()),
            retained_wal_bytes: retained.max().unwrap_or(0),
            catch_up_seconds: catch_up.map(|time| time.as_secs_f64()),
        }
    }
}

/// A message has the size that was given. A script's commit writes its share of all but the background load.
fn commit_size(run: &Observed, load: &Load) -> Size {
    let measured = || {
        let window = run.window()?;
        let by = |time| load.wal_rate.written_by(time);
        let background = by(window.warmup + window.length) - by(window.warmup);
        let of_commits = run.following()?.wal_bytes_per_second
            - Rate::of(background, window.length).bytes_per_second();
        let made = run.measurement.commits_per_second.filter(|&it| it > 0.0)?;
        Some(Size((of_commits / made) as u64))
    };
    match load.script {
        Script::Messages => load.commits.size,
        _ => measured().unwrap_or(Size::ZERO),
    }
}
