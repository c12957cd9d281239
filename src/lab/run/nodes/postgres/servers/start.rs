//! Starts the primary, gives it its backlog, and then starts the standbys or the subscriber.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::super::data_sets::WrittenBacklog;
use super::super::gauges::{LagGauge, ReceiverGauge};
use super::super::setup::ServerSetup;
use super::super::subscription;
use super::super::watch::{ServerWatch, Watches};
use super::super::writers::Writers;
use super::pg_wal::{ARCHIVE, PgWalWatch};
use super::{ANSWER_LIMIT, Servers, Standby};
use crate::backends::postgres::{Cluster, Disk, Monitor, SqlContext, standby_name};
use crate::lab::run::nodes::commit_log;
use crate::lab::run::nodes::network::LabNetwork;
use crate::lab::run::sample::SenderTimes;
use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::replication::primary::Lags;
use crate::replication::receiver::Fsync;
use crate::spec::{RunSpec, WalStream};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Rate, RateLimit, Size};

/// Looking costs the servers some CPU. While a standby catches up every sample looks, to time the end.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(5);

pub(super) fn primary_disk(wal: &WalStream) -> Disk {
    Disk::Simulated {
        fsync: wal.load.fsync,
        rate: None,
    }
}

impl<'a> Servers<'a> {
    /// The calling thread ends up in a standby's namespace, and must outlive the servers.
    pub async fn start(
        spec: &'a RunSpec,
        wal: &'a WalStream,
        written_backlog: Option<WrittenBacklog>,
        setup: ServerSetup,
        network: Arc<LabNetwork>,
        cluster: &Cluster,
    ) -> Result<Self> {
        network.enter_namespace(NodeId::PRIMARY)?;
        cluster.scratch.make_directory(ARCHIVE)?;
        let mut primary = cluster.start_primary(primary_disk(wal))?;
        let monitor = Monitor::new(primary.connect().await?).await?;
        let pg_wal = PgWalWatch::start(spec, &mut primary, cluster).await?;
        let position = monitor.snapshot().await?.position;
        let origin = written_backlog.map_or(position, |backlog| backlog.start);
        let mut own_load = wal.load.clone();
        if spec.pgbench_load().is_some() {
            own_load.commits.clients = 0;
        }
        let mut watches = Watches::new(if spec.catches_up() {
            Duration::ZERO
        } else {
            WATCH_INTERVAL
        });
        let watch = ServerWatch::connect(&mut primary, monitor.version, origin).await?;
        watches.servers.insert(NodeId::PRIMARY, watch);
        let mut servers = Self {
            writers: Writers::connect(&own_load, spec.measuring.volume(), &primary.info).await?,
            spec,
            pgbench: None,
            watches,
            logical: None,
            written_backlog,
            wal,
            setup,
            network,
            monitor,
            standbys: PerNode::default(),
            primary,
            origin,
            flushed: position,
            end: written_backlog.map(|_| position),
            epoch: Instant::now(),
            last_look: None,
            load_started: None,
            backlog_looks: super::BacklogLooks::default(),
            pg_wal,
            primary_state: Default::default(),
            crashes_played: 0,
            restart: None,
        };
        servers
            .write_backlog()
            .await
            .map_err(|failure| servers.with_logs(failure))?;
        let started = servers.start_standbys(cluster).await;
        started.map_err(|failure| servers.with_logs(failure))?;
        Ok(servers)
    }

    async fn write_backlog(&mut self) -> Result<()> {
        let Some(backlog) = self.setup.backlog else {
            return Ok(());
        };
        self.writers.extend_backlog(backlog.initial);
        let mut gained = (Size::ZERO, Instant::now());
        while gained.0 < backlog.initial {
            tokio::time::sleep(POLL).await;
            match self.writers.progress()?.backlog {
                written if written > gained.0 => gained = (written, Instant::now()),
                _ if gained.1.elapsed() > ANSWER_LIMIT => {
                    return Err(Failure::failed("the primary writes no WAL"));
                }
                _ => {}
            }
        }
        self.primary.segments.settle()
    }

    async fn start_standbys(&mut self, cluster: &Cluster) -> Result<()> {
        if !self.spec.is_logical() {
            self.start_clock();
        }
        for id in self.upstreams_first() {
            self.make_slot(id).await?;
            let spec = &self.wal.standbys[&id];
            let disk = match spec.fsync {
                Fsync::Real => Disk::Real,
                Fsync::Simulated(fsync) => Disk::Simulated {
                    fsync,
                    rate: spec.disk_rate.rate(),
                },
            };
            self.network.enter_namespace(id)?;
            let stalls = self.wal.plans[&id].stalls.disk.iter();
            let stalls =
                Vec::from_iter(stalls.map(|it| self.epoch + it.start..self.epoch + it.end()));
            let (mut server, flushes) = cluster.start_standby(id, disk, &stalls)?;
            // A standby that finds its upstream not yet up would try again only after seconds.
            let monitor = match self.spec.topology.followers(id).next() {
                Some(_) => Some(Monitor::new(server.connect().await?).await?),
                None => None,
            };
            let mut standby = Standby {
                name: self.spec.name(id),
                server,
                monitor,
                is_synchronous: false,
                is_served: false,
                is_paused: spec.apply_rate == RateLimit::At(Rate::ZERO),
                is_in_a_pause: false,
                flushes,
                receiver: ReceiverGauge::new(self.origin, self.epoch),
                lag: LagGauge::new(self.origin),
                lags: Lags::default(),
                sender: None,
                journal: Default::default(),
                watched_sender: Default::default(),
                sender_times: SenderTimes {
                    is_polled: true,
                    ..SenderTimes::default()
                },
            };
            standby.receiver.may_be_refused = self.pg_wal.is_some();
            self.standbys.insert(id, standby);
        }
        for (&id, standby) in self.standbys.iter_mut() {
            let watch =
                ServerWatch::connect(&mut standby.server, self.monitor.version, self.origin)
                    .await?;
            self.watches.servers.insert(id, watch);
        }
        if self.spec.is_logical() {
            return self.subscribe(cluster).await;
        }
        let pause = self
            .monitor
            .version
            .translate("SELECT pg_wal_replay_pause()");
        for standby in self
            .standbys
            .values_mut()
            .filter(|standby| standby.is_paused)
        {
            let session = standby.server.connect().await?;
            session
                .batch_execute(&pause)
                .await
                .or_explain("cannot pause replay")?;
        }
        Ok(())
    }

    fn start_clock(&mut self) {
        self.epoch = Instant::now();
        self.network.lab.start_clock();
        self.writers.keep_log(commit_log(self.spec), self.epoch);
        if self.wal.failover.is_some() {
            self.writers.keep_transaction_ids();
        }
    }

    /// Under a workload the primary recycles its own segments, and only a slot keeps those that a standby needs.
    async fn make_slot(&mut self, standby: NodeId) -> Result<()> {
        let is_asked = (self.spec.pg_wal()).is_some_and(|it| it.standbys[&standby].uses_slot);
        if !is_asked && (self.spec.pgbench_load().is_none() || self.spec.is_logical()) {
            return Ok(());
        }
        let upstream = self.spec.topology.uplink(standby).upstream;
        let server = match self.standbys.get_mut(&upstream) {
            Some(upstream) => &mut upstream.server,
            None => &mut self.primary,
        };
        let name = standby_name(standby);
        let statement = format!("SELECT pg_create_physical_replication_slot('{name}', true)");
        let session = server.connect().await?;
        session
            .batch_execute(&statement)
            .await
            .or_explain("cannot make a slot")
    }

    /// The run's clock starts after the initial copy.
    async fn subscribe(&mut self, cluster: &Cluster) -> Result<()> {
        let publisher = self.primary.connect().await?;
        let standby = self
            .standbys
            .get_mut(&NodeId::FIRST_STANDBY)
            .expect("every topology has one");
        self.logical =
            Some(subscription::time_initial_copy(cluster, &publisher, &mut standby.server).await?);
        if self.written_backlog.is_none() {
            // The copy has set hint bits, whose WAL is no part of the load.
            self.origin = subscription::create_slot(&publisher).await?;
            standby.lag = LagGauge::new(self.origin);
        }
        let subscriber = standby.server.connect().await?;
        subscription::subscribe(
            cluster,
            &publisher,
            &subscriber,
            self.wal.load.commits.level,
        )
        .await?;
        standby.receiver = ReceiverGauge::new(self.origin, self.epoch);
        self.watches.start_at(self.origin);
        self.start_clock();
        subscription::enable(&subscriber).await
    }
}
