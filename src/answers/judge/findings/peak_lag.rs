//! How far behind the standby gets, and how long it takes to catch up.

use std::fmt;
use std::time::Duration;

use super::{Finding, against_a_target, and_its_target, within_the_error};
use crate::answers::judge::evidence::Evidence;
use crate::answers::judge::figure::Figure;
use crate::answers::judge::load::LoadBalance;
use crate::answers::judge::observed::Behind;
use crate::answers::judge::waits;
use crate::results::LoadVerdict;
use crate::spec::{LagTarget, Setting};
use crate::values::units::{Size, Spelling};
use crate::values::words;

/// A lag that peaks above this is worth explaining, even where no target was set.
const NOTABLE_LAG: Duration = Duration::from_secs(1);
/// The worst of many lags includes the longest that a real host kept one of the processes waiting for a core.
const SCHEDULING: Duration = Duration::from_millis(5);
/// About what checkpoints keep anyway, under the default `max_wal_size`.
const NOTABLE_TO_KEEP: Size = Size::mib(512);

pub struct PeakLag {
    /// None if it grows without end.
    peak: Option<Behind>,
    target: Option<LagTarget>,
    /// The peak if the stream or its retries differ as much as their error allows, where that turns the verdict.
    other: Option<Behind>,
    catch_up: Option<Duration>,
    /// What it catches up after.
    setback: &'static str,
    /// The WAL that waited on the primary. Where that is finite, another finding tells of it.
    to_keep: Option<Size>,
    verdict: LoadVerdict,
}

impl PeakLag {
    pub fn of(evidence: &Evidence, load: &LoadBalance) -> Option<Self> {
        let run = &evidence.main;
        let setbacks = run
            .spec
            .story
            .events_behind(run.spec.topology.path(run.node));
        let mut finding = Self {
            peak: load.peak,
            target: run.targets().max_lag,
            other: None,
            catch_up: run.following()?.catch_up,
            setback: (setbacks.max_by_key(|it| it.span.end())).map_or("outage", |it| it.noun()),
            to_keep: Some(Size(run.following()?.lag.flush.max_bytes))
                .filter(|&size| load.retention.is_none() && size >= NOTABLE_TO_KEEP),
            verdict: LoadVerdict::No,
        };
        match (load.peak, finding.target) {
            (None, None) => return None,
            (None, Some(_)) => {}
            (Some(peak), None) => {
                let is_notable = peak.time > NOTABLE_LAG + waits::least_lag(run) * 2;
                finding.verdict = LoadVerdict::Yes;
                return (is_notable || finding.catch_up.is_some()).then_some(finding);
            }
            (Some(peak), Some(target)) => {
                let is_missed = peak.exceeds(target);
                finding.other = evidence.across_the_target(Figure::Lag).map(|it| it.1);
                let usual = peak.time.mul_f64(run.spread_of_the_lag()) + SCHEDULING;
                let again = finding.other.unwrap_or(peak.lasting(usual));
                finding.verdict = against_a_target(is_missed, again.exceeds(target));
            }
        }
        Some(finding)
    }
}

impl Finding for PeakLag {
    fn verdict(&self) -> LoadVerdict {
        self.verdict
    }

    fn short(&self) -> Option<Figure> {
        (self.target.is_none() || self.verdict != LoadVerdict::Yes).then_some(Figure::Lag)
    }

    fn target(&self) -> Option<(Setting, String)> {
        let seen = match (self.peak, self.target?) {
            (None, _) => "endless".to_owned(),
            (Some(peak), LagTarget::Time(_)) => words::time(peak.time),
            (Some(peak), LagTarget::Size(_)) => peak.size.to_string(),
        };
        Some((Setting::MaxLag, seen))
    }
}

impl fmt::Display for PeakLag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.peak {
            Some(peak) => write!(f, "At the peak the standby is {peak} behind")?,
            None => f.write_str("The lag grows without end")?,
        }
        match self.target {
            Some(most) => f.write_str(&and_its_target(
                self.verdict,
                Setting::MaxLag,
                &most.spell(),
            ))?,
            None => f.write_str(".")?,
        }
        if let Some(other) = self.other {
            f.write_str(&within_the_error(other))?;
        }
        let Some(time) = self.catch_up.map(words::time) else {
            return Ok(());
        };
        write!(f, " It catches up {time} after the {}", self.setback)?;
        match self.to_keep {
            Some(size) => write!(f, ", if the primary keeps {size} of WAL for it."),
            None => f.write_str("."),
        }
    }
}
