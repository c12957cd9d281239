//! What runs at each node of a topology.

use std::path::PathBuf;
use std::time::Duration;

use super::ServerSettings;
use crate::backends::transport::Wait;
use crate::backends::transport::server::RowSupply;
use crate::protocol::wire::Compression;
use crate::replication::primary::{Load, SendFrom, SynchronousCommit};
use crate::replication::receiver::{self, Claims, Fsync, MessageRules, ReceiverFlush, Reconnect};
use crate::replication::sender::{self, Boundary, ChunkRule};
use crate::values::units::{RateLimit, Share, Size, keywords};
use crate::wal::lsn::{Lsn, PAGE_SIZE};
use crate::wal::{Mix, PgVersion, SegmentSize};

/// The nodes that can stream WAL.
#[derive(Debug, Clone)]
pub enum WalNodes {
    /// walsim's loops in virtual time.
    Model(ModelSpec),
    Sockets(Box<SocketNodes>),
    Postgres(PostgresNodes),
}

/// The nodes that can send `COPY` rows. The receiver is always walsim's.
#[derive(Debug, Clone)]
pub enum RowNodes {
    Sockets(Box<SocketNodes>),
    Postgres(PostgresNodes),
}

#[derive(Debug, Clone)]
pub struct ModelSpec {
    pub source: SourceSpec,
    /// What compression leaves of a message, and how fast it is. None is to be measured.
    pub compressed_share: Option<Share>,
    pub compression_rate: Option<RateLimit>,
}

/// walsim's loops on kernel sockets.
#[derive(Debug, Clone)]
pub struct SocketNodes {
    pub source: SourceSpec,
    pub server: ServerSpec,
    pub tls: bool,
    /// Where the receiver stores its segments.
    pub directory: Option<PathBuf>,
}

impl SocketNodes {
    /// Bytes that are compressed or stored must be those of `records`.
    pub fn source_to_serve(&self) -> SourceSpec {
        if self.server.compression == Compression::None && self.directory.is_none() {
            self.source.fitted_to(&self.server.load)
        } else {
            self.source.clone()
        }
    }
}

#[derive(Debug, Clone)]
pub struct PostgresNodes {
    pub bin: PathBuf,
    /// The user's lines for `postgresql.conf`.
    pub conf: ServerSettings,
    pub tls: bool,
    pub init_sql: Option<PathBuf>,
    pub data_read_latency: Duration,
    pub replication: Replication,
}

keywords! {
    pub enum Replication {
        Physical = "physical",
        Logical = "logical",
    }
}

/// The WAL that a simulated primary serves.
#[derive(Debug, Clone)]
pub struct SourceSpec {
    pub origin: WalOrigin,
    pub volume: Option<Size>,
    /// Where a volume may end.
    pub boundary: Boundary,
}

impl SourceSpec {
    /// The same for a run in which nobody sees the bytes, so that only their amount counts. A commit takes whole
    /// records, and the page images of `oltp` would make some many times as large as `load` says.
    pub fn fitted_to(&self, load: &Load) -> Self {
        let mut fitted = self.clone();
        if let WalOrigin::Synthetic { records, .. } = &mut fitted.origin
            && *records == Mix::Oltp
            && let Some(size) = load.commit_size()
        {
            let pieces = size.bytes().div_ceil(PAGE_SIZE.bytes()).max(1);
            let length = (size.bytes() / pieces) as u32;
            *records = Mix::Fixed(length.max(*Mix::FIXED_LENGTHS.start()));
        }
        fitted
    }
}

#[derive(Debug, Clone)]
pub enum WalOrigin {
    Synthetic {
        version: PgVersion,
        segment_size: SegmentSize,
        records: Mix,
        seed: u64,
    },
    Directory(PathBuf),
    /// Real WAL, and synthetic records after its end.
    ContinuedDirectory {
        path: PathBuf,
        records: Mix,
        seed: u64,
    },
}

/// A simulated primary on a socket.
#[derive(Debug, Clone)]
pub struct ServerSpec {
    pub sender: sender::Config,
    pub load: Load,
    pub wait: Wait,
    pub compression: Compression,
    /// With these it answers `COPY`, and serves no WAL.
    pub rows: Option<RowSupply>,
}

/// One standby's disk, replay and timers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StandbySpec {
    pub fsync: Fsync,
    pub flush: ReceiverFlush,
    pub disk_rate: RateLimit,
    pub recycles_segments: bool,
    pub segment_fill: Duration,
    pub apply_rate: RateLimit,
    pub timeout: Duration,
    pub status_interval: Duration,
    pub retry_interval: Duration,
}

impl StandbySpec {
    /// Its simulated disk takes time, in which it reads nothing.
    pub fn pauses(&self) -> bool {
        !(self.fsync.simulated_time() + self.segment_fill).is_zero()
            || self.disk_rate.rate().is_some()
    }
    /// For a receiver in the lab, which knows its sender's rule and stands for a whole standby.
    pub fn receiver(
        &self,
        rule: ChunkRule,
        level: SynchronousCommit,
        send_from: SendFrom,
        end: Lsn,
    ) -> receiver::Config {
        receiver::Config {
            rules: MessageRules {
                size: Some(rule.size),
                boundary: rule.boundary,
            },
            fsync_time: self.fsync.simulated_time(),
            disk_rate: self.disk_rate,
            flush: self.flush,
            send_from,
            recycles_segments: self.recycles_segments,
            segment_fill: self.segment_fill,
            apply_rate: self.apply_rate,
            commits_wait_for_replay: level == SynchronousCommit::RemoteApply,
            claims: Claims::Apply,
            timeout: self.timeout,
            status_interval: self.status_interval,
            retry_interval: Some(self.retry_interval),
            reconnect: Reconnect::AsStandby,
            end,
        }
    }
}
