//! When checkpoints begin and end (`checkpointer.c`).
//!
//! A checkpoint spreads its writes until `checkpoint_completion_target` of the time, or of the WAL, to the next one
//! has passed. So it does on any server with enough dirty pages and a disk that keeps up with them.

use std::time::Duration;

use super::Config;
use super::line::Line;
use crate::values::units::{Moment, Rate, Size};
use crate::wal::lsn::Lsn;

pub struct Checkpointer {
    /// When the latest checkpoint began, and where.
    began: Moment,
    redo: Lsn,
    is_running: bool,
    is_dead: bool,
    /// The highest rate of WAL from the start of one checkpoint to that of the next.
    pub busiest: Rate,
}

impl Checkpointer {
    /// A checkpoint has just been made at `redo`.
    pub fn new(now: Moment, redo: Lsn) -> Self {
        Self {
            began: now,
            redo,
            is_running: false,
            is_dead: false,
            busiest: Rate::ZERO,
        }
    }

    pub fn kill(&mut self) {
        self.is_dead = true;
    }

    pub fn next_event(&self, config: &Config, wal: &Line) -> Moment {
        if self.is_dead {
            return Moment::NEVER;
        }
        let (time, distance) = (config.checkpoint_timeout, config.checkpoint_distance());
        let (time, position) = if self.is_running {
            // `IsCheckpointOnSchedule`
            let share = config.completion_target();
            let distance = Size((distance.bytes() as f64 * share) as u64);
            (time.mul_f64(share), self.redo + distance)
        } else {
            // `XLogCheckpointNeeded`
            (
                time,
                self.redo.segment_start(config.segment_size) + distance,
            )
        };
        (self.began + time).min(wal.reaches(position))
    }

    /// That of the WAL since the latest checkpoint began. A moment is too short to have one.
    pub fn rate(&self, now: Moment, written: Lsn) -> Rate {
        Rate::of(
            written - self.redo,
            (now - self.began).max(Duration::from_secs(1)),
        )
    }

    /// Begins or ends a checkpoint, and returns the redo position of one that has ended.
    pub fn step(&mut self, now: Moment, written: Lsn) -> Option<Lsn> {
        self.is_running = !self.is_running;
        if self.is_running {
            self.busiest = self.busiest.max(self.rate(now, written));
            (self.began, self.redo) = (now, written);
        }
        (!self.is_running).then_some(self.redo)
    }
}
