//! One standby's slot, and what its startup process does when it cannot stream (`WaitForWALToBecomeAvailable`).
//!
//! Whenever streaming has failed, that process tries the archive. It fetches a segment and replays it, and then the
//! next. When the archive has no more it starts a walreceiver, and if that is refused it goes round again.

use super::archiver::Archiver;
use super::line::Line;
use super::{Config, Follower, LostSlot, Place, Restored, Retention};
use crate::replication::streaming::Latch;
use crate::values::units::Moment;
use crate::wal::lsn::{Lsn, SegmentSize};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// Its receiver streams, or tries to.
    Stream,
    /// It will have replayed a segment from the archive at this moment.
    Segment(Moment),
    /// It has no WAL, and tries the archive again at this moment.
    Retry(Moment),
}

pub struct Standby {
    config: Follower,
    segment_size: SegmentSize,
    lost_slot: LostSlot,
    source: Source,
    /// Its receiver's, which waits while it restores.
    latch: Latch,
    pub flushed: Line,
    pub sent: Option<Line>,
    /// The slot's `restart_lsn`. None without a slot, and while that is lost.
    slot: Option<Line>,
    /// What the latest checkpoint wrote of that to disk as it began, and so has to keep.
    pub saved_slot: Option<Lsn>,
    /// How far it has got by itself, which the primary may not know.
    position: Lsn,
    has_restored_since_streaming: bool,
    pub restored: Restored,
    pub retention: Retention,
}

impl Standby {
    pub fn new(config: Follower, primary: &Config, start: Lsn) -> Self {
        Self {
            slot: config.uses_slot.then_some(Line::new(start)),
            saved_slot: config.uses_slot.then_some(start),
            config,
            segment_size: primary.segment_size,
            lost_slot: primary.lost_slot(),
            source: Source::Stream,
            latch: Latch::default(),
            flushed: Line::new(start),
            sent: None,
            position: start,
            has_restored_since_streaming: false,
            restored: Restored::default(),
            retention: Retention::default(),
        }
    }

    /// Only a reply moves a slot. What the standby restores, the primary does not hear of.
    pub fn look(&mut self, now: Moment, place: Place) {
        let has_replied = place.sent.is_some()
            && self.source == Source::Stream
            && place.flushed > self.flushed.end().max(self.position);
        self.flushed.extend(now, place.flushed);
        self.sent = place.sent.map(|sent| {
            let mut line = self.sent.unwrap_or(Line::new(sent));
            line.extend(now, sent);
            line
        });
        let revives = self.config.uses_slot && self.lost_slot == LostSlot::Revives;
        if has_replied && revives {
            self.slot.get_or_insert(Line::new(place.flushed));
        }
        if let Some(slot) = &mut self.slot {
            slot.extend(
                now,
                if has_replied {
                    place.flushed
                } else {
                    slot.end()
                },
            );
        }
        self.has_restored_since_streaming &= !has_replied;
    }

    pub fn slot_at(&self, now: Moment) -> Option<Lsn> {
        self.slot.map(|slot| slot.at(now))
    }

    fn place_at(&self, now: Moment) -> Place {
        Place {
            flushed: self.flushed.at(now).max(self.position),
            sent: self.sent.map(|sent| sent.at(now)),
        }
    }

    pub fn rewind_slot(&mut self) {
        self.slot = self.saved_slot.map(Line::new);
    }

    pub fn lose_slot(&mut self, now: Moment) {
        // Its walsender is terminated.
        (self.slot, self.saved_slot, self.sent) = (None, None, None);
        self.retention.slot_lost_at = Some(now);
    }

    /// Takes note of where `pg_wal` begins and ends.
    pub fn review(&mut self, now: Moment, oldest: Lsn, written: Lsn) {
        let place = self.place_at(now);
        let needed = self.slot_at(now).unwrap_or(place.flushed);
        self.retention.note_need(written, needed, self.segment_size);
        self.retention.note_oldest(oldest, place, now);
    }

    /// When its base backup ends, if that is going on.
    pub fn is_copied_until(&self, now: Moment) -> Option<Moment> {
        let copy = self.config.copy?;
        let is_going_on = (copy.start..copy.end()).contains(&now.since_start());
        is_going_on.then(|| Moment::START + copy.end())
    }

    pub fn slot_is_refused(&self) -> bool {
        self.retention.slot_lost_at.is_some() && self.lost_slot == LostSlot::IsRefused
    }

    /// Streaming has failed, and the standby has replayed all before `position`.
    pub fn leave_stream(&mut self, position: Lsn, latch: &Latch) {
        (self.position, self.latch) = (position, latch.clone());
    }

    /// Where its receiver should try to stream from. None while it should not.
    pub fn streams_from(&self) -> Option<Lsn> {
        (self.source == Source::Stream).then_some(self.position)
    }

    pub fn next_event(&self) -> Moment {
        match self.source {
            Source::Stream => Moment::NEVER,
            Source::Segment(at) | Source::Retry(at) => at,
        }
    }

    /// It does not go back to streaming before this, unless an outage begins.
    pub fn restores_until(&self, archived: Lsn) -> Moment {
        if self.retention.is_stranded {
            return Moment::NEVER;
        }
        let rest = archived - self.position.segment_end(self.segment_size);
        let rate = self.config.restore_rate;
        let time = rate.map(|it| it.time_for(rest) + self.config.apply_rate.time_for(rest));
        self.next_event() + time.unwrap_or_default()
    }

    pub fn step(&mut self, now: Moment, oldest: Lsn, archiver: Option<&Archiver>) {
        if matches!(self.source, Source::Segment(_)) {
            let end = self.position.segment_end(self.segment_size);
            self.restored = Restored {
                bytes: self.restored.bytes + (end - self.position),
                segments: self.restored.segments + 1,
                position: end,
                at: now,
            };
            self.position = end;
            if !std::mem::replace(&mut self.has_restored_since_streaming, true) {
                self.retention.restoring_since = Some(now);
            }
        }
        self.source = self.next_source(now, oldest, archiver);
        if self.source == Source::Stream {
            self.latch.set();
        }
    }

    fn next_source(&mut self, now: Moment, oldest: Lsn, archiver: Option<&Archiver>) -> Source {
        if let Some(end) = self.is_copied_until(now) {
            return Source::Retry(end);
        }
        let is_refused = self.slot_is_refused() || self.position < oldest;
        let retry = Source::Retry(now + self.config.retry_interval);
        if self.config.outages.cover(now.since_start()) {
            return if self.retention.is_stranded {
                retry
            } else {
                Source::Stream
            };
        }
        let end = self.position.segment_end(self.segment_size);
        match archiver.zip(self.config.restore_rate) {
            Some((archiver, rate)) if end <= archiver.archived && !archiver.is_down(now) => {
                let fetching = rate.time_for(self.segment_size.size());
                let replaying = self.config.apply_rate.time_for(end - self.position);
                let stalls = &self.config.stalls;
                let ends = stalls.end_of_work(now.since_start(), fetching + replaying);
                Source::Segment(Moment::START + ends)
            }
            _ if !is_refused => Source::Stream,
            Some((archiver, _)) => {
                self.retention.is_stranded |= !archiver.is_down(now);
                retry
            }
            None => {
                self.retention.is_stranded = true;
                Source::Retry(Moment::NEVER)
            }
        }
    }
}
