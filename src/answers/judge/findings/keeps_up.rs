//! Whether the standby takes all that the primary writes, in the long run.

use std::fmt;
use std::time::Duration;

use super::Finding;
use crate::answers::judge::figure::Figure;
use crate::answers::judge::load::{Capacity, LoadBalance};
use crate::answers::judge::observed::Observed;
use crate::answers::judge::waits;
use crate::results::{LoadVerdict, Recovered};
use crate::values::units::{Rate, Size};

/// A real standby that ends no further behind than this and its usual lag is level.
const LEVEL: (Duration, Size) = (Duration::from_secs(1), Size::mib(1));

pub struct KeepsUp {
    demand: Rate,
    busiest: Rate,
    /// What the standby receives and replays, if that is known.
    capacity: Option<Rate>,
    /// Qualifies that figure.
    source: &'static str,
    state: State,
}

enum State {
    Yes,
    FallsBehind,
    /// It keeps up until something puts it behind.
    OnlyWhileLevel,
    NearCapacity(Capacity),
    NearReplayRate,
    /// The timeline and the capacity disagree.
    GrewDespiteCapacity,
    StillCatchingUp,
    /// A real workload starts just after a checkpoint, when most changes write a full-page image. That WAL is larger
    /// than later WAL, and cheaper to replay. So what is behind may catch up, and what is not quite level may not.
    BehindInPageImages,
    EndedBehind(Size),
}

impl KeepsUp {
    pub fn of(run: &Observed, load: &LoadBalance) -> Self {
        let following = run.following();
        let state = match load.stream {
            _ if load.peak.is_none() && may_catch_up_later(run, load) => State::BehindInPageImages,
            _ if load.peak.is_none() => State::FallsBehind,
            _ if load.is_overloaded() => State::OnlyWhileLevel,
            Some(stream) if load.may_be_overloaded() => State::NearCapacity(stream),
            _ if load.leaves_replay_no_room(run) => State::NearReplayRate,
            _ if following.is_some_and(|it| it.recovered == Some(Recovered::NotYet)) => {
                State::StillCatchingUp
            }
            _ if run.covers_the_period() && run.fell_behind() => State::GrewDespiteCapacity,
            _ => left_behind(run, load).map_or(State::Yes, State::EndedBehind),
        };
        Self {
            demand: load.demand,
            busiest: load.busiest,
            capacity: load
                .capacity()
                .or(load.peak.is_none().then(|| run.throughput())),
            source: match load.stream {
                _ if load.capacity_is_the_least() => " or more",
                Some(stream) if stream.is_stand_in => " on the model",
                _ => "",
            },
            state,
        }
    }
}

fn may_catch_up_later(run: &Observed, load: &LoadBalance) -> bool {
    let servers = run.measurement.servers.as_ref();
    let images = servers.and_then(|it| it.image_share_before_a_checkpoint);
    let background = load.load.wal_rate.mean().unwrap_or_default();
    let later = images.map(|images| load.demand.times(1.0 - images).max(background));
    run.spec.pgbench_load().is_some()
        && !run.spec.is_logical()
        && !load.outruns_replay()
        && run.following().is_some_and(|it| it.flush_lag_grew)
        && later
            .zip(load.capacity())
            .is_some_and(|(later, capacity)| later < capacity)
}

fn left_behind(run: &Observed, load: &LoadBalance) -> Option<Size> {
    run.spec.pgbench_load()?;
    let behind = Size(run.stream().series.last()?.apply_lag_bytes?);
    let usual = load.demand.size_in(LEVEL.0 + waits::least_lag(run) * 2);
    (behind > usual.max(LEVEL.1)).then_some(behind)
}

impl Finding for KeepsUp {
    fn verdict(&self) -> LoadVerdict {
        match self.state {
            State::Yes => LoadVerdict::Yes,
            State::FallsBehind => LoadVerdict::No,
            _ => LoadVerdict::Marginal,
        }
    }

    fn short(&self) -> Option<Figure> {
        match self.state {
            State::Yes => None,
            State::FallsBehind | State::BehindInPageImages => Some(Figure::Throughput),
            State::EndedBehind(_) => Some(Figure::Lag),
            _ => Some(Figure::Capacity),
        }
    }
}

impl fmt::Display for KeepsUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (capacity, varies) = (
            self.capacity.unwrap_or_default(),
            self.busiest > self.demand,
        );
        let takes = format!("{capacity}{}", self.source);
        let load = format!("{}{}", if varies { "a mean of " } else { "" }, self.demand);
        match self.state {
            State::Yes => {
                write!(f, "The standby keeps up with {load}")?;
                match capacity.over(self.busiest) {
                    headroom if !headroom.is_normal() => f.write_str("."),
                    headroom if varies => write!(
                        f,
                        ". It can take {takes} ({headroom:.1}x the busiest {}).",
                        self.busiest
                    ),
                    headroom => write!(f, ", and could take {takes} ({headroom:.1}x)."),
                }
            }
            State::FallsBehind => {
                let hour = Duration::from_hours(1);
                write!(
                    f,
                    "The standby does not keep up with {load}. It takes {takes}, so its lag grows \
                     by {} an hour.",
                    self.demand.size_in(hour) - capacity.size_in(hour)
                )
            }
            State::OnlyWhileLevel => write!(
                f,
                "The standby takes {load} as long as it is level with the primary. Once it is \
                 behind it takes only {takes}, so it may never catch up."
            ),
            State::NearCapacity(Capacity {
                low,
                high,
                by_chance,
                ..
            }) => write!(
                f,
                "The standby takes between {low} and {high}{}, so it may or may not keep up with \
                 {load}.",
                if by_chance { ", as chance decides" } else { "" }
            ),
            State::NearReplayRate => write!(
                f,
                "The standby replays {takes}, which leaves too little beside {load} to work off a \
                 lag."
            ),
            State::GrewDespiteCapacity => write!(
                f,
                "The lag grew under {load}, although the standby takes {takes} with a backlog. A \
                 longer duration can tell whether it goes on growing."
            ),
            State::StillCatchingUp => write!(
                f,
                "The standby had not caught up when the run ended, although its lag under {load} \
                 did not grow."
            ),
            State::BehindInPageImages => write!(
                f,
                "The standby takes {takes} and fell behind {load}. But the run saw only the time \
                 just after a checkpoint, when full-page images swell the WAL, so it may catch up \
                 later. Give a duration that covers checkpoint_timeout."
            ),
            State::EndedBehind(behind) => write!(
                f,
                "The standby was still {behind} behind when the run ended. That did not grow, but \
                 later WAL holds more commits for its size. Give a longer duration."
            ),
        }
    }
}
