//! The transactions of pgbench's two built-in scripts, as far as they wait for each other's rows.
//!
//! `tpcb-like` updates one of 100,000 accounts, one of 10 tellers and one branch for each unit of scale, in that
//! order, and draws each on its own. `simple-update` updates only the account. An updated row stays locked until
//! its transaction ends. `CommitTransaction` frees the locks after `SyncRepWaitForLSN`, so with a synchronous
//! standby a row is held for a whole round trip, and so are the rows of those who wait for it.

mod leap;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use super::transaction_wal::TransactionWal;
use super::{Script, SynchronousCommit};
use crate::values::units::{Moment, Size};
use crate::wal::StableRng;
use crate::wal::lsn::Lsn;

/// One prepared statement from a local client that never pauses, there and back. `pgbench -r` shows 30 to 80 µs.
const BUSY_STATEMENT_TIME: Duration = Duration::from_micros(50);
/// The same after a pause, when cores have to wake and their caches are cold. `pgbench -r --rate 200`, with one
/// client and no standby, shows a mean of 127 µs.
const RESTED_STATEMENT_TIME: Duration = Duration::from_micros(125);
/// From when one process wakes another until that has done its part. On a 2-core VM, a lone client's synchronous
/// commit takes 0.27 ms longer for its four.
pub const HAND_OVER: Duration = Duration::from_micros(60);
/// A waiter that wakes, finds the row locked again and goes back to sleep: two context switches and a few locks.
const FUTILE_WAKE_TIME: Duration = Duration::from_micros(20);

/// A client that waits for a standby pauses after every transaction.
fn statement_time(level: SynchronousCommit) -> Duration {
    match level {
        SynchronousCommit::Local => BUSY_STATEMENT_TIME,
        _ => RESTED_STATEMENT_TIME,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Table {
    Accounts,
    Tellers,
    Branches,
}

impl Table {
    fn rows(self, scale: u32) -> u64 {
        u64::from(scale)
            * match self {
                Self::Accounts => 100_000,
                Self::Tellers => 10,
                Self::Branches => 1,
            }
    }
}

/// What a built-in script does, as far as locks and WAL go.
#[derive(Debug)]
pub struct Outline {
    /// Each table in which it updates a row, with the statements from that update to the next, or to the commit.
    updates: &'static [(Table, u32)],
    /// Its WAL where every page has room and needs no image, pruning included.
    pub(super) records: Size,
}

impl Outline {
    /// None for a script that only a real server can run.
    pub fn of(script: &Script) -> Option<&'static Self> {
        match script {
            Script::TpcbLike => Some(&Self {
                updates: &[
                    (Table::Accounts, 2),
                    (Table::Tellers, 1),
                    (Table::Branches, 3),
                ],
                records: Size(410),
            }),
            Script::SimpleUpdate => Some(&Self {
                updates: &[(Table::Accounts, 4)],
                records: Size(260),
            }),
            Script::Messages | Script::RandomIndex | Script::Bulk | Script::File(_) => None,
        }
    }

    /// The one further statement is `BEGIN`.
    fn statements(&self) -> u32 {
        1 + self.updates.iter().map(|(_, count)| count).sum::<u32>()
    }

    /// How long a transaction takes if it waits for nothing.
    pub fn own_time(&self, level: SynchronousCommit) -> Duration {
        statement_time(level) * self.statements()
    }

    /// The CPU time that a real server and pgbench spend on a transaction, while `waiting` others wait for rows.
    /// Its commit wakes all that wait for one of its rows.
    pub fn cpu_time(&self, waiting: f64, scale: u32) -> Duration {
        BUSY_STATEMENT_TIME * self.statements()
            + FUTILE_WAKE_TIME.mul_f64(waiting / self.fewest_rows(scale) as f64)
    }

    /// The rows of the smallest table that it updates. No more transactions than this can commit at once.
    pub fn fewest_rows(&self, scale: u32) -> u64 {
        let rows = self.updates.iter().map(|(table, _)| table.rows(scale));
        rows.min().unwrap_or(u64::MAX)
    }
}

type Row = (Table, u64);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transaction {
    /// When it should have begun. Its latency counts from then.
    pub due: Moment,
    /// The rows that it holds, in the script's order. The first is the account.
    held: Vec<Row>,
}

pub struct Transactions {
    outline: &'static Outline,
    scale: u32,
    statement_time: Duration,
    random: StableRng,
    /// Those that are not waiting, by when they reach their next update or their commit.
    running: BinaryHeap<Reverse<(Moment, Transaction)>>,
    /// Each locked row, with the transactions that wait for it.
    locks: HashMap<Row, Vec<Transaction>>,
    waiting: u32,
    wal: TransactionWal,
}

impl Transactions {
    pub fn new(outline: &'static Outline, scale: u32, level: SynchronousCommit, seed: u64) -> Self {
        Self {
            outline,
            scale,
            statement_time: statement_time(level),
            random: StableRng::new(seed),
            running: BinaryHeap::new(),
            locks: HashMap::new(),
            waiting: 0,
            wal: TransactionWal::new(outline.records, Table::Accounts.rows(scale)),
        }
    }

    /// The time from one transaction to the next. `pgbench --rate` draws it so that they form a Poisson process.
    pub fn draw_gap(&mut self, per_second: u32) -> Duration {
        const STEPS: u64 = 1 << 53;
        let uniform = self.random.between(1, STEPS) as f64 / STEPS as f64;
        Duration::from_secs_f64(uniform.ln().abs() / f64::from(per_second))
    }

    pub fn begin(&mut self, due: Moment, now: Moment) {
        let transaction = Transaction {
            due,
            held: Vec::with_capacity(self.outline.updates.len()),
        };
        self.running
            .push(Reverse((now + self.statement_time, transaction)));
    }

    pub fn next_event(&self) -> Moment {
        self.running
            .peek()
            .map_or(Moment::NEVER, |Reverse((at, _))| *at)
    }

    /// Runs the statements that are due, until a transaction reaches its commit. Returns it with the size of its
    /// WAL, which starts at `position`.
    pub fn run(&mut self, position: Lsn, now: Moment) -> Option<(Transaction, Size)> {
        while self.next_event() <= now {
            let Reverse((at, transaction)) = self.running.pop()?;
            let Some(&(table, _)) = self.outline.updates.get(transaction.held.len()) else {
                let (_, account) = transaction.held[0];
                return Some((transaction, self.wal.write(account, position, at)));
            };
            let row = (table, self.random.below(table.rows(self.scale)));
            if let Some(waiters) = self.locks.get_mut(&row) {
                waiters.push(transaction);
                self.waiting += 1;
            } else {
                self.locks.insert(row, Vec::new());
                self.grant(row, transaction, at);
            }
        }
        None
    }

    fn grant(&mut self, row: Row, mut transaction: Transaction, now: Moment) {
        let (_, statements) = self.outline.updates[transaction.held.len()];
        transaction.held.push(row);
        self.running.push(Reverse((
            now + self.statement_time * statements,
            transaction,
        )));
    }

    /// Frees the rows of a transaction whose commit is confirmed.
    ///
    /// The tuple lock keeps waiters in order only for one version of a row. Once that is updated,
    /// `heapam_tuple_lock` has them all wait for the next holder, wake together and race. So any of them may win,
    /// and the winner gets on only when the others are out of its way.
    pub fn end(&mut self, transaction: Transaction, now: Moment) {
        let waiters = transaction
            .held
            .iter()
            .filter_map(|row| self.locks.get(row));
        let woken: usize = waiters.map(Vec::len).sum();
        let now = now + HAND_OVER * woken as u32;
        for row in transaction.held {
            let waiters = self.locks.get_mut(&row).filter(|it| !it.is_empty());
            let Some(waiters) = waiters else {
                self.locks.remove(&row);
                continue;
            };
            let winner = waiters.swap_remove(self.random.below(waiters.len() as u64) as usize);
            self.waiting -= 1;
            // The winner has to wake, find the new version and check it again before it goes on.
            self.grant(row, winner, now + self.statement_time);
        }
    }

    /// How many wait for a row.
    pub fn waiting(&self) -> u32 {
        self.waiting
    }

    /// When each of those was due, in no order.
    pub fn due_times_of_waiters(&self) -> impl Iterator<Item = Moment> {
        self.locks.values().flatten().map(|waiter| waiter.due)
    }
}
