//! What a server's views said. A value is absent where the version, the user's privileges or the service hide it.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::backends::postgres::WaitEvent;
use crate::replication::primary::Stages;
use crate::values::tcp_info::TcpConnection;
use crate::values::units::{Size, Spelling};
use crate::wal::lsn::Lsn;

/// The views at one moment.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Look {
    /// Since the watch began.
    #[serde(skip)]
    pub at: Duration,
    pub in_recovery: bool,
    #[serde(deserialize_with = "lsn")]
    pub flushed: Option<Lsn>,
    #[serde(deserialize_with = "lsn")]
    pub received: Option<Lsn>,
    #[serde(deserialize_with = "lsn")]
    pub replayed: Option<Lsn>,
    pub senders: Option<Vec<Sender>>,
    pub slots: Vec<Slot>,
    pub waiting_commits: Option<WaitingCommits>,
    /// The outer `None` is a view that was refused, and the inner a standby without a receiver.
    #[serde(deserialize_with = "present")]
    pub receiver: Option<Option<Receiver>>,
    pub startup: Option<Process>,
    pub is_paused: Option<bool>,
    /// The queries that recovery has cancelled.
    pub conflicts: Option<u64>,
    /// The oldest transaction that holds a snapshot.
    pub oldest_snapshot: Option<Process>,
    pub subscriptions: Vec<Subscription>,
    pub workers: Vec<Worker>,
    pub oldest_writer: Option<Writer>,
    pub archiver: Option<Archiver>,
    /// Where the last checkpoint or restartpoint began, and so where crash recovery would.
    #[serde(deserialize_with = "lsn")]
    pub redo: Option<Lsn>,
    #[serde(deserialize_with = "lsn")]
    pub summarized: Option<Lsn>,
    /// How far the WAL summarizer has read.
    #[serde(deserialize_with = "lsn")]
    pub summarizer_reached: Option<Lsn>,
}

impl Look {
    /// What a primary has flushed, or a standby has received.
    pub fn position(&self) -> Option<Lsn> {
        self.flushed.or(self.received.max(self.replayed))
    }

    pub fn senders(&self) -> &[Sender] {
        self.senders.as_deref().unwrap_or_default()
    }

    pub fn receiver(&self) -> Option<&Receiver> {
        self.receiver.as_ref()?.as_ref()
    }

    pub fn slot(&self, name: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.name == name)
    }

    pub fn subscription(&self, id: u32) -> Option<&Subscription> {
        self.subscriptions.iter().find(|it| it.id == id)
    }

    pub fn workers_of(&self, subscription: u32) -> impl Iterator<Item = &Worker> {
        let all = self.workers.iter();
        all.filter(move |it| it.subscription == subscription)
    }

    pub fn leader_of(&self, subscription: u32) -> Option<&Worker> {
        let mut workers = self.workers_of(subscription);
        workers.find(|it| it.role == WorkerRole::Leader)
    }
}

/// A row of `pg_stat_activity`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    #[serde(deserialize_with = "seconds")]
    pub age: Option<Duration>,
    #[serde(deserialize_with = "seconds")]
    pub transaction_age: Option<Duration>,
    /// None while it is in no wait that PostgreSQL reports.
    pub wait: Option<WaitEvent>,
    /// The processes that hold a lock that it waits for.
    pub blockers: Option<Vec<u32>>,
}

/// A row of `pg_stat_replication`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Sender {
    pub pid: u32,
    pub name: String,
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    pub state: Option<String>,
    pub sync_state: Option<String>,
    #[serde(deserialize_with = "positions")]
    pub positions: Stages<Option<Lsn>>,
    /// As of the last reply. No version gives a time for `sent`, and 9.6 gives none at all.
    #[serde(deserialize_with = "lags")]
    pub lags: Stages<Option<Duration>>,
    /// When the last reply was sent, in seconds on the standby's clock. Version 12 added it.
    pub reply_time: Option<f64>,
    /// It is right only if both hosts' clocks are.
    #[serde(deserialize_with = "seconds")]
    pub reply_age: Option<Duration>,
    pub process: Option<Process>,
    /// Whether its client is a subscription's worker. Older versions do not show it.
    pub is_subscriber: Option<bool>,
    /// The number that a watch gives its client, which stays when that reconnects.
    #[serde(skip)]
    pub client: u32,
    /// Known only on the server's own host.
    #[serde(skip)]
    pub tcp: Option<Box<TcpConnection>>,
}

/// A row of `pg_replication_slots`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Slot {
    pub name: String,
    pub is_logical: bool,
    pub active_pid: Option<u32>,
    #[serde(deserialize_with = "lsn")]
    pub restart: Option<Lsn>,
    /// What the consumer of a logical slot has confirmed.
    #[serde(deserialize_with = "lsn")]
    pub confirmed: Option<Lsn>,
    pub wal_status: Option<String>,
    /// Why it was invalidated. Version 17 added it.
    pub invalidation: Option<String>,
    #[serde(deserialize_with = "seconds")]
    pub inactive_for: Option<Duration>,
    pub is_temporary: bool,
    /// How much more WAL may be written before the slot exceeds `max_slot_wal_keep_size`.
    #[serde(deserialize_with = "size")]
    pub room: Option<Size>,
    /// It is a standby's copy of a slot of the primary's.
    pub is_synced: bool,
}

impl Slot {
    pub fn is_lost(&self) -> bool {
        self.invalidation.is_some() || self.wal_status.as_deref() == Some("lost")
    }

    /// It serves the first copy of a subscription's table.
    pub fn copies_a_table(&self) -> bool {
        let is_number = |text: &&str| text.parse::<u64>().is_ok();
        match self.name.split('_').collect::<Vec<_>>()[..] {
            ["pg", subscription, "sync", table, system] => {
                [subscription, table, system].iter().all(is_number)
            }
            // Before version 14 it has the subscription's name, and is temporary.
            [.., "sync", table] => self.is_temporary && is_number(&table),
            _ => false,
        }
    }
}

/// The oldest transaction that has written anything.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Writer {
    pub xid: u32,
    /// A prepared transaction has no process, but a `gid`.
    pub pid: Option<u32>,
    pub gid: Option<String>,
    pub database: Option<String>,
    #[serde(deserialize_with = "seconds")]
    pub age: Option<Duration>,
}

/// The row of `pg_stat_archiver`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Archiver {
    pub archived: u64,
    pub failed: u64,
    #[serde(deserialize_with = "seconds")]
    pub since_success: Option<Duration>,
    #[serde(deserialize_with = "seconds")]
    pub since_failure: Option<Duration>,
    pub failed_file: Option<String>,
    /// Version 14 added it.
    pub process: Option<Process>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct WaitingCommits {
    pub count: u32,
    /// Since the oldest of their statements began.
    #[serde(deserialize_with = "seconds")]
    pub longest: Option<Duration>,
    /// When that was, in seconds on the server's clock. It tells one commit from the next.
    pub oldest_began: Option<f64>,
}

/// The row of `pg_stat_wal_receiver`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Receiver {
    pub status: Option<String>,
    pub slot: Option<String>,
    /// Cut out of a connection string, so it is only compared and never shown.
    pub name: Option<String>,
    /// The upstream's position when it sent the last message.
    #[serde(deserialize_with = "lsn")]
    pub upstream_position: Option<Lsn>,
    pub upstream_port: Option<u16>,
    /// Unlike the server's position, it steps back when a segment is streamed again.
    #[serde(deserialize_with = "lsn")]
    pub written: Option<Lsn>,
    /// The time since the last message.
    #[serde(deserialize_with = "seconds")]
    pub silence: Option<Duration>,
    pub process: Option<Process>,
}

impl Receiver {
    /// At the end of a timeline it waits for orders, and takes no WAL.
    pub fn is_streaming(&self) -> bool {
        self.status.as_deref().is_none_or(|it| it == "streaming")
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Subscription {
    pub id: u32,
    pub name: String,
    pub database: String,
    pub slot: Option<String>,
    pub is_enabled: bool,
    /// Version 15 added both counts.
    pub apply_errors: Option<u64>,
    pub sync_errors: Option<u64>,
    /// Those whose first copy has not ended. Only a session in its database sees them.
    pub uncopied_tables: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkerRole {
    #[default]
    Leader,
    /// It applies one large transaction for the leader.
    Parallel,
    /// It makes the first copy of a table.
    Sync,
}

/// A row of `pg_stat_subscription`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Worker {
    pub subscription: u32,
    pub pid: u32,
    pub role: WorkerRole,
    /// That of the last message that it took, which it may not have applied yet.
    #[serde(deserialize_with = "lsn")]
    pub received: Option<Lsn>,
    pub process: Option<Process>,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

fn to_lsn(text: Option<String>) -> Option<Lsn> {
    Lsn::parse(&text?).ok().filter(|&lsn| lsn != Lsn::INVALID)
}

/// A clock that steps back can make an age negative.
fn to_duration(seconds: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds?.max(0.0)).ok()
}

fn lsn<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Lsn>, D::Error> {
    Option::deserialize(from).map(to_lsn)
}

pub(super) fn seconds<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    Option::deserialize(from).map(to_duration)
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Size>, D::Error> {
    let bytes = Option::<i64>::deserialize(from)?;
    Ok(bytes.map(|bytes| Size(bytes.max(0).unsigned_abs())))
}

fn stages<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Stages<T>, D::Error> {
    let [sent, write, flush, apply] = Deserialize::deserialize(from)?;
    Ok(Stages {
        sent,
        write,
        flush,
        apply,
    })
}

fn positions<'de, D: Deserializer<'de>>(from: D) -> Result<Stages<Option<Lsn>>, D::Error> {
    Ok(stages(from)?.map(to_lsn))
}

fn lags<'de, D: Deserializer<'de>>(from: D) -> Result<Stages<Option<Duration>>, D::Error> {
    Ok(stages(from)?.map(to_duration))
}
