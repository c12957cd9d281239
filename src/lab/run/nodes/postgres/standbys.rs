//! Whom each real standby follows, and the settings that it has for itself.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::{SocketAddr, TcpListener};

use super::servers::pg_wal::standby_settings;
use crate::backends::postgres::StandbyConfig;
use crate::lab::run::nodes::network::LabNetwork;
use crate::network::topology::NodeId;
use crate::replication::primary::SyncMethod;
use crate::spec::{RunSpec, StandbySpec, WalStream};
use crate::values::failure::{Context, Result};

const NO_PORT: &str = "no port is free";

/// One of the primary's addresses, and the set-up of each standby. Nodes on Unix sockets have no address.
pub fn addresses_and_configs(
    spec: &RunSpec,
    network: &LabNetwork,
) -> Result<(Option<SocketAddr>, Vec<StandbyConfig>)> {
    let (lab, topology) = (&network.lab, &spec.topology);
    // Each listener holds its port until all are chosen, since on loopback they share a host.
    let (mut listeners, mut addresses) = (BTreeMap::new(), BTreeMap::new());
    for standby in topology.standbys().filter(|_| !network.is_unix) {
        let (upstream, host) = (
            topology.uplink(standby).upstream,
            lab.upstream_address(standby),
        );
        let listener = match listeners.entry(upstream) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                place.insert(lab.at(upstream, || TcpListener::bind((host, 0)).or_fail(NO_PORT))?)
            }
        };
        addresses.insert(
            standby,
            SocketAddr::new(host, listener.local_addr().or_fail(NO_PORT)?.port()),
        );
    }
    let config = |(&standby, own): (&NodeId, &StandbySpec)| StandbyConfig {
        application_name: spec.name(standby),
        upstream: topology.uplink(standby).upstream,
        upstream_address: addresses.get(&standby).copied(),
        tcp_user_timeout: topology.tcp(standby).user_timeout,
        recycles_segments: own.recycles_segments,
        settings: (timers(own).into_iter())
            .chain(
                spec.pg_wal()
                    .into_iter()
                    .flat_map(|it| standby_settings(it, standby)),
            )
            .collect(),
    };
    let of_primary = topology
        .followers(NodeId::PRIMARY)
        .find_map(|it| addresses.get(&it).copied());
    Ok((
        of_primary,
        spec.wal()
            .into_iter()
            .flat_map(|wal| wal.standbys.iter())
            .map(config)
            .collect(),
    ))
}

pub fn timers(standby: &StandbySpec) -> [(&'static str, String); 3] {
    [
        (
            "wal_receiver_timeout",
            standby.timeout.as_millis().to_string(),
        ),
        (
            "wal_retrieve_retry_interval",
            standby.retry_interval.as_millis().to_string(),
        ),
        (
            "wal_receiver_status_interval",
            standby.status_interval.as_secs().to_string(),
        ),
    ]
}

/// The value of `synchronous_standby_names`, in a form that every version reads where there is one.
pub fn synchronous_standby_names(spec: &RunSpec, wal: &WalStream) -> String {
    match spec.standby_list() {
        Some(list) if list.method == SyncMethod::Any => format!("ANY {}", list.count_and_names()),
        Some(list) => list.count_and_names(),
        None => wal
            .synchronous
            .priorities
            .keys()
            .map(|&only| format!("\"{}\"", spec.name(only)))
            .collect(),
    }
}
