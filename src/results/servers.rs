//! What only real servers show: their build, their wait events, real replay, and logical replication.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::details::objects;
use crate::values::units::keywords;

/// For each kind of process, the share of its samples in each wait event. [`NO_WAIT_EVENT`] stands for none.
pub type WaitEvents = BTreeMap<String, BTreeMap<String, f64>>;

/// A process in no wait event is running, or ready to.
pub const NO_WAIT_EVENT: &str = "CPU";

keywords! {
    /// What a busy process spends most of its time on.
    #[derive(Default)]
    pub enum Work {
        #[default]
        Cpu = "cpu",
        Reads = "reads",
        WalFlush = "wal-flush",
        Writes = "writes",
        /// A lock, a delay or a pause.
        Other = "other",
        /// It sleeps in no wait event, as old versions do while they flush WAL.
        Unreported = "unreported",
    }
}

objects! {
    #[derive(Eq)]
    pub struct Build {
        /// What identifies the `postgres` program.
        pub version: String,
        /// See above.
        pub sha256: String,
        /// It was built with `--enable-cassert`.
        pub has_assertions: bool,
    }

    /// Shares of one process's time. It was idle for the rest.
    pub struct ProcessTime {
        /// The shares of its time in which the process ran, lacked a core, or slept at its work.
        pub cpu: f64,
        /// See above.
        pub waiting_for_core: f64,
        /// See above.
        pub waiting: f64,
        /// The commonest wait event of that sleep.
        pub wait_event: Option<String>,
        /// What took most: `cpu`, `reads`, `writes`, `wal-flush`, `other` or `unreported`.
        pub waits_for: Work,
    }

    /// The startup process of a standby, or the apply worker of a subscriber.
    pub struct Replay {
        /// The value to give as `apply_rate`.
        pub capacity_bytes_per_second: Option<f64>,
        /// The true rate may be higher, as replay was seldom behind or lacked a core.
        pub is_estimate: bool,
        /// How the replaying process spent its time.
        pub time: Option<ProcessTime>,
    }

    /// A standby that starts with a workload's WAL waiting for it.
    pub struct CatchUp {
        /// The time until all was replayed, and how much that was.
        pub seconds: f64,
        /// See above.
        pub wal_bytes: u64,
        /// See above.
        pub commits: u64,
    }

    pub struct LogicalReplication {
        /// The first copy of the tables, without their indexes.
        pub initial_copy_seconds: f64,
        /// See above.
        pub initial_copy_bytes: u64,
        /// The decoded changes. The other rates count WAL.
        pub wire_bytes_per_second: Option<f64>,
        /// How it spent its time.
        pub walsender: Option<ProcessTime>,
    }

    /// What the lab learns of real servers, beside their streams.
    pub struct ServerFacts {
        /// Such as `PostgreSQL 18`.
        pub major_version: String,
        pub build: Build,
        pub max_send_size_bytes: Option<u64>,
        pub wait_events: Option<WaitEvents>,
        /// The cores that the clients, pgbench and the replication processes kept busy together.
        pub busy_cores: Option<f64>,
        /// The largest share of the WAL that can be full-page images, if the run saw no checkpoint.
        pub image_share_before_a_checkpoint: Option<f64>,
        pub catch_up: Option<CatchUp>,
        pub logical: Option<LogicalReplication>,
    }
}

impl CatchUp {
    /// Replay is sampled every 20 ms, so only the time of the whole is known.
    pub fn is_brief(&self) -> bool {
        self.seconds < 0.4
    }
}

impl ProcessTime {
    /// It would be over a sixth faster with a core of its own.
    pub fn was_short_of_cores(&self) -> bool {
        self.waiting_for_core > 0.15
    }
    pub fn busy(&self) -> f64 {
        (self.cpu + self.waiting_for_core + self.waiting).min(1.0)
    }
}
