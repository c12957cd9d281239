//! What would be lost if the primary were lost now, and how soon a standby would take writes.
//!
//! A promoted standby first replays all the WAL that it has (`WaitForWALToBecomeAvailable`), and the order to
//! promote ends any pause. Its new timeline begins where that WAL ends. Another standby can follow it only if it has
//! not replayed beyond that point (`rescanLatestTimeLine`), and a standby replays all that it has.
//!
//! The archive is lost with the primary, so a standby has only what it had streamed or restored by then.

use std::cmp::Reverse;
use std::time::Duration;

use super::commit_history::{CommitHistory, Point, oldest_lacked};
use crate::lab::run::sample::{Promotion, Samples};
use crate::network::topology::NodeId;
use crate::replication::pg_wal::Config;
use crate::replication::primary::StageLag;
use crate::results::{Event, EventKind, FailoverOutcome, Failovers};
use crate::spec::{FailoverSpec, PRIMARY_NAME, RunSpec, WalStream};
use crate::values::units::Size;
use crate::wal::lsn::Lsn;

/// A promotion syncs its copy of the last segment, the timeline's history file and the end-of-recovery record.
const FSYNCS_OF_A_PROMOTION: u32 = 3;
/// Paused replay looks for the order to promote only this often (`recoveryPausesHere`).
const LOOKS_IN_A_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
struct Standing {
    received: Lsn,
    replayed: Lsn,
    oldest_lacked: Option<Duration>,
    /// It can get its next WAL from nowhere.
    is_cut_off: bool,
}

/// Of two losses, the worse is the greater.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Loss {
    time: Duration,
    size: Size,
    commits: u64,
    writable_after: Duration,
    unreplayed: Size,
}

impl Loss {
    fn greatest_of_each(self, other: Self) -> Self {
        Self {
            time: self.time.max(other.time),
            size: self.size.max(other.size),
            commits: self.commits.max(other.commits),
            writable_after: self.writable_after.max(other.writable_after),
            unreplayed: self.unreplayed.max(other.unreplayed),
        }
    }
}

/// A failover at one sample.
struct Case {
    point: Point,
    promoted: NodeId,
    loss: Loss,
    standings: Vec<Standing>,
}

pub struct FailoverWatch<'a> {
    spec: &'a RunSpec,
    wal: &'a WalStream,
    failover: FailoverSpec,
    now: Point,
    history: CommitHistory,
    /// In the order of the standbys.
    standings: Vec<Standing>,
    /// For each of [`Self::candidates`], the worst case and the greatest of each figure.
    worst: Vec<Option<(Case, Loss)>>,
    /// For each of them, the case at the time that is given beside `worst`.
    at_given_time: Vec<Case>,
}

impl<'a> FailoverWatch<'a> {
    /// None for a run without a failover.
    pub fn new(spec: &'a RunSpec) -> Option<Self> {
        let (wal, count) = (spec.wal()?, spec.topology.standby_count() as usize);
        Some(Self {
            spec,
            wal,
            failover: wal.failover?,
            now: Point::default(),
            history: CommitHistory::default(),
            standings: vec![Standing::default(); count],
            worst: (0..=count).map(|_| None).collect(),
            at_given_time: Vec::new(),
        })
    }

    /// Whether the primary has been lost by now. None if it lives to the end of the run.
    pub fn is_over(&self) -> Option<bool> {
        Some(self.now.at.since_start() >= self.spec.story.primary_lost?)
    }

    /// Commits have returned up to `committed`. What is lacked while TCP is starting is not `measured`.
    pub fn watch(&mut self, samples: &Samples, committed: Lsn, is_measured: bool) {
        let first = &samples[&NodeId::FIRST_STANDBY];
        let Some(load) = first.load else { return };
        self.follow_standbys(samples, first.at - self.now.at);
        self.remember(Point {
            at: first.at,
            committed,
            commits: load.primary.commits,
        });
        if self.is_over().is_some() {
            return;
        }
        if is_measured {
            self.note_cases(&|watch, standby| watch.loss(standby));
        }
        let is_due = (self.failover.at).is_some_and(|at| first.at.since_start() >= at);
        if is_due && self.at_given_time.is_empty() {
            let cases = self.candidates().map(|it| self.case(it, self.loss(it)));
            self.at_given_time = cases.collect();
        }
    }

    /// Reports stop in an outage while replay goes on, so replay is followed at its rate too.
    fn follow_standbys(&mut self, samples: &Samples, passed: Duration) {
        for ((standby, sample), standing) in samples.iter().zip(&mut self.standings) {
            let Some(load) = sample.load else { continue };
            let reached =
                |lag: StageLag| Lsn(load.primary.flushed.0.saturating_sub(lag.bytes.bytes()));
            let reported = reached(load.lags.write).max(reached(load.lags.flush));
            standing.received = (standing.received.max(sample.flush_position)).max(reported);
            standing.oldest_lacked = oldest_lacked(self.spec, *standby, sample);
            let can_restore = |it: &Config| it.standbys[standby].restore_rate.is_some();
            standing.is_cut_off = !self.wal.pg_wal.as_ref().is_some_and(can_restore)
                && (sample.retention).is_some_and(|it| it.is_stranded || it.lacks_wal);
            let pauses = &self.wal.plans[standby].stalls.replay;
            let by_rate = match self.wal.standbys[standby].apply_rate.rate() {
                _ if pauses.cover(sample.at.since_start()) => standing.replayed,
                Some(rate) => standing.replayed + rate.size_in(passed),
                None => standing.received,
            };
            standing.replayed = by_rate.max(reached(load.lags.apply)).min(standing.received);
        }
    }

    fn remember(&mut self, point: Point) {
        self.history.add(point);
        self.now = point;
        let least = self.standings.iter().map(|it| it.received).min();
        self.history.forget_before(least.unwrap_or_default());
    }

    fn loss(&self, standby: NodeId) -> Loss {
        let Standing {
            received,
            replayed,
            oldest_lacked,
            ..
        } = self.standings[standby.standby_index()];
        let (own, now) = (&self.wal.standbys[&standby], self.now.at.since_start());
        let lost = self.history.beyond(received, oldest_lacked);
        let is_paused = self.wal.plans[&standby].stalls.replay.cover(now);
        // Where the next look falls is chance, so one failover waits for half the time, and the worst for all of it.
        let noticing = match self.spec.story.primary_lost {
            _ if !is_paused => Duration::ZERO,
            Some(_) => LOOKS_IN_A_PAUSE / 2,
            None => LOOKS_IN_A_PAUSE,
        };
        let replaying = noticing + own.apply_rate.time_for(received - replayed);
        let stall = self.wal.plans[&standby].stalls.disk.covering(now);
        let stalled = stall.map_or(Duration::ZERO, |it| it.end() - now);
        let new_timeline = own.disk_rate.time_for(self.wal.segment_size.size())
            + own.fsync.simulated_time() * FSYNCS_OF_A_PROMOTION;
        Loss {
            time: lost.age,
            size: self.now.committed - received,
            commits: lost.commits,
            writable_after: replaying.max(stalled) + new_timeline,
            unreplayed: received - replayed,
        }
    }

    /// The standby that the failover takes, and then each standby.
    fn candidates(&self) -> impl Iterator<Item = NodeId> + use<> {
        let standbys = || self.spec.topology.standbys();
        let has_most = standbys().min_by_key(|it| {
            let standing = self.standings[it.standby_index()];
            Reverse((standing.received, standing.replayed))
        });
        self.failover.to.or(has_most).into_iter().chain(standbys())
    }

    fn case(&self, promoted: NodeId, loss: Loss) -> Case {
        Case {
            point: self.now,
            promoted,
            loss,
            standings: self.standings.clone(),
        }
    }

    fn note_cases(&mut self, loss_of: &dyn Fn(&Self, NodeId) -> Loss) {
        for (index, promoted) in self.candidates().enumerate() {
            let loss = loss_of(self, promoted);
            let (worst, most) = self.worst[index].take().unzip();
            let worst = worst.filter(|it| it.loss >= loss);
            let most = most.unwrap_or_default().greatest_of_each(loss);
            self.worst[index] = Some((worst.unwrap_or_else(|| self.case(promoted, loss)), most));
        }
    }

    /// Real standbys have been promoted, and what they showed counts in place of what the samples suggest. None if
    /// a full `pg_wal` ended the run before the failover.
    pub fn finish(mut self, real: &[Promotion]) -> Option<Failovers> {
        if self.is_over() == Some(false) {
            return None;
        }
        for (standing, promotion) in self.standings.iter_mut().zip(real) {
            (standing.received, standing.replayed) = (promotion.received, promotion.replayed);
        }
        self.note_cases(&|watch, standby| {
            let loss = watch.loss(standby);
            real.get(standby.standby_index()).map_or(loss, |real| Loss {
                commits: real.lost_commits,
                writable_after: real.writable_after,
                ..loss
            })
        });
        let lost_at = self.spec.story.primary_lost;
        let cases = self.worst.iter().flatten().enumerate();
        let mut outcomes = cases.map(|(index, (case, most))| FailoverOutcome {
            grows_without_end: lost_at.is_none()
                && self.standings[case.promoted.standby_index()].is_cut_off
                && self.now.committed > case.standings[case.promoted.standby_index()].received,
            at_given_time: (self.at_given_time.get(index))
                .map(|case| self.outcome(case, case.loss, self.failover.at).into()),
            ..self.outcome(case, *most, lost_at)
        });
        Some(Failovers {
            chosen: outcomes.next().unwrap_or_default(),
            each: outcomes.collect(),
        })
    }

    /// How much past WAL a promoted standby is sure to have. Its restartpoints follow the primary's checkpoints.
    fn kept_by_a_standby(&self) -> Size {
        self.wal.pg_wal.as_ref().map_or(Size(u64::MAX), |config| {
            let by_checkpoints = config.kept_by_checkpoints(self.wal.load.least_rate());
            by_checkpoints.max(config.wal_keep_size.0)
        })
    }

    /// `lost_at` is none for the worst case.
    fn outcome(&self, case: &Case, loss: Loss, lost_at: Option<Duration>) -> FailoverOutcome {
        let received = |standby: NodeId| case.standings[standby.standby_index()].received;
        let names = |holds: &dyn Fn(NodeId) -> bool| -> Vec<String> {
            let standbys = self.spec.topology.standbys().filter(|&it| holds(it));
            standbys.map(|it| self.spec.name(it)).collect()
        };
        let fork = received(case.promoted);
        let is_too_far = |standby| fork - received(standby) > self.kept_by_a_standby();
        FailoverOutcome {
            at_seconds: lost_at.unwrap_or(case.point.at.since_start()).as_secs_f64(),
            is_worst: lost_at.is_none(),
            standby: self.spec.name(case.promoted),
            lost_bytes: loss.size.bytes(),
            lost_seconds: loss.time.as_secs_f64(),
            lost_commits: (self.wal.load.commits.clients > 0).then_some(loss.commits),
            unreplayed_bytes: loss.unreplayed.bytes(),
            writable_after_seconds: loss.writable_after.as_secs_f64(),
            safe_to_promote: names(&|it| received(it) >= case.point.committed),
            following: names(&|it| it != case.promoted && received(it) <= fork && !is_too_far(it)),
            needing_rewind: names(&|it| received(it) > fork),
            too_far_behind: names(&is_too_far),
            ..FailoverOutcome::default()
        }
    }
}

/// The worst failover is only looked at, and never happens.
pub fn events(failover: &FailoverOutcome) -> Vec<Event> {
    let lost = Event {
        at_seconds: failover.at_seconds,
        kind: EventKind::PrimaryLost,
        standby: PRIMARY_NAME.to_owned(),
    };
    let promoted = Event {
        at_seconds: failover.at_seconds + failover.writable_after_seconds,
        kind: EventKind::Promoted,
        standby: failover.standby.clone(),
    };
    Vec::from_iter([lost, promoted].into_iter().filter(|_| !failover.is_worst))
}
