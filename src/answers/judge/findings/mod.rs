//! The answer to each question that a live load asks. Each is a type with its figures, and the worst is the verdict.

mod commit_latency;
mod commit_rate;
mod commit_stall;
mod coverage;
mod data_loss;
mod failover_time;
mod finite_wal;
mod keeps_up;
mod peak_lag;
mod random_schedule;

use std::fmt::Display;

use super::evidence::Evidence;
use super::figure::Figure;
use super::load::LoadBalance;
use super::observed::Behind;
use crate::results::LoadVerdict::{Marginal, No, Yes};
use crate::results::{Answer, Limit, LoadVerdict, TargetOutcome};
use crate::spec::Setting;
use commit_latency::CommitLatency;
use commit_rate::CommitRate;
use commit_stall::CommitStall;
use coverage::{BusyMachine, PartOfPeriod};
use data_loss::DataLoss;
use failover_time::FailoverTime;
use keeps_up::KeepsUp;
use peak_lag::PeakLag;

/// It displays as its sentence.
trait Finding: Display {
    fn verdict(&self) -> LoadVerdict;

    /// The figure that is short, or that would be better if the limit were relieved.
    fn short(&self) -> Option<Figure>;

    /// Something is missed or behind, which a change could mend.
    fn can_be_mended(&self) -> bool {
        self.verdict() != Yes || self.short() == Some(Figure::Lag)
    }

    /// A reader must hear of it whatever the verdict is.
    fn is_always_told(&self) -> bool {
        false
    }

    /// The setting that it answers to, and what the run showed in its place.
    fn target(&self) -> Option<(Setting, String)> {
        None
    }
}

/// In the order of cause and effect: a standby that falls behind also misses its targets.
pub struct Findings(Vec<Box<dyn Finding>>);

fn boxed(finding: Option<impl Finding + 'static>) -> Option<Box<dyn Finding>> {
    Some(Box::new(finding?))
}

impl Findings {
    pub fn of(evidence: &Evidence, load: &LoadBalance) -> Self {
        let main = &evidence.main;
        let for_commits = Some(evidence).filter(|it| it.is_awaited);
        let commit_rate = for_commits.and_then(|_| CommitRate::of(main, load));
        let commits_pile_up = commit_rate.as_ref().is_some_and(CommitRate::piles_up);
        let first = [
            boxed(PartOfPeriod::of(main)),
            boxed((!load.was_cut_short()).then(|| KeepsUp::of(main, load))),
        ];
        let all = [
            boxed(for_commits.and_then(CommitStall::of)),
            boxed(commit_rate),
            boxed(for_commits.and_then(|it| CommitLatency::of(it, load, commits_pile_up))),
            boxed(PeakLag::of(evidence, load)),
            boxed(DataLoss::of(evidence)),
            boxed(FailoverTime::of(evidence)),
        ];
        // A run that ended with the primary has met no target.
        let rest = all.into_iter().flatten();
        let rest = rest.filter(|it| !load.has_stopped() || it.verdict() == No);
        let first = first.into_iter().flatten().chain(finite_wal::of(load));
        let findings = Self(first.chain(rest).collect());
        match findings.short().filter(|_| findings.verdict() != Yes) {
            Some(short) if is_machine_bound(evidence) => Self(vec![Box::new(BusyMachine(short))]),
            _ => findings,
        }
    }

    pub fn verdict(&self) -> LoadVerdict {
        self.0.iter().map(|it| it.verdict()).max().unwrap_or(Yes)
    }

    /// The worst finding that has a figure. Of equals, it is the first that can be mended.
    fn deciding(&self) -> Option<&dyn Finding> {
        let with_figure = self.0.iter().rev().filter(|it| it.short().is_some());
        with_figure
            .max_by_key(|it| (it.verdict(), it.can_be_mended()))
            .map(|it| &**it)
    }

    pub fn short(&self) -> Option<Figure> {
        self.deciding()?.short()
    }

    pub fn needs_advice(&self) -> bool {
        self.deciding().is_some_and(Finding::can_be_mended)
    }

    /// The reason leaves out good news that would stand against the verdict.
    pub fn answer(&self, evidence: &Evidence, load: &LoadBalance) -> Answer {
        let verdict = self.verdict();
        let is_told = |it: &&dyn Finding| {
            let is_missed = it.target().is_some() && it.verdict() != Yes;
            it.verdict() == verdict || is_missed || it.is_always_told()
        };
        let sentences: Vec<_> = self
            .0
            .iter()
            .map(Box::as_ref)
            .filter(is_told)
            .map(|it| it.to_string())
            .collect();
        let targets = || {
            self.0
                .iter()
                .filter_map(|it| Some((it.verdict(), it.target()?)))
        };
        let outcome = |(verdict, (setting, seen)): (_, (Setting, _))| {
            let (setting, value) = evidence.main.spec.text_for(evidence.main.node, setting);
            TargetOutcome {
                setting,
                value,
                verdict,
                seen,
            }
        };
        // The commit rate is a part of the load, and no target that a sweep could fail by.
        let missed =
            targets().filter(|(verdict, it)| *verdict == No && it.0 != Setting::CommitRate);
        Answer {
            verdict,
            reason: sentences.join(" "),
            falls_behind: load.peak.is_none(),
            missed_targets: missed.map(|(_, it)| it.0.name().to_owned()).collect(),
            targets: targets().map(outcome).collect(),
            peak_lag_ms: load.peak.map(|peak| peak.time.as_secs_f64() * 1e3),
            peak_lag_bytes: load.peak.map(|peak| peak.size.bytes()),
            margins: None,
        }
    }
}

/// With no delay there is no link to ask about, and the machine is what the user measures.
fn is_machine_bound(evidence: &Evidence) -> bool {
    let main = &evidence.main;
    !main.link().rtt.is_zero()
        && main.fell_behind()
        && [Limit::Cpu, Limit::Emulator].contains(&evidence.narrowest().stream_limit().limit)
}

/// A target against the figure that was played, and against what another run might show in its place.
fn against_a_target(is_missed: bool, other_is_missed: bool) -> LoadVerdict {
    match (is_missed, other_is_missed) {
        (true, true) => No,
        (false, false) => Yes,
        _ => Marginal,
    }
}

fn within_the_error(other: Behind) -> String {
    format!(" Within the model's error it could be {other}.")
}

/// Completes a sentence about a figure.
fn and_its_target(verdict: LoadVerdict, setting: Setting, value: &str) -> String {
    let target = format!("{} of {value}", setting.name());
    match verdict {
        Yes => format!(", within the {target}."),
        Marginal => format!(", which is too near the {target} to tell."),
        No => format!(", which misses the {target}."),
    }
}
