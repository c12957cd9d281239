//! What a standby's receiver knows of a simulated primary whose WAL is finite.

use crate::network::topology::NodeId;
use crate::replication::primary::Primary;
use crate::replication::streaming::{Break, Latch, Leapt, Shared};
use crate::values::units::Moment;
use crate::wal::lsn::Lsn;

#[derive(Clone)]
pub struct Recovery {
    pub primary: Shared<Primary>,
    pub standby: NodeId,
}

impl Recovery {
    /// A walsender that cannot serve `start` sends an error, and no stream begins.
    pub(super) fn is_served(&self, start: Lsn, now: Moment, leapt: Leapt) -> Result<(), Break> {
        let (start, now) = (start + leapt.flushed, leapt.run_time(now));
        let mut primary = self.primary.lock();
        (primary.pg_wal()).map_or(Ok(()), |it| it.serves(self.standby, start, now))
    }

    /// Waits while the standby restores from the archive, or has no way to get WAL. Returns how far it then is.
    pub(super) async fn restore(&self, from: Lsn, latch: &Latch, now: Moment, leapt: Leapt) -> Lsn {
        if let Some(pg_wal) = self.primary.lock().pg_wal() {
            let (from, now) = (from + leapt.flushed, leapt.run_time(now));
            pg_wal.leave_stream(self.standby, from, latch, now);
        }
        let streams_from = || self.primary.lock().pg_wal()?.streams_from(self.standby);
        while !latch.is_stopping() {
            match streams_from() {
                Some(position) => return leapt.own_position(position),
                None => latch.wait().await,
            }
        }
        from
    }
}
