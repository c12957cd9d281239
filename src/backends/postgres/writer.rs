//! Makes a primary write a given amount of WAL, as logical messages, which cost next to nothing to replay.

use tokio_postgres::{Client, Statement};

use super::session::SqlContext;
use crate::values::failure::Result;
use crate::values::units::Size;
use crate::wal::lsn::PAGE_SIZE;

/// Large enough to be written fast, and small enough that replay advances with every message.
const LARGEST_RECORD: u64 = 32 << 10;
/// The record's header, the long data header, the message's header and an empty prefix.
const MESSAGE_OVERHEAD: u64 = 24 + 5 + 24 + 1;
const COMMIT_RECORD: u64 = 40;
const PAGE_HEADER: u64 = 24;

/// The `application_name` of the sessions whose commits are measured.
pub const CLIENT_NAME: &str = "walsim client";

pub struct Committed {
    /// What its WAL came to.
    pub size: Size,
    pub transaction_id: i64,
}

pub struct Writer {
    client: Client,
    emit: Statement,
}

impl Writer {
    /// An empty message and its commit.
    pub const SMALLEST: Size = Size(MESSAGE_OVERHEAD.next_multiple_of(8) + COMMIT_RECORD);

    pub async fn new(client: Client, synchronous_commit: &str) -> Result<Self> {
        let what = "cannot prepare to write WAL";
        client
            .batch_execute(&format!("SET synchronous_commit = {synchronous_commit}"))
            .await
            .or_explain(what)?;
        let emit = "SELECT count(pg_logical_emit_message(true, '', (SELECT repeat('x', $2)))), \
                    txid_current()
                    FROM generate_series(1, $1::bigint)";
        Ok(Self {
            emit: client.prepare(emit).await.or_explain(what)?,
            client,
        })
    }

    /// Commits one transaction of about `size`, page headers included.
    pub async fn commit(&self, size: Size) -> Result<Committed> {
        let usable = PAGE_SIZE.bytes() - PAGE_HEADER;
        let in_records = size.bytes() - size.bytes() * PAGE_HEADER / PAGE_SIZE.bytes();
        let in_messages = in_records.max(Self::SMALLEST.bytes()) - COMMIT_RECORD;
        let count = in_messages.div_ceil(LARGEST_RECORD);
        let each = (in_messages / count).next_multiple_of(8);
        let (records, payload) = (count as i64, (each - MESSAGE_OVERHEAD) as i32);
        let row = self
            .client
            .query_one(&self.emit, &[&records, &payload])
            .await;
        let transaction_id = row
            .and_then(|row| row.try_get(1))
            .or_explain("cannot write WAL")?;
        let written = count * each + COMMIT_RECORD;
        Ok(Committed {
            size: Size(written + written * PAGE_HEADER / usable),
            transaction_id,
        })
    }
}
