//! The running servers of one run, and the samples that they give.

pub mod crash;
mod facts;
mod failover;
mod pauses;
pub mod pg_wal;
mod segments;
mod start;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crash::PrimaryState;

use super::clients::PgbenchClients;
use super::data_sets::WrittenBacklog;
use super::gauges::{LagGauge, ReceiverGauge, times_of_waiting_wal};
use super::process::Process;
use super::setup::ServerSetup;
use super::watch::{ServerWatch, Watches};
use super::workload;
use super::writers::Writers;
use crate::backends::postgres::{Cluster, Flushes, Follower, Monitor, Server, Snapshot};
use crate::lab::run::close_up::watch_socket;
use crate::lab::run::experiment::SAMPLE_INTERVAL;
use crate::lab::run::nodes::network::LabNetwork;
use crate::lab::run::sample::{LiveLoad, Sample, Samples, SenderTimes};
use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::replication::primary::{Lags, Observation, Restart, Uptime};
use crate::replication::streaming::{Action, Journal, Shared};
use crate::results::LogicalReplication;
use crate::spec::{RunSpec, WalStream};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Moment, Size};
use crate::wal::lsn::Lsn;

/// With a backlog no figure comes from the view, so the primary is asked less often.
const BACKLOG_LOOK_INTERVAL: Duration = Duration::from_millis(90);
const ANSWER_LIMIT: Duration = Duration::from_secs(60);

struct Standby {
    name: String,
    server: Server,
    /// Its own view, if other standbys stream from it.
    monitor: Option<Monitor>,
    is_synchronous: bool,
    is_paused: bool,
    /// It has a walsender.
    is_served: bool,
    /// One of `replay_pause`, which will end.
    is_in_a_pause: bool,
    flushes: Flushes,
    receiver: ReceiverGauge,
    lag: LagGauge,
    lags: Lags,
    /// The walsender that serves it.
    sender: Option<Process>,
    sender_times: SenderTimes,
    journal: Journal,
    /// A copy of `sender`, for the thread that looks at its socket.
    watched_sender: Shared<Option<Process>>,
}

pub struct Servers<'a> {
    spec: &'a RunSpec,
    wal: &'a WalStream,
    pgbench: Option<PgbenchClients>,
    watches: Watches,
    logical: Option<LogicalReplication>,
    /// A workload's backlog.
    written_backlog: Option<WrittenBacklog>,
    pub setup: ServerSetup,
    network: Arc<LabNetwork>,
    pub writers: Writers,
    monitor: Monitor,
    standbys: PerNode<Standby>,
    primary: Server,
    /// Where the primary's WAL ended before the run wrote any.
    origin: Lsn,
    flushed: Lsn,
    /// Where the volume ends, once it is all written.
    end: Option<Lsn>,
    epoch: Instant,
    last_look: Option<Instant>,
    load_started: Option<Instant>,
    backlog_looks: BacklogLooks,
    pg_wal: Option<pg_wal::PgWalWatch<'a>>,
    primary_state: PrimaryState,
    crashes_played: usize,
    restart: Option<Restart>,
}

/// The samples of the window in which the primary was still writing its backlog.
#[derive(Default)]
struct BacklogLooks {
    all: u32,
    /// A sender had sent all that there was.
    dry: u32,
}

impl Servers<'_> {
    fn upstreams_first(&self) -> Vec<NodeId> {
        let mut standbys: Vec<_> = self.spec.topology.standbys().collect();
        tiny_sort::stable::sort_by_key(&mut standbys, |&id| self.spec.topology.path(id).count());
        standbys
    }

    /// The view of each server that standbys stream from. The primary's is read last, so that no standby
    /// seems ahead of it.
    async fn snapshots(&self) -> Result<PerNode<Snapshot>> {
        let of_standbys = self
            .standbys
            .iter()
            .filter_map(|(&id, it)| Some((id, it.monitor.as_ref()?)));
        let mut snapshots = PerNode::default();
        let of_primary = self
            .primary_is_up()
            .then_some((NodeId::PRIMARY, &self.monitor));
        for (id, monitor) in of_standbys.chain(of_primary) {
            let answer = tokio::time::timeout(ANSWER_LIMIT, monitor.snapshot()).await;
            let silent = |_| Failure::failed(format!("the {} does not answer", self.spec.name(id)));
            snapshots.insert(id, answer.map_err(silent)??);
        }
        snapshots.get_or_insert_with(NodeId::PRIMARY, || Snapshot {
            position: self.flushed,
            followers: Vec::new(),
        });
        Ok(snapshots)
    }

    fn primary_is_up(&self) -> bool {
        self.primary_state == PrimaryState::Up
    }

    pub fn is_logical(&self) -> bool {
        self.spec.is_logical()
    }

    pub fn now(&self) -> Moment {
        Moment::START + self.epoch.elapsed()
    }

    pub async fn sample(&mut self, cluster: &Cluster) -> Result<Samples> {
        if let Some(pgbench) = &mut self.pgbench {
            pgbench.count_commits(&self.writers)?;
            pgbench.check_writes(self.flushed)?;
        }
        let written = self.writers.progress()?;
        let is_live = self.spec.live_load().is_some();
        self.follow_replay_pauses().await?;
        self.follow_crashes(cluster).await?;
        self.look().await?;
        if is_live
            || self
                .last_look
                .is_none_or(|last| last.elapsed() > BACKLOG_LOOK_INTERVAL)
        {
            let snapshots = self.snapshots().await?;
            self.note(&snapshots, written.finished);
            self.supply_backlog(written.finished);
            // Recovery from a crash reads all WAL since the last checkpoint.
            let may_crash = !self.wal.load.crashes.is_empty();
            match self.spec.pgbench_load().is_some() || self.pg_wal.is_some() || may_crash {
                true => cluster.scratch.check_room()?,
                false => self.free_segments()?,
            }
        }
        self.follow_receivers()?;
        self.watch_pg_wal(cluster).await?;
        if self.load_started.is_none() && self.are_streaming() {
            self.start_load(cluster)?;
        }
        let (at, primary) = (
            self.now(),
            Observation {
                flushed: self.flushed,
                uptime: Uptime {
                    is_down: !self.primary_is_up(),
                    restart: self.restart,
                },
                commits: written.commits,
                waiting_for_rows: self.watches.servers[&NodeId::PRIMARY].waiting_for_rows,
            },
        );
        let times = |process: &Option<Process>| process.as_ref()?.times();
        let sample = |id, standby: &Standby| Sample {
            at,
            progress: standby.receiver.progress,
            is_complete: self
                .end
                .is_some_and(|end| standby.receiver.flush_position >= end),
            is_disconnected: standby.receiver.is_disconnected(),
            sender: Some(standby.sender_times),
            disk: (!self.spec.is_logical()).then_some(standby.receiver.disk),
            tcp: standby.sender.as_ref().and_then(Process::tcp),
            load: is_live.then_some(LiveLoad {
                primary,
                lags: standby.lags,
                is_synchronous: standby.is_synchronous,
            }),
            flush_position: standby.receiver.flush_position,
            retention: self.pg_wal.as_ref().map(|it| it.retention(id)),
            cpu: self
                .network
                .cpu(times(&standby.sender), times(&standby.receiver.process)),
            ..Sample::default()
        };
        self.network.add_counters(
            self.standbys
                .iter()
                .map(|(&id, standby)| (id, sample(id, standby)))
                .collect(),
        )
    }

    async fn look(&mut self) -> Result<()> {
        let end = self.end.filter(|_| self.spec.catches_up());
        let looked = self.watches.look(end, self.primary_is_up());
        let answer = tokio::time::timeout(ANSWER_LIMIT, looked).await;
        answer.map_err(|_| Failure::failed("a server does not answer"))?
    }

    fn follow_receivers(&mut self) -> Result<()> {
        let at = self.now();
        for (id, standby) in self.standbys.iter_mut() {
            standby.server.check_running()?;
            let (flushes, watch) = (standby.flushes.take()?, &self.watches.servers[id]);
            if !self.spec.is_logical() {
                for flush in &flushes {
                    let new = flush.position - standby.receiver.flush_position;
                    standby.receiver.add(flush);
                    if flush.position != Lsn::INVALID {
                        let at = |instant: Instant| Moment::START + (instant - self.epoch);
                        let (from, to) = (at(flush.ended - flush.took), at(flush.ended));
                        standby.journal.note(Action::Fsync, from, to, new);
                    }
                }
            } else if let Some((worker, _)) = watch.replayer.filter(|_| standby.sender.is_some()) {
                standby.receiver.add_applied(watch.applied, worker, at);
            }
        }
        Ok(())
    }

    fn start_load(&mut self, cluster: &Cluster) -> Result<()> {
        self.writers
            .start(*self.load_started.insert(Instant::now()));
        self.watches.start_anew();
        if let Some(load) = self.spec.pgbench_load().filter(|load| !load.is_backlog()) {
            // With pinned cores, the clients belong on the primary's.
            self.network.enter_namespace(NodeId::PRIMARY)?;
            let run = workload::pgbench_run(load, self.spec.seed())?;
            self.pgbench = Some(PgbenchClients::start(cluster, &run)?);
        }
        Ok(())
    }

    /// A catch-up is watched as a whole, since the parts of a backlog differ in what they cost to replay.
    pub fn open_window(&mut self) {
        self.writers.end_warmup();
        self.backlog_looks = BacklogLooks::default();
        if !self.spec.catches_up() {
            self.watches.start_anew();
        }
    }

    /// Of real servers, only the walsender's socket and the standby's fsyncs can be seen.
    pub fn open_journal(&self, standby: NodeId) -> Result<Journal> {
        let standby = &self.standbys[&standby];
        let (journal, sender) = (standby.journal.clone(), standby.watched_sender.clone());
        journal.open(self.now());
        watch_socket(&journal, self.epoch, move || sender.lock().as_ref()?.tcp())?;
        Ok(journal)
    }

    /// The stream's record ends with its last flush, and replay may go on long after that.
    pub async fn wait_for_replay(&mut self, cluster: &Cluster) -> Result<()> {
        let mut gained = (Size::ZERO, Instant::now());
        while self.spec.catches_up()
            && self
                .standby_watches()
                .any(|watch| watch.caught_up.is_none())
        {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
            self.look().await?;
            self.follow_receivers()?;
            cluster.scratch.check_room()?;
            let replayed = self
                .standby_watches()
                .map(|watch| (watch.applied - self.origin).bytes());
            match Size(replayed.sum()) {
                replayed if replayed > gained.0 => gained = (replayed, Instant::now()),
                _ if gained.1.elapsed() > ANSWER_LIMIT => {
                    return Err(Failure::failed("the standby has stopped replaying"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn standby_watches(&self) -> impl Iterator<Item = &ServerWatch> {
        self.standbys.keys().map(|id| &self.watches.servers[id])
    }

    /// Whether the standbys that the load waits for have begun.
    fn are_streaming(&self) -> bool {
        let has_begun = |id: NodeId| self.standbys[&id].receiver.progress.started.is_some();
        let mut direct = self.spec.topology.followers(NodeId::PRIMARY);
        direct.any(|id| has_begun(id) && (self.spec.is_cluster() || id == NodeId::FIRST_STANDBY))
            && self.spec.awaited_standbys().into_iter().all(has_begun)
    }

    fn note(&mut self, snapshots: &PerNode<Snapshot>, has_written_all: bool) {
        let (snapshot, topology) = (&snapshots[&NodeId::PRIMARY], &self.spec.topology);
        let (now, at) = (Instant::now(), self.now());
        let since_last = now - self.last_look.unwrap_or(now);
        (self.flushed, self.last_look) = (snapshot.position, Some(now));
        self.end = self.end.or(has_written_all.then_some(snapshot.position));
        for id in self.upstreams_first() {
            // An upstream's flush lag includes the way back of its reply, which the WAL does not wait for.
            let upstream_lag = topology.upstream_standby(id).map(|upstream| {
                let lag = self.standbys[&upstream].lags.flush.time.unwrap_or_default();
                lag.saturating_sub(topology.link_to(upstream).rtt / 2)
            });
            let view = &snapshots[&topology.uplink(id).upstream];
            let standby = self
                .standbys
                .get_mut(&id)
                .expect("every standby has been started");
            // After an outage, the sender of the lost connection may still be waiting for its timeout.
            let rows = view.followers.iter().filter(|row| row.name == standby.name);
            standby.is_synchronous = rows
                .clone()
                .any(|row| matches!(row.sync_state.as_deref(), Some("sync" | "quorum")));
            let row = rows.max_by_key(|row| row.started);
            standby.is_served = row.is_some_and(|row| row.positions.flush.is_some());
            // A subscriber that is behind reports its position only every few seconds.
            if self.spec.is_logical() {
                standby.lag.note_applied(self.watches.servers[&id].applied);
            }
            // A standby's view counts from its own flushes, and not from the primary's.
            let behind_primary = row.map(|row| Follower {
                lags: times_of_waiting_wal(row, standby.receiver.last_fsync)
                    .map(|lag| Some(lag? + upstream_lag.unwrap_or_default())),
                ..row.clone()
            });
            standby.lags = standby
                .lag
                .read(snapshot.position, behind_primary.as_ref(), at);
            if let Some(row) =
                row.filter(|row| standby.sender.as_ref().is_none_or(|old| old.pid != row.pid))
            {
                standby.sender = Some(Process::new(row.pid));
                standby.watched_sender.lock().clone_from(&standby.sender);
            }
            // The state at each look stands for the time since the last.
            if standby.lag.positions.sent >= view.position {
                standby.sender_times.caught_up += since_last;
            } else {
                standby.sender_times.blocked += since_last;
            }
        }
    }

    /// Adds the errors in the servers' logs, which often hold the cause.
    pub fn with_logs(&self, failure: Failure) -> Failure {
        let telling = self.standbys.values().take(if self.spec.is_cluster() {
            usize::MAX
        } else {
            1
        });
        let servers = [&self.primary]
            .into_iter()
            .chain(telling.map(|standby| &standby.server));
        let lines: Vec<_> = [failure.message]
            .into_iter()
            .chain(servers.filter_map(Server::logged_errors))
            .collect();
        Failure {
            kind: failure.kind,
            message: lines.join("; "),
        }
    }
}
