//! Pauses and resumes the replay of real standbys, at the times of `replay_pause`.

use super::Servers;
use crate::backends::postgres::SqlContext;
use crate::values::failure::Result;

impl Servers<'_> {
    pub(super) async fn follow_replay_pauses(&mut self) -> Result<()> {
        let now = self.now().since_start();
        for (id, standby) in self.standbys.iter_mut() {
            let is_due = self.wal.plans[id].stalls.replay.cover(now);
            if std::mem::replace(&mut standby.is_in_a_pause, is_due) == is_due {
                continue;
            }
            let order = self.monitor.version.translate(match is_due {
                true => "SELECT pg_wal_replay_pause()",
                false => "SELECT pg_wal_replay_resume()",
            });
            let session = standby.server.connect().await?;
            let outcome = session.batch_execute(&order).await;
            outcome.or_explain("cannot pause or resume replay")?;
        }
        Ok(())
    }
}
