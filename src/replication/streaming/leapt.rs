//! The time and the WAL that the model has leapt over, which the loops of a stream never see.
//!
//! The primary lives in the time and the positions of the whole run. A sender and its receiver go on from where they
//! were before a leap, so they translate whatever they tell the primary or hear from it.

use std::time::Duration;

use crate::protocol::wire::stream::Positions;
use crate::values::units::{Moment, Size};
use crate::wal::lsn::Lsn;

/// All is zero on any link but the model.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Leapt {
    pub time: Duration,
    /// What the upstream standby of a cascade has flushed in leaps.
    pub upstream: Size,
    /// What this standby has flushed in leaps.
    pub flushed: Size,
    pub replayed: Size,
}

impl Leapt {
    pub fn run_time(self, own: Moment) -> Moment {
        own + self.time
    }

    pub fn own_time(self, of_run: Moment) -> Moment {
        if of_run == Moment::NEVER {
            return of_run;
        }
        Moment::START + (of_run - (Moment::START + self.time))
    }

    /// Translates a position of the primary's, or of the upstream standby's loop.
    pub fn own_position(self, upstream: Lsn) -> Lsn {
        Lsn((upstream + self.upstream).0.saturating_sub(self.flushed.0))
    }

    /// Translates the position at which the WAL ends.
    pub fn own_end(self, end: Lsn) -> Lsn {
        Lsn(end.0 - self.flushed.0)
    }

    pub fn run_positions(self, own: Positions) -> Positions {
        Positions {
            write: own.write + self.flushed,
            flush: own.flush + self.flushed,
            apply: own.apply + self.replayed,
        }
    }

    /// How far replay may go, in its own positions, once the receiver has flushed up to `flushed`.
    pub fn replay_target(self, flushed: Lsn) -> Lsn {
        Lsn((flushed + self.flushed).0.saturating_sub(self.replayed.0))
    }
}
