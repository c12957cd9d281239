//! The runs that a judgement rests on.

use std::rc::Rc;

use super::cause::Cause;
use super::observed::Observed;
use super::what_if::WhatIf;
use super::{limits, quorum, real_servers};
use crate::results::{Doubt, Limit, Warning};
use crate::values::failure::{Failure, Result};

/// That on one standby, or on several that are all alike.
pub struct Evidence {
    /// The run that the user asked for.
    pub main: Observed,
    what_ifs: Vec<(WhatIf, Result<Observed>)>,
    /// That of the standby which this one streams from, with its replay left out.
    upstream: Option<Rc<Evidence>>,
    /// This standby's answer covers the commits.
    pub(super) is_awaited: bool,
}

impl Evidence {
    pub(super) fn of_standby(main: Observed, upstream: Option<&Self>, is_awaited: bool) -> Self {
        let without_replay = |(kind, outcome): &(WhatIf, Result<Observed>)| {
            (
                *kind,
                outcome
                    .as_ref()
                    .map(Observed::without_replay)
                    .map_err(Failure::clone),
            )
        };
        let upstream = upstream.map(|it| Self {
            main: it.main.without_replay(),
            what_ifs: it.what_ifs.iter().map(without_replay).collect(),
            upstream: it.upstream.clone(),
            is_awaited: it.is_awaited,
        });
        Self {
            main,
            what_ifs: Vec::new(),
            upstream: upstream.map(Rc::new),
            is_awaited,
        }
    }

    pub(super) fn upstream(&self) -> Option<&Self> {
        self.upstream.as_deref()
    }

    /// Synchronous commits slow down when this standby does.
    pub(super) fn holds_commits(&self) -> bool {
        self.is_awaited || quorum::is_required(&self.main)
    }

    /// A what-if that failed is evidence too: it is not asked for again, and the result says so.
    pub fn add(&mut self, kind: WhatIf, outcome: Result<Observed>) {
        // A backlog is run with the standby alone, which makes it the first.
        let has_all = |run: &Observed| {
            run.spec.topology.standby_count() == self.main.spec.topology.standby_count()
        };
        let outcome = outcome.map(|run| {
            if has_all(&run) {
                run.seen_from(self.main.node)
            } else {
                run
            }
        });
        self.what_ifs.push((kind, outcome));
    }

    pub(super) fn has_tried(&self, kind: WhatIf) -> bool {
        self.what_ifs.iter().any(|(tried, _)| *tried == kind)
    }

    pub(super) fn what_if(&self, kind: WhatIf) -> Option<&Observed> {
        let (_, outcome) = self.what_ifs.iter().find(|(tried, _)| *tried == kind)?;
        outcome.as_ref().ok().filter(|run| run.window().is_some())
    }

    pub(super) fn failure_of(&self, kind: WhatIf) -> Option<&Failure> {
        let (_, outcome) = self.what_ifs.iter().find(|(tried, _)| *tried == kind)?;
        outcome.as_ref().err()
    }

    /// The best run in which the sender always had WAL to send. It shows the most that the stream carries.
    pub(super) fn saturated(&self) -> Option<&Observed> {
        let backlog = self
            .what_if(WhatIf::LongBacklog)
            .or(self.what_if(WhatIf::Backlog));
        backlog.or(Some(&self.main).filter(|main| main.is_saturated()))
    }

    /// What holds the stream back whenever WAL is waiting to be sent.
    pub(super) fn stream_limit(&self) -> Cause {
        let of_main = limits::fullest(&self.main);
        // A lab that was short of CPU says nothing about the link, whatever another run shows.
        let is_machine =
            matches!(of_main.limit, Limit::Cpu | Limit::Emulator) && self.main.fell_behind();
        if self
            .main
            .following()
            .is_some_and(|it| it.apply_lag_grew && !it.flush_lag_grew)
            && self.main.spec.postgres_nodes().is_some()
            && !self.main.spec.is_logical()
        {
            return real_servers::slow_replay(
                &self.main,
                "The standby flushed all the WAL, but its apply lag grew.",
            );
        }
        match self
            .saturated()
            .filter(|run| run.spec.live_load().is_none() && !is_machine)
        {
            // That run's WAL cost nothing to replay.
            Some(backlog)
                if real_servers::replay_capacity(&self.main)
                    .is_some_and(|rate| rate < backlog.throughput())
                    && !real_servers::replay_capacity_is_estimate(&self.main) =>
            {
                real_servers::slow_replay(
                    &self.main,
                    "The standby replays less than its link carries.",
                )
            }
            Some(backlog) => limits::fullest(backlog),
            None => of_main,
        }
    }

    /// What puts the headroom in doubt. How long its run lasts is the judge's own choice, and its error allows for that.
    pub(super) fn warnings(&self) -> Vec<Warning> {
        let failures = [WhatIf::Backlog, WhatIf::LongBacklog].map(|it| self.failure_of(it));
        let failure = failures.into_iter().flatten().next();
        let failure = failure.filter(|_| self.saturated().is_none());
        let backlog = self.saturated().filter(|it| it.spec.live_load().is_none());
        let doubts = backlog
            .into_iter()
            .flat_map(|run| &run.measurement.warnings);
        let doubts = doubts
            .filter(|it| it.doubt() == Doubt::Starvation)
            .map(|warning| Warning::WhileMeasuringHeadroom(Box::new(warning.clone())));
        let failure = failure.cloned().map(Warning::HeadroomRunFailed);
        failure.into_iter().chain(doubts).collect()
    }
}
