//! The round-trip time and the retransmission timeout (RFC 6298).

use crate::network::tcp::{JIFFY, MILLISECOND, Nanos, SECOND};

/// Linux puts this floor under the variance term, not under the sum (`TCP_RTO_MIN`).
pub const LEAST_MARGIN: Nanos = 200 * MILLISECOND;
/// `TCP_RTO_MAX`.
const LONGEST_TIMEOUT: Nanos = 120 * SECOND;
/// The kernel measures in microseconds.
const RESOLUTION: Nanos = 1000;

#[derive(Debug)]
pub struct Rtt {
    smoothed: Nanos,
    deviation: Nanos,
    least: Nanos,
}

impl Rtt {
    pub fn new(first: Nanos) -> Self {
        let first = first.max(RESOLUTION);
        Self {
            smoothed: first,
            deviation: first / 2,
            least: first,
        }
    }

    pub fn sample(&mut self, rtt: Nanos) {
        let rtt = rtt.max(RESOLUTION);
        self.deviation = (3 * self.deviation + rtt.abs_diff(self.smoothed)) / 4;
        self.smoothed = (7 * self.smoothed + rtt) / 8;
        self.least = self.least.min(rtt);
    }

    pub fn smoothed(&self) -> Nanos {
        self.smoothed
    }

    pub fn least(&self) -> Nanos {
        self.least
    }

    pub fn timeout(&self) -> Nanos {
        self.smoothed + (4 * self.deviation).max(LEAST_MARGIN)
    }

    /// The retransmission timeout. It doubles each time that it expires without an answer.
    pub fn timeout_after(&self, failures: u32) -> Nanos {
        self.timeout()
            .next_multiple_of(JIFFY)
            .saturating_mul(1 << failures.min(16))
            .min(LONGEST_TIMEOUT)
    }
}
