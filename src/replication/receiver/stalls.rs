//! The times in which a part of a standby stands still.

use crate::network::shaper::Outages;

/// They count from the start of the run.
#[derive(Debug, Clone, Default)]
pub struct Stalls {
    /// From `pg_wal_replay_pause()` to `pg_wal_replay_resume()`.
    pub replay: Outages,
    /// No fsync ends in these.
    pub disk: Outages,
}
