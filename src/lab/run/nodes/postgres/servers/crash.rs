//! Kills a real primary in the middle of a record, and starts it again.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use tokio_postgres::Client;
use tokio_postgres::types::PgLsn;

use super::Servers;
use crate::backends::postgres::{self, Cluster, Monitor, SqlContext};
use crate::network::topology::NodeId;
use crate::replication::primary::Restart;
use crate::values::failure::Result;
use crate::wal::lsn::{Lsn, Timeline};
use crate::wal::storage::SegmentName;
use crate::wal::{LONG_HEADER, PageHeader};

/// With this the WAL writer flushes whenever it wakes, and not only once in every `wal_writer_delay`.
pub const SETTING: (&str, &str) = ("wal_writer_flush_after", "0");
/// Outside a commit the WAL writer flushes only whole pages, so this record's end stays in the server's memory.
/// The reload wakes that process.
const BEGIN_A_RECORD: &str =
    "SELECT pg_logical_emit_message(false, '', repeat('x', 9000)), pg_reload_conf()";
const FLUSHED: &str = "SELECT pg_current_wal_flush_lsn()";
const POLL: Duration = Duration::from_millis(1);
/// If no record can be cut by then, the primary is killed between two.
const LONGEST_DELAY: Duration = Duration::from_millis(500);
/// For the walsenders to send what was flushed last.
const TIME_TO_SEND: Duration = Duration::from_millis(5);

#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub enum PrimaryState {
    #[default]
    Up,
    Dead,
    Recovering,
}

impl Servers<'_> {
    pub(super) async fn follow_crashes(&mut self, cluster: &Cluster) -> Result<()> {
        let crashes = &self.wal.load.crashes;
        let (now, next) = (
            self.now().since_start(),
            crashes.iter().nth(self.crashes_played),
        );
        match (self.primary_state, next) {
            (PrimaryState::Up, Some(crash)) if now >= crash.start => {
                self.writers.pause();
                let session = self.primary.connect().await?;
                self.flushed = self.flush_part_of_a_record(&session).await?;
                tokio::time::sleep(TIME_TO_SEND).await;
                self.primary.crash();
                self.primary_state = PrimaryState::Dead;
            }
            (PrimaryState::Dead, Some(crash)) if now >= crash.end() => {
                self.network.enter_namespace(NodeId::PRIMARY)?;
                self.primary = cluster.start_primary(super::start::primary_disk(self.wal))?;
                self.primary_state = PrimaryState::Recovering;
            }
            (PrimaryState::Recovering, _) => {
                self.primary.check_running()?;
                if let Ok(session) = postgres::connect(&self.primary.info).await {
                    self.resume(session).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns where the flushed WAL then ends.
    async fn flush_part_of_a_record(&self, session: &Client) -> Result<Lsn> {
        const WHAT: &str = "cannot write the record that a crash cuts short";
        let position = async |query: &str| {
            let query = self.monitor.version.translate(query);
            let row = session.query_one(&query, &[]).await;
            let position = row.and_then(|row| row.try_get::<_, PgLsn>(0));
            position.map(|it| Lsn(it.into())).or_explain(WHAT)
        };
        session.batch_execute("BEGIN").await.or_explain(WHAT)?;
        let (began, mut record_end) = (Instant::now(), Lsn::INVALID);
        loop {
            let flushed = position(FLUSHED).await?;
            if flushed == record_end.page_start() && flushed < record_end
                || began.elapsed() > LONGEST_DELAY
            {
                return Ok(flushed);
            }
            // A commit that was under way may have flushed all of the last one.
            if flushed >= record_end {
                record_end = position(BEGIN_A_RECORD).await?;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn resume(&mut self, session: Client) -> Result<()> {
        self.restart = Some(Restart {
            at: self.now(),
            position: self.flushed,
            abandoned_a_record: self.page_at(self.flushed).is_some_and(|it| it.abandons()),
        });
        self.primary_state = PrimaryState::Up;
        self.crashes_played += 1;
        self.writers.resume();
        self.monitor = Monitor::new(session).await?;
        if let Some(watch) = self.watches.servers.get_mut(&NodeId::PRIMARY) {
            watch
                .reconnect(&mut self.primary, self.monitor.version)
                .await?;
        }
        if let Some(watch) = &mut self.pg_wal {
            watch.session = self.primary.connect().await?;
        }
        Ok(())
    }

    fn page_at(&self, position: Lsn) -> Option<PageHeader> {
        let size = self.setup.segment_size;
        let name = SegmentName::new(Timeline::FIRST, position, size);
        let file = File::open(self.primary.wal.join(name.to_string())).ok()?;
        let (mut header, offset) = ([0; LONG_HEADER], position.segment_offset(size));
        file.read_exact_at(&mut header, offset.bytes()).ok()?;
        Some(PageHeader::decode(&header)).filter(|it| it.address == position)
    }
}
