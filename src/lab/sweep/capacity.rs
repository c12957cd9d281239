//! How many labs the machine carries at once without changing their results.

use std::time::Duration;

use crate::network::link::LinkKind;
use crate::replication::receiver::Fsync;
use crate::spec::RunSpec;
use crate::values::units::{Rate, Size};

/// Labs are bursty and need a core the moment they wake, so much of the machine stays free.
const USABLE_SHARE_OF_CORES: f64 = 0.6;
const CORES_AT_REST: f64 = 0.02;
const CORES_PER_GBIT: f64 = 0.33;
/// A slow link that is full wakes the emulator for each packet, until they come so fast that it takes several.
const CORES_PER_GBIT_OF_WAKING: f64 = 1.1;
const MOST_CORES_FOR_WAKING: f64 = 0.1;
/// The cost of handling single packets in place of batches, and of encrypting.
const WITHOUT_OFFLOAD: f64 = 4.0;
const WITH_TLS: f64 = 1.5;
const CORES_PER_THOUSAND_COMMITS: f64 = 0.03;
const MEMORY_AT_REST: Size = Size::mib(48);
const ASSUMED_MEMORY: Size = Size::mib(2048);

/// What a run is expected to take from the machine.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cost {
    cores: f64,
    /// A modelled run computes flat out, but waiting for a core does not change its result.
    modelled: bool,
    memory_bytes: f64,
    /// Its result depends on the CPU or the disk, which no other run may then use.
    wants_the_machine: bool,
    /// Even when the user chose the number of jobs.
    pub must_be_alone: bool,
}

impl Cost {
    /// `with_advice` allows for a second run that fills the link.
    pub fn of(spec: &RunSpec, with_advice: bool) -> Self {
        let links = || spec.topology.links().map(|link| spec.topology.link(link));
        let bandwidth: Option<f64> = links()
            .map(|link| Some(link.bandwidth.rate()?.bytes_per_second()))
            .sum();
        // A live load is followed by a run with a backlog, so it costs as much.
        let rate = if with_advice {
            bandwidth.map(Rate::from_bytes_per_second)
        } else {
            Some(backlog_rate(spec))
        };
        let (sockets, modelled) = (spec.socket_nodes(), spec.link == LinkKind::Model);
        let per_gbit = CORES_PER_GBIT
            * if links().all(|link| link.offload) {
                1.0
            } else {
                WITHOUT_OFFLOAD
            }
            * if sockets.is_some_and(|nodes| nodes.tls) {
                WITH_TLS
            } else {
                1.0
            };
        let commits = expected_commits(spec) / 1e3 * CORES_PER_THOUSAND_COMMITS;
        let gbit = rate.map_or(0.0, |rate| rate.as_mbit_per_second() / 1e3);
        let is_full = rate
            .zip(bandwidth)
            .is_some_and(|(rate, all)| rate.bytes_per_second() > 0.9 * all);
        let waking = match is_full {
            true => (gbit * CORES_PER_GBIT_OF_WAKING).min(MOST_CORES_FOR_WAKING),
            false => 0.0,
        };
        let cores = CORES_AT_REST + (gbit * per_gbit).max(waking) + commits;
        let chunk = spec
            .wal()
            .map_or(Size::ZERO, |wal| wal.sender.rule.size.size());
        let buffered = spec
            .topology
            .standbys()
            .map(|standby| 3.0 * (spec.window(standby) + chunk).bytes() as f64);
        let is_machine_bound = bandwidth.is_none()
            || spec.postgres_nodes().is_some()
            || spec.wal().is_none_or(|wal| {
                wal.standbys
                    .values()
                    .any(|standby| standby.fsync == Fsync::Real)
            })
            || spec.directory().is_some()
            || spec.compression().is_some()
            || spec.measuring.pin;
        Self {
            cores: if modelled { 1.0 } else { cores },
            modelled,
            memory_bytes: MEMORY_AT_REST.bytes() as f64 + buffered.sum::<f64>(),
            wants_the_machine: is_machine_bound && !modelled,
            must_be_alone: false,
        }
    }
}

/// A rough upper figure, for planning only. Loss is left out: a lossy run starts as fast as any.
pub fn backlog_rate(spec: &RunSpec) -> Rate {
    const WITHOUT_A_LIMIT: Rate = Rate::mbit(10_000);
    let topology = &spec.topology;
    let of_standby = |standby| {
        let (link, sharers) = (
            topology.link_to(standby),
            topology.standbys_on(topology.uplink(standby).link),
        );
        let by_window = Rate::of(
            spec.window(standby),
            link.rtt.max(Duration::from_micros(100)),
        );
        let bandwidth = link.bandwidth.rate().unwrap_or(WITHOUT_A_LIMIT);
        (by_window.bytes_per_second() * 0.9).min(bandwidth.bytes_per_second() / f64::from(sharers))
    };
    Rate::from_bytes_per_second(topology.standbys().map(of_standby).sum())
}

fn expected_commits(spec: &RunSpec) -> f64 {
    let Some(commits) = spec.live_load().map(|load| load.commits) else {
        return 0.0;
    };
    let rtts = spec
        .topology
        .links()
        .map(|link| spec.topology.link(link).rtt);
    let rtt = rtts.min().unwrap_or_default();
    let back_to_back = f64::from(commits.clients) / rtt.as_secs_f64().max(1e-4);
    commits.per_second.map_or(back_to_back, f64::from)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Capacity {
    Jobs(u32),
    Machine {
        cores: f64,
        usable_share: f64,
        memory_bytes: f64,
    },
}

impl Capacity {
    pub fn new(jobs: Option<u32>) -> Self {
        jobs.map_or_else(
            || {
                Self::machine(
                    crate::sys::cores(),
                    crate::sys::available_memory().unwrap_or(ASSUMED_MEMORY),
                )
            },
            Self::Jobs,
        )
    }

    pub fn machine(cores: usize, free_memory: Size) -> Self {
        let memory_bytes = free_memory.bytes() as f64 / 2.0;
        Self::Machine {
            cores: cores as f64,
            usable_share: USABLE_SHARE_OF_CORES,
            memory_bytes,
        }
    }

    pub fn admits(&self, next: Cost, running: &[Cost]) -> bool {
        let all = || running.iter().chain([&next]);
        match *self {
            _ if running.is_empty() => true,
            _ if all().any(|cost| cost.must_be_alone) => false,
            Self::Jobs(jobs) => running.len() < jobs as usize,
            Self::Machine {
                cores,
                usable_share,
                memory_bytes,
            } => {
                let usable = if all().all(|cost| cost.modelled) {
                    cores
                } else {
                    cores * usable_share
                };
                !all().any(|cost| cost.wants_the_machine)
                    && all().map(|cost| cost.cores).sum::<f64>() <= usable
                    && all().map(|cost| cost.memory_bytes).sum::<f64>() <= memory_bytes
            }
        }
    }

    /// A starved run shows that the machine is slower or busier than was thought.
    pub fn back_off(&mut self) {
        if let Self::Machine { usable_share, .. } = self {
            *usable_share *= 0.93;
        }
    }

    /// How long runs of these costs and lengths take, admitted in this order.
    pub fn time_for(&self, runs: impl Iterator<Item = (Cost, Duration)>) -> Duration {
        let (mut now, mut costs, mut ends) = (Duration::ZERO, Vec::new(), Vec::<Duration>::new());
        for (cost, length) in runs {
            while !self.admits(cost, &costs) {
                let first = (0..ends.len())
                    .min_by_key(|&index| ends[index])
                    .unwrap_or(0);
                costs.swap_remove(first);
                now = ends.swap_remove(first);
            }
            costs.push(cost);
            ends.push(now.saturating_add(length));
        }
        ends.into_iter().max().unwrap_or(now)
    }
}
