//! Letting time pass without playing it.
//!
//! Each link has a clock of its own. In a leap, that of a link which carries WAL stands still, so that its packets,
//! its sockets and its loops go on afterwards from where they were. A link that carries none is played, which costs
//! next to nothing, and keeps every timeout and back-off exact.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::replication::primary::Records;
use crate::replication::streaming::Leapt;
use crate::values::failure::Result;
use crate::values::units::{Moment, Size};
use crate::wal::lsn::{Lsn, Span};

#[derive(Debug, Clone, Copy, Default)]
pub struct LinkClock {
    /// How long it has stood still.
    pub leapt: Duration,
    pub is_stopped: bool,
}

impl LinkClock {
    /// When the link's moment `own` comes in the run.
    pub fn run_time(self, own: Moment) -> Moment {
        if self.is_stopped {
            Moment::NEVER
        } else {
            own + self.leapt
        }
    }

    pub fn own_time(self, of_run: Moment) -> Moment {
        Moment::START + (of_run - (Moment::START + self.leapt))
    }
}

/// What the two loops of one stream share with the simulation about its leaps.
#[derive(Debug, Default)]
pub struct StreamLeaps {
    pub leapt: Cell<Leapt>,
    /// The end of the last message that the sender has read, in the stream's own positions.
    pub sent: Cell<Lsn>,
    /// The stream has gained more or less in some leap than the primary wrote.
    pub is_out_of_step: Cell<bool>,
}

/// The records as a stream sees them. Once it is out of step with the primary, the ends of the primary's records are
/// not those of its own. A message may then end anywhere.
#[derive(Clone)]
pub struct StreamRecords<R> {
    pub records: R,
    /// A standby that streams its segment again may go back beyond this, in its own positions.
    pub start: Lsn,
    pub leaps: Rc<StreamLeaps>,
}

impl<R: Records> Records for StreamRecords<R> {
    fn record_at(&mut self, at: Lsn) -> Result<Span> {
        if at >= self.start && !self.leaps.is_out_of_step.get() {
            return self.records.record_at(at);
        }
        Ok(Span {
            start: at,
            end: at + Size(1),
        })
    }
}
