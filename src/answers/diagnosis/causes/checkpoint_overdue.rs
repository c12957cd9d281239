//! No checkpoint has ended for far more WAL than `max_wal_size`.

use std::time::Duration;

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::Look;
use crate::results::observation::Cause;
use crate::values::units::Size;

/// `max_wal_size` is a soft limit, and a standby can restart only from its primary's checkpoints.
const TIMES_THE_LIMIT: u64 = 3;
/// After a burst a checkpoint needs a moment.
const LASTING: Duration = Duration::from_secs(2);

pub struct CheckpointOverdue {
    since_checkpoint: Size,
    max_wal_size: Size,
}

impl CheckpointOverdue {
    pub fn find(server: &Server) -> Option<Self> {
        let max_wal_size = server.facts.size("max_wal_size")?;
        let most =
            Size(max_wal_size.bytes().saturating_mul(TIMES_THE_LIMIT)).max(server.many_segments());
        let (latest, since) = (server.latest(), |look: &Look| {
            Some(look.flushed.or(look.replayed)? - look.redo?)
        });
        let is_overdue = |look: &Look| look.redo == latest.redo && since(look) > Some(most);
        (server.lately(is_overdue).1 >= LASTING).then_some(Self {
            since_checkpoint: since(latest)?,
            max_wal_size,
        })
    }
}

impl Finding for CheckpointOverdue {
    const CAUSE: Cause = Cause::CheckpointOverdue;
    const MEANING: &'static str = "Over three times `max_wal_size` has been written or replayed \
                                   since the last checkpoint or restartpoint began. Only the end \
                                   of the next one frees WAL.";

    fn evidence(&self) -> String {
        format!(
            "{} have followed the last checkpoint, and max_wal_size is {}.",
            self.since_checkpoint, self.max_wal_size
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "See what the checkpointer waits for, and whether the log has its errors. On a \
             standby, look at the primary's checkpoints too.",
        )
        .line("SELECT pid, wait_event FROM pg_stat_activity WHERE backend_type = 'checkpointer';")
    }
}
