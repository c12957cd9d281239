//! What a result says of each standby, and of a cluster as a whole.

use serde::{Deserialize, Serialize};

use super::details::objects;
use super::{Advice, Answer, FailoverOutcome, Lag, Limit, Percentiles, Second, StandbyOutlook};

objects! {
    /// One standby. A field that a result has too means the same here.
    pub struct StandbyResult {
        pub name: String,
        /// `primary`, or the name of the standby that it streams from.
        pub upstream: String,
        /// The round trip of its link, as it was set.
        pub rtt_ms: f64,
        pub bytes_per_second: Option<f64>,
        pub applied_bytes_per_second: Option<f64>,
        /// Behind the primary, whichever node it streams from.
        pub lag: Option<Lag>,
        pub answer: Option<Answer>,
        pub limit: Limit,
        pub evidence: String,
        pub advice: Option<Advice>,
        #[serde(flatten, serialize_with = "StandbyOutlook::write", deserialize_with = "StandbyOutlook::read")]
        pub outlook: Option<Box<StandbyOutlook>>,
        pub reconnects: Option<u64>,
        pub failover: Option<Failover>,
        /// What the run's failover would cost if this standby were promoted.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub if_promoted: Option<Box<FailoverOutcome>>,
        /// Across its link, under a live load.
        pub bytes_per_month: Option<u64>,
        pub cost_per_month: Option<f64>,
        /// Empty outside a cluster, where the result's own serves.
        pub series: Vec<Second>,
    }

    /// The most committed WAL that a standby had not flushed at any sample. A failover to it would have lost that.
    pub struct Failover {
        pub lacked_bytes: u64,
        /// The longest that it lacked a commit, rounded up by at most 20 ms.
        pub lacked_seconds: f64,
    }

    pub struct ClusterResult {
        /// The standby whose limit and advice explain the answer: the worst off, or the one that commits wait for.
        pub deciding_standby: String,
        /// The standby whose outage stalled the commits for a second or more.
        pub stalled_by: Option<String>,
        /// Null where commits wait for no standby.
        pub commits: Option<SynchronousCommits>,
    }

    pub struct SynchronousCommits {
        /// Over the whole run, the largest share first.
        pub waited_for: Vec<WaitedFor>,
        /// The longest time in which commits were waiting and none returned.
        pub longest_stall_ms: f64,
        /// When that began, from the start of the run.
        pub longest_stall_at_seconds: f64,
        /// Null unless some link has an outage, and a commit fell in that part of the run.
        pub before_outage: Option<CommitPhase>,
        pub during_outage: Option<CommitPhase>,
        /// The link is back, but its standby is still behind.
        pub while_catching_up: Option<CommitPhase>,
        pub after_outage: Option<CommitPhase>,
    }

    pub struct CommitPhase {
        pub commits: u64,
        pub latency_ms: Percentiles,
        pub waited_for: Vec<WaitedFor>,
    }

    pub struct WaitedFor {
        pub standby: String,
        /// The share of the time in which its reply was the last that commits needed.
        pub share: f64,
    }
}

impl WaitedFor {
    /// A smaller share is only that of a moment's handover.
    pub fn is_notable(&self) -> bool {
        self.share >= 0.02
    }
}

impl SynchronousCommits {
    /// Those that the run had, each with its word.
    pub fn phases(&self) -> impl Iterator<Item = (&'static str, &CommitPhase)> {
        let phases = [
            ("before", &self.before_outage),
            ("during", &self.during_outage),
            ("catching up", &self.while_catching_up),
            ("after", &self.after_outage),
        ];
        phases
            .into_iter()
            .filter_map(|(word, phase)| Some((word, phase.as_ref()?)))
    }
}
