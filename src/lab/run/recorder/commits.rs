//! Which standby commits wait for, and how much of the committed WAL each standby lacks.
//!
//! Both come from the samples, so simulated and real servers are measured alike.

use std::collections::BTreeMap;
use std::time::Duration;

use super::commit_history::{CommitHistory, Point, oldest_lacked};
use super::percentiles;
use super::recovery::Recovery;
use crate::lab::run::sample::{LiveLoad, Samples};
use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::replication::primary::{
    CommitLog, OutagePhase, Script, StageLag, SynchronousCommit, latency_histogram,
};
use crate::results::{CommitPhase, Failover, SynchronousCommits, WaitedFor};
use crate::spec::{RunSpec, WalStream};
use crate::values::units::{Moment, Size};
use crate::wal::lsn::Lsn;

#[derive(Default, Clone, Copy)]
struct Lacked {
    size: Size,
    time: Duration,
}

pub struct CommitWatch<'a> {
    spec: &'a RunSpec,
    /// How far commits have been let return.
    pub committed: Lsn,
    history: CommitHistory,
    last_sample: Moment,
    lacked: PerNode<Lacked>,
    /// How long commits waited for each standby.
    waited_for: BTreeMap<(OutagePhase, NodeId), Duration>,
    /// How many have returned.
    commits: u64,
    /// When the window opened, with the commits that had been made by then.
    on_schedule: (Moment, u64),
    /// Of the commits that an outage or a peak has made late.
    recovery: Recovery,
}

/// The lag at the stage that commits wait for. None if they wait for no standby.
fn awaited_lag(load: &LiveLoad, level: SynchronousCommit) -> Option<StageLag> {
    match level {
        SynchronousCommit::Local => None,
        SynchronousCommit::RemoteWrite => Some(load.lags.write),
        SynchronousCommit::On => Some(load.lags.flush),
        SynchronousCommit::RemoteApply => Some(load.lags.apply),
    }
}

/// The standby whose reply is the last that commits need, and its position if that lets them return. Where too
/// few standbys are synchronous, commits wait for one that is not.
fn awaited(wal: &WalStream, samples: &Samples) -> Option<(NodeId, Option<Lsn>)> {
    let progress = |&standby: &NodeId| {
        let load = samples[&standby].load?;
        let lag = awaited_lag(&load, wal.load.commits.level)?;
        let position = Lsn(load.primary.flushed.0 - lag.bytes.bytes());
        Some((
            !load.is_synchronous,
            std::cmp::Reverse(position),
            lag.time,
            standby,
        ))
    };
    let mut listed: Vec<_> = wal
        .synchronous
        .priorities
        .keys()
        .filter_map(progress)
        .collect();
    tiny_sort::stable::sort(&mut listed);
    let &(is_missing, position, _, standby) = listed.get(wal.synchronous.count - 1)?;
    Some((standby, (!is_missing).then_some(position.0)))
}

impl<'a> CommitWatch<'a> {
    pub fn new(spec: &'a RunSpec) -> Self {
        Self {
            spec,
            committed: Lsn::INVALID,
            history: CommitHistory::default(),
            last_sample: Moment::START,
            lacked: PerNode::default(),
            waited_for: Default::default(),
            commits: 0,
            on_schedule: Default::default(),
            recovery: Recovery::new(spec),
        }
    }

    pub fn watch(&mut self, samples: &Samples) {
        let first = &samples[&NodeId::FIRST_STANDBY];
        let Some((wal, load)) = self.spec.wal().zip(first.load) else {
            return;
        };
        let phase = OutagePhase::of(&self.spec.story.outages, first.at, first.at);
        self.commits = load.primary.commits;
        let committed = match awaited(wal, samples) {
            Some((standby, position)) => {
                if load.primary.commits > 0 {
                    *self.waited_for.entry((phase, standby)).or_default() +=
                        first.at - self.last_sample;
                }
                position
            }
            None => Some(load.primary.flushed),
        };
        self.committed = self.committed.max(committed.unwrap_or_default());
        self.history.add(Point {
            at: first.at,
            committed: self.committed,
            commits: self.commits,
        });
        self.last_sample = first.at;
        self.note_what_is_lacked(samples);
    }

    fn note_what_is_lacked(&mut self, samples: &Samples) {
        let mut least = self.committed;
        for (&standby, sample) in samples.iter() {
            let Some(load) = sample.load else { continue };
            // On threads, a reply may be read that is newer than the standby's own counts.
            let reported = Lsn(load.primary.flushed.0 - load.lags.flush.bytes.bytes());
            let flushed = sample.flush_position.max(reported);
            let oldest = oldest_lacked(self.spec, standby, sample);
            let beyond = self.history.beyond(flushed, oldest);
            let lacked = self.lacked.get_or_insert_with(standby, Lacked::default);
            lacked.size = lacked.size.max(self.committed - flushed);
            lacked.time = lacked.time.max(beyond.age_rounded_up);
            least = least.min(flushed);
        }
        self.history.forget_before(least);
    }

    /// What was lacked while TCP was starting is forgotten.
    pub fn end_warmup(&mut self, standby: NodeId) {
        self.lacked.remove(&standby);
        // Commits are measured in the first standby's window.
        if standby == NodeId::FIRST_STANDBY {
            self.waited_for.clear();
            self.on_schedule = (self.last_sample, self.commits);
        }
    }

    /// Call once the streams have recovered. Commits that fell due during an outage or a peak may still be waiting for a client.
    pub fn have_recovered(&mut self) -> bool {
        let late = self.late_commits();
        self.recovery.watch(self.last_sample, late);
        self.recovery.outcome.is_some()
    }

    /// Each counts as a KiB, which is about its WAL, so that a change of a few is noise.
    fn late_commits(&self) -> Option<Size> {
        let (story, duration) = (&self.spec.story, self.spec.measuring.duration()?);
        if story.events.is_empty() && story.period.is_none_or(|period| period > duration) {
            return None;
        }
        let (load, (since, made_before)) = (self.spec.live_load()?, self.on_schedule);
        let due = f64::from(load.commits.per_second?) * (self.last_sample - since).as_secs_f64();
        let made = self.commits - made_before;
        // pgbench's transactions fall due at random, so their count has a deviation of its square root.
        let by_chance = if load.script == Script::Messages {
            0.0
        } else {
            3.0 * due.sqrt()
        };
        let late = due - made as f64 - by_chance - f64::from(load.commits.clients + 1);
        (late > 0.0).then(|| Size::kib(late as u64))
    }

    pub fn failover(&self, standby: NodeId) -> Option<Failover> {
        let lacked = self.lacked.get(&standby)?;
        Some(Failover {
            lacked_bytes: lacked.size.bytes(),
            lacked_seconds: lacked.time.as_secs_f64(),
        })
    }

    /// `catch_up` tells how long a standby took to catch up after its outage, if it did.
    pub fn commits(
        &self,
        log: &CommitLog,
        catch_up: impl Fn(NodeId) -> Option<Duration>,
    ) -> SynchronousCommits {
        let level_again = self.level_again(catch_up);
        let phase = |holds: &dyn Fn(OutagePhase) -> bool| {
            let mut latencies = latency_histogram();
            for (_, part) in log.by_phase.iter().filter(|&(&phase, _)| holds(phase)) {
                latencies += part;
            }
            (!latencies.is_empty()).then(|| CommitPhase {
                commits: latencies.len(),
                latency_ms: percentiles(&latencies),
                waited_for: self.shares(holds),
            })
        };
        SynchronousCommits {
            waited_for: self.shares(&|_| true),
            longest_stall_ms: log.longest_stall.length.as_secs_f64() * 1e3,
            longest_stall_at_seconds: log.longest_stall.start.since_start().as_secs_f64(),
            before_outage: phase(&|it| it == OutagePhase::Before),
            during_outage: phase(&|it| it == OutagePhase::During),
            while_catching_up: phase(&|it| it > OutagePhase::During && it < level_again),
            after_outage: phase(&|it| it >= level_again),
        }
    }

    /// The first phase in which every listed standby is back from its outage, and has caught up.
    fn level_again(&self, catch_up: impl Fn(NodeId) -> Option<Duration>) -> OutagePhase {
        let last_end = self.spec.story.last_outage_ends();
        let seconds_after_the_last = |&standby: &NodeId| {
            let outages = self.spec.topology.link_to(standby).outage.iter();
            let own_end = outages.map(|outage| outage.end()).max()?;
            let Some(catch_up) = catch_up(standby) else {
                return Some(u64::MAX);
            };
            let after = (own_end + catch_up).saturating_sub(last_end);
            Some(after.as_secs_f64().ceil() as u64)
        };
        let wal = self.spec.wal().into_iter();
        let listed = wal.flat_map(|wal| wal.synchronous.priorities.keys());
        OutagePhase::After(listed.filter_map(seconds_after_the_last).max().unwrap_or(0))
    }

    fn shares(&self, holds: &dyn Fn(OutagePhase) -> bool) -> Vec<WaitedFor> {
        let mut counts = BTreeMap::<NodeId, Duration>::new();
        for (&(_, standby), count) in self
            .waited_for
            .iter()
            .filter(|((phase, _), _)| holds(*phase))
        {
            *counts.entry(standby).or_default() += *count;
        }
        let total: Duration = counts.values().sum();
        let share = |(standby, time): (_, Duration)| WaitedFor {
            standby: self.spec.name(standby),
            share: time.div_duration_f64(total),
        };
        let mut shares: Vec<_> = counts.into_iter().map(share).collect();
        tiny_sort::stable::sort_by(&mut shares, |a, b| b.share.total_cmp(&a.share));
        shares
    }
}
