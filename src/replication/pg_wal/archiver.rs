//! The archiver, which copies whole segments, one at a time and the oldest first (`pgarch.c`).

use std::time::Duration;

use super::Archive;
use super::line::Line;
use crate::values::units::Moment;
use crate::wal::lsn::{Lsn, SegmentSize};

/// `NUM_ARCHIVE_RETRIES`, and the sleep between them.
const ATTEMPTS: u32 = 3;
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(1);
/// `PGARCH_AUTOWAKE_INTERVAL`
const AUTOWAKE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
enum State {
    /// It tries again when the WAL reaches `position`, which ends a segment, or at `deadline`.
    Asleep {
        position: Lsn,
        deadline: Moment,
    },
    Copying {
        ends: Moment,
    },
    Retrying {
        at: Moment,
    },
}

pub struct Archiver {
    config: Archive,
    segment_size: SegmentSize,
    state: State,
    /// The attempts that have failed in a row, and the end of the segment that was being written at the first.
    failures: Option<(u32, Lsn)>,
    /// All WAL before this is in the archive.
    pub archived: Lsn,
}

impl Archiver {
    pub fn new(config: Archive, segment_size: SegmentSize, start: Lsn) -> Self {
        Self {
            config,
            segment_size,
            state: State::Asleep {
                position: start.segment_end(segment_size),
                deadline: Moment::NEVER,
            },
            failures: None,
            archived: start.segment_start(segment_size),
        }
    }

    /// The copy that is under way is lost.
    pub fn kill(&mut self) {
        self.start(Moment::NEVER);
    }

    pub fn start(&mut self, at: Moment) {
        (self.state, self.failures) = (State::Retrying { at }, None);
    }

    pub fn is_down(&self, now: Moment) -> bool {
        self.config.outages.cover(now.since_start())
    }

    pub fn next_event(&self, wal: &Line) -> Moment {
        match self.state {
            State::Asleep { position, deadline } => deadline.min(wal.reaches(position)),
            State::Copying { ends: at } | State::Retrying { at } => at,
        }
    }

    pub fn step(&mut self, now: Moment, written: Lsn) {
        let segment = self.segment_size.size();
        if matches!(self.state, State::Copying { .. }) {
            self.archived += segment;
        }
        let next_end = written.segment_end(self.segment_size);
        let failures = self.failures.take();
        self.state = if self.archived + segment > written {
            State::Asleep {
                position: next_end,
                deadline: Moment::NEVER,
            }
        } else if !self.is_down(now) {
            State::Copying {
                ends: now + self.config.rate.time_for(segment),
            }
        } else {
            // A segment that ends during the attempts sets the latch, so the sleep after them ends at once.
            match failures.unwrap_or((0, next_end)) {
                (failed, position) if failed + 1 == ATTEMPTS => State::Asleep {
                    position,
                    deadline: now + AUTOWAKE,
                },
                (failed, position) => {
                    self.failures = Some((failed + 1, position));
                    State::Retrying {
                        at: now + BETWEEN_ATTEMPTS,
                    }
                }
            }
        };
    }
}
