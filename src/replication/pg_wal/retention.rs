//! What has become of the WAL that a standby needs. Simulated and real primaries both report it in this form.

use crate::values::units::{Moment, Size};
use crate::wal::lsn::{Lsn, SegmentSize};

/// How far a standby has got, as far as the primary can tell.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub flushed: Lsn,
    /// None while it has no walsender.
    pub sent: Option<Lsn>,
}

/// The primary's volume for WAL, over the run so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Volume {
    pub peak: Size,
    /// The most whole segments that have waited for the archiver.
    pub peak_unarchived: Size,
    pub full_at: Option<Moment>,
}

/// What a standby has taken from the archive in all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Restored {
    pub bytes: Size,
    pub segments: u64,
    /// The end of the last segment, and when it had been replayed.
    pub position: Lsn,
    pub at: Moment,
}

/// Each moment is that of the latest such event.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Retention {
    pub volume: Volume,
    /// The least `max_slot_wal_keep_size` under which no checkpoint, at any moment, would have taken its WAL.
    pub peak_needed: Size,
    pub slot_lost_at: Option<Moment>,
    pub wal_removed_at: Option<Moment>,
    /// It has not streamed since then.
    pub lacks_wal: bool,
    pub restoring_since: Option<Moment>,
    pub restored: Size,
    /// It can never stream again.
    pub is_stranded: bool,
}

impl Retention {
    /// `needed` is the position of its slot, or without one that of the standby.
    pub fn note_need(&mut self, written: Lsn, needed: Lsn, segment_size: SegmentSize) {
        let kept = written.segment_start(segment_size) - needed.segment_start(segment_size);
        self.peak_needed = self.peak_needed.max(kept);
    }

    /// `pg_wal` now begins at `oldest`. What a walsender has already sent may still arrive.
    pub fn note_oldest(&mut self, oldest: Lsn, standby: Place, now: Moment) {
        let is_gone = standby.sent.unwrap_or(standby.flushed) < oldest;
        if is_gone && !self.lacks_wal {
            self.wal_removed_at = Some(now);
        }
        self.lacks_wal = is_gone || (self.lacks_wal && standby.sent.is_none());
    }
}
