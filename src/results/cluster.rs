//! What a result says of each standby, and of a cluster as a whole.

use serde::{Deserialize, Serialize};

use super::details::objects;
use super::{Advice, Answer, FailoverOutcome, Lag, Limit, Percentiles, Second, StandbyOutlook};

objects! {
    /// One standby. A field that a result has too means the same here.
    pub struct StandbyResult {
        /// The standby, the node that it streams from, and the round trip that was set between them.
        pub name: String,
        /// See above.
        pub upstream: String,
        /// See above.
        pub rtt_ms: f64,
        /// As in a run. Its lag counts from the primary, and its series is empty outside a cluster.
        pub bytes_per_second: Option<f64>,
        /// See above.
        pub applied_bytes_per_second: Option<f64>,
        /// See above.
        pub lag: Option<Lag>,
        /// See above.
        pub answer: Option<Answer>,
        /// See above.
        pub limit: Limit,
        /// See above.
        pub evidence: String,
        /// See above.
        pub advice: Option<Advice>,
        #[serde(flatten, serialize_with = "StandbyOutlook::write", deserialize_with = "StandbyOutlook::read")]
        pub outlook: Option<Box<StandbyOutlook>>,
        /// See above.
        pub reconnects: Option<u64>,
        /// What it lacked at its worst.
        pub failover: Option<Failover>,
        /// What the run's failover would cost if it were promoted.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub if_promoted: Option<Box<FailoverOutcome>>,
        /// The WAL across its link, and its price.
        pub bytes_per_month: Option<u64>,
        /// See above.
        pub cost_per_month: Option<f64>,
        /// As in a run. Its lag counts from the primary, and its series is empty outside a cluster.
        pub series: Vec<Second>,
    }

    /// The most committed WAL that a standby had not flushed at any sample. A failover to it would have lost that.
    pub struct Failover {
        /// The most committed WAL that it had not flushed at any sample.
        pub lacked_bytes: u64,
        /// The longest time for which it lacked a commit.
        pub lacked_seconds: f64,
    }

    pub struct ClusterResult {
        /// The standby that is worst off, or that commits wait for.
        pub deciding_standby: String,
        /// The standby whose outage stalled commits for a second or more.
        pub stalled_by: Option<String>,
        /// It is null if commits wait for no standby.
        pub commits: Option<SynchronousCommits>,
    }

    pub struct SynchronousCommits {
        /// The standbys that commits waited for.
        pub waited_for: Vec<WaitedFor>,
        /// The longest time in which none returned, and its start.
        pub longest_stall_ms: f64,
        /// See above.
        pub longest_stall_at_seconds: f64,
        /// The commits in each phase of the outages.
        pub before_outage: Option<CommitPhase>,
        /// See above.
        pub during_outage: Option<CommitPhase>,
        /// See above.
        pub while_catching_up: Option<CommitPhase>,
        /// See above.
        pub after_outage: Option<CommitPhase>,
    }

    pub struct CommitPhase {
        /// Their number, their latency, and whom they waited for.
        pub commits: u64,
        /// See above.
        pub latency_ms: Percentiles,
        /// See above.
        pub waited_for: Vec<WaitedFor>,
    }

    pub struct WaitedFor {
        /// A standby, and how much of the time its reply was the last one needed.
        pub standby: String,
        /// See above.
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
