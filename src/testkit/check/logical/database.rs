//! A trial's own PostgreSQL, and the transactions that the trial writes to it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::SinkExt;
use nix::sys::signal::{Signal, kill};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::ledger::{Commit, Ledger, Need, Row};
use super::marker::Marker;
use crate::backends::postgres::{
    Cluster, ClusterConfig, DataDirectories, Installation, Scratch, ScratchLocation, Server,
    SqlContext, connect,
};
use crate::backends::transport::event_loop;
use crate::protocol::conninfo::Target;
use crate::sys;
use crate::testkit::check::client_process::wait_for;
use crate::testkit::check::trial_run::USER;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Size, Spelling};
use crate::wal::lsn::{Lsn, SegmentSize};

/// `PGDATABASE`.
pub const DATABASE: &str = "postgres";
/// `WALSIM_SLOT` and `WALSIM_PUBLICATION`.
pub const SLOT: &str = "walsim";
pub const PUBLICATION: &str = "walsim";

/// The table of ordinary rows.
pub const ITEMS: &str = "items";
/// The table for transactions that a client may be sent before they end.
pub const BULK: &str = "bulk";
/// The table whose rows and columns are changed. Its `body` is stored out of line if it is long.
pub const CHANGING: &str = "changing";
/// A table for each replica identity that allows updates, and one for the identity that does not.
pub const IDENTIFIED: [&str; 3] = [CHANGING, "by_index", "by_full"];
pub const UNIDENTIFIED: &str = "by_nothing";

/// Small segments make a data directory quick to copy, and a slot quick to lose.
const SEGMENT: Size = Size::mib(1);
/// A data directory, with room to grow.
const ROOM: Size = Size::mib(256);
const STOP_LIMIT: Duration = Duration::from_secs(120);

/// A data directory with the tables, the publication and the slot, which each trial copies.
pub struct Template(Cluster);

impl Template {
    pub fn create(bin: &Path, plugin: &str) -> Result<Self> {
        let installation = Installation::open(bin)?;
        if installation.version.major() < 14 {
            return Err(Failure::input(format_args!(
                "{} is PostgreSQL {}, and --logical needs 14 or later",
                bin.display(),
                installation.release
            )));
        }
        let mut database = Database::start(installation, None, &[])?;
        let session = database.session()?;
        let tables = [&[ITEMS, BULK, UNIDENTIFIED][..], &IDENTIFIED].concat();
        let mut script = format!("CREATE ROLE {USER} SUPERUSER REPLICATION LOGIN;");
        for table in &tables {
            script += &format!(
                "CREATE TABLE {table} (id int PRIMARY KEY, body text, marker text NOT NULL, note \
                 text);"
            );
        }
        script += &format!(
            "ALTER TABLE {CHANGING} ALTER body SET STORAGE EXTERNAL;
             CREATE UNIQUE INDEX by_marker ON by_index (marker);
             ALTER TABLE by_index REPLICA IDENTITY USING INDEX by_marker;
             ALTER TABLE by_full REPLICA IDENTITY FULL;
             ALTER TABLE {UNIDENTIFIED} REPLICA IDENTITY NOTHING;
             CREATE PUBLICATION {PUBLICATION} FOR TABLE {}",
            tables.join(", ")
        );
        database.value(&session, &script)?;
        let make_slot =
            "SELECT FROM pg_create_logical_replication_slot($1::text::name, $2::text::name)";
        let made = database
            .runtime
            .block_on(session.execute(make_slot, &[&SLOT, &plugin]));
        made.or_explain("the server cannot use it; is it installed for that server?")
            .or_refuse(format_args!("--plugin {plugin}"))?;
        database.server.shut_down()?;
        Ok(Self(database.cluster))
    }

    /// `settings` are the server's, besides those that every trial has.
    pub fn start_copy(&self, settings: &[(&str, &str)]) -> Result<Database> {
        Database::start(self.0.installation.clone(), Some(self.0.data()), settings)
    }
}

/// An open transaction, on a connection of its own.
pub struct Transaction {
    session: Client,
    began: Lsn,
    rows: Vec<(Marker, &'static str, Need)>,
}

impl Transaction {
    /// Notes a marker that the transaction's own SQL writes.
    pub fn note(&mut self, marker: Marker, table: &'static str, need: Need) {
        self.rows.push((marker, table, need));
    }
}

pub struct Database {
    // Fields are dropped in order: the connections, the server, and then its files.
    runtime: Runtime,
    server: Server,
    cluster: Cluster,
    is_stopping: bool,
    pub ledger: Ledger,
    /// The markers in [`BULK`].
    pub bulk: HashSet<Marker>,
}

impl Database {
    fn start(
        installation: Installation,
        data: Option<DataDirectories>,
        settings: &[(&str, &str)],
    ) -> Result<Self> {
        let common = [
            ("wal_level", "logical"),
            ("fsync", "off"),
            ("autovacuum", "off"),
            ("checkpoint_timeout", "1d"),
            ("shared_buffers", "16MB"),
            ("logical_decoding_work_mem", "64kB"),
            ("max_prepared_transactions", "4"),
            // It lies in the data directory, and so goes away with that.
            ("dynamic_shared_memory_type", "mmap"),
        ];
        let settings = common.iter().chain(settings);
        let config = ClusterConfig {
            data,
            is_maintained: true,
            segment_size: SegmentSize::new(SEGMENT).unwrap_or_default(),
            settings: settings
                .map(|&(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
            ..ClusterConfig::default()
        };
        let scratch = Scratch::create(&ScratchLocation::find(ROOM, false)?, &installation.account)?;
        let cluster = Cluster::create(installation, scratch, &config)?;
        let mut database = Self {
            runtime: event_loop()?,
            server: cluster.start_plain()?,
            cluster,
            is_stopping: false,
            ledger: Ledger::default(),
            bulk: HashSet::new(),
        };
        database.session()?;
        Ok(database)
    }

    pub fn socket(&self) -> PathBuf {
        match self.server.info.targets().first() {
            Some(Target::Unix(path)) => path.clone(),
            _ => unreachable!("the server has no address"),
        }
    }

    /// Fails if the server has stopped unasked.
    pub fn check(&mut self) -> Result<()> {
        match self.is_stopping {
            true => Ok(()),
            false => self.server.check_running(),
        }
    }

    /// Whether any of the server's processes is running, or waiting for a core or a disk.
    pub fn is_working(&self) -> bool {
        let postmaster = self.server.process_id();
        sys::activity(&[vec![postmaster], sys::descendants(postmaster)].concat()).is_busy
    }

    /// SIGINT is a fast shutdown. After SIGQUIT the server recovers as from a crash.
    pub fn begin_stopping(&mut self, signal: Signal) -> Result<()> {
        self.check()?;
        self.is_stopping = true;
        kill(self.server.process_id(), signal).or_fail("cannot stop the server")
    }

    pub fn has_stopped(&mut self) -> bool {
        self.server.check_running().is_err()
    }

    pub fn start_again(&mut self) -> Result<()> {
        wait_for(STOP_LIMIT, || self.has_stopped());
        self.server = self.cluster.start_plain()?;
        self.is_stopping = false;
        self.session().map(drop)
    }

    fn session(&mut self) -> Result<Client> {
        let session = self.runtime.block_on(self.server.connect())?;
        self.value(&session, "SET lock_timeout = '60s'")?;
        Ok(session)
    }

    /// Runs statements, and returns the last value that any of them selected.
    fn value(&self, session: &Client, sql: &str) -> Result<String> {
        let messages = self.runtime.block_on(session.simple_query(sql));
        let messages = messages.or_explain(&format!("the server failed at {sql:.40}"))?;
        let value = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?,
            _ => None,
        });
        Ok(value.unwrap_or_default().to_owned())
    }

    fn position(&self, session: &Client, function: &str) -> Result<Lsn> {
        let text = self.value(session, &format!("SELECT {function}()"))?;
        Lsn::parse(&text).or_fail(function)
    }

    /// Runs statements outside any transaction.
    pub fn run(&mut self, sql: &str) -> Result<String> {
        let session = self.session()?;
        self.value(&session, sql)
    }

    /// Commits in another database, of which no plugin says anything. Returns how far the WAL then goes.
    pub fn work_elsewhere(&mut self) -> Result<Lsn> {
        let mut info = self.server.info.clone();
        info.dbname = "template1".to_owned();
        let session = self.runtime.block_on(connect(&info))?;
        self.value(&session, "CREATE TABLE IF NOT EXISTS busy (text text)")?;
        self.value(&session, "INSERT INTO busy VALUES (repeat('x', 1000))")?;
        self.position(&session, "pg_current_wal_flush_lsn")
    }

    /// Makes the server remove the WAL that the slot needs.
    pub fn lose_slot(&mut self) -> Result<()> {
        for _ in 0..4 {
            self.work_elsewhere()?;
            self.run("SELECT pg_switch_wal()")?;
        }
        self.run("ALTER SYSTEM SET max_slot_wal_keep_size = 0")?;
        self.run("SELECT pg_reload_conf()")?;
        // The checkpointer reads the setting when it next wakes.
        let kept = "SELECT count(*) FROM pg_replication_slots WHERE wal_status <> 'lost'";
        for _ in 0..100 {
            self.run("CHECKPOINT")?;
            if self.run(kept)? == "0" {
                return Ok(());
            }
        }
        Err(Failure::failed("the server would not give up the slot"))
    }

    pub fn begin(&mut self) -> Result<Transaction> {
        let session = self.session()?;
        let began = self.position(&session, "pg_current_wal_flush_lsn")?;
        self.value(&session, "BEGIN")?;
        Ok(Transaction {
            session,
            began,
            rows: Vec::new(),
        })
    }

    pub fn execute(&self, open: &Transaction, sql: &str) -> Result<()> {
        self.value(&open.session, sql).map(drop)
    }

    /// Inserts a row for each marker, in one statement.
    pub fn insert(
        &mut self,
        open: &mut Transaction,
        table: &'static str,
        rows: &[Marker],
    ) -> Result<()> {
        let values = rows
            .iter()
            .map(|row| format!("({}, 'body', '{row}', 'note')", row.0));
        let values = Vec::from_iter(values).join(", ");
        self.note_all(open, table, rows);
        self.execute(
            open,
            &format!("INSERT INTO {table} (id, body, marker, note) VALUES {values}"),
        )
    }

    /// The same with COPY, which puts many rows into one WAL record, so that they share a position.
    pub fn copy(
        &mut self,
        open: &mut Transaction,
        table: &'static str,
        rows: &[Marker],
    ) -> Result<()> {
        let lines = rows
            .iter()
            .map(|row| format!("{}\tbody\t{row}\tnote\n", row.0));
        let text = Bytes::from(String::from_iter(lines));
        self.note_all(open, table, rows);
        let copied = self.runtime.block_on(async {
            let statement = format!("COPY {table} FROM STDIN");
            let mut sink = pin!(open.session.copy_in(&statement).await?);
            sink.send(text).await?;
            sink.finish().await
        });
        copied.map(drop).or_explain("the server failed at COPY")
    }

    fn note_all(&mut self, open: &mut Transaction, table: &'static str, rows: &[Marker]) {
        for &row in rows {
            open.note(row, table, Need::Always);
        }
        if table == BULK {
            self.bulk.extend(rows);
        }
    }

    /// Runs `sql`, which undoes these of the transaction's rows.
    pub fn roll_back(&mut self, open: &mut Transaction, sql: &str, rows: &[Marker]) -> Result<()> {
        open.rows.retain(|(marker, ..)| !rows.contains(marker));
        self.ledger.rolled_back.extend(rows);
        self.execute(open, sql)
    }

    /// Where the next record will begin.
    pub fn next_position(&self, open: &Transaction) -> Result<Lsn> {
        self.position(&open.session, "pg_current_wal_insert_lsn")
    }

    pub fn commit(&mut self, open: Transaction) -> Result<Commit> {
        self.commit_with(open, "COMMIT")
    }

    pub fn commit_with(&mut self, open: Transaction, sql: &str) -> Result<Commit> {
        let start = self.next_position(&open)?;
        self.execute(&open, sql)?;
        let commit = Commit {
            began: open.began,
            start,
            end: self.position(&open.session, "pg_current_wal_flush_lsn")?,
        };
        let rows = open.rows.into_iter().map(|(marker, table, need)| Row {
            marker,
            table,
            need,
            commit,
        });
        self.ledger.committed.extend(rows);
        Ok(commit)
    }

    /// Begins a transaction that has inserted `count` rows.
    pub fn begin_with(
        &mut self,
        table: &'static str,
        count: usize,
    ) -> Result<(Transaction, Vec<Marker>)> {
        let (mut open, rows) = (self.begin()?, self.ledger.new_markers(count));
        self.insert(&mut open, table, &rows)?;
        Ok((open, rows))
    }

    /// Commits `count` rows.
    pub fn write(&mut self, table: &'static str, count: usize) -> Result<Vec<Marker>> {
        let (open, rows) = self.begin_with(table, count)?;
        self.commit(open)?;
        Ok(rows)
    }

    /// Commits the statements that `sql` makes for a new marker.
    pub fn write_with(
        &mut self,
        table: &'static str,
        sql: impl Fn(Marker) -> String,
    ) -> Result<Marker> {
        let (mut open, marker) = (self.begin()?, self.ledger.new_marker());
        open.note(marker, table, Need::Always);
        self.execute(&open, &sql(marker))?;
        self.commit(open)?;
        Ok(marker)
    }

    /// Commits a row whose text has `size` bytes between `head` and another marker.
    pub fn write_large_row(&mut self, head: Marker, size: Size) -> Result<Commit> {
        let (mut open, tail) = (self.begin()?, self.ledger.new_marker());
        open.note(head, ITEMS, Need::Always);
        open.note(tail, ITEMS, Need::Tail);
        let (id, kilobytes) = (head.0, size.bytes() / 1000);
        let text = format!("'{head}' || repeat(repeat('x', 1000), {kilobytes}) || '{tail}{tail}'");
        self.execute(
            &open,
            &format!("INSERT INTO {ITEMS} (id, marker) VALUES ({id}, {text})"),
        )?;
        self.commit(open)
    }
}
