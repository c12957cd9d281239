//! Clients that commit, and how long each commit takes.

mod leap;

use std::collections::VecDeque;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::CommitLog;
use super::transactions::{HAND_OVER, Outline, Transaction, Transactions};
use super::{LatencyTap, Load};
use crate::protocol::wire::stream::Positions;
use crate::values::units::{Moment, Size, keywords};
use crate::wal::lsn::Lsn;

/// The work of a transaction before its commit. Without any, clients that wait for nothing would commit
/// without end in no time. A real one-statement transaction takes about this long.
const TRANSACTION_TIME: Duration = Duration::from_micros(100);
/// Backends are woken one after another, each by a system call. So the first to commit again starts an fsync
/// that the others have just missed. Clients in lockstep would all share one, and seem up to twice as fast.
const WAKE_TIME: Duration = Duration::from_micros(5);

keywords! {
    /// What a commit waits for.
    pub enum SynchronousCommit {
        Local = "local",
        RemoteWrite = "remote_write",
        On = "on",
        RemoteApply = "remote_apply",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Commits {
    pub clients: u32,
    /// The rate of all clients together. Messages are evenly spaced, and pgbench's transactions come at random.
    /// Without a rate, each client commits again at once.
    pub per_second: Option<u32>,
    /// The WAL of each, if the workload is messages.
    pub size: Size,
    pub level: SynchronousCommit,
}

impl Load {
    /// The WAL of a commit, without page images. None if there are no clients.
    pub fn commit_size(&self) -> Option<Size> {
        let size = Outline::of(&self.script).map_or(self.commits.size, |it| it.records);
        (self.commits.clients > 0).then_some(size)
    }

    /// The CPU time that a real server and its client spend on a transaction, while `waiting` others wait for rows.
    pub fn cpu_time(&self, waiting: f64) -> Duration {
        Outline::of(&self.script).map_or(TRANSACTION_TIME, |it| it.cpu_time(waiting, self.scale))
    }
}

/// An empty histogram of microseconds, exact to 0.1%.
pub fn latency_histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three significant figures are within the crate's range")
}

/// A transaction that has done its work.
pub struct Commit {
    /// The WAL that it writes.
    pub size: Size,
    /// When it should have begun. Its latency counts from then.
    due: Moment,
    /// What holds its row locks. Messages take none.
    transaction: Option<Transaction>,
}

/// A commit whose record is written, but not yet durable enough.
struct WaitingCommit {
    record_end: Lsn,
    commit: Commit,
}

pub struct Clients {
    commits: Commits,
    started: Moment,
    begun: u64,
    /// Under a commit rate, when the next transaction should begin, whether or not a client is free for it.
    next_due: Option<Moment>,
    /// Since when each idle client has been free, oldest first.
    idle: VecDeque<Moment>,
    /// Those under way, if the workload updates rows.
    transactions: Option<Transactions>,
    waiting: VecDeque<WaitingCommit>,
    /// The hand-overs on a synchronous commit's way that no thread makes. They are counted when it returns.
    pub hand_overs: u32,
    completed: u64,
    pub log: CommitLog,
    pub tap: Option<LatencyTap>,
}

impl Clients {
    pub fn new(load: &Load) -> Self {
        let (idle, waiting) = Default::default();
        Self {
            commits: load.commits,
            started: Moment::START,
            begun: 0,
            next_due: None,
            idle,
            transactions: Outline::of(&load.script).map(|outline| {
                Transactions::new(outline, load.scale, load.commits.level, load.seed)
            }),
            waiting,
            // The walsender wakes the backend.
            hand_overs: 1,
            completed: 0,
            log: CommitLog::default(),
            tap: None,
        }
    }

    pub fn start(&mut self, now: Moment) {
        self.started = now;
        self.next_due = self.commits.per_second.map(|_| now);
        self.idle = (0..self.commits.clients)
            .map(|turn| now + WAKE_TIME * turn)
            .collect();
    }

    fn next_begin(&self) -> Moment {
        self.idle.front().map_or(Moment::NEVER, |&free| {
            free.max(self.next_due.unwrap_or(free))
        })
    }

    /// Gives the next transaction to an idle client, and returns when it was due.
    fn begin(&mut self) -> Option<Moment> {
        let free = self.idle.pop_front()?;
        let due = self.next_due.unwrap_or(free);
        self.begun += 1;
        let next_due = |rate| match &mut self.transactions {
            Some(transactions) => due + transactions.draw_gap(rate),
            None => {
                let nanos = u128::from(self.begun) * 1_000_000_000 / u128::from(rate);
                self.started + Duration::from_nanos(nanos as u64)
            }
        };
        self.next_due = self.commits.per_second.map(next_due);
        Some(due)
    }

    pub fn next_event(&self) -> Moment {
        match &self.transactions {
            Some(transactions) => self.next_begin().min(transactions.next_event()),
            None => self.next_begin() + TRANSACTION_TIME,
        }
    }

    /// Does the work that is due, until a transaction is ready to write its WAL at `position`.
    pub fn next_commit(&mut self, position: Lsn, now: Moment) -> Option<Commit> {
        if self.next_event() > now {
            return None;
        }
        if self.transactions.is_none() {
            return Some(Commit {
                size: self.commits.size,
                due: self.begin()?,
                transaction: None,
            });
        }
        while self.next_begin() <= now {
            let due = self.begin()?;
            self.transactions.as_mut()?.begin(due, now);
        }
        let (transaction, size) = self.transactions.as_mut()?.run(position, now)?;
        Some(Commit {
            size,
            due: transaction.due,
            transaction: Some(transaction),
        })
    }

    /// `commit` has written its record, which ends at `record_end`.
    pub fn committed(&mut self, commit: Commit, record_end: Lsn) {
        self.waiting.push_back(WaitingCommit { record_end, commit });
    }

    /// Ends the commits that need wait no longer, and says whether there were any.
    pub fn release(&mut self, flushed: Lsn, standby: Positions, now: Moment) -> bool {
        let durable = flushed.min(match self.commits.level {
            SynchronousCommit::Local => flushed,
            SynchronousCommit::RemoteWrite => standby.write,
            SynchronousCommit::On => standby.flush,
            SynchronousCommit::RemoteApply => standby.apply,
        });
        let count = self
            .waiting
            .partition_point(|commit| commit.record_end <= durable);
        let now = match self.commits.level {
            SynchronousCommit::Local => now,
            _ => now + HAND_OVER * self.hand_overs,
        };
        for WaitingCommit { commit, .. } in self.waiting.drain(..count) {
            let woken = self
                .idle
                .back()
                .map_or(now, |&previous| now.max(previous + WAKE_TIME));
            if let Some(tap) = &mut self.tap {
                tap.latencies.push(woken - commit.due);
            }
            match &self.tap {
                Some(tap) if tap.diverts => self.log.note_return(woken),
                _ => self.log.note(commit.due, woken),
            }
            self.idle.push_back(woken);
            if let Some((all, transaction)) = self.transactions.as_mut().zip(commit.transaction) {
                all.end(transaction, woken);
            }
        }
        self.completed += count as u64;
        count > 0
    }

    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// None if the workload takes no row locks.
    pub fn waiting_for_rows(&self) -> Option<u32> {
        self.transactions.as_ref().map(Transactions::waiting)
    }

    pub fn take_log(&mut self, now: Moment) -> CommitLog {
        let mut log = std::mem::take(&mut self.log);
        let committing = self.waiting.iter().map(|it| it.commit.due);
        let transactions = self.transactions.iter();
        let locked_out = transactions.flat_map(Transactions::due_times_of_waiters);
        log.note_unfinished(committing.chain(locked_out), now);
        log
    }
}
