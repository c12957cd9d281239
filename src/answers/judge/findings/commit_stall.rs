//! Whether commits stand still. Clients that wait start no further commits, so a stall catches too few of them
//! to move a percentile.

use std::fmt;
use std::time::Duration;

use super::{Finding, and_its_target};
use crate::answers::judge::evidence::Evidence;
use crate::answers::judge::figure::Figure;
use crate::answers::judge::limits::crash::Downtime;
use crate::answers::judge::limits::outage::Stall;
use crate::answers::judge::observed::{Behind, Observed};
use crate::answers::judge::what_if::WhatIf;
use crate::results::LoadVerdict;
use crate::spec::Setting;
use crate::values::units::Spelling;
use crate::values::words;

pub struct CommitStall {
    length: Duration,
    /// The run ended first.
    is_unfinished: bool,
    /// Its length if the stream or its retries differ as much as their error allows, where that turns the verdict.
    other: Option<(WhatIf, Behind)>,
    /// The crash or the outage that caused it, as a clause.
    event: Option<String>,
    most: Option<Duration>,
    /// The `max_commit_latency` that it passes unnoticed.
    hidden_from: Option<Duration>,
}

/// A run ends with a sample, which no commit's return meets exactly.
fn lasts_to_the_end(run: &Observed) -> bool {
    const ROUNDING: f64 = 0.002;
    let (stall, last) = (run.measurement.longest_stall, run.stream().series.last());
    (stall.zip(last))
        .is_some_and(|(it, last)| it.at_seconds + it.seconds + ROUNDING >= last.seconds)
}

impl CommitStall {
    /// None unless it is too long, or a crash or an outage caused it.
    pub fn of(evidence: &Evidence) -> Option<Self> {
        let run = &evidence.main;
        let (length, targets) = (run.longest_stall()?, run.targets());
        let is_hidden = |&most: &Duration| length > most && run.p99().is_some_and(|it| it <= most);
        let stall = Self {
            length,
            is_unfinished: lasts_to_the_end(run),
            other: evidence.across_the_target(Figure::Stall),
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
            _ if self.other.is_some() => LoadVerdict::Marginal,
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
            .filter(|_| self.other.is_some() || self.verdict() != LoadVerdict::Marginal)?;
        Some((Setting::MaxCommitStall, words::time(self.length)))
    }
}

impl fmt::Display for CommitStall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = words::time(self.length);
        match self.is_unfinished {
            true => write!(f, "Commits were still waiting at the run's end, {length}")?,
            false => write!(f, "Commits stood still for {length}")?,
        }
        match (&self.event, self.is_unfinished) {
            (Some(event), true) => write!(f, " after {event}")?,
            (Some(event), false) => write!(f, " when {event}")?,
            (None, true) => f.write_str(" after the last had returned")?,
            (None, false) => {}
        }
        if let Some(((kind, other), most)) = self.other.zip(self.most) {
            let why = match kind {
                WhatIf::OtherRetry => "The outage ends close to one of TCP's retries",
                _ => "The load is close to what the stream carries",
            };
            let (other, most) = (words::time(other.time), most.spell());
            return write!(
                f,
                ". {why}, so it could as well be {other}, and the max_commit_stall is {most}."
            );
        }
        match (self.most.filter(|_| self.is_too_long()), self.hidden_from) {
            (Some(most), _) => {
                let target =
                    and_its_target(LoadVerdict::No, Setting::MaxCommitStall, &most.spell());
                f.write_str(&target)
            }
            (None, Some(most)) => write!(
                f,
                ". Their p99 is within the max_commit_latency of {} only because so few were \
                 caught.",
                most.spell()
            ),
            (None, None) => f.write_str("."),
        }
    }
}
