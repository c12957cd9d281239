//! What a receiver has done so far.

use crate::replication::streaming::Stopwatch;
use crate::values::units::{Moment, Size};
use crate::wal::Coverage;
use crate::wal::lsn::Lsn;

/// A flush at which all the WAL that has crossed the link is counted. Throughput is measured between two.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    pub at: Moment,
    /// The bytes flushed since streaming began.
    pub flushed: Size,
    /// How many marks came before.
    pub index: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Stats {
    /// When streaming first began.
    pub started: Option<Moment>,
    pub connections: u64,
    /// It has lost its connection, and has no new one yet.
    pub is_disconnected: bool,
    pub bytes: Size,
    pub messages: u64,
    pub largest_message: Size,
    pub coverage: Option<Coverage>,
    pub fsyncs: u64,
    pub flush_position: Lsn,
    /// By the receiver itself, or in the background.
    pub syncing: Stopwatch,
    pub waiting: Stopwatch,
    /// The latest mark; the start of streaming is the first.
    pub mark: Mark,
    last_flush: Mark,
    flushes_since_drained: u32,
}

impl Stats {
    pub(super) fn connected(&mut self, start: Lsn, now: Moment) {
        self.connections += 1;
        self.is_disconnected = false;
        self.flush_position = start;
        if self.started.is_none() {
            self.started = Some(now);
            self.mark.at = now;
        }
    }

    /// `kept` leaves out WAL that has come before, and WAL after the end position.
    pub(super) fn received(&mut self, message: Size, kept: Size, coverage: Option<Coverage>) {
        self.bytes += kept;
        self.messages += 1;
        self.largest_message = self.largest_message.max(message);
        self.coverage = coverage;
    }

    pub(super) fn synced(&mut self, size: Size, now: Moment) {
        self.syncing.stop(now);
        self.fsyncs += 1;

        self.last_flush = Mark {
            at: now,
            flushed: self.last_flush.flushed + size,
            index: self.mark.index + 1,
        };
        self.flushes_since_drained = self.flushes_since_drained.saturating_add(1);
        // A flush at a segment's end may leave most of a message that has already crossed the link
        // uncounted. So it becomes a mark only if the receiver is too busy ever to empty its socket.
        if self.flushes_since_drained > 2 {
            self.mark = self.last_flush;
        }
    }

    /// Notes that no whole message is left to take, and that all WAL is flushed.
    pub(super) fn drained(&mut self) {
        if std::mem::take(&mut self.flushes_since_drained) > 0 {
            self.mark = self.last_flush;
        }
    }
}
