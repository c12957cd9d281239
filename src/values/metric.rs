//! The figures by which runs are compared.

use super::glossary::explained;

explained! {
    #[derive(Default)]
    pub enum Metric {
        /// The WAL that the standby flushed each second. Higher is better.
        #[default]
        Throughput = "throughput",
        /// The commits that returned each second. Higher is better.
        Commits = "commits",
        /// The median time that a commit took. Lower is better.
        CommitP50 = "commit-p50",
        /// The time within which 99% of the commits returned. Lower is better.
        CommitP99 = "commit-p99",
        /// The mean flush lag, as a time. Lower is better.
        Lag = "lag",
        /// The WAL that the standby replayed each second. Higher is better.
        Replay = "replay",
        /// The CPU time of both ends for each GiB. Lower is better.
        Cpu = "cpu",
        /// The CPU time of the sender for each GiB. Lower is better.
        SenderCpu = "sender-cpu",
    }
}

impl Metric {
    pub fn is_better_when_lower(self) -> bool {
        self.is_delay() || self.is_cpu_time()
    }

    pub fn is_cpu_time(self) -> bool {
        matches!(self, Self::Cpu | Self::SenderCpu)
    }

    pub fn is_delay(self) -> bool {
        matches!(self, Self::CommitP50 | Self::CommitP99 | Self::Lag)
    }
}
