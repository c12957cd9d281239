//! What the loss of the primary costs.

use serde::{Deserialize, Serialize};

use super::details::objects;

objects! {
    /// With `failover = worst`, each figure is the greatest of the run, and the names are those at `at_seconds`.
    pub struct FailoverOutcome {
        /// With `worst`, the moment at which the oldest commit would be lost.
        pub at_seconds: f64,
        pub is_worst: bool,
        /// The one that is promoted.
        pub standby: String,
        /// The committed WAL that it lacks.
        pub lost_bytes: u64,
        /// How long before the failover the first of that was committed.
        pub lost_seconds: f64,
        /// Those that clients had been told of. Null without clients.
        pub lost_commits: Option<u64>,
        /// What it has, and must replay before it takes writes.
        pub unreplayed_bytes: u64,
        /// From the order to promote it.
        pub writable_after_seconds: f64,
        /// The standbys that lack nothing which was committed.
        pub safe_to_promote: Vec<String>,
        /// The other standbys that can follow the new timeline.
        pub following: Vec<String>,
        /// Those that have WAL from beyond its start.
        pub needing_rewind: Vec<String>,
    }

    pub struct Failovers {
        /// To `failover_to`, or to the standby that has the most.
        pub chosen: FailoverOutcome,
        /// To each standby, in the topology's order.
        pub each: Vec<FailoverOutcome>,
    }
}
