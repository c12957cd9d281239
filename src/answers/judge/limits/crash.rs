//! The primary crashed, and was down for a while.

use std::time::Duration;

use super::outage::NOTABLE_STALL;
use super::{Case, Rule};
use crate::answers::judge::cause::{Cause, Mechanism};
use crate::answers::judge::figure::Figure;
use crate::answers::judge::observed::Observed;
use crate::answers::remedy::Remedy;
use crate::network::shaper::Outage;
use crate::results::{EventKind, Limit};
use crate::spec::Setting;
use crate::values::glossary::Entry;
use crate::values::words;

pub(super) const RULE: Rule = Rule {
    limit: Limit::Crash,
    entry: Entry::new(
        "crash",
        "The primary was down after a `crash`. Commits wait until it is back. Synchronous ones, \
         and WAL that a standby had not confirmed, also wait for that standby, which tries to \
         connect once in every `wal_retrieve_retry_interval`.",
    ),
    remedies,
};

const SHORT_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// A crash, and the time after the restart in which the standby was still away.
pub struct Downtime {
    crash: Outage,
    reconnecting: Duration,
}

impl Downtime {
    fn all(run: &Observed) -> impl Iterator<Item = Self> {
        let crashes = run.spec.live_load().map(|it| it.crashes.iter());
        crashes.into_iter().flatten().map(|crash| {
            let events = run.stream().events.iter();
            let back = events.filter(|it| it.kind == EventKind::Reconnected);
            let mut back = back.map(|it| Duration::from_secs_f64(it.at_seconds));
            let late = back.find_map(|it| it.checked_sub(crash.end()));
            // Any longer absence has another cause, such as an outage.
            let interval = run.standby().map(|it| it.retry_interval);
            let longest = interval.unwrap_or_default() + run.link().rtt * 10;
            Self {
                crash,
                reconnecting: late.map_or(longest, |it| it.min(longest)),
            }
        })
    }

    fn whole(&self) -> Outage {
        Outage {
            length: self.crash.length + self.reconnecting,
            ..self.crash
        }
    }

    /// The one that fills most of the longest time in which commits stood still.
    pub fn behind_the_commits(run: &Observed) -> Option<Self> {
        let stall = run.measurement.longest_stall?;
        let start = Duration::try_from_secs_f64(stall.at_seconds).ok()?;
        let length = Duration::try_from_secs_f64(stall.seconds).ok()?;
        Self::all(run).find(|it| it.whole().overlap(start, start + length) * 2 > length)
    }

    fn longest(run: &Observed) -> Option<Self> {
        Self::all(run).max_by_key(|it| it.whole().length)
    }

    /// The one that accounts for at least half of a figure that is `short`.
    pub fn explaining(short: Figure, run: &Observed) -> Option<Self> {
        let time = match short {
            Figure::Stall => return Self::behind_the_commits(run),
            Figure::CommitP99 if run.p99()? >= NOTABLE_STALL => {
                return Self::behind_the_commits(run);
            }
            Figure::Lag => run.peak_lag()?.time,
            Figure::DataLoss => run.data_loss()?.time,
            _ => return None,
        };
        let lost = run.spec.story.primary_lost;
        let since = lost
            .filter(|_| short == Figure::DataLoss)
            .unwrap_or_default();
        let end = lost.unwrap_or(Duration::MAX);
        let felt = |it: &Self| it.whole().overlap(since.saturating_sub(time), end);
        Self::all(run)
            .max_by_key(felt)
            .filter(|it| felt(it) * 2 >= time)
    }

    pub fn cause(&self) -> Cause {
        let evidence = format!(
            "The primary crashed after {}, and was down for {}. The standby then took {} to \
             connect again.",
            words::time(self.crash.start),
            words::time(self.crash.length),
            words::time(self.reconnecting)
        );
        Cause::new(Limit::Crash, Mechanism::Outage, evidence)
    }
}

fn remedies(case: &Case, _: Mechanism) -> Vec<Remedy> {
    let waits_for_the_standby =
        case.main.spec.has_synchronous_commits() || case.short != Figure::Stall;
    let is_slow = Downtime::longest(case.main).is_some_and(|it| it.reconnecting > NOTABLE_STALL);
    let sooner = (waits_for_the_standby && is_slow).then(|| {
        Remedy::say(format!(
            "To have the standby back sooner after a restart, lower its \
             wal_retrieve_retry_interval to {}.",
            words::time(SHORT_RETRY_INTERVAL)
        ))
        .set(Setting::WalRetrieveRetryInterval, &SHORT_RETRY_INTERVAL)
    });
    let shorter = Remedy::say(
        "Crash recovery replays the WAL since the last checkpoint, so more frequent checkpoints \
         shorten it. A failover does not wait for it.",
    );
    sooner.into_iter().chain([shorter]).collect()
}
