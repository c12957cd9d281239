//! Looks into every server now and then, for its wait events and for how far it has replayed.

use std::time::{Duration, Instant};

use super::activity::{ActivityGauge, wait_events};
use crate::backends::postgres::{ActivityQuery, ProcessKind, Server, Version, WaitEvent, WalUsage};
use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::results::{Replay, WaitEvents, Work};
use crate::values::failure::Result;
use crate::values::units::{Rate, Size};
use crate::wal::lsn::Lsn;

/// Replay has fallen behind once the WAL that waits for it is this share of what it took.
const BEHIND: f64 = 0.05;
/// A process that is idle for longer also spends time on waking up, which it would not with WAL waiting.
const ALWAYS_BUSY: f64 = 0.9;
/// The time of a process that is less busy is too small to divide by.
const LEAST_BUSY: f64 = 0.02;
/// Less WAL says nothing of how fast it is replayed.
const LEAST_REPLAYED: Size = Size::kib(256);
/// No full-page image is larger, in a stock build.
const BLOCK_BYTES: f64 = 8192.0;

pub struct ServerWatch {
    query: ActivityQuery,
    first_usage: WalUsage,
    pub activity: ActivityGauge,
    pub applied: Lsn,
    /// The process that replays or applies, and its kind.
    pub replayer: Option<(u32, ProcessKind)>,
    /// How many clients were waiting for a row at the last look. None where no client can be seen.
    pub waiting_for_rows: Option<u32>,
    /// What had been applied at the first look of the window.
    first_applied: Option<Lsn>,
    /// When it was seen to have applied a whole backlog. It is not looked at again.
    pub caught_up: Option<Instant>,
}

impl ServerWatch {
    pub async fn connect(server: &mut Server, version: Version, origin: Lsn) -> Result<Self> {
        let query = ActivityQuery::new(server.connect().await?, version).await?;
        Ok(Self {
            first_usage: query.wal_usage().await?,
            query,
            activity: ActivityGauge::default(),
            applied: origin,
            replayer: None,
            waiting_for_rows: None,
            first_applied: None,
            caught_up: None,
        })
    }

    /// After a crash, which has also reset the server's statistics.
    pub async fn reconnect(&mut self, server: &mut Server, version: Version) -> Result<()> {
        self.query = ActivityQuery::new(server.connect().await?, version).await?;
        self.first_usage = self.query.wal_usage().await?;
        Ok(())
    }

    async fn look(&mut self, end: Option<Lsn>) -> Result<()> {
        if self.caught_up.is_some() {
            return Ok(());
        }
        let seen = self.query.read().await?;
        // WAL past a backlog's end is the servers' own, such as that of hint bits.
        let applied = seen.applied.unwrap_or_default();
        self.applied = self
            .applied
            .max(end.map_or(applied, |end| applied.min(end)));
        self.first_applied.get_or_insert(self.applied);
        let mut processes = seen
            .processes
            .iter()
            .map(|process| (process.pid, process.kind));
        self.replayer = processes
            .find(|(_, kind)| [ProcessKind::Startup, ProcessKind::ApplyWorker].contains(kind))
            .or(self.replayer);
        let clients = seen
            .processes
            .iter()
            .filter(|process| process.kind == ProcessKind::Clients);
        let waits = clients
            .map(|client| u32::from(client.wait.as_ref().is_some_and(WaitEvent::is_for_a_row)));
        self.waiting_for_rows = waits.reduce(|sum, waits| sum + waits);
        self.activity.add(seen.processes);
        self.caught_up = end
            .is_some_and(|end| self.applied >= end)
            .then(Instant::now);
        Ok(())
    }

    /// The largest share of the WAL since the start that can be full-page images. None once a checkpoint has ended.
    pub async fn image_share_before_a_checkpoint(&self) -> Result<Option<f64>> {
        let (first, last) = (self.first_usage, self.query.wal_usage().await?);
        let share = match first.images_and_bytes.zip(last.images_and_bytes) {
            Some((first, last)) => {
                (last.0 - first.0) as f64 * BLOCK_BYTES / (last.1 - first.1).max(1) as f64
            }
            None => 1.0,
        };
        Ok((last.last_checkpoint == first.last_checkpoint).then_some(share.min(1.0)))
    }

    fn replayed(&self) -> Size {
        self.applied - self.first_applied.unwrap_or(self.applied)
    }

    /// The rate of replay, if it has ended well short of the position that was `flushed`.
    pub fn rate_if_behind(&self, flushed: Lsn) -> Option<Rate> {
        let left = (flushed - self.applied).bytes() as f64;
        let is_behind = left > BEHIND * self.replayed().bytes() as f64;
        is_behind.then(|| Rate::of(self.replayed(), self.activity.length()))
    }

    /// A backlog arrives in large pieces, so there waking up costs little even where replay is often idle.
    pub fn replay(&self, flushed: Lsn, has_backlog: bool) -> Replay {
        let time = self
            .replayer
            .and_then(|(_, kind)| self.activity.time_of(kind));
        let capacity = match &time {
            _ if self.replayed() < LEAST_REPLAYED => None,
            Some(time) if time.waits_for == Work::Other && self.is_startup_process() => None,
            Some(time) if time.busy() < LEAST_BUSY && !has_backlog => None,
            Some(time) => Some(Rate::of(
                self.replayed(),
                self.activity.length().mul_f64(time.busy()),
            )),
            // Without wait events, a whole catch-up tells the least that replay takes.
            None if has_backlog => Some(Rate::of(self.replayed(), self.activity.length())),
            None => self.rate_if_behind(flushed),
        };
        let least_busy = if has_backlog {
            ALWAYS_BUSY / 2.0
        } else {
            ALWAYS_BUSY
        };
        Replay {
            capacity_bytes_per_second: capacity.map(Rate::bytes_per_second),
            is_estimate: time.as_ref().map_or(has_backlog, |time| {
                time.busy() < least_busy || time.was_short_of_cores()
            }),
            time,
        }
    }

    /// What holds a startup process is a pause or a delay, while a subscriber's triggers may wait as they work.
    fn is_startup_process(&self) -> bool {
        self.replayer
            .is_some_and(|(_, kind)| kind == ProcessKind::Startup)
    }
}

pub struct Watches {
    pub servers: PerNode<ServerWatch>,
    interval: Duration,
    last_look: Option<Instant>,
}

impl Watches {
    pub fn new(interval: Duration) -> Self {
        Self {
            servers: PerNode::default(),
            interval,
            last_look: None,
        }
    }

    /// Looks if it is time to. With `end`, a standby is watched until it has applied that much.
    pub async fn look(&mut self, end: Option<Lsn>, primary_is_up: bool) -> Result<()> {
        if self
            .last_look
            .is_some_and(|last| last.elapsed() < self.interval)
        {
            return Ok(());
        }
        self.last_look = Some(Instant::now());
        for (&id, server) in self.servers.iter_mut() {
            if id != NodeId::PRIMARY {
                server.look(end).await?;
            } else if primary_is_up {
                server.look(None).await?;
            }
        }
        Ok(())
    }

    pub fn start_at(&mut self, origin: Lsn) {
        for server in self.servers.values_mut() {
            server.applied = origin;
        }
    }

    pub fn start_anew(&mut self) {
        self.last_look = None;
        for server in self.servers.values_mut() {
            (server.activity, server.first_applied) = (ActivityGauge::default(), None);
        }
    }

    pub fn wait_events(&self) -> Option<WaitEvents> {
        wait_events(self.servers.values().map(|server| &server.activity))
    }

    pub fn busy_cores(&self) -> f64 {
        self.servers
            .values()
            .map(|server| server.activity.busy_cores())
            .sum()
    }
}
