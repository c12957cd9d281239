//! What the loss of the primary costs.

use serde::{Deserialize, Serialize};

use super::details::objects;

objects! {
    /// With `failover = worst`, each figure is the greatest of the run, and the names are those at `at_seconds`.
    pub struct FailoverOutcome {
        /// When the primary was lost, and whether `worst` chose that. If so, each figure is the run's greatest.
        pub at_seconds: f64,
        /// See above.
        pub is_worst: bool,
        /// The one that is promoted.
        pub standby: String,
        /// The RPO: the committed WAL that it lacks, its age, and the commits in it.
        pub lost_bytes: u64,
        /// See above.
        pub lost_seconds: f64,
        /// See above.
        pub lost_commits: Option<u64>,
        /// What it must replay first.
        pub unreplayed_bytes: u64,
        /// The RTO, from the order to promote it.
        pub writable_after_seconds: f64,
        /// The standbys that lack no commit.
        pub safe_to_promote: Vec<String>,
        /// Those that can follow the new timeline, and those that cannot.
        pub following: Vec<String>,
        /// See above.
        pub needing_rewind: Vec<String>,
        /// Those that need older WAL than it is sure to have, where WAL is finite. It has no slots for them.
        pub too_far_behind: Vec<String>,
        /// With `worst`: it gets no WAL any more, so the loss goes on growing after the run.
        pub grows_without_end: bool,
        /// The same object for a time that is given beside `worst`.
        pub at_given_time: Option<AnotherFailover>,
    }

    pub struct Failovers {
        /// To `failover_to`, or to the standby that has the most.
        pub chosen: FailoverOutcome,
        /// To each standby, in the topology's order.
        pub each: Vec<FailoverOutcome>,
    }
}

/// One failover within another. It lists no fields, since that list would never end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AnotherFailover(Box<FailoverOutcome>);

impl crate::values::fields::Fields for AnotherFailover {}

impl From<FailoverOutcome> for AnotherFailover {
    fn from(outcome: FailoverOutcome) -> Self {
        Self(Box::new(outcome))
    }
}

impl std::ops::Deref for AnotherFailover {
    type Target = FailoverOutcome;

    fn deref(&self) -> &FailoverOutcome {
        &self.0
    }
}
