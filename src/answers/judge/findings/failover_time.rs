//! Whether a promotion takes longer than `max_failover_time`, the recovery time objective.

use std::fmt;
use std::time::Duration;

use super::{Finding, against_a_target, and_its_target};
use crate::answers::judge::evidence::Evidence;
use crate::answers::judge::figure::Figure;
use crate::results::LoadVerdict;
use crate::spec::Setting;
use crate::values::units::Spelling;
use crate::values::words;

pub struct FailoverTime {
    time: Duration,
    is_worst: bool,
    most: Duration,
    verdict: LoadVerdict,
}

impl FailoverTime {
    pub fn of(evidence: &Evidence) -> Option<Self> {
        let run = &evidence.main;
        let most = run.targets().max_failover_time?;
        let failover = run.failover_for(Setting::MaxFailoverTime)?;
        let time = run.promotion_time()?;
        let other = evidence.across_the_target(Figure::Promotion);
        let again = other.map_or(time.mul_f64(run.spread_of_peaks()), |it| it.1.time);
        Some(Self {
            time,
            is_worst: failover.is_worst,
            most,
            verdict: against_a_target(time > most, again > most),
        })
    }
}

impl Finding for FailoverTime {
    fn verdict(&self) -> LoadVerdict {
        self.verdict
    }

    fn short(&self) -> Option<Figure> {
        (self.verdict != LoadVerdict::Yes).then_some(Figure::Promotion)
    }

    fn target(&self) -> Option<(Setting, String)> {
        Some((Setting::MaxFailoverTime, words::time(self.time)))
    }
}

impl fmt::Display for FailoverTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Its promotion takes {}{}{}",
            if self.is_worst { "up to " } else { "" },
            words::time(self.time),
            and_its_target(self.verdict, Setting::MaxFailoverTime, &self.most.spell())
        )
    }
}
