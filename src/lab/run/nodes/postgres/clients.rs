//! pgbench's clients in a run: their commits are counted with the lab's own.

use std::time::{Duration, Instant};

use super::writers::Writers;
use crate::backends::postgres::{Cluster, Pgbench, PgbenchRun, Transaction};
use crate::sys;
use crate::values::failure::{Failure, Result};
use crate::wal::lsn::Lsn;

/// pgbench's commits come at random, and a gap of this many mean gaps is all but impossible by chance.
const GAPS_OF_A_STALL: u32 = 12;
/// A script only reads if so many commits, over so long, write no WAL.
const READ_ONLY_AFTER: (u64, Duration) = (100, Duration::from_secs(3));

pub struct PgbenchClients {
    pgbench: Pgbench,
    clients: u32,
    per_second: Option<u32>,
    last_commit: Instant,
    pub failed: u64,
    /// The primary's flush position, when it was first seen, and the commits since.
    last_write: (Lsn, Instant, u64),
}

impl PgbenchClients {
    pub fn start(cluster: &Cluster, run: &PgbenchRun) -> Result<Self> {
        Ok(Self {
            pgbench: Pgbench::start(cluster, run)?,
            clients: run.clients,
            per_second: run.per_second,
            last_commit: Instant::now(),
            failed: 0,
            last_write: (Lsn::INVALID, Instant::now(), 0),
        })
    }

    pub fn count_commits(&mut self, writers: &Writers) -> Result<()> {
        for transaction in self.pgbench.take()? {
            let Transaction::Committed { latency, ended } = transaction else {
                self.failed += 1;
                continue;
            };
            let ended = Instant::now() - ended.elapsed().unwrap_or_default();
            self.last_commit = self.last_commit.max(ended);
            writers.count_commit(ended - latency, ended);
            self.last_write.2 += 1;
        }
        Ok(())
    }

    /// Commits that write nothing wait for no standby, so their rate would say nothing of the link.
    pub fn check_writes(&mut self, flushed: Lsn) -> Result<()> {
        let (position, since, commits) = self.last_write;
        if flushed > position {
            self.last_write = (flushed, Instant::now(), 0);
        } else if commits >= READ_ONLY_AFTER.0 && since.elapsed() >= READ_ONLY_AFTER.1 {
            return Err(Failure::input(format!(
                "{commits} transactions of the workload in a row wrote no WAL, so there is \
                 nothing to replicate"
            )));
        }
        Ok(())
    }

    /// pgbench logs a transaction only when it ends, so a stall shows as silence.
    pub fn note_stall(&self, writers: &Writers) {
        let by_chance = self.per_second.map_or(Duration::ZERO, |rate| {
            Duration::from_secs(1) * GAPS_OF_A_STALL / rate
        });
        if self.last_commit.elapsed() > by_chance {
            writers.note_waiting(self.clients, self.last_commit);
        }
    }

    /// The cores that pgbench itself has kept busy since it started.
    pub fn busy_cores(&self) -> f64 {
        let running = sys::process_cpu_time(self.pgbench.pid()).unwrap_or_default();
        running.div_duration_f64(self.pgbench.started.elapsed())
    }
}
