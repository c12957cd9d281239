//! The logical trials: what is written in each, and what happens to the stream meanwhile.

use super::database::{BULK, CHANGING, Database, IDENTIFIED, ITEMS, Transaction, UNIDENTIFIED};
use super::ledger::Need;
use super::marker::Marker;
use super::steps::Run;
use super::traffic::Hold;
use crate::testkit::check::trial_run::{SILENCE, Step};
use crate::values::failure::Result;
use crate::values::glossary::explained;
use crate::values::units::Size;

/// Several times what fits into `logical_decoding_work_mem`.
const LARGE_TRANSACTION: usize = 2000;
const LARGE_ROW: Size = Size(100_000_000);
const PREPARE: &str = "PREPARE TRANSACTION 'walsim'";
const COMMIT_PREPARED: &str = "COMMIT PREPARED 'walsim'";

// Those that keep a client waiting come first, so that the others can run meanwhile.
explained! {
    pub enum Trial {
        /// A few transactions, which the client must confirm.
        Plain = "plain",
        /// Only another database is written to. The client must confirm that WAL within two timeouts.
        QuietPublication = "quiet-publication",
        /// The slot is invalidated while the client is away. It must fail, keep trying, or copy the
        /// rows that it missed.
        SlotLost = "slot-lost",
        /// The client is cut off, and finds its slot still held by the old connection.
        SlotInUse = "slot-in-use",
        /// A fast shutdown, which waits for the client, and a restart.
        Shutdown = "shutdown",
        /// The server crashes, and its slot goes back.
        Crash = "crash",
        /// The connection closes among the rows of a `COPY`, which share one position.
        DisconnectInTransaction = "disconnect-in-transaction",
        /// The connection closes inside a message.
        DisconnectInMessage = "disconnect-in-message",
        /// The connection closes between two commits that lie side by side in the WAL.
        DisconnectBetweenCommits = "disconnect-between-commits",
        /// The client is killed the moment that it confirms a row, and started again.
        Kill = "kill",
        /// The client is killed among the rows of a `COPY`, and started again.
        KillInTransaction = "kill-in-transaction",
        /// The client is killed between `PREPARE TRANSACTION` and its commit, and started again.
        KillWhilePrepared = "kill-while-prepared",
        /// The moment that the client confirms a row, its file must be synced.
        PowerCut = "power-cut",
        /// A row of 100 MB.
        LargeRow = "large-row",
        /// Nothing comes for two seconds, in the middle of a message.
        Stall = "stall",
        /// Eight keepalives ask for a reply while the server is idle. All must be answered within one timeout.
        Keepalive = "keepalive",
        /// The same, in the middle of a transaction.
        KeepaliveInTransaction = "keepalive-in-transaction",
        /// `COPY` and an `INSERT` of many rows.
        SamePosition = "same-position",
        /// Transactions commit in the opposite order of their changes, so positions go back.
        Overlapping = "overlapping",
        /// A transaction is larger than `logical_decoding_work_mem`, and another commits meanwhile.
        LargeTransaction = "large-transaction",
        /// Such a transaction is rolled back.
        Abort = "abort",
        /// Part of such a transaction is rolled back to a savepoint.
        Savepoint = "savepoint",
        /// One prepared transaction is rolled back, and another is committed.
        Prepared = "prepared",
        /// An update leaves a TOASTed value unchanged.
        Toast = "toast",
        /// NULLs, empty text, quotes, line breaks and letters beyond ASCII.
        Nulls = "nulls",
        /// `TRUNCATE`.
        Truncate = "truncate",
        /// Columns are added, dropped and renamed between rows. One is of an enum type.
        AlterTable = "alter-table",
        /// Inserts, updates and deletes under each replica identity.
        ReplicaIdentity = "replica-identity",
        /// Logical messages, inside a transaction and outside. The client need not keep them.
        Messages = "messages",
        /// A transaction has a replication origin. The client must keep its rows if it is sent them.
        Origin = "origin",
    }
}

impl Trial {
    pub fn needs_store(self) -> bool {
        matches!(self, Self::Kill | Self::KillWhilePrepared | Self::PowerCut)
    }

    /// Returns a summary of what the client did.
    pub(super) fn play(self, run: &mut Run) -> Step<String> {
        // Few enough for `logical_decoding_work_mem`, so that no client is sent them early.
        let some = 20 + (run.check.seed % 40) as usize;
        run.open()?;
        match self {
            Self::Plain => {
                for count in [1, some, 1, 3] {
                    run.database().write(ITEMS, count)?;
                }
                run.settle()?;
                run.require_confirmation()?;
            }
            Self::QuietPublication => run.require_advance()?,
            Self::SlotLost => {
                if let Some(summary) = run.lose_the_slot()? {
                    return Ok(summary);
                }
            }
            Self::SlotInUse => run.orphan_the_slot()?,
            Self::Shutdown => run.shut_down()?,
            Self::Crash => {
                run.database().write(ITEMS, some)?;
                run.settle()?;
                run.invite_replies()?;
                run.crash()?;
            }
            Self::DisconnectInTransaction => {
                hold_in_copy(run, some, Hold::Before)?;
                run.invite_replies()?;
                run.disconnect()?;
            }
            Self::DisconnectInMessage => {
                hold_in_copy(run, some, Hold::Inside)?;
                run.let_pass(SILENCE / 10)?;
                run.disconnect()?;
            }
            Self::DisconnectBetweenCommits => {
                run.hold_between_commits()?;
                run.disconnect()?;
            }
            Self::Kill => {
                // A short row stays in a buffer, and a long one takes a while to write.
                run.kill_at_confirmation(Size::ZERO)?;
                run.kill_at_confirmation(Size::mib(4))?;
            }
            Self::KillInTransaction => {
                hold_in_copy(run, some, Hold::Before)?;
                run.invite_replies()?;
                run.kill_and_restart(|_| Ok(()))?;
            }
            Self::KillWhilePrepared => {
                let (open, _) = run.database().begin_with(BULK, some)?;
                run.database().execute(&open, PREPARE)?;
                run.pass_open_transactions()?;
                run.invite_replies()?;
                run.kill_and_restart(|run| {
                    run.database().commit_with(open, COMMIT_PREPARED)?;
                    Ok(())
                })?;
            }
            Self::PowerCut => (0..3).try_for_each(|_| run.cut_power())?,
            Self::LargeRow => {
                let row = run.database().ledger.new_marker();
                run.database().write_large_row(row, LARGE_ROW)?;
            }
            Self::Stall => {
                hold_in_copy(run, some, Hold::Inside)?;
                run.let_pass(SILENCE)?;
                run.release();
            }
            Self::Keepalive => run.require_replies()?,
            Self::KeepaliveInTransaction => {
                hold_in_copy(run, some, Hold::Before)?;
                run.require_replies()?;
                run.release();
            }
            Self::SamePosition => {
                let (open, _) = begin_copy(run.database(), 3 * some)?;
                run.database().commit(open)?;
                run.database().write(ITEMS, 3 * some)?;
            }
            Self::Overlapping => overlap(run.database())?,
            Self::LargeTransaction => {
                let (mut open, _) = run.database().begin_with(BULK, LARGE_TRANSACTION)?;
                run.pass_open_transactions()?;
                insert_more(run.database(), &mut open, LARGE_TRANSACTION)?;
                run.database().commit(open)?;
            }
            Self::Abort => {
                let (mut open, rows) = run.database().begin_with(BULK, LARGE_TRANSACTION)?;
                run.pass_open_transactions()?;
                run.database().roll_back(&mut open, "ROLLBACK", &rows)?;
                // A client that does not empty its buffer gives the rows away with the next large commit.
                let (open, _) = run.database().begin_with(BULK, LARGE_TRANSACTION)?;
                run.database().commit(open)?;
            }
            Self::Savepoint => {
                let (mut open, _) = run.database().begin_with(BULK, some)?;
                run.database().execute(&open, "SAVEPOINT s")?;
                let undone = insert_more(run.database(), &mut open, LARGE_TRANSACTION)?;
                run.pass_open_transactions()?;
                run.database()
                    .roll_back(&mut open, "ROLLBACK TO s", &undone)?;
                insert_more(run.database(), &mut open, some)?;
                run.database().commit(open)?;
            }
            Self::Prepared => {
                let (mut open, rows) = run.database().begin_with(BULK, some)?;
                run.database().execute(&open, PREPARE)?;
                run.pass_open_transactions()?;
                let sql = "ROLLBACK PREPARED 'walsim'";
                run.database().roll_back(&mut open, sql, &rows)?;
                let (open, _) = run.database().begin_with(BULK, some)?;
                run.database().execute(&open, PREPARE)?;
                run.pass_open_transactions()?;
                run.database().commit_with(open, COMMIT_PREPARED)?;
            }
            Self::Toast => {
                let row = insert_values(run.database(), "repeat('x', 2500)", "'note'")?;
                run.settle()?;
                update(run.database(), CHANGING, row, "")?;
            }
            Self::Nulls => {
                let awkward = r#"E'it''s "a\\b",\n\t[é]: 漢 🐘'"#;
                for value in ["NULL", "''", awkward] {
                    insert_values(run.database(), value, value)?;
                }
            }
            Self::Truncate => {
                let rows = run.database().write(CHANGING, 2)?;
                run.settle()?;
                let database = run.database();
                rows.iter().for_each(|&row| database.ledger.supersede(row));
                database.run(&format!("TRUNCATE {CHANGING}, {BULK}"))?;
                database.write(CHANGING, 2)?;
            }
            Self::AlterTable => alter_table(run)?,
            Self::ReplicaIdentity => change_under_each_identity(run)?,
            Self::Messages => {
                let database = run.database();
                let emit = |is_transactional: bool| {
                    format!("SELECT pg_logical_emit_message({is_transactional}, 'walsim', 'hello')")
                };
                let (mut open, _) = database.begin_with(BULK, 2)?;
                database.execute(&open, &format!("{}; {}", emit(true), emit(false)))?;
                insert_more(database, &mut open, 2)?;
                database.commit(open)?;
                database.run(&emit(true))?;
                database.run(&emit(false))?;
            }
            Self::Origin => write_with_origin(run.database())?,
        }
        run.finish()
    }
}

fn begin_copy(database: &mut Database, count: usize) -> Result<(Transaction, Vec<Marker>)> {
    let (mut open, rows) = (database.begin()?, database.ledger.new_markers(count));
    database.copy(&mut open, ITEMS, &rows)?;
    Ok((open, rows))
}

/// Holds the stream at the middle one of `count` rows.
fn hold_in_copy(run: &mut Run, count: usize, hold: fn(Marker) -> Hold) -> Step {
    let (open, rows) = begin_copy(run.database(), count)?;
    run.commit_and_hold(open, hold(rows[count / 2]))
}

fn insert_more(
    database: &mut Database,
    open: &mut Transaction,
    count: usize,
) -> Result<Vec<Marker>> {
    let rows = database.ledger.new_markers(count);
    database.insert(open, BULK, &rows)?;
    Ok(rows)
}

/// The keys rise in the order of the commits, so a client that sorts its rows by key is in order too.
fn overlap(database: &mut Database) -> Result<()> {
    let rows = database.ledger.new_markers(9);
    let mut begun = Vec::new();
    for rows in rows.chunks(3).rev() {
        let mut open = database.begin()?;
        database.insert(&mut open, ITEMS, rows)?;
        begun.push(open);
    }
    let mut last_first = begun.into_iter().rev();
    last_first.try_for_each(|open| database.commit(open).map(drop))
}

/// The marker lies between the two values, so a client that misreads the first misses it.
fn insert_values(database: &mut Database, body: &str, note: &str) -> Result<Marker> {
    database.write_with(CHANGING, |row| {
        format!(
            "INSERT INTO {CHANGING} VALUES ({}, {body}, '{row}', {note})",
            row.0
        )
    })
}

/// Gives a row a new marker, and makes any further assignments.
fn update(database: &mut Database, table: &'static str, row: Marker, more: &str) -> Result<Marker> {
    database.ledger.supersede(row);
    database.write_with(table, |new| {
        format!("UPDATE {table} SET marker = '{new}' {more} WHERE marker = '{row}'")
    })
}

/// A client may read a table's columns from the catalog, which shows only the newest. So each change waits.
fn alter_table(run: &mut Run) -> Step {
    run.database().run("CREATE TYPE mood AS ENUM ('calm')")?;
    run.database().write(CHANGING, 1)?;
    let changes = [
        "ADD mood mood DEFAULT 'calm'",
        "DROP body",
        "RENAME note TO remark",
    ];
    for change in changes {
        run.settle()?;
        run.database().write_with(CHANGING, |row| {
            format!(
                "ALTER TABLE {CHANGING} {change}; INSERT INTO {CHANGING} (id, marker) VALUES ({}, \
                 '{row}')",
                row.0
            )
        })?;
    }
    Ok(())
}

fn change_under_each_identity(run: &mut Run) -> Step {
    run.database().write(UNIDENTIFIED, 2)?;
    for table in IDENTIFIED {
        let rows = run.database().write(table, 3)?;
        run.settle()?;
        let database = run.database();
        update(database, table, rows[0], "")?;
        update(database, table, rows[1], ", id = -id")?;
        database.ledger.supersede(rows[2]);
        database.run(&format!("DELETE FROM {table} WHERE id = {}", rows[2].0))?;
    }
    Ok(())
}

/// The origin's own position is far beyond this server's, and must not be taken for one of the stream.
fn write_with_origin(database: &mut Database) -> Result<()> {
    database.run("SELECT pg_replication_origin_create('elsewhere')")?;
    let (mut open, row) = (database.begin()?, database.ledger.new_marker());
    open.note(row, CHANGING, Need::IfSent);
    let sql = format!(
        "SELECT pg_replication_origin_session_setup('elsewhere'); SELECT \
         pg_replication_origin_xact_setup('AB/CD000000', now()); INSERT INTO {CHANGING} (id, \
         marker) VALUES ({}, '{row}')",
        row.0
    );
    database.execute(&open, &sql)?;
    database.commit(open).map(drop)
}
