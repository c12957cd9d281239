//! How far what was seen of a regime may be trusted.

use std::time::Duration;

use super::regime::{Commits, Flow, Rules, State};
use super::stretch::Stretch;
use crate::network::topology::NodeId;
use crate::replication::primary::MOST_FOR_NEW_PAGES;
use crate::spec::StandbySpec;
use crate::values::units::Rate;

const CHECKPOINT_CYCLE: Duration = Duration::from_secs(300);

/// How much must be seen before a leap.
pub struct Care {
    /// How many of the shortest stretches may be leapt on the evidence of one.
    boldness: f64,
    /// Where chance decides, about this much of a story is played, however long it is.
    pub patience: Duration,
    /// A stretch under loss must hold this many losses, or last a tenth of `patience`.
    pub fewest_losses: u64,
    /// With this many, nothing more is to be learned of a regime.
    enough_losses: u64,
    enough_commits: u64,
}

impl Care {
    /// It knows a mean to about half a percent, and a 99th percentile to a few.
    pub const USUAL: Self = Self {
        boldness: 0.5,
        patience: Duration::from_secs(1000),
        fewest_losses: 8,
        enough_losses: 200,
        enough_commits: 40_000,
    };
    pub const ROUGH: Self = Self {
        boldness: 32.0,
        patience: Duration::from_secs(100),
        fewest_losses: 3,
        enough_losses: 10,
        enough_commits: 5000,
    };
}

impl Rules<'_> {
    /// How long a regime may be taken to go on, in a story of `story`, when `evidence` is what was seen of it.
    pub fn reach(
        &self,
        state: &State,
        evidence: &Stretch,
        load: Rate,
        story: Duration,
    ) -> Duration {
        if state.commits == Commits::Held && !state.streams.iter().any(|it| it.flow.carries_wal()) {
            // All links are played through such a leap.
            return Duration::MAX;
        }
        // Twice the evidence lets it leap sixteen times as far, so a day usually takes 24 of the shortest stretches.
        let stretches = evidence.length.div_duration_f64(self.shortest);
        let steady = self.care.boldness * self.shortest.as_secs_f64() * stretches.powi(4);
        let by_chance = (story.div_duration_f64(self.care.patience) - 1.0).max(0.0)
            * evidence.length.as_secs_f64();
        let doubts = self
            .topology
            .standbys()
            .map(|it| self.stream_doubt(it, state, evidence, load));
        let seconds = match doubts.fold(self.commit_doubt(state, evidence), Doubt::max) {
            Doubt::None => steady,
            Doubt::Direction if evidence.length < self.care.patience / 2 => 0.0,
            Doubt::Figures | Doubt::Direction => by_chance,
        };
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    fn stream_doubt(
        &self,
        standby: NodeId,
        state: &State,
        evidence: &Stretch,
        load: Rate,
    ) -> Doubt {
        let losses = evidence.streams[standby.standby_index()].losses;
        let sharing = self
            .topology
            .standbys_on(self.topology.uplink(standby).link);
        let is_undisturbed = sharing == 1 && !self.is_lossy(standby);
        match state.of(standby).flow {
            Flow::KeepingUp
                if self.feels_losses(standby, load) && losses < self.care.enough_losses =>
            {
                Doubt::Figures
            }
            // A queue that overflows does so evenly, and soon shows all that it does.
            Flow::Behind if is_undisturbed && losses >= self.care.enough_losses / 4 => Doubt::None,
            Flow::Behind if self.saws(standby, evidence) => {
                let rate = self.rate(standby, evidence).bytes_per_second();
                Doubt::of(rate, load.bytes_per_second(), losses)
            }
            _ => Doubt::None,
        }
    }

    fn commit_doubt(&self, state: &State, evidence: &Stretch) -> Doubt {
        if state.commits == Commits::Held || !self.has_random_commits() {
            return Doubt::None;
        }
        let (count, rate) = (evidence.latencies.len(), self.commits_per_second(evidence));
        // Just after a checkpoint a commit writes forty times its usual WAL. That matters unless all could carry it.
        let most = Rate::from_bytes_per_second(2.0 * rate * MOST_FOR_NEW_PAGES.bytes() as f64);
        let could_carry = |(&standby, own): (&NodeId, &StandbySpec)| {
            let limits = [
                self.spec.best_rate(standby),
                own.disk_rate.rate(),
                own.apply_rate.rate(),
            ];
            limits.into_iter().flatten().all(|limit| limit >= most)
        };
        let has_seen_all = evidence.length >= self.care.patience.min(2 * CHECKPOINT_CYCLE)
            || self.wal.standbys.iter().all(could_carry);
        match self
            .wal
            .load
            .commits
            .per_second
            .filter(|_| state.commits == Commits::Overdue)
        {
            Some(wanted) => Doubt::of(rate, wanted.into(), count),
            None if count >= self.care.enough_commits && has_seen_all => Doubt::None,
            None => Doubt::Figures,
        }
    }
}

/// What chance leaves open about a regime.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    None,
    Figures,
    /// Even whether its queue grows or shrinks.
    Direction,
}

impl Doubt {
    /// Of a queue that is served at `rate`, as seen over so many random `events`.
    fn of(rate: f64, demand: f64, events: u64) -> Self {
        let error = rate / (events.max(1) as f64).sqrt();
        if events == 0 || (rate - demand).abs() >= 3.0 * error {
            Self::Figures
        } else {
            Self::Direction
        }
    }
}
