//! A primary's `pg_wal`: what fills it, what holds WAL in it, and what becomes of a standby whose WAL has gone.
//!
//! Only the end of a checkpoint removes WAL. It keeps all from its redo position on, what slots need up to
//! `max_slot_wal_keep_size`, the last `wal_keep_size`, and whatever the archiver has yet to copy.
//!
//! Recycling (`XLOGfileslop`) is left out. A recycled segment is a file that was there already, and it is used before
//! any new one is made. So it changes neither the peak nor the moment at which the volume is full.
//!
//! Like the primary it has no thread. At each look it plays its events since the last, each at its own moment.

mod archiver;
mod checkpointer;
mod config;
mod line;
mod retention;
mod standby;

use archiver::Archiver;
use checkpointer::Checkpointer;
pub use config::{Archive, Config, Follower, LostSlot, WalSize};
use line::Line;
pub use retention::{Place, Restored, Retention, Volume};
use standby::Standby;

use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::replication::streaming::{Break, Latch};
use crate::values::units::{Moment, Size};
use crate::wal::lsn::Lsn;

pub struct PgWal {
    config: Config,
    now: Moment,
    written: Line,
    /// The start of the first segment that is still there.
    oldest: Lsn,
    checkpointer: Checkpointer,
    archiver: Option<Archiver>,
    standbys: PerNode<Standby>,
    volume: Volume,
}

impl PgWal {
    pub fn new(config: Config, start: Lsn) -> Self {
        let segment_size = config.segment_size;
        let standby = |(&id, own): (_, &Follower)| (id, Standby::new(own.clone(), &config, start));
        Self {
            now: Moment::START,
            written: Line::new(start),
            oldest: start.segment_start(segment_size),
            checkpointer: Checkpointer::new(Moment::START, start),
            archiver: (config.archive.clone()).map(|it| Archiver::new(it, segment_size, start)),
            standbys: config.standbys.iter().map(standby).collect(),
            volume: Volume::default(),
            config,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Catches up with `now`, when the primary has `written` so far and each standby is at its `place`.
    pub fn advance(&mut self, now: Moment, written: Lsn, mut place: impl FnMut(NodeId) -> Place) {
        if now <= self.now || self.volume.full_at.is_some() {
            return;
        }
        self.written.extend(now, written);
        for (&id, standby) in self.standbys.iter_mut() {
            standby.look(now, place(id));
        }
        while self.step(now) {}
        if self.volume.full_at.is_none() {
            self.now = now;
            self.review();
        }
    }

    /// The checkpointer and the archiver die. Slots go back to what the last checkpoint saved of them.
    pub fn crash(&mut self) {
        self.checkpointer.kill();
        self.archiver.iter_mut().for_each(Archiver::kill);
        let (config, written) = (&self.config, self.written.end());
        let checkpointer = &self.checkpointer;
        let busiest = checkpointer
            .busiest
            .max(checkpointer.rate(self.now, written));
        for standby in self.standbys.values_mut() {
            if let Some(slot) = standby.slot_at(self.now) {
                let at_worst = written + config.slot_rewind(busiest);
                (standby.retention).note_need(at_worst, slot, config.segment_size);
            }
            standby.rewind_slot();
        }
    }

    /// Recovery ends with a checkpoint, which is not spread out.
    pub fn restart(&mut self) {
        let (now, written) = (self.now, self.written.end());
        self.checkpointer = Checkpointer::new(now, written);
        self.archiver.iter_mut().for_each(|it| it.start(now));
        self.remove_old_segments(written, written);
    }

    /// Plays the next event, unless that comes after `until`.
    fn step(&mut self, until: Moment) -> bool {
        let room = self.config.in_whole_segments(self.config.pg_wal_size);
        let overflow = Lsn(self.oldest.0.saturating_add(room.bytes()));
        let full = self.written.reaches(overflow);
        let checkpoint = self.checkpointer.next_event(&self.config, &self.written);
        let archiver = self.archiver.as_ref();
        let archiving = archiver.map_or(Moment::NEVER, |it| it.next_event(&self.written));
        let restoring = self.standbys.values().map(Standby::next_event);
        let next = restoring.fold(full.min(checkpoint).min(archiving), Moment::min);
        if next > until {
            return false;
        }
        self.now = self.now.max(next);
        let (now, written) = (self.now, self.written.at(self.now));
        if next == full {
            self.review();
            (self.volume.peak, self.volume.full_at) = (room, Some(now));
        } else if next == checkpoint {
            if let Some(redo) = self.checkpointer.step(now, written) {
                self.remove_old_segments(redo, written);
            } else {
                // `CheckPointReplicationSlots`
                let standbys = self.standbys.values_mut();
                standbys.for_each(|it| it.saved_slot = it.slot_at(now));
            }
        } else if let Some(archiver) = self.archiver.as_mut().filter(|_| next == archiving) {
            let waiting = written.segment_start(self.config.segment_size) - archiver.archived;
            self.volume.peak_unarchived = self.volume.peak_unarchived.max(waiting);
            archiver.step(now, written);
        } else {
            let standbys = self.standbys.values_mut();
            for standby in standbys.filter(|it| it.next_event() == next) {
                standby.step(now, self.oldest, self.archiver.as_ref());
            }
        }
        self.volume.full_at.is_none()
    }

    fn review(&mut self) {
        let written = self.written.at(self.now);
        let size = written.segment_end(self.config.segment_size) - self.oldest;
        self.volume.peak = self.volume.peak.max(size);
        for standby in self.standbys.values_mut() {
            standby.review(self.now, self.oldest, written);
        }
    }

    /// The end of `CreateCheckPoint`.
    fn remove_old_segments(&mut self, redo: Lsn, written: Lsn) {
        self.review();
        // `InvalidateObsoleteReplicationSlots`
        let (now, kept) = (self.now, self.keep_from(redo, written));
        for standby in self.standbys.values_mut() {
            if standby.slot_at(now).is_some_and(|slot| slot < kept) {
                standby.lose_slot(now);
            }
        }
        let archived = self.archiver.as_ref().map_or(Lsn::MAX, |it| it.archived);
        self.oldest = self.oldest.max(self.keep_from(redo, written).min(archived));
        self.review();
    }

    /// `KeepLogSeg`
    fn keep_from(&self, redo: Lsn, written: Lsn) -> Lsn {
        let config = &self.config;
        let current = written.segment_start(config.segment_size);
        let back_to = |position: Lsn| current - position.segment_start(config.segment_size);
        let slots = self.standbys.values().filter_map(|it| it.saved_slot);
        let for_slots = slots.map(back_to).max().unwrap_or(Size::ZERO);
        let kept = for_slots
            .min(config.in_whole_segments(config.max_slot_wal_keep_size))
            .max(config.in_whole_segments(config.wal_keep_size))
            .max(back_to(redo));
        Lsn(current.0.saturating_sub(kept.bytes()))
    }

    /// Whether a walsender that began at `began` can send `standby` the WAL at `position`.
    pub fn serves(&self, standby: NodeId, position: Lsn, began: Moment) -> Result<(), Break> {
        let standby = &self.standbys[&standby];
        let reason = if standby.slot_is_refused() || standby.retention.slot_lost_at > Some(began) {
            "the replication slot has been invalidated"
        } else if standby.is_copied_until(self.now).is_some() {
            "the standby is being copied"
        } else if position < self.oldest {
            "the requested WAL segment has already been removed"
        } else {
            return Ok(());
        };
        Err(Break::Lost(reason.to_owned()))
    }

    /// Streaming has failed for a standby that has replayed all before `position`. `latch` is set when
    /// [`Self::streams_from`] has an answer.
    pub fn leave_stream(&mut self, standby: NodeId, position: Lsn, latch: &Latch, now: Moment) {
        if let Some(standby) = self.standbys.get_mut(&standby) {
            standby.leave_stream(position, latch);
            standby.step(now, self.oldest, self.archiver.as_ref());
        }
    }

    pub fn streams_from(&self, standby: NodeId) -> Option<Lsn> {
        self.standbys[&standby].streams_from()
    }

    /// No standby goes back from the archive to streaming before this.
    pub fn restores_until(&self) -> Moment {
        let archived = self.archiver.as_ref().map(|it| it.archived);
        let standbys = self.standbys.values();
        let ends = standbys.map(|it| it.restores_until(archived.unwrap_or_default()));
        ends.min().unwrap_or(Moment::NEVER)
    }

    /// When a stream was last robbed of its slot or its WAL.
    pub fn last_loss(&self) -> Option<Moment> {
        let of_standby = |it: &Standby| it.retention.slot_lost_at.max(it.retention.wal_removed_at);
        self.standbys.values().filter_map(of_standby).max()
    }

    pub fn restored(&self) -> impl Iterator<Item = (NodeId, Restored)> {
        self.standbys.iter().map(|(&id, it)| (id, it.restored))
    }

    pub fn retention(&self, standby: NodeId) -> Retention {
        Retention {
            volume: self.volume,
            restored: self.standbys[&standby].restored.bytes,
            ..self.standbys[&standby].retention
        }
    }
}

#[cfg(test)]
mod tests;
