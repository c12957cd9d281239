//! What happened during a run, and when.

use serde::{Deserialize, Serialize};

use crate::values::fields::documented;
use crate::values::glossary::explained;

explained! {
    pub enum EventKind {
        /// The link to the standby went down.
        OutageBegan = "outage-began",
        /// The link carries packets again. TCP may take as long again to notice.
        OutageEnded = "outage-ended",
        /// The standby lost its connection, or hung up after `wal_receiver_timeout`.
        Disconnected = "disconnected",
        /// The standby streams again, on a new connection.
        Reconnected = "reconnected",
        /// After an outage, a stall or a crash, the standby's lag is back to what its round trip and its disk explain.
        CaughtUp = "caught-up",
        /// A checkpoint invalidated the standby's slot, which was further behind than `max_slot_wal_keep_size`.
        SlotLost = "slot-lost",
        /// A checkpoint removed WAL that the standby had not got yet.
        WalRemoved = "wal-removed",
        /// The standby could not stream, and began to take WAL from the archive.
        Restoring = "restoring",
        /// The primary had no room for another segment. It stops, and so does the run.
        PgWalFull = "pg-wal-full",
        /// The `base_backup` began. The standby takes no WAL, and its slot holds all that is written.
        CopyBegan = "copy-began",
        /// The standby has its copy, and starts.
        CopyEnded = "copy-ended",
        /// A `replay_pause` began. The standby still receives and flushes WAL.
        ReplayPaused = "replay-paused",
        /// A `replay_pause` ended.
        ReplayResumed = "replay-resumed",
        /// A `disk_stall` began. The standby's receiver reads nothing from its next fsync on.
        DiskStalled = "disk-stalled",
        /// A `disk_stall` ended.
        DiskResumed = "disk-resumed",
        /// A `crash` began: the primary was killed, and its walsenders with it.
        Crashed = "crashed",
        /// The primary has recovered from a `crash`, and takes connections.
        Restarted = "restarted",
        /// The crash cut a record short. Recovery gave it up, and marked the next page so that standbys do too.
        RecordAbandoned = "record-abandoned",
        /// The time of the `failover` came, and with it the end of the run.
        PrimaryLost = "primary-lost",
        /// The standby has replayed all that it had, and takes writes.
        Promoted = "promoted",
    }
}

documented! {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    pub struct Event {
        /// When, what, and to which standby.
        pub at_seconds: f64,
        /// See above.
        pub kind: EventKind,
        /// See above.
        pub standby: String,
    }
}
