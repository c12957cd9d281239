//! A lab server's WAL position and `pg_stat_replication`, from version 9.6 on.

use std::time::{Duration, SystemTime};

use tokio_postgres::types::PgLsn;
use tokio_postgres::{Client, Row, Statement};

use super::session::SqlContext;
use super::version::Version;
use crate::replication::primary::Stages;
use crate::values::failure::{Failure, Result};
use crate::wal::lsn::Lsn;

/// The position is read after the view's, so that no standby seems ahead of it.
const POSITION: &str = "
    CASE WHEN pg_is_in_recovery() THEN greatest(pg_last_wal_receive_lsn(), \
                        pg_last_wal_replay_lsn())
         ELSE pg_current_wal_flush_lsn() END AS position";
const FOLLOWER: &str =
    "pid, application_name, sync_state, backend_start, sent_lsn, write_lsn, flush_lsn, replay_lsn";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Snapshot {
    /// What a primary has flushed, or a standby has received.
    pub position: Lsn,
    pub followers: Vec<Follower>,
}

/// A row of `pg_stat_replication`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Follower {
    /// The WAL sender's process.
    pub pid: u32,
    pub started: Option<SystemTime>,
    pub name: String,
    pub sync_state: Option<String>,
    pub positions: Stages<Option<Lsn>>,
    /// No version gives a time for `sent`, and 9.6 gives none at all.
    pub lags: Stages<Option<Duration>>,
}

pub struct Monitor {
    client: Client,
    pub version: Version,
    query: Statement,
}

impl Monitor {
    pub async fn new(client: Client) -> Result<Self> {
        let row = client
            .query_one("SELECT current_setting('server_version_num')::int", &[])
            .await;
        let number: i32 = row
            .and_then(|row| row.try_get(0))
            .or_explain("cannot read the server's version")?;
        let version = Version::from_number(number.unsigned_abs());
        if version < Version::OLDEST {
            return Err(Failure::failed(format_args!(
                "the server is version {version}; walsim needs 9.6 or later"
            )));
        }
        let lags = ["write_lag", "flush_lag", "replay_lag"].map(|lag| match version.major() {
            ..10 => format!("NULL::float8 AS {lag}"),
            _ => format!("extract(epoch FROM {lag})::float8 AS {lag}"),
        });
        let text = format!(
            "SELECT {POSITION}, {FOLLOWER}, {} FROM (SELECT 1) one LEFT JOIN pg_stat_replication \
             ON true",
            lags.join(", ")
        );
        let query = client
            .prepare(&version.translate(&text))
            .await
            .or_explain("cannot read the WAL position")?;
        Ok(Self {
            client,
            version,
            query,
        })
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        let rows = self.client.query(&self.query, &[]).await;
        rows.and_then(|rows| self.read(&rows))
            .or_explain("cannot read the WAL position")
    }

    fn read(&self, rows: &[Row]) -> Result<Snapshot, tokio_postgres::Error> {
        let mut snapshot = Snapshot::default();
        for row in rows {
            snapshot.position = self.lsn(row, "position")?.unwrap_or(Lsn::INVALID);
            if let Some(pid) = row.try_get::<_, Option<i32>>("pid")? {
                snapshot
                    .followers
                    .push(self.follower(pid.unsigned_abs(), row)?);
            }
        }
        Ok(snapshot)
    }

    fn follower(&self, pid: u32, row: &Row) -> Result<Follower, tokio_postgres::Error> {
        let lsn = |column| self.lsn(row, column);
        let lag = |column: &str| {
            let seconds = row.try_get::<_, Option<f64>>(column);
            seconds.map(|seconds| Duration::try_from_secs_f64(seconds?).ok())
        };
        Ok(Follower {
            pid,
            started: row.try_get("backend_start")?,
            name: row
                .try_get::<_, Option<String>>("application_name")?
                .unwrap_or_default(),
            sync_state: row.try_get("sync_state")?,
            positions: Stages {
                sent: lsn("sent_lsn")?,
                write: lsn("write_lsn")?,
                flush: lsn("flush_lsn")?,
                apply: lsn("replay_lsn")?,
            },
            lags: Stages {
                sent: None,
                write: lag("write_lag")?,
                flush: lag("flush_lag")?,
                apply: lag("replay_lag")?,
            },
        })
    }

    fn lsn(&self, row: &Row, column: &str) -> Result<Option<Lsn>, tokio_postgres::Error> {
        let lsn: Option<PgLsn> = row.try_get(self.version.translate(column).as_str())?;
        Ok(lsn
            .map(|lsn| Lsn(lsn.into()))
            .filter(|&lsn| lsn != Lsn::INVALID))
    }
}
