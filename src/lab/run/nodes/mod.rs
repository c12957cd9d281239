//! The nodes that an experiment runs: one implementation of [`Nodes`] for each workload and backend.

mod io_cost;
mod model;
mod network;
pub mod postgres;
mod round_trips;
mod sockets;
mod threads;

use super::experiment::Nodes;
use super::sample::{LiveLoad, Samples};
use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::replication::primary::{CommitLog, Primary};

use crate::replication::receiver::Recovery;
use crate::replication::streaming::{Cascade, Shared};
use crate::spec::{RowNodes, RunSpec, WalNodes, Workload};
use crate::values::failure::Result;
use crate::values::units::Moment;

const ROWS_VERIFIED: &str = "every byte of every row, and their order";

/// On any link but the model, call this in the lab's own process, before any thread starts.
pub fn start<'a>(
    spec: &'a RunSpec,
    data: Option<&postgres::PreparedData>,
) -> Result<Box<dyn Nodes + 'a>> {
    Ok(match &spec.workload {
        Workload::Wal(wal, WalNodes::Model(source)) => {
            Box::new(model::ModelNodes::start(spec, wal, source)?)
        }
        Workload::Wal(_, WalNodes::Sockets(nodes))
        | Workload::Rows(_, RowNodes::Sockets(nodes)) => {
            Box::new(sockets::ThreadNodes::start(spec, nodes)?)
        }
        Workload::Wal(wal, WalNodes::Postgres(nodes)) => {
            Box::new(postgres::WalServers::start(spec, wal, nodes, data)?)
        }
        Workload::Rows(sizes, RowNodes::Postgres(nodes)) => {
            Box::new(postgres::RowServer::start(spec, sizes, nodes)?)
        }
        &Workload::RoundTrips { connections, wait } => {
            Box::new(round_trips::RoundTripNodes::start(spec, connections, wait)?)
        }
    })
}

fn commit_log(spec: &RunSpec) -> CommitLog {
    CommitLog::new(spec.story.outages.clone(), spec.story.period)
}

/// Tells a simulated primary of its standbys, and returns the cascade of each standby that has its own.
fn join_cluster(spec: &RunSpec, primary: Option<&Shared<Primary>>) -> PerNode<Cascade> {
    if let Some((primary, wal)) = primary.zip(spec.wal()) {
        primary.lock().serve_cluster(
            wal.synchronous.clone(),
            spec.awaited_standbys(),
            commit_log(spec),
        );
        if let Some(config) = &wal.pg_wal {
            primary.lock().limit_wal(config.clone());
        }
    }
    let upstreams = spec
        .topology
        .standbys()
        .filter_map(|id| spec.topology.upstream_standby(id));
    upstreams.map(|id| (id, Cascade::default())).collect()
}

fn recovery(primary: Option<&Shared<Primary>>, standby: NodeId) -> Option<Recovery> {
    let primary = primary.filter(|it| it.lock().pg_wal().is_some())?.clone();
    Some(Recovery { primary, standby })
}

/// Adds what a simulated primary's `pg_wal` has done, and the WAL that standbys got without their receivers.
fn with_retention(mut samples: Samples, primary: Option<&Shared<Primary>>) -> Samples {
    let mut primary = primary.map(Shared::lock);
    let Some(pg_wal) = primary.as_mut().and_then(|it| it.pg_wal()) else {
        return samples;
    };
    for (sample, (standby, restored)) in samples.values_mut().zip(pg_wal.restored()) {
        let progress = &mut sample.progress;
        progress.bytes += restored.bytes;
        progress.last.total += restored.bytes;
        progress.last.index += restored.segments;
        progress.last.at = progress.last.at.max(restored.at);
        sample.flush_position = sample.flush_position.max(restored.position);
        sample.retention = Some(pg_wal.retention(standby));
    }
    samples
}

/// What a simulated primary knows of one standby. A backlog has no primary.
fn live_load(
    primary: Option<&Shared<Primary>>,
    standby: NodeId,
    at: Moment,
) -> Result<Option<LiveLoad>> {
    let Some(mut primary) = primary.map(Shared::lock) else {
        return Ok(None);
    };
    Ok(Some(LiveLoad {
        primary: primary.observe(at)?,
        lags: primary.lags(standby, at),
        is_synchronous: primary.is_synchronous(standby),
    }))
}
