//! Keeps the primary in WAL to send, and frees the segments that no standby needs any more.

use super::{Servers, Standby};
use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::replication::primary::Stages;
use crate::values::failure::{Failure, Result};
use crate::values::units::Size;
use crate::wal::lsn::Lsn;

impl Servers<'_> {
    pub(super) fn supply_backlog(&mut self, has_written_all: bool) {
        let Some(backlog) = self.setup.backlog.filter(|_| !has_written_all) else {
            return;
        };
        let sent = self
            .standbys
            .values()
            .map(|standby| standby.lag.positions.sent)
            .max()
            .unwrap_or(self.origin);
        self.backlog_looks.all += 1;
        self.backlog_looks.dry += u32::from(sent >= self.flushed);
        self.writers
            .extend_backlog(sent - self.origin + backlog.reserve);
    }

    pub(super) fn free_segments(&mut self) -> Result<()> {
        let topology = &self.spec.topology;
        // A standby that reconnects starts at the record that it is replaying. A paused one never will.
        let needs = |(&id, standby): (&NodeId, &Standby)| {
            let Stages { flush, apply, .. } = standby.lag.positions;
            (id, if standby.is_paused { flush } else { apply })
        };
        let needs: PerNode<_> = self.standbys.iter().map(needs).collect();
        let kept_from = |node, own: Lsn| {
            topology
                .followers(node)
                .map(|id| needs[&id])
                .fold(own, Lsn::min)
        };
        let (oldest, mut held) = (kept_from(NodeId::PRIMARY, self.flushed), Size::ZERO);
        for (&id, standby) in self.standbys.iter_mut() {
            let (needed, flushed) = (kept_from(id, needs[&id]), standby.lag.positions.flush);
            standby
                .server
                .segments
                .release(needed, standby.receiver.flush_position.max(flushed))?;
            held += flushed - needed;
        }
        held += self.flushed - oldest;
        if held > self.setup.room {
            return Err(Failure::failed(format!(
                "{held} of WAL is waiting for the standby, which is all that {} has room for; \
                 give a shorter duration",
                self.setup.place.parent.display()
            )));
        }
        self.primary.segments.release(oldest, self.flushed)
    }
}
