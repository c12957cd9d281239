//! One answer for all the standbys of a run.
//!
//! In a cluster each standby is judged by itself, from its own evidence. The standby that is worst off decides: its
//! verdict, limit and figures are those of the result. Standbys that are all alike are judged once, together.

use std::collections::BTreeMap;

use super::evidence::Evidence;
use super::limits::outage::Stall;
use super::observed::Observed;
use super::what_if::{self, Play, WhatIf};
use super::{Judgement, advice, judge, model_error, quorum, traffic};
use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::results::setup::distinct;
use crate::results::{Advice, Answer, ClusterResult, LoadVerdict, RunResult, StandbyResult};
use crate::spec::{RunSpec, Texts, split_key};
use crate::values::failure::Result;
use crate::values::units::{Rate, Size};
use crate::values::words;

pub struct Conclusion {
    judgements: PerNode<Judgement>,
    pub(super) deciding: NodeId,
}

/// Judges `main`, with the what-ifs that this takes. Standbys that need the same one share it.
pub fn conclude(main: &Observed, play: Play) -> Result<Conclusion> {
    let (spec, awaited) = (&main.spec, quorum::awaited_standby(main));
    let mut played = BTreeMap::<Texts, Result<Observed>>::new();
    let mut play_once = |kind: WhatIf, wanted: RunSpec| -> Result<_> {
        let texts = wanted.texts();
        if !played.contains_key(&texts) {
            played.insert(texts.clone(), play(kind, &wanted)?);
        }
        Ok(played[&texts].clone())
    };
    let mut gathered = BTreeMap::<NodeId, Evidence>::new();
    let mut standbys = spec.topology.upstreams_first();
    standbys.retain(|&standby| spec.is_cluster() || standby == NodeId::FIRST_STANDBY);
    for standby in standbys {
        let upstream = spec.topology.upstream_standby(standby);
        let upstream = upstream.map(|it| &gathered[&it]);
        let mut evidence =
            Evidence::of_standby(main.seen_from(standby), upstream, standby == awaited);
        while let Some((kind, wanted)) = what_if::next(&evidence) {
            let outcome = match wanted {
                Ok(wanted) => play_once(kind, wanted)?,
                Err(failure) => Err(failure),
            };
            evidence.add(kind, outcome);
        }
        gathered.insert(standby, evidence);
    }
    let judgements = gathered.iter().map(|(&id, evidence)| (id, judge(evidence)));
    Ok(Conclusion::new(judgements.collect(), awaited))
}

impl Conclusion {
    pub(super) fn new(judgements: PerNode<Judgement>, awaited: NodeId) -> Self {
        Self {
            deciding: worst_off(&judgements, awaited),
            judgements,
        }
    }

    /// Standbys that are all alike have one judgement between them.
    pub(super) fn of(&self, standby: NodeId) -> &Judgement {
        let own = self.judgements.get(&standby);
        own.unwrap_or(&self.judgements[&self.deciding])
    }

    pub(super) fn judged(&self) -> impl Iterator<Item = NodeId> {
        self.judgements.keys().copied()
    }

    pub fn spec(&self) -> &RunSpec {
        &self.of(self.deciding).run.spec
    }

    /// None without a live load.
    pub fn verdict(&self) -> Option<LoadVerdict> {
        Some(self.of(self.deciding).answer.as_ref()?.verdict)
    }

    /// `advice` is that for the deciding standby.
    pub fn result(&self, advice: Option<Advice>) -> RunResult {
        let (spec, worst) = (self.spec(), self.of(self.deciding));
        let run = &worst.run;
        let standbys = spec.topology.standbys().filter(|_| spec.wal().is_some());
        let mut result = RunResult {
            answer: worst.answer.clone(),
            limit: worst.cause.limit,
            second_limit: worst.cause.second.as_ref().map(|second| second.limit),
            evidence: worst.cause.evidence.clone(),
            standby: worst.load.as_ref().map(|load| Box::new(load.outlook(run))),
            seeding: worst.seeding.clone().map(Box::new),
            retention: (worst.load.as_ref())
                .and_then(|load| Some(Box::new(load.retention.as_ref()?.for_result()))),
            model: model_error::state(run, worst.cause.limit),
            standbys: standbys
                .map(|id| self.standby_result(id, &advice))
                .collect(),
            advice,
            ..RunResult::measured(spec, &run.measurement, run.node)
        };
        if spec.is_cluster() {
            let name = run.name();
            result.answer = overall_answer(run, &result.standbys);
            result.evidence = format!("{name}: {}", result.evidence);
            result.cluster = Some(Box::new(ClusterResult {
                deciding_standby: name,
                stalled_by: Stall::of(run).map(|stall| spec.name(stall.standby)),
                commits: run.measurement.synchronous_commits.clone(),
            }));
        }
        for (&standby, judgement) in self.judgements.iter() {
            for warning in &judgement.warnings {
                result.warn(&warning.clone().about(spec, standby));
            }
        }
        result
    }

    fn standby_result(&self, standby: NodeId, advice: &Option<Advice>) -> StandbyResult {
        let (spec, judged) = (self.spec(), self.of(standby));
        let run = judged.run.seen_from(standby);
        let stream = run.stream();
        let monthly = judged
            .load
            .as_ref()
            .and_then(|it| traffic::per_month(&run, it));
        let price = spec.wal().and_then(|wal| wal.plans[&standby].price);
        let failovers = run.measurement.failovers.as_ref();
        StandbyResult {
            name: run.name(),
            upstream: spec.name(spec.topology.uplink(standby).upstream),
            rtt_ms: run.link().rtt.as_secs_f64() * 1e3,
            bytes_per_second: run.window().map(|window| window.bytes_per_second),
            applied_bytes_per_second: run.applied().map(Rate::bytes_per_second),
            lag: run.following().map(|following| following.lag.clone()),
            answer: judged.answer.clone(),
            limit: judged.cause.limit,
            evidence: judged.cause.evidence.clone(),
            advice: advice.clone().filter(|it| self.is_helped_by(standby, it)),
            outlook: judged.load.as_ref().map(|it| Box::new(it.outlook(&run))),
            reconnects: Some(stream.reconnects),
            failover: stream.failover.clone(),
            if_promoted: failovers
                .and_then(|it| it.each.get(standby.standby_index()).cloned().map(Box::new)),
            bytes_per_month: monthly.map(Size::bytes),
            cost_per_month: price.zip(monthly).map(|(price, size)| price.of(size)),
            series: Vec::from_iter(stream.series.iter().filter(|_| spec.is_cluster()).cloned()),
        }
    }

    /// The advice changes something on the way to `standby`, which has trouble of its own.
    fn is_helped_by(&self, standby: NodeId, advice: &Advice) -> bool {
        let judged = self.of(standby);
        let responsible = self.spec().name(judged.responsible);
        let is_on_its_way = |key: &String| split_key(key).0.is_none_or(|it| it == responsible);
        judged.run.node == self.deciding
            || !judged.remedies.is_empty() && advice.settings.keys().any(is_on_its_way)
    }

    /// With the first remedy as its advice, for a stream that cannot be played again.
    pub(super) fn untried_result(&self) -> RunResult {
        self.result(advice::untried(self.of(self.deciding)))
    }
}

/// With a backlog that is the slowest standby, or the one that holds it back.
fn worst_off(judgements: &PerNode<Judgement>, awaited: NodeId) -> NodeId {
    let trouble = |standby: NodeId, judgement: &Judgement| {
        let (run, is_responsible) = (&judgement.run, judgement.responsible == standby);
        let Some(answer) = &judgement.answer else {
            // Paused replay is an experiment, and says nothing of the standby's speed.
            let applied = run.applied().filter(|&rate| rate > Rate::ZERO);
            let rate = applied.unwrap_or(run.throughput()).bytes_per_second();
            return ((None, false, is_responsible, false, false), -rate);
        };
        let is_hindered = judgement.is_hindered;
        (
            (
                Some(answer.verdict),
                answer.falls_behind,
                is_responsible,
                is_hindered,
                is_hindered && standby == awaited,
            ),
            (answer.peak_lag_ms).unwrap_or(-run.throughput().bytes_per_second()),
        )
    };
    let troubles = judgements
        .iter()
        .rev()
        .map(|(&standby, it)| (standby, trouble(standby, it)));
    let worst = troubles.max_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    worst.map_or(NodeId::FIRST_STANDBY, |(standby, _)| standby)
}

/// That of the deciding standby, which `run` is seen from, with what the others miss.
fn overall_answer(run: &Observed, standbys: &[StandbyResult]) -> Option<Answer> {
    let worst = &standbys[run.node.standby_index()];
    let own = worst.answer.as_ref()?;
    let answers = || standbys.iter().filter_map(|it| it.answer.as_ref());
    let commits = run.measurement.synchronous_commits.iter();
    let sentences: Vec<_> = [for_a_standby(&worst.name, &own.reason)]
        .into_iter()
        .chain(the_others(standbys, worst))
        .chain(commits.filter_map(quorum::describe))
        .collect();
    let missed = answers().flat_map(|answer| &answer.missed_targets);
    // Each target stands once, with the standby that does worst by it.
    let mut targets: Vec<_> = [own]
        .into_iter()
        .chain(answers())
        .flat_map(|it| &it.targets)
        .collect();
    tiny_sort::stable::sort_by_key(&mut targets, |it| {
        (&it.setting, std::cmp::Reverse(it.verdict))
    });
    targets.dedup_by_key(|it| &it.setting);
    Some(Answer {
        reason: sentences.join(" "),
        missed_targets: Vec::from_iter(
            distinct(missed.map(String::as_str))
                .into_iter()
                .map(str::to_owned),
        ),
        targets: targets.into_iter().cloned().collect(),
        ..own.clone()
    })
}

/// A reason starts with a plain word, never with a name.
fn for_a_standby(name: &str, reason: &str) -> String {
    let (first, rest) = reason.split_at_checked(1).unwrap_or(("", reason));
    format!("For {name}, {}{rest}", first.to_lowercase())
}

/// None for a single standby.
fn the_others(standbys: &[StandbyResult], worst: &StandbyResult) -> Option<String> {
    let with = |verdict: LoadVerdict| {
        let has_it = |it: &&StandbyResult| {
            it.name != worst.name && it.answer.as_ref().is_some_and(|it| it.verdict == verdict)
        };
        Vec::from_iter(standbys.iter().filter(has_it).map(|it| it.name.clone()))
    };
    let troubled = |verdict| {
        let names = Some(with(verdict)).filter(|names| !names.is_empty())?;
        Some(format!(
            "The verdict on {} is {verdict}.",
            words::list(&names)
        ))
    };
    let well = match with(LoadVerdict::Yes).as_slice() {
        [] => None,
        [only] if standbys.len() > 2 => Some(format!("The standby {only} keeps up.")),
        [only] => Some(format!("The other standby, {only}, keeps up.")),
        several => Some(format!("The other {} standbys keep up.", several.len())),
    };
    let sentences = [
        troubled(LoadVerdict::No),
        troubled(LoadVerdict::Marginal),
        well,
    ];
    sentences
        .into_iter()
        .flatten()
        .reduce(|a, b| format!("{a} {b}"))
}
