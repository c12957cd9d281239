//! How far a standby has written, flushed and replayed.

use super::flusher::Flusher;
use super::replay::Replay;
use super::{Connected, Receiver};
use crate::protocol::wire::stream::Positions;
use crate::replication::primary::SendFrom;
use crate::replication::streaming::Leapt;
use crate::values::units::Moment;
use crate::wal::lsn::{Lsn, SegmentSize, Span};

/// What lasts from one connection to the next.
pub struct StandbyState {
    pub segment_size: SegmentSize,
    /// Where the first stream began.
    pub origin: Lsn,
    /// It lies before `flushed` while a segment comes again.
    pub written: Lsn,
    pub flushed: Lsn,
    /// The start of what has been written since the last fsync.
    pub dirty_from: Lsn,
    /// How far the primary is known to have flushed. [`Lsn::MAX`] if it sends nothing else.
    pub primary_flushed: Lsn,
    pub flusher: Flusher,
    /// The last write filled a segment, and there is no old one to reuse.
    pub needs_segment: bool,
    pub replay: Replay,
    pub last_message: Moment,
    /// A ping has been sent since `last_message`.
    pub pinged: bool,
    pub last_reply: Moment,
    pub replied: Positions,
}

impl StandbyState {
    pub fn new(
        Connected {
            start,
            segment_size,
        }: Connected,
        Receiver { config, stalls, .. }: &Receiver,
    ) -> Self {
        Self {
            segment_size,
            origin: start,
            dirty_from: start,
            written: start,
            flushed: start,
            primary_flushed: match config.send_from {
                SendFrom::Flushed => Lsn::MAX,
                SendFrom::Written => start,
            },
            flusher: Flusher::new(config.fsync_time, config.disk_rate),
            needs_segment: false,
            replay: Replay::new(start, config, &stalls.replay),
            last_message: Moment::START,
            pinged: false,
            last_reply: Moment::START,
            replied: Positions::default(),
        }
    }

    /// The end of the WAL that neither this standby nor the primary can lose.
    pub fn durable(&self) -> Lsn {
        self.flushed.min(self.primary_flushed)
    }

    /// Forgets any WAL after `start`, which a timeline switch has abandoned.
    pub fn go_to(&mut self, start: Lsn, now: Moment) {
        if start < self.flushed {
            self.replay.rewind(start, now);
        }
        self.flushed = start;
    }

    /// The WAL before `restored` has come from the archive, and has been replayed.
    pub fn skip_to(&mut self, restored: Lsn, leapt: Leapt, now: Moment) {
        if restored > self.flushed {
            (self.flushed, self.primary_flushed) = (restored, self.primary_flushed.max(restored));
            self.replay.skip_to(leapt.replay_target(restored), now);
        }
    }

    /// WAL that has come again is synced only together with new WAL.
    pub fn unsynced(&self) -> Span {
        Span {
            start: if self.written > self.flushed {
                self.dirty_from
            } else {
                self.written
            },
            end: self.written,
        }
    }
}
