//! What a cascading standby owes to the standbys that its WAL passes through.
//!
//! It takes no more than the narrowest step of its path carries, and it is at least as far behind as its upstream.
//! So the cause of what it is short of may lie further up, and then the advice is for that standby.

use std::sync::Arc;
use std::time::Duration;

use super::evidence::Evidence;
use super::figure::Figure;
use super::load::LoadBalance;
use super::observed::Observed;
use crate::spec::Workload;
use crate::values::units::{Rate, RateLimit};

/// A step that carries this share of what its upstream does is not the narrower one.
const AS_WIDE: f64 = 0.95;

impl Observed {
    /// A standby forwards WAL once it is flushed, so to its followers its replay takes no time.
    pub(super) fn without_replay(&self) -> Self {
        let mut run = self.clone();
        if let Workload::Wal(wal, _) = &mut Arc::make_mut(&mut run.spec).workload {
            wal.standbys[&run.node].apply_rate = RateLimit::Unlimited;
        }
        let stream = &mut Arc::make_mut(&mut run.measurement).streams[run.node.standby_index()];
        stream.replay = None;
        if let Some(following) = stream.window.as_mut().and_then(|it| it.following.as_mut()) {
            following.lag.apply = following.lag.flush.clone();
            following.apply_lag_grew = following.flush_lag_grew;
        }
        run
    }

    /// Whether it streams from another standby, or another from it.
    pub(super) fn is_in_a_cascade(&self) -> bool {
        let topology = &self.spec.topology;
        topology.upstream_standby(self.node).is_some()
            || topology.followers(self.node).next().is_some()
    }
}

impl Evidence {
    /// What this standby's own step carries while WAL is waiting.
    fn width(&self) -> Option<Rate> {
        let backlog = Some(&self.main).filter(|main| main.spec.live_load().is_none());
        self.saturated().or(backlog).map(Observed::throughput)
    }

    /// That of the step of its path which carries the least.
    pub(super) fn narrowest(&self) -> &Self {
        let is_as_narrow = |upstream: &&Self| {
            let widths = self.width().zip(upstream.width());
            widths.is_some_and(|(own, above)| {
                own.bytes_per_second() >= AS_WIDE * above.bytes_per_second()
            })
        };
        self.upstream()
            .map(Self::narrowest)
            .filter(is_as_narrow)
            .unwrap_or(self)
    }

    /// How much of its peak lag had passed before its upstream could send the WAL.
    pub(super) fn inherited_lag(&self) -> Duration {
        let of_upstream = |upstream: &Self| {
            let peak = LoadBalance::of(upstream)?.peak?.time;
            // The upstream's lag includes the way back of its reply, which the WAL does not wait for.
            Some(peak.saturating_sub(upstream.main.link().rtt / 2))
        };
        self.upstream().and_then(of_upstream).unwrap_or_default()
    }

    /// That of the standby on its path whose link or disk holds back the figure that is short.
    pub(super) fn responsible_for(&self, short: Figure) -> &Self {
        let Some(upstream) = self.upstream() else {
            return self;
        };
        let load = LoadBalance::of(self);
        match short {
            Figure::Throughput | Figure::Capacity | Figure::Replay => {
                let simulated = self.main.standby().and_then(|it| it.apply_rate.rate());
                let replay = load.and_then(|load| load.replay_rate).or(simulated);
                let narrowest = self.narrowest();
                let replay_is_slower = replay
                    .zip(narrowest.width())
                    .is_some_and(|(replay, width)| replay < width);
                if replay_is_slower { self } else { narrowest }
            }
            Figure::Lag => {
                let peak = load.and_then(|load| load.peak);
                let is_mostly_inherited =
                    peak.is_some_and(|peak| self.inherited_lag() * 2 > peak.time);
                if is_mostly_inherited {
                    upstream.responsible_for(short)
                } else {
                    self
                }
            }
            Figure::Commits
            | Figure::CommitP99
            | Figure::Stall
            | Figure::Seeding
            | Figure::Survival
            | Figure::DataLoss
            | Figure::Promotion => self,
        }
    }
}
