//! The primary's part in a finite `pg_wal`: telling it how far everyone is, and switching segments for the archive.

use super::{Leap, Primary};
use crate::network::topology::NodeId;
use crate::protocol::wire::stream::Positions;
use crate::replication::pg_wal::{self, PgWal, Place};
use crate::replication::streaming::deadline;
use crate::values::failure::Result;
use crate::values::units::{Moment, Rate};
use crate::wal::lsn::Lsn;

/// What `CheckArchiveTimeout` goes by.
#[derive(Clone, Copy)]
pub struct SegmentSwitch {
    /// The end of the segment that is being written, and when it is ended by force.
    end: Lsn,
    pub due: Moment,
    /// Where the WAL ended after the last forced switch.
    last: Lsn,
}

impl SegmentSwitch {
    pub const NEVER: Self = Self {
        end: Lsn::MAX,
        due: Moment::NEVER,
        last: Lsn::INVALID,
    };
}

impl Primary {
    /// Call before the load starts. Without it, all WAL is kept for ever.
    pub fn limit_wal(&mut self, config: pg_wal::Config) {
        self.pg_wal = Some(Box::new(PgWal::new(config, self.flushed)));
        self.begin_segment(Moment::START);
    }

    pub fn pg_wal(&mut self) -> Option<&mut PgWal> {
        self.pg_wal.as_deref_mut()
    }

    /// Nothing that `pg_wal` does changes a stream before this, as far as can be told. Only a loss may come sooner.
    pub fn streams_are_left_alone_until(&self) -> Moment {
        let restoring = self.pg_wal.as_ref().map(|it| it.restores_until());
        self.switch.due.min(restoring.unwrap_or(Moment::NEVER))
    }

    /// Whether a segment was switched, or a standby lost its slot or its WAL, since the last call.
    pub fn take_upset(&mut self) -> bool {
        std::mem::take(&mut self.is_upset)
    }

    pub(super) fn advance_pg_wal(&mut self, now: Moment) {
        let Some(pg_wal) = &mut self.pg_wal else {
            return;
        };
        let earlier_loss = pg_wal.last_loss();
        pg_wal.advance(now, self.flushed, |standby| {
            let tracker = self.standbys.get(&standby).unwrap_or(&self.unconnected);
            let positions = tracker.positions();
            Place {
                flushed: positions.flush,
                sent: self.syncrep.positions_of(standby).map(|_| positions.sent),
            }
        });
        let is_news = |(_, it): &(NodeId, pg_wal::Restored)| it.segments > 0;
        for (standby, restored) in pg_wal.restored().filter(is_news) {
            let tracker = self
                .standbys
                .get_or_insert_with(standby, || self.unconnected.clone());
            let (write, flush, apply) = (restored.position, restored.position, restored.position);
            tracker.sent(write, restored.at);
            tracker.acknowledged(
                Positions {
                    write,
                    flush,
                    apply,
                },
                restored.at,
            );
        }
        if pg_wal.last_loss() != earlier_loss {
            self.is_upset = true;
            self.wake_senders();
        }
    }

    pub(super) fn stop_pg_wal(&mut self, now: Moment) {
        self.advance_pg_wal(now);
        self.pg_wal.iter_mut().for_each(|it| it.crash());
        self.switch = SegmentSwitch::NEVER;
    }

    pub(super) fn restart_pg_wal(&mut self, now: Moment) {
        self.advance_pg_wal(now);
        self.pg_wal.iter_mut().for_each(|it| it.restart());
        self.begin_segment(now);
    }

    fn begin_segment(&mut self, now: Moment) {
        let config = self.pg_wal.as_ref().map(|it| it.config());
        if let Some((config, archive)) = config.and_then(|it| Some((it, it.archive.as_ref()?))) {
            self.switch.end = self.inserted.segment_end(config.segment_size);
            self.switch.due = deadline(now, archive.timeout);
        }
    }

    pub(super) fn leap_over_segments(&mut self, leap: &Leap) {
        let (now, size) = (leap.from + leap.length, self.pg_wal.as_ref());
        let size = size.map(|it| it.config().segment_size);
        if let Some(size) = size.filter(|_| self.inserted >= self.switch.end) {
            let filled = self.inserted.segment_offset(size);
            let age = Rate::of(leap.written, leap.length).time_for(filled);
            self.begin_segment(leap.from + leap.length.saturating_sub(age));
        }
        self.switch.due = self.switch.due.max(now);
    }

    /// The rest of a segment that is switched is empty, but it is sent, kept and archived like any WAL.
    pub(super) fn switch_segment_if_due(&mut self, now: Moment) -> Result<()> {
        if self.inserted < self.switch.end {
            if now < self.switch.due {
                return Ok(());
            }
            if self.inserted > self.switch.last {
                self.insert(self.switch.end - self.exact_end, self.switch.end)?;
                (self.switch.last, self.is_upset) = (self.inserted, true);
            }
        }
        self.begin_segment(now);
        Ok(())
    }
}
