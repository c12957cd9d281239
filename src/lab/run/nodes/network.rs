//! The kernel's network of one run, with what every kind of node needs from it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::lab::run::sample::{Cpu, Samples, StreamFacts};
use crate::network::PerNode;
use crate::network::link::{Lab, LinkKind};
use crate::network::topology::{NodeId, Topology};
use crate::spec::RunSpec;
use crate::sys::{self, TcpMemoryWatch, ThreadTimes};
use crate::values::failure::{Context, Failure, Result};

pub struct LabNetwork {
    pub lab: Lab,
    pub topology: Topology,
    /// Its nodes meet on Unix sockets, and have no addresses.
    pub is_unix: bool,
    pin: bool,
    idle_rtts: PerNode<Duration>,
    tcp_memory: Option<TcpMemoryWatch>,
}

impl LabNetwork {
    /// Call once in a process, before any thread starts.
    pub fn open(spec: &RunSpec) -> Result<Self> {
        let mut topology = spec.topology.clone();
        // The kernel would go on sending what a server that is killed has left in its sockets.
        if let Some(lost) = spec.postgres_nodes().and(spec.story.primary_lost) {
            topology.cut_off_primary(lost);
        }
        let lab = Lab::open(spec.link, &topology)?;
        let is_unix = spec.link == LinkKind::Unix;
        let (mut by_link, mut idle_rtts) = (BTreeMap::new(), PerNode::default());
        for standby in topology.standbys().filter(|_| !is_unix) {
            let link = topology.uplink(standby).link;
            let rtt = by_link
                .get(&link)
                .copied()
                .map_or_else(|| lab.measure_rtt(standby), Ok)?;
            by_link.insert(link, rtt);
            idle_rtts.insert(standby, rtt);
        }
        Ok(Self {
            lab,
            topology,
            is_unix,
            pin: spec.measuring.pin,
            idle_rtts,
            tcp_memory: TcpMemoryWatch::open().filter(|_| !is_unix),
        })
    }

    /// Moves the calling thread into a node's namespace, and onto its core if cores are pinned. The threads
    /// and programs that it starts stay there too.
    pub fn enter_namespace(&self, node: NodeId) -> Result<()> {
        self.lab.enter(node)?;
        if self.pin {
            let core = usize::from(node != NodeId::PRIMARY);
            sys::pin_to_core(core).or_fail("cannot pin a thread")?;
        }
        Ok(())
    }

    /// Adds each link's counters to the samples of the standbys behind it. It fails if a link has.
    pub fn add_counters(&self, mut samples: Samples) -> Result<Samples> {
        self.lab.check()?;
        if let Some(watch) = &self.tcp_memory {
            check_tcp_memory(watch)?;
        }
        let mut by_link = BTreeMap::new();
        for (&standby, sample) in samples.iter_mut() {
            let link = self.topology.uplink(standby).link;
            sample.link = *by_link
                .entry(link)
                .or_insert_with(|| self.lab.counters(link));
        }
        Ok(samples)
    }

    pub fn cpu(&self, sender: Option<ThreadTimes>, receiver: Option<ThreadTimes>) -> Option<Cpu> {
        Some(Cpu {
            sender: sender?,
            receiver: receiver?,
            emulator: self.lab.emulator_cpu(),
        })
    }

    pub fn facts(&self, standby: NodeId) -> StreamFacts {
        StreamFacts {
            idle_rtt: self.idle_rtts.get(&standby).copied(),
            ..StreamFacts::default()
        }
    }
}

fn check_tcp_memory(watch: &TcpMemoryWatch) -> Result<()> {
    watch.shortage().map_or(Ok(()), |shortage| {
        Err(Failure::failed(format!(
            "tcp_wmem and tcp_rmem cannot be obeyed: this machine's TCP sockets hold {}, and from \
             {} on Linux keeps their buffers small; run fewer jobs, or raise net.ipv4.tcp_mem",
            shortage.held, shortage.limit
        )))
    })
}
