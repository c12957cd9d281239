//! Kills a real primary, promotes its standbys, and looks there for each commit that it acknowledged.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio_postgres::Client;
use tokio_postgres::types::PgLsn;

use super::Servers;
use crate::backends::postgres::{Cluster, SqlContext};
use crate::lab::run::sample::Promotion;
use crate::values::failure::{Failure, Result};
use crate::wal::lsn::Lsn;

const POLL: Duration = Duration::from_millis(5);
/// Beyond any stall of the disk.
const PROMOTION_LIMIT: Duration = Duration::from_mins(10);

const REPLAYED: &str = "SELECT pg_last_wal_replay_lsn()";
/// Both stand still once recovery has ended.
const RECEIVED: &str = "SELECT greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())";
/// It is an error to ask for the status of a transaction that the server has not heard of.
const LOST: &str = "
    SELECT count(*) FROM unnest($1::bigint[]) id
    WHERE CASE WHEN id < txid_snapshot_xmax(txid_current_snapshot()) THEN txid_status(id) END
          IS DISTINCT FROM 'committed'";

impl Servers<'_> {
    /// The links from the primary have been cut at the time of the failover. The servers are thrown away afterwards,
    /// so every standby is promoted, and each shows what a failover to it costs.
    pub async fn fail_over(
        &mut self,
        cluster: &Cluster,
        acknowledged: &[i64],
    ) -> Result<Vec<Promotion>> {
        let Some(lost_at) =
            (self.spec.story.primary_lost).filter(|&it| it <= self.now().since_start())
        else {
            return Ok(Vec::new());
        };
        // That takes the archive away too.
        self.watch_pg_wal(cluster).await?;
        self.primary.stop_at_once();
        let topology = &self.spec.topology;
        let on_the_way = |standby| {
            let delay =
                |node| topology.link_to(node).rtt + self.wal.standbys[&node].fsync.simulated_time();
            topology.path(standby).map(delay).sum::<Duration>()
        };
        let longest = topology.standbys().map(on_the_way).max();
        tokio::time::sleep(longest.unwrap_or_default()).await;
        let mut sessions = Vec::new();
        for standby in self.standbys.values_mut() {
            sessions.push(standby.server.connect().await?);
        }
        let limit = PROMOTION_LIMIT + self.spec.story.last_event_ends().saturating_sub(lost_at);
        let promotions = try_join_all(sessions.iter().map(|it| promote(it, acknowledged)));
        let promotions = tokio::time::timeout(limit, promotions).await;
        promotions.map_err(|_| Failure::failed("a standby's promotion does not end"))?
    }
}

async fn promote(session: &Client, acknowledged: &[i64]) -> Result<Promotion> {
    const WHAT: &str = "cannot promote a standby";
    let replayed = position(session, REPLAYED).await?;
    let ordered = Instant::now();
    // Its own wait would look only every 100 ms.
    let order = session.batch_execute("SELECT pg_promote(false)").await;
    order.or_explain(WHAT)?;
    loop {
        let row = session.query_one("SELECT pg_is_in_recovery()", &[]).await;
        if !row
            .and_then(|row| row.try_get::<_, bool>(0))
            .or_explain(WHAT)?
        {
            break;
        }
        tokio::time::sleep(POLL).await;
    }
    let writable_after = ordered.elapsed();
    let row = session.query_one(LOST, &[&acknowledged]).await;
    let lost = row.and_then(|row| row.try_get::<_, i64>(0));
    Ok(Promotion {
        lost_commits: lost
            .or_explain("cannot look for the commits")?
            .unsigned_abs(),
        received: position(session, RECEIVED).await?,
        replayed,
        writable_after,
    })
}

async fn position(session: &Client, query: &str) -> Result<Lsn> {
    let row = session.query_one(query, &[]).await;
    let position = row.and_then(|row| row.try_get::<_, PgLsn>(0));
    Ok(Lsn(position
        .or_explain("cannot read a standby's position")?
        .into()))
}
