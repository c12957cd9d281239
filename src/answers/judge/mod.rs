//! The verdict, the limit and the advice, worked out in one step from all the evidence.
//!
//! The evidence is a run, which has played its whole story, and the what-ifs that `what_if` asked for. From it,
//! `load` sets what is written against what the standby can take, and `findings` answers each question that the
//! user asked. The worst finding is the verdict, and its figure is the one that is short. If that figure is a rate,
//! `limits` names the resource that is used most fully. If it is a time, `waits` names the largest part of it.
//! Each step takes the conclusions of those before it, so the sentences of a result cannot disagree.
//!
//! All that is done for one standby. `standbys` has it done for each, and makes one answer of theirs. `advice` and
//! `margins` then play the run again with one change, and have it judged in the same way.

mod advice;
mod bounds;
mod cascade;
mod cause;
mod evidence;
mod failover;
mod figure;
mod findings;
mod limits;
mod load;
mod margins;
mod model_error;
mod observed;
mod probe;
mod quorum;
mod real_servers;
mod retention;
mod retries;
mod seeding;
mod standbys;
mod traffic;
mod waits;
mod what_if;

pub use advice::{Verify, advise};
use cause::{Cause, Mechanism};
use evidence::Evidence;
use figure::Figure;
use findings::Findings;
use limits::Case;
use limits::crash::Downtime;
pub use limits::glossary as limit_glossary;
use limits::outage::Stall;
use load::LoadBalance;
pub use margins::{COSTS, margin, margins_of};
pub use observed::Observed;
pub use probe::judge_probe;
pub use retention::without_wal_limits;
use seeding::Seeding;
pub use seeding::{the_copy, time_to_copy};
pub use standbys::{Conclusion, conclude};
pub use what_if::{WhatIf, on_the_model};

use super::remedy::Remedy;
use crate::network::topology::NodeId;
use crate::results::{self, Answer, Limit, LoadVerdict, Warning};
use crate::values::units::Rate;

/// What was concluded of one standby.
struct Judgement {
    run: Observed,
    load: Option<LoadBalance>,
    answer: Option<Answer>,
    seeding: Option<results::Seeding>,
    /// The figure that the cause explains, and that a remedy should improve.
    short: Figure,
    /// That figure would be better if the limit were relieved.
    is_hindered: bool,
    cause: Cause,
    /// The standby that the cause and the remedies are about: this one, or one that its WAL passes through.
    responsible: NodeId,
    /// None has been tried yet. It is empty where nothing is missed or behind.
    remedies: Vec<Remedy>,
    /// Those that judging adds to the run's own.
    warnings: Vec<Warning>,
}

fn judge(evidence: &Evidence) -> Judgement {
    let main = &evidence.main;
    let load = LoadBalance::of(evidence);
    let findings = load.as_ref().map(|load| Findings::of(evidence, load));
    let short = findings
        .as_ref()
        .map_or(Some(Figure::Throughput), Findings::short);
    let is_hindered = short.is_some();
    let responsible = short.map_or(evidence, |figure| evidence.responsible_for(figure));
    let its_load = LoadBalance::of(responsible);
    let (short, cause) = match &its_load {
        Some(load) => explain(responsible, load, short),
        None => explain_backlog(&responsible.main),
    };
    let seeding = Seeding::of(evidence, load.as_ref());
    // A load that is not carried matters more than the time that seeding takes.
    let is_carried = findings
        .as_ref()
        .is_none_or(|it| it.verdict() == LoadVerdict::Yes);
    let (short, mut cause) = match &seeding {
        Some(seeding) if is_carried => (Figure::Seeding, seeding.cause()),
        _ => (short, cause),
    };
    let case = Case {
        main: &responsible.main,
        saturated: responsible.saturated().unwrap_or(&responsible.main),
        load: its_load.as_ref(),
        short,
    };
    let needs_advice = seeding.is_some() || findings.as_ref().is_none_or(Findings::needs_advice);
    let remedies = needs_advice.then(|| case.remedies(&cause));
    let is_own = case.main.node == main.node;
    if !is_own {
        let (name, there) = (case.main.name(), &cause.evidence);
        cause.evidence = format!("Its WAL passes through {name}, and is held back there. {there}");
    }
    let answer = load.as_ref().zip(findings.as_ref());
    let answer = answer.map(|(load, findings)| findings.answer(evidence, load));
    Judgement {
        run: main.clone(),
        answer: answer.or_else(|| main.spec.live_load().map(|_| never_began())),
        warnings: (doubt(main, &cause).filter(|_| is_own).into_iter())
            .chain(evidence.warnings())
            .collect(),
        seeding: seeding.as_ref().map(Seeding::for_result),
        short,
        is_hindered,
        cause,
        responsible: case.main.node,
        remedies: remedies.unwrap_or_default(),
        load,
    }
}

fn never_began() -> Answer {
    Answer {
        verdict: LoadVerdict::No,
        reason: "The standby never began to stream.".to_owned(),
        falls_behind: true,
        ..Answer::default()
    }
}

fn explain_backlog(run: &Observed) -> (Figure, Cause) {
    let cause = limits::fullest(run);
    (Figure::Throughput.or_replay(cause.limit), cause)
}

/// What holds back the figure that is short under a live load.
fn explain(evidence: &Evidence, load: &LoadBalance, short: Option<Figure>) -> (Figure, Cause) {
    let Some(figure) = short else {
        return (Figure::Throughput, Cause::nothing(load.demand));
    };
    let run = &evidence.main;
    if let Some(downtime) = Downtime::explaining(figure, run) {
        return (figure, downtime.cause());
    }
    if let Some(stall) = Stall::of(run).filter(|stall| stall.explains(figure, run)) {
        return (figure, stall.cause());
    }
    if let Some(cause) = limits::stall::explaining(figure, run) {
        return (figure, cause);
    }
    match figure {
        Figure::DataLoss => (
            figure,
            failover::cause_of_loss(evidence).unwrap_or_else(Cause::unknown),
        ),
        Figure::Promotion => (
            figure,
            failover::cause_of_slow_promotion(run).unwrap_or_else(Cause::unknown),
        ),
        Figure::Throughput | Figure::Capacity | Figure::Replay | Figure::Seeding => {
            let cause = paused_replay(load).unwrap_or_else(|| evidence.stream_limit());
            (figure.or_replay(cause.limit), cause)
        }
        Figure::Survival => (figure, limits::retention::cause(load)),
        Figure::Commits => {
            let of_servers = real_servers::commit_limit(&evidence.main);
            (
                figure,
                of_servers.unwrap_or_else(|| waits::longest(evidence, load, figure)),
            )
        }
        Figure::CommitP99 | Figure::Stall | Figure::Lag => {
            (figure, waits::longest(evidence, load, figure))
        }
    }
}

/// With a backlog a pause is an experiment, but under a live load it is the whole cause.
fn paused_replay(load: &LoadBalance) -> Option<Cause> {
    let evidence = "Replay is paused, so the standby applies nothing.";
    (load.replay_rate == Some(Rate::ZERO))
        .then(|| Cause::new(Limit::Apply, Mechanism::Rate, evidence.to_owned()))
}

/// Where the limit shows that the figure is this machine's.
fn doubt(run: &Observed, cause: &Cause) -> Option<Warning> {
    (matches!(cause.limit, Limit::Cpu | Limit::Emulator) && !run.link().rtt.is_zero())
        .then_some(Warning::MachineWasTheLimit)
}

#[cfg(test)]
mod tests;
