//! Real servers at the ends of the link, in place of walsim's own loops.

mod activity;
mod clients;
mod data_sets;
mod gauges;
mod process;
mod rows;
mod servers;
mod setup;
mod standbys;
mod subscription;
mod watch;
mod workload;
mod writers;

use std::sync::Arc;
use std::time::Duration;

pub use data_sets::{DataSets, PreparedData, Preparing};
pub use rows::RowServer;
use servers::Servers;
use setup::ServerSetup;
use tokio::runtime::Runtime;
use tokio::time::{Interval, MissedTickBehavior};

use super::network::LabNetwork;
use crate::backends::postgres::{Cluster, ClusterConfig, Scratch};
use crate::backends::transport::event_loop;
use crate::lab::run::experiment::{Nodes, SAMPLE_INTERVAL};
use crate::lab::run::sample::{Facts, Samples};
use crate::network::topology::NodeId;
use crate::replication::streaming::Journal;
use crate::results::Warning;
use crate::spec::{PostgresNodes, RunSpec, WalStream};
use crate::values::failure::{Failure, Result};
use crate::values::units::Moment;

/// Writing the backlog while measuring is harmless while it takes less than this share of a core.
const BUSY_WRITING: f64 = 0.25;

/// Checks the programs and the free space, without starting anything.
pub fn check(spec: &RunSpec, nodes: &PostgresNodes) -> Result<()> {
    ServerSetup::new(spec, nodes, None).map(drop)
}

/// The network, and data directories that are ready to start at its ends. It must outlive the servers.
struct Deployment {
    /// Serves the lab's SQL connections.
    runtime: Runtime,
    cluster: Cluster,
    network: Arc<LabNetwork>,
}

impl Deployment {
    fn prepare(
        spec: &RunSpec,
        nodes: &PostgresNodes,
        data: Option<&PreparedData>,
    ) -> Result<(ServerSetup, Self)> {
        let setup = ServerSetup::new(spec, nodes, data)?;
        let scratch = Scratch::create(&setup.place, &setup.installation.account)?;
        let network = LabNetwork::open(spec)?;
        let (address, standbys) = standbys::addresses_and_configs(spec, &network)?;
        let config = ClusterConfig {
            data: data.map(|data| data.directories.clone()),
            is_maintained: data.is_some(),
            is_logical: spec.is_logical(),
            data_read_latency: nodes.data_read_latency,
            address,
            tls: nodes.tls,
            standbys,
            segment_size: setup.segment_size,
            settings: setup.server_settings.clone(),
        };
        let deployment = Self {
            runtime: event_loop()?,
            cluster: Cluster::create(setup.installation.clone(), scratch, &config)?,
            network: Arc::new(network),
        };
        Ok((setup, deployment))
    }
}

/// A real primary that streams WAL to real standbys.
pub struct WalServers<'a> {
    servers: Servers<'a>,
    ticks: Interval,
    window_opened: Moment,
    /// How long the backlog had taken to write when the window opened.
    busy_before_window: Duration,
    deployment: Deployment,
}

impl<'a> WalServers<'a> {
    pub fn start(
        spec: &'a RunSpec,
        wal: &'a WalStream,
        nodes: &PostgresNodes,
        data: Option<&PreparedData>,
    ) -> Result<Self> {
        let (setup, deployment) = Deployment::prepare(spec, nodes, data)?;
        let Deployment {
            runtime,
            cluster,
            network,
        } = &deployment;
        let mut servers = runtime.block_on(Servers::start(
            spec,
            wal,
            data.and_then(|data| data.backlog),
            setup,
            Arc::clone(network),
            cluster,
        ))?;
        let mut ticks = runtime.block_on(async { tokio::time::interval(SAMPLE_INTERVAL) });
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let busy_before_window = servers.writers.progress()?.busy;
        Ok(Self {
            servers,
            ticks,
            window_opened: Moment::START,
            busy_before_window,
            deployment,
        })
    }
}

impl WalServers<'_> {
    /// A server that has no room fails in many ways, and the lack of room is the cause of them all.
    fn explain(&self, failure: Failure) -> Failure {
        let is_full = self.deployment.cluster.scratch.check_room().err();
        is_full.unwrap_or_else(|| self.servers.with_logs(failure))
    }
}

impl Nodes for WalServers<'_> {
    fn sample(&mut self, _: Moment) -> Result<Samples> {
        let samples = self.deployment.runtime.block_on(async {
            self.ticks.tick().await;
            self.servers.sample(&self.deployment.cluster).await
        });
        samples.map_err(|failure| self.explain(failure))
    }

    fn open_window(&mut self) -> Result<()> {
        let (servers, directory) = (&mut self.servers, self.deployment.cluster.directory());
        tracing::debug!("the servers are streaming in {}", directory.display());
        servers.open_window();
        self.window_opened = servers.now();
        self.busy_before_window = servers.writers.progress()?.busy;
        Ok(())
    }

    fn open_journal(&mut self, standby: NodeId) -> Result<Journal> {
        self.servers.open_journal(standby)
    }

    fn finish(mut self: Box<Self>) -> Result<Facts> {
        let acknowledged = self.servers.writers.take_transaction_ids();
        let Deployment {
            runtime, cluster, ..
        } = &self.deployment;
        let replayed = runtime.block_on(self.servers.wait_for_replay(cluster));
        replayed.map_err(|failure| self.explain(failure))?;
        let servers = &mut self.servers;
        servers.check_supply()?;
        let busy = servers.writers.progress()?.busy - self.busy_before_window;
        let share = busy.div_duration_f64(servers.now() - self.window_opened);
        let warnings = [
            (share > BUSY_WRITING).then_some(Warning::BusyWritingBacklog { share }),
            Some(servers.failed_transactions())
                .filter(|&count| count > 0)
                .map(|count| Warning::TransactionsFailed { count }),
        ];
        let facts = Facts {
            streams: servers.facts(),
            commit_log: Some(servers.take_commit_log()),
            verified: if servers.is_logical() {
                "that the subscriber applied every change without an error"
            } else {
                "what the standby replayed: PostgreSQL's own checks of pages and CRCs"
            }
            .to_owned(),
            servers: Some(runtime.block_on(servers.server_facts())?),
            warnings: warnings.into_iter().flatten().collect(),
            ..Facts::default()
        };
        let promotions = runtime.block_on(servers.fail_over(cluster, &acknowledged));
        Ok(Facts {
            promotions: promotions.map_err(|failure| self.explain(failure))?,
            ..facts
        })
    }
}
