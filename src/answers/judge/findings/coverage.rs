//! What keeps a run from answering at all.

use std::fmt;
use std::time::Duration;

use super::Finding;
use crate::answers::judge::figure::Figure;
use crate::answers::judge::observed::Observed;
use crate::results::LoadVerdict;
use crate::values::words;

/// The duration or the volume that was given ends before the load's period does.
pub struct PartOfPeriod {
    played: Duration,
    period: Duration,
}

impl PartOfPeriod {
    pub fn of(run: &Observed) -> Option<Self> {
        Some(Self {
            played: run.length(),
            period: run.spec.story.period.filter(|_| !run.covers_the_period())?,
        })
    }
}

impl Finding for PartOfPeriod {
    fn verdict(&self) -> LoadVerdict {
        LoadVerdict::Marginal
    }

    fn short(&self) -> Option<Figure> {
        None
    }

    fn is_always_told(&self) -> bool {
        true
    }
}

impl fmt::Display for PartOfPeriod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Only {} of the load's period of {} was played; leave out duration to play it all.",
            words::time(self.played),
            words::time(self.period)
        )
    }
}

/// What fails in a lab that was short of CPU may well work on real hosts.
pub struct BusyMachine(pub Figure);

impl Finding for BusyMachine {
    fn verdict(&self) -> LoadVerdict {
        LoadVerdict::Marginal
    }

    fn short(&self) -> Option<Figure> {
        Some(self.0)
    }
}

impl fmt::Display for BusyMachine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "The load was not carried here, but this machine was too busy to tell whether it \
             would be on real hosts. Run it again on an idle machine, or with --link model.",
        )
    }
}
