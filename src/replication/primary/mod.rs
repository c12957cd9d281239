//! A primary that is writing WAL: a background load, clients that commit, and its own fsync.
//!
//! It has no thread. Whoever looks at it first replays its events up to the present, each at the moment
//! it was due, so a late wake-up neither slows the load nor hides in the latencies.

mod clients;
mod commit_log;
mod crash;
mod finite_wal;
mod lag;
mod leap;
mod script;
mod stages;
mod syncrep;
mod transaction_wal;
mod transactions;
mod wal_rate;

use std::time::Duration;

use clients::Clients;
pub use clients::{Commits, SynchronousCommit, latency_histogram};
pub use commit_log::{CommitLog, OutagePhase};
pub use crash::{Restart, Uptime};
use finite_wal::SegmentSwitch;
use lag::LagTracker;
pub use lag::{Lags, StageLag, thin_out};
pub use leap::{Gain, LatencyTap, Leap, LeapCommits};
pub use script::Script;
pub use stages::Stages;
use syncrep::SyncRep;
pub use syncrep::{SenderSlot, SyncMethod, SyncRule};
pub use transaction_wal::MOST_FOR_NEW_PAGES;
pub use transactions::{HAND_OVER, Outline};
pub use wal_rate::{Step, WalRate};

use crate::network::PerNode;
use crate::network::shaper::Outages;
use crate::network::topology::NodeId;
use crate::protocol::wire::stream::Positions;
use crate::replication::pg_wal::PgWal;
use crate::replication::streaming::Latch;
use crate::values::failure::{Failure, Result};
use crate::values::units::{Moment, Rate, Size, keywords};
use crate::wal::lsn::{Lsn, Span};

/// The background load is written this often: well below any long link's round trip, yet cheap.
const WRITE_INTERVAL: Duration = Duration::from_millis(5);

/// Where the records of some WAL lie.
pub trait Records {
    /// The record that holds the byte at `at`. Records tile the WAL, page headers and padding included.
    fn record_at(&mut self, at: Lsn) -> Result<Span>;

    /// `wanted`, or where the WAL ends for now if that is sooner. Only real WAL can run out.
    fn available(&mut self, wanted: Lsn) -> Result<Lsn> {
        Ok(wanted)
    }

    /// Abandons a record that crosses a page's end at `earliest` or soon after, and says where it is cut.
    fn cut_near(&mut self, _earliest: Lsn) -> Option<Lsn> {
        None
    }
}

keywords! {
    /// How far a sender may send. PostgreSQL writes WAL out just before it syncs it, so what is written and not
    /// flushed is what the running fsync covers.
    pub enum SendFrom {
        Flushed = "flushed",
        Written = "written",
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Load {
    pub wal_rate: WalRate,
    pub commits: Commits,
    pub script: Script,
    /// pgbench's scale: the number of branches, each with 100,000 accounts.
    pub scale: u32,
    pub fsync: Duration,
    pub send_from: SendFrom,
    /// It decides which rows the transactions update.
    pub seed: u64,
    /// The times in which the primary is down.
    pub crashes: Outages,
}

impl Load {
    pub fn is_backlog(&self) -> bool {
        self.wal_rate == WalRate::Backlog && self.commits.clients == 0
    }

    /// The mean rate of its WAL, without that of clients who have no commit rate.
    pub fn least_rate(&self) -> Rate {
        let commits = self.commits.per_second.zip(self.commit_size());
        let of_commits = commits.map_or(0.0, |(rate, size)| f64::from(rate) * size.bytes() as f64);
        let background = self.wal_rate.mean().unwrap_or_default();
        Rate::from_bytes_per_second(background.bytes_per_second() + of_commits)
    }
}

/// An fsync that is under way.
#[derive(Clone, Copy)]
struct Fsync {
    up_to: Lsn,
    ends: Moment,
}

pub struct Primary {
    load: Load,
    records: Box<dyn Records + Send>,
    /// It writes nothing beyond this.
    last: Lsn,
    /// The load starts once any standby streams, and all of these do.
    awaited: Vec<NodeId>,
    started: Option<Moment>,
    next_write: Moment,
    background_written: Size,
    /// Where the WAL would end if records could be cut anywhere.
    exact_end: Lsn,
    inserted: Lsn,
    flushing: Option<Fsync>,
    flushed: Lsn,
    clients: Clients,
    syncrep: SyncRep,
    standbys: PerNode<LagTracker>,
    /// The state of any standby that has been sent nothing yet. Its lag grows with every flush.
    unconnected: LagTracker,
    senders: Vec<Latch>,
    /// The WAL of the model's leaps, which has no records.
    leapt: Size,
    is_held: bool,
    /// None where WAL is kept for ever.
    pg_wal: Option<Box<PgWal>>,
    switch: SegmentSwitch,
    is_upset: bool,
    uptime: Uptime,
    /// When it next crashes or restarts.
    turns_at: Moment,
}

impl Primary {
    /// It will write the WAL of `span`, whose records lie as `records` says.
    pub fn new(load: Load, records: Box<dyn Records + Send>, span: Span) -> Self {
        let first_crash = load.crashes.iter().next();
        Self {
            uptime: Uptime::default(),
            turns_at: first_crash.map_or(Moment::NEVER, |it| Moment::START + it.start),
            clients: Clients::new(&load),
            load,
            records,
            last: span.end,
            awaited: Vec::new(),
            started: None,
            next_write: Moment::NEVER,
            background_written: Size::ZERO,
            exact_end: span.start,
            inserted: span.start,
            flushing: None,
            flushed: span.start,
            syncrep: SyncRep::new(SyncRule::only(NodeId::FIRST_STANDBY)),
            standbys: PerNode::default(),
            unconnected: LagTracker::new(span.start),
            senders: Vec::new(),
            leapt: Size::ZERO,
            is_held: false,
            pg_wal: None,
            switch: SegmentSwitch::NEVER,
            is_upset: false,
        }
    }

    /// Call before any standby connects. Otherwise commits wait for the first standby.
    pub fn serve_cluster(&mut self, rule: SyncRule, awaited: Vec<NodeId>, log: CommitLog) {
        (self.syncrep, self.awaited, self.clients.log) = (SyncRep::new(rule), awaited, log);
    }

    /// For loops that take no time. A commit wakes the walsender, its WAL the walreceiver, and the reply the
    /// walsender again.
    pub fn charge_for_waking_the_loops(&mut self) {
        self.clients.hand_overs += 3;
    }

    /// Sets `latch` whenever the next event may have moved.
    pub fn attach(&mut self, latch: &Latch, now: Moment) {
        latch.join(&mut self.senders);
        if self.awaited.is_empty() {
            self.start(now);
        }
    }

    /// A sender has begun to stream to `standby`, from this node or from another standby.
    pub fn connect(&mut self, standby: NodeId, now: Moment) -> SenderSlot {
        if self.awaited == [standby] {
            self.start(now);
            self.wake_senders();
        }
        self.awaited.retain(|&awaited| awaited != standby);
        self.syncrep.expire(now);
        self.syncrep.connect(standby)
    }

    /// The sender has sent all the WAL that there is.
    pub fn caught_up(&mut self, slot: SenderSlot) {
        self.syncrep.caught_up(slot);
    }

    /// The sender ends at `moment`. Until then it can stand in the way of its standby's next one.
    pub fn disconnect(&mut self, slot: SenderSlot, moment: Moment) {
        self.syncrep.disconnect(slot, moment);
    }

    pub fn start(&mut self, now: Moment) {
        if self.started.is_none() {
            self.started = Some(now);
            self.clients.start(now);
            if self.load.wal_rate != WalRate::Backlog {
                self.next_write = now;
            }
        }
    }

    pub fn next_event(&self) -> Moment {
        let flush_ends = self.flushing.map_or(Moment::NEVER, |fsync| fsync.ends);
        if self.is_held {
            Moment::NEVER
        } else if self.uptime.is_down {
            self.turns_at
        } else if self.inserted >= self.last {
            flush_ends
        } else {
            // What clients were due to do while the primary was down, they do when it is back.
            let up_since = self.uptime.restart.map_or(Moment::START, |it| it.at);
            flush_ends
                .min(self.turns_at)
                .min(self.next_write)
                .min(self.switch.due)
                .min(self.clients.next_event().max(up_since))
        }
    }

    /// Catches up with the present, and returns the flush position. New WAL wakes every sender.
    pub fn advance(&mut self, now: Moment) -> Result<Lsn> {
        let before = (self.flushed, self.sendable());
        while self.next_event() <= now {
            self.step(self.next_event())?;
        }
        if (self.flushed, self.sendable()) != before {
            self.wake_senders();
        }
        Ok(self.flushed)
    }

    pub fn send_from(&self) -> SendFrom {
        self.load.send_from
    }

    /// The end of the WAL that senders may send. Call [`Self::advance`] first.
    pub fn sendable(&self) -> Lsn {
        match (self.load.send_from, self.flushing) {
            (SendFrom::Written, Some(fsync)) => fsync.up_to,
            _ => self.flushed,
        }
    }

    fn step(&mut self, now: Moment) -> Result<()> {
        if self.uptime.is_down {
            self.restart(now);
            return Ok(());
        } else if self.turns_at <= now {
            return self.crash(now);
        }
        if let Some(fsync) = self.flushing.take_if(|fsync| fsync.ends <= now) {
            self.note_flushed(fsync.up_to, now);
            self.release_commits(now);
        }
        if let Some(started) = self.started.filter(|_| self.next_write <= now) {
            let written = self.load.wal_rate.written_by(now - started);
            self.insert(written - self.background_written, self.inserted)?;
            self.background_written = written;
            self.next_write = now + WRITE_INTERVAL;
        }
        while self.inserted < self.last
            && let Some(commit) = self.clients.next_commit(self.inserted, now)
        {
            // A commit needs a record of its own, even if an earlier large one has paid for its bytes.
            self.insert(commit.size, self.inserted + Size(1))?;
            self.clients.committed(commit, self.inserted);
        }
        self.switch_segment_if_due(now)?;
        // One fsync covers all that was written before it began: group commit.
        if self.flushing.is_none() && self.inserted > self.flushed {
            self.flushing = Some(Fsync {
                up_to: self.inserted,
                ends: now + self.load.fsync,
            });
        }
        Ok(())
    }

    fn note_flushed(&mut self, position: Lsn, now: Moment) {
        self.flushed = position;
        for standby in self.standbys.values_mut().chain([&mut self.unconnected]) {
            standby.flushed(position, now);
        }
    }

    /// Writes whole records until `size` more bytes are covered, and `at_least` is reached.
    fn insert(&mut self, size: Size, at_least: Lsn) -> Result<()> {
        self.exact_end += size;
        let wanted = self.exact_end.max(at_least).min(self.last);
        let target = self.records.available(wanted)?;
        if target > self.inserted {
            let record = self.records.record_at(Lsn(target.0 - 1 - self.leapt.0))?;
            self.inserted = (record.end + self.leapt).min(self.last);
        }
        Ok(())
    }

    fn lag_tracker(&mut self, slot: SenderSlot) -> &mut LagTracker {
        self.standbys
            .get_or_insert_with(self.syncrep.standby_of(slot), || self.unconnected.clone())
    }

    pub fn note_sent(&mut self, slot: SenderSlot, sent: Lsn, now: Moment) {
        self.lag_tracker(slot).sent(sent, now);
    }

    /// Takes a standby's status reply. Only that of a synchronous standby can wake a sender.
    pub fn acknowledge(
        &mut self,
        slot: SenderSlot,
        positions: Positions,
        now: Moment,
    ) -> Result<()> {
        if self.load.send_from == SendFrom::Written {
            check_durable(positions.flush.max(positions.apply), self.flushed)?;
        }
        self.syncrep.expire(now);
        let confirmed = self.syncrep.reply(slot, positions);
        if confirmed.is_some() {
            // What was due before this reply came must not see the new positions.
            self.advance(now)?;
        }
        self.lag_tracker(slot).acknowledged(positions, now);
        if let Some(confirmed) = confirmed {
            self.syncrep.confirmed = confirmed;
            if self.release_commits(now) {
                self.wake_senders();
            }
        }
        Ok(())
    }

    /// Ends the commits that need wait no longer, and says whether there were any.
    fn release_commits(&mut self, now: Moment) -> bool {
        self.clients
            .release(self.flushed, self.syncrep.confirmed, now)
    }

    pub fn is_synchronous(&self, standby: NodeId) -> bool {
        self.syncrep.is_synchronous(standby)
    }

    fn wake_senders(&self) {
        self.senders.iter().for_each(Latch::set);
    }

    pub fn observe(&mut self, now: Moment) -> Result<Observation> {
        self.syncrep.expire(now);
        let flushed = self.advance(now)?;
        self.advance_pg_wal(now);
        Ok(Observation {
            flushed,
            uptime: self.uptime,
            commits: self.clients.completed(),
            waiting_for_rows: self.clients.waiting_for_rows(),
        })
    }

    /// What `pg_stat_replication` would show of `standby`. Call [`Self::observe`] first, to catch up with `now`.
    pub fn lags(&self, standby: NodeId, now: Moment) -> Lags {
        self.standbys
            .get(&standby)
            .unwrap_or(&self.unconnected)
            .read(self.flushed, now)
    }

    /// Forgets the commits of the warm-up.
    pub fn end_warmup(&mut self) {
        self.clients.log.end_warmup();
    }

    /// The log has the commits that are still waiting at `now` too.
    pub fn take_commit_log(&mut self, now: Moment) -> CommitLog {
        self.clients.take_log(now)
    }
}

/// A standby that counted WAL as flushed, or replayed it, before the primary had flushed it would be left with
/// changes that a crash of the primary undoes.
pub fn check_durable(of_standby: Lsn, primary_flushed: Lsn) -> Result<()> {
    if of_standby <= primary_flushed {
        return Ok(());
    }
    Err(Failure::invariant(format!(
        "a standby has flushed or replayed up to {of_standby}, but the primary could lose all \
         after {primary_flushed}"
    )))
}

/// How far the primary has got.
#[derive(Debug, Clone, Copy, Default)]
pub struct Observation {
    pub flushed: Lsn,
    pub uptime: Uptime,
    /// Commits completed so far.
    pub commits: u64,
    /// How many clients wait for a row lock. None where the workload takes none, or they are not counted.
    pub waiting_for_rows: Option<u32>,
}

#[cfg(test)]
mod tests;
