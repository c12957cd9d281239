//! Whether the 99th percentile of commit latency meets its target, in the worst part of the load's period.

use std::fmt;
use std::time::Duration;

use super::{Finding, against_a_target, and_its_target};
use crate::answers::judge::evidence::Evidence;
use crate::answers::judge::figure::Figure;
use crate::answers::judge::load::LoadBalance;
use crate::answers::judge::waits;
use crate::results::LoadVerdict;
use crate::spec::Setting;
use crate::values::units::Spelling;
use crate::values::words;

/// Real servers' p99 may be this many times the model's, and that of their own last run.
const SPREAD_OF_A_P99: f64 = 1.2;

pub struct CommitLatency {
    most: Duration,
    seen: Seen,
    verdict: LoadVerdict,
}

enum Seen {
    /// With the length of the worst part, where the period has several.
    P99(Duration, Option<Duration>),
    EverLonger,
    NoCommit,
}

impl CommitLatency {
    /// `piles_up` says that the commit rate is missed, so that each commit is later than the one before.
    pub fn of(evidence: &Evidence, load: &LoadBalance, piles_up: bool) -> Option<Self> {
        let run = &evidence.main;
        let most = run.targets().max_commit_latency?;
        let piles_up = piles_up || load.peak.is_none() && waits::commits_wait_for_the_backlog(load);
        let (seen, verdict) = match run.p99() {
            _ if piles_up => (Seen::EverLonger, LoadVerdict::No),
            None => (Seen::NoCommit, LoadVerdict::Marginal),
            Some(p99) => {
                let other = evidence.across_the_target(Figure::CommitP99);
                let spread = run.spread_of_peaks().max(SPREAD_OF_A_P99);
                let again = other.map_or(p99.mul_f64(spread), |it| it.1.time);
                let part = run.measurement.worst_commits.as_ref();
                let part = part.map(|part| Duration::from_secs_f64(part.seconds));
                (
                    Seen::P99(p99, part),
                    against_a_target(p99 > most, again > most),
                )
            }
        };
        Some(Self {
            most,
            seen,
            verdict,
        })
    }
}

impl Finding for CommitLatency {
    fn verdict(&self) -> LoadVerdict {
        self.verdict
    }

    fn short(&self) -> Option<Figure> {
        (self.verdict != LoadVerdict::Yes).then_some(Figure::CommitP99)
    }

    fn target(&self) -> Option<(Setting, String)> {
        let seen = match self.seen {
            Seen::P99(p99, _) => words::time(p99),
            Seen::EverLonger => "endless".to_owned(),
            Seen::NoCommit => "not timed".to_owned(),
        };
        Some((Setting::MaxCommitLatency, seen))
    }
}

impl fmt::Display for CommitLatency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let most = self.most.spell();
        let target = and_its_target(self.verdict, Setting::MaxCommitLatency, &most);
        match self.seen {
            Seen::P99(p99, None) => write!(f, "The p99 of commits is {}{target}", words::time(p99)),
            Seen::P99(p99, Some(part)) => write!(
                f,
                "In the worst {}, the p99 of commits is {}{target}",
                words::time(part),
                words::time(p99)
            ),
            Seen::EverLonger => write!(f, "Commits wait ever longer{target}"),
            Seen::NoCommit => write!(
                f,
                "No commit was timed, so the max_commit_latency of {most} was not tested."
            ),
        }
    }
}
