//! Whether commits stand still. Clients that wait start no further commits, so a stall catches too few of them
//! to move a percentile.

use std::fmt;
use std::time::Duration;

use super::{Finding, and_its_target};
use crate::answers::judge::figure::Figure;
use crate::answers::judge::limits::crash::Downtime;
use crate::answers::judge::limits::outage::Stall;
use crate::answers::judge::observed::Observed;
use crate::results::LoadVerdict;
use crate::spec::Setting;
use crate::values::units::Spelling;
use crate::values::words;

pub struct CommitStall {
    length: Duration,
    /// The crash or the outage that caused it, as a clause.
    event: Option<String>,
    most: Option<Duration>,
    /// The `max_commit_latency` that it passes unnoticed.
    hidden_from: Option<Duration>,
}

impl CommitStall {
    /// None unless it is too long, or a crash or an outage caused it.
    pub fn of(run: &Observed) -> Option<Self> {
        let length = Duration::try_from_secs_f64(run.measurement.longest_stall?.seconds).ok()?;
        let targets = run.targets();
        let is_hidden = |&most: &Duration| length > most && run.p99().is_some_and(|it| it <= most);
        let stall = Self {
            length,
            event: match Downtime::behind_the_commits(run) {
                Some(_) => Some("the primary crashed".to_owned()),
                None => Stall::of(run).map(|stall| format!("{} went silent", stall.name)),
            },
            most: targets.max_commit_stall,
            hidden_from: targets.max_commit_latency.filter(is_hidden),
        };
        (stall.event.is_some() || stall.is_too_long()).then_some(stall)
    }

    fn is_too_long(&self) -> bool {
        self.most.is_some_and(|most| self.length > most)
    }
}

impl Finding for CommitStall {
    fn verdict(&self) -> LoadVerdict {
        match self.hidden_from {
            _ if self.is_too_long() => LoadVerdict::No,
            Some(_) => LoadVerdict::Marginal,
            None => LoadVerdict::Yes,
        }
    }

    fn short(&self) -> Option<Figure> {
        Some(Figure::Stall)
    }

    fn is_always_told(&self) -> bool {
        true
    }

    fn target(&self) -> Option<(Setting, String)> {
        self.most
            .filter(|_| self.verdict() != LoadVerdict::Marginal)?;
        Some((Setting::MaxCommitStall, words::time(self.length)))
    }
}

impl fmt::Display for CommitStall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Commits stood still for {}", words::time(self.length))?;
        if let Some(event) = &self.event {
            write!(f, " when {event}")?;
        }
        match (self.most.filter(|_| self.is_too_long()), self.hidden_from) {
            (Some(most), _) => {
                let target =
                    and_its_target(LoadVerdict::No, Setting::MaxCommitStall, &most.spell());
                f.write_str(&target)
            }
            (None, Some(most)) => write!(
                f,
                ". Their p99 is within the max_commit_latency of {} only because so few were caught.",
                most.spell()
            ),
            (None, None) => f.write_str("."),
        }
    }
}
