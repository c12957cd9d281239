//! One answer for all the standbys of a run.
//!
//! In a cluster each standby is judged by itself, from its own evidence. The standby that is worst off decides: its
//! verdict, limit and advice are those of the result. Standbys that are all alike are judged once, together.

use std::collections::BTreeMap;

use super::evidence::{Evidence, Observed};
use super::follow_up::{FollowUp, next_follow_up};
use super::{Judgement, judge, outcome, quorum};
use crate::network::topology::NodeId;
use crate::results::setup::distinct;
use crate::results::{Answer, ClusterResult, LoadVerdict, RunResult, StandbyResult, Warning};
use crate::spec::{RunSpec, Texts};
use crate::values::failure::{Failure, Result};
use crate::values::words;

pub struct Conclusion {
    pub result: RunResult,
    judgements: BTreeMap<NodeId, Judgement>,
    deciding: NodeId,
}

/// Makes a further run. An inner failure is put up with, and an outer one ends the whole.
pub type MakeRun<'a> = &'a mut dyn FnMut(FollowUp, &RunSpec) -> Result<Result<Observed>>;

/// Judges `main`, with the further runs that this takes. Standbys that need the same run share it.
pub fn conclude(main: &Observed, make_run: MakeRun) -> Result<Conclusion> {
    let (spec, awaited) = (&main.spec, quorum::awaited_standby(main));
    let mut made: Vec<(FollowUp, Texts, Result<Observed>)> = Vec::new();
    let mut gathered = BTreeMap::<NodeId, Evidence>::new();
    let mut standbys = spec.topology.upstreams_first();
    standbys.retain(|&standby| spec.is_cluster() || standby == NodeId::FIRST_STANDBY);
    for standby in standbys {
        let upstream = spec
            .topology
            .upstream_standby(standby)
            .map(|it| &gathered[&it]);
        let mut evidence =
            Evidence::of_standby(main.seen_from(standby), upstream, standby == awaited);
        while let Some((kind, wanted)) = next_follow_up(&evidence) {
            let outcome = match wanted {
                Ok(wanted) => {
                    let texts = wanted.texts();
                    let earlier = made.iter().find(|(made_for, settings, _)| {
                        *made_for == kind && (kind == FollowUp::LongLoad || *settings == texts)
                    });
                    match earlier {
                        Some((.., outcome)) => outcome.clone(),
                        None => {
                            let outcome = make_run(kind, &wanted)?;
                            made.push((kind, texts, outcome.clone()));
                            outcome
                        }
                    }
                }
                Err(failure) => Err(failure),
            };
            evidence.add(kind, outcome);
        }
        gathered.insert(standby, evidence);
    }
    let judgements = gathered
        .iter()
        .map(|(&standby, evidence)| (standby, judge(evidence)));
    Ok(Conclusion::new(main, judgements.collect(), awaited))
}

impl Conclusion {
    fn new(main: &Observed, judgements: BTreeMap<NodeId, Judgement>, awaited: NodeId) -> Self {
        let (spec, deciding) = (&main.spec, worst_off(&judgements, awaited));
        let mut result = judgements[&NodeId::FIRST_STANDBY].result.clone();
        let entry = |standby| {
            let judged = judgements.get(&standby).unwrap_or(&judgements[&deciding]);
            standby_result(main, standby, &judged.result)
        };
        result.standbys = spec
            .topology
            .standbys()
            .filter(|_| spec.wal().is_some())
            .map(entry)
            .collect();
        if spec.is_cluster() {
            let (worst, name) = (&judgements[&deciding].result, spec.name(deciding));
            result.answer = overall_answer(main, &result.standbys, deciding);
            (result.limit, result.second_limit) = (worst.limit, worst.second_limit);
            result.evidence = format!("{name}: {}", worst.evidence);
            result.advice = worst.advice.clone();
            result.cluster = Some(Box::new(ClusterResult {
                deciding_standby: name,
                stalled_by: quorum::Stall::of(main).map(|stall| stall.name),
                commits: main.measurement.synchronous_commits.clone(),
            }));
        }
        for (&standby, judgement) in &judgements {
            for warning in &judgement.warnings {
                result.warn(&warning.clone().about(spec, standby));
            }
        }
        Self {
            result,
            judgements,
            deciding,
        }
    }

    /// `spec` with the advice taken. None if no setting stands for the advice.
    pub fn advised(&self, spec: &RunSpec) -> Option<Result<RunSpec>> {
        let Judgement {
            changes,
            responsible,
            ..
        } = &self.judgements[&self.deciding];
        (!changes.is_empty()).then(|| spec.with_for(*responsible, changes))
    }

    /// The result, with what a run of the [`advised`](Self::advised) settings gave.
    pub fn verified_by(self, second: Result<Self>) -> RunResult {
        let (mut result, first) = (self.result, &self.judgements[&self.deciding]);
        let outcome = second.and_then(|second| {
            // A changed rule may leave standbys that are all alike, which are judged together.
            let own = second
                .judgements
                .get(&self.deciding)
                .unwrap_or(&second.judgements[&second.deciding]);
            outcome::compare(first, own, &second.result)
                .ok_or_else(|| Failure::failed("one of the two runs gave no figure to compare"))
        });
        match outcome {
            Ok(outcome) => {
                let of_standby = result.standbys.get_mut(self.deciding.standby_index());
                let of_standby = of_standby.and_then(|it| it.advice.as_mut());
                for advice in result.advice.iter_mut().chain(of_standby) {
                    advice.verified = Some(Box::new(outcome.clone()));
                }
            }
            Err(failure) => result.warn(&Warning::AdviceRunFailed(failure)),
        }
        result
    }
}

/// With a backlog that is the slowest standby, or the one that holds it back.
fn worst_off(judgements: &BTreeMap<NodeId, Judgement>, awaited: NodeId) -> NodeId {
    let trouble = |standby: NodeId, judgement: &Judgement| {
        let Judgement {
            result,
            responsible,
            ..
        } = judgement;
        let Some(answer) = &result.answer else {
            // Paused replay is an experiment, and says nothing of the standby's speed.
            let applied = result.applied_bytes_per_second.filter(|&rate| rate > 0.0);
            let rate = applied.or(result.bytes_per_second).unwrap_or(0.0);
            return ((None, false, *responsible == standby, false, false), -rate);
        };
        let falls_behind = answer.peak_lag_ms.is_none();
        let is_hindered = judgement.is_hindered;
        (
            (
                Some(answer.verdict),
                falls_behind,
                *responsible == standby,
                is_hindered,
                is_hindered && standby == awaited,
            ),
            answer
                .peak_lag_ms
                .unwrap_or(-result.bytes_per_second.unwrap_or(0.0)),
        )
    };
    let troubles = judgements
        .iter()
        .rev()
        .map(|(&standby, it)| (standby, trouble(standby, it)));
    let worst = troubles.max_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    worst.map_or(NodeId::FIRST_STANDBY, |(standby, _)| standby)
}

fn standby_result(main: &Observed, standby: NodeId, judged: &RunResult) -> StandbyResult {
    let (spec, own) = (
        &main.spec,
        RunResult::measured(&main.spec, &main.measurement, standby),
    );
    StandbyResult {
        name: spec.name(standby),
        upstream: spec.name(spec.topology.uplink(standby).upstream),
        rtt_ms: spec.topology.link_to(standby).rtt.as_secs_f64() * 1e3,
        bytes_per_second: own.bytes_per_second,
        applied_bytes_per_second: own.applied_bytes_per_second,
        lag: own.lag.map(|lag| *lag),
        answer: judged.answer.clone(),
        limit: judged.limit,
        evidence: judged.evidence.clone(),
        advice: judged.advice.clone(),
        outlook: judged
            .standby
            .as_deref()
            .filter(|_| spec.is_cluster())
            .cloned(),
        reconnects: own.received.map(|it| it.reconnects),
        failover: main.measurement.streams[standby.standby_index()]
            .failover
            .clone(),
        series: if spec.is_cluster() {
            own.series
        } else {
            Vec::new()
        },
    }
}

/// It is never better than that of any standby.
fn overall_answer(main: &Observed, standbys: &[StandbyResult], deciding: NodeId) -> Option<Answer> {
    let worst = &standbys[deciding.standby_index()];
    let own = worst.answer.as_ref()?;
    let answers = || {
        standbys
            .iter()
            .filter_map(|standby| standby.answer.as_ref())
    };
    let commits = main
        .measurement
        .synchronous_commits
        .iter()
        .filter_map(quorum::describe);
    let sentences: Vec<_> = tally(standbys)
        .into_iter()
        .chain([format!("{}: {}", worst.name, own.reason)])
        .chain(commits)
        .collect();
    let missed = answers().flat_map(|answer| &answer.missed_targets);
    let peak_ms: Option<Vec<_>> = answers().map(|answer| answer.peak_lag_ms).collect();
    let peak_bytes: Option<Vec<_>> = answers().map(|answer| answer.peak_lag_bytes).collect();
    Some(Answer {
        verdict: own.verdict,
        reason: sentences.join(" "),
        missed_targets: distinct(missed.map(String::as_str))
            .into_iter()
            .map(str::to_owned)
            .collect(),
        peak_lag_ms: peak_ms.and_then(|peaks| peaks.into_iter().reduce(f64::max)),
        peak_lag_bytes: peak_bytes.and_then(|peaks| peaks.into_iter().max()),
    })
}

/// None for a single standby.
fn tally(standbys: &[StandbyResult]) -> Option<String> {
    let with = |verdict: LoadVerdict| {
        let has_it = |it: &&StandbyResult| {
            it.answer
                .as_ref()
                .is_some_and(|answer| answer.verdict == verdict)
        };
        let names: Vec<_> = standbys
            .iter()
            .filter(has_it)
            .map(|it| it.name.clone())
            .collect();
        (!names.is_empty()).then(|| format!("{verdict} for {}", words::list(&names)))
    };
    let troubles: Vec<_> = [LoadVerdict::No, LoadVerdict::Marginal]
        .into_iter()
        .filter_map(with)
        .collect();
    Some(match standbys.len() {
        1 => return None,
        _ if !troubles.is_empty() => format!("The answer is {}.", troubles.join(", and ")),
        2 => "Both standbys keep up.".to_owned(),
        count => format!("All {count} standbys keep up."),
    })
}
