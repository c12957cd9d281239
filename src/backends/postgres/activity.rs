//! What the processes of one of the lab's servers are waiting for, and how far it has applied its WAL.

use tokio_postgres::types::PgLsn;
use tokio_postgres::{Client, Row, Statement};

use super::session::SqlContext;
use super::version::Version;
use super::writer::CLIENT_NAME;
use crate::values::failure::Result;
use crate::values::units::{Spelling, keywords};
use crate::wal::lsn::Lsn;

keywords! {
    #[derive(PartialOrd, Ord)]
    pub enum ProcessKind {
        Clients = "clients",
        WalSender = "walsender",
        WalReceiver = "walreceiver",
        Startup = "startup",
        ApplyWorker = "apply_worker",
    }
}

/// A row of `pg_stat_activity`.
pub struct ProcessState {
    pub pid: u32,
    pub kind: ProcessKind,
    /// None while the process is in no wait that PostgreSQL reports.
    pub wait: Option<WaitEvent>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
pub struct WaitEvent {
    /// PostgreSQL's `wait_event_type`, such as `Lock` or `IO`.
    pub class: String,
    pub name: String,
}

pub struct Activity {
    /// What a standby has replayed, or a subscriber has applied.
    pub applied: Option<Lsn>,
    pub processes: Vec<ProcessState>,
}

/// What a primary has written since its statistics began.
#[derive(Clone, Copy)]
pub struct WalUsage {
    pub last_checkpoint: Lsn,
    /// The number of full-page images, and the bytes of all records. None before version 14.
    pub images_and_bytes: Option<(i64, i64)>,
}

pub struct ActivityQuery {
    client: Client,
    version: Version,
    statement: Statement,
}

impl ActivityQuery {
    /// Before version 10 the view has no row for a replication process, so only the position is read.
    pub async fn new(client: Client, version: Version) -> Result<Self> {
        let text = match version.major() {
            ..10 => version.translate("SELECT pg_last_wal_replay_lsn(), NULL::int"),
            _ => format!(
                "SELECT applied, pid, kind, wait_event_type, wait_event
                 FROM (SELECT coalesce(pg_last_wal_replay_lsn(), received_lsn) AS applied, pid AS \
                 worker
                       FROM (SELECT 1) one LEFT JOIN pg_stat_get_subscription(NULL) ON relid IS \
                 NULL
                       ORDER BY received_lsn NULLS LAST LIMIT 1) server
                 LEFT JOIN LATERAL (
                     SELECT pid, wait_event_type, wait_event,
                            CASE WHEN pid = worker THEN 'apply_worker'
                                 WHEN backend_type IN ('walsender', 'walreceiver', 'startup') THEN \
                 backend_type
                                 WHEN backend_type = 'client backend' AND application_name = \
                 '{CLIENT_NAME}'
                                     THEN 'clients' END AS kind
                     FROM pg_stat_get_activity(NULL)) process ON kind IS NOT NULL"
            ),
        };
        let statement = client
            .prepare(&text)
            .await
            .or_explain("cannot read wait events")?;
        Ok(Self {
            client,
            version,
            statement,
        })
    }

    pub async fn wal_usage(&self) -> Result<WalUsage> {
        let query = match self.version.major() {
            ..10 => {
                "SELECT checkpoint_location, NULL::bigint, NULL::bigint FROM \
                 pg_control_checkpoint()"
            }
            10..14 => {
                "SELECT checkpoint_lsn, NULL::bigint, NULL::bigint FROM pg_control_checkpoint()"
            }
            _ => {
                "SELECT checkpoint_lsn, wal_fpi, wal_bytes::bigint FROM pg_control_checkpoint(), \
                 pg_stat_wal"
            }
        };
        let row = self
            .client
            .query_one(query, &[])
            .await
            .or_explain("cannot read the WAL's statistics")?;
        Ok(WalUsage {
            last_checkpoint: Lsn(row.get::<_, PgLsn>(0).into()),
            images_and_bytes: row.get::<_, Option<i64>>(1).zip(row.get(2)),
        })
    }

    pub async fn read(&self) -> Result<Activity> {
        let rows = self.client.query(&self.statement, &[]).await;
        rows.and_then(|rows| read(&rows))
            .or_explain("cannot read wait events")
    }
}

fn read(rows: &[Row]) -> Result<Activity, tokio_postgres::Error> {
    let mut activity = Activity {
        applied: None,
        processes: Vec::new(),
    };
    for row in rows {
        activity.applied = row
            .try_get::<_, Option<PgLsn>>(0)?
            .map(|lsn| Lsn(lsn.into()));
        let Some(pid) = row.try_get::<_, Option<i32>>(1)? else {
            continue;
        };
        let (class, name): (Option<String>, Option<String>) = (row.try_get(3)?, row.try_get(4)?);
        activity.processes.push(ProcessState {
            pid: pid.unsigned_abs(),
            kind: ProcessKind::parse(row.try_get(2)?).expect("the query names only these kinds"),
            wait: class
                .zip(name)
                .map(|(class, name)| WaitEvent { class, name }),
        });
    }
    // A worker notes a message's position before it applies the message, and that of a commit is the
    // transaction's end. So it has got there only once it waits for the next.
    let is_applying = |it: &ProcessState| {
        it.kind == ProcessKind::ApplyWorker && !it.wait.as_ref().is_some_and(WaitEvent::is_idle)
    };
    if activity.processes.iter().any(is_applying) {
        activity.applied = activity.applied.map(|it| Lsn(it.0.saturating_sub(1)));
    }
    Ok(activity)
}

impl WaitEvent {
    /// The process has nothing to do until its peer sends or takes more.
    pub fn is_idle(&self) -> bool {
        ["Activity", "Client"].contains(&&*self.class)
            || self.name == "RecoveryRetrieveRetryInterval"
    }

    pub fn is_for_a_row(&self) -> bool {
        self.class == "Lock" && ["transactionid", "tuple"].contains(&&*self.name)
    }

    pub fn is_read(&self) -> bool {
        let names = ["Read", "Prefetch", "AioIoCompletion"];
        self.class == "IO" && names.iter().any(|name| self.name.contains(name))
    }

    /// Version 17 changed `WAL` to `Wal` in these names.
    pub fn is_wal_flush(&self) -> bool {
        ["WalSync", "WalWrite"]
            .iter()
            .any(|name| self.name.eq_ignore_ascii_case(name))
    }
}

impl std::fmt::Display for WaitEvent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.class, self.name)
    }
}
