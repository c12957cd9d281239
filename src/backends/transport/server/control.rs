//! Lets a test decide how much WAL a sender has so far, and when it sends keepalives.

use crate::replication::sender::{Extent, Keepalive};
use crate::wal::lsn::Lsn;

/// A stream that has caught up looks at this every few milliseconds.
#[derive(Debug, Clone, Copy)]
pub struct ManualControl {
    /// No WAL beyond this is sent. It must be the end of a record or of a page.
    pub flushed: Lsn,
    /// Whether a timeline that ends at `flushed` is made to look as if it went on.
    pub hides_switch: bool,
    /// A keepalive for the next stream that has sent all the WAL up to `flushed`.
    pub keepalive: Option<Keepalive>,
}

impl ManualControl {
    pub fn flushed_to(flushed: Lsn) -> Self {
        Self {
            flushed,
            hides_switch: false,
            keepalive: None,
        }
    }

    /// The part of a source's WAL that may be sent now.
    pub fn restrict(self, extent: Extent) -> Extent {
        match extent {
            Extent::TimelineEndsAt(end) if end <= self.flushed && !self.hides_switch => extent,
            Extent::EndsAt(end) | Extent::SoFar(end) => Extent::SoFar(end.min(self.flushed)),
            Extent::TimelineEndsAt(_) | Extent::Endless => Extent::SoFar(self.flushed),
        }
    }
}
