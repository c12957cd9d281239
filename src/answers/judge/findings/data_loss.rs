//! Whether a failover loses more than `max_data_loss`, the recovery point objective.

use std::fmt;

use super::{Finding, against_a_target, and_its_target, within_the_error};
use crate::answers::judge::evidence::Evidence;
use crate::answers::judge::failover;
use crate::answers::judge::figure::Figure;
use crate::answers::judge::observed::Behind;
use crate::results::LoadVerdict;
use crate::spec::{LagTarget, Setting};
use crate::values::units::{Size, Spelling};
use crate::values::words;

pub struct DataLoss {
    lost: Behind,
    /// The loss if the stream or its retries differ as much as their error allows, where that turns the verdict.
    other: Option<Behind>,
    is_worst: bool,
    grows_without_end: bool,
    target: LagTarget,
    verdict: LoadVerdict,
    /// Only a commit that waits for the standby's reply is sure to be there.
    needs_synchronous_commits: bool,
    is_only_the_last_round_trip: bool,
}

impl DataLoss {
    pub fn of(evidence: &Evidence) -> Option<Self> {
        let run = &evidence.main;
        let (target, lost) = (run.targets().max_data_loss?, run.data_loss()?);
        let failover = run.failover_for(Setting::MaxDataLoss)?;
        let grows_without_end = failover.grows_without_end;
        let is_missed = grows_without_end || lost.exceeds(target);
        let other = evidence.across_the_target(Figure::DataLoss).map(|it| it.1);
        let again = other.unwrap_or(lost.times(failover::spread_of_the_loss(evidence)));
        let needs_synchronous_commits = target.is_zero() && !run.spec.has_synchronous_commits();
        Some(Self {
            lost,
            other: other.filter(|_| !grows_without_end),
            is_worst: failover.is_worst,
            grows_without_end,
            target,
            verdict: against_a_target(
                is_missed,
                needs_synchronous_commits || grows_without_end || again.exceeds(target),
            ),
            needs_synchronous_commits,
            is_only_the_last_round_trip: failover::was_on_its_way(run, lost),
        })
    }
}

impl Finding for DataLoss {
    fn verdict(&self) -> LoadVerdict {
        self.verdict
    }

    fn short(&self) -> Option<Figure> {
        (self.verdict != LoadVerdict::Yes).then_some(Figure::DataLoss)
    }

    fn can_be_mended(&self) -> bool {
        self.verdict != LoadVerdict::Yes && !self.is_only_the_last_round_trip
    }

    fn target(&self) -> Option<(Setting, String)> {
        let seen = match self.target {
            _ if self.grows_without_end => "endless".to_owned(),
            LagTarget::Time(_) => words::time(self.lost.time),
            LagTarget::Size(_) => self.lost.size.to_string(),
        };
        Some((Setting::MaxDataLoss, seen))
    }
}

impl fmt::Display for DataLoss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lost {
            lost if lost.size == Size::ZERO => f.write_str("A failover to it loses nothing")?,
            _ if self.grows_without_end => f.write_str("A failover to it loses ever more")?,
            lost if self.is_worst => write!(f, "A failover to it loses up to {lost}")?,
            lost => write!(f, "A failover to it loses {lost}")?,
        }
        let most = self.target.spell();
        f.write_str(&and_its_target(self.verdict, Setting::MaxDataLoss, &most))?;
        if let Some(other) = self.other {
            f.write_str(&within_the_error(other))?;
        }
        if self.needs_synchronous_commits {
            f.write_str(" Only synchronous commits are sure to survive.")?;
        }
        Ok(())
    }
}
