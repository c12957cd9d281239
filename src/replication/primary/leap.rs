//! Moving the primary through a stretch of time at once, for the model.
//!
//! What is under way and keeps moving, such as an fsync or the commits of clients that are served, is carried to
//! the end of the leap as it is. What waits, such as a commit in an outage, stays where it was and grows older.

use std::time::Duration;

use super::{Primary, Stages, WRITE_INTERVAL};
use crate::network::topology::NodeId;
use crate::protocol::wire::stream::Positions;
use crate::values::units::{Moment, Size};
use crate::wal::lsn::Lsn;

/// What the primary did in a leap.
#[derive(Debug, Clone, Copy)]
pub struct Leap {
    pub from: Moment,
    pub length: Duration,
    /// The flush position before it.
    pub start: Lsn,
    pub written: Size,
}

/// The commits that return in a leap.
#[derive(Debug, Clone, Copy)]
pub struct LeapCommits {
    pub count: u64,
    /// How far the times at which transactions are due move on. It is the leap's length, unless the clients are
    /// behind their commit rate.
    pub schedule: Duration,
}

/// How far a standby gets at one stage in a leap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gain {
    /// It keeps its distance from the primary.
    Level,
    Of(Size),
}

impl Gain {
    pub fn size(self, leap: &Leap) -> Size {
        match self {
            Self::Level => leap.written,
            Self::Of(size) => size,
        }
    }
}

/// Where the latencies of commits go while the model watches them.
#[derive(Debug, Default)]
pub struct LatencyTap {
    pub latencies: Vec<Duration>,
    /// They go nowhere else.
    pub diverts: bool,
}

impl Primary {
    /// When the load began.
    pub fn started(&self) -> Option<Moment> {
        self.started
    }

    pub fn commits(&self) -> u64 {
        self.clients.completed()
    }

    /// When a sender whose connection is gone next ends, which may let commits return.
    pub fn next_sender_end(&self) -> Moment {
        self.syncrep.next_end()
    }

    /// Stops the load until [`Self::leap`], so that links which carry no WAL can run through the leap cheaply.
    pub fn hold(&mut self) {
        self.is_held = true;
    }

    /// Without `commits`, all clients wait. Follow it with [`Self::carry`] for each standby.
    pub fn leap(&mut self, from: Moment, length: Duration, commits: Option<LeapCommits>) -> Leap {
        let mut written = Size::ZERO;
        if let Some(started) = self.started.filter(|_| self.next_write < Moment::NEVER) {
            self.next_write += length;
            let last_write = (self.next_write - started).saturating_sub(WRITE_INTERVAL);
            written = self.load.wal_rate.written_by(last_write) - self.background_written;
            self.background_written += written;
        }
        let mut leap = Leap {
            from,
            length,
            start: self.flushed,
            written,
        };
        if let Some(commits) = commits {
            leap.written += self.clients.leap(&leap, commits);
            self.syncrep.confirmed = moved(self.syncrep.confirmed, leap.written, leap.written);
        }
        self.leapt += leap.written;
        self.exact_end += leap.written;
        self.inserted += leap.written;
        self.flushed += leap.written;
        if let Some(fsync) = &mut self.flushing {
            fsync.up_to += leap.written;
            fsync.ends += length;
        }
        self.unconnected
            .leap(&leap, Stages::all(Gain::Of(Size::ZERO)));
        self.leap_over_segments(&leap);
        self.is_held = false;
        self.wake_senders();
        leap
    }

    pub fn carry(&mut self, standby: NodeId, leap: &Leap, flush: Gain, apply: Gain) {
        if let Some(tracker) = self.standbys.get_mut(&standby) {
            let gains = Stages {
                apply,
                ..Stages::all(flush)
            };
            tracker.leap(leap, gains);
        }
        if let Some(positions) = self.syncrep.positions_of(standby) {
            *positions = moved(*positions, flush.size(leap), apply.size(leap));
        }
    }

    /// Counts `count` commits that took `latency` and returned at `returned`, without playing them.
    pub fn note_commits(&mut self, latency: Duration, count: u64, returned: Moment) {
        self.clients.log.note_many(latency, count, returned);
    }

    pub fn latency_tap(&mut self) -> &mut LatencyTap {
        self.clients.tap.get_or_insert_default()
    }

    /// Where the oldest commit's record ends, if no client can do anything until some commit returns.
    pub fn holds_up_all_clients(&self) -> Option<Lsn> {
        self.clients.holds_up_all()
    }

    /// How long ago the next transaction should have begun, under a commit rate.
    pub fn overdue(&self, now: Moment) -> Duration {
        self.clients.overdue(now)
    }
}

/// A position that was never reported stays so.
fn moved(positions: Positions, flushed: Size, replayed: Size) -> Positions {
    let on = |position, size| match position {
        Lsn::INVALID => position,
        _ => position + size,
    };
    Positions {
        write: on(positions.write, flushed),
        flush: on(positions.flush, flushed),
        apply: on(positions.apply, replayed),
    }
}
