//! A primary that is killed, and later comes back.
//!
//! Each crash falls at the worst moment: the first pages of a record are flushed, and so may be sent, and its rest is
//! never written. Recovery gives that record up (`CreateOverwriteContrecordRecord`).
//!
//! The background load writes nothing meanwhile. Clients try their transactions again once the primary is back, and
//! their latencies count from the first try.

use super::{Primary, WalRate};
use crate::network::shaper::Outage;
use crate::values::failure::Result;
use crate::values::units::Moment;
use crate::wal::lsn::{Lsn, PAGE_SIZE};

/// What can be seen of a primary's crashes so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Uptime {
    pub is_down: bool,
    /// The latest.
    pub restart: Option<Restart>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Restart {
    pub at: Moment,
    /// Where the WAL from before the crash ends.
    pub position: Lsn,
    pub abandoned_a_record: bool,
}

impl Primary {
    /// When a process that is there at `now` is killed. That time has passed if the primary is down.
    pub fn next_crash(&self, now: Moment) -> Moment {
        let is_ahead = |crash: &Outage| now.since_start() < crash.end();
        let next = self.load.crashes.iter().find(is_ahead);
        next.map_or(Moment::NEVER, |crash| Moment::START + crash.start)
    }

    pub fn is_down(&self) -> bool {
        self.uptime.is_down
    }

    pub(super) fn crash(&mut self, now: Moment) -> Result<()> {
        let next_page = Lsn(self.inserted.0 - self.leapt.0).page_start() + PAGE_SIZE;
        let cut = self.records.cut_near(next_page);
        self.note_flushed(cut.map_or(self.inserted, |it| it + self.leapt), now);
        if let Some(cut) = cut {
            self.inserted = self.records.record_at(cut)?.end + self.leapt;
        }
        (self.exact_end, self.flushing, self.next_write) = (self.inserted, None, Moment::NEVER);
        self.syncrep.end_lingering_senders();
        self.stop_pg_wal(now);
        let crash = self.load.crashes.covering(now.since_start());
        self.turns_at = crash.map_or(now, |it| Moment::START + it.end());
        self.uptime.is_down = true;
        self.wake_senders();
        Ok(())
    }

    pub(super) fn restart(&mut self, now: Moment) {
        let restart = Restart {
            at: now,
            position: self.flushed,
            abandoned_a_record: self.inserted > self.flushed,
        };
        self.uptime = Uptime {
            is_down: false,
            restart: Some(restart),
        };
        self.turns_at = self.next_crash(now);
        self.restart_pg_wal(now);
        self.note_flushed(self.inserted, now);
        self.release_commits(now);
        let has_background = self.load.wal_rate != WalRate::Backlog;
        if let Some(started) = self.started.filter(|_| has_background) {
            self.background_written = self.load.wal_rate.written_by(now - started);
            self.next_write = now;
        }
    }
}
