//! What clients do in a leap of the model's.

use std::time::Duration;

use super::Clients;
use crate::replication::primary::{Leap, LeapCommits};
use crate::values::units::{Moment, Size};
use crate::wal::lsn::Lsn;

impl Clients {
    /// Returns the WAL that the commits write. `leap` holds only that of the background load so far.
    pub fn leap(&mut self, leap: &Leap, LeapCommits { count, schedule }: LeapCommits) -> Size {
        let size = match &mut self.transactions {
            Some(transactions) => transactions.leap(leap, count, schedule),
            None => Size(self.commits.size.bytes().saturating_mul(count)),
        };
        self.completed += count;
        self.started += schedule;
        self.next_due = self.next_due.map(|due| due + schedule);
        self.idle.iter_mut().for_each(|free| *free += leap.length);
        for waiting in &mut self.waiting {
            waiting.record_end += leap.written + size;
            waiting.commit.due += schedule;
            if let Some(transaction) = &mut waiting.commit.transaction {
                transaction.due += schedule;
            }
        }
        self.log.leap(leap.length);
        size
    }

    pub fn holds_up_all(&self) -> Option<Lsn> {
        let oldest = self.waiting.front()?;
        (self.next_event() == Moment::NEVER).then_some(oldest.record_end)
    }

    pub fn overdue(&self, now: Moment) -> Duration {
        self.next_due.map_or(Duration::ZERO, |due| now - due)
    }
}
