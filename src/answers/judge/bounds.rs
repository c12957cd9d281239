//! The figures that a target may bound, and whether another run could land on the other side of it.

use std::time::Duration;

use super::evidence::Evidence;
use super::figure::Figure;
use super::observed::{Behind, Observed};
use super::retries;
use super::what_if::WhatIf;
use crate::spec::LagTarget;
use crate::values::units::Size;

const BOUNDED: [Figure; 5] = [
    Figure::Lag,
    Figure::DataLoss,
    Figure::CommitP99,
    Figure::Stall,
    Figure::Promotion,
];

impl Observed {
    /// A figure with its target. One that is only a time has no size.
    fn bounded(&self, figure: Figure) -> Option<(Behind, LagTarget)> {
        let targets = self.targets();
        let timed = |time: Option<Duration>, most: Option<Duration>| {
            let (time, size) = (time?, Size::ZERO);
            Some((Behind { time, size }, LagTarget::Time(most?)))
        };
        match figure {
            Figure::Lag => self.peak_lag().zip(targets.max_lag),
            Figure::DataLoss => self.data_loss().zip(targets.max_data_loss),
            Figure::CommitP99 => timed(self.p99(), targets.max_commit_latency),
            Figure::Stall => timed(self.longest_stall(), targets.max_commit_stall),
            Figure::Promotion => timed(self.promotion_time(), targets.max_failover_time),
            _ => None,
        }
    }

    pub(super) fn all_bounded(&self) -> impl Iterator<Item = (Behind, LagTarget)> {
        BOUNDED.into_iter().filter_map(|it| self.bounded(it))
    }

    pub(super) fn misses_a_target(&self) -> bool {
        self.all_bounded().any(|(seen, most)| seen.exceeds(most))
    }
}

impl Evidence {
    /// The figure in a run that is within the model's error of the main one, but on the other side of the target.
    pub(super) fn across_the_target(&self, figure: Figure) -> Option<(WhatIf, Behind)> {
        let (seen, most) = self.main.bounded(figure)?;
        let read = |kind| {
            let other = self.what_if(kind)?;
            let (found, _) = other.bounded(figure)?;
            // A promotion is the only one of these that does not last through the outage.
            Some(
                match kind == WhatIf::OtherRetry && figure != Figure::Promotion {
                    true => {
                        found.lasting(retries::in_the_same_outage(found.time, other, &self.main))
                    }
                    false => found,
                },
            )
        };
        [WhatIf::OtherLoad, WhatIf::OtherRetry]
            .into_iter()
            .filter_map(|kind| Some((kind, read(kind)?)))
            .find(|(_, found)| found.exceeds(most) != seen.exceeds(most))
    }
}
