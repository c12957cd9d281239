//! A receiver's settings.

use std::time::Duration;

use super::{MessageRules, ReceiverFlush};
use crate::replication::primary::{HAND_OVER, SendFrom};
use crate::values::units::RateLimit;
use crate::wal::lsn::Lsn;

/// The last of write, flush and apply whose position is reported to the sender. A primary acts on these
/// positions: it lets synchronous commits return, and removes WAL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claims {
    Write,
    Flush,
    Apply,
}

/// How a receiver goes on after it has lost its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reconnect {
    /// It asks for the WAL after its flush position, and gives up an attempt at `wal_receiver_timeout`.
    AsArchiver,
    /// A standby's startup process starts a receiver only when it has no WAL left to replay, and has it ask for
    /// the whole of the current segment (`RequestXLogStreaming`). Only TCP ends an attempt to connect.
    AsStandby,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Config {
    pub rules: MessageRules,
    /// How long each simulated fsync takes, on top of the time to write its bytes at `disk_rate`.
    pub fsync_time: Duration,
    pub disk_rate: RateLimit,
    pub flush: ReceiverFlush,
    /// That of the primary.
    pub send_from: SendFrom,
    pub recycles_segments: bool,
    /// How long it takes to fill a new segment file with zeros.
    pub segment_fill: Duration,
    pub apply_rate: RateLimit,
    /// Commits wait for replay, so it is reported as it goes, not only when it has caught up.
    pub commits_wait_for_replay: bool,
    pub claims: Claims,
    pub timeout: Duration,
    pub status_interval: Duration,
    /// With `None`, the receiver fails when the connection is lost.
    pub retry_interval: Option<Duration>,
    pub reconnect: Reconnect,
    /// The receiver stops once the WAL before this position is flushed.
    pub end: Lsn,
}

impl Config {
    /// For a loop that takes no time. A process must wake after each fsync, so fsyncs never quite keep step with
    /// commits that come just as often.
    pub fn charging_for_waking(mut self) -> Self {
        self.fsync_time += HAND_OVER.min(self.fsync_time);
        self
    }
}
